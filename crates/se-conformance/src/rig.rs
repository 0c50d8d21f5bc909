//! What each test is given: an executor of its own, with the test kernels loaded.

use std::sync::{Arc, OnceLock};

use anyhow::anyhow;
use se_core::{
    Arg, Buffer, Executor, ExecutorOptions, In, InOut, KernelSpec, LaunchDims, Module, ModuleSpec,
    Out, Platform, Result, Signature, Sink, Stream, TypedKernel, View, ViewMut,
};

use crate::support::{Hold, Outcome};
use crate::{Harness, KERNELS};

/// A harness, and what all of its tests share.
pub(crate) struct Subject {
    pub harness: Box<dyn Harness>,
    images: [OnceLock<Outcome<Arc<[u8]>>>; 2],
    /// Keeps the driver's context from being torn down and set up between tests.
    anchor: OnceLock<Result<Executor>>,
}

impl Subject {
    pub fn new(harness: Box<dyn Harness>) -> Self {
        Self { harness, images: Default::default(), anchor: OnceLock::new() }
    }

    fn image(&self, version: usize) -> Outcome<Arc<[u8]>> {
        let image = self.images[version - 1].get_or_init(|| {
            let source = format!("#define VERSION {version}\n{KERNELS}");
            Ok(self.harness.compile(&source, &self.harness.platform().describe(0)?)?.into())
        });
        image.as_ref().cloned().map_err(|error| anyhow!("cannot compile the kernels: {error:#}"))
    }
}

pub(crate) struct Rig {
    pub executor: Executor,
    /// Version 1 of the kernels.
    pub module: Module,
    subject: Arc<Subject>,
    advance: TypedKernel<(u32, u32, InOut<u32>)>,
    blend: TypedKernel<(u32, u32, In<u32>, InOut<u32>)>,
}

impl Rig {
    pub fn new(subject: Arc<Subject>) -> Outcome<Self> {
        let (platform, options) = (subject.harness.platform(), subject.harness.options());
        subject.anchor.get_or_init(|| platform.private_executor(0, &options));
        Self::load_on(platform.private_executor(0, &options)?, subject, 1)
    }

    fn load_on(executor: Executor, subject: Arc<Subject>, version: usize) -> Outcome<Self> {
        let module = load(&executor, &ModuleSpec::bytes(subject.image(version)?))?;
        let spec = |symbol| KernelSpec::in_module(&module, symbol).alignment(4);
        let (advance, blend) =
            (typed(&executor, &spec("advance"))?, typed(&executor, &spec("blend"))?);
        Ok(Self { executor, module, subject, advance, blend })
    }

    /// A rig on a new executor.
    pub fn open(&self, ordinal: usize, options: &ExecutorOptions) -> Outcome<Self> {
        Self::load_on(self.platform().private_executor(ordinal, options)?, self.subject.clone(), 1)
    }

    /// A rig on a new executor like this one.
    pub fn sibling(&self, ordinal: usize) -> Outcome<Self> {
        self.open(ordinal, &self.harness().options())
    }

    /// A rig on this executor whose kernels are version 2, in a module that this one does not hold.
    pub fn with_other_module(&self) -> Outcome<Self> {
        Self::load_on(self.executor.clone(), self.subject.clone(), 2)
    }

    pub fn harness(&self) -> &dyn Harness {
        &*self.subject.harness
    }

    pub fn platform(&self) -> Platform {
        self.harness().platform()
    }

    /// The compiled kernels, in version 1 or 2.
    pub fn image(&self, version: usize) -> Outcome<Arc<[u8]>> {
        self.subject.image(version)
    }

    pub fn streams<const N: usize>(&self) -> Result<[Stream; N]> {
        let streams = (0..N).map(|_| self.executor.stream()).collect::<Result<Vec<_>>>()?;
        Ok(streams.try_into().expect("there are N"))
    }

    pub fn spec(&self, symbol: &str) -> KernelSpec {
        KernelSpec::in_module(&self.module, symbol)
    }

    pub fn kernel<S: Signature>(&self, symbol: &str) -> Result<TypedKernel<S>> {
        typed(&self.executor, &self.spec(symbol))
    }

    /// Enqueues [`advanced`] on each element.
    pub fn advance<'a>(
        &self,
        sink: &Sink,
        salt: u32,
        y: impl Into<ViewMut<'a, u32>>,
    ) -> Result<()> {
        let y = y.into();
        // SAFETY: the kernel touches as many elements as it is told, each from one thread.
        unsafe { sink.launch(&self.advance, self.dims(y.len()), (salt, y.len() as u32, y)) }
    }

    /// Enqueues `y = advanced(y, x + salt)` on each element.
    pub fn blend<'a>(
        &self,
        sink: &Sink,
        salt: impl Arg<'a, u32>,
        x: impl Into<View<'a, u32>>,
        y: impl Into<ViewMut<'a, u32>>,
    ) -> Result<()> {
        let (x, y) = (x.into(), y.into());
        assert_eq!(x.len(), y.len());
        // SAFETY: as in `advance`.
        unsafe { sink.launch(&self.blend, self.dims(y.len()), (salt, y.len() as u32, x, y)) }
    }

    /// A few groups of a few threads, for kernels that stride over `len` elements.
    fn dims(&self, len: usize) -> LaunchDims {
        let threads = self.executor.description().limits.threads_per_block.min(8);
        LaunchDims::new(len.div_ceil(32).min(16)).block(threads)
    }

    /// The `VERSION` that a module was compiled with.
    pub fn version_of(&self, code: ModuleSpec) -> Result<u32> {
        let version = typed::<(Out<u32>,)>(&self.executor, &KernelSpec::new(code, "version"))?;
        let stream = self.executor.stream()?;
        let mut out = stream.zeros(1)?;
        // SAFETY: one thread writes one element.
        unsafe { stream.launch(&version, 1, (&mut out,))? };
        Ok(stream.download(&out)?[0])
    }

    /// A buffer whose last write is skipped, by a stream that has failed or is about to.
    pub fn poisoned(&self, len: usize) -> Result<Buffer<u32>> {
        let (stream, mut buffer) = (self.executor.stream()?, self.executor.zeros(len)?);
        let hold = Hold::on(&stream)?;
        stream.fill(&mut buffer, 1)?;
        hold.fail();
        Ok(buffer)
    }
}

pub(crate) fn load(executor: &Executor, code: &ModuleSpec) -> Result<Module> {
    // SAFETY: tests load only the suite's kernels, which run nothing when loaded, or damaged copies.
    unsafe { executor.load_module(code) }
}

pub(crate) fn typed<S: Signature>(
    executor: &Executor,
    spec: &KernelSpec,
) -> Result<TypedKernel<S>> {
    // SAFETY: as in `load`.
    unsafe { executor.load_kernel(spec) }
}

/// What the kernel `advance` makes of a value.
pub(crate) fn advanced(value: u32, salt: u32) -> u32 {
    value.wrapping_mul(31).wrapping_add(salt)
}

/// `0, 1, 2, ...`
pub(crate) fn iota(len: usize) -> Vec<u32> {
    (0..len as u32).collect()
}
