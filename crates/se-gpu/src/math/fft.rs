//! Fourier transforms on cuFFT or hipFFT, which have the same calls and numbers.
//!
//! Neither scales an inverse, and both may overwrite an input. Where either matters, the library works
//! on a copy, which is scaled on the way. For a complex signal that copy is the output itself.

use std::ffi::c_int;
use std::ptr;
use std::sync::Arc;

use se_core::fft::{Fft, FftCall, FftKind, FftSpec, Transform};
use se_core::library::{DataType, Input};
use se_core::{Args, ErrorKind, Executor, ModuleSpec, Result, Sink};

use super::Held;
use super::operand::{Use, pass};
use crate::driver::{Direction, StreamHandle};
use crate::routine::{self, Resource};
use crate::status::{Explain, Meaning, Status};

/// The source of the kernels that scale, for both vendors.
pub const SOURCE: &str = include_str!("fft.cu");

/// The libraries' constants, less their `CUFFT_` or `HIPFFT_`.
#[allow(missing_docs, reason = "each is the vendors' constant of that name")]
pub mod code {
    pub const FORWARD: i32 = -1;
    /// hipFFT calls it `BACKWARD`.
    pub const INVERSE: i32 = 1;
    pub const C2C: i32 = 0x29;
    pub const R2C: i32 = 0x2a;
    pub const C2R: i32 = 0x2c;
    pub const Z2Z: i32 = 0x69;
    pub const D2Z: i32 = 0x6a;
    pub const Z2D: i32 = 0x6c;
    pub const INVALID_PLAN: i32 = 1;
    pub const ALLOC_FAILED: i32 = 2;
    pub const INVALID_VALUE: i32 = 4;
    pub const INTERNAL_ERROR: i32 = 5;
    pub const EXEC_FAILED: i32 = 6;
    pub const SETUP_FAILED: i32 = 7;
    pub const INVALID_SIZE: i32 = 8;
    pub const NOT_IMPLEMENTED: i32 = 14;
    pub const NOT_SUPPORTED: i32 = 16;
}

/// A vendor's FFT library, implemented for its [`symbols!`](crate::symbols) table.
pub trait Vendor: Explain + Sync + Sized + 'static {
    /// A `cufftHandle` or `hipfftHandle`.
    type Plan: Copy + Default + Send;
    /// What its kernels are called in errors and traces.
    const NAME: &str;
    /// Whether only a complex-to-real transform overwrites its input.
    const SPARES_INPUTS: bool;
    /// Its calls.
    const CALLS: Calls<Self, Self::Plan>;
}

/// Methods of a table whose plans are `P`s. A `usize` is a device address.
#[allow(missing_docs, missing_debug_implementations, reason = "each is the vendors' call")]
#[allow(clippy::type_complexity, reason = "the signatures are the vendors'")]
pub struct Calls<T, P> {
    pub create: call!(*mut P),
    pub destroy: call!(P),
    pub set_auto_allocation: call!(P, c_int),
    pub make_plan_many_64:
        call!(P, c_int, Sizes, Sizes, i64, i64, Sizes, i64, i64, c_int, i64, *mut usize),
    pub set_stream: call!(P, StreamHandle),
    pub set_work_area: call!(P, usize),
    /// C2C and Z2Z.
    pub complex: [call!(P, usize, usize, c_int); 2],
    /// R2C and D2Z.
    pub real_forward: [call!(P, usize, usize); 2],
    /// C2R and Z2D.
    pub real_inverse: [call!(P, usize, usize); 2],
}

/// How a call takes a list of lengths.
pub type Sizes = *mut i64;

/// What a result means, and words for it: neither library has a call that gives any.
pub fn explain(result: c_int) -> (Meaning, &'static str) {
    let (kind, text) = match result {
        code::INVALID_PLAN => (ErrorKind::InvalidArgument, "the plan is invalid"),
        code::ALLOC_FAILED => (ErrorKind::OutOfMemory, "an allocation failed"),
        code::INVALID_VALUE => (ErrorKind::InvalidArgument, "an argument is invalid"),
        code::INTERNAL_ERROR => (ErrorKind::Device, "an internal error"),
        code::EXEC_FAILED => (ErrorKind::Device, "a kernel was not launched"),
        code::SETUP_FAILED => (ErrorKind::Device, "the library did not start"),
        code::INVALID_SIZE => (ErrorKind::Unsupported, "the lengths are not supported"),
        code::NOT_IMPLEMENTED | code::NOT_SUPPORTED => (ErrorKind::Unsupported, "not supported"),
        _ => (ErrorKind::Device, "unknown error"),
    };
    (Meaning::Failed(kind), text)
}

