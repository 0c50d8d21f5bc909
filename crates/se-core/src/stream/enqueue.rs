//! The one path by which commands reach a back end.
//!
//! Waits are worked out before the producer lock is taken, and uses are recorded under it, after the
//! command is in the queue. The lock is dropped before waiting for room.

use std::sync::Arc;

use super::lock::{Mutex, MutexGuard};
use crate::backend::{
    Command, NewStream, Progress, Queue, Stamp, Timeline, Times, WaitKind, in_user_work,
};
use crate::callback::Running;
use crate::probe::Probe;
use crate::trace::Track;
use crate::trace::record::Arrows;
use crate::track::stamp::finish;
use crate::track::usage::{Access, Usage, Waits};
use crate::{Executor, Result, Stream};

/// The objects that a command uses, and how. It is gone through twice.
pub(crate) trait Uses<'a> {
    fn each(&self, visit: impl FnMut(&'a Usage, Access));
}

impl<'a, I: IntoIterator<Item = Option<(&'a Usage, Access)>> + Clone> Uses<'a> for I {
    #[inline(always)]
    fn each(&self, mut visit: impl FnMut(&'a Usage, Access)) {
        self.clone().into_iter().flatten().for_each(|(usage, access)| visit(usage, access));
    }
}

/// A stream without its handle on the executor, so that the executor can keep spare ones.
pub(crate) struct Channel {
    pub timeline: Arc<Timeline>,
    pub progress: Arc<dyn Progress>,
    pub priority: i32,
    pub probe: Arc<Probe>,
    pub track: Track,
    depth: u64,
    producer: Mutex<Producer>,
}

/// Gives a command to the producer after these waits, and returns its number.
pub(crate) trait Submit: FnOnce(&mut Producer, &[(Stamp, WaitKind)]) -> Result<u64> {}

impl<F: FnOnce(&mut Producer, &[(Stamp, WaitKind)]) -> Result<u64>> Submit for F {}

pub(crate) struct Producer {
    queue: Box<dyn Queue>,
    borrower: Running,
    last: u64,
    /// There is room below this number, whatever the consumer has done since it was worked out.
    room_until: u64,
    /// Recent waits, by timeline ID, so that a busy input is waited for once and not per launch.
    waited: [Waited; 8],
    pub arrows: Arrows,
}

#[derive(Clone, Copy, Default)]
struct Waited {
    id: u64,
    for_order: u64,
    for_data: u64,
}

impl Channel {
    pub fn create(executor: &Executor, level: i32) -> Result<Self> {
        let range = executor.description().priorities.as_ref().unwrap_or(&(0..=0));
        let priority = level.min(*range.end()).max(*range.start());
        Self::open(executor, |timeline| {
            Ok((executor.device().create_stream(timeline, priority)?, priority))
        })
    }

    pub fn open(
        executor: &Executor,
        make: impl FnOnce(Arc<Timeline>) -> Result<(NewStream, i32)>,
    ) -> Result<Self> {
        let mut timeline = Timeline::new("");
        timeline.set_name(format!("{executor}/{}", timeline.id));
        timeline.reclaimer = Some(executor.0.reclaimer.clone());
        let timeline = Arc::new(timeline);
        let (NewStream { queue, progress, depth }, priority) = make(timeline.clone())?;
        executor.0.roster.add(progress.clone());
        let producer = Mutex::new(Producer {
            queue,
            borrower: Running::default(),
            last: 0,
            room_until: 0,
            waited: Default::default(),
            arrows: Arrows::default(),
        });
        let (probe, track) = (executor.0.probe.clone(), Track::Own);
        Ok(Self { timeline, progress, priority, probe, track, depth: depth.max(1), producer })
    }

    /// Says that the callback on this thread, if any, will wait for this stream.
    pub fn lend_to_this_thread(&mut self) {
        self.producer.get_mut().borrower = Running::on_this_thread();
    }

    /// The number of the last command enqueued.
    #[inline]
    pub fn last(&self) -> u64 {
        // A callback or kernel can start before the call that enqueued it has published its number.
        if in_user_work() { self.producer.lock().last } else { self.timeline.submitted() }
    }

