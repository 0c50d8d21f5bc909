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
//! Only the first three slots are read without the lock. Once more streams have slots, a flag tells
//! readers whether any of those holds a write, and writers take the lock. There a write also clears the
//! uses that it waited for, so that a buffer handed round many streams costs each one wait.
//!
//! Stores release and loads acquire, so that seeing a cleared number implies seeing the work's
//! effects. Conflicting uses are ordered by the borrows that the callers hold.

use std::sync::Arc;

use smallvec::SmallVec;

use super::slots::{GROUP, Group, Slot, Spill, live};
use super::stamp::Stamp;
use super::sync::atomic::AtomicBool;
use super::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use super::sync::{Mutex, fold};
use crate::backend::{Progress, WaitKind};
use crate::check::guard::Guard;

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

    #[inline(always)]
    pub fn writes(self) -> bool {
        !matches!(self, Self::Keep | Self::Read)
    }
}

pub(crate) type Waits = SmallVec<[(Stamp, WaitKind); 4]>;

#[repr(C)]
pub(crate) struct Usage {
    first: Group,
    /// The ID of the executor that the object belongs to, or of the recording if it is a placeholder.
    pub executor: u64,
    /// Whether any slot has spilled, and whether one of those may hold a write. Set under the lock.
    has_spilled: AtomicBool,
    has_spilled_write: AtomicBool,
    spill: Spill,
    members: Mutex<SmallVec<[Member; 2]>>,
    /// The zones of a buffer that was allocated in checked mode.
    pub guard: Option<Arc<Guard>>,
}

/// A stream, and where its slot is.
#[derive(Clone)]
struct Member {
    stream: Arc<dyn Progress>,
    spilled_to: Option<Arc<Group>>,
    index: usize,
}

impl Usage {
    pub fn new(executor: u64) -> Self {
        Self {
            first: Group::default(),
            executor,
            has_spilled: AtomicBool::new(false),
            has_spilled_write: AtomicBool::new(false),
            spill: Spill::default(),
            members: Mutex::default(),
            guard: None,
        }
    }

