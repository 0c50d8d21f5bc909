//! Streams that are lent out and come back: sub-streams, and those behind blocking calls.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Weak;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;

use super::Inner;
use super::enqueue::Channel;
use crate::trace::Track;
use crate::{Executor, Result, Stream};

/// Where a stream goes when it is dropped.
pub(super) enum Home {
    None,
    Executor,
    Parent(Weak<Inner>),
}

#[derive(Default)]
pub(crate) struct Spares(Mutex<Vec<Channel>>);

impl Spares {
    pub(super) fn take_or_create(&self, executor: &Executor, priority: i32) -> Result<Channel> {
        while let Some(channel) = self.take() {
            channel.progress.poll();
            if !channel.timeline.has_failed() {
                return Ok(channel);
            }
        }
        Channel::create(executor, priority)
    }

    /// The idle one that came back last, or else the one that has had longest to finish.
    fn take(&self) -> Option<Channel> {
        let mut channels = self.0.lock();
        let idle = channels.iter().rposition(Channel::is_idle);
        (!channels.is_empty()).then(|| channels.remove(idle.unwrap_or(0)))
    }

    pub(super) fn give_back(&self, channel: Channel) {
        if !channel.timeline.has_failed() {
            self.0.lock().push(channel);
        }
    }
}

impl Channel {
    pub(super) fn is_idle(&self) -> bool {
        self.timeline.completed() >= self.timeline.submitted()
    }
}

impl Executor {
    pub(crate) fn spare_stream(&self, track: Track) -> Result<Stream> {
        let mut channel = self.0.spares.take_or_create(self, 0)?;
        channel.lend_to_this_thread();
        channel.timeline.stands_in.store(!matches!(track, Track::Own), Relaxed);
        channel.track = track;
        Ok(Stream::new(self, channel, Home::Executor))
    }

    /// Calls `work` with a stream that nobody else is using, and waits for what it enqueues there.
    pub fn blocking<R>(&self, work: impl FnOnce(&Stream) -> Result<R>) -> Result<R> {
        self.blocking_as(Track::Own, work)
    }

    pub(crate) fn blocking_as<R>(
        &self,
        track: Track,
        work: impl FnOnce(&Stream) -> Result<R>,
    ) -> Result<R> {
        // Refused before it is enqueued, so that an error means that nothing happened.
        crate::ensure!(
            !crate::backend::in_user_work(),
            FailedPrecondition,
            "a callback or kernel cannot make the executor's blocking calls: enqueue on a stream"
        );
        let stream = self.spare_stream(track)?;
        // Untracked work may rely on this call to outlast it, also when it unwinds.
        let result = catch_unwind(AssertUnwindSafe(|| work(&stream)));
        let finished = stream.synchronize();
        let result = result.unwrap_or_else(|panic| resume_unwind(panic));
        result.and_then(|value| finished.map(|()| value))
    }
}
