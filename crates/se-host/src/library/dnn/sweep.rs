//! Where a window's taps fall in a batch of images.

use std::ops::Range;

use se_core::dnn::{Images, Layout, Window};
use smallvec::SmallVec;

/// A window's movement along the height or the width.
#[derive(Clone, Copy)]
pub struct Axis {
    /// The input's pixels.
    pub len: usize,
    /// The output's pixels.
    pub positions: usize,
    pub taps: usize,
    pub stride: usize,
    pub dilation: usize,
    padding: usize,
}

impl Axis {
    /// The taps that fall inside the image at a position.
    #[inline(always)]
    pub fn inside(&self, position: usize) -> Range<usize> {
        let start = position * self.stride;
        let before = |end: usize| {
            let distance = end.saturating_sub(start);
            self.taps.min(if self.dilation == 1 {
                distance
            } else {
                distance.div_ceil(self.dilation)
            })
        };
        before(self.padding)..before(self.padding + self.len)
    }

    /// The pixel under a tap that is inside.
    #[inline(always)]
    pub fn pixel(&self, position: usize, tap: usize) -> usize {
        position * self.stride + tap * self.dilation - self.padding
    }

    /// The positions at which every tap is inside.
    pub fn wholly_inside(&self) -> Range<usize> {
        let [first, last] = [0, self.taps - 1].map(|tap| self.over(tap..tap + 1, 0..self.len));
        first.start..last.end
    }

    /// The positions at which some of `taps` may be over some of `pixels`.
    fn over(&self, taps: Range<usize>, pixels: Range<usize>) -> Range<usize> {
        let before = |pixel: usize, tap: usize| {
            let distance = (pixel + self.padding).saturating_sub(tap * self.dilation);
            distance.div_ceil(self.stride).min(self.positions)
        };
        before(pixels.start, taps.end - 1)..before(pixels.end, taps.start)
    }

    /// Those that are inside at some position.
    fn tracks(&self) -> SmallVec<[Track; 8]> {
        let (mut tracks, mut tap) = (SmallVec::new(), 0);
        while tap < self.taps {
            let positions = self.over(tap..tap + 1, 0..self.len);
            if !positions.is_empty() {
                tracks.push(Track { tap, pixel: self.pixel(positions.start, tap), positions });
                tap += 1;
            } else if let Some(earlier) = positions.start.checked_sub(1) {
                // A window can be nearly all padding, so go straight to the next that may be inside.
                tap = self.inside(earlier).start.max(tap + 1);
            } else {
                break;
            }
        }
        tracks
    }
}

/// The way of one tap along a row, for as long as it is inside the image.
pub struct Track {
    pub tap: usize,
    pub positions: Range<usize>,
    /// The pixel under it at the first of those.
    pub pixel: usize,
}

/// A window over images, which are seen as planes of pixels that are `depth` numbers each: NHWC has a
/// plane for each image, and NCHW for each channel. A *row* is counted through all planes.
pub struct Sweep {
    pub planes: usize,
    pub depth: usize,
    pub down: Axis,
    pub across: Axis,
    pub tracks: SmallVec<[Track; 8]>,
}

impl Sweep {
    pub fn new(input: &Images, window: &Window, output: &Images) -> Self {
        let [down, across] = [0, 1].map(|axis| Axis {
            len: input.size[axis],
            positions: output.size[axis],
            taps: window.size[axis],
            stride: window.stride[axis],
            dilation: window.dilation[axis],
            padding: window.padding[axis][0],
        });
        let (planes, depth) = match input.layout {
            Layout::Nhwc => (input.batch, input.channels),
            Layout::Nchw => (input.batch * input.channels, 1),
        };
        Self { planes, depth, down, across, tracks: across.tracks() }
    }

    pub fn input_row_len(&self) -> usize {
        self.across.len * self.depth
    }

    pub fn output_row_len(&self) -> usize {
        self.across.positions * self.depth
    }

    /// About how long a pass over every tap of every output takes.
    pub fn total_ns(&self) -> f32 {
        let runs = self.planes * self.down.positions * self.down.taps.min(self.down.len);
        runs as f32 * self.tracks.len() as f32 * (2.0 + 0.05 * self.output_row_len() as f32)
    }

