//! The memory that a launch must not change, and finding the first byte that it did.

use std::fmt;
use std::ops::Range;

use super::Given;
use super::guard::{BEFORE, behind};
use crate::memory::view::Span;
use crate::{DeviceAddress, Result, Stream, View};

/// How much is read back at a time.
const PIECE: usize = 1 << 20;

pub(super) struct Watches<'a> {
    given: &'a [Given],
    watches: Vec<Watch<'a>>,
}

struct Watch<'a> {
    arg: &'a Given,
    start: usize,
    before: Vec<u8>,
}

/// A byte that changed, in or near an argument.
pub(super) struct Fault<'a> {
    arg: &'a Given,
    address: usize,
}

impl Given {
    /// The argument itself if it is read-only, and what lies on each side of it.
    fn watched(&self) -> impl Iterator<Item = Range<usize>> {
        let Range { start, end } = self.range;
        let sides = self.guard.iter().flat_map(move |guard| {
            let (outer, inner) = (&guard.outer, &guard.inner);
            let first = start.saturating_sub(BEFORE).max(outer.start);
            let last = (end + behind(end - start)).min(outer.end);
            let near = if guard.is_exclusive() { start..end } else { inner.clone() };
            [first..near.start, near.end..last]
        });
        let itself = self.is_read_only.then_some(start..end);
        itself.into_iter().chain(sides).filter(|range| !range.is_empty())
    }
}

fn view(start: usize, bytes: usize) -> View<'static, u8> {
    View::from_span(Span::untracked(DeviceAddress::new(start, bytes)))
}

impl<'a> Watches<'a> {
    pub fn take(reader: &Stream, given: &'a [Given]) -> Result<Self> {
        let ranges = given.iter().flat_map(|arg| arg.watched().map(move |range| (arg, range)));
        let watches = ranges.map(|(arg, range)| {
            let before = reader.download(view(range.start, range.len()))?;
            Ok(Watch { arg, start: range.start, before })
        });
        Ok(Self { given, watches: watches.collect::<Result<_>>()? })
    }

    /// Several arguments can be near one change, which is then put down to the nearest.
    pub fn find_fault(&self, reader: &Stream) -> Result<Option<Fault<'a>>> {
        let mut faults = Vec::new();
        for watch in &self.watches {
            let address = self.first_change(reader, watch)?;
            faults.extend(address.map(|address| Fault { arg: watch.arg, address }));
        }
        Ok(faults.into_iter().min_by_key(Fault::distance))
    }

    fn first_change(&self, reader: &Stream, watch: &Watch<'_>) -> Result<Option<usize>> {
        let mut piece = vec![0; watch.before.len().min(PIECE)];
        for (before, start) in watch.before.chunks(PIECE).zip((watch.start..).step_by(PIECE)) {
            let after = &mut piece[..before.len()];
            reader.download_into(view(start, before.len()), after)?;
            let mut at = 0;
            while at < before.len() && before[at..] != after[at..] {
                at += before[at..].iter().zip(&after[at..]).take_while(|(a, b)| a == b).count();
                match self.excuse(watch.arg, start + at) {
                    Some(until) => at = until - start,
                    None => return Ok(Some(start + at)),
                }
            }
        }
        Ok(None)
    }

    /// If `address`, which is watched for `arg`, was free to change: the end of a run that was.
    fn excuse(&self, arg: &Given, address: usize) -> Option<usize> {
        let mut writable = self.given.iter().filter(|other| !other.is_read_only);
        if let Some(other) = writable.find(|other| other.range.contains(&address)) {
            return Some(other.range.end);
        }
        // Another thread may have come to share the buffer since the watch began.
        let guard = arg.guard.as_ref().filter(|guard| !guard.is_exclusive())?;
        (guard.inner.contains(&address) && !arg.range.contains(&address)).then_some(address + 1)
    }
}

impl Fault<'_> {
    fn distance(&self) -> usize {
        let Range { start, end } = self.arg.range;
        start.saturating_sub(self.address) + (self.address + 1).saturating_sub(end)
    }
}

impl fmt::Display for Fault<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Given { position, range, .. } = self.arg;
        let (offset, bytes) = (self.address.wrapping_sub(range.start).cast_signed(), range.len());
        let place = match offset {
            ..0 => "before the start of",
            _ if self.address >= range.end => "past the end of",
            _ => "into read-only",
        };
        write!(f, "wrote {place} argument {position} ({bytes} bytes), at byte offset {offset}")
    }
}
