//! Pooling and its gradient, a row of the output at a time.

use std::ops::Range;

use se_core::dnn::{Images, Pool2d, Pooling};
use se_core::{Result, ensure};

use super::norm::{maximum, sum};
use super::sweep::{Sweep, row, row_mut, zip};
use crate::library::threads::Threads;
use crate::library::workspace::Workspace;

pub struct Pool {
    pooling: Pooling,
    sweep: Sweep,
    /// The size of a plane, if each is one window of contiguous numbers.
    whole_planes: Option<usize>,
}

impl Pool {
    pub fn new(pool: &Pool2d, output: &Images) -> Self {
        let (Pool2d { pooling, input, window }, sweep) =
            (*pool, Sweep::new(&pool.input, &pool.window, output));
        let whole = sweep.depth == 1 && (window.size, window.padding) == (input.size, [[0; 2]; 2]);
        Self { pooling, sweep, whole_planes: whole.then_some(input.size[0] * input.size[1]) }
    }

    pub fn forward(&self, threads: &Threads, x: &[f32], y: &mut [f32]) -> Result<()> {
        let sweep = &self.sweep;
        if let Some(len) = self.whole_planes {
            return threads.for_rows(y, 16, 0.1 * x.len() as f32, |rows, y| {
                vectorized!(simd => for (y, x) in y.iter_mut().zip(x[16 * rows.start * len..].chunks(len)) {
                    let total = sum::<_, false>(simd, x, 0.0);
                    *y = match self.pooling {
                        Pooling::Max if total.is_nan() && x.iter().any(|x| x.is_nan()) => f32::NAN,
                        Pooling::Max => maximum(simd, x),
                        _ => total as f32 / len as f32,
                    };
                });
                Ok(())
            });
        }
        threads.for_rows(y, sweep.output_row_len(), sweep.total_ns(), |rows, y| {
            let mut merged = Workspace::new(sweep.input_row_len())?;
            let widths = self.widths()?;
            vectorized!(for (index, y) in rows.zip(y.chunks_mut(sweep.output_row_len())) {
                if self.pooling == Pooling::Max {
                    let larger = |best: &mut f32, x: f32| {
                        *best = if x > *best || x.is_nan() { x } else { *best }
                    };
                    self.reduce(index, x, &mut merged, y, f32::NEG_INFINITY, larger);
                } else {
                    self.reduce(index, x, &mut merged, y, 0.0, |sum, x| *sum += x);
                    let height = self.height(index);
                    zip(y, &widths, |sum, width| *sum /= height * width);
                }
            });
            Ok(())
        })
    }

    /// Reduces each window of an output row: first down, into `merged`, and then across.
    #[inline(always)]
    fn reduce(
        &self,
        index: usize,
        x: &[f32],
        merged: &mut [f32],
        y: &mut [f32],
        start: f32,
        include: impl Fn(&mut f32, f32) + Copy,
    ) {
        let (sweep, len) = (&self.sweep, self.sweep.input_row_len());
        merged.fill(start);
        for (_, under) in sweep.rows_under(index) {
            zip(merged, row(x, len, under), include);
        }
        y.fill(start);
        for track in &sweep.tracks {
            sweep.gather(track, y, merged, include);
        }
    }

    /// The taps of the height that an average over an output row counts.
    #[inline(always)]
    fn height(&self, index: usize) -> f32 {
        let padded = self.pooling == Pooling::AverageWithPadding;
        (if padded { self.sweep.down.taps } else { self.sweep.rows_under(index).len() }) as f32
    }

    /// The taps of the width that an average counts, for each number of an output row.
    fn widths(&self) -> Result<Workspace<f32>> {
        let Sweep { across, depth, .. } = self.sweep;
        let len = if self.pooling == Pooling::Max { 0 } else { self.sweep.output_row_len() };
        let mut widths = Workspace::new(len)?;
        for (position, widths) in widths.chunks_mut(depth).enumerate() {
            let padded = self.pooling == Pooling::AverageWithPadding;
            widths.fill(if padded { across.taps } else { across.inside(position).len() } as f32);
        }
        Ok(widths)
    }

