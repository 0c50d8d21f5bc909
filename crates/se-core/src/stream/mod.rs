//! Streams: ordered, asynchronous queues of work.

mod deferred;
pub(crate) mod enqueue;
pub(crate) mod external;
mod lock;
pub(crate) mod roster;
pub(crate) mod spare;
mod transfer;

use std::fmt;
use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::sync::{Arc, Weak};

use self::enqueue::Channel;
use self::spare::{Home, Spares};
use crate::backend::{Callback, Command, Stamp, Timeline};
use crate::sink::Target;
use crate::track::stamp::{conclude, finish};
use crate::track::usage::Access;
use crate::{Element, Event, Executor, Result, Sink, Space, View, ensure};

/// How urgent a stream's work is. It is a hint, clamped to the device's range.
///
/// ```
/// use se_core::Priority;
///
/// let executor = se_platform::best()?.executor(0)?;
/// let urgent = executor.stream_with_priority(Priority::Highest)?;
/// assert_eq!(urgent.priority(), *executor.description().priorities.as_ref().unwrap().end());
/// # Ok::<(), se_core::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Priority {
    /// The least urgent that the device has.
    Lowest,
    /// Level 0.
    #[default]
    Default,
    /// The most urgent that the device has.
    Highest,
    /// A level, where higher is more urgent on every platform.
    Level(i32),
}

/// Tells streams apart. A reused sub-stream keeps its ID, and no other ID is ever used twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct StreamId(pub(crate) u64);

/// A queue of work that runs in order, asynchronously. Clones are the same stream, and any number of
/// threads may enqueue on it. Launches, copies and fills are methods of the [`Sink`] that it
/// dereferences to.
///
/// An invalid call is refused at once and leaves the stream healthy. Work that fails later fails the
/// stream for good: what follows is skipped, and new work is refused with the first error. The queue
/// is bounded, so a producer that gets far ahead waits. Dropping a stream lets its work finish.
///
/// ```
/// let stream = se_platform::best()?.executor(0)?.stream()?;
/// stream.set_name("loader");
/// stream.callback(|| anyhow::bail!("disk full"))?;
/// let error = stream.synchronize().unwrap_err();
/// assert_eq!(error.to_string(), "stream `loader`: callback failed: disk full");
/// # Ok::<(), se_core::Error>(())
/// ```
#[derive(Clone)]
pub struct Stream(Arc<Inner>);

struct Inner {
    sink: Sink,
    home: Home,
    sub_streams: Spares,
}

impl Executor {
    /// Makes a stream.
    pub fn stream(&self) -> Result<Stream> {
        self.stream_with_priority(Priority::Default)
    }

    /// Makes a stream with a priority.
    pub fn stream_with_priority(&self, priority: Priority) -> Result<Stream> {
        let level = match priority {
            Priority::Lowest => i32::MIN,
            Priority::Default => 0,
            Priority::Highest => i32::MAX,
            Priority::Level(level) => level,
        };
        Ok(Stream::new(self, Channel::create(self, level)?, Home::None))
    }
}

impl Stream {
    fn new(executor: &Executor, channel: Channel, home: Home) -> Self {
        let target = Target::Stream(ManuallyDrop::new(channel));
        let sink = Sink { owner: executor.0.id, executor: executor.clone(), target };
        Self(Arc::new(Inner { sink, home, sub_streams: Spares::default() }))
    }

    #[inline]
    pub(crate) fn channel(&self) -> &Channel {
        let Target::Stream(channel) = &self.target else { unreachable!("it was made with one") };
        channel
    }

    #[inline]
    pub(crate) fn timeline(&self) -> &Timeline {
        &self.channel().timeline
    }

    /// Its identity.
    pub fn id(&self) -> StreamId {
        StreamId(self.timeline().id)
    }

    /// The name that errors, traces and NVIDIA's profilers give it.
    pub fn name(&self) -> String {
        self.timeline().name()
    }

    /// Changes its name.
    pub fn set_name(&self, name: impl Into<String>) {
        let name = name.into();
        self.channel().progress.rename(&name);
        self.timeline().set_name(name);
    }

    /// Its priority level, after clamping.
    pub fn priority(&self) -> i32 {
        self.channel().priority
    }

