//! Convolution as products of matrices. Each thread unfolds a piece of the input that fits its cache,
//! and multiplies that.

use std::ops::Range;

use se_core::Result;
use se_core::dnn::{Activation, Conv2d, Images, Layout, Pass, Patches};

use super::channels_last::ChannelsLast;
use super::depthwise::Depthwise;
use super::sweep::{Sweep, zip};
use super::unfold::{fold, unfold};
use super::winograd::Winograd;
use crate::library::blas::Product;
use crate::library::threads::{Shared, Threads, share};
use crate::library::workspace::Workspace;

/// The numbers in a piece's patches, if that leaves it [`LEAST_PIXELS`].
const CACHED: usize = 48 << 10;
/// The pixels that pay for a pass over a large filter.
const LEAST_PIXELS: usize = 192;
/// The most numbers in a piece's patches, unless one pixel has more.
const LIMIT: usize = 4 << 20;
/// The most numbers in all threads' own copies of a filter's gradient.
const PARTIAL_LIMIT: usize = 16 << 20;

pub struct Conv {
    conv: Conv2d,
    output: Images,
    patches: Patches,
    sweep: Sweep,
}

impl Conv {
    pub fn new(conv: &Conv2d, output: &Images) -> Self {
        let sweep = Sweep::new(&conv.input, &conv.window, output);
        Self { conv: *conv, output: *output, patches: Patches::new(conv, output), sweep }
    }

