//! Running user code: the guard around it, and the threads that may block in it.

use std::any::Any;
use std::cell::Cell;
use std::collections::VecDeque;
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Condvar, Mutex, MutexGuard};

use crate::backend::Timeline;
use crate::{Error, ErrorKind, Result};

thread_local!(static IN_USER_WORK: Cell<bool> = const { Cell::new(false) });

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
    // The payload's own destructor may panic too.
    std::mem::forget(catch_unwind(AssertUnwindSafe(|| drop(payload))));
    error
}

/// Describes a failure of user code. Printing its error is user code too.
#[cold]
pub(crate) fn work_failed(what: impl fmt::Display, source: anyhow::Error) -> Error {
    catch_unwind(AssertUnwindSafe(|| Error::with_source(ErrorKind::WorkFailed, &what, source)))
        .unwrap_or_else(|payload| {
            Error::with_source(ErrorKind::WorkFailed, &what, panic_error(payload))
        })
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
        work: impl FnOnce() -> Result<()> + Send + 'static,
    ) -> Self {
        // What it holds can include users' closures, whose destructors may panic.
        let work = move |skip| {
            let outcome =
                catch_unwind(AssertUnwindSafe(move || if skip { Ok(()) } else { work() }));
            outcome.unwrap_or_else(|panic| Err(work_failed("callback failed", panic_error(panic))))
        };
        Self { work: Box::new(work), timeline }
    }

    /// Runs the callback as command `number` on a thread that may block, or drops it there if the
    /// stream has failed. Reports any failure, and calls `then`, which should complete the command.
    pub fn spawn(self, number: u64, then: impl FnOnce() + Send + 'static) {
        let Self { work, timeline } = self;
        spawn_blocking(move || {
            if let Err(error) = work(timeline.failed_by(number)) {
                timeline.fail(number, &error);
                let _ = guarded(move || {
                    drop(error);
                    Ok(())
                });
            }
            then();
        });
    }
}

impl fmt::Debug for Callback {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Callback").finish_non_exhaustive()
    }
}

type Job = Box<dyn FnOnce() + Send>;

struct Threads {
    jobs: VecDeque<Job>,
    /// Threads that will look at `jobs` before they block in one or exit.
    idle: usize,
}

static THREADS: Mutex<Threads> = Mutex::new(Threads { jobs: VecDeque::new(), idle: 0 });
static JOB_ADDED: Condvar = Condvar::new();
const IDLE_THREAD_LIFE: Duration = Duration::from_secs(2);

/// Runs `job` on one of the runtime's threads. It may block: each job in progress has a thread to
/// itself. Threads are reused, and end when idle.
pub fn spawn_blocking(job: impl FnOnce() + Send + 'static) {
    let mut threads = THREADS.lock();
    threads.jobs.push_back(Box::new(job));
    if threads.idle >= threads.jobs.len() {
        drop(threads);
        JOB_ADDED.notify_one();
        return;
    }
    threads.idle += 1;
    drop(threads);
    // When the system has no thread to give, wait for it to have one, or for ours to take the job.
    while std::thread::Builder::new().name("se-callback".into()).spawn(serve).is_err() {
        std::thread::sleep(Duration::from_millis(1));
        let mut threads = THREADS.lock();
        if threads.idle > threads.jobs.len() {
            threads.idle -= 1;
            return;
        }
    }
}

fn serve() {
    let mut threads = THREADS.lock();
    loop {
        if let Some(job) = threads.jobs.pop_front() {
            threads.idle -= 1;
            // A job can run users' destructors; the panic hook has already shown their panic.
            MutexGuard::unlocked(&mut threads, || drop(catch_unwind(AssertUnwindSafe(job))));
            threads.idle += 1;
        } else if JOB_ADDED.wait_for(&mut threads, IDLE_THREAD_LIFE).timed_out()
            && threads.jobs.is_empty()
        {
            threads.idle -= 1;
            return;
        }
    }
}
