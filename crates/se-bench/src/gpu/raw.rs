//! The driver's own calls, with the context bound once and nothing tracked or checked.

use std::ffi::CString;
use std::ptr;
use std::rc::Rc;
use std::sync::Arc;

use anyhow::{Result, ensure};
use cudarc::driver::{CudaStream, result, sys};

use super::Runtime;
use super::jobs::Launches;

const MAX_BUFFERS: usize = 12;

/// cudarc only opens and closes the stream. The `Rc` keeps the handles on the thread that it bound,
/// and spares each buffer an atomic count.
#[derive(Clone)]
#[expect(clippy::redundant_allocation, reason = "see above")]
pub struct Raw(Rc<Arc<CudaStream>>);

pub struct Buffer {
    pub(super) address: sys::CUdeviceptr,
    len: usize,
    owner: Raw,
}

pub struct Kernel {
    module: sys::CUmodule,
    function: sys::CUfunction,
    _owner: Raw,
}

impl Raw {
    pub fn open() -> Result<Self> {
        Ok(Self(Rc::new(super::safe::open(false)?)))
    }

    pub fn stream(&self) -> sys::CUstream {
        self.0.cu_stream()
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // SAFETY: the buffer was made and used on this stream, which is alive.
        let _ = unsafe { result::free_async(self.address, self.owner.stream()) };
    }
}

impl Drop for Kernel {
    fn drop(&mut self) {
        // SAFETY: the context is alive, and each run waits for its launches.
        let _ = unsafe { result::module::unload(self.module) };
    }
}

impl Runtime for Raw {
    type Buffer = Buffer;
    type Kernel = Kernel;

    fn allocate(&self, len: usize) -> Result<Buffer> {
        // SAFETY: the stream is alive.
        let address = unsafe { result::malloc_async(self.stream(), len * size_of::<u32>()) }?;
        Ok(Buffer { address, len, owner: self.clone() })
    }

    fn upload(&self, words: &[u32], buffer: &mut Buffer) -> Result<()> {
        ensure!(words.len() == buffer.len, "the lengths differ");
        // `cuMemcpyHtoD` is not ordered with our stream, and may return before the data has landed.
        self.wait()?;
        // SAFETY: the allocation has been made by now, with this length.
        unsafe { result::memcpy_htod_sync(buffer.address, words) }?;
        Ok(result::ctx::synchronize()?)
    }

    fn download(&self, buffer: &Buffer) -> Result<Vec<u32>> {
        let mut words = vec![0; buffer.len];
        // SAFETY: the lengths agree, and the vector outlives the wait.
        unsafe { result::memcpy_dtoh_async(&mut words, buffer.address, self.stream()) }?;
        self.wait().map(|()| words)
    }

    fn load(&self, launches: Launches) -> Result<Kernel> {
        let (code, symbol) = (super::code_with_nul()?, CString::new(launches.symbol())?);
        // SAFETY: the code is ours, and ends in a NUL.
        unsafe {
            let module = result::module::load_data(code.as_ptr().cast())?;
            let function = result::module::get_function(module, symbol)?;
            Ok(Kernel { module, function, _owner: self.clone() })
        }
    }

    fn wait(&self) -> Result<()> {
        // SAFETY: the stream is alive.
        Ok(unsafe { result::stream::synchronize(self.stream()) }?)
    }

    unsafe fn launch(
        &self,
        kernel: &Kernel,
        blocks: u32,
        inputs: &[Buffer],
        out: &mut Buffer,
    ) -> Result<()> {
        let mut parameters = [ptr::null_mut(); MAX_BUFFERS];
        for (parameter, buffer) in parameters.iter_mut().zip(inputs.iter().chain([&*out])) {
            *parameter = ptr::from_ref(&buffer.address).cast_mut().cast();
        }
        let (grid, stream) = ((blocks, 1, 1), self.stream());
        // SAFETY: the caller's promise. The driver only reads the parameters.
        Ok(unsafe {
            result::launch_kernel(kernel.function, grid, (1, 1, 1), 0, stream, &mut parameters)
        }?)
    }
}
