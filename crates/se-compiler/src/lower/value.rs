//! What an HLO instruction gives, in terms of the graph.

use std::fmt;
use std::rc::Rc;

use se_transfer::{ArrayShape, ElementType, Shape};
use smallvec::SmallVec;

use crate::builder::{Builder, Flat};
use crate::fault::{Result, refuse, require};
use crate::graph::Op;
use crate::layout::{Axis, Layout};
use crate::scalar::{Class, Type};

/// The most elements that an array may have. Index arithmetic then has bits to spare.
const MAX_ELEMENTS: usize = 1 << 40;

/// One array for a real type, and two for a complex one.
pub type Parts<'g> = SmallVec<[Flat<'g>; 2]>;

#[derive(Clone)]
pub enum Value<'g> {
    Array(Array<'g>),
    Tuple(Rc<[Value<'g>]>),
    Token,
}

/// A view of its parts. No node is made for the view until something needs one.
#[derive(Clone)]
pub struct Array<'g> {
    pub element: ElementType,
    pub layout: Layout,
    pub parts: Parts<'g>,
}

/// The type and number of the parts of an array. A 16-bit float is held as its bits.
pub fn storage(element: ElementType) -> Result<(Type, usize)> {
    use ElementType::*;
    let (class, parts) = match element {
        Pred => (Class::Pred, 1),
        S8 | S16 | S32 | S64 => (Class::Signed, 1),
        U8 | U16 | U32 | U64 | F16 | BF16 => (Class::Unsigned, 1),
        F32 | F64 => (Class::Float, 1),
        C64 | C128 => (Class::Float, 2),
        _ => refuse!(Unsupported, "the type {element} is not supported"),
    };
    Ok((Type { class, bytes: (element.size() / parts) as u8 }, parts))
}

/// The number of elements, unless it is too large even with empty dimensions left out.
pub fn count(dims: &[usize]) -> Result<usize> {
    let most = dims.iter().try_fold(1usize, |count, &dim| count.checked_mul(dim.max(1)));
    require!(
        most.is_some_and(|most| most <= MAX_ELEMENTS),
        "the dimensions {dims:?} make more than {MAX_ELEMENTS} elements"
    );
    Ok(dims.iter().product())
}

/// The type and length of the memory of each array in `shape`.
pub fn memory(shape: &Shape) -> Result<Vec<(Type, usize)>> {
    let one = |array: &ArrayShape| {
        se_core::ensure!(array.is_static(), Unsupported, "{array} has a dynamic dimension");
        let (ty, parts) = storage(array.element())?;
        Ok((ty, parts * count(array.dims())?))
    };
    shape.arrays().map(one).collect()
}

/// Every other element, from the first or the second.
fn alternate(part: usize, len: usize) -> Layout {
    Layout { offset: part as i64, axes: [Axis { len, stride: 2 }][..].into() }.merged()
}

impl<'g> Array<'g> {
    pub fn new(
        element: ElementType,
        dims: &[usize],
        parts: impl IntoIterator<Item = Flat<'g>>,
    ) -> Self {
        Self { element, layout: Layout::row_major(dims), parts: parts.into_iter().collect() }
    }

    /// The array that is held in `memory`, where complex parts alternate.
    pub fn from_memory(element: ElementType, dims: &[usize], memory: Flat<'g>) -> Self {
        if matches!(element, ElementType::C64 | ElementType::C128) {
            Self::new(
                element,
                dims,
                [0, 1].map(|part| memory.view(&alternate(part, memory.len / 2))),
            )
        } else {
            Self::new(element, dims, [memory])
        }
    }

    pub fn to_memory(&self) -> Flat<'g> {
        let parts = self.flat();
        let [re, im] = parts[..] else { return parts[0] };
        let (even, odd) = (alternate(0, re.len), alternate(1, re.len));
        if let (Some((source, first)), Some((other, second))) = (re.viewed(), im.viewed())
            && (source.id, source.len, &first, &second) == (other.id, 2 * re.len, &even, &odd)
        {
            return source;
        }
        let memory = re.builder.add(Op::Undefined, &[], re.ty, 2 * re.len);
        memory.update(&even, re, None).update(&odd, im, None)
    }

    pub fn builder(&self) -> &'g Builder {
        self.parts[0].builder
    }

    pub fn dims(&self) -> Vec<usize> {
        self.layout.dims()
    }

    pub fn rank(&self) -> usize {
        self.layout.axes.len()
    }

    /// Its parts, in row-major order.
    pub fn flat(&self) -> Parts<'g> {
        self.parts.iter().map(|part| part.view(&self.layout)).collect()
    }

    pub fn with_layout(&self, layout: Layout) -> Self {
        Self { layout, ..self.clone() }
    }

    pub fn reshape(&self, dims: &[usize]) -> Self {
        match self.layout.reshape(dims) {
            Some(layout) => self.with_layout(layout),
            None => Self::new(self.element, dims, self.flat()),
        }
    }

    pub fn transpose(&self, order: &[usize]) -> Self {
        self.with_layout(self.layout.pick(order))
    }

    /// The same array with parts that hold just its elements, in order.
    pub fn dense(&self) -> Self {
        Self::new(self.element, &self.dims(), self.flat())
    }

    pub fn zeros(builder: &'g Builder, element: ElementType, dims: &[usize]) -> Result<Self> {
        let (ty, parts) = storage(element)?;
        let parts = (0..parts).map(|_| builder.splat(ty, 1, 0)).collect();
        Ok(Self { element, layout: Layout::repeated(dims), parts })
    }

    pub fn is_integer(&self) -> bool {
        use ElementType::*;
        matches!(self.element, S8 | S16 | S32 | S64 | U8 | U16 | U32 | U64)
    }

    /// Checks that it is one value of type `element`.
    pub fn expect_scalar(&self, element: ElementType, what: &str) -> Result<()> {
        require!(self.rank() == 0 && self.element == element, "{what} is {self}, not {element}[]");
        Ok(())
    }
}

