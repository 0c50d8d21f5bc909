//! The thin layer over a vendor's driver.
//!
//! Each method is one driver call, or nearly, and keeps no state. Launches, copies, fills, records,
//! queries and waits allocate nothing unless they fail. Errors carry a
//! [`DriverError`](crate::status::DriverError).

use std::ffi::{CStr, c_uint, c_void};
use std::fmt::Debug;
use std::time::Duration;

use se_core::{CachePreference, DeviceDescription, LaunchDims, MemoryInfo, Result};

use crate::delay::DelayKernel;
use crate::graph::Graphs;
use crate::image::Image;

/// The static plus dynamic shared memory that a kernel may use without
/// [`Context::allow_dynamic_shared`].
pub const DEFAULT_SHARED_BYTES: usize = 48 << 10;

macro_rules! handles {
    ($($(#[$doc:meta])* $name:ident;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[repr(transparent)]
        pub struct $name(pub *mut c_void);

        // SAFETY: the pointer is an opaque name that only the thread-safe driver dereferences.
        unsafe impl Send for $name {}
        // SAFETY: as for `Send`.
        unsafe impl Sync for $name {}
    )*};
}
pub(crate) use handles;

handles! {
    /// A `CUstream` or `hipStream_t`.
    StreamHandle;
    /// A `CUevent` or `hipEvent_t`.
    EventHandle;
    /// A `CUmodule` or `hipModule_t`.
    ModuleHandle;
    /// A `CUfunction` or `hipFunction_t`. It lives as long as its module.
    FunctionHandle;
}

/// Which ends of a copy are device memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// An upload.
    HostToDevice,
    /// A download.
    DeviceToHost,
    /// A copy within one device.
    DeviceToDevice,
}

/// One end of a 2-D copy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rows {
    /// Where the first row starts.
    pub address: usize,
    /// Bytes from the start of one row to the start of the next.
    pub pitch: usize,
}

/// What a fill repeats.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pattern {
    /// One byte.
    U8(u8),
    /// Two bytes.
    U16(u16),
    /// Four bytes.
    U32(u32),
}

impl Pattern {
    /// The value, and how many of its low bytes count.
    pub fn value_and_size(self) -> (c_uint, c_uint) {
        match self {
            Self::U8(value) => (value.into(), 1),
            Self::U16(value) => (value.into(), 2),
            Self::U32(value) => (value, 4),
        }
    }
}

/// A kernel that is on the device, so that launching it loads nothing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Function {
    /// What to launch.
    pub handle: FunctionHandle,
    /// Registers per thread.
    pub registers: usize,
    /// Shared memory that the code declares, per block.
    pub static_shared_bytes: usize,
    /// Stack and spills, per thread.
    pub local_bytes: usize,
    /// The most threads in a block.
    pub max_threads: usize,
    /// The size of each parameter that the caller passes, if the driver can tell.
    pub parameter_sizes: Option<Vec<usize>>,
}

/// A started driver with at least one device.
///
/// ```
/// fn list(driver: &dyn se_gpu::driver::Driver) -> se_core::Result<()> {
///     for ordinal in 0..driver.device_count() {
///         println!("{}", driver.describe(ordinal)?.name);
///     }
///     Ok(())
/// }
/// ```
pub trait Driver: Debug + Send + Sync {
    /// How many devices this process can see.
    fn device_count(&self) -> usize;

    /// Describes a device without opening it. Only a context can tell the range of stream
    /// priorities, so that is `None` here and known in [`Context::description`].
    fn describe(&self, ordinal: usize) -> Result<DeviceDescription>;

    /// Opens the device's primary context, which other libraries in the process share, and leaves
    /// it bound to this thread.
    fn open(&self, ordinal: usize) -> Result<Box<dyn Context>>;
}

