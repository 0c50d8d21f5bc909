//! Graphs. "The contract" is that of [`Graphs`].

use std::ffi::c_uint;
use std::{mem, ptr};

use cudarc::driver::sys::CUgraphConditionalNodeType::*;
use cudarc::driver::sys::CUgraphNodeType::*;
use cudarc::driver::sys::{self, CUcontext, CUgraphNodeParams};
use se_core::Result;
use se_gpu::convert::{Launch, narrow};
use se_gpu::driver::{Context, StreamHandle};
use se_gpu::graph::{Choice, Conditionals, ExecHandle, GraphHandle, Graphs, Node, NodeHandle};

use crate::context::{CudaContext, memory_types};
use crate::driver::is_before_7_5;
use crate::kernel::cluster_attribute;

/// Checked in, so that loops work where only the driver is installed.
const CHOOSE_PTX: &str = include_str!("choose.ptx");

/// The driver wants every byte that is not used to be zero, so only single fields are ever assigned.
fn zeroed_parameters() -> CUgraphNodeParams {
    // SAFETY: it is plain data, and 0 is the type of a kernel node.
    unsafe { mem::zeroed() }
}

impl CudaContext {
    fn parameters(&self, node: Node<'_>) -> Result<CUgraphNodeParams> {
        let (mut all, context) = (zeroed_parameters(), self.native() as CUcontext);
        let of = &mut all.__bindgen_anon_1;
        all.type_ = match node {
            Node::Launch { function, dims, parameters } => {
                let Launch { grid, block, shared_bytes, parameters } =
                    Launch::new(dims, parameters)?;
                of.kernel.func = function.0.cast();
                [of.kernel.gridDimX, of.kernel.gridDimY, of.kernel.gridDimZ] = grid;
                [of.kernel.blockDimX, of.kernel.blockDimY, of.kernel.blockDimZ] = block;
                of.kernel.sharedMemBytes = shared_bytes;
                of.kernel.kernelParams = parameters.cast_mut().cast();
                CU_GRAPH_NODE_TYPE_KERNEL
            }
            Node::Copy { direction, to, from, bytes } => {
                of.memcpy.copyCtx = context;
                macro_rules! set {
                    ($($field:ident: $value:expr),*) => { $(of.memcpy.copyParams.$field = $value;)* };
                }
                let (to_type, from_type) = memory_types(direction);
                set!(srcMemoryType: from_type, srcHost: from as _, srcDevice: from as _);
                set!(dstMemoryType: to_type, dstHost: to as _, dstDevice: to as _);
                set!(WidthInBytes: bytes, Height: 1, Depth: 1);
                CU_GRAPH_NODE_TYPE_MEMCPY
            }
            Node::Fill { address, pattern, bytes } => {
                let (value, size) = pattern.value_and_size();
                (of.memset.dst, of.memset.ctx) = (address as _, context);
                (of.memset.value, of.memset.elementSize) = (value, size);
                (of.memset.width, of.memset.height) = (bytes / size as usize, 1);
                CU_GRAPH_NODE_TYPE_MEMSET
            }
            Node::Child(graph) => {
                of.graph.graph = graph.0.cast();
                CU_GRAPH_NODE_TYPE_GRAPH
            }
        };
        Ok(all)
    }

    /// # Safety
    /// The contract.
    unsafe fn add(
        &self,
        graph: GraphHandle,
        after: &[NodeHandle],
        parameters: &mut CUgraphNodeParams,
    ) -> Result<NodeHandle> {
        let (mut node, edges) = (NodeHandle(ptr::null_mut()), ptr::null());
        let (after, count) = NodeHandle::list(after);
        // SAFETY: the contract; the result goes to a local.
        unsafe { self.api.cuGraphAddNode_v2(&mut node, graph, after, edges, count, parameters) }
            .check()?;
        Ok(node)
    }
}

impl Graphs for CudaContext {
    unsafe fn create_graph(&self) -> Result<GraphHandle> {
        let mut graph = GraphHandle(ptr::null_mut());
        // SAFETY: the result goes to a local.
        unsafe { self.api.cuGraphCreate(&mut graph, 0) }.check().map(|()| graph)
    }

    unsafe fn destroy_graph(&self, graph: GraphHandle) -> Result<()> {
        // SAFETY: by the contract, the graph is alive.
        unsafe { self.api.cuGraphDestroy(graph) }.check()
    }

    fn can_branch(&self) -> bool {
        true
    }

