//! Submitting a command buffer.

use std::cell::Cell;
use std::sync::Arc;

use super::binding::Census;
use super::drive::Pace;
use super::host_step::Endings;
use super::slot::SCRATCH;
use crate::backend::{Callback, Command, LaunchStep, Operand};
use crate::check::guard::Guard;
use crate::sink::Target;
use crate::stream::enqueue::{Channel, Uses};
use crate::track::usage::{Access, Usage};
use crate::{Args, Argument, ArgumentValue, Binding, CommandBuffer, Result, Sink, ensure};

/// What keeps a warm submission from allocating.
#[derive(Default)]
struct Workspace {
    census: Census,
    table: Vec<u64>,
}

thread_local!(static WORKSPACE: Cell<Option<Box<Workspace>>> = const { Cell::new(None) });

impl Sink {
    /// Runs a command buffer with these bindings, tracked like one launch. On a recorder, it nests a
    /// copy of the commands, which gets scratch memory of its own.
    ///
    /// `bindings` is an array, a `Vec` or a mutable slice, with one entry for each slot that has not
    /// been [bound for good](CommandBuffer::bind).
    #[inline]
    pub fn submit<'a>(
        &self,
        commands: &CommandBuffer,
        mut bindings: impl AsMut<[Binding<'a>]>,
    ) -> Result<()> {
        self.submit_slice(commands, bindings.as_mut())
    }

    fn submit_slice(&self, commands: &CommandBuffer, bindings: &mut [Binding<'_>]) -> Result<()> {
        let mut workspace = WORKSPACE.try_with(Cell::take).ok().flatten().unwrap_or_default();
        commands.check_bindings(self, bindings, &mut workspace.census)?;
        let result = match &self.target {
            Target::Stream(channel) => commands.enqueue(channel, bindings, &mut workspace),
            Target::Recording(recording) => commands.nest(recording, bindings),
        };
        let _ = WORKSPACE.try_with(|spare| spare.set(Some(workspace)));
        result
    }
}

/// All that a submission uses.
struct Bound<'a> {
    commands: &'a CommandBuffer,
    bindings: &'a [Binding<'a>],
    is_bound: &'a [bool],
}

impl<'a> Uses<'a> for Bound<'a> {
    #[inline(always)]
    fn each(&self, mut visit: impl FnMut(&'a Usage, Access)) {
        let CommandBuffer { slots, preset, program, .. } = self.commands;
        for binding in self.bindings {
            if let Some((usage, access)) = binding.used(&slots[binding.slot]) {
                visit(usage, access);
            }
        }
        for &slot in preset.iter().filter(|&&slot| !self.is_bound[slot]) {
            if let Some(usage) = slots[slot].default.as_ref().and_then(|it| it.span().usage) {
                visit(usage, slots[slot].access);
            }
        }
        visit(program.scratch.usage(), Access::Overwrite);
    }
}

/// Writes an argument to the table.
#[inline]
fn store(table: &mut [u64], cell: usize, value: &Argument<'_>) {
    match value.value() {
        ArgumentValue::Memory(range) => table[cell] = range.start as u64,
        ArgumentValue::Scalar(bytes) => {
            bytemuck::cast_slice_mut(&mut table[cell..])[..bytes.len()].copy_from_slice(bytes);
        }
    }
}

impl CommandBuffer {
    /// The bindings have been checked.
    fn enqueue(
        &self,
        channel: &Channel,
        bindings: &[Binding<'_>],
        workspace: &mut Workspace,
    ) -> Result<()> {
        let (Workspace { census, table }, program) = (workspace, &self.program);
        table.clone_from(&self.table);
        for binding in bindings {
            store(table, self.slots[binding.slot].cell, &binding.value);
        }
        program.packed.iter().try_for_each(|launch| self.pack(launch, table))?;

        // Room comes first, because a callback ahead in the queue may need the turn.
        channel.wait_for_room()?;
        let is_observed = channel.probe.is_on();
        let endings;
        let command = match &program.stages[..] {
            [] => return Ok(()),
            [only] if !is_observed && let Some(plan) = &only.plan => {
                Command::Replay(&**plan, table)
            }
            _ => {
                let feeds = program.feeds.iter().map(|(step, work)| (*step, &**work));
                endings = Endings::announce(&channel.timeline, feeds);
                self.driven(channel, bindings, table, endings.clone())
            }
        };
        let uses = Bound { commands: self, bindings, is_bound: &census.is_bound };
        let _turn = self.turn.lock();
        if is_observed {
            return channel.enqueue_named_now(uses, command, "command buffer").map(drop);
        }
        channel.enqueue_now(uses, command).map(drop)
    }

    /// A submission as a callback.
    fn driven(
        &self,
        channel: &Channel,
        bindings: &[Binding<'_>],
        table: &[u64],
        endings: Arc<Endings>,
    ) -> Command<'static> {
        let pace = if channel.probe.is_checked() {
            Pace::Checked(self.guards(bindings))
        } else if channel.probe.is_traced() {
            Pace::Traced
        } else {
            Pace::Planned
        };
        let (program, table, track) = (self.program.clone(), table.to_vec(), channel.stand_in());
        let drive = move || program.drive(&table, &endings, &pace, track.clone());
        Command::Callback(Callback::of_runtime(channel.timeline.clone(), drive))
    }

    /// What lies around the memory of each slot.
    fn guards(&self, bindings: &[Binding<'_>]) -> Vec<Option<Arc<Guard>>> {
        let preset = self.slots.iter().map(|slot| slot.default.as_ref()?.span().guard());
        let mut guards: Vec<_> = preset.collect();
        for binding in bindings {
            guards[binding.slot] = binding.value.span().and_then(|(span, _)| span.guard());
        }
        let start = self.table[SCRATCH] as usize;
        guards[SCRATCH] = Some(Arc::new(Guard::without_zones(start..start + self.scratch_bytes())));
        guards
    }

    /// Fills the cells of a launch's packed arguments.
    fn pack(&self, launch: &LaunchStep, table: &mut [u64]) -> Result<()> {
        let kernel = &self.program.kernels[launch.kernel];
        // The arguments borrow cells that come before those of this launch.
        let first = launch.args.first().map_or(table.len(), |arg| arg.cells().start);
        let (bound, own) = table.split_at_mut(first);
        let (mut given, mut packed) = (Args::new(), Args::new());
        for arg in launch.given() {
            given.push(arg.resolve(bound));
        }
        kernel.pack(given.as_slice(), &mut packed)?;
        let fits = |(arg, recorded): (&Argument<'_>, &Operand)| match (arg.value(), recorded) {
            (ArgumentValue::Memory(range), Operand::Memory(place)) => range.bytes == place.bytes,
            (ArgumentValue::Scalar(value), Operand::Scalar { bytes, .. }) => value.len() == *bytes,
            _ => false,
        };
        let pairs = packed.as_slice().iter().zip(&launch.args);
        ensure!(
            packed.len() == launch.args.len() && pairs.clone().all(fits),
            InvalidArgument,
            "kernel `{}` packed its arguments into other sizes than when it was recorded",
            kernel.name()
        );
        pairs.for_each(|(arg, recorded)| store(own, recorded.cells().start - first, arg));
        Ok(())
    }
}
