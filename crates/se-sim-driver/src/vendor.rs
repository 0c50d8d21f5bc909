//! The two vendors, and the limits of the device that each one simulates.

use serde::{Deserialize, Serialize};

/// One of the two simulated drivers. They share settings and counts, but no device or object.
///
/// ```
/// # use se_sim_driver::{Simulator, Vendor};
/// let sim = Simulator::open(se_sim_driver::built_library()?)?;
/// sim.set_version(Vendor::Cuda, 12_040);
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Vendor {
    /// NVIDIA's driver API and NVRTC, with devices like an H100.
    Cuda,
    /// AMD's HIP runtime and hiprtc, with devices like an MI300X.
    Hip,
}

/// The compute capability of the CUDA devices, as 10 * major + minor.
pub(crate) const SM: u32 = 90;
/// The processor of the HIP devices, with its features.
pub(crate) const GFX_TARGET: &str = "gfx942:sramecc+:xnack-";
/// Threads in a block, on both vendors.
pub(crate) const MAX_THREADS: u32 = 1024;
/// Threads resident on a multiprocessor, on both vendors.
pub(crate) const THREADS_PER_CORE: u32 = 2048;
/// Blocks resident on a multiprocessor, on both vendors.
pub(crate) const BLOCKS_PER_CORE: u32 = 32;
/// The widest row of a 2-D copy, on both vendors.
pub(crate) const MAX_PITCH: u32 = i32::MAX as u32;

/// The limits that differ between the vendors and that calls enforce.
pub(crate) struct Limits {
    pub name: &'static str,
    pub warp: u32,
    pub block: [u32; 3],
    pub grid: [u32; 3],
    pub shared_per_block: u32,
    pub shared_opt_in: u32,
    pub shared_per_core: u32,
    pub shared_reserved: u32,
    pub registers_per_core: u32,
    pub least_priority: i32,
    pub greatest_priority: i32,
}

impl Vendor {
    pub(crate) const fn limits(self) -> &'static Limits {
        match self {
            Self::Cuda => &Limits {
                name: "Simulated H100",
                warp: 32,
                block: [1024, 1024, 64],
                grid: [i32::MAX as u32, 65_535, 65_535],
                shared_per_block: 48 << 10,
                shared_opt_in: 227 << 10,
                shared_per_core: 228 << 10,
                shared_reserved: 1 << 10,
                registers_per_core: 65_536,
                least_priority: 0,
                greatest_priority: -5,
            },
            Self::Hip => &Limits {
                name: "Simulated MI300X",
                warp: 64,
                block: [1024; 3],
                grid: [i32::MAX as u32, 65_536, 65_536],
                shared_per_block: 64 << 10,
                shared_opt_in: 64 << 10,
                shared_per_core: 64 << 10,
                shared_reserved: 0,
                registers_per_core: 131_072,
                least_priority: 1,
                greatest_priority: -1,
            },
        }
    }
}
