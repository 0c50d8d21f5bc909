//! NVIDIA's math libraries. Each is opened on its first use, and the others work without it.

#[cfg(feature = "blas")]
pub mod cublas;
#[cfg(feature = "dnn")]
mod cudnn;
#[cfg(feature = "fft")]
pub mod cufft;
#[cfg(feature = "dnn")]
pub mod dnn;

use se_core::Result;
#[cfg(any(feature = "blas", feature = "fft"))]
use se_gpu::library::{Library, Places};

#[cfg(feature = "rng")]
pub fn open_rng(executor: &se_core::Executor) -> Result<Box<dyn se_core::rng::Rng>> {
    let code = se_core::ModuleSpec::bytes(&include_bytes!("rng.ptx")[..]);
    // SAFETY: `cargo xtask ptx` compiles it from the kernel's source.
    unsafe { se_gpu::math::rng::open(executor, &code) }
}

/// Opens the newest of a library's files for CUDA 13 and for CUDA 12 that the driver can run. With no
/// driver that is any.
#[cfg(any(feature = "blas", feature = "fft"))]
fn find([for_13, for_12]: [&'static str; 2]) -> Result<Library> {
    match crate::api::api() {
        Ok((_, ..13_000)) => Library::find(&[for_12], &Places::CUDA),
        _ => Library::find(&[for_13, for_12], &Places::CUDA),
    }
}
