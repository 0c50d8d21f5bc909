//! Allocating in order, and fills.

use super::Target;
use crate::backend::{Command, CopyKind, Fill, Transfer};
use crate::check::guard;
use crate::memory::view::Span;
use crate::{Buffer, Element, Result, Sink, ViewMut};

impl Sink {
    /// Allocates device memory without initialising it. Unlike the executor's call, this can reuse
    /// memory that the stream's own unfinished work has freed. On a recorder it gives scratch memory.
    ///
    /// # Safety
    ///
    /// No element may be read, or lent to a Rust kernel, before it is written.
    #[inline]
    pub unsafe fn uninit<T: Element>(&self, len: usize) -> Result<Buffer<T>> {
        match &self.target {
            // SAFETY: the caller's promise.
            Target::Stream(channel) if channel.probe.is_checked() => unsafe {
                guard::allocate(self.executor(), len, Some(channel))
            },
            // SAFETY: the caller's promise.
            Target::Stream(channel) => unsafe {
                Buffer::uninit(self.executor(), len, Some(channel.timeline.id))
            },
            Target::Recording(recording) => recording.scratch(len, 1),
        }
    }

    /// Allocates device memory and enqueues zeroing it.
    pub fn zeros<T: Element>(&self, len: usize) -> Result<Buffer<T>> {
        // SAFETY: the fill writes all of it, or poisons it.
        let mut buffer = unsafe { self.uninit::<T>(len)? };
        self.fill(buffer.view_mut().cast()?, 0u8)?;
        if let Target::Recording(recording) = &self.target {
            recording.note_zeroed(buffer.address());
        }
        Ok(buffer)
    }

    /// Sets every element of `dst` to `value`.
    ///
    /// To put a 16- or 32-bit pattern in a buffer of bytes, [`cast`](ViewMut::cast) the view, which
    /// refuses a misaligned range.
    pub fn fill<'a, T: Element>(&self, dst: impl Into<ViewMut<'a, T>>, value: T) -> Result<()> {
        self.fill_bytes(dst.into().0.span, bytemuck::bytes_of(&value))
    }

    fn fill_bytes(&self, dst: Span<'_>, value: &[u8]) -> Result<()> {
        self.check_owns(dst.usage, "the destination")?;
        if dst.bytes == 0 {
            return self.nothing();
        }
        // All that is known of a placeholder's address is the alignment of its elements.
        let is_recorded = matches!(self.target, Target::Recording(_));
        let address = if is_recorded { dst.alignment.into() } else { dst.address };
        let repeats = |&width: &usize| {
            (address | value.len()).is_multiple_of(width)
                && value.chunks(width).all(|part| *part == value[..width])
        };
        let Some(width) = [4, 2, 1].into_iter().find(repeats) else {
            return self.fill_wide(dst, value);
        };
        let pattern = std::array::from_fn(|index| value[index % width]);
        let fill = Fill { dst: dst.address, bytes: dst.bytes, pattern, width };
        self.write(None, (dst, dst.replacing()), Command::Fill(fill))
    }

    /// Devices repeat at most 32 bits, so upload a run of a wider value and keep doubling it.
    fn fill_wide(&self, dst: Span<'_>, value: &[u8]) -> Result<()> {
        let run = value.repeat(dst.bytes.min(4096).div_ceil(value.len()));
        let mut staged = self.executor().host_buffer_from(&run)?;
        if let Target::Recording(recording) = &self.target {
            staged = recording.constant(staged.into())?;
        }
        let (mut kind, mut src, mut done) = (CopyKind::ToDevice, staged.view().span, 0);
        while src.bytes > 0 {
            let to = Span { address: dst.address + done, bytes: src.bytes, ..dst };
            done += src.bytes;
            let transfer = Transfer::plain(kind, src.address, to.address, src.bytes);
            let access = dst.replacing_in_steps(done == dst.bytes);
            self.write(Some(src), (to, access), Command::Copy(&transfer))?;
            (kind, src) = (CopyKind::OnDevice, Span { bytes: done.min(dst.bytes - done), ..dst });
        }
        Ok(())
    }
}
