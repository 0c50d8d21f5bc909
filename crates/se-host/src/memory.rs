//! Host memory, and how much of it there is.

use std::alloc::Layout;

use se_core::{MemoryInfo, Result, ensure, error};
use sysinfo::{MemoryRefreshKind, Process, ProcessRefreshKind, ProcessesToUpdate, System};

pub const ALIGNMENT: usize = 64;
const HUGE_PAGE: usize = 2 << 20;
/// Asking the system what is free costs little next to touching this much.
const CHECKED_BYTES: usize = 32 << 20;

fn layout(bytes: usize) -> Option<Layout> {
    Layout::from_size_align(bytes, if bytes >= HUGE_PAGE { HUGE_PAGE } else { ALIGNMENT }).ok()
}

pub fn allocate(bytes: usize) -> Result<usize> {
    ensure!(bytes > 0, InvalidArgument, "a device cannot allocate 0 bytes");
    // The system overcommits: it would grant this, and kill the process that touched it.
    if bytes >= CHECKED_BYTES {
        let MemoryInfo { free, total } = info()?;
        ensure!(bytes <= free, OutOfMemory, "{free} of the machine's {total} bytes are free");
    }
    // SAFETY: `bytes` is not zero.
    let block = layout(bytes)
        .map(|layout| unsafe { std::alloc::alloc(layout) })
        .filter(|block| !block.is_null());
    let block = block.ok_or_else(|| error!(OutOfMemory, "the system refused"))?;
    #[cfg(target_os = "linux")]
    if bytes >= HUGE_PAGE {
        // SAFETY: the pages are ours, and this is only advice.
        unsafe { libc::madvise(block.cast(), bytes / HUGE_PAGE * HUGE_PAGE, libc::MADV_HUGEPAGE) };
    }
    Ok(block.expose_provenance())
}

/// # Safety
///
/// The arguments are those of a live allocation, which is not used again.
pub unsafe fn free(address: usize, bytes: usize) {
    // SAFETY: the caller's promise; allocating made the same layout.
    unsafe {
        std::alloc::dealloc(
            std::ptr::with_exposed_provenance_mut(address),
            layout(bytes).unwrap_unchecked(),
        )
    }
}

/// The machine's memory, or the container's where that is less.
pub fn info() -> Result<MemoryInfo> {
    let mut system = system()?;
    system.refresh_memory_specifics(MemoryRefreshKind::nothing().with_ram());
    let (mut free, mut total) = (system.available_memory(), system.total_memory());
    let pid = sysinfo::Pid::from_u32(std::process::id());
    let nothing = ProcessRefreshKind::nothing().without_tasks();
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), false, nothing);
    if let Some(group) =
        system.process(pid).and_then(Process::cgroup_limits).or_else(|| system.cgroup_limits())
    {
        // The group's own figure for free memory counts the page cache as used.
        total = total.min(group.total_memory);
        free = free.min(total.saturating_sub(group.rss));
    }
    Ok(MemoryInfo { free: free as usize, total: total as usize })
}

pub fn system() -> Result<System> {
    System::new().map_err(|error| error!(Unavailable, "cannot inspect this machine: {error}"))
}
