//! The platform, its one device, and memory.

use std::alloc::{Layout, alloc, dealloc};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use se_core::backend::{
    Backend, Device, Image, LoadedModule, MemoryKind, NewStream, Stopwatch, Timeline,
};
use se_core::{Architecture, DeviceDescription, ExecutorOptions, MemoryInfo, Result, error};

use crate::module::Module;
use crate::stream;
use crate::timer::Timer;

/// Device and pinned memory together.
const MEMORY_BYTES: usize = 8 << 30;

pub struct Example;

impl Backend for Example {
    fn device_count(&self) -> Result<usize> {
        Ok(1)
    }

    fn describe(&self, _ordinal: usize) -> Result<DeviceDescription> {
        let architecture = Architecture::Other { name: "example".into() };
        Ok(DeviceDescription::new("Example accelerator", architecture, MEMORY_BYTES))
    }

    fn open(&self, ordinal: usize, _options: &ExecutorOptions) -> Result<Arc<dyn Device>> {
        let description = self.describe(ordinal)?;
        Ok(Arc::new(Accelerator { description, free: MEMORY_BYTES.into() }))
    }
}

struct Accelerator {
    description: DeviceDescription,
    free: AtomicUsize,
}

impl Accelerator {
    fn layout(&self, bytes: usize) -> Layout {
        Layout::from_size_align(bytes.max(1), self.description.alignment).expect("it fits")
    }
}

// SAFETY: memory comes from the global allocator with the described alignment, and a stream's thread
// runs commands in order and reports each after its last access.
unsafe impl Device for Accelerator {
    fn description(&self) -> &DeviceDescription {
        &self.description
    }

    fn memory_info(&self) -> Result<MemoryInfo> {
        Ok(MemoryInfo { free: self.free.load(Relaxed), total: MEMORY_BYTES })
    }

    fn allocate(&self, _kind: MemoryKind, bytes: usize) -> Result<usize> {
        let taken = self.free.fetch_update(Relaxed, Relaxed, |free| free.checked_sub(bytes));
        taken.map_err(|free| error!(OutOfMemory, "the device has {free} bytes free"))?;
        // SAFETY: no layout of ours is empty.
        let block = unsafe { alloc(self.layout(bytes)) };
        if block.is_null() {
            self.free.fetch_add(bytes, Relaxed);
            return Err(error!(OutOfMemory, "the system refused"));
        }
        Ok(block.expose_provenance())
    }

    unsafe fn free(&self, _kind: MemoryKind, address: usize, bytes: usize) {
        // SAFETY: the caller's promise; allocating made the same layout.
        unsafe { dealloc(address as *mut u8, self.layout(bytes)) };
        self.free.fetch_add(bytes, Relaxed);
    }

    fn create_stream(&self, timeline: Arc<Timeline>, _priority: i32) -> Result<NewStream> {
        Ok(stream::start(timeline))
    }

    fn create_stopwatch(&self, hold: Option<Duration>) -> Result<Arc<dyn Stopwatch>> {
        Ok(Arc::new(Timer::new(hold)))
    }

    unsafe fn load_module(&self, image: &Image<'_>) -> Result<Box<dyn LoadedModule>> {
        // SAFETY: the caller's promise.
        Ok(Box::new(unsafe { Module::load(image) }?))
    }
}
