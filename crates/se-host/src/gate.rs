//! One word that decides who runs a stream's commands, and that none is ever left unrun.
//!
//! The word holds the count of commands pushed and three flags. `CLAIMED` says that some thread is the
//! consumer. `WATCHED` says that the scheduler has the stream, or will be handed it by a waker. The
//! invariant is that a stream with commands left is claimed or watched. Each of the three steps that
//! could break it (a push, a release, an unwatch) is one read-modify-write of this word, so it sees the
//! other two, and the one that would break it has the stream watched instead.
//!
//! Pushes and releases have release ordering and claims acquire, which hands each consumer the
//! commands and the previous consumer's state.

use se_core::internal::atomic::AtomicU64;
use se_core::internal::atomic::Ordering::{AcqRel, Acquire, Relaxed};

const CLAIMED: u64 = 1;
const WATCHED: u64 = 2;
const CLOSED: u64 = 4;
const ONE_COMMAND: u64 = 8;

#[derive(Default)]
pub struct Gate(AtomicU64);

/// The word at one moment.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Snapshot(u64);

impl Snapshot {
    pub fn pushed(self) -> u64 {
        self.0 / ONE_COMMAND
    }

    pub fn is_claimed(self) -> bool {
        self.0 & CLAIMED != 0
    }
}

/// What a consumer must do after it lets go.
#[derive(Debug, PartialEq, Eq)]
#[must_use]
pub enum Released {
    Nothing,
    /// Hand the stream to the scheduler.
    Watch,
    /// Free the queue: the producer is gone and all is run. The stream stays claimed for good.
    Finish,
}

impl Gate {
    #[inline]
    pub fn load(&self) -> Snapshot {
        Snapshot(self.0.load(Acquire))
    }

    /// Publishes one more command. If true, the caller hands the stream to the scheduler.
    #[inline]
    #[must_use]
    pub fn push(&self) -> bool {
        self.0.fetch_add(ONE_COMMAND, AcqRel) & (WATCHED | CLAIMED) == 0 && self.watch()
    }

    #[cold]
    fn watch(&self) -> bool {
        self.0.fetch_or(WATCHED, AcqRel) & WATCHED == 0
    }

    /// Becomes the consumer, and gives the count of commands pushed.
    #[inline]
    pub fn claim(&self) -> Option<u64> {
        let before = self
            .0
            .fetch_update(Acquire, Relaxed, |word| (word & CLAIMED == 0).then_some(word | CLAIMED));
        before.ok().map(|word| Snapshot(word).pushed())
    }

    /// Stops being the consumer, with `done` commands run in all.
    #[inline]
    pub fn release(&self, done: u64) -> Released {
        let before = self.0.fetch_update(AcqRel, Acquire, |word| {
            match (Snapshot(word).pushed() > done, word & CLOSED != 0) {
                (true, _) => Some(word & !CLAIMED | WATCHED),
                (false, false) => Some(word & !CLAIMED),
                (false, true) => None,
            }
        });
        match before {
            Ok(word) if word & WATCHED == 0 && Snapshot(word).pushed() > done => Released::Watch,
            Ok(_) => Released::Nothing,
            Err(_) => Released::Finish,
        }
    }

    /// Takes the stream off the scheduler if it is still as `seen`, and either claimed or with all its
    /// commands among the `done`.
    pub fn unwatch(&self, seen: Snapshot, done: u64) -> bool {
        (seen.is_claimed() || seen.pushed() <= done)
            && self.0.compare_exchange(seen.0, seen.0 & !WATCHED, AcqRel, Relaxed).is_ok()
    }

    /// Says that nothing more will be pushed. The caller then claims and releases, if it can, in case
    /// the last consumer has been and gone.
    pub fn close(&self) {
        self.0.fetch_or(CLOSED, AcqRel);
    }
}

#[cfg(all(test, se_loom))]
mod loom_tests {
    use loom::cell::UnsafeCell;
    use loom::sync::Arc;
    use loom::sync::atomic::AtomicUsize;
    use loom::thread;

    use super::*;

    /// A stream as the gate's users treat it. The cells are what the gate must hand over.
    #[derive(Default)]
    struct Model {
        gate: Gate,
        commands: [UnsafeCell<bool>; 2],
        reader: UnsafeCell<u64>,
        completed: AtomicU64,
        /// How many times it is in the scheduler's list.
        listed: AtomicUsize,
        finished: AtomicUsize,
    }

    impl Model {
        fn push(&self, index: usize) {
            // SAFETY: that the accesses are ordered is what loom checks.
            self.commands[index].with_mut(|command| unsafe { *command = true });
            if self.gate.push() {
                self.listed.fetch_add(1, AcqRel);
            }
        }

        fn consume(&self, target: u64) {
            let Some(pushed) = self.gate.claim() else { return };
            // SAFETY: as above.
            let done = self.reader.with_mut(|done| unsafe {
                while *done < pushed.min(target) {
                    assert!(self.commands[*done as usize].with(|command| *command));
                    *done += 1;
                }
                *done
            });
            self.completed.swap(done, AcqRel);
            match self.gate.release(done) {
                Released::Nothing => {}
                Released::Watch => _ = self.listed.fetch_add(1, AcqRel),
                Released::Finish => _ = self.finished.fetch_add(1, AcqRel),
            }
        }
    }

    fn spawn(model: &Arc<Model>, step: fn(&Model)) -> thread::JoinHandle<()> {
        let model = model.clone();
        thread::spawn(move || step(&model))
    }

    #[test]
    fn a_stream_with_commands_left_is_listed_exactly_once() {
        loom::model(|| {
            let model = Arc::new(Model::default());
            model.push(0);
            let waiter = spawn(&model, |model| model.consume(1));
            let poller = spawn(&model, |model| {
                if model.gate.unwatch(model.gate.load(), model.completed.load(Acquire)) {
                    model.listed.fetch_sub(1, AcqRel);
                }
            });
            model.push(1);
            waiter.join().unwrap();
            poller.join().unwrap();
            assert_eq!(model.listed.load(Acquire), 1);
        });
    }

    #[test]
    fn a_closed_stream_is_finished_once_and_only_after_its_commands() {
        loom::model(|| {
            let model = Arc::new(Model::default());
            model.push(0);
            let worker = spawn(&model, |model| model.consume(2));
            model.push(1);
            model.gate.close();
            model.consume(0);
            worker.join().unwrap();
            if model.completed.load(Acquire) < 2 {
                assert_eq!((model.finished.load(Acquire), model.listed.load(Acquire)), (0, 1));
                model.consume(2);
            }
            assert_eq!(model.finished.load(Acquire), 1);
        });
    }
}
