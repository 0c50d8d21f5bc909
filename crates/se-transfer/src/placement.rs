//! Where the arrays and tables of a value lie in its blocks of device memory.
//!
//! A value that the runtime allocates is one block, however many arrays it has, so that it takes one
//! allocation and one copy. One that the user puts together has the blocks of its parts.

use std::ops::Range;

use se_core::{Result, View, ViewMut, ensure, error};

use crate::shape::ADDRESS_SIZE;
use crate::{ArrayShape, Shape, TransferManager};

#[derive(Debug)]
pub(crate) struct Placement {
    pub manager: TransferManager,
    pub shape: Shape,
    /// The bytes of each block. The first starts with the root.
    pub sizes: Vec<usize>,
    /// Depth first, which is also by block and offset.
    pub arrays: Vec<Slot>,
    /// By block.
    pub entries: Vec<Entry>,
}

#[derive(Clone, Debug)]
pub(crate) struct Slot {
    pub shape: ArrayShape,
    pub block: usize,
    pub bytes: Range<usize>,
}

/// A block, and an offset in it.
pub(crate) type Position = (usize, usize);

/// One address in a tuple's table. A token's is null, and has no entry.
#[derive(Debug)]
pub(crate) struct Entry {
    pub at: Position,
    pub child: Position,
}

impl Placement {
    fn empty(manager: TransferManager, shape: Shape, sizes: Vec<usize>) -> Self {
        Self { manager, shape, sizes, arrays: Vec::new(), entries: Vec::new() }
    }

    /// One block, with every array and table at a multiple of `alignment`.
    pub fn packed(manager: TransferManager, shape: &Shape, alignment: usize) -> Result<Self> {
        let mut placement = Self::empty(manager, shape.clone(), vec![0]);
        placement.append(shape, alignment).ok_or_else(|| {
            error!(OutOfMemory, "the size of {shape} overflows once its arrays are aligned")
        })?;
        Ok(placement)
    }

    /// Places `shape` at the end of the block, and gives its offset.
    fn append(&mut self, shape: &Shape, alignment: usize) -> Option<usize> {
        let start = self.sizes[0].checked_next_multiple_of(alignment)?;
        self.sizes[0] = start.checked_add(self.manager.byte_size(shape))?;
        match shape {
            Shape::Array(array) => {
                let bytes = start..self.sizes[0];
                self.arrays.push(Slot { shape: array.clone(), block: 0, bytes });
            }
            Shape::Tuple(children) => {
                for (index, child) in children.iter().enumerate() {
                    if !matches!(child, Shape::Token) {
                        let child = (0, self.append(child, alignment)?);
                        self.entries.push(Entry { at: (0, start + index * ADDRESS_SIZE), child });
                    }
                }
            }
            Shape::Token => {}
        }
        Some(start)
    }

    /// A block for each array, whose sizes must be `sizes`, and no tables.
    pub fn separate(
        manager: TransferManager,
        shape: &Shape,
        sizes: impl IntoIterator<Item = usize>,
    ) -> Result<Self> {
        let mut placement = Self::empty(manager, shape.clone(), sizes.into_iter().collect());
        let (arrays, given) = (shape.arrays().count(), placement.sizes.len());
        ensure!(arrays == given, InvalidArgument, "{shape} has {arrays} arrays, not {given}");
        for (block, (array, &given)) in shape.arrays().zip(&placement.sizes).enumerate() {
            let size = manager.array_size(array);
            ensure!(
                size == given,
                InvalidArgument,
                "array {block}, {array}, takes {size} bytes, but {given} were given"
            );
            placement.arrays.push(Slot { shape: array.clone(), block, bytes: 0..size });
        }
        Ok(placement)
    }

    /// A block for the table, and then the blocks of each child.
    pub fn tuple(manager: TransferManager, children: &[&Self]) -> Result<Self> {
        let shape = Shape::tuple(children.iter().map(|child| child.shape.clone()))?;
        let mut tuple = Self::empty(manager, shape, vec![children.len() * ADDRESS_SIZE]);
        for (index, child) in children.iter().enumerate() {
            let first = tuple.sizes.len();
            let moved = |(block, offset): Position| (first + block, offset);
            tuple.sizes.extend(&child.sizes);
            let arrays = child.arrays.iter();
            tuple
                .arrays
                .extend(arrays.map(|slot| Slot { block: first + slot.block, ..slot.clone() }));
            let entries = child.entries.iter();
            tuple.entries.extend(entries.map(|e| Entry { at: moved(e.at), child: moved(e.child) }));
            if !matches!(child.shape, Shape::Token) {
                tuple.entries.push(Entry { at: (0, index * ADDRESS_SIZE), child: (first, 0) });
            }
        }
        tuple.entries.sort_by_key(|entry| entry.at);
        Ok(tuple)
    }

    /// The bytes of all blocks.
    pub fn size(&self) -> usize {
        self.sizes.iter().sum()
    }

    /// The numbers of the arrays in `block`.
    pub fn arrays_in(&self, block: usize) -> Range<usize> {
        let before = |block| self.arrays.partition_point(|slot| slot.block < block);
        before(block)..before(block + 1)
    }

    pub fn entries_in(&self, block: usize) -> &[Entry] {
        let before = |block| self.entries.partition_point(|entry| entry.at.0 < block);
        &self.entries[before(block)..before(block + 1)]
    }

    /// A view of each array, given one of each block.
    pub fn views<'a>(&self, blocks: &[View<'a, u8>]) -> Result<Vec<View<'a, u8>>> {
        self.arrays.iter().map(|slot| blocks[slot.block].slice(slot.bytes.clone())).collect()
    }

    pub fn views_mut<'a>(&self, blocks: Vec<ViewMut<'a, u8>>) -> Result<Vec<ViewMut<'a, u8>>> {
        let mut views = Vec::with_capacity(self.arrays.len());
        for (block, view) in blocks.into_iter().enumerate() {
            let ranges = self.arrays[self.arrays_in(block)].iter().map(|slot| slot.bytes.clone());
            views.extend(view.disjoint(&ranges.collect::<Vec<_>>())?);
        }
        Ok(views)
    }
}
