//! Pooling and its gradient.

use super::{Images, Window};
use crate::library::checking;
use crate::{Result, Sink, View, ViewMut, ensure};

/// What is made of the pixels in a window.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Pooling {
    /// The largest, or NaN if there is one. The gradient goes to the first such pixel, row by row.
    Max,
    /// The mean of those inside the image.
    Average,
    /// The sum over the window's full size, as if the padding were zeros.
    AverageWithPadding,
}

/// Pooling of each channel. The window is not dilated, and its padding is less than its size.
///
/// ```
/// use se_core::dnn::{Images, Pool2d, Pooling, Window};
///
/// # let stream = se_platform::by_name("host")?.executor(0)?.stream()?;
/// let pool = Pool2d::new(Pooling::Max, Images::nhwc(1, 1, 4, 1), Window::new([1, 2]).stride([1, 2]));
/// let (x, mut y) = (stream.upload(&[1.0, 4.0, 8.0, 2.0])?, stream.zeros(2)?);
/// stream.pool2d(&pool, &x, &mut y)?;
/// assert_eq!(stream.download(&y)?, [4.0, 8.0]);
/// # Ok::<(), se_core::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Pool2d {
    /// What is made of each window.
    pub pooling: Pooling,
    /// The input's shape. The output follows its layout.
    pub input: Images,
    /// The window's size and movement.
    pub window: Window,
}

impl Pool2d {
    /// Puts the three together.
    pub const fn new(pooling: Pooling, input: Images, window: Window) -> Self {
        Self { pooling, input, window }
    }

    /// The output's shape, or why this pooling is invalid.
    pub fn output(&self) -> Result<Images> {
        let (output, Window { size, padding, dilation, .. }) =
            (self.window.slide(&self.input)?, self.window);
        // Together these leave no window without a pixel.
        ensure!(dilation == [1, 1], InvalidArgument, "the dilation is {dilation:?}, not [1, 1]");
        ensure!(
            padding.iter().zip(size).all(|(padding, size)| padding.iter().all(|&pad| pad < size)),
            InvalidArgument,
            "the padding {padding:?} is not less than the window's size {size:?}"
        );
        Ok(output)
    }
}

/// A valid pooling, as a [provider](super::Dnn) gets it.
#[derive(Debug)]
#[non_exhaustive]
pub struct PoolCall<'a> {
    /// Its shape.
    pub pool: Pool2d,
    /// The shape of `y`.
    pub output: Images,
    /// The input.
    pub x: View<'a, f32>,
    /// The result.
    pub y: ViewMut<'a, f32>,
}

/// A valid gradient of a pooling, as a [provider](super::Dnn) gets it.
#[derive(Debug)]
#[non_exhaustive]
pub struct PoolGradientCall<'a> {
    /// The pooling's shape.
    pub pool: Pool2d,
    /// The shape of `dy`.
    pub output: Images,
    /// The input.
    pub x: View<'a, f32>,
    /// The output's gradient.
    pub dy: View<'a, f32>,
    /// The result.
    pub dx: ViewMut<'a, f32>,
}

impl Sink {
    /// Pools the images `x` into `y`.
    pub fn pool2d<'a>(
        &self,
        pool: &Pool2d,
        x: impl Into<View<'a, f32>>,
        y: impl Into<ViewMut<'a, f32>>,
    ) -> Result<()> {
        let (x, y) = (x.into(), y.into());
        let output = checking("pool2d", || self.check_pool(pool, x, ("y", y.0)))?;
        if y.is_empty() {
            return self.nothing();
        }
        self.executor().dnn()?.provider.pool2d(self, PoolCall { pool: *pool, output, x, y })
    }

    /// Writes the gradient of a pooling's input `x`, given that of its output.
    pub fn pool2d_gradient<'a>(
        &self,
        pool: &Pool2d,
        x: impl Into<View<'a, f32>>,
        dy: impl Into<View<'a, f32>>,
        dx: impl Into<ViewMut<'a, f32>>,
    ) -> Result<()> {
        let (x, dy, dx) = (x.into(), dy.into(), dx.into());
        let output = checking("pool2d_gradient", || {
            let output = self.check_pool(pool, x, ("dy", dy))?;
            self.check_tensor("dx", dx.0, &pool.input.dims()).map(|()| output)
        })?;
        if dx.is_empty() {
            return self.nothing();
        }
        let call = PoolGradientCall { pool: *pool, output, x, dy, dx };
        self.executor().dnn()?.provider.pool2d_gradient(self, call)
    }

    fn check_pool(
        &self,
        pool: &Pool2d,
        x: View<'_, f32>,
        (name, pooled): (&str, View<'_, f32>),
    ) -> Result<Images> {
        let output = pool.output()?;
        self.check_tensor("x", x, &pool.input.dims())?;
        self.check_tensor(name, pooled, &output.dims()).map(|()| output)
    }
}
