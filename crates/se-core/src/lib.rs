//! StreamExecutor's safe handles, and the traits that a back end implements.
//!
//! Programs use this crate through `se-platform`, which re-exports the handles and finds the back ends.
//!
//! ```
//! use se_core::{Chunks, HostKernel, In};
//!
//! let executor = se_platform::by_name("host")?.executor(0)?;
//! let double = HostKernel::<(In<f32>, Chunks<f32>)>::new(&executor, "double", |_, (x, mut y)| {
//!     let x = &x[y.range()];
//!     y.iter_mut().zip(x).for_each(|(y, x)| *y = 2.0 * x);
//! })?;
//!
//! let (compute, results) = (executor.stream()?, executor.stream()?);
//! let x = compute.upload(&[1.0, 2.0, 3.0])?;
//! let mut y = compute.zeros(3)?;
//! compute.run(&double, 2, (&x, y.chunks_mut(2)))?;
//! assert_eq!(results.download(&y)?, [2.0, 4.0, 6.0]); // waits for the kernel by itself
//! # Ok::<(), se_core::Error>(())
//! ```
//!
//! # Design rules
//!
//! - **Check once, here.** Validation, lifetimes, ordering between streams, failure state and the
//!   memory pool live in this crate. A [`backend`] is given valid commands and only runs them.
//! - **Uses are tracked.** Each command on a stream has a number, and each buffer remembers the
//!   numbers of its last uses. That one record orders streams, defers frees and carries failures.
//!   On one stream it costs a compare and a store.
//! - **`unsafe` marks trust** in foreign code, a raw address or uninitialised memory. Nothing else
//!   needs it, and safety never rests on a destructor.
//! - **A caller's mistake is an [`Error`]**, never a panic. A refused call enqueues nothing.
//! - **No lock is held** while user code runs, destructors included, or while a thread waits.
//!
//! # Stability
//!
//! All that these pages show follows semantic versioning, [`backend`] included. Items that are public
//! but hidden from them, such as the module `internal`, are for this project's other crates.

#[cfg(not(target_pointer_width = "64"))]
compile_error!("StreamExecutor needs a 64-bit target: device addresses are `usize`");

pub mod backend;
mod blocking;
mod callback;
mod check;
mod command_buffer;
mod description;
mod dims;
mod error;
mod event;
mod executor;
pub mod host;
#[doc(hidden)]
pub mod internal;
mod kernel;
#[cfg(feature = "library")]
pub mod library;
mod memory;
mod module;
mod options;
mod platform;
mod probe;
mod sink;
mod stream;
mod timer;
mod trace;
mod track;

pub use bytemuck;
pub use command_buffer::CommandBuffer;
pub use command_buffer::binding::{Binding, SlotKey};
pub use command_buffer::recorder::Recorder;
pub use command_buffer::slot::ScalarSlot;
pub use description::{Architecture, DeviceDescription, Limits};
pub use dims::{Dim3, LaunchDims};
pub use error::{Error, ErrorKind, Result};
pub use event::{Event, EventFuture};
pub use executor::Executor;
pub use host::kernel::HostKernel;
pub use host::parts::{Chunk, Chunks, Divided, Group, Rows, Tile, Tiles};
pub use kernel::args::{Args, Argument, ArgumentValue};
pub use kernel::cell::KernelCell;
pub use kernel::signature::{Arg, ArgTuple, In, InOut, Out, Param, Signature};
pub use kernel::spec::{CachePreference, KernelSpec};
pub use kernel::{Kernel, KernelInfo, TypedKernel};
#[cfg(feature = "blas")]
pub use library::blas;
#[cfg(feature = "dnn")]
pub use library::dnn;
#[cfg(feature = "fft")]
pub use library::fft;
#[cfg(feature = "rng")]
pub use library::rng;
pub use memory::address::DeviceAddress;
pub use memory::buffer::{Buffer, HostBuffer};
pub use memory::parked::Parked;
pub use memory::pool::PoolStats;
pub use memory::view::{View, ViewMut};
pub use memory::{Element, MemoryInfo, OnDevice, OnHost, Space};
pub use module::{Module, ModuleSpec};
pub use options::ExecutorOptions;
pub use platform::{Platform, PlatformId};
pub use sink::Sink;
pub use sink::copy::Pitched;
pub use stream::external::{ExternalBuffer, ExternalBuffers, NativeHandles};
pub use stream::{Priority, Stream, StreamId};
pub use timer::{Reading, Timer};
pub use trace::{KernelTime, Profile, Trace};
