//! Values in device memory.

use std::fmt;
use std::sync::Arc;

use se_core::{Buffer, Element, Executor, Result, Stream, View, ViewMut, ensure, error};

use crate::placement::{Placement, Slot};
use crate::{ArrayShape, ElementType, Shape, TransferManager};

/// An array, a token or a tuple in device memory. A tuple is a table of its children's addresses.
///
/// Its arrays are numbered depth first, as in [`Shape::arrays`], and each is aligned as a buffer is.
/// Those of a tuple that was uploaded or received share one buffer, which streams track as a whole;
/// [`into_arrays`](Self::into_arrays) parts them.
///
/// Where a call gives or takes an array as `T`s, `T` is its [element's type](crate::NativeType), an
/// unsigned integer for its bits, or a struct of your own. Another element's type is refused.
///
/// ```
/// use se_transfer::ShapedBuffer;
///
/// let stream = se_platform::best()?.executor(0)?.stream()?;
/// let weights = ShapedBuffer::from_buffer("f32[2]".parse()?, stream.upload(&[0.5f32, 2.0])?)?;
/// let step = ShapedBuffer::zeros(&stream, &"s32[]".parse()?)?;
/// let mut state = ShapedBuffer::tuple(&stream, [weights, step])?;
/// stream.fill(state.array_mut(1)?, 7)?;
/// assert_eq!(state.shape().to_string(), "(f32[2], s32[])");
/// assert_eq!(stream.download(state.array::<i32>(1)?)?, [7]);
/// # Ok::<(), se_core::Error>(())
/// ```
pub struct ShapedBuffer {
    pub(crate) placement: Arc<Placement>,
    /// Never empty.
    pub(crate) blocks: Vec<Buffer<u8>>,
}

impl ShapedBuffer {
    /// Allocates a value of `shape`, and enqueues zeroing its arrays and writing its tables.
    /// Dynamic sizes are zero too.
    pub fn zeros(stream: &Stream, shape: &Shape) -> Result<Self> {
        let executor = stream.executor();
        let placement = TransferManager::of(executor)?.place(executor, shape)?;
        let mut buffer = Self { blocks: vec![stream.zeros(placement.size())?], placement };
        buffer.write_tables(stream)?;
        Ok(buffer)
    }

    /// The array that `buffer` holds, which must have exactly the bytes that `shape` takes.
    pub fn from_buffer<T: Element>(shape: ArrayShape, buffer: Buffer<T>) -> Result<Self> {
        check_type::<T>(&shape)?;
        let manager = TransferManager::of(buffer.executor())?;
        let placement = Placement::separate(manager, &shape.into(), [buffer.size_in_bytes()])?;
        Ok(Self { placement: placement.into(), blocks: vec![buffer.into_bytes()] })
    }

    /// A tuple of values that stay where they are. Writing its table is enqueued on `stream`.
    pub fn tuple(stream: &Stream, children: impl IntoIterator<Item = Self>) -> Result<Self> {
        let (executor, children) = (stream.executor(), Vec::from_iter(children));
        if let Some(index) = children.iter().position(|child| child.executor() != executor) {
            return Err(error!(
                InvalidArgument,
                "child {index} belongs to another executor than this one ({executor})"
            ));
        }
        let parts: Vec<_> = children.iter().map(|child| &*child.placement).collect();
        let placement = Placement::tuple(TransferManager::of(executor)?, &parts)?;
        let mut blocks = vec![stream.zeros(placement.sizes[0])?];
        blocks.extend(children.into_iter().flat_map(|child| child.blocks));
        let mut tuple = Self { placement: placement.into(), blocks };
        tuple.write_tables(stream)?;
        Ok(tuple)
    }

    /// Writes the addresses in the first block, one upload for each run of adjacent ones.
    fn write_tables(&mut self, stream: &Stream) -> Result<()> {
        let entries = self.placement.entries_in(0);
        for run in entries.chunk_by(|a, b| a.at.1 + size_of::<u64>() == b.at.1) {
            let address = |(block, offset): (usize, _)| self.blocks[block].address().start + offset;
            let table: Vec<usize> = run.iter().map(|entry| address(entry.child)).collect();
            let (table, start) = (bytemuck::cast_slice(&table), run[0].at.1);
            stream.upload_into(table, self.blocks[0].slice_mut(start..start + table.len())?)?;
        }
        Ok(())
    }

    /// Its shape, with the layout that each array has on the device.
    #[inline]
    pub fn shape(&self) -> &Shape {
        &self.placement.shape
    }

    /// The executor that it belongs to.
    pub fn executor(&self) -> &Executor {
        self.blocks[0].executor()
    }

