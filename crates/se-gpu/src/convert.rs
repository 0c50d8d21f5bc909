//! Conversions between our numbers and those that both vendors' drivers take and report.

use std::ffi::{c_int, c_uint, c_void};
use std::time::Duration;

use se_core::{Architecture, DeviceDescription, Dim3, LaunchDims, Result, error};

/// `value` as the narrower integer that a driver takes, or an error that calls it `what`.
#[inline]
pub fn narrow<T: TryFrom<usize>>(what: &str, value: usize) -> Result<T> {
    T::try_from(value).map_err(|_| {
        error!(
            InvalidArgument,
            "{what} {value} does not fit the driver's {} bits",
            8 * size_of::<T>()
        )
    })
}

/// Three extents as a driver takes them.
#[inline]
pub fn extents(what: &str, dims: Dim3) -> Result<[c_uint; 3]> {
    Ok([narrow(what, dims.x)?, narrow(what, dims.y)?, narrow(what, dims.z)?])
}

/// A count or size that a driver reported, with its "unknown" (a negative number) as zero.
pub fn count(reported: c_int) -> usize {
    usize::try_from(reported).unwrap_or(0)
}

/// Converts a stream priority between ours and the drivers', where lower is more urgent.
pub fn flip_priority(priority: i32) -> i32 {
    priority.saturating_neg()
}

/// A driver's time between events, which is negative if they finished in the other order.
pub fn duration(milliseconds: f32) -> Duration {
    Duration::try_from_secs_f64(f64::from(milliseconds) / 1e3).unwrap_or_default()
}

/// Fills in a description's clock and peak bandwidth from the figures that drivers report.
pub fn set_rates(
    device: &mut DeviceDescription,
    core_khz: usize,
    memory_khz: usize,
    bus_bits: usize,
) {
    let known = |rate: u64| (rate > 0).then_some(rate);
    device.clock_hz = known(core_khz as u64 * 1000);
    device.memory_bandwidth = transfers_per_clock(&device.architecture).and_then(|transfers| {
        known((transfers * 1000 * memory_khz as u64).saturating_mul(bus_bits as u64 / 8))
    });
}

/// NVIDIA reports half the transfer rate. AMD reports the memory's own clock, whose relation to the
/// rate depends on the kind of memory, which only the data-centre processors imply.
fn transfers_per_clock(architecture: &Architecture) -> Option<u64> {
    let Architecture::Rocm { gfx, .. } = architecture else { return Some(2) };
    match gfx.as_str() {
        "gfx900" | "gfx906" | "gfx908" | "gfx90a" => Some(2),
        "gfx940" | "gfx941" | "gfx942" | "gfx950" => Some(4),
        _ => None,
    }
}

/// A launch in the terms that both drivers take.
#[derive(Debug)]
pub struct Launch {
    /// Blocks along each axis.
    pub grid: [c_uint; 3],
    /// Threads of a block along each axis.
    pub block: [c_uint; 3],
    /// Dynamic shared memory per block.
    pub shared_bytes: c_uint,
    /// The `kernelParams` array, or null if it is empty.
    pub parameters: *const *const c_void,
}

impl Launch {
    /// Converts the arguments of [`Context::launch`](crate::driver::Context::launch), refusing what would wrap around.
    #[inline]
    pub fn new(dims: &LaunchDims, parameters: &[*const c_void]) -> Result<Self> {
        Ok(Self {
            grid: extents("grid size", dims.grid)?,
            block: extents("block size", dims.block)?,
            shared_bytes: narrow("shared size", dims.shared_bytes.unwrap_or(0))?,
            parameters: if parameters.is_empty() { std::ptr::null() } else { parameters.as_ptr() },
        })
    }
}
