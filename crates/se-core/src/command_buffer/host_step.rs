//! Host code that uses device memory in a sink's order, such as a feed's.

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::backend::{Callback, Command, Place, Step, Timeline};
use crate::callback::{Running, contained, guarded, work_failed};
use crate::memory::view::Span;
use crate::sink::Target;
use crate::track::usage::Access;
use crate::{Buffer, DeviceAddress, Result, Sink, Stream, StreamId, View, ViewMut, error};

type Work =
    dyn Fn(&Stream, &[View<'_, u8>], &mut [ViewMut<'_, u8>]) -> anyhow::Result<()> + Send + Sync;
type Ending = Box<dyn FnOnce(Result<()>) + Send>;
type Announce = dyn Fn(StreamId) -> Ending + Send + Sync;

/// See [`Sink::host_step`].
#[derive(Clone)]
pub struct HostStep {
    /// Those that it reads, then those that it writes.
    pub(crate) places: Vec<Place>,
    pub(super) work: Arc<HostWork>,
}

impl fmt::Debug for HostStep {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("HostStep").field(&self.places).finish()
    }
}

pub(super) struct HostWork {
    call: Box<Work>,
    pub announce: Option<Box<Announce>>,
    /// How many of its ranges are only read. They come first.
    reads: usize,
}

