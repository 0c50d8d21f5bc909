//! Routines: host code that enqueues device work, such as a call of cuBLAS, in the guise of a kernel.
//!
//! [`load`] makes an ordinary [`Kernel`](se_core::Kernel) of a closure. Launch it on any
//! [`Sink`](se_core::Sink) with a grid of 1, and it is checked, tracked and recorded as any launch is.
//! The closure runs when the command is given to the driver, which may be later and on another thread.
//! In a command buffer it runs on a private stream that is being captured, at the first submission and
//! again whenever one of its arguments has changed.
//!
//! To write one:
//!
//! - Check everything before the launch. An error from the closure fails the stream.
//! - Pass all memory as arguments, workspace too: take that from the sink's `uninit`, which is the pool
//!   on a stream and scratch memory in a recording. Calls overlap on different streams and within one
//!   graph, so they can share no device memory that they write, unless they are [`Overlap::Exclusive`].
//! - Pass sizes and factors as scalars, or as one plain struct, and load one routine for each operation.
//! - Only enqueue, on [`Call::stream`]. A capture allows no wait, query or allocation, so make library
//!   handles and plans beforehand. The closure holds its stream's lock: it must not call this runtime.
//! - Several threads may be in the closure at once. Keep a library handle in a [`Resource`], locked
//!   from setting its stream to the end of the call.
//!
//! The closure is dropped after its last launch has finished, off the caller's path and with the
//! context bound, so what it owns may destroy library handles.
//!
//! ```no_run
//! use se_core::{InOut, TypedKernel};
//! use se_gpu::driver::Pattern;
//! use se_gpu::routine;
//!
//! # fn clear(stream: &se_core::Stream) -> se_core::Result<()> {
//! let clear = routine::load(stream.executor(), "clear", 2, |call| {
//!     let (start, bytes) = (call.address(0), call.scalar::<u64>(1) as usize);
//!     // SAFETY: the context is bound, and the launch vouches for the range.
//!     unsafe { call.context.fill(call.stream, start, Pattern::U8(0), bytes) }
//! })?;
//! let clear: TypedKernel<(InOut<u8>, u64)> = clear.typed()?;
//! let mut buffer = stream.upload(&[1u8; 16])?;
//! // SAFETY: the buffer has 16 bytes.
//! unsafe { stream.launch(&clear, 1, (&mut buffer, 16)) }
//! # }
//! ```

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use se_core::backend::{Device, Function};
use se_core::{Element, Executor, Kernel, KernelInfo, Result, error};

use super::device::GpuDevice;
use super::gpu::Gpu;
use super::parameters::Parameters;
pub use super::resource::Resource;
use crate::driver::{Context, StreamHandle};

/// One launch of a routine. See the [module](self) for an example.
#[derive(Debug)]
pub struct Call<'a> {
    /// It is bound to this thread.
    pub context: &'a dyn Context,
    /// Where the work goes.
    pub stream: StreamHandle,
    parameters: &'a Parameters,
}

impl Call<'_> {
    /// Where the memory argument at `position` starts.
    pub fn address(&self, position: usize) -> usize {
        self.scalar::<u64>(position) as usize
    }

    /// The scalar argument at `position`, which the launch passed as a `T`.
    pub fn scalar<T: Element>(&self, position: usize) -> T {
        bytemuck::pod_read_unaligned(&self.parameters.bytes_from(position)[..size_of::<T>()])
    }
}

/// Makes a kernel that takes `arity` arguments and calls `enqueue`, on an executor of a
/// [`GpuBackend`](crate::GpuBackend).
pub fn load(
    executor: &Executor,
    name: &str,
    arity: usize,
    enqueue: impl Fn(&Call<'_>) -> Result<()> + Send + Sync + 'static,
) -> Result<Kernel> {
    load_with(executor, name, arity, Overlap::Allowed, enqueue)
}

/// Whether the device may run a routine's work beside that of others. See [`load_with`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Overlap {
    /// It may.
    Allowed,
    /// Routines of this kind take turns, on all of an executor's streams, and so do whole graphs that
    /// hold one. It is for a library whose handle has device memory that a call cannot replace.
    Exclusive,
}

/// Like [`load`], with a choice of what the routine may overlap.
///
/// ```no_run
/// use se_gpu::routine::{Overlap, load_with};
///
/// # fn load(executor: &se_core::Executor) -> se_core::Result<se_core::Kernel> {
/// load_with(executor, "alone", 0, Overlap::Exclusive, |_| Ok(()))
/// # }
/// ```
pub fn load_with(
    executor: &Executor,
    name: &str,
    arity: usize,
    overlap: Overlap,
    enqueue: impl Fn(&Call<'_>) -> Result<()> + Send + Sync + 'static,
) -> Result<Kernel> {
    let (gpu, is_exclusive) = (gpu_of(executor)?.clone(), overlap == Overlap::Exclusive);
    let body = Body { gpu, name: name.into(), is_exclusive, enqueue: Box::new(enqueue) };
    let build = |_: &dyn Device| Ok(Box::new(Routine(Arc::new(body))) as Box<dyn Function>);
    // SAFETY: the device is one of this crate's, whose streams launch routines.
    unsafe { executor.wrap_function(name, arity, build) }
}

pub(super) fn gpu_of(executor: &Executor) -> Result<&Arc<Gpu>> {
    let device = (executor.device() as &dyn Any).downcast_ref::<GpuDevice>();
    Ok(&device.ok_or_else(|| error!(Unsupported, "{executor} cannot run a GPU's routines"))?.gpu)
}

pub(super) struct Routine(Arc<Body>);

impl Routine {
    pub fn body(&self) -> Arc<Body> {
        self.0.clone()
    }
}

impl Function for Routine {
    fn info(&self) -> KernelInfo {
        KernelInfo::default()
    }

    fn occupancy(&self, _threads: usize, _shared_bytes: usize) -> Result<usize> {
        Err(error!(Unsupported, "`{}` is a library's call, and has no occupancy", self.0.name))
    }
}

type Enqueue = Box<dyn Fn(&Call<'_>) -> Result<()> + Send + Sync>;

pub(super) struct Body {
    gpu: Arc<Gpu>,
    name: String,
    pub is_exclusive: bool,
    enqueue: Enqueue,
}

impl Body {
    pub fn call(
        &self,
        context: &dyn Context,
        stream: StreamHandle,
        parameters: &Parameters,
    ) -> Result<()> {
        let call = Call { context, stream, parameters };
        let outcome = catch_unwind(AssertUnwindSafe(|| (self.enqueue)(&call)));
        let outcome = outcome.unwrap_or_else(|_| Err(error!(WorkFailed, "it panicked")));
        outcome.map_err(|error| error.context(format_args!("kernel `{}`", self.name)))
    }
}

impl Drop for Body {
    fn drop(&mut self) {
        let enqueue = std::mem::replace(&mut self.enqueue, Box::new(|_| Ok(())));
        self.gpu.releaser.release(move |_| drop(catch_unwind(AssertUnwindSafe(|| drop(enqueue)))));
    }
}
