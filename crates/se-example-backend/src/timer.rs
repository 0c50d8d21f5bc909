//! Timers. A stream's thread reads the clock as it passes.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use se_core::backend::{Stamp, Stopwatch, Timeline};
use se_core::{Reading, Result};

pub struct Timer {
    hold: Option<Duration>,
    released: Stamp,
    /// The start, and whether the hold before it timed out.
    start: OnceLock<(Instant, bool)>,
    reading: OnceLock<Reading>,
}

impl Timer {
    pub fn new(hold: Option<Duration>) -> Self {
        let released = Stamp::new(Arc::new(Timeline::new("timer")), 1);
        Self { hold, released, start: OnceLock::new(), reading: OnceLock::new() }
    }

    /// The first call starts it, after its hold, and the second stops it.
    pub fn note_time(&self) {
        if let Some(&(start, hold_timed_out)) = self.start.get() {
            self.reading.get_or_init(|| Reading::new(start.elapsed(), hold_timed_out));
        } else {
            let times_out = |hold| !self.released.sleep(Instant::now().checked_add(hold));
            let timed_out = self.hold.is_some_and(times_out);
            self.start.get_or_init(|| (Instant::now(), timed_out));
        }
    }
}

impl Stopwatch for Timer {
    fn release(&self) {
        self.released.timeline().advance(1);
    }

    fn read(&self) -> Result<Reading> {
        Ok(*self.reading.get().expect("the core reads only a timer that has stopped"))
    }
}
