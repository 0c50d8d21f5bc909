//! The runtime's threads for work that may block.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};

use crate::callback::discard;

type Job = Box<dyn FnOnce() + Send>;

struct Threads {
    jobs: VecDeque<Job>,
    /// Threads that will look at `jobs` before they block in one or exit.
    idle: usize,
    /// Whether one of those is awake, and will look without being told.
    lingering: bool,
}

static THREADS: Mutex<Threads> =
    Mutex::new(Threads { jobs: VecDeque::new(), idle: 0, lingering: false });
static JOB_ADDED: Condvar = Condvar::new();
/// About what sleeping and waking cost. Jobs often come in quick succession.
const LINGER: Duration = Duration::from_micros(30);
const IDLE_THREAD_LIFE: Duration = Duration::from_secs(2);

/// Runs `job` on one of the runtime's threads. It may block: each job in progress has a thread to
/// itself. Threads are reused, and end when idle.
pub fn spawn_blocking(job: impl FnOnce() + Send + 'static) {
    let mut threads = THREADS.lock();
    threads.jobs.push_back(Box::new(job));
    if threads.idle >= threads.jobs.len() {
        let is_noticed = threads.lingering && threads.jobs.len() == 1;
        drop(threads);
        if !is_noticed {
            JOB_ADDED.notify_one();
        }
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
            MutexGuard::unlocked(&mut threads, || {
                catch_unwind(AssertUnwindSafe(job)).unwrap_or_else(discard);
            });
            threads.idle += 1;
            linger(&mut threads);
        } else if JOB_ADDED.wait_for(&mut threads, IDLE_THREAD_LIFE).timed_out()
            && threads.jobs.is_empty()
        {
            threads.idle -= 1;
            return;
        }
    }
}

fn linger(threads: &mut MutexGuard<'_, Threads>) {
    if std::mem::replace(&mut threads.lingering, true) {
        return;
    }
    let start = Instant::now();
    while threads.jobs.is_empty() && start.elapsed() < LINGER {
        MutexGuard::unlocked(threads, std::thread::yield_now);
    }
    threads.lingering = false;
}
