//! Streams: their queues, and waiting for a point in one. `worker` runs them.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::Condvar;

use super::copy::Transfer;
use super::graph::Program;
use super::launch::Job;
use super::{Driver, Handle, bad_handle, new_handle, worker};
use crate::Rule;
use crate::error::{Code, Result, require};
use crate::settings::settings;

/// Commands in a stream before an enqueue blocks, as a real driver's does at some depth.
const QUEUE_DEPTH: usize = 1024;
/// How long a call waits for the whole device before that counts as a deadlock.
const STALL: Duration = Duration::from_secs(20);
/// `CU_STREAM_NON_BLOCKING` and `hipStreamNonBlocking`.
const NON_BLOCKING: u32 = 1;

/// The moment at which a stream has finished `count` commands.
#[derive(Clone, Copy)]
pub(super) struct Point {
    pub stream: Handle,
    pub count: u64,
}

/// For each other stream, how many of its commands are known to come first.
pub(super) type Predecessors = Arc<BTreeMap<Handle, u64>>;

pub(super) enum Work {
    Transfer(Transfer),
    Launch(Job),
    Record(Arc<OnceLock<Instant>>),
    Wait(Point),
    Graph(Arc<Program>),
}

pub(super) struct Command {
    pub work: Work,
    /// The allocations and modules that must outlive it.
    pub uses: Vec<usize>,
}

pub(super) struct Stream {
    pub device: usize,
    priority: i32,
    /// Unfinished commands, the running one included.
    pub queue: VecDeque<Arc<Command>>,
    pub done: u64,
    /// The worker dawdles once `done` reaches this.
    pub released: u64,
    /// The lowest count that a thread waits for.
    pub awaited: u64,
    pub after: Predecessors,
    pub rng: fastrand::Rng,
    pub has_worker: bool,
    pub wake_worker: Arc<Condvar>,
    pub destroyed: bool,
}

impl Stream {
    pub fn tail(&self) -> u64 {
        self.done + self.queue.len() as u64
    }

    /// Lets the first `count` commands run without delay, and no others.
    pub fn hurry(&mut self, count: u64) {
        if count > self.released {
            self.released = count;
            self.wake_worker.notify_one();
        }
    }

    /// Ends the handle's life. Returns whether a worker still needs the stream, and will remove it.
    pub fn close(&mut self) -> bool {
        self.destroyed = true;
        if self.queue.is_empty() {
            self.wake_worker.notify_one();
        }
        self.has_worker
    }
}

impl Driver {
    pub fn create_stream(&mut self, flags: u32, priority: i32) -> Result<Handle> {
        let device = self.current_healthy()?;
        require(flags <= NON_BLOCKING, Code::INVALID_VALUE)?;
        if flags != NON_BLOCKING {
            Rule::NullStream
                .report("a stream without the non-blocking flag waits for the null stream");
        }
        let limits = self.vendor.limits();
        self.streams_made += 1;
        let seed = fastrand::Rng::with_seed(settings().seed).u64(..) ^ self.streams_made;
        let stream = Stream {
            device,
            priority: priority.clamp(limits.greatest_priority, limits.least_priority),
            queue: VecDeque::new(),
            done: 0,
            released: 0,
            awaited: u64::MAX,
            after: Predecessors::default(),
            rng: fastrand::Rng::with_seed(seed),
            has_worker: false,
            wake_worker: Arc::default(),
            destroyed: false,
        };
        let handle = new_handle();
        self.streams.insert(handle, stream);
        Ok(handle)
    }

    /// Returns at once. Queued work still runs.
    pub fn destroy_stream(&mut self, handle: Handle) -> Result {
        self.current()?;
        let device = self.stream(handle)?.device;
        self.captures.remove(&handle);
        self.streams.retain(|&key, stream| key != handle || stream.close());
        self.healthy(device)
    }

    pub fn stream_device(&self, handle: Handle) -> Result<usize> {
        Ok(self.stream(handle)?.device)
    }

    pub fn stream_priority(&self, handle: Handle) -> Result<i32> {
        self.current()?;
        Ok(self.stream(handle)?.priority)
    }

    pub fn query_stream(&mut self, handle: Handle) -> Result {
        self.current()?;
        self.poll(self.tail(handle)?, self.stream_device(handle)?)
    }

    pub fn synchronize_stream(&mut self, handle: Handle) -> Result {
        self.current()?;
        self.synchronize(self.tail(handle)?, self.stream_device(handle)?)
    }

    pub fn synchronize_device(&mut self) -> Result {
        let device = self.current()?;
        self.drain(device, None);
        self.healthy(device)
    }

