//! The table of HIP calls, and the two ways to fill it.

use std::ffi::{c_char, c_int, c_uint, c_void};
use std::sync::LazyLock;

use se_core::{ErrorKind, Result};
use se_gpu::driver::{EventHandle, FunctionHandle, ModuleHandle, StreamHandle};
use se_gpu::graph::{ExecHandle, GraphHandle, NodeHandle};
use se_gpu::library::Library;
use se_gpu::status::{Explain, Meaning, code, join_texts};

use crate::sys::{self, Properties, hipKernelNodeParams, hipMemsetParams};

/// Declares the table, and `linked`, which gives the address of a call that `hip-sys` declares.
/// Only addresses are taken from there, because its `hipError_t` is an enum that lacks newer codes.
macro_rules! calls {
    (
        in_hip_sys { $(fn $call:ident $parameters:tt;)* }
        newer { $($newer:tt)* }
        values { $(fn $getter:ident $getter_parameters:tt -> $value:ty;)* }
    ) => {
        se_gpu::symbols! {
            pub(crate) struct Api declared_in cubecl_hip_sys { $($newer)* $(fn $call $parameters;)* }
            values { $(fn $getter $getter_parameters -> $value;)* }
        }

        #[cfg(feature = "hip-sys")]
        fn linked(name: &str) -> Option<se_gpu::library::Symbol> {
            se_gpu::library::Symbol::new(match name {
                $(stringify!($call) => hip_sys::hiprt::$call as *mut c_void,)*
                $(stringify!($getter) => hip_sys::hiprt::$getter as *mut c_void,)*
                _ => return None,
            })
        }
    };
}

