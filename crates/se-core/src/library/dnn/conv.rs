//! Convolution and its gradients.

use super::images::check_count;
use super::{Images, Layout, Window};
use crate::blas::Precision;
use crate::library::checking;
use crate::{Result, Sink, View, ViewMut, ensure};

/// A 2-D convolution as neural networks mean it: the filter is not flipped, and padding is zeros.
///
/// ```
/// use se_core::dnn::{Conv2d, Images, Window};
///
/// let conv = Conv2d::new(Images::nchw(8, 6, 32, 32), 16, Window::new([3, 3])).groups(2);
/// assert_eq!((conv.filter_dims(), conv.output()?.dims()), ([16, 3, 3, 3], [8, 16, 30, 30]));
/// # Ok::<(), se_core::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Conv2d {
    /// The input's shape. The output and the filter follow its layout.
    pub input: Images,
    /// The output's channels.
    pub filters: usize,
    /// The filter's size and movement.
    pub window: Window,
    /// Both sides' channels are cut into this many runs, and each output run sees its own input run.
    pub groups: usize,
    /// The arithmetic allowed.
    pub precision: Precision,
}

impl Conv2d {
    /// A convolution of one group, in full precision.
    pub const fn new(input: Images, filters: usize, window: Window) -> Self {
        Self { input, filters, window, groups: 1, precision: Precision::Full }
    }

    /// Sets the number of groups.
    #[must_use]
    pub const fn groups(self, groups: usize) -> Self {
        Self { groups, ..self }
    }

    /// The output's shape, or why this convolution is invalid.
    pub fn output(&self) -> Result<Images> {
        let Self { input: Images { channels, .. }, filters, groups, .. } = *self;
        check_count("the number of filters", filters)?;
        check_count("the number of groups", groups)?;
        ensure!(
            channels.is_multiple_of(groups) && filters.is_multiple_of(groups),
            InvalidArgument,
            "{groups} groups do not divide both {channels} channels and {filters} filters"
        );
        Ok(Images { channels: filters, ..self.window.slide(&self.input)? })
    }

    /// The filter's dimensions, in the layout's order. Its inputs are those of one group.
    pub fn filter_dims(&self) -> [usize; 4] {
        let ([height, width], inputs) =
            (self.window.size, self.input.channels / self.groups.max(1));
        match self.input.layout {
            Layout::Nhwc => [height, width, inputs, self.filters],
            Layout::Nchw => [self.filters, inputs, height, width],
        }
    }

    /// Checks operands that have the shapes of the input, the filter and the output.
    fn check(&self, sink: &Sink, operands: [(&str, View<'_, f32>); 3]) -> Result<Images> {
        let output = self.output()?;
        let shapes = [self.input.dims(), self.filter_dims(), output.dims()];
        for ((name, operand), dims) in operands.into_iter().zip(shapes) {
            sink.check_tensor(name, operand, &dims)?;
        }
        Ok(output)
    }
}

/// What is applied to a convolution's result, after its bias.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Activation {
    /// Nothing.
    #[default]
    None,
    /// Negative numbers become 0. NaN stays.
    Relu,
}

/// A valid convolution, as a [provider](super::Dnn) gets it.
#[derive(Debug)]
#[non_exhaustive]
pub struct ConvCall<'a> {
    /// Its shape.
    pub conv: Conv2d,
    /// The shape of `y`.
    pub output: Images,
    /// The input.
    pub x: View<'a, f32>,
    /// The filter.
    pub filter: View<'a, f32>,
    /// A number to add to each output channel.
    pub bias: Option<View<'a, f32>>,
    /// What is applied last.
    pub activation: Activation,
    /// The result.
    pub y: ViewMut<'a, f32>,
}

/// A valid gradient of a convolution, as a [provider](super::Dnn) gets it.
#[derive(Debug)]
#[non_exhaustive]
pub struct ConvGradientCall<'a> {
    /// The convolution's shape.
    pub conv: Conv2d,
    /// The shape of `dy`.
    pub output: Images,
    /// The filter for the input's gradient, and the input for the filter's.
    pub other: View<'a, f32>,
    /// The output's gradient.
    pub dy: View<'a, f32>,
    /// The result.
    pub gradient: ViewMut<'a, f32>,
}

impl Sink {
    /// `y = activation(x * filter + bias)`, where `bias` has a number for each output channel.
    pub fn conv2d<'a>(
        &self,
        conv: &Conv2d,
        x: impl Into<View<'a, f32>>,
        filter: impl Into<View<'a, f32>>,
        bias: Option<View<'a, f32>>,
        activation: Activation,
        y: impl Into<ViewMut<'a, f32>>,
    ) -> Result<()> {
        let (x, filter, y) = (x.into(), filter.into(), y.into());
        let output = checking("conv2d", || {
            let output = conv.check(self, [("x", x), ("the filter", filter), ("y", y.0)])?;
            bias.map_or(Ok(()), |bias| self.check_tensor("the bias", bias, &[conv.filters]))?;
            Ok(output)
        })?;
        if y.is_empty() {
            return self.nothing();
        }
        let call = ConvCall { conv: *conv, output, x, filter, bias, activation, y };
        self.executor().dnn()?.provider.conv2d(self, call)
    }

    /// Writes the gradient of a convolution's input, given that of its output before any activation.
    pub fn conv2d_input_gradient<'a>(
        &self,
        conv: &Conv2d,
        filter: impl Into<View<'a, f32>>,
        dy: impl Into<View<'a, f32>>,
        dx: impl Into<ViewMut<'a, f32>>,
    ) -> Result<()> {
        let (other, dy, gradient) = (filter.into(), dy.into(), dx.into());
        let operands = [("dx", gradient.0), ("the filter", other), ("dy", dy)];
        let output = checking("conv2d_input_gradient", || conv.check(self, operands))?;
        if dy.is_empty() {
            return self.nothing();
        }
        let call = ConvGradientCall { conv: *conv, output, other, dy, gradient };
        self.executor().dnn()?.provider.conv2d_input_gradient(self, call)
    }

    /// Writes the gradient of a convolution's filter, given that of its output before any activation.
    pub fn conv2d_filter_gradient<'a>(
        &self,
        conv: &Conv2d,
        x: impl Into<View<'a, f32>>,
        dy: impl Into<View<'a, f32>>,
        dfilter: impl Into<ViewMut<'a, f32>>,
    ) -> Result<()> {
        let (other, dy, gradient) = (x.into(), dy.into(), dfilter.into());
        let operands = [("x", other), ("dfilter", gradient.0), ("dy", dy)];
        let output = checking("conv2d_filter_gradient", || conv.check(self, operands))?;
        if dy.is_empty() {
            return self.fill(gradient, 0.0);
        }
        let call = ConvGradientCall { conv: *conv, output, other, dy, gradient };
        self.executor().dnn()?.provider.conv2d_filter_gradient(self, call)
    }
}
