//! Writing a root, and the nodes that are fused into it, as a [`Nest`].

use rustc_hash::FxHashMap;

use crate::fuse::Role;
use crate::graph::{Graph, Id, Op};
use crate::index::{Index, Split};
use crate::layout::Layout;
use crate::nest::{Argument, Expression, Instruction, Nest, Place, Store, Total, Value};
use crate::scalar::{Prim, Type};

/// The kernel of `root`, and the node that each of its arguments holds.
pub fn build(graph: &Graph, roles: &[Role], root: Id) -> (Nest, Vec<Id>) {
    let node = &graph.nodes[root];
    let (elements, results) = match node.op {
        Op::Reduce(_) => (graph.nodes[node.inputs[0]].len, node.len),
        Op::Update(ref layout) => (layout.len(), layout.len()),
        _ => (node.len, node.len),
    };
    // Where each round of the loops is among the elements. They start flat, and views split them
    // until every index is linear.
    let mut loops = Layout::row_major(&[results, elements / results]);
    loops.axes.retain(|axis| axis.len > 1);
    let (mut kept, mut may_tile) = (usize::from(results > 1), results == elements);
    loop {
        let nest = Nest { lens: loops.dims(), kept, ..Nest::default() };
        let (arguments, values, known) = Default::default();
        let mut writer = Writer { graph, roles, root, nest, arguments, values, known };
        let strides = loops.axes.iter().map(|axis| axis.stride).collect();
        match writer.write(Index { offset: 0, strides, shift: None }) {
            Err(Split { axis, inner }) => {
                let whole = loops.axes[axis];
                loops.axes[axis] = whole.every(inner, whole.len / inner);
                loops.axes.insert(axis + 1, whole.every(1, inner));
                kept += usize::from(axis < kept);
            }
            Ok(()) if may_tile && let Some(tiled) = tile(&loops, &writer.nest) => {
                (kept, may_tile, loops) = (tiled.axes.len(), false, tiled);
            }
            Ok(()) => return (writer.nest, writer.arguments),
        }
    }
}

/// Loops over tiles, if the nest transposes a large array. Else each load would take a cache line.
fn tile(loops: &Layout, nest: &Nest) -> Option<Layout> {
    let last = loops.axes.len().checked_sub(1).filter(|_| loops.len() >= 1 << 14)?;
    let memory = nest.places.iter().filter(|place| place.argument.is_some());
    let mut far = memory.map(|it| &it.index.strides).filter(|strides| strides[last].abs() >= 16);
    let along = far.find_map(|strides| strides.iter().position(|stride| stride.abs() == 1))?;
    let mut tiled = loops.clone();
    let [columns, rows] = [last, along].map(|axis| {
        let whole = tiled.axes[axis];
        let side =
            [16, 8].into_iter().find(|&it| whole.len.is_multiple_of(it)).unwrap_or(whole.len);
        tiled.axes[axis] = whole.every(side, whole.len / side);
        whole.every(1, side)
    });
    tiled.axes.extend([rows, columns]);
    tiled.axes.retain(|axis| axis.len > 1);
    Some(tiled)
}

struct Writer<'a> {
    graph: &'a Graph,
    roles: &'a [Role],
    root: Id,
    nest: Nest,
    arguments: Vec<Id>,
    values: FxHashMap<(Id, Index), Value>,
    known: FxHashMap<(Expression, Type), Value>,
}

