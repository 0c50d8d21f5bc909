//! Convolution of each channel with one filter of its own, done tap by tap.

use se_core::Result;
use se_core::dnn::Activation;

use super::conv::{finish, sum_parts};
use super::norm::sum;
use super::sweep::{Sweep, Track, row, row_mut};
use crate::library::threads::{Threads, share};
use crate::library::workspace::Workspace;

pub struct Depthwise<'a> {
    pub sweep: &'a Sweep,
    pub channels: usize,
}

impl Depthwise<'_> {
    /// Which of its image's planes an output row is in.
    #[inline(always)]
    fn plane(&self, output_row: usize) -> usize {
        if self.sweep.depth == 1 {
            output_row / self.sweep.down.positions % self.channels
        } else {
            0
        }
    }

    /// Where a tap's weights are, in a filter seen as rows of `depth`.
    #[inline(always)]
    fn tap(&self, plane: usize, tap_row: usize, track: &Track) -> usize {
        (plane * self.sweep.down.taps + tap_row) * self.sweep.across.taps + track.tap
    }

    pub fn forward(
        &self,
        threads: &Threads,
        [x, filter, bias]: [&[f32]; 3],
        activation: Activation,
        y: &mut [f32],
    ) -> Result<()> {
        let (sweep, depth) = (self.sweep, self.sweep.depth);
        threads.for_rows(y, sweep.output_row_len(), sweep.total_ns(), |rows, y| {
            vectorized!(for (index, y) in rows.zip(y.chunks_mut(sweep.output_row_len())) {
                let plane = self.plane(index);
                y.fill(0.0);
                for (tap_row, under) in sweep.rows_under(index) {
                    let x = row(x, sweep.input_row_len(), under);
                    for track in &sweep.tracks {
                        match *row(filter, depth, self.tap(plane, tap_row, track)) {
                            [weight] => sweep.gather(track, y, x, |y, x| *y += weight * x),
                            ref weights => {
                                let x = x[sweep.inputs(track)].chunks(sweep.across.stride * depth);
                                for (y, x) in y[sweep.outputs(track)].chunks_mut(depth).zip(x) {
                                    add_products(y, weights, x);
                                }
                            }
                        }
                    }
                }
                finish(
                    y,
                    bias.get(plane * depth..(plane + 1) * depth).unwrap_or_default(),
                    activation,
                );
            });
            Ok(())
        })
    }

    pub fn input_gradient(
        &self,
        threads: &Threads,
        filter: &[f32],
        dy: &[f32],
        dx: &mut [f32],
    ) -> Result<()> {
        let (sweep, depth) = (self.sweep, self.sweep.depth);
        threads.for_rows(dx, sweep.input_row_len(), sweep.total_ns(), |rows, dx| {
            dx.fill(0.0);
            vectorized!(for index in sweep.rows_over(&rows) {
                let (plane, dy) = (self.plane(index), row(dy, sweep.output_row_len(), index));
                for (tap_row, under) in
                    sweep.rows_under(index).filter(|(_, under)| rows.contains(under))
                {
                    let dx = row_mut(dx, sweep.input_row_len(), under - rows.start);
                    for track in &sweep.tracks {
                        match *row(filter, depth, self.tap(plane, tap_row, track)) {
                            [weight] => sweep.scatter(track, dx, dy, |dx, dy| *dx += weight * dy),
                            ref weights => {
                                let dx =
                                    dx[sweep.inputs(track)].chunks_mut(sweep.across.stride * depth);
                                for (dx, dy) in dx.zip(dy[sweep.outputs(track)].chunks(depth)) {
                                    add_products(dx, weights, dy);
                                }
                            }
                        }
                    }
                }
            });
            Ok(())
        })
    }

    pub fn filter_gradient(
        &self,
        threads: &Threads,
        x: &[f32],
        dy: &[f32],
        dfilter: &mut [f32],
    ) -> Result<()> {
        let (sweep, depth) = (self.sweep, self.sweep.depth);
        let (rows, total_ns) = (sweep.planes * sweep.down.positions, sweep.total_ns());
        sum_parts(
            threads,
            threads.worth(total_ns),
            total_ns,
            dfilter,
            |_, [part, parts], dfilter| {
                let mut products = Workspace::new(sweep.output_row_len())?;
                let products = &mut *products;
                dfilter.fill(0.0);
                vectorized!(simd => for index in share(rows, 1, parts, part) {
                    let (plane, dy) = (self.plane(index), row(dy, sweep.output_row_len(), index));
                    for (tap_row, under) in sweep.rows_under(index) {
                        let x = row(x, sweep.input_row_len(), under);
                        for track in &sweep.tracks {
                            let (sums, outputs) = (row_mut(dfilter, depth, self.tap(plane, tap_row, track)), sweep.outputs(track));
                            if let [total] = sums {
                                products.copy_from_slice(dy);
                                sweep.gather(track, products, x, |dy, x| *dy *= x);
                                *total += sum::<_, false>(simd, &products[outputs], 0.0) as f32;
                                continue;
                            }
                            let x = x[sweep.inputs(track)].chunks(sweep.across.stride * depth);
                            for (dy, x) in dy[outputs].chunks(depth).zip(x) {
                                add_products(sums, dy, x);
                            }
                        }
                    }
                });
                Ok(())
            },
        )
    }
}

#[inline(always)]
fn add_products(sums: &mut [f32], a: &[f32], b: &[f32]) {
    for ((sum, a), b) in sums.iter_mut().zip(a).zip(b) {
        *sum += a * b;
    }
}
