//! Owned memory.

use std::fmt;
use std::marker::PhantomData;
use std::ops::RangeBounds;
use std::sync::Arc;

use super::block::{Allocation, Source};
use super::size_in_bytes;
use super::view::{Span, check_cast, checked_range};
use crate::backend::Owner;
use crate::check::guard::Guard;
use crate::track::usage::{Access, Usage, Waits};
use crate::{DeviceAddress, Element, Executor, OnDevice, OnHost, Result, Space, View, ViewMut};

/// An array in device memory. Streams order their uses of it by themselves.
///
/// Dropping a buffer never waits: its memory is reused once every stream is done with it. If work
/// that was to write it fails or is skipped, the buffer is *poisoned*: reading it gives that error,
/// until a fill, upload or copy replaces all of it.
///
/// ```
/// # let executor = se_platform::best()?.executor(0)?;
/// let (producer, consumer) = (executor.stream()?, executor.stream()?);
/// let mut buffer = producer.zeros::<f32>(4)?;
/// producer.fill(buffer.slice_mut(2..)?, 1.5)?;
/// assert_eq!(consumer.download(&buffer)?, [0.0, 0.0, 1.5, 1.5]);
/// # Ok::<(), se_core::Error>(())
/// ```
pub struct Buffer<T, S = OnDevice> {
    pub(super) address: usize,
    pub(super) bytes: usize,
    pub(super) allocation: Allocation,
    pub(super) marker: PhantomData<(T, S)>,
}

/// An array in pinned host memory, the host's side of asynchronous copies.
///
/// ```
/// # let executor = se_platform::best()?.executor(0)?;
/// # let stream = executor.stream()?;
/// let on_device = stream.upload(&[1, 2, 3])?;
/// let mut on_host = executor.host_zeros::<i32>(3)?;
/// stream.copy_to_host(&on_device, &mut on_host)?;
/// assert_eq!(on_host.as_slice()?, [1, 2, 3]); // waits for the copy
/// # Ok::<(), se_core::Error>(())
/// ```
pub type HostBuffer<T> = Buffer<T, OnHost>;

impl<T: Element, S: Space> Buffer<T, S> {
    /// Allocates from the pool. Any unfinished work on the memory is on `stream`.
    ///
    /// # Safety
    ///
    /// Nothing may read an element before it is written.
    pub(crate) unsafe fn uninit(
        executor: &Executor,
        len: usize,
        stream: Option<u64>,
    ) -> Result<Self> {
        let bytes = size_in_bytes::<T>(len)?;
        if bytes == 0 {
            let nowhere = DeviceAddress::new(executor.description().alignment, 0);
            // SAFETY: the range is aligned and empty.
            return Ok(unsafe { Self::foreign(executor, nowhere, None) });
        }
        let (block, address) = executor.pool(S::KIND).allocate(&executor.0, bytes, stream)?;
        executor.trace_memory(S::KIND);
        Ok(Self {
            address,
            bytes,
            allocation: Allocation::new(executor, block),
            marker: PhantomData,
        })
    }

    /// # Safety
    ///
    /// The range holds aligned `T`s in space `S`, and is this buffer's alone while `owner` lives.
    pub(crate) unsafe fn foreign(
        executor: &Executor,
        range: DeviceAddress,
        owner: Option<Owner>,
    ) -> Self {
        // SAFETY: the caller's promise.
        unsafe { Self::owned_by(executor.0.id, executor, range, owner) }
    }

    /// # Safety
    ///
    /// As for [`foreign`](Self::foreign), unless `id` is a recording's.
    pub(crate) unsafe fn owned_by(
        id: u64,
        executor: &Executor,
        range: DeviceAddress,
        owner: Option<Owner>,
    ) -> Self {
        let allocation = Allocation::with_source(id, executor, Source::Foreign { owner });
        Self { address: range.start, bytes: range.bytes, allocation, marker: PhantomData }
    }

    #[inline]
    pub(crate) fn usage(&self) -> &Usage {
        self.allocation.usage()
    }

    /// The number of elements.
    #[inline]
    pub fn len(&self) -> usize {
        self.view().len()
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.bytes == 0
    }

    /// The size of the elements together.
    pub fn size_in_bytes(&self) -> usize {
        self.bytes
    }

    /// The executor that it belongs to.
    pub fn executor(&self) -> &Executor {
        &self.allocation.executor
    }

    /// Its range, untracked.
    #[inline]
    pub fn address(&self) -> DeviceAddress {
        self.view().address()
    }

