//! Loaded modules, their variables and their functions.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::launch::Body;
use super::mapping::Mapping;
use super::memory::{Memory, Region};
use super::{Driver, Handle, bad_handle, new_handle};
use crate::Vendor;
use crate::error::{Code, Result, require};
use crate::host::Library;
use crate::image::{Image, Kernel};
use crate::vendor::{BLOCKS_PER_CORE, SM, THREADS_PER_CORE};

/// The vendors number a function's attributes alike.
mod attribute {
    pub const MAX_THREADS: i32 = 0;
    pub const STATIC_SHARED: i32 = 1;
    pub const REGISTERS: i32 = 4;
    pub const PTX_VERSION: i32 = 5;
    pub const BINARY_VERSION: i32 = 6;
    pub const MAX_DYNAMIC_SHARED: i32 = 8;
    pub const CARVEOUT: i32 = 9;
    pub const CLUSTER_WIDTH: i32 = 11;
    pub const CLUSTER_DEPTH: i32 = 13;
    pub const LARGE_CLUSTERS: i32 = 14;
    pub const LAST: i32 = 15;
}

pub(super) struct Module {
    pub device: usize,
    /// Kernels that nobody has asked for yet.
    unloaded: BTreeMap<String, (Kernel, Body)>,
    functions: BTreeMap<String, Handle>,
    /// Each variable's address and size.
    globals: BTreeMap<String, (usize, usize)>,
    /// Keeps the variables of compiled source mapped.
    _library: Option<Arc<Library>>,
}

pub(super) struct Function {
    pub device: usize,
    pub module: Handle,
    pub kernel: Arc<Kernel>,
    pub body: Body,
    pub max_dynamic_shared: u32,
    pub allows_large_clusters: bool,
    carveout: i32,
}

impl Driver {
    pub fn load_module(&mut self, image: Image) -> Result<Handle> {
        let device = self.current_healthy()?;
        let handle = new_handle();
        let library = image.host_library.as_deref().map(Library::load).transpose();
        let library = library.map_err(|_| Code::INVALID_IMAGE)?.map(Arc::new);
        let (mut unloaded, mut variables) = (BTreeMap::new(), Vec::new());
        if let Some(library) = &library {
            for (kernel, entry) in &library.kernels {
                unloaded.insert(
                    kernel.name.clone(),
                    (kernel.clone(), Body::Host(Arc::clone(library), *entry)),
                );
            }
            variables.extend(
                library.globals.iter().map(|(name, start, len)| (name.clone(), *start, *len, None)),
            );
        } else {
            for kernel in image.kernels {
                let body = Body::of_vendor_code(self.vendor, &kernel);
                unloaded.insert(kernel.name.clone(), (kernel, body));
            }
            for global in image.globals {
                require(global.len <= self.memory_info()?.0, Code::OUT_OF_MEMORY)?;
                let mut mapping = Mapping::new(global.len).ok_or(Code::OUT_OF_MEMORY)?;
                mapping.initialize(&global.initial);
                variables.push((global.name, mapping.address, global.len, Some(mapping)));
            }
        }
        let mut globals = BTreeMap::new();
        for (name, start, len, mapping) in variables {
            globals.insert(name, (start, len));
            let kind = Memory::Global(handle);
            self.regions.insert(start, Region { start, len, device, kind, mapping });
        }
        let functions = BTreeMap::new();
        self.modules
            .insert(handle, Module { device, unloaded, functions, globals, _library: library });
        Ok(handle)
    }

    pub fn unload_module(&mut self, handle: Handle) -> Result {
        let device = self.module(handle)?.device;
        // Out of the tables first, but mapped until the wait is over.
        let _module = self.modules.remove(&handle);
        let is_global = |_: &usize, region: &mut Region| region.kind == Memory::Global(handle);
        let _globals: Vec<_> = self.regions.extract_if(.., is_global).collect();
        self.functions.retain(|_, function| function.module != handle);
        self.drain(device, Some(handle));
        self.healthy(device)
    }

    /// A module of the current device.
    fn module(&mut self, handle: Handle) -> Result<&mut Module> {
        let device = self.modules.get(&handle).ok_or_else(|| bad_handle("module", handle))?.device;
        self.require_current(device, "module")?;
        self.modules.get_mut(&handle).ok_or(Code::INVALID_HANDLE)
    }

