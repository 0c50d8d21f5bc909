//! A range of memory with its usage record, and what happens when its buffer drops.

use std::mem::ManuallyDrop;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::Executor;
use crate::backend::{Device, MemoryKind, Owner};
use crate::check::guard::Guard;
use crate::track::usage::Usage;

/// A pooled block keeps its record between owners, which is what orders reuse after earlier work.
pub(crate) struct Block {
    pub usage: Usage,
    pub source: Source,
}

pub(crate) enum Source {
    Pool(DeviceMemory),
    /// Memory that someone else allocated, or none at all.
    Foreign {
        owner: Option<Owner>,
    },
    /// Part of a buffer that was split.
    Part(Arc<Whole>),
}

/// The lock keeps parts that drop at once from taking over each other's fresh slots.
pub(crate) type Whole = Mutex<Allocation>;

/// Memory from the back end, which is freed on drop.
pub(crate) struct DeviceMemory {
    pub device: Arc<dyn Device>,
    pub kind: MemoryKind,
    pub address: usize,
    pub bytes: usize,
}

impl Drop for DeviceMemory {
    fn drop(&mut self) {
        // SAFETY: these came from `allocate`, and blocks are dropped only once their uses are over.
        unsafe { self.device.free(self.kind, self.address, self.bytes) }
    }
}

/// A block in the user's hands.
pub(crate) struct Allocation {
    block: ManuallyDrop<Box<Block>>,
    pub executor: Executor,
}

impl Allocation {
    pub fn new(executor: &Executor, block: Box<Block>) -> Self {
        Self { block: ManuallyDrop::new(block), executor: executor.clone() }
    }

    /// `owner` is the ID of the executor, or of one of its recordings.
    pub fn with_source(owner: u64, executor: &Executor, source: Source) -> Self {
        Self::new(executor, Box::new(Block { usage: Usage::new(owner), source }))
    }

    #[inline]
    pub fn usage(&self) -> &Usage {
        &self.block.usage
    }

    pub fn set_guard(&mut self, guard: Option<Arc<Guard>>) {
        self.block.usage.guard = guard;
    }

    /// The block, without what dropping would do to it.
    pub fn into_block(self) -> Box<Block> {
        let mut this = ManuallyDrop::new(self);
        // SAFETY: each field is moved out once, and `this` is never dropped.
        let (block, _executor) =
            unsafe { (ManuallyDrop::take(&mut this.block), std::ptr::read(&this.executor)) };
        block
    }

    /// Makes this a part of the memory that it holds, and returns another part with the same history.
    pub fn share(&mut self) -> Self {
        let (owner, executor) = (self.usage().executor, self.executor.clone());
        let part_of = |whole: Arc<Whole>, history: &Usage| {
            let mut part = Self::with_source(owner, &executor, Source::Part(whole));
            part.usage().inherit(history);
            part.set_guard(history.guard.clone());
            part
        };
        // Parts of parts point at the same whole, so carving an arena builds no chain.
        if let Source::Part(whole) = &self.block.source {
            return part_of(whole.clone(), self.usage());
        }
        let nothing = Self::with_source(owner, &executor, Source::Foreign { owner: None });
        let whole = Arc::new(Mutex::new(std::mem::replace(self, nothing)));
        let [first, second] = [(); 2].map(|()| part_of(whole.clone(), whole.lock().usage()));
        *self = first;
        second
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        // SAFETY: the field is not used again.
        let mut block = unsafe { ManuallyDrop::take(&mut self.block) };
        block.usage.guard = None;
        block.usage.forget_writes();
        match &block.source {
            &Source::Pool(DeviceMemory { kind, .. }) => {
                self.executor.pool(kind).give_back(block);
                self.executor.trace_memory(kind);
            }
            // Nothing is kept alive, and whatever is retired makes later allocations poll its stream.
            Source::Foreign { owner: None } => {}
            Source::Foreign { .. } => {
                self.executor.0.reclaimer.retire(block.usage.pending(), block)
            }
            Source::Part(whole) => whole.lock().usage().inherit(&block.usage),
        }
    }
}
