//! The buffers and scalars of one submission, and checking them against the slots.

use std::fmt;
use std::ops::Range;

use super::slot::{ElementType, Slot};
use crate::backend::MemoryKind;
use crate::track::usage::{Access, Usage};
use crate::{
    Argument, CommandBuffer, Element, Executor, Result, ScalarSlot, Sink, Space, View, ViewMut,
    ensure, error,
};

/// Picks a slot. A `&str` and a `usize` convert into it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SlotKey<'a> {
    /// The name that it was declared with.
    Name(&'a str),
    /// How many slots were declared before it.
    Position(usize),
}

impl<'a> From<&'a str> for SlotKey<'a> {
    #[inline]
    fn from(name: &'a str) -> Self {
        Self::Name(name)
    }
}

impl From<usize> for SlotKey<'_> {
    #[inline]
    fn from(position: usize) -> Self {
        Self::Position(position)
    }
}

/// What one slot stands for in a [submission](Sink::submit). Its type is the slot's, unless either is
/// `u8`. Listing bindings in the order that their slots were declared saves looking names up.
///
/// ```
/// use se_core::Binding;
///
/// # let executor = se_platform::best()?.executor(0)?;
/// # let stream = executor.stream()?;
/// let recorder = executor.recorder();
/// recorder.fill(&mut recorder.slot::<f32>("ones", 8)?, 1.0)?;
/// let mut short = stream.zeros::<f32>(4)?;
/// let error = stream.submit(&recorder.finish()?, [Binding::write(0, &mut short)]).unwrap_err();
/// assert_eq!(error.to_string(), "slot `ones` needs 32 bytes, and is bound to 16");
/// # Ok::<(), se_core::Error>(())
/// ```
pub struct Binding<'a> {
    key: SlotKey<'a>,
    pub(super) value: Argument<'a>,
    /// `None` for a scalar.
    kind: Option<MemoryKind>,
    element: ElementType,
    /// Found by the last check.
    pub(super) slot: usize,
}

impl<'a> Binding<'a> {
    #[inline]
    fn new<T: Element>(key: SlotKey<'a>, value: Argument<'a>, kind: Option<MemoryKind>) -> Self {
        Self { key, value, kind, element: ElementType::of::<T>(), slot: 0 }
    }

    /// Binds memory to a slot that is only read.
    #[inline]
    pub fn read<T: Element, S: Space>(
        slot: impl Into<SlotKey<'a>>,
        view: impl Into<View<'a, T, S>>,
    ) -> Self {
        Self::new::<T>(slot.into(), Argument::reading(view.into().span), Some(S::KIND))
    }

    /// Binds memory to a slot that may be written.
    #[inline]
    pub fn write<T: Element, S: Space>(
        slot: impl Into<SlotKey<'a>>,
        view: impl Into<ViewMut<'a, T, S>>,
    ) -> Self {
        Self::new::<T>(slot.into(), Argument::writing(view.into().0.span), Some(S::KIND))
    }

    /// Binds a scalar of up to 24 bytes. A larger one goes by [`scalar_bytes`](Self::scalar_bytes).
    #[inline]
    pub fn scalar<T: Element>(slot: impl Into<SlotKey<'a>>, value: T) -> Self {
        Self::new::<T>(slot.into(), Argument::small(value), None)
    }

    /// Binds a scalar given as its bytes.
    #[inline]
    pub fn scalar_bytes(slot: impl Into<SlotKey<'a>>, value: &'a [u8]) -> Self {
        Self::new::<u8>(slot.into(), Argument::scalar(value), None)
    }

    /// Binds a nested command buffer's scalar to one of the recorder that it is submitted to.
    pub fn scalar_slot<T: Element>(slot: impl Into<SlotKey<'a>>, outer: &'a ScalarSlot<T>) -> Self {
        Self::new::<T>(slot.into(), Argument::placeholder(&outer.0), None)
    }

    /// Checks this against its slot, for a sink whose buffers carry the ID `owner`.
    #[inline]
    pub(super) fn check(&self, slot: &Slot, executor: &Executor, owner: u64) -> Result<()> {
        let Slot { name, bytes, element, kind, .. } = slot;
        executor.check_owner(
            owner,
            self.value.usage(),
            format_args!("what is bound to slot `{name}`"),
        )?;
        let describe = |kind| match kind {
            None => "a scalar",
            Some(MemoryKind::Device) => "device memory",
            Some(MemoryKind::Pinned) => "host memory",
        };
        let mismatch = |needs: &dyn fmt::Display, given: &dyn fmt::Display| {
            Err(error!(InvalidArgument, "slot `{name}` needs {needs}, and is bound to {given}"))
        };
        if self.kind != *kind {
            return mismatch(&describe(*kind), &describe(self.kind));
        }
        if !self.element.matches(*element) {
            return mismatch(&element.name, &self.element.name);
        }
        let span = self.value.span();
        let given = span.map_or_else(|| self.value.parameter_bytes(), |(span, _)| span.bytes);
        if given < *bytes || (span.is_none() && given != *bytes) {
            return mismatch(&format_args!("{bytes} bytes"), &given);
        }
        let Some((span, access)) = span else { return Ok(()) };
        ensure!(
            access.writes() || !slot.access.writes(),
            InvalidArgument,
            "slot `{name}` is written, and is bound only to be read"
        );
        slot.check_alignment(span.address)
    }

