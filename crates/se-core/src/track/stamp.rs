//! Points on timelines, and waiting for them.

use std::fmt;
use std::sync::Arc;
use std::task::Waker;
use std::time::Instant;

use crossbeam_utils::sync::Parker;

use super::timeline::Timeline;
use crate::backend::Progress;
use crate::callback::in_user_work;
use crate::{Result, ensure};

/// A point on a stream: the end of one command, and so of all before it.
///
/// ```
/// use se_core::backend::{Stamp, Timeline};
///
/// let timeline = std::sync::Arc::new(Timeline::new("background"));
/// let stamp = Stamp::new(timeline.clone(), 1);
/// std::thread::spawn(move || timeline.complete(1));
/// assert!(stamp.sleep(None));
/// ```
#[derive(Clone)]
pub struct Stamp {
    progress: Arc<dyn Progress>,
    number: u64,
}

impl Stamp {
    /// The point after command `number`.
    #[inline]
    pub fn new(progress: Arc<dyn Progress>, number: u64) -> Self {
        Self { progress, number }
    }

    /// The stream. A back end can downcast this to find its own.
    #[inline]
    pub fn progress(&self) -> &Arc<dyn Progress> {
        &self.progress
    }

    /// The command's number.
    #[inline]
    pub fn number(&self) -> u64 {
        self.number
    }

    /// The stream's timeline.
    #[inline]
    pub fn timeline(&self) -> &Timeline {
        self.progress.timeline()
    }

    /// Whether the command has been reported. This does not poll.
    #[inline]
    pub fn is_complete(&self) -> bool {
        self.timeline().completed() >= self.number
    }

    /// The error of this command or an earlier one. It is final once the stamp is complete.
    #[inline]
    pub fn outcome(&self) -> Result<()> {
        self.timeline().outcome(self.number)
    }

    /// Wakes `waker` on the thread that completes this stamp. Returns false, and never wakes it, if
    /// the stamp is complete already. Otherwise it is woken once, maybe before this returns.
    pub fn wake_when_complete(&self, waker: Waker) -> bool {
        let asleep = self.timeline().sleep_on(self.number, waker).is_some();
        if asleep {
            self.progress.watch(self.number);
        }
        asleep
    }

    /// Sleeps until the stamp is complete or `deadline` passes, and says whether it is complete.
    pub fn sleep(&self, deadline: Option<Instant>) -> bool {
        sleep(&*self.progress, self.number, deadline)
    }

    /// Whether the stamp is complete, after a poll if it needs one.
    pub(crate) fn poll(&self) -> bool {
        self.is_complete() || {
            self.progress.poll();
            self.is_complete()
        }
    }

    /// Waits without looking at the outcome.
    pub(crate) fn finish(&self) -> Result<()> {
        finish(&*self.progress, self.number)
    }

    /// Waits for the user.
    pub(crate) fn wait(&self) -> Result<()> {
        self.finish()?;
        conclude(self.timeline(), self.number)
    }
}

impl fmt::Debug for Stamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}`#{}", self.timeline().name(), self.number)
    }
}

/// Waits for command `number`, lending this thread to the back end first.
#[inline]
pub(crate) fn finish(progress: &dyn Progress, number: u64) -> Result<()> {
    let timeline = progress.timeline();
    if timeline.completed() >= number {
        return Ok(());
    }
    if in_user_work() {
        return check_may_wait(progress, number);
    }
    progress.drive(number);
    if timeline.completed() < number {
        sleep(progress, number, None);
    }
    Ok(())
}

/// Refuses to wait from a callback or kernel, which the awaited work may itself be waiting for.
pub(crate) fn check_may_wait(progress: &dyn Progress, number: u64) -> Result<()> {
    if !in_user_work() {
        return Ok(());
    }
    progress.settle();
    let timeline = progress.timeline();
    ensure!(
        timeline.completed() >= number,
        FailedPrecondition,
        "a callback or kernel cannot wait for unfinished work (on stream `{}`)",
        timeline.name()
    );
    Ok(())
}

/// Ends a wait that succeeded: releases what the work was holding, and gives its outcome.
#[inline]
pub(crate) fn conclude(timeline: &Timeline, number: u64) -> Result<()> {
    if let Some(reclaimer) = &timeline.reclaimer {
        reclaimer.collect();
    }
    timeline.report(number)
}

fn sleep(progress: &dyn Progress, number: u64, deadline: Option<Instant>) -> bool {
    struct Unpark(crossbeam_utils::sync::Unparker);
    impl std::task::Wake for Unpark {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
        }
    }

    // A parker of its own, since the thread's token may belong to the caller.
    let parker = Parker::new();
    let waker = Waker::from(Arc::new(Unpark(parker.unparker().clone())));
    let timeline = progress.timeline();
    let Some(ticket) = timeline.sleep_on(number, waker) else { return true };
    progress.watch(number);
    while timeline.completed() < number {
        match deadline {
            None => parker.park(),
            Some(deadline) if Instant::now() < deadline => parker.park_deadline(deadline),
            Some(_) => {
                timeline.cancel(ticket);
                return false;
            }
        }
    }
    true
}
