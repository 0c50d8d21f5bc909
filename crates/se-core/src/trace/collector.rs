//! The one thread that turns notes into events. It runs while any trace is open.
//!
//! Its memory is bounded: the inbox has a limit, unfinished work is held to its streams' queues, and
//! arrows look only a fixed way back.

use std::collections::{BTreeMap, VecDeque};
use std::io::Write;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};

use super::chrome::{Output, Slice};
use super::record::{Point, What, Work};
use super::{Audience, Profile};
use crate::backend::{Timeline, in_user_work, spawn_blocking};
use crate::{PlatformId, PoolStats, Result};

/// With this many notes in the inbox, producers that may wait do.
const FULL: usize = 1 << 13;
/// With this many, notes are dropped and counted.
const OVERFLOWING: usize = 1 << 16;
/// How many slices back an arrow can start.
const HISTORY: usize = 1 << 14;
const PERIOD: Duration = Duration::from_millis(20);
/// How long a stuck writer can hold up a producer, or the end of the process.
const PATIENCE: Duration = Duration::from_secs(2);

pub(super) enum Note {
    Work(Work),
    /// Something that a caller's own thread did for a stream.
    Direct {
        audience: Arc<Audience>,
        track: Arc<Timeline>,
        what: What,
        times: Range<Instant>,
    },
    Memory {
        audience: Arc<Audience>,
        stats: PoolStats,
        at: Instant,
    },
}

struct Inbox {
    notes: Vec<Note>,
    is_open: bool,
    /// A producer has waited in vain since the last collection.
    is_stuck: bool,
}

static INBOX: Mutex<Inbox> =
    Mutex::new(Inbox { notes: Vec::new(), is_open: false, is_stuck: false });
static FILLED: Condvar = Condvar::new();
static EMPTIED: Condvar = Condvar::new();

pub(super) fn post(note: Note) {
    let mut inbox = INBOX.lock();
    let is_full = inbox.notes.len() >= FULL;
    if let (Note::Memory { audience, .. }, Some(Note::Memory { audience: last, .. })) =
        (&note, inbox.notes.last())
        && is_full
        && Arc::ptr_eq(audience, last)
    {
        // Freeing never waits, so the counter gets coarser instead.
        inbox.notes.pop();
    }
    if inbox.notes.len() >= OVERFLOWING {
        let (Note::Work(Work { audience, .. })
        | Note::Direct { audience, .. }
        | Note::Memory { audience, .. }) = &note;
        audience.count_dropped();
    } else if inbox.is_open {
        inbox.notes.push(note);
        if inbox.notes.len() == FULL / 2 {
            FILLED.notify_one();
        }
    }
}

/// Keeps a producer from outrunning the writer.
pub(super) fn wait_for_room() {
    let mut inbox = INBOX.lock();
    if inbox.notes.len() >= FULL && !inbox.is_stuck && !in_user_work() {
        inbox.is_stuck = EMPTIED.wait_for(&mut inbox, PATIENCE).timed_out();
    }
}

struct Collector {
    outputs: Vec<Arc<Output>>,
    is_running: bool,
    /// By stream, in order. No queue is empty.
    unfinished: BTreeMap<u64, VecDeque<Work>>,
    history: BTreeMap<Point, Slice>,
    /// The keys of `history`, oldest first.
    ages: VecDeque<Point>,
    /// Arrows whose source is not yet known to have finished.
    arrows: Vec<(Point, Slice)>,
}

static COLLECTOR: Mutex<Collector> = Mutex::new(Collector::new());

pub(super) fn open(output: Arc<Output>) {
    let mut collector = COLLECTOR.lock();
    collector.outputs.push(output);
    INBOX.lock().is_open = true;
    if !std::mem::replace(&mut collector.is_running, true) {
        spawn_blocking(run);
    }
}

pub(super) fn close(output: &Arc<Output>) -> Result<Profile> {
    let mut collector = COLLECTOR.lock();
    collect(&mut collector);
    collector.close(output)
}

/// Has the end of the process close all traces. Exit handlers run in reverse order, so one that is
/// added with a platform's device open runs while that platform's driver can still give times.
pub(super) fn close_at_exit(platform: PlatformId) {
    extern "C" fn close_all() {
        let Some(mut collector) = COLLECTOR.try_lock_for(PATIENCE) else { return };
        collect(&mut collector);
        while let Some(output) = collector.outputs.last().cloned() {
            if let Err(error) = collector.close(&output) {
                // There is no caller left to tell, and perhaps no logger.
                let _ = writeln!(std::io::stderr(), "error: {error}");
            }
        }
    }

    static COVERED: Mutex<Vec<PlatformId>> = Mutex::new(Vec::new());
    let mut covered = COVERED.lock();
    if !covered.contains(&platform) {
        covered.push(platform);
        // SAFETY: the handler is a plain function.
        unsafe { libc::atexit(close_all) };
    }
}

