//! Products of `f32` whose C has contiguous rows, which is most of what a neural network does.
//!
//! The `gemm` crate allocates on every call, which a replayed program must not, and that is also much
//! of a small product's time. Here A is used as it lies, and B a panel of columns at a time.

use fearless_simd::prelude::*;
use se_core::Result;
use se_core::blas::Strides;

use super::matrix::Matrix;
use super::product::Product;
use crate::library::threads::steps;
use crate::library::workspace::Workspace;

/// The rows of C that are summed in registers at once.
const ROWS: usize = 6;
/// The most rows of B in a panel.
const DEPTH: usize = 512;
/// The most rows of A that meet one panel before the next does. They stay in the last cache.
const HEIGHT: usize = 200 * ROWS;
/// With more rows in A than this, a panel is used often enough to be worth a contiguous copy.
const FEW_ROWS: usize = 8 * ROWS;

impl Product<f32> {
    /// Does one product.
    ///
    /// # Safety
    ///
    /// As for [`run`](Self::run), and C's rows are contiguous.
    pub unsafe fn run_in_panels(&self) -> Result<()> {
        // SAFETY: the caller's promise.
        vectorized!(simd => unsafe { self.panels(simd) })
    }

    /// # Safety
    ///
    /// As for [`run_in_panels`](Self::run_in_panels).
    #[inline(always)]
    unsafe fn panels<S: Simd>(&self, simd: S) -> Result<()> {
        let (Self { m, n, k, b, .. }, lanes) = (*self, S::f32s::LEN);
        // Sums take 24 of 32 registers, or 12 of 16.
        let widest = lanes * if lanes == 16 || cfg!(target_arch = "aarch64") { 4 } else { 2 };
        let copies = b.strides.column != 1 || m > FEW_ROWS && b.strides.row > widest;
        let mut copy =
            (copies || n % lanes != 0).then(|| Workspace::new(DEPTH * widest)).transpose()?;
        for depth in steps(0..k, k.div_ceil(k.div_ceil(DEPTH))) {
            for rows in steps(0..m, m.div_ceil(m.div_ceil(HEIGHT)).next_multiple_of(ROWS)) {
                for columns in steps(0..n, widest) {
                    let mut panel = self.tile(0, rows.clone(), columns).layer(depth.clone());
                    let width = panel.n.next_multiple_of(lanes);
                    // SAFETY: the caller's promise. B's rows are whole vectors, or else their copies are.
                    unsafe {
                        if let Some(copy) = copy.as_mut().filter(|_| copies || width > panel.n) {
                            panel.b = panel.copy_of_b(simd, copy, width);
                        }
                        match width / lanes {
                            1 => panel.all_rows::<S, 1>(simd),
                            2 => panel.all_rows::<S, 2>(simd),
                            3 if widest > 2 * lanes => panel.all_rows::<S, 3>(simd),
                            4 if widest > 2 * lanes => panel.all_rows::<S, 4>(simd),
                            _ => unreachable!("a panel is no wider"),
                        }
                    }
                }
            }
        }
        Ok(())
    }

    /// B, with its rows padded to `width` with zeros.
    ///
    /// # Safety
    ///
    /// As for [`run_in_panels`](Self::run_in_panels).
    #[inline(always)]
    unsafe fn copy_of_b<S: Simd>(&self, simd: S, copy: &mut [f32], width: usize) -> Matrix<f32> {
        let lanes = S::f32s::LEN;
        let whole = self.n / lanes * lanes;
        for (row, to) in copy.chunks_exact_mut(width).take(self.k).enumerate() {
            if whole < width {
                S::f32s::splat(simd, 0.0).store_slice(&mut to[whole..]);
            }
            if self.b.strides.column != 1 {
                // SAFETY: the caller's promise.
                (0..self.n).for_each(|column| to[column] = unsafe { *self.b.at(row, column) });
                continue;
            }
            // SAFETY: the caller's promise.
            let from = unsafe { std::slice::from_raw_parts(self.b.at(row, 0), self.n) };
            for (to, from) in to.chunks_exact_mut(lanes).zip(from.chunks_exact(lanes)) {
                S::f32s::from_slice(simd, from).store_slice(to);
            }
            if whole < width {
                to[whole..self.n].copy_from_slice(&from[whole..]);
            }
        }
        Matrix::new(copy.as_ptr(), Strides::row_major(width))
    }

    /// # Safety
    ///
    /// As for [`some_rows`](Self::some_rows), for every row.
    #[inline(always)]
    unsafe fn all_rows<S: Simd, const V: usize>(&self, simd: S) {
        let mut row = 0;
        while row < self.m {
            // SAFETY: the caller's promise, and the rows exist.
            row += unsafe {
                match self.m - row {
                    // Four and four keep the adders busier than six and two.
                    6 | 7 | 9.. => self.some_rows::<S, ROWS, V>(simd, row),
                    4.. => self.some_rows::<S, 4, V>(simd, row),
                    2.. => self.some_rows::<S, 2, V>(simd, row),
                    _ => self.some_rows::<S, 1, V>(simd, row),
                }
            };
        }
    }

    /// Does `R` rows of C, and gives their number.
    ///
    /// # Safety
    ///
    /// As for [`run_in_panels`](Self::run_in_panels). Those rows exist. Each row of B has `V` whole
    /// vectors, and each of C ends in the last of those.
    #[inline(always)]
    unsafe fn some_rows<S: Simd, const R: usize, const V: usize>(
        &self,
        simd: S,
        first: usize,
    ) -> usize {
        let (Self { n, k, b, alpha, beta, .. }, lanes) = (*self, S::f32s::LEN);
        let (a, c) = (self.a.from(first, 0), self.c.from(first, 0));
        let mut sums = [[S::f32s::splat(simd, 0.0); V]; R];
        // SAFETY: the caller's promise.
        unsafe {
            for step in 0..k {
                let line = std::slice::from_raw_parts(b.at(step, 0), V * lanes);
                let mut right = [S::f32s::splat(simd, 0.0); V];
                for (right, part) in right.iter_mut().zip(line.chunks_exact(lanes)) {
                    *right = S::f32s::from_slice(simd, part);
                }
                for (row, sums) in sums.iter_mut().enumerate() {
                    let left = S::f32s::splat(simd, *a.at(row, step));
                    for (sum, right) in sums.iter_mut().zip(right) {
                        *sum = left.mul_add(right, *sum);
                    }
                }
            }
            if n < V * lanes {
                let mut padded = [[[0.0; 16]; V]; R];
                for (padded, sum) in padded.as_flattened_mut().iter_mut().zip(sums.as_flattened()) {
                    sum.store_slice(&mut padded[..lanes]);
                }
                for (row, padded) in padded.iter().enumerate() {
                    for (columns, sums) in steps(0..n, lanes).zip(padded) {
                        columns
                            .zip(sums)
                            .for_each(|(at, &sum)| self.store(c.at(row, 0).add(at), sum));
                    }
                }
                return R;
            }
            for (row, sums) in sums.into_iter().enumerate() {
                for (vector, sum) in sums.into_iter().enumerate() {
                    let out =
                        std::slice::from_raw_parts_mut(c.at(row, 0).add(vector * lanes), lanes);
                    let mut value = sum * alpha;
                    if beta != 0.0 {
                        value = S::f32s::from_slice(simd, out).mul_add(beta, value);
                    }
                    value.store_slice(out);
                }
            }
        }
        R
    }
}
