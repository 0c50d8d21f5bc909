//! The platform and its one device.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use rayon_core::ThreadPoolBuilder;
use se_core::backend::{
    Backend, Device, Function, HostKernels, Image, LoadedModule, MemoryKind, NewStream, Plan,
    Planner, Step, Stopwatch, Timeline,
};
use se_core::host::HostFunction;
use se_core::{DeviceDescription, Error, ErrorKind, ExecutorOptions, MemoryInfo, Result};

use crate::description::describe;
use crate::kernel::Kernel;
use crate::module::SharedLibrary;
use crate::plan::HostPlan;
use crate::queue::HostQueue;
use crate::scheduler::Scheduler;
use crate::timer::Timer;
use crate::{copy, memory};

/// Unfinished commands on one stream before its producer waits.
const QUEUE_DEPTH: u64 = 4096;
/// A kernel may run on a waiting thread or a compute thread, so these match a main thread's stack.
const STACK_BYTES: usize = 8 << 20;

pub struct Host;

impl Backend for Host {
    fn device_count(&self) -> Result<usize> {
        Ok(1)
    }

    fn describe(&self, _ordinal: usize) -> Result<DeviceDescription> {
        describe()
    }

    fn open(&self, _ordinal: usize, options: &ExecutorOptions) -> Result<Arc<dyn Device>> {
        let description = describe()?;
        let own_pool = || {
            let threads = options.threads.unwrap_or(description.cores);
            let builder = ThreadPoolBuilder::new().num_threads(threads).stack_size(STACK_BYTES);
            let pool = builder.thread_name(|index| format!("se-compute-{index}")).build();
            pool.map_err(|error| {
                Error::with_source(
                    ErrorKind::Io,
                    format_args!("cannot start {threads} threads"),
                    error,
                )
            })
        };
        let pool = options.thread_pool.clone().map_or_else(|| own_pool().map(Arc::new), Ok)?;
        Ok(Arc::new(Cpu { scheduler: Scheduler::new(pool), description }))
    }
}

pub struct Cpu {
    pub scheduler: Arc<Scheduler>,
    description: DeviceDescription,
}

// SAFETY: memory comes from the global allocator with the described alignment, and lanes run commands
// in order and report each after its last access.
unsafe impl Device for Cpu {
    fn description(&self) -> &DeviceDescription {
        &self.description
    }

    fn memory_info(&self) -> Result<MemoryInfo> {
        memory::info()
    }

    fn allocate(&self, _kind: MemoryKind, bytes: usize) -> Result<usize> {
        memory::allocate(bytes)
    }

    unsafe fn free(&self, _kind: MemoryKind, address: usize, bytes: usize) {
        // SAFETY: the caller's promise.
        unsafe { memory::free(address, bytes) }
    }

    fn spread_on_host(&self, items: usize, bytes: usize, work: &(dyn Fn(Range<usize>) + Sync)) {
        copy::spread(&self.scheduler, items, bytes, work);
    }

    fn create_stream(&self, timeline: Arc<Timeline>, priority: i32) -> Result<NewStream> {
        let queue = HostQueue::new(self.scheduler.clone(), timeline, priority);
        Ok(NewStream { progress: queue.lane.clone(), queue: Box::new(queue), depth: QUEUE_DEPTH })
    }

    fn create_stopwatch(&self, hold: Option<Duration>) -> Result<Arc<dyn Stopwatch>> {
        Ok(Arc::new(Timer::new(hold)))
    }

    unsafe fn load_module(&self, image: &Image<'_>) -> Result<Box<dyn LoadedModule>> {
        // SAFETY: the caller's promise.
        Ok(Box::new(unsafe { SharedLibrary::load(image) }?))
    }

    fn host_kernels(&self) -> Option<&dyn HostKernels> {
        Some(self)
    }

    fn planner(&self) -> Option<&dyn Planner> {
        Some(self)
    }
}

impl Planner for Cpu {
    fn can_plan(&self, _step: &Step) -> bool {
        true
    }

    fn plan(&self, steps: &[Step]) -> Result<Box<dyn Plan>> {
        Ok(Box::new(HostPlan::new(steps)))
    }
}

impl HostKernels for Cpu {
    fn load(&self, function: HostFunction) -> Box<dyn Function> {
        Box::new(Kernel::new(function))
    }
}
