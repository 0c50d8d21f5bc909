//! Operations that move elements to places known only at run time. Every index is clamped.

use super::value::{Array, count};
use super::{Site, others};
use crate::builder::Flat;
use crate::fault::{Result, refuse, require};
use crate::graph::Op;
use crate::layout::{Axis, Layout};
use crate::scalar::Type;

/// How far `size` elements that start at `index` along `axis` are from its start, kept inside it.
fn displacement(index: Flat<'_>, axis: Axis, size: usize) -> Flat<'_> {
    let last = (axis.len - size) as i64;
    let constant = |value: i64| index.builder.splat(Type::S64, index.len, value as u64);
    match index.constant().map(|bits| index.ty.decode(bits)) {
        _ if last == 0 => constant(0),
        Some(start @ 0..) => constant(start.min(last) * axis.stride),
        _ if index.ty.is_signed() => index.cast(Type::S64).max(0).min(last) * axis.stride,
        _ => index.cast(Type { bytes: 8, ..index.ty }).min(last).cast(Type::S64) * axis.stride,
    }
}

/// The layout of a block of `x` at its start.
fn block(x: &Array<'_>, sizes: &[usize]) -> Result<Layout> {
    let fits =
        sizes.len() == x.rank() && sizes.iter().zip(x.dims()).all(|(&size, len)| size <= len);
    require!(fits, "a slice of sizes {sizes:?} does not fit in {x}");
    Ok(x.layout.with_axes(x.layout.axes.iter().zip(sizes).map(|(axis, &len)| axis.every(1, len))))
}

/// The offset of a block of `x` that starts at these scalars.
fn start<'g>(x: &Array<'g>, sizes: &[usize], indices: &[&Array<'g>]) -> Result<Flat<'g>> {
    require!(indices.len() == x.rank(), "{x} is given {} start indices", indices.len());
    let mut offset = x.builder().splat(Type::S64, 1, 0);
    for ((index, &axis), &size) in indices.iter().zip(&x.layout.axes).zip(sizes) {
        require!(index.is_integer() && index.rank() == 0, "a start index is {index}");
        offset = offset + displacement(index.flat()[0], axis, size);
    }
    Ok(offset)
}

impl<'g> Array<'g> {
    /// The elements of `layout`, each moved by one of `offsets`.
    fn gather(&self, mut layout: Layout, offsets: Flat<'g>) -> Self {
        if let Some(offset) = offsets.constant() {
            layout.offset += offset as i64;
            return self.with_layout(layout);
        }
        let op = Op::Gather(layout.merged());
        let gather = |&part: &Flat<'g>| match part.constant() {
            Some(_) => part.view(&layout),
            None => part.builder.add(op.clone(), &[part, offsets], part.ty, offsets.len),
        };
        Self::new(self.element, &layout.dims(), self.parts.iter().map(gather))
    }
}

impl<'g> Site<'_, 'g> {
    pub(super) fn dynamic_slice(&self) -> Result<Array<'g>> {
        let [x, ref indices @ ..] = self.all_arrays()?[..] else {
            refuse!(InvalidArgument, "it has no operand");
        };
        let sizes = self.attributes.sizes("dynamic_slice_sizes")?;
        let layout = block(x, &sizes)?;
        let offsets = start(x, &sizes, indices)?.repeat(layout.len());
        Ok(x.gather(layout, offsets))
    }

    pub(super) fn dynamic_update_slice(&self) -> Result<Array<'g>> {
        let [x, values, ref indices @ ..] = self.all_arrays()?[..] else {
            refuse!(InvalidArgument, "expected an array and an update");
        };
        require!(x.element == values.element, "{x} is updated with {values}");
        let mut whole = x.dense();
        let place = block(&whole, &values.dims())?;
        let offset = start(&whole, &values.dims(), indices)?;
        whole.write(&place, values, Some(offset));
        Ok(whole)
    }

    pub(super) fn gather(&self) -> Result<Array<'g>> {
        let ([x, indices], rank) = (self.arrays()?, self.shape()?.rank());
        require!(indices.is_integer(), "the indices are {indices}");
        let sizes = self.attributes.sizes("slice_sizes")?;
        let slice = block(x, &sizes)?;

        // The axes of the indices: one along each index vector, and the others over the batch.
        let vector_dim = self.attributes.size("index_vector_dim")?;
        require!(vector_dim <= indices.rank(), "{indices} has no dimension {vector_dim}");
        let mut batch = indices.layout.clone();
        let vector = match vector_dim < indices.rank() {
            true => batch.axes.remove(vector_dim),
            false => Axis { len: 1, stride: 0 },
        };
        let indexed = self.attributes.sizes("start_index_map")?;
        require!(
            indexed.len() == vector.len,
            "`start_index_map` should have {} entries",
            vector.len
        );

        // Batching dimensions of the operand advance with those of the indices.
        let mut walk = Layout::repeated(&batch.dims());
        let batching = self.attributes.sizes("operand_batching_dims")?;
        let partners = self.dimensions("start_indices_batching_dims", indices.rank())?;
        others(&[&indexed[..], &batching].concat(), x.rank())?;
        require!(batching.len() == partners.len(), "the batching dimensions are not in pairs");
        for (&dim, &partner) in batching.iter().zip(&partners) {
            require!(
                partner != vector_dim && x.dims()[dim] == indices.dims()[partner],
                "dimension {dim} of {x} cannot be batched with dimension {partner} of {indices}"
            );
            walk.axes[partner - usize::from(partner > vector_dim)] = x.layout.axes[dim];
        }

        let dropped = [self.attributes.sizes("collapsed_slice_dims")?, batching].concat();
        let within = slice.pick(&others(&dropped, x.rank())?);
        require!(dropped.iter().all(|&dim| sizes[dim] <= 1), "a collapsed slice size is over 1");
        let offset_dims = self.dimensions("offset_dims", rank)?;
        require!(
            offset_dims.is_sorted()
                && offset_dims.len() == within.axes.len()
                && offset_dims.len() + batch.axes.len() == rank,
            "`offset_dims` is {offset_dims:?}, for slices {:?} and a batch {:?} in rank {rank}",
            within.dims(),
            batch.dims()
        );
        // Puts the axes of the batch and those of a slice in the result's order.
        let places = [others(&offset_dims, rank)?, offset_dims].concat();
        let weave = |batch: &Layout, slice: &Layout| {
            let mut axes: Vec<_> =
                places.iter().zip(batch.axes.iter().chain(&slice.axes)).collect();
            axes.sort_by_key(|&(place, _)| place);
            slice.with_axes(axes.into_iter().map(|(_, &axis)| axis))
        };
        let layout = weave(&walk, &within);
        if count(&layout.dims())? == 0 || sizes.contains(&0) {
            return Array::zeros(self.builder, x.element, &layout.dims());
        }

        let mut offsets = self.builder.splat(Type::S64, batch.len(), 0);
        for &dim in &indexed {
            let index = indices.parts[0].view(&batch);
            offsets = offsets + displacement(index, x.layout.axes[dim], sizes[dim]);
            batch.offset += vector.stride;
        }
        let spread = weave(&Layout::row_major(&batch.dims()), &Layout::repeated(&within.dims()));
        Ok(x.gather(layout, offsets.view(&spread)))
    }
}
