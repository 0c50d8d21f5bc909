//! One device's primary context.
//!
//! "The contract" in a safety comment is that of [`Context`]: it makes the context current and the
//! handles and addresses valid.

use std::ffi::{CStr, c_uint, c_void};
use std::ptr;
use std::time::Duration;

use cudarc::driver::sys::CUfunction_attribute::*;
use cudarc::driver::sys::CUmemorytype::{CU_MEMORYTYPE_DEVICE, CU_MEMORYTYPE_HOST};
use cudarc::driver::sys::{self, CUcontext, CUdevice, CUevent_flags, CUfunc_cache};
use se_core::{CachePreference, DeviceDescription, LaunchDims, MemoryInfo, Result, ensure};
use se_gpu::convert::{count, duration, flip_priority, narrow};
use se_gpu::delay::DelayKernel;
use se_gpu::driver::{
    Context, Direction, Driver, EventHandle, Function, FunctionHandle, ModuleHandle, Pattern, Rows,
    StreamHandle,
};
use se_gpu::image::Image;
use se_gpu::status::code;

use crate::api::Api;
use crate::driver::CudaDriver;
use crate::{kernel, nvrtc};

/// Checked in, so that timers work where only the driver is installed.
const DELAY_PTX: &str = include_str!("delay.ptx");

#[derive(Debug)]
pub(crate) struct CudaContext {
    pub api: &'static Api,
    driver: CudaDriver,
    ordinal: usize,
    device: CUdevice,
    /// The `CUcontext`.
    context: usize,
    description: DeviceDescription,
}

impl CudaContext {
    pub(crate) fn open(driver: CudaDriver, ordinal: usize) -> Result<Self> {
        let (api, device, description) =
            (driver.api, driver.device(ordinal)?, driver.describe(ordinal)?);
        let mut context = ptr::null_mut();
        // SAFETY: the call writes one handle, to a local.
        unsafe { api.cuDevicePrimaryCtxRetain(&mut context, device) }.check()?;
        let mut this =
            Self { api, driver, ordinal, device, context: context as usize, description };
        this.bind()?;
        let (mut least, mut greatest) = (0, 0);
        // SAFETY: the context is bound, and the results go to locals.
        unsafe { api.cuCtxGetStreamPriorityRange(&mut least, &mut greatest) }.check()?;
        this.description.priorities = Some(flip_priority(least)..=flip_priority(greatest));
        Ok(this)
    }
}

impl Drop for CudaContext {
    fn drop(&mut self) {
        // SAFETY: this balances the retain in `open`. A failure leaves nothing more to undo.
        let _ = unsafe { self.api.cuDevicePrimaryCtxRelease_v2(self.device) };
    }
}

/// Those of the destination and the source. Of each end's two addresses, the driver reads the one that
/// its type selects.
pub(crate) fn memory_types(direction: Direction) -> (sys::CUmemorytype, sys::CUmemorytype) {
    match direction {
        Direction::HostToDevice => (CU_MEMORYTYPE_DEVICE, CU_MEMORYTYPE_HOST),
        Direction::DeviceToHost => (CU_MEMORYTYPE_HOST, CU_MEMORYTYPE_DEVICE),
        Direction::DeviceToDevice => (CU_MEMORYTYPE_DEVICE, CU_MEMORYTYPE_DEVICE),
    }
}

impl Context for CudaContext {
    fn ordinal(&self) -> usize {
        self.ordinal
    }

    fn description(&self) -> &DeviceDescription {
        &self.description
    }

    fn native(&self) -> usize {
        self.context
    }

    fn bind(&self) -> Result<()> {
        // SAFETY: `self` keeps the context retained.
        unsafe { self.api.cuCtxSetCurrent(self.context as CUcontext) }.check()
    }

    unsafe fn name_stream(&self, stream: StreamHandle, name: &str) {
        // SAFETY: by the contract the stream is alive.
        unsafe { crate::nvtx::name_stream(stream, name) };
    }

    unsafe fn memory_info(&self) -> Result<MemoryInfo> {
        let (mut free, mut total) = (0, 0);
        // SAFETY: the contract; the results go to locals.
        unsafe { self.api.cuMemGetInfo_v2(&mut free, &mut total) }.check()?;
        Ok(MemoryInfo { free, total })
    }

    unsafe fn allocate(&self, bytes: usize) -> Result<usize> {
        let mut address = 0;
        // SAFETY: the contract; the result goes to a local.
        unsafe { self.api.cuMemAlloc_v2(&mut address, bytes) }.check()?;
        Ok(address as usize)
    }

