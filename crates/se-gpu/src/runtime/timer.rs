//! Timers: two events, and for the delay mode a kernel that spins on a pinned flag.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use se_core::backend::Stopwatch;
use se_core::{LaunchDims, Reading, Result};

use super::gpu::Gpu;
use crate::delay::{self, DelayKernel};
use crate::driver::{Context, EventHandle, FunctionHandle, ModuleHandle, StreamHandle};

/// The driver objects of timers that are over, kept because making and freeing them can wait for the
/// device, and would disturb what is being timed.
#[derive(Debug, Default)]
pub struct TimerStock {
    pub events: Vec<EventHandle>,
    flags: Vec<usize>,
    module: Option<(ModuleHandle, DelayKernel)>,
    function: Option<FunctionHandle>,
}

impl TimerStock {
    /// An idle event that keeps time.
    ///
    /// # Safety
    ///
    /// The context is bound.
    pub unsafe fn event(&mut self, context: &dyn Context) -> Result<EventHandle> {
        // SAFETY: the caller's promise.
        self.events.pop().map_or_else(|| unsafe { context.create_event(true) }, Ok)
    }

    /// The delay kernel, and `timeout` in its ticks.
    ///
    /// # Safety
    ///
    /// The context is bound.
    unsafe fn delay(
        &mut self,
        context: &dyn Context,
        timeout: Duration,
    ) -> Result<(FunctionHandle, u64)> {
        // SAFETY: the caller's promise; the image is ours, and is kept with its module.
        unsafe {
            let (module, kernel) = match &mut self.module {
                Some(loaded) => loaded,
                vacant => {
                    let kernel = context.delay_kernel()?;
                    vacant.insert((context.load_module(&kernel.image)?, kernel))
                }
            };
            let function = match self.function {
                Some(function) => function,
                None => *self.function.insert(context.function(*module, delay::SYMBOL)?.handle),
            };
            Ok((function, kernel.ticks(timeout)))
        }
    }

    /// The releaser's job when the executor has closed.
    pub fn destroy(self, context: &dyn Context) {
        // SAFETY: the releaser binds the context, and no timer or stream is left to use these.
        unsafe {
            self.events.iter().for_each(|&event| _ = context.destroy_event(event));
            self.flags.iter().for_each(|&flag| _ = context.free_pinned(flag));
            self.module.iter().for_each(|&(module, _)| _ = context.unload_module(module));
        }
    }
}

/// A stream keeps its timers until their commands are complete, so a dropped one is idle.
pub struct Timer {
    gpu: Arc<Gpu>,
    /// The start, and the stop.
    events: Vec<EventHandle>,
    hold: Option<Hold>,
}

struct Hold {
    kernel: FunctionHandle,
    flags: usize,
    ticks: u64,
}

impl Hold {
    /// Set by the host to release the kernel, and by the kernel when it times out.
    fn flags(&self) -> &[AtomicU32; 2] {
        // SAFETY: eight aligned bytes of pinned host memory, which this timer owns.
        unsafe { &*std::ptr::with_exposed_provenance(self.flags) }
    }
}

impl Timer {
    pub fn new(gpu: &Arc<Gpu>, timeout: Option<Duration>) -> Result<Self> {
        let mut timer = Self { gpu: gpu.clone(), events: Vec::new(), hold: None };
        // SAFETY: the context is bound.
        gpu.call(|context| unsafe {
            let mut stock = gpu.timers.lock();
            for _ in 0..2 {
                timer.events.push(stock.event(context)?);
            }
            let Some(timeout) = timeout else { return Ok(()) };
            let (kernel, ticks) = stock.delay(context, timeout)?;
            let flags = stock
                .flags
                .pop()
                .map_or_else(|| context.allocate_pinned(size_of::<[u32; 2]>()), Ok)?;
            timer
                .hold
                .insert(Hold { kernel, flags, ticks })
                .flags()
                .iter()
                .for_each(|flag| flag.store(0, SeqCst));
            Ok(())
        })?;
        Ok(timer)
    }

    /// # Safety
    ///
    /// The context is bound, and `stream` and this timer outlive the work.
    pub unsafe fn start(&self, context: &dyn Context, stream: StreamHandle) -> Result<()> {
        // SAFETY: the caller's promise, and these are the delay kernel's parameters.
        unsafe {
            if let Some(Hold { kernel, flags, ticks }) = &self.hold {
                let parameters =
                    [std::ptr::from_ref(flags).cast(), std::ptr::from_ref(ticks).cast()];
                context.launch(stream, *kernel, &LaunchDims::new(1), &parameters)?;
            }
            context.record_event(stream, self.events[0]).inspect_err(|_| self.release())
        }
    }

    /// # Safety
    ///
    /// As for [`start`](Self::start).
    pub unsafe fn stop(&self, context: &dyn Context, stream: StreamHandle) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { context.record_event(stream, self.events[1]) }
    }
}

impl Stopwatch for Timer {
    fn release(&self) {
        if let Some(hold) = &self.hold {
            hold.flags()[0].store(1, SeqCst);
        }
    }

    fn read(&self) -> Result<Reading> {
        // SAFETY: the context is bound, and the events are this timer's.
        let elapsed =
            self.gpu.call(|context| unsafe { context.elapsed(self.events[0], self.events[1]) })?;
        let hold_timed_out =
            self.hold.as_ref().is_some_and(|hold| hold.flags()[1].load(SeqCst) != 0);
        Ok(Reading::new(elapsed, hold_timed_out))
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        let mut stock = self.gpu.timers.lock();
        stock.events.append(&mut self.events);
        stock.flags.extend(self.hold.as_ref().map(|hold| hold.flags));
    }
}
