//! Objects that were dropped while work still used them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;
use smallvec::SmallVec;

use super::stamp::Stamp;
use crate::backend::{Progress, spawn_blocking};
use crate::callback::contained;

/// How often a thread collects for a program that may make no further call.
const SWEEP_PERIOD: Duration = Duration::from_secs(1);

/// Holds each object under one of the stamps that it awaits, in that stream's order. Collecting
/// therefore costs a step per stream and per object released, however many are still held.
#[derive(Default)]
pub(crate) struct Reclaimer {
    /// Spares allocations and waits the lock. A stale value only delays a release.
    occupied: AtomicBool,
    /// Whether a thread is in [`Self::sweep`]. Changed under the lock.
    swept: AtomicBool,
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
    pub fn retire(self: &Arc<Self>, mut stamps: SmallVec<[Stamp; 2]>, object: Box<dyn Send>) {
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
        let was_swept = self.swept.swap(true, Relaxed);
        drop(shelves);
        if !was_swept {
            let this = self.clone();
            spawn_blocking(move || this.sweep());
        }
    }

    /// Collects now and then, until nothing is held. A user's object can own the executor's last
    /// handle, and then no call is left that would release either.
    ///
    /// It keeps `self` alive, whose destructor would drop objects that work still uses.
    fn sweep(self: Arc<Self>) {
        loop {
            std::thread::sleep(SWEEP_PERIOD);
            self.collect_finished();
            let shelves = self.shelves.lock();
            if shelves.is_empty() {
                return self.swept.store(false, Relaxed);
            }
        }
    }

    /// Drops the objects whose work has finished.
    #[inline]
    pub fn collect(self: &Arc<Self>) {
        if self.occupied.load(Relaxed) {
            self.collect_finished();
        }
    }

    #[cold]
    fn collect_finished(self: &Arc<Self>) {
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
    pub fn drain(self: &Arc<Self>) {
        while let Some(stamp) = self.earliest().pop() {
            stamp.sleep(None);
            self.collect_finished();
        }
    }
}

#[cfg(all(test, not(se_loom)))]
mod tests {
    use std::sync::mpsc::{TryRecvError, channel};

    use super::*;
    use crate::backend::Timeline;

    /// A collection can file an object under another executor's stream after its own has closed.
    #[test]
    fn an_object_waits_for_its_work_after_the_last_handle_is_gone() {
        let (timeline, (object, watcher)) = (Arc::new(Timeline::new("other")), channel::<()>());
        let stamps = smallvec::smallvec![Stamp::new(timeline.clone(), 1)];
        Arc::<Reclaimer>::default().retire(stamps, Box::new(object));
        assert_eq!(watcher.try_recv(), Err(TryRecvError::Empty));
        timeline.complete(1);
        let _ = watcher.recv_timeout(60 * SWEEP_PERIOD);
        assert_eq!(watcher.try_recv(), Err(TryRecvError::Disconnected));
    }
}
