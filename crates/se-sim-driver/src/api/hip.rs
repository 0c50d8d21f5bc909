//! The HIP runtime API, with the declarations of ROCm 6 and 7.

use std::ffi::c_char;

use super::attributes::{attribute, hip_properties};
use super::{Array, Out};
use crate::Vendor::Hip;
use crate::error::{Code, Result, require};
use crate::host::Geometry;
use crate::image::{self, Refusal};
use crate::model::{Driver, End, Handle, Launch, Memory, Side};

/// The first version that takes a module's function in `hipFuncSetAttribute`.
const ROCM_7: i32 = 70_000_000;

/// The destination's and the source's side, for a `hipMemcpyKind`.
pub(super) fn sides(kind: u32) -> Result<(Side, Side)> {
    match kind {
        0 => Ok((Side::Host, Side::Host)),
        1 => Ok((Side::Device, Side::Host)),
        2 => Ok((Side::Host, Side::Device)),
        3 | 1024 => Ok((Side::Device, Side::Device)),
        4 => Ok((Side::Any, Side::Any)),
        _ => Err(Code::INVALID_DIRECTION),
    }
}

/// As in HIP 7, where a later success does not clear it.
#[unsafe(no_mangle)]
extern "C" fn hipGetLastError() -> i32 {
    crate::ledger::LAST_HIP_ERROR.take()
}

#[unsafe(no_mangle)]
extern "C" fn hipGetErrorName(code: i32) -> *const c_char {
    Code(code).describe(Hip).map_or(c"hipErrorUnknown", |(name, _)| name).as_ptr()
}

#[unsafe(no_mangle)]
extern "C" fn hipGetErrorString(code: i32) -> *const c_char {
    Code(code).describe(Hip).map_or(c"unknown error", |(_, text)| text).as_ptr()
}

exports! {
    let d = Driver::lock(Hip);

    fn hipInit(flags: u32) { d.initialize(flags) }
    fn hipRuntimeGetVersion(out: Out<i32>) { out.set(d.version()) }
    fn hipGetDeviceCount(out: Out<i32>) {
        out.set(d.device_count() as i32)?;
        d.initialize(0)
    }
}

// The image is read with the driver unlocked.
exports! {
    let device = Driver::ready(Hip)?.current_healthy()?;

    fn hipModuleLoadData(out: Out<Handle>, image: Array<u8>) {
        let image = image::load(Hip, image).map_err(|Refusal(code, _)| code)?;
        out.set_with(|| Driver::lock(Hip).load_module(image))
    }
}

