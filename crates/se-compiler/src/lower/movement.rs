//! Operations that make arrays, or move elements to places known in advance.

use super::value::{Array, count, storage};
use super::{Site, convert, others};
use crate::builder::Flat;
use crate::fault::{Result, refuse, require};
use crate::graph::Op;
use crate::hlo::{Window, literal};
use crate::layout::Layout;
use crate::scalar::Type;

impl<'g> Site<'_, 'g> {
    pub(super) fn constant(&self) -> Result<Array<'g>> {
        let Ok(shape) = self.shape() else {
            refuse!(Unsupported, "a constant that is not an array is not supported");
        };
        let (element, dims) = (shape.element(), shape.dims());
        let (bytes, (ty, _)) = (literal(self.instruction.payload, shape)?, storage(element)?);
        if let Some(first) = bytes.get(..element.size())
            && bytes.chunks(element.size()).all(|other| other == first)
        {
            let parts = first.chunks(ty.size()).map(|part| {
                let bits = part.iter().rfold(0, |bits, &byte| bits << 8 | u64::from(byte));
                self.builder.splat(ty, 1, bits)
            });
            return Ok(Array { element, layout: Layout::repeated(dims), parts: parts.collect() });
        }
        let len = bytes.len() / ty.size();
        Ok(Array::from_memory(
            element,
            dims,
            self.builder.add(Op::Data(bytes.into()), &[], ty, len),
        ))
    }

    pub(super) fn iota(&self) -> Result<Array<'g>> {
        let ([], shape) = (self.values()?, self.shape()?);
        let dim = self.attributes.size("iota_dimension")?;
        others(&[dim], shape.rank())?;
        let len = shape.dims()[dim];
        let ty = if i32::try_from(len).is_ok() { Type::S32 } else { Type::S64 };
        let parts =
            convert::from_numbers(&[self.builder.add(Op::Iota, &[], ty, len)], shape.element())?;
        let mut layout = Layout::repeated(shape.dims());
        layout.axes[dim].stride = 1;
        Ok(Array { element: shape.element(), layout, parts })
    }

    pub(super) fn broadcast(&self) -> Result<Array<'g>> {
        let ([x], shape) = (self.arrays()?, self.shape()?);
        let dims = self.dimensions("dimensions", shape.rank())?;
        let mut layout = x.layout.with_axes(Layout::repeated(shape.dims()).axes);
        require!(
            dims.iter().map(|&dim| shape.dims()[dim]).eq(x.dims()),
            "the operand is {x}, which is not dimensions {dims:?} of {shape}"
        );
        dims.iter().zip(&x.layout.axes).for_each(|(&dim, &axis)| layout.axes[dim] = axis);
        Ok(x.with_layout(layout))
    }

    pub(super) fn reshape(&self) -> Result<Array<'g>> {
        let ([x], shape) = (self.arrays()?, self.shape()?);
        require!(x.layout.len() == shape.element_count(), "{x} cannot be reshaped to {shape}");
        Ok(x.reshape(shape.dims()))
    }

    pub(super) fn transpose(&self) -> Result<Array<'g>> {
        let [x] = self.arrays()?;
        let order = self.dimensions("dimensions", x.rank())?;
        require!(order.len() == x.rank(), "{order:?} is not an order of the dimensions of {x}");
        Ok(x.transpose(&order))
    }

    pub(super) fn reverse(&self) -> Result<Array<'g>> {
        let [x] = self.arrays()?;
        let dims = self.dimensions("dimensions", x.rank())?;
        Ok(x.with_layout(dims.into_iter().fold(x.layout.clone(), Layout::reverse)))
    }

    pub(super) fn slice(&self) -> Result<Array<'g>> {
        let ([x], slices) = (self.arrays()?, self.attributes.slices()?);
        require!(slices.len() == x.rank(), "{x} is sliced in {} dimensions", slices.len());
        let mut layout = x.layout.clone();
        for (dim, [start, limit, step]) in slices.into_iter().enumerate() {
            require!(
                start <= limit && limit <= layout.axes[dim].len && step > 0,
                "[{start}:{limit}:{step}] is not a slice of dimension {dim} of {x}"
            );
            layout = layout.slice(dim, start, step, (limit - start).div_ceil(step));
        }
        Ok(x.with_layout(layout))
    }

    pub(super) fn concatenate(&self) -> Result<Array<'g>> {
        let (pieces, shape) = (self.all_arrays()?, self.shape()?);
        let [dim] = self.dimensions("dimensions", shape.rank())?[..] else {
            refuse!(InvalidArgument, "expected one dimension to join along");
        };
        let (ty, parts) = storage(shape.element())?;
        let blank = |_| self.builder.add(Op::Undefined, &[], ty, shape.element_count());
        let mut whole = Array::new(shape.element(), shape.dims(), (0..parts).map(blank));
        let mut start = 0;
        for piece in pieces {
            let len = piece.dims().get(dim).copied().unwrap_or(0).min(shape.dims()[dim] - start);
            let place = whole.layout.clone().slice(dim, start, 1, len);
            require!(
                piece.element == whole.element && piece.dims() == place.dims(),
                "{piece} does not fit in {shape} at {start} along dimension {dim}"
            );
            whole.write(&place, piece, None);
            start += len;
        }
        require!(start == shape.dims()[dim], "the operands fill only {start} of {shape}");
        Ok(whole)
    }

    pub(super) fn pad(&self) -> Result<Array<'g>> {
        let ([x, fill], padding) = (self.arrays()?, self.attributes.padding()?);
        fill.expect_scalar(x.element, "the padding")?;
        require!(padding.len() == x.rank(), "{x} is padded in {} dimensions", padding.len());
        x.pad(fill, &padding)
    }
}

