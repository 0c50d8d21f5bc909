//! Commands as they lie in a stream's queue.

use std::ops::Range;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use se_core::backend::{Callback, Fill, Progress};
use se_core::host::KernelArg;
use se_core::{Argument, ArgumentValue, Dim3};

use crate::copy::Rectangle;
use crate::kernel::Kernel;
use crate::plan::HostPlan;
use crate::ring::Writer;
use crate::timer::Timer;

pub enum Op {
    /// Its `KernelArg`s follow it in the record, and then the bytes of its scalars.
    Launch {
        kernel: *const Kernel,
        grid: Dim3,
        arg_count: u32,
    },
    /// The cells of its table follow it in the record.
    Replay {
        plan: *const HostPlan,
        cells: usize,
    },
    Copy {
        src: usize,
        dst: usize,
        bytes: usize,
    },
    CopyRows(Box<Rectangle>),
    Fill(Fill),
    Wait(Wait),
    Callback(Callback),
    StartTimer(Arc<Timer>),
    StopTimer(Arc<Timer>),
    Marker,
    /// Where to note when the next record ran. The two are one command.
    Timed(Arc<OnceLock<Range<Instant>>>),
}

pub struct Wait {
    /// Kept alive by the producer's list of peers, or by a later wait's `evicted`. Counting a
    /// reference here would bounce a cache line between producer and consumer.
    pub stream: *const Arc<dyn Progress>,
    pub number: u64,
    pub passes_failure: bool,
    pub _evicted: Option<Peer>,
}

/// Another stream that this one has waited for, at an address that does not change.
pub type Peer = Arc<Arc<dyn Progress>>;

/// The alignment for a scalar of a kernel that assumes `declared`. A C kernel also reads a struct at
/// its natural alignment, which is unknown here, but divides its size and is at most 64.
#[inline]
pub fn scalar_alignment(bytes: usize, declared: usize) -> usize {
    declared.max(1 << (bytes | 64).trailing_zeros())
}

/// Out of line, so that telling memory from scalars is one compare and not a table of jumps.
#[inline(never)]
fn scalar<'a>(arg: &'a Argument<'_>) -> &'a [u8] {
    match arg.value() {
        ArgumentValue::Scalar(bytes) => bytes,
        ArgumentValue::Memory(_) => &[],
    }
}

impl Op {
    /// # Safety
    ///
    /// As for [`Writer::push`].
    #[inline]
    pub unsafe fn push(self, writer: &mut Writer) {
        // SAFETY: an `Op` is word-aligned, and exactly its size is written.
        unsafe {
            writer.push(size_of::<Self>(), |record| {
                record.cast::<Self>().write(self);
                size_of::<Self>()
            });
        }
    }

    /// Appends a launch, with each scalar aligned to `alignment`.
    ///
    /// # Safety
    ///
    /// As for [`Writer::push`].
    #[inline]
    pub unsafe fn push_launch(
        writer: &mut Writer,
        kernel: *const Kernel,
        grid: &Dim3,
        args: &[Argument<'_>],
        alignment: usize,
    ) {
        let align = |scalar: &[u8]| scalar_alignment(scalar.len(), alignment);
        let fixed = size_of::<Self>() + args.len() * size_of::<KernelArg>();
        let scalars = args.iter().filter(|arg| arg.address().is_none()).map(scalar);
        let scalars = scalars.map(|bytes| bytes.len() + align(bytes));
        // SAFETY: the record has room for the fixed part, and for each scalar with its padding.
        unsafe {
            writer.push(fixed + scalars.sum::<usize>(), |record| {
                record.cast::<Self>().write(Self::Launch {
                    kernel,
                    grid: *grid,
                    arg_count: args.len() as u32,
                });
                let (list, mut end) = (Self::tail::<KernelArg>(record.cast()), record.add(fixed));
                for (index, arg) in args.iter().enumerate() {
                    list.add(index).write(match arg.address() {
                        Some(range) => range.into(),
                        None => {
                            let bytes = scalar(arg);
                            let data = end.add(end.addr().wrapping_neg() & (align(bytes) - 1));
                            data.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len());
                            end = data.add(bytes.len());
                            KernelArg { data: data.cast(), bytes: bytes.len() }
                        }
                    });
                }
                end.offset_from_unsigned(record)
            });
        }
    }

    /// # Safety
    ///
    /// As for [`Writer::push`].
    pub unsafe fn push_replay(writer: &mut Writer, plan: *const HostPlan, table: &[u64]) {
        let bytes = size_of::<Self>() + size_of_val(table);
        // SAFETY: both parts are word-aligned, and exactly their size is written.
        unsafe {
            writer.push(bytes, |record| {
                record.cast::<Self>().write(Self::Replay { plan, cells: table.len() });
                Self::tail::<u64>(record.cast())
                    .copy_from_nonoverlapping(table.as_ptr(), table.len());
                bytes
            });
        }
    }

    /// What follows the `Op` at `record`.
    #[inline]
    pub fn tail<T>(record: *mut Self) -> *mut T {
        record.wrapping_add(1).cast()
    }
}
