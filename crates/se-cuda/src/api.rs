//! The table of driver calls.
//!
//! Types and constants are cudarc's. Its functions are not used, because they panic on a missing
//! symbol and return an enum that lacks newer drivers' codes.

use std::ffi::{c_char, c_int, c_uint, c_void};
use std::ptr;
use std::sync::LazyLock;

use cudarc::driver::sys::{
    CUDA_MEMCPY3D, CUcontext, CUdevice, CUdevice_attribute, CUdeviceptr, CUfunc_cache,
    CUfunction_attribute, CUgraphEdgeData, CUgraphNodeParams, CUjit_option, CUlaunchAttributeID,
    CUlaunchAttributeValue, CUlaunchConfig, CUresult, CUstreamCaptureMode,
};
use se_core::{ErrorKind, Result, ensure};
use se_gpu::driver::{EventHandle, FunctionHandle, ModuleHandle, StreamHandle};
use se_gpu::graph::{ExecHandle, GraphHandle, NodeHandle};
use se_gpu::library::{Library, Places};
use se_gpu::status::{Explain, Meaning, join_texts};

const OLDEST_VERSION: c_int = 12_080;

se_gpu::symbols! {
    /// What even a driver that is too old has, so that it can be refused by its version.
    struct Version declared_in cudarc::driver::sys {
        fn cuDriverGetVersion(version: *mut c_int);
    }
}

