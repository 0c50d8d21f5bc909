//! Devices, their primary contexts, each thread's current one, and sticky faults.
//!
//! A context is known by its device's ordinal, so CUDA's current context and HIP's current device
//! are the same thing here.

use std::cell::Cell;

use super::{Driver, FIRST_HANDLE, Handle};
use crate::error::{Code, Result, require};
use crate::settings::{MAX_DEVICES, settings};
use crate::{Rule, Vendor};

#[derive(Default)]
pub(super) struct Device {
    pub retains: usize,
    /// Whether this device may address each other device's memory.
    pub peers: [bool; MAX_DEVICES],
    pub fault: Option<Code>,
}

thread_local! {
    /// By vendor. A new thread has no CUDA context, and HIP's device 0.
    static CURRENT: [Cell<Option<usize>>; 2] = const { [Cell::new(None), Cell::new(Some(0))] };
}

impl Driver {
    pub fn initialize(&mut self, flags: u32) -> Result {
        require(flags == 0, Code::INVALID_VALUE)?;
        self.initialized = self.device_count() > 0;
        require(self.initialized, Code::NO_DEVICE)
    }

    pub fn device_count(&self) -> usize {
        settings().devices[self.vendor as usize]
    }

    pub fn version(&self) -> i32 {
        settings().version[self.vendor as usize]
    }

    pub fn device(&self, ordinal: i32) -> Result<usize> {
        let device = usize::try_from(ordinal).ok();
        device.filter(|&device| device < self.device_count()).ok_or(Code::INVALID_DEVICE)
    }

    pub fn context_handle(device: usize) -> Handle {
        FIRST_HANDLE + device
    }

    /// The device of a context handle.
    pub fn context(&self, handle: Handle) -> Result<usize> {
        let device = handle.wrapping_sub(FIRST_HANDLE);
        if self.devices.get(device).is_some_and(|device| device.retains > 0) {
            return Ok(device);
        }
        let message = format!("{handle:#x} is not a retained context");
        Err(Rule::BadHandle.refuse(Code::INVALID_CONTEXT, message))
    }

    pub fn retain_context(&mut self, device: usize) -> Result<Handle> {
        self.healthy(device)?;
        self.devices[device].retains += 1;
        Ok(Self::context_handle(device))
    }

    /// The last release resets the context, which destroys all that it holds.
    pub fn release_context(&mut self, device: usize) -> Result {
        if self.devices[device].retains == 1 {
            self.drain(device, None);
        }
        let retains = &mut self.devices[device].retains;
        *retains = retains.checked_sub(1).ok_or_else(|| {
            let message = format!("device {device}'s context is not retained");
            Rule::BadHandle.refuse(Code::INVALID_CONTEXT, message)
        })?;
        if *retains == 0 {
            self.reset(device);
        }
        Ok(())
    }

    fn reset(&mut self, device: usize) {
        let abandoned: Vec<_> = self.objects_of(device).collect();
        self.abandoned.extend(abandoned);
        self.regions.retain(|_, region| region.device != device);
        self.events.retain(|_, event| event.device != device);
        self.modules.retain(|_, module| module.device != device);
        self.graphs.retain(|_, graph| graph.device != device);
        self.execs.retain(|_, exec| exec.device != device);
        self.objects.retain(|_, object| object.device != device);
        self.functions.retain(|_, function| function.device != device);
        self.streams.retain(|_, stream| stream.device != device || stream.close());
        self.devices[device].peers = Default::default();
        self.devices.iter_mut().for_each(|other| other.peers[device] = false);
    }

    pub fn set_current(&self, device: Option<usize>) {
        CURRENT.with(|current| current[self.vendor as usize].set(device));
    }

    pub fn peek_current(&self) -> Option<usize> {
        CURRENT.with(|current| current[self.vendor as usize].get())
    }

    /// The current device, for a call that needs one.
    pub fn current(&self) -> Result<usize> {
        match self.peek_current() {
            Some(device) if self.vendor == Vendor::Hip || self.devices[device].retains > 0 => {
                Ok(device)
            }
            Some(_) => Err(Rule::WrongContext
                .refuse(Code::CONTEXT_DESTROYED, "the current context was released")),
            None => Err(Rule::WrongContext
                .refuse(Code::INVALID_CONTEXT, "this thread has no current context")),
        }
    }

    /// The current device, for a call that a fault also stops.
    pub fn current_healthy(&self) -> Result<usize> {
        let device = self.current()?;
        self.healthy(device).map(|()| device)
    }

    /// Checks that the device which owns `what` is current.
    pub(super) fn require_current(&self, owner: usize, what: &str) -> Result {
        let current = self.current()?;
        if current == owner {
            return Ok(());
        }
        let message = format!("the {what} is device {owner}'s, but device {current} is current");
        Err(Rule::WrongContext.refuse(Code::INVALID_CONTEXT, message))
    }

    pub fn enable_peer(&mut self, peer: usize, flags: u32) -> Result {
        let device = self.current_healthy()?;
        require(flags == 0, Code::INVALID_VALUE)?;
        let is_self = match self.vendor {
            Vendor::Cuda => Code::INVALID_CONTEXT,
            Vendor::Hip => Code::INVALID_DEVICE,
        };
        require(peer != device, is_self)?;
        let was_enabled = std::mem::replace(&mut self.devices[device].peers[peer], true);
        require(!was_enabled, Code::PEER_ALREADY_ENABLED)
    }

    pub(super) fn healthy(&self, device: usize) -> Result {
        self.devices[device].fault.map_or(Ok(()), Err)
    }

    pub fn fault(&mut self, device: usize, code: Code) {
        self.devices[device].fault.get_or_insert(code);
        for stream in self.streams.values_mut().filter(|stream| stream.device == device) {
            stream.hurry(stream.tail());
        }
        self.progress.notify_all();
    }

    pub fn clear_faults(&mut self) {
        for device in 0..MAX_DEVICES {
            if self.healthy(device).is_err() {
                // Work from before the fault must never run.
                self.drain(device, None);
                self.devices[device].fault = None;
            }
        }
    }
}
