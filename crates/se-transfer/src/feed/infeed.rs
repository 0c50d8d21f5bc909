//! From host threads to streams.

use std::collections::hash_map::{Entry, HashMap};
use std::sync::Arc;

use parking_lot::Mutex;
use se_core::{Parked, Result, Sink, Stream, StreamId, ViewMut, ensure};

use super::queue::{Patience, Place};
use super::{Direction, Feed, check_item};
use crate::manager::check_compatible;
use crate::placement::Placement;
use crate::{Literal, Shape, ShapedBuffer};

/// A device's queue of values on their way to its streams. [`Feed`] has the calls that control it.
///
/// A producer's transfer runs on a stream of its own, beside the device's other work, and items wait
/// in device memory. An item counts against the capacity until its consumer's stream gets to it.
///
/// ```
/// use se_transfer::{ArrayLiteral, Infeed};
///
/// let stream = se_platform::best()?.executor(0)?.stream()?;
/// let infeed = Infeed::of(stream.executor())?;
/// infeed.push(&ArrayLiteral::from_vec(&[2], vec![1.0f32, 2.0])?.into())?;
/// let batch = infeed.receive(&stream, &"f32[2]".parse()?)?;
/// assert_eq!(stream.download(batch.array::<f32>(0)?)?, [1.0, 2.0]);
/// # Ok::<(), se_core::Error>(())
/// ```
pub type Infeed = Feed<Inward>;

#[derive(Debug, Default)]
pub struct Inward {
    /// The shape last pushed, and its placement. Most feeds carry one shape.
    recent: Mutex<Option<(Shape, Arc<Placement>)>>,
    /// How many takes each stream has been given and has not yet made.
    enqueued: Mutex<HashMap<StreamId, usize>>,
}

impl Direction for Inward {
    const NAME: &str = "infeed";
    type Item = Item;
}

#[derive(Debug)]
pub struct Item {
    /// `None` for raw bytes, which pass for any array of their size.
    placement: Option<Arc<Placement>>,
    bytes: usize,
    block: Parked<u8>,
}

impl Infeed {
    /// Waits for room, and copies `literal` to the device in the platform's default layouts.
    pub fn push(&self, literal: &Literal) -> Result<()> {
        let host = literal.shape();
        let recent = self.own.recent.lock().clone();
        let placement = match recent {
            Some((shape, placement)) if shape == host => placement,
            _ => {
                let placement = self.place(&host, &self.manager.device_shape(&host)?)?;
                *self.own.recent.lock() = Some((host, placement.clone()));
                placement
            }
        };
        self.push_placed(literal, placement)
    }

    /// Like [`push`](Self::push), in the layouts of `device`.
    pub fn push_as(&self, literal: &Literal, device: &Shape) -> Result<()> {
        self.push_placed(literal, self.place(&literal.shape(), device)?)
    }

    /// Like [`push`](Self::push), for bytes that a consumer can take as any array of their size.
    pub fn push_bytes(&self, bytes: &[u8]) -> Result<()> {
        self.transfer(None, bytes.len(), || Ok(self.executor.upload(bytes)?.park()))
    }

    fn place(&self, host: &Shape, device: &Shape) -> Result<Arc<Placement>> {
        check_compatible(host, device)?;
        self.manager.place(&self.executor, device)
    }

    fn push_placed(&self, literal: &Literal, placement: Arc<Placement>) -> Result<()> {
        self.transfer(Some(placement.clone()), placement.size(), || {
            Ok(ShapedBuffer::written(&self.executor, placement, literal)?.blocks.remove(0).park())
        })
    }

    fn transfer(
        &self,
        placement: Option<Arc<Placement>>,
        bytes: usize,
        upload: impl FnOnce() -> Result<Parked<u8>>,
    ) -> Result<()> {
        self.queue.pace(self.timeout, bytes);
        let pushed = self
            .queue
            .reserve(self.blocking(), bytes, None)
            .and_then(|place| self.queue.push(Item { placement, bytes, block: upload()? }, place));
        self.named(pushed)
    }

    /// Blocks until there is an item, and hands its buffer to `stream` with no copy.
    ///
    /// Takes that were enqueued on `stream` come first. An item of another shape is an error, and
    /// stays in the queue. One that was pushed in another layout is converted, through the host.
    pub fn receive(&self, stream: &Stream, shape: &Shape) -> Result<ShapedBuffer> {
        self.check_stream(stream)?;
        // Recorded later, it could cover another thread's take, which may need this item's place.
        let reached = stream.record();
        let is_turn = || !self.own.enqueued.lock().contains_key(&stream.id());
        let (mut item, place) = self.take(self.blocking(), shape, is_turn)?;
        if item.shape() != shape {
            let mut converted = ShapedBuffer::zeros(stream, shape)?;
            convert(stream, &item, shape, converted.arrays_mut())?;
            item = converted;
        }
        reached.on_complete(move |_| drop(place));
        Ok(item)
    }

    /// Enqueues waiting for an item and copying it over `buffer`. This call does not wait.
    ///
    /// A mismatch, a time-out or the end of the feed fails the stream.
    pub fn receive_into(&self, stream: &Stream, buffer: &mut ShapedBuffer) -> Result<()> {
        self.receive_into_arrays(stream, &buffer.shape().clone(), &mut buffer.arrays_mut())
    }

