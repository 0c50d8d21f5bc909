//! An array's element type, dimensions and layout.

use std::fmt;

use se_core::{Result, ensure};
use smallvec::SmallVec;

use super::{MAX_RANK, MAX_SIZE, add_sizes};
use crate::ElementType;

/// One number for each dimension.
pub(crate) type Dims = SmallVec<[usize; 4]>;

/// An array's element type, dimensions and layout. No size computed from one overflows.
///
/// ```
/// use se_transfer::{ArrayShape, ElementType};
///
/// let shape = ArrayShape::new(ElementType::S32, &[8, 3])?.with_dynamic(0)?.with_layout(&[0, 1])?;
/// assert_eq!(shape, "s32[<=8,3]{0,1}".parse()?);
/// assert_eq!(shape.device_size(), 8 * 3 * 4 + 2 * 4);
/// # Ok::<(), se_core::Error>(())
/// ```
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct ArrayShape {
    element: ElementType,
    dims: Dims,
    minor_to_major: Dims,
    /// Bit `i` is set if dimension `i` is a bound.
    dynamic: u64,
    packed: bool,
}

impl ArrayShape {
    /// A static, row-major shape, unless its rank is over [`MAX_RANK`] or its size overflows.
    pub fn new(element: ElementType, dims: &[usize]) -> Result<Self> {
        let rank = dims.len();
        ensure!(
            rank <= MAX_RANK,
            InvalidArgument,
            "the rank is {rank}, and the limit is {MAX_RANK}"
        );
        let minor_to_major = (0..rank).rev().collect();
        let shape = Self { element, dims: dims.into(), minor_to_major, dynamic: 0, packed: false };
        // Zeros count as ones so that an empty array's strides fit too.
        let size = dims.iter().try_fold(element.size(), |size, &dim| size.checked_mul(dim.max(1)));
        ensure!(
            size.and_then(|size| add_sizes(size, rank * size_of::<i32>())).is_some(),
            InvalidArgument,
            "the size of {shape} overflows {MAX_SIZE} bytes"
        );
        Ok(shape)
    }

    /// This shape with its dimensions stored in the given order, the fastest-varying first.
    pub fn with_layout(mut self, minor_to_major: &[usize]) -> Result<Self> {
        let rank = self.rank();
        ensure!(
            minor_to_major.len() == rank && (0..rank).all(|dim| minor_to_major.contains(&dim)),
            InvalidArgument,
            "the layout {minor_to_major:?} does not list each of the {rank} dimensions of {self} once"
        );
        self.minor_to_major = minor_to_major.into();
        Ok(self)
    }

    /// This shape with dimension `dim` as the bound of a size known only at run time.
    pub fn with_dynamic(mut self, dim: usize) -> Result<Self> {
        ensure!(dim < self.rank(), InvalidArgument, "{self} has no dimension {dim}");
        ensure!(
            self.dims.iter().all(|&dim| i32::try_from(dim).is_ok()),
            InvalidArgument,
            "{self} has a dimension over {}, the limit for a dynamic array",
            i32::MAX
        );
        self.dynamic |= 1 << dim;
        Ok(self)
    }

    /// This shape with two 4-bit elements to a byte on the device: XLA's `E(4)`.
    pub fn with_packing(mut self) -> Result<Self> {
        ensure!(
            self.element.is_4_bit(),
            Unsupported,
            "{self} cannot be packed: only s4 and u4 can"
        );
        self.packed = true;
        Ok(self)
    }

    /// This shape, row-major and not packed.
    pub fn to_row_major(&self) -> Self {
        Self { minor_to_major: (0..self.rank()).rev().collect(), packed: false, ..self.clone() }
    }

    /// The type of the elements.
    pub fn element(&self) -> ElementType {
        self.element
    }

    /// The size of each static dimension, and the bound of each dynamic one.
    pub fn dims(&self) -> &[usize] {
        &self.dims
    }

    /// The number of dimensions.
    pub fn rank(&self) -> usize {
        self.dims.len()
    }

    /// The dimensions in storage order, the fastest-varying first.
    pub fn minor_to_major(&self) -> &[usize] {
        &self.minor_to_major
    }

    /// Whether the layout is the default one, in which the last dimension varies fastest.
    pub fn is_row_major(&self) -> bool {
        self.minor_to_major.iter().rev().is_sorted()
    }

    /// Whether no dimension is dynamic.
    pub fn is_static(&self) -> bool {
        self.dynamic == 0
    }

    /// Whether there is a dimension `dim` and it is dynamic.
    pub fn is_dynamic(&self, dim: usize) -> bool {
        dim < self.rank() && self.dynamic >> dim & 1 == 1
    }

    /// Whether the device holds two elements to a byte.
    pub fn is_packed(&self) -> bool {
        self.packed
    }

    /// Whether the two differ at most in layout and packing.
    pub fn is_compatible(&self, other: &Self) -> bool {
        (self.element, &self.dims, self.dynamic) == (other.element, &other.dims, other.dynamic)
    }

    /// The number of elements stored, with dynamic dimensions at their bounds.
    pub fn element_count(&self) -> usize {
        self.dims.iter().product()
    }

    /// The bytes of a literal's elements, which are never packed.
    pub fn host_size(&self) -> usize {
        self.element_count() * self.element.size()
    }

    /// The bytes on a device: the elements, then for a dynamic array one `s32` size a dimension.
    pub fn device_size(&self) -> usize {
        self.device_data_size() + if self.is_static() { 0 } else { self.rank() * size_of::<i32>() }
    }

    pub(crate) fn device_data_size(&self) -> usize {
        if self.packed { self.element_count().div_ceil(2) } else { self.host_size() }
    }

    /// The distance in elements between neighbours along each dimension.
    pub fn strides(&self) -> impl AsRef<[usize]> + use<> {
        let mut strides = self.dims.clone();
        let mut stride = 1;
        for &dim in &self.minor_to_major {
            strides[dim] = stride;
            stride *= self.dims[dim];
        }
        strides
    }

    /// Whether a compatible shape stores its elements in the same order.
    pub(crate) fn has_order_of(&self, other: &Self) -> bool {
        let matters = |&&dim: &&usize| self.dims[dim] != 1;
        self.minor_to_major.iter().filter(matters).eq(other.minor_to_major.iter().filter(matters))
    }
}

impl fmt::Display for ArrayShape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let comma = |i| if i == 0 { "" } else { "," };
        write!(f, "{}[", self.element)?;
        for (i, dim) in self.dims.iter().enumerate() {
            write!(f, "{}{}{dim}", comma(i), if self.is_dynamic(i) { "<=" } else { "" })?;
        }
        f.write_str("]")?;
        if self.packed || !self.is_row_major() || f.alternate() && self.rank() > 0 {
            f.write_str("{")?;
            for (i, dim) in self.minor_to_major.iter().enumerate() {
                write!(f, "{}{dim}", comma(i))?;
            }
            f.write_str(if self.packed { ":E(4)}" } else { "}" })?;
        }
        Ok(())
    }
}

impl fmt::Debug for ArrayShape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