    /// Each thread takes rows of `dx`, and goes through every window that reaches them.
    pub fn gradient(&self, threads: &Threads, x: &[f32], dy: &[f32], dx: &mut [f32]) -> Result<()> {
        if let Some(len) = self.whole_planes.filter(|_| self.pooling != Pooling::Max) {
            return threads.for_rows(dx, len, 0.1 * x.len() as f32, |planes, dx| {
                dx.chunks_mut(len).zip(&dy[planes]).for_each(|(dx, dy)| dx.fill(dy / len as f32));
                Ok(())
            });
        }
        threads.for_rows(dx, self.sweep.input_row_len(), 2.0 * self.sweep.total_ns(), |rows, dx| {
            dx.fill(0.0);
            match self.pooling {
                Pooling::Max => self.route(rows, x, dy, dx),
                _ => self.distribute(rows, dy, dx),
            }
        })
    }

    fn distribute(&self, rows: Range<usize>, dy: &[f32], dx: &mut [f32]) -> Result<()> {
        let sweep = &self.sweep;
        let (input_len, output_len) = (sweep.input_row_len(), sweep.output_row_len());
        let widths = self.widths()?;
        let (mut shares, mut spread) = (Workspace::new(output_len)?, Workspace::new(input_len)?);
        let (shares, spread) = (&mut *shares, &mut *spread);
        vectorized!(for index in sweep.rows_over(&rows) {
            let height = self.height(index);
            shares.copy_from_slice(row(dy, output_len, index));
            zip(shares, &widths, |share, width| *share /= height * width);
            spread.fill(0.0);
            for track in &sweep.tracks {
                sweep.scatter(track, spread, shares, |sum, share| *sum += share);
            }
            for (_, under) in sweep.rows_under(index).filter(|(_, under)| rows.contains(under)) {
                zip(row_mut(dx, input_len, under - rows.start), spread, |sum, share| *sum += share);
            }
        });
        Ok(())
    }

    /// Gives each window's gradient to its first maximum.
    fn route(&self, rows: Range<usize>, x: &[f32], dy: &[f32], dx: &mut [f32]) -> Result<()> {
        let Sweep { across, depth, .. } = self.sweep;
        let sweep = &self.sweep;
        let (input_len, output_len) = (sweep.input_row_len(), sweep.output_row_len());
        let taps = sweep.down.taps.min(sweep.down.len) * sweep.tracks.len();
        ensure!(u32::try_from(taps).is_ok(), Unsupported, "a window has {taps} taps, over 2^32");
        // Each window's best so far: its rank, then which row and track it came from.
        let (mut best, mut places) = (Workspace::<i64>::new(output_len)?, Vec::new());
        let best = &mut *best;
        vectorized!(for index in sweep.rows_over(&rows) {
            best.fill(i64::MIN);
            places.clear();
            for (_, under) in sweep.rows_under(index) {
                for track in &sweep.tracks {
                    let order = i64::from(!(places.len() as u32));
                    sweep.gather(track, best, row(x, input_len, under), |best, x| {
                        *best = (i64::from(rank(x)) << 32 | order).max(*best);
                    });
                    // Wrapping makes a place above this thread's rows a large number, as one below is.
                    let first = under.wrapping_sub(rows.start).wrapping_mul(input_len);
                    let shift = track.pixel.wrapping_sub(track.positions.start * across.stride);
                    places.push(first.wrapping_add(shift.wrapping_mul(depth)));
                }
            }
            let pixels = best.chunks(depth).zip(row(dy, output_len, index).chunks(depth));
            for (position, (best, dy)) in pixels.enumerate() {
                for (offset, (&best, dy)) in
                    (position * across.stride * depth..).zip(best.iter().zip(dy))
                {
                    if let Some(dx) =
                        dx.get_mut(places[!(best as u32) as usize].wrapping_add(offset))
                    {
                        *dx += dy;
                    }
                }
            }
        });
        Ok(())
    }
}

/// An integer in the order of the numbers, with both zeros equal and every NaN last.
#[inline(always)]
fn rank(x: f32) -> i32 {
    let magnitude = x.abs().to_bits() as i32;
    if x.is_nan() {
        i32::MAX
    } else if x < 0.0 {
        -magnitude
    } else {
        magnitude
    }
}
