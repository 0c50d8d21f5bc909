//! Platforms, devices and their optional abilities.

use std::any::Any;
use std::ffi::c_void;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use super::{Function, Image, LoadedModule, NewStream, Planner, Stopwatch, Timeline};
use crate::host::HostFunction;
use crate::{DeviceAddress, DeviceDescription, ExecutorOptions, MemoryInfo, Result};

/// A value that is held only for what its destructor releases.
pub type Owner = Arc<dyn Send + Sync>;

/// A family of devices. Announce one with [`register_backend!`](crate::register_backend).
pub trait Backend: Sync {
    /// Counts the devices without opening one. An error makes the platform unavailable.
    fn device_count(&self) -> Result<usize>;

    /// Describes a device without opening it. `ordinal` is below the count.
    fn describe(&self, ordinal: usize) -> Result<DeviceDescription>;

    /// Opens a device. `ordinal` is below the count.
    fn open(&self, ordinal: usize, options: &ExecutorOptions) -> Result<Arc<dyn Device>>;
}

/// Where an allocation lives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum MemoryKind {
    /// Memory that kernels use.
    Device,
    /// Host memory that the device can copy to and from without a thread's help.
    Pinned,
}

/// An open device.
///
/// # Safety
///
/// Safe handles rely on all of this. Allocations are distinct, aligned as the description says and
/// valid until freed. Pinned memory, and device memory if `memory_is_host`, can be dereferenced.
/// `spread_on_host` gives out each item once. Streams keep the rules of [`Queue`](super::Queue).
pub unsafe trait Device: Any + Send + Sync {
    /// The device's properties, which never change.
    fn description(&self) -> &DeviceDescription;

    /// Free and total device memory now.
    fn memory_info(&self) -> Result<MemoryInfo>;

    /// Allocates `bytes`, which is not zero. The core caches what it gets.
    fn allocate(&self, kind: MemoryKind, bytes: usize) -> Result<usize>;

    /// Frees an allocation. It should not wait for the device.
    ///
    /// # Safety
    ///
    /// The arguments are those of a live allocation that no unfinished command uses.
    unsafe fn free(&self, kind: MemoryKind, address: usize, bytes: usize);

    /// Copies host memory before it returns, through [`spread_on_host`](Self::spread_on_host).
    ///
    /// # Safety
    ///
    /// As for [`std::ptr::copy_nonoverlapping`].
    unsafe fn copy_on_host(&self, src: *const u8, dst: *mut u8, bytes: usize) {
        const PAGE: usize = 4096;
        let src = DeviceAddress::new(src.expose_provenance(), bytes);
        let dst = DeviceAddress::new(dst.expose_provenance(), bytes);
        self.spread_on_host(bytes.div_ceil(PAGE), bytes, &|pages| {
            let (start, end) = (pages.start * PAGE, bytes.min(pages.end * PAGE));
            // SAFETY: the caller's promise; the pieces are disjoint.
            unsafe {
                let to = dst.as_ptr::<u8>().add(start);
                to.copy_from_nonoverlapping(src.as_ptr::<u8>().add(start), end - start);
            }
        });
    }

    /// Calls `work` on disjoint ranges that cover `0..items`, and together move `bytes` of host
    /// memory. Override this to use other threads too, without waiting for a stream's work.
    fn spread_on_host(&self, items: usize, _bytes: usize, work: &(dyn Fn(Range<usize>) + Sync)) {
        work(0..items);
    }

    /// Makes a stream that reports on `timeline`. `priority` is within the description's range.
    fn create_stream(&self, timeline: Arc<Timeline>, priority: i32) -> Result<NewStream>;

    /// Makes the state of one timer. With a `hold`, its start first holds the stream until it is
    /// released or that long has passed.
    fn create_stopwatch(&self, hold: Option<Duration>) -> Result<Arc<dyn Stopwatch>>;

    /// Loads code. The core caches modules by their contents.
    ///
    /// # Safety
    ///
    /// The image is trusted: loading may run it.
    unsafe fn load_module(&self, image: &Image<'_>) -> Result<Box<dyn LoadedModule>>;

    /// Present if the device runs closures and function pointers as kernels.
    fn host_kernels(&self) -> Option<&dyn HostKernels> {
        None
    }

    /// Present if the device can replay recorded commands by itself.
    fn planner(&self) -> Option<&dyn Planner> {
        None
    }

    /// Present if host memory must be registered before the device can copy it.
    fn pinning(&self) -> Option<&dyn Pinning> {
        None
    }

    /// Present if the device can copy from others of its platform.
    fn peers(&self) -> Option<&dyn Peers> {
        None
    }

    /// Present if streams are a vendor's own objects.
    fn native(&self) -> Option<&dyn Native> {
        None
    }
}

/// The ability to run functions of this process as kernels. It needs `memory_is_host`.
pub trait HostKernels {
    /// Wraps `function` for launching.
    fn load(&self, function: HostFunction) -> Box<dyn Function>;
}

/// The ability to pin the user's own host memory.
pub trait Pinning {
    /// Pins a range that is not empty. Dropping the result unpins it, and then drops `owner`.
    ///
    /// # Safety
    ///
    /// The range is valid for as long as `owner` lives.
    unsafe fn register(&self, address: usize, bytes: usize, owner: Owner) -> Result<Owner>;
}

/// The ability to reach other devices. `peer` is always of the same platform.
pub trait Peers {
    /// Whether this device's kernels can be given access to `peer`'s memory.
    fn can_access(&self, peer: &dyn Device) -> Result<bool>;

    /// Gives that access. Doing so twice is no error.
    fn enable_access(&self, peer: &dyn Device) -> Result<()>;
}

/// The ability to share streams with other users of the vendor's API.
pub trait Native {
    /// The vendor's context, or null if its API has none.
    fn context(&self) -> *mut c_void;

    /// Wraps a foreign stream, which is never destroyed, and tells its priority.
    ///
    /// # Safety
    ///
    /// `stream` is a stream of the vendor's API that outlives all work given to the wrapper.
    unsafe fn adopt(
        &self,
        timeline: Arc<Timeline>,
        stream: *mut c_void,
    ) -> Result<(NewStream, i32)>;
}