    unsafe fn free(&self, address: usize) -> Result<()> {
        // SAFETY: by the contract, this is an allocation that no work uses.
        unsafe { self.api.cuMemFree_v2(address as _) }.check()
    }

    unsafe fn allocate_pinned(&self, bytes: usize) -> Result<usize> {
        let mut address = ptr::null_mut();
        let flags = sys::CU_MEMHOSTALLOC_PORTABLE | sys::CU_MEMHOSTALLOC_DEVICEMAP;
        // SAFETY: the contract; the result goes to a local.
        let mut status = unsafe { self.api.cuMemHostAlloc(&mut address, bytes, flags) };
        // The flags are valid, so this is how the driver refuses a size that it cannot pin.
        if status.code == code::INVALID_VALUE {
            status.code = code::OUT_OF_MEMORY;
        }
        status.check()?;
        Ok(address as usize)
    }

    unsafe fn free_pinned(&self, address: usize) -> Result<()> {
        // SAFETY: by the contract, this is a pinned allocation that no work uses.
        unsafe { self.api.cuMemFreeHost(address as _) }.check()
    }

    unsafe fn register_host(&self, address: usize, bytes: usize, read_only: bool) -> Result<()> {
        let access = if read_only { sys::CU_MEMHOSTREGISTER_READ_ONLY } else { 0 };
        // A copy in a loop or branch of a graph takes only host memory that is mapped.
        let flags = sys::CU_MEMHOSTREGISTER_PORTABLE | sys::CU_MEMHOSTREGISTER_DEVICEMAP | access;
        // SAFETY: by the contract, the range is valid host memory.
        unsafe { self.api.cuMemHostRegister_v2(address as _, bytes, flags) }.check()
    }

    unsafe fn unregister_host(&self, address: usize) -> Result<()> {
        // SAFETY: by the contract, this is a registered range that no work uses.
        unsafe { self.api.cuMemHostUnregister(address as _) }.check()
    }

    unsafe fn copy(
        &self,
        stream: StreamHandle,
        direction: Direction,
        to: usize,
        from: usize,
        bytes: usize,
    ) -> Result<()> {
        let api = self.api;
        // SAFETY: by the contract, both ranges are valid until the copy has run.
        let status = unsafe {
            match direction {
                Direction::HostToDevice => {
                    api.cuMemcpyHtoDAsync_v2(to as _, from as _, bytes, stream)
                }
                Direction::DeviceToHost => {
                    api.cuMemcpyDtoHAsync_v2(to as _, from as _, bytes, stream)
                }
                Direction::DeviceToDevice => {
                    api.cuMemcpyDtoDAsync_v2(to as _, from as _, bytes, stream)
                }
            }
        };
        status.check()
    }

    unsafe fn copy_2d(
        &self,
        stream: StreamHandle,
        direction: Direction,
        to: Rows,
        from: Rows,
        width: usize,
        height: usize,
    ) -> Result<()> {
        let (to_type, from_type) = memory_types(direction);
        // Within a device, the 2-D call is allowed to refuse a pitch that the driver did not choose.
        let copy = sys::CUDA_MEMCPY3D {
            srcXInBytes: 0,
            srcY: 0,
            srcZ: 0,
            srcLOD: 0,
            srcMemoryType: from_type,
            srcHost: from.address as _,
            srcDevice: from.address as _,
            srcArray: ptr::null_mut(),
            reserved0: ptr::null_mut(),
            srcPitch: from.pitch,
            srcHeight: height,
            dstXInBytes: 0,
            dstY: 0,
            dstZ: 0,
            dstLOD: 0,
            dstMemoryType: to_type,
            dstHost: to.address as _,
            dstDevice: to.address as _,
            dstArray: ptr::null_mut(),
            reserved1: ptr::null_mut(),
            dstPitch: to.pitch,
            dstHeight: height,
            WidthInBytes: width,
            Height: height,
            Depth: 1,
        };
        // SAFETY: by the contract, every row is valid until the copy has run.
        unsafe { self.api.cuMemcpy3DAsync_v2(&copy, stream) }.check()
    }

    unsafe fn copy_peer(
        &self,
        stream: StreamHandle,
        to: (&dyn Context, usize),
        from: (&dyn Context, usize),
        bytes: usize,
    ) -> Result<()> {
        let (to_context, from_context) = (to.0.native() as CUcontext, from.0.native() as CUcontext);
        // SAFETY: by the contract, both contexts are CUDA's and both ranges are valid.
        unsafe {
            self.api.cuMemcpyPeerAsync(
                to.1 as _,
                to_context,
                from.1 as _,
                from_context,
                bytes,
                stream,
            )
        }
        .check()
    }

