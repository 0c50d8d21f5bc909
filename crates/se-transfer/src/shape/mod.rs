//! What a value is: an array, a token or a tuple of those.

mod array;
mod parse;

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

pub use array::ArrayShape;
pub(crate) use array::Dims;
use se_core::{Result, ensure, error};

/// The most dimensions that an array can have.
pub const MAX_RANK: usize = 64;

/// The most tuples that can enclose one another.
pub const MAX_NESTING: usize = 64;

/// The shape of an array, a token or a tuple.
///
/// It parses from and prints in XLA's syntax. `{}` leaves out row-major layouts; `{:#}` has them.
///
/// ```
/// use se_transfer::Shape;
///
/// let shape: Shape = "(f32[], (pred[4], token[]))".parse()?;
/// assert_eq!(shape.leaves().count(), 3);
/// assert_eq!(format!("{shape:#}"), "(f32[], (pred[4]{0}, token[]))");
/// # Ok::<(), se_core::Error>(())
/// ```
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Shape {
    /// An array, which is a scalar if it has no dimensions.
    Array(ArrayShape),
    /// A sequence of shapes.
    Tuple(TupleShape),
    /// A value that only orders work, and has no bytes.
    Token,
}

/// The children of a tuple, as a slice. Made by [`Shape::tuple`].
///
/// ```
/// use se_transfer::Shape;
///
/// let Shape::Tuple(children) = "(f32[2], token[])".parse()? else { unreachable!() };
/// assert_eq!(children[1], Shape::Token);
/// # Ok::<(), se_core::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct TupleShape {
    children: Arc<[Shape]>,
    nesting: usize,
    total_size: usize,
}

impl Shape {
    /// A tuple, unless it nests deeper than [`MAX_NESTING`] or its size overflows.
    pub fn tuple(children: impl IntoIterator<Item = Self>) -> Result<Self> {
        let children: Arc<[Self]> = children.into_iter().collect();
        let nesting = 1 + children.iter().map(Self::nesting).max().unwrap_or(0);
        ensure!(
            nesting <= MAX_NESTING,
            InvalidArgument,
            "tuples nest {nesting} deep, and the limit is {MAX_NESTING}"
        );
        let total_size = children
            .iter()
            .map(Self::total_device_size)
            .try_fold(children.len() * ADDRESS_SIZE, add_sizes)
            .ok_or_else(|| {
                error!(InvalidArgument, "the tuple's size overflows {MAX_SIZE} bytes")
            })?;
        Ok(Self::Tuple(TupleShape { children, nesting, total_size }))
    }

    /// The array that this is, or an error that shows the shape.
    pub fn as_array(&self) -> Result<&ArrayShape> {
        match self {
            Self::Array(array) => Ok(array),
            _ => Err(error!(InvalidArgument, "{self} is not an array")),
        }
    }

    /// The arrays and tokens, depth first.
    pub fn leaves(&self) -> impl Iterator<Item = &Self> {
        leaves(self, |shape| match shape {
            Self::Tuple(children) => Some(children),
            _ => None,
        })
    }

    /// The arrays, depth first.
    pub fn arrays(&self) -> impl Iterator<Item = &ArrayShape> {
        self.leaves()
            .filter_map(|leaf| if let Self::Array(array) = leaf { Some(array) } else { None })
    }

    /// Whether the two differ at most in their layouts.
    pub fn is_compatible(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Array(a), Self::Array(b)) => a.is_compatible(b),
            (Self::Tuple(a), Self::Tuple(b)) => {
                a.len() == b.len() && a.iter().zip(b.iter()).all(|(a, b)| a.is_compatible(b))
            }
            (Self::Token, Self::Token) => true,
            _ => false,
        }
    }

    /// The bytes of this value's own device buffer. For a tuple, that is one 64-bit address a child.
    pub fn device_size(&self) -> usize {
        match self {
            Self::Array(array) => array.device_size(),
            Self::Tuple(children) => children.len() * ADDRESS_SIZE,
            Self::Token => 0,
        }
    }

    /// The bytes of this value's device buffer and those of all its descendants.
    pub fn total_device_size(&self) -> usize {
        match self {
            Self::Tuple(tuple) => tuple.total_size,
            _ => self.device_size(),
        }
    }

    fn nesting(&self) -> usize {
        match self {
            Self::Tuple(tuple) => tuple.nesting,
            _ => 0,
        }
    }
}

pub(crate) const ADDRESS_SIZE: usize = size_of::<u64>();

/// Rust's limit for one allocation.
const MAX_SIZE: usize = isize::MAX as usize;

fn add_sizes(a: usize, b: usize) -> Option<usize> {
    a.checked_add(b).filter(|&sum| sum <= MAX_SIZE)
}

/// The nodes under `root` for which `children` gives `None`, depth first.
pub(crate) fn leaves<T>(root: &T, children: fn(&T) -> Option<&[T]>) -> impl Iterator<Item = &T> {
    let mut pending: smallvec::SmallVec<[&T; 8]> = smallvec::smallvec![root];
    std::iter::from_fn(move || {
        loop {
            let node = pending.pop()?;
            let Some(children) = children(node) else { return Some(node) };
            pending.extend(children.iter().rev());
        }
    })
}

impl Deref for TupleShape {
    type Target = [Shape];

    fn deref(&self) -> &[Shape] {
        &self.children
    }
}

impl From<ArrayShape> for Shape {
    fn from(array: ArrayShape) -> Self {
        Self::Array(array)
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Array(array) => array.fmt(f),
            Self::Token => f.write_str("token[]"),
            Self::Tuple(children) => {
                f.write_str("(")?;
                for (i, child) in children.iter().enumerate() {
                    f.write_str(if i == 0 { "" } else { ", " })?;
                    child.fmt(f)?;
                }
                f.write_str(")")
            }
        }
    }
}

impl fmt::Debug for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
