//! Moving numbers between images and the matrix of their [`Patches`](se_core::dnn::Patches).

use std::ops::Range;

use se_core::dnn::{Conv2d, Images, Layout};

use super::sweep::{Sweep, gather_strided, zip};

/// `count` runs of neighbours in the patches, each of which stands for evenly spaced numbers of the
/// input. Pairs are for the patches and then the input.
#[derive(Clone, Copy)]
struct Runs {
    start: [usize; 2],
    step: [usize; 2],
    count: usize,
    len: usize,
    stride: usize,
    /// The input's row, counted through the images.
    row: usize,
}

impl Runs {
    #[inline(always)]
    fn each(&self) -> impl Iterator<Item = [Range<usize>; 2]> {
        let (Self { start, step, len, .. }, span) = (*self, (self.len - 1) * self.stride + 1);
        (0..self.count).map(move |index| {
            let (patches, input) = (start[0] + index * step[0], start[1] + index * step[1]);
            [patches..patches + len, input..input + span]
        })
    }

    /// Copies runs of from `N` to `2 N` as two moves that overlap, which is much faster than a loop.
    #[inline(always)]
    fn copy_short<const N: usize>(&self, x: &[f32], patches: &mut [f32]) {
        for [to, from] in self.each() {
            let (to, from) = (&mut patches[to], &x[from]);
            to[..N].copy_from_slice(&from[..N]);
            to[self.len - N..][..N].copy_from_slice(&from[self.len - N..][..N]);
        }
    }
}

/// Writes the patches of a piece of the output's pixels.
pub fn unfold(conv: &Conv2d, sweep: &Sweep, piece: &Range<usize>, x: &[f32], patches: &mut [f32]) {
    if conv.window.padding != [[0; 2]; 2] {
        patches.fill(0.0);
    }
    vectorized!(for_runs(
        conv,
        sweep,
        piece,
        #[inline(always)]
        |runs| match (runs.stride, runs.len) {
            (1, 2..4) => runs.copy_short::<2>(x, patches),
            (1, 4..8) => runs.copy_short::<4>(x, patches),
            (1, 8..16) => runs.copy_short::<8>(x, patches),
            (1, 16..32) => runs.copy_short::<16>(x, patches),
            (1, 32..=64) => runs.copy_short::<32>(x, patches),
            (1, 65..) => runs.each().for_each(|[to, from]| patches[to].copy_from_slice(&x[from])),
            (stride, _) => {
                for [to, from] in runs.each() {
                    gather_strided(&mut patches[to], &x[from], stride, |to, from| *to = from);
                }
            }
        }
    ));
}

/// Adds each of a piece's patches to the number that it stands for, if that is in one of `rows`.
/// `part` lends a range of the images.
pub fn fold<'a>(
    conv: &Conv2d,
    sweep: &Sweep,
    [piece, rows]: [&Range<usize>; 2],
    patches: &[f32],
    part: impl Fn(Range<usize>) -> &'a mut [f32],
) {
    vectorized!(for_runs(
        conv,
        sweep,
        piece,
        #[inline(always)]
        |runs| {
            if !rows.contains(&runs.row) {
                return;
            }
            for [from, to] in runs.each() {
                let (sums, terms) = (part(to), &patches[from]);
                if runs.stride == 1 {
                    zip(sums, terms, |sum, term| *sum += term);
                } else {
                    sums.iter_mut()
                        .step_by(runs.stride)
                        .zip(terms)
                        .for_each(|(sum, term)| *sum += term);
                }
            }
        }
    ));
}

/// Calls `visit` with runs that cover all of a piece's patches but the padding.
#[inline(always)]
fn for_runs(conv: &Conv2d, sweep: &Sweep, piece: &Range<usize>, mut visit: impl FnMut(Runs)) {
    let Sweep { down, across, .. } = *sweep;
    let Conv2d { input: Images { layout, channels, .. }, groups, .. } = *conv;
    let (taps, grouped) = (down.taps * across.taps, channels / groups);
    // With one group and no gaps, neighbouring taps are neighbours in both.
    let joins = layout == Layout::Nhwc && groups == 1 && across.dilation == 1;
    let whole = across.wholly_inside();
    for output_row in piece.start / across.positions..piece.end.div_ceil(across.positions) {
        let first = output_row * across.positions;
        let positions = piece.start.saturating_sub(first)..across.positions.min(piece.end - first);
        for (tap_row, row) in sweep.rows_under(output_row) {
            let (mut position, mut tracks) = (positions.start, sweep.tracks.iter());
            loop {
                // The next `width` taps that are inside at some positions.
                let (tap, width, at) = if !joins {
                    let Some(track) = tracks.next() else { break };
                    let Range { start, end } = track.positions;
                    (track.tap, 1, positions.start.max(start)..positions.end.min(end))
                } else if position < positions.end {
                    let end = if whole.contains(&position) {
                        whole.end.min(positions.end)
                    } else {
                        position + 1
                    };
                    let inside = across.inside(position);
                    (inside.start, inside.len(), std::mem::replace(&mut position, end)..end)
                } else {
                    break;
                };
                if at.is_empty() || width == 0 {
                    continue;
                }
                let (pixel, column) = (first + at.start - piece.start, across.pixel(at.start, tap));
                let tap = tap_row * across.taps + tap;
                for group in 0..if layout == Layout::Nhwc { groups } else { 1 } {
                    visit(match layout {
                        Layout::Nhwc => Runs {
                            start: [
                                pixel * taps * channels + (group * taps + tap) * grouped,
                                (row * across.len + column) * channels + group * grouped,
                            ],
                            step: [taps * channels, across.stride * channels],
                            count: at.len(),
                            len: width * grouped,
                            stride: 1,
                            row,
                        },
                        Layout::Nchw => {
                            let line =
                                row + output_row / down.positions * (channels - 1) * down.len;
                            Runs {
                                start: [tap * piece.len() + pixel, line * across.len + column],
                                step: [taps * piece.len(), down.len * across.len],
                                count: channels,
                                len: at.len(),
                                stride: across.stride,
                                row,
                            }
                        }
                    });
                }
            }
        }
    }
}
