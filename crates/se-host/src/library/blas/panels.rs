//! Products in general: A is used along its rows, and B a panel of columns at a time.
//!
//! The `gemm` crate's general product allocates on every call, which a replayed program must not, and
//! that is also much of a small product's time.
//!
//! A complex product runs in the loop of a real one. A's real and imaginary parts count as rows of their
//! own, B's as columns, and the four sums of each element are combined at the end.

use fearless_simd::prelude::*;
use se_core::Result;
use se_core::blas::Strides;
use se_core::bytemuck::{cast_slice, cast_slice_mut};

use super::product::Product;
use super::scalar::{Scalar, Vector};
use crate::library::threads::steps;
use crate::library::transpose::transpose;
use crate::library::workspace::Workspace;

/// The rows of sums that are held in registers at once.
const ROWS: usize = 6;
/// The most rows of B in a panel.
const DEPTH: usize = 512;
/// The most rows of an A of `f32` that meet one panel before the next does. They stay in the last cache.
const HEIGHT: usize = 200 * ROWS;
/// With more rows of sums than this, a panel is used often enough to be worth a contiguous copy.
const FEW_ROWS: usize = 8 * ROWS;
/// Likewise with this many columns, for an A whose rows are not contiguous.
const MANY_COLUMNS: usize = 128;

impl<T: Scalar> Product<T> {
    /// The real numbers in an element.
    const PARTS: usize = size_of::<T>() / size_of::<T::Real>();

    /// Does one product.
    ///
    /// # Safety
    ///
    /// As for [`run`](Self::run).
    pub unsafe fn run_in_panels(&self) -> Result<()> {
        // SAFETY: the caller's promise.
        vectorized!(simd => unsafe { self.panels(simd) })
    }

    /// # Safety
    ///
    /// As for [`run`](Self::run).
    #[inline(always)]
    unsafe fn panels<S: Simd>(&self, simd: S) -> Result<()> {
        let (Self { m, n, k, a, b, .. }, lanes) = (*self, Vector::<S, T>::LEN / Self::PARTS);
        let widest = lanes * if has_32_registers::<S>() { 4 } else { 2 };
        let height = HEIGHT * size_of::<f32>() / size_of::<T>();
        let copies = b.strides.column != 1 || m * Self::PARTS > FEW_ROWS && b.strides.row > widest;
        let mut copy =
            (copies || n % lanes != 0).then(|| Workspace::new(DEPTH * widest)).transpose()?;
        let most_rows = m.div_ceil(m.div_ceil(height)).next_multiple_of(ROWS);
        let most_steps = k.div_ceil(k.div_ceil(DEPTH));
        // Down A's columns, each step would be in another page and the same few sets of the cache.
        let turns = a.strides.row == 1 && a.strides.column > FEW_ROWS && size_of::<T>() <= 8;
        let turns = turns && m > FEW_ROWS && n >= MANY_COLUMNS;
        let mut turned = turns.then(|| Workspace::new(most_rows * most_steps)).transpose()?;
        for depth in steps(0..k, most_steps) {
            for rows in steps(0..m, most_rows) {
                let mut block = self.tile(0, rows, 0..n).layer(depth.clone());
                if let Some(turned) = &mut turned {
                    // SAFETY: the caller's promise, which covers the gaps between contiguous columns.
                    unsafe { block.turn_a(turned) };
                }
                for columns in steps(0..n, widest) {
                    let mut panel = block.tile(0, 0..block.m, columns);
                    let width = panel.n.next_multiple_of(lanes);
                    // SAFETY: the caller's promise. B's rows are whole vectors, or else their copies are.
                    unsafe {
                        if let Some(copy) = copy.as_mut().filter(|_| copies || width > panel.n) {
                            panel.b.start = panel.copy_b(simd, &mut copy[..panel.k * width], width);
                            panel.b.strides = Strides::row_major(width);
                        }
                        match width / lanes {
                            1 => panel.all_rows::<S, 1>(simd),
                            2 => panel.all_rows::<S, 2>(simd),
                            3 if const { has_32_registers::<S>() } => panel.all_rows::<S, 3>(simd),
                            4 if const { has_32_registers::<S>() } => panel.all_rows::<S, 4>(simd),
                            _ => unreachable!("a panel is no wider"),
                        }
                    }
                }
            }
        }
        Ok(())
    }