    /// Like [`receive_into`](Self::receive_into), given the bytes of each array of `shape`.
    ///
    /// `sink` is a stream or a recorder. A recorded take is made each time that a replay gets to it,
    /// with this handle's time-out.
    ///
    /// ```
    /// use se_core::Binding;
    /// use se_transfer::{ArrayLiteral, Infeed};
    ///
    /// let executor = se_platform::best()?.executor(0)?;
    /// let (infeed, recorder) = (Infeed::of(&executor)?, executor.recorder());
    /// let mut slot = recorder.slot::<u32>("x", 1)?;
    /// infeed.receive_into_arrays(&recorder, &"u32[]".parse()?, &mut [slot.view_mut().cast()?])?;
    /// let (take, stream) = (recorder.finish()?, executor.stream()?);
    ///
    /// let mut x = stream.zeros::<u32>(1)?;
    /// stream.submit(&take, [Binding::write("x", &mut x)])?;
    /// infeed.push(&ArrayLiteral::scalar(7u32).into())?;
    /// assert_eq!(stream.download(&x)?, [7]);
    /// # Ok::<(), se_core::Error>(())
    /// ```
    pub fn receive_into_arrays(
        &self,
        sink: &Sink,
        shape: &Shape,
        arrays: &mut [ViewMut<'_, u8>],
    ) -> Result<()> {
        self.check_sink(sink)?;
        Placement::separate(self.manager, shape, arrays.iter().map(ViewMut::len))?;
        let (counted, feed, shape) = (self.clone(), self.clone(), shape.clone());
        let announce = move |stream| {
            let take = EnqueuedTake::new(&counted, stream);
            move |_| drop(take)
        };
        // SAFETY: an item fills all of each array.
        unsafe {
            sink.feed_step(&[], arrays, announce, move |_, stream, _, arrays| {
                Ok(feed.take_into(stream, &shape, arrays.iter_mut().map(Into::into).collect())?)
            })
        }
    }

    /// Blocks until there is an item, and enqueues its copy to `arrays`, which fit those of `shape`.
    /// It waits for no stream, so a callback can use it.
    fn take_into(
        &self,
        stream: &Stream,
        shape: &Shape,
        arrays: Vec<ViewMut<'_, u8>>,
    ) -> Result<()> {
        let (item, place) = self.take(self.enqueued(), shape, || true)?;
        if item.shape() == shape {
            item.arrays()
                .into_iter()
                .zip(arrays)
                .try_for_each(|(from, to)| stream.copy(from, to))?;
        } else {
            convert(stream, &item, shape, arrays)?;
        }
        // The memory returns to the pool first, so that the next producer finds it there.
        drop(item);
        stream.record().on_complete(move |_| drop(place));
        Ok(())
    }

    fn take(
        &self,
        patience: Patience,
        shape: &Shape,
        is_turn: impl Fn() -> bool,
    ) -> Result<(ShapedBuffer, Place<Item>)> {
        let size = matches!(shape, Shape::Array(_)).then(|| self.manager.byte_size(shape));
        let taken = self.queue.take(patience, |item| {
            if is_turn() { item.check(shape, size).map(|()| true) } else { Ok(false) }
        });
        let (Item { placement, block, .. }, place) = self.named(taken)?;
        let buffer = match placement {
            Some(placement) => ShapedBuffer { placement, blocks: vec![block.resume()?] },
            None => ShapedBuffer::from_buffer(shape.as_array()?.clone(), block.resume()?)?,
        };
        Ok((buffer, place))
    }
}

impl Item {
    /// `size` is that of `wanted`, if it is an array.
    fn check(&self, wanted: &Shape, size: Option<usize>) -> Result<()> {
        match self.placement.as_deref() {
            Some(Placement { shape, .. }) => check_item(shape, wanted),
            None => {
                let bytes = self.bytes;
                ensure!(
                    size == Some(bytes),
                    InvalidArgument,
                    "the next item is {bytes} raw bytes, but {wanted} was asked for"
                );
                Ok(())
            }
        }
    }
}

/// Enqueues rewriting `item` over `arrays`, in the layouts of `shape`.
fn convert(
    stream: &Stream,
    item: &ShapedBuffer,
    shape: &Shape,
    mut arrays: Vec<ViewMut<'_, u8>>,
) -> Result<()> {
    let target =
        Placement::separate(item.placement.manager, shape, arrays.iter().map(ViewMut::len))?;
    let literal = item.placement.read_later(stream, &item.block_views())?;
    // SAFETY: the addresses are used only on the given stream, which writes all of each.
    unsafe {
        stream.callback_with(&[], &mut arrays, move |stream, arrays| {
            let arrays = arrays.iter().map(|array| array.view_mut()).collect::<Result<_>>()?;
            // This runs after the read, and only if that succeeded.
            Ok(target.write(stream, &literal.finish(Ok(()))?, arrays)?)
        })?;
    }
    Ok(())
}

/// Counts a take from when it is enqueued or submitted until its stream is past it.
struct EnqueuedTake(Infeed, StreamId);

impl EnqueuedTake {
    fn new(feed: &Infeed, stream: StreamId) -> Self {
        *feed.own.enqueued.lock().entry(stream).or_default() += 1;
        Self(feed.clone(), stream)
    }
}

impl Drop for EnqueuedTake {
    fn drop(&mut self) {
        let Self(feed, stream) = self;
        if let Entry::Occupied(mut count) = feed.own.enqueued.lock().entry(*stream) {
            *count.get_mut() -= 1;
            if *count.get() == 0 {
                count.remove();
            }
        }
        feed.queue.notify();
    }
}
