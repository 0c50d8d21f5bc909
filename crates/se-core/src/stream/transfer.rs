//! Copies between device memory and the caller's own.
//!
//! A borrowed slice is finished with when the call returns. Where device memory is host memory the
//! calling thread copies it directly; elsewhere, or to avoid a wait, it goes through pinned staging.

use std::collections::VecDeque;
use std::mem::MaybeUninit;
use std::sync::Arc;

use smallvec::smallvec;

use crate::backend::{Command, CopyKind, Stamp, Transfer, in_user_work};
use crate::memory::view::Span;
use crate::sink::copy::check_lengths;
use crate::track::stamp::finish;
use crate::track::usage::{Access, Waits};
use crate::{
    Buffer, DeviceAddress, Element, Error, ErrorKind, HostBuffer, Result, Stream, View, ViewMut,
};

/// Uploads up to this size never wait for the stream.
const SMALL_UPLOAD: usize = 1 << 20;
/// Staging moves this much at a time, with a few pieces in flight, so that the host's copy of one
/// overlaps the device's copy of another in bounded memory.
const PIECE: usize = 8 << 20;
const PIECES_IN_FLIGHT: usize = 3;

impl Stream {
    /// Copies `src` to a new buffer. See [`upload_into`](Self::upload_into).
    pub fn upload<T: Element>(&self, src: &[T]) -> Result<Buffer<T>> {
        // SAFETY: the upload writes all of it, or poisons it.
        let mut buffer = unsafe { self.uninit(src.len())? };
        let dst = buffer.view_mut().0.span;
        // Untracked work cannot know of a new buffer, so there is no need to follow the stream.
        self.write(bytemuck::cast_slice(src), dst, false)?;
        Ok(buffer)
    }

