//! The consumer's end of a stream. Any thread that claims it runs its commands.

use std::any::Any;
use std::cell::UnsafeCell;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use crossbeam_utils::CachePadded;
use parking_lot::Mutex;
use se_core::backend::{Progress, Stamp, Timeline, spawn_blocking};
use se_core::internal::float_mode_is_default;
use smallvec::SmallVec;

use crate::clock::{Tick, spin_until};
use crate::copy;
use crate::gate::{Gate, Released};
use crate::op::{Op, Wait};
use crate::ring::Reader;
use crate::scheduler::Scheduler;

/// How deep a consumer follows waits into other streams on its own stack.
const MAX_NESTING: u32 = 8;
/// How long a waiter spins while another thread runs its work. Sleeping and waking cost about this.
const SPIN_NS: u64 = 30_000;

pub struct Lane {
    pub gate: CachePadded<Gate>,
    /// The claim's holder may use this. It is `None` once the stream is finished.
    reader: CachePadded<UnsafeCell<Option<Reader>>>,
    pub timeline: Arc<Timeline>,
    pub priority: i32,
    scheduler: Arc<Scheduler>,
    this: Weak<Self>,
    /// What commands in the queue point at, once the producer has let go of it.
    kept: Mutex<Vec<Box<dyn Send>>>,
}

// SAFETY: only `reader` is not `Sync`, and the gate gives it to one thread at a time.
unsafe impl Sync for Lane {}

/// Why a consumer stopped.
pub enum Stop {
    /// It reached its target.
    Done,
    /// Its turn is over.
    Preempted,
    /// Another thread has the stream, perhaps to run a callback.
    Busy,
    /// The next command waits for this.
    Blocked(Stamp),
}

/// A limit on a consumer's time that reads the clock only after 1, 2, 4, ... commands.
pub struct Turn {
    start: Option<Tick>,
    commands: u64,
}

impl Turn {
    const LENGTH_NS: u64 = 200_000;

    pub fn limited(start: Tick) -> Self {
        Self { start: Some(start), commands: 0 }
    }

    fn unlimited() -> Self {
        Self { start: None, commands: 0 }
    }

    #[inline]
    fn is_over(&mut self) -> bool {
        self.commands += 1;
        self.commands.is_power_of_two()
            && self.start.is_some_and(|start| start.elapsed_ns() > Self::LENGTH_NS)
    }
}

impl Lane {
    pub fn new(
        scheduler: Arc<Scheduler>,
        timeline: Arc<Timeline>,
        priority: i32,
        reader: Reader,
    ) -> Arc<Self> {
        Arc::new_cyclic(|this| Self {
            gate: CachePadded::default(),
            reader: CachePadded::new(UnsafeCell::new(Some(reader))),
            kept: Mutex::default(),
            this: this.clone(),
            timeline,
            priority,
            scheduler,
        })
    }

    fn of(stream: &Arc<dyn Progress>) -> Option<&Self> {
        (&**stream as &dyn Any).downcast_ref()
    }

    fn shared(&self) -> Arc<Self> {
        self.this.upgrade().expect("a lane is only ever reached through its `Arc`")
    }

    /// Publishes the record just written.
    #[inline]
    pub fn publish(&self) {
        if self.gate.push() {
            self.schedule();
        }
    }

    /// Hands this lane, which is marked as watched, to the scheduler.
    #[cold]
    pub fn schedule(&self) {
        self.scheduler.watch(self.shared());
    }

    /// Keeps `object` until the stream is finished.
    pub fn keep(&self, object: Box<dyn Send>) {
        self.kept.lock().push(object);
    }

    pub fn close(&self) {
        self.gate.close();
        if self.gate.claim().is_some() {
            // SAFETY: claimed just now.
            unsafe { self.release(self.timeline.completed()) };
        }
    }

    /// # Safety
    ///
    /// The caller has the claim, and gives it up.
    #[inline]
    unsafe fn release(&self, done: u64) {
        match self.gate.release(done) {
            Released::Nothing => {}
            Released::Watch => self.schedule(),
            // SAFETY: the lane stays claimed, by nobody.
            Released::Finish => unsafe { self.finish() },
        }
    }

