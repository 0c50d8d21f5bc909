//! The tests' side of the simulator. Nothing here touches the model directly: the copy of it that
//! is linked into a test is not the one that the code under test calls.

mod process;
mod protocol;

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::io;
use std::path::Path;

use libloading::Library;
use serde::de::DeserializeOwned;

pub use process::{built_library, choose_device, command, isolated, link_folder, rerun};
use protocol::{Control, Request};

use crate::ledger::plain_name;
use crate::{Failure, LiveObject, Vendor, Violation};

/// A remote control for the simulated driver in this process.
///
/// Its state is process-wide, so a test that changes it or reads totals needs a process of its
/// own: see [`isolated`].
///
/// ```
/// let sim = se_sim_driver::Simulator::open(se_sim_driver::built_library()?)?;
/// sim.set_seed(7);
/// assert_eq!(sim.seed(), 7);
/// assert_eq!(sim.calls_to("cuLaunchKernel"), 0);
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Debug)]
pub struct Simulator {
    library: Library,
    control: Control,
}

impl Simulator {
    /// The simulator that the loader's path gives as `libcuda.so.1`, and so the one that a back end
    /// finds. `None` where that is a real driver, or missing.
    pub fn loaded() -> Option<Self> {
        Self::open("libcuda.so.1").ok()
    }

    /// Opens the simulator at `path`. Every link to one file gives the same instance.
    pub fn open(path: impl AsRef<Path>) -> io::Result<Self> {
        // SAFETY: the caller names a driver library, whose initialisers have no preconditions.
        let library = unsafe { Library::new(path.as_ref()) }.map_err(io::Error::other)?;
        // SAFETY: only this crate exports the symbol, with this type; `library` keeps it valid.
        let control = *unsafe { library.get("se_sim_control") }.map_err(io::Error::other)?;
        Ok(Self { library, control })
    }

    /// The seed of the schedule.
    pub fn seed(&self) -> u64 {
        self.ask(Request::Seed)
    }

    /// Sets the seed for streams made from now on.
    pub fn set_seed(&self, seed: u64) {
        self.ask(Request::SetSeed(seed))
    }

    /// Sets the size of every device's memory.
    pub fn set_memory(&self, bytes: usize) {
        self.ask(Request::SetMemory(bytes))
    }

    /// Gives a vendor no device, one or (at most) two.
    pub fn set_device_count(&self, vendor: Vendor, count: usize) {
        self.ask(Request::SetDevices(vendor, count))
    }

    /// Sets what `cuDriverGetVersion` (12.8 is `12_080`) or `hipRuntimeGetVersion` (6.3 is
    /// `60_300_000`) reports.
    pub fn set_version(&self, vendor: Vendor, version: i32) {
        self.ask(Request::SetVersion(vendor, version))
    }

    /// Calls so far, from every thread. Those that only name an error are never counted.
    pub fn calls(&self) -> u64 {
        self.calls_by_name().values().sum()
    }

    /// Calls so far from this thread.
    pub fn calls_on_this_thread(&self) -> u64 {
        self.ask(Request::ThreadCalls)
    }

    /// Calls so far by name, without any `_v2`.
    pub fn calls_by_name(&self) -> BTreeMap<String, u64> {
        self.ask(Request::Calls)
    }

    /// Calls so far of one name.
    ///
    /// # Panics
    /// If there is no such call, since a misspelt name would count zero for ever.
    pub fn calls_to(&self, name: &str) -> u64 {
        self.assert_exported(name);
        self.calls_by_name().get(plain_name(name)).copied().unwrap_or(0)
    }

    /// Plans a failure, in place of any earlier plan.
    ///
    /// # Panics
    /// If it names a call that does not exist.
    pub fn fail(&self, failure: Failure) {
        if let Some(name) = &failure.name {
            self.assert_exported(name);
        }
        self.ask(Request::Fail(failure))
    }

    /// Ends the planned failure. Returns the name of the call it hit, if it hit one.
    pub fn stop_failing(&self) -> Option<String> {
        self.ask(Request::StopFailing)
    }

    /// Faults a device as an illegal address would: its queued work is skipped, and its calls fail
    /// until [`clear_faults`](Self::clear_faults).
    ///
    /// # Panics
    /// If `device` is not 0 or 1.
    pub fn inject_fault(&self, vendor: Vendor, device: usize) {
        assert!(device < crate::settings::MAX_DEVICES, "there is no device {device}");
        self.ask(Request::Fault(vendor, device))
    }

    /// Makes every device healthy again, which on hardware takes a new process.
    pub fn clear_faults(&self) {
        self.ask(Request::ClearFaults)
    }

    /// Everything made and not yet released. Once a test has dropped its handles, these are leaks.
    pub fn live_objects(&self) -> Vec<LiveObject> {
        self.ask(Request::LiveObjects)
    }

    /// Returns the violations so far and forgets them, so that they no longer fail the process.
    pub fn take_violations(&self) -> Vec<Violation> {
        self.ask(Request::TakeViolations)
    }

    fn assert_exported(&self, name: &str) {
        // SAFETY: the address is not used.
        let exists = |name: &str| unsafe { self.library.get::<*const c_void>(name) }.is_ok();
        assert!(exists(name) || exists(&format!("{name}_v2")), "the simulator has no call {name}");
    }

    fn ask<T: DeserializeOwned>(&self, request: Request) -> T {
        protocol::ask(self.control, &request)
    }
}
