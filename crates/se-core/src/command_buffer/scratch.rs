//! Laying out a command buffer's own memory while it is recorded.
//!
//! A range whose placeholder is dropped is used again, but only in the body that it was made in or
//! after that has ended: a loop's next round still needs what was made outside it.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use super::slot::MAX_SLOT_BYTES;
use crate::{Result, ensure};

pub(super) struct Scratch {
    pub bytes: usize,
    alignment: usize,
    /// The bodies being recorded, outermost first. It is never empty.
    scopes: Vec<Scope>,
    serial: u64,
}

#[derive(Default)]
struct Scope {
    id: u64,
    /// Sizes and offsets.
    free: BTreeSet<(usize, usize)>,
    /// Offsets and sizes of the placeholders that were made here as zeros, and are still alive.
    zeroed: BTreeMap<usize, usize>,
}

impl Scratch {
    pub fn new(alignment: usize) -> Self {
        Self { bytes: 0, alignment, scopes: vec![Scope::default()], serial: 0 }
    }

    /// A range of at least `bytes`, and the body that it is made in.
    pub fn take(&mut self, bytes: usize, alignment: usize) -> Result<(Range<usize>, u64)> {
        let innermost = self.scopes.len() - 1;
        let Scope { id, free, .. } = &mut self.scopes[innermost];
        let size = bytes.next_multiple_of(self.alignment);
        let fit = free.range((size, 0)..).next().copied();
        if let Some((size, offset)) =
            fit.filter(|&(found, offset)| found / 2 <= size && offset.is_multiple_of(alignment))
        {
            free.remove(&(size, offset));
            return Ok((offset..offset + size, *id));
        }
        let start = self.bytes.next_multiple_of(alignment);
        ensure!(
            size <= MAX_SLOT_BYTES - start,
            OutOfMemory,
            "{bytes} more bytes of scratch memory would pass the limit of {MAX_SLOT_BYTES}"
        );
        self.bytes = start + size;
        Ok((start..self.bytes, *id))
    }

    /// Notes that a range just taken, which is not empty, is to start as zeros.
    pub fn note_zeroed(&mut self, offset: usize, bytes: usize) {
        if let [_, .., innermost] = &mut self.scopes[..] {
            innermost.zeroed.insert(offset, bytes);
        }
    }

    pub fn give_back(&mut self, range: Range<usize>, scope: u64) {
        if let Some(scope) = self.scopes.iter_mut().find(|open| open.id == scope) {
            scope.free.insert((range.len(), range.start));
            // In checked mode the zeros start after a guard zone.
            scope.zeroed.extract_if(range, |_, _| true).for_each(drop);
        }
    }

    /// How many bodies are open.
    pub fn depth(&self) -> usize {
        self.scopes.len() - 1
    }

    pub fn enter_body(&mut self) {
        self.serial += 1;
        self.scopes.push(Scope { id: self.serial, ..Scope::default() });
    }

    /// Gives the zeros that outlive the body, by offset and size.
    pub fn leave_body(&mut self) -> BTreeMap<usize, usize> {
        let [.., outer, inner] = &mut self.scopes[..] else { return BTreeMap::new() };
        outer.free.extend(std::mem::take(&mut inner.free));
        self.scopes.pop().unwrap_or_default().zeroed
    }
}
