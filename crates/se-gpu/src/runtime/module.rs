//! Loaded code and its kernels.

use std::ffi::CString;
use std::sync::Arc;

use se_core::backend::{self, Function, KernelOptions, LoadedModule};
use se_core::{CachePreference, DeviceAddress, KernelInfo, Result, ensure, error};

use super::gpu::Gpu;
use crate::driver::{self, DEFAULT_SHARED_BYTES, FunctionHandle, ModuleHandle};
use crate::image::{Image, decode_text};

pub struct Module {
    gpu: Arc<Gpu>,
    handle: ModuleHandle,
    image: Arc<Image>,
}

impl Module {
    /// # Safety
    ///
    /// The code is trusted.
    pub unsafe fn load(gpu: &Arc<Gpu>, code: &backend::Image<'_>) -> Result<Self> {
        let compiled = code.compile.map(|options| {
            let options: Vec<_> = options.iter().map(String::as_str).collect();
            gpu.compile(&decode_text(code.bytes), &options)
        });
        let compiled = compiled.transpose()?;
        let image =
            Image::new(compiled.as_deref().unwrap_or(code.bytes), &gpu.description().architecture)?;
        // SAFETY: the context is bound, the caller trusts the code, and the image is kept.
        let handle = gpu.call(|context| unsafe { context.load_module(&image) })?;
        Ok(Self { gpu: gpu.clone(), handle, image: Arc::new(image) })
    }
}

fn c_name(symbol: &str) -> Result<CString> {
    CString::new(symbol)
        .map_err(|_| error!(InvalidArgument, "the symbol {symbol:?} contains a NUL"))
}

impl LoadedModule for Module {
    fn function(&self, symbol: &str, options: &KernelOptions) -> Result<Box<dyn Function>> {
        ensure!(
            !options.flush_denormals,
            Unsupported,
            "a GPU kernel flushes denormals only if it is compiled to"
        );
        let name = c_name(symbol)?;
        // SAFETY: the context is bound, and the module and its function are alive.
        let function = self.gpu.call(|context| unsafe {
            let function = context.function(self.handle, &self.image, &name)?;
            // Opting in at once spares each launch the question. Only what a launch asks for is used.
            let most = context.description().limits.shared_bytes_per_block;
            if most > DEFAULT_SHARED_BYTES {
                context.allow_dynamic_shared(
                    function.handle,
                    most.saturating_sub(function.static_shared_bytes),
                )?;
            }
            if options.cache != CachePreference::None {
                context.set_cache_preference(function.handle, options.cache)?;
            }
            Ok(function)
        })?;
        Ok(Box::new(Kernel { gpu: self.gpu.clone(), function }))
    }

    fn global(&self, symbol: &str) -> Result<DeviceAddress> {
        let name = c_name(symbol)?;
        // SAFETY: the context is bound and the module alive.
        let (start, bytes) =
            self.gpu.call(|context| unsafe { context.global(self.handle, &name) })?;
        Ok(DeviceAddress::new(start, bytes))
    }
}

impl Drop for Module {
    fn drop(&mut self) {
        let (handle, image) = (self.handle, self.image.clone());
        self.gpu.releaser.release(move |context| {
            // SAFETY: the releaser binds the context, and the core drops a module after its work.
            let _ = unsafe { context.unload_module(handle) };
            drop(image);
        });
    }
}

pub struct Kernel {
    gpu: Arc<Gpu>,
    function: driver::Function,
}

impl Kernel {
    #[inline]
    pub fn handle(&self) -> FunctionHandle {
        self.function.handle
    }
}

impl Function for Kernel {
    fn info(&self) -> KernelInfo {
        let mut info = KernelInfo::default();
        info.registers = Some(self.function.registers);
        info.static_shared_bytes = self.function.static_shared_bytes;
        info.local_bytes = self.function.local_bytes;
        info.max_threads_per_block = Some(self.function.max_threads);
        info.required_block = self.function.required_block;
        info.parameter_bytes = self.function.parameter_sizes.clone();
        info
    }

    fn occupancy(&self, threads: usize, shared_bytes: usize) -> Result<usize> {
        // SAFETY: the context is bound, and the core keeps the module while it has the function.
        self.gpu.call(|context| unsafe { context.occupancy(self.handle(), threads, shared_bytes) })
    }
}