    unsafe fn fill(
        &self,
        stream: StreamHandle,
        address: usize,
        pattern: Pattern,
        bytes: usize,
    ) -> Result<()> {
        // SAFETY: by the contract the range is valid, and the calls count elements within it.
        let status = unsafe {
            match pattern {
                Pattern::U8(value) => self.api.cuMemsetD8Async(address as _, value, bytes, stream),
                Pattern::U16(value) => {
                    self.api.cuMemsetD16Async(address as _, value, bytes / 2, stream)
                }
                Pattern::U32(value) => {
                    self.api.cuMemsetD32Async(address as _, value, bytes / 4, stream)
                }
            }
        };
        status.check()
    }

    fn can_access_peer(&self, peer: usize) -> Result<bool> {
        let (mut can, peer) = (0, self.driver.device(peer)?);
        // SAFETY: the call needs no context, and writes to a local.
        unsafe { self.api.cuDeviceCanAccessPeer(&mut can, self.device, peer) }.check()?;
        Ok(can != 0)
    }

    unsafe fn enable_peer_access(&self, peer: &dyn Context) -> Result<()> {
        // SAFETY: by the contract, the peer is a live CUDA context.
        let status = unsafe { self.api.cuCtxEnablePeerAccess(peer.native() as CUcontext, 0) };
        status.unless(code::PEER_ACCESS_ALREADY_ENABLED).map(drop)
    }

    unsafe fn create_stream(&self, priority: i32) -> Result<StreamHandle> {
        let mut stream = StreamHandle(ptr::null_mut());
        let flags = sys::CUstream_flags::CU_STREAM_NON_BLOCKING as c_uint;
        // SAFETY: the contract; the result goes to a local.
        unsafe { self.api.cuStreamCreateWithPriority(&mut stream, flags, flip_priority(priority)) }
            .check()?;
        Ok(stream)
    }

    unsafe fn inspect_stream(&self, stream: StreamHandle) -> Result<i32> {
        let (mut owner, mut priority) = (ptr::null_mut(), 0);
        // SAFETY: by the contract the stream is alive, and the result goes to a local.
        unsafe { self.api.cuStreamGetCtx(stream, &mut owner) }.check()?;
        ensure!(
            owner as usize == self.context,
            InvalidArgument,
            "the stream {:p} is not in the primary context of CUDA device {}",
            stream.0,
            self.ordinal
        );
        // SAFETY: as above.
        unsafe { self.api.cuStreamGetPriority(stream, &mut priority) }.check()?;
        Ok(flip_priority(priority))
    }

    unsafe fn destroy_stream(&self, stream: StreamHandle) -> Result<()> {
        // SAFETY: by the contract, the stream is alive.
        unsafe { self.api.cuStreamDestroy_v2(stream) }.check()
    }

    unsafe fn query_stream(&self, stream: StreamHandle) -> Result<bool> {
        // SAFETY: by the contract, the stream is alive.
        unsafe { self.api.cuStreamQuery(stream) }.unless(code::NOT_READY)
    }

    unsafe fn synchronize_stream(&self, stream: StreamHandle) -> Result<()> {
        // SAFETY: by the contract, the stream is alive.
        unsafe { self.api.cuStreamSynchronize(stream) }.check()
    }

    unsafe fn wait_event(&self, stream: StreamHandle, event: EventHandle) -> Result<()> {
        // SAFETY: by the contract, both are alive.
        unsafe { self.api.cuStreamWaitEvent(stream, event, 0) }.check()
    }

    unsafe fn create_event(&self, timing: bool) -> Result<EventHandle> {
        let mut event = EventHandle(ptr::null_mut());
        let flags = if timing {
            CUevent_flags::CU_EVENT_DEFAULT
        } else {
            CUevent_flags::CU_EVENT_DISABLE_TIMING
        };
        // SAFETY: the contract; the result goes to a local.
        unsafe { self.api.cuEventCreate(&mut event, flags as c_uint) }.check()?;
        Ok(event)
    }

    unsafe fn destroy_event(&self, event: EventHandle) -> Result<()> {
        // SAFETY: by the contract, the event is alive.
        unsafe { self.api.cuEventDestroy_v2(event) }.check()
    }

    unsafe fn record_event(&self, stream: StreamHandle, event: EventHandle) -> Result<()> {
        // SAFETY: by the contract, both are alive.
        unsafe { self.api.cuEventRecord(event, stream) }.check()
    }

