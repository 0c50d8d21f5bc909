//! Convolution as products of matrices, a bounded piece at a time.

use std::ops::Range;

use super::{Conv2d, Images, Layout};
use crate::blas::{Gemm, Strides};

/// One of a convolution's three products. P is the matrix of [`Patches`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pass {
    /// `y = P filter`.
    Forward,
    /// `dP = dy filterᵀ`, after which each element of dP is added to the pixel that it stands for.
    InputGradient,
    /// `dfilter = Pᵀ dy`, summed over all pieces by setting `beta`.
    FilterGradient,
}

/// A convolution's input unfolded into a matrix, for providers that convolve with GEMM.
///
/// A *pixel* is an index over the output's batch, height and width. For a run of pixels, the matrix
/// holds the input under each tap of the window, and 0 where that is padding. Its dense layout is
///
/// - for NHWC: pixel, group, tap row, tap column, channel of the group;
/// - for NCHW: channel, tap row, tap column, pixel.
///
/// ```
/// use se_core::dnn::{Conv2d, Images, Pass, Patches, Window};
///
/// let conv = Conv2d::new(Images::nhwc(2, 5, 5, 4), 8, Window::new([3, 3]));
/// let patches = Patches::new(&conv, &conv.output()?);
/// let pieces: Vec<_> = patches.pieces(0..patches.pixels(), 12).collect();
/// assert_eq!((patches.per_pixel(), &pieces[..]), (36, &[0..12, 12..18][..]));
/// assert_eq!((patches.product(Pass::Forward, 6).k, patches.output_offset(12)), (36, 96));
/// # Ok::<(), se_core::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Patches {
    conv: Conv2d,
    per_image: usize,
}

impl Patches {
    /// The patches of a valid call's convolution and output shape.
    #[inline]
    pub fn new(conv: &Conv2d, output: &Images) -> Self {
        Self { conv: *conv, per_image: output.size[0] * output.size[1] }
    }

    /// The pixels of the whole batch.
    pub fn pixels(&self) -> usize {
        self.conv.input.batch * self.per_image
    }

    /// The matrix's elements for each pixel, in all groups.
    pub fn per_pixel(&self) -> usize {
        self.conv.input.channels * self.conv.window.size[0] * self.conv.window.size[1]
    }

    /// Cuts `pixels` into runs of at most `limit` that one product can cover: for NCHW, each is within
    /// one image.
    pub fn pieces(
        &self,
        mut pixels: Range<usize>,
        limit: usize,
    ) -> impl Iterator<Item = Range<usize>> + use<> {
        let Self { conv: Conv2d { input: Images { layout, .. }, .. }, per_image } = *self;
        std::iter::from_fn(move || {
            let mut len = pixels.len().min(limit.max(1));
            if layout == Layout::Nchw {
                len = len.min(per_image - pixels.start % per_image);
            }
            pixels.start += len;
            (len > 0).then(|| pixels.start - len..pixels.start)
        })
    }

    /// The element of `y` or `dy` at which the operand of a piece that starts at `pixel` starts.
    pub fn output_offset(&self, pixel: usize) -> usize {
        let within =
            if self.conv.input.layout == Layout::Nchw { pixel % self.per_image } else { 0 };
        (pixel - within) * self.conv.filters + within
    }

    /// The product for a piece of `pixels`, with a matrix of its batch for each group.
    pub fn product(&self, pass: Pass, pixels: usize) -> Gemm {
        let Conv2d { input, filters, groups, precision, .. } = self.conv;
        let (taps, outputs) = (self.per_pixel() / groups, filters / groups);
        // These are pixels x taps, taps x outputs and pixels x outputs.
        let (patches, filter, y) = match input.layout {
            Layout::Nhwc => (
                Strides::row_major(self.per_pixel()).batch(taps),
                Strides::row_major(filters).batch(outputs),
                Strides::row_major(filters).batch(outputs),
            ),
            Layout::Nchw => (
                Strides::column_major(pixels).batch(taps * pixels),
                Strides::column_major(taps).batch(taps * outputs),
                Strides::column_major(self.per_image).batch(outputs * self.per_image),
            ),
        };
        let ([m, n, k], a, b, c) = match pass {
            Pass::Forward => ([pixels, outputs, taps], patches, filter, y),
            Pass::InputGradient => ([pixels, taps, outputs], y, filter.transposed(), patches),
            Pass::FilterGradient => ([taps, outputs, pixels], patches.transposed(), y, filter),
        };
        Gemm { a, b, c, ..Gemm::new(m, n, k).batch(groups).precision(precision) }
    }
}
