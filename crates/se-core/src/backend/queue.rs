//! A back end's side of a stream.

use std::any::Any;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use super::{Command, Timeline};
use crate::{NativeHandles, Reading, Result};

/// The end of a stream that takes commands. Dropping it must not wait, and must let its work finish.
///
/// Commands take effect one after another, and start with nobody waiting. Each is reported by
/// [`Timeline::complete`] once nothing touches its memory or kernel any more; a failure is first
/// reported by [`Timeline::fail`]. Commands after a failure are skipped, except that waits still
/// wait and callbacks are still [spawned](super::Callback::spawn), which drops them.
pub trait Queue: Send {
    /// Takes the command numbered `number`: 1, 2, 3 and so on. An error refuses it and leaves the
    /// number free; waits, callbacks and markers are never refused.
    ///
    /// The stream's producer lock is held. So this must not wait for work or run user code, which
    /// includes the wakers that [`Timeline::complete`] calls.
    ///
    /// # Safety
    ///
    /// The command's memory and kernel belong to this device, and stay valid and free of conflicting
    /// uses from the end of the command before it until it is complete.
    unsafe fn submit(&mut self, number: u64, command: Command<'_>) -> Result<()>;

    /// Present if it can tell when a command ran. Without it, a [`Trace`](crate::Trace) lacks launches,
    /// copies and fills.
    fn timed(&mut self) -> Option<&mut dyn TimedQueue> {
        None
    }
}

/// The ability to time single commands.
pub trait TimedQueue {
    /// Like [`Queue::submit`], for a launch, copy or fill. Being unable to time it does not refuse it.
    ///
    /// # Safety
    ///
    /// As for [`Queue::submit`].
    unsafe fn submit_timed(&mut self, number: u64, command: Command<'_>) -> Result<Arc<dyn Times>>;
}

/// When a command ran. A `OnceLock<Range<Instant>>` is one.
pub trait Times: Send + Sync {
    /// Its start and end on the host's clock, unless they are unknown. This is called at most once,
    /// after the command has completed without failure.
    fn read(&self) -> Option<Range<Instant>>;
}

/// The end of a stream that is watched. Events and buffers keep it after the stream is gone, so it
/// should let go of anything large once its queue is dropped and its work is done.
///
/// A back end whose own threads report each command as it ends needs only `timeline`. The other
/// methods serve those that learn of progress by asking, or that lend work to a waiting thread.
pub trait Progress: Any + Send + Sync {
    /// Where this stream reports.
    fn timeline(&self) -> &Timeline;

    /// Brings the timeline up to date, without blocking and without running work.
    fn poll(&self) {}

    /// Like [`poll`](Self::poll), but it misses nothing that has finished, since a wait is about to be
    /// refused. It may block, on anything that does not depend on a callback.
    fn settle(&self) {
        self.poll();
    }

    /// Says that an event was recorded after command `number`, and must not cover later ones.
    fn mark(&self, _number: u64) {}

    /// Says that someone sleeps until `number` is reported, and will not poll.
    fn watch(&self, _number: u64) {}

    /// Lends a thread that is about to sleep until `number` is reported. It may return early.
    fn drive(&self, _number: u64) {}

    /// Says that the user has named the stream, which a vendor's profiler may want to know.
    fn rename(&self, _name: &str) {}

    /// Present if foreign code can enqueue on this stream.
    fn interop(&self) -> Option<&dyn Interop> {
        None
    }
}

/// A bare timeline is a source of events for work that is not on a stream.
impl Progress for Timeline {
    fn timeline(&self) -> &Timeline {
        self
    }
}

/// The ability to hand a stream to foreign code.
pub trait Interop {
    /// The vendor's stream and context.
    fn handles(&self) -> NativeHandles;

    /// Returns once work that this thread gives to the vendor's stream will follow command `number`,
    /// with the context bound. If that needs a wait and `may_wait` is false, it is an error.
    fn enter(&self, number: u64, may_wait: bool) -> Result<()>;
}

/// Both ends of a new stream.
pub struct NewStream {
    /// Takes commands.
    pub queue: Box<dyn Queue>,
    /// Reports on them.
    pub progress: Arc<dyn Progress>,
    /// How many commands may be unfinished before the core makes a producer wait.
    pub depth: u64,
}

impl fmt::Debug for NewStream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("NewStream").field("depth", &self.depth).finish_non_exhaustive()
    }
}

/// The state of one timer, started and stopped by commands.
pub trait Stopwatch: Any + Send + Sync {
    /// Ends the hold of its start command, if it has one, now or when that is reached.
    fn release(&self);

    /// The measurement. Its stop command has completed without failure.
    fn read(&self) -> Result<Reading>;
}
