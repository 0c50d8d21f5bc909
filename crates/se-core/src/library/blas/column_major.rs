//! Products in the terms of the reference BLAS, which the vendors' libraries follow.

use super::{Gemm, GemmCall, Precision, Strides, Transpose};
use crate::library::{Complex64, Input, Output};
use crate::{Buffer, Pitched, Result, Sink, View, ViewMut, error};

/// An operand of a [`ColumnMajorGemm`].
#[derive(Debug)]
#[non_exhaustive]
pub struct ColumnMajor<T> {
    /// Its elements.
    pub data: T,
    /// What is done to the stored matrix. For C it is `No`.
    pub transpose: Transpose,
    /// The distance between the stored matrix's columns, which is at least its number of rows.
    pub leading: usize,
    /// The distance between the matrices of the batch.
    pub batch_stride: usize,
}

/// `C = alpha op(A) op(B) + beta C` with column-major matrices, from [`GemmCall::column_major`].
#[derive(Debug)]
#[non_exhaustive]
pub struct ColumnMajorGemm<'a> {
    /// The rows of op(A) and C.
    pub m: usize,
    /// The columns of op(B) and C.
    pub n: usize,
    /// The columns of op(A) and rows of op(B).
    pub k: usize,
    /// The number of products.
    pub batch: usize,
    /// The left factor.
    pub a: ColumnMajor<Input<'a>>,
    /// The right factor.
    pub b: ColumnMajor<Input<'a>>,
    /// The result.
    pub c: ColumnMajor<Output<'a>>,
    /// The product's coefficient.
    pub alpha: Complex64,
    /// The coefficient of C's old value.
    pub beta: Complex64,
    /// The arithmetic allowed.
    pub precision: Precision,
}

/// A batch of matrices, apart from their memory.
#[derive(Clone, Copy)]
struct Matrices {
    shape: [usize; 3],
    strides: Strides,
    conjugate: bool,
    is_output: bool,
}

impl Matrices {
    fn of(gemm: &Gemm) -> [Self; 3] {
        let Gemm { m, n, k, batch, a, b, c, conjugate_a, conjugate_b, .. } = *gemm;
        let new = |rows, columns, strides: Strides, conjugate, is_output| {
            let count = if strides.batch == 0 { 1 } else { batch };
            Self { shape: [count, rows, columns], strides, conjugate, is_output }
        };
        [
            new(m, k, a, conjugate_a, false),
            new(k, n, b, conjugate_b, false),
            new(m, n, c, false, true),
        ]
    }

    /// Its transposition and leading dimension, if BLAS can describe it.
    fn form(self) -> Option<(Transpose, usize)> {
        let leading = |rows: usize, columns: usize, Strides { row, column, .. }| {
            let fits = (rows == 1 || row == 1) && (columns == 1 || column >= rows);
            fits.then_some(column.max(rows))
        };
        let [_, rows, columns] = self.shape;
        let plain = leading(rows, columns, self.strides).filter(|_| !self.conjugate);
        let transposed = leading(columns, rows, self.strides.transposed());
        let transpose = if self.conjugate { Transpose::Conjugate } else { Transpose::Yes };
        (plain.map(|leading| (Transpose::No, leading)))
            .or(transposed.filter(|_| !self.is_output).map(|leading| (transpose, leading)))
    }

    /// The dense layout that [`form`](Self::form) takes, as strides and as a form.
    fn packed(self) -> (Strides, (Transpose, usize)) {
        let [count, rows, columns] = self.shape;
        let batch = if count == 1 { 0 } else { rows * columns };
        match self.conjugate {
            true => (Strides::row_major(columns).batch(batch), (Transpose::Conjugate, columns)),
            false => (Strides::column_major(rows).batch(batch), (Transpose::No, rows)),
        }
    }

    fn operand<T>(self, data: T) -> ColumnMajor<T> {
        let (strides, (transpose, leading)) =
            self.form().map_or_else(|| self.packed(), |form| (self.strides, form));
        ColumnMajor { data, transpose, leading, batch_stride: strides.batch }
    }

