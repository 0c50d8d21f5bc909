//! Products of matrices: by BLAS where it has the type, and otherwise as a reduction.

use se_core::library::DataType;
use se_transfer::ElementType;

use super::convert::{from_numbers, to_numbers};
use super::reduce::Reducer;
use super::value::{Array, count, storage};
use super::{Site, complex, others};
use crate::builder::Flat;
use crate::fault::{Result, require};
use crate::graph::Op;
use crate::layout::{Axis, Layout};
use crate::library::{Call, Product};
use crate::scalar::Prim;

/// A product of this many multiplications takes less time than a call of BLAS does to start.
const TINY: usize = 1024;

impl<'g> Site<'_, 'g> {
    pub(super) fn dot(&self) -> Result<Array<'g>> {
        let [lhs, rhs] = self.arrays()?;
        // The batch, free and contracting dimensions.
        let groups = |array: &Array<'_>, side: &str| -> Result<_> {
            let batch = self.attributes.sizes(&format!("{side}_batch_dims"))?;
            let summed = self.attributes.sizes(&format!("{side}_contracting_dims"))?;
            let free = others(&[&batch[..], &summed].concat(), array.rank())?;
            Ok([batch, free, summed])
        };
        let (left, right) = (groups(lhs, "lhs")?, groups(rhs, "rhs")?);
        let [batch, rows, depth] = left.each_ref().map(|dims| lhs.layout.pick(dims).dims());
        let [same_batch, columns, same_depth] =
            right.each_ref().map(|it| rhs.layout.pick(it).dims());
        require!(
            batch == same_batch && depth == same_depth,
            "the batch or contracting dimensions of {lhs} and {rhs} disagree"
        );
        let dims = [&batch[..], &rows, &columns].concat();
        count(&dims)?;
        let [batch, rows, columns, depth] =
            [batch, rows, columns, depth].map(|dims| dims.iter().product());
        let a = lhs.transpose(&left.concat()).reshape(&[batch, rows, depth]);
        let b = rhs.transpose(&right.concat()).reshape(&[batch, columns, depth]);
        Ok(multiply(&a, &b.transpose(&[0, 2, 1]), self.shape()?.element())?.reshape(&dims))
    }
}

/// The type that sums of products are kept in.
pub fn accumulator(element: ElementType) -> ElementType {
    if matches!(element, ElementType::F16 | ElementType::BF16) { ElementType::F32 } else { element }
}

fn data_type(element: ElementType) -> Option<DataType> {
    Some(match element {
        ElementType::F16 => DataType::F16,
        ElementType::BF16 => DataType::BF16,
        ElementType::F32 => DataType::F32,
        ElementType::F64 => DataType::F64,
        ElementType::C64 => DataType::C64,
        ElementType::C128 => DataType::C128,
        _ => return None,
    })
}

/// The product of two batches of matrices.
pub fn multiply<'g>(a: &Array<'g>, b: &Array<'g>, element: ElementType) -> Result<Array<'g>> {
    let (builder, sums) = (a.builder(), accumulator(element));
    let [batch, rows, depth] = [0, 1, 2].map(|dim| a.layout.axes[dim].len);
    let dims = [batch, rows, b.layout.axes[2].len];
    let is_plain = a.element == b.element && accumulator(a.element) == sums;
    let factors = if is_plain { a.element } else { sums };
    let (a, b) = (a.convert(factors)?, b.convert(factors)?);
    let is_large = depth > 1 && (rows * depth).saturating_mul(dims[2]) > TINY;
    match data_type(factors).zip(data_type(sums)) {
        Some((factors, result)) if builder.target.has_blas && is_large => {
            let ((a, left), (b, right), (ty, parts)) = (matrices(&a), matrices(&b), storage(sums)?);
            let layouts = [left, right, Layout::row_major(&dims)];
            let call = Call::Product(Product { layouts, factors, result }.into());
            let memory = builder.add(Op::Library(call), &[a, b], ty, parts * count(&dims)?);
            Array::from_memory(sums, &dims, memory).convert(element)
        }
        _ => Ok(Array::new(element, &dims, from_numbers(&sum_products(&a, &b)?, element)?)),
    }
}

/// Memory that holds `array`, and its layout there. Slices and transposes need no copy.
fn matrices<'g>(array: &Array<'g>) -> (Flat<'g>, Layout) {
    let [batch, rows, columns] = [0, 1, 2].map(|dim| array.layout.axes[dim]);
    let is_run = |axis: Axis| axis.len == 1 || axis.stride == 1;
    let clears = |axis: Axis, run: Axis| axis.len == 1 || axis.stride >= run.len as i64;
    let is_matrix =
        is_run(columns) && clears(rows, columns) || is_run(rows) && clears(columns, rows);
    match array.parts[..] {
        [memory] if is_matrix && batch.stride >= 0 => {
            (memory, array.layout.with_axes([batch, rows, columns].map(|it| it.every(1, it.len))))
        }
        _ => (array.to_memory(), Layout::row_major(&array.dims())),
    }
}

fn sum_products<'g>(a: &Array<'g>, b: &Array<'g>) -> Result<Vec<Flat<'g>>> {
    let (left, right, still) = (&a.layout.axes, &b.layout.axes, |it| Axis { stride: 0, ..it });
    let left_terms = a.layout.with_axes([left[0], left[1], still(right[2]), left[2]]);
    let right_terms = b.layout.with_axes([right[0], still(left[1]), right[2], right[1]]);
    count(&left_terms.dims())?;
    let terms = Layout::row_major(&left_terms.dims());
    let numbers = [a.with_layout(left_terms), b.with_layout(right_terms)]
        .map(|array| to_numbers(&array.flat(), array.element))
        .concat();
    let (sum, products) = match numbers[..] {
        [x, y] if a.element == ElementType::Pred => (Prim::Or, vec![x & y]),
        [x, y] => (Prim::Add, vec![x * y]),
        _ => (Prim::Add, complex::apply("multiply", &numbers).into_iter().flatten().collect()),
    };
    let reducer = Reducer::monoid(a.builder(), sum, numbers[0].ty);
    Ok(products.into_iter().flat_map(|part| reducer.fold(&[part], &terms, 3)).collect())
}
