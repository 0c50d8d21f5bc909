//! Reductions. A window is only another view to reduce.

use std::rc::Rc;

use super::dot::accumulator;
use super::value::{Array, Value, storage};
use super::{Site, others};
use crate::builder::{Builder, Flat};
use crate::fault::{Result, refuse, require};
use crate::graph::{Graph, Op};
use crate::hlo::Window;
use crate::layout::{Layout, inverse};
use crate::scalar::{Prim, Type};

/// The most scalar operations in a reducer.
const MAX_REDUCER: usize = 1000;

/// The most values that are combined in a row. More would lose precision, and use few threads.
const LONGEST_RUN: usize = 4096;
/// The same down columns, where each value takes a cache line that its neighbours will need too.
const COLUMN_RUN: usize = 256;
/// The same for a reduction with too few results to fill the device.
const SHORT_RUN: usize = 64;

/// How to combine values, for each part of each operand at once.
pub struct Reducer<'g> {
    graph: Rc<Graph>,
    first: Vec<Flat<'g>>,
}

impl<'g> Reducer<'g> {
    /// `prim` must have an identity.
    pub fn monoid(builder: &'g Builder, prim: Prim, ty: Type) -> Self {
        let inner = Builder::new(builder.target);
        let result = inner.parameter(ty, 1).binary(prim, inner.parameter(ty, 1));
        let first = Vec::from_iter(prim.identity(ty).map(|bits| builder.splat(ty, 1, bits)));
        Self { graph: inner.finish(&[result]).into(), first }
    }