    #[cold]
    unsafe fn finish(&self) {
        // SAFETY: the caller has the claim.
        unsafe { *self.reader.get() = None };
        let kept = std::mem::take(&mut *self.kept.lock());
        drop(kept);
    }

    /// Runs commands on this thread, up to number `target` or as many as there are now.
    pub fn run(&self, target: u64, turn: &mut Turn, nesting: u32) -> Stop {
        let Some(pushed) = self.gate.claim() else { return Stop::Busy };
        let (mut done, target) = (self.timeline.completed(), target.min(pushed));
        // SAFETY: this thread has the claim, and a lane that could be claimed is not finished.
        let reader = unsafe { (*self.reader.get()).as_mut().unwrap_unchecked() };
        let stop = loop {
            if done >= target {
                break Stop::Done;
            }
            let number = done + 1;
            // SAFETY: the claim acquired this record, which starts with an `Op`. It is moved or dropped
            // only together with the `pop` that leaves it behind.
            unsafe {
                let record = reader.peek().cast::<Op>();
                match *record {
                    Op::Launch { .. } => self.launch(record, number),
                    Op::Timed(_) => self.run_timed(reader, number),
                    Op::Replay { plan, cells } => {
                        let table = std::slice::from_raw_parts(Op::tail(record), cells);
                        if !self.timeline.failed_by(number)
                            && let Err(error) = (*plan).replay(&self.scheduler, table, number)
                        {
                            self.timeline.fail(number, &error);
                        }
                    }
                    Op::Callback(_) => {
                        // The claim goes with the callback, which holds later commands.
                        let lane = self.shared();
                        spawn_blocking(move || lane.run_callbacks(done));
                        return Stop::Busy;
                    }
                    ref op => {
                        if let Some(stop) = self.execute(op, number, turn, nesting) {
                            break stop;
                        }
                        record.drop_in_place();
                    }
                }
                reader.pop();
            }
            self.timeline.complete(number);
            done = number;
            if turn.is_over() && done < target {
                break Stop::Preempted;
            }
        };
        // SAFETY: claimed above.
        unsafe { self.release(done) };
        stop
    }

    /// # Safety
    ///
    /// `record` is the next in the queue, and the caller has the claim.
    #[inline(always)]
    unsafe fn launch(&self, record: *mut Op, number: u64) {
        // SAFETY: the core keeps the kernel and its arguments valid until the launch is complete.
        unsafe {
            if let Op::Launch { kernel, ref grid, arg_count } = *record
                && !self.timeline.failed_by(number)
            {
                let args = std::slice::from_raw_parts(Op::tail(record), arg_count as usize);
                if let Err(error) = (*kernel).launch(&self.scheduler, grid, args, number) {
                    self.timeline.fail(number, &error);
                }
            }
        }
    }

    /// Runs the launch, copy or fill behind an [`Op::Timed`], and leaves its record to be popped.
    ///
    /// # Safety
    ///
    /// As for [`launch`](Self::launch).
    #[cold]
    #[inline(never)]
    unsafe fn run_timed(&self, reader: &mut Reader, number: u64) {
        // SAFETY: as in `run`. Both records were published at once.
        unsafe {
            let Op::Timed(times) = reader.peek().cast::<Op>().read() else { return };
            reader.pop();
            let (record, start) = (reader.peek().cast::<Op>(), Instant::now());
            match &*record {
                Op::Launch { .. } => self.launch(record, number),
                op => _ = self.execute(op, number, &mut Turn::unlimited(), 0),
            }
            let _ = times.set(start..Instant::now());
            record.drop_in_place();
        }
    }

    /// Runs the callbacks that follow command `done`, up to the first command of another kind.
    ///
    /// # Safety
    ///
    /// The caller has the claim, and gives it up.
    unsafe fn run_callbacks(&self, mut done: u64) {
        // SAFETY: as in `run`. Loading the gate acquires the records pushed since the claim.
        unsafe {
            let reader = (*self.reader.get()).as_mut().unwrap_unchecked();
            while done < self.gate.load().pushed() {
                let record = reader.peek().cast::<Op>();
                let Op::Callback(callback) = &*record else { break };
                let callback = std::ptr::read(callback);
                reader.pop();
                done += 1;
                callback.run(done);
                self.timeline.complete(done);
            }
            self.release(done);
        }
    }

