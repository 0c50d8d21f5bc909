//! Real products that are too small or too narrow for the general loops to get going.

use fearless_simd::prelude::*;
use se_core::bytemuck::cast_slice;

use super::matrix::Matrix;
use super::product::Product;
use super::scalar::{Scalar, Vector};

/// The depth that is summed in registers before it goes to C.
const DEPTH: usize = 512;

impl<T: Scalar> Product<T> {
    /// Does one product, [`by_rows`](Self::by_rows), if it is such a one, and says so.
    ///
    /// # Safety
    ///
    /// As for [`run`](Self::run), and `T` is real.
    #[inline]
    pub unsafe fn run_if_thin(&self) -> bool {
        let Self { m, n, k, a, b, c, .. } = *self;
        let has_dots = a.strides.column == 1 && b.strides.row == 1;
        let has_rows = n > 1 && b.strides.column == 1;
        // SAFETY: the caller's promise, and the strides are those that each assumes.
        unsafe {
            if has_dots && m == 1 && n > 4 && (4..64).contains(&k) {
                vectorized!(self.transposed().short_dots());
            } else if has_dots && m.min(n) >= 4 && m * n <= 256 && k <= 256 && k.is_multiple_of(16)
            {
                vectorized!(simd => self.few_dots(simd));
            } else if m == 1 && n >= 64 && has_rows && c.strides.column == 1 {
                vectorized!(self.sum_of_rows());
            } else if (has_rows && (n <= 8 || (n < 16 && m * k <= 256))) || (n <= 4 && m * k <= 32)
            {
                vectorized!(self.narrow());
            } else {
                return false;
            }
        }
        true
    }

    /// # Safety
    ///
    /// As for [`run`](Self::run), and the element is C's.
    #[inline(always)]
    pub unsafe fn store(&self, place: *mut T, sum: T) {
        // SAFETY: the caller's promise.
        unsafe {
            let old = if self.beta == T::ZERO { T::ZERO } else { self.beta * *place };
            *place = self.alpha * sum + old;
        }
    }

    /// Stores the first `len` of `sums`, or all, along a row.
    ///
    /// # Safety
    ///
    /// As for [`store`](Self::store).
    #[inline(always)]
    unsafe fn store_row<const W: usize>(&self, row: Matrix<T>, sums: [T; W], len: usize) {
        // SAFETY: the caller's promise.
        unsafe {
            if self.beta == T::ZERO && row.strides.column == 1 && len >= W {
                *row.start.cast() = sums.map(|sum| self.alpha * sum);
            } else {
                (0..W.min(len)).for_each(|lane| self.store(row.at(0, lane), sums[lane]));
            }
        }
    }

    /// # Safety
    ///
    /// As for [`run`](Self::run).
    #[inline(always)]
    unsafe fn narrow(&self) {
        let contiguous = self.b.strides.column == 1;
        for first in (0..self.k.div_ceil(DEPTH)).map(|index| index * DEPTH) {
            let (layer, mut column) = (self.layer(first..self.k.min(first + DEPTH)), 0);
            while column < self.n {
                // SAFETY: the caller's promise, and the columns exist.
                column += unsafe {
                    match self.n - column {
                        8.. if contiguous => layer.columns::<8>(column),
                        4.. if contiguous => layer.columns::<4>(column),
                        _ => layer.columns::<1>(column),
                    }
                };
            }
        }
    }

    /// Does `W` columns, and gives their number.
    ///
    /// # Safety
    ///
    /// As for [`run`](Self::run). Those columns exist, and are contiguous in B.
    #[inline(always)]
    unsafe fn columns<const W: usize>(&self, column: usize) -> usize {
        // SAFETY: the caller's promise, and the rows exist.
        unsafe {
            for row in 0..self.m / 4 {
                self.block_of::<4, W>(4 * row, column);
            }
            for row in self.m / 4 * 4..self.m {
                self.block_of::<1, W>(row, column);
            }
        }
        W
    }

    /// # Safety
    ///
    /// As for [`columns`](Self::columns), and the `R` rows exist.
    #[inline(always)]
    unsafe fn block_of<const R: usize, const W: usize>(&self, row: usize, column: usize) {
        let (a, b, c) = (self.a.from(row, 0), self.b.from(0, column), self.c.from(row, column));
        let mut sums = [[T::ZERO; W]; R];
        // SAFETY: the caller's promise.
        unsafe {
            for step in 0..self.k {
                let right = *b.at(step, 0).cast::<[T; W]>();
                for (row, sums) in sums.iter_mut().enumerate() {
                    let left = *a.at(row, step);
                    for lane in 0..W {
                        sums[lane] = sums[lane] + left * right[lane];
                    }
                }
            }
            for (row, sums) in sums.into_iter().enumerate() {
                self.store_row(c.from(row, 0), sums, W);
            }
        }
    }