calls! {
    in_hip_sys {
        fn hipInit(flags: c_uint);
        fn hipRuntimeGetVersion(version: *mut c_int);
        fn hipGetLastError();
        fn hipGetDeviceCount(count: *mut c_int);
        fn hipSetDevice(device: c_int);
        fn hipDeviceGetAttribute(value: *mut c_int, attribute: c_int, device: c_int);
        fn hipDeviceCanAccessPeer(can: *mut c_int, device: c_int, peer: c_int);
        fn hipDeviceEnablePeerAccess(peer: c_int, flags: c_uint);
        fn hipDeviceGetStreamPriorityRange(least: *mut c_int, greatest: *mut c_int);

        fn hipMemGetInfo(free: *mut usize, total: *mut usize);
        fn hipMalloc(address: *mut *mut c_void, bytes: usize);
        fn hipFree(address: *mut c_void);
        fn hipHostMalloc(address: *mut *mut c_void, bytes: usize, flags: c_uint);
        fn hipHostFree(address: *mut c_void);
        fn hipHostRegister(address: *mut c_void, bytes: usize, flags: c_uint);
        fn hipHostUnregister(address: *mut c_void);
        fn hipMemcpyAsync(
            to: *mut c_void, from: *const c_void, bytes: usize, kind: c_int, stream: StreamHandle,
        );
        fn hipMemcpyPeerAsync(
            to: *mut c_void, to_device: c_int, from: *const c_void, from_device: c_int,
            bytes: usize, stream: StreamHandle,
        );
        fn hipMemcpy2DAsync(
            to: *mut c_void, to_pitch: usize, from: *const c_void, from_pitch: usize,
            width: usize, height: usize, kind: c_int, stream: StreamHandle,
        );
        fn hipMemsetD8Async(to: *mut c_void, value: u8, count: usize, stream: StreamHandle);
        fn hipMemsetD16Async(to: *mut c_void, value: u16, count: usize, stream: StreamHandle);
        fn hipMemsetD32Async(to: *mut c_void, value: c_int, count: usize, stream: StreamHandle);

        fn hipStreamCreateWithPriority(stream: *mut StreamHandle, flags: c_uint, priority: c_int);
        fn hipStreamDestroy(stream: StreamHandle);
        fn hipStreamQuery(stream: StreamHandle);
        fn hipStreamSynchronize(stream: StreamHandle);
        fn hipStreamWaitEvent(stream: StreamHandle, event: EventHandle, flags: c_uint);
        fn hipStreamGetPriority(stream: StreamHandle, priority: *mut c_int);

        fn hipEventCreateWithFlags(event: *mut EventHandle, flags: c_uint);
        fn hipEventDestroy(event: EventHandle);
        fn hipEventRecord(event: EventHandle, stream: StreamHandle);
        fn hipEventQuery(event: EventHandle);
        fn hipEventSynchronize(event: EventHandle);
        fn hipEventElapsedTime(milliseconds: *mut f32, start: EventHandle, end: EventHandle);

        fn hipModuleLoadData(module: *mut ModuleHandle, image: *const c_void);
        fn hipModuleUnload(module: ModuleHandle);
        fn hipModuleGetFunction(function: *mut FunctionHandle, module: ModuleHandle, name: *const c_char);
        fn hipModuleGetGlobal(
            address: *mut *mut c_void, bytes: *mut usize, module: ModuleHandle, name: *const c_char,
        );
        fn hipFuncGetAttribute(value: *mut c_int, attribute: c_int, function: FunctionHandle);
        fn hipFuncSetAttribute(function: FunctionHandle, attribute: c_int, value: c_int);
        fn hipModuleOccupancyMaxActiveBlocksPerMultiprocessor(
            blocks: *mut c_int, function: FunctionHandle, threads: c_int, shared_bytes: usize,
        );
        fn hipModuleLaunchKernel(
            function: FunctionHandle, grid_x: c_uint, grid_y: c_uint, grid_z: c_uint,
            block_x: c_uint, block_y: c_uint, block_z: c_uint, shared_bytes: c_uint,
            stream: StreamHandle, parameters: *const *const c_void, extra: *mut *mut c_void,
        );

        fn hipGraphCreate(graph: *mut GraphHandle, flags: c_uint);
        fn hipGraphDestroy(graph: GraphHandle);
        fn hipGraphAddKernelNode(
            node: *mut NodeHandle, graph: GraphHandle, after: *const NodeHandle, count: usize,
            kernel: *const hipKernelNodeParams,
        );
        fn hipGraphAddMemcpyNode1D(
            node: *mut NodeHandle, graph: GraphHandle, after: *const NodeHandle, count: usize,
            to: *mut c_void, from: *const c_void, bytes: usize, kind: c_int,
        );
        fn hipGraphAddMemsetNode(
            node: *mut NodeHandle, graph: GraphHandle, after: *const NodeHandle, count: usize,
            memset: *const hipMemsetParams,
        );
        fn hipGraphAddChildGraphNode(
            node: *mut NodeHandle, graph: GraphHandle, after: *const NodeHandle, count: usize,
            child: GraphHandle,
        );
        fn hipStreamBeginCapture(stream: StreamHandle, mode: c_int);
        fn hipStreamEndCapture(stream: StreamHandle, graph: *mut GraphHandle);
        fn hipGraphInstantiateWithFlags(exec: *mut ExecHandle, graph: GraphHandle, flags: u64);
        fn hipGraphExecDestroy(exec: ExecHandle);
        fn hipGraphExecKernelNodeSetParams(
            exec: ExecHandle, node: NodeHandle, kernel: *const hipKernelNodeParams,
        );
        fn hipGraphExecMemcpyNodeSetParams1D(
            exec: ExecHandle, node: NodeHandle, to: *mut c_void, from: *const c_void, bytes: usize,
            kind: c_int,
        );
        fn hipGraphExecMemsetNodeSetParams(exec: ExecHandle, node: NodeHandle, memset: *const hipMemsetParams);
        fn hipGraphExecChildGraphNodeSetParams(exec: ExecHandle, node: NodeHandle, child: GraphHandle);
        fn hipGraphLaunch(exec: ExecHandle, stream: StreamHandle);
    }
    newer {
        fn hipGetDevicePropertiesR0600(properties: *mut Properties, device: c_int);
        fn hipStreamGetDevice(stream: StreamHandle, device: *mut c_int);
    }
    values {
        fn hipGetErrorName(code: c_int) -> *const c_char;
        fn hipGetErrorString(code: c_int) -> *const c_char;
    }
}

