//! Allocating on a stream, and fills.

use crate::backend::{Command, CopyKind, Fill, Transfer};
use crate::memory::view::Span;
use crate::track::usage::Access;
use crate::{Buffer, Element, Result, Stream, ViewMut};

impl Stream {
    /// Allocates device memory without initialising it. Unlike the executor's call, this can reuse
    /// memory that the stream's own unfinished work has freed.
    ///
    /// # Safety
    ///
    /// No element may be read, or lent to a Rust kernel, before it is written.
    #[inline]
    pub unsafe fn uninit<T: Element>(&self, len: usize) -> Result<Buffer<T>> {
        // SAFETY: the caller's promise.
        unsafe { Buffer::uninit(self.executor(), len, Some(self.timeline().id)) }
    }

    /// Allocates device memory and enqueues zeroing it.
    pub fn zeros<T: Element>(&self, len: usize) -> Result<Buffer<T>> {
        // SAFETY: the fill writes all of it, or poisons it.
        let mut buffer = unsafe { self.uninit::<T>(len)? };
        self.fill(buffer.view_mut().cast()?, 0u8)?;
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
        self.executor().check_owns(dst.usage, "the destination")?;
        if dst.bytes == 0 {
            return self.timeline().status();
        }
        let repeats = |&width: &usize| {
            (dst.address | value.len()).is_multiple_of(width)
                && value.chunks(width).all(|part| *part == value[..width])
        };
        let Some(width) = [4, 2, 1].into_iter().find(repeats) else {
            return self.fill_wide(dst, value);
        };
        let pattern = std::array::from_fn(|index| value[index % width]);
        let fill = Fill { dst: dst.address, bytes: dst.bytes, pattern, width };
        self.enqueue([dst.used(dst.replacing())], Command::Fill(fill)).map(drop)
    }

    /// Devices repeat at most 32 bits, so upload a run of a wider value and keep doubling it.
    fn fill_wide(&self, dst: Span<'_>, value: &[u8]) -> Result<()> {
        let run = value.repeat(dst.bytes.min(4096).div_ceil(value.len()));
        let staged = self.executor().host_buffer_from(&run)?;
        let (mut kind, mut src, mut bytes, mut done) =
            (CopyKind::ToDevice, staged.address().start, run.len(), 0);
        while bytes > 0 {
            let access = dst.replacing_in_steps(done + bytes == dst.bytes);
            let uses = [staged.view().span.used(Access::Read), dst.used(access)];
            self.enqueue(
                uses,
                Command::Copy(&Transfer::plain(kind, src, dst.address + done, bytes)),
            )?;
            done += bytes;
            (kind, src, bytes) = (CopyKind::OnDevice, dst.address, done.min(dst.bytes - done));
        }
        Ok(())
    }
}
