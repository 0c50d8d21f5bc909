//! Timers: the thread that runs a stream reads the clock as it passes.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use se_core::backend::{Stamp, Stopwatch, Timeline, spawn_blocking};
use se_core::{Reading, Result, error};

pub struct Timer {
    /// Reaches 1 when the hold ends, so that a held stream is just one that waits for another.
    hold: Arc<Timeline>,
    timeout: Option<Duration>,
    hold_is_timed: AtomicBool,
    hold_timed_out: AtomicBool,
    start: OnceLock<Instant>,
    stop: OnceLock<Instant>,
}

impl Timer {
    pub fn new(timeout: Option<Duration>) -> Self {
        Self {
            timeout,
            hold: Arc::new(Timeline::new("timer")),
            hold_is_timed: false.into(),
            hold_timed_out: false.into(),
            start: OnceLock::new(),
            stop: OnceLock::new(),
        }
    }

    /// Notes the start, or gives the hold to wait for before trying again.
    pub fn start(self: &Arc<Self>) -> Option<Stamp> {
        let released = Stamp::new(self.hold.clone(), 1);
        let Some(timeout) = self.timeout.filter(|_| !released.is_complete()) else {
            self.start.get_or_init(Instant::now);
            return None;
        };
        if !self.hold_is_timed.swap(true, Relaxed) {
            let (timer, released) = (self.clone(), released.clone());
            spawn_blocking(move || {
                if !released.sleep(Instant::now().checked_add(timeout)) {
                    timer.hold_timed_out.store(true, Relaxed);
                    timer.release();
                }
            });
        }
        Some(released)
    }

    pub fn stop(&self) {
        self.stop.get_or_init(Instant::now);
    }
}

impl Stopwatch for Timer {
    fn release(&self) {
        self.hold.advance(1);
    }

    fn read(&self) -> Result<Reading> {
        let times = self.start.get().zip(self.stop.get());
        let (start, stop) =
            times.ok_or_else(|| error!(FailedPrecondition, "the timer has not stopped"))?;
        Ok(Reading::new(*stop - *start, self.hold_timed_out.load(Relaxed)))
    }
}
