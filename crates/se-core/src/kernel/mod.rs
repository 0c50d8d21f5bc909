//! Loaded kernels.

pub(crate) mod args;
pub(crate) mod cell;
mod check;
mod hint;
pub(crate) mod signature;
pub(crate) mod spec;

use std::fmt;
use std::marker::PhantomData;
use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use self::spec::{Entry, Packing};
use crate::backend::{Device, Function};
use crate::module::Loaded;
use crate::track::reclaim::Reclaimer;
use crate::track::usage::Usage;
use crate::{
    Args, Argument, Dim3, Error, Executor, KernelSpec, Module, ModuleSpec, Result, Signature,
    ensure, error,
};

const MAX_ALIGNMENT: usize = 4096;

/// What a kernel's code says of itself. `None` marks what it does not say.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct KernelInfo {
    /// Registers per thread.
    pub registers: Option<usize>,
    /// Shared memory per group that the code allocates itself.
    pub static_shared_bytes: usize,
    /// Private memory per thread, such as spilled registers.
    pub local_bytes: usize,
    /// The most threads in a group, where that is not just the device's limit.
    pub max_threads_per_block: Option<usize>,
    /// The only block that it can be launched with.
    pub required_block: Option<Dim3>,
    /// The size of each parameter.
    pub parameter_bytes: Option<Vec<usize>>,
}

/// A loaded kernel, launched with a dynamic argument list. Clones are the same kernel.
///
/// Dropping it never waits: its code stays loaded until every launch is done.
///
/// ```
/// use se_core::host::{CallFrame, HostFunction, KernelStatus};
/// use se_core::{Args, KernelSpec};
///
/// unsafe extern "C" fn nothing(_: *const CallFrame) -> KernelStatus {
///     std::ptr::null()
/// }
///
/// let executor = se_platform::by_name("host")?.executor(0)?;
/// let spec = KernelSpec::host(HostFunction::new("nothing", nothing)).arity(1);
/// // SAFETY: the kernel does nothing.
/// unsafe {
///     let kernel = executor.load_dynamic_kernel(&spec)?;
///     executor.stream()?.launch_dynamic(&kernel, 8, Args::new().scalar(1.5f32))?;
/// }
/// # Ok::<(), se_core::Error>(())
/// ```
#[derive(Clone)]
pub struct Kernel(Arc<Inner>, Executor);

struct Inner {
    usage: Usage,
    code: Arc<Code>,
    reclaimer: Arc<Reclaimer>,
    name: String,
    arity: usize,
    alignment: usize,
    shared_bytes: usize,
    info: KernelInfo,
    packing: Option<Arc<Packing>>,
    /// Whether a launch has been considered for the hint on registers.
    advised: AtomicBool,
}

/// What unfinished launches need. The function is dropped before its module.
pub(crate) struct Code {
    pub function: Box<dyn Function>,
    _module: Option<Arc<Loaded>>,
}

impl Executor {
    /// Loads a kernel whose signature is known at compile time.
    ///
    /// # Safety
    ///
    /// The code is trusted, as for [`load_module`](Self::load_module).
    pub unsafe fn load_kernel<S: Signature>(&self, spec: &KernelSpec) -> Result<TypedKernel<S>> {
        let arity = spec.arity.unwrap_or(S::BYTES.len());
        // SAFETY: the caller's promise.
        unsafe { self.load_dynamic_kernel(&spec.clone().arity(arity)) }?.typed()
    }

    /// Loads a kernel whose arguments are put together at run time.
    ///
    /// # Safety
    ///
    /// The code is trusted, as for [`load_module`](Self::load_module).
    pub unsafe fn load_dynamic_kernel(&self, spec: &KernelSpec) -> Result<Kernel> {
        let name = &spec.options.name;
        let in_module = |module: &Module, symbol| {
            ensure!(
                module.executor() == self,
                InvalidArgument,
                "{module:?} belongs to another executor"
            );
            let function = module.code.function(symbol, &spec.options);
            let function = function.map_err(|error| error.context(&module.loaded))?;
            Ok::<_, Error>(Code { function, _module: Some(module.loaded.clone()) })
        };
        let code = match &spec.entry {
            // SAFETY: the caller's promise.
            Entry::Code(code, symbol) => in_module(&unsafe { self.load_module(code) }?, symbol)?,
            Entry::Loaded(module, symbol) => in_module(module, symbol)?,
            Entry::Host(function) => {
                let host = self.device().host_kernels();
                let host = host.ok_or_else(|| {
                    error!(Unsupported, "{self} cannot run the host kernel `{name}`")
                })?;
                Code { function: host.load(function.configured(&spec.options)), _module: None }
            }
        };
        self.kernel_of(code, spec)
    }

    /// Makes a kernel of a function that a back end builds for its own device, such as a call into a
    /// vendor's library.
    ///
    /// # Safety
    ///
    /// The device that `build` is given can launch the function.
    pub unsafe fn wrap_function(
        &self,
        name: &str,
        arity: usize,
        build: impl FnOnce(&dyn Device) -> Result<Box<dyn Function>>,
    ) -> Result<Kernel> {
        let code = Code { function: build(self.device())?, _module: None };
        self.kernel_of(code, &KernelSpec::new(ModuleSpec::bytes([]), name).arity(arity))
    }