se_gpu::symbols! {
    /// Each name is the one that `cuda.h` 13.0 maps the call to: a bare one can be an old ABI.
    pub(crate) struct Api declared_in cudarc::driver::sys {
        fn cuInit(flags: c_uint);
        fn cuGetErrorName(code: c_int, name: *mut *const c_char);
        fn cuGetErrorString(code: c_int, text: *mut *const c_char);

        fn cuDeviceGetCount(count: *mut c_int);
        fn cuDeviceGet(device: *mut CUdevice, ordinal: c_int);
        fn cuDeviceGetName(name: *mut u8, len: c_int, device: CUdevice);
        fn cuDeviceGetPCIBusId(id: *mut u8, len: c_int, device: CUdevice);
        fn cuDeviceGetAttribute(value: *mut c_int, attribute: CUdevice_attribute, device: CUdevice);
        fn cuDeviceTotalMem_v2(bytes: *mut usize, device: CUdevice);
        fn cuDeviceCanAccessPeer(can: *mut c_int, device: CUdevice, peer: CUdevice);
        fn cuDevicePrimaryCtxRetain(context: *mut CUcontext, device: CUdevice);
        fn cuDevicePrimaryCtxRelease_v2(device: CUdevice);
        fn cuCtxSetCurrent(context: CUcontext);
        fn cuCtxGetStreamPriorityRange(least: *mut c_int, greatest: *mut c_int);
        fn cuCtxEnablePeerAccess(peer: CUcontext, flags: c_uint);

        fn cuMemGetInfo_v2(free: *mut usize, total: *mut usize);
        fn cuMemAlloc_v2(address: *mut CUdeviceptr, bytes: usize);
        fn cuMemFree_v2(address: CUdeviceptr);
        fn cuMemHostAlloc(address: *mut *mut c_void, bytes: usize, flags: c_uint);
        fn cuMemFreeHost(address: *mut c_void);
        fn cuMemHostRegister_v2(address: *mut c_void, bytes: usize, flags: c_uint);
        fn cuMemHostUnregister(address: *mut c_void);
        fn cuMemcpyHtoDAsync_v2(to: CUdeviceptr, from: *const c_void, bytes: usize, stream: StreamHandle);
        fn cuMemcpyDtoHAsync_v2(to: *mut c_void, from: CUdeviceptr, bytes: usize, stream: StreamHandle);
        fn cuMemcpyDtoDAsync_v2(to: CUdeviceptr, from: CUdeviceptr, bytes: usize, stream: StreamHandle);
        fn cuMemcpyPeerAsync(
            to: CUdeviceptr, to_context: CUcontext, from: CUdeviceptr, from_context: CUcontext,
            bytes: usize, stream: StreamHandle,
        );
        fn cuMemcpy3DAsync_v2(copy: *const CUDA_MEMCPY3D, stream: StreamHandle);
        fn cuMemsetD8Async(to: CUdeviceptr, value: u8, count: usize, stream: StreamHandle);
        fn cuMemsetD16Async(to: CUdeviceptr, value: u16, count: usize, stream: StreamHandle);
        fn cuMemsetD32Async(to: CUdeviceptr, value: u32, count: usize, stream: StreamHandle);

        fn cuStreamCreateWithPriority(stream: *mut StreamHandle, flags: c_uint, priority: c_int);
        fn cuStreamDestroy_v2(stream: StreamHandle);
        fn cuStreamQuery(stream: StreamHandle);
        fn cuStreamSynchronize(stream: StreamHandle);
        fn cuStreamWaitEvent(stream: StreamHandle, event: EventHandle, flags: c_uint);
        fn cuStreamGetCtx(stream: StreamHandle, context: *mut CUcontext);
        fn cuStreamGetPriority(stream: StreamHandle, priority: *mut c_int);

        fn cuEventCreate(event: *mut EventHandle, flags: c_uint);
        fn cuEventDestroy_v2(event: EventHandle);
        fn cuEventRecord(event: EventHandle, stream: StreamHandle);
        fn cuEventQuery(event: EventHandle);
        fn cuEventSynchronize(event: EventHandle);
        fn cuEventElapsedTime_v2(milliseconds: *mut f32, start: EventHandle, end: EventHandle);

        fn cuModuleLoadDataEx(
            module: *mut ModuleHandle, image: *const c_void,
            count: c_uint, options: *mut CUjit_option, values: *mut *mut c_void,
        );
        fn cuModuleUnload(module: ModuleHandle);
        fn cuModuleGetFunction(function: *mut FunctionHandle, module: ModuleHandle, name: *const c_char);
        fn cuModuleGetGlobal_v2(
            address: *mut CUdeviceptr, bytes: *mut usize, module: ModuleHandle, name: *const c_char,
        );
        fn cuFuncLoad(function: FunctionHandle);
        fn cuFuncGetAttribute(value: *mut c_int, attribute: CUfunction_attribute, function: FunctionHandle);
        fn cuFuncSetAttribute(function: FunctionHandle, attribute: CUfunction_attribute, value: c_int);
        fn cuFuncSetCacheConfig(function: FunctionHandle, config: CUfunc_cache);
        fn cuFuncGetParamInfo(function: FunctionHandle, index: usize, offset: *mut usize, size: *mut usize);
        fn cuOccupancyMaxActiveBlocksPerMultiprocessor(
            blocks: *mut c_int, function: FunctionHandle, threads: c_int, shared_bytes: usize,
        );
        fn cuLaunchKernel(
            function: FunctionHandle, grid_x: c_uint, grid_y: c_uint, grid_z: c_uint,
            block_x: c_uint, block_y: c_uint, block_z: c_uint, shared_bytes: c_uint,
            stream: StreamHandle, parameters: *const *const c_void, extra: *mut *mut c_void,
        );
        fn cuLaunchKernelEx(
            config: *const CUlaunchConfig, function: FunctionHandle,
            parameters: *const *const c_void, extra: *mut *mut c_void,
        );

        fn cuGraphCreate(graph: *mut GraphHandle, flags: c_uint);
        fn cuGraphDestroy(graph: GraphHandle);
        fn cuGraphAddNode_v2(
            node: *mut NodeHandle, graph: GraphHandle, after: *const NodeHandle,
            edges: *const CUgraphEdgeData, count: usize, parameters: *mut CUgraphNodeParams,
        );
        fn cuGraphKernelNodeSetAttribute(
            node: NodeHandle, attribute: CUlaunchAttributeID, value: *const CUlaunchAttributeValue,
        );
        fn cuGraphConditionalHandleCreate(
            condition: *mut u64, graph: GraphHandle, context: CUcontext, default: c_uint, flags: c_uint,
        );
        fn cuStreamBeginCapture_v2(stream: StreamHandle, mode: CUstreamCaptureMode);
        fn cuStreamEndCapture(stream: StreamHandle, graph: *mut GraphHandle);
        fn cuGraphInstantiateWithFlags(exec: *mut ExecHandle, graph: GraphHandle, flags: u64);
        fn cuGraphExecDestroy(exec: ExecHandle);
        fn cuGraphExecNodeSetParams(exec: ExecHandle, node: NodeHandle, parameters: *mut CUgraphNodeParams);
        fn cuGraphLaunch(exec: ExecHandle, stream: StreamHandle);
    }
}

/// The driver's calls, and its version as 1000 × major + 10 × minor.
pub(crate) fn api() -> Result<(&'static Api, c_int)> {
    static API: LazyLock<Result<(Api, c_int)>> = LazyLock::new(|| {
        let library = Library::find(&["libcuda.so.1"], &Places::CUDA_DRIVER)
            .map_err(|error| error.context("no NVIDIA driver"))?;
        let mut version = 0;
        // SAFETY: the tables are libcuda's signatures, and the version needs no `cuInit`. If that
        // call fails, the version stays 0.
        unsafe {
            let _ = Version::load(|name| library.symbol(name))?.cuDriverGetVersion(&mut version);
            ensure!(
                version >= OLDEST_VERSION,
                Unavailable,
                "the NVIDIA driver is for CUDA {}, and {} or later is needed",
                version_text(version),
                version_text(OLDEST_VERSION)
            );
            Ok((Api::load(|name| library.symbol(name))?, version))
        }
    });
    API.as_ref().map(|(api, version)| (api, *version)).map_err(Clone::clone)
}

