//! What a compiler must know about a device, as plain data.

use std::fmt;
use std::ops::RangeInclusive;

use crate::Dim3;

/// The instruction set that a device runs. It prints as a compiler's target name.
///
/// ```
/// use se_core::Architecture;
///
/// assert_eq!(Architecture::Cuda { major: 9, minor: 0 }.to_string(), "sm_90");
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(
    feature = "serde",
    derive(serde::Serialize),
    serde(tag = "kind", rename_all = "lowercase")
)]
#[non_exhaustive]
pub enum Architecture {
    /// A CPU.
    Cpu {
        /// As in [`std::env::consts::ARCH`].
        isa: String,
        /// The vector extensions present, by Rust's target feature names.
        features: Vec<String>,
    },
    /// An NVIDIA GPU, by compute capability.
    Cuda {
        /// 9 on an H100.
        major: u32,
        /// 0 on an H100.
        minor: u32,
    },
    /// An AMD GPU.
    Rocm {
        /// The processor, such as `gfx942`.
        gfx: String,
        /// Target features, such as `sramecc+` and `xnack-`.
        features: Vec<String>,
    },
    /// Any other device.
    Other {
        /// The back end's name for it.
        name: String,
    },
}

impl fmt::Display for Architecture {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cuda { major, minor } => write!(f, "sm_{major}{minor}"),
            Self::Cpu { isa: name, .. } | Self::Rocm { gfx: name, .. } | Self::Other { name } => {
                f.write_str(name)
            }
        }
    }
}

/// The bounds of a launch and the resources of a core. The default describes a CPU.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Limits {
    /// Groups along each axis.
    pub grid: Dim3,
    /// Threads of a group along each axis.
    pub block: Dim3,
    /// Grid times block, along any one axis.
    pub threads_per_axis: usize,
    /// Threads in a group.
    pub threads_per_block: usize,
    /// Threads resident on one core.
    pub threads_per_core: usize,
    /// Groups resident on one core.
    pub blocks_per_core: usize,
    /// Threads that run in lock step.
    pub warp_size: usize,
    /// Groups in a cluster; 0 where there are no clusters.
    pub blocks_per_cluster: usize,
    /// Static plus dynamic shared memory of a group, in bytes, with any opt-in taken.
    pub shared_bytes_per_block: usize,
    /// Shared memory of one core, in bytes.
    pub shared_bytes_per_core: usize,
    /// 32-bit registers of a group.
    pub registers_per_block: usize,
    /// 32-bit registers of one core.
    pub registers_per_core: usize,
}

impl Default for Limits {
    fn default() -> Self {
        const ANY: usize = isize::MAX as usize;
        Self {
            grid: Dim3::new(ANY, ANY, ANY),
            block: Dim3::ONE,
            threads_per_axis: usize::MAX,
            threads_per_block: 1,
            threads_per_core: 1,
            blocks_per_core: 1,
            warp_size: 1,
            blocks_per_cluster: 0,
            shared_bytes_per_block: 0,
            shared_bytes_per_core: 0,
            registers_per_block: 0,
            registers_per_core: 0,
        }
    }
}

/// A device's identity, size and limits. `None` marks what its back end cannot tell.
///
/// ```
/// let device = se_platform::best()?.describe(0)?;
/// println!("{} ({}), {} cores", device.name, device.architecture, device.cores);
/// # Ok::<(), se_core::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct DeviceDescription {
    /// The product name.
    pub name: String,
    /// Its maker.
    pub vendor: String,
    /// What to compile for.
    pub architecture: Architecture,
    /// The version of the driver's API, such as `13.0`.
    pub driver_version: Option<String>,
    /// The PCI address, as `domain:bus:device.function`.
    pub pci_bus_id: Option<String>,
    /// Cores that this process may use: CPU threads, multiprocessors or compute units.
    pub cores: usize,
    /// The cores' clock rate.
    pub clock_hz: Option<u64>,
    /// Device memory in bytes. On the host: the machine's, or its container's if that is less.
    pub memory_bytes: usize,
    /// Peak memory bandwidth in bytes per second.
    pub memory_bandwidth: Option<u64>,
    /// The size of the L2 cache.
    pub l2_cache_bytes: Option<usize>,
    /// Whether memory errors are corrected.
    pub ecc: Option<bool>,
    /// Whether device memory is ordinary host memory.
    pub memory_is_host: bool,
    /// The alignment of every allocation: a power of two, 64 or more.
    pub alignment: usize,
    /// Stream priorities. Higher is more urgent, and 0 is the default. A GPU tells them only once it
    /// is open, so ask its executor.
    pub priorities: Option<RangeInclusive<i32>>,
    /// The bounds of a launch.
    pub limits: Limits,
}

impl DeviceDescription {
    /// A one-core device with nothing optional known, for a back end to fill in.
    pub fn new(name: impl Into<String>, architecture: Architecture, memory_bytes: usize) -> Self {
        Self {
            name: name.into(),
            vendor: String::new(),
            architecture,
            driver_version: None,
            pci_bus_id: None,
            cores: 1,
            clock_hz: None,
            memory_bytes,
            memory_bandwidth: None,
            l2_cache_bytes: None,
            ecc: None,
            memory_is_host: false,
            alignment: 64,
            priorities: None,
            limits: Limits::default(),
        }
    }
}
