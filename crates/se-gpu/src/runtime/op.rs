//! Commands in a form that can wait on the host, and giving them to the driver.

use std::any::Any;
use std::sync::Arc;

use se_core::backend::{Callback, Command, CopyKind, Fill, Launch, Stamp, Stopwatch, Transfer};
use se_core::{LaunchDims, Result};

use super::device::GpuDevice;
use super::gpu::Gpu;
use super::module::Kernel;
use super::parameters::Parameters;
use super::plan::Replay;
use super::routine::{Body, Routine};
use super::stream::Kept;
use super::timer::Timer;
use super::times::Bracket;
use crate::driver::{Context, Direction, FunctionHandle, Pattern, Rows, StreamHandle};

#[allow(clippy::large_enum_variant, reason = "a box would be an allocation per launch")]
pub(super) enum Op {
    Work(Work),
    /// A point of another stream, and whether its failure passes.
    Wait(Stamp, bool),
    Callback(Callback),
    Marker,
}

/// A command that is calls to the driver, and that a failed stream skips.
#[allow(clippy::large_enum_variant, reason = "a box would be an allocation per launch")]
pub(super) enum Work {
    Launch { function: FunctionHandle, dims: LaunchDims, parameters: Parameters },
    Routine(Arc<Body>, Parameters),
    Copy { direction: Direction, to: Rows, from: Rows, width: usize, rows: usize },
    PeerCopy { peer: Arc<Gpu>, to: usize, from: usize, bytes: usize },
    Fill(Fill),
    Replay(Replay),
    StartTimer(Arc<Timer>),
    StopTimer(Arc<Timer>),
    Traced(Box<Work>, Arc<Bracket>),
}

impl From<Command<'_>> for Op {
    #[inline]
    fn from(command: Command<'_>) -> Self {
        let timer = |stopwatch: &Arc<dyn Stopwatch>| {
            (stopwatch.clone() as Arc<dyn Any + Send + Sync>)
                .downcast()
                .expect("the stopwatch is this device's")
        };
        Self::Work(match command {
            Command::Launch(launch) => Work::launch(launch),
            Command::Copy(transfer) => Work::copy(transfer),
            Command::Fill(fill) => Work::Fill(fill),
            Command::StartTimer(stopwatch) => Work::StartTimer(timer(stopwatch)),
            Command::StopTimer(stopwatch) => Work::StopTimer(timer(stopwatch)),
            Command::Wait(stamp, kind) => return Self::Wait(stamp.clone(), kind.passes_failure()),
            Command::Callback(callback) => return Self::Callback(callback),
            Command::Replay(plan, table) => Work::Replay(Replay::new(plan, table)),
            Command::Marker => return Self::Marker,
            _ => unreachable!("the core sends only what a device has declared"),
        })
    }
}

impl Work {
    #[inline]
    fn launch(launch: &Launch<'_>) -> Self {
        let (function, parameters) = (launch.function as &dyn Any, Parameters::new(launch.args));
        let Some(kernel) = function.downcast_ref::<Kernel>() else {
            let routine: &Routine = function.downcast_ref().expect("the kernel is this device's");
            return Self::Routine(routine.body(), parameters);
        };
        let mut dims =
            LaunchDims::new(launch.grid).block(launch.block).shared_bytes(launch.shared_bytes);
        dims.cluster = launch.cluster;
        Self::Launch { function: kernel.handle(), dims, parameters }
    }

    fn copy(transfer: &Transfer<'_>) -> Self {
        let &Transfer { kind, src, dst, width, rows, src_pitch, dst_pitch } = transfer;
        let direction = match kind {
            CopyKind::OnDevice => Direction::DeviceToDevice,
            CopyKind::ToDevice => Direction::HostToDevice,
            CopyKind::ToHost => Direction::DeviceToHost,
            CopyKind::FromPeer(peer) => {
                return Self::PeerCopy {
                    peer: GpuDevice::of(peer).gpu.clone(),
                    to: dst,
                    from: src,
                    bytes: width,
                };
            }
        };
        let (to, from) =
            (Rows { address: dst, pitch: dst_pitch }, Rows { address: src, pitch: src_pitch });
        Self::Copy { direction, to, from, width, rows }
    }

    /// Whether it is host code, which may have enqueued something before it failed.
    pub fn is_routine(&self) -> bool {
        match self {
            Self::Traced(work, _) => work.is_routine(),
            work => matches!(work, Self::Routine(..)),
        }
    }

    /// Whether it must not overlap other such work on the device.
    #[inline]
    pub fn is_exclusive(&self) -> bool {
        match self {
            Self::Routine(body, _) => body.is_exclusive,
            Self::Replay(replay) => replay.is_exclusive(),
            Self::Traced(work, _) => work.is_exclusive(),
            _ => false,
        }
    }

    /// The timer that must outlive this work.
    pub fn timer(&self) -> Option<&Arc<Timer>> {
        match self {
            Self::StartTimer(timer) | Self::StopTimer(timer) => Some(timer),
            _ => None,
        }
    }

    /// Gives this to the driver. An error means that nothing that uses a buffer was enqueued, unless
    /// this is a routine. `retire` takes what must outlive the stream's earlier work.
    ///
    /// # Safety
    ///
    /// The context is bound, `stream` is alive, and the core vouches for the command.
    #[inline]
    pub unsafe fn issue(
        &self,
        context: &dyn Context,
        stream: StreamHandle,
        retire: &mut dyn FnMut(Kept),
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            match *self {
                Self::Launch { function, ref dims, ref parameters } => {
                    context.launch(stream, function, dims, &parameters.pointers())
                }
                Self::Routine(ref body, ref parameters) => body.call(context, stream, parameters),
                Self::Copy { direction, to, from, width, rows: 1 } => {
                    context.copy(stream, direction, to.address, from.address, width)
                }
                Self::Copy { direction, to, from, width, rows } => {
                    context.copy_2d(stream, direction, to, from, width, rows)
                }
                Self::PeerCopy { ref peer, to, from, bytes } => {
                    context.copy_peer(stream, (context, to), (&***peer, from), bytes)
                }
                Self::Fill(ref fill) => context.fill(stream, fill.dst, pattern(fill), fill.bytes),
                Self::Replay(ref replay) => replay.issue(context, stream, retire),
                Self::StartTimer(ref timer) => timer.start(context, stream),
                Self::StopTimer(ref timer) => timer.stop(context, stream),
                Self::Traced(ref work, ref bracket) => {
                    bracket.around(context, stream, || work.issue(context, stream, retire))
                }
            }
        }
    }
}

pub fn pattern(&Fill { pattern: [a, b, c, d], width, .. }: &Fill) -> Pattern {
    match width {
        4 => Pattern::U32(u32::from_ne_bytes([a, b, c, d])),
        2 => Pattern::U16(u16::from_ne_bytes([a, b])),
        _ => Pattern::U8(a),
    }
}
