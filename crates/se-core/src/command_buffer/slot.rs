//! What a submission binds, and the placeholders that stand for it while recording.

use std::any::TypeId;
use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use crate::backend::MemoryKind;
use crate::memory::view::Span;
use crate::track::usage::{Access, Usage};
use crate::{Buffer, Element, Space};

/// The slot of raw addresses. Its cell is always zero, so an offset in it is an address.
pub(super) const UNTRACKED: usize = 0;
/// The slot of all scratch memory.
pub(super) const SCRATCH: usize = 1;

/// A placeholder's address is its slot's number, then an offset of this many bits. The highest bit is
/// set, so that no pointer to real memory equals it.
const OFFSET_BITS: u32 = 41;
pub(super) const MAX_SLOTS: usize = 1 << (63 - OFFSET_BITS);
pub(super) const MAX_SLOT_BYTES: usize = 1 << (OFFSET_BITS - 1);

pub(super) fn placeholder_address(slot: usize, offset: usize) -> usize {
    1 << 63 | slot << OFFSET_BITS | offset
}

/// The slot and offset of a placeholder's address.
pub(super) fn locate(address: usize) -> (usize, usize) {
    ((address >> OFFSET_BITS) % MAX_SLOTS, address % (1 << OFFSET_BITS))
}

/// The element type of a slot or binding. Bytes match any type.
#[derive(Clone, Copy)]
pub(super) struct ElementType {
    id: TypeId,
    pub name: &'static str,
}

impl ElementType {
    #[inline]
    pub fn of<T: Element>() -> Self {
        Self { id: TypeId::of::<T>(), name: std::any::type_name::<T>() }
    }

    #[inline]
    pub fn matches(self, other: Self) -> bool {
        self.id == other.id || [self.id, other.id].contains(&TypeId::of::<u8>())
    }
}

/// A shared buffer of any type.
pub(super) trait Shared: Send + Sync {
    fn span(&self) -> Span<'_>;
}

impl<T: Element, S: Space> Shared for Buffer<T, S> {
    fn span(&self) -> Span<'_> {
        self.view().span
    }
}

pub(super) struct Slot {
    pub name: Arc<str>,
    /// `None` for a scalar.
    pub kind: Option<MemoryKind>,
    pub element: ElementType,
    pub bytes: usize,
    pub cell: usize,
    /// What is used when a submission binds nothing.
    pub default: Option<Arc<dyn Shared>>,
    /// What all the steps together do to it, and assume of its address.
    pub access: Access,
    pub alignment: usize,
}

impl Slot {
    pub fn new<T: Element>(name: &str, kind: Option<MemoryKind>, bytes: usize) -> Self {
        Self {
            name: name.into(),
            kind,
            element: ElementType::of::<T>(),
            bytes,
            cell: 0,
            default: None,
            access: Access::Keep,
            alignment: 1,
        }
    }

    pub fn cells(&self) -> usize {
        if self.kind.is_some() { 1 } else { self.bytes.div_ceil(8).max(1) }
    }
}

/// A scalar that each submission binds. Pass a reference to it where a kernel takes a `T`.
///
/// ```
/// use se_core::{Binding, Chunks, HostKernel};
///
/// # let executor = se_platform::by_name("host")?.executor(0)?;
/// # let stream = executor.stream()?;
/// let mark = HostKernel::<(usize, Chunks<u8>)>::new(&executor, "mark", |_, (at, mut y)| y[at] = 1)?;
/// let recorder = executor.recorder();
/// let (position, mut seen) = (recorder.scalar("position")?, recorder.slot("seen", 4)?);
/// recorder.run(&mark, 1, (&position, seen.chunks_mut(4)))?;
/// let step = recorder.finish()?;
///
/// let mut seen = stream.zeros::<u8>(4)?;
/// for position in [0usize, 2] {
///     stream.submit(&step, [Binding::scalar("position", position), Binding::write("seen", &mut seen)])?;
/// }
/// assert_eq!(stream.download(&seen)?, [1, 0, 1, 0]);
/// # Ok::<(), se_core::Error>(())
/// ```
pub struct ScalarSlot<T>(pub(crate) Box<ScalarPlaceholder>, pub(crate) PhantomData<T>);

pub(crate) struct ScalarPlaceholder {
    /// It tracks nothing, and says which recording this is of.
    pub usage: Usage,
    pub cell: usize,
    /// What a packing function sees while recording.
    pub zeros: Box<[u8]>,
}

impl<T> fmt::Debug for ScalarSlot<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ScalarSlot<{}>", std::any::type_name::<T>())
    }
}
