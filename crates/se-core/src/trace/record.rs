//! The producer's side of a trace: noting what is enqueued.

use std::ops::Range;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use super::collector::{self, Note};
use super::{Audience, Track};
use crate::backend::{Command, CopyKind, MemoryKind, Stamp, Timeline, Times};
use crate::stream::enqueue::{Channel, Uses};
use crate::{Dim3, Executor, Result};

/// A command, by its stream's ID and its number.
pub(super) type Point = (u64, u64);

/// A command that is shown as a slice once it has finished.
pub(super) struct Work {
    pub stamp: Stamp,
    pub audience: Arc<Audience>,
    pub track: Arc<Timeline>,
    pub what: What,
    pub times: Arc<dyn Times>,
    /// What its stream waited for since the slice before.
    pub after: Vec<Point>,
}

pub(super) enum What {
    Kernel { name: String, grid: Dim3, block: Dim3 },
    Memory { category: &'static str, name: &'static str, bytes: usize },
    Callback(String),
}

impl What {
    /// `None` for a command that is not shown.
    fn of(command: &Command<'_>, name: &str) -> Option<Self> {
        Some(match command {
            Command::Launch(launch) => {
                Self::Kernel { name: name.into(), grid: launch.grid, block: launch.block }
            }
            Command::Copy(copy) => Self::copy(copy.kind, copy.rows * copy.width),
            Command::Fill(fill) => {
                Self::Memory { category: "fill", name: "fill", bytes: fill.bytes }
            }
            Command::Callback(_) => Self::Callback(name.into()),
            _ => return None,
        })
    }

    fn copy(kind: CopyKind<'_>, bytes: usize) -> Self {
        let name = match kind {
            CopyKind::OnDevice => "copy on device",
            CopyKind::ToDevice => "copy to device",
            CopyKind::ToHost => "copy to host",
            CopyKind::FromPeer(_) => "copy from peer",
        };
        Self::Memory { category: "copy", name, bytes }
    }
}

/// For work that runs on the host, which notes its own times.
impl Times for OnceLock<Range<Instant>> {
    fn read(&self) -> Option<Range<Instant>> {
        self.get().cloned()
    }
}

/// The latest point that a stream has waited for on each other one, and whether it has its arrow.
#[derive(Default)]
pub(crate) struct Arrows(Vec<(Point, bool)>);

impl Arrows {
    const MAX_STREAMS: usize = 256;

    pub fn add(&mut self, stamp: &Stamp) {
        let point = (stamp.timeline().id, stamp.number());
        match self.0.iter_mut().find(|((id, _), _)| *id == point.0) {
            Some(known) if known.0 < point => *known = (point, false),
            Some(_) => {}
            None => {
                self.0.drain(..usize::from(self.0.len() == Self::MAX_STREAMS));
                self.0.push((point, false));
            }
        }
    }

    fn take(&mut self) -> Vec<Point> {
        let take = |(point, is_drawn): &mut (Point, bool)| {
            (!std::mem::replace(is_drawn, true)).then_some(*point)
        };
        self.0.iter_mut().filter_map(take).collect()
    }
}

impl Channel {
    /// Like [`enqueue`](Self::enqueue), and shows the command in the executor's traces if there are
    /// any. `name` is that of a kernel or callback.
    #[cold]
    #[inline(never)]
    pub fn enqueue_named<'a>(
        &self,
        uses: impl Uses<'a>,
        command: Command<'_>,
        name: &str,
    ) -> Result<u64> {
        self.wait_for_room()?;
        collector::wait_for_room();
        self.enqueue_named_now(uses, command, name)
    }

    /// That, as [`enqueue_now`](Self::enqueue_now) does it.
    pub fn enqueue_named_now<'a>(
        &self,
        uses: impl Uses<'a>,
        command: Command<'_>,
        name: &str,
    ) -> Result<u64> {
        let Some((audience, track)) = self.audience() else {
            return self.enqueue_now(uses, command);
        };
        let what = What::of(&command, name);
        // Under the producer lock, so that a stream's notes arrive in order.
        self.push(uses, false, |producer, waits| {
            waits.iter().for_each(|(stamp, _)| producer.arrows.add(stamp));
            let Some(what) = what else { return producer.submit(&self.timeline, command) };
            let (number, times) = match command {
                Command::Callback(callback) => {
                    let times = Arc::new(OnceLock::new());
                    let command = Command::Callback(callback.timed(times.clone()));
                    (producer.submit(&self.timeline, command)?, Some(times as _))
                }
                command => producer.submit_timed(&self.timeline, command)?,
            };
            if let Some(times) = times {
                let (stamp, after) =
                    (Stamp::new(self.progress.clone(), number), producer.arrows.take());
                collector::post(Note::Work(Work { stamp, audience, track, what, times, after }));
            } else {
                audience.count_dropped();
            }
            Ok(number)
        })
    }

    fn audience(&self) -> Option<(Arc<Audience>, Arc<Timeline>)> {
        let Track::Of(track) = self.stand_in() else { return None };
        Some((self.probe.audience()?, track))
    }

    /// The track of a spare stream that does the work of one of this stream's commands.
    pub fn stand_in(&self) -> Track {
        match &self.track {
            Track::Own => Track::Of(self.timeline.clone()),
            other => other.clone(),
        }
    }

    /// Runs a copy that the calling thread makes for this stream, and shows it.
    #[inline]
    pub fn copy_here<R>(&self, kind: CopyKind<'_>, bytes: usize, copy: impl FnOnce() -> R) -> R {
        let start = self.probe.is_traced().then(Instant::now);
        let outcome = copy();
        if let Some(start) = start {
            self.post_copy(What::copy(kind, bytes), start..Instant::now());
        }
        outcome
    }

    #[cold]
    fn post_copy(&self, what: What, times: Range<Instant>) {
        if let Some((audience, track)) = self.audience() {
            collector::wait_for_room();
            collector::post(Note::Direct { audience, track, what, times });
        }
    }
}

impl Executor {
    /// Notes the state of a pool, which has just changed.
    #[inline]
    pub(crate) fn trace_memory(&self, kind: MemoryKind) {
        if self.0.probe.is_traced() && kind == MemoryKind::Device {
            self.post_memory();
        }
    }

    #[cold]
    fn post_memory(&self) {
        if let Some(audience) = self.0.probe.audience() {
            collector::post(Note::Memory {
                audience,
                stats: self.pool_stats(),
                at: Instant::now(),
            });
        }
    }
}