    /// Copies `src` over `dst`, in the stream's order. Changing `src` afterwards has no effect.
    ///
    /// Up to 1 MiB, this never waits for the stream's work; a larger upload may.
    pub fn upload_into<'a, T: Element>(
        &self,
        src: &[T],
        dst: impl Into<ViewMut<'a, T>>,
    ) -> Result<()> {
        let dst = dst.into();
        check_lengths(src.len(), dst.len())?;
        self.write(bytemuck::cast_slice(src), dst.0.span, true)
    }

    /// Copies `src`, such as a `Vec` or a mapped file, to a new buffer, and drops it when done. On the
    /// host the stream makes the one copy and this call does not wait. On a GPU this call feeds the
    /// pinned staging, as [`upload`](Self::upload) does.
    pub fn upload_owned<T: Element>(
        &self,
        src: impl AsRef<[T]> + Send + Sync + 'static,
    ) -> Result<Buffer<T>> {
        let src = Arc::new(src);
        let slice: &[T] = (*src).as_ref();
        if slice.is_empty() || !self.executor().description().memory_is_host {
            return self.upload(slice);
        }
        // SAFETY: the copy writes all of it, or poisons it.
        let buffer = unsafe { self.uninit::<T>(slice.len())? };
        let dst = buffer.view().span;
        let transfer = Transfer::plain(
            CopyKind::ToDevice,
            slice.as_ptr().expose_provenance(),
            dst.address,
            dst.bytes,
        );
        let number = self.enqueue([dst.used(Access::Overwrite)], Command::Copy(&transfer))?;
        // The slice stays borrowed until then: nothing moves or touches `src` but to drop it.
        let done = Stamp::new(self.channel().progress.clone(), number);
        self.executor().0.reclaimer.retire(smallvec![done], Box::new(src));
        Ok(buffer)
    }

    /// Like [`upload_into`](Self::upload_into), with bytes that `produce` writes on this thread:
    /// straight into `dst` where it can, and else into pinned staging of that size.
    ///
    /// # Safety
    ///
    /// `produce` writes nothing uninitialised, and if it succeeds it has written every byte.
    #[doc(hidden)]
    pub unsafe fn upload_with(
        &self,
        dst: ViewMut<'_, u8>,
        produce: impl FnOnce(&mut [MaybeUninit<u8>]) -> Result<()>,
    ) -> Result<()> {
        let (executor, span) = (self.executor(), dst.0.span);
        executor.check_owns(span.usage, "the destination")?;
        self.timeline().status()?;
        // SAFETY: both calls below give host memory of this size that nothing else is using.
        let produce = |at: DeviceAddress| unsafe {
            produce(std::slice::from_raw_parts_mut(at.as_ptr(), span.bytes))
        };
        if executor.description().memory_is_host && self.clear_way(span, true)? {
            let produce = || produce(span.range());
            let produced = self.channel().copy_here(CopyKind::ToDevice, span.bytes, produce);
            return produced.map(|()| span.replaced());
        }
        // SAFETY: it is read only once `produce` has written all of it.
        let staged = unsafe { executor.host_uninit(span.bytes)? };
        produce(staged.address())?;
        self.copy_to_device(&staged, dst)
    }

    /// Reads `src`. See [`download_into`](Self::download_into).
    pub fn download<'a, T: Element>(&self, src: impl Into<View<'a, T>>) -> Result<Vec<T>> {
        let src = src.into();
        let mut values = Vec::<T>::new();
        values.try_reserve_exact(src.len()).map_err(|error| {
            Error::with_source(
                ErrorKind::OutOfMemory,
                format_args!("downloading {} bytes", src.span.bytes),
                error,
            )
        })?;
        // SAFETY: the vector has room for the bytes, and on success they have all been written.
        unsafe {
            self.read(src.span, values.as_mut_ptr().cast())?;
            values.set_len(src.len());
        }
        Ok(values)
    }

    /// Copies `src` over `dst`, after this stream's work and the work that writes `src` on any other.
    /// If `src` is poisoned this returns its error, and the stream stays healthy.
    pub fn download_into<'a, T: Element>(
        &self,
        src: impl Into<View<'a, T>>,
        dst: &mut [T],
    ) -> Result<()> {
        let src = src.into();
        check_lengths(src.len(), dst.len())?;
        // SAFETY: `dst` has the same size, and any bytes are a valid `T`.
        unsafe { self.read(src.span, dst.as_mut_ptr().cast()) }
    }

    fn write(&self, src: &[u8], dst: Span<'_>, follow_stream: bool) -> Result<()> {
        self.executor().check_owns(dst.usage, "the destination")?;
        self.timeline().status()?;
        if src.is_empty() {
            return Ok(());
        }
        if self.executor().description().memory_is_host && self.clear_way(dst, follow_stream)? {
            // SAFETY: host memory of the same size, borrowed mutably, that no work is using.
            self.channel().copy_here(CopyKind::ToDevice, src.len(), || unsafe {
                self.executor().device().copy_on_host(src.as_ptr(), dst.range().as_ptr(), src.len())
            });
            dst.replaced();
            return Ok(());
        }
        let mut in_flight = VecDeque::new();
        for (index, piece) in src.chunks(PIECE).enumerate() {
            if in_flight.len() == PIECES_IN_FLIGHT && !in_user_work() {
                finish(&*self.channel().progress, in_flight.pop_front().unwrap_or(0))?;
            }
            let staged = self.executor().host_buffer_from(piece)?;
            let offset = index * PIECE;
            let last = offset + piece.len() == src.len();
            let transfer = Transfer::plain(
                CopyKind::ToDevice,
                staged.address().start,
                dst.address + offset,
                piece.len(),
            );
            let uses =
                [staged.view().span.used(Access::Read), dst.used(dst.replacing_in_steps(last))];
            let number = self.enqueue(uses, Command::Copy(&transfer))?;
            if !last {
                self.channel().progress.mark(number);
                in_flight.push_back(number);
            }
        }
        Ok(())
    }

    /// Whether this thread can write `dst` now. For a large range a wait beats a second copy.
    fn clear_way(&self, dst: Span<'_>, follow_stream: bool) -> Result<bool> {
        let mut waits = Waits::new();
        if follow_stream && !self.channel().is_idle() {
            let end = Stamp::new(self.channel().progress.clone(), self.channel().last());
            waits.push((end, crate::backend::WaitKind::Order));
        }
        if let Some(usage) = dst.usage {
            usage.conflicts(0, dst.replacing(), &mut waits);
        }
        if dst.bytes > SMALL_UPLOAD && !in_user_work() {
            waits.iter().try_for_each(|(stamp, _)| stamp.finish())?;
        }
        // Poison is left to the queue, where it fails the stream.
        let clear = waits.iter().all(|(stamp, kind)| {
            stamp.is_complete() && !(kind.passes_failure() && stamp.outcome().is_err())
        });
        self.timeline().status().map(|()| clear)
    }

    /// # Safety
    ///
    /// `dst` is valid for writing as many bytes as `src` has.
    unsafe fn read(&self, src: Span<'_>, dst: *mut u8) -> Result<()> {
        let executor = self.executor();
        executor.check_owns(src.usage, "the source")?;
        self.timeline().status()?;
        if src.bytes == 0 {
            return Ok(());
        }
        src.wait_for_other_streams(self.timeline().id, Access::Read)?;
        if executor.description().memory_is_host {
            self.synchronize()?;
            // SAFETY: host memory whose writes have finished; the borrow keeps out new ones.
            self.channel().copy_here(CopyKind::ToHost, src.bytes, || unsafe {
                executor.device().copy_on_host(src.address as *const u8, dst, src.bytes)
            });
            return Ok(());
        }
        let mut in_flight = VecDeque::new();
        let mut offsets = (0..src.bytes).step_by(PIECE);
        loop {
            for offset in offsets.by_ref().take(PIECES_IN_FLIGHT - in_flight.len()) {
                let bytes = PIECE.min(src.bytes - offset);
                // SAFETY: it is read only after the copy that writes all of it has succeeded.
                let staged =
                    unsafe { HostBuffer::<u8>::uninit(executor, bytes, Some(self.timeline().id))? };
                let transfer = Transfer::plain(
                    CopyKind::ToHost,
                    src.address + offset,
                    staged.address().start,
                    bytes,
                );
                let uses = [src.used(Access::Read), staged.view().span.used(Access::Overwrite)];
                self.channel().progress.mark(self.enqueue(uses, Command::Copy(&transfer))?);
                in_flight.push_back((offset, staged));
            }
            let Some((offset, staged)) = in_flight.pop_front() else {
                // This was a wait, even if each copy was complete by the time that it was needed.
                executor.0.reclaimer.collect();
                return Ok(());
            };
            let piece = staged.as_slice()?;
            // SAFETY: the piece lies within `dst`, by the caller's promise.
            unsafe { executor.device().copy_on_host(piece.as_ptr(), dst.add(offset), piece.len()) };
        }
    }
}
