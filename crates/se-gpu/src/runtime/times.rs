//! When a traced command ran: an event on each side of it, placed on the host's clock.
//!
//! A driver tells only the time between two events. So each command's start is measured from the one
//! read before it, and is moved if that would put it before it was issued or end it after now. An idle
//! stream starts a command within microseconds, which is then how well the clocks agree.

use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use se_core::Result;
use se_core::backend::Times;

use super::background::unless_exiting;
use super::gpu::Gpu;
use super::markers::OwnedStream;
use crate::driver::{Context, EventHandle, StreamHandle};

/// The start that was read last.
#[derive(Debug)]
pub struct Reference {
    pub event: EventHandle,
    at: Instant,
    _stream: Option<Arc<OwnedStream>>,
}

pub struct Bracket {
    gpu: Arc<Gpu>,
    /// HIP reads the stream in each call on an event that was recorded there.
    stream: Option<Arc<OwnedStream>>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    events: Vec<EventHandle>,
    /// Set once both events are recorded.
    issued: Option<Instant>,
}

impl Bracket {
    pub fn new(gpu: &Arc<Gpu>, stream: Option<Arc<OwnedStream>>) -> Self {
        Self { gpu: gpu.clone(), stream, state: Mutex::default() }
    }

    /// Calls `issue` between two events. If those fail, the command only goes untimed.
    ///
    /// # Safety
    ///
    /// The context is bound, and `stream` is alive.
    pub unsafe fn around(
        &self,
        context: &dyn Context,
        stream: StreamHandle,
        issue: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let State { events, issued } = &mut *self.state.lock();
        // SAFETY: the caller's promise. The events are idle, and this bracket's alone.
        unsafe {
            events.extend((0..2).map_while(|_| self.gpu.timers.lock().event(context).ok()));
            let &[start, end] = &events[..] else { return issue() };
            let (now, started) = (Instant::now(), context.record_event(stream, start));
            issue()?;
            *issued = started.and_then(|()| context.record_event(stream, end)).ok().map(|()| now);
        }
        Ok(())
    }
}

impl Times for Bracket {
    fn read(&self) -> Option<Range<Instant>> {
        let State { events, issued } = &mut *self.state.lock();
        let (issued, &[start, end]) = (issued.take()?, &events[..]) else { return None };
        let mut reference = self.gpu.reference.lock();
        // SAFETY: the context is bound, and all three events are alive and complete.
        let measure = |context: &dyn Context| unsafe {
            let estimate = match *reference {
                None => issued,
                // Time that runs backwards reads as zero.
                Some(Reference { event, at, .. }) => match context.elapsed(event, start)? {
                    later if !later.is_zero() => at + later,
                    _ => at - context.elapsed(start, event)?,
                },
            };
            let length = context.elapsed(start, end)?;
            let at = estimate.min(Instant::now() - length).max(issued);
            Ok(at..at + length)
        };
        let times = unless_exiting(|| self.gpu.call(measure))?.ok()?;
        let new = Reference { event: start, at: times.start, _stream: self.stream.clone() };
        let old = reference.replace(new).map(|old| old.event);
        self.gpu.timers.lock().events.extend(old.into_iter().chain([end]));
        events.clear();
        Some(times)
    }
}

impl Drop for Bracket {
    fn drop(&mut self) {
        // Events that were never read may be pending, and HIP must not record those again.
        for event in self.state.get_mut().events.drain(..) {
            // SAFETY: the releaser binds the context, and this was the event's only owner.
            self.gpu.releaser.release(move |context| _ = unsafe { context.destroy_event(event) });
        }
    }
}
