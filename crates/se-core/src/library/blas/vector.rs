//! Operations on vectors.

use super::{Strides, check_not_half, coefficient};
use crate::library::{Complex64, DataType, Input, Output, checking};
use crate::{Result, Sink, ensure};

/// A vector's elements, and the stride from one to the next, which is at least 1.
pub type Vector<T> = (T, usize);

/// A valid `y += alpha x`, as a [provider](super::Blas) gets it.
#[derive(Debug)]
#[non_exhaustive]
pub struct AxpyCall<'a> {
    /// The elements of each vector.
    pub len: usize,
    /// The coefficient.
    pub alpha: Complex64,
    /// What is scaled and added.
    pub x: Vector<Input<'a>>,
    /// What it is added to.
    pub y: Vector<Output<'a>>,
}

/// A valid `x *= alpha`, as a [provider](super::Blas) gets it.
#[derive(Debug)]
#[non_exhaustive]
pub struct ScalCall<'a> {
    /// The elements of the vector.
    pub len: usize,
    /// The coefficient.
    pub alpha: Complex64,
    /// What is scaled.
    pub x: Vector<Output<'a>>,
}

/// A valid inner product, as a [provider](super::Blas) gets it.
#[derive(Debug)]
#[non_exhaustive]
pub struct DotCall<'a> {
    /// The elements of each vector.
    pub len: usize,
    /// Whether x is conjugated, which it is only if it is complex.
    pub conjugate: bool,
    /// The left factor.
    pub x: Vector<Input<'a>>,
    /// The right factor.
    pub y: Vector<Input<'a>>,
    /// One element of device memory.
    pub result: Output<'a>,
}

impl Sink {
    /// `y += alpha x` over `len` elements.
    ///
    /// ```
    /// # let stream = se_platform::by_name("host")?.executor(0)?.stream()?;
    /// let (x, mut y) = (stream.upload(&[1f32, 2.0])?, stream.upload(&[1f32; 4])?);
    /// stream.axpy(2, 10.0, (&x, 1), (&mut y, 2))?;
    /// assert_eq!(stream.download(&y)?, [11.0, 1.0, 21.0, 1.0]);
    /// # Ok::<(), se_core::Error>(())
    /// ```
    pub fn axpy<'a>(
        &self,
        len: usize,
        alpha: impl Into<Complex64>,
        (x, x_stride): Vector<impl Into<Input<'a>>>,
        (y, y_stride): Vector<impl Into<Output<'a>>>,
    ) -> Result<()> {
        let (x, y): (Input<'_>, Output<'_>) = (x.into(), y.into());
        let data_type = x.data_type();
        let (alpha, x_stride, y_stride) = checking("axpy", || {
            let x_stride = self.check_vector("x", data_type, len, (x, x_stride))?;
            let y_stride = self.check_vector("y", data_type, len, (y.0, y_stride))?;
            Ok((coefficient("alpha", alpha.into(), data_type)?, x_stride, y_stride))
        })?;
        if len == 0 || alpha == Complex64::ZERO {
            return self.nothing();
        }
        let call = AxpyCall { len, alpha, x: (x, x_stride), y: (y, y_stride) };
        self.executor().blas()?.provider.axpy(self, call)
    }

    /// `x *= alpha` over `len` elements.
    pub fn scal<'a>(
        &self,
        len: usize,
        alpha: impl Into<Complex64>,
        (x, stride): Vector<impl Into<Output<'a>>>,
    ) -> Result<()> {
        let x: Output<'_> = x.into();
        let (alpha, stride) = checking("scal", || {
            let stride = self.check_vector("x", x.data_type(), len, (x.0, stride))?;
            Ok((coefficient("alpha", alpha.into(), x.data_type())?, stride))
        })?;
        if len == 0 {
            self.nothing()
        } else if alpha == Complex64::ZERO {
            self.scale_matrices([1, len, 1], Strides::row_major(stride), alpha, x)
        } else {
            self.executor().blas()?.provider.scal(self, ScalCall { len, alpha, x: (x, stride) })
        }
    }

    /// Writes the sum of `len` products `x y` to `result`, which is one element.
    pub fn dot<'a>(
        &self,
        len: usize,
        x: Vector<impl Into<Input<'a>>>,
        y: Vector<impl Into<Input<'a>>>,
        result: impl Into<Output<'a>>,
    ) -> Result<()> {
        self.inner_product(len, false, (x.0.into(), x.1), (y.0.into(), y.1), result.into())
    }

    /// Like [`dot`](Self::dot), with `x` conjugated.
    pub fn dot_conjugate<'a>(
        &self,
        len: usize,
        x: Vector<impl Into<Input<'a>>>,
        y: Vector<impl Into<Input<'a>>>,
        result: impl Into<Output<'a>>,
    ) -> Result<()> {
        self.inner_product(len, true, (x.0.into(), x.1), (y.0.into(), y.1), result.into())
    }

    fn inner_product(
        &self,
        len: usize,
        conjugate: bool,
        mut x: Vector<Input<'_>>,
        mut y: Vector<Input<'_>>,
        result: Output<'_>,
    ) -> Result<()> {
        let (data_type, results) = (x.0.data_type(), result.0.len());
        checking("dot", || {
            x.1 = self.check_vector("x", data_type, len, x)?;
            y.1 = self.check_vector("y", data_type, len, y)?;
            ensure!(results == 1, InvalidArgument, "the result has {results} elements, not 1");
            result.0.check(self, "the result", data_type)
        })?;
        if len == 0 {
            return self.fill(result.bytes(), 0);
        }
        let conjugate = conjugate && data_type.is_complex();
        self.executor().blas()?.provider.dot(self, DotCall { len, conjugate, x, y, result })
    }

    /// Gives the stride to use: that of a single element could be any number.
    fn check_vector(
        &self,
        name: &str,
        data_type: DataType,
        len: usize,
        (vector, stride): Vector<Input<'_>>,
    ) -> Result<usize> {
        vector.check(self, name, data_type)?;
        check_not_half(name, data_type)?;
        ensure!(stride > 0, InvalidArgument, "the stride of {name} is 0");
        let (has, needed) = (vector.len(), len.saturating_sub(1) as u128 * stride as u128 + 1);
        ensure!(
            len == 0 || needed <= has as u128,
            InvalidArgument,
            "{name} has {has} elements, and {len} at a stride of {stride} needs {needed}"
        );
        Ok(if len > 1 { stride } else { 1 })
    }
}
