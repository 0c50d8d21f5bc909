//! From nests to loaded kernels. All that depends on the device is in this module.

mod gpu;
#[cfg(feature = "host")]
mod host;

use std::rc::Rc;

use se_core::library::Library;
use se_core::{Architecture, Executor, Kernel, KernelSpec, LaunchDims, Result, error};

use crate::nest::Nest;

/// What kernels assume of their arguments: enough for any element.
const ALIGNMENT: usize = 8;

/// What lowering needs to know about a device.
#[derive(Clone, Copy)]
pub struct Target {
    /// A reduction with fewer results than this would leave most of the device idle.
    pub threads: usize,
    /// Whether to spell out the functions that [`crate::approximate`] has.
    pub inlines_math: bool,
    pub has_blas: bool,
    pub has_dnn: bool,
}

impl Target {
    /// Opening a library can take long, so only those that the program could use are tried.
    pub fn new(executor: &Executor, uses: impl Fn(&str) -> bool) -> Self {
        let device = executor.description();
        let is_cpu = matches!(device.architecture, Architecture::Cpu { .. });
        let convolves = uses("convolution");
        Self {
            threads: if is_cpu { 0 } else { device.cores * gpu::BLOCK },
            inlines_math: is_cpu,
            has_blas: (convolves || uses("dot")) && executor.supports(Library::Blas),
            has_dnn: convolves && executor.supports(Library::Dnn),
        }
    }
}

/// A kernel for each nest, and how to launch it.
pub fn load(executor: &Executor, nests: &[Rc<Nest>]) -> Result<Vec<(Kernel, LaunchDims)>> {
    let specs = match &executor.description().architecture {
        _ if nests.is_empty() => Vec::new(),
        #[cfg(feature = "host")]
        Architecture::Cpu { .. } => host::compile(nests)?,
        Architecture::Cuda { .. } | Architecture::Rocm { .. } => gpu::compile(executor, nests)?,
        other => return Err(error!(Unsupported, "there is no code generator for {other}")),
    };
    let load = |(nest, (spec, dims)): (&Rc<Nest>, (KernelSpec, _))| {
        let spec = spec.arity(nest.arguments.len()).alignment(ALIGNMENT);
        // SAFETY: the code is what the emitters made of the nest.
        Ok((unsafe { executor.load_dynamic_kernel(&spec)? }, dims))
    };
    nests.iter().zip(specs).map(load).collect()
}
