//! A compiled program, and running it.

use std::borrow::Borrow;
use std::cell::Cell;
use std::rc::Rc;

use se_core::{Binding, CommandBuffer, Executor, Result, Sink, Stream, ensure};
use se_transfer::{ArrayShape, Blueprint, Shape, ShapedBuffer};

use crate::emit::{self, Target};
use crate::record::{Placeholder, Program};
use crate::schedule::Kernels;
use crate::{fault, hlo, lower};

/// A program that is compiled for one executor. See the [crate](crate) for an example.
///
/// Its inputs and results are row-major arrays. Tuples are flattened depth first, as JAX flattens its
/// trees, and tokens are left out. Its executions share scratch memory, so they run one after another.
#[derive(Debug)]
pub struct Executable {
    commands: CommandBuffer,
    inputs: Vec<ArrayShape>,
    results: Vec<ArrayShape>,
    blueprints: Vec<Blueprint>,
}

// Only its capacity is kept.
thread_local!(static BINDINGS: Cell<Vec<Binding<'static>>> = Cell::default());

/// An empty list in the memory of another, which `collect` reuses.
fn recycle<'a>(bindings: Vec<Binding<'_>>) -> Vec<Binding<'a>> {
    bindings.into_iter().map_while(|_| None).collect()
}

fn row_major<'a>(shapes: impl IntoIterator<Item = &'a Shape>) -> Vec<ArrayShape> {
    shapes.into_iter().flat_map(Shape::arrays).map(ArrayShape::to_row_major).collect()
}

impl Executable {
    /// Compiles HLO text. Errors start with `name`, such as that of a file, and a line and column.
    pub fn compile(executor: &Executor, name: &str, text: &str) -> Result<Self> {
        let text = text.strip_prefix('\u{feff}').unwrap_or(text);
        let report = |fault: fault::Fault| fault.report(name, text);
        let module = hlo::parse(text).map_err(report)?;
        let target = Target::new(executor, |opcode| module.uses(opcode));
        let graph = lower::lower(&module, target).map_err(report)?;
        let entry = &module.computations[module.entry];
        let (inputs, results) =
            (row_major(entry.parameter_shapes()), row_major([entry.result_shape()]));

        let record = || {
            let (mut distinct, recorder) = (Kernels::default(), executor.recorder());
            let schedule = distinct.schedule(graph);
            let kernels = emit::load(executor, &distinct.nests)?;
            let slots = |stem: &str, shapes: &[ArrayShape]| -> Result<Vec<Placeholder>> {
                let slot =
                    |at: usize| recorder.slot(&format!("{stem}{at}"), shapes[at].device_size());
                (0..shapes.len()).map(|at| slot(at).map(Rc::new)).collect()
            };
            let program =
                Program { recorder: &recorder, nests: &distinct.nests, kernels: &kernels };
            program.record(&schedule, &slots("input", &inputs)?, &slots("result", &results)?)?;
            recorder.finish()
        };
        let commands = record().map_err(|error| error.context(name))?;
        let blueprints =
            results.iter().map(|shape| Blueprint::new(executor, &shape.clone().into()));
        Ok(Self { commands, blueprints: blueprints.collect::<Result<_>>()?, inputs, results })
    }

    /// The shapes of the arrays that it takes.
    pub fn inputs(&self) -> &[ArrayShape] {
        &self.inputs
    }

    /// The shapes of the arrays that it gives.
    pub fn results(&self) -> &[ArrayShape] {
        &self.results
    }

    /// The whole program, to submit with plain buffers. Its slots are `input0`, `input1`, ... and then
    /// `result0`, `result1`, ... What is bound to them should be aligned to 8 bytes.
    pub fn commands(&self) -> &CommandBuffer {
        &self.commands
    }

    /// Enqueues one execution, and gives its results without waiting for them.
    pub fn run(
        &self,
        stream: &Stream,
        inputs: &[impl Borrow<ShapedBuffer>],
    ) -> Result<Vec<ShapedBuffer>> {
        let mut results = Vec::with_capacity(self.results.len());
        for blueprint in &self.blueprints {
            // SAFETY: it is returned only once the execution that writes all of it is enqueued.
            results.push(unsafe { blueprint.uninit(stream)? });
        }
        self.run_into(stream, inputs, &mut results).map(|()| results)
    }

    /// Like [`run`](Self::run), over the results of an earlier execution. It allocates nothing.
    pub fn run_into(
        &self,
        sink: &Sink,
        inputs: &[impl Borrow<ShapedBuffer>],
        results: &mut [ShapedBuffer],
    ) -> Result<()> {
        check("input", &self.inputs, inputs)?;
        check("result", &self.results, results)?;
        let mut bindings = recycle(BINDINGS.try_with(Cell::take).unwrap_or_default());
        for input in inputs {
            bindings.push(Binding::read(bindings.len(), input.borrow().array::<u8>(0)?));
        }
        for result in results {
            bindings.push(Binding::write(bindings.len(), result.array_mut::<u8>(0)?));
        }
        let outcome = sink.submit(&self.commands, &mut bindings);
        let _ = BINDINGS.try_with(|spare| spare.set(recycle(bindings)));
        outcome
    }
}

fn check(what: &str, shapes: &[ArrayShape], arrays: &[impl Borrow<ShapedBuffer>]) -> Result<()> {
    let (needs, given) = (shapes.len(), arrays.len());
    let plural = if needs == 1 { "" } else { "s" };
    ensure!(
        needs == given,
        InvalidArgument,
        "the program has {needs} {what}{plural}, and is given {given}"
    );
    for (at, (needs, array)) in shapes.iter().zip(arrays).enumerate() {
        let given = array.borrow().shape();
        let fits = matches!(given, Shape::Array(given) if given == needs);
        ensure!(fits, InvalidArgument, "{what} {at} must be {needs}, and is {given}");
    }
    Ok(())
}
