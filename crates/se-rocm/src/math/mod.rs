//! AMD's math libraries. Each is opened on its first use, and the others work without it.

#[cfg(feature = "blas")]
pub mod rocblas;

use se_core::{Result, ensure};
use se_gpu::library::{Library, Places};

use crate::api::api;

/// Opens a library by its file name in ROCm 7 or in ROCm 6, whichever the runtime is of.
fn find([for_7, for_6]: [&'static str; 2]) -> Result<Library> {
    let (api, mut version) = (api()?, 0);
    // SAFETY: the result goes to a local.
    unsafe { api.hipRuntimeGetVersion(&mut version) }.check()?;
    let name = if version < 70_000_000 { for_6 } else { for_7 };
    let library = Library::find(&[name], &Places::ROCM)?;
    // A lookup also searches what the library links to. Another runtime would crash on our streams.
    ensure!(
        library.symbol("hipInit")?.as_ptr().addr() == api.identity(),
        Unavailable,
        "{name} uses another HIP runtime than the one that is open"
    );
    Ok(library)
}