    /// Combines whole arrays, element by element.
    fn apply(&self, left: &[Flat<'g>], right: &[Flat<'g>]) -> Vec<Flat<'g>> {
        let (builder, len) = (left[0].builder, left[0].len);
        let mut values = [left, right].concat();
        for node in &self.graph.nodes[self.graph.parameters..] {
            let inputs: Vec<_> = node.inputs.iter().map(|&input| values[input]).collect();
            values.push(builder.add(node.op.clone(), &inputs, node.ty, len));
        }
        self.graph.results.iter().map(|&result| values[result]).collect()
    }

    fn first(&self, len: usize) -> Vec<Flat<'g>> {
        self.first.iter().map(|first| first.repeat(len)).collect()
    }

    /// Reduces every axis after the first `kept` of a view of `parts`.
    pub fn fold(&self, parts: &[Flat<'g>], layout: &Layout, kept: usize) -> Vec<Flat<'g>> {
        let (builder, dims) = (parts[0].builder, layout.dims());
        let [len, run] = [&dims[..kept], &dims[kept..]].map(|dims| dims.iter().product::<usize>());
        if len == 0 || run == 0 {
            return self.first(len);
        }
        if let Some(prim) = self.graph.monoid()
            && self.first[0].constant() != prim.identity(parts[0].ty)
        {
            // Then emitters may start any number of partial results from the first value.
            let plain = Self::monoid(builder, prim, parts[0].ty);
            return self.apply(&self.first(len), &plain.fold(parts, layout, kept));
        }
        let is_across_rows = layout.axes.last().is_some_and(|axis| axis.stride > 1);
        // A GPU's threads share a monoid's run by themselves.
        let longest = if len < builder.target.threads && self.graph.monoid().is_none() {
            SHORT_RUN
        } else if is_across_rows {
            COLUMN_RUN
        } else {
            LONGEST_RUN
        };
        if run > longest {
            return self.fold_in_stages(parts, layout, kept, longest);
        }
        let mut inputs: Vec<_> = parts.iter().map(|part| part.view(layout)).collect();
        if run == 1 {
            return self.apply(&self.first(len), &inputs);
        }
        inputs.extend(&self.first);
        let types: Vec<_> = parts.iter().map(|part| (part.ty, len)).collect();
        builder.add_many(Op::Reduce(self.graph.clone()), &inputs, &types)
    }

    /// Cuts one axis into pieces, reduces each, and then reduces their results.
    fn fold_in_stages(
        &self,
        parts: &[Flat<'g>],
        layout: &Layout,
        kept: usize,
        mut room: usize,
    ) -> Vec<Flat<'g>> {
        let mut dim = layout.axes.len() - 1;
        while layout.axes[dim].len <= room {
            room /= layout.axes[dim].len;
            dim -= 1;
        }
        let axis = layout.axes[dim];
        let even = (room.div_ceil(4)..=room).rev().find(|&size| axis.len.is_multiple_of(size));
        let size = even.unwrap_or(room);
        let (pieces, left_over) = (axis.len / size, axis.len % size);

        let mut cut = layout.clone().slice(dim, 0, size, pieces);
        cut.axes.insert(dim + 1, axis.every(1, size));
        // Partial results go in the order of the memory that they are from, so that vectors can too.
        let mut order = Vec::from_iter(0..cut.axes.len());
        order[..=dim].sort_by_key(|&it| -cut.axes[it].stride);
        let sorted = cut.pick(&order);
        let partial = self.fold(parts, &sorted, dim + 1);
        let places = Layout::row_major(&sorted.dims()[..=dim]).pick(&inverse(&order[..=dim]));
        let total = self.fold(&partial, &places, kept);
        if left_over == 0 {
            return total;
        }
        let rest = layout.clone().slice(dim, pieces * size, 1, left_over);
        self.apply(&total, &self.fold(parts, &rest, kept))
    }

    /// Running totals along one axis, where `all` says which way each runs through `parts`. Those of
    /// neighbouring pairs give every other one. Window by window they would take quadratic time.
    fn scan(&self, parts: &[Flat<'g>], all: &Layout, dim: usize, back: bool) -> Vec<Flat<'g>> {
        let (mut dims, len) = (all.dims(), all.axes[dim].len);
        if len == 1 {
            return parts.to_vec();
        }
        let view = |parts: &[Flat<'g>], layout: &Layout| {
            Vec::from_iter(parts.iter().map(|it| it.view(layout)))
        };
        let join = |before: &[_], next: &[_]| {
            if back { self.apply(next, before) } else { self.apply(before, next) }
        };
        let (pairs, others) = (len / 2, (len - 1) / 2);
        let [start, left, right, rest] = [(0, 1), (0, pairs), (1, pairs), (2, others)]
            .map(|(from, count)| all.clone().slice(dim, from, 2, count));
        dims[dim] = pairs;
        let half = Layout::row_major(&dims);
        let odd = self.scan(&join(&view(parts, &left), &view(parts, &right)), &half, dim, back);
        let even = join(&view(&odd, &half.slice(dim, 0, 1, others)), &view(parts, &rest));
        let weave = |(at, part): (usize, &Flat<'g>)| {
            let whole = part.builder.add(Op::Undefined, &[], part.ty, part.len);
            whole
                .update(&start, part.view(&start), None)
                .update(&right, odd[at], None)
                .update(&rest, even[at], None)
        };
        parts.iter().enumerate().map(weave).collect()
    }
}

/// The dimension and direction, if these windows give running totals along a long one.
fn as_scan(window: &[Window], dims: &[usize]) -> Option<(usize, bool)> {
    let mut active = (0..dims.len()).filter(|&dim| window[dim] != Window::UNIT);
    let dim = active.next().filter(|&dim| dims[dim] > SHORT_RUN && active.next().is_none())?;
    let (size, rest) = (dims[dim], dims[dim] as i64 - 1);
    let is = |padding| window[dim] == Window { size, padding, ..Window::UNIT };
    (is([rest, 0]) || is([0, rest])).then(|| (dim, is([0, rest])))
}

fn parts_of<'a, 'g: 'a>(arrays: impl IntoIterator<Item = &'a Array<'g>>) -> Vec<Flat<'g>> {
    arrays.into_iter().flat_map(Array::flat).collect()
}

/// Arrays of the types of `models`, from their parts.
fn regroup<'g>(models: &[&Array<'_>], dims: &[usize], parts: Vec<Flat<'g>>) -> Vec<Value<'g>> {
    let mut parts = parts.into_iter();
    let array = |model: &&Array<'_>| {
        Value::Array(Array::new(model.element, dims, parts.by_ref().take(model.parts.len())))
    };
    models.iter().map(array).collect()
}

fn one_or_tuple(mut values: Vec<Value<'_>>) -> Value<'_> {
    if values.len() == 1 { values.remove(0) } else { Value::Tuple(values.into()) }
}

impl<'g> Site<'_, 'g> {
    /// `operands` are the arrays, and then the first value for each.
    fn reducer(&self, operands: &[&Array<'g>]) -> Result<Reducer<'g>> {
        let (arrays, first) = operands.split_at(operands.len() / 2);
        require!(
            !arrays.is_empty() && arrays.len() == first.len(),
            "expected arrays and as many initial values, found {} operands",
            operands.len()
        );
        let (inner, mut parameters) = (Builder::new(self.builder.target), Vec::new());
        for (array, first) in arrays.iter().zip(first).chain(arrays.iter().zip(first)) {
            require!(
                array.dims() == arrays[0].dims(),
                "the operands disagree: {array} and {}",
                arrays[0]
            );
            first.expect_scalar(array.element, "the initial value")?;
            let (ty, parts) = storage(array.element)?;
            parameters.extend((0..parts).map(|_| inner.parameter(ty, 1)));
        }
        let arguments = regroup(operands, &[], parameters);
        let callee = self.context.find(self.attributes.callee("to_apply")?)?;
        let result = self.context.inline(&inner, callee, &Vec::from_iter(&arguments))?;
        let results = match &result {
            Value::Tuple(values) if arrays.len() > 1 => &values[..],
            _ => std::slice::from_ref(&result),
        };
        require!(results.len() == arrays.len(), "the reducer gives {result}");
        let results = results.iter().map(Value::array).collect::<Result<Vec<_>>>()?;
        for (result, array) in results.iter().zip(arrays) {
            result.expect_scalar(array.element, "the reducer's result")?;
        }

        let graph = inner.finish(&parts_of(results));
        let is_scalar = |op: &Op| matches!(op, Op::Parameter | Op::Splat(_) | Op::Map(_));
        if graph.nodes.len() > MAX_REDUCER || !graph.nodes.iter().all(|node| is_scalar(&node.op)) {
            refuse!(Unsupported, "a reducer must be at most {MAX_REDUCER} operations on scalars");
        }
        let first = parts_of(first.iter().copied());
        Ok(Reducer { graph: graph.into(), first })
    }

    /// The operation, if the reducer does nothing but add or multiply its parameters.
    fn sum_or_product(&self) -> Result<Option<Prim>> {
        let callee = self.context.find(self.attributes.callee("to_apply")?)?;
        let root = &callee.instructions[callee.root];
        let is_plain = callee.parameters.iter().all(|it| root.operands.contains(it));
        Ok(match root.opcode {
            "add" if is_plain => Some(Prim::Add),
            "multiply" if is_plain => Some(Prim::Mul),
            _ => None,
        })
    }

    /// Sums and products of 16-bit floats are kept in `f32`: in `bf16`, 256 + 1 is 256.
    fn reduction(
        &self,
        lower: fn(&Self, &[&Array<'g>], &Reducer<'g>) -> Result<Value<'g>>,
    ) -> Result<Value<'g>> {
        let operands = self.all_arrays()?;
        let reducer = self.reducer(&operands)?;
        let (element, wide) = (operands[0].element, accumulator(operands[0].element));
        let Some(prim) = self.sum_or_product()?.filter(|_| wide != element) else {
            return lower(self, &operands, &reducer);
        };
        let (x, first) = (operands[0].convert(wide)?, operands[1].convert(wide)?);
        let plain = Reducer::monoid(self.builder, prim, Type::F32);
        let totals = lower(self, &[&x, &first], &Reducer { first: parts_of([&first]), ..plain })?;
        totals.array()?.convert(element).map(Value::Array)
    }

    pub(super) fn reduce(&self) -> Result<Value<'g>> {
        self.reduction(Self::over_dimensions)
    }

    pub(super) fn reduce_window(&self) -> Result<Value<'g>> {
        self.reduction(Self::over_windows)
    }

    fn over_dimensions(&self, operands: &[&Array<'g>], reducer: &Reducer<'g>) -> Result<Value<'g>> {
        let arrays = &operands[..operands.len() / 2];
        let all = Layout::row_major(&arrays[0].dims());
        let mut reduced = self.attributes.sizes("dimensions")?;
        let kept = others(&reduced, all.axes.len())?;
        reduced.sort_unstable();
        let layout = all.pick(&[&kept[..], &reduced].concat());
        let parts = reducer.fold(&parts_of(arrays.iter().copied()), &layout, kept.len());
        Ok(one_or_tuple(regroup(arrays, &all.pick(&kept).dims(), parts)))
    }

    fn over_windows(&self, operands: &[&Array<'g>], reducer: &Reducer<'g>) -> Result<Value<'g>> {
        let (arrays, first) = operands.split_at(operands.len() / 2);
        let (mut dims, rank) = (arrays[0].dims(), arrays[0].rank());
        let window = self.attributes.window(rank)?;
        let parts = if let Some((dim, back)) = as_scan(&window, &dims) {
            let all = Layout::row_major(&dims);
            let all = if back { all.reverse(dim) } else { all };
            let totals = reducer.scan(&parts_of(arrays.iter().copied()), &all, dim, back);
            reducer.apply(&reducer.first(all.len()), &totals)
        } else {
            let windows =
                arrays.iter().zip(first).map(|(array, first)| array.windows(first, &window));
            let windows = windows.collect::<Result<Vec<_>>>()?;
            dims = windows[0].dims();
            reducer.fold(&parts_of(&windows), &Layout::row_major(&dims), rank)
        };
        Ok(one_or_tuple(regroup(arrays, &dims[..rank], parts)))
    }
}