    /// A dense copy of `data`, if BLAS cannot take it as it is.
    fn pack(self, sink: &Sink, data: Input<'_>) -> Result<Option<Buffer<u8>>> {
        if self.form().is_some() {
            return Ok(None);
        }
        let (size, shape) = (data.data_type().size(), self.shape);
        let bytes = shape.into_iter().try_fold(size, usize::checked_mul);
        let bytes = bytes.ok_or_else(|| error!(OutOfMemory, "a copy of {shape:?} overflows"))?;
        // SAFETY: the copy writes all of it.
        let mut packed = unsafe { sink.uninit::<u8>(bytes)? };
        self.copy(sink, size, (data.bytes(), self.strides), (packed.view_mut(), self.packed().0))?;
        Ok(Some(packed))
    }

    /// Moves the elements with one pitched copy for each line along the longest axis.
    fn copy(
        self,
        sink: &Sink,
        size: usize,
        (src, from): (View<'_, u8>, Strides),
        (mut dst, to): (ViewMut<'_, u8>, Strides),
    ) -> Result<()> {
        let [count, rows, columns] = self.shape;
        let mut axes = [
            (1, 1, 1),
            (count, from.batch, to.batch),
            (rows, from.row, to.row),
            (columns, from.column, to.column),
        ];
        // A pitch cannot be 0, so a repeated axis is never the line.
        axes.sort_by_key(|&(len, from, _)| std::cmp::Reverse(if from == 0 { 0 } else { len }));
        let [(rows, src_pitch, dst_pitch), outer @ ..] = axes;
        let line =
            Pitched { rows, width: size, src_pitch: src_pitch * size, dst_pitch: dst_pitch * size };
        for mut index in 0..outer.iter().map(|axis| axis.0).product() {
            let (mut src_start, mut dst_start) = (0, 0);
            for (len, from, to) in outer {
                src_start += index % len * from * size;
                dst_start += index % len * to * size;
                index /= len;
            }
            sink.copy_2d(src.slice(src_start..)?, dst.reborrow().slice(dst_start..)?, line)?;
        }
        Ok(())
    }
}

impl GemmCall<'_> {
    /// Has `multiply` do this product, restated for a column-major library.
    ///
    /// A row-major C turns the product into its transpose, at no cost. An operand that BLAS cannot
    /// describe goes through a dense copy: one with no unit stride, with overlapping rows, or
    /// conjugated against its order.
    pub fn column_major(
        self,
        sink: &Sink,
        multiply: impl FnOnce(ColumnMajorGemm<'_>) -> Result<()>,
    ) -> Result<()> {
        let Self { mut gemm, mut a, mut b, mut c } = self;
        let copied = |gemm: &Gemm| -> u128 {
            let irregular = Matrices::of(gemm).into_iter().filter(|it| it.form().is_none());
            irregular.map(|it| it.shape.map(|len| len as u128).iter().product::<u128>()).sum()
        };
        if copied(&gemm.transposed()) < copied(&gemm) {
            (gemm, a, b) = (gemm.transposed(), b, a);
        }
        let [of_a, of_b, of_c] = Matrices::of(&gemm);
        let (packed_a, packed_b) = (of_a.pack(sink, a)?, of_b.pack(sink, b)?);
        let mut packed_c = of_c.pack(sink, c.as_input())?;
        let (data_type, result_type) = (a.data_type(), c.data_type());
        let a = packed_a.as_ref().map_or(Ok(a), |packed| Input::from_bytes(packed, data_type))?;
        let b = packed_b.as_ref().map_or(Ok(b), |packed| Input::from_bytes(packed, data_type))?;
        let result = match &mut packed_c {
            Some(packed) => Output::from_bytes(packed, result_type)?,
            None => c.reborrow(),
        };
        let Gemm { m, n, k, batch, alpha, beta, precision, .. } = gemm;
        multiply(ColumnMajorGemm {
            a: of_a.operand(a),
            b: of_b.operand(b),
            c: of_c.operand(result),
            m,
            n,
            k,
            batch,
            alpha,
            beta,
            precision,
        })?;
        let Some(packed) = packed_c else { return Ok(()) };
        of_c.copy(sink, result_type.size(), (packed.view(), of_c.packed().0), (c.bytes(), gemm.c))
    }
}
