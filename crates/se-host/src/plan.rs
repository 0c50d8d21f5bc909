//! A command buffer as a flat list of ready calls.
//!
//! Loops and branches are jumps. Each launch has its arguments laid out already, and a replay rewrites
//! only those whose cell of the table has changed.

use std::any::Any;
use std::cell::UnsafeCell;
use std::sync::Arc;

use se_core::backend::{Fill, LaunchStep, Operand, Place, Plan, Step, Transfer};
use se_core::host::KernelArg;
use se_core::internal::CallList;
use se_core::{Dim3, Result};

use crate::copy::{self, Rectangle};
use crate::kernel::Kernel;
use crate::op::scalar_alignment;
use crate::scheduler::Scheduler;

enum Op {
    /// Consecutive one-group launches of C functions, which is what a compiler's small kernels are.
    Calls(CallList),
    Launch(*const Kernel, Dim3, *const [KernelArg]),
    Copy(Place, Place, Transfer<'static>),
    Fill(Place, Fill),
    Jump(usize),
    JumpIfZero(Place, usize),
    /// Jumps to the target that an index picks, or to the last.
    Switch(Place, Vec<usize>),
}

/// What must be rewritten when a cell changes.
struct Patch {
    arg: *mut KernelArg,
    /// Bytes past the address in the cell or, for a scalar, where in it the cell's bytes go.
    offset: usize,
    is_scalar: bool,
}

#[derive(Default)]
pub struct HostPlan {
    ops: Vec<Op>,
    /// By cell.
    patches: Vec<Vec<Patch>>,
    /// What operations and patches point into. It is made with room for all, so that it never moves.
    args: Vec<KernelArg>,
    /// What scalar arguments point into, each with room to be aligned.
    scalars: Vec<Vec<u8>>,
    /// The cells that the arguments were last written for. They start as zeros.
    table: UnsafeCell<Vec<u64>>,
}

// SAFETY: the kernels are `Sync` and outlive the plan, and its replays never overlap.
unsafe impl Send for HostPlan {}
// SAFETY: likewise.
unsafe impl Sync for HostPlan {}

impl Plan for HostPlan {}

fn count_args(steps: &[Step]) -> usize {
    let count = |step: &Step| match step {
        Step::Launch(launch) => launch.args.len(),
        _ => step.bodies().iter().map(|body| count_args(body)).sum(),
    };
    steps.iter().map(count).sum()
}

impl HostPlan {
    pub fn new(steps: &[Step]) -> Self {
        let mut plan = Self { args: Vec::with_capacity(count_args(steps)), ..Self::default() };
        plan.add(steps);
        *plan.table.get_mut() = vec![0; plan.patches.len()];
        plan
    }

    /// Adds an operation, and gives its position.
    fn push(&mut self, op: Op) -> usize {
        self.ops.push(op);
        self.ops.len() - 1
    }

    fn add(&mut self, steps: &[Step]) {
        const LATER: Op = Op::Jump(usize::MAX);
        for step in steps {
            match *step {
                Step::Launch(ref launch) => self.add_launch(launch),
                Step::Copy { src, dst, shape } => _ = self.push(Op::Copy(src, dst, shape)),
                Step::Fill { dst, shape } => _ = self.push(Op::Fill(dst, shape)),
                Step::While { condition, ref body } => {
                    let test = self.push(LATER);
                    self.add(body);
                    let end = self.push(Op::Jump(test)) + 1;
                    self.ops[test] = Op::JumpIfZero(condition, end);
                }
                Step::Case { index, ref branches } => {
                    let switch = self.push(LATER);
                    let mut add_branch = |branch: &Vec<Step>| {
                        let start = self.ops.len();
                        self.add(branch);
                        (start, self.push(LATER))
                    };
                    let (starts, exits): (_, Vec<_>) = branches.iter().map(&mut add_branch).unzip();
                    self.ops[switch] = Op::Switch(index, starts);
                    for exit in exits {
                        self.ops[exit] = Op::Jump(self.ops.len());
                    }
                }
                _ => unreachable!("the core runs the other steps itself"),
            }
        }
    }

