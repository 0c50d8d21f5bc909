//! Objects of a vendor's library that routines share.

use std::fmt;
use std::ops::DerefMut;
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};
use se_core::{Executor, Result};

use super::gpu::Gpu;
use super::routine::{Call, gpu_of};

/// A library's handle or plan, which is only ever made, used and dropped with its context bound, and
/// by one thread at a time. It is dropped off the caller's path, since that can wait for the device.
///
/// ```no_run
/// # fn count(executor: &se_core::Executor) -> se_core::Result<()> {
/// let calls = se_gpu::routine::Resource::new(executor, || Ok(0))?;
/// se_gpu::routine::load(executor, "count", 0, move |call| Ok(*calls.lock(call) += 1))?;
/// # Ok(())
/// # }
/// ```
pub struct Resource<T: Send + 'static> {
    gpu: Arc<Gpu>,
    /// Only `drop` takes it.
    value: Mutex<Option<T>>,
}

impl<T: Send + 'static> Resource<T> {
    /// Makes one on an executor of a [`GpuBackend`](crate::GpuBackend).
    pub fn new(executor: &Executor, make: impl FnOnce() -> Result<T>) -> Result<Self> {
        let gpu = gpu_of(executor)?.clone();
        let value = Mutex::new(Some(gpu.call(|_| make())?));
        Ok(Self { gpu, value })
    }

    /// Uses it from outside a routine.
    pub fn with<R>(&self, calls: impl FnOnce(&mut T) -> Result<R>) -> Result<R> {
        self.gpu.call(|_| calls(&mut self.value()))
    }

    /// Uses it in a routine of the same executor, whose context is bound already.
    pub fn lock(&self, _call: &Call<'_>) -> impl DerefMut<Target = T> + use<'_, T> {
        self.value()
    }

    fn value(&self) -> impl DerefMut<Target = T> {
        MutexGuard::map(self.value.lock(), |value| value.as_mut().expect("it is not yet dropped"))
    }
}

impl<T: Send + 'static> Drop for Resource<T> {
    fn drop(&mut self) {
        let value = self.value.get_mut().take();
        self.gpu.releaser.release(move |_| drop(value));
    }
}

impl<T: Send + 'static> fmt::Debug for Resource<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Resource").finish_non_exhaustive()
    }
}
