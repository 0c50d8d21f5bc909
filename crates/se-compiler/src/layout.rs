//! Strided views. Broadcasts, transposes, slices, reversals and windows only change one of these.

use smallvec::SmallVec;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Axis {
    pub len: usize,
    pub stride: i64,
}

/// Where each element of an array is in a flat one. The last axis varies fastest.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Layout {
    pub offset: i64,
    pub axes: SmallVec<[Axis; 4]>,
}

impl Axis {
    /// `len` of this axis's elements, `step` apart.
    pub fn every(self, step: usize, len: usize) -> Self {
        // A step that is never taken may be too long to multiply.
        Self { len, stride: if len > 1 { self.stride * step as i64 } else { 0 } }
    }
}

/// The order that undoes this one.
pub fn inverse(order: &[usize]) -> Vec<usize> {
    let mut back = Vec::from_iter(0..order.len());
    back.sort_by_key(|&place| order[place]);
    back
}

impl Layout {
    pub fn row_major(dims: &[usize]) -> Self {
        let (mut axes, mut stride) = (SmallVec::new(), 1);
        for &len in dims.iter().rev() {
            axes.push(Axis { len, stride });
            stride *= len as i64;
        }
        axes.reverse();
        Self { offset: 0, axes }
    }

    /// One element, repeated.
    pub fn repeated(dims: &[usize]) -> Self {
        Self { offset: 0, axes: dims.iter().map(|&len| Axis { len, stride: 0 }).collect() }
    }

    pub fn dims(&self) -> Vec<usize> {
        self.axes.iter().map(|axis| axis.len).collect()
    }

    pub fn len(&self) -> usize {
        self.axes.iter().map(|axis| axis.len).product()
    }

    pub fn with_axes(&self, axes: impl IntoIterator<Item = Axis>) -> Self {
        Self { offset: self.offset, axes: axes.into_iter().collect() }
    }

    /// These axes, in this order.
    pub fn pick(&self, order: &[usize]) -> Self {
        self.with_axes(order.iter().map(|&dim| self.axes[dim]))
    }

    /// Keeps `len` elements of one axis, `step` apart from `start`.
    pub fn slice(mut self, dim: usize, start: usize, step: usize, len: usize) -> Self {
        if len > 0 {
            self.offset += self.axes[dim].stride * start as i64;
        }
        self.axes[dim] = self.axes[dim].every(step, len);
        self
    }

    pub fn reverse(mut self, dim: usize) -> Self {
        let Axis { len, stride } = self.axes[dim];
        self.offset += stride * len.saturating_sub(1) as i64;
        self.axes[dim].stride = -stride;
        self
    }

    /// The same elements in the same order, with the fewest axes.
    pub fn merged(&self) -> Self {
        let mut merged = self.with_axes([]);
        for &axis in self.axes.iter().filter(|axis| axis.len != 1) {
            match merged.axes.last_mut() {
                Some(last) if last.stride == axis.stride * axis.len as i64 => {
                    *last = Axis { len: last.len * axis.len, ..axis };
                }
                _ => merged.axes.push(axis),
            }
        }
        merged
    }

    /// Whether all its elements are among the first `len`.
    pub fn fits(&self, len: usize) -> bool {
        let reaches = self.axes.iter().map(|axis| axis.stride * (axis.len as i64 - 1));
        self.offset + reaches.clone().map(|reach| reach.min(0)).sum::<i64>() >= 0
            && self.offset + reaches.map(|reach| reach.max(0)).sum::<i64>() < len as i64
    }

    /// Whether it is the first `len()` elements, in order.
    pub fn is_dense(&self) -> bool {
        self.offset == 0 && matches!(self.merged().axes[..], [] | [Axis { stride: 1, .. }])
    }

    /// Whether it is the first `len()` elements, in any order.
    pub fn is_permutation(&self) -> bool {
        let backwards = (0..self.axes.len()).filter(|&dim| self.axes[dim].stride < 0);
        let mut sorted = backwards.fold(self.clone(), Self::reverse);
        sorted.axes.sort_unstable_by_key(|axis| -axis.stride);
        sorted.is_dense()
    }

    /// The same elements with other dimensions, if strides can say that.
    pub fn reshape(&self, dims: &[usize]) -> Option<Self> {
        if self.len() == 0 {
            return Some(Self::repeated(dims));
        }
        let (mut left, mut reshaped) = (self.merged().axes, self.with_axes([]));
        for &len in dims.iter().rev() {
            let mut stride = 0;
            if len > 1 {
                let inner = left.pop().filter(|inner| inner.len.is_multiple_of(len))?;
                left.extend((inner.len > len).then(|| inner.every(len, inner.len / len)));
                stride = inner.stride;
            }
            reshaped.axes.push(Axis { len, stride });
        }
        reshaped.axes.reverse();
        Some(reshaped)
    }
}
