//! The C ABI of host kernels.

use std::ffi::c_void;

use crate::Dim3;

/// Null for success, and anything else for failure.
pub type KernelStatus = *const c_void;

/// A host kernel, which is called once for each group.
pub type KernelFn = unsafe extern "C" fn(frame: *const CallFrame) -> KernelStatus;

/// What a host kernel is called with.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct CallFrame {
    /// The number of groups along each axis.
    pub groups: *const Dim3,
    /// This group's coordinates.
    pub id: *const Dim3,
    /// The number of arguments.
    pub arg_count: usize,
    /// The arguments.
    pub args: *const KernelArg,
}

/// A buffer, or the bytes of a scalar.
///
/// ```
/// use se_core::host::KernelArg;
///
/// let mut output = [0f32; 4];
/// assert_eq!(KernelArg::from(&mut output[..]).bytes, 16);
/// ```
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct KernelArg {
    /// The first byte.
    pub data: *mut c_void,
    /// The size in bytes.
    pub bytes: usize,
}

// SAFETY: it is only an address; using it is what needs a promise.
unsafe impl Send for KernelArg {}
// SAFETY: likewise.
unsafe impl Sync for KernelArg {}

impl<T> From<&[T]> for KernelArg {
    #[inline]
    fn from(slice: &[T]) -> Self {
        Self { data: slice.as_ptr().cast_mut().cast(), bytes: size_of_val(slice) }
    }
}

impl<T> From<&mut [T]> for KernelArg {
    fn from(slice: &mut [T]) -> Self {
        Self { data: slice.as_mut_ptr().cast(), bytes: size_of_val(slice) }
    }
}

impl From<crate::DeviceAddress> for KernelArg {
    #[inline]
    fn from(range: crate::DeviceAddress) -> Self {
        Self { data: range.as_ptr(), bytes: range.bytes }
    }
}
