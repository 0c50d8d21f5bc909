//! Sharing arrays with other frameworks through DLPack, with no copy.
//!
//! The calls are methods of [`ShapedBuffer`](crate::ShapedBuffer), and the tensors are [`dlpark`]'s.
//!
//! ```
//! use se_transfer::ShapedBuffer;
//! use se_transfer::dlpack::dlpark::versioned::Dlpack;
//!
//! let executor = se_platform::best()?.executor(0)?;
//! let array = ShapedBuffer::from_buffer("s32[1,2]".parse()?, executor.upload(&[7, 8])?)?;
//! let tensor: Dlpack = array.into_dlpack(None)?;
//! // SAFETY: the tensor is true to its memory, which nothing else uses.
//! let array = unsafe { ShapedBuffer::from_dlpack(&executor, tensor, None)? };
//! assert_eq!(executor.download(array.array::<i32>(0)?)?, [7, 8]);
//! # Ok::<(), se_core::Error>(())
//! ```

mod export;
mod import;

pub use dlpark;
use dlpark::ffi::{DLDataType, DLDataTypeCode, DLDevice, DLDeviceType};
use se_core::{Executor, PlatformId, Result, ensure};

use crate::{ElementType, TransferManager};

/// DLPack's name for an executor's device: what Python's `__dlpack_device__` returns. A platform that
/// DLPack does not know is its extension device.
///
/// ```
/// let host = se_platform::by_name("host")?.executor(0)?;
/// assert_eq!(<(u32, i32)>::from(se_transfer::dlpack::device(&host)), (1, 0));
/// # Ok::<(), se_core::Error>(())
/// ```
pub fn device(executor: &Executor) -> DLDevice {
    let device_type = match executor.platform().id() {
        PlatformId::CUDA => DLDeviceType::CUDA,
        PlatformId::ROCM => DLDeviceType::ROCM,
        _ if executor.description().memory_is_host => return DLDevice::CPU,
        _ => DLDeviceType::EXTDEV,
    };
    DLDevice { device_type, device_id: executor.ordinal() as i32 }
}

fn data_type(element: ElementType) -> DLDataType {
    use ElementType::*;
    let code = match element {
        Pred => DLDataTypeCode::BOOL,
        S4 | S8 | S16 | S32 | S64 => DLDataTypeCode::INT,
        U4 | U8 | U16 | U32 | U64 => DLDataTypeCode::UINT,
        F8E4M3FN => DLDataTypeCode::FLOAT8_E4M3FN,
        F8E5M2 => DLDataTypeCode::FLOAT8_E5M2,
        F16 | F32 | F64 => DLDataTypeCode::FLOAT,
        BF16 => DLDataTypeCode::BFLOAT,
        C64 | C128 => DLDataTypeCode::COMPLEX,
    };
    DLDataType::scalar(code, if element.is_4_bit() { 4 } else { 8 * element.size() as u8 })
}

fn check_format(executor: &Executor) -> Result<()> {
    ensure!(
        TransferManager::of(executor)?.is_generic(),
        Unsupported,
        "{executor} keeps arrays in a format of its own, which DLPack cannot describe"
    );
    Ok(())
}
