//! Turning a graph into steps, and collecting their kernels.

use std::rc::Rc;

use rustc_hash::FxHashMap;

use crate::fuse::{Role, fuse};
use crate::graph::{Graph, Id, Op};
use crate::loops;
use crate::nest::Nest;
use crate::simplify::simplify;

pub struct Schedule {
    pub graph: Graph,
    pub steps: Vec<Step>,
    /// For each node, the last step that uses its memory. A result's is past the end.
    pub last_uses: Vec<Option<usize>>,
}

pub struct Step {
    pub node: Id,
    /// A kernel's number, and the nodes that are its arguments.
    pub kernel: Option<(usize, Vec<Id>)>,
    /// A loop's body, or the branches.
    pub bodies: Vec<Schedule>,
    pub reads: Vec<Id>,
    pub writes: Vec<Id>,
}

/// The distinct kernels of a program.
#[derive(Default)]
pub struct Kernels {
    pub nests: Vec<Rc<Nest>>,
    numbers: FxHashMap<Rc<Nest>, usize>,
}

impl Kernels {
    pub fn schedule(&mut self, mut graph: Graph) -> Schedule {
        simplify(&mut graph);
        let roles = fuse(&graph);
        let roots = (0..roles.len()).filter(|&id| roles[id] == Role::Root);
        let steps: Vec<_> = roots.map(|root| self.step(&mut graph, &roles, root)).collect();
        let mut last_uses = vec![None; roles.len()];
        for (time, step) in steps.iter().enumerate() {
            step.reads.iter().chain(&step.writes).for_each(|&id| last_uses[id] = Some(time));
        }
        graph.results.iter().for_each(|&id| last_uses[id] = Some(steps.len()));
        Schedule { graph, steps, last_uses }
    }

    fn step(&mut self, graph: &mut Graph, roles: &[Role], node: Id) -> Step {
        let (reads, writes) = (graph.nodes[node].inputs.to_vec(), graph.outputs(node).collect());
        let mut step = Step { node, kernel: None, bodies: Vec::new(), reads, writes };
        let size = graph.nodes[node].ty.size();
        match &mut graph.nodes[node].op {
            Op::While(body) => step.bodies.push(self.schedule(std::mem::take(body))),
            Op::Case(branches) => {
                step.bodies.extend(branches.drain(..).map(|it| self.schedule(it)))
            }
            Op::Data(_) | Op::Library(_) | Op::Infeed(_) | Op::Outfeed(_) => {}
            // The runtime fills memory with these.
            Op::Splat(bits) if *bits == 0 || size == 4 => {}
            op => {
                // Of the inputs, only an update's base is used without being an argument.
                step.reads.truncate(matches!(op, Op::Update(_)).into());
                step.writes.clear();
                let (nest, arguments) = loops::build(graph, roles, node);
                for (argument, &id) in nest.arguments.iter().zip(&arguments) {
                    if argument.is_written { &mut step.writes } else { &mut step.reads }.push(id);
                }
                let number = self.numbers.entry(nest.into()).or_insert_with_key(|nest| {
                    self.nests.push(nest.clone());
                    self.nests.len() - 1
                });
                step.kernel = Some((*number, arguments));
            }
        }
        step
    }
}