/// Opens a vendor's library on `executor`, which is one of that vendor's.
///
/// # Safety
///
/// `code` is [`SOURCE`], or was compiled from it.
pub unsafe fn open<T: Vendor>(
    executor: &Executor,
    table: &'static T,
    code: &ModuleSpec,
) -> Result<Box<dyn Fft>> {
    // SAFETY: the caller's promise.
    let scale = unsafe { Held::load(executor, code, ["se_scale_f32", "se_scale_f64"]) }?;
    Ok(Box::new(Provider { table, scale: scale.map(Arc::new) }))
}

struct Provider<T: 'static> {
    table: &'static T,
    /// By precision.
    scale: [Arc<Held>; 2],
}

impl<T: Vendor> Fft for Provider<T> {
    fn plan(&self, executor: &Executor, spec: &FftSpec) -> Result<Box<dyn Transform>> {
        let plan = Resource::new(executor, || Plan::new(self.table, spec))?;
        let (workspace, precision) = plan.with(|plan| Ok((plan.workspace, plan.precision)))?;
        let real_bytes =
            spec.batch * spec.lengths.iter().product::<usize>() * spec.precision.size();
        let (kind, alignment) = (spec.kind, 2 * spec.precision.size());
        let routine = routine::load(executor, &format!("{} transform", T::NAME), 4, move |call| {
            let [input, output, work, spare] = [0, 1, 2, 3].map(|position| call.address(position));
            // SAFETY: the launch vouches for the memory, and has a spare where one can be needed.
            unsafe {
                let run =
                    |input, output| plan.lock(call).enqueue(call.stream, [input, output, work]);
                let copy = |to, from| {
                    call.context.copy(call.stream, Direction::DeviceToDevice, to, from, real_bytes)
                };
                match kind {
                    FftKind::RealForward if !input.is_multiple_of(alignment) => {
                        copy(spare, input).and_then(|()| run(spare, output))
                    }
                    FftKind::RealInverse if !output.is_multiple_of(alignment) => {
                        run(input, spare).and_then(|()| copy(output, spare))
                    }
                    _ => run(input, output),
                }
            }
        })?;
        let (routine, scale) = (Held::new(routine)?, self.scale[precision].clone());
        Ok(Box::new(Steps {
            routine,
            scale,
            workspace,
            alignment,
            spares_inputs: T::SPARES_INPUTS,
        }))
    }
}

/// The library's plan. It is made, used and dropped with its context bound.
struct Plan<T: Vendor> {
    table: &'static T,
    handle: T::Plan,
    kind: FftKind,
    /// 0 for `f32` and 1 for `f64`.
    precision: usize,
    workspace: usize,
}

impl<T: Vendor> Plan<T> {
    fn new(table: &'static T, spec: &FftSpec) -> Result<Self> {
        let (kind, precision) = (spec.kind, usize::from(spec.precision == DataType::F64));
        let types = match kind {
            FftKind::Forward | FftKind::Inverse => [code::C2C, code::Z2Z],
            FftKind::RealForward => [code::R2C, code::D2Z],
            FftKind::RealInverse => [code::C2R, code::Z2D],
        };
        // An axis of one point changes nothing, but the last is the one that a real transform halves.
        let (&last, outer) = spec.lengths.split_last().expect("the core has checked the lengths");
        let lengths = outer.iter().copied().filter(|&len| len > 1).chain([last]);
        let mut lengths: Vec<_> = lengths.map(|len| len as i64).collect();
        let (mut handle, dense) = (T::Plan::default(), ptr::null_mut());
        // SAFETY: the context is bound, and the results go to locals. With no layouts given, arrays are
        // dense and the strides and distances are ignored.
        unsafe {
            (T::CALLS.create)(table, &mut handle).check()?;
            let mut plan = Self { table, handle, kind, precision, workspace: 0 };
            (T::CALLS.set_auto_allocation)(table, handle, 0).check()?;
            let (rank, lengths, batch) =
                (lengths.len() as c_int, lengths.as_mut_ptr(), spec.batch as i64);
            let (make, form, bytes) =
                (T::CALLS.make_plan_many_64, types[precision], &mut plan.workspace);
            make(table, handle, rank, lengths, dense, 1, 0, dense, 1, 0, form, batch, bytes)
                .check()?;
            Ok(plan)
        }
    }

