//! Convolution as products of matrices, a bounded piece at a time.
//!
//! A piece may span images, so that small ones still make large products. For NCHW, its part of `y` or
//! `dy` is then no matrix, and goes through a dense one of channels by pixels.

use std::ops::Range;

use se_core::blas::{Gemm, Strides};
use se_core::dnn::{
    Activation, Conv2d, ConvCall, ConvGradientCall, Images, Layout, Pass, Patches, Window,
};
use se_core::library::Library;
use se_core::{Args, Buffer, Result, Sink, View, ViewMut};

use super::geometry::Geometry;
use super::{Kernels, read_optional};
use crate::math::budget;

/// The most scratch memory, unless one pixel needs more.
const WORKSPACE: usize = 64 << 20;

/// One convolution's pieces, and the scratch memory that they use in turn.
struct Lowered<'a> {
    kernels: &'a Kernels,
    sink: &'a Sink,
    conv: Conv2d,
    geometry: Geometry,
    patches: Patches,
    /// The pixels of an image of the output.
    plane: usize,
    /// The most pixels in a piece.
    piece: usize,
    /// `None` if the images are their own patches.
    matrix: Option<Buffer<f32>>,
    /// The piece's part of `y` or `dy`, for NCHW.
    staged: Option<Buffer<f32>>,
}

impl<'a> Lowered<'a> {
    fn new(kernels: &'a Kernels, sink: &'a Sink, conv: Conv2d, output: Images) -> Result<Self> {
        // Without it, fail before anything is enqueued.
        sink.executor().provider(Library::Blas).map_err(|error| error.context("convolution"))?;
        let (patches, is_planar) = (Patches::new(&conv, &output), output.layout == Layout::Nchw);
        let is_pointwise = !is_planar && conv.window == Window::new([1, 1]);
        let (in_matrix, in_staged) = (patches.per_pixel(), usize::from(is_planar) * conv.filters);
        let most = if is_pointwise {
            usize::MAX
        } else {
            (budget(sink.executor(), WORKSPACE) / size_of::<f32>() / (in_matrix + in_staged)).max(1)
        };
        // A round number keeps the matrices aligned, which the fastest products need.
        let piece = patches.pixels().min(if most > 32 { most / 32 * 32 } else { most });
        // SAFETY: each piece writes what it reads.
        let scratch =
            |needed: bool, each| needed.then(|| unsafe { sink.uninit(piece * each) }).transpose();
        Ok(Self {
            geometry: Geometry::new(&conv.input, &output, &conv.window, conv.groups),
            plane: output.size[0] * output.size[1],
            matrix: scratch(!is_pointwise, in_matrix)?,
            staged: scratch(is_planar, in_staged)?,
            kernels,
            sink,
            conv,
            patches,
            piece,
        })
    }

    fn pieces(&self) -> impl Iterator<Item = Range<usize>> + use<> {
        let (all, piece) = (self.patches.pixels(), self.piece);
        (0..all).step_by(piece).map(move |first| first..all.min(first + piece))
    }

    fn product(&self, pass: Pass, pixels: &Range<usize>) -> Gemm {
        let mut gemm = self.patches.product(pass, pixels.len());
        if self.staged.is_some() {
            let by_group = self.conv.filters / self.conv.groups * pixels.len();
            *match pass {
                Pass::Forward => &mut gemm.c,
                Pass::InputGradient => &mut gemm.a,
                Pass::FilterGradient => &mut gemm.b,
            } = Strides::column_major(pixels.len()).batch(by_group);
        }
        gemm
    }

    /// Fills the matrix, if there is one, with the piece's patches.
    fn unfold(&mut self, x: View<'_, f32>, pixels: &Range<usize>) -> Result<()> {
        let Some(matrix) = &mut self.matrix else { return Ok(()) };
        let mut args = Args::new();
        args.scalar(self.geometry).read(x).write(matrix).scalar(pixels.start).scalar(pixels.len());
        // SAFETY: `x` has the geometry, and the matrix has room for a piece.
        unsafe {
            self.kernels.unfold.launch_over(
                self.sink,
                pixels.len() * self.patches.per_pixel(),
                &args,
            )
        }
    }

    /// Fills the staged matrix, if there is one, with the piece's part of `dy`.
    fn gather(&mut self, dy: View<'_, f32>, pixels: &Range<usize>) -> Result<()> {
        let Some(staged) = &mut self.staged else { return Ok(()) };
        let (filters, mut args) = (self.conv.filters, Args::new());
        args.read(dy).write(staged).scalar(filters).scalar(self.plane);
        args.scalar(pixels.start).scalar(pixels.len());
        // SAFETY: `dy` has these pixels, and the staged matrix has room for a piece.
        unsafe { self.kernels.gather.launch_over(self.sink, filters * pixels.len(), &args) }
    }

    /// The piece's part of `dy`, after `gather`.
    fn gathered<'b>(&'b self, dy: View<'b, f32>, pixels: &Range<usize>) -> Result<View<'b, f32>> {
        let in_place = || dy.slice(pixels.start * self.conv.filters..);
        self.staged.as_ref().map_or_else(in_place, |staged| Ok(staged.view()))
    }
}

