//! The host's providers of the math libraries.
//!
//! Each call is one launch of one group, which knows what its work costs and forks for itself. Inner
//! loops are compiled for each instruction set by [`vectorized!`], and chosen at run time.

#![cfg_attr(
    not(all(feature = "dnn", feature = "fft", feature = "rng")),
    allow(dead_code, unused_macros, reason = "no library uses all that they share")
)]

/// Evaluates an expression with the widest vectors that this processor has. They reach only what is
/// inlined into it, so that must be `#[inline(always)]`.
macro_rules! vectorized {
    ($simd:ident => $body:expr) => {
        fearless_simd::dispatch!($crate::library::level::level(), $simd => $body)
    };
    ($body:expr) => {
        fearless_simd::dispatch!($crate::library::level::level(), _ => $body)
    };
}

#[cfg(feature = "blas")]
pub mod blas;
#[cfg(feature = "dnn")]
pub mod dnn;
#[cfg(feature = "fft")]
pub mod fft;
mod level;
mod math;
#[cfg(feature = "rng")]
pub mod rng;
mod routine;
mod threads;
mod transpose;
mod workspace;
