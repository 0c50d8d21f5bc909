//! The record of which streams use a buffer or kernel.
//!
//! The record has a slot for each stream that has touched the object: the number of its last use and
//! of its last write there, with zero for none. A stream stores into its own slot only, under its
//! producer lock and after the command is enqueued. So a command can only come to wait for commands
//! that were enqueued before it, and inferred waits never form a cycle, even when threads race to
//! write disjoint views of one buffer.
//!
//! Others only ever clear a number: by compare-and-swap once its command has finished, or, for a
//! write, while they overwrite the whole buffer. A write that failed stays, and is the buffer's
//! poison. When every other slot is clear, which is the steady state, a use takes no lock.
//!
//! Stores release and loads acquire, so that seeing a cleared number implies seeing the work's
//! effects. Conflicting uses are ordered by the borrows that the callers hold.

use std::sync::{Arc, OnceLock};

use smallvec::SmallVec;

use super::stamp::Stamp;
use super::sync::Mutex;
use super::sync::atomic::AtomicU64;
use super::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use crate::backend::{Progress, WaitKind};

/// What a command does to an object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Access {
    /// Needs it to exist, and nothing more.
    Keep,
    Read,
    /// Writes some of it, so what is there still matters.
    Write,
    /// An early step of writing all of it.
    Scribble,
    /// Writes all of it, or finishes doing so, which cures poison.
    Overwrite,
}

impl Access {
    fn needs_contents(self) -> bool {
        matches!(self, Self::Read | Self::Write)
    }

    pub fn writes(self) -> bool {
        !matches!(self, Self::Keep | Self::Read)
    }
}

pub(crate) type Waits = SmallVec<[(Stamp, WaitKind); 4]>;

/// Slots come in groups whose rarely written fields share a cache line.
const GROUP: usize = 3;

#[derive(Default)]
#[repr(C, align(64))]
struct Group {
    /// Timeline IDs, or zero. Set under the `streams` lock.
    ids: [AtomicU64; GROUP],
    writes: [AtomicU64; GROUP],
    next: OnceLock<Box<Group>>,
    /// A line each, so that streams reading one buffer do not slow each other.
    uses: [Line; GROUP],
}

#[derive(Default)]
#[repr(align(64))]
struct Line(AtomicU64);

#[derive(Clone, Copy)]
struct Slot<'a> {
    id: &'a AtomicU64,
    write: &'a AtomicU64,
    used: &'a AtomicU64,
}

#[repr(C)]
pub(crate) struct Usage {
    first: Group,
    /// The ID of the executor that the object belongs to, or of the recording if it is a placeholder.
    pub executor: u64,
    /// The stream of each slot in use, in order.
    streams: Mutex<SmallVec<[Arc<dyn Progress>; 2]>>,
}

impl Usage {
    pub fn new(executor: u64) -> Self {
        Self { first: Group::default(), executor, streams: Mutex::default() }
    }