    fn slots<'a>(&'a self, members: &'a [Member]) -> impl Iterator<Item = (Slot<'a>, &'a Member)> {
        members.iter().map(|member| {
            (member.spilled_to.as_deref().unwrap_or(&self.first).slot(member.index), member)
        })
    }

    /// Whether stream `id` has a slot and `access` can conflict with no other stream.
    #[inline(always)]
    pub fn is_ready(&self, id: u64, access: Access) -> bool {
        // The flag is read first: it may have been cleared for a write that is in the first slots.
        let is_clear = |others: &[usize]| {
            let numbers = |field: fn(Slot<'_>) -> u64| {
                others.iter().fold(0, |all, &other| all | field(self.first.slot(other)))
            };
            match access {
                Access::Keep => true,
                Access::Read => {
                    !self.has_spilled_write.load(Acquire)
                        && numbers(|slot| slot.write.load(Acquire)) == 0
                }
                _ => {
                    !self.has_spilled.load(Acquire)
                        && numbers(|slot| slot.write.load(Acquire) | slot.used.load(Acquire)) == 0
                }
            }
        };
        match self.first.position(id) {
            Some(0) => is_clear(&[1, 2]),
            Some(1) => is_clear(&[0, 2]),
            Some(_) => is_clear(&[0, 1]),
            None => self.spill.find(id).is_some() && is_clear(&[0, 1, 2]),
        }
    }

    /// Gives `stream` a slot, and adds what it must wait for before `access`.
    pub fn prepare(&self, stream: &Arc<dyn Progress>, access: Access, waits: &mut Waits) {
        let id = stream.timeline().id;
        self.conflicts(id, access, waits);
        if self.find(id).is_none() {
            self.claim(stream);
        }
    }

    /// Adds the unfinished or failed uses that conflict with `access`, but for those of stream `id`.
    pub fn conflicts(&self, id: u64, access: Access, waits: &mut Waits) {
        if access == Access::Keep {
            return;
        }
        let (members, mut spilled_write) = (self.members.lock(), false);
        for (slot, Member { stream, spilled_to, .. }) in self.slots(&members) {
            let write = slot.live_write(&**stream);
            spilled_write |= write.is_some() && spilled_to.is_some();
            if slot.id.load(Relaxed) == id {
                continue;
            }
            let mut wait = |number, kind| waits.push((Stamp::new(stream.clone(), number), kind));
            let write = write.filter(|_| access.needs_contents());
            if let Some(write) = write {
                wait(write, WaitKind::Data);
            }
            if access.writes()
                && let Some(used) = slot.live_use(&**stream).filter(|&used| Some(used) > write)
            {
                wait(used, WaitKind::Order);
            }
        }
        self.has_spilled_write.store(spilled_write, Release);
    }

    /// Finds or makes the slot of `stream`. A slot is taken over once its stream is gone and nothing
    /// in it matters, so a long-lived kernel does not grow with every stream that ever used it.
    #[cold]
    fn claim(&self, stream: &Arc<dyn Progress>) -> Slot<'_> {
        let id = stream.timeline().id;
        // Declared first, so that it drops after the lock: it may hold a user's error.
        let mut _evicted = None;
        let mut members = self.members.lock();
        if let Some(slot) = self.find(id) {
            return slot;
        }
        let groups = std::iter::once(None).chain(self.spill.bucket(id).map(Some));
        for (spilled_to, index) in
            groups.flat_map(|group| (0..GROUP).map(move |index| (group, index)))
        {
            let slot = spilled_to.map_or(&self.first, |group| group).slot(index);
            let holder = slot.id.load(Relaxed);
            if holder != 0 {
                let is_stale = |old: &dyn Progress| {
                    old.timeline().id == holder
                        && old.timeline().is_over()
                        && slot.live_use(old).is_none()
                        && slot.live_write(old).is_none()
                };
                let Some(stale) = members.iter().position(|old| is_stale(&*old.stream)) else {
                    continue;
                };
                _evicted = Some(members.swap_remove(stale));
            }
            members.push(Member { stream: stream.clone(), spilled_to: spilled_to.cloned(), index });
            self.has_spilled.fetch_or(spilled_to.is_some(), AcqRel);
            slot.id.store(id, Release);
            return slot;
        }
        unreachable!("a bucket has no end")
    }

    fn find(&self, id: u64) -> Option<Slot<'_>> {
        self.first.position(id).map(|index| self.first.slot(index)).or_else(|| self.spill.find(id))
    }

    /// Notes a use by command `number` of stream `id`, which has a slot and holds its producer lock.
    #[inline(always)]
    pub fn record(&self, id: u64, access: Access, number: u64) {
        if access == Access::Overwrite {
            self.forget_writes();
        }
        match self.first.position(id) {
            Some(index) => self.first.slot(index).record(number, access.writes()),
            None => self.record_spilled(id, access, number),
        }
    }

    fn record_spilled(&self, id: u64, access: Access, number: u64) {
        let Some(slot) = self.spill.find(id) else {
            return debug_assert!(false, "no slot was prepared");
        };
        let lock = access.writes().then(|| self.members.lock());
        slot.record(number, access.writes());
        if lock.is_some() {
            self.has_spilled_write.store(true, Release);
        }
    }

    /// Says that a write just recorded follows `waits`, so that whoever follows it need not.
    pub fn supersede(&self, waits: &Waits) {
        if waits.is_empty() || !self.has_spilled.load(Acquire) {
            return;
        }
        let _members = self.members.lock();
        for (stamp, kind) in waits {
            let Some(slot) = self.spill.find(stamp.timeline().id) else { continue };
            live(slot.used, |used| used <= stamp.number());
            live(slot.write, |write| write <= stamp.number() && kind.passes_failure());
        }
    }

    /// Declares the contents irrelevant. Unfinished writes still count as uses.
    pub fn forget_writes(&self) {
        if self.has_spilled_write.load(Acquire) {
            let members = self.members.lock();
            self.slots(&members).for_each(|(slot, _)| slot.write.store(0, Release));
            self.has_spilled_write.store(false, Release);
        }
        (0..GROUP).for_each(|index| self.first.slot(index).write.store(0, Release));
    }

    /// The last use on each stream, where that is not known to have finished.
    pub fn pending(&self) -> SmallVec<[Stamp; 2]> {
        let members = self.members.lock();
        let live = |(slot, Member { stream, .. }): (Slot<'_>, &Member)| {
            slot.live_use(&**stream).map(|number| Stamp::new(stream.clone(), number))
        };
        self.slots(&members).filter_map(live).collect()
    }

    /// Which streams have uses not known to have finished.
    pub fn users(&self) -> Users {
        let is_unused = |index| self.first.slot(index).used.load(Acquire) == 0;
        if !self.has_spilled.load(Acquire) && (0..GROUP).all(is_unused) {
            return Users::None;
        }
        let members = self.members.lock();
        let live =
            self.slots(&members).filter(|(slot, member)| slot.live_use(&*member.stream).is_some());
        live.fold(Users::None, |users, (slot, _)| match users {
            Users::None => Users::One(slot.id.load(Relaxed)),
            _ => Users::Many,
        })
    }

    /// Takes on what still matters in `other`. No stream may be enqueueing on either.
    pub fn inherit(&self, other: &Self) {
        let members = other.members.lock().clone();
        for (from, Member { stream, .. }) in other.slots(&members) {
            let (used, write) = (from.live_use(&**stream), from.live_write(&**stream));
            if used.is_some() || write.is_some() {
                let to = self.claim(stream);
                fold(to.used, used.unwrap_or(0), u64::max);
                fold(to.write, write.unwrap_or(0), u64::max);
                self.has_spilled_write
                    .fetch_or(write.is_some() && self.has_spilled.load(Acquire), AcqRel);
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

#[cfg(all(test, not(se_loom)))]
mod tests {
    use super::*;
    use crate::backend::Timeline;

    /// Checks the waits of random uses by many streams against a list of all uses.
    #[test]
    fn a_use_follows_every_unfinished_use_that_it_conflicts_with() {
        for (seed, count) in [(1, 2), (2, 5), (3, 70)] {
            let (mut random, usage) = (fastrand::Rng::with_seed(seed), Usage::new(0));
            let streams: Vec<Arc<dyn Progress>> =
                (0..count).map(|_| Arc::new(Timeline::new("")) as _).collect();
            // For each stream, the last command of each stream that it is known to follow.
            let mut clocks = vec![vec![0; count]; count];
            let mut history: Vec<(usize, Access, Vec<u64>)> = Vec::new();
            for number in 1..1500 {
                let index = random.usize(..count);
                let (stream, id) = (&streams[index], streams[index].timeline().id);
                let access = [Access::Read, Access::Read, Access::Write, Access::Overwrite]
                    [random.usize(..4)];
                let mut waits = Waits::new();
                if !usage.is_ready(id, access) {
                    usage.prepare(stream, access, &mut waits);
                }
                usage.record(id, access, number);
                if access.writes() {
                    usage.supersede(&waits);
                }
                let clock = &mut clocks[index];
                for (stamp, _) in &waits {
                    let awaited = &history[stamp.number() as usize - 1].2;
                    clock.iter_mut().zip(awaited).for_each(|(own, other)| *own = *other.max(own));
                }
                clock[index] = number;
                for (old, (other, old_access, _)) in (1..).zip(&history) {
                    let conflicts = access.writes() || old_access.writes();
                    let is_done = streams[*other].timeline().completed() >= old;
                    assert!(
                        !conflicts || is_done || clock[*other] >= old,
                        "{number} races with {old}"
                    );
                }
                history.push((index, access, clock.clone()));
                if random.u8(..20) == 0 {
                    let finished = &history[random.usize(..history.len())].2;
                    streams
                        .iter()
                        .zip(finished)
                        .for_each(|(stream, &done)| stream.timeline().advance(done));
                }
            }
        }
    }
}
