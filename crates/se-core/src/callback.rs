//! Running user code, and the guard around it.

use std::any::Any;
use std::cell::Cell;
use std::fmt;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use crate::backend::{Stamp, Timeline, spawn_blocking};
use crate::{Error, ErrorKind, Result, StreamId, ensure};

thread_local!(static IN_USER_WORK: Cell<bool> = const { Cell::new(false) });

thread_local!(static RUNNING: Cell<Running> = const { Cell::new(Running { stream: 0, number: 0 }) });

/// A callback that has started: the ID of its stream, or zero for none, and its number there.
#[derive(Clone, Copy, Default)]
pub(crate) struct Running {
    stream: u64,
    number: u64,
}

impl Running {
    pub fn on_this_thread() -> Self {
        RUNNING.get()
    }

    pub fn stream(self) -> StreamId {
        StreamId(self.stream)
    }

    /// Refuses to have the callback's own end depend on `stamp`, if that is behind it on its stream.
    pub fn check_may_follow(self, stamp: &Stamp) -> Result<()> {
        let timeline = stamp.timeline();
        ensure!(
            timeline.id != self.stream
                || !(timeline.completed() + 1..=stamp.number()).contains(&self.number),
            FailedPrecondition,
            "a step cannot wait for work on stream `{}`, which it holds",
            timeline.name()
        );
        Ok(())
    }
}

/// Whether this thread is inside a callback or a host kernel, where it must not wait for work.
#[inline]
pub fn in_user_work() -> bool {
    IN_USER_WORK.get()
}

/// Runs user code that cannot unwind.
#[inline]
pub(crate) fn as_user_work<R>(work: impl FnOnce() -> R) -> R {
    let outer = IN_USER_WORK.replace(true);
    let outcome = work();
    IN_USER_WORK.set(outer);
    outcome
}

/// Runs a callback or kernel, and turns its panic into an error.
#[inline]
pub(crate) fn guarded(work: impl FnOnce() -> anyhow::Result<()>) -> anyhow::Result<()> {
    let outcome = as_user_work(|| catch_unwind(AssertUnwindSafe(work)));
    outcome.unwrap_or_else(|payload| Err(panic_error(payload)))
}

#[cold]
fn panic_error(payload: Box<dyn Any + Send>) -> anyhow::Error {
    let text = payload.downcast_ref::<String>().map(String::as_str);
    let text = text.or_else(|| payload.downcast_ref::<&str>().copied());
    let error = anyhow::anyhow!("panicked: {}", text.unwrap_or("(no message)"));
    discard(payload);
    error
}

/// Runs user code that has nobody to report to, at a moment that its author did not choose. It may
/// not wait, and its panic, which the panic hook has shown, goes no further.
pub(crate) fn contained(work: impl FnOnce()) {
    as_user_work(|| {
        if let Err(payload) = catch_unwind(AssertUnwindSafe(work)) {
            // The payload's own destructor may panic too.
            std::mem::forget(catch_unwind(AssertUnwindSafe(|| drop(payload))));
        }
    });
}

/// Drops a user's value as [`contained`] code.
pub(crate) fn discard<T>(value: T) {
    contained(|| drop(value));
}

/// Describes a failure of user code. Printing its error is user code too.
#[cold]
pub(crate) fn work_failed(what: impl fmt::Display, source: anyhow::Error) -> Error {
    let describe = |source| Error::with_source(ErrorKind::WorkFailed, &what, source);
    as_user_work(|| catch_unwind(AssertUnwindSafe(|| describe(source))))
        .unwrap_or_else(|payload| describe(panic_error(payload)))
}

/// User code to run in a stream's order.
pub struct Callback {
    /// It is told whether to skip, because dropping it is user code too.
    work: Box<dyn FnOnce(bool) -> Result<()> + Send>,
    timeline: Arc<Timeline>,
}

impl Callback {
    pub(crate) fn new(
        timeline: Arc<Timeline>,
        work: impl FnOnce() -> anyhow::Result<()> + Send + 'static,
    ) -> Self {
        let work = move |skip| {
            let outcome = guarded(move || if skip { Ok(()) } else { work() });
            outcome.map_err(|error| work_failed("callback failed", error))
        };
        Self { work: Box::new(work), timeline }
    }

    /// The runtime's own code, which may wait for other streams.
    pub(crate) fn of_runtime(
        timeline: Arc<Timeline>,
        work: impl Fn() -> Result<()> + Send + 'static,
    ) -> Self {
        let work = move |skip| {
            let outcome = catch_unwind(AssertUnwindSafe(|| if skip { Ok(()) } else { work() }));
            // What it holds can include users' closures.
            discard(work);
            outcome.unwrap_or_else(|panic| Err(work_failed("callback failed", panic_error(panic))))
        };
        Self { work: Box::new(work), timeline }
    }

    /// The same, noting when it ran.
    pub(crate) fn timed(self, times: Arc<OnceLock<Range<Instant>>>) -> Self {
        let Self { work, timeline } = self;
        let work = move |skip| {
            let (start, outcome) = (Instant::now(), work(skip));
            times.get_or_init(|| start..Instant::now());
            outcome
        };
        Self { work: Box::new(work), timeline }
    }

    /// Calls [`run`](Self::run) on a thread that may block, and then `then`, which should complete the
    /// command.
    pub fn spawn(self, number: u64, then: impl FnOnce() + Send + 'static) {
        spawn_blocking(move || {
            self.run(number);
            then();
        });
    }

    /// Runs the callback as command `number`, or drops it if the stream has failed, and reports any
    /// failure. The thread should be one of [`spawn_blocking`]'s.
    pub fn run(self, number: u64) {
        let Self { work, timeline } = self;
        let outer = RUNNING.replace(Running { stream: timeline.id, number });
        if let Err(error) = work(timeline.failed_by(number)) {
            timeline.fail(number, &error);
        }
        RUNNING.set(outer);
    }
}

impl fmt::Debug for Callback {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Callback").finish_non_exhaustive()
    }
}
