//! Driver calls made off the caller's path, and stopping them when the process exits.

use std::collections::VecDeque;
use std::fmt;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Once};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use se_core::backend::spawn_blocking;

use crate::driver::Context;

static EXITING: AtomicBool = AtomicBool::new(false);
/// The calls of [`unless_exiting`] that are under way. They can nest, which a lock would not allow.
static IN_DRIVER: AtomicUsize = AtomicUsize::new(0);

/// Calling a driver after `main` is undefined. Call this after starting one: exit handlers run in
/// reverse order, so ours then runs before the driver's.
pub fn stop_at_exit(registered: &Once) {
    extern "C" fn stop() {
        EXITING.store(true, SeqCst);
        // A call may be waiting for a kernel that never ends, and exiting must not hang on it.
        let deadline = Instant::now() + Duration::from_secs(2);
        while IN_DRIVER.load(SeqCst) > 0 && Instant::now() < deadline {
            std::thread::sleep(Duration::from_micros(100));
        }
    }
    // SAFETY: the handler is a plain function that does not unwind.
    registered.call_once(|| _ = unsafe { libc::atexit(stop) });
}

/// Runs a background thread's driver calls, unless the process is exiting.
pub fn unless_exiting<R>(calls: impl FnOnce() -> R) -> Option<R> {
    IN_DRIVER.fetch_add(1, SeqCst);
    let result = (!EXITING.load(SeqCst)).then(calls);
    IN_DRIVER.fetch_sub(1, SeqCst);
    result
}

/// Like [`unless_exiting`], for calls that use up `value`, whose destructor may call the driver too.
fn spend_unless_exiting<T: Send + 'static>(value: T, calls: impl FnOnce(T)) {
    /// Kept in reach, so that leak checkers in users' programs have nothing to report.
    static UNSPENT: Mutex<Vec<Box<dyn Send>>> = Mutex::new(Vec::new());
    let mut value = Some(value);
    unless_exiting(|| value.take().map(calls));
    if let Some(value) = value {
        UNSPENT.lock().push(Box::new(value));
    }
}

type Job = Box<dyn FnOnce(&dyn Context) + Send>;

/// Frees, unregisters and unloads, in order. Each can wait for the whole device, and dropping a
/// handle must not.
pub struct Releaser {
    pub context: Box<dyn Context>,
    state: Mutex<State>,
    progressed: Condvar,
}

#[derive(Default)]
struct State {
    jobs: VecDeque<Job>,
    queued: u64,
    finished: u64,
}

impl Releaser {
    pub fn new(context: Box<dyn Context>) -> Arc<Self> {
        Arc::new(Self { context, state: Mutex::default(), progressed: Condvar::new() })
    }

    /// Has `job` run with the context bound. It has nobody to report to: after a fault, releasing fails
    /// and the context takes everything with it.
    pub fn release(self: &Arc<Self>, job: impl FnOnce(&dyn Context) + Send + 'static) {
        let mut state = self.state.lock();
        let is_running = state.finished < state.queued;
        state.jobs.push_back(Box::new(job));
        state.queued += 1;
        if !is_running {
            let this = self.clone();
            spawn_blocking(move || this.run());
        }
    }

    fn run(self: Arc<Self>) {
        let mut next = self.state.lock().jobs.pop_front();
        while let Some(job) = next {
            spend_unless_exiting(job, |job| {
                // A bind that fails twice means that the context is gone, and its objects with it.
                if self.context.bind().or_else(|_| self.context.bind()).is_ok() {
                    job(&*self.context);
                } else {
                    // It may own memory that is still pinned.
                    std::mem::forget(job);
                }
            });
            let mut state = self.state.lock();
            state.finished += 1;
            self.progressed.notify_all();
            next = state.jobs.pop_front();
        }
        spend_unless_exiting(self, drop);
    }

    /// Waits for the releases asked for so far.
    pub fn flush(&self) {
        let mut state = self.state.lock();
        let queued = state.queued;
        self.progressed.wait_while(&mut state, |state| state.finished < queued);
    }
}

impl fmt::Debug for Releaser {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Releaser").finish_non_exhaustive()
    }
}
