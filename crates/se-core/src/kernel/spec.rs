//! What to load as a kernel, and what it expects.

use std::fmt;
use std::sync::Arc;

use crate::backend::KernelOptions;
use crate::host::HostFunction;
use crate::{Args, Argument, Module, ModuleSpec, Result};

/// How a GPU core should divide its memory between cache and shared memory. It is a hint, and means
/// nothing on other devices.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum CachePreference {
    /// Leave it to the driver.
    #[default]
    None,
    /// More shared memory.
    Shared,
    /// More cache.
    L1,
    /// The same of each.
    Equal,
    /// This percentage of the most shared memory that a core can have.
    SharedPercent(u8),
}

pub(crate) type Packing =
    dyn for<'a> Fn(&[Argument<'a>], &mut Args<'a>) -> Result<()> + Send + Sync;

#[derive(Clone, Debug)]
pub(crate) enum Entry {
    Code(ModuleSpec, String),
    Loaded(Module, String),
    Host(HostFunction),
}

/// A foreign kernel to load.
///
/// ```
/// use se_core::{KernelSpec, ModuleSpec};
///
/// let spec = KernelSpec::new(ModuleSpec::file("fusion.so"), "add-fusion").arity(3).flush_denormals(true);
/// ```
#[derive(Clone)]
pub struct KernelSpec {
    pub(crate) entry: Entry,
    pub(crate) options: KernelOptions,
    pub(crate) arity: Option<usize>,
    pub(crate) alignment: Option<usize>,
    pub(crate) shared_bytes: usize,
    pub(crate) packing: Option<Arc<Packing>>,
}

impl KernelSpec {
    fn with_entry(entry: Entry, name: &str) -> Self {
        let options = KernelOptions { name: name.into(), ..KernelOptions::default() };
        Self { entry, options, arity: None, alignment: None, shared_bytes: 0, packing: None }
    }

    /// The kernel `symbol` of some code, which is loaded with it.
    pub fn new(code: ModuleSpec, symbol: &str) -> Self {
        Self::with_entry(Entry::Code(code, symbol.into()), symbol)
    }

    /// The kernel `symbol` of a loaded module.
    pub fn in_module(module: &Module, symbol: &str) -> Self {
        Self::with_entry(Entry::Loaded(module.clone(), symbol.into()), symbol)
    }

    /// A function of this process, for the host.
    pub fn host(function: HostFunction) -> Self {
        let spec = Self::with_entry(Entry::Host(function.clone()), function.name());
        spec.flush_denormals(function.flushes_denormals())
    }

    /// Sets the name that errors give it, in place of its symbol.
    #[must_use]
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.options.name = name.into();
        self
    }

    /// Sets how many arguments a launch passes. An untyped kernel needs this unless its code declares
    /// its parameters, as GPU code does.
    #[must_use]
    pub fn arity(self, arity: usize) -> Self {
        Self { arity: Some(arity), ..self }
    }

    /// Sets the alignment that the kernel assumes of its buffers: a power of two up to 4,096. The
    /// default is 64 bytes on the host, as XLA's kernels assume, and that of the elements on a GPU.
    #[must_use]
    pub fn alignment(self, bytes: usize) -> Self {
        Self { alignment: Some(bytes), ..self }
    }

    /// Sets the dynamic shared memory of launches that name none.
    #[must_use]
    pub fn shared_bytes(self, bytes: usize) -> Self {
        Self { shared_bytes: bytes, ..self }
    }

    /// Runs a host kernel with denormals flushed to zero, as XLA's expect. It is off by default, and
    /// the kernel must not be Rust code. On a GPU this is the compiler's business, and is refused.
    #[must_use]
    pub fn flush_denormals(mut self, flush: bool) -> Self {
        self.options.flush_denormals = flush;
        self
    }

    /// Sets the hint on cache and shared memory.
    #[must_use]
    pub fn cache(mut self, preference: CachePreference) -> Self {
        self.options.cache = preference;
        self
    }

    /// Has `pack` turn each launch's arguments into those that the code takes, as for a kernel whose
    /// one parameter is a struct of pointers and sizes. The launch's own arguments are the ones
    /// counted, checked and tracked.
    ///
    /// ```
    /// # use se_core::{KernelSpec, ModuleSpec};
    /// let spec = KernelSpec::new(ModuleSpec::file("gemm.cubin"), "gemm").packing(|args, packed| {
    ///     let ranges = args.iter().filter_map(|arg| arg.address());
    ///     let words: Vec<usize> = ranges.flat_map(|range| [range.start, range.bytes]).collect();
    ///     packed.scalar_bytes(bytemuck::cast_slice(&words));
    ///     Ok(())
    /// });
    /// ```
    #[must_use]
    pub fn packing(
        self,
        pack: impl for<'a> Fn(&[Argument<'a>], &mut Args<'a>) -> Result<()> + Send + Sync + 'static,
    ) -> Self {
        Self { packing: Some(Arc::new(pack)), ..self }
    }
}

impl fmt::Debug for KernelSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KernelSpec")
            .field("entry", &self.entry)
            .field("options", &self.options)
            .finish_non_exhaustive()
    }
}
