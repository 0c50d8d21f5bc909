//! Running a grid on the calling thread, one block after another.
//!
//! A block starts as one fiber that loops over its threads. When a thread reaches a barrier, its
//! fiber is set aside and a new one carries on the loop, so a kernel without barriers is a plain
//! loop. A fiber that traps or takes a signal is abandoned, and the launch faults.

use std::cell::{Cell, RefCell};
use std::ffi::c_int;
use std::sync::OnceLock;
use std::{mem, ptr};

use corosensei::stack::DefaultStack;
use corosensei::{Coroutine, CoroutineResult, Yielder};
use parking_lot::Mutex;

use super::POISON;
use crate::Vendor;
use crate::error::{Code, Result, require};

const STACK_BYTES: usize = 256 << 10;
/// Bytes after the dynamic shared memory that a kernel must leave alone.
const CANARY: usize = 256;
const SHARED_BYTES: usize = Vendor::Cuda.limits().shared_opt_in as usize + CANARY;
const SIGNALS: [c_int; 4] = [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE];

#[derive(Clone, Copy)]
pub(crate) struct Geometry {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    /// Bytes of dynamic shared memory.
    pub shared: u32,
}

/// `se_sim::Binding::entry` in the prelude.
pub(crate) type Entry = unsafe extern "C" fn(*mut Block, *const u8);

/// `se_sim::Block` in the prelude.
#[repr(C)]
pub(crate) struct Block {
    grid: [u32; 3],
    size: [u32; 3],
    index: [u32; 3],
    started: Cell<u32>,
    backwards: bool,
    shared: *mut u8,
    pause: extern "C" fn(u32),
}

/// `se_sim::Pause` in the prelude, and one more reason that only a signal gives.
const AT_BLOCK_BARRIER: u32 = 0;
const AT_WARP_BARRIER: u32 = 1;
const TRAPPED: u32 = 2;
const BAD_ACCESS: u32 = 3;

type Fiber = Coroutine<(), u32, (), DefaultStack>;

