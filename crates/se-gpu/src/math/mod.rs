//! The math libraries' providers, but for the vendors' tables of calls.
//!
//! BLAS and FFT are [routines](crate::routine) around a vendor's library. Random numbers and DNN are
//! kernels with one source for both vendors. All scratch memory comes from the sink, so that calls
//! on different streams, or in one graph, share nothing that they write.

#[cfg(feature = "blas")]
pub mod blas;
mod held;

pub use held::Held;
