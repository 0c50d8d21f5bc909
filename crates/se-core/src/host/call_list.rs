//! Calls whose frames are laid out beforehand, so that making one is little more than a jump.

use super::float_mode::call_flushing;
use super::{CallFrame, HostFunction, KernelArg, KernelFn};
use crate::callback::as_user_work;
use crate::{Dim3, Result};

pub(super) const FIRST_GROUP: Dim3 = Dim3::new(0, 0, 0);

/// A pointer to it is also one to its frame.
#[derive(Debug)]
#[repr(C)]
pub(super) struct Call {
    pub frame: CallFrame,
    pub entry: KernelFn,
}

impl Call {
    /// A call as the one group of its grid.
    #[inline]
    pub fn once(entry: KernelFn, args: *const [KernelArg]) -> Self {
        let (arg_count, args) = (args.len(), args.cast());
        Self { frame: CallFrame { groups: &Dim3::ONE, id: &FIRST_GROUP, arg_count, args }, entry }
    }

    /// Makes `calls` in turn, and gives the position of the first that fails.
    ///
    /// # Safety
    ///
    /// Each is sound to make, and runs no Rust code if `flush_denormals` is set.
    #[inline]
    pub unsafe fn make(calls: &[Self], flush_denormals: bool) -> Option<usize> {
        // SAFETY: the caller's promise, and `call_flushing` stops within `calls`.
        unsafe {
            if flush_denormals && !calls.is_empty() {
                let made = call_flushing(calls.as_ptr_range()).offset_from_unsigned(calls.as_ptr());
                (made < calls.len()).then_some(made)
            } else {
                calls.iter().position(|call| !(call.entry)(&call.frame).is_null())
            }
        }
    }
}

/// One-group calls of C functions, to make in turn any number of times. It costs less than
/// [`call_once`](HostFunction::call_once) for each, and sets the floating-point mode only once.
///
/// ```
/// use se_core::host::{CallFrame, HostFunction, KernelArg, KernelStatus};
/// use se_core::internal::CallList;
///
/// unsafe extern "C" fn double(frame: *const CallFrame) -> KernelStatus {
///     // SAFETY: the caller passes a `u32`.
///     unsafe { *(*(*frame).args).data.cast::<u32>() *= 2 };
///     std::ptr::null()
/// }
///
/// let (double, mut value) = (HostFunction::new("double", double), [1u32]);
/// let (args, mut calls) = ([KernelArg::from(&mut value[..])], CallList::default());
/// assert!(calls.push(&double, &args) && calls.push(&double, &args));
/// // SAFETY: `args` and `value` are still there.
/// unsafe { calls.run()? };
/// assert_eq!(value, [4]);
/// # Ok::<(), se_core::Error>(())
/// ```
#[derive(Debug, Default)]
pub struct CallList {
    calls: Vec<Call>,
    flush_denormals: bool,
    /// For each call. They keep its code loaded, and name it if it fails.
    functions: Vec<HostFunction>,
}

impl CallList {
    /// Adds a call that reads `args` when it is made. Gives `false`, and adds nothing, for a Rust closure
    /// and for a function that differs from those before it in whether it flushes denormals.
    pub fn push(&mut self, function: &HostFunction, args: *const [KernelArg]) -> bool {
        let fits = self.calls.is_empty() || self.flush_denormals == function.flushes_denormals();
        let Some(entry) = function.entry().filter(|_| fits) else { return false };
        self.flush_denormals = function.flushes_denormals();
        self.calls.push(Call::once(entry, args));
        self.functions.push(function.clone());
        true
    }

    /// Makes the calls on this thread, and stops at the first that fails.
    ///
    /// # Safety
    ///
    /// Each call's `args` are valid, and it is sound as for [`HostFunction::call_once`].
    pub unsafe fn run(&self) -> Result<()> {
        // SAFETY: the caller's promise. A C function cannot unwind.
        let failed = as_user_work(|| unsafe { Call::make(&self.calls, self.flush_denormals) });
        failed.map_or(Ok(()), |position| Err(self.functions[position].failed_once()))
    }
}