    /// # Safety
    ///
    /// The stream is alive, and the memory is aligned, of the plan's sizes and outlives the work.
    unsafe fn enqueue(
        &self,
        stream: StreamHandle,
        [input, output, work]: [usize; 3],
    ) -> Result<()> {
        let (&Self { table, handle, precision, .. }, calls) = (self, &T::CALLS);
        // SAFETY: the caller's promise.
        let status: Status<'_, T> = unsafe {
            (calls.set_stream)(table, handle, stream).check()?;
            if self.workspace > 0 {
                (calls.set_work_area)(table, handle, work).check()?;
            }
            let complex =
                |direction| calls.complex[precision](table, handle, input, output, direction);
            match self.kind {
                FftKind::Forward => complex(code::FORWARD),
                FftKind::Inverse => complex(code::INVERSE),
                FftKind::RealForward => calls.real_forward[precision](table, handle, input, output),
                FftKind::RealInverse => calls.real_inverse[precision](table, handle, input, output),
            }
        };
        status.check()
    }
}

impl<T: Vendor> Drop for Plan<T> {
    fn drop(&mut self) {
        // SAFETY: the context is bound, and the routine that owned this has finished.
        let _ = unsafe { (T::CALLS.destroy)(self.table, self.handle) };
    }
}

/// The launches of one transform.
struct Steps {
    routine: Held,
    scale: Arc<Held>,
    workspace: usize,
    alignment: usize,
    spares_inputs: bool,
}

impl Transform for Steps {
    fn run(&self, sink: &Sink, call: FftCall<'_>) -> Result<()> {
        let (spec, input, output) = (call.spec, call.input, call.output.as_input());
        let is_direct = self.spares_inputs && !spec.kind.is_inverse();
        // cuFFT wants a real array, too, aligned as a complex one. In a recording only the routine
        // learns whether it is.
        let real = match spec.kind {
            FftKind::RealForward if is_direct => Some(input.bytes()),
            FftKind::RealInverse => Some(output.bytes()),
            _ => None,
        };
        let spare = real
            .filter(|it| sink.is_recording() || !it.address().start.is_multiple_of(self.alignment));
        let copied = if !is_direct && spec.kind.is_real() { input.bytes().len() } else { 0 };
        // SAFETY: each is written before it is read.
        let [copy, workspace, spare] = [copied, self.workspace, spare.map_or(0, |it| it.len())]
            .map(|bytes| unsafe { sink.uninit::<u8>(bytes) });
        let (copy, mut workspace, mut spare, mut args) = (copy?, workspace?, spare?, Args::new());

        let (source, how) = match (is_direct, copied) {
            (true, _) => (input, Use::Read),
            (false, 0) => (output, Use::Write),
            (false, _) => (Input::from_bytes(&copy, input.data_type())?, Use::Write),
        };
        let passed =
            pass(&mut args, source, how).and_then(|()| pass(&mut args, output, Use::Write));
        passed.map_err(|error| error.context("fft: a complex operand"))?;
        args.write(&mut workspace).write(&mut spare);
        if !is_direct {
            let points = if spec.kind.is_inverse() { spec.lengths.iter().product() } else { 1 };
            let (len, mut args) = (input.bytes().len() / spec.precision.size(), Args::new());
            args.read(input.bytes())
                .write_shared(source.bytes())
                .scalar(len)
                .scalar(1.0 / points as f64);
            // SAFETY: both have that many numbers of the kernel's type, and the second is ours to write.
            unsafe { self.scale.launch_over(sink, len, &args) }?;
        }
        // SAFETY: the operands are of the plan's sizes, and a complex transform may be in place.
        unsafe { self.routine.launch(sink, 1, &args) }
    }
}
