//! Transforms of real signals whose length is odd, and has a small factor.
//!
//! A signal is read as `radix` rows. The transform of each column is real, so about half of its
//! frequencies say all, and only those rows go on to a complex transform. Sending two signals through
//! one complex transform would save as much, but each would get the other's NaNs and rounding errors.

use std::f64::consts::TAU;

use fearless_simd::prelude::*;
use rustfft::{FftDirection, FftPlanner};
use se_core::bytemuck::{cast_slice, cast_slice_mut};
use se_core::library::Complex;

use super::{Line, Real, number};
use crate::library::transpose::transpose;

/// The columns are transformed by definition, at a cost for each point that grows with their length.
const BEST_RADIX: usize = 25;
const MAX_RADIX: usize = 63;
/// Shorter rows gain nothing. They must at least fill the widest vector.
const LEAST_COLUMNS: usize = 32;
/// The frequencies of a column that are summed in registers at once.
const BLOCK: usize = 4;

pub(super) struct OddFft<T> {
    /// The rows after the first come in this many pairs, of which one each is kept.
    pairs: usize,
    columns: usize,
    /// The distance between the rows that are kept, so that each starts on a cache line.
    pitch: usize,
    line: Line<T>,
    /// The cosine and sine of `2 pi q r / radix`: for each block of q, each r, and each q in the block.
    /// Both start at 1.
    roots: Vec<[[T; 2]; BLOCK]>,
    /// For each row from 1, the cosines of `2 pi row column / len`, and then the sines.
    twiddles: Vec<T>,
}

impl<T: Real> OddFft<T> {
    /// Gives none if the odd `len` has no factor that suits.
    pub fn new(planner: &mut FftPlanner<T>, len: usize, direction: FftDirection) -> Option<Self> {
        let suits = |radix: &usize| len.is_multiple_of(*radix) && len / radix >= LEAST_COLUMNS;
        let radices = (3..=MAX_RADIX).step_by(2).filter(suits);
        let radix = radices.min_by_key(|radix| radix.abs_diff(BEST_RADIX))?;
        let (pairs, columns) = (radix / 2, len / radix);
        let angle = |turns: usize, of: usize| TAU * (turns % of) as f64 / of as f64;
        let roots = (0..pairs.div_ceil(BLOCK) * pairs).map(|at| {
            std::array::from_fn(|q| {
                let angle = angle((at / pairs * BLOCK + q + 1) * (at % pairs + 1), radix);
                [angle.cos(), angle.sin()].map(number)
            })
        });
        let mut twiddles = Vec::with_capacity(2 * pairs * columns);
        for row in 1..=pairs {
            for part in [f64::cos, f64::sin] {
                twiddles.extend((0..columns).map(|at| number::<T>(part(angle(row * at, len)))));
            }
        }
        let (pitch, line) = (columns.next_multiple_of(8), planner.plan_fft(columns, direction));
        Some(Self { pairs, columns, pitch, line, roots: roots.collect(), twiddles })
    }

    pub fn scratch_len(&self) -> usize {
        let points = (self.pairs + 1) * self.pitch;
        points + self.line.get_inplace_scratch_len().max(points / 2)
    }

    pub fn forward(&self, signal: &[T], spectrum: &mut [Complex<T>], scratch: &mut [Complex<T>]) {
        let Self { pairs, columns, pitch, .. } = *self;
        let (radix, rows, half) = (2 * pairs + 1, pairs + 1, columns / 2);
        let (work, scratch) = scratch.split_at_mut(rows * pitch);
        vectorized!(simd => self.split(simd, signal, cast_slice_mut(work)));
        self.transform_rows(work, scratch);
        // Row q has the frequencies q, q + radix and so on. Its second half is past the spectrum's end,
        // and stands for the mirror images, which fill the gaps.
        let images = &mut scratch[..rows * half];
        vectorized!(for (row, images) in work.chunks(pitch).zip(images.rchunks_mut(half)) {
            mirror(&row[half + 1..columns], images);
        });
        transpose([rows, half], (images, half), (&mut spectrum[rows..], radix));
        transpose([rows, half + 1], (work, pitch), (spectrum, radix));
        spectrum[0].im = T::zero();
    }

    /// The imaginary part of frequency 0 is not used.
    pub fn inverse(
        &self,
        spectrum: &[Complex<T>],
        signal: &mut [T],
        scale: T,
        scratch: &mut [Complex<T>],
    ) {
        let Self { pairs, columns, pitch, .. } = *self;
        let (radix, rows, half) = (2 * pairs + 1, pairs + 1, columns / 2);
        let (work, scratch) = scratch.split_at_mut(rows * pitch);
        let images = &mut scratch[..rows * half];
        transpose([half + 1, rows], (spectrum, radix), (work, pitch));
        transpose([half, rows], (&spectrum[rows..], radix), (images, half));
        vectorized!(for (row, images) in work.chunks_mut(pitch).zip(images.rchunks(half)) {
            mirror(images, &mut row[half + 1..columns]);
        });
        work[0].im = T::zero();
        self.transform_rows(work, scratch);
        vectorized!(simd => self.join(simd, cast_slice(work), signal, scale));
    }

    fn transform_rows(&self, work: &mut [Complex<T>], scratch: &mut [Complex<T>]) {
        for row in work.chunks_mut(self.pitch) {
            self.line.process_with_scratch(&mut row[..self.columns], scratch);
        }
    }

