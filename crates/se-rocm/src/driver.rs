//! Starting the HIP runtime and describing its devices.

use std::ffi::c_int;
use std::mem;

use se_core::{Architecture, DeviceDescription, Dim3, Error, ErrorKind, Result, ensure};
use se_gpu::convert::{count, narrow, set_rates};
use se_gpu::driver::{Context, Driver};
use se_gpu::status::buffer_text;

use crate::api::{Api, api};
use crate::context::HipContext;
use crate::sys::Properties;

/// Starts the HIP runtime, without opening a device. Any failure is `Unavailable`, with the reason.
///
/// ```
/// match se_rocm::driver() {
///     Ok(driver) => assert!(driver.device_count() > 0),
///     Err(error) => assert_eq!(error.kind(), se_core::ErrorKind::Unavailable),
/// }
/// ```
pub fn driver() -> Result<Box<dyn Driver>> {
    let driver = HipDriver::start(api()?)
        .map_err(|error| Error::with_source(ErrorKind::Unavailable, "HIP did not start", error))?;
    ensure!(driver.devices > 0, Unavailable, "the HIP runtime sees no device");
    Ok(Box::new(driver))
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct HipDriver {
    pub api: &'static Api,
    /// Major and minor.
    pub version: (c_int, c_int),
    devices: usize,
}

impl HipDriver {
    fn start(api: &'static Api) -> Result<Self> {
        let (mut devices, mut version) = (0, 0);
        // SAFETY: `hipInit` may be called any number of times, and the results go to locals.
        unsafe {
            api.hipInit(0).check()?;
            api.hipGetDeviceCount(&mut devices).check()?;
            api.hipRuntimeGetVersion(&mut version).check()?;
        }
        Ok(Self {
            api,
            version: (version / 10_000_000, version / 100_000 % 100),
            devices: count(devices),
        })
    }

    pub(crate) fn device(&self, ordinal: usize) -> Result<c_int> {
        ensure!(
            ordinal < self.devices,
            NotFound,
            "no ROCm device {ordinal}: there are {}",
            self.devices
        );
        narrow("device", ordinal)
    }
}

impl Driver for HipDriver {
    fn device_count(&self) -> usize {
        self.devices
    }

    fn describe(&self, ordinal: usize) -> Result<DeviceDescription> {
        // SAFETY: the struct is integers only, and as large as the one that HIP fills.
        let device = unsafe {
            let mut device: Properties = mem::zeroed();
            self.api.hipGetDevicePropertiesR0600(&mut device, self.device(ordinal)?).check()?;
            device
        };
        // As in `gfx942:sramecc+:xnack-`.
        let target = buffer_text(&device.gcnArchName);
        let mut parts = target.split(':').map(str::to_owned);
        let architecture =
            Architecture::Rocm { gfx: parts.next().unwrap_or_default(), features: parts.collect() };

        let mut description =
            DeviceDescription::new(buffer_text(&device.name), architecture, device.totalGlobalMem);
        description.vendor = "AMD".into();
        description.driver_version = Some(format!("{}.{}", self.version.0, self.version.1));
        description.pci_bus_id = Some(format!(
            "{:04x}:{:02x}:{:02x}.0",
            device.pciDomainID, device.pciBusID, device.pciDeviceID
        ));
        description.cores = count(device.multiProcessorCount);
        description.l2_cache_bytes = Some(count(device.l2CacheSize));
        description.ecc = Some(device.ECCEnabled != 0);
        description.alignment = 256;
        set_rates(
            &mut description,
            count(device.clockRate),
            count(device.memoryClockRate),
            count(device.memoryBusWidth),
        );

        let limits = &mut description.limits;
        limits.grid = Dim3::from(device.maxGridSize.map(count));
        limits.block = Dim3::from(device.maxThreadsDim.map(count));
        // A dispatch counts threads, not blocks, in 32 bits.
        limits.threads_per_axis = u32::MAX as usize;
        limits.threads_per_block = count(device.maxThreadsPerBlock);
        limits.threads_per_core = count(device.maxThreadsPerMultiProcessor);
        limits.warp_size = count(device.warpSize);
        // HIP's own figure counts blocks of the largest size: 2 on an MI300X, which holds 32 small ones.
        limits.blocks_per_core = limits.threads_per_core / limits.warp_size.max(1);
        limits.shared_bytes_per_block = device.sharedMemPerBlock;
        limits.shared_bytes_per_core = device.maxSharedMemoryPerMultiProcessor;
        limits.registers_per_block = count(device.regsPerBlock);
        limits.registers_per_core = count(device.regsPerMultiprocessor);
        Ok(description)
    }

    fn open(&self, ordinal: usize) -> Result<Box<dyn Context>> {
        Ok(Box::new(HipContext::open(*self, ordinal)?))
    }
}
