//! Dividing a Rust kernel's outputs among its groups, so that no two groups share an element.

use std::marker::PhantomData;
use std::ops::{Deref, DerefMut, Index, IndexMut, Range};

use super::KernelArg;
use super::kernel::{HostParam, elements};
use crate::kernel::signature::sealed;
use crate::{Arg, Argument, Buffer, Dim3, Element, Param, Result, ViewMut, ensure};

/// The group that a Rust kernel is being called for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Group {
    /// Its coordinates.
    pub id: Dim3,
    /// The number of groups along each axis.
    pub grid: Dim3,
    /// Its place among all groups, where x varies fastest.
    pub index: usize,
}

/// An output of which each group gets a run of elements, as a [`Chunk`]. It takes
/// [`chunks_mut`](ViewMut::chunks_mut).
#[derive(Debug)]
pub struct Chunks<T>(PhantomData<T>);

/// A row-major matrix of which each group gets some whole rows, as a [`Tile`]. It takes
/// [`rows_mut`](ViewMut::rows_mut).
#[derive(Debug)]
pub struct Rows<T>(PhantomData<T>);

/// A row-major matrix of which each group gets a rectangle, as a [`Tile`]. It takes
/// [`tiles_mut`](ViewMut::tiles_mut).
#[derive(Debug)]
pub struct Tiles<T>(PhantomData<T>);

/// A matrix's rows and columns, then a part's.
#[doc(hidden)]
pub type Division = [usize; 4];

/// An output with the way to divide it, to pass for the parameter `P`. A launch checks it.
#[derive(Debug)]
pub struct Divided<'a, T, P> {
    view: ViewMut<'a, T>,
    division: Division,
    param: PhantomData<P>,
}

impl<'a, T: Element> ViewMut<'a, T> {
    fn divided<P>(self, division: Division) -> Divided<'a, T, P> {
        Divided { view: self, division, param: PhantomData }
    }

    /// Gives group `i` the `len` elements from `i * len`. The last chunk may be shorter. The grid needs
    /// a group for each chunk; any further groups get empty ones.
    #[inline]
    pub fn chunks_mut(self, len: usize) -> Divided<'a, T, Chunks<T>> {
        let all = self.len();
        self.divided([all, 1, len, 1])
    }

    /// Takes this as rows of `columns` elements, and gives group `i` the `rows` rows from `i * rows`.
    /// The last group may get fewer.
    #[inline]
    pub fn rows_mut(self, columns: usize, rows: usize) -> Divided<'a, T, Rows<T>> {
        let all = self.len().checked_div(columns).unwrap_or(0);
        self.divided([all, columns, rows, columns.max(1)])
    }

    /// Takes this as rows of `columns` elements, cut into tiles of `[rows, columns]` that are smaller
    /// at the edges. A group's x picks its tile across, and its y (continued by z) its tile down.
    #[inline]
    pub fn tiles_mut(self, columns: usize, tile: [usize; 2]) -> Divided<'a, T, Tiles<T>> {
        let all = self.len().checked_div(columns).unwrap_or(0);
        self.divided([all, columns, tile[0], tile[1]])
    }
}

impl<T: Element> Buffer<T> {
    /// See [`ViewMut::chunks_mut`].
    #[inline]
    pub fn chunks_mut(&mut self, len: usize) -> Divided<'_, T, Chunks<T>> {
        self.view_mut().chunks_mut(len)
    }

    /// See [`ViewMut::rows_mut`].
    #[inline]
    pub fn rows_mut(&mut self, columns: usize, rows: usize) -> Divided<'_, T, Rows<T>> {
        self.view_mut().rows_mut(columns, rows)
    }

    /// See [`ViewMut::tiles_mut`].
    #[inline]
    pub fn tiles_mut(&mut self, columns: usize, tile: [usize; 2]) -> Divided<'_, T, Tiles<T>> {
        self.view_mut().tiles_mut(columns, tile)
    }
}

/// A number of groups and, for a refusal, what they divide and where the grid has them.
type Axis = (usize, &'static str, &'static str);