impl Sink {
    /// Calls `work` on one of the runtime's threads, once the commands before it have finished. In a
    /// command buffer it is called each time that a replay gets to it.
    ///
    /// It is given an idle stream, and the memory that `reads` and `writes` then stand for. Later
    /// commands follow what it enqueues there, and all work on that memory. It has the rights of a
    /// [callback](Stream::callback), and its error fails the stream that it was enqueued or submitted on.
    ///
    /// That stream goes on only after this work, and after any other that is given those views. So it is
    /// an error for any of it to be on that stream, or for the given one to wait for later work there.
    /// Such a cycle by way of a third stream is not detected, and hangs.
    ///
    /// ```
    /// # let stream = se_platform::best()?.executor(0)?.stream()?;
    /// let mut buffer = stream.zeros::<u8>(2)?;
    /// stream.host_step(&[], &mut [buffer.view_mut()], |stream, _, writes| {
    ///     Ok(stream.upload_into(&[1, 2], &mut writes[0])?)
    /// })?;
    /// assert_eq!(stream.download(&buffer)?, [1, 2]);
    /// # Ok::<(), se_core::Error>(())
    /// ```
    pub fn host_step(
        &self,
        reads: &[View<'_, u8>],
        writes: &mut [ViewMut<'_, u8>],
        work: impl Fn(&Stream, &[View<'_, u8>], &mut [ViewMut<'_, u8>]) -> anyhow::Result<()>
        + Send
        + Sync
        + 'static,
    ) -> Result<()> {
        let work = HostWork { call: Box::new(work), announce: None, reads: reads.len() };
        self.host_work(reads, writes.iter().map(|view| (view.0.span, Access::Write)), work)
    }

    /// A [`host_step`](Self::host_step) that replaces `writes`, and keeps track of the work that it is
    /// still to do, as a feed must.
    ///
    /// `announce` is called each time that the step is enqueued or submitted, with the stream. What it
    /// gives is called once: with `Ok` when that stream is past the step and any loop or `case` around
    /// it, or with the error that kept it from getting there. `work` is given that stream's ID first.
    ///
    /// # Safety
    ///
    /// If `work` and what it enqueues succeed, they have written every byte of `writes`.
    #[doc(hidden)]
    pub unsafe fn feed_step<E: FnOnce(Result<()>) + Send + 'static>(
        &self,
        reads: &[View<'_, u8>],
        writes: &mut [ViewMut<'_, u8>],
        announce: impl Fn(StreamId) -> E + Send + Sync + 'static,
        work: impl Fn(StreamId, &Stream, &[View<'_, u8>], &mut [ViewMut<'_, u8>]) -> anyhow::Result<()>
        + Send
        + Sync
        + 'static,
    ) -> Result<()> {
        let announce: Box<Announce> = Box::new(move |stream| Box::new(announce(stream)));
        let call: Box<Work> = Box::new(move |stream, reads, writes| {
            work(Running::on_this_thread().stream(), stream, reads, writes)
        });
        let work = HostWork { call, announce: Some(announce), reads: reads.len() };
        let writes = writes.iter().map(|view| (view.0.span, view.0.span.replacing()));
        self.host_work(reads, writes, work)
    }

    fn host_work<'a>(
        &self,
        reads: &[View<'a, u8>],
        writes: impl Iterator<Item = (Span<'a>, Access)>,
        work: HostWork,
    ) -> Result<()> {
        let spans: Vec<_> =
            reads.iter().map(|view| (view.span, Access::Read)).chain(writes).collect();
        spans.iter().try_for_each(|(span, _)| self.check_owns(span.usage, "a buffer"))?;
        // This handle outlives any lock, so that a refusal does not drop the user's closures under one.
        let work = Arc::new(work);
        match &self.target {
            Target::Recording(recording) => {
                let mut state = recording.state.lock();
                let places = spans.iter().map(|&(span, access)| state.place(span, access, 1));
                let step = HostStep { places: places.collect::<Result<_>>()?, work: work.clone() };
                state.push(Step::Host(step))
            }
            Target::Stream(channel) => {
                channel.wait_for_room()?;
                let endings = Endings::announce(&channel.timeline, [(0, &*work)]);
                let ranges =
                    spans.iter().map(|(span, _)| DeviceAddress::new(span.address, span.bytes));
                let ranges: Vec<_> = ranges.collect();
                let (executor, work, owed) = (self.executor.clone(), work.clone(), endings.clone());
                let track = channel.stand_in();
                let callback = Callback::of_runtime(channel.timeline.clone(), move || {
                    let call = |stream: &Stream| work.call(stream, ranges.iter().copied());
                    let outcome = executor.blocking_as(track.clone(), call);
                    owed.end_before(usize::MAX, &outcome);
                    outcome
                });
                let uses = spans.iter().map(|&(span, access)| span.used(access));
                channel.enqueue_now(uses, Command::Callback(callback)).map(drop)
            }
        }
    }
}

impl HostWork {
    /// The caller holds `ranges` until `stream`, which is idle, has finished what this enqueues.
    pub fn call(
        &self,
        stream: &Stream,
        ranges: impl IntoIterator<Item = DeviceAddress>,
    ) -> Result<()> {
        // Tracked anew, since the closure can hand its views to any stream.
        // SAFETY: the caller holds the range for `stream`, and other uses of this are over below.
        let lend = |range| unsafe { Buffer::<u8>::foreign(stream.executor(), range, None) };
        let mut lent: Vec<_> = ranges.into_iter().map(lend).collect();
        let (reads, writes) = lent.split_at_mut(self.reads);
        let reads: Vec<_> = reads.iter().map(Buffer::view).collect();
        let mut writes: Vec<_> = writes.iter_mut().map(Buffer::view_mut).collect();
        let outcome = guarded(|| (self.call)(stream, &reads, &mut writes));

        let mut outcome = outcome.map_err(|error| work_failed("host step failed", error));
        let own = stream.timeline().id;
        for buffer in &lent {
            for stamp in buffer.usage().pending().iter().filter(|stamp| stamp.timeline().id != own)
            {
                // What is behind the step is skipped when that fails, so it needs no wait.
                let may_follow = Running::on_this_thread().check_may_follow(stamp);
                outcome = outcome.and(may_follow.and_then(|()| stamp.finish()));
            }
            let span = buffer.view().span;
            outcome = outcome.and_then(|()| span.wait_for_other_streams(own, Access::Read));
        }
        outcome
    }
}

/// What one submission has yet to tell its feed steps. Dropping it tells them that they were skipped.
pub(super) struct Endings {
    timeline: Arc<Timeline>,
    /// In order, each with the number of the outermost step that holds it.
    owed: Mutex<VecDeque<(usize, Ending)>>,
}

impl Endings {
    /// Keep the result until no lock is held, since dropping it runs user code.
    pub fn announce<'a>(
        timeline: &Arc<Timeline>,
        steps: impl IntoIterator<Item = (usize, &'a HostWork)>,
    ) -> Arc<Self> {
        let mut endings = Self { timeline: timeline.clone(), owed: Mutex::default() };
        let announce = |(step, work): (usize, &HostWork)| {
            Some((step, work.announce.as_ref()?(StreamId(timeline.id))))
        };
        endings.owed.get_mut().extend(steps.into_iter().filter_map(announce));
        Arc::new(endings)
    }

    pub fn any_before(&self, step: usize) -> bool {
        self.owed.lock().front().is_some_and(|(own, _)| *own < step)
    }

    pub fn end_before(&self, step: usize, outcome: &Result<()>) {
        let next = || self.owed.lock().pop_front_if(|(own, _)| *own < step);
        while let Some((_, ending)) = next() {
            contained(|| ending(outcome.clone()));
        }
    }
}

impl Drop for Endings {
    fn drop(&mut self) {
        if self.any_before(usize::MAX) {
            let refused = || Err(error!(FailedPrecondition, "its stream did not take the work"));
            self.end_before(usize::MAX, &self.timeline.status().and_then(|()| refused()));
        }
    }
}
