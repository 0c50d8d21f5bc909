//! Commands in a form that can wait on the host, and giving them to the driver.

use std::any::Any;
use std::ffi::c_void;
use std::sync::Arc;

use se_core::backend::{Callback, Command, CopyKind, Fill, Launch, Stamp, Stopwatch, Transfer};
use se_core::{ArgumentValue, LaunchDims, Result};
use smallvec::SmallVec;

use super::device::GpuDevice;
use super::gpu::Gpu;
use super::module::Kernel;
use super::timer::Timer;
use crate::driver::{Context, Direction, FunctionHandle, Pattern, Rows, StreamHandle};

/// A launch with this many arguments, of eight bytes each, allocates nothing.
const INLINE_ARGS: usize = 48;

#[allow(clippy::large_enum_variant, reason = "a box would be an allocation per launch")]
pub enum Op {
    Work(Work),
    /// A point of another stream, and whether its failure passes.
    Wait(Stamp, bool),
    Callback(Callback),
    Marker,
}

/// A command that is calls to the driver, and that a failed stream skips.
#[allow(clippy::large_enum_variant, reason = "a box would be an allocation per launch")]
pub enum Work {
    Launch {
        function: FunctionHandle,
        dims: LaunchDims,
        words: SmallVec<[u64; INLINE_ARGS]>,
        starts: SmallVec<[u32; INLINE_ARGS]>,
    },
    Copy {
        direction: Direction,
        to: Rows,
        from: Rows,
        width: usize,
        rows: usize,
    },
    PeerCopy {
        peer: Arc<Gpu>,
        to: usize,
        from: usize,
        bytes: usize,
    },
    Fill(Fill),
    StartTimer(Arc<Timer>),
    StopTimer(Arc<Timer>),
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
            Command::Replay(..) => unreachable!("this device makes no plans"),
            Command::Marker => return Self::Marker,
        })
    }
}

impl Work {
    #[inline]
    fn launch(launch: &Launch<'_>) -> Self {
        let (mut words, mut starts) = (SmallVec::new(), SmallVec::new());
        for arg in launch.args {
            let start = words.len();
            starts.push(start as u32);
            match arg.value() {
                ArgumentValue::Memory(range) => words.push(range.start as u64),
                ArgumentValue::Scalar(bytes) => {
                    words.resize(start + bytes.len().div_ceil(8), 0);
                    bytemuck::cast_slice_mut(&mut words[start..])[..bytes.len()]
                        .copy_from_slice(bytes);
                }
            }
        }
        let mut dims =
            LaunchDims::new(launch.grid).block(launch.block).shared_bytes(launch.shared_bytes);
        dims.cluster = launch.cluster;
        let kernel = (launch.function as &dyn Any)
            .downcast_ref::<Kernel>()
            .expect("the kernel is this device's");
        Self::Launch { function: kernel.handle(), dims, words, starts }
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

    /// The timer that must outlive this work.
    pub fn timer(&self) -> Option<&Arc<Timer>> {
        match self {
            Self::StartTimer(timer) | Self::StopTimer(timer) => Some(timer),
            _ => None,
        }
    }

    /// Gives this to the driver. An error means that nothing that uses a buffer was enqueued.
    ///
    /// # Safety
    ///
    /// The context is bound, `stream` is alive, and the core vouches for the command.
    #[inline]
    pub unsafe fn issue(&self, context: &dyn Context, stream: StreamHandle) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            match *self {
                Self::Launch { function, ref dims, ref words, ref starts } => {
                    let value = |&start: &u32| words.as_ptr().add(start as usize).cast::<c_void>();
                    let parameters: SmallVec<[_; INLINE_ARGS]> = starts.iter().map(value).collect();
                    context.launch(stream, function, dims, &parameters)
                }
                Self::Copy { direction, to, from, width, rows: 1 } => {
                    context.copy(stream, direction, to.address, from.address, width)
                }
                Self::Copy { direction, to, from, width, rows } => {
                    context.copy_2d(stream, direction, to, from, width, rows)
                }
                Self::PeerCopy { ref peer, to, from, bytes } => {
                    context.copy_peer(stream, (context, to), (&***peer, from), bytes)
                }
                Self::Fill(Fill { dst, bytes, pattern: [a, b, c, d], width }) => {
                    let pattern = match width {
                        4 => Pattern::U32(u32::from_ne_bytes([a, b, c, d])),
                        2 => Pattern::U16(u16::from_ne_bytes([a, b])),
                        _ => Pattern::U8(a),
                    };
                    context.fill(stream, dst, pattern, bytes)
                }
                Self::StartTimer(ref timer) => timer.start(context, stream),
                Self::StopTimer(ref timer) => timer.stop(context, stream),
            }
        }
    }
}