    /// The value's own bytes: an array's elements, or a tuple's table. Work that follows the table
    /// must also be tracked as using the [`arrays`](Self::arrays).
    pub fn root(&self) -> View<'_, u8> {
        let size = self.placement.manager.byte_size(self.shape());
        self.blocks[0].slice(..size).expect("the first block starts with the root")
    }

    /// The bytes of array `index`, as `T`s to read.
    #[inline]
    pub fn array<T: Element>(&self, index: usize) -> Result<View<'_, T>> {
        let slot = slot::<T>(&self.placement, index)?;
        self.blocks[slot.block].slice(slot.bytes.clone())?.cast()
    }

    /// The bytes of array `index`, as `T`s to write.
    pub fn array_mut<T: Element>(&mut self, index: usize) -> Result<ViewMut<'_, T>> {
        let slot = slot::<T>(&self.placement, index)?;
        self.blocks[slot.block].slice_mut(slot.bytes.clone())?.cast()
    }

    /// The bytes of every array, to read.
    pub fn arrays(&self) -> Vec<View<'_, u8>> {
        self.placement.views(&self.block_views()).expect("the arrays lie within their blocks")
    }

    /// The bytes of every array, to write.
    pub fn arrays_mut(&mut self) -> Vec<ViewMut<'_, u8>> {
        let blocks = self.blocks.iter_mut().map(Buffer::view_mut).collect();
        self.placement.views_mut(blocks).expect("the arrays lie apart within their blocks")
    }

    /// Every array as a buffer that streams use independently. Nothing is copied.
    pub fn into_arrays(self) -> Vec<Buffer<u8>> {
        const IN_ORDER: &str = "the arrays lie in order within their blocks";
        let mut arrays = Vec::with_capacity(self.placement.arrays.len());
        for (index, mut block) in self.blocks.into_iter().enumerate().rev() {
            match &self.placement.arrays[self.placement.arrays_in(index)] {
                [only] if only.bytes.len() == block.len() => arrays.push(block),
                slots => arrays.extend(slots.iter().rev().map(|slot| {
                    drop(block.split_off(slot.bytes.end).expect(IN_ORDER));
                    block.split_off(slot.bytes.start).expect(IN_ORDER)
                })),
            }
        }
        arrays.reverse();
        arrays
    }

    pub(crate) fn block_views(&self) -> Vec<View<'_, u8>> {
        self.blocks.iter().map(Buffer::view).collect()
    }
}

/// A shape that is laid out once, for allocating many values of it cheaply, such as a program's results.
///
/// ```
/// let stream = se_platform::best()?.executor(0)?.stream()?;
/// let blueprint = se_transfer::Blueprint::new(stream.executor(), &"f32[3]".parse()?)?;
/// // SAFETY: the fill writes all of it.
/// let mut ones = unsafe { blueprint.uninit(&stream)? };
/// stream.fill(ones.array_mut(0)?, 1f32)?;
/// assert_eq!(stream.download(ones.array::<f32>(0)?)?, [1.0; 3]);
/// # Ok::<(), se_core::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Blueprint {
    placement: Arc<Placement>,
    executor: Executor,
}

impl Blueprint {
    /// Lays `shape` out for one executor.
    pub fn new(executor: &Executor, shape: &Shape) -> Result<Self> {
        let placement = TransferManager::of(executor)?.place(executor, shape)?;
        Ok(Self { placement, executor: executor.clone() })
    }

    /// Allocates a value, and enqueues writing its tables.
    ///
    /// # Safety
    ///
    /// As for [`Sink::uninit`](se_core::Sink::uninit): each array is written before it is read.
    #[inline]
    pub unsafe fn uninit(&self, stream: &Stream) -> Result<ShapedBuffer> {
        let Self { placement, executor } = self;
        ensure!(
            executor == stream.executor(),
            InvalidArgument,
            "the blueprint belongs to another executor than this one ({})",
            stream.executor()
        );
        let size = placement.size();
        let block = match placement.shape {
            // SAFETY: the caller's promise.
            Shape::Array(_) => unsafe { stream.uninit(size)? },
            // A tuple has padding that the caller cannot write.
            _ => stream.zeros(size)?,
        };
        let mut buffer = ShapedBuffer { placement: placement.clone(), blocks: vec![block] };
        buffer.write_tables(stream)?;
        Ok(buffer)
    }
}

fn slot<T: Element>(placement: &Placement, index: usize) -> Result<&Slot> {
    let count = placement.arrays.len();
    ensure!(index < count, InvalidArgument, "there is no array {index}: the value has {count}");
    let slot = &placement.arrays[index];
    check_type::<T>(&slot.shape).map(|()| slot)
}

/// Without this, `fill(array_mut(0)?, 1.0)` would write an `f64` over each pair of `f32`s.
fn check_type<T: Element>(shape: &ArrayShape) -> Result<()> {
    use ElementType::{U8, U16, U32, U64};
    match ElementType::held_as::<T>() {
        None | Some(U8 | U16 | U32 | U64) => {}
        Some(given) => {
            ensure!(given == shape.element(), InvalidArgument, "{shape} does not hold {given}");
        }
    }
    Ok(())
}

impl fmt::Debug for ShapedBuffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ShapedBuffer({} on {})", self.shape(), self.executor())
    }
}
