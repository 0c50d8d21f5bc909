//! What a back end implements, and the few tools it is given.
//!
//! A [`Backend`] opens a [`Device`], which makes memory, [modules](LoadedModule) and streams. A
//! stream is two objects: a [`Queue`] that takes [`Command`]s and a [`Progress`] that outlives it.
//! The back end runs commands in order and reports each on the stream's [`Timeline`].
//!
//! The core has already checked every command, inserted the waits that its buffers need and
//! arranged that its memory and kernel live until it is reported complete.
//!
//! [`Command`], [`Step`] and [`MemoryKind`] can gain variants. A device is given a new one only if it
//! declares the ability that goes with it, as it gets `Replay` only if it has a [`Planner`].

mod code;
mod command;
mod device;
mod queue;
mod step;

pub use code::{Function, Image, KernelOptions, LoadedModule};
pub use command::{Command, CopyKind, Fill, Launch, Transfer, WaitKind};
pub use device::{Backend, Device, HostKernels, MemoryKind, Native, Owner, Peers, Pinning};
pub use queue::{Interop, NewStream, Progress, Queue, Stopwatch, TimedQueue, Times};
pub use step::{LaunchStep, Operand, Place, Plan, Planner, Step};

pub use crate::blocking::spawn_blocking;
pub use crate::callback::{Callback, in_user_work};
pub use crate::command_buffer::host_step::HostStep;
pub use crate::platform::Registration;
pub use crate::track::stamp::Stamp;
pub use crate::track::timeline::Timeline;