/// One open device. Dropping it releases the context but nothing that was made in it.
///
/// # Safety
///
/// Every `unsafe` method requires that:
/// - [`bind`](Self::bind) was called on this thread, and no other context bound since;
/// - its handles came from this context and are alive, and a peer is of the same driver;
/// - the stream on which an event was recorded is alive when the event is queried or waited for;
/// - each address range is valid, for its reads or writes, until the work on it has finished.
///
/// Sizes and grids must not be zero: drivers refuse them.
///
/// ```
/// use se_gpu::driver::{Context, Pattern};
///
/// fn clear(context: &dyn Context) -> se_core::Result<()> {
///     context.bind()?;
///     // SAFETY: the context is bound, and both objects outlive the fill.
///     unsafe {
///         let (stream, memory) = (context.create_stream(0)?, context.allocate(4096)?);
///         context.fill(stream, memory, Pattern::U32(0), 4096)?;
///         context.synchronize_stream(stream)?;
///         context.free(memory)?;
///         context.destroy_stream(stream)
///     }
/// }
/// ```
#[allow(clippy::missing_safety_doc, reason = "the trait states the one contract of all methods")]
pub trait Context: Graphs + Debug + Send + Sync {
    /// The device's index in its driver.
    fn ordinal(&self) -> usize;
    /// The device.
    fn description(&self) -> &DeviceDescription;
    /// What foreign code needs to bind this context: a `CUcontext`, or HIP's device number.
    fn native(&self) -> usize;
    /// Makes this context the calling thread's current one.
    fn bind(&self) -> Result<()>;

    /// Tells the vendor's profilers a stream's name, if there is a way to. It needs no binding.
    unsafe fn name_stream(&self, _stream: StreamHandle, _name: &str) {}

    /// Free and total device memory.
    unsafe fn memory_info(&self) -> Result<MemoryInfo>;
    /// Allocates uninitialised device memory, aligned as the description says.
    unsafe fn allocate(&self, bytes: usize) -> Result<usize>;
    /// Frees device memory. This can wait for the whole device.
    unsafe fn free(&self, address: usize) -> Result<()>;
    /// Allocates uninitialised pinned host memory, which every device sees at the same address.
    unsafe fn allocate_pinned(&self, bytes: usize) -> Result<usize>;
    /// Frees pinned memory. This can wait for the whole device.
    unsafe fn free_pinned(&self, address: usize) -> Result<()>;
    /// Pins the caller's memory for copies on every device. Pages that are mapped without write
    /// access need `read_only`, which some devices do not support.
    unsafe fn register_host(&self, address: usize, bytes: usize, read_only: bool) -> Result<()>;
    /// Undoes [`register_host`](Self::register_host).
    unsafe fn unregister_host(&self, address: usize) -> Result<()>;

    /// Enqueues a copy. It is truly asynchronous only if its host end is pinned.
    unsafe fn copy(
        &self,
        stream: StreamHandle,
        direction: Direction,
        to: usize,
        from: usize,
        bytes: usize,
    ) -> Result<()>;
    /// Enqueues a copy of `height` rows of `width` bytes.
    unsafe fn copy_2d(
        &self,
        stream: StreamHandle,
        direction: Direction,
        to: Rows,
        from: Rows,
        width: usize,
        height: usize,
    ) -> Result<()>;
    /// Enqueues a copy between devices, each end given as its context and address. It works
    /// without peer access, through the host.
    unsafe fn copy_peer(
        &self,
        stream: StreamHandle,
        to: (&dyn Context, usize),
        from: (&dyn Context, usize),
        bytes: usize,
    ) -> Result<()>;
    /// Enqueues a fill. `address` and `bytes` are multiples of the pattern's size.
    unsafe fn fill(
        &self,
        stream: StreamHandle,
        address: usize,
        pattern: Pattern,
        bytes: usize,
    ) -> Result<()>;

    /// Whether this device can address the memory of device `peer`.
    fn can_access_peer(&self, peer: usize) -> Result<bool>;
    /// Lets this device address `peer`'s memory. Doing so twice is not an error.
    unsafe fn enable_peer_access(&self, peer: &dyn Context) -> Result<()>;

