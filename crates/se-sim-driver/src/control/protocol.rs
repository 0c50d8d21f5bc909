//! The one export that is not a vendor's. Requests and replies cross it as MessagePack, because
//! the two sides have separate allocators.

use std::ffi::c_void;
use std::slice;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::error::Code;
use crate::ledger::{THREAD_CALLS, ledger};
use crate::model::Driver;
use crate::settings::{MAX_DEVICES, settings};
use crate::{Failure, Vendor, rtc};

#[derive(Serialize, Deserialize)]
pub(super) enum Request {
    Seed,
    SetSeed(u64),
    SetMemory(usize),
    SetDevices(Vendor, usize),
    SetVersion(Vendor, i32),
    Calls,
    ThreadCalls,
    Fail(Failure),
    StopFailing,
    Fault(Vendor, usize),
    ClearFaults,
    LiveObjects,
    TakeViolations,
}

type Receive = unsafe extern "C" fn(*mut c_void, *const u8, usize);
pub(super) type Control = unsafe extern "C" fn(*const u8, usize, Receive, *mut c_void);

const MISMATCH: &str = "the simulator library and the test come from the same source";

pub(super) fn ask<T: DeserializeOwned>(control: Control, request: &Request) -> T {
    unsafe extern "C" fn receive(reply: *mut c_void, bytes: *const u8, len: usize) {
        // SAFETY: `reply` is the vector below, and the library passes the parts of a live slice.
        unsafe { (*reply.cast::<Vec<u8>>()).extend(slice::from_raw_parts(bytes, len)) }
    }
    let request = encode(request);
    let mut reply = Vec::<u8>::new();
    // SAFETY: the request is a live slice, and `receive` gets the vector that it expects.
    unsafe { control(request.as_ptr(), request.len(), receive, (&raw mut reply).cast()) };
    rmp_serde::from_slice(&reply).expect(MISMATCH)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn se_sim_control(
    bytes: *const u8,
    len: usize,
    receive: Receive,
    to: *mut c_void,
) {
    // SAFETY: `ask` passes the parts of a live slice.
    let request = unsafe { slice::from_raw_parts(bytes, len) };
    let reply = answer(rmp_serde::from_slice(request).expect(MISMATCH));
    // SAFETY: `receive` gets back its own pointer, and a live slice.
    unsafe { receive(to, reply.as_ptr(), reply.len()) }
}

fn answer(request: Request) -> Vec<u8> {
    const VENDORS: [Vendor; 2] = [Vendor::Cuda, Vendor::Hip];
    match request {
        Request::Seed => return encode(settings().seed),
        Request::Calls => return encode(&ledger().calls),
        Request::ThreadCalls => return encode(THREAD_CALLS.get()),
        Request::TakeViolations => return encode(std::mem::take(&mut ledger().violations)),
        Request::LiveObjects => {
            let of_drivers = VENDORS.map(|vendor| Driver::lock(vendor).live_objects());
            return encode([of_drivers.concat(), rtc::live_programs()].concat());
        }
        Request::StopFailing => {
            let mut ledger = ledger();
            ledger.failure = None;
            return encode(ledger.failed_call.take());
        }
        Request::Fail(failure) => {
            let mut ledger = ledger();
            (ledger.failure, ledger.failed_call) = (Some(failure), None);
        }
        Request::SetSeed(seed) => settings().seed = seed,
        Request::SetMemory(bytes) => settings().memory = bytes,
        Request::SetDevices(vendor, n) => settings().devices[vendor as usize] = n.min(MAX_DEVICES),
        Request::SetVersion(vendor, version) => settings().version[vendor as usize] = version,
        Request::Fault(vendor, device) => Driver::lock(vendor).fault(device, Code::ILLEGAL_ADDRESS),
        Request::ClearFaults => VENDORS.into_iter().for_each(|v| Driver::lock(v).clear_faults()),
    }
    encode(())
}

fn encode(value: impl Serialize) -> Vec<u8> {
    rmp_serde::to_vec(&value).expect("plain data can be encoded")
}
