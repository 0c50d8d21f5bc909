//! Recorded commands, and a back end's ability to replay them.
//!
//! A step names no address. Each submission comes with a *table* of 64-bit cells, which hold the
//! addresses and scalars bound to it, and a step says which cells it takes its values from.

use std::any::Any;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use smallvec::SmallVec;

use super::{Command, Fill, Function, Launch, Transfer};
use crate::command_buffer::host_step::HostStep;
use crate::kernel::Code;
use crate::track::usage::Access;
use crate::{Argument, DeviceAddress, LaunchDims, Result};

/// The ability to replay steps as one command. The core drives what a device cannot plan from one of
/// its own threads, so a back end works without this, only more slowly.
pub trait Planner {
    /// Whether `step`, with all that is nested in it, can be part of a plan. It is never asked about
    /// a step that is or holds a [`Step::Host`].
    fn can_plan(&self, step: &Step) -> bool;

    /// Prepares steps that it can plan. There is at least one, and their functions outlive the result.
    fn plan(&self, steps: &[Step]) -> Result<Box<dyn Plan>>;
}

/// Steps in the form that their device replays. The core starts a replay of it only after the one
/// before has ended, and drops it after the last.
pub trait Plan: Any + Send + Sync {}

/// A range of memory that starts at an offset from the address in a cell.
#[derive(Clone, Copy, Debug)]
pub struct Place {
    /// The cell.
    pub cell: usize,
    /// Bytes past the cell's address.
    pub offset: usize,
    /// The length of the range.
    pub bytes: usize,
    pub(crate) slot: usize,
    pub(crate) access: Access,
    /// What the step assumes of the address.
    pub(crate) alignment: usize,
}

impl Place {
    /// The range in a submission.
    #[inline]
    pub fn resolve(&self, table: &[u64]) -> DeviceAddress {
        DeviceAddress::new(table[self.cell] as usize + self.offset, self.bytes)
    }
}

/// An argument of a recorded launch.
#[derive(Clone, Debug)]
pub enum Operand {
    /// A pointer.
    Memory(Place),
    /// A scalar that was given when recording.
    Constant(Box<[u8]>),
    /// A scalar whose bytes start at a cell.
    Scalar {
        /// Its first cell.
        cell: usize,
        /// Its size.
        bytes: usize,
    },
}

impl Operand {
    /// The argument in a submission.
    #[inline]
    pub fn resolve<'a>(&'a self, table: &'a [u64]) -> Argument<'a> {
        match *self {
            Self::Memory(ref place) => Argument::untracked(place.resolve(table), place.access),
            Self::Constant(ref bytes) => Argument::scalar(bytes),
            Self::Scalar { cell, bytes } => {
                Argument::scalar(&bytemuck::cast_slice(&table[cell..])[..bytes])
            }
        }
    }

    /// The cells that its value comes from.
    pub fn cells(&self) -> Range<usize> {
        match *self {
            Self::Memory(Place { cell, .. }) => cell..cell + 1,
            Self::Constant(_) => 0..0,
            Self::Scalar { cell, bytes } => cell..cell + bytes.div_ceil(8),
        }
    }
}

/// A recorded launch, within the limits of its device and kernel.
#[derive(Clone)]
pub struct LaunchStep {
    /// Its geometry, with the shared memory filled in.
    pub dims: LaunchDims,
    /// The alignment that the kernel assumes of what its arguments point at.
    pub alignment: usize,
    /// The arguments that the code takes.
    pub args: Box<[Operand]>,
    /// The launch's own arguments, if the kernel packs them into `args`.
    pub(crate) unpacked: Option<Box<[Operand]>>,
    /// A place in the recording's list. A kernel's handle would keep its executor open.
    pub(crate) kernel: usize,
    pub(crate) code: Arc<Code>,
}

impl LaunchStep {
    /// A function that this device loaded.
    pub fn function(&self) -> &dyn Function {
        &*self.code.function
    }

