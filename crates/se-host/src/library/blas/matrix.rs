//! Strided matrices in raw memory.

use std::ops::Range;

use se_core::blas::Strides;

/// The start and strides of a batch of matrices. Its shape is its user's to know.
#[derive(Clone, Copy)]
pub struct Matrix<T> {
    pub start: *mut T,
    pub strides: Strides,
    pub conjugate: bool,
}

// SAFETY: it is only an address; using it is what needs a promise.
unsafe impl<T> Sync for Matrix<T> {}

impl<T: Copy> Matrix<T> {
    #[inline]
    pub fn new(start: *const T, strides: Strides) -> Self {
        Self { start: start.cast_mut(), strides, conjugate: false }
    }

    #[inline(always)]
    pub fn at(self, row: usize, column: usize) -> *mut T {
        self.start.wrapping_add(row * self.strides.row + column * self.strides.column)
    }

    /// The part that starts at an element.
    #[inline]
    pub fn from(self, row: usize, column: usize) -> Self {
        Self { start: self.at(row, column), ..self }
    }

    /// The batch's matrices from `index` on.
    #[inline]
    pub fn nth(self, index: usize) -> Self {
        Self { start: self.start.wrapping_add(index * self.strides.batch), ..self }
    }

    #[inline]
    pub fn transposed(self) -> Self {
        Self { strides: self.strides.transposed(), ..self }
    }

    /// Whether going along the rows of a matrix of this shape visits memory in the better order.
    #[inline]
    pub fn is_by_rows(self, [rows, columns]: [usize; 2]) -> bool {
        rows == 1 || (columns > 1 && self.strides.column <= self.strides.row)
    }

    /// Sets each element of a block to what `update` makes of its place, row and column.
    ///
    /// # Safety
    ///
    /// The block is valid for writing, and nothing else uses it.
    #[inline(always)]
    pub unsafe fn update(
        self,
        [rows, columns]: [Range<usize>; 2],
        update: impl Fn(*const T, usize, usize) -> T,
    ) {
        let set = |row, column| {
            let place = self.at(row, column);
            // SAFETY: the caller's promise.
            unsafe { place.write(update(place, row, column)) }
        };
        if self.is_by_rows([rows.len(), columns.len()]) {
            rows.for_each(|row| columns.clone().for_each(|column| set(row, column)));
        } else {
            columns.for_each(|column| rows.clone().for_each(|row| set(row, column)));
        }
    }
}