    /// Runs a command that stays on this thread, or says why it cannot end yet.
    ///
    /// # Safety
    ///
    /// `op` is the next in the queue, and the caller has the claim.
    #[inline(always)]
    unsafe fn execute(&self, op: &Op, number: u64, turn: &mut Turn, nesting: u32) -> Option<Stop> {
        // SAFETY: the core keeps a command's memory valid and free of conflicts until it is complete.
        unsafe {
            match op {
                Op::Wait(wait) => return self.pass(wait, number, turn, nesting),
                _ if self.timeline.failed_by(number) => {}
                &Op::Copy { src, dst, bytes } => copy::copy(&self.scheduler, src, dst, bytes),
                Op::CopyRows(rectangle) => rectangle.copy(&self.scheduler),
                Op::Fill(fill) => copy::fill(&self.scheduler, fill),
                Op::StartTimer(timer) => return timer.start().map(Stop::Blocked),
                Op::StopTimer(timer) => timer.stop(),
                Op::Marker
                | Op::Launch { .. }
                | Op::Replay { .. }
                | Op::Callback(_)
                | Op::Timed(_) => {}
            }
        }
        None
    }

    /// Gets past a wait, if need be by running the other stream as far as the wait needs.
    unsafe fn pass(&self, wait: &Wait, number: u64, turn: &mut Turn, nesting: u32) -> Option<Stop> {
        // SAFETY: the stream is kept alive while the wait is in the queue.
        let stream = unsafe { &*wait.stream };
        let other = stream.timeline();
        if other.completed() < wait.number {
            let near = |lane: &&Self| {
                nesting < MAX_NESTING && Arc::ptr_eq(&lane.scheduler, &self.scheduler)
            };
            let stop =
                Self::of(stream).filter(near).map(|lane| lane.run(wait.number, turn, nesting + 1));
            if other.completed() < wait.number {
                let blocked = || Stop::Blocked(Stamp::new(stream.clone(), wait.number));
                return Some(
                    stop.filter(|stop| matches!(stop, Stop::Preempted)).unwrap_or_else(blocked),
                );
            }
        }
        if wait.passes_failure
            && let Err(error) = other.outcome(wait.number)
        {
            self.timeline.fail(number, &error);
        }
        None
    }

    /// Runs what command `number` depends on, however long the chain of streams.
    #[cold]
    fn drive_past(&self, number: u64, mut stop: Stop) {
        let mut goals = SmallVec::<[Stamp; 4]>::new();
        goals.push(Stamp::new(self.shared(), number));
        while let Some(goal) = goals.last() {
            match stop {
                Stop::Blocked(next) => goals.push(next),
                Stop::Busy => self.wait_for_another_thread(goal),
                Stop::Done | Stop::Preempted => {}
            }
            while goals.last().is_some_and(Stamp::is_complete) {
                goals.pop();
            }
            let Some(goal) = goals.last() else { return };
            stop = match Self::of(goal.progress()) {
                Some(lane) => lane.run(goal.number(), &mut Turn::unlimited(), 0),
                None => Stop::Busy,
            };
        }
    }

    /// Returns when `goal` is complete, or when it is worth trying to run it again.
    fn wait_for_another_thread(&self, goal: &Stamp) {
        let free = || Self::of(goal.progress()).is_some_and(|lane| !lane.gate.load().is_claimed());
        // Looking takes cache lines away from the thread at work, so look less and less often.
        let (start, mut interval) = (Tick::now(), 50);
        while start.elapsed_ns() < SPIN_NS {
            if goal.is_complete() || free() {
                return;
            }
            spin_until(interval, || false);
            interval = (2 * interval).min(2000);
        }
        // Workers take it from here, unless this is a thread that they would need.
        let is_needed = rayon_core::current_thread_index().is_some();
        goal.sleep(is_needed.then(|| Instant::now() + Duration::from_micros(500)));
    }
}

impl Progress for Lane {
    fn timeline(&self) -> &Timeline {
        &self.timeline
    }

    fn drive(&self, number: u64) {
        if !float_mode_is_default() {
            return;
        }
        match self.run(number, &mut Turn::unlimited(), 0) {
            Stop::Done => {}
            stop => self.drive_past(number, stop),
        }
    }
}
