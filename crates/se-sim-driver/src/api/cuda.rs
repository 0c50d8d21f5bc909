//! The CUDA driver API, as `cuda.h` 13.0 declares it. A call that the header maps to a `_v2` name
//! is exported under that name alone, since the bare one is an older ABI.

use std::ffi::{CStr, c_char};

use super::attributes::{attribute, pci_bus};
use super::{Array, Out};
use crate::Vendor::Cuda;
use crate::error::{Code, Result, require};
use crate::host::Geometry;
use crate::image::{self, Refusal};
use crate::model::{Driver, End, Handle, Launch, Memory, Side};
use crate::settings::settings;

/// `CUDA_MEMCPY3D`.
#[repr(C)]
pub(super) struct Copy3D {
    pub from: Copy3DEnd,
    pub to: Copy3DEnd,
    /// Width, rows and depth.
    pub extent: [usize; 3],
}

#[repr(C)]
pub(super) struct Copy3DEnd {
    offsets: [usize; 4],
    memory_type: u32,
    host: usize,
    device: usize,
    array_and_reserved: [usize; 2],
    pitch: usize,
    height: usize,
}

impl Copy3DEnd {
    pub fn end(&self) -> Result<End> {
        require(self.offsets == [0; 4], Code::NOT_SUPPORTED)?;
        let (side, address) = match self.memory_type {
            1 => (Side::Host, self.host),
            2 => (Side::Device, self.device),
            _ => return Err(Code::NOT_SUPPORTED),
        };
        // A pitch need not be given for one row.
        Ok(if self.pitch == 0 {
            side.at(address)
        } else {
            End { side, address, pitch: self.pitch }
        })
    }
}

/// `CUlaunchConfig`.
#[repr(C)]
struct LaunchConfig {
    grid: [u32; 3],
    block: [u32; 3],
    shared: u32,
    stream: Handle,
    attributes: Array<LaunchAttribute>,
    attribute_count: u32,
}

/// `CUlaunchAttribute`. The bytes that a caller may leave unset are never read.
#[repr(C, align(8))]
struct LaunchAttribute {
    id: u32,
    padding: std::mem::MaybeUninit<u32>,
    cluster: std::mem::MaybeUninit<[u32; 3]>,
    rest: std::mem::MaybeUninit<[u8; 52]>,
}

impl LaunchConfig {
    fn cluster(&self) -> Result<Option<[u32; 3]>> {
        let mut cluster = None;
        for attribute in self.attributes.get(self.attribute_count as usize)? {
            match attribute.id {
                // SAFETY: with CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION the caller sets these words.
                4 => cluster = Some(unsafe { attribute.cluster.assume_init() }),
                // Padding, and hints: the cluster policy, the priority and the carve-out.
                0 | 5 | 8 | 14 => {}
                _ => return Err(Code::NOT_SUPPORTED),
            }
        }
        Ok(cluster)
    }
}

