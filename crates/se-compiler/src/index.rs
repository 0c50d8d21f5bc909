//! Positions in flat arrays, as functions of a kernel's loop counters.

use smallvec::SmallVec;

use crate::layout::{Axis, Layout};
use crate::nest::Value;

/// `offset + strides . counters + shift`.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Index {
    pub offset: i64,
    pub strides: SmallVec<[i64; 4]>,
    /// An `s64` that the kernel computes.
    pub shift: Option<Value>,
}

/// A loop that should be two, the inner one of this length.
pub struct Split {
    pub axis: usize,
    pub inner: usize,
}

impl Index {
    /// The counters' row-major position among the first `axes` loops.
    pub fn row_major(lens: &[usize], axes: usize) -> Self {
        let strides = Layout::row_major(&lens[..axes]).axes.into_iter().map(|axis| axis.stride);
        Self {
            offset: 0,
            strides: strides.chain(lens[axes..].iter().map(|_| 0)).collect(),
            shift: None,
        }
    }

    fn map(&self, change: impl Fn(i64) -> i64) -> Self {
        let strides = self.strides.iter().map(|&stride| change(stride)).collect();
        Self { offset: change(self.offset), strides, shift: self.shift }
    }

    /// A bit for each loop whose counter it depends on directly.
    pub fn axes(&self) -> u64 {
        self.strides.iter().rev().fold(0, |bits, &stride| bits << 1 | u64::from(stride != 0))
    }

    /// Whether it stays from 0 to below `limit`, in loops of these lengths.
    pub fn stays_below(&self, limit: usize, lens: &[usize]) -> bool {
        let axes = self.strides.iter().zip(lens).map(|(&stride, &len)| Axis { len, stride });
        Layout { offset: self.offset, axes: axes.collect() }.fits(limit)
    }

    /// Where a view's element at this position is in its source.
    ///
    /// The position is written in the mixed radix of the view's axes. If no digit ever carries, each
    /// is an `Index` too. Otherwise the error says how to change the loops, if that could help.
    pub fn through(&self, view: &Layout, lens: &[usize]) -> Result<Self, Option<Split>> {
        if self.shift.is_some() {
            return Err(None);
        }
        let (mut rest, mut source) =
            (self.clone(), Self { offset: view.offset, ..self.map(|_| 0) });
        for axis in view.axes.iter().rev() {
            let radix = axis.len as i64;
            let digit = rest.map(|it| it % radix);
            if !digit.stays_below(axis.len, lens) {
                return Err(digit.strides.iter().enumerate().find_map(|(at, step)| {
                    let step = step.unsigned_abs() as usize;
                    let inner =
                        axis.len.checked_div(step).filter(|inner| inner * step == axis.len)?;
                    (inner < lens[at] && lens[at].is_multiple_of(inner))
                        .then_some(Split { axis: at, inner })
                }));
            }
            rest = rest.map(|it| it / radix);
            source.offset += digit.offset * axis.stride;
            let strides = source.strides.iter_mut().zip(digit.strides);
            strides.for_each(|(stride, step)| *stride += step * axis.stride);
        }
        Ok(source)
    }
}
