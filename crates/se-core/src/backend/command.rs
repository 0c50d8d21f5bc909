//! The work that a stream carries.

use std::fmt;
use std::sync::Arc;

use super::{Callback, Device, Function, Plan, Stamp, Stopwatch};
use crate::{Argument, Dim3, LaunchDims};

/// One checked unit of work. No size in it is zero.
#[non_exhaustive]
pub enum Command<'a> {
    /// Runs a kernel.
    Launch(&'a Launch<'a>),
    /// Copies memory.
    Copy(&'a Transfer<'a>),
    /// Repeats a pattern over device memory.
    Fill(Fill),
    /// Runs a plan of this device with a table, which is borrowed only for the call that submits it.
    /// Only devices with a `planner` get it.
    Replay(&'a dyn Plan, &'a [u64]),
    /// Holds later work until a point of another stream, which may be another back end's.
    Wait(&'a Stamp, WaitKind),
    /// Runs user code, and holds later work until it ends.
    Callback(Callback),
    /// Notes the time, after the stopwatch's hold if it has one.
    StartTimer(&'a Arc<dyn Stopwatch>),
    /// Notes the time again.
    StopTimer(&'a Arc<dyn Stopwatch>),
    /// Does nothing itself. It completes after all that precedes it, foreign work included.
    Marker,
}

impl<'a> From<&'a Launch<'a>> for Command<'a> {
    #[inline(always)]
    fn from(launch: &'a Launch<'a>) -> Self {
        Self::Launch(launch)
    }
}

impl fmt::Debug for Command<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Launch(launch) => launch.fmt(f),
            Self::Copy(transfer) => transfer.fmt(f),
            Self::Fill(fill) => fill.fmt(f),
            Self::Wait(stamp, kind) => write!(f, "Wait({stamp:?}, {kind:?})"),
            Self::Replay(_, table) => write!(f, "Replay({table:x?})"),
            Self::Callback(_) => f.write_str("Callback"),
            Self::StartTimer(_) => f.write_str("StartTimer"),
            Self::StopTimer(_) => f.write_str("StopTimer"),
            Self::Marker => f.write_str("Marker"),
        }
    }
}

/// Why a stream waits for another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WaitKind {
    /// The user asked. If the awaited work failed, so does this stream.
    Explicit,
    /// The next command needs data written there. If that work failed, so does this stream.
    Data,
    /// The next command overwrites memory used there. Failure does not pass.
    Order,
}

impl WaitKind {
    /// Whether a failure of the awaited work fails the waiting stream.
    pub fn passes_failure(self) -> bool {
        self != Self::Order
    }
}

/// A kernel launch within the limits of its device and kernel.
#[non_exhaustive]
pub struct Launch<'a> {
    /// A function that this device loaded. It does not move or drop until the launch is complete.
    pub function: &'a dyn Function,
    /// Groups along each axis.
    pub grid: Dim3,
    /// Threads in a group.
    pub block: Dim3,
    /// Groups in a cluster.
    pub cluster: Option<Dim3>,
    /// Dynamic shared memory per group.
    pub shared_bytes: usize,
    /// The alignment that the kernel assumes of what its arguments point at.
    pub alignment: usize,
    /// The arguments. Scalars are borrowed only for the call that submits them.
    pub args: &'a [Argument<'a>],
}

impl<'a> Launch<'a> {
    #[inline]
    pub(crate) fn new(
        function: &'a dyn Function,
        dims: &LaunchDims,
        shared_bytes: usize,
        alignment: usize,
        args: &'a [Argument<'a>],
    ) -> Self {
        let LaunchDims { grid, block, cluster, .. } = *dims;
        Self { function, grid, block, cluster, shared_bytes, alignment, args }
    }
}

impl fmt::Debug for Launch<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { grid, block, args, .. } = self;
        write!(f, "Launch(grid {grid}, block {block}, {args:?})")
    }
}

/// A copy of `rows` runs of `width` bytes. Source and destination do not overlap.
#[derive(Clone, Copy, Debug)]
pub struct Transfer<'a> {
    /// Where each side lives.
    pub kind: CopyKind<'a>,
    /// The first byte read.
    pub src: usize,
    /// The first byte written.
    pub dst: usize,
    /// Bytes in a row.
    pub width: usize,
    /// 1 for a plain copy.
    pub rows: usize,
    /// Bytes from one source row to the next.
    pub src_pitch: usize,
    /// Bytes from one destination row to the next.
    pub dst_pitch: usize,
}

impl<'a> Transfer<'a> {
    /// A copy of one run of bytes.
    pub fn plain(kind: CopyKind<'a>, src: usize, dst: usize, bytes: usize) -> Self {
        Self { kind, src, dst, width: bytes, rows: 1, src_pitch: bytes, dst_pitch: bytes }
    }
}

/// The direction of a [`Transfer`].
#[derive(Clone, Copy)]
pub enum CopyKind<'a> {
    /// Within this device.
    OnDevice,
    /// From pinned host memory.
    ToDevice,
    /// To pinned host memory.
    ToHost,
    /// From another device of this platform, in one row. Only devices with `peers` get it.
    FromPeer(&'a dyn Device),
}

impl fmt::Debug for CopyKind<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::OnDevice => "OnDevice",
            Self::ToDevice => "ToDevice",
            Self::ToHost => "ToHost",
            Self::FromPeer(_) => "FromPeer",
        })
    }
}

/// A pattern repeated over a range whose address and length are multiples of the pattern's width.
#[derive(Clone, Copy, Debug)]
pub struct Fill {
    /// The first byte written.
    pub dst: usize,
    /// How many bytes are written.
    pub bytes: usize,
    /// The pattern in memory order, repeated to make four bytes.
    pub pattern: [u8; 4],
    /// The pattern's own width in bytes: 1, 2 or 4.
    pub width: usize,
}
