//! The constants and structs that are needed from HIP's headers, the same in HIP 6 and 7.
//!
//! `hip-sys` declares HIP 5.4, where some differ. Tests compare these with `cubecl-hip-sys`.

#![allow(non_snake_case, non_upper_case_globals, reason = "the names are HIP's")]

use std::ffi::{c_int, c_uint, c_void};

use se_gpu::driver::FunctionHandle;

/// Declares constants by HIP's name, each with the name that the generated bindings give it.
macro_rules! constants {
    ($($name:ident: $type:ty = $value:expr => $declared:ident;)*) => {
        $(pub(crate) const $name: $type = $value;)*

        #[test]
        fn constants_match_hips_declarations() {
            $(assert_eq!(i64::from($name), i64::from(cubecl_hip_sys::$declared), stringify!($name));)*
        }
    };
}

constants! {
    hipStreamNonBlocking: c_uint = 1 => hipStreamNonBlocking;
    hipStreamCaptureModeThreadLocal: c_int = 1 => hipStreamCaptureMode_hipStreamCaptureModeThreadLocal;
    hipEventDefault: c_uint = 0 => hipEventDefault;
    hipEventDisableTiming: c_uint = 2 => hipEventDisableTiming;
    hipHostMallocPortable: c_uint = 1 => hipHostMallocPortable;
    hipHostMallocMapped: c_uint = 2 => hipHostMallocMapped;
    hipHostMallocCoherent: c_uint = 0x4000_0000 => hipHostMallocCoherent;
    hipHostRegisterPortable: c_uint = 1 => hipHostRegisterPortable;
    hipHostRegisterReadOnly: c_uint = 8 => hipHostRegisterReadOnly;
    hipMemcpyHostToDevice: c_int = 1 => hipMemcpyKind_hipMemcpyHostToDevice;
    hipMemcpyDeviceToHost: c_int = 2 => hipMemcpyKind_hipMemcpyDeviceToHost;
    hipMemcpyDeviceToDevice: c_int = 3 => hipMemcpyKind_hipMemcpyDeviceToDevice;
    hipDeviceAttributeWallClockRate: c_int = 10_017
        => hipDeviceAttribute_t_hipDeviceAttributeWallClockRate;
    hipFuncAttributeMaxDynamicSharedMemorySize: c_int = 8
        => hipFuncAttribute_hipFuncAttributeMaxDynamicSharedMemorySize;
    HIP_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK: c_int = 0
        => hipFunction_attribute_HIP_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK;
    HIP_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES: c_int = 1
        => hipFunction_attribute_HIP_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES;
    HIP_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES: c_int = 3
        => hipFunction_attribute_HIP_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES;
    HIP_FUNC_ATTRIBUTE_NUM_REGS: c_int = 4
        => hipFunction_attribute_HIP_FUNC_ATTRIBUTE_NUM_REGS;

    hipErrorNotInitialized: c_int = 3 => hipError_t_hipErrorNotInitialized;
    hipErrorInvalidConfiguration: c_int = 9 => hipError_t_hipErrorInvalidConfiguration;
    hipErrorInvalidPitchValue: c_int = 12 => hipError_t_hipErrorInvalidPitchValue;
    hipErrorInvalidDeviceFunction: c_int = 98 => hipError_t_hipErrorInvalidDeviceFunction;
    hipErrorNoDevice: c_int = 100 => hipError_t_hipErrorNoDevice;
    hipErrorInvalidDevice: c_int = 101 => hipError_t_hipErrorInvalidDevice;
    hipErrorInvalidImage: c_int = 200 => hipError_t_hipErrorInvalidImage;
    hipErrorInvalidContext: c_int = 201 => hipError_t_hipErrorInvalidContext;
    hipErrorNoBinaryForGpu: c_int = 209 => hipError_t_hipErrorNoBinaryForGpu;
    hipErrorECCNotCorrectable: c_int = 214 => hipError_t_hipErrorECCNotCorrectable;
    hipErrorPeerAccessUnsupported: c_int = 217 => hipError_t_hipErrorPeerAccessUnsupported;
    hipErrorInvalidKernelFile: c_int = 218 => hipError_t_hipErrorInvalidKernelFile;
    hipErrorSharedObjectInitFailed: c_int = 303 => hipError_t_hipErrorSharedObjectInitFailed;
    hipErrorInvalidHandle: c_int = 400 => hipError_t_hipErrorInvalidHandle;
    hipErrorIllegalAddress: c_int = 700 => hipError_t_hipErrorIllegalAddress;
    hipErrorLaunchOutOfResources: c_int = 701 => hipError_t_hipErrorLaunchOutOfResources;
    hipErrorLaunchTimeOut: c_int = 702 => hipError_t_hipErrorLaunchTimeOut;
    hipErrorContextIsDestroyed: c_int = 709 => hipError_t_hipErrorContextIsDestroyed;
    hipErrorAssert: c_int = 710 => hipError_t_hipErrorAssert;
    hipErrorHostMemoryAlreadyRegistered: c_int = 712 => hipError_t_hipErrorHostMemoryAlreadyRegistered;
    hipErrorHostMemoryNotRegistered: c_int = 713 => hipError_t_hipErrorHostMemoryNotRegistered;
    hipErrorNotSupported: c_int = 801 => hipError_t_hipErrorNotSupported;
}

