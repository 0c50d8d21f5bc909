//! Measuring a stream's time between two points.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::backend::{Command, Stopwatch};
use crate::{Result, Stream};

/// A measurement in progress, from [`Stream::timer`] or [`Stream::delayed_timer`].
///
/// ```
/// # use std::time::Duration;
/// # let stream = se_platform::best()?.executor(0)?.stream()?;
/// let mut buffer = stream.zeros::<u32>(1 << 20)?;
/// let timer = stream.delayed_timer(Duration::from_secs(1))?;
/// stream.fill(&mut buffer, 7)?;
/// println!("the fill took {:?}", timer.stop()?.elapsed);
/// # Ok::<(), se_core::Error>(())
/// ```
#[must_use = "a timer measures nothing until it is stopped"]
pub struct Timer {
    stream: Stream,
    stopwatch: Arc<dyn Stopwatch>,
}

/// What a [`Timer`] measured.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Reading {
    /// The stream's time from start to stop.
    pub elapsed: Duration,
    /// Whether a delayed timer's hold ended by its time-out, so that `elapsed` may include time
    /// spent enqueueing.
    pub hold_timed_out: bool,
}

impl Reading {
    /// What a back end's [`Stopwatch`] gives.
    pub const fn new(elapsed: Duration, hold_timed_out: bool) -> Self {
        Self { elapsed, hold_timed_out }
    }
}

impl Stream {
    /// Starts a timer when the stream reaches this point.
    pub fn timer(&self) -> Result<Timer> {
        self.start_timer(None)
    }

    /// Starts a timer and holds the stream until it is stopped or dropped, so that the time spent
    /// enqueueing is not counted. The hold ends by itself after `timeout`; waiting for the stream or
    /// filling its queue meanwhile lasts until then.
    pub fn delayed_timer(&self, timeout: Duration) -> Result<Timer> {
        self.start_timer(Some(timeout))
    }

    fn start_timer(&self, hold: Option<Duration>) -> Result<Timer> {
        let stopwatch = self.executor().device().create_stopwatch(hold)?;
        self.enqueue([], Command::StartTimer(&stopwatch))?;
        Ok(Timer { stream: self.clone(), stopwatch })
    }
}

impl Timer {
    /// Stops the timer at the stream's present end, waits for that point and reads the time.
    pub fn stop(self) -> Result<Reading> {
        // A held stream makes no room, so the stop must not wait for any.
        let stopped = self.stream.channel().enqueue_now([], Command::StopTimer(&self.stopwatch));
        self.stopwatch.release();
        self.stream.wait_until(stopped?)?;
        self.stopwatch.read()
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        self.stopwatch.release();
    }
}

impl fmt::Debug for Timer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Timer").field("stream", &self.stream).finish_non_exhaustive()
    }
}