    /// Creates a stream that does not wait for the null stream. A higher priority is more urgent,
    /// and the driver clamps it.
    unsafe fn create_stream(&self, priority: i32) -> Result<StreamHandle>;
    /// Checks that a foreign stream, which must be alive, is this context's. Gives its priority.
    unsafe fn inspect_stream(&self, stream: StreamHandle) -> Result<i32>;
    /// Destroys a stream once its work has finished.
    unsafe fn destroy_stream(&self, stream: StreamHandle) -> Result<()>;
    /// Whether all of the stream's work has finished.
    unsafe fn query_stream(&self, stream: StreamHandle) -> Result<bool>;
    /// Waits for the stream's work, with no time-out.
    unsafe fn synchronize_stream(&self, stream: StreamHandle) -> Result<()>;
    /// Holds the stream's later work for the event's latest record. The event may be a peer's.
    unsafe fn wait_event(&self, stream: StreamHandle, event: EventHandle) -> Result<()>;

    /// Creates an event. One without `timing` is cheaper to record.
    unsafe fn create_event(&self, timing: bool) -> Result<EventHandle>;
    /// Destroys an event.
    unsafe fn destroy_event(&self, event: EventHandle) -> Result<()>;
    /// Makes the event cover the stream's work so far. On HIP it must not be pending.
    unsafe fn record_event(&self, stream: StreamHandle, event: EventHandle) -> Result<()>;
    /// Whether the work that the event covers has finished.
    unsafe fn query_event(&self, event: EventHandle) -> Result<bool>;
    /// Waits for the event, with no time-out.
    unsafe fn synchronize_event(&self, event: EventHandle) -> Result<()>;
    /// Whether that wait blocks other threads' calls on the event, `wait_event` included.
    fn locks_awaited_events(&self) -> bool;
    /// The time between two finished events that have timing.
    unsafe fn elapsed(&self, start: EventHandle, end: EventHandle) -> Result<Duration>;

    /// Compiles CUDA or HIP source for this device, to the bytes of an [`Image`].
    fn compile(&self, source: &str, options: &[&str]) -> Result<Vec<u8>>;
    /// The kernel that holds a stream for a timer.
    fn delay_kernel(&self) -> Result<DelayKernel>;
    /// Loads trusted code. `image` was made for this device, and must outlive the module: a driver
    /// that loads lazily reads it later.
    unsafe fn load_module(&self, image: &Image) -> Result<ModuleHandle>;
    /// Unloads a module that no work uses. This can wait for the whole device.
    unsafe fn unload_module(&self, module: ModuleHandle) -> Result<()>;
    /// The address and size of a module's global variable.
    unsafe fn global(&self, module: ModuleHandle, name: &CStr) -> Result<(usize, usize)>;
    /// Resolves a module's kernel.
    unsafe fn function(&self, module: ModuleHandle, name: &CStr) -> Result<Function>;
    /// Sets the most dynamic shared memory that a launch of the kernel may ask for.
    unsafe fn allow_dynamic_shared(&self, function: FunctionHandle, bytes: usize) -> Result<()>;
    /// A hint, which AMD devices have no use for.
    unsafe fn set_cache_preference(
        &self,
        function: FunctionHandle,
        preference: CachePreference,
    ) -> Result<()>;
    /// How many blocks of this size can be resident on one core.
    unsafe fn occupancy(
        &self,
        function: FunctionHandle,
        threads: usize,
        dynamic_shared_bytes: usize,
    ) -> Result<usize>;
    /// Enqueues a kernel. `parameters` has a pointer to each argument's value, which is copied
    /// before the call returns. `dims.shared_bytes` of `None` means none.
    unsafe fn launch(
        &self,
        stream: StreamHandle,
        function: FunctionHandle,
        dims: &LaunchDims,
        parameters: &[*const c_void],
    ) -> Result<()>;
}