#[derive(Clone, Copy)]
#[repr(align(64))]
struct Line(#[expect(dead_code, reason = "kernels read it")] [u8; 64]);

thread_local! {
    /// The way out of the fiber that is running, or null.
    static YIELDER: Cell<*const Yielder<(), u32>> = const { Cell::new(ptr::null()) };
    /// Kernels keep its address for the life of the thread.
    static SHARED: RefCell<Vec<Line>> = RefCell::new(vec![Line([0; 64]); SHARED_BYTES / 64]);
}

static SPARE_STACKS: Mutex<Vec<DefaultStack>> = Mutex::new(Vec::new());

/// Runs every block. The order of blocks, and of threads between barriers, is the device's to
/// choose, so `backwards` reverses both.
///
/// # Safety
/// `entry` must be loaded, `arguments` must have its layout, and the kernel must touch only memory
/// that is its to touch.
pub(crate) unsafe fn run_grid(
    entry: Entry,
    geometry: Geometry,
    arguments: &[u8],
    backwards: bool,
) -> Result {
    catch_signals();
    let Geometry { grid, block: size, shared: len } = geometry;
    let (shared, len) =
        (SHARED.with_borrow_mut(|lines| lines.as_mut_ptr().cast::<u8>()), len as usize);
    assert!(len + CANARY <= SHARED_BYTES, "the launch was checked against the device's limit");
    let [x, y, z] = grid.map(u64::from);
    for n in 0..x * y * z {
        let n = if backwards { x * y * z - 1 - n } else { n };
        let index = [n % x, n / x % y, n / x / y].map(|n| n as u32);
        let block = Block { grid, size, index, started: Cell::new(0), backwards, shared, pause };
        // SAFETY: the range is in this thread's buffer, and the rest is the caller's promise.
        let canary = unsafe {
            shared.write_bytes(POISON, len + CANARY);
            run_block(entry, &block, arguments.as_ptr())?;
            shared.add(len).cast::<[u8; CANARY]>().read()
        };
        require(canary == [POISON; CANARY], Code::ILLEGAL_ADDRESS)?;
    }
    Ok(())
}

/// # Safety
/// As for [`run_grid`].
unsafe fn run_block(entry: Entry, block: &Block, arguments: *const u8) -> Result {
    let mut waiting = Waiting::default();
    while block.started.get() < block.size[0] * block.size[1] * block.size[2] {
        let spare = SPARE_STACKS.lock().pop();
        let stack = spare.map_or_else(|| DefaultStack::new(STACK_BYTES), Ok);
        let block = ptr::from_ref(block).cast_mut();
        let fiber =
            Fiber::with_stack(stack.map_err(|_| Code::LAUNCH_FAILED)?, move |yielder, ()| {
                YIELDER.set(yielder);
                // SAFETY: no fiber outlives this function, and the kernel writes only the block's cell.
                unsafe { entry(block, arguments) }
            });
        waiting.resume(vec![Abandonable(Some(fiber))])?;
    }
    loop {
        // The block's barrier opens only when no thread can move without it.
        let next =
            if waiting.at_warp.is_empty() { &mut waiting.at_block } else { &mut waiting.at_warp };
        match mem::take(next) {
            fibers if fibers.is_empty() => return Ok(()),
            fibers => waiting.resume(fibers)?,
        }
    }
}

#[derive(Default)]
struct Waiting {
    at_block: Vec<Abandonable>,
    at_warp: Vec<Abandonable>,
}

impl Waiting {
    fn resume(&mut self, fibers: Vec<Abandonable>) -> Result {
        for mut fiber in fibers {
            let stop = fiber.0.as_mut().map(|fiber| fiber.resume(()));
            YIELDER.set(ptr::null());
            match stop {
                Some(CoroutineResult::Yield(AT_BLOCK_BARRIER)) => self.at_block.push(fiber),
                Some(CoroutineResult::Yield(AT_WARP_BARRIER)) => self.at_warp.push(fiber),
                Some(CoroutineResult::Yield(BAD_ACCESS)) => return Err(Code::ILLEGAL_ADDRESS),
                Some(CoroutineResult::Yield(_)) => return Err(Code::LAUNCH_FAILED),
                _ => {}
            }
        }
        Ok(())
    }
}

/// A fiber that can be dropped unfinished, and then gives back its stack.
struct Abandonable(Option<Fiber>);

impl Drop for Abandonable {
    fn drop(&mut self) {
        if let Some(mut fiber) = self.0.take() {
            // SAFETY: its stack holds only kernel frames and ours, none of which has a destructor.
            unsafe { fiber.force_reset() };
            SPARE_STACKS.lock().push(fiber.into_stack());
        }
    }
}

extern "C" fn pause(reason: u32) {
    let yielder = YIELDER.get();
    // SAFETY: only code on a fiber calls this, and a fiber's yielder lives as long as it does.
    unsafe { (*yielder).suspend(reason) };
    YIELDER.set(yielder);
}

static EARLIER_HANDLERS: OnceLock<[libc::sigaction; SIGNALS.len()]> = OnceLock::new();

fn catch_signals() {
    // SAFETY: zero is a valid `sigaction`, and the handler is never unloaded.
    let install = |signal| unsafe {
        let [mut ours, mut earlier]: [libc::sigaction; 2] = mem::zeroed();
        ours.sa_sigaction = on_signal as extern "C" fn(c_int) as usize;
        // The handler may never return, so it must not block its signal.
        ours.sa_flags = libc::SA_NODEFER | libc::SA_ONSTACK;
        libc::sigaction(signal, &ours, &mut earlier);
        earlier
    };
    EARLIER_HANDLERS.get_or_init(|| SIGNALS.map(install));
}

extern "C" fn on_signal(signal: c_int) {
    if !YIELDER.get().is_null() {
        pause(if matches!(signal, libc::SIGSEGV | libc::SIGBUS) { BAD_ACCESS } else { TRAPPED });
    }
    // Not a kernel's fault. On return the instruction runs again, and the earlier handler gets it.
    for (&signal, earlier) in SIGNALS.iter().zip(EARLIER_HANDLERS.get().into_iter().flatten()) {
        // SAFETY: this is what `sigaction` itself returned.
        unsafe { libc::sigaction(signal, earlier, ptr::null_mut()) };
    }
}
