//! How far the device has got with what one stream gave it.
//!
//! A marker is an event that covers every command up to its number. Asking the driver about the oldest
//! ones is how commands come to be reported complete.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use se_core::Result;

use super::background::Releaser;
use super::gpu::Gpu;
use crate::driver::{EventHandle, StreamHandle};

/// A few times what a small kernel takes from launch to end. Producers are locked out meanwhile.
const SHORT_WAIT: Duration = Duration::from_micros(20);

/// A driver stream that is destroyed when this is dropped.
#[derive(Debug)]
pub struct OwnedStream(pub Arc<Releaser>, pub StreamHandle);

impl Drop for OwnedStream {
    fn drop(&mut self) {
        let handle = self.1;
        // SAFETY: the releaser binds the context, and a finished stream makes no more calls.
        self.0.release(move |context| _ = unsafe { context.destroy_stream(handle) });
    }
}

/// A driver event. It is recorded again only when it is complete and nobody else holds it.
#[derive(Debug)]
pub struct Event {
    pub handle: EventHandle,
    /// A thread is in the driver's wait for it, and will report. On HIP other calls on it would block.
    pub awaited: AtomicBool,
    gpu: Arc<Gpu>,
    /// HIP reads the stream in each call on an event that was recorded there, even a complete one.
    _stream: Option<Arc<OwnedStream>>,
}

impl Event {
    pub fn new(gpu: &Arc<Gpu>, stream: Option<Arc<OwnedStream>>) -> Result<Arc<Self>> {
        // SAFETY: the context is bound.
        let handle = gpu.call(|context| unsafe { context.create_event(false) })?;
        Ok(Arc::new(Self { handle, awaited: false.into(), gpu: gpu.clone(), _stream: stream }))
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        let handle = self.handle;
        // SAFETY: the releaser binds the context, and this was the event's only owner.
        self.gpu.releaser.release(move |context| _ = unsafe { context.destroy_event(handle) });
    }
}

#[derive(Debug, Default)]
pub struct Markers {
    /// The last command given to the driver, or dealt with on the host.
    pub issued: u64,
    /// The last command known to be complete.
    pub done: u64,
    /// Driver calls since the last marker.
    pub unmarked: u32,
    pending: VecDeque<(u64, Arc<Event>)>,
    spare: Vec<Arc<Event>>,
    pub owned: Option<Arc<OwnedStream>>,
}

impl Markers {
    /// Those of a new stream, which is not `owned` if it was adopted.
    pub fn new(owned: Option<OwnedStream>) -> Self {
        Self { owned: owned.map(Arc::new), ..Self::default() }
    }

    /// Makes sure that a marker covers every command issued.
    pub fn mark(&mut self, gpu: &Arc<Gpu>, stream: StreamHandle) -> Result<()> {
        if self.unmarked == 0 {
            // Commands that gave the driver nothing end with those before them.
            *self.pending.back_mut().map_or(&mut self.done, |(number, _)| number) = self.issued;
            return Ok(());
        }
        let free = self.spare.iter().rposition(|event| Arc::strong_count(event) == 1);
        let event = free.map_or_else(
            || Event::new(gpu, self.owned.clone()),
            |index| Ok(self.spare.swap_remove(index)),
        )?;
        // SAFETY: the context is bound, both handles are alive, and the event is not pending.
        gpu.call(|context| unsafe { context.record_event(stream, event.handle) })?;
        self.pending.push_back((self.issued, event));
        self.unmarked = 0;
        Ok(())
    }

    /// Whether a marker, or what is known, covers `number`.
    pub fn covers(&self, number: u64) -> bool {
        self.pending.back().map_or(self.done, |(last, _)| *last) >= number
    }

    /// The first marker that covers `number`, if that is not known to be complete.
    pub fn covering(&self, number: u64) -> Option<&(u64, Arc<Event>)> {
        self.pending.iter().find(|(covered, _)| *covered >= number).filter(|_| self.done < number)
    }

    /// Notes that every command up to `number` is complete.
    pub fn reached(&mut self, number: u64) {
        self.done = self.done.max(number);
        while let Some((_, event)) = self.pending.pop_front_if(|(covered, _)| *covered <= number) {
            self.spare.push(event);
        }
    }

    /// Notes that nothing issued is still running.
    pub fn reached_end(&mut self) {
        self.unmarked = 0;
        self.reached(self.issued);
    }

    /// Asks the driver what has finished.
    pub fn refresh(&mut self, gpu: &Arc<Gpu>, stream: StreamHandle, may_block: bool) -> Result<()> {
        let skips_awaited = !may_block && gpu.locks_awaited_events();
        while let Some((number, event)) = self.pending.front() {
            // SAFETY: the context is bound and the event alive.
            let query = || gpu.call(|context| unsafe { context.query_event(event.handle) });
            if (skips_awaited && event.awaited.load(Relaxed)) || !query()? {
                return Ok(());
            }
            self.reached(*number);
        }
        // SAFETY: the context is bound and the stream alive.
        if self.unmarked > 0 && gpu.call(|context| unsafe { context.query_stream(stream) })? {
            self.reached_end();
        }
        self.mark(gpu, stream)
    }

    /// Asks the stream itself, for a moment, whether all that was issued has finished.
    ///
    /// That spares a short wait the recording of a marker. The driver's wait for a stream would too, but
    /// could come to cover what other threads enqueue, unless it kept them out for as long as it took.
    pub fn catch_up(&mut self, gpu: &Gpu, stream: StreamHandle) -> Result<()> {
        gpu.call(|context| {
            let start = Instant::now();
            // SAFETY: the context is bound and the stream alive.
            while !unsafe { context.query_stream(stream) }? {
                if start.elapsed() > SHORT_WAIT {
                    return Ok(());
                }
            }
            self.reached_end();
            Ok(())
        })
    }

    /// Lets go of a stream that is finished, and of its events.
    pub fn clear(&mut self) {
        (self.pending, self.spare, self.owned) = Default::default();
    }
}
