//! The list of an executor's streams.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::backend::{Progress, Stamp, Timeline};

/// Every stream that is open, has work left, or has a failure that nobody has been told of.
#[derive(Default)]
pub(crate) struct Roster(Mutex<State>);

#[derive(Default)]
struct State {
    streams: Vec<Arc<dyn Progress>>,
    /// Twice what the last pruning left, which makes pruning constant time per stream.
    prune_at: usize,
}

impl Roster {
    pub fn add(&self, stream: Arc<dyn Progress>) {
        let mut state = self.0.lock();
        state.streams.push(stream);
        if state.streams.len() < state.prune_at {
            return;
        }
        // One unreported failure is enough to fail the next `synchronize`.
        let mut failures = 0;
        let over = state.streams.extract_if(.., |stream| {
            let timeline = stream.timeline();
            let unreported = timeline.is_over() && timeline.has_unreported_failure();
            failures += usize::from(unreported);
            Self::is_forgotten(timeline) || (unreported && failures > 1)
        });
        let over: Vec<_> = over.collect();
        state.prune_at = 2 * state.streams.len() + 4;
        drop(state);
        drop(over);
    }

    /// Whether a stream has nothing more to say.
    pub fn is_forgotten(timeline: &Timeline) -> bool {
        timeline.is_over() && !timeline.has_unreported_failure()
    }

    /// The present end of each stream.
    pub fn ends(&self) -> Vec<Stamp> {
        let end =
            |stream: &Arc<dyn Progress>| Stamp::new(stream.clone(), stream.timeline().submitted());
        self.0.lock().streams.iter().map(end).collect()
    }

    /// Brings every busy stream's timeline up to date.
    pub fn poll(&self) {
        for end in self.ends() {
            end.poll();
        }
    }
}