    /// The arguments that the caller gave.
    pub(crate) fn given(&self) -> &[Operand] {
        self.unpacked.as_ref().unwrap_or(&self.args)
    }
}

impl fmt::Debug for LaunchStep {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Launch(grid {}, block {}, {:?})", self.dims.grid, self.dims.block, self.args)
    }
}

/// One recorded command. No size in it is zero.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Step {
    /// Runs a kernel.
    Launch(LaunchStep),
    /// Copies memory, never from a peer.
    Copy {
        /// Where it reads.
        src: Place,
        /// Where it writes.
        dst: Place,
        /// The copy, but for its addresses.
        shape: Transfer<'static>,
    },
    /// Repeats a pattern.
    Fill {
        /// Where it writes.
        dst: Place,
        /// The fill, but for its address.
        shape: Fill,
    },
    /// Runs `body` for as long as a byte, read before each round, is not zero.
    While {
        /// The byte.
        condition: Place,
        /// It may be empty.
        body: Vec<Step>,
    },
    /// Runs the branch that an `i32` picks, or the last if that is out of range.
    Case {
        /// The `i32`.
        index: Place,
        /// There is at least one, and any may be empty.
        branches: Vec<Vec<Step>>,
    },
    /// Runs code on one of the runtime's threads. The core does this itself.
    Host(HostStep),
}

impl Step {
    /// Calls `then` with what a launch, copy or fill is in a submission. Other steps give `None`.
    pub fn with_command<R>(&self, table: &[u64], then: impl FnOnce(Command<'_>) -> R) -> Option<R> {
        let start = |place: &Place| place.resolve(table).start;
        Some(match self {
            Self::Launch(step) => {
                let args: SmallVec<[_; 48]> =
                    step.args.iter().map(|arg| arg.resolve(table)).collect();
                then(Command::Launch(&Launch::new(
                    step.function(),
                    &step.dims,
                    step.dims.shared_bytes.unwrap_or(0),
                    step.alignment,
                    &args,
                )))
            }
            Self::Copy { src, dst, shape } => {
                then(Command::Copy(&Transfer { src: start(src), dst: start(dst), ..*shape }))
            }
            Self::Fill { dst, shape } => then(Command::Fill(Fill { dst: start(dst), ..*shape })),
            Self::While { .. } | Self::Case { .. } | Self::Host(_) => return None,
        })
    }

    /// The lists of steps that are nested in it.
    pub fn bodies(&self) -> &[Vec<Step>] {
        match self {
            Self::While { body, .. } => std::slice::from_ref(body),
            Self::Case { branches, .. } => branches,
            _ => &[],
        }
    }

    /// The cells that it takes values from itself, not counting its bodies.
    pub fn cells(&self) -> impl Iterator<Item = usize> + use<> {
        let cells: SmallVec<[_; 4]> = match self {
            Self::Launch(step) => step.args.iter().flat_map(Operand::cells).collect(),
            _ => self.places().iter().map(|place| place.cell).collect(),
        };
        cells.into_iter()
    }

    /// The memory that it uses itself, not counting its bodies. A copy's source comes first.
    pub(crate) fn places(&self) -> SmallVec<[Place; 4]> {
        match self {
            Self::Launch(step) => {
                let memory = |arg: &Operand| match arg {
                    Operand::Memory(place) => Some(*place),
                    _ => None,
                };
                step.given().iter().filter_map(memory).collect()
            }
            Self::Copy { src, dst, .. } => [*src, *dst].into_iter().collect(),
            Self::Fill { dst: place, .. }
            | Self::While { condition: place, .. }
            | Self::Case { index: place, .. } => [*place].into_iter().collect(),
            Self::Host(step) => step.places.as_slice().into(),
        }
    }

    /// Calls `visit` on it and then on all that is nested in it, with the depth of each.
    pub(crate) fn walk<'a>(&'a self, depth: usize, visit: &mut impl FnMut(&'a Self, usize)) {
        visit(self, depth);
        self.bodies().iter().flatten().for_each(|step| step.walk(depth + 1, visit));
    }
}
