//! Tools for tests that must not depend on timing. Our back ends' own tests share them.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::fmt::{self, Debug, Display};
use std::sync::Arc;
use std::sync::mpsc::{Sender, channel};
use std::time::{Duration, Instant};

use anyhow::Context;
use se_core::{Error, ErrorKind, Event, Result, Stream};

pub use crate::host_code::build_library;

/// The result of a test.
pub type Outcome<T = ()> = anyhow::Result<T>;

/// How long to wait for what must happen. Only a failing test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(30);

/// How long to watch for what must not happen. A slow machine can hide a bug, but not invent one.
pub const GLANCE: Duration = Duration::from_millis(5);

/// The text of the failure from [`Hold::fail`].
pub const INJECTED: &str = "injected failure";

/// Keeps a stream's later work from starting, by blocking in a callback until it is dropped.
///
/// ```
/// use se_conformance::support::{Hold, assert_pending};
///
/// let stream = se_platform::best()?.executor(0)?.stream()?;
/// let hold = Hold::on(&stream)?;
/// assert_pending(&stream.record());
/// hold.release();
/// stream.synchronize()?;
/// # Ok::<(), se_core::Error>(())
/// ```
#[derive(Debug)]
#[must_use = "dropping a hold releases it"]
pub struct Hold(Sender<()>);

impl Hold {
    /// Holds `stream` at its present end.
    pub fn on(stream: &Stream) -> Result<Self> {
        let (sender, failure) = channel();
        stream.callback(move || failure.recv().map_or(Ok(()), |()| anyhow::bail!(INJECTED)))?;
        Ok(Self(sender))
    }

    /// Lets the stream go on.
    pub fn release(self) {}

    /// Fails the stream with [`INJECTED`], so that the held work is skipped.
    pub fn fail(self) {
        // Nobody listens if the stream has failed already.
        let _ = self.0.send(());
    }
}

/// Counts the tokens that it has handed out and that are not yet dropped.
///
/// ```
/// let tokens = se_conformance::support::Tokens::default();
/// let token = tokens.issue();
/// assert_eq!(tokens.live(), 1);
/// drop(token);
/// assert_eq!(tokens.live(), 0);
/// ```
#[derive(Debug, Default)]
pub struct Tokens(Arc<()>);

impl Tokens {
    /// A token for a closure or an owner to hold.
    pub fn issue(&self) -> Arc<()> {
        self.0.clone()
    }

    /// How many are left.
    pub fn live(&self) -> usize {
        Arc::strong_count(&self.0) - 1
    }
}

/// Panics when it is dropped.
///
/// ```
/// assert!(std::panic::catch_unwind(|| drop(se_conformance::support::Bomb)).is_err());
/// ```
#[derive(Debug, Default)]
pub struct Bomb;

impl Drop for Bomb {
    fn drop(&mut self) {
        panic_quietly("a destructor panicked")
    }
}

impl Display for Bomb {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a bomb")
    }
}

/// The system's allocator, with a count for each thread.
///
/// ```
/// use se_conformance::support::CountingAllocator;
///
/// #[global_allocator]
/// static ALLOCATOR: CountingAllocator = CountingAllocator;
///
/// let before = ALLOCATOR.allocations();
/// std::hint::black_box(Box::new(1));
/// assert_eq!(ALLOCATOR.allocations() - before, 1);
/// ```
#[derive(Debug)]
pub struct CountingAllocator;

thread_local!(static ALLOCATIONS: Cell<u64> = const { Cell::new(0) });

impl CountingAllocator {
    /// How many allocations this thread has made.
    pub fn allocations(&self) -> u64 {
        ALLOCATIONS.get()
    }
}

// SAFETY: every call goes to the system allocator unchanged.
unsafe impl GlobalAlloc for CountingAllocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(block, layout) }
    }
}

/// Asserts that `result` is an error of this kind whose message has all of `words`, and returns it.
#[track_caller]
pub fn assert_error<T: Debug>(result: Result<T>, kind: ErrorKind, words: &[&str]) -> Error {
    let error = result.expect_err("the call should have failed");
    assert_eq!(error.kind(), kind, "{error}");
    for word in words {
        assert!(error.to_string().contains(word), "`{word}` is missing from: {error}");
    }
    error
}

/// Asserts that a call was refused as invalid, with all of `words`.
#[track_caller]
pub fn assert_invalid<T: Debug>(result: Result<T>, words: &[&str]) {
    assert_error(result, ErrorKind::InvalidArgument, words);
}

/// Asserts that `result` is the failure from [`Hold::fail`].
#[track_caller]
pub fn assert_injected<T: Debug>(result: Result<T>) {
    assert_error(result, ErrorKind::WorkFailed, &[INJECTED]);
}

/// Asserts that `event` is not complete, even after a [`GLANCE`].
#[track_caller]
pub fn assert_pending(event: &Event) {
    assert_error(event.wait_timeout(GLANCE), ErrorKind::TimedOut, &[]);
}

/// Polls until `condition` holds, and panics after [`PATIENCE`].
#[track_caller]
pub fn eventually(mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < PATIENCE, "the condition never came true");
        std::thread::sleep(Duration::from_micros(200));
    }
}

/// Runs `blocked` on another thread, asserts that it cannot end while `hold` lasts, and then
/// releases that and returns the result.
#[track_caller]
pub fn assert_waits_for<R: Send>(hold: Hold, blocked: impl FnOnce() -> R + Send) -> R {
    std::thread::scope(|scope| {
        let thread = scope.spawn(blocked);
        std::thread::sleep(GLANCE);
        let early = thread.is_finished();
        hold.release();
        let result = thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        assert!(!early, "the call returned while the work that it needs was held");
        result
    })
}

/// Runs `work` on `count` threads that start together, and gives their results in order.
pub fn on_threads<R: Send>(
    count: usize,
    work: impl Fn(usize) -> Outcome<R> + Sync,
) -> Outcome<Vec<R>> {
    let start = std::sync::Barrier::new(count);
    let run = |index| {
        start.wait();
        work(index)
    };
    std::thread::scope(|scope| {
        let threads: Vec<_> = (0..count).map(|index| scope.spawn(move || run(index))).collect();
        let results = threads.into_iter().map(|thread| thread.join());
        results.map(|result| result.unwrap_or_else(|p| std::panic::resume_unwind(p))).collect()
    })
}

/// Panics without the usual report, which would read as a failure in the tests' output.
pub fn panic_quietly(message: &'static str) -> ! {
    std::panic::resume_unwind(Box::new(message))
}

/// A count from the environment.
pub(crate) fn setting(name: &str, default: usize) -> Outcome<usize> {
    let Ok(text) = std::env::var(name) else { return Ok(default) };
    text.parse().with_context(|| format!("{name} is `{text}`, which is not a count"))
}