/// Every group takes its own run of `what`.
#[inline]
fn in_order(grid: Dim3, what: &'static str) -> [Axis; 2] {
    [(grid.count().unwrap_or(usize::MAX), what, ""), (1, "columns", "")]
}

impl<T: Element, P> Divided<'_, T, P> {
    /// Checks that the groups down and across cover the whole output.
    #[inline]
    fn checked(&self, [down, across]: [Axis; 2]) -> Result<Option<Division>> {
        let ([rows, columns, part_rows, part_columns], len) = (self.division, self.view.len());
        ensure!(
            rows * columns == len,
            InvalidArgument,
            "{len} elements are not whole rows of {columns}"
        );
        ensure!(
            len == 0 || (part_rows > 0 && part_columns > 0),
            InvalidArgument,
            "its parts have a size of 0"
        );
        for (all, part, (groups, what, along)) in
            [(rows, part_rows, down), (columns, part_columns, across)]
        {
            ensure!(
                len == 0 || groups.saturating_mul(part) >= all,
                InvalidArgument,
                "{all} {what} in parts of {part} need {} groups, and the grid has {groups}{along}",
                all.div_ceil(part)
            );
        }
        Ok(Some(self.division))
    }
}

/// Part `index` of `0..all` in parts of `size`; empty beyond the last.
#[inline(always)]
fn part(all: usize, size: usize, index: usize) -> Range<usize> {
    let start = index.saturating_mul(size).min(all);
    start..start + size.min(all - start)
}

macro_rules! output {
    ($P:ident, $Value:ident, |$grid:ident| $groups:expr, |$group:ident| $position:expr) => {
        impl<T: Element> sealed::Param for $P<T> {}

        impl<T: Element> Param for $P<T> {
            type Held<'a> = Divided<'a, T, Self>;

            #[inline]
            fn argument<'a>(held: &'a Self::Held<'_>) -> Argument<'a> {
                Argument::writing(held.view.0.span)
            }
        }

        impl<'a, T: Element> Arg<'a, $P<T>> for Divided<'a, T, $P<T>> {
            #[inline]
            fn hold(self) -> Self {
                self
            }
        }

        impl<T: Element> HostParam for $P<T> {
            type Value<'a> = $Value<'a, T>;
            const DIVIDED: bool = true;

            #[inline]
            fn division(held: &Self::Held<'_>, $grid: Dim3) -> Result<Option<Division>> {
                held.checked($groups)
            }

            #[inline(always)]
            unsafe fn bind<'a>(
                arg: KernelArg,
                division: Division,
                $group: &Group,
            ) -> $Value<'a, T> {
                // SAFETY: the caller's promise; no two groups have the same position.
                unsafe { $Value::new(elements(arg), division, $position) }
            }
        }
    };
}

output!(Chunks, Chunk, |grid| in_order(grid, "elements"), |group| [group.index, 0]);
output!(Rows, Tile, |grid| in_order(grid, "rows"), |group| [group.index, 0]);
output!(
    Tiles,
    Tile,
    |grid| [
        (grid.y.saturating_mul(grid.z), "rows", " along y and z"),
        (grid.x, "columns", " along x")
    ],
    |group| [group.id.y + group.id.z * group.grid.y, group.id.x]
);

/// One group's run of an output. It dereferences to a slice.
#[derive(Debug)]
pub struct Chunk<'a, T> {
    elements: &'a mut [T],
    start: usize,
}

impl<T> Chunk<'_, T> {
    /// # Safety
    ///
    /// `all` is the output that `division` describes, and nothing else uses this part of it.
    #[inline(always)]
    unsafe fn new(all: *mut [T], [len, _, size, _]: Division, [index, _]: [usize; 2]) -> Self {
        let Range { start, end } = part(len, size, index);
        // SAFETY: the range is within the output, and ours alone.
        let elements =
            unsafe { std::slice::from_raw_parts_mut(all.cast::<T>().add(start), end - start) };
        Self { elements, start }
    }

    /// Where it lies in the whole output, and so in inputs of the same length.
    #[inline]
    pub fn range(&self) -> Range<usize> {
        self.start..self.start + self.elements.len()
    }
}

