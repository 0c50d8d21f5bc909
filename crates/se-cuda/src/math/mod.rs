//! NVIDIA's math libraries. Each is opened on its first use, and the others work without it.

#[cfg(feature = "blas")]
pub mod cublas;

use se_core::Result;
use se_gpu::library::{Library, Places};

/// Opens the newest of a library's files for CUDA 13 and for CUDA 12 that the driver can run. With no
/// driver that is any.
fn find([for_13, for_12]: [&'static str; 2]) -> Result<Library> {
    match crate::api::api() {
        Ok((_, ..13_000)) => Library::find(&[for_12], &Places::CUDA),
        _ => Library::find(&[for_13, for_12], &Places::CUDA),
    }
}
