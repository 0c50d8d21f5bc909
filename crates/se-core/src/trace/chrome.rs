//! Writing the Chrome trace format. An executor is a process, and a stream one of its threads.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt;
use std::io::{self, BufWriter, Write};
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::record::What;
use super::{Audience, KernelTime, Profile};
use crate::backend::Timeline;
use crate::callback::discard;
use crate::{Error, PoolStats, Result};

/// Set in the ID of the track beside a stream's own, which has the copies that callers make themselves.
/// Those overlap the stream's work.
const DIRECT: u64 = 1 << 30;

/// Where and when something is shown.
#[derive(Clone)]
pub(super) struct Slice {
    pub audience: Arc<Audience>,
    pub track: u64,
    pub start: Instant,
    pub duration: Duration,
}

impl Slice {
    pub fn end(&self) -> Instant {
        self.start + self.duration
    }
}

/// One trace's file and sums.
pub(super) struct Output {
    /// What errors call it.
    name: String,
    dropped: AtomicU64,
    /// `None` once it is closed. The first error ends the writing.
    file: Mutex<Option<io::Result<File>>>,
}

struct File {
    writer: BufWriter<Box<dyn Write + Send>>,
    epoch: Instant,
    /// What goes before the next event.
    separator: &'static str,
    executors: HashSet<u64>,
    /// With their executors. A track is named last, since its stream's name can change.
    tracks: BTreeMap<u64, (u64, Arc<Timeline>)>,
    prune_at: usize,
    arrows: u64,
    kernels: HashMap<String, KernelTime>,
}

/// The format's unit of time.
struct Micros(Duration);

impl fmt::Display for Micros {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let nanos = self.0.as_nanos() as u64;
        write!(f, "{}.{:03}", nanos / 1000, nanos % 1000)
    }
}

/// The writer is user code.
fn catching<T>(write: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    catch_unwind(AssertUnwindSafe(write)).unwrap_or_else(|_| Err(io::Error::other("it panicked")))
}