    pub(super) fn stream(&self, handle: Handle) -> Result<&Stream> {
        // 1 and 2 are both vendors' names for the legacy and the per-thread default stream.
        if handle <= 2 {
            return Err(Rule::NullStream.refuse(Code::INVALID_HANDLE, "the default stream is used"));
        }
        let stream = self.streams.get(&handle).filter(|stream| !stream.destroyed);
        stream.ok_or_else(|| bad_handle("stream", handle))
    }

    pub(super) fn tail(&self, stream: Handle) -> Result<Point> {
        Ok(Point { stream, count: self.stream(stream)?.tail() })
    }

    /// Checks that a command may be enqueued, waits for room, and returns the stream's device. It
    /// comes before a command's other checks, which would not survive the wait.
    pub(super) fn admit(&mut self, handle: Handle) -> Result<usize> {
        let stream = self.stream(handle)?;
        let device = stream.device;
        self.require_current(device, "stream")?;
        if stream.queue.len() >= QUEUE_DEPTH {
            let count = stream.done + QUEUE_DEPTH as u64 / 2;
            self.synchronize(Point { stream: handle, count }, device)?;
        }
        self.healthy(device).map(|()| device)
    }

    pub(super) fn push(&mut self, handle: Handle, command: Command) -> Result {
        if let Some(capture) = self.captures.get_mut(&handle) {
            return capture.add(command);
        }
        let vendor = self.vendor;
        let stream = self.streams.get_mut(&handle).ok_or_else(|| bad_handle("stream", handle))?;
        if !stream.has_worker {
            worker::spawn(vendor, handle).map_err(|_| Code::OUT_OF_MEMORY)?;
            stream.has_worker = true;
        } else if stream.queue.is_empty() {
            stream.wake_worker.notify_one();
        }
        stream.queue.push_back(Arc::new(command));
        Ok(())
    }

    /// The stream of a point that is not yet reached.
    fn short_of(&mut self, point: Point) -> Option<&mut Stream> {
        self.streams.get_mut(&point.stream).filter(|stream| stream.done < point.count)
    }

    pub(super) fn reached(&self, point: Point) -> bool {
        self.streams.get(&point.stream).is_none_or(|stream| stream.done >= point.count)
    }

    /// Now and then a poll hurries the work, so that a polling loop is not slow.
    pub(super) fn poll(&mut self, point: Point, device: usize) -> Result {
        self.forbid_in_capture()?;
        self.healthy(device)?;
        let Some(stream) = self.short_of(point) else { return Ok(()) };
        if stream.rng.u8(..4) == 0 {
            stream.hurry(point.count);
        }
        Err(Code::NOT_READY)
    }

    /// Waits for a point, or for `device` to fault.
    pub(super) fn synchronize(&mut self, point: Point, device: usize) -> Result {
        self.forbid_in_capture()?;
        self.wait(point, None, |driver| driver.healthy(device).is_err());
        self.healthy(device)
    }

    /// Waits, with the lock released, until `point`, `deadline` or `give_up`.
    pub(super) fn wait(
        &mut self,
        point: Point,
        deadline: Option<Instant>,
        give_up: impl Fn(&Self) -> bool,
    ) {
        while !give_up(self)
            && deadline.is_none_or(|deadline| Instant::now() < deadline)
            && let Some(stream) = self.short_of(point)
        {
            stream.hurry(point.count);
            stream.awaited = stream.awaited.min(point.count);
            match deadline {
                Some(deadline) => _ = self.progress.wait_until(&mut self.state, deadline),
                None => self.progress.wait(&mut self.state),
            }
        }
    }

    /// Waits for all that is queued on `device`, as a driver may when it loads or releases
    /// something. Queued work that uses what is being `released` is reported, and waited for.
    pub(super) fn drain(&mut self, device: usize, released: Option<usize>) {
        let mut waits = Vec::new();
        for (&handle, stream) in &self.streams {
            let used = released.filter(|key| stream.queue.iter().any(|c| c.uses.contains(key)));
            // After a fault nothing more runs, so the caller is right to think the work over.
            if let Some(key) = used.filter(|_| self.healthy(stream.device).is_ok()) {
                Rule::InUse
                    .report(format!("work queued on stream {handle:#x} still uses {key:#x}"));
            }
            if used.is_some() || stream.device == device {
                waits.push((Point { stream: handle, count: stream.tail() }, used.is_some()));
            }
        }
        let deadline = Instant::now() + STALL;
        for (point, is_user) in waits {
            self.wait(point, (!is_user).then_some(deadline), |_| false);
            if !self.reached(point) {
                let stream = point.stream;
                Rule::Stall.report(format!(
                    "it waits for the device, and stream {stream:#x} was held for {STALL:?}"
                ));
            }
        }
    }
}
