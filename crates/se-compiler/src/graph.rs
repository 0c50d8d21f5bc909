//! The program after lowering: a few kinds of operation on flat arrays.

use std::ops::Range;
use std::rc::Rc;

use se_transfer::Shape;
use smallvec::SmallVec;

use crate::layout::Layout;
use crate::library::Call;
use crate::scalar::{Prim, Type};

/// A place in [`Graph::nodes`].
pub type Id = usize;

#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Graph {
    /// The parameters are first, and each node follows its inputs.
    pub nodes: Vec<Node>,
    pub parameters: usize,
    pub results: Vec<Id>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Node {
    pub op: Op,
    pub inputs: SmallVec<[Id; 3]>,
    pub ty: Type,
    pub len: usize,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Op {
    Parameter,
    /// Every element has these bits.
    Splat(u64),
    Data(Rc<[u8]>),
    /// Each element is its position.
    Iota,
    /// Memory that updates will fill.
    Undefined,
    /// Element by element.
    Map(Prim),
    /// Element `i` is `source[layout(i)]`.
    View(Layout),
    /// Of a source and offsets: element `i` is `source[layout(i) + offsets[i]]`.
    Gather(Layout),
    /// Of a base, new values and one offset: the base, with `values[i]` at `layout(i) + offset`.
    Update(Layout),
    Library(Call),
    /// A result of its input, which is one of the operations below. Those hold nothing themselves,
    /// and their parts directly follow them.
    Part,
    /// Of some arrays, and then a first value for each: combines each run of neighbours that makes
    /// one element of the parts. The reducer maps the values so far, and the next, to new values.
    Reduce(Rc<Graph>),
    /// Replaces its inputs with the body's results for as long as the first, a predicate, is true.
    While(Box<Graph>),
    /// Of an index, and then the parameters of each branch in turn.
    Case(Vec<Graph>),
    Infeed(Rc<Shape>),
    Outfeed(Rc<Shape>),
}

impl Node {
    pub fn bytes(&self) -> usize {
        self.len * self.ty.size()
    }

    /// Whether it must run, in its turn, even if nothing uses it.
    pub fn has_effects(&self) -> bool {
        let any = |graph: &Graph| graph.nodes.iter().any(Self::has_effects);
        match &self.op {
            Op::Infeed(_) | Op::Outfeed(_) => true,
            Op::While(body) => any(body),
            Op::Case(branches) => branches.iter().any(any),
            _ => false,
        }
    }
}

impl Graph {
    /// The nodes that hold what `id` computes: its parts, or else itself.
    pub fn outputs(&self, id: Id) -> Range<Id> {
        match self.nodes[id].op {
            Op::Reduce(_) | Op::While(_) | Op::Case(_) | Op::Infeed(_) | Op::Outfeed(_) => {
                let parts = self.nodes[id + 1..].iter().take_while(|node| node.op == Op::Part);
                id + 1..id + 1 + parts.count()
            }
            _ => id..id + 1,
        }
    }

    /// The operation, if this is a reducer that applies just one, in which order does not matter.
    pub fn monoid(&self) -> Option<Prim> {
        let [result] = self.results[..] else { return None };
        let Node { op: Op::Map(prim), ref inputs, ty, .. } = self.nodes[result] else {
            return None;
        };
        (matches!(inputs[..], [0, 1] | [1, 0]) && prim.identity(ty).is_some()).then_some(prim)
    }
}
