//! A library's handle, and the calls on it.

use std::ptr;

use se_core::{DeviceAddress, Result};

use super::{Handle, Problem, Vendor};
use crate::driver::StreamHandle;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Operation {
    Gemm,
    Axpy,
    Scal,
    Dot,
    Trsm,
}

/// It is made, used and dropped with its context bound.
pub struct Session<T: Vendor> {
    table: &'static T,
    handle: Handle,
}

// SAFETY: a handle may be used by any thread, one at a time.
unsafe impl<T: Vendor> Send for Session<T> {}

impl<T: Vendor> Session<T> {
    pub fn new(table: &'static T) -> Result<Self> {
        let mut handle = ptr::null_mut();
        // SAFETY: the context is bound, and only this thread knows the handle.
        unsafe {
            (T::CALLS.create)(table, &mut handle).check()?;
            let session = Self { table, handle };
            table.configure(handle).map(|()| session)
        }
    }

    /// The workspace without which the call would fail.
    pub fn measure(&mut self, what: Operation, problem: &Problem, at: [usize; 3]) -> Result<usize> {
        // SAFETY: the handle is ours alone, and a call that is measured touches no memory.
        unsafe { self.table.measure(self.handle, || self.compute(what, problem, at)) }
    }

    /// # Safety
    ///
    /// The stream is alive, and the problem's memory and the workspace outlive the work.
    pub unsafe fn enqueue(
        &mut self,
        (stream, workspace): (StreamHandle, DeviceAddress),
        what: Operation,
        problem: &Problem,
        at: [usize; 3],
    ) -> Result<()> {
        let Self { table, handle } = *self;
        // SAFETY: the caller's promise, and the handle is ours alone.
        unsafe {
            // In this order, because cuBLAS forgets its workspace when it is given a stream.
            let enqueued = (T::CALLS.set_stream)(table, handle, stream).check().and_then(|()| {
                (T::CALLS.set_workspace)(table, handle, workspace.start, workspace.bytes)
                    .check()?;
                self.compute(what, problem, at)
            });
            enqueued.and(table.forget_stream(handle))
        }
    }

    /// # Safety
    ///
    /// As for `enqueue`, unless the call is being measured.
    unsafe fn compute(&self, what: Operation, problem: &Problem, at: [usize; 3]) -> Result<()> {
        let (&Self { table, handle }, calls) = (self, &T::CALLS);
        let &Problem { ref alpha, m, n, operands: [a, b, _], side, triangle, diagonal, .. } =
            problem;
        let ([x, y, result], kind, variant) = (at, a.data_type, problem.variant as usize);
        // A result on the host would wait for the stream.
        let mode = T::CODES.pointer_modes[usize::from(what == Operation::Dot)];
        // SAFETY: the caller's promise. Coefficients on the host are read before a call returns.
        unsafe {
            (calls.set_pointer_mode)(table, handle, mode).check()?;
            T::check(match what {
                Operation::Gemm => table.gemm(handle, problem, at),
                Operation::Axpy => (calls.axpy_ex)(
                    table, handle, n, alpha, kind, x, kind, a.stride, y, kind, b.stride, kind,
                ),
                Operation::Scal => {
                    (calls.scal_ex)(table, handle, n, alpha, kind, x, kind, a.stride, kind)
                }
                Operation::Dot => {
                    calls.dot[variant](table, handle, n, x, a.stride, y, b.stride, result)
                }
                Operation::Trsm => {
                    let (trsm, op) = (calls.trsm[variant], a.transpose);
                    let (lda, ldb) = (a.stride, b.stride);
                    trsm(table, handle, side, triangle, op, diagonal, m, n, alpha, x, lda, y, ldb)
                }
            })
        }
    }
}

impl<T: Vendor> Drop for Session<T> {
    fn drop(&mut self) {
        // SAFETY: the context is bound, and the routines that shared this have finished.
        let _ = unsafe { (T::CALLS.destroy)(self.table, self.handle) };
    }
}
