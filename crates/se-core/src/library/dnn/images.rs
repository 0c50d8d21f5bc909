//! Batches of images, and the windows that slide over them.

use crate::{Result, ensure};

/// The largest side, channel count or batch. It lets kernels do their geometry in 32 bits.
const MAX: usize = i32::MAX as usize;

/// The order of the axes of images and of their filters, the contiguous one last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Layout {
    /// Images are batch, height, width, channels. Filters are height, width, inputs, outputs.
    Nhwc,
    /// Images are batch, channels, height, width. Filters are outputs, inputs, height, width.
    Nchw,
}

/// The shape of a batch of images. Only the batch may be 0.
///
/// ```
/// assert_eq!(se_core::dnn::Images::nchw(8, 3, 32, 32).len(), 24576);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Images {
    /// The order of the axes.
    pub layout: Layout,
    /// The number of images.
    pub batch: usize,
    /// The channels of each.
    pub channels: usize,
    /// Their height and width.
    pub size: [usize; 2],
}

impl Images {
    /// Images with their channels last.
    pub const fn nhwc(batch: usize, height: usize, width: usize, channels: usize) -> Self {
        Self { layout: Layout::Nhwc, batch, channels, size: [height, width] }
    }

    /// Images with their channels first.
    pub const fn nchw(batch: usize, channels: usize, height: usize, width: usize) -> Self {
        Self { layout: Layout::Nchw, batch, channels, size: [height, width] }
    }

    /// The dimensions, in the layout's order.
    pub const fn dims(&self) -> [usize; 4] {
        let Self { batch, channels, size: [height, width], .. } = *self;
        match self.layout {
            Layout::Nhwc => [batch, height, width, channels],
            Layout::Nchw => [batch, channels, height, width],
        }
    }

    /// The number of elements, or `usize::MAX` if that overflows.
    pub fn len(&self) -> usize {
        self.dims().into_iter().fold(1, usize::saturating_mul)
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }
}

pub(super) fn check_count(name: &str, value: usize) -> Result<()> {
    ensure!((1..=MAX).contains(&value), InvalidArgument, "{name} is {value}, not from 1 to {MAX}");
    Ok(())
}

/// A window that slides over images. Each pair is for the height and then the width.
///
/// ```
/// let window = se_core::dnn::Window::new([3, 3]).stride([2, 2]).padding([1, 1]);
/// assert_eq!(window.padding, [[1, 1], [1, 1]]);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Window {
    /// Its taps.
    pub size: [usize; 2],
    /// The distance between its positions.
    pub stride: [usize; 2],
    /// The pixels added before and after the image.
    pub padding: [[usize; 2]; 2],
    /// The distance between its taps.
    pub dilation: [usize; 2],
}

impl Window {
    /// A solid window that visits every position inside the image.
    pub const fn new(size: [usize; 2]) -> Self {
        Self { size, stride: [1, 1], padding: [[0, 0]; 2], dilation: [1, 1] }
    }

    /// Sets the distance between its positions.
    #[must_use]
    pub const fn stride(self, stride: [usize; 2]) -> Self {
        Self { stride, ..self }
    }

    /// Sets the same padding before and after each axis.
    #[must_use]
    pub const fn padding(self, [rows, columns]: [usize; 2]) -> Self {
        Self { padding: [[rows; 2], [columns; 2]], ..self }
    }

    /// Sets the distance between its taps.
    #[must_use]
    pub const fn dilation(self, dilation: [usize; 2]) -> Self {
        Self { dilation, ..self }
    }

    /// The images that have a pixel for each of its positions over `input`.
    pub(super) fn slide(&self, input: &Images) -> Result<Images> {
        check_count("the batch", input.batch.max(1))?;
        check_count("the number of channels", input.channels)?;
        let positions = |axis: usize, name: &str| {
            check_count(name, input.size[axis])?;
            check_count("the window's size", self.size[axis])?;
            check_count("the stride", self.stride[axis])?;
            check_count("the dilation", self.dilation[axis])?;
            let padded =
                self.padding[axis].into_iter().fold(input.size[axis], usize::saturating_add);
            check_count("the padded size", padded)?;
            let span = (self.size[axis] - 1) * self.dilation[axis] + 1;
            ensure!(
                span <= padded,
                InvalidArgument,
                "the window spans {span}, and {name} is {padded} with its padding"
            );
            Ok::<_, crate::Error>((padded - span) / self.stride[axis] + 1)
        };
        Ok(Images { size: [positions(0, "the height")?, positions(1, "the width")?], ..*input })
    }
}
