//! The driver's graph for an outline.
//!
//! "The contract" of the `unsafe` methods: the context is bound, no other thread uses the instance, and
//! the core vouches for a replay of the outline with the table.

use std::ptr::from_ref;
use std::sync::Arc;

use se_core::{LaunchDims, Result};

use super::outline::{Action, Entry, Outline};
use crate::driver::{Context, StreamHandle};
use crate::graph::{ExecHandle, GraphHandle, Node, NodeHandle};
use crate::runtime::gpu::Gpu;
use crate::runtime::op::{Op, Work, pattern};

/// Where updates accumulate, a graph is built anew after this many of them, or this many for each node.
/// That bounds their memory, which can be some KiB each, and spreads the cost of building thinly.
const MIN_UPDATES: usize = 1 << 12;
const UPDATES_PER_NODE: usize = 32;

pub struct Instance {
    gpu: Arc<Gpu>,
    /// The outermost, which owns the others.
    graphs: Vec<GraphHandle>,
    exec: Option<ExecHandle>,
    nodes: Vec<NodeHandle>,
    conditions: Vec<u64>,
    /// The stream that is captured, once a node has needed one.
    private: Option<StreamHandle>,
    /// What the nodes were last given, in the order of the outline's readers.
    cells: Vec<u64>,
    /// Room to list the nodes that an update is to change, and to mark each as listed.
    changed: Vec<usize>,
    is_changed: Vec<bool>,
    updates_left: usize,
}

impl Instance {
    /// # Safety
    ///
    /// The contract.
    pub unsafe fn build(gpu: &Arc<Gpu>, outline: &Outline, table: &[u64]) -> Result<Self> {
        let (context, count): (&dyn Context, _) = (&***gpu, outline.nodes.len());
        let budget = MIN_UPDATES.max(UPDATES_PER_NODE * count);
        // Dropping it destroys whatever was made before a failure.
        let mut this = Self {
            gpu: gpu.clone(),
            graphs: Vec::new(),
            exec: None,
            nodes: Vec::with_capacity(count),
            conditions: Vec::new(),
            private: None,
            cells: outline.readers.keys().map(|&cell| table[cell]).collect(),
            changed: Vec::with_capacity(count),
            is_changed: vec![false; count],
            updates_left: if context.updates_accumulate() { budget } else { usize::MAX },
        };
        let conditionals = || context.conditionals().expect("`can_plan` has seen them");
        // SAFETY: the contract; an entry names only graphs, nodes and conditions that are made before it.
        unsafe {
            this.graphs.push(context.create_graph()?);
            for Entry { graph, after, action } in &outline.nodes {
                let graph = this.graphs[*graph];
                let after: Vec<_> = after.iter().map(|&node| this.nodes[node]).collect();
                if let Action::Choose { condition, .. } = *action
                    && condition == this.conditions.len()
                {
                    this.conditions.push(conditionals().create_condition(graph)?);
                }
                let node = if let Action::Conditional { condition, choice } = *action {
                    let (condition, bodies) = (this.conditions[condition], &mut this.graphs);
                    conditionals().add_conditional(graph, &after, condition, choice, bodies)
                } else {
                    let add = |node: Node<'_>| context.add_node(graph, &after, node);
                    this.with_node(context, outline, action, table, add)
                };
                this.nodes.push(node?);
            }
            this.exec = Some(context.instantiate(this.graphs[0], count)?);
        }
        Ok(this)
    }

    pub fn exec(&self) -> ExecHandle {
        self.exec.expect("it is built")
    }

