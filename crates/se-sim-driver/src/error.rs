//! Status codes. The vendors give the same number to the same error, so one type serves both.

use std::ffi::CStr;

use crate::Vendor;

/// A `CUresult`, `hipError_t`, `nvrtcResult` or `hiprtcResult`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Code(pub i32);

pub(crate) type Result<T = (), E = Code> = std::result::Result<T, E>;

/// Fails with `code` unless `condition` holds.
pub(crate) fn require(condition: bool, code: Code) -> Result {
    if condition { Ok(()) } else { Err(code) }
}

macro_rules! codes {
    ($($constant:ident = $number:literal, $cuda:literal, $hip:literal, $text:literal;)*) => {
        impl Code {
            $(pub const $constant: Self = Self($number);)*

            /// The vendor's name for this code and a description, if the vendor has the code.
            pub fn describe(self, vendor: Vendor) -> Option<(&'static CStr, &'static CStr)> {
                let (names, text) = match self {
                    $(Self::$constant => ([$cuda, $hip], $text),)*
                    _ => return None,
                };
                Some((names[vendor as usize], text)).filter(|(name, _)| !name.is_empty())
            }
        }
    };
}

codes! {
    SUCCESS = 0, c"CUDA_SUCCESS", c"hipSuccess", c"no error";
    INVALID_VALUE = 1, c"CUDA_ERROR_INVALID_VALUE", c"hipErrorInvalidValue", c"invalid argument";
    OUT_OF_MEMORY = 2, c"CUDA_ERROR_OUT_OF_MEMORY", c"hipErrorOutOfMemory", c"out of memory";
    NOT_INITIALIZED = 3, c"CUDA_ERROR_NOT_INITIALIZED", c"hipErrorNotInitialized",
        c"the driver is not initialized";
    DEINITIALIZED = 4, c"CUDA_ERROR_DEINITIALIZED", c"hipErrorDeinitialized",
        c"the driver is shutting down";
    INVALID_CONFIGURATION = 9, c"", c"hipErrorInvalidConfiguration", c"invalid launch geometry";
    INVALID_PITCH = 12, c"", c"hipErrorInvalidPitchValue", c"invalid pitch";
    INVALID_DIRECTION = 21, c"", c"hipErrorInvalidMemcpyDirection", c"invalid copy direction";
    INVALID_FUNCTION = 98, c"", c"hipErrorInvalidDeviceFunction", c"invalid device function";
    NO_DEVICE = 100, c"CUDA_ERROR_NO_DEVICE", c"hipErrorNoDevice", c"no device is detected";
    INVALID_DEVICE = 101, c"CUDA_ERROR_INVALID_DEVICE", c"hipErrorInvalidDevice",
        c"invalid device ordinal";
    INVALID_IMAGE = 200, c"CUDA_ERROR_INVALID_IMAGE", c"hipErrorInvalidImage",
        c"the kernel image is invalid";
    INVALID_CONTEXT = 201, c"CUDA_ERROR_INVALID_CONTEXT", c"hipErrorInvalidContext",
        c"invalid device context";
    NO_BINARY = 209, c"CUDA_ERROR_NO_BINARY_FOR_GPU", c"hipErrorNoBinaryForGpu",
        c"no kernel image suits the device";
    INVALID_PTX = 218, c"CUDA_ERROR_INVALID_PTX", c"", c"PTX compilation failed";
    PTX_TOO_NEW = 222, c"CUDA_ERROR_UNSUPPORTED_PTX_VERSION", c"",
        c"the PTX is newer than the driver";
    INVALID_HANDLE = 400, c"CUDA_ERROR_INVALID_HANDLE", c"hipErrorInvalidHandle",
        c"invalid resource handle";
    ILLEGAL_STATE = 401, c"CUDA_ERROR_ILLEGAL_STATE", c"hipErrorIllegalState",
        c"the object is not in a state that allows this";
    NOT_FOUND = 500, c"CUDA_ERROR_NOT_FOUND", c"hipErrorNotFound", c"named symbol not found";
    NOT_READY = 600, c"CUDA_ERROR_NOT_READY", c"hipErrorNotReady", c"device not ready";
    ILLEGAL_ADDRESS = 700, c"CUDA_ERROR_ILLEGAL_ADDRESS", c"hipErrorIllegalAddress",
        c"a kernel made an illegal memory access";
    PEER_ALREADY_ENABLED = 704, c"CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED",
        c"hipErrorPeerAccessAlreadyEnabled", c"peer access is already enabled";
    CONTEXT_DESTROYED = 709, c"CUDA_ERROR_CONTEXT_IS_DESTROYED", c"hipErrorContextIsDestroyed",
        c"the context is destroyed";
    ALREADY_REGISTERED = 712, c"CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED",
        c"hipErrorHostMemoryAlreadyRegistered", c"some of the range is already registered";
    NOT_REGISTERED = 713, c"CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED",
        c"hipErrorHostMemoryNotRegistered", c"the pointer is not registered";
    LAUNCH_FAILED = 719, c"CUDA_ERROR_LAUNCH_FAILED", c"hipErrorLaunchFailure",
        c"unspecified launch failure";
    NOT_SUPPORTED = 801, c"CUDA_ERROR_NOT_SUPPORTED", c"hipErrorNotSupported",
        c"the simulated driver does not support this";
    CAPTURE_UNSUPPORTED = 900, c"CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED",
        c"hipErrorStreamCaptureUnsupported", c"not permitted while a stream is capturing";
    CAPTURE_INVALIDATED = 901, c"CUDA_ERROR_STREAM_CAPTURE_INVALIDATED",
        c"hipErrorStreamCaptureInvalidated", c"an earlier error has invalidated the capture";
    CAPTURE_WRONG_THREAD = 908, c"CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD",
        c"hipErrorStreamCaptureWrongThread", c"another thread began the capture";
    INVALID_CLUSTER = 912, c"CUDA_ERROR_INVALID_CLUSTER_SIZE", c"", c"invalid cluster size";
    UNKNOWN = 999, c"CUDA_ERROR_UNKNOWN", c"hipErrorUnknown", c"unknown error";
}

