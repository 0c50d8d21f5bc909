//! Starting the driver and describing its devices.

use std::ffi::c_int;

use cudarc::driver::sys::CUdevice;
use cudarc::driver::sys::CUdevice_attribute::*;
use se_core::{Architecture, DeviceDescription, Dim3, Error, ErrorKind, Result, ensure};
use se_gpu::convert::{count, narrow, set_rates};
use se_gpu::driver::{Context, Driver};
use se_gpu::status::buffer_text;

use crate::api::{Api, api, version_text};
use crate::context::CudaContext;

/// The largest cluster that every device with clusters can run.
const PORTABLE_CLUSTER: usize = 8;

/// Starts the CUDA driver, without opening a device. Any failure is `Unavailable`, with the reason.
///
/// ```
/// match se_cuda::driver() {
///     Ok(driver) => assert!(driver.device_count() > 0),
///     Err(error) => assert_eq!(error.kind(), se_core::ErrorKind::Unavailable),
/// }
/// ```
pub fn driver() -> Result<Box<dyn Driver>> {
    let (api, version) = api()?;
    let mut devices = 0;
    // SAFETY: `cuInit` may be called any number of times, and the count goes to a local.
    unsafe { api.cuInit(0).check().and_then(|()| api.cuDeviceGetCount(&mut devices).check()) }
        .map_err(|error| Error::with_source(ErrorKind::Unavailable, "CUDA did not start", error))?;
    ensure!(devices > 0, Unavailable, "the NVIDIA driver sees no device");
    Ok(Box::new(CudaDriver { api, version, devices: count(devices) }))
}

/// Whether CUDA 13's compilers have dropped the device, which driver 580 still runs.
pub(crate) fn is_before_7_5(device: &Architecture) -> bool {
    matches!(*device, Architecture::Cuda { major, minor } if (major, minor) < (7, 5))
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct CudaDriver {
    pub api: &'static Api,
    pub version: c_int,
    devices: usize,
}

impl CudaDriver {
    pub(crate) fn device(&self, ordinal: usize) -> Result<CUdevice> {
        ensure!(
            ordinal < self.devices,
            NotFound,
            "no CUDA device {ordinal}: there are {}",
            self.devices
        );
        let mut device = 0;
        // SAFETY: the call writes one integer, to a local.
        unsafe { self.api.cuDeviceGet(&mut device, narrow("device", ordinal)?) }.check()?;
        Ok(device)
    }
}

impl Driver for CudaDriver {
    fn device_count(&self) -> usize {
        self.devices
    }

    fn describe(&self, ordinal: usize) -> Result<DeviceDescription> {
        let (api, device) = (self.api, self.device(ordinal)?);
        let (mut name, mut bus, mut memory) = ([0; 256], [0; 32], 0);
        // SAFETY: each call writes to a local, and is told the length of a buffer.
        unsafe {
            api.cuDeviceGetName(name.as_mut_ptr(), name.len() as c_int, device).check()?;
            api.cuDeviceGetPCIBusId(bus.as_mut_ptr(), bus.len() as c_int, device).check()?;
            api.cuDeviceTotalMem_v2(&mut memory, device).check()?;
        }
        let get = |attribute| {
            let mut value = 0;
            // SAFETY: the call writes one integer, to a local.
            unsafe { api.cuDeviceGetAttribute(&mut value, attribute, device) }
                .check()
                .map(|()| count(value))
        };
        let get3 = |x, y, z| Ok::<_, Error>(Dim3::new(get(x)?, get(y)?, get(z)?));

        let architecture = Architecture::Cuda {
            major: get(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)? as u32,
            minor: get(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)? as u32,
        };
        let mut description = DeviceDescription::new(buffer_text(&name), architecture, memory);
        description.vendor = "NVIDIA".into();
        description.driver_version = Some(version_text(self.version));
        description.pci_bus_id = Some(buffer_text(&bus).to_lowercase());
        description.cores = get(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?;
        description.l2_cache_bytes = Some(get(CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE)?);
        description.ecc = Some(get(CU_DEVICE_ATTRIBUTE_ECC_ENABLED)? != 0);
        description.alignment = 256;
        set_rates(
            &mut description,
            get(CU_DEVICE_ATTRIBUTE_CLOCK_RATE)?,
            get(CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE)?,
            get(CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH)?,
        );

        let limits = &mut description.limits;
        limits.grid = get3(
            CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X,
            CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y,
            CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z,
        )?;
        limits.block = get3(
            CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X,
            CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y,
            CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z,
        )?;
        limits.threads_per_block = get(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK)?;
        limits.threads_per_core = get(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR)?;
        limits.blocks_per_core = get(CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR)?;
        limits.warp_size = get(CU_DEVICE_ATTRIBUTE_WARP_SIZE)?;
        limits.blocks_per_cluster =
            if get(CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH)? != 0 { PORTABLE_CLUSTER } else { 0 };
        limits.shared_bytes_per_block = get(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?
            .max(get(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK)?);
        limits.shared_bytes_per_core =
            get(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR)?;
        limits.registers_per_block = get(CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK)?;
        limits.registers_per_core = get(CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR)?;
        Ok(description)
    }

    fn open(&self, ordinal: usize) -> Result<Box<dyn Context>> {
        Ok(Box::new(CudaContext::open(*self, ordinal)?))
    }
}