impl Output {
    pub fn new(writer: Box<dyn Write + Send>, name: String) -> Self {
        let mut file = File {
            writer: BufWriter::with_capacity(64 << 10, writer),
            epoch: Instant::now(),
            separator: "",
            executors: HashSet::new(),
            tracks: BTreeMap::new(),
            prune_at: 0,
            arrows: 0,
            kernels: HashMap::new(),
        };
        let begun = file.writer.write_all(br#"{"displayTimeUnit":"ns","traceEvents":["#);
        Self { name, dropped: 0.into(), file: Mutex::new(Some(begun.map(|()| file))) }
    }

    pub fn count_dropped(&self) {
        self.dropped.fetch_add(1, Relaxed);
    }

    fn write(&self, audience: &Audience, write: impl FnOnce(&mut File) -> io::Result<()>) {
        let mut state = self.file.lock();
        if let Some(Ok(file)) = &mut *state
            && let Err(error) = catching(|| file.introduce(audience).and_then(|()| write(file)))
        {
            // Dropping the file calls the writer again.
            discard(state.replace(Err(error)));
        }
    }

    pub fn slice(&self, slice: &Slice, stream: &Arc<Timeline>, what: &What) {
        self.write(&slice.audience, |file| file.slice(slice, stream, what));
    }

    pub fn direct(
        &self,
        audience: &Arc<Audience>,
        stream: &Arc<Timeline>,
        what: &What,
        &Range { start, end }: &Range<Instant>,
    ) {
        let (audience, track) = (audience.clone(), stream.id | DIRECT);
        self.slice(&Slice { audience, track, start, duration: end - start }, stream, what);
    }

    pub fn arrow(&self, from: &Slice, to: &Slice) {
        self.write(&to.audience, |file| {
            file.arrows += 1;
            // Each end is bound to the slice that its time falls in.
            let leaves = (from.end() - from.duration / 16).min(to.start).max(from.start);
            [("s", from, leaves), ("f", to, to.start)].into_iter().try_for_each(
                |(end, slice, at)| {
                    let (id, track, ts) = (file.arrows, slice.track, file.time(at));
                    let rest =
                        format_args!(r#""cat":"wait","id":{id},"bp":"e","tid":{track},"ts":{ts}"#);
                    file.event(end, "wait", slice.audience.id, rest)
                },
            )
        });
    }

    pub fn memory(&self, audience: &Audience, stats: &PoolStats, at: Instant) {
        self.write(audience, |file| {
            let (PoolStats { in_use, cached, .. }, ts) = (stats, file.time(at));
            let rest = format_args!(r#""ts":{ts},"args":{{"in use":{in_use},"cached":{cached}}}"#);
            file.event("C", "device memory", audience.id, rest)
        });
    }

    /// Ends the file. Doing so again gives an empty profile.
    pub fn close(&self, unfinished: u64) -> Result<Profile> {
        let Some(file) = self.file.lock().take() else { return Ok(Profile::default()) };
        let dropped = self.dropped.load(Relaxed);
        if dropped > 0 {
            tracing::warn!(dropped, "{} lacks some events", self.name);
        }
        let kernels = catching(|| file?.end(unfinished, dropped))
            .map_err(|error| Error::io(format_args!("cannot write {}", self.name), error))?;
        Ok(Profile { kernels, unfinished, dropped })
    }
}

impl File {
    fn time(&self, at: Instant) -> Micros {
        Micros(at - self.epoch)
    }

    fn event(&mut self, phase: &str, name: &str, pid: u64, rest: fmt::Arguments) -> io::Result<()> {
        let separator = std::mem::replace(&mut self.separator, ",");
        write!(self.writer, "{separator}\n{{\"ph\":\"{phase}\",\"name\":")?;
        serde_json::to_writer(&mut self.writer, name)?;
        write!(self.writer, r#","pid":{pid},{rest}}}"#)
    }

    fn label(&mut self, kind: &str, pid: u64, tid: u64, name: &str) -> io::Result<()> {
        let name = serde_json::to_string(name)?;
        self.event("M", kind, pid, format_args!(r#""tid":{tid},"args":{{"name":{name}}}"#))
    }

    fn introduce(&mut self, Audience { id, name, .. }: &Audience) -> io::Result<()> {
        if self.executors.insert(*id) { self.label("process_name", *id, 0, name) } else { Ok(()) }
    }

    /// Names the tracks of some streams, and forgets them.
    fn name_tracks(&mut self, pick: impl Fn(&Timeline) -> bool) -> io::Result<()> {
        let picked: Vec<_> = self.tracks.extract_if(.., |_, (_, stream)| pick(stream)).collect();
        self.prune_at = 2 * self.tracks.len() + 64;
        picked.into_iter().try_for_each(|(track, (pid, stream))| {
            let suffix = if track == stream.id { "" } else { " (caller)" };
            self.label("thread_name", pid, track, &(stream.name() + suffix))
        })
    }

    fn slice(&mut self, slice: &Slice, stream: &Arc<Timeline>, what: &What) -> io::Result<()> {
        let (&Slice { track, start, duration, .. }, pid) = (slice, slice.audience.id);
        if self.tracks.len() >= self.prune_at {
            self.name_tracks(Timeline::is_over)?;
        }
        self.tracks.entry(track).or_insert_with(|| (pid, stream.clone()));
        let (ts, dur) = (self.time(start), Micros(duration));
        let mut write = |category: &str, name: &str, args: fmt::Arguments| {
            let at = format_args!(r#""tid":{track},"ts":{ts},"dur":{dur}"#);
            self.event("X", name, pid, format_args!(r#""cat":"{category}",{at},"args":{{{args}}}"#))
        };
        match what {
            What::Kernel { name, grid, block } => {
                let (grid, block) = (grid.to_array(), block.to_array());
                write("kernel", name, format_args!(r#""grid":{grid:?},"block":{block:?}"#))?;
                self.count(name, duration);
                Ok(())
            }
            What::Memory { category, name, bytes } => {
                let bandwidth = *bytes as f64 / duration.as_nanos().max(1) as f64;
                write(category, name, format_args!(r#""bytes":{bytes},"GB/s":{bandwidth:.6}"#))
            }
            What::Callback(name) => write("callback", name, format_args!("")),
        }
    }

    fn count(&mut self, name: &str, time: Duration) {
        let first = || KernelTime { name: name.into(), min: time, ..KernelTime::default() };
        let sums = match self.kernels.get_mut(name) {
            Some(sums) => sums,
            None => self.kernels.entry(name.into()).or_insert_with(first),
        };
        sums.launches += 1;
        (sums.total, sums.min, sums.max) =
            (sums.total + time, sums.min.min(time), sums.max.max(time));
    }

    fn end(mut self, unfinished: u64, dropped: u64) -> io::Result<Vec<KernelTime>> {
        self.name_tracks(|_| true)?;
        let counts = format_args!(r#""unfinished":{unfinished},"dropped":{dropped}"#);
        writeln!(self.writer, "\n],\"otherData\":{{{counts}}}}}")?;
        self.writer.flush()?;
        let mut kernels: Vec<_> = self.kernels.into_values().collect();
        kernels.sort_by(|a, b| (b.total, &a.name).cmp(&(a.total, &b.name)));
        Ok(kernels)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Broken;

    impl Write for Broken {
        fn write(&mut self, _: &[u8]) -> io::Result<usize> {
            Err(io::Error::other("the disk is full"))
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }

    impl Drop for Broken {
        fn drop(&mut self) {
            panic!("cannot close");
        }
    }

    #[test]
    fn a_failed_writer_that_panics_when_dropped_does_not_unwind_the_collector() {
        let output = Output::new(Box::new(Broken), "the trace".into());
        // It is too long for the buffer, so it reaches the writer at once.
        let audience = Audience { id: 0, name: "x".repeat(1 << 17), outputs: Vec::new() };
        output.write(&audience, |_| Ok(()));
        assert!(output.close(0).unwrap_err().to_string().contains("the disk is full"));
    }
}