    /// A stream of the same priority for side work. When its last clone is dropped it returns here,
    /// to be handed out again unless it has failed. One with no work left is preferred.
    pub fn sub_stream(&self) -> Result<Self> {
        let channel = self.0.sub_streams.take_or_create(self.executor(), self.priority())?;
        channel.timeline.set_name(format!("{}/{}", self.name(), channel.timeline.id));
        let parent: Weak<Inner> = Arc::downgrade(&self.0);
        Ok(Self::new(self.executor(), channel, Home::Parent(parent)))
    }

    /// The stream's first error, if it has failed. It does not block.
    pub fn status(&self) -> Result<()> {
        self.channel().progress.poll();
        self.timeline().status()
    }

    /// Blocks until the work enqueued so far has finished. On the host this thread may run the
    /// kernels itself.
    #[inline]
    pub fn synchronize(&self) -> Result<()> {
        self.wait_until(self.channel().last())
    }

    #[inline]
    pub(crate) fn wait_until(&self, number: u64) -> Result<()> {
        finish(&*self.channel().progress, number)?;
        conclude(self.timeline(), number)
    }

    /// An event for the work enqueued so far. If that work fails, the event gives its error.
    #[inline]
    pub fn record(&self) -> Event {
        self.event_at(self.channel().last())
    }

    #[inline]
    fn event_at(&self, number: u64) -> Event {
        let progress = &self.channel().progress;
        progress.mark(number);
        Stamp::new(progress.clone(), number).into()
    }

    /// Holds later work until `event`, which may be of any executor. If the event's work fails, so
    /// does this stream.
    #[inline]
    pub fn wait_for(&self, event: &Event) -> Result<()> {
        self.timeline().status()?;
        let Some(stamp) = &event.0 else { return Ok(()) };
        if self.channel().probe.is_traced() {
            self.channel().trace_wait(stamp);
        }
        let (other, number) = (stamp.timeline(), stamp.number());
        if other.id == self.timeline().id
            || (other.completed() >= number && !other.failed_by(number))
        {
            return Ok(());
        }
        self.channel().wait_for(stamp)
    }

    /// Holds later work until the work enqueued so far on `other` has finished.
    pub fn wait_for_stream(&self, other: &Self) -> Result<()> {
        ensure!(self != other, InvalidArgument, "stream `{}` cannot wait for itself", self.name());
        self.wait_for(&other.record())
    }

    /// Runs `work` in order on one of the runtime's threads, and holds later work until it returns.
    ///
    /// It may block, enqueue and drop handles, but waiting in it for unfinished work is an error. Its
    /// error or panic fails the stream. If the stream has failed by then, it is dropped unrun.
    pub fn callback(
        &self,
        work: impl FnOnce() -> anyhow::Result<()> + Send + 'static,
    ) -> Result<()> {
        let callback = Callback::new(self.channel().timeline.clone(), work);
        self.enqueue([], Command::Callback(callback)).map(drop)
    }

    /// Keeps a buffer's memory from being freed, reused or overwritten by tracked work until the work
    /// enqueued so far has finished. Call it after giving that work the buffer's raw address.
    pub fn keep_alive<'a, T: Element, S: Space>(&self, buffer: impl Into<View<'a, T, S>>) {
        // This works on a failed stream too, whose earlier work may still be running.
        self.channel().append([buffer.into().span.used(Access::Keep)]);
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        let Target::Stream(channel) = &mut self.sink.target else { return };
        // SAFETY: the field is not used again.
        let channel = unsafe { ManuallyDrop::take(channel) };
        match &self.home {
            // One that its borrower kept may have work that the next must not wait for.
            Home::Executor if channel.is_idle() => self.sink.executor.0.spares.give_back(channel),
            Home::Executor | Home::None => {}
            Home::Parent(parent) => {
                if let Some(parent) = parent.upgrade() {
                    parent.sub_streams.give_back(channel);
                }
            }
        }
    }
}

impl Deref for Stream {
    type Target = Sink;

    #[inline]
    fn deref(&self) -> &Sink {
        &self.0.sink
    }
}

impl PartialEq for Stream {
    fn eq(&self, other: &Self) -> bool {
        self.id() == other.id()
    }
}

impl Eq for Stream {}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.sink.fmt(f)
    }
}