impl<'g> Value<'g> {
    /// A value of `shape` whose arrays are taken from `memory`, which [`memory`] describes.
    pub fn from_memory(shape: &Shape, memory: &mut impl Iterator<Item = Flat<'g>>) -> Self {
        match shape {
            Shape::Token => Self::Token,
            Shape::Array(array) => {
                let memory = memory.next().expect("there is memory for each array");
                Self::Array(Array::from_memory(array.element(), array.dims(), memory))
            }
            Shape::Tuple(children) => {
                Self::Tuple(children.iter().map(|it| Self::from_memory(it, memory)).collect())
            }
        }
    }

    /// Adds the memory of each of its arrays to a list.
    pub fn to_memory(&self, memory: &mut Vec<Flat<'g>>) {
        match self {
            Self::Token => {}
            Self::Array(array) => memory.push(array.to_memory()),
            Self::Tuple(children) => children.iter().for_each(|child| child.to_memory(memory)),
        }
    }

    pub fn array(&self) -> Result<&Array<'g>> {
        let Self::Array(array) = self else {
            refuse!(InvalidArgument, "expected an array, found {self}");
        };
        Ok(array)
    }

    /// Layouts are not compared, since they do not change values.
    pub fn has_shape(&self, shape: &Shape) -> bool {
        match (self, shape) {
            (Self::Token, Shape::Token) => true,
            (Self::Array(array), Shape::Array(shape)) => {
                let dims = array.layout.axes.iter().map(|axis| &axis.len);
                array.element == shape.element() && dims.eq(shape.dims())
            }
            (Self::Tuple(values), Shape::Tuple(shapes)) => {
                values.len() == shapes.len()
                    && values.iter().zip(shapes.iter()).all(|(value, shape)| value.has_shape(shape))
            }
            _ => false,
        }
    }

    /// Writes at most `budget` values, so that a message stays short.
    fn write(&self, f: &mut fmt::Formatter<'_>, budget: &mut usize) -> fmt::Result {
        *budget -= 1;
        let children = match self {
            Self::Token => return f.write_str("token[]"),
            Self::Array(array) => return write!(f, "{array}"),
            Self::Tuple(children) => children,
        };
        f.write_str("(")?;
        for (index, child) in children.iter().enumerate() {
            f.write_str(if index > 0 { ", " } else { "" })?;
            if *budget == 0 {
                return f.write_str("...)");
            }
            child.write(f, budget)?;
        }
        f.write_str(")")
    }
}

impl fmt::Display for Array<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let dims: Vec<_> = self.dims().iter().map(usize::to_string).collect();
        write!(f, "{}[{}]", self.element, dims.join(","))
    }
}

impl fmt::Display for Value<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.write(f, &mut 256)
    }
}
