//! Copies and fills: their checks, and their effect.

use std::ptr;

use super::graph::refuse_pageable;
use super::span::Span;
use super::stream::{Command, Work};
use super::{Driver, Handle};
use crate::error::{Code, Result, require};
use crate::vendor::MAX_PITCH;
use crate::{Rule, Vendor};

/// Where the caller says that one end of a copy is.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Side {
    Host,
    /// Memory that the stream's device can address.
    Device,
    /// This device's memory, in a peer copy.
    Peer(usize),
    /// The driver is to find out.
    Any,
}

/// One end of a copy.
#[derive(Clone, Copy)]
pub(crate) struct End {
    pub side: Side,
    pub address: usize,
    pub pitch: usize,
}

impl Side {
    /// The end of a 1-D copy.
    pub fn at(self, address: usize) -> End {
        End { side: self, address, pitch: usize::MAX }
    }
}

/// A checked copy or fill.
pub(super) struct Transfer {
    to: Span,
    from: Source,
}

enum Source {
    Memory(Span),
    /// The low `size` bytes of `value`, repeated.
    Pattern {
        value: u32,
        size: usize,
    },
}

impl Transfer {
    fn reads(&self, span: &Span) -> bool {
        matches!(&self.from, Source::Memory(from) if from.overlaps(span))
    }

    fn conflicts_with(&self, other: &Self) -> bool {
        self.to.overlaps(&other.to) || self.reads(&other.to) || other.reads(&self.to)
    }

    /// Whether a graph's node can be updated from this to `new`, which a 2-D one cannot.
    pub fn can_become(&self, new: &Self) -> bool {
        let is_alike = std::mem::discriminant(&self.from) == std::mem::discriminant(&new.from);
        is_alike && self.to.rows == 1 && new.to.rows == 1
    }

    /// # Safety
    /// Both spans must still be mapped.
    pub unsafe fn run(&self) {
        let Span { start, width, rows, .. } = self.to;
        match self.from {
            Source::Memory(from) => (0..rows).for_each(|row| {
                // SAFETY: the caller keeps the rows mapped.
                unsafe { ptr::copy(from.row(row) as *const u8, self.to.row(row) as _, width) }
            }),
            // SAFETY: the caller keeps the span mapped, and it holds at least one element. Each
            // step doubles what is filled, up to `width`.
            Source::Pattern { value, size } => unsafe {
                ptr::copy(value.to_le_bytes().as_ptr(), start as *mut u8, size);
                let mut filled = size;
                while filled < width {
                    let step = filled.min(width - filled);
                    ptr::copy(start as *const u8, (start + filled) as *mut u8, step);
                    filled += step;
                }
            },
        }
    }
}

impl Driver {
    pub fn copy(&mut self, stream: Handle, to: End, from: End, bytes: usize) -> Result {
        self.copy_rows(stream, to, from, bytes, 1)
    }

    pub fn copy_2d(
        &mut self,
        stream: Handle,
        to: End,
        from: End,
        width: usize,
        rows: usize,
    ) -> Result {
        let code = match self.vendor {
            Vendor::Cuda => Code::INVALID_VALUE,
            Vendor::Hip => Code::INVALID_PITCH,
        };
        let pitches = width..=MAX_PITCH as usize;
        require(pitches.contains(&to.pitch) && pitches.contains(&from.pitch), code)?;
        self.copy_rows(stream, to, from, width, rows)
    }

    fn copy_rows(
        &mut self,
        stream: Handle,
        to: End,
        from: End,
        width: usize,
        rows: usize,
    ) -> Result {
        let device = self.admit(stream)?;
        if width == 0 || rows == 0 {
            return Ok(());
        }
        let (command, is_pageable) = self.check_copy(device, to, from, width, rows)?;
        refuse_pageable(is_pageable && self.captures.contains_key(&stream))?;
        self.push_transfer(stream, command)?;
        if is_pageable {
            // A driver may finish a copy of pageable memory, and all before it, inside the call.
            self.wait(self.tail(stream)?, None, |_| false);
            return self.healthy(device);
        }
        Ok(())
    }

