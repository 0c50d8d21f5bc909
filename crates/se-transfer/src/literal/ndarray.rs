//! Conversions from and to `ndarray`.

use std::cmp::Reverse;

use ndarray::{ArrayRef, ArrayViewD, Dimension, ShapeBuilder};
use se_core::{Error, ErrorKind, Result};

use crate::shape::Dims;
use crate::{ArrayLiteral, ArrayShape, NativeType};

impl ArrayLiteral {
    /// A copy of an array or view. A contiguous one keeps its layout; any other becomes row-major.
    ///
    /// ```
    /// use se_transfer::ArrayLiteral;
    ///
    /// let matrix = ndarray::array![[1, 2, 3], [4, 5, 6]];
    /// let literal = ArrayLiteral::from_ndarray(&matrix.t())?;
    /// assert_eq!(literal.shape().to_string(), "s32[3,2]{0,1}");
    /// assert_eq!(literal.as_ndarray::<i32>()?, matrix.t().into_dyn());
    /// # Ok::<(), se_core::Error>(())
    /// ```
    pub fn from_ndarray<T: NativeType, D: Dimension>(array: &ArrayRef<T, D>) -> Result<Self> {
        let shape = ArrayShape::new(T::TYPE, array.shape())?;
        let mut order: Dims = (0..shape.rank()).collect();
        if !array.is_standard_layout() {
            order.sort_by_key(|&dim| Reverse(array.strides()[dim]));
        }
        if let Some(values) = array.view().into_dyn().permuted_axes(&order[..]).as_slice() {
            order.reverse();
            return Self::from_bytes(shape.with_layout(&order)?, bytemuck::cast_slice(values));
        }
        let mut literal = Self::zeros(shape)?;
        ndarray::ArrayViewMut::from_shape(array.raw_dim(), literal.as_mut_slice()?)
            .map_err(view_error)?
            .assign(array);
        Ok(literal)
    }

    /// A view of the elements in use, with no copy whatever the layout.
    pub fn as_ndarray<T: NativeType>(&self) -> Result<ArrayViewD<'_, T>> {
        let values = self.as_slice()?;
        if self.sizes().contains(&0) {
            return ArrayViewD::from_shape(self.sizes(), &[]).map_err(view_error);
        }
        let strides = self.shape().strides();
        ArrayViewD::from_shape(self.sizes().strides(strides.as_ref()), values).map_err(view_error)
    }
}

fn view_error(error: ndarray::ShapeError) -> Error {
    Error::with_source(ErrorKind::InvalidArgument, "ndarray refused the literal's shape", error)
}
