//! What the math libraries need of the driver: their handles, and work that runs on the host.

use std::any::Any;
use std::sync::Arc;

use super::launch::Job;
use super::stream::{Command, Work};
use super::{Driver, Handle, bad_handle, new_handle};
use crate::Rule;
use crate::error::{Code, Result};
use crate::host::POISON;

/// How much of each end of a workspace is overwritten. All of it would take too long.
const SCRIBBLE: usize = 4096;

/// A library's handle, plan or descriptor.
pub(super) struct Object {
    pub device: usize,
    state: Box<dyn Any + Send>,
}

/// Device memory that a library is given.
#[derive(Clone, Copy)]
pub(crate) struct Extent {
    pub name: &'static str,
    pub start: usize,
    pub bytes: usize,
    pub alignment: usize,
}

impl Extent {
    pub fn workspace(start: usize, bytes: usize) -> Self {
        Self { name: "workspace", start, bytes, alignment: 256 }
    }

    fn overlaps(&self, other: &Self) -> bool {
        self.start < other.start + other.bytes && other.start < self.start + self.bytes
    }

    /// Spoils memory that a library may overwrite.
    ///
    /// # Safety
    /// It is mapped.
    pub unsafe fn scribble(&self) {
        let len = self.bytes.min(SCRIBBLE);
        for start in [self.start, self.start + self.bytes - len].into_iter().filter(|_| len > 0) {
            // SAFETY: the caller's promise.
            unsafe { (start as *mut u8).write_bytes(POISON, len) };
        }
    }
}

/// One call of a library.
pub(crate) struct LibraryCall<'a> {
    /// The handle or plan that must outlive the work.
    pub owner: Handle,
    pub stream: Handle,
    pub operands: &'a [Extent],
    pub workspace: Extent,
}

impl Driver {
    pub fn create_object(&mut self, state: impl Any + Send) -> Result<Handle> {
        let (device, handle) = (self.current_healthy()?, new_handle());
        self.objects.insert(handle, Object { device, state: Box::new(state) });
        Ok(handle)
    }

    /// An object of the current device.
    pub fn object<T: Any>(&mut self, handle: Handle) -> Result<&mut T> {
        let dead = || bad_handle("library object of this kind", handle);
        self.require_current(self.objects.get(&handle).ok_or_else(dead)?.device, "library object")?;
        self.objects.get_mut(&handle).and_then(|it| it.state.downcast_mut()).ok_or_else(dead)
    }

    /// Destroys an object that has only host memory.
    pub fn forget_object<T: Any>(&mut self, handle: Handle) -> Result {
        self.object::<T>(handle)?;
        self.objects.remove(&handle);
        Ok(())
    }

    /// Destroys an object that has device memory, which waits for the device.
    pub fn destroy_object<T: Any>(&mut self, handle: Handle) -> Result {
        self.library_allocates()?;
        self.forget_object::<T>(handle)?;
        self.drain(self.current()?, Some(handle));
        Ok(())
    }

    /// Stands for a library's own allocation or free of device memory.
    pub fn library_allocates(&mut self) -> Result {
        self.forbid_in_capture()
    }

    /// Checks a call's memory, and enqueues `work`, which may use that memory.
    pub fn enqueue_library(
        &mut self,
        call: LibraryCall<'_>,
        work: impl Fn() + Send + Sync + 'static,
    ) -> Result {
        let LibraryCall { owner, stream, operands, workspace } = call;
        let (device, mut uses) = (self.admit(stream)?, vec![owner]);
        for extent in operands.iter().chain([&workspace]).filter(|extent| extent.bytes > 0) {
            uses.push(self.check_extent(extent, device)?);
        }
        if let Some(operand) = operands.iter().find(|operand| operand.overlaps(&workspace)) {
            let message = format!("the workspace overlaps {}", operand.name);
            return Err(Rule::Race.refuse(Code::INVALID_VALUE, message));
        }
        let job = Job::of_library(Arc::new(move || {
            // SAFETY: it was checked, and a release waits for this command.
            unsafe { workspace.scribble() };
            work();
        }));
        self.push(stream, Command { work: Work::Launch(job), uses })
    }

    fn check_extent(&self, extent: &Extent, device: usize) -> Result<usize> {
        let &Extent { name, start, bytes, alignment } = extent;
        let refuse = |rule: Rule, problem: &str| {
            Err(rule.refuse(Code::INVALID_VALUE, format!("{name} at {start:#x} {problem}")))
        };
        let Some(region) = self.region(start).filter(|region| region.kind.on_device()) else {
            return refuse(Rule::BadAddress, "is not live device memory");
        };
        self.require_reachable(region, device, name)?;
        if !start.is_multiple_of(alignment) {
            refuse(Rule::BadAddress, &format!("is not aligned to {alignment} bytes"))
        } else if bytes > region.start + region.len - start {
            refuse(Rule::OutOfBounds, &format!("needs {bytes} bytes, which pass its allocation"))
        } else {
            Ok(region.owner())
        }
    }
}