pub(crate) fn version_text(version: c_int) -> String {
    format!("{}.{}", version / 1000, version % 1000 / 10)
}

impl Explain for Api {
    fn text(&self, code: c_int) -> String {
        let (mut name, mut text) = (ptr::null(), ptr::null());
        // SAFETY: each call gives a static string, or null for a code that it does not know.
        unsafe {
            let _ = (self.cuGetErrorName(code, &mut name), self.cuGetErrorString(code, &mut text));
            join_texts(&[name, text])
        }
    }

    fn meaning(&self, code: c_int) -> Meaning {
        let known =
            MEANINGS.iter().find(|(_, codes)| codes.iter().any(|&known| known as c_int == code));
        known.map_or(Meaning::Failed(ErrorKind::Device), |&(meaning, _)| meaning)
    }
}

#[rustfmt::skip]
const MEANINGS: &[(Meaning, &[CUresult])] = {
    use CUresult::*;
    &[
        // Those after which `cuda.h` says that the process must be restarted, and hardware errors.
        (Meaning::Sticky, &[
            CUDA_ERROR_ILLEGAL_ADDRESS, CUDA_ERROR_LAUNCH_TIMEOUT, CUDA_ERROR_ASSERT,
            CUDA_ERROR_HARDWARE_STACK_ERROR, CUDA_ERROR_ILLEGAL_INSTRUCTION,
            CUDA_ERROR_MISALIGNED_ADDRESS, CUDA_ERROR_INVALID_ADDRESS_SPACE, CUDA_ERROR_INVALID_PC,
            CUDA_ERROR_LAUNCH_FAILED, CUDA_ERROR_TENSOR_MEMORY_LEAK, CUDA_ERROR_CONTAINED,
            CUDA_ERROR_MPS_CLIENT_TERMINATED, CUDA_ERROR_EXTERNAL_DEVICE,
            CUDA_ERROR_ECC_UNCORRECTABLE, CUDA_ERROR_NVLINK_UNCORRECTABLE,
        ]),
        (Meaning::Deinitialized, &[CUDA_ERROR_DEINITIALIZED]),
        (Meaning::Failed(ErrorKind::OutOfMemory), &[CUDA_ERROR_OUT_OF_MEMORY]),
        (Meaning::Failed(ErrorKind::NotFound), &[CUDA_ERROR_NOT_FOUND, CUDA_ERROR_INVALID_DEVICE]),
        (Meaning::Failed(ErrorKind::InvalidArgument), &[
            CUDA_ERROR_INVALID_VALUE, CUDA_ERROR_INVALID_HANDLE, CUDA_ERROR_INVALID_IMAGE,
            CUDA_ERROR_NO_BINARY_FOR_GPU, CUDA_ERROR_INVALID_PTX, CUDA_ERROR_UNSUPPORTED_PTX_VERSION,
            CUDA_ERROR_INVALID_SOURCE, CUDA_ERROR_SHARED_OBJECT_SYMBOL_NOT_FOUND,
            CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES, CUDA_ERROR_INVALID_CLUSTER_SIZE,
            CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED, CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED,
        ]),
        (Meaning::Failed(ErrorKind::Unsupported), &[
            CUDA_ERROR_NOT_SUPPORTED, CUDA_ERROR_PEER_ACCESS_UNSUPPORTED, CUDA_ERROR_TOO_MANY_PEERS,
        ]),
        (Meaning::Failed(ErrorKind::Unavailable), &[
            CUDA_ERROR_NO_DEVICE, CUDA_ERROR_DEVICE_UNAVAILABLE, CUDA_ERROR_JIT_COMPILER_NOT_FOUND,
            CUDA_ERROR_JIT_COMPILATION_DISABLED, CUDA_ERROR_CALL_REQUIRES_NEWER_DRIVER,
        ]),
        (Meaning::Failed(ErrorKind::FailedPrecondition), &[
            CUDA_ERROR_NOT_INITIALIZED, CUDA_ERROR_INVALID_CONTEXT, CUDA_ERROR_CONTEXT_IS_DESTROYED,
            CUDA_ERROR_NOT_READY,
        ]),
    ]
};
