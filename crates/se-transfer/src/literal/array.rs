//! An array in host memory.

use std::fmt;

use se_core::{Executor, Result, ensure};

use super::storage::{Storage, zeroed_vec};
use crate::relayout::{as_uninit, relayout};
use crate::shape::Dims;
use crate::{ArrayShape, NativeType};

/// An array in host memory, stored in its shape's layout and the machine's byte order.
///
/// A 4-bit element takes a whole byte here. A dynamic array has storage for its bounds, and its
/// [`sizes`](Self::sizes) say which corner of that is in use. Clones share their elements until one
/// is written. `==` compares shapes, sizes and stored bits.
///
/// ```
/// use se_transfer::ArrayLiteral;
///
/// let matrix = ArrayLiteral::from_slice(&[2, 2], &[1.0f32, 2.0, 3.0, 4.0])?;
/// let column_major = matrix.to_layout(&[0, 1], None)?;
/// assert_eq!(column_major.as_slice::<f32>()?, [1.0, 3.0, 2.0, 4.0]);
/// assert_eq!(column_major.get::<f32>(&[0, 1])?, 2.0);
/// # Ok::<(), se_core::Error>(())
/// ```
#[derive(Clone)]
pub struct ArrayLiteral {
    pub(super) shape: ArrayShape,
    sizes: Dims,
    storage: Storage,
}

impl ArrayLiteral {
    /// An array whose bytes are all zero, with dynamic dimensions at their bounds.
    pub fn zeros(shape: ArrayShape) -> Result<Self> {
        let storage = Storage::zeroed(shape.host_size()).map_err(|error| error.context(&shape))?;
        Self::with_storage(shape, storage)
    }

    /// An array with no dimensions.
    pub fn scalar<T: NativeType>(value: T) -> Self {
        Self::from_vec(&[], vec![value]).expect("a scalar has one element")
    }

    /// A row-major array that takes over `values` without copying them.
    pub fn from_vec<T: NativeType>(dims: &[usize], values: Vec<T>) -> Result<Self> {
        Self::new(ArrayShape::new(T::TYPE, dims)?, values)
    }

    /// A row-major copy of `values`.
    pub fn from_slice<T: NativeType>(dims: &[usize], values: &[T]) -> Result<Self> {
        Self::from_bytes(ArrayShape::new(T::TYPE, dims)?, bytemuck::cast_slice(values))
    }

    /// An array that takes over `values`, which are in the order of `shape`'s layout.
    pub fn new<T: NativeType>(shape: ArrayShape, values: Vec<T>) -> Result<Self> {
        check_type::<T>(&shape)?;
        Self::with_storage(shape, Storage::adopt(values))
    }

    /// A copy of `bytes`, which are as [`as_bytes`](Self::as_bytes) gives them, at any alignment.
    pub fn from_bytes(shape: ArrayShape, bytes: &[u8]) -> Result<Self> {
        Self::with_storage(shape, Storage::copy_of(bytes)?)
    }

    fn with_storage(shape: ArrayShape, storage: Storage) -> Result<Self> {
        let (given, size) = (storage.bytes().len(), shape.host_size());
        ensure!(
            given == size,
            InvalidArgument,
            "{shape} has {} elements ({size} bytes), but {} ({given} bytes) were given",
            shape.element_count(),
            given / shape.element().size()
        );
        Ok(Self { sizes: shape.dims().into(), shape, storage })
    }

    /// The element type, dimensions and layout.
    pub fn shape(&self) -> &ArrayShape {
        &self.shape
    }

    /// The present size of each dimension.
    pub fn sizes(&self) -> &[usize] {
        &self.sizes
    }

    /// Sets the present size of each dimension. No element moves.
    pub fn set_sizes(&mut self, sizes: &[usize]) -> Result<()> {
        let shape = &self.shape;
        let fits = |(dim, (size, bound))| size == bound || size < bound && shape.is_dynamic(dim);
        ensure!(
            sizes.len() == shape.rank() && sizes.iter().zip(shape.dims()).enumerate().all(fits),
            InvalidArgument,
            "the sizes {sizes:?} do not fit {shape}"
        );
        self.sizes = sizes.into();
        Ok(())
    }

