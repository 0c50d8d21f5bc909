//! Every range of memory that the driver knows. Device memory is host memory underneath, so that
//! kernels can use it; this table is what tells the two apart.

use super::mapping::Mapping;
use super::{Driver, Handle};
use crate::error::{Code, Result, require};
use crate::settings::settings;
use crate::{ObjectKind, Rule, Vendor};

/// How many freed allocations keep their addresses.
const QUARANTINE: usize = 256;
/// Pinned memory may total this many devices' worth.
const PINNED_FACTOR: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Memory {
    Device,
    /// A variable of this module.
    Global(Handle),
    Pinned,
    Registered,
}

impl Memory {
    pub(super) fn on_device(self) -> bool {
        matches!(self, Self::Device | Self::Global(_))
    }

    pub(super) fn object(self) -> Option<ObjectKind> {
        match self {
            Self::Device => Some(ObjectKind::DeviceMemory),
            Self::Global(_) => None,
            Self::Pinned => Some(ObjectKind::PinnedMemory),
            Self::Registered => Some(ObjectKind::RegisteredMemory),
        }
    }
}

pub(super) struct Region {
    pub start: usize,
    pub len: usize,
    pub device: usize,
    pub kind: Memory,
    pub mapping: Option<Mapping>,
}

impl Region {
    /// What must stay live while a command uses this region: its module, or itself.
    pub fn owner(&self) -> usize {
        if let Memory::Global(module) = self.kind { module } else { self.start }
    }
}

impl Driver {
    /// The current device's free and total bytes.
    pub fn memory_info(&self) -> Result<(usize, usize)> {
        let device = self.current_healthy()?;
        let used = self.bytes(|region| region.kind == Memory::Device && region.device == device);
        let total = settings().memory;
        Ok((total.saturating_sub(used), total))
    }

    fn bytes(&self, counts: impl Fn(&Region) -> bool) -> usize {
        self.regions.values().filter(|region| counts(region)).map(|region| region.len).sum()
    }

    /// Allocates device or pinned memory.
    pub fn allocate(&mut self, kind: Memory, len: usize) -> Result<usize> {
        self.forbid_in_capture()?;
        let device = self.current()?;
        let (mut free, total) = self.memory_info()?;
        if len == 0 {
            let refused = self.vendor == Vendor::Cuda && kind == Memory::Device;
            return if refused { Err(Code::INVALID_VALUE) } else { Ok(0) };
        }
        if kind == Memory::Pinned {
            // NVIDIA's driver can call a request that is far too large invalid.
            let most = total.saturating_mul(PINNED_FACTOR);
            require(len <= most || self.vendor == Vendor::Hip, Code::INVALID_VALUE)?;
            let used = self.bytes(|region| region.kind == Memory::Pinned);
            free = most.saturating_sub(used);
        }
        require(len <= free, Code::OUT_OF_MEMORY)?;
        let mapping = Mapping::new(len).ok_or(Code::OUT_OF_MEMORY)?;
        let start = mapping.address;
        self.regions.insert(start, Region { start, len, device, kind, mapping: Some(mapping) });
        Ok(start)
    }

    pub fn register(&mut self, start: usize, len: usize) -> Result {
        let device = self.current_healthy()?;
        let end = start.checked_add(len).filter(|_| start != 0 && len != 0);
        let last = self.regions.range(..end.ok_or(Code::INVALID_VALUE)?).next_back();
        require(last.is_none_or(|(_, r)| r.start + r.len <= start), Code::ALREADY_REGISTERED)?;
        let region = Region { start, len, device, kind: Memory::Registered, mapping: None };
        self.regions.insert(start, region);
        Ok(())
    }

    /// Frees or unregisters memory. Like every release, it also works after a fault, and reports it.
    pub fn free(&mut self, kind: Memory, start: usize) -> Result {
        self.forbid_in_capture()?;
        self.current()?;
        if start == 0 && kind != Memory::Registered {
            return Ok(());
        }
        let Some(region) = self.regions.get(&start).filter(|region| region.kind == kind) else {
            let code =
                if kind == Memory::Registered { Code::NOT_REGISTERED } else { Code::INVALID_VALUE };
            let message = format!("{start:#x} is not the start of live {kind:?} memory");
            return Err(Rule::BadAddress.refuse(code, message));
        };
        let device = region.device;
        if kind == Memory::Device {
            self.require_current(device, "memory")?;
        }
        // Out of the table first, so that no other thread can start to use it during the wait.
        let mapping = self.regions.remove(&start).and_then(|region| region.mapping);
        self.drain(device, Some(start));
        if let Some(mut mapping) = mapping {
            mapping.retire();
            self.freed.truncate(QUARANTINE - 1);
            self.freed.push_front(mapping);
        }
        self.healthy(device)
    }

    /// The region that holds `address`.
    pub(super) fn region(&self, address: usize) -> Option<&Region> {
        let (_, region) = self.regions.range(..=address).next_back()?;
        (address - region.start < region.len).then_some(region)
    }

    /// Checks that an address in no region is not one that was freed, or that overruns an allocation.
    pub(super) fn require_foreign(&self, address: usize, what: &str) -> Result {
        let before = self.regions.range(..=address).next_back();
        let (rule, problem) = if self.freed.iter().any(|mapping| mapping.contains(address)) {
            (Rule::BadAddress, "was freed")
        } else if before.and_then(|(_, r)| r.mapping.as_ref()).is_some_and(|m| m.contains(address))
        {
            (Rule::OutOfBounds, "is past the end of an allocation")
        } else {
            return Ok(());
        };
        Err(rule.refuse(Code::INVALID_VALUE, format!("the {what} {address:#x} {problem}")))
    }

    /// Checks that work on `device` can address `region`.
    pub(super) fn require_reachable(&self, region: &Region, device: usize, what: &str) -> Result {
        let owner = region.device;
        if !region.kind.on_device() || owner == device || self.devices[device].peers[owner] {
            return Ok(());
        }
        let message =
            format!("the {what} is on device {owner}, to which device {device} has no peer access");
        Err(Rule::WrongContext.refuse(Code::INVALID_VALUE, message))
    }
}