    /// A product for each channel would be too small to pay.
    fn depthwise(&self) -> Option<Depthwise<'_>> {
        let Conv2d { input, filters, groups, .. } = self.conv;
        (groups == input.channels && groups == filters)
            .then_some(Depthwise { sweep: &self.sweep, channels: groups })
    }

    /// Whether the input is its own patches.
    fn is_pointwise(&self) -> bool {
        self.conv.window == se_core::dnn::Window::new([1, 1])
    }

    fn per_image(&self) -> usize {
        self.sweep.down.positions * self.sweep.across.positions
    }

    fn total_ns(&self) -> f32 {
        let products = (self.conv.filters / self.conv.groups).max(16) as f32;
        self.patches.pixels() as f32 * self.patches.per_pixel() as f32 * (0.1 + 0.01 * products)
    }

    /// Calls `body` with pieces of nearly one size that cover `pixels`, and space for their patches.
    fn for_pieces(
        &self,
        pixels: Range<usize>,
        mut body: impl FnMut(Range<usize>, &mut [f32]) -> Result<()>,
    ) -> Result<()> {
        let per_pixel = self.patches.per_pixel();
        let most = (CACHED / per_pixel / 16 * 16).max(LEAST_PIXELS).min(LIMIT / per_pixel).max(1);
        let run =
            if self.conv.input.layout == Layout::Nchw { self.per_image() } else { pixels.len() };
        let len = run.div_ceil(run.div_ceil(most).max(1)).next_multiple_of(16).min(most);
        let per_pixel = if self.is_pointwise() { 0 } else { per_pixel };
        let mut space = Workspace::new(len.min(pixels.len()) * per_pixel)?;
        self.patches.pieces(pixels, len).try_for_each(|piece| {
            let space = &mut space[..piece.len() * per_pixel];
            body(piece, space)
        })
    }

    /// Multiplies a piece's matrices. `patches` is the whole input if that is its own patches.
    ///
    /// # Safety
    ///
    /// Each points at all that its name says, and nothing else uses the piece's part of the result.
    unsafe fn multiply(
        &self,
        threads: &Threads,
        (pass, beta): (Pass, f32),
        piece: &Range<usize>,
        [mut patches, filter, y]: [*const f32; 3],
    ) -> Result<()> {
        let mut gemm = self.patches.product(pass, piece.len()).beta(f64::from(beta));
        if self.is_pointwise() {
            let (channels, per_image) = (self.conv.input.channels, self.per_image());
            let within =
                if self.conv.input.layout == Layout::Nchw { piece.start % per_image } else { 0 };
            patches = patches.wrapping_add((piece.start - within) * channels + within);
            if self.conv.input.layout == Layout::Nchw {
                let whole = self.patches.product(pass, per_image);
                (gemm.a, gemm.c) = (whole.a, whole.c);
            }
        }
        let y = y.wrapping_add(self.patches.output_offset(piece.start));
        let [a, b, c] = match pass {
            Pass::Forward => [patches, filter, y],
            Pass::InputGradient => [y, filter, patches],
            Pass::FilterGradient => [patches, y, filter],
        };
        // SAFETY: the caller's promise.
        unsafe { Product::<f32>::new(&gemm, a, b, c.cast_mut()).run(threads) }
    }

    /// Calls `body` on ranges that cover `items`, with the threads that it may use in turn: all of
    /// them if there are too few pixels to share.
    fn spread(
        &self,
        threads: &Threads,
        items: usize,
        body: impl Fn(&Threads, Range<usize>) -> Result<()> + Sync,
    ) -> Result<()> {
        let (total_ns, pixels) = (self.total_ns(), self.patches.pixels());
        let workers = threads.worth(total_ns);
        if workers == 1 || pixels / workers < LEAST_PIXELS.min(self.conv.filters) || items < workers
        {
            return body(threads, 0..items);
        }
        // More parts than threads even out their speeds, if each is still long.
        let parts = (workers * (pixels / workers / (4 * LEAST_PIXELS)).clamp(1, 8)).min(items);
        let images = self.conv.input.batch;
        let unit = if images.is_multiple_of(parts) { items / images } else { 1 };
        threads.for_each(parts, total_ns, |mut indices| {
            indices.try_for_each(|index| body(Threads::ALONE, share(items, unit, parts, index)))
        })
    }

    /// `bias` may be empty.
    pub fn forward(
        &self,
        threads: &Threads,
        [x, filter, bias]: [&[f32]; 3],
        activation: Activation,
        y: &mut [f32],
    ) -> Result<()> {
        if let Some(depthwise) = self.depthwise() {
            return depthwise.forward(threads, [x, filter, bias], activation, y);
        }
        if let Some(converted) = ChannelsLast::new(&self.conv, &self.output) {
            return converted.run(threads, false, [x, filter], y, |conv, [x, filter], y| {
                conv.forward(threads, [x, filter, bias], activation, y)
            });
        }
        if let Some(winograd) = Winograd::new(&self.conv, &self.output, false)
            && winograd.run(threads, [x, filter, bias], activation, y)?
        {
            return Ok(());
        }
        let (y, filters) = (Shared::new(y), self.conv.filters);
        self.spread(threads, self.patches.pixels(), |threads, pixels| {
            self.for_pieces(pixels, |piece, space| {
                let operands =
                    [self.unfold(x, &piece, space).as_ptr(), filter.as_ptr(), y.pointer()];
                let start = self.patches.output_offset(piece.start);
                // SAFETY: the piece's pixels are this thread's.
                unsafe {
                    self.multiply(threads, (Pass::Forward, 0.0), &piece, operands)?;
                    if self.conv.input.layout == Layout::Nhwc {
                        finish(y.part(start..start + piece.len() * filters), bias, activation);
                        return Ok(());
                    }
                    for (channel, start) in
                        (start..).step_by(self.per_image()).take(filters).enumerate()
                    {
                        let bias = bias.get(channel..=channel).unwrap_or_default();
                        finish(y.part(start..start + piece.len()), bias, activation);
                    }
                }
                Ok(())
            })
        })
    }

    /// Each thread takes rows of `dx`, and goes through every pixel that reaches them.
    pub fn input_gradient(
        &self,
        threads: &Threads,
        filter: &[f32],
        dy: &[f32],
        dx: &mut [f32],
    ) -> Result<()> {
        if let Some(depthwise) = self.depthwise() {
            return depthwise.input_gradient(threads, filter, dy, dx);
        }
        if let Some(converted) = ChannelsLast::new(&self.conv, &self.output) {
            return converted.run(threads, true, [dy, filter], dx, |conv, [dy, filter], dx| {
                conv.input_gradient(threads, filter, dy, dx)
            });
        }
        if let Some(winograd) = Winograd::new(&self.conv, &self.output, true)
            && winograd.run(threads, [dy, filter, &[]], Activation::None, dx)?
        {
            return Ok(());
        }
        let (dx, Images { layout, batch, channels, size: [height, width] }) =
            (Shared::new(dx), self.conv.input);
        let across = self.sweep.across.positions;
        self.spread(threads, batch * height, |threads, rows| {
            let reaching = self.sweep.rows_over(&rows);
            let pixels = reaching.start * across..reaching.end * across;
            let multiply = |piece: &Range<usize>, patches: *mut f32| {
                let operands = [patches, filter.as_ptr(), dy.as_ptr()];
                // SAFETY: the patches are this thread's.
                unsafe { self.multiply(threads, (Pass::InputGradient, 0.0), piece, operands) }
            };
            if self.is_pointwise() {
                return self.for_pieces(pixels, |piece, _| multiply(&piece, dx.pointer()));
            }
            // SAFETY: only parts of this thread's rows are asked for, one at a time.
            let part = |range| unsafe { dx.part(range) };
            for image in rows.start / height..rows.end.div_ceil(height) {
                let (first, planes) =
                    (image * height, if layout == Layout::Nchw { channels } else { 1 });
                let (top, bottom) = (rows.start.max(first) - first, (rows.end - first).min(height));
                let len = width * self.sweep.depth;
                for plane in image * planes..(image + 1) * planes {
                    part((plane * height + top) * len..(plane * height + bottom) * len).fill(0.0);
                }
            }
            self.for_pieces(pixels, |piece, space| {
                multiply(&piece, space.as_mut_ptr())?;
                fold(&self.conv, &self.sweep, [&piece, &rows], space, part);
                Ok(())
            })
        })
    }

    pub fn filter_gradient(
        &self,
        threads: &Threads,
        x: &[f32],
        dy: &[f32],
        dfilter: &mut [f32],
    ) -> Result<()> {
        if let Some(depthwise) = self.depthwise() {
            return depthwise.filter_gradient(threads, x, dy, dfilter);
        }
        let (pixels, total_ns) = (self.patches.pixels(), self.total_ns());
        let parts = threads.worth(total_ns).min(pixels / LEAST_PIXELS);
        sum_parts(threads, parts, total_ns, dfilter, |threads, [index, parts], dfilter| {
            let mut beta = 0.0;
            self.for_pieces(share(pixels, 1, parts, index), |piece, space| {
                let operands =
                    [self.unfold(x, &piece, space).as_ptr(), dfilter.as_mut_ptr(), dy.as_ptr()];
                let pass = (Pass::FilterGradient, std::mem::replace(&mut beta, 1.0));
                // SAFETY: this gradient is this thread's.
                unsafe { self.multiply(threads, pass, &piece, operands) }
            })
        })
    }

    /// A piece's patches, or the whole input if that is its own.
    fn unfold<'a>(&self, x: &'a [f32], piece: &Range<usize>, space: &'a mut [f32]) -> &'a [f32] {
        if self.is_pointwise() {
            return x;
        }
        unfold(&self.conv, &self.sweep, piece, x, space);
        space
    }
}

