//! A platform of GPUs.

use std::sync::{Arc, Once, OnceLock};

use se_core::backend::{Backend, Device};
use se_core::{DeviceDescription, ExecutorOptions, Result};

use super::background::stop_at_exit;
use super::device::GpuDevice;
use super::gpu::Gpu;
use crate::driver::Driver;

/// The back end of a vendor's driver, which is started when it is first needed.
///
/// ```
/// use se_core::backend::Registration;
/// use se_core::{Platform, PlatformId, error};
/// use se_gpu::GpuBackend;
///
/// static BACKEND: GpuBackend = GpuBackend::new(|| Err(error!(Unavailable, "no driver")));
/// static REGISTRATION: Registration = Registration::new(PlatformId::new("mine"), 100, &BACKEND);
/// assert_eq!(Platform::new(&REGISTRATION).device_count().unwrap_err().to_string(), "no driver");
/// ```
#[derive(Debug)]
pub struct GpuBackend {
    start: fn() -> Result<Box<dyn Driver>>,
    driver: OnceLock<Result<Box<dyn Driver>>>,
    exit_handler: Once,
}

impl GpuBackend {
    /// A back end over the driver that `start` gives.
    pub const fn new(start: fn() -> Result<Box<dyn Driver>>) -> Self {
        Self { start, driver: OnceLock::new(), exit_handler: Once::new() }
    }

    fn driver(&self) -> Result<&dyn Driver> {
        self.driver.get_or_init(self.start).as_deref().map_err(Clone::clone)
    }
}

impl Backend for GpuBackend {
    fn device_count(&self) -> Result<usize> {
        Ok(self.driver()?.device_count())
    }

    fn describe(&self, ordinal: usize) -> Result<DeviceDescription> {
        self.driver()?.describe(ordinal)
    }

    fn open(&self, ordinal: usize, options: &ExecutorOptions) -> Result<Arc<dyn Device>> {
        let gpu = Gpu::new(self.driver()?.open(ordinal)?);
        stop_at_exit(&self.exit_handler);
        Ok(Arc::new(GpuDevice::new(gpu, options)))
    }
}
