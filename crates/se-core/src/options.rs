//! How an executor is set up.

use std::sync::Arc;

use rayon_core::ThreadPool;

use crate::{Executor, Result, ensure};

/// Settings for [`Platform::executor_with`](crate::Platform::executor_with).
///
/// ```
/// use se_core::ExecutorOptions;
///
/// let options = ExecutorOptions::new().threads(4).memory_limit(1 << 30);
/// let executor = se_platform::by_name("host")?.executor_with(0, &options)?;
/// assert_eq!(executor.pool_stats().limit, 1 << 30);
/// # Ok::<(), se_core::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ExecutorOptions {
    /// Compute threads on the host. The default is one for each core.
    pub threads: Option<usize>,
    /// A rayon pool to compute on, in place of the executor's own.
    pub thread_pool: Option<Arc<ThreadPool>>,
    /// The most device memory that the pool holds, in use or cached. The default is all of it.
    pub memory_limit: Option<usize>,
    /// Whether it starts in checked mode. The default is on if `SE_CHECK` is 1.
    pub checked: Option<bool>,
    /// The math libraries' providers, by name. The default for each is the best that opens.
    #[cfg(feature = "library")]
    pub(crate) providers: std::collections::BTreeMap<crate::library::Library, String>,
}

impl ExecutorOptions {
    const MAX_THREADS: usize = 4096;

    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the number of compute threads, from 1 to 4,096.
    #[must_use]
    pub fn threads(self, threads: usize) -> Self {
        Self { threads: Some(threads), thread_pool: None, ..self }
    }

    /// Computes on the caller's rayon pool.
    #[must_use]
    pub fn thread_pool(self, pool: Arc<ThreadPool>) -> Self {
        Self { threads: None, thread_pool: Some(pool), ..self }
    }

    /// Limits device memory, in bytes.
    #[must_use]
    pub fn memory_limit(self, bytes: usize) -> Self {
        Self { memory_limit: Some(bytes), ..self }
    }

    /// Turns checked mode on or off, whatever `SE_CHECK` says. It puts guard zones around buffers, poisons
    /// uninitialised memory, and fails the stream of a kernel that writes just outside an argument or
    /// into a read-only one. Each launch then waits for the device, and copies what it reads.
    ///
    /// ```
    /// let options = se_core::ExecutorOptions::new().checked(true);
    /// let executor = se_platform::best()?.executor_with(0, &options)?;
    /// // SAFETY: checked mode initialises it.
    /// let forgotten = unsafe { executor.uninit::<f32>(1)? };
    /// assert!(executor.download(&forgotten)?[0].is_nan());
    /// # Ok::<(), se_core::Error>(())
    /// ```
    #[must_use]
    pub fn checked(self, checked: bool) -> Self {
        Self { checked: Some(checked), ..self }
    }

    pub(crate) fn validate(&self) -> Result<()> {
        let (threads, max) = (self.threads.unwrap_or(1), Self::MAX_THREADS);
        ensure!(
            (1..=max).contains(&threads),
            InvalidArgument,
            "{threads} threads is not from 1 to {max}"
        );
        Ok(())
    }

    /// Refuses any option set here that `executor` has otherwise.
    pub(crate) fn check_agrees_with(&self, executor: &Executor) -> Result<()> {
        let (open, checked) = (executor.options(), executor.is_checked());
        ensure!(
            self.checked != Some(!checked),
            FailedPrecondition,
            "the executor is already open with checked = {checked}, not {}",
            !checked
        );
        let pool =
            |options: &Self| options.thread_pool.as_ref().map(|pool| Arc::as_ptr(pool).addr());
        ensure!(
            pool(self).is_none() || pool(self) == pool(open),
            FailedPrecondition,
            "the executor is already open on another thread pool"
        );
        #[cfg(feature = "library")]
        self.check_providers_agree_with(open)?;
        for (name, asked, has) in [
            ("threads", self.threads, open.threads),
            ("memory_limit", self.memory_limit, open.memory_limit),
        ] {
            let Some(asked) = asked else { continue };
            ensure!(
                has == Some(asked),
                FailedPrecondition,
                "the executor is already open with {name} = {}, not {asked}",
                has.map_or("its default".into(), |value| value.to_string())
            );
        }
        Ok(())
    }
}