    unsafe fn add_node(
        &self,
        graph: GraphHandle,
        after: &[NodeHandle],
        node: Node<'_>,
    ) -> Result<NodeHandle> {
        // SAFETY: it has the same contract.
        let added = unsafe { self.add(graph, after, &mut self.parameters(node)?) }?;
        if let Node::Launch { dims, .. } = node
            && let Some(cluster) = dims.cluster
        {
            let attribute = cluster_attribute(cluster)?;
            // SAFETY: the node is alive, and the value is of the attribute's type.
            unsafe {
                self.api.cuGraphKernelNodeSetAttribute(added, attribute.id, &attribute.value)
            }
            .check()?;
        }
        Ok(added)
    }

    unsafe fn begin_capture(&self, stream: StreamHandle) -> Result<()> {
        let mode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
        // SAFETY: by the contract, the stream is alive.
        unsafe { self.api.cuStreamBeginCapture_v2(stream, mode) }.check()
    }

    unsafe fn end_capture(&self, stream: StreamHandle) -> Result<GraphHandle> {
        let mut graph = GraphHandle(ptr::null_mut());
        // SAFETY: by the contract the stream is alive, and the result goes to a local.
        unsafe { self.api.cuStreamEndCapture(stream, &mut graph) }.check().map(|()| graph)
    }

    unsafe fn instantiate(&self, graph: GraphHandle, _nodes: usize) -> Result<ExecHandle> {
        let mut exec = ExecHandle(ptr::null_mut());
        // SAFETY: by the contract the graph is alive, and the result goes to a local.
        unsafe { self.api.cuGraphInstantiateWithFlags(&mut exec, graph, 0) }.check().map(|()| exec)
    }

    unsafe fn destroy_exec(&self, exec: ExecHandle) -> Result<()> {
        // SAFETY: by the contract, it is alive.
        unsafe { self.api.cuGraphExecDestroy(exec) }.check()
    }

    unsafe fn update_node(&self, exec: ExecHandle, at: NodeHandle, node: Node<'_>) -> Result<()> {
        // SAFETY: by the contract, the handles and what the node names are valid.
        unsafe { self.api.cuGraphExecNodeSetParams(exec, at, &mut self.parameters(node)?) }.check()
    }

    fn updates_accumulate(&self) -> bool {
        false
    }

    unsafe fn launch_graph(&self, stream: StreamHandle, exec: ExecHandle) -> Result<()> {
        // SAFETY: by the contract, all that its nodes name is valid until it has run.
        unsafe { self.api.cuGraphLaunch(exec, stream) }.check()
    }

    /// Switch nodes came with CUDA 12.8, which is the oldest driver that is accepted. The chooser's code
    /// is for 7.5 and later.
    fn conditionals(&self) -> Option<&dyn Conditionals> {
        (!is_before_7_5(&self.description().architecture)).then_some(self)
    }
}

impl Conditionals for CudaContext {
    fn chooser(&self) -> &'static [u8] {
        CHOOSE_PTX.as_bytes()
    }

    unsafe fn create_condition(&self, graph: GraphHandle) -> Result<u64> {
        let (mut condition, context) = (0, self.native() as CUcontext);
        // SAFETY: by the contract the graph is alive, and the result goes to a local.
        unsafe { self.api.cuGraphConditionalHandleCreate(&mut condition, graph, context, 0, 0) }
            .check()?;
        Ok(condition)
    }

    unsafe fn add_conditional(
        &self,
        graph: GraphHandle,
        after: &[NodeHandle],
        condition: u64,
        choice: Choice,
        bodies: &mut Vec<GraphHandle>,
    ) -> Result<NodeHandle> {
        let (kind, count) = match choice {
            Choice::While => (CU_GRAPH_COND_TYPE_WHILE, 1),
            Choice::Switch(count) => (CU_GRAPH_COND_TYPE_SWITCH, count),
        };
        let mut all = zeroed_parameters();
        all.type_ = CU_GRAPH_NODE_TYPE_CONDITIONAL;
        let of = &mut all.__bindgen_anon_1;
        (of.conditional.handle, of.conditional.type_) = (condition, kind);
        of.conditional.size = narrow::<c_uint>("number of branches", count)?;
        of.conditional.ctx = self.native() as CUcontext;
        // SAFETY: the contract. On success the driver points the parameters at `count` graphs.
        unsafe {
            let node = self.add(graph, after, &mut all)?;
            let made = all.__bindgen_anon_1.conditional.phGraph_out;
            bodies.extend_from_slice(std::slice::from_raw_parts(made.cast(), count));
            Ok(node)
        }
    }
}