/// What rocBLAS answers while it measures calls. No driver has these.
impl Code {
    pub const SIZE_INCREASED: Self = Self(-1);
    pub const SIZE_UNCHANGED: Self = Self(-2);
}

/// The run-time compilers number their errors apart from the drivers, and alike.
impl Code {
    pub const RTC_INVALID_INPUT: Self = Self(3);
    pub const RTC_INVALID_PROGRAM: Self = Self(4);
    pub const RTC_INVALID_OPTION: Self = Self(5);
    pub const RTC_COMPILATION: Self = Self(6);
    pub const RTC_INTERNAL: Self = Self(11);

    pub fn rtc_name(self, vendor: Vendor) -> &'static CStr {
        let names = match self {
            Self::SUCCESS => [c"NVRTC_SUCCESS", c"HIPRTC_SUCCESS"],
            Self::RTC_INVALID_INPUT => {
                [c"NVRTC_ERROR_INVALID_INPUT", c"HIPRTC_ERROR_INVALID_INPUT"]
            }
            Self::RTC_INVALID_PROGRAM => {
                [c"NVRTC_ERROR_INVALID_PROGRAM", c"HIPRTC_ERROR_INVALID_PROGRAM"]
            }
            Self::RTC_INVALID_OPTION => {
                [c"NVRTC_ERROR_INVALID_OPTION", c"HIPRTC_ERROR_INVALID_OPTION"]
            }
            Self::RTC_COMPILATION => [c"NVRTC_ERROR_COMPILATION", c"HIPRTC_ERROR_COMPILATION"],
            Self::RTC_INTERNAL => [c"NVRTC_ERROR_INTERNAL_ERROR", c"HIPRTC_ERROR_INTERNAL_ERROR"],
            _ => [c"NVRTC_ERROR unknown", c"Invalid HIPRTC error code"],
        };
        names[vendor as usize]
    }
}
