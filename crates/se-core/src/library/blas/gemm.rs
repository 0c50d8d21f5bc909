//! Products of matrices.

use super::{Strides, Transpose, Vector, coefficient};
use crate::library::{Complex64, DataType, Input, Output, checking};
use crate::{Result, Sink, ensure};

/// The arithmetic that a product of `f32` or `c64` may use.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Precision {
    /// That of the type.
    #[default]
    Full,
    /// Inputs may be rounded to TF32's ten bits of mantissa, on a device where that is faster.
    Tf32,
}

/// `C = alpha A B + beta C`, for each matrix of a batch. A transposition is a choice of strides.
///
/// ```
/// use se_core::blas::{Gemm, Strides};
///
/// // Each of eight 4 x 3 matrices times the transpose of one 5 x 3, added to C.
/// let gemm = Gemm { b: Strides::column_major(3), ..Gemm::new(4, 5, 3).batch(8).beta(1.0) };
/// assert_eq!((gemm.a.batch, gemm.b.batch), (12, 0));
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Gemm {
    /// The rows of A and C.
    pub m: usize,
    /// The columns of B and C.
    pub n: usize,
    /// The columns of A and rows of B.
    pub k: usize,
    /// The number of products.
    pub batch: usize,
    /// The strides of the m x k matrix A.
    pub a: Strides,
    /// The strides of the k x n matrix B.
    pub b: Strides,
    /// The strides of the m x n matrix C.
    pub c: Strides,
    /// Whether A's elements are conjugated.
    pub conjugate_a: bool,
    /// Whether B's elements are conjugated.
    pub conjugate_b: bool,
    /// The product's coefficient.
    pub alpha: Complex64,
    /// The coefficient of C's old value, which is not read if this is 0.
    pub beta: Complex64,
    /// The arithmetic allowed.
    pub precision: Precision,
}

impl Gemm {
    /// `C = A B`, with dense row-major matrices.
    #[inline]
    pub const fn new(m: usize, n: usize, k: usize) -> Self {
        Self {
            m,
            n,
            k,
            batch: 1,
            a: Strides::row_major(k).batch(m.saturating_mul(k)),
            b: Strides::row_major(n).batch(k.saturating_mul(n)),
            c: Strides::row_major(n).batch(m.saturating_mul(n)),
            conjugate_a: false,
            conjugate_b: false,
            alpha: Complex64::ONE,
            beta: Complex64::ZERO,
            precision: Precision::Full,
        }
    }

    /// Says that A is stored as its transpose: dense, row-major and k x m.
    #[must_use]
    pub const fn transpose_a(self) -> Self {
        Self { a: Strides::column_major(self.m).batch(self.a.batch), ..self }
    }

    /// Says that B is stored as its transpose: dense, row-major and n x k.
    #[must_use]
    pub const fn transpose_b(self) -> Self {
        Self { b: Strides::column_major(self.k).batch(self.b.batch), ..self }
    }

    /// Sets the number of products. With the strides of [`new`](Self::new), matrices follow each other.
    #[must_use]
    pub const fn batch(self, batch: usize) -> Self {
        Self { batch, ..self }
    }

    /// Sets the product's coefficient.
    #[must_use]
    pub fn alpha(self, alpha: impl Into<Complex64>) -> Self {
        Self { alpha: alpha.into(), ..self }
    }

    /// Sets the coefficient of C's old value.
    #[must_use]
    pub fn beta(self, beta: impl Into<Complex64>) -> Self {
        Self { beta: beta.into(), ..self }
    }

    /// Sets the arithmetic allowed.
    #[must_use]
    pub const fn precision(self, precision: Precision) -> Self {
        Self { precision, ..self }
    }

    /// The same product as `Cᵀ = Bᵀ Aᵀ`, whose first operand is B.
    #[must_use]
    #[inline]
    pub const fn transposed(self) -> Self {
        Self {
            m: self.n,
            n: self.m,
            a: self.b.transposed(),
            b: self.a.transposed(),
            c: self.c.transposed(),
            conjugate_a: self.conjugate_b,
            conjugate_b: self.conjugate_a,
            ..self
        }
    }
}

/// `y = alpha op(A) x + beta y`.
///
/// ```
/// use se_core::blas::{Gemv, Transpose};
///
/// # let stream = se_platform::by_name("host")?.executor(0)?.stream()?;
/// let (a, x) = (stream.upload(&[1.0, 2.0, 3.0, 4.0, 5.0, 6.0])?, stream.upload(&[1.0, 10.0])?);
/// let mut y = stream.zeros::<f64>(3)?;
/// stream.gemv(&Gemv { transpose: Transpose::Yes, ..Gemv::new(2, 3) }, &a, (&x, 1), (&mut y, 1))?;
/// assert_eq!(stream.download(&y)?, [41.0, 52.0, 63.0]);
/// # Ok::<(), se_core::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Gemv {
    /// The rows of A as it is stored.
    pub rows: usize,
    /// Its columns.
    pub columns: usize,
    /// The distance between its rows.
    pub lda: usize,
    /// What is done to it.
    pub transpose: Transpose,
    /// The product's coefficient.
    pub alpha: Complex64,
    /// The coefficient of y's old value, which is not read if this is 0.
    pub beta: Complex64,
}