impl<T> Deref for Chunk<'_, T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        self.elements
    }
}

impl<T> DerefMut for Chunk<'_, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [T] {
        self.elements
    }
}

/// One group's rectangle of a row-major output. `tile[r]` is its own row `r`, counted from 0.
///
/// ```
/// use se_core::{HostKernel, In, Tiles};
///
/// # let executor = se_platform::by_name("host")?.executor(0)?;
/// # let stream = executor.stream()?;
/// type Transpose = HostKernel<(usize, In<i32>, Tiles<i32>)>;
/// let transpose = Transpose::new(&executor, "transpose", |_, (width, x, mut y)| {
///     let columns = y.columns();
///     for (row, out) in y.rows().zip(y.iter_mut()) {
///         for (column, out) in columns.clone().zip(out) {
///             *out = x[column * width + row];
///         }
///     }
/// })?;
/// let (x, mut y) = (stream.upload(&[1, 2, 3, 4, 5, 6])?, stream.zeros(6)?);
/// stream.run(&transpose, [1, 2], (3, &x, y.tiles_mut(2, [2, 2])))?;
/// assert_eq!(stream.download(&y)?, [1, 4, 2, 5, 3, 6]);
/// # Ok::<(), se_core::Error>(())
/// ```
#[derive(Debug)]
pub struct Tile<'a, T> {
    matrix: *mut T,
    pitch: usize,
    rows: Range<usize>,
    columns: Range<usize>,
    borrow: PhantomData<&'a mut [T]>,
}

// SAFETY: a tile is a set of `&mut [T]`.
unsafe impl<T: Send> Send for Tile<'_, T> {}
// SAFETY: likewise.
unsafe impl<T: Sync> Sync for Tile<'_, T> {}

impl<T> Tile<'_, T> {
    /// # Safety
    ///
    /// `all` is the output that `division` describes, and nothing else uses this part of it.
    #[inline(always)]
    unsafe fn new(
        all: *mut [T],
        [rows, pitch, down, across]: Division,
        [y, x]: [usize; 2],
    ) -> Self {
        let (rows, columns) = (part(rows, down, y), part(pitch, across, x));
        Self { matrix: all.cast(), pitch, rows, columns, borrow: PhantomData }
    }

    /// The rows of the whole output that it covers.
    #[inline]
    pub fn rows(&self) -> Range<usize> {
        self.rows.clone()
    }

    /// The columns of the whole output that it covers.
    #[inline]
    pub fn columns(&self) -> Range<usize> {
        self.columns.clone()
    }

    /// Its rows in turn.
    #[inline]
    pub fn iter_mut(&mut self) -> impl ExactSizeIterator<Item = &mut [T]> {
        // SAFETY: the rows are ours and distinct, and `self` is borrowed for as long as any is.
        (0..self.rows.len()).map(|row| unsafe { &mut *self.row(row) })
    }

    #[inline]
    #[track_caller]
    fn row(&self, row: usize) -> *mut [T] {
        assert!(row < self.rows.len(), "row {row} is outside a tile of {} rows", self.rows.len());
        let start = (self.rows.start + row) * self.pitch + self.columns.start;
        std::ptr::slice_from_raw_parts_mut(self.matrix.wrapping_add(start), self.columns.len())
    }
}

impl<T> Index<usize> for Tile<'_, T> {
    type Output = [T];

    #[inline]
    fn index(&self, row: usize) -> &[T] {
        // SAFETY: the row is ours, and borrowed through `self`.
        unsafe { &*self.row(row) }
    }
}

impl<T> IndexMut<usize> for Tile<'_, T> {
    #[inline]
    fn index_mut(&mut self, row: usize) -> &mut [T] {
        // SAFETY: the row is ours, and borrowed mutably through `self`.
        unsafe { &mut *self.row(row) }
    }
}
