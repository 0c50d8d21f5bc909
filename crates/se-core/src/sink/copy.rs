//! Asynchronous copies between buffers.

use crate::backend::{Command, CopyKind, Transfer};
use crate::memory::view::Span;
use crate::track::usage::Access;
use crate::{Element, Executor, OnHost, Result, Sink, Stream, View, ViewMut, ensure};

/// The widest pitch that GPU drivers take. Rows further apart are few, and are copied one by one.
const MAX_PITCH: usize = i32::MAX as usize;

/// The shape of a 2-D copy, in elements. Each side's first row starts where its view does.
///
/// ```
/// use se_core::Pitched;
///
/// # let stream = se_platform::best()?.executor(0)?.stream()?;
/// let matrix = stream.upload(&[1, 2, 3, 4, 5, 6])?; // 2 x 3
/// let mut right = stream.zeros::<i32>(4)?;
/// let shape = Pitched { rows: 2, width: 2, src_pitch: 3, dst_pitch: 2 };
/// stream.copy_2d(matrix.slice(1..)?, &mut right, shape)?;
/// assert_eq!(stream.download(&right)?, [2, 3, 5, 6]);
/// # Ok::<(), se_core::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pitched {
    /// The number of rows.
    pub rows: usize,
    /// Elements copied from each row.
    pub width: usize,
    /// Elements from one source row to the next.
    pub src_pitch: usize,
    /// Elements from one destination row to the next.
    pub dst_pitch: usize,
}

impl Pitched {
    fn check_side(self, side: &str, pitch: usize, len: usize) -> Result<()> {
        let Self { rows, width, .. } = self;
        ensure!(
            pitch >= width,
            InvalidArgument,
            "the {side} pitch {pitch} is less than the width {width}"
        );
        let needed = if rows == 0 || width == 0 {
            0
        } else {
            (rows as u128 - 1) * pitch as u128 + width as u128
        };
        ensure!(
            needed <= len as u128,
            InvalidArgument,
            "{rows} rows of {width} at a pitch of {pitch} need {needed} elements, and the {side} has {len}"
        );
        Ok(())
    }
}

pub(crate) fn check_lengths(src: usize, dst: usize) -> Result<()> {
    ensure!(
        src == dst,
        InvalidArgument,
        "the source has {src} elements and the destination has {dst}"
    );
    Ok(())
}

impl Stream {
    /// Copies from the memory of `peer`, another executor of this platform. Both buffers are tracked.
    pub fn copy_from_peer<'a, T: Element>(
        &self,
        peer: &Executor,
        src: impl Into<View<'a, T>>,
        dst: impl Into<ViewMut<'a, T>>,
    ) -> Result<()> {
        self.executor().peers(peer)?;
        self.copy_plain::<T>(
            CopyKind::FromPeer(peer.device()),
            Some(peer),
            src.into().span,
            dst.into().0.span,
        )
    }
}

impl Sink {
    /// Copies within the device. The lengths must be equal, as in every plain copy.
    pub fn copy<'a, T: Element>(
        &self,
        src: impl Into<View<'a, T>>,
        dst: impl Into<ViewMut<'a, T>>,
    ) -> Result<()> {
        self.copy_plain::<T>(CopyKind::OnDevice, None, src.into().span, dst.into().0.span)
    }

    /// Copies from pinned host memory, asynchronously.
    pub fn copy_to_device<'a, T: Element>(
        &self,
        src: impl Into<View<'a, T, OnHost>>,
        dst: impl Into<ViewMut<'a, T>>,
    ) -> Result<()> {
        self.copy_plain::<T>(CopyKind::ToDevice, None, src.into().span, dst.into().0.span)
    }

    /// Copies to pinned host memory, asynchronously.
    pub fn copy_to_host<'a, T: Element>(
        &self,
        src: impl Into<View<'a, T>>,
        dst: impl Into<ViewMut<'a, T, OnHost>>,
    ) -> Result<()> {
        self.copy_plain::<T>(CopyKind::ToHost, None, src.into().span, dst.into().0.span)
    }

    /// Copies a rectangle within the device.
    pub fn copy_2d<'a, T: Element>(
        &self,
        src: impl Into<View<'a, T>>,
        dst: impl Into<ViewMut<'a, T>>,
        shape: Pitched,
    ) -> Result<()> {
        self.copy_rows::<T>(CopyKind::OnDevice, None, src.into().span, dst.into().0.span, shape)
    }

    /// Copies a rectangle from pinned host memory.
    pub fn copy_2d_to_device<'a, T: Element>(
        &self,
        src: impl Into<View<'a, T, OnHost>>,
        dst: impl Into<ViewMut<'a, T>>,
        shape: Pitched,
    ) -> Result<()> {
        self.copy_rows::<T>(CopyKind::ToDevice, None, src.into().span, dst.into().0.span, shape)
    }

    /// Copies a rectangle to pinned host memory.
    pub fn copy_2d_to_host<'a, T: Element>(
        &self,
        src: impl Into<View<'a, T>>,
        dst: impl Into<ViewMut<'a, T, OnHost>>,
        shape: Pitched,
    ) -> Result<()> {
        self.copy_rows::<T>(CopyKind::ToHost, None, src.into().span, dst.into().0.span, shape)
    }

    fn copy_plain<T>(
        &self,
        kind: CopyKind<'_>,
        peer: Option<&Executor>,
        src: Span<'_>,
        dst: Span<'_>,
    ) -> Result<()> {
        let width = src.bytes / size_of::<T>();
        check_lengths(width, dst.bytes / size_of::<T>())?;
        self.copy_rows::<T>(
            kind,
            peer,
            src,
            dst,
            Pitched { rows: 1, width, src_pitch: width, dst_pitch: width },
        )
    }

    fn copy_rows<T>(
        &self,
        kind: CopyKind<'_>,
        peer: Option<&Executor>,
        src: Span<'_>,
        dst: Span<'_>,
        shape: Pitched,
    ) -> Result<()> {
        let size = size_of::<T>();
        match peer {
            Some(peer) => peer.check_owns(src.usage, "the source")?,
            None => self.check_owns(src.usage, "the source")?,
        }
        self.check_owns(dst.usage, "the destination")?;
        shape.check_side("source", shape.src_pitch, src.bytes / size)?;
        shape.check_side("destination", shape.dst_pitch, dst.bytes / size)?;
        let Pitched { rows, width, src_pitch, dst_pitch } = shape;
        let bytes = rows * width * size;
        if bytes == 0 {
            return self.nothing();
        }
        let mut transfer = Transfer::plain(kind, src.address, dst.address, bytes);
        let whole = bytes == dst.bytes;
        if rows > 1 && (src_pitch, dst_pitch) != (width, width) {
            let [width, src_pitch, dst_pitch] = [width, src_pitch, dst_pitch].map(|n| n * size);
            if src_pitch.max(dst_pitch) > MAX_PITCH {
                return (0..rows).try_for_each(|row| {
                    let from = Span { address: src.address + row * src_pitch, bytes: width, ..src };
                    let to = Span { address: dst.address + row * dst_pitch, bytes: width, ..dst };
                    let access =
                        if whole { dst.replacing_in_steps(row + 1 == rows) } else { Access::Write };
                    let transfer = Transfer::plain(kind, from.address, to.address, width);
                    self.write(Some(from), (to, access), Command::Copy(&transfer))
                });
            }
            transfer = Transfer { width, rows, src_pitch, dst_pitch, ..transfer };
        }
        let access = if whole { dst.replacing() } else { Access::Write };
        self.write(Some(src), (dst, access), Command::Copy(&transfer))
    }
}