    /// The whole storage, in the layout's order.
    pub fn as_bytes(&self) -> &[u8] {
        self.storage.bytes()
    }

    /// The whole storage, in the layout's order. It is copied first if a clone shares it.
    pub fn as_bytes_mut(&mut self) -> Result<&mut [u8]> {
        self.storage.bytes_mut()
    }

    /// [`as_bytes`](Self::as_bytes) as elements, or an error if they are not of type `T`.
    pub fn as_slice<T: NativeType>(&self) -> Result<&[T]> {
        check_type::<T>(&self.shape)?;
        Ok(bytemuck::cast_slice(self.as_bytes()))
    }

    /// [`as_bytes_mut`](Self::as_bytes_mut) as elements, or an error if they are not of type `T`.
    pub fn as_mut_slice<T: NativeType>(&mut self) -> Result<&mut [T]> {
        check_type::<T>(&self.shape)?;
        Ok(bytemuck::cast_slice_mut(self.as_bytes_mut()?))
    }

    /// The element at `index`, whatever the layout. A scalar's index is `&[]`.
    pub fn get<T: NativeType>(&self, index: &[usize]) -> Result<T> {
        let sizes = self.sizes();
        ensure!(
            index.len() == sizes.len() && index.iter().zip(sizes).all(|(i, size)| i < size),
            InvalidArgument,
            "the index {index:?} is outside the sizes {sizes:?}"
        );
        let strides = self.shape.strides();
        let offset: usize = index.iter().zip(strides.as_ref()).map(|(i, step)| i * step).sum();
        Ok(self.as_slice()?[offset])
    }

    /// The elements in use, in row-major order whatever the layout.
    pub fn to_vec<T: NativeType>(&self) -> Result<Vec<T>> {
        check_type::<T>(&self.shape)?;
        let shape = ArrayShape::new(T::TYPE, &self.sizes)?;
        let mut values = zeroed_vec(shape.element_count())?;
        self.copy_to(&shape, bytemuck::cast_slice_mut(&mut values), None);
        Ok(values)
    }

    /// The same array in another layout. Where no element has to move, they are shared.
    pub fn to_layout(&self, minor_to_major: &[usize], threads: Option<&Executor>) -> Result<Self> {
        self.rearranged(self.shape.clone().with_layout(minor_to_major)?, threads)
    }

    /// The elements in use as a static row-major array. Where none has to move, they are shared.
    pub fn to_row_major(&self, threads: Option<&Executor>) -> Result<Self> {
        self.rearranged(ArrayShape::new(self.shape.element(), &self.sizes)?, threads)
    }

    /// `shape`'s dimensions are either this array's bounds or its sizes.
    fn rearranged(&self, shape: ArrayShape, threads: Option<&Executor>) -> Result<Self> {
        let mut storage = self.storage.clone();
        if shape.dims() != self.shape.dims() || !shape.has_order_of(&self.shape) {
            storage = Storage::zeroed(shape.host_size())?;
            self.copy_to(&shape, storage.bytes_mut()?, threads);
        }
        Ok(Self { shape, sizes: self.sizes.clone(), storage })
    }

    fn copy_to(&self, shape: &ArrayShape, bytes: &mut [u8], threads: Option<&Executor>) {
        // SAFETY: `relayout` writes only initialised bytes.
        relayout(&self.shape, self.as_bytes(), shape, unsafe { as_uninit(bytes) }, threads);
    }
}

fn check_type<T: NativeType>(shape: &ArrayShape) -> Result<()> {
    ensure!(shape.element() == T::TYPE, InvalidArgument, "{shape} does not hold {}", T::TYPE);
    Ok(())
}

impl PartialEq for ArrayLiteral {
    fn eq(&self, other: &Self) -> bool {
        (&self.shape, &self.sizes, self.as_bytes())
            == (&other.shape, &other.sizes, other.as_bytes())
    }
}

impl Eq for ArrayLiteral {}

impl fmt::Debug for ArrayLiteral {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let bytes = self.as_bytes();
        f.debug_struct("ArrayLiteral")
            .field("shape", &self.shape)
            .field("sizes", &self.sizes)
            .field("first_bytes", &format_args!("{:02x?}", &bytes[..bytes.len().min(32)]))
            .finish()
    }
}
