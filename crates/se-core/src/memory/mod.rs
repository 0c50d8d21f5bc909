//! Device and pinned host memory.

pub(crate) mod address;
pub(crate) mod block;
pub(crate) mod buffer;
mod executor;
pub(crate) mod parked;
pub(crate) mod pool;
pub(crate) mod view;

use crate::backend::MemoryKind;
use crate::{Result, error};

/// Plain data, which can be a buffer's element or a kernel's scalar: numbers, arrays of them, and
/// `#[repr(C)]` structs that derive [`bytemuck::Pod`].
///
/// A buffer's element must have a size, and an alignment of at most 64 bytes.
///
/// ```
/// #[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
/// #[repr(C)]
/// struct Particle {
///     position: [f32; 3],
///     mass: f32,
/// }
///
/// let particles = se_platform::best()?.executor(0)?.zeros::<Particle>(100)?;
/// assert_eq!(particles.size_in_bytes(), 1600);
/// # Ok::<(), se_core::Error>(())
/// ```
pub trait Element: bytemuck::Pod + Send + Sync {}

impl<T: bytemuck::Pod + Send + Sync> Element for T {}

/// The size of a buffer's element. Types that cannot be one do not compile.
pub(crate) const fn element_size<T: Element>() -> usize {
    const { assert!(size_of::<T>() > 0, "a buffer's element cannot be zero-sized") };
    const { assert!(align_of::<T>() <= 64, "a buffer's element cannot be aligned above 64 bytes") };
    size_of::<T>()
}

/// The size of `len` elements, unless no memory could hold them.
pub(crate) fn size_in_bytes<T: Element>(len: usize) -> Result<usize> {
    let size = element_size::<T>();
    let bytes = len.checked_mul(size).filter(|&bytes| isize::try_from(bytes).is_ok());
    bytes.ok_or_else(|| error!(OutOfMemory, "the size of {len} elements of {size} bytes overflows"))
}

/// Where a buffer lives: [`OnDevice`] or [`OnHost`].
pub trait Space: sealed::Sealed + Send + Sync + 'static {}

/// Memory that kernels use. Buffers and views are here unless their type says otherwise.
#[derive(Debug)]
pub enum OnDevice {}

/// Pinned host memory, which the device can copy to and from asynchronously.
#[derive(Debug)]
pub enum OnHost {}

impl Space for OnDevice {}
impl Space for OnHost {}

mod sealed {
    use super::{MemoryKind, OnDevice, OnHost};

    pub trait Sealed {
        const KIND: MemoryKind;
    }

    impl Sealed for OnDevice {
        const KIND: MemoryKind = MemoryKind::Device;
    }

    impl Sealed for OnHost {
        const KIND: MemoryKind = MemoryKind::Pinned;
    }
}

/// A device's memory as its driver or operating system sees it, for all processes together.
///
/// ```
/// let memory = se_platform::best()?.executor(0)?.memory_info()?;
/// assert!(memory.free <= memory.total);
/// # Ok::<(), se_core::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MemoryInfo {
    /// Bytes that could be allocated now, not counting what pools have cached.
    pub free: usize,
    /// All bytes.
    pub total: usize,
}
