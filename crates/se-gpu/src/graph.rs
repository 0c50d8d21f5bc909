//! The thin layer over a vendor's graphs. Its rules are those of [`driver`](crate::driver).

use std::ffi::c_void;

use se_core::{LaunchDims, Result};

use crate::driver::{Direction, FunctionHandle, Pattern, StreamHandle, handles};

handles! {
    /// A `CUgraph` or `hipGraph_t`.
    GraphHandle;
    /// A `CUgraphNode` or `hipGraphNode_t`. It lives as long as its graph.
    NodeHandle;
    /// A `CUgraphExec` or `hipGraphExec_t`.
    ExecHandle;
}

impl NodeHandle {
    /// A list as drivers take it: a pointer, which is null if it is empty, and a length.
    pub fn list(nodes: &[Self]) -> (*const Self, usize) {
        (if nodes.is_empty() { std::ptr::null() } else { nodes.as_ptr() }, nodes.len())
    }
}

/// What a node does. The driver copies all of it before the call that takes it returns.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs, reason = "the fields are the arguments of the `Context` method named")]
pub enum Node<'a> {
    /// As [`Context::launch`](crate::driver::Context::launch).
    Launch { function: FunctionHandle, dims: &'a LaunchDims, parameters: &'a [*const c_void] },
    /// As [`Context::copy`](crate::driver::Context::copy), with pinned host memory.
    Copy { direction: Direction, to: usize, from: usize, bytes: usize },
    /// As [`Context::fill`](crate::driver::Context::fill).
    Fill { address: usize, pattern: Pattern, bytes: usize },
    /// Runs a graph that has no conditional node.
    Child(GraphHandle),
}

/// A context's graphs.
///
/// # Safety
///
/// That of [`Context`](crate::driver::Context). Also, one thread at a time uses a graph and what was
/// instantiated from it.
///
/// ```
/// use se_gpu::driver::{Context, Pattern};
/// use se_gpu::graph::{GraphHandle, Node};
///
/// /// # Safety
/// /// The context is bound, and owns the graph and the word at `address`.
/// unsafe fn add_clear(context: &dyn Context, graph: GraphHandle, address: usize) -> se_core::Result<()> {
///     let clear = Node::Fill { address, pattern: Pattern::U32(0), bytes: 4 };
///     // SAFETY: the caller's promise.
///     unsafe { context.add_node(graph, &[], clear) }.map(drop)
/// }
/// ```
#[allow(clippy::missing_safety_doc, reason = "the trait states the one contract of all methods")]
pub trait Graphs {
    /// Makes an empty graph.
    unsafe fn create_graph(&self) -> Result<GraphHandle>;
    /// Destroys a graph, with the bodies of its conditional nodes.
    unsafe fn destroy_graph(&self, graph: GraphHandle) -> Result<()>;
    /// Whether every edge of a graph that is not one chain is honoured.
    fn can_branch(&self) -> bool;
    /// Adds a node that follows those in `after`, which are distinct nodes of `graph`.
    unsafe fn add_node(
        &self,
        graph: GraphHandle,
        after: &[NodeHandle],
        node: Node<'_>,
    ) -> Result<NodeHandle>;

    /// Has the stream's work recorded instead of run. Until the capture ends, which it must on this
    /// thread, the thread may not allocate, free or wait.
    unsafe fn begin_capture(&self, stream: StreamHandle) -> Result<()>;
    /// Gives what was recorded as a new graph.
    unsafe fn end_capture(&self, stream: StreamHandle) -> Result<GraphHandle>;

    /// Makes a graph of this many nodes ready to launch. Keep `graph` for as long as the result is updated.
    unsafe fn instantiate(&self, graph: GraphHandle, nodes: usize) -> Result<ExecHandle>;
    /// Destroys an executable graph whose launches have finished.
    unsafe fn destroy_exec(&self, exec: ExecHandle) -> Result<()>;
    /// Changes the addresses and scalars of a node, for later launches only. A driver may refuse.
    unsafe fn update_node(&self, exec: ExecHandle, at: NodeHandle, node: Node<'_>) -> Result<()>;
    /// Whether each update takes memory that only [`destroy_exec`](Self::destroy_exec) gives back.
    fn updates_accumulate(&self) -> bool;
    /// Enqueues a graph. The stream must already follow any unfinished launch of `exec`.
    unsafe fn launch_graph(&self, stream: StreamHandle, exec: ExecHandle) -> Result<()>;

    /// Present if a graph can loop and branch.
    fn conditionals(&self) -> Option<&dyn Conditionals>;
}

/// What a conditional node does with its condition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Choice {
    /// Runs its one body for as long as the condition is not zero.
    While,
    /// Runs the body of that number among this many, or none if there is no such body.
    Switch(usize),
}

/// Nodes that hold graphs, and decide on the device which of them to run.
///
/// # Safety
///
/// That of [`Graphs`].
#[allow(clippy::missing_safety_doc, reason = "the trait states the one contract of all methods")]
pub trait Conditionals {
    /// The code of `se_choose`, the kernel in `choose.cu`.
    fn chooser(&self) -> &'static [u8];
    /// Makes the condition for one conditional node of `graph`. Kernels set it.
    unsafe fn create_condition(&self, graph: GraphHandle) -> Result<u64>;
    /// Adds a conditional node, and appends its empty bodies, which it owns, to `bodies`.
    unsafe fn add_conditional(
        &self,
        graph: GraphHandle,
        after: &[NodeHandle],
        condition: u64,
        choice: Choice,
        bodies: &mut Vec<GraphHandle>,
    ) -> Result<NodeHandle>;
}
