//! An executor's compute threads, as a running library call uses them.

use std::any::Any;
use std::marker::PhantomData;
use std::ops::Range;
use std::sync::Arc;

use se_core::{Executor, Result, error};

use crate::device::Cpu;
use crate::fork::{self, FORK_NS};
use crate::scheduler::Scheduler;

/// Those of an executor, or only the calling one.
pub struct Threads(Option<Arc<Scheduler>>);

impl Threads {
    /// For work that is already one thread's part.
    pub const ALONE: &Self = &Self(None);

    pub fn of(executor: &Executor) -> Result<Arc<Self>> {
        let cpu = (executor.device() as &dyn Any).downcast_ref::<Cpu>();
        let cpu = cpu.ok_or_else(|| error!(Unsupported, "{executor} is not se-host's"))?;
        Ok(Arc::new(Self(Some(cpu.scheduler.clone()))))
    }

    /// How many can be kept busy by work that takes one `total_ns`.
    #[inline]
    pub fn worth(&self, total_ns: f32) -> usize {
        let threads = self.0.as_ref().map_or(1, |scheduler| scheduler.threads);
        threads.min((total_ns / (FORK_NS / 2.0)) as usize).max(1)
    }

    /// Calls `body` on ranges that cover `items`, which take one thread about `total_ns`.
    #[inline]
    pub fn for_each(
        &self,
        items: usize,
        total_ns: f32,
        body: impl Fn(Range<usize>) -> Result<()> + Sync,
    ) -> Result<()> {
        let body: &(dyn Fn(_) -> _ + Sync) = &body;
        match &self.0 {
            Some(scheduler) if items > 1 && self.worth(total_ns) > 1 => {
                fork::for_each_unwinding(scheduler, items, total_ns, body)
            }
            _ => body(0..items),
        }
    }

    /// Calls `body` on parts of `output`, each with the range of its rows. The last row may be short.
    #[inline]
    pub fn for_rows<T: Send>(
        &self,
        output: &mut [T],
        row_len: usize,
        total_ns: f32,
        body: impl Fn(Range<usize>, &mut [T]) -> Result<()> + Sync,
    ) -> Result<()> {
        let (len, output) = (output.len(), Shared::new(output));
        self.for_each(len.div_ceil(row_len), total_ns, |rows| {
            let part = rows.start * row_len..len.min(rows.end * row_len);
            // SAFETY: each row is in one call's range.
            body(rows, unsafe { output.part(part) })
        })
    }
}

/// A slice of which several threads write parts.
pub struct Shared<'a, T>(*mut [T], PhantomData<&'a mut [T]>);

// SAFETY: `part` gives each element to one thread at a time.
unsafe impl<T: Send> Sync for Shared<'_, T> {}

impl<'a, T> Shared<'a, T> {
    pub fn new(slice: &'a mut [T]) -> Self {
        Self(slice, PhantomData)
    }

    pub fn pointer(&self) -> *mut T {
        self.0.cast()
    }

    /// # Safety
    ///
    /// Nothing else uses `range` while the result lives.
    #[inline(always)]
    #[allow(clippy::mut_from_ref, reason = "the caller keeps parts apart")]
    pub unsafe fn part(&self, range: Range<usize>) -> &mut [T] {
        assert!(range.start <= range.end && range.end <= self.0.len());
        // SAFETY: the range is within the slice, and the caller's alone.
        unsafe { std::slice::from_raw_parts_mut(self.pointer().add(range.start), range.len()) }
    }
}

/// The `index`th of `parts` nearly equal ranges that cover `len`, cut at multiples of `unit`.
pub fn share(len: usize, unit: usize, parts: usize, index: usize) -> Range<usize> {
    let units = len.div_ceil(unit);
    let bound = |index: usize| len.min((units / parts * index + index.min(units % parts)) * unit);
    bound(index)..bound(index + 1)
}

/// Consecutive ranges of at most `step` that cover `range`.
#[inline(always)]
pub fn steps(range: Range<usize>, step: usize) -> impl Iterator<Item = Range<usize>> {
    range.clone().step_by(step).map(move |start| start..range.end.min(start + step))
}
