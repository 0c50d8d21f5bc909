//! A stream: the driver's, and a queue on the host in front of it.
//!
//! Commands go straight to the driver until one cannot: a callback, or a wait for a point that has no
//! event of this context yet. From then on they are *held*, and a pump on one of the runtime's threads
//! feeds them through until the queue is empty. Whatever can fail a command on the host has therefore
//! happened by the time that it is issued, so a wait that goes to the driver already knows its outcome,
//! short of a fault, which fails every stream alike.
//!
//! No thread holds two streams' locks, or holds one while it reports progress, which runs wakers.

use std::any::Any;
use std::collections::VecDeque;
use std::fmt;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::task::Wake;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use se_core::backend::{
    Command, Interop, NewStream, Progress, Queue, Stamp, TimedQueue, Timeline, Times,
    spawn_blocking,
};
use se_core::{Architecture, Error, NativeHandles, Result, ensure};

use super::background::unless_exiting;
use super::device::native_context;
use super::gpu::Gpu;
use super::markers::{Event, Markers, OwnedStream};
use super::op::{Op, Work};
use super::times::Bracket;
use crate::driver::StreamHandle;

/// Half of what a driver queues before its calls block, which leaves room for markers.
const QUEUE_DEPTH: u64 = 512;
/// Often enough for a producer that waits for room to leave the device some work.
const MARK_EVERY: u32 = 128;
/// After this many failures to learn what has finished, a stream blocks to find out.
const MAX_LOST_CALLS: u32 = 16;
/// Long enough for the stream's lock to be handed over by a producer that is only busy.
const POLL_PATIENCE: Duration = Duration::from_millis(1);

/// Something that work in the driver needs. Its destructor must not wait or use a stream.
pub type Kept = Arc<dyn Send + Sync>;

pub struct GpuStream {
    gpu: Arc<Gpu>,
    handle: StreamHandle,
    timeline: Arc<Timeline>,
    /// Follows `Markers::issued` while commands are held, for those who wait for that.
    pumped: Arc<Timeline>,
    this: Weak<Self>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    markers: Markers,
    submitted: u64,
    /// Each with whether a marker is to follow it. The last is number `submitted`.
    held: VecDeque<(Op, bool)>,
    /// From the first command held until the pump finds none.
    pumping: bool,
    /// Timers, replaced graphs and the ends of turns, each until a command is complete.
    kept: Vec<(u64, Kept)>,
    lost_calls: u32,
    closed: bool,
}

/// How to get past a wait.
enum Passage {
    /// Its work is known to be complete.
    Clear,
    Event(Arc<Event>),
    /// Ask again after this.
    Later(Stamp),
}

impl GpuStream {
    pub fn open(
        gpu: &Arc<Gpu>,
        timeline: Arc<Timeline>,
        handle: StreamHandle,
        owned: bool,
    ) -> NewStream {
        let markers = Markers::new(owned.then(|| OwnedStream(gpu.releaser.clone(), handle)));
        let stream = Arc::new_cyclic(|this| Self {
            gpu: gpu.clone(),
            pumped: Arc::new(Timeline::new("")),
            this: this.clone(),
            state: Mutex::new(State { markers, ..State::default() }),
            handle,
            timeline,
        });
        NewStream {
            queue: Box::new(Producer(stream.clone())),
            progress: stream,
            depth: QUEUE_DEPTH,
        }
    }

    fn shared(&self) -> Arc<Self> {
        self.this.upgrade().expect("a stream is only ever reached through its `Arc`")
    }

    /// Fails the stream if a call that tracks progress did. The work may still be running, so it is not
    /// reported until a later call tells.
    fn track(&self, state: &mut State, result: Result<()>) {
        let Err(error) = result else { return };
        state.lost_calls += 1;
        self.fail_unfinished(state, &error);
        if state.lost_calls > MAX_LOST_CALLS {
            // SAFETY: the context is bound, and the stream is not finished.
            match self.gpu.call(|context| unsafe { context.synchronize_stream(self.handle) }) {
                Ok(()) => state.markers.reached_end(),
                Err(error) => self.gpu.declare_fault(&error),
            }
        }
    }

    fn fail_unfinished(&self, state: &State, error: &Error) {
        self.timeline.fail(state.markers.done + 1, self.gpu.fault().unwrap_or(error));
    }

    fn mark_end(&self, state: &mut State) {
        if self.gpu.fault().is_none() {
            let result = state.markers.mark(&self.gpu, self.handle);
            self.track(state, result);
        }
    }

