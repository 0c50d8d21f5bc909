//! The arithmetic of the math libraries: plain loops in `f64`, rounded once.

mod blas;
pub(crate) mod conv;
pub(crate) mod fft;
mod matrix;
pub(crate) mod session;

pub(crate) use matrix::{Matrix, Type, round_to_tf32};
