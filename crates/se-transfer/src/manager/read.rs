//! From device memory to a literal.

use std::pin::Pin;
use std::sync::{Arc, OnceLock};

use se_core::{Args, DeviceAddress, Event, Executor, HostBuffer, Result, Stream, View};

use crate::placement::Placement;
use crate::{ArrayLiteral, Literal};

/// A literal that a stream is still to read. It can be polled, waited for and awaited.
///
/// ```
/// use se_transfer::{ShapedBuffer, TransferManager};
///
/// let stream = se_platform::best()?.executor(0)?.stream()?;
/// let buffer = ShapedBuffer::zeros(&stream, &"s32[2]".parse()?)?;
/// let pending = TransferManager::of(stream.executor())?.download(&stream, &buffer)?;
/// assert_eq!(pending.wait()?.as_array()?.as_slice::<i32>()?, [0, 0]); // or `pending.await?`
/// # Ok::<(), se_core::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use = "the literal can only be had from this"]
pub struct PendingLiteral {
    done: Event,
    literal: Arc<OnceLock<Result<Literal>>>,
}

impl PendingLiteral {
    /// The end of the transfer, to poll or to wait for with a time-out.
    pub fn event(&self) -> &Event {
        &self.done
    }

    /// Blocks until the literal is there.
    pub fn wait(self) -> Result<Literal> {
        let outcome = self.done.wait();
        self.finish(outcome)
    }

    /// The result, given the outcome of the event.
    pub(crate) fn finish(self, outcome: Result<()>) -> Result<Literal> {
        outcome?;
        self.literal.get().expect("a read that succeeded has left its result").clone()
    }
}

impl IntoFuture for PendingLiteral {
    type Output = Result<Literal>;
    type IntoFuture = Pin<Box<dyn Future<Output = Result<Literal>> + Send>>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move {
            let outcome = (&self.done).await;
            self.finish(outcome)
        })
    }
}

impl Placement {
    /// Reads `blocks` on this thread, through an idle stream.
    pub(super) fn read(&self, stream: &Stream, blocks: &[View<'_, u8>]) -> Result<Literal> {
        let executor = stream.executor();
        if !executor.description().memory_is_host {
            return self.decode_staged(executor, &stage(stream, blocks)?);
        }
        let mut args = Args::new();
        blocks.iter().for_each(|&block| _ = args.read(block));
        // SAFETY: these are host addresses, which nothing writes during the call.
        stream.external(args, |_, blocks| Ok(unsafe { self.decode_in_place(executor, blocks) }))?
    }

    /// Enqueues reading `blocks`. No memory is taken for it until the stream gets there.
    pub(crate) fn read_later(
        self: &Arc<Self>,
        stream: &Stream,
        blocks: &[View<'_, u8>],
    ) -> Result<PendingLiteral> {
        let literal = Arc::new(OnceLock::new());
        let (placement, result) = (self.clone(), literal.clone());
        let deliver = move |literal| {
            let _ = result.set(literal);
            Ok(())
        };
        // SAFETY: there are no writes, and the callback holds the blocks for its stream.
        let done = unsafe {
            stream.callback_with(blocks, &mut [], move |stream, blocks| {
                Ok(placement.read_in_callback(stream, blocks, deliver)?)
            })?
        };
        Ok(PendingLiteral { done, literal })
    }

    /// Reads `blocks` with no wait, and calls `deliver` before `stream` is next idle, unless that fails.
    ///
    /// # Safety
    ///
    /// `blocks` are initialised device memory that nothing writes until then.
    pub(crate) unsafe fn read_in_callback(
        self: Arc<Self>,
        stream: &Stream,
        blocks: &[DeviceAddress],
        deliver: impl FnOnce(Result<Literal>) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        let executor = stream.executor().clone();
        if executor.description().memory_is_host {
            // SAFETY: the caller's promise.
            return deliver(unsafe { self.decode_in_place(&executor, blocks) });
        }
        // SAFETY: likewise.
        let blocks = blocks.iter().map(|block| unsafe { block.view() });
        let staged = stage(stream, &blocks.collect::<Result<Vec<_>>>()?)?;
        stream.callback(move || Ok(deliver(self.decode_staged(&executor, &staged))?))
    }

    /// # Safety
    ///
    /// `blocks` are initialised host memory that nothing writes meanwhile.
    unsafe fn decode_in_place(
        &self,
        executor: &Executor,
        blocks: &[DeviceAddress],
    ) -> Result<Literal> {
        let bytes = |block: &DeviceAddress| match block.bytes {
            // An empty view may be null.
            0 => &[][..],
            // SAFETY: the caller's promise.
            len => unsafe { std::slice::from_raw_parts(block.as_ptr(), len) },
        };
        self.decode(executor, &blocks.iter().map(bytes).collect::<Vec<_>>())
    }

    fn decode_staged(&self, executor: &Executor, staged: &[HostBuffer<u8>]) -> Result<Literal> {
        self.decode(executor, &staged.iter().map(HostBuffer::as_slice).collect::<Result<Vec<_>>>()?)
    }

    fn decode(&self, executor: &Executor, blocks: &[&[u8]]) -> Result<Literal> {
        let mut slots = self.arrays.iter();
        Literal::build(&self.shape, &mut |shape| {
            let slot = slots.next().expect("each array has a slot");
            let bytes = &blocks[slot.block][slot.bytes.clone()];
            match self.manager.custom {
                Some(format) => format.decode(shape, bytes),
                None => ArrayLiteral::decode(shape, bytes, Some(executor)),
            }
        })
    }
}

/// Enqueues a copy of each block to pinned memory.
fn stage(stream: &Stream, blocks: &[View<'_, u8>]) -> Result<Vec<HostBuffer<u8>>> {
    let copy = |block: &View<'_, u8>| {
        // SAFETY: the copy writes all of it, or poisons it.
        let mut staged = unsafe { stream.executor().host_uninit(block.len())? };
        stream.copy_to_host(block, &mut staged).map(|()| staged)
    };
    blocks.iter().map(copy).collect()
}
