//! The table inside a usage record: a slot for each stream, found in constant time.
//!
//! The first three streams have slots in the record itself. Any others *spill* into a hash table.
//! Slots are never moved or removed, so finding one takes no lock.

use std::sync::{Arc, OnceLock};

use super::sync::atomic::AtomicU64;
use super::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use crate::backend::Progress;

pub(super) const GROUP: usize = 3;
const BUCKETS: usize = 16;

/// Slots whose rarely written fields share a cache line.
#[derive(Default)]
#[repr(C, align(64))]
pub(super) struct Group {
    /// Timeline IDs, or zero.
    ids: [AtomicU64; GROUP],
    writes: [AtomicU64; GROUP],
    /// The rest of its bucket.
    next: Link,
    /// A line each, so that streams reading one buffer do not slow each other.
    uses: [Line; GROUP],
}

type Link = OnceLock<Arc<Group>>;

#[derive(Default)]
#[repr(align(64))]
struct Line(AtomicU64);

impl Group {
    #[inline(always)]
    pub fn slot(&self, index: usize) -> Slot<'_> {
        Slot { id: &self.ids[index], write: &self.writes[index], used: &self.uses[index].0 }
    }

    #[inline(always)]
    pub fn position(&self, id: u64) -> Option<usize> {
        let has = |index: usize| self.ids[index].load(Acquire) == id;
        if has(0) {
            Some(0)
        } else if has(1) {
            Some(1)
        } else {
            has(2).then_some(2)
        }
    }
}

#[derive(Default)]
pub(super) struct Spill(OnceLock<Box<[Link; BUCKETS]>>);

impl Spill {
    pub fn find(&self, id: u64) -> Option<Slot<'_>> {
        let mut group = self.0.get()?[id as usize % BUCKETS].get()?;
        loop {
            if let Some(index) = group.position(id) {
                return Some(group.slot(index));
            }
            group = group.next.get()?;
        }
    }

    /// The groups in which stream `id` can be found, made as they are asked for.
    pub fn bucket(&self, id: u64) -> impl Iterator<Item = &Arc<Group>> {
        let mut last: Option<&Arc<Group>> = None;
        std::iter::repeat_with(move || {
            let first = || &self.0.get_or_init(Box::default)[id as usize % BUCKETS];
            *last.insert(last.map_or_else(first, |last| &last.next).get_or_init(Arc::default))
        })
    }
}

/// The numbers of one stream's last use and last write, with zero for none.
#[derive(Clone, Copy)]
pub(super) struct Slot<'a> {
    pub id: &'a AtomicU64,
    pub write: &'a AtomicU64,
    pub used: &'a AtomicU64,
}

impl Slot<'_> {
    /// Only the slot's own stream calls this, under its producer lock.
    #[inline(always)]
    pub fn record(self, number: u64, writes: bool) {
        overwrite(self.used, number);
        if writes {
            overwrite(self.write, number);
        }
    }

    #[inline]
    pub fn live_use(self, stream: &dyn Progress) -> Option<u64> {
        live(self.used, |number| stream.timeline().completed() >= number)
    }

    #[inline]
    pub fn live_write(self, stream: &dyn Progress) -> Option<u64> {
        live(self.write, |number| {
            let timeline = stream.timeline();
            timeline.completed() >= number && !timeline.failed_by(number)
        })
    }
}

/// A compare-and-swap that this races with comes before it or fails, so the store is never lost. Loom
/// leaves a store unordered with a concurrent swap, and is shown that order by another swap.
#[inline(always)]
fn overwrite(cell: &AtomicU64, number: u64) {
    if cfg!(se_loom) { _ = cell.swap(number, Release) } else { cell.store(number, Release) }
}

/// The number in `cell`, unless it is `settled`, in which case it is cleared for the next to look.
#[inline]
pub(super) fn live(cell: &AtomicU64, settled: impl Fn(u64) -> bool) -> Option<u64> {
    let number = cell.load(Acquire);
    if number == 0 {
        return None;
    }
    if !settled(number) {
        return Some(number);
    }
    // Losing means that the owner has stored a later use, which raced with ours and must stay.
    let _ = cell.compare_exchange(number, 0, AcqRel, Relaxed);
    None
}
