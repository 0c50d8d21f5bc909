//! Every interleaving of the timeline's waking and of the usage record.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::task::Wake;

use loom::cell::UnsafeCell;
use loom::thread;

use super::slots::GROUP;
use super::timeline::Timeline;
use super::usage::{Access, Usage, Waits};
use crate::backend::{Progress, WaitKind};
use crate::error;

#[derive(Default)]
struct Woken(AtomicBool);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.store(true, SeqCst);
    }
}

fn stream() -> Arc<dyn Progress> {
    Arc::new(Timeline::new("loom"))
}

/// What enqueueing does to a record. It gives the waits.
fn enqueue(usage: &Usage, stream: &Arc<dyn Progress>, access: Access, number: u64) -> Waits {
    let (id, mut waits) = (stream.timeline().id, Waits::new());
    if !usage.is_ready(id, access) {
        usage.prepare(stream, access, &mut waits);
    }
    usage.record(id, access, number);
    if access.writes() {
        usage.supersede(&waits);
    }
    waits
}

/// A record whose own slots are taken, by these streams, so that those of any others spill.
fn crowded() -> (Arc<Usage>, [Arc<dyn Progress>; GROUP]) {
    let (usage, streams) = (Usage::new(0), std::array::from_fn(|_| stream()));
    streams.iter().for_each(|stream| usage.prepare(stream, Access::Keep, &mut Waits::new()));
    (Arc::new(usage), streams)
}

fn numbers(waits: &Waits) -> Vec<(u64, WaitKind)> {
    let mut numbers: Vec<_> = waits.iter().map(|(stamp, kind)| (stamp.number(), *kind)).collect();
    numbers.sort_by_key(|(number, _)| *number);
    numbers
}

#[test]
fn a_sleeper_sees_the_progress_or_is_woken_but_never_both() {
    loom::model(|| {
        let timeline = Arc::new(Timeline::new("loom"));
        let sleepers = [1, 2].map(|number| {
            let (timeline, woken) = (timeline.clone(), Arc::new(Woken::default()));
            thread::spawn(move || {
                (timeline.sleep_on(number, woken.clone().into()).is_some(), woken)
            })
        });
        timeline.complete(1);
        timeline.complete(2);
        for sleeper in sleepers {
            let (slept, woken) = sleeper.join().unwrap();
            assert_eq!(slept, woken.0.load(SeqCst));
        }
    });
}

#[test]
fn completion_is_never_seen_without_its_failure() {
    loom::model(|| {
        let timeline = Arc::new(Timeline::new("loom"));
        let consumer = timeline.clone();
        let consumer = thread::spawn(move || {
            consumer.fail(1, &error!(WorkFailed, "broken"));
            consumer.complete(1);
        });
        assert!(timeline.completed() == 0 || timeline.outcome(1).is_err());
        consumer.join().unwrap();
    });
}

#[test]
fn racing_writers_of_disjoint_views_are_both_remembered_and_never_wait_for_each_other() {
    loom::model(|| {
        let usage = Arc::new(Usage::new(0));
        let writers = [3, 5].map(|number| {
            let usage = usage.clone();
            thread::spawn(move || enqueue(&usage, &stream(), Access::Write, number).len())
        });
        let waits: usize = writers.into_iter().map(|writer| writer.join().unwrap()).sum();
        assert!(waits <= 1, "a cycle");
        let reader = enqueue(&usage, &stream(), Access::Read, 1);
        assert_eq!(numbers(&reader), [(3, WaitKind::Data), (5, WaitKind::Data)]);
    });
}

#[test]
fn clearing_a_finished_use_never_loses_a_later_one() {
    loom::model(|| {
        let (usage, reader) = (Arc::new(Usage::new(0)), stream());
        enqueue(&usage, &reader, Access::Read, 1);
        reader.timeline().complete(1);
        let clearer = usage.clone();
        let clearer = thread::spawn(move || drop(clearer.pending()));
        enqueue(&usage, &reader, Access::Read, 2);
        clearer.join().unwrap();
        assert_eq!(numbers(&enqueue(&usage, &stream(), Access::Write, 1)), [(2, WaitKind::Order)]);
    });
}

#[test]
fn a_reader_that_needs_no_wait_sees_what_was_written() {
    struct Memory(UnsafeCell<u32>);
    // SAFETY: that the accesses are ordered is what loom checks.
    unsafe impl Sync for Memory {}

    loom::model(|| {
        let (usage, writer) = (Arc::new(Usage::new(0)), stream());
        let memory = Arc::new(Memory(UnsafeCell::new(0)));
        enqueue(&usage, &writer, Access::Write, 1);
        let readers = [stream(), stream()].map(|reader| {
            usage.prepare(&reader, Access::Keep, &mut Waits::new());
            let (usage, memory) = (usage.clone(), memory.clone());
            thread::spawn(move || {
                if enqueue(&usage, &reader, Access::Read, 1).is_empty() {
                    // SAFETY: as above.
                    assert_eq!(memory.0.with(|value| unsafe { *value }), 7);
                }
            })
        });
        // SAFETY: as above.
        memory.0.with_mut(|value| unsafe { *value = 7 });
        writer.timeline().complete(1);
        readers.into_iter().for_each(|reader| reader.join().unwrap());
    });
}

#[test]
fn a_spilled_write_is_not_hidden_by_a_racing_look_at_the_record() {
    loom::model(|| {
        let ((usage, [reader, ..]), writer) = (crowded(), stream());
        usage.prepare(&writer, Access::Keep, &mut Waits::new());
        let looker = usage.clone();
        let looker = thread::spawn(move || looker.conflicts(0, Access::Read, &mut Waits::new()));
        enqueue(&usage, &writer, Access::Write, 4);
        looker.join().unwrap();
        assert_eq!(numbers(&enqueue(&usage, &reader, Access::Read, 1)), [(4, WaitKind::Data)]);
    });
}

#[test]
fn a_write_supersedes_only_the_spilled_uses_that_it_waited_for() {
    loom::model(|| {
        let ((usage, [writer, last, _]), reader) = (crowded(), stream());
        enqueue(&usage, &reader, Access::Read, 1);
        let shared = usage.clone();
        let writer = thread::spawn(move || numbers(&enqueue(&shared, &writer, Access::Write, 9)));
        enqueue(&usage, &reader, Access::Read, 2);
        let mut followed = writer.join().unwrap();
        followed.extend(numbers(&enqueue(&usage, &last, Access::Write, 1)));
        assert!(followed.contains(&(9, WaitKind::Data)), "{followed:?}");
        assert!(followed.contains(&(2, WaitKind::Order)), "{followed:?}");
    });
}