    /// Also says whether an end is pageable.
    pub(super) fn check_copy(
        &self,
        device: usize,
        to: End,
        from: End,
        width: usize,
        rows: usize,
    ) -> Result<(Command, bool)> {
        let (to, written) = self.locate(to, width, rows, device, "destination")?;
        let (from, read) = self.locate(from, width, rows, device, "source")?;
        if to.overlaps(&from) {
            return Err(
                Rule::Race.refuse(Code::INVALID_VALUE, "the source overlaps the destination")
            );
        }
        let work = Work::Transfer(Transfer { to, from: Source::Memory(from) });
        let uses = written.into_iter().chain(read).collect();
        Ok((Command { work, uses }, written.is_none() || read.is_none()))
    }

    /// Writes `count` elements of `size` bytes.
    pub fn fill(
        &mut self,
        stream: Handle,
        address: usize,
        value: u32,
        size: usize,
        count: usize,
    ) -> Result {
        let device = self.admit(stream)?;
        if count == 0 {
            return Ok(());
        }
        let command = self.check_fill(device, address, value, size, count)?;
        self.push_transfer(stream, command)
    }

    pub(super) fn check_fill(
        &self,
        device: usize,
        address: usize,
        value: u32,
        size: usize,
        count: usize,
    ) -> Result<Command> {
        if !address.is_multiple_of(size) {
            let message = format!("{address:#x} is not aligned to {size} bytes");
            return Err(Rule::BadAddress.refuse(Code::INVALID_VALUE, message));
        }
        let end = Side::Device.at(address);
        let (to, written) =
            self.locate(end, count.saturating_mul(size), 1, device, "destination")?;
        let transfer = Transfer { to, from: Source::Pattern { value, size } };
        Ok(Command { work: Work::Transfer(transfer), uses: written.into_iter().collect() })
    }

    /// Checks one end. Returns its span, and its region's owner unless it is pageable.
    fn locate(
        &self,
        end: End,
        width: usize,
        rows: usize,
        device: usize,
        what: &str,
    ) -> Result<(Span, Option<usize>)> {
        let End { side, address, pitch } = end;
        let refuse = |rule: Rule, problem: &str| {
            rule.refuse(Code::INVALID_VALUE, format!("the {what} {address:#x} {problem}"))
        };
        let span = Span::new(address, pitch, width, rows)
            .ok_or_else(|| refuse(Rule::OutOfBounds, "runs past the end of memory"))?;
        let Some(region) = self.region(address) else {
            self.require_foreign(address, what)?;
            return match side {
                _ if address == 0 => Err(refuse(Rule::BadAddress, "is null")),
                Side::Host | Side::Any => Ok((span, None)),
                _ => Err(refuse(Rule::BadAddress, "is not device memory")),
            };
        };
        match (side, region.kind.on_device()) {
            (Side::Host, true) => return Err(refuse(Rule::BadAddress, "is not host memory")),
            (Side::Device | Side::Peer(_), false) => {
                return Err(refuse(Rule::BadAddress, "is not device memory"));
            }
            (Side::Peer(named), _) if named != region.device => {
                return Err(refuse(Rule::WrongContext, &format!("is not on device {named}")));
            }
            (Side::Peer(_), _) => {}
            _ => self.require_reachable(region, device, what)?,
        }
        let needed = span.end() - region.start;
        if needed > region.len {
            let problem = format!("needs {needed} bytes of an allocation of {}", region.len);
            return Err(refuse(Rule::OutOfBounds, &problem));
        }
        Ok((span, Some(region.owner())))
    }

    /// Enqueues a transfer, and reports unfinished ones that it conflicts with but does not follow.
    fn push_transfer(&mut self, handle: Handle, command: Command) -> Result {
        let (Work::Transfer(transfer), None) = (&command.work, self.captures.get(&handle)) else {
            return self.push(handle, command);
        };
        let stream = self.stream(handle)?;
        for (&other_handle, other) in &self.streams {
            if other_handle == handle || self.healthy(other.device).is_err() {
                continue;
            }
            let ordered =
                stream.after.get(&other_handle).map_or(0, |n| n.saturating_sub(other.done));
            let mut unordered = other.queue.iter().skip(ordered as usize);
            if unordered.any(|c| matches!(&c.work, Work::Transfer(t) if t.conflicts_with(transfer)))
            {
                Rule::Race.report(format!(
                    "stream {handle:#x} does not wait for a conflicting copy or fill on stream {other_handle:#x}"
                ));
            }
        }
        self.push(handle, command)
    }
}
