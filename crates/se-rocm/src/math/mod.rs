//! AMD's math libraries. Each is opened on its first use, and the others work without it.

#[cfg(feature = "fft")]
pub mod hipfft;
#[cfg(feature = "blas")]
pub mod rocblas;

use se_core::Result;

#[cfg(feature = "rng")]
pub fn open_rng(executor: &se_core::Executor) -> Result<Box<dyn se_core::rng::Rng>> {
    use se_gpu::math::rng;
    // SAFETY: it is the kernel's source.
    unsafe { rng::open(executor, &se_core::ModuleSpec::source(rng::SOURCE)) }
}

#[cfg(feature = "dnn")]
pub fn open_dnn(executor: &se_core::Executor) -> Result<Box<dyn se_core::dnn::Dnn>> {
    use se_gpu::math::dnn::{Kernels, SOURCE};
    // SAFETY: it is the kernels' source.
    Ok(Box::new(unsafe { Kernels::load(executor, &se_core::ModuleSpec::source(SOURCE)) }?))
}

/// Opens a library by its file name in ROCm 7 or in ROCm 6, whichever the runtime is of.
#[cfg(any(feature = "blas", feature = "fft"))]
fn find([for_7, for_6]: [&'static str; 2]) -> Result<se_gpu::library::Library> {
    use se_gpu::library::{Library, Places};

    let (api, mut version) = (crate::api::api()?, 0);
    // SAFETY: the result goes to a local.
    unsafe { api.hipRuntimeGetVersion(&mut version) }.check()?;
    let name = if version < 70_000_000 { for_6 } else { for_7 };
    let library = Library::find(&[name], &Places::ROCM)?;
    // A lookup also searches what the library links to. Another runtime would crash on our streams.
    se_core::ensure!(
        library.symbol("hipInit")?.as_ptr().addr() == api.identity(),
        Unavailable,
        "{name} uses another HIP runtime than the one that is open"
    );
    Ok(library)
}
