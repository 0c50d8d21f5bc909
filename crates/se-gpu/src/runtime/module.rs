//! Loaded code and its kernels.

use std::ffi::CString;
use std::sync::Arc;

use se_core::backend::{Function, KernelOptions, LoadedModule};
use se_core::{CachePreference, DeviceAddress, KernelInfo, Result, ensure, error};

use super::gpu::Gpu;
use crate::driver::{self, DEFAULT_SHARED_BYTES, FunctionHandle, ModuleHandle};
use crate::image::{Declaration, Image, decode_text};

pub struct Module {
    gpu: Arc<Gpu>,
    handle: ModuleHandle,
    image: Arc<Image>,
}

impl Module {
    /// Loads `code`, which is source text if it comes with a compiler's options.
    ///
    /// # Safety
    ///
    /// The code is trusted.
    pub unsafe fn load(gpu: &Arc<Gpu>, code: &[u8], compile: Option<&[String]>) -> Result<Self> {
        let compiled = compile.map(|options| {
            let options: Vec<_> = options.iter().map(String::as_str).collect();
            gpu.compile(&decode_text(code), &options)
        });
        let compiled = compiled.transpose()?;
        let image =
            Image::new(compiled.as_deref().unwrap_or(code), &gpu.description().architecture)?;
        // SAFETY: the context is bound, the caller trusts the code, and the image is kept.
        let handle = gpu.call(|context| unsafe { context.load_module(&image) })?;
        Ok(Self { gpu: gpu.clone(), handle, image: Arc::new(image) })
    }
}

fn c_name(symbol: &str) -> Result<CString> {
    CString::new(symbol)
        .map_err(|_| error!(InvalidArgument, "the symbol {symbol:?} contains a NUL"))
}

/// What the driver says of a kernel, with what only its code declares.
fn describe(function: driver::Function, declared: Declaration) -> KernelInfo {
    let mut info = KernelInfo::default();
    info.registers = Some(function.registers);
    info.static_shared_bytes = function.static_shared_bytes;
    info.local_bytes = function.local_bytes;
    info.max_threads_per_block =
        Some(function.max_threads.min(declared.max_threads.unwrap_or(usize::MAX)));
    info.required_block = declared.required_block;
    info.parameter_bytes = function.parameter_sizes.or(declared.parameter_sizes);
    info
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
            let function = context.function(self.handle, &name);
            let function = function.map_err(|error| self.image.explain_lookup(&name, &error))?;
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
        let declared = self.image.declaration(&name).cloned().unwrap_or_default();
        let (handle, info) = (function.handle, describe(function, declared));
        Ok(Box::new(Kernel { gpu: self.gpu.clone(), handle, info }))
    }

    fn global(&self, symbol: &str) -> Result<DeviceAddress> {
        let name = c_name(symbol)?;
        // SAFETY: the context is bound and the module alive.
        let global = self.gpu.call(|context| unsafe { context.global(self.handle, &name) });
        let (start, bytes) =
            global.map_err(|error| error.context(format_args!("resolving the global {name:?}")))?;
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
    handle: FunctionHandle,
    info: KernelInfo,
}

impl Kernel {
    #[inline]
    pub fn handle(&self) -> FunctionHandle {
        self.handle
    }
}

impl Function for Kernel {
    fn info(&self) -> KernelInfo {
        self.info.clone()
    }

    fn occupancy(&self, threads: usize, shared_bytes: usize) -> Result<usize> {
        // SAFETY: the context is bound, and the core keeps the module while it has the function.
        self.gpu.call(|context| unsafe { context.occupancy(self.handle(), threads, shared_bytes) })
    }
}
