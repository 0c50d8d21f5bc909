//! Temporary memory that a thread keeps between calls, so that it is mapped and in its cache.

use std::cell::RefCell;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};

use se_core::bytemuck::{Pod, cast_slice, cast_slice_mut};
use se_core::{Result, error};

const LINE: usize = 64;
/// The most that a thread keeps. A call that needs more is long enough to pay for mapping it.
const KEPT_BYTES: usize = 32 << 20;

thread_local!(static KEPT: RefCell<Vec<Vec<u8>>> = const { RefCell::new(Vec::new()) });

/// Elements of any value, which start on a cache line.
pub struct Workspace<T> {
    block: Vec<u8>,
    start: usize,
    bytes: usize,
    elements: PhantomData<T>,
}

impl<T: Pod> Workspace<T> {
    pub fn new(len: usize) -> Result<Self> {
        // A thread that waits in a destructor can run kernels after its locals are gone.
        let mut block =
            KEPT.try_with(|kept| kept.borrow_mut().pop()).ok().flatten().unwrap_or_default();
        let bytes = len.saturating_mul(size_of::<T>());
        let needed = bytes.saturating_add(LINE);
        if block.len() < needed {
            drop(block);
            block = se_core::bytemuck::try_zeroed_vec(needed)
                .map_err(|()| error!(OutOfMemory, "cannot allocate {bytes} bytes of workspace"))?;
        }
        let start = block.as_ptr().addr().wrapping_neg() % LINE;
        Ok(Self { block, start, bytes, elements: PhantomData })
    }
}

impl<T: Pod> Deref for Workspace<T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        cast_slice(&self.block[self.start..][..self.bytes])
    }
}

impl<T: Pod> DerefMut for Workspace<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [T] {
        cast_slice_mut(&mut self.block[self.start..][..self.bytes])
    }
}

impl<T> Drop for Workspace<T> {
    fn drop(&mut self) {
        let _ = KEPT.try_with(|kept| {
            let mut kept = kept.borrow_mut();
            if kept.iter().chain([&self.block]).map(Vec::len).sum::<usize>() <= KEPT_BYTES {
                kept.push(std::mem::take(&mut self.block));
            }
        });
    }
}
