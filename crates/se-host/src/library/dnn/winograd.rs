//! 3 x 3 convolution of NHWC images by Winograd's F(2 x 2, 3 x 3), which makes four pixels with 16
//! multiplications instead of 36. Larger tiles would save more, but round much worse.

use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use fearless_simd::f32x16;
use fearless_simd::prelude::*;
use se_core::Result;
use se_core::blas::{Gemm, Strides};
use se_core::dnn::{Activation, Conv2d, Images, Layout};

use crate::library::blas::Product;
use crate::library::threads::{Shared, Threads, steps};
use crate::library::workspace::Workspace;

const LANES: usize = 16;
/// The tiles that are transformed and multiplied at a time.
const PIECE: usize = 48;
/// The most numbers in the transformed filter.
const FILTER_LIMIT: usize = 4 << 20;

/// A convolution from `source` to `result`.
#[derive(Clone, Copy)]
pub struct Winograd {
    source: Images,
    result: Images,
    /// The pixels before the source's first row and column. It can be less than none.
    padding: [isize; 2],
    /// Whether the filter is turned round and has its inputs and outputs swapped.
    backward: bool,
}

impl Winograd {
    /// The convolution, or with `backward` its input's gradient, if this way is the faster.
    pub fn new(conv: &Conv2d, output: &Images, backward: bool) -> Option<Self> {
        let (Conv2d { input, filters, window, groups, .. }, output) = (*conv, *output);
        let before = window.padding.map(|[before, _]| before as isize);
        let new = match backward {
            false => Self { source: input, result: output, padding: before, backward },
            true => {
                Self { source: output, result: input, padding: before.map(|pad| 2 - pad), backward }
            }
        };
        let fits = input.layout == Layout::Nhwc
            && (window.size, window.stride, window.dilation, groups) == ([3, 3], [1, 1], [1, 1], 1)
            && (input.channels * filters) <= FILTER_LIMIT / 16;
        // Transforming the filter takes as long as multiplying dozens of tiles does.
        let pays =
            input.channels.min(filters) >= LANES && new.result.size.iter().all(|&len| len > 1);
        (fits && pays && new.tiles() >= 2 * PIECE).then_some(new)
    }

    fn tiles(&self) -> usize {
        self.result.batch * self.result.size[0].div_ceil(2) * self.result.size[1].div_ceil(2)
    }

    /// The image, row and column of the first pixel of each of `tiles`.
    #[inline(always)]
    fn corners(&self, tiles: Range<usize>) -> impl Iterator<Item = [usize; 3]> {
        let [down, across] = self.result.size.map(|len| len.div_ceil(2));
        tiles.map(move |tile| [tile / across / down, tile / across % down * 2, tile % across * 2])
    }

    /// Says whether the result is finite. If not, it must be made again in another way, since the
    /// transforms can turn an infinity into NaN, or overflow where the plain sum does not.
    pub fn run(
        &self,
        threads: &Threads,
        [x, filter, bias]: [&[f32]; 3],
        activation: Activation,
        y: &mut [f32],
    ) -> Result<bool> {
        let (inputs, outputs) = (self.source.channels, self.result.channels);
        let filter = &*self.transform_filter(threads, filter)?;
        let (y, finite) = (Shared::new(y), AtomicBool::new(true));
        // An odd number of cache lines keeps the 16 matrices out of each other's cache sets.
        let [from, to] = [inputs, outputs].map(|channels| (PIECE * channels) | LANES);
        let total_ns = (self.tiles() * 16 * inputs * outputs) as f32 * 0.012;
        threads.for_each(self.tiles().div_ceil(PIECE), total_ns, |pieces| {
            let (mut tiles, mut products) = (Workspace::new(16 * from)?, Workspace::new(16 * to)?);
            for piece in steps(pieces.start * PIECE..self.tiles().min(pieces.end * PIECE), PIECE) {
                vectorized!(simd => self.transform_source(simd, piece.clone(), x, (&mut tiles, from)));
                let gemm = Gemm {
                    a: Strides::row_major(inputs).batch(from),
                    b: self.filter_strides(),
                    c: Strides::row_major(outputs).batch(to),
                    ..Gemm::new(piece.len(), outputs, inputs).batch(16)
                };
                let product = Product::<f32>::new(&gemm, tiles.as_ptr(), filter.as_ptr(), products.as_mut_ptr());
                // SAFETY: each holds 16 matrices with those strides.
                unsafe { product.run(Threads::ALONE)? };
                // SAFETY: the piece's tiles are this thread's.
                if !vectorized!(simd => unsafe { self.write(simd, piece, (&products, to), bias, activation, &y) }) {
                    finite.store(false, Relaxed);
                }
            }
            Ok(())
        })?;
        Ok(finite.into_inner())
    }

    /// The 16 matrices' rows alternate, so that a thread can write all that one input channel gives.
    fn filter_strides(&self) -> Strides {
        let outputs = self.result.channels;
        Strides::row_major((16 * outputs) | LANES).batch(outputs)
    }

