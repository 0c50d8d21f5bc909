//! Convolutions: by the DNN library where it can, and otherwise as a product with the windows.

use se_core::dnn::{self, Images};
use se_transfer::ElementType;

use super::Site;
use super::dot::{accumulator, multiply};
use super::value::{Array, count};
use crate::fault::{Result, refuse, require};
use crate::graph::Op;
use crate::hlo::Window;
use crate::layout::inverse;
use crate::library::{Call, Convolution};
use crate::scalar::Type;

/// Where `labels`, such as `b01f`, has `first`, each digit in turn, and `last`.
fn order(labels: &str, [first, last]: [char; 2], rank: usize) -> Option<Vec<usize>> {
    let digits = ('0'..='9').take(rank.checked_sub(2)?);
    let places = [first].into_iter().chain(digits).chain([last]).map(|label| labels.find(label));
    places.collect::<Option<Vec<_>>>().filter(|it| it.len() == rank && labels.len() == rank)
}

/// The order that moves one dimension to another place.
fn moving(rank: usize, from: usize, to: usize) -> Vec<usize> {
    let mut order = Vec::from_iter((0..rank).filter(|&dim| dim != from));
    order.insert(to, from);
    order
}

impl<'g> Site<'_, 'g> {
    pub(super) fn convolution(&self) -> Result<Array<'g>> {
        let ([input, kernel], element) = (self.arrays()?, self.shape()?.element());
        let (labels, rank) = (self.attributes.text("dim_labels")?, input.rank());
        let orders = labels.split_once("->").and_then(|(operands, result)| {
            let (left, right) = operands.split_once('_').filter(|_| kernel.rank() == rank)?;
            let [batched, filters] = [['b', 'f'], ['i', 'o']];
            Some([
                order(left, batched, rank)?,
                order(right, filters, rank)?,
                order(result, batched, rank)?,
            ])
        });
        let Some([input_order, kernel_order, result_order]) = orders else {
            refuse!(InvalidArgument, "`{labels:.80}` does not label {input} and {kernel}");
        };
        // From here on, `x` is batch, space, features, and `filter` is space, inputs, outputs.
        let (last, window) = (rank - 1, self.attributes.window(rank - 2)?);
        let mut x = input.transpose(&input_order);
        let mut filter = kernel.transpose(&kernel_order).transpose(&moving(rank, 0, last - 1));
        for (dim, window) in window.iter().enumerate() {
            require!(window.size == filter.dims()[dim], "the window is not the size of {kernel}");
            if window.reversed {
                filter.layout = filter.layout.reverse(dim);
            }
        }

        let feature_groups = self.attributes.size_or("feature_group_count", 1)?;
        let batch_groups = self.attributes.size_or("batch_group_count", 1)?;
        let (mut dims, groups) = (x.dims(), feature_groups.max(batch_groups));
        require!(
            feature_groups.min(batch_groups) == 1
                && dims[0].is_multiple_of(batch_groups)
                && filter.dims()[last].is_multiple_of(groups)
                && filter.dims()[last - 1].checked_mul(feature_groups) == Some(dims[last]),
            "{input} and {kernel} do not make {feature_groups} feature groups and {batch_groups} \
             batch groups"
        );
        if batch_groups > 1 {
            // Groups of the batch become groups of features.
            dims[0] /= groups;
            let apart = [&[groups], &dims[..]].concat();
            count(&apart)?;
            dims[last] *= groups;
            x = x.reshape(&apart).transpose(&moving(rank + 1, 0, last)).reshape(&dims);
        }

        let y = convolve(&x, &filter, &window, groups, accumulator(element))?.convert(element)?;
        Ok(y.transpose(&inverse(&result_order)))
    }
}

fn convolve<'g>(
    x: &Array<'g>,
    filter: &Array<'g>,
    window: &[Window],
    groups: usize,
    element: ElementType,
) -> Result<Array<'g>> {
    let (builder, rank) = (x.builder(), x.rank());
    let (x, filter) = (x.convert(element)?, filter.convert(element)?);
    let whole_window = [&[Window::UNIT], window, &[Window::UNIT]].concat();
    let lengths = || whole_window.iter().zip(x.dims());
    let mut dims: Vec<_> = lengths().map(|(window, len)| window.positions(len)).collect();
    let outputs = filter.dims()[rank - 1];
    dims[rank - 1] = outputs;
    let zero = Array::zeros(builder, element, &[])?;
    if count(&dims)? == 0 || x.layout.len() == 0 {
        return Array::zeros(builder, element, &dims);
    }

    let is_small = |it: &Window| it.stride.max(it.dilation) <= i32::MAX as usize;
    if builder.target.has_dnn
        && element == ElementType::F32
        && rank <= 4
        && window.iter().all(is_small)
    {
        // The library pads, but does not crop or spread its input.
        let is_plain =
            |it: &Window| it.base_dilation == 1 && it.padding.iter().all(|&pad| pad >= 0);
        if window.iter().all(is_plain) {
            return Ok(call(&x, &filter, window, groups, &dims));
        }
        let rest: Vec<_> = window.iter().map(|&it| Window { padding: [0; 2], ..it }).collect();
        return Ok(call(&x.pad(&zero, &whole_window)?, &filter, &rest, groups, &dims));
    }

    // A row for each position, with the taps and one group's features as its columns.
    let (features, positions) = (x.dims()[rank - 1] / groups, dims[..rank - 1].iter().product());
    let mut patches = x.windows(&zero, &whole_window)?;
    let feature = patches.layout.axes.remove(rank - 1);
    patches.layout.axes.insert(0, feature.every(features, groups));
    patches.layout.axes.push(feature.every(1, features));
    let depth = filter.layout.len() / outputs;
    let filter = filter.reshape(&[depth, groups, outputs / groups]).transpose(&[1, 0, 2]);
    let y = multiply(&patches.reshape(&[groups, positions, depth]), &filter, element)?;
    Ok(y.transpose(&[1, 0, 2]).reshape(&dims))
}

/// `dims` are the result's.
fn call<'g>(
    x: &Array<'g>,
    filter: &Array<'g>,
    window: &[Window],
    groups: usize,
    dims: &[usize],
) -> Array<'g> {
    let (rank, input) = (x.rank(), x.dims());
    let (mut size, mut sides) = ([1; 2], [Window::UNIT; 2]);
    size[4 - rank..].copy_from_slice(&input[1..rank - 1]);
    sides[4 - rank..].copy_from_slice(window);
    let convolution = Convolution {
        input: Images::nhwc(input[0], size[0], size[1], input[rank - 1]),
        filters: dims[rank - 1],
        window: dnn::Window {
            size: sides.map(|side| side.size),
            stride: sides.map(|side| side.stride),
            padding: sides.map(|side| side.padding.map(|pad| pad as usize)),
            dilation: sides.map(|side| side.dilation),
        },
        groups,
    };
    let (op, inputs) =
        (Op::Library(Call::Convolution(convolution.into())), [x, filter].map(Array::to_memory));
    Array::new(x.element, dims, [x.builder().add(op, &inputs, Type::F32, dims.iter().product())])
}