impl Gemv {
    /// `y = A x`, with a dense row-major matrix.
    pub const fn new(rows: usize, columns: usize) -> Self {
        let (alpha, beta) = (Complex64::ONE, Complex64::ZERO);
        Self { rows, columns, lda: columns, transpose: Transpose::No, alpha, beta }
    }
}

/// A valid product, as a [provider](super::Blas) gets it.
///
/// A and B are of one type. C is of that too, or of `f32` if theirs has 16 bits. Only complex types
/// are conjugated, and an axis of one element has the stride 0.
#[derive(Debug)]
#[non_exhaustive]
pub struct GemmCall<'a> {
    /// Its shape and coefficients.
    pub gemm: Gemm,
    /// The left factor.
    pub a: Input<'a>,
    /// The right factor.
    pub b: Input<'a>,
    /// The result.
    pub c: Output<'a>,
}

impl Sink {
    /// Multiplies matrices of any [`DataType`]. `f16` and `bf16` are summed in `f32`, and with them C
    /// may be of `f32` too.
    #[inline]
    pub fn gemm<'a>(
        &self,
        gemm: &Gemm,
        a: impl Into<Input<'a>>,
        b: impl Into<Input<'a>>,
        c: impl Into<Output<'a>>,
    ) -> Result<()> {
        self.product(["gemm", "A", "B", "C"], gemm, a.into(), b.into(), c.into())
    }

    /// Multiplies a matrix and a vector, of the types that [`gemm`](Self::gemm) takes. Each vector
    /// comes with the stride of its elements.
    pub fn gemv<'a>(
        &self,
        gemv: &Gemv,
        a: impl Into<Input<'a>>,
        (x, x_stride): Vector<impl Into<Input<'a>>>,
        (y, y_stride): Vector<impl Into<Output<'a>>>,
    ) -> Result<()> {
        let Gemv { rows, columns, lda, transpose, alpha, beta } = *gemv;
        let (m, k, strides) = match transpose {
            Transpose::No => (rows, columns, Strides::row_major(lda)),
            _ => (columns, rows, Strides::column_major(lda)),
        };
        let gemm = Gemm {
            a: strides,
            b: Strides::row_major(x_stride),
            c: Strides::row_major(y_stride),
            conjugate_a: transpose == Transpose::Conjugate,
            ..Gemm::new(m, 1, k).alpha(alpha).beta(beta)
        };
        self.product(["gemv", "A", "x", "y"], &gemm, a.into(), x.into(), y.into())
    }

    fn product(
        &self,
        [operation, a_name, b_name, c_name]: [&str; 4],
        gemm: &Gemm,
        a: Input<'_>,
        b: Input<'_>,
        c: Output<'_>,
    ) -> Result<()> {
        let (Gemm { m, n, k, batch, .. }, data_type) = (*gemm, a.data_type());
        let gemm = checking(operation, || {
            let widens = data_type.size() == 2 && c.data_type() == DataType::F32;
            a.check(self, a_name, data_type)?;
            b.check(self, b_name, data_type)?;
            c.0.check(self, c_name, if widens { DataType::F32 } else { data_type })?;
            // With strides of 0, no buffer bounds it.
            ensure!(k <= MAX_DEPTH, InvalidArgument, "k is {k}, and the limit is {MAX_DEPTH}");
            let gemm = Gemm {
                a: gemm.a.fit(a_name, [batch, m, k], a.len())?,
                b: gemm.b.fit(b_name, [batch, k, n], b.len())?,
                c: gemm.c.fit(c_name, [batch, m, n], c.0.len())?,
                conjugate_a: gemm.conjugate_a && data_type.is_complex(),
                conjugate_b: gemm.conjugate_b && data_type.is_complex(),
                alpha: coefficient("alpha", gemm.alpha, data_type)?,
                beta: coefficient("beta", gemm.beta, data_type)?,
                ..*gemm
            };
            gemm.c.check_distinct(c_name, [batch, m, n]).map(|()| gemm)
        })?;
        if [m, n, batch].contains(&0) {
            self.nothing()
        } else if k == 0 || gemm.alpha == Complex64::ZERO {
            self.scale_matrices([batch, m, n], gemm.c, gemm.beta, c)
        } else {
            self.executor().blas()?.provider.gemm(self, GemmCall { gemm, a, b, c })
        }
    }

    /// `C = beta C`, for valid matrices that are not empty. It is a product of zeros, so that providers
    /// need no kernel of their own for it.
    pub(super) fn scale_matrices(
        &self,
        [batch, m, n]: [usize; 3],
        strides: Strides,
        beta: Complex64,
        c: Output<'_>,
    ) -> Result<()> {
        let (blas, data_type) = (self.executor().blas()?, c.data_type());
        if beta == Complex64::ONE {
            return self.nothing();
        }
        let zeros = self.zeros::<u8>(m.max(n) * data_type.size())?;
        let zeros = Input::from_bytes(&zeros, data_type)?;
        let gemm = Gemm {
            a: Strides::row_major(1).fit("A", [1, m, 1], m)?,
            b: Strides::column_major(1).fit("B", [1, 1, n], n)?,
            c: strides.fit("C", [batch, m, n], c.0.len())?,
            ..Gemm::new(m, n, 1).batch(batch).beta(beta)
        };
        blas.provider.gemm(self, GemmCall { gemm, a: zeros, b: zeros, c })
    }
}

const MAX_DEPTH: usize = 1 << 48;
