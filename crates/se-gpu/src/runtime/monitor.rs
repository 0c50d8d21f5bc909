//! The thread that polls streams for those who sleep on them.
//!
//! A driver's own waits spin, have no time-out and cover one event, so they cannot serve timed waits,
//! futures or callbacks. The thread runs only while there is something to watch.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};
use se_core::backend::{Progress, spawn_blocking};

use super::background::unless_exiting;
use super::gpu::Gpu;
use super::stream::GpuStream;

/// Below this, sleeping would overshoot.
const SHORTEST_SLEEP: Duration = Duration::from_micros(10);
const LONGEST_SLEEP: Duration = Duration::from_millis(1);

#[derive(Debug, Default)]
pub struct Monitor {
    state: Mutex<State>,
    added: Condvar,
}

#[derive(Debug, Default)]
struct State {
    /// Streams, and the number to poll each up to.
    watched: Vec<(Arc<GpuStream>, u64)>,
    /// When something was last added, while the thread runs.
    since: Option<Instant>,
}

impl Gpu {
    pub fn watch(self: &Arc<Self>, stream: Arc<GpuStream>, number: u64) {
        let mut state = self.monitor.state.lock();
        match state.watched.iter_mut().find(|(other, _)| Arc::ptr_eq(other, &stream)) {
            Some((_, until)) => *until = number.max(*until),
            None => state.watched.push((stream, number)),
        }
        if state.since.replace(Instant::now()).is_some() {
            self.monitor.added.notify_one();
        } else {
            let gpu = self.clone();
            spawn_blocking(move || gpu.monitor.run());
        }
    }
}

impl Monitor {
    fn run(&self) {
        let mut state = self.state.lock();
        while !state.watched.is_empty() {
            let streams: Vec<_> = state.watched.iter().map(|(stream, _)| stream.clone()).collect();
            let polled = MutexGuard::unlocked(&mut state, || {
                unless_exiting(|| streams.iter().for_each(|s| s.poll()))
            });
            if polled.is_none() {
                return;
            }
            let done: Vec<_> = state
                .watched
                .extract_if(.., |(s, until)| s.timeline().completed() >= *until)
                .collect();
            MutexGuard::unlocked(&mut state, || drop((streams, done)));
            // A sleeper is late by at most a sixteenth of its wait.
            let pause = state.since.map_or(Duration::ZERO, |since| since.elapsed() / 16);
            if pause < SHORTEST_SLEEP {
                MutexGuard::unlocked(&mut state, std::thread::yield_now);
            } else if !state.watched.is_empty() {
                self.added.wait_for(&mut state, pause.min(LONGEST_SLEEP));
            }
        }
        state.since = None;
    }
}