    /// # Safety
    ///
    /// As for [`run`](Self::run). B is one contiguous column, and A's rows are contiguous.
    #[inline(always)]
    unsafe fn short_dots(self) {
        // SAFETY: the caller's promise.
        unsafe {
            let (x, rest) = std::slice::from_raw_parts(self.b.start, self.k).as_chunks::<4>();
            for first in (0..self.m.div_ceil(4)).map(|index| 4 * index) {
                // Rows past the last repeat it.
                let rows = [0, 1, 2, 3].map(|row| self.a.at((first + row).min(self.m - 1), 0));
                let mut sums = [[T::ZERO; 4]; 4];
                for (step, x) in x.iter().enumerate() {
                    for (sums, row) in sums.iter_mut().zip(rows) {
                        let a = *row.cast::<[T; 4]>().add(step);
                        (0..4).for_each(|lane| sums[lane] = sums[lane] + a[lane] * x[lane]);
                    }
                }
                let mut sums = sums.map(|[a, b, c, d]| (a + c) + (b + d));
                for (step, &x) in (4 * x.len()..).zip(rest) {
                    (0..4).for_each(|row| sums[row] = sums[row] + *rows[row].add(step) * x);
                }
                for (row, sum) in (first..self.m).zip(sums) {
                    self.store(self.c.at(row, 0), sum);
                }
            }
        }
    }

    /// # Safety
    ///
    /// As for [`run`](Self::run). `T` is real. A's rows and B's columns are whole vectors.
    #[inline(always)]
    unsafe fn few_dots<S: Simd>(self, simd: S) {
        let (Self { m, n, k, a, b, c, .. }, lanes) = (self, Vector::<S, T>::LEN);
        let zero = Vector::<S, T>::splat(simd, T::Real::default());
        for top in (0..m.div_ceil(4)).map(|index| 4 * index) {
            for left in (0..n.div_ceil(4)).map(|index| 4 * index) {
                let mut sums = [zero; 16];
                for step in (0..k / lanes).map(|index| index * lanes) {
                    // Rows and columns past the last repeat it.
                    let mut parts = [[zero; 4]; 2];
                    for index in 0..4 {
                        let starts = [
                            a.at((top + index).min(m - 1), step),
                            b.at(step, (left + index).min(n - 1)),
                        ];
                        for (parts, start) in parts.iter_mut().zip(starts) {
                            // SAFETY: the caller's promise.
                            let part = unsafe { std::slice::from_raw_parts(start.cast(), lanes) };
                            parts[index] = SimdBase::from_slice(simd, part);
                        }
                    }
                    for (index, sum) in sums.iter_mut().enumerate() {
                        *sum = parts[0][index / 4].mul_add(parts[1][index % 4], *sum);
                    }
                }
                fold::<_, _, 8>(&mut sums);
                fold::<_, _, 4>(&mut sums);
                fold::<_, _, 2>(&mut sums);
                fold::<_, _, 1>(&mut sums);
                let mut totals = [T::Real::default(); 16];
                for (totals, sums) in totals.chunks_exact_mut(lanes).zip(sums) {
                    sums.store_slice(totals);
                }
                for (row, &totals) in (top..m).zip(cast_slice::<_, [T; 4]>(&totals)) {
                    // SAFETY: the caller's promise.
                    unsafe { self.store_row(c.from(row, left), totals, n - left) };
                }
            }
        }
    }

    /// # Safety
    ///
    /// As for [`run`](Self::run). C is one contiguous row, and B's rows are contiguous.
    #[inline(always)]
    unsafe fn sum_of_rows(self) {
        // SAFETY: the caller's promise.
        unsafe {
            (0..self.n).for_each(|column| self.store(self.c.start.add(column), T::ZERO));
            let sums = std::slice::from_raw_parts_mut(self.c.start, self.n);
            let term = |step| {
                (
                    self.alpha * *self.a.at(0, step),
                    std::slice::from_raw_parts(self.b.at(step, 0), self.n),
                )
            };
            // Several rows at a time spare most of the passes over C.
            for first in (0..self.k / 8).map(|index| 8 * index) {
                let terms: [_; 8] = std::array::from_fn(|step| term(first + step));
                for (column, sum) in sums.iter_mut().enumerate() {
                    *sum =
                        terms.iter().fold(*sum, |sum, &(factor, row)| sum + factor * row[column]);
                }
            }
            for (factor, row) in (self.k / 8 * 8..self.k).map(term) {
                for (sum, &value) in sums.iter_mut().zip(row) {
                    *sum = *sum + factor * value;
                }
            }
        }
    }
}

/// Adds neighbouring lanes of `PAIRS` pairs of vectors, unless the 16 totals are side by side already.
#[inline(always)]
fn fold<S: Simd, V: SimdBase<S>, const PAIRS: usize>(sums: &mut [V; 16]) {
    if PAIRS * V::LEN >= 16 {
        for pair in 0..PAIRS {
            let (even, odd) = sums[2 * pair].deinterleave(sums[2 * pair + 1]);
            sums[pair] = even + odd;
        }
    }
}
