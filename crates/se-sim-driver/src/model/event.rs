//! Events, and the order that they put between streams.

use std::sync::{Arc, OnceLock};
use std::time::Instant;

use super::stream::{Command, Point, Predecessors, Work};
use super::{Driver, Handle, bad_handle, new_handle};
use crate::error::{Code, Result, require};
use crate::{Rule, Vendor};

/// `CU_EVENT_DISABLE_TIMING` and `hipEventDisableTiming`.
const DISABLE_TIMING: u32 = 2;

#[derive(Clone)]
pub(super) struct Event {
    pub device: usize,
    is_timed: bool,
    record: Option<Record>,
}

#[derive(Clone)]
struct Record {
    point: Point,
    after: Predecessors,
    time: Arc<OnceLock<Instant>>,
    /// Whether a thread has blocked on it.
    is_awaited: bool,
}

impl Driver {
    pub fn create_event(&mut self, flags: u32) -> Result<Handle> {
        let device = self.current_healthy()?;
        let known = match self.vendor {
            Vendor::Cuda => 0x7,
            Vendor::Hip => 0xe000_0007,
        };
        require(flags & !known == 0, Code::INVALID_VALUE)?;
        let handle = new_handle();
        let event = Event { device, is_timed: flags & DISABLE_TIMING == 0, record: None };
        self.events.insert(handle, event);
        Ok(handle)
    }

    /// Waits that were already enqueued are unaffected.
    pub fn destroy_event(&mut self, handle: Handle) -> Result {
        self.current()?;
        let event = self.events.remove(&handle).ok_or_else(|| bad_handle("event", handle))?;
        self.healthy(event.device)
    }

    fn event(&mut self, handle: Handle) -> Result<&mut Event> {
        self.events.get_mut(&handle).ok_or_else(|| bad_handle("event", handle))
    }

    /// What HIP does before it looks at an event: it reads the stream of its record, and takes a lock
    /// that is held for as long as a thread waits for it.
    fn enter_event(&mut self, handle: Handle) -> Result {
        let Event { device, record, .. } = self.event(handle)?.clone();
        let Some(record) = record.filter(|_| self.vendor == Vendor::Hip) else { return Ok(()) };
        if self.streams.get(&record.point.stream).is_none_or(|stream| stream.destroyed) {
            Rule::Trap.report("an event is used after its stream was destroyed");
        }
        if record.is_awaited { self.synchronize(record.point, device) } else { Ok(()) }
    }

    pub fn record_event(&mut self, handle: Handle, stream: Handle) -> Result {
        let device = self.admit(stream)?;
        let Event { device: owner, record: earlier, .. } = self.event(handle)?.clone();
        if owner != device {
            let message =
                format!("the event is device {owner}'s, and the stream device {device}'s");
            return Err(Rule::WrongContext.refuse(Code::INVALID_HANDLE, message));
        }
        if self.vendor == Vendor::Hip && earlier.is_some_and(|record| !self.reached(record.point)) {
            Rule::Trap.report("an event is recorded again while it is pending");
        }
        let time = Arc::default();
        self.push(stream, Command { work: Work::Record(Arc::clone(&time)), uses: Vec::new() })?;
        let (point, after) = (self.tail(stream)?, Arc::clone(&self.stream(stream)?.after));
        self.event(handle)?.record = Some(Record { point, after, time, is_awaited: false });
        Ok(())
    }

    /// Waits for the event's latest record as of now; for nothing if it has none.
    pub fn wait_for_event(&mut self, stream: Handle, event: Handle, flags: u32) -> Result {
        self.enter_event(event)?;
        self.admit(stream)?;
        require(flags == 0, Code::INVALID_VALUE)?;
        let Some(Record { point, after, .. }) = self.event(event)?.record.clone() else {
            return Ok(());
        };
        let mut merged = (*self.stream(stream)?.after).clone();
        for (&other, &count) in after.iter().chain([(&point.stream, &point.count)]) {
            let known = merged.entry(other).or_default();
            *known = count.max(*known);
        }
        merged.retain(|&stream, &mut count| !self.reached(Point { stream, count }));
        self.streams.entry(stream).and_modify(|stream| stream.after = Arc::new(merged));
        self.push(stream, Command { work: Work::Wait(point), uses: Vec::new() })
    }

    pub fn query_event(&mut self, handle: Handle) -> Result {
        self.enter_event(handle)?;
        let Event { device, record, .. } = self.event(handle)?.clone();
        match record {
            Some(record) => self.poll(record.point, device),
            None => self.healthy(device),
        }
    }

    pub fn synchronize_event(&mut self, handle: Handle) -> Result {
        self.current()?;
        self.enter_event(handle)?;
        let &mut Event { device, ref mut record, .. } = self.event(handle)?;
        let Some(record) = record else { return self.healthy(device) };
        record.is_awaited = true;
        let point = record.point;
        self.synchronize(point, device)
    }

    pub fn elapsed_milliseconds(&mut self, start: Handle, end: Handle) -> Result<f32> {
        self.current()?;
        let [start, end] = [self.event(start)?.clone(), self.event(end)?.clone()];
        require(start.device == end.device, Code::INVALID_HANDLE)?;
        self.healthy(start.device)?;
        let record =
            |event: Event| event.record.filter(|_| event.is_timed).ok_or(Code::INVALID_HANDLE);
        let time = |record: Record| record.time.get().copied().ok_or(Code::NOT_READY);
        let [start, end] = [record(start)?, record(end)?];
        let [start, end] = [time(start)?, time(end)?];
        // One of the two differences saturates to zero.
        Ok(((end - start).as_secs_f32() - (start - end).as_secs_f32()) * 1e3)
    }
}
