//! One device. HIP has no context object: each thread has a current device.
//!
//! "The contract" in a safety comment is that of [`Context`]: it makes the device current and the
//! handles and addresses valid.

use std::ffi::{CStr, c_int, c_void};
use std::ptr;
use std::time::Duration;

use se_core::{CachePreference, DeviceDescription, LaunchDims, MemoryInfo, Result, ensure};
use se_gpu::convert::{count, duration, flip_priority, narrow};
use se_gpu::delay::{self, DelayKernel};
use se_gpu::driver::{
    Context, Direction, Driver, EventHandle, Function, FunctionHandle, ModuleHandle, Pattern, Rows,
    StreamHandle,
};
use se_gpu::image::Image;
use se_gpu::status::{Explain, code};

use crate::api::Api;
use crate::driver::HipDriver;
use crate::{kernel, sys};

#[derive(Debug)]
pub(crate) struct HipContext {
    pub api: &'static Api,
    driver: HipDriver,
    device: c_int,
    description: DeviceDescription,
}

impl HipContext {
    pub(crate) fn open(driver: HipDriver, ordinal: usize) -> Result<Self> {
        let (device, description) = (driver.device(ordinal)?, driver.describe(ordinal)?);
        let mut this = Self { api: driver.api, driver, device, description };
        this.bind()?;
        let (mut least, mut greatest) = (0, 0);
        // SAFETY: the device is current, and the results go to locals.
        unsafe { this.api.hipDeviceGetStreamPriorityRange(&mut least, &mut greatest) }.check()?;
        this.description.priorities = Some(flip_priority(least)..=flip_priority(greatest));
        Ok(this)
    }
}

pub(crate) fn copy_kind(direction: Direction) -> c_int {
    match direction {
        Direction::HostToDevice => sys::hipMemcpyHostToDevice,
        Direction::DeviceToHost => sys::hipMemcpyDeviceToHost,
        Direction::DeviceToDevice => sys::hipMemcpyDeviceToDevice,
    }
}

impl Context for HipContext {
    fn ordinal(&self) -> usize {
        count(self.device)
    }

    fn description(&self) -> &DeviceDescription {
        &self.description
    }

    fn native(&self) -> usize {
        self.ordinal()
    }

    fn bind(&self) -> Result<()> {
        // SAFETY: the call takes any integer.
        unsafe { self.api.hipSetDevice(self.device) }.check()
    }

    unsafe fn memory_info(&self) -> Result<MemoryInfo> {
        let (mut free, mut total) = (0, 0);
        // SAFETY: the contract; the results go to locals.
        unsafe { self.api.hipMemGetInfo(&mut free, &mut total) }.check()?;
        Ok(MemoryInfo { free, total })
    }

    unsafe fn allocate(&self, bytes: usize) -> Result<usize> {
        let mut address = ptr::null_mut();
        // SAFETY: the contract; the result goes to a local.
        unsafe { self.api.hipMalloc(&mut address, bytes) }.check()?;
        Ok(address as usize)
    }

    unsafe fn free(&self, address: usize) -> Result<()> {
        // SAFETY: by the contract, this is an allocation that no work uses.
        unsafe { self.api.hipFree(address as _) }.check()
    }

    unsafe fn allocate_pinned(&self, bytes: usize) -> Result<usize> {
        let mut address = ptr::null_mut();
        // Coherent, so that a running kernel sees the host's writes.
        let flags =
            sys::hipHostMallocPortable | sys::hipHostMallocMapped | sys::hipHostMallocCoherent;
        // SAFETY: the contract; the result goes to a local.
        unsafe { self.api.hipHostMalloc(&mut address, bytes, flags) }.check()?;
        Ok(address as usize)
    }

    unsafe fn free_pinned(&self, address: usize) -> Result<()> {
        // SAFETY: by the contract, this is a pinned allocation that no work uses.
        unsafe { self.api.hipHostFree(address as _) }.check()
    }

    unsafe fn register_host(&self, address: usize, bytes: usize, read_only: bool) -> Result<()> {
        let flags =
            sys::hipHostRegisterPortable | if read_only { sys::hipHostRegisterReadOnly } else { 0 };
        // SAFETY: by the contract, the range is valid host memory.
        unsafe { self.api.hipHostRegister(address as _, bytes, flags) }.check()
    }

    unsafe fn unregister_host(&self, address: usize) -> Result<()> {
        // SAFETY: by the contract, this is a registered range that no work uses.
        unsafe { self.api.hipHostUnregister(address as _) }.check()
    }

