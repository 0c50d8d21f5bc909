//! From streams to host threads.

use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use se_core::{Result, Sink, Stream, View};

use super::queue::{Place, Queue};
use super::{Direction, Feed, check_item};
use crate::placement::Placement;
use crate::{Literal, Shape, ShapedBuffer};

/// A device's queue of values on their way to the host. [`Feed`] has the calls that control it.
///
/// Items take their turn when their streams get to them, and wait as literals. If a stream fails
/// before it has sent an item, the consumer gets that error in the item's place.
///
/// ```
/// use se_transfer::{Outfeed, ShapedBuffer};
///
/// let stream = se_platform::best()?.executor(0)?.stream()?;
/// let outfeed = Outfeed::of(stream.executor())?;
/// let loss = ShapedBuffer::from_buffer("f32[]".parse()?, stream.upload(&[0.25f32])?)?;
/// outfeed.send(&stream, &loss)?;
/// assert_eq!(outfeed.receive()?.as_array()?.get::<f32>(&[])?, 0.25);
/// # Ok::<(), se_core::Error>(())
/// ```
pub type Outfeed = Feed<Outward>;

#[derive(Debug, Default)]
pub struct Outward;

impl Direction for Outward {
    const NAME: &str = "outfeed";
    type Item = Arc<Parcel>;
}

/// An item. One whose stream goes on meanwhile joins the queue before its transfer starts.
#[derive(Debug, Default)]
pub struct Parcel {
    /// Its send's standing place, until it has joined the queue.
    standing: Mutex<Option<Place<Arc<Self>>>>,
    contents: OnceLock<Result<Literal>>,
}

impl Parcel {
    fn holding(contents: Result<Literal>) -> Arc<Self> {
        Arc::new(Self { contents: contents.into(), ..Self::default() })
    }

    /// Joins the queue, in `room` or else in its standing place, unless it has already.
    fn post(
        self: &Arc<Self>,
        queue: &Queue<Arc<Self>>,
        room: Option<Place<Arc<Self>>>,
    ) -> Result<()> {
        let Some(standing) = self.standing.lock().take() else { return Ok(()) };
        match room {
            Some(room) => queue.push(self.clone(), room),
            None => queue.push(self.clone(), standing),
        }
    }
}

impl Outfeed {
    /// Enqueues waiting for room and sending `buffer`. This call does not wait.
    ///
    /// The transfer runs on a sub-stream, so `stream` goes on until it next writes the buffer. A
    /// time-out, or a feed that fails meanwhile or is both closed and full, fails the stream.
    pub fn send(&self, stream: &Stream, buffer: &ShapedBuffer) -> Result<()> {
        self.check_stream(stream)?;
        self.status()?;
        let (transfers, placement) = (stream.sub_stream()?, &buffer.placement);
        let blocks = &buffer.block_views();
        let sender = stream.id();
        let standing = Mutex::new(Some(self.queue.standing_place(sender)));
        let parcel = Arc::new(Parcel { standing, contents: OnceLock::new() });
        let (feed, item, bytes) = (self.clone(), parcel.clone(), placement.size());
        // SAFETY: there are no writes. The reads are declared so that poison fails this stream.
        let posted = unsafe {
            stream.callback_with(blocks, &mut [], move |_, _| {
                let place = feed.queue.reserve(feed.enqueued(), bytes, Some(sender));
                Ok(feed.named(place.and_then(|place| item.post(&feed.queue, Some(place))))?)
            })?
        };
        // Not the stream's end, where another thread's send may be waiting for this item's place.
        let read = transfers.wait_for(&posted);
        let read = read.and_then(|()| placement.read_later(&transfers, blocks));
        let queue = self.queue.clone();
        let fill = move |contents| {
            let _ = parcel.contents.set(contents);
            // A send that was skipped has not posted. A feed that refuses its error has already
            // woken its consumers.
            let _ = parcel.post(&queue, None);
            queue.notify();
        };
        match read {
            Ok(pending) => {
                let done = pending.event().clone();
                done.on_complete(move |outcome| fill(pending.finish(outcome)));
                Ok(())
            }
            Err(error) => {
                fill(Err(error.clone()));
                Err(error)
            }
        }
    }

    /// Like [`send`](Self::send), given the bytes of each array of `shape`.
    ///
    /// The transfer holds the stream, so the views may be untracked. A callback can call this. `sink`
    /// is a stream or a recorder. A recorded send is made each time that a replay gets to it, and leaves
    /// one error for the consumer if the replay fails before it is past the send and any loop around it.
    ///
    /// ```
    /// let executor = se_platform::best()?.executor(0)?;
    /// let (outfeed, recorder) = (se_transfer::Outfeed::of(&executor)?, executor.recorder());
    /// let seven = recorder.constant(executor.upload(&[7u8])?)?;
    /// outfeed.send_arrays(&recorder, &"u8[]".parse()?, &[seven.view()])?;
    /// executor.stream()?.submit(&recorder.finish()?, [])?;
    /// assert_eq!(outfeed.receive()?.as_array()?.get::<u8>(&[])?, 7);
    /// # Ok::<(), se_core::Error>(())
    /// ```
    pub fn send_arrays(&self, sink: &Sink, shape: &Shape, arrays: &[View<'_, u8>]) -> Result<()> {
        self.check_sink(sink)?;
        self.status()?;
        let placement = Placement::separate(self.manager, shape, arrays.iter().map(View::len))?;
        let (placement, feed, queue) = (Arc::new(placement), self.clone(), self.queue.clone());
        let announce = move |sender| {
            let (queue, standing) = (queue.clone(), queue.standing_place(sender));
            move |outcome| {
                if let Err(error) = outcome {
                    // A feed that refuses the error has already woken its consumers.
                    let _ = queue.push(Parcel::holding(Err(error)), standing);
                }
            }
        };
        // SAFETY: there are no writes, and the step holds the arrays until its stream is idle.
        unsafe {
            sink.feed_step(arrays, &mut [], announce, move |sender, stream, arrays, _| {
                let place = feed.queue.reserve(feed.enqueued(), placement.size(), Some(sender));
                let place = feed.named(place)?;
                let (feed, blocks): (_, Vec<_>) =
                    (feed.clone(), arrays.iter().map(|array| array.address()).collect());
                let post = move |read| feed.named(feed.queue.push(Parcel::holding(read), place));
                Ok(placement.clone().read_in_callback(stream, &blocks, post)?)
            })
        }
    }

    /// Blocks until there is an item, and gives it in the layouts that it had on the device.
    pub fn receive(&self) -> Result<Literal> {
        self.take(|_| Ok(()))
    }

    /// Like [`receive`](Self::receive), in the layouts of `shape`. An item of another shape is an
    /// error, and stays in the queue.
    pub fn receive_as(&self, shape: &Shape) -> Result<Literal> {
        let literal = self.take(|literal| check_item(&literal.shape(), shape))?;
        let mut arrays = literal.arrays();
        Literal::build(shape, &mut |wanted| {
            let array = arrays.next().expect("the shapes are compatible");
            array.to_layout(wanted.minor_to_major(), Some(&self.executor))
        })
    }

    fn take(&self, check: impl Fn(&Literal) -> Result<()>) -> Result<Literal> {
        let taken = self.queue.take(self.blocking(), |parcel| match parcel.contents.get() {
            Some(Ok(literal)) => check(literal).map(|()| true),
            contents => Ok(contents.is_some()),
        });
        self.named(taken.and_then(|(parcel, _place)| parcel.contents.wait().clone()))
    }
}
