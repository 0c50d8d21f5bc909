//! How matrices lie in memory.

use crate::{Result, ensure};

/// The distances, in elements, between a matrix's neighbours along each axis.
///
/// An input's strides can be anything, 0 included. An output's must keep its elements apart, with
/// each axis stepping over all that the smaller strides span.
///
/// ```
/// use se_core::blas::Strides;
///
/// assert_eq!(Strides::row_major(8).transposed(), Strides::column_major(8));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Strides {
    /// From one row to the next.
    pub row: usize,
    /// From one column to the next.
    pub column: usize,
    /// From one matrix of a batch to the next.
    pub batch: usize,
}

impl Strides {
    /// Contiguous rows that start `leading` apart. A batch repeats the one matrix.
    pub const fn row_major(leading: usize) -> Self {
        Self { row: leading, column: 1, batch: 0 }
    }

    /// Contiguous columns that start `leading` apart. A batch repeats the one matrix.
    pub const fn column_major(leading: usize) -> Self {
        Self::row_major(leading).transposed()
    }

    /// The strides of the transpose, in the same memory.
    #[must_use]
    pub const fn transposed(self) -> Self {
        Self { row: self.column, column: self.row, ..self }
    }

    /// Sets the batch's stride.
    #[must_use]
    pub const fn batch(self, batch: usize) -> Self {
        Self { batch, ..self }
    }

    /// Refuses a batch of matrices that does not fit in `len` elements. Otherwise gives these strides
    /// with 0 for each axis of one element, whose stride could be any number.
    #[inline]
    pub(super) fn fit(self, name: &str, shape: [usize; 3], len: usize) -> Result<Self> {
        let [count, rows, columns] = shape;
        let axes = [(count, self.batch), (rows, self.row), (columns, self.column)];
        let reach = |(size, stride): (usize, usize)| (size as u128 - 1) * stride as u128;
        let needed = match shape.contains(&0) {
            true => 0,
            false => axes.into_iter().map(reach).fold(1, u128::saturating_add),
        };
        ensure!(
            needed <= len as u128,
            InvalidArgument,
            "{name} has {len} elements, and {count} x {rows} x {columns} at strides of {}, {} and {} needs {needed}",
            self.batch,
            self.row,
            self.column
        );
        let [batch, row, column] = axes.map(|(size, stride)| if size > 1 { stride } else { 0 });
        Ok(Self { row, column, batch })
    }

    /// Refuses strides, known to [`fit`](Self::fit), under which elements might coincide.
    #[inline]
    pub(super) fn check_distinct(self, name: &str, shape: [usize; 3]) -> Result<()> {
        let [count, rows, columns] = shape;
        if shape.contains(&0) {
            return Ok(());
        }
        let mut axes = [(self.column, columns), (self.row, rows), (self.batch, count)];
        axes.sort_unstable();
        let mut span = 1;
        for (stride, size) in axes.into_iter().filter(|&(_, size)| size > 1) {
            ensure!(
                stride >= span,
                InvalidArgument,
                "{name} overlaps itself: an axis of {size} has the stride {stride}, and needs {span}"
            );
            span += (size - 1) * stride;
        }
        Ok(())
    }
}

/// What is done to a stored matrix before it is used.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Transpose {
    /// Nothing.
    #[default]
    No,
    /// It is transposed.
    Yes,
    /// It is transposed and conjugated. For a real type that is `Yes`.
    Conjugate,
}
