//! HLO text, and the module that it describes. Names and attributes stay slices of the text.

mod attributes;
mod calls;
mod cursor;
mod literal;
mod parse;

use std::cell::Cell;

use rustc_hash::FxHashMap;
use se_transfer::Shape;
use smallvec::SmallVec;

pub use attributes::{Attributes, Window};
pub use literal::literal;
pub use parse::parse;

use crate::fault::{Fault, Result};

pub struct Module<'a> {
    pub computations: Vec<Computation<'a>>,
    by_name: FxHashMap<&'a str, usize>,
    pub entry: usize,
}

pub struct Computation<'a> {
    pub name: &'a str,
    /// Each follows its operands.
    pub instructions: Vec<Instruction<'a>>,
    /// Places in `instructions`.
    pub parameters: Vec<usize>,
    pub root: usize,
    /// How many times it is inlined.
    pub copies: usize,
}

pub struct Instruction<'a> {
    pub name: &'a str,
    pub shape: Shape,
    pub opcode: &'a str,
    /// Places of earlier instructions.
    pub operands: SmallVec<[usize; 3]>,
    /// What a `constant` or `parameter` has between its parentheses.
    pub payload: &'a str,
    pub attributes: Attributes<'a>,
    /// The length of its text, without attributes that mean nothing here.
    weight: usize,
    /// The most nodes that lowering has made of it.
    pub nodes: Cell<usize>,
}

impl Module<'_> {
    pub fn uses(&self, opcode: &str) -> bool {
        self.computations.iter().flat_map(|it| &it.instructions).any(|it| it.opcode == opcode)
    }

    /// The place of the computation called `name`, which is a slice of the text.
    pub fn find(&self, name: &str) -> Result<usize> {
        self.by_name.get(name).copied().ok_or_else(|| {
            let error = se_core::error!(InvalidArgument, "computation `{name:.80}` is not defined");
            Fault::from(error).at(name)
        })
    }
}
