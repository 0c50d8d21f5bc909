//! Graphs. "The contract" is that of [`Graphs`].

use std::ffi::c_void;
use std::{ptr, thread};

use se_core::{Error, ErrorKind, LaunchDims, Result};
use se_gpu::convert::Launch;
use se_gpu::driver::{Context, FunctionHandle, Pattern, StreamHandle};
use se_gpu::graph::{Conditionals, ExecHandle, GraphHandle, Graphs, Node, NodeHandle};

use crate::context::{HipContext, copy_kind};
use crate::sys::{self, hipKernelNodeParams, hipMemsetParams};

/// HIP instantiates a graph by recursion along its edges, so a long one gets a thread with the stack
/// for it. This is several times the size of a frame.
const STACK_PER_NODE: usize = 1 << 10;
const SPARE_STACK: usize = 512 << 10;

/// `func` is documented as a host function's address. HIP also takes a module's function there, which is
/// how it captures `hipModuleLaunchKernel`.
fn kernel(
    function: FunctionHandle,
    dims: &LaunchDims,
    parameters: &[*const c_void],
) -> Result<hipKernelNodeParams> {
    let Launch { grid, block, shared_bytes, parameters } = Launch::new(dims, parameters)?;
    Ok(hipKernelNodeParams {
        blockDim: block,
        extra: ptr::null_mut(),
        func: function,
        gridDim: grid,
        kernelParams: parameters,
        sharedMemBytes: shared_bytes,
    })
}

fn memset(dst: usize, pattern: Pattern, bytes: usize) -> hipMemsetParams {
    let (value, size) = pattern.value_and_size();
    let width = bytes / size as usize;
    hipMemsetParams { dst, elementSize: size, height: 1, pitch: 0, value, width }
}

impl Graphs for HipContext {
    unsafe fn create_graph(&self) -> Result<GraphHandle> {
        let mut graph = GraphHandle(ptr::null_mut());
        // SAFETY: the result goes to a local.
        unsafe { self.api.hipGraphCreate(&mut graph, 0) }.check().map(|()| graph)
    }

    unsafe fn destroy_graph(&self, graph: GraphHandle) -> Result<()> {
        // SAFETY: by the contract, the graph is alive.
        unsafe { self.api.hipGraphDestroy(graph) }.check()
    }

    /// HIP spreads branches over streams, and then drops edges from a child graph and those past a
    /// node's fourth. A chain is also the only shape whose packets it prepares ahead of the launch.
    fn can_branch(&self) -> bool {
        false
    }

    unsafe fn add_node(
        &self,
        graph: GraphHandle,
        after: &[NodeHandle],
        node: Node<'_>,
    ) -> Result<NodeHandle> {
        let (api, mut added) = (self.api, NodeHandle(ptr::null_mut()));
        let (out, (after, count)) = (&mut added, NodeHandle::list(after));
        // SAFETY: by the contract, the handles and what the node names are valid.
        let status = unsafe {
            match node {
                Node::Launch { function, dims, parameters } => {
                    let kernel = kernel(function, dims, parameters)?;
                    api.hipGraphAddKernelNode(out, graph, after, count, &kernel)
                }
                Node::Copy { direction, to, from, bytes } => {
                    let (to, from, kind) = (to as _, from as _, copy_kind(direction));
                    api.hipGraphAddMemcpyNode1D(out, graph, after, count, to, from, bytes, kind)
                }
                Node::Fill { address, pattern, bytes } => api.hipGraphAddMemsetNode(
                    out,
                    graph,
                    after,
                    count,
                    &memset(address, pattern, bytes),
                ),
                Node::Child(child) => {
                    api.hipGraphAddChildGraphNode(out, graph, after, count, child)
                }
            }
        };
        status.check().map(|()| added)
    }

    unsafe fn begin_capture(&self, stream: StreamHandle) -> Result<()> {
        // SAFETY: by the contract, the stream is alive.
        unsafe { self.api.hipStreamBeginCapture(stream, sys::hipStreamCaptureModeThreadLocal) }
            .check()
    }

    unsafe fn end_capture(&self, stream: StreamHandle) -> Result<GraphHandle> {
        let mut graph = GraphHandle(ptr::null_mut());
        // SAFETY: by the contract the stream is alive, and the result goes to a local.
        unsafe { self.api.hipStreamEndCapture(stream, &mut graph) }.check().map(|()| graph)
    }

    unsafe fn instantiate(&self, graph: GraphHandle, nodes: usize) -> Result<ExecHandle> {
        let instantiate = || {
            let mut exec = ExecHandle(ptr::null_mut());
            // SAFETY: the device is current, by the contract the graph is alive, and the result goes to
            // a local.
            unsafe { self.api.hipGraphInstantiateWithFlags(&mut exec, graph, 0) }
                .check()
                .map(|()| exec)
        };
        if nodes * STACK_PER_NODE <= SPARE_STACK {
            return instantiate();
        }
        thread::scope(|scope| {
            let roomy = thread::Builder::new().stack_size(SPARE_STACK + nodes * STACK_PER_NODE);
            let thread = roomy.spawn_scoped(scope, || self.bind().and_then(|()| instantiate()));
            let thread = thread.map_err(|error| {
                Error::with_source(
                    ErrorKind::OutOfMemory,
                    format_args!("no stack for a graph of {nodes} nodes"),
                    error,
                )
            })?;
            thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    }

    unsafe fn destroy_exec(&self, exec: ExecHandle) -> Result<()> {
        // SAFETY: by the contract, it is alive and idle.
        unsafe { self.api.hipGraphExecDestroy(exec) }.check()
    }

    unsafe fn update_node(&self, exec: ExecHandle, at: NodeHandle, node: Node<'_>) -> Result<()> {
        let api = self.api;
        // SAFETY: by the contract, the handles and what the node names are valid.
        let status = unsafe {
            match node {
                Node::Launch { function, dims, parameters } => api.hipGraphExecKernelNodeSetParams(
                    exec,
                    at,
                    &kernel(function, dims, parameters)?,
                ),
                Node::Copy { direction, to, from, bytes } => {
                    let kind = copy_kind(direction);
                    api.hipGraphExecMemcpyNodeSetParams1D(exec, at, to as _, from as _, bytes, kind)
                }
                Node::Fill { address, pattern, bytes } => {
                    api.hipGraphExecMemsetNodeSetParams(exec, at, &memset(address, pattern, bytes))
                }
                Node::Child(child) => api.hipGraphExecChildGraphNodeSetParams(exec, at, child),
            }
        };
        status.check()
    }

    /// Each update writes its kernel's arguments to a new place in a pool of the executable graph.
    fn updates_accumulate(&self) -> bool {
        true
    }

    unsafe fn launch_graph(&self, stream: StreamHandle, exec: ExecHandle) -> Result<()> {
        // SAFETY: by the contract, all that its nodes name is valid until it has run.
        unsafe { self.api.hipGraphLaunch(exec, stream) }.check()
    }

    fn conditionals(&self) -> Option<&dyn Conditionals> {
        None
    }
}
