//! A device's infeed and outfeed, and what the two share.

mod infeed;
mod outfeed;
mod queue;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

pub use infeed::Infeed;
pub use outfeed::Outfeed;
use queue::{Patience, Queue};
use se_core::{Error, Executor, Result, Sink, Stream, ensure};

use crate::{Shape, TransferManager};

/// How much a feed holds before its producers wait. An item of any size fits an empty feed.
///
/// ```
/// use se_transfer::{Capacity, Infeed};
///
/// let infeed = Infeed::of(&se_platform::best()?.executor(0)?)?;
/// infeed.set_capacity(Capacity { items: 2, ..Capacity::default() });
/// assert_eq!(infeed.capacity().bytes, 1 << 30);
/// # Ok::<(), se_core::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Capacity {
    /// The number of items: 64 by default.
    pub items: usize,
    /// Their bytes on the device: 1 GiB by default.
    pub bytes: usize,
}

impl Default for Capacity {
    fn default() -> Self {
        Self { items: 64, bytes: 1 << 30 }
    }
}

/// Keeps the set of directions closed, and their items private.
pub trait Direction: Default + Send + Sync + 'static {
    const NAME: &str;
    type Item: Send;
}

/// A handle to a device's [`Infeed`] or [`Outfeed`]: a bounded queue, first in, first out.
///
/// The queue belongs to the executor. It keeps its items when every handle is dropped, and ends with
/// the executor.
///
/// ```
/// use std::time::Duration;
///
/// let outfeed = se_transfer::Outfeed::of(&se_platform::best()?.executor(0)?)?;
/// let error = outfeed.with_timeout(Duration::from_millis(1)).receive().unwrap_err();
/// assert_eq!(error.kind(), se_core::ErrorKind::TimedOut);
/// outfeed.close();
/// assert!(outfeed.receive().unwrap_err().to_string().ends_with("it is closed"));
/// # Ok::<(), se_core::Error>(())
/// ```
pub struct Feed<D: Direction> {
    executor: Executor,
    manager: TransferManager,
    queue: Arc<Queue<D::Item>>,
    /// What only this direction needs.
    own: Arc<D>,
    timeout: Option<Duration>,
}

impl<D: Direction> Feed<D> {
    /// A handle to the feed of `executor`, which waits for as long as it takes.
    pub fn of(executor: &Executor) -> Result<Self> {
        Ok(Self {
            executor: executor.clone(),
            manager: TransferManager::of(executor)?,
            queue: executor.state(),
            own: executor.state(),
            timeout: None,
        })
    }

    /// A handle to the same feed whose waits for room or for an item end after `timeout`, with an
    /// error of kind `TimedOut`. For an enqueued wait, the time starts when its stream gets there.
    #[must_use]
    pub fn with_timeout(&self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self.clone() }
    }

    /// The executor that it belongs to.
    pub fn executor(&self) -> &Executor {
        &self.executor
    }

    /// The number of items in the queue.
    pub fn len(&self) -> usize {
        self.queue.len()
    }

    /// Whether the queue has no items.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// How much it holds.
    pub fn capacity(&self) -> Capacity {
        self.queue.capacity()
    }

    /// Changes how much it holds. Items that are already there stay.
    pub fn set_capacity(&self, capacity: Capacity) {
        self.queue.set_capacity(capacity);
    }

    /// The reason, if it is closed or has failed.
    pub fn status(&self) -> Result<()> {
        self.named(self.queue.status())
    }

    /// Refuses further items. Consumers get those that are left, and then the error that producers
    /// get, of kind `FailedPrecondition`.
    ///
    /// Sends that are already enqueued still arrive. One that finds no room fails instead of waiting,
    /// and the consumer gets its error in the item's place.
    pub fn close(&self) {
        self.queue.close();
    }

    /// Drops the items, and gives `reason` to every waiter and every later call. The first is kept.
    pub fn fail(&self, reason: &Error) {
        self.queue.fail(reason);
    }

    /// Drops the items, ends every wait with an error, and opens the feed again.
    pub fn reset(&self) {
        self.queue.reset();
    }

    fn blocking(&self) -> Patience {
        Patience { timeout: self.timeout, enqueued: false }
    }

    fn enqueued(&self) -> Patience {
        Patience { timeout: self.timeout, enqueued: true }
    }

    fn named<T>(&self, result: Result<T>) -> Result<T> {
        result.map_err(|error| error.context(self))
    }

    fn check_sink(&self, sink: &Sink) -> Result<()> {
        ensure!(
            sink.executor() == &self.executor,
            InvalidArgument,
            "{sink:?} belongs to another executor than {self}"
        );
        Ok(())
    }

    fn check_stream(&self, stream: &Stream) -> Result<()> {
        self.check_sink(stream).and_then(|()| stream.status())
    }
}

fn check_item(item: &Shape, wanted: &Shape) -> Result<()> {
    ensure!(
        item.is_compatible(wanted),
        InvalidArgument,
        "the next item is {item}, but {wanted} was asked for"
    );
    Ok(())
}

impl<D: Direction> Clone for Feed<D> {
    fn clone(&self) -> Self {
        let (executor, queue, own) = (self.executor.clone(), self.queue.clone(), self.own.clone());
        Self { executor, queue, own, ..*self }
    }
}

/// Prints as `the infeed of cuda:0`.
impl<D: Direction> fmt::Display for Feed<D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the {} of {}", D::NAME, self.executor)
    }
}

impl<D: Direction> fmt::Debug for Feed<D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Feed({self})")
    }
}
