//! The math libraries' providers, but for the vendors' tables of calls.
//!
//! BLAS and FFT are [routines](crate::routine) around a vendor's library. Random numbers and DNN are
//! kernels with one source for both vendors. All scratch memory comes from the sink, so that calls
//! on different streams, or in one graph, share nothing that they write.

/// The type of a method of the table `T`.
#[cfg(any(feature = "blas", feature = "fft"))]
macro_rules! call {
    ($($parameter:ty),*) => { unsafe fn(&T, $($parameter),*) -> Status<'_, T> };
}

#[cfg(feature = "blas")]
pub mod blas;
#[cfg(feature = "dnn")]
pub mod dnn;
#[cfg(feature = "fft")]
pub mod fft;
mod held;
#[cfg(any(feature = "blas", feature = "fft"))]
mod operand;
#[cfg(feature = "rng")]
pub mod rng;

pub use held::Held;

/// The scratch memory that a call may take by choice: `wanted` bytes, or less under a memory limit.
#[cfg(feature = "blas")]
fn budget(executor: &se_core::Executor, wanted: usize) -> usize {
    executor.options().memory_limit.map_or(wanted, |limit| wanted.min(limit / 16))
}