    /// Makes later launches use `table`. If that fails, the instance is of no more use.
    ///
    /// # Safety
    ///
    /// The contract.
    pub unsafe fn update(
        &mut self,
        context: &dyn Context,
        outline: &Outline,
        table: &[u64],
    ) -> bool {
        for (old, (&cell, readers)) in self.cells.iter_mut().zip(&outline.readers) {
            if std::mem::replace(old, table[cell]) != table[cell] {
                let is_new = |node: &&usize| !std::mem::replace(&mut self.is_changed[**node], true);
                self.changed.extend(readers.iter().filter(is_new));
            }
        }
        let Some(left) = self.updates_left.checked_sub(self.changed.len()) else { return false };
        self.updates_left = left;
        while let Some(changed) = self.changed.pop() {
            self.is_changed[changed] = false;
            let (exec, at, action) =
                (self.exec(), self.nodes[changed], &outline.nodes[changed].action);
            // SAFETY: the contract, and the node keeps its kind.
            let updated = unsafe {
                let update = |node: Node<'_>| context.update_node(exec, at, node);
                self.with_node(context, outline, action, table, update)
            };
            if updated.is_err() {
                return false;
            }
        }
        true
    }

    /// Calls `then` with what `action` is in a submission.
    ///
    /// # Safety
    ///
    /// The contract.
    unsafe fn with_node<R>(
        &mut self,
        context: &dyn Context,
        outline: &Outline,
        action: &Action,
        table: &[u64],
        then: impl FnOnce(Node<'_>) -> Result<R>,
    ) -> Result<R> {
        let step = match action {
            Action::Step(step) => step,
            Action::Choose { condition, place, last } => {
                let (address, bytes) = (place.resolve(table).start, place.bytes as u32);
                let parameters = &[
                    from_ref(&self.conditions[*condition]).cast(),
                    from_ref(&address).cast(),
                    from_ref(&bytes).cast(),
                    from_ref(last).cast(),
                ];
                let function = outline.chooser.as_ref().expect("a node chooses").function;
                return then(Node::Launch { function, dims: &LaunchDims::new(1), parameters });
            }
            Action::Conditional { .. } => unreachable!("it takes nothing from the table"),
        };
        let Some(Op::Work(work)) = step.with_command(table, |command| Op::from(command)) else {
            unreachable!("the step is a launch, copy or fill")
        };
        match work {
            Work::Launch { function, ref dims, ref parameters } => {
                then(Node::Launch { function, dims, parameters: &parameters.pointers() })
            }
            Work::Copy { direction, to, from, width, rows: 1 } => {
                then(Node::Copy { direction, to: to.address, from: from.address, bytes: width })
            }
            Work::Fill(fill) => {
                then(Node::Fill { address: fill.dst, pattern: pattern(&fill), bytes: fill.bytes })
            }
            // SAFETY: the contract, and `then` leaves the driver with a copy of the graph.
            _ => unsafe {
                let child = self.capture(context, &work)?;
                let result = then(Node::Child(child));
                let _ = context.destroy_graph(child);
                result
            },
        }
    }

    /// Gives a routine or a 2-D copy as a new graph.
    ///
    /// # Safety
    ///
    /// The contract.
    unsafe fn capture(&mut self, context: &dyn Context, work: &Work) -> Result<GraphHandle> {
        // SAFETY: the contract; only this thread knows the stream, and nothing runs on it.
        unsafe {
            let stream = self.private.take().map_or_else(|| context.create_stream(0), Ok)?;
            let captured = context.begin_capture(stream).and_then(|()| {
                let issued = work.issue(context, stream, &mut |_| unreachable!("it is no replay"));
                match (issued, context.end_capture(stream)) {
                    (Ok(()), ended) => ended,
                    (Err(error), ended) => {
                        let _ = ended.and_then(|graph| context.destroy_graph(graph));
                        Err(error)
                    }
                }
            });
            match captured {
                Ok(_) => self.private = Some(stream),
                // It may still be capturing, which would restrict this thread.
                Err(_) => _ = context.destroy_stream(stream),
            }
            captured
        }
    }
}

impl Drop for Instance {
    fn drop(&mut self) {
        let (exec, graph, private) = (self.exec, self.graphs.first().copied(), self.private);
        // SAFETY: the releaser binds the context, and an instance is kept until its launches are done.
        self.gpu.releaser.release(move |context| unsafe {
            let _ = exec.map(|exec| context.destroy_exec(exec));
            let _ = graph.map(|graph| context.destroy_graph(graph));
            let _ = private.map(|stream| context.destroy_stream(stream));
        });
    }
}