/// Declares structs whole, by HIP's names.
macro_rules! structs {
    ($($name:ident { $($field:ident: $type:ty,)* })*) => {
        $(#[repr(C)]
        #[allow(non_camel_case_types, reason = "the name is HIP's")]
        pub(crate) struct $name { $(pub $field: $type,)* })*

        #[test]
        fn structs_are_laid_out_as_hip_declares() {
            use std::mem::offset_of;
            $(assert_eq!(size_of::<$name>(), size_of::<cubecl_hip_sys::$name>());
            $(assert_eq!(offset_of!($name, $field), offset_of!(cubecl_hip_sys::$name, $field));)*)*
        }
    };
}

structs! {
    hipKernelNodeParams {
        blockDim: [c_uint; 3],
        extra: *mut *mut c_void,
        func: FunctionHandle,
        gridDim: [c_uint; 3],
        kernelParams: *const *const c_void,
        sharedMemBytes: c_uint,
    }
    hipMemsetParams {
        dst: usize,
        elementSize: c_uint,
        height: usize,
        pitch: usize,
        value: c_uint,
        width: usize,
    }
}

/// Declares `Properties` from the fields that are read, each after the bytes that are skipped.
macro_rules! properties {
    ($($(skip $gap:ident[$bytes:literal],)? read $field:ident: $type:ty;)* skip $rest:literal) => {
        /// `hipDeviceProp_tR0600`.
        #[repr(C)]
        pub(crate) struct Properties {
            $($($gap: [u8; $bytes],)? pub $field: $type,)*
            _rest: [u8; $rest],
        }

        #[test]
        fn properties_are_laid_out_as_hip_declares() {
            use std::alloc::Layout;
            use std::mem::offset_of;

            use cubecl_hip_sys::hipDeviceProp_tR0600 as Declared;

            fn size<T>(_: fn(Declared) -> T) -> usize {
                size_of::<T>()
            }
            assert_eq!(Layout::new::<Properties>(), Layout::new::<Declared>());
            $(assert_eq!(
                (offset_of!(Properties, $field), size_of::<$type>()),
                (offset_of!(Declared, $field), size(|declared| declared.$field)),
                stringify!($field)
            );)*
        }
    };
}

properties! {
    read name: [u8; 256];
    skip _uuid[32], read totalGlobalMem: usize;
    read sharedMemPerBlock: usize;
    read regsPerBlock: c_int;
    read warpSize: c_int;
    skip _pitch[8], read maxThreadsPerBlock: c_int;
    read maxThreadsDim: [c_int; 3];
    read maxGridSize: [c_int; 3];
    read clockRate: c_int;
    skip _constant_memory[36], read multiProcessorCount: c_int;
    skip _textures[188], read ECCEnabled: c_int;
    read pciBusID: c_int;
    read pciDeviceID: c_int;
    read pciDomainID: c_int;
    skip _engines[12], read memoryClockRate: c_int;
    read memoryBusWidth: c_int;
    read l2CacheSize: c_int;
    skip _persisting[4], read maxThreadsPerMultiProcessor: c_int;
    skip _caches[20], read regsPerMultiprocessor: c_int;
    skip _reserved[508], read gcnArchName: [u8; 256];
    read maxSharedMemoryPerMultiProcessor: usize;
    skip 48
}

#[test]
fn the_codes_shared_with_cuda_match_hips_declarations() {
    use cubecl_hip_sys::*;
    use se_gpu::{rtc, status::code};

    for (ours, declared) in [
        (code::SUCCESS, hipError_t_hipSuccess),
        (code::INVALID_VALUE, hipError_t_hipErrorInvalidValue),
        (code::OUT_OF_MEMORY, hipError_t_hipErrorOutOfMemory),
        (code::DEINITIALIZED, hipError_t_hipErrorDeinitialized),
        (code::NOT_FOUND, hipError_t_hipErrorNotFound),
        (code::NOT_READY, hipError_t_hipErrorNotReady),
        (code::PEER_ACCESS_ALREADY_ENABLED, hipError_t_hipErrorPeerAccessAlreadyEnabled),
        (code::LAUNCH_FAILED, hipError_t_hipErrorLaunchFailure),
        (rtc::code::OUT_OF_MEMORY, hiprtcResult_HIPRTC_ERROR_OUT_OF_MEMORY),
        (rtc::code::INVALID_INPUT, hiprtcResult_HIPRTC_ERROR_INVALID_INPUT),
        (rtc::code::INVALID_OPTION, hiprtcResult_HIPRTC_ERROR_INVALID_OPTION),
        (rtc::code::COMPILATION, hiprtcResult_HIPRTC_ERROR_COMPILATION),
        (rtc::code::BUILTIN_OPERATION_FAILURE, hiprtcResult_HIPRTC_ERROR_BUILTIN_OPERATION_FAILURE),
    ] {
        assert_eq!(i64::from(ours), i64::from(declared));
    }
}