    fn slots(&self) -> impl Iterator<Item = Slot<'_>> {
        std::iter::successors(Some(&self.first), |group| group.next.get().map(|next| &**next))
            .flat_map(|group| (0..GROUP).map(|index| group.slot(index)))
    }

    /// Whether stream `id` has a slot and `access` can conflict with no other stream.
    #[inline]
    pub fn is_ready(&self, id: u64, access: Access) -> bool {
        let (mut group, mut found) = (&self.first, false);
        loop {
            for index in 0..GROUP {
                let slot = group.slot(index);
                match slot.id.load(Acquire) {
                    same if same == id && access == Access::Keep => return true,
                    same if same == id => found = true,
                    0 => return found,
                    _ if access == Access::Keep => {}
                    _ if slot.write.load(Acquire) != 0 => return false,
                    _ if access.writes() && slot.used.load(Acquire) != 0 => return false,
                    _ => {}
                }
            }
            let Some(next) = group.next.get() else { return found };
            group = next;
        }
    }

    /// Gives `stream` a slot, and adds what it must wait for before `access`.
    #[cold]
    pub fn prepare(&self, stream: &Arc<dyn Progress>, access: Access, waits: &mut Waits) {
        self.conflicts(stream.timeline().id, access, waits);
        self.claim(stream);
    }

    /// Adds the unfinished or failed uses that conflict with `access`, but for those of stream `id`.
    pub fn conflicts(&self, id: u64, access: Access, waits: &mut Waits) {
        if access == Access::Keep {
            return;
        }
        let streams = self.streams.lock();
        for (slot, stream) in self.slots().zip(&*streams) {
            if slot.id.load(Relaxed) == id {
                continue;
            }
            let mut wait = |number, kind| waits.push((Stamp::new(stream.clone(), number), kind));
            let write = slot.live_write(&**stream).filter(|_| access.needs_contents());
            if let Some(write) = write {
                wait(write, WaitKind::Data);
            }
            if access.writes()
                && let Some(used) = slot.live_use(&**stream).filter(|&used| Some(used) > write)
            {
                wait(used, WaitKind::Order);
            }
        }
    }

    /// Finds or makes the slot of `stream`. A slot is taken over once its stream is gone and nothing
    /// in it matters, so a long-lived kernel does not grow with every stream that ever used it.
    fn claim(&self, stream: &Arc<dyn Progress>) -> Slot<'_> {
        let id = stream.timeline().id;
        // Declared first, so that it drops after the lock: it may hold a user's error.
        let _evicted;
        let mut streams = self.streams.lock();
        if let Some(slot) = self.find(id) {
            return slot;
        }
        let stale = self.slots().zip(&mut *streams).find(|(slot, old)| {
            old.timeline().is_over()
                && slot.live_use(&***old).is_none()
                && slot.live_write(&***old).is_none()
        });
        let slot = if let Some((slot, old)) = stale {
            _evicted = std::mem::replace(old, stream.clone());
            slot
        } else {
            let index = streams.len();
            streams.push(stream.clone());
            let group =
                (0..index / GROUP).fold(&self.first, |g, _| g.next.get_or_init(Box::default));
            group.slot(index % GROUP)
        };
        slot.id.store(id, Release);
        slot
    }

    #[inline]
    fn find(&self, id: u64) -> Option<Slot<'_>> {
        let mut group = &self.first;
        loop {
            if let Some(index) = group.ids.iter().position(|slot| slot.load(Relaxed) == id) {
                return Some(group.slot(index));
            }
            group = group.next.get()?;
        }
    }

    /// Notes a use by command `number` of stream `id`, which has a slot and holds its producer lock.
    #[inline]
    pub fn record(&self, id: u64, access: Access, number: u64) {
        let Some(slot) = self.find(id) else { return debug_assert!(false, "no slot was prepared") };
        if access == Access::Overwrite {
            self.forget_writes();
        }
        overwrite(slot.used, number);
        if access.writes() {
            overwrite(slot.write, number);
        }
    }

    /// Declares the contents irrelevant. Unfinished writes still count as uses.
    pub fn forget_writes(&self) {
        self.slots().for_each(|slot| slot.write.store(0, Release));
    }

    /// The last use on each stream, where that is not known to have finished.
    pub fn pending(&self) -> SmallVec<[Stamp; 2]> {
        let streams = self.streams.lock();
        let live = |(slot, stream): (Slot<'_>, &Arc<dyn Progress>)| {
            slot.live_use(&**stream).map(|number| Stamp::new(stream.clone(), number))
        };
        self.slots().zip(&*streams).filter_map(live).collect()
    }

    /// Which streams have uses not known to have finished.
    pub fn users(&self) -> Users {
        let streams = self.streams.lock();
        let live = self.slots().zip(&*streams).filter(|(slot, s)| slot.live_use(&***s).is_some());
        live.fold(Users::None, |users, (slot, _)| match users {
            Users::None => Users::One(slot.id.load(Relaxed)),
            _ => Users::Many,
        })
    }

    /// Takes on what still matters in `other`. No stream may be enqueueing on either.
    pub fn inherit(&self, other: &Self) {
        let streams = other.streams.lock().clone();
        for (from, stream) in other.slots().zip(&streams) {
            let (used, write) = (from.live_use(&**stream), from.live_write(&**stream));
            if used.is_some() || write.is_some() {
                let to = self.claim(stream);
                to.used.fetch_max(used.unwrap_or(0), AcqRel);
                to.write.fetch_max(write.unwrap_or(0), AcqRel);
            }
        }
    }
}

/// See [`Usage::users`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Users {
    None,
    One(u64),
    Many,
}

impl Group {
    #[inline]
    fn slot(&self, index: usize) -> Slot<'_> {
        Slot { id: &self.ids[index], write: &self.writes[index], used: &self.uses[index].0 }
    }
}

impl Slot<'_> {
    fn live_use(self, stream: &dyn Progress) -> Option<u64> {
        live(self.used, |number| stream.timeline().completed() >= number)
    }

    fn live_write(self, stream: &dyn Progress) -> Option<u64> {
        let timeline = stream.timeline();
        live(self.write, |number| timeline.completed() >= number && !timeline.failed_by(number))
    }
}

/// A compare-and-swap that this races with comes before it or fails, so the store is never lost. Loom
/// leaves a store unordered with a concurrent swap, and is shown that order by another swap.
#[inline]
fn overwrite(cell: &AtomicU64, number: u64) {
    if cfg!(se_loom) { _ = cell.swap(number, Release) } else { cell.store(number, Release) }
}

/// The number in `cell`, unless it is `settled`, in which case it is cleared for the next to look.
fn live(cell: &AtomicU64, settled: impl Fn(u64) -> bool) -> Option<u64> {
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