    /// Has a marker cover command `number`, now or as soon as it is issued.
    fn mark_at(&self, state: &mut State, number: u64) {
        let behind = state.submitted.saturating_sub(number) as usize;
        if let Some(index) = state.held.len().checked_sub(behind + 1) {
            state.held[index].1 = true;
        } else if number <= state.markers.issued && !state.markers.covers(number) {
            self.mark_end(state);
        }
    }

    /// Unlocks, and reports what is known to be complete.
    fn report(&self, mut state: MutexGuard<'_, State>) {
        if let Some(fault) = self.gpu.fault() {
            self.fail_unfinished(&state, fault);
            state.markers.reached_end();
        }
        let done = state.markers.done;
        state.kept.retain(|(number, _)| *number > done);
        if state.closed && done == state.submitted {
            state.markers.clear();
            state.held = VecDeque::new();
        }
        drop(state);
        self.timeline.advance(done);
    }

    /// Asks the driver what has finished, and reports.
    fn refresh(&self, mut state: MutexGuard<'_, State>, may_block: bool) {
        if state.markers.done < state.markers.issued && self.gpu.fault().is_none() {
            // The core polls from its own threads too.
            unless_exiting(|| {
                let result = state.markers.refresh(&self.gpu, self.handle, may_block);
                self.track(&mut state, result);
            });
        }
        self.report(state);
    }

    /// Issues the next command. An error leaves its number free.
    #[inline]
    fn issue(&self, state: &mut State, work: &Work) -> Result<()> {
        let number = state.markers.issued + 1;
        if let Some(timer) = work.timer() {
            // Whoever waits for earlier work must not come to wait for the timer's hold. A marker
            // before the stop would only be counted in the reading.
            if matches!(work, Work::StartTimer(_)) {
                self.mark_end(state);
            }
            // Starting takes two calls. If only the first goes through, it still needs the timer.
            state.kept.push((number, timer.clone()));
            state.markers.unmarked += 1;
        }
        if !self.timeline.failed_by(number) {
            if work.is_exclusive() {
                self.start_in_turn(state, work, number)?;
            } else {
                self.start(state, work, number)?;
            }
        }
        self.issued(state, number);
        Ok(())
    }

    #[inline]
    fn start(&self, state: &mut State, work: &Work, number: u64) -> Result<()> {
        let retire = &mut |old| state.kept.push((number - 1, old));
        // SAFETY: the context is bound, the stream is not finished, and the core keeps what the command
        // uses valid until it is reported complete.
        match self.gpu.call(|context| unsafe { work.issue(context, self.handle, retire) }) {
            // Part of it may be running, so it keeps its number and its buffers.
            Err(error) if work.is_routine() => self.timeline.fail(number, &error),
            result => result?,
        }
        state.markers.unmarked += 1;
        Ok(())
    }

    /// Starts exclusive work after all such work that the driver has already, on any stream.
    #[cold]
    fn start_in_turn(&self, state: &mut State, work: &Work, number: u64) -> Result<()> {
        let end = Event::new(&self.gpu, state.markers.owned.clone())?;
        let mut turn = self.gpu.turn.lock();
        if let Some(before) = turn.upgrade() {
            // SAFETY: the context is bound, and both handles are alive.
            self.gpu.call(|context| unsafe { context.wait_event(self.handle, before.handle) })?;
        }
        self.start(state, work, number)?;
        // SAFETY: likewise, and the event is new.
        match self.gpu.call(|context| unsafe { context.record_event(self.handle, end.handle) }) {
            Ok(()) => *turn = Arc::downgrade(&end),
            Err(error) => self.timeline.fail(number, &error),
        }
        state.kept.push((number, end));
        Ok(())
    }

    #[inline]
    fn issued(&self, state: &mut State, number: u64) {
        state.markers.issued = number;
        if state.markers.unmarked >= MARK_EVERY {
            self.mark_end(state);
        }
    }

    /// Finds out how this stream can wait for `stamp`. The caller holds no stream's lock.
    fn passage(&self, stamp: &Stamp) -> Passage {
        // Another context can fault without this one, so its work is waited for on the host.
        let other = (&**stamp.progress() as &dyn Any).downcast_ref::<Self>();
        let other = other.filter(|other| Arc::ptr_eq(&other.gpu, &self.gpu));
        if stamp.is_complete() {
            return Passage::Clear;
        }
        let Some(other) = other else { return Passage::Later(stamp.clone()) };
        let (number, mut state) = (stamp.number(), other.state.lock());
        other.mark_at(&mut state, number);
        match state.markers.covering(number) {
            // The driver would make the enqueue wait, so the thread that is waiting ends a hold.
            Some((_, event)) if event.awaited.load(Relaxed) && self.gpu.locks_awaited_events() => {
                Passage::Later(stamp.clone())
            }
            Some((_, event)) => Passage::Event(event.clone()),
            None if state.markers.done >= number => Passage::Clear,
            None if state.markers.issued < number => {
                Passage::Later(Stamp::new(other.pumped.clone(), number))
            }
            None => Passage::Later(stamp.clone()),
        }
    }

