//! Dense linear algebra: [`gemm`](Sink::gemm), [`gemv`](Sink::gemv), [`axpy`](Sink::axpy),
//! [`scal`](Sink::scal), [`dot`](Sink::dot) and [`trsm`](Sink::trsm).
//!
//! Matrices are row-major unless their strides say otherwise. An operand may be longer than a call
//! needs, and the elements that its strides pass over are left alone. What is multiplied by a
//! coefficient of zero is not read, so a NaN in it does not spread.
//!
//! ```
//! use se_core::blas::Gemm;
//!
//! # let stream = se_platform::by_name("host")?.executor(0)?.stream()?;
//! let a = stream.upload(&[1f32, 2.0, 3.0, 4.0, 5.0, 6.0])?; // 2 x 3
//! let mut c = stream.zeros::<f32>(4)?;
//! stream.gemm(&Gemm::new(2, 2, 3).transpose_b(), &a, &a, &mut c)?;
//! assert_eq!(stream.download(&c)?, [14.0, 32.0, 32.0, 77.0]);
//! # Ok::<(), se_core::Error>(())
//! ```

mod column_major;
mod gemm;
mod matrix;
mod trsm;
mod vector;

pub use column_major::{ColumnMajor, ColumnMajorGemm};
pub use gemm::{Gemm, GemmCall, Gemv, Precision};
pub use matrix::{Strides, Transpose};
pub use trsm::{Side, Triangle, Trsm, TrsmCall};
pub use vector::{AxpyCall, DotCall, ScalCall, Vector};

use super::{Complex64, DataType};
use crate::{Result, Sink, ensure};

/// What a provider of BLAS implements, by launching kernels on `sink`.
///
/// Only this crate makes calls, and each is valid: its operands are the sink's and long enough, its
/// output's elements are distinct, no dimension is 0, and `alpha` is not 0 and is real for real types.
/// All but GEMM are in `f32`, `f64`, `c64` or `c128`.
pub trait Blas: Send + Sync {
    /// See [`Sink::gemm`].
    fn gemm(&self, sink: &Sink, call: GemmCall<'_>) -> Result<()>;

    /// See [`Sink::axpy`].
    fn axpy(&self, sink: &Sink, call: AxpyCall<'_>) -> Result<()>;

    /// See [`Sink::scal`].
    fn scal(&self, sink: &Sink, call: ScalCall<'_>) -> Result<()>;

    /// See [`Sink::dot`].
    fn dot(&self, sink: &Sink, call: DotCall<'_>) -> Result<()>;

    /// See [`Sink::trsm`].
    fn trsm(&self, sink: &Sink, call: TrsmCall<'_>) -> Result<()>;
}

/// A coefficient as the arithmetic of `data_type` will see it, so that one that rounds to 0 is 0.
#[inline]
fn coefficient(name: &str, value: Complex64, data_type: DataType) -> Result<Complex64> {
    ensure!(
        value.im == 0.0 || data_type.is_complex(),
        InvalidArgument,
        "{name} is {value}, and must be real for {data_type}"
    );
    Ok(match data_type {
        DataType::F64 | DataType::C128 => value,
        _ => Complex64::new((value.re as f32).into(), (value.im as f32).into()),
    })
}

#[inline]
fn check_not_half(name: &str, data_type: DataType) -> Result<()> {
    ensure!(
        data_type.size() > 2,
        InvalidArgument,
        "{name} is of {data_type}, and must be of f32, f64, c64 or c128"
    );
    Ok(())
}