impl Writer<'_> {
    /// `each` is the position of a round among the elements.
    fn write(&mut self, each: Index) -> Result<(), Split> {
        let (node, lens) = (&self.graph.nodes[self.root], &self.nest.lens);
        let [origin, result] = [0, self.nest.kept].map(|it| Index::row_major(lens, it));
        match &node.op {
            Op::Update(layout) => {
                let value = self.value(node.inputs[1], &each)?;
                let offset = self.value(node.inputs[2], &origin)?;
                let index = self.through(&each, layout)?;
                let index = self.shifted(index, offset);
                self.store(self.root, index, value);
            }
            Op::Reduce(reducer) => {
                let (arrays, first) = node.inputs.split_at(node.inputs.len() / 2);
                let ty = |total: usize| reducer.nodes[total].ty;
                let mut values: Vec<_> =
                    (0..arrays.len()).map(|it| self.add(Expression::Total(it), ty(it))).collect();
                for &array in arrays {
                    values.push(self.value(array, &each)?);
                }
                for node in &reducer.nodes[reducer.parameters..] {
                    let expression = match node.op {
                        Op::Splat(bits) => Expression::Constant(bits),
                        Op::Map(prim) => Expression::Apply(
                            prim,
                            node.inputs.iter().map(|&it| values[it]).collect(),
                        ),
                        _ => unreachable!("lowering has checked that a reducer is scalar"),
                    };
                    values.push(self.add(expression, node.ty));
                }
                for (total, part) in self.graph.outputs(self.root).enumerate() {
                    let first = self.value(first[total], &origin)?;
                    let place = self.place(Some(part), result.clone(), true);
                    self.nest.totals.push(Total {
                        first,
                        next: values[reducer.results[total]],
                        place,
                    });
                }
                self.nest.monoid = reducer.monoid();
            }
            _ => {
                let value = self.compute(self.root, &each)?;
                self.store(self.root, each, value);
            }
        }
        Ok(())
    }

    /// One element of a node.
    fn value(&mut self, id: Id, index: &Index) -> Result<Value, Split> {
        let (node, key) = (&self.graph.nodes[id], (id, index.clone()));
        if let Some(&value) = self.values.get(&key) {
            return Ok(value);
        }
        let value = match (self.roles[id], &node.op) {
            (_, Op::Splat(_) | Op::Iota) | (Role::None, Op::View(_)) => self.compute(id, index)?,
            (Role::Fused { root, is_stored }, _) if root == self.root => {
                let value = self.compute(id, index)?;
                if is_stored {
                    self.store(id, index.clone(), value);
                }
                value
            }
            _ => {
                let place = self.place(Some(id), index.clone(), false);
                self.add(Expression::Load(place), node.ty)
            }
        };
        self.values.insert(key, value);
        Ok(value)
    }

    fn compute(&mut self, id: Id, index: &Index) -> Result<Value, Split> {
        let node = &self.graph.nodes[id];
        Ok(match &node.op {
            Op::Splat(bits) => self.add(Expression::Constant(*bits), node.ty),
            Op::Iota => self.position(index, node.ty),
            Op::Map(prim) => {
                let operands = node.inputs.iter().map(|&input| self.value(input, index));
                let expression = Expression::Apply(*prim, operands.collect::<Result<_, _>>()?);
                self.add(expression, node.ty)
            }
            Op::View(layout) => {
                let source = self.through(index, layout)?;
                self.value(node.inputs[0], &source)?
            }
            Op::Gather(layout) => {
                let (offset, source) =
                    (self.value(node.inputs[1], index)?, self.through(index, layout)?);
                let source = self.shifted(source, offset);
                self.value(node.inputs[0], &source)?
            }
            _ => unreachable!("nothing else is fused"),
        })
    }

    fn through(&mut self, index: &Index, view: &Layout) -> Result<Index, Split> {
        match index.through(view, &self.nest.lens) {
            Ok(source) => return Ok(source),
            Err(Some(split)) => return Err(split),
            Err(None) => {}
        }
        // No loops suit both, so the kernel divides.
        let mut source = Index { offset: view.offset, ..Index::row_major(&self.nest.lens, 0) };
        let mut rest = self.position(index, Type::S64);
        for (dim, axis) in view.axes.iter().enumerate().rev() {
            let mut digit = rest;
            if dim > 0 {
                [digit, rest] =
                    [Prim::Rem, Prim::Div].map(|prim| self.by(prim, rest, axis.len as i64));
            }
            let offset = self.by(Prim::Mul, digit, axis.stride);
            source = self.shifted(source, offset);
        }
        Ok(source)
    }

    fn by(&mut self, prim: Prim, value: Value, constant: i64) -> Value {
        let constant = self.add(Expression::Constant(constant as u64), Type::S64);
        self.apply(prim, &[value, constant], Type::S64)
    }

    fn shifted(&mut self, mut index: Index, offset: Value) -> Index {
        match (&self.nest.code[offset].expression, index.shift) {
            (Expression::Constant(offset), _) => index.offset += *offset as i64,
            (_, Some(shift)) => {
                index.shift = Some(self.apply(Prim::Add, &[shift, offset], Type::S64))
            }
            (_, None) => index.shift = Some(offset),
        }
        index
    }

    fn position(&mut self, index: &Index, ty: Type) -> Value {
        let place = self.place(None, Index { shift: None, ..index.clone() }, false);
        let linear = self.add(Expression::Position(place), ty);
        let Some(mut shift) = index.shift else { return linear };
        if ty != Type::S64 {
            shift = self.apply(Prim::Convert, &[shift], ty);
        }
        self.apply(Prim::Add, &[linear, shift], ty)
    }

    fn place(&mut self, node: Option<Id>, index: Index, is_written: bool) -> usize {
        let argument = node.map(|id| {
            let len = self.graph.nodes[id].len;
            debug_assert!(index.shift.is_some() || index.stays_below(len, &self.nest.lens));
            self.arguments.iter().position(|&known| known == id).unwrap_or_else(|| {
                self.arguments.push(id);
                self.nest.arguments.push(Argument { ty: self.graph.nodes[id].ty, is_written });
                self.arguments.len() - 1
            })
        });
        self.nest.places.push(Place { argument, index });
        self.nest.places.len() - 1
    }

    fn store(&mut self, id: Id, index: Index, value: Value) {
        let place = self.place(Some(id), index, true);
        self.nest.stores.push(Store { place, value });
    }

    fn apply(&mut self, prim: Prim, operands: &[Value], ty: Type) -> Value {
        self.add(Expression::Apply(prim, operands.into()), ty)
    }

    fn add(&mut self, expression: Expression, ty: Type) -> Value {
        let Nest { lens, places, code, .. } = &mut self.nest;
        *self.known.entry((expression.clone(), ty)).or_insert_with(|| {
            let axes = match &expression {
                Expression::Constant(_) => 0,
                Expression::Position(place) | Expression::Load(place) => {
                    let index = &places[*place].index;
                    index.axes() | index.shift.map_or(0, |shift| code[shift].axes)
                }
                Expression::Apply(_, operands) => {
                    operands.iter().fold(0, |all, &it| all | code[it].axes)
                }
                Expression::Total(_) => (1 << lens.len()) - 1,
            };
            code.push(Instruction { expression, ty, axes });
            code.len() - 1
        })
    }
}
