//! Both vendors' calls for graphs and stream capture.

use std::mem::MaybeUninit;

use super::cuda::Copy3D;
use super::hip::sides;
use super::{Array, Out};
use crate::Vendor::{Cuda, Hip};
use crate::error::{Code, Result, require};
use crate::host::Geometry;
use crate::model::{Driver, Handle, Launch, NodeParams};

/// `CUgraphNodeParams` as words: the type, reserved zeros, then the union.
const NODE_WORDS: usize = 32;
const UNION: usize = 2;

/// `CUDA_KERNEL_NODE_PARAMS_v3`.
#[repr(C)]
struct CudaKernel {
    function: Handle,
    grid: [u32; 3],
    block: [u32; 3],
    shared: u32,
    params: Array<Array<u8>>,
    extra: usize,
    library_kernel_and_context: [Handle; 2],
}

/// `CUDA_MEMCPY_NODE_PARAMS`.
#[repr(C)]
struct CudaCopy {
    flags: [u32; 2],
    context: Handle,
    copy: Copy3D,
}

/// `CUDA_MEMSET_NODE_PARAMS_v2`.
#[repr(C)]
struct CudaFill {
    address: usize,
    pitch: usize,
    value: u32,
    size: u32,
    count: usize,
    rows: usize,
    context: Handle,
}

/// `CUDA_CONDITIONAL_NODE_PARAMS`.
#[repr(C)]
struct CudaConditional {
    condition: Handle,
    kind: u32,
    count: u32,
    bodies: usize,
    context: Handle,
}

/// The member of a `CUgraphNodeParams`, all of whose other bytes must be zero.
fn member<T>(params: &Array<usize>) -> Result<Array<T>> {
    let words = params.get(NODE_WORDS)?;
    let mut unused = words[UNION + size_of::<T>().div_ceil(8)..].iter().chain([&words[1]]);
    require(words[0] >> 32 == 0 && unused.all(|&word| word == 0), Code::INVALID_VALUE)?;
    Ok(params.skip(UNION).cast())
}

fn cuda_node(d: &Driver, params: &Array<usize>) -> Result<NodeParams> {
    Ok(match *params.first()? as u32 {
        0 => {
            let CudaKernel { function, grid, block, shared, params, extra, .. } =
                *member(params)?.first()?;
            let geometry = Geometry { grid, block, shared };
            NodeParams::Launch(Launch {
                function,
                stream: 0,
                geometry,
                cluster: None,
                params,
                extra,
            })
        }
        1 => {
            let copy = member(params)?;
            let CudaCopy { flags, context, copy } = copy.first()?;
            let Copy3D { from, to, extent: [bytes, rest @ ..] } = copy;
            d.context(*context)?;
            require(*flags == [0; 2], Code::INVALID_VALUE)?;
            require(*rest == [1; 2], Code::NOT_SUPPORTED)?;
            NodeParams::Copy { to: to.end()?, from: from.end()?, bytes: *bytes }
        }
        2 => {
            let CudaFill { address, value, size, count, rows, context, .. } =
                *member(params)?.first()?;
            d.context(context)?;
            require(rows == 1, Code::NOT_SUPPORTED)?;
            NodeParams::Fill { address, value, size: size as usize, count }
        }
        4 => NodeParams::Child(*member(params)?.first()?),
        _ => return Err(Code::NOT_SUPPORTED),
    })
}

fn add_conditional(
    d: &mut Driver,
    graph: Handle,
    after: &[Handle],
    params: Out<usize>,
) -> Result<Handle> {
    let CudaConditional { condition, kind, count, context, .. } =
        *member(&params.as_input())?.first()?;
    d.context(context)?;
    // A while node and a switch node.
    require(kind == 1 || kind == 2, Code::NOT_SUPPORTED)?;
    let (node, bodies) = d.add_conditional(graph, after, condition, kind == 1, count as usize)?;
    params.skip(UNION + std::mem::offset_of!(CudaConditional, bodies) / 8).set(bodies)?;
    Ok(node)
}

exports! {
    let d = Driver::ready(Cuda)?;

    fn cuGraphCreate(out: Out<Handle>, flags: u32) { out.set_with(|| d.create_graph(flags)) }
    fn cuGraphDestroy(graph: Handle) { d.destroy_graph(graph) }
    fn cuGraphAddNode_v2(
        out: Out<Handle>, graph: Handle, after: Array<Handle>, edges: usize, count: usize,
        params: Out<usize>,
    ) {
        const CONDITIONAL: u32 = 13;
        require(edges == 0, Code::NOT_SUPPORTED)?;
        let after = after.get(count)?;
        if *params.as_input().first()? as u32 == CONDITIONAL {
            return out.set_with(|| add_conditional(&mut d, graph, after, params));
        }
        let node = cuda_node(&d, &params.as_input())?;
        out.set_with(|| d.add_node(graph, after, node))
    }
    fn cuGraphKernelNodeSetAttribute(node: Handle, which: u32, value: Array<[u32; 3]>) {
        const CLUSTER_DIMENSION: u32 = 4;
        require(which == CLUSTER_DIMENSION, Code::NOT_SUPPORTED)?;
        d.set_node_cluster(node, *value.first()?)
    }
    fn cuGraphConditionalHandleCreate(
        out: Out<Handle>, graph: Handle, context: Handle, _default: u32, flags: u32,
    ) {
        require(flags == 0, Code::NOT_SUPPORTED)?;
        out.set_with(|| d.create_condition(graph, context))
    }
    fn cuStreamBeginCapture_v2(stream: Handle, mode: u32) { d.begin_capture(stream, mode) }
    fn cuStreamEndCapture(stream: Handle, out: Out<Handle>) { out.set_with(|| d.end_capture(stream)) }
    fn cuGraphInstantiateWithFlags(out: Out<Handle>, graph: Handle, flags: u64) {
        out.set_with(|| d.instantiate(graph, flags))
    }
    fn cuGraphExecDestroy(exec: Handle) { d.destroy_exec(exec) }
    fn cuGraphExecNodeSetParams(exec: Handle, node: Handle, params: Array<usize>) {
        let new = cuda_node(&d, &params)?;
        d.update_node(exec, node, new)
    }
    fn cuGraphLaunch(exec: Handle, stream: Handle) { d.launch_graph(exec, stream) }
}

