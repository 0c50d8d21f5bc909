//! The untracked layer: raw ranges of device memory.

use super::view::{Span, checked_range};
use crate::{Element, Result, View, ViewMut};

/// A range of device memory that nothing tracks, for frameworks that plan their own memory and order.
///
/// Using one orders nothing and keeps nothing alive: see [`Stream::keep_alive`](crate::Stream::keep_alive).
///
/// ```
/// # let stream = se_platform::best()?.executor(0)?.stream()?;
/// let arena = stream.zeros::<u8>(1024)?;
/// let tensor = arena.address().slice(256..272)?;
/// // SAFETY: only this stream uses the arena, which is kept alive until the fill is done.
/// stream.fill(unsafe { tensor.view_mut::<u32>()? }, 7)?;
/// stream.keep_alive(&arena);
/// # Ok::<(), se_core::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct DeviceAddress {
    /// The first byte, as the device addresses it.
    pub start: usize,
    /// The length in bytes.
    pub bytes: usize,
}

impl DeviceAddress {
    /// The null pointer.
    pub const NULL: Self = Self::new(0, 0);

    /// The range of `bytes` bytes from `start`.
    pub const fn new(start: usize, bytes: usize) -> Self {
        Self { start, bytes }
    }

    /// The first byte as a pointer, for foreign calls.
    pub fn as_ptr<T>(self) -> *mut T {
        std::ptr::with_exposed_provenance_mut(self.start)
    }

    /// Part of this range, in bytes.
    pub fn slice(self, range: impl std::ops::RangeBounds<usize>) -> Result<Self> {
        let range = checked_range(range, self.bytes)?;
        Ok(Self::new(self.start.wrapping_add(range.start), range.len()))
    }

    /// An untracked view, for any call that reads. It fails unless the range holds whole, aligned `T`s.
    ///
    /// # Safety
    ///
    /// Until all work given the view is done, the range is initialised memory of the device that it
    /// is used on, and nothing writes it except in an order that the caller has arranged.
    pub unsafe fn view<'a, T: Element>(self) -> Result<View<'a, T>> {
        View::<u8>::from_span(Span::untracked(self)).cast()
    }

    /// An untracked view, for any call that writes.
    ///
    /// # Safety
    ///
    /// As for [`view`](Self::view), and nothing reads the range either, except in such an order.
    pub unsafe fn view_mut<'a, T: Element>(self) -> Result<ViewMut<'a, T>> {
        // SAFETY: the caller's promise.
        unsafe { Ok(self.view()?.assume_mut()) }
    }
}
