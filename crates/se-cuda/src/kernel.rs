//! Resolving and launching kernels. "The contract" is that of [`se_gpu::driver::Context`].

use std::ffi::{CStr, c_void};
use std::{mem, ptr};

use cudarc::driver::sys::CUfunction_attribute::*;
use cudarc::driver::sys::{self, CUjit_option};
use se_core::{Dim3, LaunchDims, Result};
use se_gpu::convert::{Launch, count, extents};
use se_gpu::driver::{Function, FunctionHandle, ModuleHandle, StreamHandle};
use se_gpu::image::Image;
use se_gpu::status::{buffer_text, code};

use crate::api::Api;

/// Loads code. An error carries the log of the driver's PTX compiler.
///
/// # Safety
/// The contract.
pub(crate) unsafe fn load_module(api: &Api, image: &Image) -> Result<ModuleHandle> {
    let (mut module, mut log) = (ModuleHandle(ptr::null_mut()), vec![0u8; 16 << 10]);
    let mut options =
        [CUjit_option::CU_JIT_ERROR_LOG_BUFFER, CUjit_option::CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES];
    let mut values = [log.as_mut_ptr().cast(), ptr::without_provenance_mut(log.len())];
    let (options, values) = (options.as_mut_ptr(), values.as_mut_ptr());
    // SAFETY: an `Image` is whole and ends in a NUL, and the log's length is passed with it.
    unsafe { api.cuModuleLoadDataEx(&mut module, image.as_ptr(), 2, options, values) }
        .check_logged(|| buffer_text(&log))?;
    Ok(module)
}

/// Finds a kernel and reads its attributes.
///
/// # Safety
/// The contract.
pub(crate) unsafe fn resolve(api: &Api, module: ModuleHandle, name: &CStr) -> Result<Function> {
    let mut handle = FunctionHandle(ptr::null_mut());
    // SAFETY: the contract; every result goes to a local.
    unsafe {
        api.cuModuleGetFunction(&mut handle, module, name.as_ptr()).check()?;
        // Left to the first launch, loading could wait for the whole device.
        api.cuFuncLoad(handle).check()?;
        let get = |attribute| {
            let mut value = 0;
            api.cuFuncGetAttribute(&mut value, attribute, handle).check().map(|()| count(value))
        };
        // No call gives the number of parameters: the first index past the end is refused.
        let (mut sizes, mut offset, mut size) = (Vec::new(), 0, 0);
        while api
            .cuFuncGetParamInfo(handle, sizes.len(), &mut offset, &mut size)
            .unless(code::INVALID_VALUE)?
        {
            sizes.push(size);
        }
        Ok(Function {
            handle,
            registers: get(CU_FUNC_ATTRIBUTE_NUM_REGS)?,
            static_shared_bytes: get(CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES)?,
            local_bytes: get(CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES)?,
            max_threads: get(CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK)?,
            parameter_sizes: Some(sizes),
        })
    }
}

/// Enqueues a kernel.
///
/// # Safety
/// The contract.
#[inline]
pub(crate) unsafe fn launch(
    api: &Api,
    stream: StreamHandle,
    function: FunctionHandle,
    dims: &LaunchDims,
    parameters: &[*const c_void],
) -> Result<()> {
    let Launch { grid: [gx, gy, gz], block: [bx, by, bz], shared_bytes, parameters } =
        Launch::new(dims, parameters)?;
    let extra = ptr::null_mut();
    let Some(cluster) = dims.cluster else {
        // SAFETY: by the contract, the arguments are those that the kernel takes.
        return unsafe {
            api.cuLaunchKernel(
                function,
                gx,
                gy,
                gz,
                bx,
                by,
                bz,
                shared_bytes,
                stream,
                parameters,
                extra,
            )
        }
        .check();
    };
    let mut attribute = cluster_attribute(cluster)?;
    let config = sys::CUlaunchConfig {
        gridDimX: gx,
        gridDimY: gy,
        gridDimZ: gz,
        blockDimX: bx,
        blockDimY: by,
        blockDimZ: bz,
        sharedMemBytes: shared_bytes,
        hStream: stream.0.cast(),
        attrs: &mut attribute,
        numAttrs: 1,
    };
    // SAFETY: as for a plain launch, and the attribute outlives the call.
    unsafe { api.cuLaunchKernelEx(&config, function, parameters, extra) }.check()
}

pub(crate) fn cluster_attribute(cluster: Dim3) -> Result<sys::CUlaunchAttribute> {
    let [x, y, z] = extents("cluster size", cluster)?;
    // SAFETY: the attribute is plain data, and 0 is the ID of the one that is ignored.
    let mut attribute: sys::CUlaunchAttribute = unsafe { mem::zeroed() };
    attribute.id = sys::CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION;
    attribute.value.clusterDim = sys::CUlaunchAttributeValue_union__bindgen_ty_1 { x, y, z };
    Ok(attribute)
}
