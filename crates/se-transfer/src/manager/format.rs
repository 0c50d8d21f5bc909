//! What a platform can change about its arrays.

use se_core::Result;

use crate::{ArrayLiteral, ArrayShape};

/// How a platform stores an array. Each method's default is the generic format.
///
/// A platform with a format of its own registers a [`TransferManager`](crate::TransferManager) for
/// it. Transfers, tuples and feeds then use that format, and need nothing more.
///
/// ```
/// use se_core::PlatformId;
/// use se_transfer::{ArrayShape, DeviceFormat, TransferManager};
///
/// struct ColumnMajor;
///
/// impl DeviceFormat for ColumnMajor {
///     fn device_shape(&self, host: &ArrayShape) -> se_core::Result<ArrayShape> {
///         host.clone().with_layout(&Vec::from_iter(0..host.rank()))
///     }
/// }
///
/// const TPU: PlatformId = PlatformId::new("tpu");
/// se_transfer::register_transfer_manager!(TPU, &ColumnMajor);
///
/// let shape = TransferManager::for_platform(TPU)?.device_shape(&"f32[2,3]".parse()?)?;
/// assert_eq!(shape.to_string(), "f32[2,3]{0,1}");
/// # Ok::<(), se_core::Error>(())
/// ```
pub trait DeviceFormat: Sync {
    /// The layout that an array gets when none is asked for: row-major, packed if `host` says so.
    fn device_shape(&self, host: &ArrayShape) -> Result<ArrayShape> {
        if host.is_packed() { host.to_row_major().with_packing() } else { Ok(host.to_row_major()) }
    }

    /// The bytes that an array takes.
    fn byte_size(&self, device: &ArrayShape) -> usize {
        device.device_size()
    }

    /// Writes `literal` as a compatible shape `device`, over that many zeroed bytes.
    fn encode(&self, literal: &ArrayLiteral, device: &ArrayShape, bytes: &mut [u8]) -> Result<()> {
        literal.encode(device, bytes, None)
    }

    /// Reads what [`encode`](Self::encode) writes.
    fn decode(&self, device: &ArrayShape, bytes: &[u8]) -> Result<ArrayLiteral> {
        ArrayLiteral::decode(device, bytes, None)
    }
}

pub(super) struct Generic;

impl DeviceFormat for Generic {}

/// Gives the platform with a [`PlatformId`](se_core::PlatformId) a transfer manager with a
/// `&'static` [`DeviceFormat`], in place of the generic one.
#[macro_export]
macro_rules! register_transfer_manager {
    ($platform:expr, $format:expr) => {
        $crate::inventory::submit!($crate::TransferManager::new($platform, $format));
    };
}
