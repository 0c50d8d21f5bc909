//! A plan of cuFFT or hipFFT: its checks, and the transform.

use num_complex::Complex64;
use rustfft::{FftDirection, FftPlannerScalar};

use super::{Matrix, Type};
use crate::error::{Code, Result, require};
use crate::model::{Driver, Extent, Handle, LibraryCall};
use crate::{Rule, Vendor};

#[derive(Default)]
pub(crate) struct Plan {
    pub stream: Handle,
    pub work_area: usize,
    pub caller_allocates: bool,
    shape: Option<Shape>,
}

#[derive(Clone)]
struct Shape {
    /// Of the input and the output.
    kinds: [Type; 2],
    lengths: Vec<usize>,
    batch: usize,
}

impl Shape {
    fn is_real(&self) -> bool {
        self.kinds[0] != self.kinds[1]
    }

    fn points(&self) -> usize {
        self.lengths.iter().product()
    }

    fn last(&self) -> usize {
        self.lengths[self.lengths.len() - 1]
    }

    /// The real libraries need none for some shapes, such as a power of two in one dimension.
    fn workspace(&self) -> usize {
        if self.lengths.len() == 1 && self.last().is_power_of_two() {
            0
        } else {
            self.batch * self.points() * 16
        }
    }

    /// An array as a batch of rows along the last axis.
    fn array(&self, start: usize, kind: Type) -> Matrix {
        let width =
            if self.is_real() && kind.is_complex() { self.last() / 2 + 1 } else { self.last() };
        let rows = self.points() / self.last();
        let (shape, strides) = ([self.batch, rows, width], [rows * width, width, 1]);
        Matrix { start, kind, shape, strides, conjugate: false }
    }

    /// The row at the negatives of `row`'s frequencies.
    fn mirror(&self, mut row: usize) -> usize {
        let (mut mirrored, mut step) = (0, 1);
        for &len in self.lengths.iter().rev().skip(1) {
            mirrored += (len - row % len) % len * step;
            (row, step) = (row / len, step * len);
        }
        mirrored
    }

    /// Transforms with no scaling.
    ///
    /// # Safety
    /// Both arrays are mapped and aligned.
    unsafe fn transform(&self, input: Matrix, output: Matrix, direction: FftDirection) {
        let (mut planner, last) = (FftPlannerScalar::new(), self.last());
        for batch in 0..self.batch {
            // SAFETY: the caller's promise.
            let element = |i: usize| unsafe {
                match (i / last, i % last) {
                    (row, column) if column < input.shape[2] => input.get([batch, row, column]),
                    (row, column) => input.get([batch, self.mirror(row), last - column]).conj(),
                }
            };
            let mut values: Vec<Complex64> = (0..self.points()).map(element).collect();
            // Each round transforms the last axis, and then makes it the first.
            for &len in self.lengths.iter().rev() {
                planner.plan_fft(len, direction).process(&mut values);
                let lines = values.len() / len;
                values = (0..values.len()).map(|i| values[i % lines * len + i / lines]).collect();
            }
            for (i, value) in
                values.into_iter().enumerate().filter(|(i, _)| i % last < output.shape[2])
            {
                // SAFETY: the caller's promise.
                unsafe { output.set([batch, i / last, i % last], value) };
            }
        }
    }
}

impl Driver {
    /// Gives the size of the work area.
    pub fn make_plan(
        &mut self,
        handle: Handle,
        kinds: [Type; 2],
        lengths: &[i64],
        batch: i64,
    ) -> Result<usize> {
        self.library_allocates()?;
        let is_valid = (1..=3).contains(&lengths.len()) && lengths.iter().all(|&len| len > 0);
        require(is_valid && batch > 0, Code::INVALID_VALUE)?;
        let plan = self.object::<Plan>(handle)?;
        require(plan.shape.is_none(), Code::INVALID_HANDLE)?;
        if !plan.caller_allocates {
            Rule::Trap.report("the plan's own work area is shared by all its streams");
        }
        let lengths = lengths.iter().map(|&len| len as usize).collect();
        Ok(plan.shape.insert(Shape { kinds, lengths, batch: batch as usize }).workspace())
    }

    pub fn execute_plan(
        &mut self,
        owner: Handle,
        kinds: [Type; 2],
        at: [usize; 2],
        direction: i32,
    ) -> Result {
        require(direction == -1 || direction == 1, Code::INVALID_VALUE)?;
        let direction = if direction < 0 { FftDirection::Forward } else { FftDirection::Inverse };
        let &mut Plan { stream, work_area, ref shape, .. } = self.object(owner)?;
        let shape =
            shape.clone().filter(|shape| shape.kinds == kinds).ok_or(Code::INVALID_HANDLE)?;
        // In place, a real array has padded rows.
        let is_in_place = at[0] == at[1];
        require(!is_in_place || !shape.is_real(), Code::NOT_SUPPORTED)?;
        let [input, output] = [0, 1].map(|side| shape.array(at[side], kinds[side]));
        let alignment = kinds[0].size().max(kinds[1].size());
        let operands = [input.extent("the input"), output.extent("the output")]
            .map(|extent| Extent { alignment, ..extent });
        let spoils_input = !is_in_place && (self.vendor == Vendor::Hip || !kinds[1].is_complex());
        let workspace = Extent::workspace(work_area, shape.workspace());
        // SAFETY: the operands are checked.
        self.enqueue_library(
            LibraryCall { owner, stream, operands: &operands, workspace },
            move || unsafe {
                shape.transform(input, output, direction);
                if spoils_input {
                    operands[0].scribble();
                }
            },
        )
    }
}