exports! {
    let d = Driver::ready(Hip)?;

    fn hipGetDevicePropertiesR0600(out: Out<u8>, device: i32) {
        out.set_all(&hip_properties(d.device(device)?))
    }
    fn hipDeviceGetAttribute(out: Out<i32>, which: i32, device: i32) {
        out.set(attribute(Hip, d.device(device)?, which)?)
    }
    fn hipSetDevice(device: i32) {
        d.set_current(Some(d.device(device)?));
        Ok(())
    }
    fn hipGetDevice(out: Out<i32>) { out.set(d.current()? as i32) }
    fn hipDeviceCanAccessPeer(out: Out<i32>, device: i32, peer: i32) {
        out.set((d.device(device)? != d.device(peer)?).into())
    }
    fn hipDeviceEnablePeerAccess(peer: i32, flags: u32) {
        let peer = d.device(peer)?;
        d.enable_peer(peer, flags)
    }
    fn hipDeviceGetStreamPriorityRange(least: Out<i32>, greatest: Out<i32>) {
        least.set_optional(Hip.limits().least_priority)?;
        greatest.set_optional(Hip.limits().greatest_priority)
    }

    fn hipMemGetInfo(free: Out<usize>, total: Out<usize>) {
        let bytes = d.memory_info()?;
        free.set_optional(bytes.0).and(total.set_optional(bytes.1))
    }
    fn hipMalloc(out: Out<usize>, len: usize) { out.set_with(|| d.allocate(Memory::Device, len)) }
    fn hipFree(address: usize) { d.free(Memory::Device, address) }
    fn hipHostMalloc(out: Out<usize>, len: usize, flags: u32) {
        const COHERENT_AND_NOT: u32 = 0xc000_0000;
        require(flags & !0xf000_0007 == 0 && flags < COHERENT_AND_NOT, Code::INVALID_VALUE)?;
        out.set_with(|| d.allocate(Memory::Pinned, len))
    }
    fn hipHostFree(address: usize) { d.free(Memory::Pinned, address) }
    fn hipHostRegister(address: usize, len: usize, flags: u32) {
        require(flags & !0xf == 0, Code::INVALID_VALUE)?;
        d.register(address, len)
    }
    fn hipHostUnregister(address: usize) { d.free(Memory::Registered, address) }

    fn hipMemcpyAsync(to: usize, from: usize, len: usize, kind: u32, stream: Handle) {
        let sides = sides(kind)?;
        d.copy(stream, sides.0.at(to), sides.1.at(from), len)
    }
    fn hipMemcpyPeerAsync(
        to: usize, to_device: i32, from: usize, from_device: i32, len: usize, stream: Handle,
    ) {
        let sides = (Side::Peer(d.device(to_device)?), Side::Peer(d.device(from_device)?));
        d.copy(stream, sides.0.at(to), sides.1.at(from), len)
    }
    fn hipMemcpy2DAsync(
        to: usize, to_pitch: usize, from: usize, from_pitch: usize, width: usize, rows: usize,
        kind: u32, stream: Handle,
    ) {
        let sides = sides(kind)?;
        let to = End { side: sides.0, address: to, pitch: to_pitch };
        d.copy_2d(stream, to, End { side: sides.1, address: from, pitch: from_pitch }, width, rows)
    }
    fn hipMemsetD8Async(to: usize, value: u8, count: usize, stream: Handle) {
        d.fill(stream, to, value.into(), 1, count)
    }
    fn hipMemsetD16Async(to: usize, value: u16, count: usize, stream: Handle) {
        d.fill(stream, to, value.into(), 2, count)
    }
    fn hipMemsetD32Async(to: usize, value: i32, count: usize, stream: Handle) {
        d.fill(stream, to, value.cast_unsigned(), 4, count)
    }

    fn hipStreamCreateWithPriority(out: Out<Handle>, flags: u32, priority: i32) {
        out.set_with(|| d.create_stream(flags, priority))
    }
    fn hipStreamDestroy(stream: Handle) { d.destroy_stream(stream) }
    fn hipStreamQuery(stream: Handle) { d.query_stream(stream) }
    fn hipStreamSynchronize(stream: Handle) { d.synchronize_stream(stream) }
    fn hipStreamWaitEvent(stream: Handle, event: Handle, flags: u32) {
        d.wait_for_event(stream, event, flags)
    }
    fn hipStreamGetDevice(stream: Handle, out: Out<i32>) { out.set(d.stream_device(stream)? as i32) }
    fn hipStreamGetPriority(stream: Handle, out: Out<i32>) { out.set(d.stream_priority(stream)?) }

    fn hipEventCreateWithFlags(out: Out<Handle>, flags: u32) { out.set_with(|| d.create_event(flags)) }
    fn hipEventDestroy(event: Handle) { d.destroy_event(event) }
    fn hipEventRecord(event: Handle, stream: Handle) { d.record_event(event, stream) }
    fn hipEventQuery(event: Handle) { d.query_event(event) }
    fn hipEventSynchronize(event: Handle) { d.synchronize_event(event) }
    fn hipEventElapsedTime(out: Out<f32>, start: Handle, end: Handle) {
        out.set(d.elapsed_milliseconds(start, end)?)
    }

    fn hipModuleUnload(module: Handle) { d.unload_module(module) }
    fn hipModuleGetFunction(out: Out<Handle>, module: Handle, name: Array<u8>) {
        out.set(d.find_function(module, &name.text()?)?)
    }
    fn hipModuleGetGlobal(address: Out<usize>, len: Out<usize>, module: Handle, name: Array<u8>) {
        let global = d.global(module, &name.text()?)?;
        address.set(global.0).and(len.set(global.1))
    }
    fn hipFuncGetAttribute(out: Out<i32>, which: i32, function: Handle) {
        out.set(d.function_attribute(function, which)?)
    }
    fn hipFuncSetAttribute(function: Handle, which: i32, value: i32) {
        require(d.version() >= ROCM_7, Code::INVALID_FUNCTION)?;
        d.set_function_attribute(function, which, value)
    }
    fn hipModuleOccupancyMaxActiveBlocksPerMultiprocessor(
        out: Out<i32>, function: Handle, threads: i32, shared: usize,
    ) {
        out.set(d.occupancy(function, threads, shared)?)
    }
    fn hipModuleLaunchKernel(
        function: Handle, gx: u32, gy: u32, gz: u32, bx: u32, by: u32, bz: u32, shared: u32,
        stream: Handle, params: Array<Array<u8>>, extra: usize,
    ) {
        let geometry = Geometry { grid: [gx, gy, gz], block: [bx, by, bz], shared };
        d.launch(Launch { function, stream, geometry, cluster: None, params, extra })
    }
}
