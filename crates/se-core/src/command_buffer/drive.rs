//! Running what a device cannot replay by itself, from one of the runtime's threads.
//!
//! The submission is then a callback, which holds its stream and its buffers. It gives plans and single
//! steps to a spare stream, reads conditions back, and returns when that stream is done.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use super::Program;
use crate::backend::{Command, Place, Plan, Planner, Step};
use crate::callback::{Running, guarded, work_failed};
use crate::memory::view::Span;
use crate::track::usage::Access;
use crate::{Args, Buffer, Element, Result, Stream, View, ViewMut};

type HostWork =
    dyn Fn(&Stream, &[View<'_, u8>], &mut [ViewMut<'_, u8>]) -> anyhow::Result<()> + Send + Sync;

/// See [`Recorder::host_step`](crate::Recorder::host_step).
#[derive(Clone)]
pub struct HostStep {
    /// Those that it reads, then those that it writes.
    pub(crate) places: Vec<Place>,
    pub(super) work: Arc<HostWork>,
}

impl fmt::Debug for HostStep {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("HostStep").field(&self.places).finish()
    }
}

/// Some steps of a body and their plan, or one step that has none.
pub(super) struct Stage {
    steps: Range<usize>,
    pub plan: Option<Box<dyn Plan>>,
    /// The stages of each body of a step with no plan.
    bodies: Vec<Vec<Stage>>,
}

impl Stage {
    /// Plans as much of `steps` as `planner` can.
    pub fn of(steps: &[Step], planner: Option<&dyn Planner>) -> Result<Vec<Self>> {
        let mut stages = Vec::new();
        let mut start = 0;
        while let Some(step) = steps.get(start) {
            let planned = steps[start..].iter().take_while(|step| can_plan(planner, step)).count();
            let range = start..start + planned.max(1);
            start = range.end;
            stages.push(match planner.filter(|_| planned > 0) {
                Some(planner) => {
                    let plan = Some(planner.plan(&steps[range.clone()])?);
                    Self { steps: range, plan, bodies: Vec::new() }
                }
                None => {
                    let bodies = step.bodies().iter().map(|body| Self::of(body, planner));
                    Self { steps: range, plan: None, bodies: bodies.collect::<Result<_>>()? }
                }
            });
        }
        Ok(stages)
    }
}

fn can_plan(planner: Option<&dyn Planner>, step: &Step) -> bool {
    let mut needs_host = false;
    step.walk(0, &mut |step, _| needs_host |= matches!(step, Step::Host(_)));
    !needs_host && planner.is_some_and(|planner| planner.can_plan(step))
}

impl Program {
    /// Runs a submission to its end. Its memory is valid, and nothing else uses it, until this returns.
    pub(super) fn drive(&self, table: &[u64]) -> Result<()> {
        let run = |stream: &Stream| {
            Driver { program: self, stream, table }.run(&self.steps, &self.stages)
        };
        self.scratch.executor().blocking(run)
    }
}

struct Driver<'a> {
    program: &'a Program,
    stream: &'a Stream,
    table: &'a [u64],
}

impl Driver<'_> {
    fn run(&self, steps: &[Step], stages: &[Stage]) -> Result<()> {
        stages.iter().try_for_each(|stage| match &stage.plan {
            Some(plan) => self.stream.enqueue([], Command::Replay(&**plan, self.table)).map(drop),
            None => self.step(&steps[stage.steps.start], &stage.bodies),
        })
    }

    fn step(&self, step: &Step, bodies: &[Vec<Stage>]) -> Result<()> {
        match step {
            Step::Launch(launch) => {
                let mut args = Args::new();
                for arg in launch.given() {
                    args.push(arg.resolve(self.table));
                }
                let kernel = &self.program.kernels[launch.kernel];
                // SAFETY: whoever recorded the launch vouched for it, with any valid bindings.
                unsafe { self.stream.pack_and_launch(kernel, &launch.dims, args.as_slice()) }
            }
            Step::Copy { .. } | Step::Fill { .. } => {
                let enqueue = |command: Command<'_>| self.stream.enqueue([], command).map(drop);
                step.with_command(self.table, enqueue).unwrap_or(Ok(()))
            }
            Step::While { condition, body } => {
                while self.read::<u8>(condition)? != 0 {
                    self.run(body, &bodies[0])?;
                }
                Ok(())
            }
            Step::Case { index, branches } => {
                let taken = (self.read::<u32>(index)? as usize).min(branches.len() - 1);
                self.run(&branches[taken], &bodies[taken])
            }
            Step::Host(step) => self.call(step),
        }
    }

    fn read<T: Element>(&self, place: &Place) -> Result<T> {
        let mut value = [T::zeroed()];
        let view = View::from_span(Span::untracked(place.resolve(self.table)));
        self.stream.download_into(view, &mut value).map(|()| value[0])
    }

    fn call(&self, step: &HostStep) -> Result<()> {
        // A feed must not give up an item to a submission that has already failed.
        self.stream.synchronize()?;
        // Tracked anew, since the closure can hand its views to any stream.
        let lend = |place: &Place| {
            // SAFETY: the submission holds the range until the uses of this are over, below.
            unsafe {
                Buffer::<u8>::foreign(self.stream.executor(), place.resolve(self.table), None)
            }
        };
        let mut lent: Vec<_> = step.places.iter().map(lend).collect();
        let (reads, writes) =
            lent.split_at_mut(step.places.partition_point(|place| !place.access.writes()));
        let reads: Vec<_> = reads.iter().map(Buffer::view).collect();
        let mut writes: Vec<_> = writes.iter_mut().map(Buffer::view_mut).collect();
        let outcome = guarded(|| (step.work)(self.stream, &reads, &mut writes));

        let mut outcome = outcome.map_err(|error| work_failed("host step failed", error));
        let own = self.stream.timeline().id;
        for buffer in &lent {
            for stamp in buffer.usage().pending().iter().filter(|stamp| stamp.timeline().id != own)
            {
                // What is behind the submission is skipped when that fails, so it needs no wait.
                let may_follow = Running::on_this_thread().check_may_follow(stamp);
                outcome = outcome.and(may_follow.and_then(|()| stamp.finish()));
            }
            let span = buffer.view().span;
            outcome = outcome.and_then(|()| span.wait_for_other_streams(own, Access::Read));
        }
        outcome
    }
}