    /// Each tap of the height that is inside for an output row, with the input row under it.
    #[inline(always)]
    pub fn rows_under(&self, row: usize) -> impl ExactSizeIterator<Item = (usize, usize)> {
        let (plane, position) = (row / self.down.positions, row % self.down.positions);
        let under = move |tap| (tap, plane * self.down.len + self.down.pixel(position, tap));
        self.down.inside(position).map(under)
    }

    /// The output rows that may depend on some input rows.
    pub fn rows_over(&self, rows: &Range<usize>) -> Range<usize> {
        let Axis { len, positions, taps, .. } = self.down;
        let (first, last) = (rows.start / len, (rows.end - 1) / len);
        let start = self.down.over(0..taps, rows.start - first * len..len).start;
        let end = self.down.over(0..taps, 0..rows.end - last * len).end;
        first * positions + start..(last * positions + end).max(first * positions + start)
    }

    /// Calls `visit` with each number of an output row on a track, and the input's under it.
    #[inline(always)]
    pub fn gather<T>(
        &self,
        track: &Track,
        output: &mut [T],
        input: &[f32],
        mut visit: impl FnMut(&mut T, f32),
    ) {
        let (output, input) = (&mut output[self.outputs(track)], &input[self.inputs(track)]);
        match (self.across.stride, self.depth) {
            (1, _) => zip(output, input, &mut visit),
            (stride, 1) => gather_strided(output, input, stride, visit),
            (stride, depth) => {
                for (output, input) in output.chunks_mut(depth).zip(input.chunks(stride * depth)) {
                    zip(output, input, &mut visit);
                }
            }
        }
    }

    /// Calls `visit` with each number of an input row under a track, and the output's over it.
    #[inline(always)]
    pub fn scatter(
        &self,
        track: &Track,
        input: &mut [f32],
        output: &[f32],
        mut visit: impl FnMut(&mut f32, f32),
    ) {
        let (input, output) = (&mut input[self.inputs(track)], &output[self.outputs(track)]);
        match (self.across.stride, self.depth) {
            (1, _) => zip(input, output, &mut visit),
            (stride, 1) => {
                for (index, &output) in output.iter().enumerate() {
                    visit(&mut input[index * stride], output);
                }
            }
            (stride, depth) => {
                for (input, output) in input.chunks_mut(stride * depth).zip(output.chunks(depth)) {
                    zip(input, output, &mut visit);
                }
            }
        }
    }

    /// The part of an output row that a track covers.
    #[inline(always)]
    pub fn outputs(&self, track: &Track) -> Range<usize> {
        track.positions.start * self.depth..track.positions.end * self.depth
    }

    /// The part of an input row from a track's first pixel to its last.
    #[inline(always)]
    pub fn inputs(&self, track: &Track) -> Range<usize> {
        let last = track.pixel + (track.positions.len() - 1) * self.across.stride;
        track.pixel * self.depth..(last + 1) * self.depth
    }
}

#[inline(always)]
pub fn zip<T>(dst: &mut [T], src: &[f32], mut visit: impl FnMut(&mut T, f32)) {
    for (dst, &src) in dst.iter_mut().zip(src) {
        visit(dst, src);
    }
}

/// `src` ends with the element for the last of `dst`.
#[inline(always)]
pub fn gather_strided<T>(
    dst: &mut [T],
    src: &[f32],
    stride: usize,
    mut visit: impl FnMut(&mut T, f32),
) {
    if stride == 1 {
        zip(dst, src, visit);
    } else if let (2, [dst @ .., last]) = (stride, &mut *dst) {
        // With a constant stride, the loop becomes shuffles.
        for (dst, pair) in dst.iter_mut().zip(src.as_chunks::<2>().0) {
            visit(dst, pair[0]);
        }
        visit(last, src[src.len() - 1]);
    } else {
        for (index, dst) in dst.iter_mut().enumerate() {
            visit(dst, src[index * stride]);
        }
    }
}

/// Row `index` of a dense matrix.
#[inline(always)]
pub fn row<T>(rows: &[T], len: usize, index: usize) -> &[T] {
    &rows[index * len..][..len]
}

#[inline(always)]
pub fn row_mut<T>(rows: &mut [T], len: usize, index: usize) -> &mut [T] {
    &mut rows[index * len..][..len]
}
