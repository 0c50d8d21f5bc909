//! The math libraries, each compared with plain loops in `f64`.

#![cfg_attr(
    not(all(feature = "dnn", feature = "fft", feature = "rng")),
    allow(dead_code, reason = "no library uses all that they share")
)]

#[cfg(feature = "blas")]
pub mod blas;
#[cfg(feature = "dnn")]
pub mod dnn;
#[cfg(feature = "fft")]
pub mod fft;
#[cfg(feature = "blas")]
pub mod gemm;
mod lab;
pub mod providers;
#[cfg(feature = "rng")]
pub mod rng;