impl Kernels {
    pub(super) fn convolve(&self, sink: &Sink, call: ConvCall<'_>) -> Result<()> {
        let ConvCall { conv, output, x, filter, bias, activation, mut y, .. } = call;
        let mut lowered = Lowered::new(self, sink, conv, output)?;
        for pixels in lowered.pieces() {
            lowered.unfold(x, &pixels)?;
            let gemm = lowered.product(Pass::Forward, &pixels);
            let patches = lowered.matrix.as_ref().map_or(x, Buffer::view);
            let Some(staged) = &mut lowered.staged else {
                sink.gemm(
                    &gemm,
                    patches,
                    filter,
                    y.reborrow().slice(pixels.start * conv.filters..)?,
                )?;
                continue;
            };
            sink.gemm(&gemm, patches, filter, &mut *staged)?;
            let mut args = Args::new();
            args.read(&*staged).write(y.reborrow()).scalar(conv.filters).scalar(lowered.plane);
            args.scalar(pixels.start).scalar(pixels.len());
            read_optional(&mut args, bias).scalar(u32::from(activation == Activation::Relu));
            // SAFETY: `y` has these pixels, and the bias has a number for each filter.
            unsafe { self.scatter.launch_over(sink, conv.filters * pixels.len(), &args) }?;
        }
        if lowered.staged.is_some() {
            Ok(())
        } else {
            self.finish(sink, &output, bias, activation, y)
        }
    }

    /// Applies a convolution's bias and activation to its result.
    ///
    /// # Panics
    ///
    /// Unless `y` is of the shape `output`, and the bias has a number for each of its channels.
    pub fn finish(
        &self,
        sink: &Sink,
        output: &Images,
        bias: Option<View<'_, f32>>,
        activation: Activation,
        y: ViewMut<'_, f32>,
    ) -> Result<()> {
        let (len, mut args) = (y.len(), Args::new());
        assert!(len == output.len() && bias.is_none_or(|bias| bias.len() == output.channels));
        if bias.is_none() && activation == Activation::None {
            return Ok(());
        }
        let run = if output.layout == Layout::Nchw { output.size[0] * output.size[1] } else { 1 };
        args.write(y).scalar(len).scalar(output.channels).scalar(run);
        read_optional(&mut args, bias).scalar(u32::from(activation == Activation::Relu));
        // SAFETY: the sizes were just checked.
        unsafe { self.finish.launch_over(sink, len, &args) }
    }

    /// Transposes a dense matrix whose rows have `columns` elements.
    ///
    /// # Panics
    ///
    /// Unless both have the same, whole number of such rows.
    pub fn transpose(
        &self,
        sink: &Sink,
        columns: usize,
        from: View<'_, f32>,
        to: ViewMut<'_, f32>,
    ) -> Result<()> {
        let (len, mut args) = (from.len(), Args::new());
        assert!(len == to.len() && len.is_multiple_of(columns));
        // Each row is an image of one pixel.
        args.read(from).write(to).scalar(columns).scalar(1u64).scalar(0u64).scalar(len / columns);
        // SAFETY: the sizes were just checked.
        unsafe { self.gather.launch_over(sink, len, &args) }
    }

    pub(super) fn input_gradient(&self, sink: &Sink, call: ConvGradientCall<'_>) -> Result<()> {
        let ConvGradientCall { conv, output, other: filter, dy, gradient: mut dx, .. } = call;
        let mut lowered = Lowered::new(self, sink, conv, output)?;
        let Some(mut matrix) = lowered.matrix.take() else {
            let gemm = lowered.product(Pass::InputGradient, &(0..lowered.piece));
            return sink.gemm(&gemm, dy, filter, dx);
        };
        sink.fill(dx.reborrow(), 0.0)?;
        for pixels in lowered.pieces() {
            lowered.gather(dy, &pixels)?;
            let gemm = lowered.product(Pass::InputGradient, &pixels);
            sink.gemm(&gemm, lowered.gathered(dy, &pixels)?, filter, &mut matrix)?;
            let (reach, mut args) = (lowered.geometry.reach(&pixels), Args::new());
            args.scalar(lowered.geometry).read(&matrix).write(dx.reborrow());
            args.scalar(pixels.start).scalar(pixels.len()).scalar(reach.start).scalar(reach.len());
            // SAFETY: `dx` has the geometry and those pixels, and the matrix holds the piece.
            unsafe { self.fold.launch_over(sink, reach.len() * conv.input.channels, &args) }?;
        }
        Ok(())
    }

    pub(super) fn filter_gradient(&self, sink: &Sink, call: ConvGradientCall<'_>) -> Result<()> {
        let ConvGradientCall { conv, output, other: x, dy, mut gradient, .. } = call;
        let mut lowered = Lowered::new(self, sink, conv, output)?;
        for pixels in lowered.pieces() {
            lowered.unfold(x, &pixels)?;
            lowered.gather(dy, &pixels)?;
            let gemm =
                lowered.product(Pass::FilterGradient, &pixels).beta(f64::from(pixels.start > 0));
            let patches = lowered.matrix.as_ref().map_or(x, Buffer::view);
            sink.gemm(&gemm, patches, lowered.gathered(dy, &pixels)?, gradient.reborrow())?;
        }
        Ok(())
    }
}
