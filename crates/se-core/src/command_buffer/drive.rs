//! Running what a device cannot replay by itself, from one of the runtime's threads.
//!
//! The submission is then a callback, which holds its stream and its buffers. It gives plans and single
//! steps to a spare stream, reads conditions back, and returns when that stream is done. A submission
//! that is traced or checked runs this way too, with no plans.

use std::ops::Range;
use std::sync::Arc;

use super::Program;
use super::host_step::Endings;
use super::slot::UNTRACKED;
use crate::backend::{Command, LaunchStep, Operand, Place, Plan, Planner, Step};
use crate::check::guard::Guard;
use crate::check::{self, Given};
use crate::memory::view::Span;
use crate::trace::Track;
use crate::{Element, Result, Stream, View};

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

/// How a submission is driven.
pub(super) enum Pace {
    Planned,
    /// Step by step.
    Traced,
    /// Step by step, with a guard for each slot that has one.
    Checked(Vec<Option<Arc<Guard>>>),
}

impl Program {
    /// Runs a submission to its end. Its memory is valid, and nothing else uses it, until this returns.
    pub(super) fn drive(
        &self,
        table: &[u64],
        endings: &Endings,
        pace: &Pace,
        track: Track,
    ) -> Result<()> {
        let outcome = self.scratch.executor().blocking_as(track, |stream| {
            let single_steps = || self.single_steps.get_or_init(|| Stage::of(&self.steps, None));
            let stages = match pace {
                Pace::Planned => &self.stages,
                _ => single_steps().as_ref().map_err(Clone::clone)?,
            };
            let driver = Driver { program: self, stream, table, pace };
            stages.iter().try_for_each(|stage| {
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
    pace: &'a Pace,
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
                let enqueue = |command: Command<'_>| self.launch(launch, command);
                step.with_command(self.table, enqueue).unwrap_or(Ok(()))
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

    fn launch(&self, launch: &LaunchStep, command: Command<'_>) -> Result<()> {
        let name = self.program.kernels[launch.kernel].name();
        let Pace::Checked(guards) = self.pace else {
            return self.stream.channel().enqueue_named([], command, name).map(drop);
        };
        let given = launch.given().iter().enumerate().filter_map(|(position, arg)| {
            let Operand::Memory(place) = arg else { return None };
            let access = (place.slot != UNTRACKED).then_some(place.access);
            Some(Given::new(
                position,
                place.resolve(self.table),
                access,
                guards[place.slot].clone(),
            ))
        });
        check::run(self.stream, name, command, &given.collect::<Vec<_>>())
    }

    fn read<T: Element>(&self, place: &Place) -> Result<T> {
        let mut value = [T::zeroed()];
        let view = View::from_span(Span::untracked(place.resolve(self.table)));
        self.stream.download_into(view, &mut value).map(|()| value[0])
    }
}