    /// Replaces A, whose columns are contiguous, by a row-major copy in `space`.
    ///
    /// # Safety
    ///
    /// A and the gaps between its columns can be read.
    unsafe fn turn_a(&mut self, space: &mut [T]) {
        let Self { m, k, a, .. } = *self;
        // SAFETY: the caller's promise.
        let columns =
            unsafe { std::slice::from_raw_parts(a.start, (k - 1) * a.strides.column + m) };
        transpose([k, m], (columns, a.strides.column), (space, k));
        (self.a.start, self.a.strides) = (space.as_mut_ptr(), Strides::row_major(k));
    }

    /// Fills `copy` with B's rows, padded to `width` with zeros, and gives its start.
    ///
    /// # Safety
    ///
    /// As for [`run`](Self::run).
    #[inline(always)]
    unsafe fn copy_b<S: Simd>(&self, simd: S, copy: &mut [T], width: usize) -> *mut T {
        let (Self { n, k, b, .. }, lanes) = (*self, Vector::<S, T>::LEN / Self::PARTS);
        let whole = n / lanes * lanes;
        if whole < width {
            for to in copy.chunks_exact_mut(width) {
                let zero = Vector::<S, T>::splat(simd, T::Real::default());
                zero.store_slice(cast_slice_mut(&mut to[whole..]));
            }
        }
        // SAFETY: the caller's promise, which covers the gaps between contiguous columns.
        unsafe {
            if b.strides.column == 1 {
                for (row, to) in copy.chunks_exact_mut(width).enumerate() {
                    let from = std::slice::from_raw_parts(b.at(row, 0), n);
                    for (to, from) in to.chunks_exact_mut(lanes).zip(from.chunks_exact(lanes)) {
                        Vector::<S, T>::from_slice(simd, cast_slice(from))
                            .store_slice(cast_slice_mut(to));
                    }
                    if whole < width {
                        to[whole..n].copy_from_slice(&from[whole..]);
                    }
                }
            } else if b.strides.row == 1 && size_of::<T>() <= 8 {
                let block = std::slice::from_raw_parts(b.start, (n - 1) * b.strides.column + k);
                transpose([n, k], (block, b.strides.column), (copy, width));
            } else {
                for (row, to) in copy.chunks_exact_mut(width).enumerate() {
                    (0..n).for_each(|column| to[column] = *b.at(row, column));
                }
            }
        }
        copy.as_mut_ptr()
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
                match (self.m - row) * Self::PARTS {
                    // Four and four keep the adders busier than six and two.
                    6 | 7 | 9.. => self.some_rows::<S, ROWS, V>(simd, row),
                    4.. => self.some_rows::<S, 4, V>(simd, row),
                    1 if const { Self::PARTS == 1 } => self.some_rows::<S, 1, V>(simd, row),
                    _ => self.some_rows::<S, 2, V>(simd, row),
                }
            };
        }
    }

    /// Does the rows of C that take `R` rows of sums, and gives their number.
    ///
    /// # Safety
    ///
    /// As for [`run`](Self::run). Those rows exist. Each row of B is `V` whole vectors, and each of C
    /// ends in the last of those.
    #[inline(always)]
    unsafe fn some_rows<S: Simd, const R: usize, const V: usize>(
        &self,
        simd: S,
        first: usize,
    ) -> usize {
        let (Self { n, k, b, alpha, beta, .. }, lanes) = (*self, Vector::<S, T>::LEN);
        let (a, c, rows) = (self.a.from(first, 0), self.c.from(first, 0), R / Self::PARTS);
        let zero = Vector::<S, T>::splat(simd, T::Real::default());
        let mut sums = [[zero; V]; R];
        // SAFETY: the caller's promise.
        unsafe {
            for step in 0..k {
                let line = std::slice::from_raw_parts(b.at(step, 0).cast(), V * lanes);
                let mut right = [zero; V];
                for (right, part) in right.iter_mut().zip(line.chunks_exact(lanes)) {
                    *right = SimdBase::from_slice(simd, part);
                }
                for (row, sums) in sums.iter_mut().enumerate() {
                    let left = a.at(row / Self::PARTS, step).cast::<T::Real>();
                    let left = Vector::<S, T>::splat(simd, *left.add(row % Self::PARTS));
                    for (sum, right) in sums.iter_mut().zip(right) {
                        *sum = left.mul_add(right, *sum);
                    }
                }
            }
            if const { Self::PARTS == 2 } {
                for row in 0..rows {
                    let [of_real, of_imaginary] = [sums[2 * row], sums[2 * row + 1]];
                    for (vector, sum) in sums[row].iter_mut().enumerate() {
                        *sum = self.combine(simd, of_real[vector], of_imaginary[vector]);
                    }
                }
            }
            if n * Self::PARTS < V * lanes || c.strides.column != 1 {
                let mut padded = [[[T::Real::default(); 16]; V]; R];
                for row in 0..rows {
                    let to = padded[row].as_flattened_mut().chunks_exact_mut(lanes);
                    to.zip(sums[row]).for_each(|(to, sum)| sum.store_slice(to));
                }
                for (row, padded) in padded[..rows].iter().enumerate() {
                    let sums = cast_slice::<_, T>(padded.as_flattened())[..n].iter().enumerate();
                    if c.strides.column == 1 {
                        sums.for_each(|(at, &sum)| self.store(c.at(row, 0).add(at), sum));
                    } else {
                        sums.for_each(|(at, &sum)| self.store(c.at(row, at), sum));
                    }
                }
                return rows;
            }
            for (row, sums) in sums.into_iter().enumerate().take(rows) {
                for (vector, sum) in sums.into_iter().enumerate() {
                    let out = c.at(row, 0).cast::<T::Real>().add(vector * lanes);
                    let out = std::slice::from_raw_parts_mut(out, lanes);
                    let mut value = scaled(simd, sum, alpha);
                    if beta != T::ZERO {
                        value += scaled(simd, SimdBase::from_slice(simd, out), beta);
                    }
                    value.store_slice(out);
                }
            }
        }
        rows
    }

    /// Complex sums, from those of B's elements times A's real parts, and times its imaginary parts.
    #[inline(always)]
    fn combine<S: Simd>(
        &self,
        simd: S,
        of_real: Vector<S, T>,
        of_imaginary: Vector<S, T>,
    ) -> Vector<S, T> {
        let sign = |negative: bool| T::Real::from(if negative { -1i8 } else { 1 });
        // To conjugate B is to conjugate both A and the result.
        let turn = sign(self.a.conjugate != self.b.conjugate);
        let sums = swapped(of_imaginary).mul_add(pairs::<S, T>(simd, [-turn, turn]), of_real);
        sums * pairs::<S, T>(simd, [sign(false), sign(self.b.conjugate)])
    }
}

/// Sums take 24 of 32 registers, or else 12 of 16.
const fn has_32_registers<S: Simd>() -> bool {
    S::f32s::LEN == 16 || cfg!(target_arch = "aarch64")
}

#[inline(always)]
fn scaled<S: Simd, T: Scalar>(simd: S, values: Vector<S, T>, by: T) -> Vector<S, T> {
    match *cast_slice::<_, T::Real>(&[by]) {
        [re, im] if im != T::Real::default() => {
            swapped(values).mul_add(pairs::<S, T>(simd, [-im, im]), values * re)
        }
        ref parts => values * parts[0],
    }
}

/// Two numbers, over and over.
#[inline(always)]
fn pairs<S: Simd, T: Scalar>(simd: S, [even, odd]: [T::Real; 2]) -> Vector<S, T> {
    Vector::<S, T>::splat(simd, even).zip_low(odd)
}

/// Exchanges real and imaginary parts.
#[inline(always)]
fn swapped<S: Simd, V: SimdBase<S>>(values: V) -> V {
    let (real, imaginary) = values.deinterleave(values);
    imaginary.zip_low(real)
}
