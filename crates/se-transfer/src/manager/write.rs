//! From a literal to device memory. Every literal here is compatible with its destination.

use std::mem::MaybeUninit;
use std::sync::Arc;

use se_core::{Buffer, Executor, Result, Stream, ViewMut};

use crate::placement::Placement;
use crate::{ArrayLiteral, ArrayShape, Literal, ShapedBuffer};

/// The core never makes an upload of up to this size wait, and encoding it costs about as much as
/// handing it to another thread.
const ENCODED_AT_ONCE: usize = 1 << 20;

impl ShapedBuffer {
    /// A new buffer that holds `literal` when this returns.
    pub(crate) fn written(
        executor: &Executor,
        placement: Arc<Placement>,
        literal: &Literal,
    ) -> Result<Self> {
        executor.blocking(|stream| {
            // SAFETY: all of it is written, or it is dropped.
            let blocks = vec![unsafe { stream.uninit(placement.size())? }];
            let mut buffer = Self { blocks, placement };
            buffer.write(stream, literal).map(|()| buffer)
        })
    }

    /// Encodes on this thread, which may wait for the stream if the value is large.
    pub(super) fn write(&mut self, stream: &Stream, literal: &Literal) -> Result<()> {
        self.placement.write(
            stream,
            literal,
            self.blocks.iter_mut().map(Buffer::view_mut).collect(),
        )
    }

    /// Never waits. A large literal is shared, not staged, until the stream gets to it.
    pub(super) fn write_later(&mut self, stream: &Stream, literal: &Literal) -> Result<()> {
        if self.placement.size() <= ENCODED_AT_ONCE {
            return self.write(stream, literal);
        }
        let (placement, literal) = (self.placement.clone(), literal.clone());
        let mut blocks: Vec<_> = self.blocks.iter_mut().map(Buffer::view_mut).collect();
        // SAFETY: the addresses are used only on the given stream, which writes all of each.
        unsafe {
            stream.callback_with(&[], &mut blocks, move |stream, blocks| {
                let blocks = blocks.iter().map(|block| block.view_mut());
                Ok(placement.write(stream, &literal, blocks.collect::<Result<_>>()?)?)
            })?;
        }
        Ok(())
    }
}

impl Placement {
    /// Replaces every byte of `blocks`, with one upload each.
    pub(crate) fn write(
        &self,
        stream: &Stream,
        literal: &Literal,
        blocks: Vec<ViewMut<'_, u8>>,
    ) -> Result<()> {
        let arrays: Vec<_> = literal.arrays().collect();
        let starts: Vec<_> = blocks.iter().map(|block| block.address().start).collect();
        for (index, block) in blocks.into_iter().enumerate() {
            let numbers = self.arrays_in(index);
            let (slots, arrays) = (&self.arrays[numbers.clone()], &arrays[numbers]);
            // The core stages such bytes piece by piece, overlapping its copy with the device's.
            if let ([slot], [array], None) = (slots, arrays, self.manager.custom)
                && let Some(bytes) = array.as_encoded(&slot.shape)
                && bytes.len() == block.len()
            {
                stream.upload_into(bytes, block)?;
                continue;
            }
            let produce = |bytes: &mut [MaybeUninit<u8>]| {
                let mut end = 0;
                for (slot, array) in slots.iter().zip(arrays) {
                    zero(&mut bytes[end..slot.bytes.start]);
                    self.encode(
                        stream.executor(),
                        array,
                        &slot.shape,
                        &mut bytes[slot.bytes.clone()],
                    )?;
                    end = slot.bytes.end;
                }
                zero(&mut bytes[end..]);
                for entry in self.entries_in(index) {
                    let address = (starts[entry.child.0] + entry.child.1).to_ne_bytes();
                    bytes[entry.at.1..][..address.len()].write_copy_of_slice(&address);
                }
                Ok(())
            };
            // SAFETY: the arrays and the gaps around them are all of the block.
            unsafe { stream.upload_with(block, produce)? };
        }
        Ok(())
    }

    fn encode(
        &self,
        executor: &Executor,
        array: &ArrayLiteral,
        device: &ArrayShape,
        bytes: &mut [MaybeUninit<u8>],
    ) -> Result<()> {
        match self.manager.custom {
            Some(format) => format.encode(array, device, zero(bytes)),
            None => array.encode_uninit(device, bytes, Some(executor)),
        }
    }
}

fn zero(bytes: &mut [MaybeUninit<u8>]) -> &mut [u8] {
    bytes.fill(MaybeUninit::new(0));
    // SAFETY: every byte was just written.
    unsafe { bytes.assume_init_mut() }
}
