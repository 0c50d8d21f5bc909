//! Moving literals between host and device.

mod format;
mod read;
mod write;

use std::fmt;
use std::sync::Arc;

pub use format::DeviceFormat;
pub use read::PendingLiteral;
use se_core::{Executor, PlatformId, Result, Stream, ensure};

use crate::placement::Placement;
use crate::{ArrayShape, Literal, Shape, ShapedBuffer};

/// Turns literals into a platform's device buffers, and back.
///
/// Calls that take a stream are asynchronous, and never wait for its work. Those named `_blocking`
/// have finished when they return.
///
/// ```
/// use se_transfer::{ArrayLiteral, Literal, TransferManager};
///
/// let executor = se_platform::best()?.executor(0)?;
/// let manager = TransferManager::for_platform(executor.platform().id())?;
/// let literal = Literal::tuple([ArrayLiteral::scalar(1.5f32).into(), Literal::Token])?;
/// assert_eq!(manager.byte_size(&literal.shape()), 16);
///
/// let buffer = manager.upload(&executor.stream()?, &literal)?;
/// assert_eq!(manager.download_blocking(&buffer)?, literal);
/// # Ok::<(), se_core::Error>(())
/// ```
#[derive(Clone, Copy)]
pub struct TransferManager {
    platform: PlatformId,
    /// `None` for the generic format, which has shortcuts.
    custom: Option<&'static dyn DeviceFormat>,
}

inventory::collect!(TransferManager);

impl TransferManager {
    #[doc(hidden)]
    pub const fn new(platform: PlatformId, format: &'static dyn DeviceFormat) -> Self {
        Self { platform, custom: Some(format) }
    }

    /// The manager [registered](crate::register_transfer_manager) for a platform, or else the
    /// generic one. Two registrations for one platform are an error.
    pub fn for_platform(platform: PlatformId) -> Result<Self> {
        let mut registered = inventory::iter::<Self>().filter(|it| it.platform == platform);
        let manager = registered.next().copied().unwrap_or(Self { platform, custom: None });
        ensure!(
            registered.next().is_none(),
            FailedPrecondition,
            "several transfer managers are registered for `{platform}`"
        );
        Ok(manager)
    }

    /// The manager of an executor's platform.
    pub fn of(executor: &Executor) -> Result<Self> {
        Self::for_platform(executor.platform().id())
    }

    #[cfg(feature = "dlpack")]
    pub(crate) fn is_generic(self) -> bool {
        self.custom.is_none()
    }

    fn format(self) -> &'static dyn DeviceFormat {
        self.custom.unwrap_or(&format::Generic)
    }

    /// The layouts that a literal of shape `host` gets when none are asked for.
    pub fn device_shape(self, host: &Shape) -> Result<Shape> {
        match host {
            Shape::Array(array) => self.format().device_shape(array).map(Shape::Array),
            Shape::Tuple(children) => {
                let children = children.iter().map(|child| self.device_shape(child));
                Shape::tuple(children.collect::<Result<Vec<_>>>()?)
            }
            Shape::Token => Ok(Shape::Token),
        }
    }

    /// The bytes of a value's own device buffer. For a tuple, that is its table.
    pub fn byte_size(self, device: &Shape) -> usize {
        match device {
            Shape::Array(array) => self.array_size(array),
            _ => device.device_size(),
        }
    }

    pub(crate) fn array_size(self, device: &ArrayShape) -> usize {
        self.format().byte_size(device)
    }

    /// Copies `literal` to a new buffer of its [`device_shape`](Self::device_shape).
    pub fn upload(self, stream: &Stream, literal: &Literal) -> Result<ShapedBuffer> {
        self.upload_as(stream, literal, &self.device_shape(&literal.shape())?)
    }

    /// Copies `literal` to a new buffer of shape `device`, which may differ in layout and packing.
    pub fn upload_as(
        self,
        stream: &Stream,
        literal: &Literal,
        device: &Shape,
    ) -> Result<ShapedBuffer> {
        check_compatible(&literal.shape(), device)?;
        let placement = self.place(stream.executor(), device)?;
        // SAFETY: the upload writes all of it, or poisons it.
        let blocks = vec![unsafe { stream.uninit(placement.size())? }];
        let mut buffer = ShapedBuffer { placement, blocks };
        buffer.write_later(stream, literal)?;
        Ok(buffer)
    }

    /// Copies `literal` over `buffer`, in the buffer's layouts. Changing the literal afterwards has
    /// no effect.
    pub fn upload_into(
        self,
        stream: &Stream,
        literal: &Literal,
        buffer: &mut ShapedBuffer,
    ) -> Result<()> {
        self.check_serves(buffer.executor())?;
        check_compatible(&literal.shape(), buffer.shape())?;
        buffer.write_later(stream, literal)
    }

    /// [`upload`](Self::upload), on this thread and a stream of the executor's own.
    pub fn upload_blocking(self, executor: &Executor, literal: &Literal) -> Result<ShapedBuffer> {
        let device = self.device_shape(&literal.shape())?;
        check_compatible(&literal.shape(), &device)?;
        ShapedBuffer::written(executor, self.place(executor, &device)?, literal)
    }

    /// [`upload_into`](Self::upload_into), after the work that uses `buffer`.
    pub fn upload_into_blocking(self, literal: &Literal, buffer: &mut ShapedBuffer) -> Result<()> {
        self.check_serves(buffer.executor())?;
        check_compatible(&literal.shape(), buffer.shape())?;
        buffer.executor().clone().blocking(|stream| buffer.write(stream, literal))
    }

    /// Enqueues reading `buffer` into a literal with the same layouts.
    pub fn download(self, stream: &Stream, buffer: &ShapedBuffer) -> Result<PendingLiteral> {
        self.check_serves(buffer.executor())?;
        buffer.placement.read_later(stream, &buffer.block_views())
    }

    /// Reads `buffer` into a literal with the same layouts, after the work that writes it.
    pub fn download_blocking(self, buffer: &ShapedBuffer) -> Result<Literal> {
        self.check_serves(buffer.executor())?;
        buffer.executor().blocking(|stream| buffer.placement.read(stream, &buffer.block_views()))
    }

    /// Plans a new value of shape `device`.
    pub(crate) fn place(self, executor: &Executor, device: &Shape) -> Result<Arc<Placement>> {
        self.check_serves(executor)?;
        Placement::packed(self, device, executor.description().alignment).map(Arc::new)
    }

    fn check_serves(self, executor: &Executor) -> Result<()> {
        let platform = self.platform;
        ensure!(
            platform == executor.platform().id(),
            InvalidArgument,
            "the transfer manager of `{platform}` cannot serve {executor}"
        );
        Ok(())
    }
}

pub(crate) fn check_compatible(literal: &Shape, device: &Shape) -> Result<()> {
    ensure!(
        literal.is_compatible(device),
        InvalidArgument,
        "the literal is {literal}, but the device buffer is {device}"
    );
    Ok(())
}

impl fmt::Debug for TransferManager {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("TransferManager").field(&self.platform).finish()
    }
}