    unsafe fn copy(
        &self,
        stream: StreamHandle,
        direction: Direction,
        to: usize,
        from: usize,
        bytes: usize,
    ) -> Result<()> {
        // SAFETY: by the contract, both ranges are valid until the copy has run.
        unsafe { self.api.hipMemcpyAsync(to as _, from as _, bytes, copy_kind(direction), stream) }
            .check()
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
        let (target, source, kind) = (to.address as _, from.address as _, copy_kind(direction));
        // SAFETY: by the contract, every row is valid until the copy has run.
        unsafe {
            self.api
                .hipMemcpy2DAsync(target, to.pitch, source, from.pitch, width, height, kind, stream)
        }
        .check()
    }

    unsafe fn copy_peer(
        &self,
        stream: StreamHandle,
        to: (&dyn Context, usize),
        from: (&dyn Context, usize),
        bytes: usize,
    ) -> Result<()> {
        let (to_device, from_device) = (to.0.native() as c_int, from.0.native() as c_int);
        // SAFETY: by the contract, both devices are HIP's and both ranges are valid.
        unsafe {
            self.api.hipMemcpyPeerAsync(
                to.1 as _,
                to_device,
                from.1 as _,
                from_device,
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
        let (api, to) = (self.api, address as *mut c_void);
        // SAFETY: by the contract the range is valid, and the calls count elements within it.
        let status = unsafe {
            match pattern {
                Pattern::U8(value) => api.hipMemsetD8Async(to, value, bytes, stream),
                Pattern::U16(value) => api.hipMemsetD16Async(to, value, bytes / 2, stream),
                Pattern::U32(value) => {
                    api.hipMemsetD32Async(to, value.cast_signed(), bytes / 4, stream)
                }
            }
        };
        status.check()
    }

    fn can_access_peer(&self, peer: usize) -> Result<bool> {
        let (mut can, peer) = (0, self.driver.device(peer)?);
        // SAFETY: the call needs no current device, and writes to a local.
        unsafe { self.api.hipDeviceCanAccessPeer(&mut can, self.device, peer) }.check()?;
        Ok(can != 0)
    }

    unsafe fn enable_peer_access(&self, peer: &dyn Context) -> Result<()> {
        // SAFETY: by the contract, this device is current and the peer is HIP's.
        let status = unsafe { self.api.hipDeviceEnablePeerAccess(peer.native() as c_int, 0) };
        if !status.unless(code::PEER_ACCESS_ALREADY_ENABLED)? {
            self.api.clear_last_error();
        }
        Ok(())
    }

    unsafe fn create_stream(&self, priority: i32) -> Result<StreamHandle> {
        let (mut stream, priority) = (StreamHandle(ptr::null_mut()), flip_priority(priority));
        // SAFETY: the contract; the result goes to a local.
        unsafe {
            self.api.hipStreamCreateWithPriority(&mut stream, sys::hipStreamNonBlocking, priority)
        }
        .check()?;
        Ok(stream)
    }

    unsafe fn inspect_stream(&self, stream: StreamHandle) -> Result<i32> {
        let (mut owner, mut priority) = (0, 0);
        // SAFETY: by the contract the stream is alive, and the result goes to a local.
        unsafe { self.api.hipStreamGetDevice(stream, &mut owner) }.check()?;
        ensure!(
            owner == self.device,
            InvalidArgument,
            "the stream {:p} belongs to ROCm device {owner}, not {}",
            stream.0,
            self.device
        );
        // SAFETY: as above.
        unsafe { self.api.hipStreamGetPriority(stream, &mut priority) }.check()?;
        Ok(flip_priority(priority))
    }

    unsafe fn destroy_stream(&self, stream: StreamHandle) -> Result<()> {
        // SAFETY: by the contract, the stream is alive.
        unsafe { self.api.hipStreamDestroy(stream) }.check()
    }

    unsafe fn query_stream(&self, stream: StreamHandle) -> Result<bool> {
        // SAFETY: by the contract, the stream is alive.
        unsafe { self.api.hipStreamQuery(stream) }.unless(code::NOT_READY)
    }

    unsafe fn synchronize_stream(&self, stream: StreamHandle) -> Result<()> {
        // SAFETY: by the contract, the stream is alive.
        unsafe { self.api.hipStreamSynchronize(stream) }.check()
    }

    unsafe fn wait_event(&self, stream: StreamHandle, event: EventHandle) -> Result<()> {
        // SAFETY: by the contract, both are alive.
        unsafe { self.api.hipStreamWaitEvent(stream, event, 0) }.check()
    }

    unsafe fn create_event(&self, timing: bool) -> Result<EventHandle> {
        let mut event = EventHandle(ptr::null_mut());
        let flags = if timing { sys::hipEventDefault } else { sys::hipEventDisableTiming };
        // SAFETY: the contract; the result goes to a local.
        unsafe { self.api.hipEventCreateWithFlags(&mut event, flags) }.check()?;
        Ok(event)
    }

    unsafe fn destroy_event(&self, event: EventHandle) -> Result<()> {
        // SAFETY: by the contract, the event is alive.
        unsafe { self.api.hipEventDestroy(event) }.check()
    }

    unsafe fn record_event(&self, stream: StreamHandle, event: EventHandle) -> Result<()> {
        // SAFETY: by the contract, both are alive and the event is not pending.
        unsafe { self.api.hipEventRecord(event, stream) }.check()
    }

    unsafe fn query_event(&self, event: EventHandle) -> Result<bool> {
        // SAFETY: by the contract, the event is alive.
        unsafe { self.api.hipEventQuery(event) }.unless(code::NOT_READY)
    }

    unsafe fn synchronize_event(&self, event: EventHandle) -> Result<()> {
        // SAFETY: by the contract, the event is alive.
        unsafe { self.api.hipEventSynchronize(event) }.check()
    }

    fn locks_awaited_events(&self) -> bool {
        true
    }

    unsafe fn elapsed(&self, start: EventHandle, end: EventHandle) -> Result<Duration> {
        let mut milliseconds = 0.0;
        // SAFETY: by the contract both events are alive, and the result goes to a local.
        unsafe { self.api.hipEventElapsedTime(&mut milliseconds, start, end) }.check()?;
        Ok(duration(milliseconds))
    }

    fn compile(&self, source: &str, options: &[&str]) -> Result<Vec<u8>> {
        crate::compile(source, &self.description.architecture.to_string(), options)
    }

    fn delay_kernel(&self) -> Result<DelayKernel> {
        let mut khz = 0;
        // SAFETY: the call needs no current device, and writes to a local.
        unsafe {
            self.api.hipDeviceGetAttribute(
                &mut khz,
                sys::hipDeviceAttributeWallClockRate,
                self.device,
            )
        }
        .check()?;
        ensure!(
            khz > 0,
            Unsupported,
            "ROCm device {} has no wall clock to time a delay by",
            self.device
        );
        let image = Image::new(&self.compile(delay::SOURCE, &[])?, &self.description.architecture)?;
        Ok(DelayKernel { image, ticks_per_second: count(khz) as u64 * 1000 })
    }

    unsafe fn load_module(&self, image: &Image) -> Result<ModuleHandle> {
        let mut module = ModuleHandle(ptr::null_mut());
        // SAFETY: an `Image` is whole, and by the contract it outlives the module.
        unsafe { self.api.hipModuleLoadData(&mut module, image.as_ptr()) }.check()?;
        Ok(module)
    }

    unsafe fn unload_module(&self, module: ModuleHandle) -> Result<()> {
        // SAFETY: by the contract, the module is alive and no work uses it.
        unsafe { self.api.hipModuleUnload(module) }.check()
    }

    unsafe fn global(&self, module: ModuleHandle, name: &CStr) -> Result<(usize, usize)> {
        let (mut address, mut bytes) = (ptr::null_mut(), 0);
        // SAFETY: by the contract the module is alive, and the results go to locals.
        unsafe { self.api.hipModuleGetGlobal(&mut address, &mut bytes, module, name.as_ptr()) }
            .check()?;
        Ok((address as usize, bytes))
    }

    unsafe fn function(&self, module: ModuleHandle, name: &CStr) -> Result<Function> {
        // SAFETY: it has the same contract.
        unsafe { kernel::resolve(self.api, module, name) }
    }

    unsafe fn allow_dynamic_shared(&self, function: FunctionHandle, bytes: usize) -> Result<()> {
        // HIP 6 rejects the call for a module's kernel, and gives it all shared memory anyway.
        if self.driver.version.0 < 7 {
            return Ok(());
        }
        let (attribute, bytes) =
            (sys::hipFuncAttributeMaxDynamicSharedMemorySize, narrow("shared size", bytes)?);
        // SAFETY: by the contract, the function is alive.
        unsafe { self.api.hipFuncSetAttribute(function, attribute, bytes) }.check()
    }

    // An AMD core's shared memory is apart from its cache, so there is nothing to divide.
    unsafe fn set_cache_preference(&self, _: FunctionHandle, _: CachePreference) -> Result<()> {
        Ok(())
    }

    unsafe fn occupancy(
        &self,
        function: FunctionHandle,
        threads: usize,
        shared_bytes: usize,
    ) -> Result<usize> {
        let (api, mut blocks, threads) = (self.api, 0, narrow("block size", threads)?);
        // SAFETY: by the contract the function is alive, and the result goes to a local.
        unsafe {
            api.hipModuleOccupancyMaxActiveBlocksPerMultiprocessor(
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