    fn add_launch(&mut self, launch: &LaunchStep) {
        let (args, grid) = (self.lay_out(launch), launch.dims.grid);
        let kernel = (launch.function() as &dyn Any).downcast_ref::<Kernel>();
        let kernel = kernel.expect("the function is this device's");
        if grid == Dim3::ONE {
            // A jump lands only on a loop's test or just after another jump, so never inside a list.
            if let Some(Op::Calls(calls)) = self.ops.last_mut()
                && calls.push(&kernel.function, args)
            {
                return;
            }
            let mut calls = CallList::default();
            if calls.push(&kernel.function, args) {
                return self.ops.push(Op::Calls(calls));
            }
        }
        self.ops.push(Op::Launch(kernel, grid, args));
    }

    fn lay_out(&mut self, launch: &LaunchStep) -> *const [KernelArg] {
        let Self { args, scalars, .. } = self;
        let first = args.as_mut_ptr().wrapping_add(args.len());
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
                    arg: args.as_mut_ptr().wrapping_add(args.len()),
                    offset: offset + 8 * word,
                    is_scalar,
                });
            }
            args.push(arg);
        }
        std::ptr::slice_from_raw_parts(first, launch.args.len())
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
        // SAFETY: the caller's promise.
        unsafe { self.update(table) };
        let start = |place: &Place| place.resolve(table).start;
        let mut next = 0;
        while let Some(op) = self.ops.get(next) {
            next += 1;
            // SAFETY: the core keeps the kernels and memory valid and free of conflicts, and has checked
            // that conditions and indices are aligned.
            unsafe {
                match *op {
                    Op::Calls(ref calls) => calls.run()?,
                    Op::Launch(kernel, ref grid, args) => {
                        (*kernel).launch(scheduler, grid, &*args, number + next as u64)?;
                    }
                    Op::Copy(ref src, ref dst, ref shape) if shape.rows == 1 => {
                        copy::copy(scheduler, start(src), start(dst), shape.width);
                    }
                    Op::Copy(ref src, ref dst, shape) => {
                        let transfer = Transfer { src: start(src), dst: start(dst), ..shape };
                        Rectangle::from(&transfer).copy(scheduler);
                    }
                    Op::Fill(ref dst, shape) => {
                        copy::fill(scheduler, &Fill { dst: start(dst), ..shape })
                    }
                    Op::Jump(to) => next = to,
                    Op::JumpIfZero(ref condition, to) => {
                        if *condition.resolve(table).as_ptr::<u8>() == 0 {
                            next = to;
                        }
                    }
                    Op::Switch(ref index, ref targets) => {
                        let index = *index.resolve(table).as_ptr::<u32>() as usize;
                        next = targets[index.min(targets.len() - 1)];
                    }
                }
            }
        }
        Ok(())
    }

    /// Rewrites the arguments whose cells differ in `table`.
    ///
    /// # Safety
    ///
    /// No other replay is running.
    unsafe fn update(&self, table: &[u64]) {
        // SAFETY: the caller's promise. A patch points at one of `args`. A scalar one points at its bytes
        // in `scalars`, and `offset` is within those.
        unsafe {
            let cells = (*self.table.get()).iter_mut().zip(table);
            for ((old, &new), patches) in cells.zip(&self.patches) {
                if std::mem::replace(old, new) == new {
                    continue;
                }
                for &Patch { arg, offset, is_scalar } in patches {
                    if is_scalar {
                        let (word, KernelArg { data, bytes }) = (new.to_ne_bytes(), *arg);
                        let to = data.cast::<u8>().add(offset);
                        to.copy_from(word.as_ptr(), word.len().min(bytes - offset));
                    } else {
                        (*arg).data = std::ptr::with_exposed_provenance_mut(new as usize + offset);
                    }
                }
            }
        }
    }
}