    /// All of it, to read.
    #[inline]
    pub fn view(&self) -> View<'_, T, S> {
        let Self { address, bytes, .. } = *self;
        View::from_span(Span {
            address,
            bytes,
            usage: Some(self.usage()),
            whole: true,
            alignment: 1,
        })
    }

    /// All of it, to write.
    #[inline]
    pub fn view_mut(&mut self) -> ViewMut<'_, T, S> {
        ViewMut(self.view())
    }

    /// A range of elements, to read.
    #[inline]
    pub fn slice(&self, range: impl RangeBounds<usize>) -> Result<View<'_, T, S>> {
        self.view().slice(range)
    }

    /// A range of elements, to write.
    #[inline]
    pub fn slice_mut(&mut self, range: impl RangeBounds<usize>) -> Result<ViewMut<'_, T, S>> {
        self.view_mut().slice(range)
    }

    /// The same memory as another type. It fails unless that is whole, aligned `U`s; to keep the
    /// buffer in that case, try the cast on its [`view`](Self::view) first.
    pub fn cast<U: Element>(self) -> Result<Buffer<U, S>> {
        check_cast::<U>(self.address, self.bytes)?;
        Ok(self.retype())
    }

    /// The same memory as bytes.
    pub fn into_bytes(self) -> Buffer<u8, S> {
        self.retype()
    }

    fn retype<U>(self) -> Buffer<U, S> {
        let Self { address, bytes, allocation, .. } = self;
        Buffer { address, bytes, allocation, marker: PhantomData }
    }

    /// The elements before `at` and the rest, as buffers that streams use independently. Nothing is
    /// copied, and the memory is freed when both are gone. The second is aligned only as `at` allows.
    pub fn split(mut self, at: usize) -> Result<(Self, Self)> {
        let rest = self.split_off(at)?;
        Ok((self, rest))
    }

    /// Like [`split`](Self::split), keeping the elements before `at` in `self`.
    pub fn split_off(&mut self, at: usize) -> Result<Self> {
        let kept = checked_range(..at, self.len())?.end * size_of::<T>();
        self.view().span.share();
        let (address, bytes) = (self.address + kept, self.bytes - kept);
        self.bytes = kept;
        Ok(Self { address, bytes, allocation: self.allocation.share(), marker: PhantomData })
    }
}

impl Buffer<u8> {
    /// The part of new memory that lies between the zones of `guard`, which holds whole `T`s.
    pub(crate) fn within<T>(mut self, guard: Guard) -> Buffer<T> {
        (self.address, self.bytes) = (guard.inner.start, guard.inner.len());
        self.allocation.set_guard(Some(Arc::new(guard)));
        self.retype()
    }
}

impl<T: Element> HostBuffer<T> {
    /// The elements, once copies into the buffer have finished.
    pub fn as_slice(&self) -> Result<&[T]> {
        self.executor().check_owns(Some(self.usage()), "the buffer")?;
        self.view().span.wait_for(Access::Read)?;
        // SAFETY: host memory, initialised. No write is in flight, and `&self` keeps out new ones.
        Ok(unsafe { std::slice::from_raw_parts(self.address().as_ptr(), self.len()) })
    }

    /// The elements, once copies into and out of the buffer have finished.
    pub fn as_mut_slice(&mut self) -> Result<&mut [T]> {
        self.executor().check_owns(Some(self.usage()), "the buffer")?;
        self.view().span.wait_for(Access::Write)?;
        // SAFETY: host memory, initialised. No copy is in flight, and `&mut self` keeps out new ones.
        Ok(unsafe { std::slice::from_raw_parts_mut(self.address().as_ptr(), self.len()) })
    }
}

impl Span<'_> {
    /// Waits until this thread may `access` the range. Poison is an error if it matters to `access`.
    pub(crate) fn wait_for(self, access: Access) -> Result<()> {
        self.wait_for_other_streams(0, access)
    }

    /// Like [`wait_for`](Self::wait_for), leaving out stream `id`.
    pub(crate) fn wait_for_other_streams(self, id: u64, access: Access) -> Result<()> {
        let mut waits = Waits::new();
        if let Some(usage) = self.usage {
            usage.conflicts(id, access, &mut waits);
        }
        waits.iter().try_for_each(
            |(stamp, kind)| if kind.passes_failure() { stamp.wait() } else { stamp.finish() },
        )
    }
}

impl<'a, T: Element, S: Space> From<&'a Buffer<T, S>> for View<'a, T, S> {
    #[inline]
    fn from(buffer: &'a Buffer<T, S>) -> Self {
        buffer.view()
    }
}

impl<'a, T: Element, S: Space> From<&'a mut Buffer<T, S>> for ViewMut<'a, T, S> {
    #[inline]
    fn from(buffer: &'a mut Buffer<T, S>) -> Self {
        buffer.view_mut()
    }
}

impl<T: Element, S: Space> fmt::Debug for Buffer<T, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (name, len, kind) = (std::any::type_name::<T>(), self.len(), S::KIND);
        write!(f, "Buffer([{name}; {len}], {kind:?} memory of {})", self.executor())
    }
}
