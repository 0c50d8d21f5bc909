//! Objects that were dropped while work still used them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use smallvec::SmallVec;

use super::stamp::Stamp;
use crate::backend::Progress;
use crate::callback::contained;

/// Holds each object under one of the stamps that it awaits, in that stream's order. Collecting
/// therefore costs a step per stream and per object released, however many are still held.
#[derive(Default)]
pub(crate) struct Reclaimer {
    /// Spares allocations and waits the lock. A stale value only delays a release.
    occupied: AtomicBool,
    shelves: Mutex<Vec<Shelf>>,
}

struct Shelf {
    stream: Arc<dyn Progress>,
    items: BTreeMap<u64, Vec<Retired>>,
}

struct Retired {
    /// The stamps to await after the one that it is filed under.
    stamps: SmallVec<[Stamp; 2]>,
    object: Box<dyn Send>,
}

impl Reclaimer {
    /// Drops `object` once every stamp is complete: now, or in a later `collect`.
    pub fn retire(&self, mut stamps: SmallVec<[Stamp; 2]>, object: Box<dyn Send>) {
        stamps.retain(|stamp| !stamp.is_complete());
        let Some(stamp) = stamps.pop() else { return };
        let mut shelves = self.shelves.lock();
        let known = shelves.iter().position(|shelf| Arc::ptr_eq(&shelf.stream, stamp.progress()));
        let index = known.unwrap_or_else(|| {
            shelves.push(Shelf { stream: stamp.progress().clone(), items: BTreeMap::new() });
            shelves.len() - 1
        });
        shelves[index].items.entry(stamp.number()).or_default().push(Retired { stamps, object });
        self.occupied.store(true, Relaxed);
    }

    /// Drops the objects whose work has finished.
    #[inline]
    pub fn collect(&self) {
        if self.occupied.load(Relaxed) {
            self.collect_finished();
        }
    }

    #[cold]
    fn collect_finished(&self) {
        // An object filed again may be under a stream that nobody has polled, so go round again.
        while self.earliest().iter().filter(|stamp| stamp.poll()).count() > 0 {
            let mut due = Vec::new();
            let emptied: Vec<Shelf> = {
                let mut shelves = self.shelves.lock();
                for shelf in &mut *shelves {
                    let later = shelf.items.split_off(&(shelf.stream.timeline().completed() + 1));
                    due.extend(std::mem::replace(&mut shelf.items, later).into_values().flatten());
                }
                let emptied = shelves.extract_if(.., |shelf| shelf.items.is_empty()).collect();
                self.occupied.store(!shelves.is_empty(), Relaxed);
                emptied
            };
            drop(emptied);
            for Retired { stamps, object } in due {
                // Unwinding from one destructor would drop the rest, which work may still use.
                contained(|| self.retire(stamps, object));
            }
        }
    }

    /// The first stamp awaited on each stream.
    pub fn earliest(&self) -> SmallVec<[Stamp; 4]> {
        let first =
            |shelf: &Shelf| Some(Stamp::new(shelf.stream.clone(), *shelf.items.keys().next()?));
        self.shelves.lock().iter().filter_map(first).collect()
    }

    /// Sleeps until nothing is held.
    pub fn drain(&self) {
        while let Some(stamp) = self.earliest().pop() {
            stamp.sleep(None);
            self.collect_finished();
        }
    }
}
