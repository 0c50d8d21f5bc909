//! Telling NVIDIA's profilers the names of streams.

use std::ffi::{CString, c_char};
use std::sync::LazyLock;

use se_gpu::driver::StreamHandle;
use se_gpu::library::{Library, Places};

se_gpu::symbols! {
    struct Nvtx {}
    values {
        fn nvtxNameCuStreamA(stream: StreamHandle, name: *const c_char) -> ();
    }
}

static NVTX: LazyLock<Option<Nvtx>> = LazyLock::new(|| {
    // A profiler sets this. With none attached, the search is not worth starting Python for.
    let is_profiled = std::env::var_os("NVTX_INJECTION64_PATH").is_some();
    let places = if is_profiled { Places::CUDA } else { Places::CUDA.without_asking_python() };
    let library = Library::find(&["libnvtx3interop.so.1", "libnvToolsExt.so.1"], &places).ok()?;
    // SAFETY: the signature is that of `nvToolsExtCuda.h`, and the library is never closed.
    unsafe { Nvtx::load(|name| library.symbol(name)) }.ok()
});

/// Does nothing where NVTX is not installed.
///
/// # Safety
///
/// `stream` is alive.
pub(crate) unsafe fn name_stream(stream: StreamHandle, name: &str) {
    if let Some(nvtx) = &*NVTX
        && let Ok(name) = CString::new(name.replace('\0', " "))
    {
        // SAFETY: the caller's promise, and the name is a C string that outlives the call.
        unsafe { nvtx.nvtxNameCuStreamA(stream, name.as_ptr()) };
    }
}
