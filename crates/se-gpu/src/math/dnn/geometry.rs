//! A window over images, as kernels take it.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use se_core::dnn::{Images, Layout, Window};

/// The struct of this name in `dnn.cu`. Each pair is for the height and then the width.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Geometry {
    channels_last: u32,
    channels: u32,
    groups: u32,
    input: [u32; 2],
    output: [u32; 2],
    window: [u32; 2],
    stride: [u32; 2],
    /// What comes before the image. The output's size tells the rest.
    padding: [u32; 2],
    dilation: [u32; 2],
}

impl Geometry {
    /// The core has checked that every number fits.
    pub fn new(input: &Images, output: &Images, window: &Window, groups: usize) -> Self {
        let pair = |pair: [usize; 2]| pair.map(|value| value as u32);
        Self {
            channels_last: (input.layout == Layout::Nhwc).into(),
            channels: input.channels as u32,
            groups: groups as u32,
            input: pair(input.size),
            output: pair(output.size),
            window: pair(window.size),
            stride: pair(window.stride),
            padding: pair(window.padding.map(|[before, _]| before)),
            dilation: pair(window.dilation),
        }
    }

    /// A run of the input's pixels that holds all that the windows of `pixels` cover.
    pub fn reach(&self, pixels: &Range<usize>) -> Range<usize> {
        let wide = |pair: [u32; 2]| pair.map(|value| value as usize);
        let ([height, width], [rows, columns]) = (wide(self.input), wide(self.output));
        let under = |axis: usize, position: usize, tap: u32| {
            let padded =
                position * self.stride[axis] as usize + (tap * self.dilation[axis]) as usize;
            padded.saturating_sub(self.padding[axis] as usize).min([height, width][axis] - 1)
        };
        let (first, last) = (pixels.start, pixels.end - 1);
        let (left, right) = match first / columns == last / columns {
            true => (under(1, first % columns, 0), under(1, last % columns, self.window[1] - 1)),
            false => (0, width - 1),
        };
        let row = |pixel: usize, tap| {
            (pixel / columns / rows * height + under(0, pixel / columns % rows, tap)) * width
        };
        row(first, 0) + left..row(last, self.window[0] - 1) + right + 1
    }
}
