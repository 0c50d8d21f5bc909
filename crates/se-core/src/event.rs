//! Events: points on a stream that can be polled, waited for and awaited.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::callback::contained;
use crate::track::stamp::{Stamp, check_may_wait, conclude};
use crate::track::timeline::Ticket;
use crate::{Result, Stream, ensure};

/// The work that a stream had been given when the event was recorded. It outlives the stream.
///
/// ```
/// # let stream = se_platform::best()?.executor(0)?.stream()?;
/// let zeros = stream.zeros::<f32>(1 << 20)?;
/// let filled = stream.record();
/// filled.wait()?; // or `filled.await?`
/// assert!(filled.is_complete()?);
/// # Ok::<(), se_core::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Event(pub(crate) Option<Stamp>);

impl Event {
    /// An event that was never recorded, and so is complete.
    pub fn new() -> Self {
        Self::default()
    }

    /// Moves this event to the present end of `stream`. Earlier waits and clones are not affected.
    pub fn record(&mut self, stream: &Stream) {
        *self = stream.record();
    }

    /// Whether the work has finished, without blocking. An error is that of the work.
    pub fn is_complete(&self) -> Result<bool> {
        match &self.0 {
            Some(stamp) if !stamp.poll() => Ok(false),
            Some(stamp) => stamp.timeline().report(stamp.number()).map(|()| true),
            None => Ok(true),
        }
    }

    /// Blocks until the work has finished. On the host this thread may run the kernels itself.
    pub fn wait(&self) -> Result<()> {
        self.0.as_ref().map_or(Ok(()), Stamp::wait)
    }

    /// Blocks for at most `timeout`, after which the error's kind is `TimedOut`. It runs no kernel.
    pub fn wait_timeout(&self, timeout: Duration) -> Result<()> {
        let Some(stamp) = &self.0 else { return Ok(()) };
        if !stamp.poll() {
            check_may_wait(&**stamp.progress(), stamp.number())?;
            ensure!(
                stamp.sleep(Instant::now().checked_add(timeout)),
                TimedOut,
                "stream `{}` did not reach the event within {timeout:?}",
                stamp.timeline().name()
            );
        }
        conclude(stamp.timeline(), stamp.number())
    }

    /// Calls `then` with the work's outcome, now if it has finished. Unlike a callback this holds no
    /// stream, and runs where a waker would, so it must be brief. There, as in a callback, a wait for
    /// unfinished work is an error; and a panic fails nothing.
    pub fn on_complete(&self, then: impl FnOnce(Result<()>) + Send + 'static) {
        struct Hook<F>(Stamp, Mutex<Option<F>>);
        impl<F: FnOnce(Result<()>)> Hook<F> {
            fn call(&self) {
                let then = self.1.lock().take();
                then.into_iter().for_each(|then| then(self.0.outcome()));
            }
        }
        impl<F: FnOnce(Result<()>)> Wake for Hook<F> {
            fn wake(self: Arc<Self>) {
                contained(|| self.call());
            }
        }

        let Some(stamp) = &self.0 else { return then(Ok(())) };
        let hook = Arc::new(Hook(stamp.clone(), Mutex::new(Some(then))));
        if stamp.poll() || !stamp.wake_when_complete(hook.clone().into()) {
            hook.call();
        }
    }
}

impl From<Stamp> for Event {
    fn from(stamp: Stamp) -> Self {
        Self(Some(stamp))
    }
}

impl IntoFuture for Event {
    type Output = Result<()>;
    type IntoFuture = EventFuture;

    fn into_future(self) -> EventFuture {
        EventFuture { event: self, ticket: None }
    }
}

impl IntoFuture for &Event {
    type Output = Result<()>;
    type IntoFuture = EventFuture;

    fn into_future(self) -> EventFuture {
        self.clone().into_future()
    }
}

/// An [`Event`] being awaited. It works under any async runtime, and runs no kernel.
///
/// ```
/// # let stream = se_platform::best()?.executor(0)?.stream()?;
/// let event = stream.record();
/// pollster::block_on(async { event.await })?;
/// # Ok::<(), se_core::Error>(())
/// ```
#[derive(Debug)]
#[must_use = "futures do nothing unless awaited"]
pub struct EventFuture {
    event: Event,
    ticket: Option<Ticket>,
}

impl EventFuture {
    fn forget_waker(&mut self) {
        if let (Some(stamp), Some(ticket)) = (&self.event.0, self.ticket.take()) {
            stamp.timeline().cancel(ticket);
        }
    }
}

impl Future for EventFuture {
    type Output = Result<()>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<()>> {
        let this = self.get_mut();
        this.forget_waker();
        let Some(stamp) = &this.event.0 else { return Poll::Ready(Ok(())) };
        if !stamp.poll() {
            check_may_wait(&**stamp.progress(), stamp.number())?;
            this.ticket = stamp.timeline().sleep_on(stamp.number(), context.waker().clone());
            if this.ticket.is_some() {
                stamp.progress().watch(stamp.number());
                return Poll::Pending;
            }
        }
        Poll::Ready(conclude(stamp.timeline(), stamp.number()))
    }
}

impl Drop for EventFuture {
    fn drop(&mut self) {
        self.forget_waker();
    }
}
