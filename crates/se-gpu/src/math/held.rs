//! Kernels that a provider keeps.

use se_core::{
    Args, Executor, Kernel, KernelCell, KernelSpec, LaunchDims, ModuleSpec, Result, Sink,
};

/// The block of a kernel that treats elements alike. Its source has the same bound.
pub(super) const THREADS: usize = 256;
/// Enough to fill any device many times over. Our kernels loop over the rest.
pub(super) const MAX_BLOCKS: usize = 1 << 16;

/// A loaded kernel that does not keep its executor open, as a provider's must not.
///
/// ```no_run
/// # fn run(stream: &se_core::Stream) -> se_core::Result<()> {
/// let nothing = se_gpu::routine::load(stream.executor(), "nothing", 0, |_| Ok(()))?;
/// let held = se_gpu::math::Held::new(nothing)?;
/// // SAFETY: it does nothing.
/// unsafe { held.launch(stream, 1, &se_core::Args::new()) }
/// # }
/// ```
#[derive(Debug)]
pub struct Held(KernelCell);

impl Held {
    /// Keeps `kernel`.
    pub fn new(kernel: Kernel) -> Result<Self> {
        let (cell, executor) = (KernelCell::default(), kernel.executor().clone());
        cell.get_or_load(&executor, || Ok(kernel))?;
        Ok(Self(cell))
    }

    /// Loads some kernels of one module.
    ///
    /// # Safety
    ///
    /// The code is trusted.
    pub unsafe fn load<const N: usize>(
        executor: &Executor,
        code: &ModuleSpec,
        symbols: [&str; N],
    ) -> Result<[Self; N]> {
        // SAFETY: the caller's promise.
        let module = unsafe { executor.load_module(code) }?;
        // SAFETY: likewise.
        let load = |symbol| unsafe {
            executor.load_dynamic_kernel(&KernelSpec::in_module(&module, symbol))
        };
        let all: Result<Vec<_>> =
            symbols.into_iter().map(|it| load(it).and_then(Self::new)).collect();
        Ok(all?.try_into().expect("there is a kernel for each symbol"))
    }

    /// Launches a kernel whose threads step through `items` by the size of the grid.
    ///
    /// # Safety
    ///
    /// As for [`Sink::launch_dynamic`].
    pub(crate) unsafe fn launch_over(
        &self,
        sink: &Sink,
        items: usize,
        args: &Args<'_>,
    ) -> Result<()> {
        let dims = LaunchDims::new(items.div_ceil(THREADS).min(MAX_BLOCKS)).block(THREADS);
        // SAFETY: the caller's promise.
        unsafe { self.launch(sink, dims, args) }
    }

    /// Launches it.
    ///
    /// # Safety
    ///
    /// As for [`Sink::launch_dynamic`].
    pub unsafe fn launch(
        &self,
        sink: &Sink,
        dims: impl Into<LaunchDims>,
        args: &Args<'_>,
    ) -> Result<()> {
        let kernel = self.0.get_or_load(sink.executor(), || unreachable!("`new` filled it"))?;
        // SAFETY: the caller's promise.
        unsafe { sink.launch_dynamic(&kernel, dims, args) }
    }
}