    /// How a submission uses it.
    #[inline]
    pub(super) fn used(&self, slot: &Slot) -> Option<(&'a Usage, Access)> {
        let (span, _) = self.value.span()?;
        let in_part = slot.access == Access::Overwrite && !(span.whole && span.bytes == slot.bytes);
        span.used(if in_part { Access::Write } else { slot.access })
    }
}

impl fmt::Debug for Binding<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Binding").field(&self.key).field(&self.value).finish()
    }
}

impl Slot {
    #[inline]
    pub(super) fn check_alignment(&self, address: usize) -> Result<()> {
        let (Self { name, alignment, .. }, offset) = (self, address & (self.alignment - 1));
        ensure!(
            offset == 0,
            InvalidArgument,
            "slot `{name}` must be aligned to {alignment} bytes, and its memory starts {offset} past that"
        );
        Ok(())
    }
}

/// Which slots a submission binds, in memory that the next one reuses.
#[derive(Default)]
pub(super) struct Census {
    pub is_bound: Vec<bool>,
    /// The memory of the slots that are only read, and of those that are written.
    read: Vec<(Range<usize>, usize)>,
    written: Vec<(Range<usize>, usize)>,
}

impl CommandBuffer {
    /// The number of a slot, which is likely the one declared at position `guess`.
    #[inline]
    pub(super) fn find(&self, key: SlotKey<'_>, guess: usize) -> Result<usize> {
        match key {
            SlotKey::Position(position) => self.declared.get(position).copied().ok_or_else(|| {
                error!(
                    InvalidArgument,
                    "there are {} slots, and none at position {position}",
                    self.declared.len()
                )
            }),
            SlotKey::Name(name) => {
                let guess =
                    self.declared.get(guess).filter(|&&slot| *self.slots[slot].name == *name);
                let found = guess.or_else(|| self.names.get(name)).copied();
                found.ok_or_else(|| error!(InvalidArgument, "there is no slot `{name}`"))
            }
        }
    }

    /// Finds the slot of each binding, and checks that together they make a valid submission to `sink`.
    #[inline]
    pub(super) fn check_bindings(
        &self,
        sink: &Sink,
        bindings: &mut [Binding<'_>],
        census: &mut Census,
    ) -> Result<()> {
        sink.executor().check_owns(Some(self.program.scratch.usage()), "the command buffer")?;
        census.is_bound.clear();
        census.is_bound.resize(self.slots.len(), false);
        for (position, binding) in bindings.iter_mut().enumerate() {
            binding.slot = self.find(binding.key, position)?;
            let slot = &self.slots[binding.slot];
            binding.check(slot, sink.executor(), sink.owner)?;
            let again = std::mem::replace(&mut census.is_bound[binding.slot], true);
            ensure!(!again, InvalidArgument, "slot `{}` is bound twice", slot.name);
        }
        if bindings.len() < self.declared.len() {
            for &index in &self.declared {
                let Slot { name, default, .. } = &self.slots[index];
                ensure!(
                    census.is_bound[index] || default.is_some(),
                    InvalidArgument,
                    "slot `{name}` is not bound"
                );
            }
        }
        self.check_overlaps(bindings, census)
    }

    /// Borrows rule these out, but `assume_mut` and byte views of an arena do not.
    fn check_overlaps(&self, bindings: &[Binding<'_>], census: &mut Census) -> Result<()> {
        let Census { is_bound, read, written } = census;
        read.clear();
        written.clear();
        let mut note = |start: usize, slot: usize| {
            let Slot { access, bytes, .. } = self.slots[slot];
            if access != Access::Keep {
                let list = if access.writes() { &mut *written } else { &mut *read };
                list.push((start..start + bytes, slot));
            }
        };
        for binding in bindings {
            if let Some(range) = binding.value.address() {
                note(range.start, binding.slot);
            }
        }
        for &slot in self.preset.iter().filter(|&&slot| !is_bound[slot]) {
            note(self.table[self.slots[slot].cell] as usize, slot);
        }
        written.sort_unstable_by_key(|(range, _)| range.start);
        // If written ranges overlap at all, some range overlaps the last other one that starts before its end.
        for &(ref range, slot) in read.iter().chain(&*written) {
            let before_end =
                &written[..written.partition_point(|(other, _)| other.start < range.end)];
            let nearest = before_end.iter().rev().find(|(_, other)| *other != slot);
            if let Some((_, other)) = nearest.filter(|(other, _)| other.end > range.start) {
                let [first, second] = [slot, *other].map(|slot| &self.slots[slot].name);
                return Err(error!(
                    InvalidArgument,
                    "slots `{first}` and `{second}` are bound to the same memory, and `{second}` is written"
                ));
            }
        }
        Ok(())
    }
}
