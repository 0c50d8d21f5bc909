//! Building a graph. Equal nodes are shared, and trivial ones are never made.

use std::cell::RefCell;
use std::ops;

use rustc_hash::FxHashMap;

use crate::approximate;
use crate::emit::Target;
use crate::graph::{Graph, Id, Node, Op};
use crate::layout::Layout;
use crate::scalar::{Class, Math, Prim, Type};

pub struct Builder {
    pub target: Target,
    nodes: RefCell<Vec<Node>>,
    known: RefCell<FxHashMap<Node, Id>>,
}

/// A node of a graph that is being built. Rust's operators work on these, element by element.
#[derive(Clone, Copy)]
pub struct Flat<'g> {
    pub builder: &'g Builder,
    pub id: Id,
    pub ty: Type,
    pub len: usize,
}

impl Builder {
    pub fn new(target: Target) -> Self {
        Self { target, nodes: RefCell::default(), known: RefCell::default() }
    }

    /// The number of nodes so far.
    pub fn len(&self) -> usize {
        self.nodes.borrow().len()
    }

    /// Adds a node and its parts, or finds them.
    fn insert(&self, node: Node, parts: &[(Type, usize)]) -> Id {
        let is_shared = matches!(
            node.op,
            Op::Splat(_) | Op::Iota | Op::Map(_) | Op::View(_) | Op::Gather(_) | Op::Reduce(_)
        );
        let mut nodes = self.nodes.borrow_mut();
        let id = nodes.len();
        if is_shared {
            let known = *self.known.borrow_mut().entry(node.clone()).or_insert(id);
            if known != id {
                return known;
            }
        }
        nodes.push(node);
        let part = |&(ty, len)| Node { op: Op::Part, inputs: [id][..].into(), ty, len };
        nodes.extend(parts.iter().map(part));
        id
    }

