//! An array's bytes on a device: its layout, 4-bit packing and dynamic sizes.

use std::mem::MaybeUninit;

use se_core::{Executor, Result, ensure, error};

use crate::relayout::{as_uninit, relayout};
use crate::shape::Dims;
use crate::{ArrayLiteral, ArrayShape, ElementType};

impl ArrayLiteral {
    /// This array's own bytes, if they already are what [`encode`](Self::encode) would write.
    pub fn as_encoded(&self, device: &ArrayShape) -> Option<&[u8]> {
        let plain = device.is_static() && !device.is_packed();
        (plain && self.shape().is_compatible(device) && self.shape().has_order_of(device))
            .then(|| self.as_bytes())
    }

    /// Writes this array as a device buffer of shape `device` holds it.
    ///
    /// The shapes may differ in layout and packing. `bytes` has [`ArrayShape::device_size`] bytes
    /// at any alignment. Elements go straight there, unless they are both reordered and packed.
    ///
    /// ```
    /// use se_transfer::{ArrayLiteral, S4};
    ///
    /// let values = [S4::new(1)?, S4::new(-2)?, S4::new(-3)?, S4::new(4)?];
    /// let mut bytes = [0; 2];
    /// ArrayLiteral::from_slice(&[4], &values)?.encode(&"s4[4]{0:E(4)}".parse()?, &mut bytes, None)?;
    /// assert_eq!(bytes, [0xe1, 0x4d]);
    /// # Ok::<(), se_core::Error>(())
    /// ```
    pub fn encode(
        &self,
        device: &ArrayShape,
        bytes: &mut [u8],
        threads: Option<&Executor>,
    ) -> Result<()> {
        // SAFETY: `encode_uninit` writes only initialised bytes.
        self.encode_uninit(device, unsafe { as_uninit(bytes) }, threads)
    }

    /// [`encode`](Self::encode) into uninitialised memory. On success every byte is initialised; on
    /// failure none was written.
    pub fn encode_uninit(
        &self,
        device: &ArrayShape,
        bytes: &mut [MaybeUninit<u8>],
        threads: Option<&Executor>,
    ) -> Result<()> {
        check_buffer(self.shape(), device, bytes.len())?;
        let (data, sizes) = bytes.split_at_mut(device.device_data_size());
        if device.is_packed() {
            pack(self.to_layout(device.minor_to_major(), threads)?.as_bytes(), data);
        } else {
            relayout(self.shape(), self.as_bytes(), device, data, threads);
        }
        for (slot, &size) in sizes.as_chunks_mut().0.iter_mut().zip(self.sizes()) {
            // A dynamic shape's dimensions all fit an `i32`.
            *slot = (size as i32).to_ne_bytes().map(MaybeUninit::new);
        }
        Ok(())
    }

    /// The array that a device buffer of shape `device` holds, in that layout.
    pub fn decode(device: &ArrayShape, bytes: &[u8], threads: Option<&Executor>) -> Result<Self> {
        check_buffer(device, device, bytes.len())?;
        let mut literal = Self::zeros(device.clone())?;
        literal.decode_from(device, bytes, threads)?;
        Ok(literal)
    }

    /// Overwrites this array, in its own layout, with what a device buffer of shape `device` holds.
    ///
    /// Dynamic sizes outside their bounds are an error, and leave this array as it was.
    pub fn decode_from(
        &mut self,
        device: &ArrayShape,
        bytes: &[u8],
        threads: Option<&Executor>,
    ) -> Result<()> {
        let shape = self.shape().clone();
        check_buffer(&shape, device, bytes.len())?;
        if device.is_packed() && !shape.has_order_of(device) {
            *self =
                Self::decode(device, bytes, threads)?.to_layout(shape.minor_to_major(), threads)?;
            self.shape = shape;
            return Ok(());
        }
        let (data, sizes) = bytes.split_at(device.device_data_size());
        // Any copy of shared storage can fail, so it comes before the first change.
        self.as_bytes_mut()?;
        if !device.is_static() {
            self.set_sizes(&decode_sizes(device, sizes)?)?;
        }
        let elements = self.as_bytes_mut()?;
        if device.is_packed() {
            unpack(device.element(), data, elements);
        } else {
            // SAFETY: `relayout` writes only initialised bytes.
            relayout(device, data, &shape, unsafe { as_uninit(elements) }, threads);
        }
        Ok(())
    }
}

fn check_buffer(host: &ArrayShape, device: &ArrayShape, len: usize) -> Result<()> {
    ensure!(
        host.is_compatible(device),
        InvalidArgument,
        "the literal is {host}, but the device buffer is {device}"
    );
    let size = device.device_size();
    ensure!(len == size, InvalidArgument, "{device} takes {size} bytes, but {len} were given");
    Ok(())
}

fn decode_sizes(device: &ArrayShape, bytes: &[u8]) -> Result<Dims> {
    let sizes = bytes.as_chunks().0.iter().map(|&size| i32::from_ne_bytes(size));
    let negative = |size| error!(InvalidArgument, "a buffer of {device} holds the size {size}");
    sizes.map(|size| usize::try_from(size).map_err(|_| negative(size))).collect()
}

/// The first of each two elements goes in the low half of their byte.
fn pack(elements: &[u8], packed: &mut [MaybeUninit<u8>]) {
    let (pairs, odd) = elements.as_chunks();
    for (byte, &pair) in packed.iter_mut().zip(pairs) {
        // One 16-bit lane a pair vectorises with baseline instructions.
        let pair = u16::from_le_bytes(pair) & 0x0f0f;
        byte.write((pair | pair >> 4) as u8);
    }
    if let [last] = odd {
        packed[pairs.len()].write(last & 0xf);
    }
}

fn unpack(element: ElementType, packed: &[u8], elements: &mut [u8]) {
    let (pairs, odd) = elements.as_chunks_mut();
    for (pair, &byte) in pairs.iter_mut().zip(packed) {
        *pair = [element.widen_nibble(byte), element.widen_nibble(byte >> 4)];
    }
    if let [last] = odd {
        *last = element.widen_nibble(packed[pairs.len()]);
    }
}
