//! A back end's side of modules and kernels.

use std::any::Any;
use std::path::Path;

use crate::{CachePreference, DeviceAddress, KernelInfo, Result};

/// Code to load.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Image<'a> {
    /// The contents, unchecked: they may be cut short or meant for another platform.
    pub bytes: &'a [u8],
    /// The file that they were read from, if any.
    pub path: Option<&'a Path>,
    /// The compiler's options if the contents are source text, else `None`.
    pub compile: Option<&'a [String]>,
}

/// Loaded code. It is dropped after its functions, and should not wait for the device then.
pub trait LoadedModule: Send + Sync {
    /// Resolves a kernel.
    fn function(&self, symbol: &str, options: &KernelOptions) -> Result<Box<dyn Function>>;

    /// Finds a global variable in device memory.
    fn global(&self, symbol: &str) -> Result<DeviceAddress>;
}

/// What a [`KernelSpec`](crate::KernelSpec) asks of a back end.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct KernelOptions {
    /// The name to use in errors.
    pub name: String,
    /// Whether a host kernel runs with denormals flushed to zero.
    pub flush_denormals: bool,
    /// A hint on dividing a core's memory between cache and shared memory.
    pub cache: CachePreference,
}

/// A kernel that its device can launch.
pub trait Function: Any + Send + Sync {
    /// What the code says of itself.
    fn info(&self) -> KernelInfo;

    /// How many groups of this size fit on one core at once.
    fn occupancy(&self, threads: usize, shared_bytes: usize) -> Result<usize>;
}
