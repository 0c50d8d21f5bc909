//! The nodes and edges of a graph, before any address is known.

use std::collections::BTreeMap;
use std::sync::Arc;

use se_core::backend::{Place, Step};
use se_core::internal::dependencies;
use smallvec::{SmallVec, smallvec};

use super::Chooser;
use crate::graph::Choice;

/// Graphs, nodes and conditions are numbered in the order that they are made. Graph 0 is the outermost.
#[derive(Default)]
pub struct Outline {
    pub nodes: Vec<Entry>,
    /// Each cell that matters, and the nodes that take a value from it.
    pub readers: BTreeMap<usize, Vec<usize>>,
    /// Present if any node chooses.
    pub chooser: Option<Arc<Chooser>>,
    /// Otherwise each step follows the one before it.
    can_branch: bool,
    bodies: usize,
    conditions: usize,
}

pub struct Entry {
    pub graph: usize,
    /// Earlier nodes of the same graph.
    pub after: SmallVec<[usize; 2]>,
    pub action: Action,
}

pub enum Action {
    /// A launch, copy or fill.
    Step(Step),
    /// Sets a condition to the value at `place`, or to `last` if that is less.
    Choose { condition: usize, place: Place, last: u32 },
    /// Makes the graphs of its bodies.
    Conditional { condition: usize, choice: Choice },
}

impl Outline {
    pub fn new(steps: &[Step], chooser: Option<Arc<Chooser>>, can_branch: bool) -> Self {
        let mut outline = Self { chooser, can_branch, ..Self::default() };
        outline.add_steps(0, steps);
        outline
    }

    fn add(&mut self, graph: usize, after: SmallVec<[usize; 2]>, action: Action) -> usize {
        let node = self.nodes.len();
        let cells: SmallVec<[usize; 4]> = match &action {
            Action::Step(step) => step.cells().collect(),
            Action::Choose { place, .. } => smallvec![place.cell],
            Action::Conditional { .. } => smallvec![],
        };
        for cell in cells {
            let readers = self.readers.entry(cell).or_default();
            if readers.last() != Some(&node) {
                readers.push(node);
            }
        }
        self.nodes.push(Entry { graph, after, action });
        node
    }

    /// Gives the nodes that no other follows.
    fn add_steps(&mut self, graph: usize, steps: &[Step]) -> SmallVec<[usize; 2]> {
        // Each step's last node, and whether it is followed.
        let mut ends: Vec<(usize, bool)> = Vec::with_capacity(steps.len());
        for (step, earlier) in steps.iter().zip(dependencies(steps)) {
            let previous = ends.len().checked_sub(1);
            let follow = |step: usize| {
                ends[step].1 = true;
                ends[step].0
            };
            let after = if self.can_branch {
                earlier.into_iter().map(follow).collect()
            } else {
                previous.into_iter().map(follow).collect()
            };
            let end = match step {
                Step::While { condition, .. } => {
                    self.add_choice(graph, after, *condition, Choice::While, step)
                }
                Step::Case { index, branches } => {
                    self.add_choice(graph, after, *index, Choice::Switch(branches.len()), step)
                }
                _ => self.add(graph, after, Action::Step(step.clone())),
            };
            ends.push((end, false));
        }
        ends.into_iter().filter(|(_, is_followed)| !is_followed).map(|(node, _)| node).collect()
    }

    fn add_choice(
        &mut self,
        graph: usize,
        after: SmallVec<[usize; 2]>,
        place: Place,
        choice: Choice,
        step: &Step,
    ) -> usize {
        let (condition, first_body) = (self.conditions, self.bodies + 1);
        self.conditions += 1;
        self.bodies += step.bodies().len();
        // A switch node would run no body for an index out of range.
        let last = if let Choice::Switch(count) = choice { count as u32 - 1 } else { 1 };
        let choose = || Action::Choose { condition, place, last };
        let chosen = self.add(graph, after, choose());
        let node = self.add(graph, smallvec![chosen], Action::Conditional { condition, choice });
        for (body, steps) in (first_body..).zip(step.bodies()) {
            let ends = self.add_steps(body, steps);
            if choice == Choice::While {
                self.add(body, ends, choose());
            }
        }
        node
    }
}