/// `hipKernelNodeParams`.
#[repr(C)]
struct HipKernel {
    block: [u32; 3],
    extra: usize,
    function: Handle,
    grid: [u32; 3],
    params: Array<Array<u8>>,
    shared: u32,
}

/// `hipMemsetParams`.
#[repr(C)]
struct HipFill {
    address: usize,
    size: u32,
    rows: usize,
    pitch: MaybeUninit<usize>,
    value: u32,
    count: usize,
}

fn hip_kernel(kernel: Array<HipKernel>) -> Result<NodeParams> {
    let HipKernel { block, extra, function, grid, params, shared } = *kernel.first()?;
    let geometry = Geometry { grid, block, shared };
    Ok(NodeParams::Launch(Launch { function, stream: 0, geometry, cluster: None, params, extra }))
}

fn hip_copy(to: usize, from: usize, bytes: usize, kind: u32) -> Result<NodeParams> {
    let sides = sides(kind)?;
    Ok(NodeParams::Copy { to: sides.0.at(to), from: sides.1.at(from), bytes })
}

fn hip_fill(fill: Array<HipFill>) -> Result<NodeParams> {
    let HipFill { address, size, rows, value, count, .. } = *fill.first()?;
    require(rows == 1, Code::NOT_SUPPORTED)?;
    Ok(NodeParams::Fill { address, value, size: size as usize, count })
}

exports! {
    let d = Driver::ready(Hip)?;

    fn hipGraphCreate(out: Out<Handle>, flags: u32) { out.set_with(|| d.create_graph(flags)) }
    fn hipGraphDestroy(graph: Handle) { d.destroy_graph(graph) }
    fn hipGraphAddKernelNode(
        out: Out<Handle>, graph: Handle, after: Array<Handle>, count: usize, kernel: Array<HipKernel>,
    ) {
        out.set_with(|| d.add_node(graph, after.get(count)?, hip_kernel(kernel)?))
    }
    fn hipGraphAddMemcpyNode1D(
        out: Out<Handle>, graph: Handle, after: Array<Handle>, count: usize,
        to: usize, from: usize, bytes: usize, kind: u32,
    ) {
        out.set_with(|| d.add_node(graph, after.get(count)?, hip_copy(to, from, bytes, kind)?))
    }
    fn hipGraphAddMemsetNode(
        out: Out<Handle>, graph: Handle, after: Array<Handle>, count: usize, fill: Array<HipFill>,
    ) {
        out.set_with(|| d.add_node(graph, after.get(count)?, hip_fill(fill)?))
    }
    fn hipGraphAddChildGraphNode(
        out: Out<Handle>, graph: Handle, after: Array<Handle>, count: usize, child: Handle,
    ) {
        out.set_with(|| d.add_node(graph, after.get(count)?, NodeParams::Child(child)))
    }
    fn hipStreamBeginCapture(stream: Handle, mode: u32) { d.begin_capture(stream, mode) }
    fn hipStreamEndCapture(stream: Handle, out: Out<Handle>) { out.set_with(|| d.end_capture(stream)) }
    fn hipGraphInstantiateWithFlags(out: Out<Handle>, graph: Handle, flags: u64) {
        out.set_with(|| d.instantiate(graph, flags))
    }
    fn hipGraphExecDestroy(exec: Handle) { d.destroy_exec(exec) }
    fn hipGraphExecKernelNodeSetParams(exec: Handle, node: Handle, kernel: Array<HipKernel>) {
        d.update_node(exec, node, hip_kernel(kernel)?)
    }
    fn hipGraphExecMemcpyNodeSetParams1D(
        exec: Handle, node: Handle, to: usize, from: usize, bytes: usize, kind: u32,
    ) {
        d.update_node(exec, node, hip_copy(to, from, bytes, kind)?)
    }
    fn hipGraphExecMemsetNodeSetParams(exec: Handle, node: Handle, fill: Array<HipFill>) {
        d.update_node(exec, node, hip_fill(fill)?)
    }
    fn hipGraphExecChildGraphNodeSetParams(exec: Handle, node: Handle, child: Handle) {
        d.update_node(exec, node, NodeParams::Child(child))
    }
    fn hipGraphLaunch(exec: Handle, stream: Handle) { d.launch_graph(exec, stream) }
}