impl Window {
    /// The length of a dimension once it is dilated and padded. It may be negative.
    pub fn padded(&self, len: usize) -> i128 {
        let dilated = (len as i128 - 1) * self.base_dilation as i128 + 1;
        dilated.max(0) + i128::from(self.padding[0] + self.padding[1])
    }

    /// How many times it fits along a dimension.
    pub fn positions(&self, len: usize) -> usize {
        let room = self.padded(len) - (self.size as i128 - 1) * self.dilation as i128;
        usize::try_from(room.max(0)).unwrap_or(usize::MAX).div_ceil(self.stride)
    }
}

impl<'g> Array<'g> {
    /// Writes `values` to part of this array, which is dense.
    pub(super) fn write(&mut self, place: &Layout, values: &Self, offset: Option<Flat<'g>>) {
        for (part, values) in self.parts.iter_mut().zip(values.flat()) {
            *part = part.update(place, values, offset);
        }
    }

    /// Applies the padding and base dilation of `window`.
    pub(super) fn pad(&self, fill: &Self, window: &[Window]) -> Result<Self> {
        let mut dims = Vec::new();
        for (window, len) in window.iter().zip(self.dims()) {
            let Ok(padded) = window.padded(len).try_into() else {
                refuse!(
                    InvalidArgument,
                    "a dimension of {self} is padded to {}",
                    window.padded(len)
                );
            };
            dims.push(padded);
        }
        let len = count(&dims)?;
        let mut whole = Self::new(self.element, &dims, fill.flat().iter().map(|it| it.repeat(len)));
        let (mut kept, mut place) = (self.layout.clone(), whole.layout.clone());
        for (dim, window) in window.iter().enumerate() {
            // Negative padding cuts elements off.
            let step = window.base_dilation;
            let [front, back] = window.padding.map(|it| ((-it).max(0) as usize).div_ceil(step));
            let len = kept.axes[dim].len.saturating_sub(front + back);
            kept = kept.slice(dim, front, 1, len);
            place =
                place.slice(dim, (window.padding[0] + (front * step) as i64) as usize, step, len);
        }
        if kept.dims() == dims {
            return Ok(self.with_layout(kept));
        }
        whole.write(&place, &self.with_layout(kept), None);
        Ok(whole)
    }

    /// A view whose dimensions are the window's position, and then the place within the window.
    pub(super) fn windows(&self, fill: &Self, window: &[Window]) -> Result<Self> {
        let positions = window.iter().zip(self.dims()).map(|(window, len)| window.positions(len));
        let dims: Vec<_> = positions.chain(window.iter().map(|window| window.size)).collect();
        if count(&dims)? == 0 {
            return Ok(fill.with_layout(Layout::repeated(&dims)));
        }
        let padded = self.pad(fill, window)?;
        let steps = window.iter().map(|it| it.stride).chain(window.iter().map(|it| it.dilation));
        let axes = padded.layout.axes.iter().cycle().zip(steps).zip(dims);
        let axes = axes.map(|((axis, step), len)| axis.every(step, len));
        Ok(padded.with_layout(padded.layout.with_axes(axes)))
    }
}
