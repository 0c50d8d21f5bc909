//! Products of `f16` and `bf16`, which are widened to `f32` a block at a time.

use half::slice::HalfFloatSliceExt;
use se_core::Result;
use se_core::blas::Strides;
use se_core::library::{bf16, f16};

use super::matrix::Matrix;
use super::product::Product;
use crate::library::threads::{Threads, steps};
use crate::library::workspace::Workspace;

/// The largest side of a block of C.
const SIDE: usize = 512;
/// The elements of the larger block of A and B.
const BLOCK: usize = 128 << 10;

/// A type whose values are all `f32`s.
pub trait Narrow: Copy + Default {
    fn widen(src: &[Self], dst: &mut [f32]);

    fn round(src: &[f32], dst: &mut [Self]);
}

impl Narrow for f32 {
    fn widen(src: &[Self], dst: &mut [f32]) {
        dst.copy_from_slice(src);
    }

    fn round(src: &[f32], dst: &mut [Self]) {
        dst.copy_from_slice(src);
    }
}

impl Narrow for f16 {
    fn widen(src: &[Self], dst: &mut [f32]) {
        src.convert_to_f32_slice(dst);
    }

    fn round(src: &[f32], dst: &mut [Self]) {
        dst.convert_from_f32_slice(src);
    }
}

impl Narrow for bf16 {
    fn widen(src: &[Self], dst: &mut [f32]) {
        // The crate's conversion also quietens NaNs, which the arithmetic will do anyway.
        vectorized!(for (wide, narrow) in dst.iter_mut().zip(src) {
            *wide = f32::from_bits(u32::from(narrow.to_bits()) << 16);
        });
    }

    fn round(src: &[f32], dst: &mut [Self]) {
        vectorized!(dst.convert_from_f32_slice(src));
    }
}

impl<I: Narrow, O: Narrow> Product<f32, I, O> {
    /// The m, n and k of a block.
    fn block(&self) -> [usize; 3] {
        let Self { m, n, k, a, b, .. } = *self;
        // A thin product takes as long as reading its large operand, which is fastest in long runs.
        let [rows, columns] = [(m, n, a), (n, m, b.transposed())].map(|(len, other, matrix)| {
            len.min(if other <= 4 && k > SIDE && matrix.strides.column == 1 { 16 } else { SIDE })
        });
        [rows, columns, k.min(BLOCK / rows.max(columns))]
    }

    /// # Safety
    ///
    /// As for [`Product::run`].
    pub unsafe fn run_widened(self, threads: &Threads) -> Result<()> {
        self.by_rows().for_tiles(threads, |tile| {
            let [m, n, k] = tile.block();
            let mut spaces =
                [Workspace::new(m * k)?, Workspace::new(k * n)?, Workspace::new(m * n)?];
            for rows in steps(0..tile.m, m) {
                for columns in steps(0..tile.n, n) {
                    // SAFETY: the caller's promise; blocks share no element of C.
                    unsafe { tile.tile(0, rows.clone(), columns).run_block(k, &mut spaces)? };
                }
            }
            Ok(())
        })
    }

    /// # Safety
    ///
    /// As for [`Product::run`].
    unsafe fn run_block(self, depth: usize, [a, b, c]: &mut [Workspace<f32>; 3]) -> Result<()> {
        let Self { m, n, k, .. } = self;
        // SAFETY: the caller's promise, and `widened` checks that each copy fits its space.
        unsafe {
            if self.beta != 0.0 {
                widen_rows(self.c, [m, n], c);
            }
            for layer in steps(0..k, depth).map(|depth| self.layer(depth)) {
                let Self { k, alpha, beta, .. } = layer;
                let (a, b) = (widened(layer.a, [m, k], a), widened(layer.b, [k, n], b));
                let c = Matrix::new(c[..m * n].as_mut_ptr(), Strides::row_major(n));
                Product { m, n, k, batch: 1, a, b, c, alpha, beta }.run_here()?;
            }
            for (row, sums) in c.chunks(n).take(m).enumerate() {
                if self.c.strides.column == 1 {
                    O::round(sums, std::slice::from_raw_parts_mut(self.c.at(row, 0), n));
                } else {
                    let mut line = [O::default(); SIDE];
                    O::round(sums, &mut line[..n]);
                    self.c.update([row..row + 1, 0..n], |_, _, column| line[column]);
                }
            }
        }
        Ok(())
    }
}

/// A dense copy of `matrix` in `space`, in the same order.
///
/// # Safety
///
/// The matrix is valid for this shape.
unsafe fn widened<T: Narrow>(
    matrix: Matrix<T>,
    shape: [usize; 2],
    space: &mut [f32],
) -> Matrix<f32> {
    let [rows, columns] = shape;
    // SAFETY: the caller's promise.
    unsafe {
        if matrix.is_by_rows(shape) {
            widen_rows(matrix, shape, space);
            Matrix::new(space.as_ptr(), Strides::row_major(columns))
        } else {
            widen_rows(matrix.transposed(), [columns, rows], space);
            Matrix::new(space.as_ptr(), Strides::column_major(rows))
        }
    }
}

/// # Safety
///
/// The matrix is valid for this shape.
unsafe fn widen_rows<T: Narrow>(matrix: Matrix<T>, [rows, columns]: [usize; 2], space: &mut [f32]) {
    for (row, wide) in space[..rows * columns].chunks_mut(columns).enumerate() {
        if matrix.strides.column == 1 {
            // SAFETY: the caller's promise.
            T::widen(unsafe { std::slice::from_raw_parts(matrix.at(row, 0), columns) }, wide);
            continue;
        }
        let mut line = [T::default(); 64];
        for part in steps(0..columns, line.len()) {
            for (value, column) in line.iter_mut().zip(part.clone()) {
                // SAFETY: the caller's promise.
                *value = unsafe { *matrix.at(row, column) };
            }
            T::widen(&line[..part.len()], &mut wide[part]);
        }
    }
}
