//! Command buffers: commands that are checked once, and replayed with other buffers and scalars.

pub(crate) mod binding;
pub(crate) mod dependencies;
mod drive;
pub(crate) mod host_step;
mod nest;
pub(crate) mod recorder;
pub(crate) mod recording;
mod scratch;
pub(crate) mod slot;
mod submit;

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use self::drive::Stage;
use self::host_step::HostWork;
use self::recording::State;
use self::slot::{SCRATCH, Slot, UNTRACKED};
use crate::backend::{LaunchStep, Place, Step};
use crate::track::usage::Access;
use crate::{Binding, Buffer, Element, Executor, Kernel, Result, SlotKey, ensure};

/// Recorded commands, to [submit](crate::Sink::submit) any number of times. See
/// [`Recorder`](crate::Recorder).
///
/// It owns its kernels, constants and scratch memory. Its submissions run one after another, whatever
/// streams they are on. Dropping it never waits.
///
/// ```
/// use se_core::Binding;
///
/// # let executor = se_platform::best()?.executor(0)?;
/// # let stream = executor.stream()?;
/// let recorder = executor.recorder();
/// let (table, mut row) = (recorder.slot::<u32>("table", 4)?, recorder.slot("row", 2)?);
/// recorder.copy(table.slice(2..)?, &mut row)?;
/// let mut last_row = recorder.finish()?;
/// last_row.bind("table", stream.upload(&[1u32, 2, 3, 4])?)?;
///
/// let mut row = stream.zeros::<u32>(2)?;
/// stream.submit(&last_row, [Binding::write("row", &mut row)])?;
/// assert_eq!(stream.download(&row)?, [3, 4]);
/// # Ok::<(), se_core::Error>(())
/// ```
pub struct CommandBuffer {
    program: Arc<Program>,
    slots: Vec<Slot>,
    /// The slots that submissions can bind, in order and by name.
    declared: Vec<usize>,
    names: HashMap<Arc<str>, usize>,
    /// The slots that have a default.
    preset: Vec<usize>,
    /// A submission's table before its bindings.
    table: Vec<u64>,
    /// Stands in for a mutable borrow of the scratch memory while a submission is enqueued.
    turn: Mutex<()>,
}

/// What a submission that the core drives needs.
struct Program {
    steps: Vec<Step>,
    stages: Vec<Stage>,
    /// Stages with no plan, for submissions that are traced or checked.
    single_steps: OnceLock<Result<Vec<Stage>>>,
    kernels: Vec<Kernel>,
    /// The launches whose kernels pack their arguments.
    packed: Vec<LaunchStep>,
    /// The feed steps, each with the number of the outermost step that holds it.
    feeds: Vec<(usize, Arc<HostWork>)>,
    /// Steps at every depth, and how deep they go.
    count: usize,
    depth: usize,
    /// Every submission overwrites it, even if it is empty, which is what puts them in order.
    scratch: Buffer<u8>,
}