    pub fn add(&self, op: Op, inputs: &[Flat<'_>], ty: Type, len: usize) -> Flat<'_> {
        // Nothing is done to make an empty array.
        let (op, inputs) =
            if len == 0 && op != Op::Parameter { (Op::Splat(0), &[][..]) } else { (op, inputs) };
        debug_assert!(is_in_bounds(&op, inputs, len));
        let node = Node { op, inputs: inputs.iter().map(|it| it.id).collect(), ty, len };
        Flat { builder: self, id: self.insert(node, &[]), ty, len }
    }

    /// Adds an operation that has parts of these types and lengths.
    pub fn add_many(&self, op: Op, inputs: &[Flat<'_>], parts: &[(Type, usize)]) -> Vec<Flat<'_>> {
        // The length tells apart reductions that differ only in their parts.
        let len = parts.first().map_or(0, |part| part.1);
        let node =
            Node { op, inputs: inputs.iter().map(|it| it.id).collect(), ty: Type::PRED, len };
        let ids = self.insert(node, parts) + 1..;
        ids.zip(parts).map(|(id, &(ty, len))| Flat { builder: self, id, ty, len }).collect()
    }

    pub fn splat(&self, ty: Type, len: usize, bits: u64) -> Flat<'_> {
        self.add(Op::Splat(bits), &[], ty, len)
    }

    /// The parameters must be added before anything else.
    pub fn parameter(&self, ty: Type, len: usize) -> Flat<'_> {
        self.add(Op::Parameter, &[], ty, len)
    }

    pub fn finish(&self, results: &[Flat<'_>]) -> Graph {
        let nodes = self.nodes.take();
        let parameters = nodes.iter().take_while(|node| node.op == Op::Parameter).count();
        Graph { nodes, parameters, results: results.iter().map(|it| it.id).collect() }
    }
}

/// What keeps kernels within their arrays, together with the clamping of offsets.
fn is_in_bounds(op: &Op, inputs: &[Flat<'_>], len: usize) -> bool {
    match op {
        Op::Map(_) => inputs.iter().all(|input| input.len == len),
        Op::View(layout) | Op::Gather(layout) => layout.len() == len && layout.fits(inputs[0].len),
        Op::Update(layout) => layout.len() == inputs[1].len && layout.fits(len),
        _ => true,
    }
}

/// The other side of an operation: a node, or a number to repeat.
pub trait Operand<'g> {
    fn like(self, other: Flat<'g>) -> Flat<'g>;
}

impl<'g> Operand<'g> for Flat<'g> {
    fn like(self, _: Self) -> Self {
        self
    }
}

impl<'g> Operand<'g> for i64 {
    fn like(self, other: Flat<'g>) -> Flat<'g> {
        other.filled(other.ty.encode(self))
    }
}

impl<'g> Operand<'g> for f64 {
    fn like(self, other: Flat<'g>) -> Flat<'g> {
        other.filled(other.ty.encode_float(self))
    }
}

impl<'g> Flat<'g> {
    /// An array of this type and length, with these bits in every element.
    pub fn filled(self, bits: u64) -> Self {
        self.builder.splat(self.ty, self.len, bits)
    }

    /// The bits of every element, if they are known and all the same.
    pub fn constant(self) -> Option<u64> {
        match self.builder.nodes.borrow()[self.id].op {
            Op::Splat(bits) => Some(bits),
            _ => None,
        }
    }

    /// What this is a view of, and how.
    pub fn viewed(self) -> Option<(Self, Layout)> {
        let nodes = self.builder.nodes.borrow();
        let Node { op: Op::View(layout), inputs, .. } = &nodes[self.id] else { return None };
        Some((Self { id: inputs[0], len: nodes[inputs[0]].len, ..self }, layout.clone()))
    }

    pub fn view(self, layout: &Layout) -> Self {
        let len = layout.len();
        match self.constant() {
            Some(bits) => self.builder.splat(self.ty, len, bits),
            None if len == 0 => self.builder.splat(self.ty, 0, 0),
            None if len == self.len && layout.is_dense() => self,
            None => self.builder.add(Op::View(layout.merged()), &[self], self.ty, len),
        }
    }

    /// This array's one element, `len` times.
    pub fn repeat(self, len: usize) -> Self {
        self.view(&Layout::repeated(&[len]))
    }

    /// This array with `values` written to `layout`, moved by `offset` if that is given.
    pub fn update(self, layout: &Layout, values: Self, offset: Option<Self>) -> Self {
        if values.len == 0 {
            return self;
        }
        if values.len == self.len && layout.is_dense() {
            return values;
        }
        let offset = offset.unwrap_or_else(|| self.builder.splat(Type::S64, 1, 0));
        self.builder.add(Op::Update(layout.merged()), &[self, values, offset], self.ty, self.len)
    }

    pub fn unary(self, prim: Prim) -> Self {
        self.builder.add(Op::Map(prim), &[self], self.ty, self.len)
    }

    pub fn math(self, function: Math) -> Self {
        let inline = self.builder.target.inlines_math.then(|| approximate::unary(function, self));
        inline.flatten().unwrap_or_else(|| self.unary(Prim::Math(function)))
    }

    pub fn mul_add(self, factor: impl Operand<'g>, term: impl Operand<'g>) -> Self {
        let inputs = [self, factor.like(self), term.like(self)];
        self.builder.add(Op::Map(Prim::MulAdd), &inputs, self.ty, self.len)
    }

    pub fn binary(self, prim: Prim, other: impl Operand<'g>) -> Self {
        use Prim::*;
        let other = other.like(self);
        let ty = if matches!(prim, Eq | Ne | Lt | Le) { Type::PRED } else { self.ty };
        // Adding zero to a float is not nothing: it clears the sign of -0.
        let identity = prim.identity(ty).filter(|_| !(prim == Add && ty.is_float()));
        match (self.constant(), other.constant()) {
            (Some(x), Some(y)) if let Some(bits) = prim.fold(self.ty, [x, y]) => {
                self.builder.splat(ty, self.len, bits)
            }
            (_, right @ Some(_)) if right == identity => self,
            (left @ Some(_), _) if left == identity => other,
            _ => self.builder.add(Op::Map(prim), &[self, other], ty, self.len),
        }
    }

    pub fn min(self, other: impl Operand<'g>) -> Self {
        self.binary(Prim::Min, other)
    }

    pub fn max(self, other: impl Operand<'g>) -> Self {
        self.binary(Prim::Max, other)
    }

    pub fn eq(self, other: impl Operand<'g>) -> Self {
        self.binary(Prim::Eq, other)
    }

    pub fn ne(self, other: impl Operand<'g>) -> Self {
        self.binary(Prim::Ne, other)
    }

    pub fn lt(self, other: impl Operand<'g>) -> Self {
        self.binary(Prim::Lt, other)
    }

    pub fn le(self, other: impl Operand<'g>) -> Self {
        self.binary(Prim::Le, other)
    }

    pub fn gt(self, other: impl Operand<'g>) -> Self {
        other.like(self).lt(self)
    }

    pub fn ge(self, other: impl Operand<'g>) -> Self {
        other.like(self).le(self)
    }

    pub fn abs(self) -> Self {
        if self.ty.is_float() { self.unary(Prim::Abs) } else { self.max(-self) }
    }

    /// `replacement` where `condition` is true, and this array elsewhere.
    pub fn unless(self, condition: Self, replacement: impl Operand<'g>) -> Self {
        let replacement = replacement.like(self);
        let inputs = [condition, replacement, self];
        match condition.constant() {
            Some(0) => self,
            Some(_) => replacement,
            None => self.builder.add(Op::Map(Prim::Select), &inputs, self.ty, self.len),
        }
    }

    /// The nearest values of another type. Integers wrap, and floats saturate.
    pub fn cast(self, ty: Type) -> Self {
        let zero = || self.builder.splat(ty, self.len, 0);
        match (self.ty.class, ty.class, self.constant()) {
            _ if self.ty == ty => self,
            (Class::Pred, ..) => zero().unless(self, 1),
            (Class::Float, Class::Pred, _) => self.ne(0),
            (_, Class::Pred, _) => self.widened().ne(0),
            (Class::Float, Class::Signed | Class::Unsigned, _) if ty.bytes < 4 => {
                let [low, high] = ty.range().map(|bits| ty.decode(bits));
                self.cast(Type::S32).max(low).min(high).cast(ty)
            }
            (Class::Signed, _, Some(bits)) if self.ty.bytes <= 4 || !ty.is_float() => {
                self.builder.splat(ty, self.len, ty.encode(self.ty.decode(bits)))
            }
            _ => self.builder.add(Op::Map(Prim::Convert), &[self], ty, self.len),
        }
    }

    /// This array, which is not negative, with the signs of `other`.
    pub fn with_sign(self, other: Self) -> Self {
        let sign = other.bitcast(Class::Signed) & -1 << (other.ty.bits() - 1);
        (self.bitcast(Class::Signed) | sign).bitcast(Class::Float)
    }

    /// The same values in at least 32 bits.
    pub fn widened(self) -> Self {
        match self.ty.class {
            Class::Pred => self.cast(Type::U32),
            _ => self.cast(Type { bytes: self.ty.bytes.max(4), ..self.ty }),
        }
    }

    /// The same bits in another class.
    pub fn bitcast(self, class: Class) -> Self {
        let ty = self.ty.with(class);
        match self.constant() {
            Some(bits) => self.builder.splat(ty, self.len, bits),
            None if ty.is_float() == self.ty.is_float() => self.cast(ty),
            None => self.builder.add(Op::Map(Prim::Bitcast), &[self], ty, self.len),
        }
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident $prim:ident),*) => {$(
        impl<'g, T: Operand<'g>> ops::$trait<T> for Flat<'g> {
            type Output = Self;

            fn $method(self, other: T) -> Self {
                self.binary(Prim::$prim, other)
            }
        }
    )*};
}

operators!(Add add Add, Sub sub Sub, Mul mul Mul, Div div Div, Rem rem Rem);
operators!(BitAnd bitand And, BitOr bitor Or, BitXor bitxor Xor, Shl shl Shl, Shr shr Shr);

impl ops::Neg for Flat<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        if self.ty.is_float() { self.unary(Prim::Neg) } else { self.filled(0) - self }
    }
}
