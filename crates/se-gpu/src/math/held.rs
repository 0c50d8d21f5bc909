//! Kernels that a provider keeps.

use se_core::{Args, Kernel, KernelCell, LaunchDims, Result, Sink};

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
