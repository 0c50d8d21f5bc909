//! Running what a device cannot replay by itself, from one of the runtime's threads.
//!
//! The submission is then a callback, which holds its stream and its buffers. It gives plans and single
//! steps to a spare stream, reads conditions back, and returns when that stream is done.

use std::ops::Range;

use super::Program;
use super::host_step::Endings;
use crate::backend::{Command, Place, Plan, Planner, Step};
use crate::memory::view::Span;
use crate::{Args, Element, Result, Stream, View};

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
    pub(super) fn drive(&self, table: &[u64], endings: &Endings) -> Result<()> {
        let outcome = self.scratch.executor().blocking(|stream| {
            let driver = Driver { program: self, stream, table };
            self.stages.iter().try_for_each(|stage| {
                driver.run(&self.steps, std::slice::from_ref(stage))?;
                if endings.any_before(stage.steps.end) {
                    stream.synchronize()?;
                    endings.end_before(stage.steps.end, &Ok(()));
                }
                Ok(())
            })
        });
        endings.end_before(usize::MAX, &outcome);
        outcome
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
            Step::Host(step) => {
                // A feed must not give up an item to a submission that has already failed.
                self.stream.synchronize()?;
                step.work.call(self.stream, step.places.iter().map(|it| it.resolve(self.table)))
            }
        }
    }

    fn read<T: Element>(&self, place: &Place) -> Result<T> {
        let mut value = [T::zeroed()];
        let view = View::from_span(Span::untracked(place.resolve(self.table)));
        self.stream.download_into(view, &mut value).map(|()| value[0])
    }
}
