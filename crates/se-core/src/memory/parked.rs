//! Buffers that do not keep their executor open.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Weak;

use super::block::{Allocation, Block};
use crate::backend::spawn_blocking;
use crate::executor::Shared;
use crate::{Buffer, DeviceAddress, Element, Executor, Result, error};

/// A [`Buffer`] that does not keep its executor open, so that the executor's own
/// [`state`](Executor::state) can hold it.
///
/// ```
/// let executor = se_platform::best()?.executor(0)?;
/// let parked = executor.upload(&[1u8, 2])?.park();
/// assert_eq!(executor.download(&parked.resume()?)?, [1, 2]);
/// # Ok::<(), se_core::Error>(())
/// ```
pub struct Parked<T> {
    range: DeviceAddress,
    block: Option<Box<Block>>,
    executor: Weak<Shared>,
    marker: PhantomData<T>,
}

impl<T: Element> Buffer<T> {
    /// Lets go of the executor, and keeps the memory. A part from [`split`](Self::split) still holds
    /// the executor through the whole.
    pub fn park(self) -> Parked<T> {
        let (range, executor) = (self.view().span.range(), self.executor().downgrade());
        Parked { range, block: Some(self.allocation.into_block()), executor, marker: PhantomData }
    }
}

impl<T> Parked<T> {
    /// The buffer again, unless its executor has closed.
    pub fn resume(mut self) -> Result<Buffer<T>> {
        let closed = || error!(FailedPrecondition, "the executor of a parked buffer has closed");
        let allocation = self.allocation().ok_or_else(closed)?;
        let DeviceAddress { start: address, bytes } = self.range;
        Ok(Buffer { address, bytes, allocation, marker: PhantomData })
    }

    fn allocation(&mut self) -> Option<Allocation> {
        let executor = Executor::upgrade(&self.executor)?;
        Some(Allocation::new(&executor, self.block.take()?))
    }
}

impl<T> Drop for Parked<T> {
    fn drop(&mut self) {
        drop(self.allocation());
        // With the executor gone, there is no pool to hold the memory until its work is done.
        let Some(block) = self.block.take() else { return };
        let pending = block.usage.pending();
        if !pending.is_empty() {
            spawn_blocking(move || {
                pending.iter().for_each(|stamp| _ = stamp.sleep(None));
                drop(block);
            });
        }
    }
}

impl<T> fmt::Debug for Parked<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Parked").field(&self.range).finish()
    }
}
