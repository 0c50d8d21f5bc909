//! Platforms, and the registry that back ends join.

use std::fmt;
use std::sync::Weak;

use parking_lot::Mutex;

use crate::backend::Backend;
use crate::executor::Shared;
use crate::{DeviceDescription, Executor, ExecutorOptions, Result, Trace, ensure};

/// The identity of a platform. Anyone can make a new one.
///
/// ```
/// use se_core::PlatformId;
///
/// const TPU: PlatformId = PlatformId::new("tpu");
/// assert_ne!(TPU, PlatformId::HOST);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct PlatformId(&'static str);

impl PlatformId {
    /// The CPU.
    pub const HOST: Self = Self("host");
    /// NVIDIA GPUs.
    pub const CUDA: Self = Self("cuda");
    /// AMD GPUs.
    pub const ROCM: Self = Self("rocm");

    /// The ID with this name, by convention in lower case.
    pub const fn new(name: &'static str) -> Self {
        Self(name)
    }

    /// Its name.
    pub const fn name(self) -> &'static str {
        self.0
    }
}

impl fmt::Display for PlatformId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.0)
    }
}

/// A back end's entry in the registry. See [`register_backend!`](crate::register_backend).
pub struct Registration {
    id: PlatformId,
    rank: i32,
    backend: &'static dyn Backend,
    /// The shared executor of each ordinal, while any handle to it lives.
    open: Mutex<Vec<Weak<Shared>>>,
}

impl Registration {
    /// Among available platforms the highest `rank` is the best. The host has 0, and GPUs 100.
    pub const fn new(id: PlatformId, rank: i32, backend: &'static dyn Backend) -> Self {
        Self { id, rank, backend, open: Mutex::new(Vec::new()) }
    }
}

impl fmt::Debug for Registration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Registration").field(&self.id).finish()
    }
}

/// Adds a `static` [`Registration`] to the registry.
///
/// The linker drops what nothing refers to. So call this in the module that has the `static`, and have
/// programs refer to that at least once, if only through [`std::hint::black_box`].
#[macro_export]
macro_rules! register_backend {
    ($registration:path) => {
        $crate::internal::inventory::submit!($crate::Platform::new(&$registration));
    };
}

/// A kind of device, and the way to its executors.
///
/// ```
/// let platform = se_platform::by_name("host")?;
/// for ordinal in 0..platform.device_count()? {
///     println!("{}", platform.describe(ordinal)?.name);
/// }
/// assert_eq!(platform.executor(0)?, platform.executor(0)?);
/// # Ok::<(), se_core::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Platform(&'static Registration);

inventory::collect!(Platform);

impl Platform {
    /// The platform of a registration, whether or not it is in the registry.
    pub const fn new(registration: &'static Registration) -> Self {
        Self(registration)
    }

    /// Every platform in the registry, in no particular order.
    pub fn registered() -> impl Iterator<Item = Self> {
        inventory::iter::<Self>().copied()
    }

    /// Its ID.
    pub fn id(self) -> PlatformId {
        self.0.id
    }

    /// Its name, such as `cuda`.
    pub fn name(self) -> &'static str {
        self.0.id.name()
    }

    /// How much it is preferred: the higher the better.
    pub fn rank(self) -> i32 {
        self.0.rank
    }

    /// Counts its devices without opening one. An error says why the platform is unavailable.
    pub fn device_count(self) -> Result<usize> {
        self.0.backend.device_count()
    }

    /// Describes a device without opening it.
    pub fn describe(self, ordinal: usize) -> Result<DeviceDescription> {
        self.check_ordinal(ordinal)?;
        self.0.backend.describe(ordinal)
    }

    /// The device's shared executor, opened with default options if it is not open. It closes when
    /// the last handle to it, or to anything made from it, is dropped.
    pub fn executor(self, ordinal: usize) -> Result<Executor> {
        self.executor_with(ordinal, &ExecutorOptions::new())
    }

    /// The device's shared executor. If it is open, every option set here must agree with its own.
    pub fn executor_with(self, ordinal: usize, options: &ExecutorOptions) -> Result<Executor> {
        self.check_ordinal(ordinal)?;
        options.validate()?;
        let mut open = self.0.open.lock();
        if open.len() <= ordinal {
            open.resize(ordinal + 1, Weak::new());
        }
        if let Some(executor) = Executor::upgrade(&open[ordinal]) {
            drop(open);
            options.check_agrees_with(&executor)?;
            return Ok(executor);
        }
        let executor = self.private_executor(ordinal, options)?;
        open[ordinal] = executor.downgrade();
        Ok(executor)
    }

    /// A new executor that nobody else is given, with its own threads and memory pool. It suits a
    /// library that must not depend on how the rest of the process set up the shared one.
    pub fn private_executor(self, ordinal: usize, options: &ExecutorOptions) -> Result<Executor> {
        self.check_ordinal(ordinal)?;
        options.validate()?;
        #[cfg(feature = "library")]
        options.check_providers_exist(self.id())?;
        let checked = options.checked.map_or_else(crate::check::is_asked_for, Ok)?;
        let trace = Trace::of_process()?;
        let device = self.0.backend.open(ordinal, options)?;
        let executor = Executor::new(self, ordinal, options.clone(), device);
        executor.set_checked(checked);
        trace.inspect(|trace| trace.attach(&executor));
        tracing::debug!(checked, device = executor.description().name, "opened {executor}");
        Ok(executor)
    }

    fn check_ordinal(self, ordinal: usize) -> Result<()> {
        let (count, name) = (self.device_count()?, self.name());
        ensure!(
            ordinal < count,
            NotFound,
            "there is no {name} device {ordinal}: the device count is {count}"
        );
        Ok(())
    }
}

impl PartialEq for Platform {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self.0, other.0)
    }
}

impl Eq for Platform {}
