//! A command buffer as a flat list of ready calls.
//!
//! Loops and branches are jumps. Each launch has its arguments laid out already, and a replay rewrites
//! only those whose cell of the table has changed.

use std::cell::UnsafeCell;
use std::sync::Arc;

use se_core::backend::{Fill, LaunchStep, Operand, Place, Plan, Step, Transfer};
use se_core::host::KernelArg;
use se_core::{Dim3, Result};

use crate::copy::{self, Rectangle};
use crate::kernel::Kernel;
use crate::op::scalar_alignment;
use crate::scheduler::Scheduler;

enum Op {
    /// A launch of one group, which is most of what the time of a replay depends on.
    Call(Call),
    Other(Box<Other>),
}

struct Call {
    kernel: *const Kernel,
    /// Its place among all arguments.
    first: usize,
    count: usize,
}

enum Other {
    Launch(Call, Dim3),
    Copy(Place, Place, Transfer<'static>),
    Fill(Place, Fill),
    Jump(usize),
    JumpIfZero(Place, usize),
    /// Jumps to the target that an index picks, or to the last.
    Switch(Place, Vec<usize>),
}

/// What must be rewritten when a cell changes.
struct Patch {
    arg: usize,
    /// Bytes past the address in the cell or, for a scalar, where in it the cell's bytes go.
    offset: usize,
    is_scalar: bool,
}

#[derive(Default)]
struct Frames {
    args: Vec<KernelArg>,
    /// What scalar arguments point into, each with room to be aligned.
    scalars: Vec<Vec<u8>>,
    /// The cells that the arguments were last written for. They start as zeros.
    table: Vec<u64>,
}

#[derive(Default)]
pub struct HostPlan {
    ops: Vec<Op>,
    /// By cell.
    patches: Vec<Vec<Patch>>,
    frames: UnsafeCell<Frames>,
}

// SAFETY: the kernels are `Sync` and outlive the plan, and its replays never overlap.
unsafe impl Send for HostPlan {}
// SAFETY: likewise.
unsafe impl Sync for HostPlan {}

impl Plan for HostPlan {}

impl HostPlan {
    pub fn new(steps: &[Step]) -> Self {
        let mut plan = Self::default();
        plan.add(steps);
        plan.frames.get_mut().table = vec![0; plan.patches.len()];
        plan
    }

    /// Adds an operation, and gives its position.
    fn push(&mut self, op: Other) -> usize {
        self.ops.push(Op::Other(Box::new(op)));
        self.ops.len() - 1
    }

    fn add(&mut self, steps: &[Step]) {
        const LATER: Other = Other::Jump(usize::MAX);
        for step in steps {
            match *step {
                Step::Launch(ref launch) => match (self.call(launch), launch.dims.grid) {
                    (call, Dim3::ONE) => self.ops.push(Op::Call(call)),
                    (call, grid) => _ = self.push(Other::Launch(call, grid)),
                },
                Step::Copy { src, dst, shape } => _ = self.push(Other::Copy(src, dst, shape)),
                Step::Fill { dst, shape } => _ = self.push(Other::Fill(dst, shape)),
                Step::While { condition, ref body } => {
                    let test = self.push(LATER);
                    self.add(body);
                    let end = self.push(Other::Jump(test)) + 1;
                    self.ops[test] = Op::Other(Box::new(Other::JumpIfZero(condition, end)));
                }
                Step::Case { index, ref branches } => {
                    let switch = self.push(LATER);
                    let mut add_branch = |branch: &Vec<Step>| {
                        let start = self.ops.len();
                        self.add(branch);
                        (start, self.push(LATER))
                    };
                    let (starts, exits): (_, Vec<_>) = branches.iter().map(&mut add_branch).unzip();
                    self.ops[switch] = Op::Other(Box::new(Other::Switch(index, starts)));
                    for exit in exits {
                        self.ops[exit] = Op::Other(Box::new(Other::Jump(self.ops.len())));
                    }
                }
                Step::Host(_) => unreachable!("the core runs host steps itself"),
            }
        }
    }

