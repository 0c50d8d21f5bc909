//! Kernels that do not keep their executor open.

use std::fmt;
use std::sync::{Arc, OnceLock};

use super::{Inner, Kernel};
use crate::{Executor, Result};

/// A [`Kernel`] that is loaded on first use and does not keep its executor open, so that the
/// executor's own [`state`](Executor::state) or a library's provider can hold it.
///
/// ```
/// use se_core::host::{CallFrame, HostFunction, KernelStatus};
/// use se_core::{KernelCell, KernelSpec};
///
/// unsafe extern "C" fn nothing(_: *const CallFrame) -> KernelStatus {
///     std::ptr::null()
/// }
///
/// let executor = se_platform::by_name("host")?.executor(0)?;
/// let spec = KernelSpec::host(HostFunction::new("nothing", nothing)).arity(0);
/// // SAFETY: the kernel does nothing.
/// let load = || unsafe { executor.load_dynamic_kernel(&spec) };
/// assert_eq!(executor.state::<KernelCell>().get_or_load(&executor, load)?.name(), "nothing");
/// # Ok::<(), se_core::Error>(())
/// ```
#[derive(Default)]
pub struct KernelCell(OnceLock<Arc<Inner>>);

impl KernelCell {
    /// The kernel, which must be of `executor`. A failed `load` is tried again by the next call, and
    /// of two that race the first is kept.
    #[inline]
    pub fn get_or_load(
        &self,
        executor: &Executor,
        load: impl FnOnce() -> Result<Kernel>,
    ) -> Result<Kernel> {
        let inner = match self.0.get() {
            Some(inner) => inner,
            None => {
                let loaded = load()?;
                self.0.get_or_init(|| loaded.0.clone())
            }
        };
        executor.check_owns(Some(&inner.usage), "the cell's kernel")?;
        Ok(Kernel(inner.clone(), executor.clone()))
    }
}

impl fmt::Debug for KernelCell {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("KernelCell").field(&self.0.get().map(|inner| &inner.name)).finish()
    }
}