    #[inline]
    fn lock_with_room(&self) -> Result<MutexGuard<'_, Producer>> {
        let producer = self.producer.lock();
        if producer.last < producer.room_until { Ok(producer) } else { self.make_room(producer) }
    }

    #[cold]
    fn make_room<'a>(
        &'a self,
        mut producer: MutexGuard<'a, Producer>,
    ) -> Result<MutexGuard<'a, Producer>> {
        loop {
            producer.room_until = self.timeline.completed() + self.depth;
            if producer.last < producer.room_until || in_user_work() {
                return Ok(producer);
            }
            // Half the queue, so that one wait pays for many commands.
            let target = producer.last - self.depth / 2;
            MutexGuard::unlocked(&mut producer, || finish(&*self.progress, target))?;
            self.timeline.status()?;
        }
    }

    #[inline(always)]
    fn submitting<'c>(&self, command: impl Into<Command<'c>>) -> impl Submit {
        #[inline(always)]
        move |producer: &mut Producer, _: &[_]| producer.submit(&self.timeline, command.into())
    }

    #[inline(always)]
    pub fn push<'a>(
        &self,
        uses: impl Uses<'a>,
        wait_for_room: bool,
        submit: impl FnOnce(&mut Producer, &[(Stamp, WaitKind)]) -> Result<u64>,
    ) -> Result<u64> {
        let (id, mut is_ready) = (self.timeline.id, true);
        uses.each(
            #[inline(always)]
            |usage, access| is_ready &= usage.is_ready(id, access),
        );
        if is_ready {
            self.push_after(&[], &uses, wait_for_room, submit)
        } else {
            self.push_contended(&uses, wait_for_room, submit)
        }
    }

    #[inline(never)]
    fn push_contended<'a>(
        &self,
        uses: &impl Uses<'a>,
        wait_for_room: bool,
        submit: impl Submit,
    ) -> Result<u64> {
        let mut waits = Waits::new();
        uses.each(|usage, access| {
            if !usage.is_ready(self.timeline.id, access) {
                usage.prepare(&self.progress, access, &mut waits);
            }
        });
        let number = self.push_after(&waits, uses, wait_for_room, submit)?;
        uses.each(|usage, access| {
            if access.writes() {
                usage.supersede(&waits);
            }
        });
        Ok(number)
    }

    #[inline(always)]
    fn push_after<'a>(
        &self,
        waits: &[(Stamp, WaitKind)],
        uses: &impl Uses<'a>,
        wait_for_room: bool,
        submit: impl Submit,
    ) -> Result<u64> {
        let mut producer =
            if wait_for_room { self.lock_with_room()? } else { self.producer.lock() };
        for (stamp, kind) in waits {
            producer.wait_once(&self.timeline, stamp, *kind)?;
        }
        let (id, number) = (self.timeline.id, submit(&mut producer, waits)?);
        uses.each(
            #[inline(always)]
            |usage, access| usage.record(id, access, number),
        );
        Ok(number)
    }

    /// Has a trace draw an arrow from `stamp` to this stream's next slice.
    #[cold]
    pub fn trace_wait(&self, stamp: &Stamp) {
        if stamp.timeline().id != self.timeline.id {
            self.producer.lock().arrows.add(stamp);
        }
    }

    /// Holds later work until `stamp`, and passes its failure.
    pub fn wait_for(&self, stamp: &Stamp) -> Result<()> {
        self.lock_with_room()?.wait_once(&self.timeline, stamp, WaitKind::Explicit)
    }

    /// Enqueues a valid command after the work that conflicts with its uses, and gives its number.
    #[inline(always)]
    pub fn enqueue<'a>(&self, uses: impl Uses<'a>, command: Command<'_>) -> Result<u64> {
        if self.probe.is_traced() {
            return self.enqueue_named(uses, command, "callback");
        }
        self.enqueue_unobserved(uses, command)
    }

    /// Like [`enqueue`](Self::enqueue), leaving the command out of any trace. It is converted only at
    /// the back end's door, since moving a `Command` about is slow.
    #[inline(always)]
    pub fn enqueue_unobserved<'a, 'c>(
        &self,
        uses: impl Uses<'a>,
        command: impl Into<Command<'c>>,
    ) -> Result<u64> {
        self.timeline.status()?;
        self.push(uses, true, self.submitting(command))
    }

    /// Like [`enqueue_unobserved`](Self::enqueue_unobserved), without waiting for room or looking for a
    /// failure, so that it runs no user code.
    #[inline]
    pub fn enqueue_now<'a>(&self, uses: impl Uses<'a>, command: Command<'_>) -> Result<u64> {
        self.push(uses, false, self.submitting(command))
    }

    /// What [`enqueue`](Self::enqueue) does before [`enqueue_now`](Self::enqueue_now) would.
    #[inline]
    pub fn wait_for_room(&self) -> Result<()> {
        self.timeline.status()?;
        self.lock_with_room().map(drop)
    }

    /// Records uses by work that the back end was given behind our back. It cannot be refused.
    pub fn append<'a>(&self, uses: impl Uses<'a>) -> u64 {
        self.enqueue_now(uses, Command::Marker).expect("back ends never refuse waits and markers")
    }
}

impl Drop for Channel {
    fn drop(&mut self) {
        self.timeline.close();
    }
}

impl Producer {
    #[inline(always)]
    pub fn submit(&mut self, timeline: &Timeline, command: Command<'_>) -> Result<u64> {
        let number = self.last + 1;
        // SAFETY: the callers in this module's parent have checked the command, or been promised that
        // it is valid. Its waits precede it, and its uses are recorded while they are still borrowed.
        unsafe { self.queue.submit(number, command)? };
        self.last = number;
        timeline.set_submitted(number);
        Ok(number)
    }

    /// Like [`submit`](Self::submit), with the times of a launch, copy or fill if the queue tells them.
    pub fn submit_timed(
        &mut self,
        timeline: &Timeline,
        command: Command<'_>,
    ) -> Result<(u64, Option<Arc<dyn Times>>)> {
        let Some(queue) = self.queue.timed() else {
            return Ok((self.submit(timeline, command)?, None));
        };
        // SAFETY: as in `submit`.
        let times = unsafe { queue.submit_timed(self.last + 1, command)? };
        self.last += 1;
        timeline.set_submitted(self.last);
        Ok((self.last, Some(times)))
    }

    fn wait_once(&mut self, timeline: &Timeline, stamp: &Stamp, kind: WaitKind) -> Result<()> {
        let (id, number) = (stamp.timeline().id, stamp.number());
        let index = id as usize % self.waited.len();
        let mut waited =
            Some(self.waited[index]).filter(|waited| waited.id == id).unwrap_or_default();
        if number > if kind.passes_failure() { waited.for_data } else { waited.for_order } {
            self.borrower.check_may_follow(stamp)?;
            self.submit(timeline, Command::Wait(stamp, kind))?;
            waited.id = id;
            waited.for_order = waited.for_order.max(number);
            if kind.passes_failure() {
                waited.for_data = number;
            }
            self.waited[index] = waited;
        }
        Ok(())
    }
}

impl Stream {
    #[inline]
    pub(crate) fn enqueue<'a>(&self, uses: impl Uses<'a>, command: Command<'_>) -> Result<u64> {
        self.channel().enqueue(uses, command)
    }
}
