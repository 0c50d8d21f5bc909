//! Spreading a range of items over threads.
//!
//! The range is cut into one part for each thread. A thread works through its own part in chunks, and
//! then takes chunks from the others. The same thread tends to get the same part each time, and so
//! finds its data in its cache; and threads share a counter only at the end.

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use parking_lot::Mutex;
use se_core::{Error, Result};
use smallvec::SmallVec;

use crate::clock::Tick;
use crate::scheduler::Scheduler;

/// Work that takes less than this runs on one thread: forking would cost as much as it saves.
pub const FORK_NS: f32 = 4_000.0;
const MAX_PARTS: usize = 256;
const MAX_CHUNKS_PER_PART: usize = 16;

type Body<'a> = dyn Fn(Range<usize>) -> Result<()> + Sync + 'a;

#[repr(align(128))]
struct Part {
    next: AtomicUsize,
    end: usize,
    seated: AtomicBool,
}

pub struct Fork<'a> {
    parts: &'a [Part],
    chunk: usize,
    body: &'a Body<'a>,
    error: Mutex<Option<Error>>,
    /// Workers inside `run`. The scheduler's lock orders changes to it, and the work before them.
    pub helpers: AtomicUsize,
}

impl Fork<'_> {
    /// Runs chunks until none is left, and counts the items that this thread ran.
    pub fn run(&self) -> usize {
        let count = self.parts.len();
        let from = |first: usize| (first..count).chain(0..first);
        let preferred = rayon_core::current_thread_index().map_or(count - 1, |index| index % count);
        let seat = from(preferred).find(|&index| !self.parts[index].seated.swap(true, Relaxed));
        let mut items = 0;
        for part in from(seat.unwrap_or(preferred)).map(|index| &self.parts[index]) {
            // Reading first keeps finished counters in everyone's cache.
            while part.next.load(Relaxed) < part.end {
                let start = part.next.fetch_add(self.chunk, Relaxed);
                let chunk = start..part.end.min(start.saturating_add(self.chunk));
                items += chunk.len();
                if !chunk.is_empty()
                    && let Err(error) = (self.body)(chunk)
                {
                    self.parts.iter().for_each(|part| part.next.store(part.end, Relaxed));
                    self.error.lock().get_or_insert_with(|| error.clone());
                }
            }
        }
        items
    }
}

/// Calls `body` on chunks that cover `items`, which are thought to take `total_ns` on one thread, until
/// one fails. Gives the time that an item took on this thread, if it ran any.
pub fn for_each(
    scheduler: &Arc<Scheduler>,
    items: Range<usize>,
    total_ns: f32,
    body: &Body<'_>,
) -> Result<Option<f32>> {
    let len = items.len();
    let worthwhile = (2.0 * total_ns / FORK_NS) as usize;
    let count = scheduler.threads.min(MAX_PARTS).min(len).min(worthwhile).max(1);
    let chunks = (worthwhile / count).clamp(1, MAX_CHUNKS_PER_PART);
    let bound = |index: usize| items.start + len / count * index + index.min(len % count);
    let mut parts = SmallVec::<[Part; MAX_PARTS]>::new();
    for index in 0..count {
        parts.push(Part { next: bound(index).into(), end: bound(index + 1), seated: false.into() });
    }
    let chunk = if count == 1 { len } else { len.div_ceil(count * chunks) };
    let fork = Fork { parts: &parts, chunk, body, error: Mutex::new(None), helpers: 0.into() };
    let timed = || {
        let start = Tick::now();
        let ran = fork.run();
        (ran > 0).then(|| start.elapsed_ns() as f32 / ran as f32)
    };
    let item_ns = if count == 1 { timed() } else { scheduler.share(&fork, count - 1, timed) };
    fork.error.into_inner().map_or(Ok(item_ns), Err)
}

/// Like [`for_each`], for a body that may panic. A fork must not be unwound through, so the panic goes
/// on from this thread when all have left.
pub fn for_each_unwinding(
    scheduler: &Arc<Scheduler>,
    items: usize,
    total_ns: f32,
    body: &Body<'_>,
) -> Result<()> {
    let panic = Mutex::new(None);
    let guarded = |range| {
        catch_unwind(AssertUnwindSafe(|| body(range))).unwrap_or_else(|payload| {
            // Dropping an earlier payload could panic too.
            std::mem::forget(panic.lock().replace(payload));
            Ok(())
        })
    };
    let outcome = for_each(scheduler, 0..items, total_ns, &guarded);
    panic.into_inner().map_or(outcome.map(drop), |payload| resume_unwind(payload))
}
