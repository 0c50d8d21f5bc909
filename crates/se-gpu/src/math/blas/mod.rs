//! BLAS on cuBLAS or rocBLAS, which differ in little but their names and numbers.
//!
//! An executor has one handle. Each call gives it a stream and a workspace of its own, which lets it
//! serve many streams at once. Where a handle has other memory that products write, they take turns.

mod provider;
mod session;

use std::ffi::{c_int, c_void};

use bytemuck::{Pod, Zeroable};
use se_core::library::{Complex32, Complex64, DataType};
use se_core::{Architecture, Result};

use crate::driver::StreamHandle;
use crate::routine::Overlap;
use crate::status::{Explain, Status};

pub use provider::open;

/// A `cublasHandle_t` or `rocblas_handle`.
pub type Handle = *mut c_void;

/// A vendor's BLAS, implemented for its [`symbols!`](crate::symbols) table.
///
/// # Safety
///
/// Every `unsafe` method needs the handle's context bound, and no other thread using the handle.
#[allow(clippy::missing_safety_doc, reason = "the trait states the one contract of all methods")]
pub trait Vendor: Explain + Sync + Sized + 'static {
    /// What its kernels are called in errors and traces.
    const NAME: &str;
    /// Its enumerations.
    const CODES: Codes;
    /// The calls that both vendors have in one shape.
    const CALLS: Calls<Self>;

    /// Sets a new handle's modes.
    unsafe fn configure(&self, handle: Handle) -> Result<()>;

    /// Enqueues a product of the matrices at these addresses.
    unsafe fn gemm(&self, handle: Handle, problem: &Problem, at: [usize; 3]) -> Status<'_, Self>;

    /// Whether one handle's products may overlap on such a device.
    fn products(_architecture: &Architecture) -> Overlap {
        Overlap::Allowed
    }

    /// Turns the result of a computing call into ours.
    fn check(status: Status<'_, Self>) -> Result<()> {
        status.check()
    }

    /// The workspace that `call` needs, found without enqueueing it, or 0 if any will do.
    unsafe fn measure(&self, _handle: Handle, _call: impl FnOnce() -> Result<()>) -> Result<usize> {
        Ok(0)
    }

    /// Ends a call, after which its stream may be destroyed.
    unsafe fn forget_stream(&self, _handle: Handle) -> Result<()> {
        Ok(())
    }
}

/// A vendor's numbers for what a call can choose.
#[derive(Debug)]
pub struct Codes {
    /// Plain, transposed, and transposed and conjugated.
    pub transposes: [c_int; 3],
    /// `f16`, `bf16`, `f32`, `f64`, `c64` and `c128`.
    pub data_types: [c_int; 6],
    /// Left and right.
    pub sides: [c_int; 2],
    /// Lower and upper.
    pub triangles: [c_int; 2],
    /// Stored, and taken to be ones.
    pub diagonals: [c_int; 2],
    /// Scalars on the host, and on the device.
    pub pointer_modes: [c_int; 2],
}

/// Methods of a table, all with 64-bit sizes. A `usize` is a device address.
#[allow(
    missing_docs,
    missing_debug_implementations,
    reason = "each is the vendors' call of that name"
)]
#[allow(clippy::type_complexity, reason = "the signatures are the vendors'")]
pub struct Calls<T> {
    pub create: call!(*mut Handle),
    pub destroy: call!(Handle),
    pub set_stream: call!(Handle, StreamHandle),
    pub set_workspace: call!(Handle, usize, usize),
    pub set_pointer_mode: call!(Handle, c_int),
    pub axpy_ex: call!(Handle, i64, Scalar, c_int, usize, c_int, i64, usize, c_int, i64, c_int),
    pub scal_ex: call!(Handle, i64, Scalar, c_int, usize, c_int, i64, c_int),
    /// For `f32`, `f64`, `c64` and `c128`, and then the last two conjugated. rocBLAS cannot capture
    /// its untyped call with the result on the device.
    pub dot: [call!(Handle, i64, usize, i64, usize, i64, usize); 6],
    /// For `f32`, `f64`, `c64` and `c128`.
    pub trsm:
        [call!(Handle, c_int, c_int, c_int, c_int, i64, i64, Scalar, usize, i64, usize, i64); 4],
}

/// How a call takes a coefficient.
pub type Scalar = *const Coefficient;

/// A number on the host, in the type of a call's arithmetic.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C, align(16))]
pub struct Coefficient([u8; 16]);

impl Coefficient {
    fn new(value: Complex64, data_type: DataType) -> Self {
        // A real number is the first half of a complex one.
        match data_type {
            DataType::F64 | DataType::C128 => bytemuck::cast(value),
            _ => bytemuck::cast([Complex32::new(value.re as f32, value.im as f32); 2]),
        }
    }
}

/// All of a call but its memory, in the vendor's codes. Each operation uses some of it.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
#[allow(missing_docs, reason = "each is the BLAS parameter of that name")]
pub struct Problem {
    pub alpha: Coefficient,
    pub beta: Coefficient,
    pub m: i64,
    pub n: i64,
    pub k: i64,
    pub batch: i64,
    pub operands: [Operand; 3],
    /// The data type in which products are summed.
    pub sum_type: c_int,
    /// 1 if they may be rounded to TF32.
    pub allows_tf32: u32,
    /// Which of the typed calls.
    variant: u32,
    side: c_int,
    triangle: c_int,
    diagonal: c_int,
}

/// A column-major matrix, or a vector.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Operand {
    /// The leading dimension, or the increment.
    pub stride: i64,
    /// The distance between the matrices of a batch.
    pub batch_stride: i64,
    /// One of [`Codes::transposes`].
    pub transpose: c_int,
    /// One of [`Codes::data_types`].
    pub data_type: c_int,
}
