//! The IR that emitters read: a nest of loops around straight-line scalar code.

use smallvec::SmallVec;

use crate::index::Index;
use crate::scalar::{Prim, Type};

/// A place in [`Nest::code`].
pub type Value = usize;

/// One kernel. It names no memory, so equal ones are compiled once.
#[derive(Default, PartialEq, Eq, Hash)]
pub struct Nest {
    /// The loops' lengths, outermost first. Each is at least 2, so there are under 64.
    pub lens: Vec<usize>,
    /// How many loops have independent rounds. The others feed the totals.
    pub kept: usize,
    pub arguments: Vec<Argument>,
    pub places: Vec<Place>,
    /// Each follows its operands.
    pub code: Vec<Instruction>,
    /// Done in the innermost loop, after all its loads.
    pub stores: Vec<Store>,
    pub totals: Vec<Total>,
    /// Given if there is one total, which starts from this operation's identity and applies only it.
    pub monoid: Option<Prim>,
}

/// An array in memory.
#[derive(PartialEq, Eq, Hash)]
pub struct Argument {
    pub ty: Type,
    pub is_written: bool,
}

/// An element of an argument or, without one, only a position.
#[derive(PartialEq, Eq, Hash)]
pub struct Place {
    pub argument: Option<usize>,
    pub index: Index,
}

#[derive(PartialEq, Eq, Hash)]
pub struct Instruction {
    pub expression: Expression,
    pub ty: Type,
    /// A bit for each loop that it changes in.
    pub axes: u64,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Expression {
    Constant(u64),
    /// The position of a place that has no argument and no shift, in 32 or 64 bits.
    Position(usize),
    Load(usize),
    Apply(Prim, SmallVec<[Value; 3]>),
    /// One of the totals, so far.
    Total(usize),
}

#[derive(PartialEq, Eq, Hash)]
pub struct Store {
    pub place: usize,
    pub value: Value,
}

/// A value that the inner loops build up, and that is stored after them.
#[derive(PartialEq, Eq, Hash)]
pub struct Total {
    pub first: Value,
    pub next: Value,
    pub place: usize,
}

impl Nest {
    /// What traces and errors call the kernel with this number.
    pub fn name(&self, number: usize) -> String {
        format!("{}_{number}", if self.totals.is_empty() { "map" } else { "reduce" })
    }

    /// Whether two arguments can share memory: each element is written just where it was read.
    pub fn can_overwrite(&self, read: usize, written: usize) -> bool {
        let indices = |argument| {
            self.places.iter().filter(move |it| it.argument == Some(argument)).map(|it| &it.index)
        };
        self.arguments[read].ty.bytes == self.arguments[written].ty.bytes
            && indices(written).all(|store| indices(read).all(|load| load == store))
    }
}