    /// Issues the next command, a wait, or gives the point after which to try again.
    fn issue_wait(
        &self,
        state: &mut MutexGuard<'_, State>,
        stamp: &Stamp,
        passes_failure: bool,
    ) -> Option<Stamp> {
        match MutexGuard::unlocked(state, || self.passage(stamp)) {
            Passage::Clear => {}
            Passage::Later(blocker) => return Some(blocker),
            Passage::Event(event) => {
                // SAFETY: the context is bound, and both handles are alive.
                let waited =
                    self.gpu.call(|gpu| unsafe { gpu.wait_event(self.handle, event.handle) });
                if waited.is_err() {
                    // Waiting on the host orders just as well, and a fault will show there.
                    return Some(stamp.clone());
                }
                state.markers.unmarked += 1;
            }
        }
        let number = state.markers.issued + 1;
        if passes_failure && let Err(error) = stamp.outcome() {
            self.timeline.fail(number, &error);
        }
        self.issued(state, number);
        None
    }

    /// Foreign code may have enqueued anything before a marker command.
    fn issue_marker(&self, state: &mut State) {
        state.markers.unmarked += 1;
        self.issued(state, state.markers.issued + 1);
    }

    /// Issues held commands until none is left, or one has to wait and will call this again.
    ///
    /// A stream has one pump at a time. A second would issue what a running callback still holds.
    fn pump(self: &Arc<Self>) {
        let mut state = self.state.lock();
        let blocker = loop {
            let number = state.markers.issued + 1;
            if let Some((Op::Wait(stamp, passes_failure), _)) = state.held.front() {
                // It stays in the queue meanwhile, where it can still be asked for a marker.
                let (stamp, passes_failure) = (stamp.clone(), *passes_failure);
                let blocker = self.issue_wait(&mut state, &stamp, passes_failure);
                MutexGuard::unlocked(&mut state, || drop(stamp));
                if blocker.is_some() {
                    break blocker;
                }
            } else if matches!(state.held.front(), Some((Op::Callback(_), _))) {
                self.mark_end(&mut state);
                if state.markers.done + 1 < number {
                    break Some(Stamp::new(self.clone(), number - 1));
                }
            }
            let Some((op, mark)) = state.held.pop_front() else {
                state.pumping = false;
                break None;
            };
            match op {
                Op::Wait(..) => {}
                Op::Marker => self.issue_marker(&mut state),
                Op::Work(ref work) => {
                    if let Err(error) = self.issue(&mut state, work) {
                        self.timeline.fail(number, &error);
                        self.issued(&mut state, number);
                    }
                }
                Op::Callback(callback) => {
                    self.report(state);
                    self.pumped.advance(number - 1);
                    let this = self.clone();
                    return callback.spawn(number, move || this.finish_callback(number));
                }
            }
            if mark {
                self.mark_end(&mut state);
            }
            // This also lets producers in, who can keep the queue from ever emptying. So those who
            // wait for this command to be issued are told now.
            MutexGuard::unlocked(&mut state, || {
                drop(op);
                self.pumped.advance(number);
            });
        };
        let issued = state.markers.issued;
        self.report(state);
        self.pumped.advance(issued);
        if let Some(blocker) = blocker
            && !blocker.wake_when_complete(self.clone().into())
        {
            self.wake_by_ref();
        }
    }

    fn finish_callback(self: Arc<Self>, number: u64) {
        let mut state = self.state.lock();
        debug_assert_eq!(state.markers.issued + 1, number, "work has overtaken a callback");
        state.markers.issued = number;
        state.markers.reached(number);
        self.report(state);
        unless_exiting(|| self.pump());
    }
}

/// Waking a stream restarts its pump.
impl Wake for GpuStream {
    fn wake(self: Arc<Self>) {
        spawn_blocking(move || _ = unless_exiting(|| self.pump()));
    }
}

struct Producer(Arc<GpuStream>);

impl Queue for Producer {
    unsafe fn submit(&mut self, number: u64, command: Command<'_>) -> Result<()> {
        self.push(number, command.into())
    }