    pub fn global(&mut self, module: Handle, name: &str) -> Result<(usize, usize)> {
        self.current_healthy()?;
        self.module(module)?.globals.get(name).copied().ok_or(Code::NOT_FOUND)
    }

    pub fn find_function(&mut self, module: Handle, name: &str) -> Result<Handle> {
        let device = self.current_healthy()?;
        let Module { unloaded, functions, .. } = self.module(module)?;
        let Some((kernel, body)) = unloaded.remove(name) else {
            return functions.get(name).copied().ok_or(Code::NOT_FOUND);
        };
        let handle = new_handle();
        functions.insert(name.to_owned(), handle);
        let function = Function {
            device,
            module,
            max_dynamic_shared: self.vendor.limits().shared_per_block.saturating_sub(kernel.shared),
            kernel: Arc::new(kernel),
            body,
            allows_large_clusters: false,
            carveout: -1,
        };
        self.functions.insert(handle, function);
        if self.vendor == Vendor::Cuda {
            // This is where CUDA loads a kernel lazily, which may wait for the device.
            self.drain(device, None);
        }
        Ok(handle)
    }

    /// A function of the current device.
    pub(super) fn function(&mut self, handle: Handle) -> Result<&mut Function> {
        let device =
            self.functions.get(&handle).ok_or_else(|| bad_handle("function", handle))?.device;
        self.require_current(device, "function")?;
        self.healthy(device)?;
        self.functions.get_mut(&handle).ok_or(Code::INVALID_HANDLE)
    }

    pub fn kernel(&mut self, function: Handle) -> Result<&Kernel> {
        Ok(&self.function(function)?.kernel)
    }

    pub fn function_attribute(&mut self, handle: Handle, which: i32) -> Result<i32> {
        use attribute::*;
        let last = if self.vendor == Vendor::Cuda { LAST } else { CARVEOUT };
        require((0..=last).contains(&which), Code::INVALID_VALUE)?;
        let function = self.function(handle)?;
        let kernel = &function.kernel;
        Ok(match which {
            MAX_THREADS => kernel.max_threads as i32,
            STATIC_SHARED => kernel.shared as i32,
            REGISTERS => kernel.registers as i32,
            PTX_VERSION | BINARY_VERSION => SM as i32,
            MAX_DYNAMIC_SHARED => function.max_dynamic_shared as i32,
            CARVEOUT => function.carveout,
            CLUSTER_WIDTH..=CLUSTER_DEPTH => {
                kernel.cluster.unwrap_or_default()[(which - CLUSTER_WIDTH) as usize] as i32
            }
            LARGE_CLUSTERS => function.allows_large_clusters.into(),
            _ => 0,
        })
    }

    pub fn set_function_attribute(&mut self, handle: Handle, which: i32, value: i32) -> Result {
        let vendor = self.vendor;
        let function = self.function(handle)?;
        let room = vendor.limits().shared_opt_in.saturating_sub(function.kernel.shared) as i32;
        match which {
            attribute::MAX_DYNAMIC_SHARED if (0..=room).contains(&value) => {
                function.max_dynamic_shared = value as u32
            }
            attribute::CARVEOUT if (-1..=100).contains(&value) => function.carveout = value,
            attribute::LARGE_CLUSTERS if vendor == Vendor::Cuda => {
                function.allows_large_clusters = value != 0
            }
            _ => return Err(Code::INVALID_VALUE),
        }
        Ok(())
    }

    /// How many blocks fit on one multiprocessor.
    pub fn occupancy(
        &mut self,
        handle: Handle,
        threads: i32,
        dynamic_shared: usize,
    ) -> Result<i32> {
        let limits = self.vendor.limits();
        let Function { kernel, max_dynamic_shared, .. } = self.function(handle)?;
        require(threads > 0, Code::INVALID_VALUE)?;
        if threads as u32 > kernel.max_threads || dynamic_shared > *max_dynamic_shared as usize {
            return Ok(0);
        }
        let threads = (threads as u32).next_multiple_of(limits.warp);
        let shared = kernel.shared.saturating_add(dynamic_shared as u32 + limits.shared_reserved);
        let blocks = BLOCKS_PER_CORE
            .min(THREADS_PER_CORE / threads)
            .min(
                limits.registers_per_core
                    / threads
                    / kernel.registers.clamp(1, 512).next_multiple_of(8),
            )
            .min(limits.shared_per_core / shared.max(1));
        Ok(blocks as i32)
    }
}
