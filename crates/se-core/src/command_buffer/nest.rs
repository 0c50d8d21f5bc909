//! Copying one command buffer's steps into another's recording.

use std::collections::HashMap;
use std::sync::Arc;

use super::host_step::HostStep;
use super::recording::{Recording, State};
use super::slot::{SCRATCH, UNTRACKED};
use crate::backend::{LaunchStep, Operand, Place, Step};
use crate::track::usage::Access;
use crate::{Binding, CommandBuffer, Kernel, Result};

/// Rewrites steps in terms of the outer recording.
struct Translation<'a> {
    outer: &'a mut State,
    kernels: &'a [Kernel],
    /// Where each inner slot starts. Those of scalars stay untracked.
    starts: Vec<Place>,
    /// What each inner scalar is, by its cell.
    scalars: HashMap<usize, Operand>,
}

impl CommandBuffer {
    /// The bindings have been checked.
    pub(super) fn nest(&self, recording: &Arc<Recording>, bindings: &[Binding<'_>]) -> Result<()> {
        let program = &self.program;
        // Declared before the lock, which its drop takes.
        let scratch =
            recording.scratch::<u8>(self.scratch_bytes(), self.slots[SCRATCH].alignment)?;
        let mut outer = recording.state.lock();
        outer.check_depth(program.depth)?;

        let start_of = |state: &State, slot: usize| Place {
            cell: state.slots[slot].cell,
            offset: 0,
            bytes: 0,
            slot,
            access: Access::Read,
            alignment: 1,
        };
        let (mut starts, mut scalars) =
            (vec![start_of(&outer, UNTRACKED); self.slots.len()], HashMap::new());
        starts[SCRATCH] = outer.place(scratch.view().span, Access::Write, 1)?;
        for binding in bindings {
            let slot = &self.slots[binding.slot];
            match binding.value.span() {
                Some((span, _)) => starts[binding.slot] = outer.place(span, slot.access, 1)?,
                None => _ = scalars.insert(slot.cell, outer.operand(&binding.value, 1)?),
            }
        }
        for &index in &self.preset {
            if let (UNTRACKED, Some(buffer)) = (starts[index].slot, &self.slots[index].default) {
                let slot = outer.constant(buffer)?;
                starts[index] = start_of(&outer, slot);
            }
        }

        outer.reserve(program.count)?;
        let mut translation =
            Translation { outer: &mut outer, kernels: &program.kernels, starts, scalars };
        let steps = translation.steps(&program.steps);
        outer.steps.extend(steps);
        Ok(())
    }
}

impl Translation<'_> {
    fn place(&self, inner: &Place) -> Place {
        let Place { cell, offset, slot, .. } = self.starts[inner.slot];
        Place { cell, offset: offset + inner.offset, slot, ..*inner }
    }

    fn operands(&self, inner: &[Operand]) -> Box<[Operand]> {
        let operand = |inner: &Operand| match inner {
            Operand::Memory(place) => Operand::Memory(self.place(place)),
            Operand::Scalar { cell, .. } => self.scalars[cell].clone(),
            Operand::Constant(_) => inner.clone(),
        };
        inner.iter().map(operand).collect()
    }

    fn launch(&mut self, inner: &LaunchStep) -> LaunchStep {
        let (mut args, mut unpacked) = (self.operands(inner.given()), None);
        if inner.unpacked.is_some() {
            let packed = inner.args.iter().map(|like| self.outer.packed_operand(like)).collect();
            unpacked = Some(std::mem::replace(&mut args, packed));
        }
        let kernel = self.outer.kernel(&self.kernels[inner.kernel]);
        LaunchStep { args, unpacked, kernel, code: inner.code.clone(), ..*inner }
    }

    fn steps(&mut self, inner: &[Step]) -> Vec<Step> {
        let step = |inner: &Step| match *inner {
            Step::Launch(ref launch) => Step::Launch(self.launch(launch)),
            Step::Copy { ref src, ref dst, shape } => {
                Step::Copy { src: self.place(src), dst: self.place(dst), shape }
            }
            Step::Fill { ref dst, shape } => Step::Fill { dst: self.place(dst), shape },
            Step::While { ref condition, ref body } => {
                Step::While { condition: self.place(condition), body: self.steps(body) }
            }
            Step::Case { ref index, ref branches } => Step::Case {
                index: self.place(index),
                branches: branches.iter().map(|branch| self.steps(branch)).collect(),
            },
            Step::Host(HostStep { ref places, ref work }) => Step::Host(HostStep {
                places: places.iter().map(|place| self.place(place)).collect(),
                work: work.clone(),
            }),
        };
        inner.iter().map(step).collect()
    }
}