impl CommandBuffer {
    fn new(executor: &Executor, state: State) -> Result<Self> {
        let State { steps, count, mut slots, declared, names, cells, scratch, kernels, .. } = state;
        let (mut packed, mut feeds, mut deepest) = (Vec::new(), Vec::new(), 0);
        for (outermost, step) in steps.iter().enumerate() {
            step.walk(0, &mut |step, depth| {
                step.places()
                    .iter()
                    .for_each(|place| note_use(&mut slots[place.slot], place, depth));
                deepest = deepest.max(depth + usize::from(!step.bodies().is_empty()));
                match step {
                    Step::Launch(launch) if launch.unpacked.is_some() => {
                        packed.push(launch.clone())
                    }
                    Step::Host(step) if step.work.announce.is_some() => {
                        feeds.push((outermost, step.work.clone()));
                    }
                    _ => {}
                }
            });
        }

        slots[SCRATCH].bytes = scratch.bytes;
        let alignment = slots[SCRATCH].alignment;
        let padding = alignment.saturating_sub(executor.description().alignment);
        // Zeroed, so that no mistake in a recording shows another buffer's bytes. That is waited for,
        // since a submission overwrites it and so would not learn of a failure.
        let scratch = executor.zeros::<u8>(scratch.bytes + padding);
        let scratch = scratch.map_err(|error| error.context("the scratch memory"))?;
        let mut table = vec![0; cells];
        table[SCRATCH] = scratch.address().start.next_multiple_of(alignment) as u64;
        let mut preset = Vec::new();
        for (index, slot) in slots.iter().enumerate() {
            let Some(address) = slot.default.as_ref().map(|buffer| buffer.span().address) else {
                continue;
            };
            slot.check_alignment(address)?;
            table[slot.cell] = address as u64;
            preset.push(index);
        }
        debug_assert_eq!(table[UNTRACKED], 0);

        let stages = Stage::of(&steps, executor.device().planner())?;
        let program = Arc::new(Program {
            steps,
            stages,
            single_steps: OnceLock::new(),
            kernels,
            packed,
            feeds,
            count,
            depth: deepest,
            scratch,
        });
        Ok(Self { program, slots, declared, names, preset, table, turn: Mutex::new(()) })
    }

    /// The executor that it belongs to.
    #[inline]
    pub fn executor(&self) -> &Executor {
        self.program.scratch.executor()
    }

    /// The names of its slots, in the order that they were declared.
    pub fn slots(&self) -> impl ExactSizeIterator<Item = &str> {
        self.declared.iter().map(|&slot| &*self.slots[slot].name)
    }

    /// The size of its scratch memory.
    pub fn scratch_bytes(&self) -> usize {
        self.slots[SCRATCH].bytes
    }

    /// Binds a slot that is only read, such as a model's weights, for every later submission that does
    /// not bind it itself. Pass an `Arc` to share the buffer with others.
    pub fn bind<'a, T: Element>(
        &mut self,
        slot: impl Into<SlotKey<'a>>,
        buffer: impl Into<Arc<Buffer<T>>>,
    ) -> Result<()> {
        let (key, buffer) = (slot.into(), buffer.into());
        let index = self.find(key, 0)?;
        let slot = &self.slots[index];
        ensure!(
            !slot.access.writes(),
            InvalidArgument,
            "slot `{}` is written, so each submission must bind it",
            slot.name
        );
        Binding::read(key, &*buffer).check(slot, self.executor(), self.executor().0.id)?;
        self.table[slot.cell] = buffer.view().span.address as u64;
        if self.slots[index].default.replace(buffer).is_none() {
            self.preset.push(index);
        }
        Ok(())
    }
}

/// Adds a use, at this depth of loops and branches, to what the steps before it do to `slot`.
fn note_use(slot: &mut Slot, place: &Place, depth: usize) {
    if place.bytes == 0 {
        return;
    }
    slot.alignment = slot.alignment.max(place.alignment);
    let replaces = place.access == Access::Overwrite && place.bytes == slot.bytes && depth == 0;
    slot.access = match slot.access {
        Access::Keep if replaces => Access::Overwrite,
        Access::Keep | Access::Read if place.access.writes() => Access::Write,
        Access::Keep => Access::Read,
        written => written,
    };
}

impl Drop for Program {
    fn drop(&mut self) {
        let codes: Vec<_> = self.kernels.iter().map(|kernel| kernel.code().clone()).collect();
        let needed = Box::new((std::mem::take(&mut self.stages), codes));
        self.scratch.executor().0.reclaimer.retire(self.scratch.usage().pending(), needed);
    }
}

impl fmt::Debug for CommandBuffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let slots: Vec<_> = self.slots().collect();
        write!(
            f,
            "CommandBuffer({} commands on {}, {slots:?})",
            self.program.count,
            self.executor()
        )
    }
}
