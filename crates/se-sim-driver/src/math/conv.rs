//! cuDNN's descriptors, and its convolution.

use num_complex::Complex64;

use super::{Matrix, Type, round_to_tf32};
use crate::error::{Code, Result, require};
use crate::model::{Driver, Extent, Handle, LibraryCall};

#[derive(Default)]
pub(crate) struct Session {
    pub stream: Handle,
}

/// A descriptor of images, or with `IS_FILTER` of a filter. Its shape is in the order of NCHW.
#[derive(Clone, Copy, Default)]
pub(crate) struct Tensor<const IS_FILTER: bool> {
    pub channels_last: bool,
    pub shape: [usize; 4],
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Convolution {
    pub padding: [usize; 2],
    pub stride: [usize; 2],
    pub dilation: [usize; 2],
    pub groups: usize,
    pub allows_tf32: bool,
}

/// Which of the input, the filter and the output is computed from the other two.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Unknown {
    Input,
    Filter,
    Output,
}

/// A checked pass.
#[derive(Clone, Copy)]
pub(crate) struct Pass {
    unknown: Unknown,
    conv: Convolution,
    channels_last: bool,
    /// Of the input, the filter and the output.
    shapes: [[usize; 4]; 3],
    pub workspace: usize,
}

impl Pass {
    fn offset(&self, tensor: usize, [n, c, y, x]: [usize; 4]) -> usize {
        let [_, channels, height, width] = self.shapes[tensor];
        match self.channels_last {
            true => ((n * height + y) * width + x) * channels + c,
            false => ((n * channels + c) * height + y) * width + x,
        }
    }

    /// Visits the offsets of each three elements that one multiplication ties together.
    fn each_product(&self, mut visit: impl FnMut([usize; 3])) {
        let [[_, _, height, width], filter, [batch, filters, rows, columns]] = self.shapes;
        let Convolution { padding, stride, dilation, groups, .. } = self.conv;
        let under = |axis: usize, position: usize, tap: usize| {
            (position * stride[axis] + tap * dilation[axis]).wrapping_sub(padding[axis])
        };
        for pixel in 0..batch * rows * columns {
            let (n, row, column) =
                (pixel / columns / rows, pixel / columns % rows, pixel % columns);
            for (r, s) in (0..filter[2] * filter[3]).map(|tap| (tap / filter[3], tap % filter[3])) {
                let (y, x) = (under(0, row, r), under(1, column, s));
                let pairs = if y < height && x < width { filters * filter[1] } else { 0 };
                for (k, c) in (0..pairs).map(|pair| (pair / filter[1], pair % filter[1])) {
                    let channel = k / (filters / groups) * filter[1] + c;
                    let (input, output) = ([n, channel, y, x], [n, k, row, column]);
                    visit([
                        self.offset(0, input),
                        self.offset(1, [k, c, r, s]),
                        self.offset(2, output),
                    ]);
                }
            }
        }
    }

    /// # Safety
    /// The arrays are mapped, aligned and of the pass's shapes.
    unsafe fn run(&self, arrays: [Matrix; 3]) {
        let unknown = self.unknown as usize;
        let (a, b) = ((unknown + 1) % 3, (unknown + 2) % 3);
        let read = |tensor: usize| -> Vec<f64> {
            // SAFETY: the caller's promise.
            let values =
                (0..arrays[tensor].shape[1]).map(|i| unsafe { arrays[tensor].get([0, i, 0]) }.re);
            values
                .map(|value| if self.conv.allows_tf32 { round_to_tf32(value) } else { value })
                .collect()
        };
        let (first, second, mut sums) = (read(a), read(b), vec![0.0; arrays[unknown].shape[1]]);
        self.each_product(|at| sums[at[unknown]] += first[at[a]] * second[at[b]]);
        for (i, sum) in sums.into_iter().enumerate() {
            // SAFETY: the caller's promise.
            unsafe { arrays[unknown].set([0, i, 0], Complex64::from(sum)) };
        }
    }
}

impl Driver {
    /// Checks that descriptors of the input, the filter and the output agree with the convolution's.
    pub fn check_pass(
        &mut self,
        unknown: Unknown,
        [x, w, y]: [Handle; 3],
        conv: Handle,
        algorithm: i32,
    ) -> Result<Pass> {
        let (x, y) = (*self.object::<Tensor<false>>(x)?, *self.object::<Tensor<false>>(y)?);
        let (w, conv) = (*self.object::<Tensor<true>>(w)?, *self.object::<Convolution>(conv)?);
        let shapes = [x.shape, w.shape, y.shape];
        require(
            !shapes.as_flattened().contains(&0) && !conv.stride.contains(&0),
            Code::INVALID_VALUE,
        )?;
        let positions = |axis: usize| {
            let span = (w.shape[2 + axis] - 1) * conv.dilation[axis] + 1;
            let room = (x.shape[2 + axis] + 2 * conv.padding[axis]).checked_sub(span);
            room.map_or(0, |room| room / conv.stride[axis] + 1)
        };
        let fits = y.shape == [x.shape[0], w.shape[0], positions(0), positions(1)]
            && x.shape[1] == w.shape[1] * conv.groups
            && w.shape[0].is_multiple_of(conv.groups);
        require(fits, Code::INVALID_VALUE)?;
        let channels_last = x.channels_last;
        require([w.channels_last, y.channels_last] == [channels_last; 2], Code::NOT_SUPPORTED)?;
        // Algorithm 1 of each pass needs a workspace. Like many of the real ones, it does not dilate.
        let workspace = match algorithm {
            0 => 0,
            1 if conv.dilation == [1, 1] => w.shape[1..].iter().product::<usize>() * 4,
            _ => return Err(Code::NOT_SUPPORTED),
        };
        Ok(Pass { unknown, conv, channels_last, shapes, workspace })
    }

    /// `at` is in the order of the descriptors.
    pub fn convolve(
        &mut self,
        owner: Handle,
        pass: Pass,
        at: [usize; 3],
        workspace: Extent,
    ) -> Result {
        require(workspace.bytes >= pass.workspace, Code::INVALID_VALUE)?;
        let stream = self.object::<Session>(owner)?.stream;
        let arrays =
            [0, 1, 2].map(|i| Matrix::vector(at[i], Type::F32, pass.shapes[i].iter().product(), 1));
        let operands = &[arrays[0].extent("x"), arrays[1].extent("w"), arrays[2].extent("y")];
        // SAFETY: the operands are checked.
        self.enqueue_library(LibraryCall { owner, stream, operands, workspace }, move || unsafe {
            pass.run(arrays)
        })
    }
}
