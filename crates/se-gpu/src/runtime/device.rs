//! An open GPU, as the core sees it.

use std::any::Any;
use std::ffi::c_void;
use std::num::NonZero;
use std::ops::Range;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use rayon_core::{ThreadPool, ThreadPoolBuilder};
use se_core::backend::{
    Device, Image, LoadedModule, MemoryKind, Native, NewStream, Owner, Peers, Pinning, Planner,
    Stopwatch, Timeline, spawn_blocking,
};
use se_core::{
    Architecture, DeviceDescription, ErrorKind, ExecutorOptions, MemoryInfo, Result, ensure,
};

use super::gpu::Gpu;
use super::module::Module;
use super::plan::Chooser;
use super::stream::GpuStream;
use super::timer::Timer;
use crate::driver::StreamHandle;

/// A few threads fill pinned staging as fast as the bus empties it.
const MAX_COPY_THREADS: usize = 4;
const MIN_COPY_PIECE: usize = 512 << 10;
/// `CU_STREAM_PER_THREAD` and `hipStreamPerThread`.
const PER_THREAD_STREAM: usize = 2;

pub struct GpuDevice {
    pub gpu: Arc<Gpu>,
    copy_threads: usize,
    /// Started by the first large copy. The caller's thread is one more.
    copiers: OnceLock<Option<ThreadPool>>,
    /// Loaded for the first command buffer that loops or branches.
    pub(super) chooser: Mutex<Option<Arc<Chooser>>>,
}

impl GpuDevice {
    pub fn new(gpu: Arc<Gpu>, options: &ExecutorOptions) -> Self {
        let cores = || std::thread::available_parallelism().map_or(1, NonZero::get);
        let copy_threads = options.threads.unwrap_or_else(cores).min(MAX_COPY_THREADS);
        Self { gpu, copy_threads, copiers: OnceLock::new(), chooser: Mutex::default() }
    }

    pub fn of(peer: &dyn Device) -> &Self {
        (peer as &dyn Any).downcast_ref().expect("a peer is of the same platform")
    }

    fn copiers(&self) -> Option<&ThreadPool> {
        let builder = || ThreadPoolBuilder::new().num_threads(self.copy_threads - 1);
        self.copiers
            .get_or_init(|| builder().thread_name(|index| format!("se-copy-{index}")).build().ok())
            .as_ref()
    }
}

/// HIP has a current device where CUDA has a context.
pub fn native_context(gpu: &Gpu) -> *mut c_void {
    let is_cuda = matches!(gpu.description().architecture, Architecture::Cuda { .. });
    std::ptr::with_exposed_provenance_mut(if is_cuda { gpu.native() } else { 0 })
}

// SAFETY: the driver's allocations are distinct and aligned as described, and a stream reports a
// command only once the driver says that it has finished or that the device has stopped.
unsafe impl Device for GpuDevice {
    fn description(&self) -> &DeviceDescription {
        self.gpu.description()
    }

    fn memory_info(&self) -> Result<MemoryInfo> {
        // SAFETY: the context is bound.
        self.gpu.call(|context| unsafe { context.memory_info() })
    }

    fn allocate(&self, kind: MemoryKind, bytes: usize) -> Result<usize> {
        let attempt = || {
            // SAFETY: the context is bound.
            self.gpu.call(|context| unsafe {
                match kind {
                    MemoryKind::Device => context.allocate(bytes),
                    MemoryKind::Pinned => context.allocate_pinned(bytes),
                    _ => unreachable!("the core sends only what a device has declared"),
                }
            })
        };
        attempt().or_else(|error| {
            if error.kind() != ErrorKind::OutOfMemory {
                return Err(error);
            }
            self.gpu.releaser.flush();
            attempt().map_err(|error| match self.memory_info() {
                Ok(MemoryInfo { free, total }) if kind == MemoryKind::Device => {
                    error.context(format_args!("{free} of the device's {total} bytes are free"))
                }
                _ => error,
            })
        })
    }

    unsafe fn free(&self, kind: MemoryKind, address: usize, _bytes: usize) {
        self.gpu.releaser.release(move |context| {
            // SAFETY: the releaser binds the context; the rest is the caller's promise.
            let _ = unsafe {
                match kind {
                    MemoryKind::Device => context.free(address),
                    MemoryKind::Pinned => context.free_pinned(address),
                    _ => unreachable!("the core sends only what a device has declared"),
                }
            };
        });
    }