    fn timed(&mut self) -> Option<&mut dyn TimedQueue> {
        // HIP reads an event's stream, and an adopted one may be gone by the time that a trace asks.
        let is_cuda = matches!(self.0.gpu.description().architecture, Architecture::Cuda { .. });
        (is_cuda || self.0.state.lock().markers.owned.is_some()).then_some(self)
    }
}

impl TimedQueue for Producer {
    unsafe fn submit_timed(&mut self, number: u64, command: Command<'_>) -> Result<Arc<dyn Times>> {
        let bracket =
            Arc::new(Bracket::new(&self.0.gpu, self.0.state.lock().markers.owned.clone()));
        let op = match command.into() {
            Op::Work(work) => Op::Work(Work::Traced(Box::new(work), bracket.clone())),
            other => other,
        };
        self.push(number, op).map(|()| bracket as _)
    }
}

impl Producer {
    #[inline(always)]
    fn push(&self, number: u64, op: Op) -> Result<()> {
        let stream = &self.0;
        let mut state = stream.state.lock();
        let is_issued = !state.pumping
            && match &op {
                Op::Work(work) => {
                    let result = stream.issue(&mut state, work);
                    if let Some(fault) = stream.gpu.fault() {
                        stream.fail_unfinished(&state, fault);
                    }
                    result.map(|()| true)?
                }
                Op::Wait(stamp, passes_failure) => {
                    stream.issue_wait(&mut state, stamp, *passes_failure).is_none()
                }
                Op::Marker => {
                    stream.issue_marker(&mut state);
                    true
                }
                Op::Callback(_) => false,
            };
        state.submitted = number;
        if !is_issued {
            state.held.push_back((op, false));
            if !std::mem::replace(&mut state.pumping, true) {
                stream.wake_by_ref();
            }
        }
        Ok(())
    }
}

impl Drop for Producer {
    fn drop(&mut self) {
        let mut state = self.0.state.lock();
        state.closed = true;
        let last = state.submitted;
        self.0.report(state);
        self.0.watch(last);
    }
}

impl Progress for GpuStream {
    fn timeline(&self) -> &Timeline {
        &self.timeline
    }

    fn poll(&self) {
        // The lock is held across driver calls, which can block. The monitor has other streams to poll.
        if let Some(state) = self.state.try_lock_for(POLL_PATIENCE) {
            self.refresh(state, false);
        }
    }

    fn settle(&self) {
        self.refresh(self.state.lock(), true);
    }

    fn mark(&self, number: u64) {
        self.mark_at(&mut self.state.lock(), number);
    }

    fn watch(&self, number: u64) {
        if self.timeline.completed() < number {
            self.mark(number);
            self.gpu.watch(self.shared(), number);
        }
    }

    fn drive(&self, number: u64) {
        let mut state = self.state.lock();
        let Markers { issued, unmarked, .. } = state.markers;
        if number <= issued && unmarked > 0 && !state.markers.covers(number) {
            let result = state.markers.catch_up(&self.gpu, self.handle);
            self.track(&mut state, result);
        }
        self.mark_at(&mut state, number);
        // One thread waits in the driver, which is quickest. Any others sleep until it reports, as
        // it does itself while a stream is about to wait for the event. Both hold a reference.
        let marker =
            state.markers.covering(number).filter(|(_, event)| Arc::strong_count(event) == 1);
        if let Some((covered, event)) = marker.cloned() {
            event.awaited.store(true, Relaxed);
            // SAFETY: the context is bound, and this thread keeps the event alive.
            let wait =
                || self.gpu.call(|context| unsafe { context.synchronize_event(event.handle) });
            let result = MutexGuard::unlocked(&mut state, wait);
            event.awaited.store(false, Relaxed);
            if result.is_ok() {
                state.markers.reached(covered);
            }
            self.track(&mut state, result);
        }
        self.report(state);
    }

    fn rename(&self, name: &str) {
        // SAFETY: the user holds the stream.
        unsafe { self.gpu.name_stream(self.handle, name) };
    }

    fn interop(&self) -> Option<&dyn Interop> {
        Some(self)
    }
}

impl Interop for GpuStream {
    fn handles(&self) -> NativeHandles {
        NativeHandles { stream: self.handle.0, context: native_context(&self.gpu) }
    }

    fn enter(&self, number: u64, may_wait: bool) -> Result<()> {
        self.mark(number);
        if self.state.lock().markers.issued < number {
            ensure!(
                may_wait,
                FailedPrecondition,
                "a callback cannot wait for the work that holds stream `{}`",
                self.timeline.name()
            );
            Stamp::new(self.pumped.clone(), number).sleep(None);
        }
        self.gpu.call(|_| Ok(()))
    }
}

impl fmt::Debug for GpuStream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.timeline.fmt(f)
    }
}