/// HIP's calls. A runtime older than 6.0 is refused for its lack of `hipGetDevicePropertiesR0600`.
pub(crate) fn api() -> Result<&'static Api> {
    static API: LazyLock<Result<Api>> = LazyLock::new(load);
    API.as_ref().map_err(|error| error.context("no usable HIP runtime"))
}

#[cfg(not(feature = "hip-sys"))]
fn load() -> Result<Api> {
    let library =
        Library::find(&["libamdhip64.so.7", "libamdhip64.so.6"], &se_gpu::library::Places::ROCM)?;
    // SAFETY: the table is the signatures of HIP 6 and 7.
    unsafe { Api::load(|name| library.symbol(name)) }
}

#[cfg(feature = "hip-sys")]
fn load() -> Result<Api> {
    let process = Library::process();
    // SAFETY: the table is the signatures of HIP 6 and 7, and an older runtime fails to fill it.
    unsafe { Api::load(|name| linked(name).map_or_else(|| process.symbol(name), Ok)) }
}

impl Api {
    /// The address of `hipInit`, which tells this runtime from another in the process.
    #[cfg(any(feature = "blas", feature = "fft"))]
    pub(crate) fn identity(&self) -> usize {
        self.hipInit as usize
    }
}

impl Explain for Api {
    fn text(&self, code: c_int) -> String {
        // SAFETY: each call gives a static string for any code.
        unsafe { join_texts(&[self.hipGetErrorName(code), self.hipGetErrorString(code)]) }
    }

    // HIP 7 keeps a failure until it is read, and other libraries take it for their own launch's.
    fn clear_last_error(&self) {
        // SAFETY: the call has no preconditions.
        let _ = unsafe { self.hipGetLastError() };
    }

    fn meaning(&self, code: c_int) -> Meaning {
        Meaning::Failed(match code {
            code::LAUNCH_FAILED
            | sys::hipErrorIllegalAddress
            | sys::hipErrorLaunchTimeOut
            | sys::hipErrorAssert
            | sys::hipErrorECCNotCorrectable => return Meaning::Sticky,
            code::DEINITIALIZED => return Meaning::Deinitialized,
            code::OUT_OF_MEMORY => ErrorKind::OutOfMemory,
            code::NOT_FOUND | sys::hipErrorInvalidDevice => ErrorKind::NotFound,
            code::INVALID_VALUE
            | sys::hipErrorInvalidConfiguration
            | sys::hipErrorInvalidPitchValue
            | sys::hipErrorInvalidDeviceFunction
            | sys::hipErrorInvalidImage
            | sys::hipErrorNoBinaryForGpu
            | sys::hipErrorInvalidKernelFile
            | sys::hipErrorSharedObjectInitFailed
            | sys::hipErrorInvalidHandle
            | sys::hipErrorLaunchOutOfResources
            | sys::hipErrorHostMemoryAlreadyRegistered
            | sys::hipErrorHostMemoryNotRegistered => ErrorKind::InvalidArgument,
            sys::hipErrorNotSupported | sys::hipErrorPeerAccessUnsupported => {
                ErrorKind::Unsupported
            }
            sys::hipErrorNoDevice => ErrorKind::Unavailable,
            code::NOT_READY
            | sys::hipErrorNotInitialized
            | sys::hipErrorInvalidContext
            | sys::hipErrorContextIsDestroyed => ErrorKind::FailedPrecondition,
            _ => ErrorKind::Device,
        })
    }
}
