//! The layers of neural networks, in `f32`: convolution, pooling, softmax and layer norm.
//!
//! Arrays are dense, and must be of exactly the size that a call's shapes give.
//!
//! ```
//! use se_core::dnn::{Activation, Conv2d, Images, Window};
//!
//! # let stream = se_platform::by_name("host")?.executor(0)?.stream()?;
//! let conv = Conv2d::new(Images::nhwc(1, 1, 4, 1), 1, Window::new([1, 2]));
//! let (x, slope) = (stream.upload(&[1.0, 4.0, 2.0, 8.0])?, stream.upload(&[-1.0, 1.0])?);
//! let mut y = stream.zeros(conv.output()?.len())?;
//! stream.conv2d(&conv, &x, &slope, None, Activation::Relu, &mut y)?;
//! assert_eq!(stream.download(&y)?, [3.0, 0.0, 6.0]);
//! # Ok::<(), se_core::Error>(())
//! ```

mod conv;
mod images;
mod lowering;
mod norm;
mod pool;

pub use conv::{Activation, Conv2d, ConvCall, ConvGradientCall};
pub use images::{Images, Layout, Window};
pub use lowering::{Pass, Patches};
pub use norm::{LayerNorm, LayerNormCall, SoftmaxCall};
pub use pool::{Pool2d, PoolCall, PoolGradientCall, Pooling};

use super::{DataType, Input};
use crate::{Result, Sink, View};

/// What a provider of DNN layers implements, by launching kernels on `sink`.
///
/// Only this crate makes calls, and each is valid: its operands are the sink's, of the right sizes and
/// not empty, and every number in its [`Images`] and [`Window`] fits an `i32`, as does the padded size
/// of an image's side. Each call writes all of its output.
pub trait Dnn: Send + Sync {
    /// See [`Sink::conv2d`].
    fn conv2d(&self, sink: &Sink, call: ConvCall<'_>) -> Result<()>;

    /// See [`Sink::conv2d_input_gradient`].
    fn conv2d_input_gradient(&self, sink: &Sink, call: ConvGradientCall<'_>) -> Result<()>;

    /// See [`Sink::conv2d_filter_gradient`].
    fn conv2d_filter_gradient(&self, sink: &Sink, call: ConvGradientCall<'_>) -> Result<()>;

    /// See [`Sink::pool2d`].
    fn pool2d(&self, sink: &Sink, call: PoolCall<'_>) -> Result<()>;

    /// See [`Sink::pool2d_gradient`].
    fn pool2d_gradient(&self, sink: &Sink, call: PoolGradientCall<'_>) -> Result<()>;

    /// See [`Sink::softmax`].
    fn softmax(&self, sink: &Sink, call: SoftmaxCall<'_>) -> Result<()>;

    /// See [`Sink::layer_norm`].
    fn layer_norm(&self, sink: &Sink, call: LayerNormCall<'_>) -> Result<()>;
}

impl Sink {
    #[inline]
    fn check_tensor(&self, name: &str, tensor: View<'_, f32>, dims: &[usize]) -> Result<()> {
        Input::from(tensor).check_dense(self, name, DataType::F32, dims)
    }
}
