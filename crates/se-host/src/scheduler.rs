//! Workers: rayon jobs that run the streams nobody waits for, and help with grids.
//!
//! # Who is awake
//!
//! A worker is *searching* from its spawn until it finds work, and again after. One lock guards the
//! counts and the lists, and every change keeps this true: if a stream is listed, or a fork has a free
//! seat, then a worker is searching or every thread is at work. So nothing is left behind, and an idle
//! executor has no workers at all: its threads sleep in rayon.
//!
//! # When a stream is taken
//!
//! Only when commands that one poll saw are still unrun at the next. A producer that is about to wait
//! therefore runs its own work, and one that streams commands has them taken in batches, which leaves
//! it the cache lines in between.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::task::Wake;
use std::time::Duration;

use crossbeam_utils::CachePadded;
use parking_lot::{Condvar, Mutex, MutexGuard};
use rayon_core::ThreadPool;
use se_core::backend::{Stamp, in_user_work};

use crate::clock::{Tick, spin_until};
use crate::fork::Fork;
use crate::lane::{Lane, Stop, Turn};

const POLL_NS: u64 = 2_000;
/// How long a stream or a worker stays on without work. It buys a quick start for work that comes
/// soon after, and is the CPU time that an isolated launch wastes.
const IDLE_NS: u64 = 80_000;
const NAP: Duration = Duration::from_micros(200);

pub struct Scheduler {
    pool: Arc<ThreadPool>,
    pub threads: usize,
    state: Mutex<State>,
    /// A copy of the free seats in `state`, for searching workers to spin on.
    seats: CachePadded<AtomicUsize>,
    nappers: Condvar,
    helper_left: Condvar,
}

#[derive(Default)]
struct State {
    /// Watched streams that no worker has taken, most urgent first.
    lanes: [VecDeque<Watched>; 3],
    /// Forks with their free seats.
    forks: Vec<(ForkRef, usize)>,
    workers: usize,
    searching: usize,
    /// Searching workers that are asleep for a moment.
    napping: usize,
    /// Threads other than workers that are running a fork, and so take up a core.
    guests: usize,
}

