//! Softmax and layer norm.

use fearless_simd::f32x16;
use fearless_simd::prelude::*;
use se_core::Result;
use se_core::dnn::LayerNorm;

use super::sweep::zip;
use crate::library::math::exp;
use crate::library::threads::Threads;

/// The numbers that are worked on at a time, which stay in the first cache.
const PIECE: usize = 2048;

pub fn softmax(threads: &Threads, len: usize, x: &[f32], y: &mut [f32]) -> Result<()> {
    threads.for_rows(y, len, total_ns(x, len, 0.3), |rows, y| {
        // Short rows go together, so that the exponentials fill whole vectors.
        let piece = PIECE.next_multiple_of(len);
        vectorized!(simd => for (y, x) in y.chunks_mut(piece).zip(x[rows.start * len..].chunks(piece)) {
            for (y, x) in y.chunks_mut(len).zip(x.chunks(len)) {
                let max = maximum(simd, x);
                zip(y, x, |y, x| *y = x - max);
            }
            for y in &mut *y {
                *y = exp(*y);
            }
            for y in y.chunks_mut(len) {
                let factor = (1.0 / sum::<_, false>(simd, y, 0.0)) as f32;
                for y in y {
                    *y *= factor;
                }
            }
        });
        Ok(())
    })
}

/// `scale` and `bias` may be empty.
pub fn layer_norm(
    threads: &Threads,
    norm @ LayerNorm { len, epsilon, .. }: LayerNorm,
    [x, scale, bias]: [&[f32]; 3],
    y: &mut [f32],
) -> Result<()> {
    let share = 1.0 / len as f64;
    threads.for_rows(y, len, total_ns(x, len, 0.15), |rows, y| {
        let x = &x[rows.start * len..];
        let done = vectorized!(simd => short_rows(simd, norm, [x, scale, bias], y));
        vectorized!(simd => for (y, x) in y[done..].chunks_mut(len).zip(x[done..].chunks(len)) {
            // Measuring from an element keeps a large common offset out of the rounding.
            let mean = (f64::from(x[0]) + sum::<_, false>(simd, x, x[0]) * share) as f32;
            let variance = (sum::<_, true>(simd, x, mean) * share) as f32;
            let factor = 1.0 / (variance + epsilon).sqrt();
            if scale.is_empty() || bias.is_empty() {
                zip(y, x, |y, x| *y = (x - mean) * factor);
                zip(y, scale, |y, scale| *y *= scale);
                zip(y, bias, |y, bias| *y += bias);
            } else {
                for ((y, x), (scale, bias)) in y.iter_mut().zip(x).zip(scale.iter().zip(bias)) {
                    *y = (x - mean) * factor * scale + bias;
                }
            }
        });
        Ok(())
    })
}

/// Normalises rows that fit one vector, for as long as a whole one can be read, and gives the number of
/// elements done. What a row writes past its end is overwritten by the next.
#[inline(always)]
fn short_rows<S: Simd>(
    simd: S,
    LayerNorm { len, epsilon, .. }: LayerNorm,
    [x, scale, bias]: [&[f32]; 3],
    y: &mut [f32],
) -> usize {
    const LANES: usize = 16;
    if len > LANES {
        return 0;
    }
    let padded = |values: &[f32], default| {
        f32x16::from_fn(simd, |lane| values.get(lane).copied().unwrap_or(default))
    };
    let (scale, bias, zero) = (padded(scale, 1.0), padded(bias, 0.0), f32x16::splat(simd, 0.0));
    let inside = f32x16::from_fn(simd, |lane| lane as f32).simd_lt(len as f32);
    let (share, mut start) = (1.0 / len as f32, 0);
    while let Some(y) = y.get_mut(start..start + LANES) {
        let row = inside.select(f32x16::from_slice(simd, &x[start..][..LANES]) - x[start], zero);
        let row = inside.select(row - row.reduce_sum() * share, zero);
        let factor = 1.0 / ((row * row).reduce_sum() * share + epsilon).sqrt();
        (row * factor * scale + bias).store_slice(y);
        start += len;
    }
    start
}

fn total_ns(x: &[f32], len: usize, element_ns: f32) -> f32 {
    x.len() as f32 * (element_ns + 10.0 / len as f32)
}

/// If there is a NaN, this is that or any of the others.
#[inline(always)]
pub fn maximum<S: Simd>(simd: S, values: &[f32]) -> f32 {
    let lanes = S::f32s::LEN;
    let Some(last) = values.len().checked_sub(lanes) else {
        return values.iter().fold(f32::NEG_INFINITY, |max, &x| if x > max { x } else { max });
    };
    let mut max = S::f32s::from_slice(simd, &values[last..]);
    for vector in values.chunks_exact(lanes) {
        max = max.max(S::f32s::from_slice(simd, vector));
    }
    max.reduce_max()
}

/// The sum of each value's distance from `origin`, or of the squares. Pieces are added in `f64`, so
/// the error does not grow with the length.
#[inline(always)]
pub fn sum<S: Simd, const SQUARES: bool>(simd: S, values: &[f32], origin: f32) -> f64 {
    let (lanes, mut total) = (S::f32s::LEN, 0.0);
    for piece in values.chunks(PIECE) {
        let mut sums = [S::f32s::splat(simd, 0.0); 2];
        let vectors = piece.chunks_exact(lanes);
        let rest = vectors.remainder().iter().map(|x| x - origin);
        let mut sum = rest.fold(0.0, |sum, x| sum + if SQUARES { x * x } else { x });
        if piece.len() >= lanes {
            for vector in vectors {
                let x = S::f32s::from_slice(simd, vector) - origin;
                sums = [sums[1], sums[0] + if SQUARES { x * x } else { x }];
            }
            sum += (sums[0] + sums[1]).reduce_sum();
        }
        total += f64::from(sum);
    }
    total
}
