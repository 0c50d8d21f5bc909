//! The memory behind a literal.

use std::sync::Arc;

use bytemuck::Pod;
use se_core::{Result, error};

/// That of host buffers, so that the host can use an array where it is.
const ALIGNMENT: usize = 64;

/// Shared bytes, aligned for the literal's element type and copied on the first write.
#[derive(Clone)]
pub(super) struct Storage {
    owner: Arc<dyn Owner>,
    start: usize,
    len: usize,
}

/// Lets a literal adopt a vector of any element type without copying it.
trait Owner: Send + Sync {
    fn bytes(&self) -> &[u8];
    fn bytes_mut(&mut self) -> &mut [u8];
}

impl<T: Pod + Send + Sync> Owner for Vec<T> {
    fn bytes(&self) -> &[u8] {
        bytemuck::cast_slice(self)
    }

    fn bytes_mut(&mut self) -> &mut [u8] {
        bytemuck::cast_slice_mut(self)
    }
}

impl Storage {
    pub fn adopt<T: Pod + Send + Sync>(values: Vec<T>) -> Self {
        Self { start: 0, len: size_of_val(&values[..]), owner: Arc::new(values) }
    }

    pub fn zeroed(len: usize) -> Result<Self> {
        // Asking the allocator for the alignment would make it write the zeros, so there is slack instead.
        let bytes = zeroed_vec::<u8>(len.saturating_add(ALIGNMENT - 1))?;
        let start = bytes.as_ptr().addr().wrapping_neg() % ALIGNMENT;
        Ok(Self { owner: Arc::new(bytes), start, len })
    }

    pub fn copy_of(bytes: &[u8]) -> Result<Self> {
        let mut copy = Self::zeroed(bytes.len())?;
        copy.bytes_mut()?.copy_from_slice(bytes);
        Ok(copy)
    }

    pub fn bytes(&self) -> &[u8] {
        &self.owner.bytes()[self.start..][..self.len]
    }

    pub fn bytes_mut(&mut self) -> Result<&mut [u8]> {
        if Arc::get_mut(&mut self.owner).is_none() {
            *self = Self::copy_of(self.bytes())?;
        }
        let owner = Arc::get_mut(&mut self.owner).expect("shared bytes were just copied");
        Ok(&mut owner.bytes_mut()[self.start..][..self.len])
    }
}

/// `len` zeros. Large vectors are fresh pages, so the zeroing is not an extra pass.
pub(super) fn zeroed_vec<T: Pod>(len: usize) -> Result<Vec<T>> {
    let mut values = bytemuck::try_zeroed_vec(len).map_err(|()| {
        let bytes = len.saturating_mul(size_of::<T>());
        error!(OutOfMemory, "cannot allocate {bytes} bytes of host memory for a literal")
    })?;
    prefer_huge_pages(bytemuck::cast_slice_mut(&mut values));
    Ok(values)
}

/// Faulting in small pages takes several times as long as filling them.
#[cfg(target_os = "linux")]
fn prefer_huge_pages(bytes: &mut [u8]) {
    const HUGE_PAGE: usize = 2 << 20;
    if bytes.len() >= 2 * HUGE_PAGE {
        let start = bytes.as_ptr().addr().wrapping_neg() % HUGE_PAGE;
        let pages = &mut bytes[start..];
        let len = pages.len() - pages.len() % HUGE_PAGE;
        // SAFETY: the range is ours, and this advice changes no contents. A refusal is harmless.
        unsafe { libc::madvise(pages.as_mut_ptr().cast(), len, libc::MADV_HUGEPAGE) };
    }
}

#[cfg(not(target_os = "linux"))]
fn prefer_huge_pages(_: &mut [u8]) {}
