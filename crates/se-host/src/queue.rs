//! The producer's end of a stream.

use std::any::Any;
use std::sync::{Arc, OnceLock};

use rayon_core::ThreadPool;
use se_core::backend::{Command, Progress, Queue, Stamp, Stopwatch, TimedQueue, Timeline, Times};
use se_core::host::{HostFunction, KernelArg};
use se_core::{Args, DeviceAddress, Dim3, Event, Result};

use crate::copy::Rectangle;
use crate::kernel::Kernel;
use crate::lane::Lane;
use crate::op::{Op, Peer, Wait};
use crate::ring::{self, Writer};
use crate::scheduler::Scheduler;
use crate::timer::Timer;

pub struct HostQueue {
    writer: Writer,
    pub lane: Arc<Lane>,
    /// Streams that waits in the queue point at, placed by address.
    peers: [Option<Peer>; 8],
}

impl HostQueue {
    pub fn new(scheduler: Arc<Scheduler>, timeline: Arc<Timeline>, priority: i32) -> Self {
        let (writer, reader) = ring::new();
        Self {
            writer,
            lane: Lane::new(scheduler, timeline, priority, reader),
            peers: Default::default(),
        }
    }

    fn wait(&mut self, stamp: &Stamp, passes_failure: bool) -> Op {
        let address = Arc::as_ptr(stamp.progress()).addr();
        let peer = &mut self.peers[address.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 61];
        let evicted = peer.take_if(|peer| !Arc::ptr_eq(&**peer, stamp.progress()));
        let stream = Arc::as_ptr(peer.get_or_insert_with(|| Arc::new(stamp.progress().clone())));
        Op::Wait(Wait { stream, number: stamp.number(), passes_failure, _evicted: evicted })
    }
}

fn timer(stopwatch: &Arc<dyn Stopwatch>) -> Arc<Timer> {
    (stopwatch.clone() as Arc<dyn Any + Send + Sync>)
        .downcast()
        .expect("the stopwatch is this device's")
}

impl Queue for HostQueue {
    unsafe fn submit(&mut self, _number: u64, command: Command<'_>) -> Result<()> {
        let op = match command {
            Command::Launch(launch) => {
                // The function is this device's, and it makes no other kind.
                let kernel = std::ptr::from_ref(launch.function).cast::<Kernel>();
                // SAFETY: the lane keeps its reader until this queue is dropped.
                unsafe {
                    Op::push_launch(
                        &mut self.writer,
                        kernel,
                        &launch.grid,
                        launch.args,
                        launch.alignment,
                    )
                };
                self.lane.publish();
                return Ok(());
            }
            Command::Replay(plan, table) => {
                // SAFETY: as above. The plan is this device's too.
                unsafe {
                    Op::push_replay(&mut self.writer, std::ptr::from_ref(plan).cast(), table)
                };
                self.lane.publish();
                return Ok(());
            }
            Command::Copy(copy) if copy.rows == 1 => {
                Op::Copy { src: copy.src, dst: copy.dst, bytes: copy.width }
            }
            Command::Copy(copy) => Op::CopyRows(Box::new(Rectangle::from(copy))),
            Command::Fill(fill) => Op::Fill(fill),
            Command::Wait(stamp, kind) => self.wait(stamp, kind.passes_failure()),
            Command::Callback(callback) => Op::Callback(callback),
            Command::StartTimer(stopwatch) => Op::StartTimer(timer(stopwatch)),
            Command::StopTimer(stopwatch) => Op::StopTimer(timer(stopwatch)),
            Command::Marker => Op::Marker,
            _ => unreachable!("the core sends only what a device has declared"),
        };
        // SAFETY: as above.
        unsafe { op.push(&mut self.writer) };
        self.lane.publish();
        Ok(())
    }

    fn timed(&mut self) -> Option<&mut dyn TimedQueue> {
        Some(self)
    }
}

impl TimedQueue for HostQueue {
    unsafe fn submit_timed(&mut self, number: u64, command: Command<'_>) -> Result<Arc<dyn Times>> {
        let times = Arc::new(OnceLock::new());
        // SAFETY: the caller's promise. `submit` refuses nothing, so it publishes both records.
        unsafe {
            Op::Timed(times.clone()).push(&mut self.writer);
            self.submit(number, command)?;
        }
        Ok(times)
    }
}

impl Drop for HostQueue {
    fn drop(&mut self) {
        self.lane.keep(Box::new(std::mem::take(&mut self.peers)));
        self.lane.close();
    }
}

/// Starts a grid on `pool` with no executor or stream, and gives the event of its end.
///
/// # Safety
///
/// As for [`HostFunction::call`], with groups running at once. What `args` point at, scalars included,
/// stays valid until the event is complete.
///
/// ```
/// use se_core::host::{CallFrame, HostFunction, KernelStatus};
///
/// unsafe extern "C" fn fail_in_group_5(frame: *const CallFrame) -> KernelStatus {
///     // SAFETY: the runtime passes a valid frame.
///     if unsafe { (*(*frame).id).x } == 5 { frame.cast() } else { std::ptr::null() }
/// }
///
/// let pool = std::sync::Arc::new(rayon_core::ThreadPoolBuilder::new().build().unwrap());
/// let function = HostFunction::new("picky", fail_in_group_5);
/// // SAFETY: the kernel touches no memory.
/// let done = unsafe { se_host::launch_on_pool(&pool, &function, 64, &[])? };
/// assert!(done.wait().unwrap_err().to_string().contains("group (5, 0, 0)"));
/// # Ok::<(), se_core::Error>(())
/// ```
pub unsafe fn launch_on_pool(
    pool: &Arc<ThreadPool>,
    function: &HostFunction,
    grid: impl Into<Dim3>,
    args: &[KernelArg],
) -> Result<Event> {
    let grid = grid.into();
    if grid.groups()? == 0 {
        return Ok(Event::new());
    }
    let mut list = Args::new();
    for arg in args {
        list.address(DeviceAddress::new(arg.data.expose_provenance(), arg.bytes));
    }
    let timeline = Arc::new(Timeline::new(function.name()));
    let mut queue = HostQueue::new(Scheduler::new(pool.clone()), timeline, 0);
    let kernel = Arc::new(Kernel::new(function.clone()));
    // SAFETY: the lane has its reader, and is given the kernel to keep before the launch is published.
    unsafe { Op::push_launch(&mut queue.writer, Arc::as_ptr(&kernel), &grid, list.as_slice(), 1) };
    queue.lane.keep(Box::new(kernel));
    queue.lane.publish();
    Ok(Stamp::new(queue.lane.clone() as Arc<dyn Progress>, 1).into())
}
