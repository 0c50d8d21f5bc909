//! Normalising the rows of a matrix.

use crate::library::checking;
use crate::{Result, Sink, View, ViewMut, ensure};

/// `(x - mean) / sqrt(variance + epsilon)` over each row. The variance is the mean squared deviation.
///
/// ```
/// use se_core::dnn::LayerNorm;
///
/// # let stream = se_platform::by_name("host")?.executor(0)?.stream()?;
/// let (x, scale) = (stream.upload(&[1.0, 5.0])?, stream.upload(&[1.0, 3.0])?);
/// let (norm, mut y) = (LayerNorm { rows: 1, len: 2, epsilon: 0.0 }, stream.zeros(2)?);
/// stream.layer_norm(&norm, &x, Some(scale.view()), None, &mut y)?;
/// assert_eq!(stream.download(&y)?, [-1.0, 3.0]);
/// # Ok::<(), se_core::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LayerNorm {
    /// The number of rows.
    pub rows: usize,
    /// The elements of each.
    pub len: usize,
    /// What is added to the variance: 0 or more.
    pub epsilon: f32,
}

/// A valid softmax, as a [provider](super::Dnn) gets it.
#[derive(Debug)]
#[non_exhaustive]
pub struct SoftmaxCall<'a> {
    /// The number of rows.
    pub rows: usize,
    /// The elements of each.
    pub len: usize,
    /// The input.
    pub x: View<'a, f32>,
    /// The result.
    pub y: ViewMut<'a, f32>,
}

/// A valid layer norm, as a [provider](super::Dnn) gets it.
#[derive(Debug)]
#[non_exhaustive]
pub struct LayerNormCall<'a> {
    /// Its shape.
    pub norm: LayerNorm,
    /// The input.
    pub x: View<'a, f32>,
    /// A factor for each column.
    pub scale: Option<View<'a, f32>>,
    /// A number to add to each column, after that.
    pub bias: Option<View<'a, f32>>,
    /// The result.
    pub y: ViewMut<'a, f32>,
}

impl Sink {
    /// `exp(x - max) / sum` over each of `rows` rows of `len`. Minus infinity gives 0, unless it fills
    /// its row; that row, and one with a NaN or plus infinity, becomes NaN.
    pub fn softmax<'a>(
        &self,
        [rows, len]: [usize; 2],
        x: impl Into<View<'a, f32>>,
        y: impl Into<ViewMut<'a, f32>>,
    ) -> Result<()> {
        let (x, y) = (x.into(), y.into());
        checking("softmax", || {
            self.check_tensor("x", x, &[rows, len])?;
            self.check_tensor("y", y.0, &[rows, len])
        })?;
        if y.is_empty() {
            return self.nothing();
        }
        self.executor().dnn()?.provider.softmax(self, SoftmaxCall { rows, len, x, y })
    }

    /// Normalises each row of `x`, multiplies it by `scale` and adds `bias`. Those two are one row each.
    pub fn layer_norm<'a>(
        &self,
        norm: &LayerNorm,
        x: impl Into<View<'a, f32>>,
        scale: Option<View<'a, f32>>,
        bias: Option<View<'a, f32>>,
        y: impl Into<ViewMut<'a, f32>>,
    ) -> Result<()> {
        let (LayerNorm { rows, len, epsilon }, x, y) = (*norm, x.into(), y.into());
        checking("layer_norm", || {
            let usable = epsilon >= 0.0;
            ensure!(usable, InvalidArgument, "epsilon is {epsilon}, and must be 0 or more");
            self.check_tensor("x", x, &[rows, len])?;
            scale.map_or(Ok(()), |scale| self.check_tensor("the scale", scale, &[len]))?;
            bias.map_or(Ok(()), |bias| self.check_tensor("the bias", bias, &[len]))?;
            self.check_tensor("y", y.0, &[rows, len])
        })?;
        if y.is_empty() {
            return self.nothing();
        }
        let call = LayerNormCall { norm: *norm, x, scale, bias, y };
        self.executor().dnn()?.provider.layer_norm(self, call)
    }
}