fn describe(
    code: i32,
    out: Out<*const c_char>,
    pick: fn((&'static CStr, &'static CStr)) -> &'static CStr,
) -> i32 {
    let text = Code(code).describe(Cuda).map(pick);
    let written = out.set(text.map_or(std::ptr::null(), CStr::as_ptr));
    if written.is_ok() && text.is_some() { Code::SUCCESS.0 } else { Code::INVALID_VALUE.0 }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuGetErrorName(code: i32, out: Out<*const c_char>) -> i32 {
    describe(code, out, |(name, _)| name)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuGetErrorString(code: i32, out: Out<*const c_char>) -> i32 {
    describe(code, out, |(_, text)| text)
}

/// Writes the log that `CU_JIT_ERROR_LOG_BUFFER` asks for.
fn write_error_log(options: &[u32], values: Out<usize>, log: &str) -> Result {
    const BUFFER: u32 = 5;
    const BUFFER_SIZE: u32 = 6;
    let slot = |wanted| Some(values.skip(options.iter().position(|&option| option == wanted)?));
    let Some((buffer, size)) = slot(BUFFER).zip(slot(BUFFER_SIZE)) else { return Ok(()) };
    let capacity = *size.as_input().first()? as u32;
    size.set(buffer.buffer()?.set_text(log, capacity as usize)?)
}

exports! {
    let d = Driver::lock(Cuda);

    fn cuInit(flags: u32) { d.initialize(flags) }
    // The real NVRTC asks any driver that it finds for private tables, and crashes without this call.
    fn cuGetExportTable(_table: Out<usize>, _id: Array<u8>) { Err(Code::NOT_SUPPORTED) }
    fn cuDriverGetVersion(out: Out<i32>) { out.set(d.version()) }
}

// The image is read with the driver unlocked.
exports! {
    let device = Driver::ready(Cuda)?.current_healthy()?;

    fn cuModuleLoadDataEx(
        out: Out<Handle>, image: Array<u8>, count: u32, options: Array<u32>, values: Out<usize>,
    ) {
        let options = options.get(count as usize)?;
        let image = image::load(Cuda, image).map_err(|Refusal(code, reason)| {
            write_error_log(options, values, &reason).err().unwrap_or(code)
        })?;
        write_error_log(options, values, "")?;
        out.set_with(|| Driver::lock(Cuda).load_module(image))
    }
}

// Only the benchmarks' peers use the calls of these two blocks.
exports! {
    let device = Driver::ready(Cuda)?.current_healthy()?;

    fn cuModuleLoadData(out: Out<Handle>, image: Array<u8>) {
        let image = image::load(Cuda, image).map_err(|Refusal(code, _)| code)?;
        out.set_with(|| Driver::lock(Cuda).load_module(image))
    }
}

exports! {
    let d = Driver::ready(Cuda)?;

    fn cuCtxSynchronize() { d.synchronize_device() }
    fn cuStreamCreate(out: Out<Handle>, flags: u32) { out.set_with(|| d.create_stream(flags, 0)) }
    fn cuMemcpyHtoD_v2(to: usize, from: usize, len: usize) {
        // On a stream of its own, since the null stream waits for no non-blocking one.
        let stream = d.create_stream(1, 0)?;
        let copied = d.copy(stream, Side::Device.at(to), Side::Host.at(from), len);
        copied.and(d.synchronize_stream(stream)).and(d.destroy_stream(stream))
    }
    // A device's pool keeps nothing, and shares the handle of its context.
    fn cuDeviceGetDefaultMemPool(out: Out<Handle>, device: i32) {
        out.set(Driver::context_handle(d.device(device)?))
    }
    fn cuMemPoolSetAttribute(pool: Handle, which: u32, value: Array<u8>) {
        d.context(pool)?;
        require((1..=8).contains(&which), Code::INVALID_VALUE).and(value.first().map(drop))
    }
    fn cuMemAllocAsync(out: Out<usize>, len: usize, stream: Handle) {
        d.stream_device(stream)?;
        out.set_with(|| d.allocate(Memory::Device, len))
    }
    fn cuMemFreeAsync(address: usize, stream: Handle) {
        d.synchronize_stream(stream).and(d.free(Memory::Device, address))
    }
}

exports! {
    let d = Driver::ready(Cuda)?;

    fn cuDeviceGetCount(out: Out<i32>) { out.set(d.device_count() as i32) }
    fn cuDeviceGet(out: Out<i32>, ordinal: i32) { out.set(d.device(ordinal)? as i32) }
    fn cuDeviceGetName(out: Out<u8>, len: i32, device: i32) {
        d.device(device)?;
        out.set_text(Cuda.limits().name, len.max(0) as usize).map(drop)
    }
    fn cuDeviceGetAttribute(out: Out<i32>, which: i32, device: i32) {
        out.set(attribute(Cuda, d.device(device)?, which)?)
    }
    fn cuDeviceTotalMem_v2(out: Out<usize>, device: i32) {
        d.device(device)?;
        out.set(settings().memory)
    }
    fn cuDeviceGetPCIBusId(out: Out<u8>, len: i32, device: i32) {
        let id = format!("0000:{:02X}:00.0", pci_bus(d.device(device)?));
        out.set_text(&id, len.max(0) as usize).map(drop)
    }
    fn cuDeviceCanAccessPeer(out: Out<i32>, device: i32, peer: i32) {
        out.set((d.device(device)? != d.device(peer)?).into())
    }

    fn cuDevicePrimaryCtxRetain(out: Out<Handle>, device: i32) {
        let device = d.device(device)?;
        out.set_with(|| d.retain_context(device))
    }
    fn cuDevicePrimaryCtxRelease_v2(device: i32) {
        let device = d.device(device)?;
        d.release_context(device)
    }
    fn cuCtxSetCurrent(context: Handle) {
        d.set_current((context != 0).then(|| d.context(context)).transpose()?);
        Ok(())
    }
    fn cuCtxGetCurrent(out: Out<Handle>) {
        out.set(d.peek_current().map_or(0, Driver::context_handle))
    }
    fn cuCtxGetStreamPriorityRange(least: Out<i32>, greatest: Out<i32>) {
        d.current_healthy()?;
        least.set_optional(Cuda.limits().least_priority)?;
        greatest.set_optional(Cuda.limits().greatest_priority)
    }
    fn cuCtxEnablePeerAccess(peer: Handle, flags: u32) {
        let peer = d.context(peer)?;
        d.enable_peer(peer, flags)
    }

    fn cuMemGetInfo_v2(free: Out<usize>, total: Out<usize>) {
        let bytes = d.memory_info()?;
        free.set_optional(bytes.0).and(total.set_optional(bytes.1))
    }
    fn cuMemAlloc_v2(out: Out<usize>, len: usize) { out.set_with(|| d.allocate(Memory::Device, len)) }
    fn cuMemFree_v2(address: usize) { d.free(Memory::Device, address) }
    fn cuMemHostAlloc(out: Out<usize>, len: usize, flags: u32) {
        require(flags & !0x7 == 0, Code::INVALID_VALUE)?;
        out.set_with(|| d.allocate(Memory::Pinned, len))
    }
    fn cuMemFreeHost(address: usize) { d.free(Memory::Pinned, address) }
    fn cuMemHostRegister_v2(address: usize, len: usize, flags: u32) {
        require(flags & !0xf == 0, Code::INVALID_VALUE)?;
        d.register(address, len)
    }
    fn cuMemHostUnregister(address: usize) { d.free(Memory::Registered, address) }

    fn cuMemcpyHtoDAsync_v2(to: usize, from: usize, len: usize, stream: Handle) {
        d.copy(stream, Side::Device.at(to), Side::Host.at(from), len)
    }
    fn cuMemcpyDtoHAsync_v2(to: usize, from: usize, len: usize, stream: Handle) {
        d.copy(stream, Side::Host.at(to), Side::Device.at(from), len)
    }
    fn cuMemcpyDtoDAsync_v2(to: usize, from: usize, len: usize, stream: Handle) {
        d.copy(stream, Side::Device.at(to), Side::Device.at(from), len)
    }
    fn cuMemcpyPeerAsync(
        to: usize, to_context: Handle, from: usize, from_context: Handle, len: usize, stream: Handle,
    ) {
        let sides = (Side::Peer(d.context(to_context)?), Side::Peer(d.context(from_context)?));
        d.copy(stream, sides.0.at(to), sides.1.at(from), len)
    }
    fn cuMemcpy3DAsync_v2(copy: Array<Copy3D>, stream: Handle) {
        let Copy3D { from, to, extent: [width, rows, depth] } = copy.first()?;
        require(*depth == 1, Code::NOT_SUPPORTED)?;
        require([from, to].iter().all(|end| end.height == 0 || end.height >= *rows), Code::INVALID_VALUE)?;
        d.copy_2d(stream, to.end()?, from.end()?, *width, *rows)
    }
    fn cuMemsetD8Async(to: usize, value: u8, count: usize, stream: Handle) {
        d.fill(stream, to, value.into(), 1, count)
    }
    fn cuMemsetD16Async(to: usize, value: u16, count: usize, stream: Handle) {
        d.fill(stream, to, value.into(), 2, count)
    }
    fn cuMemsetD32Async(to: usize, value: u32, count: usize, stream: Handle) {
        d.fill(stream, to, value, 4, count)
    }

    fn cuStreamCreateWithPriority(out: Out<Handle>, flags: u32, priority: i32) {
        out.set_with(|| d.create_stream(flags, priority))
    }
    fn cuStreamDestroy_v2(stream: Handle) { d.destroy_stream(stream) }
    fn cuStreamQuery(stream: Handle) { d.query_stream(stream) }
    fn cuStreamSynchronize(stream: Handle) { d.synchronize_stream(stream) }
    fn cuStreamWaitEvent(stream: Handle, event: Handle, flags: u32) {
        d.wait_for_event(stream, event, flags)
    }
    fn cuStreamGetCtx(stream: Handle, out: Out<Handle>) {
        out.set(Driver::context_handle(d.stream_device(stream)?))
    }
    fn cuStreamGetPriority(stream: Handle, out: Out<i32>) { out.set(d.stream_priority(stream)?) }

    fn cuEventCreate(out: Out<Handle>, flags: u32) { out.set_with(|| d.create_event(flags)) }
    fn cuEventDestroy_v2(event: Handle) { d.destroy_event(event) }
    fn cuEventRecord(event: Handle, stream: Handle) { d.record_event(event, stream) }
    fn cuEventQuery(event: Handle) { d.query_event(event) }
    fn cuEventSynchronize(event: Handle) { d.synchronize_event(event) }
    // The exception: both names have one signature, and headers before 13.0 use the bare one.
    fn cuEventElapsedTime(out: Out<f32>, start: Handle, end: Handle) {
        out.set(d.elapsed_milliseconds(start, end)?)
    }
    fn cuEventElapsedTime_v2(out: Out<f32>, start: Handle, end: Handle) {
        out.set(d.elapsed_milliseconds(start, end)?)
    }

    fn cuModuleUnload(module: Handle) { d.unload_module(module) }
    fn cuModuleGetFunction(out: Out<Handle>, module: Handle, name: Array<u8>) {
        out.set(d.find_function(module, &name.text()?)?)
    }
    fn cuModuleGetGlobal_v2(address: Out<usize>, len: Out<usize>, module: Handle, name: Array<u8>) {
        let global = d.global(module, &name.text()?)?;
        address.set_optional(global.0).and(len.set_optional(global.1))
    }
    fn cuFuncLoad(function: Handle) { d.kernel(function).map(drop) }
    fn cuFuncGetAttribute(out: Out<i32>, which: i32, function: Handle) {
        out.set(d.function_attribute(function, which)?)
    }
    fn cuFuncSetAttribute(function: Handle, which: i32, value: i32) {
        d.set_function_attribute(function, which, value)
    }
    fn cuFuncSetCacheConfig(function: Handle, preference: u32) {
        d.kernel(function)?;
        require(preference <= 3, Code::INVALID_VALUE)
    }
    fn cuFuncGetParamInfo(function: Handle, index: usize, offset: Out<usize>, size: Out<usize>) {
        let param = d.kernel(function)?.params.get(index).ok_or(Code::INVALID_VALUE)?;
        offset.set(param.offset).and(size.set_optional(param.size))
    }
    fn cuOccupancyMaxActiveBlocksPerMultiprocessor(
        out: Out<i32>, function: Handle, threads: i32, shared: usize,
    ) {
        out.set(d.occupancy(function, threads, shared)?)
    }
    fn cuLaunchKernel(
        function: Handle, gx: u32, gy: u32, gz: u32, bx: u32, by: u32, bz: u32, shared: u32,
        stream: Handle, params: Array<Array<u8>>, extra: usize,
    ) {
        let geometry = Geometry { grid: [gx, gy, gz], block: [bx, by, bz], shared };
        d.launch(Launch { function, stream, geometry, cluster: None, params, extra })
    }
    fn cuLaunchKernelEx(
        config: Array<LaunchConfig>, function: Handle, params: Array<Array<u8>>, extra: usize,
    ) {
        let config @ &LaunchConfig { grid, block, shared, stream, .. } = config.first()?;
        let (geometry, cluster) = (Geometry { grid, block, shared }, config.cluster()?);
        d.launch(Launch { function, stream, geometry, cluster, params, extra })
    }
}
