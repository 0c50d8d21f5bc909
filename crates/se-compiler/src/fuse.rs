//! Deciding which kernel computes each node, and which nodes are kept in memory.
//!
//! A node joins the kernel of its earliest user, if that asks for no element twice. That kernel also
//! stores it if later ones need it, so nothing is computed twice and no cycle can form. Views,
//! splats and iotas cost nothing, and every kernel looks through them.

use crate::graph::{Graph, Id, Node, Op};

/// The most operands that one kernel's nodes have together. It keeps compiling linear, the recursion
/// that builds a kernel shallow, and its arguments within a GPU's 4 KiB.
const MAX_OPERANDS: usize = 400;
/// The most views of views that are looked through.
const MAX_VIEWS: usize = 8;

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    /// No step is needed for it.
    None,
    /// It has a step of its own, which leaves it in memory.
    Root,
    /// The kernel of `root` computes it.
    Fused { root: Id, is_stored: bool },
}

/// How a kernel comes to a node.
#[derive(Clone, Copy, PartialEq)]
struct Route {
    /// The last view on the way, or else the root. Users that agree on it ask for the same elements.
    through: Id,
    /// Whether the kernel asks for each element exactly once.
    covers: bool,
}

/// What a node's users want of it.
#[derive(Clone, Copy)]
struct Demand {
    /// The roots of the earliest and the latest.
    first: Id,
    last: Id,
    /// That of the earliest, if there is just one and it could compute the node.
    route: Option<Route>,
    in_memory: bool,
    views: usize,
}

impl Demand {
    fn by(root: Id, route: Option<Route>) -> Self {
        Self { first: root, last: root, route, in_memory: false, views: 0 }
    }

    fn in_memory(root: Id) -> Self {
        Self { in_memory: true, ..Self::by(root, None) }
    }

    fn and(self, other: Self) -> Self {
        let earliest = if self.first < other.first { self } else { other };
        let agree = self.first != other.first || self.route == other.route;
        Self {
            first: earliest.first,
            last: self.last.max(other.last),
            route: earliest.route.filter(|_| agree),
            in_memory: self.in_memory || other.in_memory,
            views: self.views.max(other.views),
        }
    }
}

struct Pass<'a> {
    nodes: &'a [Node],
    demands: Vec<Option<Demand>>,
    /// By root.
    operands: Vec<usize>,
    /// The update that would like each node's memory for itself.
    heirs: Vec<Option<Id>>,
}

/// The role of each node.
pub fn fuse(graph: &Graph) -> Vec<Role> {
    let (nodes, len) = (&graph.nodes[..], graph.nodes.len());
    let mut pass =
        Pass { nodes, demands: vec![None; len], operands: vec![0; len], heirs: vec![None; len] };
    graph.results.iter().for_each(|&result| pass.ask(result, Demand::in_memory(len)));
    let mut roles = vec![Role::None; len];
    for id in (0..len).rev() {
        if let Some(demand) =
            pass.demands[id].or(nodes[id].has_effects().then(|| Demand::in_memory(id)))
        {
            roles[id] = pass.choose(id, demand);
            pass.pass_on(id, demand, roles[id]);
        }
    }
    roles
}

impl Pass<'_> {
    fn ask(&mut self, id: Id, demand: Demand) {
        self.demands[id] = Some(self.demands[id].map_or(demand, |old| old.and(demand)));
    }

    /// Whether reading the node's inputs as late as `root` would force an update to copy one.
    fn delays_update(&self, id: Id, root: Id) -> bool {
        self.nodes[id].inputs.iter().any(|&input| {
            self.nodes[id].len < self.nodes[input].len
                && self.heirs[input].is_some_and(|update| update <= root)
        })
    }

    fn choose(&self, id: Id, demand: Demand) -> Role {
        let Demand { first, last, route, in_memory, views } = demand;
        match (&self.nodes[id].op, route) {
            (Op::Parameter | Op::Part | Op::Undefined, _) => Role::None,
            (Op::Splat(_) | Op::Iota, _) if !in_memory => Role::None,
            (Op::View(_), _)
                if !in_memory && views < MAX_VIEWS && !self.delays_update(id, last) =>
            {
                Role::None
            }
            (Op::Map(_) | Op::Gather(_), Some(route))
                if (route.covers || first == last)
                    && self.operands[first] < MAX_OPERANDS
                    && !self.delays_update(id, first) =>
            {
                Role::Fused { root: first, is_stored: first < last }
            }
            _ => Role::Root,
        }
    }

    /// Adds the node's own demands to its inputs.
    fn pass_on(&mut self, id: Id, demand: Demand, role: Role) {
        let node = &self.nodes[id];
        let own = match role {
            Role::None => demand,
            Role::Root => Demand::by(id, Some(Route { through: id, covers: true })),
            Role::Fused { root, .. } => Demand::by(root, demand.route),
        };
        let partial = own.route.map(|route| Route { covers: false, ..route });
        for (place, &input) in node.inputs.iter().enumerate() {
            let len = self.nodes[input].len;
            let demand = match (&node.op, place) {
                (Op::View(layout), _) => {
                    // A scalar is computed outside the loops, however often it is repeated.
                    let route =
                        own.route.filter(|_| node.len <= len || len == 1).map(|route| Route {
                            through: id,
                            covers: route.covers && node.len == len && layout.is_permutation(),
                        });
                    Demand { route, views: own.views + 1, ..own }
                }
                (Op::Gather(_), 0) => Demand { route: None, ..own },
                (Op::Reduce(_), _) if place >= node.inputs.len() / 2 => {
                    Demand { route: None, ..own }
                }
                (Op::Update(_), 2) => Demand { route: partial, ..own },
                (Op::Map(_) | Op::Gather(_) | Op::Reduce(_), _) | (Op::Update(_), 1) => own,
                (Op::Update(_), _) => {
                    self.heirs[input].get_or_insert(id);
                    Demand::in_memory(id)
                }
                _ => Demand::in_memory(id),
            };
            if demand.route.is_some() && !matches!(self.nodes[input].op, Op::Splat(_)) {
                self.operands[demand.first] += 1;
            }
            self.ask(input, demand);
        }
    }
}
