//! Triangular systems.

use super::{Strides, Transpose, check_not_half, coefficient};
use crate::library::{Complex64, Input, Output, checking};
use crate::{Result, Sink, ensure};

/// Where the triangular matrix stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    /// `op(A) X = alpha B`, and A is m x m.
    Left,
    /// `X op(A) = alpha B`, and A is n x n.
    Right,
}

/// The half of a stored matrix that is read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Triangle {
    /// The diagonal and below.
    Lower,
    /// The diagonal and above.
    Upper,
}

/// A triangular system, whose solution X replaces the m x n matrix B.
///
/// ```
/// use se_core::blas::{Side, Triangle, Trsm};
///
/// # let stream = se_platform::by_name("host")?.executor(0)?.stream()?;
/// let (a, mut b) = (stream.upload(&[2.0, 0.0, 1.0, 4.0])?, stream.upload(&[2.0, 9.0])?);
/// stream.trsm(&Trsm::new(Side::Left, Triangle::Lower, 2, 1), &a, &mut b)?;
/// assert_eq!(stream.download(&b)?, [1.0, 2.0]);
/// # Ok::<(), se_core::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Trsm {
    /// Where A stands.
    pub side: Side,
    /// The half of the stored A that is read.
    pub triangle: Triangle,
    /// What is done to A.
    pub transpose: Transpose,
    /// Whether A's diagonal is taken to be ones, and not read.
    pub unit_diagonal: bool,
    /// The rows of B.
    pub m: usize,
    /// The columns of B.
    pub n: usize,
    /// The leading dimension of A.
    pub lda: usize,
    /// The leading dimension of B.
    pub ldb: usize,
    /// B's coefficient.
    pub alpha: Complex64,
}

impl Trsm {
    /// `A X = B` or `X A = B`, with dense row-major matrices.
    pub const fn new(side: Side, triangle: Triangle, m: usize, n: usize) -> Self {
        let (transpose, alpha) = (Transpose::No, Complex64::ONE);
        let new =
            Self { side, triangle, transpose, unit_diagonal: false, m, n, lda: 0, ldb: n, alpha };
        Self { lda: new.order(), ..new }
    }

    /// The rows, and columns, of A.
    pub const fn order(&self) -> usize {
        match self.side {
            Side::Left => self.m,
            Side::Right => self.n,
        }
    }
}

/// A valid triangular system, as a [provider](super::Blas) gets it.
#[derive(Debug)]
#[non_exhaustive]
pub struct TrsmCall<'a> {
    /// The system restated for **column-major** matrices. Only a complex A is conjugated.
    pub trsm: Trsm,
    /// The triangular matrix.
    pub a: Input<'a>,
    /// The right-hand sides, and then the solution.
    pub b: Output<'a>,
}

impl Sink {
    /// Solves a triangular system of row-major matrices. A singular one gives infinities or NaNs.
    pub fn trsm<'a>(
        &self,
        trsm: &Trsm,
        a: impl Into<Input<'a>>,
        b: impl Into<Output<'a>>,
    ) -> Result<()> {
        let (a, b): (Input<'_>, Output<'_>) = (a.into(), b.into());
        let (Trsm { m, n, lda, ldb, .. }, order, data_type) = (*trsm, trsm.order(), a.data_type());
        let check = |name, matrix: Input<'_>, rows, columns, leading| {
            matrix.check(self, name, data_type)?;
            check_not_half(name, data_type)?;
            ensure!(
                leading >= columns,
                InvalidArgument,
                "{name} has {columns} columns and a leading dimension of {leading}"
            );
            let strides = Strides::row_major(leading).fit(name, [1, rows, columns], matrix.len());
            strides.map(|strides| strides.row.max(columns))
        };
        let (lda, ldb, alpha) = checking("trsm", || {
            let (lda, ldb) = (check("A", a, order, order, lda)?, check("B", b.0, m, n, ldb)?);
            Ok((lda, ldb, coefficient("alpha", trsm.alpha, data_type)?))
        })?;
        if m == 0 || n == 0 {
            return self.nothing();
        } else if alpha == Complex64::ZERO {
            return self.scale_matrices([1, m, n], Strides::row_major(ldb), alpha, b);
        }
        // Read as column-major, each matrix is its transpose, and so is the whole equation.
        let trsm = Trsm {
            side: if trsm.side == Side::Left { Side::Right } else { Side::Left },
            triangle: match trsm.triangle {
                Triangle::Lower => Triangle::Upper,
                Triangle::Upper => Triangle::Lower,
            },
            transpose: match trsm.transpose {
                Transpose::Conjugate if !data_type.is_complex() => Transpose::Yes,
                other => other,
            },
            m: n,
            n: m,
            lda,
            ldb,
            alpha,
            ..*trsm
        };
        self.executor().blas()?.provider.trsm(self, TrsmCall { trsm, a, b })
    }
}
