//! What the math libraries share: their operands, and the registry of their providers.
//!
//! A library call is a safe method of [`Sink`](crate::Sink). This crate checks it and settles its
//! empty cases. The executor's [`Provider`] then does the work as launches on that sink, so the call
//! is ordered, tracked and recorded as launches are.
//!
//! Data types, precisions, activations and kinds of pooling can gain variants. A provider refuses one
//! that it does not know as `Unsupported`.

#[cfg(feature = "blas")]
pub mod blas;
#[cfg(feature = "dnn")]
pub mod dnn;
#[cfg(feature = "fft")]
pub mod fft;
mod operand;
pub(crate) mod provider;
#[cfg(feature = "rng")]
pub mod rng;

pub use half::{bf16, f16};
pub use num_complex::{Complex, Complex32, Complex64};
pub use operand::{DataType, Input, Number, Output};
pub use provider::{Library, Provider};

/// Puts the operation's name before the message of a refusal.
fn checking<T>(operation: &str, check: impl FnOnce() -> crate::Result<T>) -> crate::Result<T> {
    check().map_err(|error| error.context(operation))
}

/// The number of elements in an array, unless no memory could hold them.
#[cfg(any(feature = "fft", feature = "dnn"))]
fn volume(name: &str, dims: &[usize]) -> crate::Result<usize> {
    // Zeros are left out, so that every partial product is known to fit too.
    let len = dims.iter().try_fold(1usize, |len, &dim| len.checked_mul(dim.max(1)));
    let len = len.filter(|&len| len <= isize::MAX as usize / size_of::<Complex64>());
    let len = len.map(|len| if dims.contains(&0) { 0 } else { len });
    len.ok_or_else(|| crate::error!(InvalidArgument, "the size of {name}, {dims:?}, overflows"))
}
