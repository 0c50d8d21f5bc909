//! The executor's memory calls. Those that move data have finished when they return.

use std::sync::Arc;

use super::view::check_cast;
use crate::backend::{MemoryKind, Owner};
use crate::check::guard;
use crate::{
    Buffer, DeviceAddress, Element, Executor, HostBuffer, MemoryInfo, PoolStats, Result, View,
    ViewMut,
};

impl Executor {
    /// Allocates device memory without initialising it.
    ///
    /// # Safety
    ///
    /// No element may be read, or lent to a Rust kernel, before it is written.
    pub unsafe fn uninit<T: Element>(&self, len: usize) -> Result<Buffer<T>> {
        // SAFETY: the caller's promise.
        unsafe {
            if self.is_checked() {
                guard::allocate(self, len, None)
            } else {
                Buffer::uninit(self, len, None)
            }
        }
    }

    /// Allocates zeroed device memory.
    pub fn zeros<T: Element>(&self, len: usize) -> Result<Buffer<T>> {
        self.blocking(|stream| stream.zeros(len))
    }

    /// Copies `src` to a new buffer.
    pub fn upload<T: Element>(&self, src: &[T]) -> Result<Buffer<T>> {
        self.blocking(|stream| stream.upload(src))
    }

    /// Copies `src` over `dst`, after the work that uses `dst`.
    pub fn upload_into<'a, T: Element>(
        &self,
        src: &[T],
        dst: impl Into<ViewMut<'a, T>>,
    ) -> Result<()> {
        self.blocking(|stream| stream.upload_into(src, dst))
    }

    /// Reads `src`, after the work that writes it.
    pub fn download<'a, T: Element>(&self, src: impl Into<View<'a, T>>) -> Result<Vec<T>> {
        self.blocking(|stream| stream.download(src))
    }

    /// Copies `src` over `dst`, after the work that writes `src`.
    pub fn download_into<'a, T: Element>(
        &self,
        src: impl Into<View<'a, T>>,
        dst: &mut [T],
    ) -> Result<()> {
        self.blocking(|stream| stream.download_into(src, dst))
    }

    /// Copies within the device, after the work that conflicts.
    pub fn copy<'a, T: Element>(
        &self,
        src: impl Into<View<'a, T>>,
        dst: impl Into<ViewMut<'a, T>>,
    ) -> Result<()> {
        self.blocking(|stream| stream.copy(src, dst))
    }

    /// Sets every element of `dst`, after the work that uses it.
    pub fn fill<'a, T: Element>(&self, dst: impl Into<ViewMut<'a, T>>, value: T) -> Result<()> {
        self.blocking(|stream| stream.fill(dst, value))
    }

    /// Tracks device memory that someone else allocated. `owner` is dropped once the buffer is gone
    /// and its work is done. It fails unless the range holds whole, aligned `T`s.
    ///
    /// # Safety
    ///
    /// The range is initialised memory of this device, valid while `owner` lives, and used meanwhile
    /// only through the buffer or in an order that the caller has arranged.
    pub unsafe fn import<T: Element>(
        &self,
        range: DeviceAddress,
        owner: impl Send + Sync + 'static,
    ) -> Result<Buffer<T>> {
        check_cast::<T>(range.start, range.bytes)?;
        // SAFETY: the caller's promise, and the check above.
        Ok(unsafe { Buffer::foreign(self, range, Some(Arc::new(owner))) })
    }

    /// Allocates pinned host memory without initialising it.
    ///
    /// # Safety
    ///
    /// No element may be read, or lent as a slice, before it is written.
    pub unsafe fn host_uninit<T: Element>(&self, len: usize) -> Result<HostBuffer<T>> {
        // SAFETY: the caller's promise. The block is idle host memory.
        unsafe {
            let buffer = HostBuffer::<T>::uninit(self, len, None)?;
            if self.is_checked() {
                buffer.address().as_ptr::<T>().write_bytes(guard::POISON, len);
            }
            Ok(buffer)
        }
    }

    /// Allocates zeroed, pinned host memory.
    pub fn host_zeros<T: Element>(&self, len: usize) -> Result<HostBuffer<T>> {
        // SAFETY: the block is idle host memory, and all of it is written here.
        unsafe {
            let buffer = HostBuffer::<T>::uninit(self, len, None)?;
            buffer.address().as_ptr::<T>().write_bytes(0, len);
            Ok(buffer)
        }
    }

    /// Copies `src` to new pinned host memory.
    pub fn host_buffer_from<T: Element>(&self, src: &[T]) -> Result<HostBuffer<T>> {
        // SAFETY: the block is idle host memory of the same size, and all of it is written here.
        unsafe {
            let buffer = HostBuffer::<T>::uninit(self, src.len(), None)?;
            self.device().copy_on_host(
                src.as_ptr().cast(),
                buffer.address().as_ptr(),
                size_of_val(src),
            );
            Ok(buffer)
        }
    }

    /// Pins the caller's own memory, such as a `Vec` or a writable mapping, where it is. `memory` is
    /// dropped once the buffer is gone and its copies are done.
    pub fn register_host<T: Element>(
        &self,
        memory: impl AsMut<[T]> + Send + Sync + 'static,
    ) -> Result<HostBuffer<T>> {
        let mut memory = Arc::new(memory);
        let slice = Arc::get_mut(&mut memory).map_or(&mut [][..], AsMut::as_mut);
        let range = DeviceAddress::new(slice.as_mut_ptr().expose_provenance(), size_of_val(slice));
        let mut owner: Owner = memory;
        // SAFETY: the slice stays borrowed: nothing moves or touches `memory` until it is dropped.
        unsafe {
            if let Some(pinning) = self.device().pinning().filter(|_| range.bytes > 0) {
                owner = pinning.register(range.start, range.bytes, owner)?;
            }
            Ok(Buffer::foreign(self, range, Some(owner)))
        }
    }

    /// Free and total device memory.
    pub fn memory_info(&self) -> Result<MemoryInfo> {
        self.device().memory_info()
    }

    /// The state of the pool of device memory.
    pub fn pool_stats(&self) -> PoolStats {
        self.pool(MemoryKind::Device).stats()
    }

    /// Gives back all cached device and pinned memory whose work is done, and releases dropped
    /// kernels and owners likewise. It does not wait.
    pub fn trim(&self) {
        self.pool(MemoryKind::Device).trim(&self.0);
        self.pool(MemoryKind::Pinned).trim(&self.0);
        self.trace_memory(MemoryKind::Device);
    }
}
