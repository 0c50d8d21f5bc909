//! A stream's progress and first error, and the sleepers that wait on them.
//!
//! # Waking
//!
//! `complete` writes `completed` and then reads `wake_at`; `sleep_on` writes `wake_at` and then reads
//! `completed`. Both go through one word, `wake_at`, by read-modify-write, so whichever comes second
//! acquires what the first released: either the sleeper sees the progress or the completer sees the
//! sleeper. With nobody asleep, completing takes no lock.

use std::collections::BTreeMap;
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::task::Waker;

use crossbeam_utils::CachePadded;
use smallvec::SmallVec;

use super::reclaim::Reclaimer;
use super::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use super::sync::atomic::{AtomicBool, AtomicU64};
use super::sync::{Mutex, fold};
use crate::callback::discard;
use crate::{Error, Result};

const NEVER: u64 = u64::MAX;

/// How far a stream has got, and where it failed. It outlives the stream.
///
/// ```
/// use se_core::{backend::Timeline, error};
///
/// let timeline = Timeline::new("copies");
/// timeline.fail(2, &error!(Device, "bus error"));
/// timeline.complete(2);
/// assert!(timeline.outcome(1).is_ok());
/// assert_eq!(timeline.outcome(2).unwrap_err().to_string(), "stream `copies`: bus error");
/// ```
pub struct Timeline {
    /// Unique in the process, and never zero.
    pub(crate) id: u64,
    pub(crate) reclaimer: Option<Arc<Reclaimer>>,
    failed_at: AtomicU64,
    closed: AtomicBool,
    /// Whether the failure has been returned to the user.
    reported: AtomicBool,
    /// Whether it does the work of another stream's command, whose name its failure will get.
    pub(crate) stands_in: AtomicBool,
    /// Producers and the consumer each write a cache line of their own.
    submitted: CachePadded<AtomicU64>,
    consumer: CachePadded<Consumer>,
    state: Mutex<State>,
}

struct Consumer {
    completed: AtomicU64,
    /// The lowest number that anyone sleeps on. Changed under the `state` lock.
    wake_at: AtomicU64,
}

struct State {
    name: String,
    error: Option<Error>,
    sleepers: BTreeMap<Ticket, Waker>,
    serial: u64,
}

/// A sleeper's place: the number it waits for, then its order of arrival.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Debug)]
pub(crate) struct Ticket(u64, u64);

impl Timeline {
    /// A timeline for work that is on no stream. Streams are given theirs.
    pub fn new(name: impl Into<String>) -> Self {
        static NEXT_ID: std::sync::atomic::AtomicU64 = std::sync::atomic::AtomicU64::new(1);
        let state = State { name: name.into(), error: None, sleepers: BTreeMap::new(), serial: 0 };
        Self {
            id: NEXT_ID.fetch_add(1, Relaxed),
            reclaimer: None,
            failed_at: AtomicU64::new(NEVER),
            closed: AtomicBool::new(false),
            reported: AtomicBool::new(false),
            stands_in: AtomicBool::new(false),
            submitted: CachePadded::new(AtomicU64::new(0)),
            consumer: CachePadded::new(Consumer {
                completed: AtomicU64::new(0),
                wake_at: AtomicU64::new(NEVER),
            }),
            state: Mutex::new(state),
        }
    }

    /// The stream's name.
    pub fn name(&self) -> String {
        self.state.lock().name.clone()
    }

    pub(crate) fn set_name(&self, name: String) {
        self.state.lock().name = name;
    }

    /// The number of the last command reported. What it wrote is visible to the caller.
    #[inline]
    pub fn completed(&self) -> u64 {
        self.consumer.completed.load(Acquire)
    }

    /// Reports every command up to `number`, and wakes those who wait for them.
    ///
    /// Calls must not overlap or go backwards; see [`advance`](Self::advance) if they might. Wakers
    /// are user code, so hold no lock.
    #[inline]
    pub fn complete(&self, number: u64) {
        self.consumer.completed.store(number, Release);
        self.wake_up_to(number);
    }

    /// Like [`complete`](Self::complete), for reports that race with each other.
    pub fn advance(&self, number: u64) {
        fold(&self.consumer.completed, number, u64::max);
        self.wake_up_to(number);
    }

    #[inline]
    fn wake_up_to(&self, number: u64) {
        // Adding zero is the read-modify-write that the module's comment asks for.
        if self.consumer.wake_at.fetch_add(0, AcqRel) <= number {
            self.wake(number);
        }
    }

