//! Command buffers that all threads share, and their models.

use se_core::{Binding, Buffer, CommandBuffer, Result, Sink, View, ViewMut};

use crate::rig::{Rig, advanced};
use crate::topics::control_flow::count_down;

/// `x + salt` is made in scratch memory, which submissions would spoil if they overlapped, and is
/// then blended into `y`.
pub struct Program {
    commands: CommandBuffer,
    kind: usize,
}

impl Program {
    /// The length of both slots.
    pub const LEN: usize = 8;
    /// Straight, in a loop, in a branch, after a host step, and as a loop in another command buffer.
    pub const KINDS: usize = 5;

    pub fn record(rig: &Rig, kind: usize) -> Result<Self> {
        let recorder = rig.executor.recorder();
        let (x, mut y) = (recorder.slot("x", Self::LEN)?, recorder.slot("y", Self::LEN)?);
        let (salt, mut sum) = (recorder.scalar::<u32>("salt")?, recorder.zeros(Self::LEN)?);
        let blend = |sum: &Buffer<u32>, y: &mut Buffer<u32>| rig.blend(&recorder, 0, sum, y);
        rig.blend(&recorder, &salt, &x, &mut sum)?;
        match kind {
            0 => blend(&sum, &mut y)?,
            1 => {
                let mut left = recorder.zeros(1)?;
                recorder.fill(&mut left, 3)?;
                count_down(rig, &recorder, &mut left, || blend(&sum, &mut y))?;
            }
            2 => recorder.case(&recorder.zeros(1)?, 2, |branch| match branch {
                0 => blend(&sum, &mut y),
                _ => recorder.fill(&mut y, 0),
            })?,
            3 => {
                let mut copy = recorder.zeros::<u32>(Self::LEN)?;
                let (reads, writes) = (&[sum.view().cast()?], &mut [copy.view_mut().cast()?]);
                recorder.host_step(reads, writes, |on, x, y| Ok(on.copy(x[0], &mut y[0])?))?;
                blend(&copy, &mut y)?;
            }
            _ => Self::record(rig, 1)?.submit(&recorder, 0, sum.view(), y.view_mut())?,
        }
        Ok(Self { commands: recorder.finish()?, kind })
    }

    pub fn submit(
        &self,
        on: &Sink,
        salt: u32,
        x: View<'_, u32>,
        y: ViewMut<'_, u32>,
    ) -> Result<()> {
        let salt = Binding::scalar("salt", salt);
        on.submit(&self.commands, [Binding::read("x", x), Binding::write("y", y), salt])
    }

    pub fn model(&self, salt: u32, x: u32, y: u32) -> u32 {
        let rounds = if matches!(self.kind, 1 | 4) { 2 } else { 1 };
        (0..rounds).fold(y, |y, _| advanced(y, x.wrapping_add(salt)))
    }
}