/// A fork on its owner's stack. The owner unlists it, and outwaits its helpers, before returning.
#[derive(Clone, Copy, PartialEq)]
struct ForkRef(*const Fork<'static>);

// SAFETY: a `Fork` is `Sync`.
unsafe impl Send for ForkRef {}

struct Watched {
    lane: Arc<Lane>,
    /// The commands pushed and completed at the last poll.
    seen: (u64, u64),
    /// When those last changed.
    active: Tick,
    blocker: Option<Stamp>,
}

enum Verdict {
    Run,
    Keep,
    /// Drop it from the list, or leave it to a waker if it is blocked.
    Leave,
}

impl Watched {
    fn poll(&mut self, now: Tick) -> Verdict {
        let (gate, completed) = (self.lane.gate.load(), self.lane.timeline.completed());
        let before = std::mem::replace(&mut self.seen, (gate.pushed(), completed));
        if self.blocker.as_ref().is_some_and(|blocker| !blocker.is_complete()) {
            return if now.ns_since(self.active) < IDLE_NS {
                Verdict::Keep
            } else {
                Verdict::Leave
            };
        }
        if completed < before.0 && !gate.is_claimed() {
            return Verdict::Run;
        }
        if before != self.seen {
            self.active = now;
        }
        let idle = now.ns_since(self.active) >= IDLE_NS;
        if idle && self.blocker.is_some() {
            // A waker registered on a complete stamp lists it afresh.
            return Verdict::Leave;
        }
        if idle && self.lane.gate.unwatch(gate, completed) { Verdict::Leave } else { Verdict::Keep }
    }

    fn leave(self) {
        struct Relist(Arc<Lane>);
        impl Wake for Relist {
            fn wake(self: Arc<Self>) {
                self.0.schedule();
            }
        }

        if let Some(blocker) = self.blocker
            && !blocker.wake_when_complete(Arc::new(Relist(self.lane.clone())).into())
        {
            self.lane.schedule();
        }
    }
}

impl State {
    fn list(&mut self, watched: Watched) {
        self.lanes[(1 - watched.lane.priority.signum()) as usize].push_back(watched);
    }

    fn has_lanes(&self) -> bool {
        self.lanes.iter().any(|lanes| !lanes.is_empty())
    }

    /// The most urgent stream that is ready; among equals they take turns.
    fn take_lane(&mut self, now: Tick, leaving: &mut Vec<Watched>) -> Option<Watched> {
        for lanes in &mut self.lanes {
            for _ in 0..lanes.len() {
                match lanes[0].poll(now) {
                    Verdict::Run => return lanes.pop_front(),
                    Verdict::Keep => lanes.rotate_left(1),
                    Verdict::Leave => leaving.extend(lanes.pop_front()),
                }
            }
        }
        None
    }
}

thread_local!(static IS_WORKER: std::cell::Cell<bool> = const { std::cell::Cell::new(false) });

impl Scheduler {
    pub fn new(pool: Arc<ThreadPool>) -> Arc<Self> {
        Arc::new(Self {
            threads: pool.current_num_threads(),
            pool,
            state: Mutex::default(),
            seats: CachePadded::default(),
            nappers: Condvar::new(),
            helper_left: Condvar::new(),
        })
    }

    pub fn watch(self: &Arc<Self>, lane: Arc<Lane>) {
        let mut state = self.state.lock();
        state.list(Watched { lane, seen: (0, 0), active: Tick::now(), blocker: None });
        self.recruit(&mut state);
    }

    /// Restores the module's invariant.
    fn recruit(self: &Arc<Self>, state: &mut State) {
        let seats = state.forks.iter().map(|(_, seats)| seats).sum::<usize>();
        self.seats.store(seats, Relaxed);
        if seats > state.searching - state.napping {
            self.nappers.notify_all();
        }
        let wanted = seats.max(usize::from(state.has_lanes()));
        while state.searching < wanted && state.workers + state.guests < self.threads {
            state.workers += 1;
            state.searching += 1;
            self.spawn();
        }
    }

    fn spawn(self: &Arc<Self>) {
        let this = self.clone();
        self.pool.spawn_fifo(move || {
            // Rayon runs jobs while a kernel waits in `join`. Working there would hold the kernel up.
            if in_user_work() || IS_WORKER.replace(true) {
                return this.spawn();
            }
            this.work();
            IS_WORKER.set(false);
        });
    }

    fn work(self: &Arc<Self>) {
        let mut leaving = Vec::new();
        let mut last_work = Tick::now();
        let mut state = self.state.lock();
        loop {
            let now = Tick::now();
            if let Some((fork, seats)) = state.forks.iter_mut().find(|(_, seats)| *seats > 0) {
                *seats -= 1;
                let fork = *fork;
                self.help(&mut state, fork);
                last_work = Tick::now();
                continue;
            }
            let taken = state.take_lane(now, &mut leaving);
            if let Some(watched) = taken {
                let more = self.run_lane(&mut state, watched, now, &mut leaving);
                last_work = Tick::now();
                if more {
                    continue;
                }
            }
            let idle = Tick::now().ns_since(last_work) >= IDLE_NS;
            let needed = state.has_lanes() && state.searching == 1;
            let surplus = state.workers + state.guests > self.threads;
            if (idle || surplus) && !needed && leaving.is_empty() {
                state.workers -= 1;
                state.searching -= 1;
                return;
            }
            if idle && state.workers > state.searching && leaving.is_empty() {
                // Another worker is keeping up with everything. Stand by in case it gets held up,
                // without taking a core from the producer.
                state.napping += 1;
                self.nappers.wait_for(&mut state, NAP);
                state.napping -= 1;
                continue;
            }
            MutexGuard::unlocked(&mut state, || {
                leaving.drain(..).for_each(Watched::leave);
                spin_until(POLL_NS, || self.seats.load(Relaxed) > 0);
            });
        }
    }

    /// Does `work` without the lock, as a worker that has stopped searching.
    fn busy<R>(self: &Arc<Self>, state: &mut MutexGuard<'_, State>, work: impl FnOnce() -> R) -> R {
        state.searching -= 1;
        self.recruit(state);
        let result = MutexGuard::unlocked(state, work);
        state.searching += 1;
        result
    }

    /// Gives a stream a turn, and says whether to look for more at once.
    fn run_lane(
        self: &Arc<Self>,
        state: &mut MutexGuard<'_, State>,
        mut watched: Watched,
        now: Tick,
        leaving: &mut Vec<Watched>,
    ) -> bool {
        let more = self.busy(state, || {
            leaving.drain(..).for_each(Watched::leave);
            let stop = watched.lane.run(u64::MAX, &mut Turn::limited(now), 0);
            watched.active = Tick::now();
            watched.blocker = if let Stop::Blocked(stamp) = stop { Some(stamp) } else { None };
            let long = watched.active.ns_since(now) > 4 * POLL_NS;
            if long {
                watched.seen.0 = watched.lane.gate.load().pushed();
            }
            long
        });
        let others = state.has_lanes();
        state.list(watched);
        more || others
    }

    fn help(self: &Arc<Self>, state: &mut MutexGuard<'_, State>, fork: ForkRef) {
        // SAFETY: the fork is listed, and once this thread is counted its owner waits for it.
        let fork = unsafe { &*fork.0 };
        fork.helpers.fetch_add(1, Relaxed);
        self.busy(state, || fork.run());
        // The owner takes the lock before it returns, so the fork outlives this access.
        fork.helpers.fetch_sub(1, Release);
        self.helper_left.notify_all();
    }

    /// Runs `fork` on this thread and on up to `seats` workers, and returns when all have left it.
    pub fn share<R>(
        self: &Arc<Self>,
        fork: &Fork<'_>,
        seats: usize,
        own_part: impl FnOnce() -> R,
    ) -> R {
        let guest = usize::from(!IS_WORKER.get());
        let listed = ForkRef(std::ptr::from_ref(fork).cast());
        let mut state = self.state.lock();
        state.forks.push((listed, seats));
        state.guests += guest;
        self.recruit(&mut state);
        drop(state);

        // Kernels' panics are caught inside, so this returns and the fork is always unlisted.
        let result = own_part();
        spin_until(IDLE_NS, || fork.helpers.load(Relaxed) == 0);

        let mut state = self.state.lock();
        state.forks.retain(|(other, _)| *other != listed);
        self.recruit(&mut state);
        self.helper_left.wait_while(&mut state, |_| fork.helpers.load(Relaxed) > 0);
        state.guests -= guest;
        self.recruit(&mut state);
        result
    }
}
