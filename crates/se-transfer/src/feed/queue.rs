//! The bounded queue behind a feed.
//!
//! A producer takes a [`Place`] before it allocates anything. The place goes through the queue with
//! the item, and is given back by dropping it, so a transfer that fails at any point frees it.

use std::collections::VecDeque;
use std::collections::hash_map::{Entry, HashMap};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use se_core::backend::in_user_work;
use se_core::{Error, Result, StreamId, ensure, error};

use super::Capacity;

pub struct Queue<T> {
    state: Mutex<State<T>>,
    changed: Condvar,
}

struct State<T> {
    /// A place locks the state when it drops, so these must not be dropped under the lock.
    items: VecDeque<(T, Place<T>)>,
    capacity: Capacity,
    /// What the places that are taken add up to.
    used: Capacity,
    /// The tickets of producers that wait for room. Turns keep small items from starving a large one.
    line: VecDeque<u64>,
    next_ticket: u64,
    /// Why the feed was closed or failed.
    end: Option<Error>,
    failed: bool,
    /// How many sends each stream was given while the feed was open, and may yet push.
    owed: HashMap<StreamId, usize>,
    resets: u64,
}

/// Room for one item.
#[derive(Debug)]
pub struct Place<T> {
    queue: Weak<Queue<T>>,
    claim: Claim,
    /// The stream whose send it is for.
    sender: Option<StreamId>,
    resets: u64,
}

#[derive(Clone, Copy, Debug)]
enum Claim {
    Bytes(usize),
    /// See [`Queue::standing_place`].
    Standing(StreamId),
    Nothing,
}

/// How a call may wait.
#[derive(Clone, Copy)]
pub struct Patience {
    pub timeout: Option<Duration>,
    /// Whether this is a feed's own callback, where waiting is the point.
    pub enqueued: bool,
}

impl<T> Default for Queue<T> {
    fn default() -> Self {
        let state = State {
            items: VecDeque::new(),
            capacity: Capacity::default(),
            used: Capacity { items: 0, bytes: 0 },
            line: VecDeque::new(),
            next_ticket: 0,
            end: None,
            failed: false,
            owed: HashMap::new(),
            resets: 0,
        };
        Self { state: Mutex::new(state), changed: Condvar::new() }
    }
}

impl<T> State<T> {
    fn check_open(&self) -> Result<()> {
        self.end.clone().map_or(Ok(()), Err)
    }

    /// Closing takes effect behind the sends that were enqueued before it.
    fn check_expecting(&self) -> Result<()> {
        if self.owed.is_empty() || self.failed { self.check_open() } else { Ok(()) }
    }

    /// A stream makes its sends in order, so one that is owed comes before any that was too late.
    fn check_open_to(&self, sender: Option<StreamId>) -> Result<()> {
        let is_owed = sender.is_some_and(|sender| self.owed.contains_key(&sender));
        if is_owed && !self.failed { Ok(()) } else { self.check_open() }
    }

    fn give_back(&mut self, claim: Claim) {
        match claim {
            Claim::Bytes(bytes) => {
                self.used.items -= 1;
                self.used.bytes -= bytes;
            }
            Claim::Standing(sender) => {
                if let Entry::Occupied(mut count) = self.owed.entry(sender) {
                    *count.get_mut() -= 1;
                    if *count.get() == 0 {
                        count.remove();
                    }
                }
            }
            Claim::Nothing => {}
        }
    }

    fn check_not_reset(&self, since: u64) -> Result<()> {
        ensure!(self.resets == since, FailedPrecondition, "it was reset");
        Ok(())
    }

    fn has_room_for(&self, bytes: usize) -> bool {
        let Self { used, capacity, .. } = self;
        used.items == 0
            || used.items < capacity.items && bytes <= capacity.bytes.saturating_sub(used.bytes)
    }
}

impl<T> Queue<T> {
    /// Calls `attempt` after each change, until it gives a value or an error.
    fn wait<R>(
        &self,
        patience: Patience,
        wanted: &str,
        mut attempt: impl FnMut(&mut State<T>) -> Result<Option<R>>,
    ) -> Result<R> {
        let deadline = patience.timeout.and_then(|it| Some((Instant::now().checked_add(it)?, it)));
        let mut state = self.state.lock();
        let resets = state.resets;
        loop {
            state.check_not_reset(resets)?;
            if let Some(value) = attempt(&mut state)? {
                return Ok(value);
            }
            if let Some((deadline, timeout)) = deadline {
                ensure!(Instant::now() < deadline, TimedOut, "no {wanted} within {timeout:?}");
            }
            ensure!(
                patience.enqueued || !in_user_work(),
                FailedPrecondition,
                "there is no {wanted}, and a callback or kernel cannot wait for it"
            );
            match deadline {
                Some((deadline, _)) => _ = self.changed.wait_until(&mut state, deadline),
                None => self.changed.wait(&mut state),
            }
        }
    }

    /// Changes the state, wakes every waiter, and returns what is to be dropped outside the lock.
    fn change<R>(&self, change: impl FnOnce(&mut State<T>) -> R) -> R {
        let result = change(&mut self.state.lock());
        self.changed.notify_all();
        result
    }

