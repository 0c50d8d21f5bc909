//! Resolving and launching kernels. "The contract" is that of [`se_gpu::driver::Context`].

use std::ffi::{CStr, c_void};
use std::ptr;

use se_core::{ErrorKind, LaunchDims, Result, ensure};
use se_gpu::convert::{Launch, count};
use se_gpu::driver::{Function, FunctionHandle, ModuleHandle, StreamHandle};
use se_gpu::status::{Meaning, code};

use crate::api::Api;
use crate::sys;

/// Finds a kernel and reads its attributes.
///
/// # Safety
/// The contract.
pub(crate) unsafe fn resolve(api: &Api, module: ModuleHandle, name: &CStr) -> Result<Function> {
    let mut handle = FunctionHandle(ptr::null_mut());
    // SAFETY: by the contract the module's device is current, without which HIP aborts.
    unsafe { api.hipModuleGetFunction(&mut handle, module, name.as_ptr()) }.check()?;
    let get = |attribute| {
        let mut value = 0;
        // SAFETY: the function is alive, and the result goes to a local.
        unsafe { api.hipFuncGetAttribute(&mut value, attribute, handle) }
            .check()
            .map(|()| count(value))
    };
    Ok(Function {
        handle,
        registers: get(sys::HIP_FUNC_ATTRIBUTE_NUM_REGS)?,
        static_shared_bytes: get(sys::HIP_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES)?,
        local_bytes: get(sys::HIP_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES)?,
        max_threads: get(sys::HIP_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK)?,
        parameter_sizes: None,
    })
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
    ensure!(dims.cluster.is_none(), Unsupported, "ROCm has no cluster launches");
    let Launch { grid: [gx, gy, gz], block: [bx, by, bz], shared_bytes, parameters } =
        Launch::new(dims, parameters)?;
    let extra = ptr::null_mut();
    // SAFETY: by the contract, the arguments are those that the kernel takes.
    let status = unsafe {
        api.hipModuleLaunchKernel(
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
    };
    // From a launch, this code is how HIP refuses an oversized block. A fault shows in queries.
    if status.code == code::LAUNCH_FAILED {
        let mut refusal = status.failure();
        refusal.meaning = Meaning::Failed(ErrorKind::InvalidArgument);
        return Err(refusal.into());
    }
    status.check()
}