    fn call(&mut self, launch: &LaunchStep) -> Call {
        let Frames { args, scalars, .. } = self.frames.get_mut();
        let first = args.len();
        for operand in &launch.args {
            let mut scalar = |value: &[u8]| {
                let alignment = scalar_alignment(value.len(), launch.alignment);
                let mut room = vec![0; value.len() + alignment];
                let start = room.as_ptr().align_offset(alignment);
                room[start..][..value.len()].copy_from_slice(value);
                let data = room.as_mut_ptr().wrapping_add(start).cast();
                scalars.push(room);
                (KernelArg { data, bytes: value.len() }, 0)
            };
            let (arg, offset) = match *operand {
                Operand::Memory(Place { offset, bytes, .. }) => (
                    KernelArg { data: std::ptr::with_exposed_provenance_mut(offset), bytes },
                    offset,
                ),
                Operand::Constant(ref value) => scalar(value),
                Operand::Scalar { bytes, .. } => scalar(&vec![0; bytes]),
            };
            let is_scalar = !matches!(operand, Operand::Memory(_));
            for (word, cell) in operand.cells().enumerate() {
                if self.patches.len() <= cell {
                    self.patches.resize_with(cell + 1, Vec::new);
                }
                self.patches[cell].push(Patch {
                    arg: args.len(),
                    offset: offset + 8 * word,
                    is_scalar,
                });
            }
            args.push(arg);
        }
        // The function is this device's, and it makes no other kind.
        let kernel = std::ptr::from_ref(launch.function()).cast();
        Call { kernel, first, count: launch.args.len() }
    }

    /// Runs the steps as command `number` of a stream, and stops at the first that fails.
    ///
    /// # Safety
    ///
    /// The core vouches for the replay, and no other of this plan is running.
    pub unsafe fn replay(
        &self,
        scheduler: &Arc<Scheduler>,
        table: &[u64],
        number: u64,
    ) -> Result<()> {
        // SAFETY: no other replay is running.
        let frames = unsafe { &mut *self.frames.get() };
        frames.update(table, &self.patches);
        let args = |call: &Call| &frames.args[call.first..][..call.count];
        let start = |place: &Place| place.resolve(table).start;
        let mut next = 0;
        while let Some(op) = self.ops.get(next) {
            next += 1;
            // SAFETY: the core keeps the kernels and memory valid and free of conflicts, and has checked
            // that conditions and indices are aligned.
            unsafe {
                match op {
                    Op::Call(call) => (*call.kernel).function.call_once(args(call))?,
                    Op::Other(op) => match **op {
                        Other::Launch(ref call, ref grid) => {
                            (*call.kernel).launch(
                                scheduler,
                                grid,
                                args(call),
                                number + next as u64,
                            )?;
                        }
                        Other::Copy(ref src, ref dst, ref shape) if shape.rows == 1 => {
                            copy::copy(scheduler, start(src), start(dst), shape.width);
                        }
                        Other::Copy(ref src, ref dst, shape) => {
                            Rectangle::from(&Transfer {
                                src: start(src),
                                dst: start(dst),
                                ..shape
                            })
                            .copy(scheduler);
                        }
                        Other::Fill(ref dst, shape) => {
                            copy::fill(scheduler, &Fill { dst: start(dst), ..shape })
                        }
                        Other::Jump(to) => next = to,
                        Other::JumpIfZero(ref condition, to) => {
                            if *condition.resolve(table).as_ptr::<u8>() == 0 {
                                next = to;
                            }
                        }
                        Other::Switch(ref index, ref targets) => {
                            let index = *index.resolve(table).as_ptr::<u32>() as usize;
                            next = targets[index.min(targets.len() - 1)];
                        }
                    },
                }
            }
        }
        Ok(())
    }
}

impl Frames {
    fn update(&mut self, table: &[u64], patches: &[Vec<Patch>]) {
        for ((old, &new), patches) in self.table.iter_mut().zip(table).zip(patches) {
            if std::mem::replace(old, new) == new {
                continue;
            }
            for &Patch { arg, offset, is_scalar } in patches {
                let arg = &mut self.args[arg];
                if is_scalar {
                    let word = new.to_ne_bytes();
                    // SAFETY: the argument points at as many bytes of `scalars`, and `offset` is below that.
                    unsafe {
                        arg.data
                            .cast::<u8>()
                            .add(offset)
                            .copy_from(word.as_ptr(), word.len().min(arg.bytes - offset))
                    };
                } else {
                    arg.data = std::ptr::with_exposed_provenance_mut(new as usize + offset);
                }
            }
        }
    }
}