/// Adds `bias` over and over, unless it is empty, and then applies `activation`.
pub fn finish(y: &mut [f32], bias: &[f32], activation: Activation) {
    let floor = if activation == Activation::Relu { 0.0 } else { f32::NEG_INFINITY };
    let finish = |y: &mut f32, bias: f32| *y = if *y + bias < floor { floor } else { *y + bias };
    match *bias {
        [] if activation == Activation::None => {}
        [] | [_] => {
            let bias = bias.first().copied().unwrap_or(0.0);
            vectorized!(for y in y {
                finish(y, bias);
            });
        }
        _ => vectorized!(for y in y.chunks_mut(bias.len()) {
            zip(y, bias, finish);
        }),
    }
}

/// Sets `total` to the sum of what `body` writes for each of up to `parts` parts. It is told its part's
/// index and their number, and the threads that it may use in turn.
pub fn sum_parts(
    threads: &Threads,
    parts: usize,
    total_ns: f32,
    total: &mut [f32],
    body: impl Fn(&Threads, [usize; 2], &mut [f32]) -> Result<()> + Sync,
) -> Result<()> {
    // Each part has cache lines of its own.
    let (len, pitch) = (total.len(), total.len().next_multiple_of(32));
    let parts = parts.min(PARTIAL_LIMIT / pitch);
    if parts < 2 {
        return body(threads, [0, 1], total);
    }
    let mut partial = Workspace::new(parts * pitch)?;
    threads.for_rows(&mut partial, pitch, total_ns, |indices, partial| {
        let mut each = indices.zip(partial.chunks_mut(pitch));
        each.try_for_each(|(index, partial)| {
            body(Threads::ALONE, [index, parts], &mut partial[..len])
        })
    })?;
    let partial = &*partial;
    threads.for_rows(total, 1024, 0.1 * partial.len() as f32, |rows, total| {
        total.fill(0.0);
        for partial in partial.chunks(pitch) {
            zip(total, &partial[rows.start * 1024..], |total, term| *total += term);
        }
        Ok(())
    })
}

#[cfg(test)]
mod tests {
    use se_core::dnn::Window;

    use super::*;

    #[test]
    fn pieces_cover_any_batch_in_bounded_space() -> Result<()> {
        for input in [Images::nhwc(500, 20, 20, 4000), Images::nchw(3, 4000, 200, 200)] {
            let conv = Conv2d::new(input, 8, Window::new([3, 3]));
            let (conv, mut next) = (Conv::new(&conv, &conv.output()?), 0);
            conv.for_pieces(0..conv.patches.pixels(), |piece, space| {
                assert!(piece.start == next && space.len() <= LIMIT);
                next = piece.end;
                Ok(())
            })?;
            assert_eq!(next, conv.patches.pixels());
        }
        Ok(())
    }
}