    #[cold]
    fn wake(&self, number: u64) {
        let mut due = SmallVec::<[Waker; 4]>::new();
        {
            let mut state = self.state.lock();
            while let Some(first) = state.sleepers.first_entry().filter(|e| e.key().0 <= number) {
                due.push(first.remove());
            }
            self.publish_wake_at(&state);
        }
        for waker in due {
            // One task's broken waker must not strand the others, or this stream.
            catch_unwind(AssertUnwindSafe(|| waker.wake())).unwrap_or_else(discard);
        }
    }

    fn publish_wake_at(&self, state: &State) {
        let first = state.sleepers.first_key_value().map_or(NEVER, |(ticket, _)| ticket.0);
        self.consumer.wake_at.swap(first, AcqRel);
    }

    /// Has `waker` woken once `number` is reported. `None` says that it already is, and that `waker`
    /// will never be woken: callers then do its job themselves, which must not be done twice.
    pub(crate) fn sleep_on(&self, number: u64, waker: Waker) -> Option<Ticket> {
        let ticket = {
            let mut state = self.state.lock();
            state.serial += 1;
            let ticket = Ticket(number, state.serial);
            state.sleepers.insert(ticket, waker);
            self.publish_wake_at(&state);
            ticket
        };
        // The completer may have taken the waker since the lock was dropped.
        (self.completed() < number || !self.cancel(ticket)).then_some(ticket)
    }

    /// Forgets a sleeper, and says whether that came before its waking. `wake_at` may stay low, which
    /// costs one needless lock.
    pub(crate) fn cancel(&self, ticket: Ticket) -> bool {
        let waker = self.state.lock().sleepers.remove(&ticket);
        waker.is_some()
    }

    /// Fails the stream for good from command `number`, which is not yet reported complete. The first
    /// error is kept, with the stream's name.
    #[cold]
    pub fn fail(&self, number: u64, error: &Error) {
        let mut state = self.state.lock();
        if state.error.is_none() {
            let error = if self.closed.load(Relaxed) { &error.without_source() } else { error };
            state.error = Some(if self.stands_in.load(Relaxed) {
                error.clone()
            } else {
                error.context(format_args!("stream `{}`", state.name))
            });
        }
        fold(&self.failed_at, number, u64::min);
    }

    /// Whether command `number` failed or is to be skipped, as far as is known yet.
    #[inline]
    pub fn failed_by(&self, number: u64) -> bool {
        self.failed_at.load(Acquire) <= number
    }

    /// The stream's error if [`failed_by`](Self::failed_by) `number`.
    #[inline]
    pub fn outcome(&self, number: u64) -> Result<()> {
        if self.failed_by(number) { self.error() } else { Ok(()) }
    }

    #[cold]
    fn error(&self) -> Result<()> {
        self.state.lock().error.clone().map_or(Ok(()), Err)
    }

    /// [`outcome`](Self::outcome), for an error that goes to the user.
    #[inline]
    pub(crate) fn report(&self, number: u64) -> Result<()> {
        self.outcome(number).inspect_err(|_| self.reported.store(true, Relaxed))
    }

    /// Reports a failure at any point.
    #[inline]
    pub(crate) fn status(&self) -> Result<()> {
        self.report(NEVER - 1)
    }

    pub(crate) fn has_failed(&self) -> bool {
        self.failed_by(NEVER - 1)
    }

    pub(crate) fn has_unreported_failure(&self) -> bool {
        self.has_failed() && !self.reported.load(Relaxed)
    }

    /// The number of the last command enqueued.
    #[inline]
    pub(crate) fn submitted(&self) -> u64 {
        self.submitted.load(Acquire)
    }

    #[inline]
    pub(crate) fn set_submitted(&self, number: u64) {
        self.submitted.store(number, Release);
    }

    /// Says that nothing more will be enqueued. From here on only an error's text is kept: its source
    /// may own a buffer, whose record would in turn keep this timeline for ever.
    pub(crate) fn close(&self) {
        let mut state = self.state.lock();
        self.closed.store(true, Release);
        let whole = state.error.take();
        state.error = whole.as_ref().map(Error::without_source);
        drop(state);
    }

    /// Whether the stream is gone and its work done.
    pub(crate) fn is_over(&self) -> bool {
        self.closed.load(Acquire) && self.completed() >= self.submitted()
    }
}

impl fmt::Debug for Timeline {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Timeline")
            .field("name", &self.name())
            .field("completed", &self.completed())
            .field("failed", &self.has_failed())
            .finish()
    }
}
