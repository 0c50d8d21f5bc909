//! Values in host memory.

mod array;
mod device_format;
#[cfg(feature = "ndarray")]
mod ndarray;
mod scalar;
mod storage;

use std::ops::Deref;
use std::sync::Arc;

pub use array::ArrayLiteral;
use se_core::{Result, error};

use crate::shape::leaves;
use crate::{ArrayShape, Shape};

/// An array, a token or a tuple in host memory. Clones share their elements.
///
/// ```
/// use se_transfer::{ArrayLiteral, Literal};
///
/// let batch = Literal::tuple([ArrayLiteral::scalar(0.5f32).into(), Literal::Token])?;
/// assert_eq!(batch.shape().to_string(), "(f32[], token[])");
/// # Ok::<(), se_core::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Literal {
    /// An array, which is a scalar if it has no dimensions.
    Array(ArrayLiteral),
    /// A sequence of literals.
    Tuple(TupleLiteral),
    /// A value that only orders work, and has no bytes.
    Token,
}

/// The children of a tuple, as a slice. Made by [`Literal::tuple`].
///
/// ```
/// use se_transfer::Literal;
///
/// let Literal::Tuple(children) = Literal::zeros(&"(s32[2], f32[])".parse()?)? else { panic!() };
/// assert_eq!(children[0].as_array()?.as_slice::<i32>()?, [0, 0]);
/// # Ok::<(), se_core::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TupleLiteral {
    shape: Shape,
    children: Arc<[Literal]>,
}

impl Literal {
    /// A tuple, within the limits of [`Shape::tuple`].
    pub fn tuple(children: impl IntoIterator<Item = Self>) -> Result<Self> {
        let children: Arc<[Self]> = children.into_iter().collect();
        let shape = Shape::tuple(children.iter().map(Self::shape))?;
        Ok(Self::Tuple(TupleLiteral { shape, children }))
    }

    /// A literal of `shape` whose bytes are all zero.
    pub fn zeros(shape: &Shape) -> Result<Self> {
        Self::build(shape, &mut |array| ArrayLiteral::zeros(array.clone()))
    }

    /// A literal with the structure of `shape`, whose arrays `make` gives, depth first.
    pub(crate) fn build(
        shape: &Shape,
        make: &mut impl FnMut(&ArrayShape) -> Result<ArrayLiteral>,
    ) -> Result<Self> {
        match shape {
            Shape::Array(array) => make(array).map(Self::Array),
            Shape::Tuple(tuple) => {
                let children = tuple.iter().map(|child| Self::build(child, make));
                Self::tuple(children.collect::<Result<Vec<_>>>()?)
            }
            Shape::Token => Ok(Self::Token),
        }
    }

    /// The shape, with the layout that each array has in host memory.
    pub fn shape(&self) -> Shape {
        match self {
            Self::Array(array) => array.shape().clone().into(),
            Self::Tuple(tuple) => tuple.shape.clone(),
            Self::Token => Shape::Token,
        }
    }

    /// The array that this is, or an error that shows the shape.
    pub fn as_array(&self) -> Result<&ArrayLiteral> {
        match self {
            Self::Array(array) => Ok(array),
            _ => Err(error!(InvalidArgument, "the literal {} is not an array", self.shape())),
        }
    }

    /// The arrays and tokens, in the order of [`Shape::leaves`].
    pub fn leaves(&self) -> impl Iterator<Item = &Self> {
        leaves(self, |literal| match literal {
            Self::Tuple(children) => Some(children),
            _ => None,
        })
    }

    /// The arrays, depth first.
    pub fn arrays(&self) -> impl Iterator<Item = &ArrayLiteral> {
        self.leaves()
            .filter_map(|leaf| if let Self::Array(array) = leaf { Some(array) } else { None })
    }
}

impl Deref for TupleLiteral {
    type Target = [Literal];

    fn deref(&self) -> &[Literal] {
        &self.children
    }
}

impl From<ArrayLiteral> for Literal {
    fn from(array: ArrayLiteral) -> Self {
        Self::Array(array)
    }
}