    /// Applies all of `spec` but its entry.
    fn kernel_of(&self, code: Code, spec: &KernelSpec) -> Result<Kernel> {
        let (name, info) = (&spec.options.name, code.function.info());
        let declared =
            info.parameter_bytes.as_ref().filter(|_| spec.packing.is_none()).map(Vec::len);
        let arity = spec.arity.or(declared).ok_or_else(|| {
            error!(
                InvalidArgument,
                "kernel `{name}` does not declare its parameters: set `KernelSpec::arity`"
            )
        })?;
        if let Some(declared) = declared {
            ensure!(
                declared == arity,
                InvalidArgument,
                "kernel `{name}` has {declared} parameters, not {arity}"
            );
        }
        let alignment =
            spec.alignment.unwrap_or(if self.description().memory_is_host { 64 } else { 1 });
        ensure!(
            alignment.is_power_of_two() && alignment <= MAX_ALIGNMENT,
            InvalidArgument,
            "the alignment {alignment} of kernel `{name}` is not a power of two up to {MAX_ALIGNMENT}"
        );
        Ok(Kernel(
            Arc::new(Inner {
                usage: Usage::new(self.0.id),
                code: Arc::new(code),
                reclaimer: self.0.reclaimer.clone(),
                name: name.clone(),
                shared_bytes: spec.shared_bytes,
                packing: spec.packing.clone(),
                advised: AtomicBool::new(false),
                arity,
                alignment,
                info,
            }),
            self.clone(),
        ))
    }
}

impl Kernel {
    /// The name that errors give it.
    #[inline]
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// How many arguments a launch passes.
    #[inline]
    pub fn arity(&self) -> usize {
        self.0.arity
    }

    /// The alignment that its buffers must have.
    #[inline]
    pub fn alignment(&self) -> usize {
        self.0.alignment
    }

    /// The dynamic shared memory of launches that name none.
    #[inline]
    pub fn dynamic_shared_bytes(&self) -> usize {
        self.0.shared_bytes
    }

    /// Its registers, shared memory and limits.
    #[inline]
    pub fn info(&self) -> &KernelInfo {
        &self.0.info
    }

    /// The executor that it belongs to.
    #[inline]
    pub fn executor(&self) -> &Executor {
        &self.1
    }

    /// How many groups of this size, with this much dynamic shared memory, fit on one core at once.
    pub fn occupancy(&self, block: impl Into<Dim3>, shared_bytes: usize) -> Result<usize> {
        let threads =
            self.check_block(block.into(), shared_bytes).map_err(|error| self.refuse(&error))?;
        self.function().occupancy(threads, shared_bytes)
    }

    /// This kernel with a signature, which must agree with its arity and any declared sizes.
    pub fn typed<S: Signature>(self) -> Result<TypedKernel<S>> {
        let (name, arity, given) = (self.name(), self.arity(), S::BYTES.len());
        ensure!(
            arity == given,
            InvalidArgument,
            "kernel `{name}` has {arity} parameters, not {given}"
        );
        if self.packing().is_none() {
            self.check_sizes(S::BYTES.iter().copied()).map_err(|error| self.refuse(&error))?;
        }
        Ok(TypedKernel { kernel: self, signature: PhantomData })
    }

    #[inline]
    pub(crate) fn usage(&self) -> &Usage {
        &self.0.usage
    }

    #[inline]
    pub(crate) fn function(&self) -> &dyn Function {
        &*self.0.code.function
    }

    #[inline]
    pub(crate) fn packing(&self) -> Option<&Packing> {
        self.0.packing.as_deref()
    }

    /// Turns a launch's arguments into those that the code takes, if it has a packing function.
    pub(crate) fn pack<'a>(&self, args: &[Argument<'a>], packed: &mut Args<'a>) -> Result<()> {
        self.packing()
            .map_or(Ok(()), |pack| pack(args, packed))
            .map_err(|error| self.refuse(&error))
    }

    pub(crate) fn code(&self) -> &Arc<Code> {
        &self.0.code
    }

    pub(crate) fn refuse(&self, error: &Error) -> Error {
        error.context(format_args!("kernel `{}`", self.name()))
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        self.reclaimer.retire(self.usage.pending(), Box::new(self.code.clone()));
    }
}

impl fmt::Debug for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Kernel(`{}` on {})", self.name(), self.executor())
    }
}

/// A [`Kernel`] whose launches are checked against the [`Signature`] `S` at compile time.
///
/// ```no_run
/// use se_core::{In, InOut, KernelSpec, LaunchDims, ModuleSpec, TypedKernel};
///
/// # let executor = se_platform::best()?.executor(0)?;
/// # let stream = executor.stream()?;
/// let spec = KernelSpec::new(ModuleSpec::file("saxpy.ptx"), "saxpy");
/// let (x, mut y) = (stream.zeros(1024)?, stream.zeros(1024)?);
/// // SAFETY: the code is ours, and each thread touches one element of `x` and `y`.
/// unsafe {
///     let saxpy: TypedKernel<(f32, In<f32>, InOut<f32>)> = executor.load_kernel(&spec)?;
///     stream.launch(&saxpy, LaunchDims::new(4).block(256), (2.0, &x, &mut y))?;
/// }
/// # Ok::<(), se_core::Error>(())
/// ```
pub struct TypedKernel<S> {
    kernel: Kernel,
    signature: PhantomData<fn(S) -> S>,
}

impl<S> Deref for TypedKernel<S> {
    type Target = Kernel;

    #[inline]
    fn deref(&self) -> &Kernel {
        &self.kernel
    }
}

impl<S> Clone for TypedKernel<S> {
    fn clone(&self) -> Self {
        Self { kernel: self.kernel.clone(), signature: PhantomData }
    }
}

impl<S> fmt::Debug for TypedKernel<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.kernel.fmt(f)
    }
}