    /// Has waiters look again, after a change to something that [`take`](Self::take)'s test reads.
    pub fn notify(&self) {
        self.change(|_| ());
    }

    /// Gives consumers a moment to catch up, if they are so far behind that `bytes` more would leave
    /// the cache. They have work meanwhile, so this costs nothing when they are simply slow. When they
    /// lack only a core, the same few buffers go round, and copies to them take half as long.
    pub fn pace(&self, timeout: Option<Duration>, bytes: usize) {
        const CACHED_BYTES: usize = 12 << 20;
        const MOMENT: Duration = Duration::from_millis(1);
        let timeout = Some(timeout.map_or(MOMENT, |timeout| timeout.min(MOMENT)));
        // Whatever else ends this wait is for `reserve` to report.
        let _ =
            self.wait(Patience { timeout, enqueued: false }, "room", |State { used, .. }| {
                Ok((used.items < 2 || used.bytes.saturating_add(bytes) <= CACHED_BYTES)
                    .then_some(()))
            });
    }

    /// Waits for room. An item of any size fits an empty queue.
    pub fn reserve(
        self: &Arc<Self>,
        patience: Patience,
        bytes: usize,
        sender: Option<StreamId>,
    ) -> Result<Place<T>> {
        let mut ticket = None;
        let place = self.wait(patience, "room", |state| {
            state.check_open_to(sender)?;
            // In a closed feed nobody waits, even for a turn.
            let is_turn = state.end.is_some() || state.line.front() == ticket.as_ref();
            if is_turn && state.has_room_for(bytes) {
                state.used.items += 1;
                state.used.bytes += bytes;
                return Ok(Some(Place {
                    queue: Arc::downgrade(self),
                    claim: Claim::Bytes(bytes),
                    sender,
                    resets: state.resets,
                }));
            }
            // Nobody need be left to make room in a closed feed.
            state.check_open()?;
            if ticket.is_none() {
                state.next_ticket += 1;
                ticket = Some(state.next_ticket);
                state.line.extend(ticket);
            }
            Ok(None)
        });
        if let Some(ticket) = ticket {
            self.change(|state| state.line.retain(|&other| other != ticket));
        }
        place
    }

    /// Appends an item, unless the feed has ended or been reset since its place was taken.
    pub fn push(&self, item: T, place: Place<T>) -> Result<()> {
        let (since, sender) = (place.resets, place.sender);
        let mut entry = Some((item, place));
        self.change(|state| {
            state.check_open_to(sender)?;
            state.check_not_reset(since)?;
            state.items.extend(entry.take());
            Ok(())
        })
    }

    /// The place of an enqueued send, which takes no room and so is good only for the send's error.
    /// While it lasts, a feed that is closed later still expects an item.
    pub fn standing_place(self: &Arc<Self>, sender: StreamId) -> Place<T> {
        let mut state = self.state.lock();
        let (queue, resets) = (Arc::downgrade(self), state.resets);
        if state.end.is_some() {
            return Place { queue, claim: Claim::Nothing, sender: None, resets };
        }
        *state.owed.entry(sender).or_default() += 1;
        Place { queue, claim: Claim::Standing(sender), sender: Some(sender), resets }
    }

    /// Waits until `is_ready` accepts the first item, and removes it. An error leaves it there.
    pub fn take(
        &self,
        patience: Patience,
        mut is_ready: impl FnMut(&T) -> Result<bool>,
    ) -> Result<(T, Place<T>)> {
        let entry = self.wait(patience, "item", |state| match state.items.front() {
            Some((item, _)) => Ok(is_ready(item)?.then(|| state.items.pop_front()).flatten()),
            None => state.check_expecting().map(|()| None),
        })?;
        // The next item may suit another consumer.
        self.changed.notify_all();
        Ok(entry)
    }

    pub fn len(&self) -> usize {
        self.state.lock().items.len()
    }

    pub fn status(&self) -> Result<()> {
        self.state.lock().check_open()
    }

    pub fn capacity(&self) -> Capacity {
        self.state.lock().capacity
    }

    pub fn set_capacity(&self, capacity: Capacity) {
        self.change(|state| state.capacity = capacity);
    }

    pub fn close(&self) {
        self.change(|state| {
            state.end.get_or_insert_with(|| error!(FailedPrecondition, "it is closed"));
        });
    }

    pub fn fail(&self, reason: &Error) {
        self.change(|state| {
            if !std::mem::replace(&mut state.failed, true) {
                state.end = Some(reason.clone());
            }
            std::mem::take(&mut state.items)
        });
    }

    pub fn reset(&self) {
        self.change(|state| {
            (state.failed, state.resets) = (false, state.resets + 1);
            (state.end.take(), std::mem::take(&mut state.items))
        });
    }
}

impl<T> Drop for Place<T> {
    fn drop(&mut self) {
        let Some(queue) = self.queue.upgrade() else { return };
        queue.change(|state| state.give_back(self.claim));
    }
}