    fn transform_filter(&self, threads: &Threads, filter: &[f32]) -> Result<Workspace<f32>> {
        let (inputs, outputs, pitch) =
            (self.source.channels, self.result.channels, self.filter_strides().row);
        let mut transformed = Workspace::new(inputs * pitch)?;
        threads.for_rows(&mut transformed, pitch, (inputs * pitch) as f32 * 0.2, |channels, rows| {
            vectorized!(simd => for (input, row) in channels.zip(rows.chunks_mut(pitch)) {
                for output in vectors(outputs) {
                    let mut taps = [[f32x16::splat(simd, 0.0); 3]; 3];
                    for tap in 0..9 {
                        taps[tap / 3][tap % 3] = if self.backward {
                            let start = ((8 - tap) * outputs + output) * inputs + input;
                            f32x16::from_fn(simd, |lane| filter[start + lane * inputs])
                        } else {
                            load(simd, filter, (tap * inputs + input) * outputs + output)
                        };
                    }
                    let tile = both_ways(taps, #[inline(always)] |[a, b, c]| [a, (a + c + b) * 0.5, (a + c - b) * 0.5, c]);
                    for (index, vector) in tile.as_flattened().iter().enumerate() {
                        vector.store_slice(&mut row[index * outputs + output..][..LANES]);
                    }
                }
            });
            Ok(())
        })?;
        Ok(transformed)
    }

    #[inline(always)]
    fn transform_source<S: Simd>(
        &self,
        simd: S,
        piece: Range<usize>,
        x: &[f32],
        (tiles, pitch): (&mut [f32], usize),
    ) {
        let Images { channels, size: [height, width], .. } = self.source;
        for (tile, [image, top, left]) in self.corners(piece).enumerate() {
            // What is above or left of the image wraps around, and so is out of range too.
            let (top, left) = (
                top.wrapping_sub(self.padding[0] as usize),
                left.wrapping_sub(self.padding[1] as usize),
            );
            for channel in vectors(channels) {
                let mut pixels = [[f32x16::splat(simd, 0.0); 4]; 4];
                for (row, pixels) in pixels.iter_mut().enumerate() {
                    for (column, pixel) in pixels.iter_mut().enumerate() {
                        let (row, column) = (top.wrapping_add(row), left.wrapping_add(column));
                        if row < height && column < width {
                            *pixel = load(
                                simd,
                                x,
                                ((image * height + row) * width + column) * channels + channel,
                            );
                        }
                    }
                }
                let transformed = both_ways(
                    pixels,
                    #[inline(always)]
                    |[a, b, c, d]| [a - c, b + c, c - b, b - d],
                );
                for (index, vector) in transformed.as_flattened().iter().enumerate() {
                    vector.store_slice(
                        &mut tiles[index * pitch + tile * channels + channel..][..LANES],
                    );
                }
            }
        }
    }

    /// Turns a piece's products into pixels, and says whether all are finite.
    ///
    /// # Safety
    ///
    /// Nothing else uses those pixels.
    #[inline(always)]
    unsafe fn write<S: Simd>(
        &self,
        simd: S,
        piece: Range<usize>,
        (products, pitch): (&[f32], usize),
        bias: &[f32],
        activation: Activation,
        y: &Shared<'_, f32>,
    ) -> bool {
        let Images { channels, size: [height, width], .. } = self.result;
        let zero = f32x16::splat(simd, 0.0);
        let mut total = zero;
        for (tile, [image, top, left]) in self.corners(piece).enumerate() {
            for channel in vectors(channels) {
                let mut terms = [[zero; 4]; 4];
                for (index, term) in terms.as_flattened_mut().iter_mut().enumerate() {
                    *term = load(simd, products, index * pitch + tile * channels + channel);
                }
                let bias = if bias.is_empty() { zero } else { load(simd, bias, channel) };
                let pixels = both_ways(
                    terms,
                    #[inline(always)]
                    |[a, b, c, d]| [a + b + c, b - c - d],
                );
                for (index, &pixel) in pixels.as_flattened().iter().enumerate() {
                    let (row, column, pixel) = (top + index / 2, left + index % 2, pixel + bias);
                    if row < height && column < width {
                        total += pixel * 0.0;
                        let pixel =
                            if activation == Activation::Relu { pixel.max(zero) } else { pixel };
                        let start = ((image * height + row) * width + column) * channels + channel;
                        // SAFETY: the caller's promise.
                        pixel.store_slice(unsafe { y.part(start..start + LANES) });
                    }
                }
            }
        }
        total.reduce_sum() == 0.0
    }
}

/// The starts of vectors that cover `len`. The last may overlap the one before it.
#[inline(always)]
fn vectors(len: usize) -> impl Iterator<Item = usize> {
    (0..len.div_ceil(LANES)).map(move |index| (index * LANES).min(len - LANES))
}

#[inline(always)]
fn load<S: Simd>(simd: S, values: &[f32], start: usize) -> f32x16<S> {
    f32x16::from_slice(simd, &values[start..][..LANES])
}

/// Applies `transform` to each row of a square, and then to each column.
#[inline(always)]
fn both_ways<T: Copy, const N: usize, const M: usize>(
    square: [[T; N]; N],
    transform: impl Fn([T; N]) -> [T; M],
) -> [[T; M]; M] {
    let (mut columns, mut result) = ([square[0]; M], [[square[0][0]; M]; M]);
    for (row, values) in square.into_iter().enumerate() {
        for (column, value) in columns.iter_mut().zip(transform(values)) {
            column[row] = value;
        }
    }
    for (column, values) in columns.into_iter().enumerate() {
        for (row, value) in result.iter_mut().zip(transform(values)) {
            row[column] = value;
        }
    }
    result
}