    fn spread_on_host(&self, items: usize, bytes: usize, work: &(dyn Fn(Range<usize>) + Sync)) {
        let piece = items.div_ceil(bytes.div_ceil(MIN_COPY_PIECE).clamp(1, self.copy_threads));
        let Some(copiers) = (piece < items).then(|| self.copiers()).flatten() else {
            return work(0..items);
        };
        copiers.in_place_scope(|scope| {
            for start in (piece..items).step_by(piece) {
                scope.spawn(move |_| work(start..items.min(start + piece)));
            }
            work(0..piece);
        });
    }

    fn create_stream(&self, timeline: Arc<Timeline>, priority: i32) -> Result<NewStream> {
        // SAFETY: the context is bound.
        let handle = self.gpu.call(|context| unsafe { context.create_stream(priority) })?;
        Ok(GpuStream::open(&self.gpu, timeline, handle, true))
    }

    fn create_stopwatch(&self, hold: Option<Duration>) -> Result<Arc<dyn Stopwatch>> {
        Ok(Arc::new(Timer::new(&self.gpu, hold)?))
    }

    unsafe fn load_module(&self, image: &Image<'_>) -> Result<Box<dyn LoadedModule>> {
        // SAFETY: the caller's promise.
        Ok(Box::new(unsafe { Module::load(&self.gpu, image.bytes, image.compile) }?))
    }

    fn planner(&self) -> Option<&dyn Planner> {
        Some(self)
    }

    fn pinning(&self) -> Option<&dyn Pinning> {
        Some(self)
    }

    fn peers(&self) -> Option<&dyn Peers> {
        Some(self)
    }

    fn native(&self) -> Option<&dyn Native> {
        Some(self)
    }
}

struct Registered {
    gpu: Arc<Gpu>,
    address: usize,
    owner: Owner,
}

impl Drop for Registered {
    fn drop(&mut self) {
        let (address, owner) = (self.address, std::mem::replace(&mut self.owner, Arc::new(())));
        self.gpu.releaser.release(move |context| {
            // SAFETY: the releaser binds the context, and the core drops this after the range's work.
            let _ = unsafe { context.unregister_host(address) };
            // The user's destructor could wait for the releaser.
            spawn_blocking(move || drop(owner));
        });
    }
}

impl Pinning for GpuDevice {
    unsafe fn register(&self, address: usize, bytes: usize, owner: Owner) -> Result<Owner> {
        // SAFETY: the context is bound, and the range is valid until `Registered` has unpinned it.
        self.gpu.call(|context| unsafe { context.register_host(address, bytes, false) })?;
        Ok(Arc::new(Registered { gpu: self.gpu.clone(), address, owner }))
    }
}

impl Peers for GpuDevice {
    fn can_access(&self, peer: &dyn Device) -> Result<bool> {
        let peer = Self::of(peer).gpu.ordinal();
        Ok(peer == self.gpu.ordinal() || self.gpu.can_access_peer(peer)?)
    }

    fn enable_access(&self, peer: &dyn Device) -> Result<()> {
        let (ours, theirs) = (self.gpu.ordinal(), &Self::of(peer).gpu);
        ensure!(
            self.can_access(peer)?,
            Unsupported,
            "device {ours} cannot reach device {}",
            theirs.ordinal()
        );
        if ours == theirs.ordinal() {
            return Ok(());
        }
        // SAFETY: the context is bound, and the peer's is open and of the same driver.
        self.gpu.call(|context| unsafe { context.enable_peer_access(&***theirs) })
    }
}

impl Native for GpuDevice {
    fn context(&self) -> *mut c_void {
        native_context(&self.gpu)
    }

    unsafe fn adopt(
        &self,
        timeline: Arc<Timeline>,
        stream: *mut c_void,
    ) -> Result<(NewStream, i32)> {
        ensure!(
            stream.addr() != PER_THREAD_STREAM,
            InvalidArgument,
            "the per-thread default stream cannot be adopted: it is another stream on each thread"
        );
        let handle = StreamHandle(stream);
        // SAFETY: the context is bound, and the caller promises a live stream.
        let priority = self.gpu.call(|context| unsafe { context.inspect_stream(handle) })?;
        Ok((GpuStream::open(&self.gpu, timeline, handle, false), priority))
    }
}
