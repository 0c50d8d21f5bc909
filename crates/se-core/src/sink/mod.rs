//! The commands that can be both enqueued and recorded, and their validation.

pub(crate) mod copy;
mod fill;
mod launch;

use std::fmt;
use std::mem::ManuallyDrop;
use std::sync::Arc;

use crate::backend::Command;
use crate::command_buffer::recording::Recording;
use crate::memory::view::Span;
use crate::stream::enqueue::Channel;
use crate::track::usage::{Access, Usage};
use crate::{Executor, Result};

/// Where launches, copies and fills go. A [`Stream`](crate::Stream) dereferences to one that runs
/// them, and a [`Recorder`](crate::Recorder) to one that records them, so code that takes a `&Sink`
/// serves both.
///
/// ```
/// use se_core::{Binding, Buffer, Result, Sink};
///
/// fn pad(sink: &Sink, x: &Buffer<f32>, padded: &mut Buffer<f32>) -> Result<()> {
///     sink.copy(x, padded.slice_mut(..x.len())?)?;
///     sink.fill(padded.slice_mut(x.len()..)?, -1.0)
/// }
///
/// let executor = se_platform::best()?.executor(0)?;
/// let stream = executor.stream()?;
/// let (x, mut y, mut z) = (stream.upload(&[1.0, 2.0])?, stream.zeros(3)?, stream.zeros::<f32>(3)?);
/// pad(&stream, &x, &mut y)?;
///
/// let recorder = executor.recorder();
/// pad(&recorder, &recorder.slot("x", 2)?, &mut recorder.slot("padded", 3)?)?;
/// stream.submit(&recorder.finish()?, [Binding::read("x", &x), Binding::write("padded", &mut z)])?;
/// assert_eq!(stream.download(&y)?, stream.download(&z)?);
/// # Ok::<(), se_core::Error>(())
/// ```
pub struct Sink {
    /// The ID that its buffers carry: the executor's, or the recording's.
    pub(crate) owner: u64,
    pub(crate) executor: Executor,
    pub(crate) target: Target,
}

#[allow(clippy::large_enum_variant, reason = "a launch would have another pointer to follow")]
pub(crate) enum Target {
    /// The stream takes it out when it drops.
    Stream(ManuallyDrop<Channel>),
    Recording(Arc<Recording>),
}

impl Sink {
    /// The executor that it belongs to.
    #[inline]
    pub fn executor(&self) -> &Executor {
        &self.executor
    }

    /// Whether it records. The addresses of its buffers then only stand for those bound later.
    #[inline]
    pub fn is_recording(&self) -> bool {
        matches!(self.target, Target::Recording(_))
    }

    /// Refuses a buffer that this sink's commands cannot use.
    #[inline]
    pub(crate) fn check_owns(&self, usage: Option<&Usage>, what: impl fmt::Display) -> Result<()> {
        self.executor.check_owner(self.owner, usage, what)
    }

    /// The result of a command that has nothing to do.
    pub(crate) fn nothing(&self) -> Result<()> {
        match &self.target {
            Target::Stream(channel) => channel.timeline.status(),
            Target::Recording(_) => Ok(()),
        }
    }

    /// Takes a valid copy or fill. `dst` is written with `access`.
    fn write(
        &self,
        src: Option<Span<'_>>,
        (dst, access): (Span<'_>, Access),
        command: Command<'_>,
    ) -> Result<()> {
        match &self.target {
            Target::Stream(channel) => {
                // Reading back an earlier step of an overwrite does not need the buffer's old contents.
                let record = |span: Span<'_>| span.usage.map(std::ptr::from_ref);
                let src = src.filter(|&src| record(src) != record(dst));
                let uses = [src.and_then(|src| src.used(Access::Read)), dst.used(access)];
                channel.enqueue(uses, command).map(drop)
            }
            Target::Recording(recording) => recording.write(src, (dst, access), &command),
        }
    }
}

impl fmt::Debug for Sink {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.target {
            Target::Stream(channel) => {
                write!(f, "Stream(`{}` on {})", channel.timeline.name(), self.executor)
            }
            Target::Recording(_) => write!(f, "Recorder(on {})", self.executor),
        }
    }
}