    /// Transforms the signal's columns into the complex rows of `work`, and turns them by the twiddles.
    #[inline(always)]
    fn split<S: Simd>(&self, simd: S, signal: &[T], work: &mut [T]) {
        let Self { pairs, columns, pitch, .. } = *self;
        let twiddles = &self.twiddles[..];
        let (lanes, zero) = (T::Native::<S>::LEN, T::Native::<S>::splat(simd, T::zero()));
        let parts = &mut [[zero; 2]; MAX_RADIX / 2][..pairs];
        for column in vectors(columns, lanes) {
            let first = load(simd, signal, column);
            let mut total = first;
            for (pair, parts) in parts.iter_mut().enumerate() {
                let a = load(simd, signal, (pair + 1) * columns + column);
                let b = load(simd, signal, (2 * pairs - pair) * columns + column);
                *parts = [a + b, b - a];
                total += a + b;
            }
            store_complex([total, zero], work, column);
            for (block, roots) in self.roots.chunks(pairs).enumerate() {
                for (index, [re, im]) in sums([first, zero], parts, roots).into_iter().enumerate() {
                    let pair = block * BLOCK + index;
                    if pair < pairs {
                        let cosine = load(simd, twiddles, 2 * pair * columns + column);
                        let sine = load(simd, twiddles, (2 * pair + 1) * columns + column);
                        let turned = [re.mul_add(cosine, im * sine), im.mul_sub(cosine, re * sine)];
                        store_complex(turned, work, (pair + 1) * pitch + column);
                    }
                }
            }
        }
    }

    /// Undoes [`split`](Self::split), but for a factor of `radix * scale`.
    #[inline(always)]
    fn join<S: Simd>(&self, simd: S, work: &[T], signal: &mut [T], scale: T) {
        let Self { pairs, columns, pitch, .. } = *self;
        let twiddles = &self.twiddles[..];
        let (lanes, zero) = (T::Native::<S>::LEN, T::Native::<S>::splat(simd, T::zero()));
        let parts = &mut [[zero; 2]; MAX_RADIX / 2][..pairs];
        for column in vectors(columns, lanes) {
            let first = load_complex(simd, work, column)[0] * scale;
            let mut total = first;
            for (pair, parts) in parts.iter_mut().enumerate() {
                let [re, im] = load_complex(simd, work, (pair + 1) * pitch + column);
                // The row counts for the other of its pair too.
                let [re, im] = [re * (scale + scale), im * (scale + scale)];
                let cosine = load(simd, twiddles, 2 * pair * columns + column);
                let sine = load(simd, twiddles, (2 * pair + 1) * columns + column);
                *parts = [re.mul_sub(cosine, im * sine), im.mul_add(cosine, re * sine)];
                total += parts[0];
            }
            total.store_slice(&mut signal[column..][..lanes]);
            for (block, roots) in self.roots.chunks(pairs).enumerate() {
                for (index, [even, odd]) in
                    sums([first, zero], parts, roots).into_iter().enumerate()
                {
                    let pair = block * BLOCK + index;
                    if pair < pairs {
                        let [a, b] = [pair + 1, 2 * pairs - pair].map(|row| row * columns + column);
                        (even - odd).store_slice(&mut signal[a..a + lanes]);
                        (even + odd).store_slice(&mut signal[b..b + lanes]);
                    }
                }
            }
        }
    }
}

/// The starts of vectors that cover `len`. The last overlaps the one before it.
#[inline(always)]
fn vectors(len: usize, lanes: usize) -> impl Iterator<Item = usize> {
    (0..len.div_ceil(lanes)).map(move |index| (index * lanes).min(len - lanes))
}

#[inline(always)]
fn load<S: Simd, T: Real>(simd: S, from: &[T], at: usize) -> T::Native<S> {
    SimdBase::from_slice(simd, &from[at..at + T::Native::<S>::LEN])
}

/// The real and the imaginary parts of the complex numbers from `at` on.
#[inline(always)]
fn load_complex<S: Simd, T: Real>(simd: S, from: &[T], at: usize) -> [T::Native<S>; 2] {
    load(simd, from, 2 * at).deinterleave(load(simd, from, 2 * at + T::Native::<S>::LEN)).into()
}

#[inline(always)]
fn store_complex<S: Simd, V: SimdBase<S>>([re, im]: [V; 2], to: &mut [V::Element], at: usize) {
    let ((low, high), to) = (re.interleave(im), &mut to[2 * at..2 * (at + V::LEN)]);
    low.store_slice(&mut to[..V::LEN]);
    high.store_slice(&mut to[V::LEN..]);
}

/// For a block of frequencies, adds the even parts times cosines and the odd parts times sines.
#[inline(always)]
fn sums<S: Simd, V: SimdFloat<S>>(
    start: [V; 2],
    parts: &[[V; 2]],
    roots: &[[[V::Element; 2]; BLOCK]],
) -> [[V; 2]; BLOCK] {
    let mut sums = [start; BLOCK];
    for (&[even, odd], roots) in parts.iter().zip(roots) {
        for (sums, &[cosine, sine]) in sums.iter_mut().zip(roots) {
            *sums = [even.mul_add(cosine, sums[0]), odd.mul_add(sine, sums[1])];
        }
    }
    sums
}

/// Reverses and conjugates.
#[inline(always)]
fn mirror<T: Real>(src: &[Complex<T>], dst: &mut [Complex<T>]) {
    for (dst, src) in dst.iter_mut().zip(src.iter().rev()) {
        *dst = src.conj();
    }
}