    unsafe fn query_event(&self, event: EventHandle) -> Result<bool> {
        // SAFETY: by the contract, the event is alive.
        unsafe { self.api.cuEventQuery(event) }.unless(code::NOT_READY)
    }

    unsafe fn synchronize_event(&self, event: EventHandle) -> Result<()> {
        // SAFETY: by the contract, the event is alive.
        unsafe { self.api.cuEventSynchronize(event) }.check()
    }

    fn locks_awaited_events(&self) -> bool {
        false
    }

    unsafe fn elapsed(&self, start: EventHandle, end: EventHandle) -> Result<Duration> {
        let mut milliseconds = 0.0;
        // SAFETY: by the contract both events are alive, and the result goes to a local.
        unsafe { self.api.cuEventElapsedTime_v2(&mut milliseconds, start, end) }.check()?;
        Ok(duration(milliseconds))
    }

    fn compile(&self, source: &str, options: &[&str]) -> Result<Vec<u8>> {
        nvrtc::compile_for_device(
            source,
            &self.description.architecture,
            self.driver.version,
            options,
        )
    }

    fn delay_kernel(&self) -> Result<DelayKernel> {
        let image = Image::new(DELAY_PTX.as_bytes(), &self.description.architecture)?;
        Ok(DelayKernel { image, ticks_per_second: 1_000_000_000 })
    }

    unsafe fn load_module(&self, image: &Image) -> Result<ModuleHandle> {
        // SAFETY: it has the same contract.
        unsafe { kernel::load_module(self.api, image) }
    }

    unsafe fn unload_module(&self, module: ModuleHandle) -> Result<()> {
        // SAFETY: by the contract, the module is alive and no work uses it.
        unsafe { self.api.cuModuleUnload(module) }.check()
    }

    unsafe fn global(&self, module: ModuleHandle, name: &CStr) -> Result<(usize, usize)> {
        let (mut address, mut bytes) = (0, 0);
        // SAFETY: by the contract the module is alive, and the results go to locals.
        unsafe { self.api.cuModuleGetGlobal_v2(&mut address, &mut bytes, module, name.as_ptr()) }
            .check()?;
        Ok((address as usize, bytes))
    }

    unsafe fn function(&self, module: ModuleHandle, name: &CStr) -> Result<Function> {
        // SAFETY: it has the same contract.
        unsafe { kernel::resolve(self.api, module, name) }
    }

    unsafe fn allow_dynamic_shared(&self, function: FunctionHandle, bytes: usize) -> Result<()> {
        let (attribute, bytes) =
            (CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, narrow("shared size", bytes)?);
        // SAFETY: by the contract, the function is alive.
        unsafe { self.api.cuFuncSetAttribute(function, attribute, bytes) }.check()
    }

    unsafe fn set_cache_preference(
        &self,
        function: FunctionHandle,
        preference: CachePreference,
    ) -> Result<()> {
        let config = match preference {
            CachePreference::Shared => CUfunc_cache::CU_FUNC_CACHE_PREFER_SHARED,
            CachePreference::L1 => CUfunc_cache::CU_FUNC_CACHE_PREFER_L1,
            CachePreference::Equal => CUfunc_cache::CU_FUNC_CACHE_PREFER_EQUAL,
            CachePreference::SharedPercent(percent) => {
                let attribute = CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT;
                // SAFETY: by the contract, the function is alive.
                return unsafe {
                    self.api.cuFuncSetAttribute(function, attribute, percent.min(100).into())
                }
                .check();
            }
            _ => CUfunc_cache::CU_FUNC_CACHE_PREFER_NONE,
        };
        // SAFETY: by the contract, the function is alive.
        unsafe { self.api.cuFuncSetCacheConfig(function, config) }.check()
    }

    unsafe fn occupancy(
        &self,
        function: FunctionHandle,
        threads: usize,
        shared_bytes: usize,
    ) -> Result<usize> {
        let (mut blocks, threads) = (0, narrow("block size", threads)?);
        // SAFETY: by the contract the function is alive, and the result goes to a local.
        unsafe {
            self.api.cuOccupancyMaxActiveBlocksPerMultiprocessor(
                &mut blocks,
                function,
                threads,
                shared_bytes,
            )
        }
        .check()?;
        Ok(count(blocks))
    }

    unsafe fn launch(
        &self,
        stream: StreamHandle,
        function: FunctionHandle,
        dims: &LaunchDims,
        parameters: &[*const c_void],
    ) -> Result<()> {
        // SAFETY: it has the same contract.
        unsafe { kernel::launch(self.api, stream, function, dims, parameters) }
    }
}