fn run() {
    loop {
        let mut inbox = INBOX.lock();
        if inbox.notes.len() < FULL / 2 {
            FILLED.wait_for(&mut inbox, PERIOD);
        }
        drop(inbox);
        let mut collector = COLLECTOR.lock();
        if collector.outputs.is_empty() {
            collector.is_running = false;
            return;
        }
        collect(&mut collector);
        MutexGuard::unlock_fair(collector);
    }
}

fn collect(collector: &mut MutexGuard<'_, Collector>) {
    collector.take_notes();
    let ends = collector.unfinished.values().filter_map(|queue| Some(queue.back()?.stamp.clone()));
    let ends: Vec<_> = ends.collect();
    // Polling can run wakers, which are user code.
    MutexGuard::unlocked(collector, || ends.into_iter().for_each(|end| _ = end.poll()));
    collector.show_finished();
}

impl Collector {
    const fn new() -> Self {
        Self {
            outputs: Vec::new(),
            is_running: false,
            unfinished: BTreeMap::new(),
            history: BTreeMap::new(),
            ages: VecDeque::new(),
            arrows: Vec::new(),
        }
    }

    fn take_notes(&mut self) {
        let notes = {
            let mut inbox = INBOX.lock();
            inbox.is_stuck = false;
            std::mem::take(&mut inbox.notes)
        };
        EMPTIED.notify_all();
        for note in notes {
            match note {
                Note::Work(work) => {
                    self.unfinished.entry(work.stamp.timeline().id).or_default().push_back(work);
                }
                Note::Direct { audience, track, what, times } => {
                    audience
                        .outputs
                        .iter()
                        .for_each(|to| to.direct(&audience, &track, &what, &times));
                }
                Note::Memory { audience, stats, at } => {
                    audience.outputs.iter().for_each(|to| to.memory(&audience, &stats, at));
                }
            }
        }
    }

    fn show_finished(&mut self) {
        let mut finished = Vec::new();
        self.unfinished.retain(|_, queue| {
            finished.extend(std::iter::from_fn(|| queue.pop_front_if(|it| it.stamp.is_complete())));
            !queue.is_empty()
        });
        finished.into_iter().for_each(|work| self.show(work));

        let is_known = |((id, number), _): &mut (Point, Slice)| {
            let next = self.unfinished.get(id).and_then(VecDeque::front);
            next.is_none_or(|next| next.stamp.number() > *number)
        };
        for (point, to) in self.arrows.extract_if(.., is_known).collect::<Vec<_>>() {
            let Some(from) = self.last_slice(point) else { continue };
            let shared = to.audience.outputs.iter().filter(|output| from.audience.has(output));
            shared.for_each(|output| output.arrow(from, &to));
        }
    }

    /// The slice of the command at this point, or else the last before it on that stream.
    fn last_slice(&self, (id, number): Point) -> Option<&Slice> {
        self.history.range((id, 0)..=(id, number)).next_back().map(|(_, slice)| slice)
    }

    fn show(&mut self, Work { stamp, audience, track, what, times, after }: Work) {
        let point = (stamp.timeline().id, stamp.number());
        if stamp.timeline().failed_by(point.1) {
            return;
        }
        let Some(Range { start, end }) = times.read() else { return audience.count_dropped() };
        // A device's clock is matched to ours only roughly, and the order is known.
        let earliest = self.last_slice(point).map_or(start, Slice::end);
        let slice =
            Slice { audience, track: track.id, start: start.max(earliest), duration: end - start };
        slice.audience.outputs.iter().for_each(|output| output.slice(&slice, &track, &what));

        self.arrows.extend(after.into_iter().map(|from| (from, slice.clone())));
        self.history.insert(point, slice);
        self.ages.push_back(point);
        if self.ages.len() > HISTORY {
            self.ages.pop_front().map(|oldest| self.history.remove(&oldest));
        }
    }

    fn close(&mut self, output: &Arc<Output>) -> Result<Profile> {
        let unfinished =
            self.unfinished.values().flatten().filter(|work| work.audience.has(output));
        let profile = output.close(unfinished.count() as u64);
        self.outputs.retain(|other| !Arc::ptr_eq(other, output));
        if self.outputs.is_empty() {
            *INBOX.lock() = Inbox { notes: Vec::new(), is_open: false, is_stuck: false };
            EMPTIED.notify_all();
            *self = Self { is_running: self.is_running, ..Self::new() };
        }
        profile
    }
}

impl Audience {
    fn has(&self, output: &Arc<Output>) -> bool {
        self.outputs.iter().any(|own| Arc::ptr_eq(own, output))
    }

    pub(super) fn count_dropped(&self) {
        self.outputs.iter().for_each(|output| output.count_dropped());
    }
}
