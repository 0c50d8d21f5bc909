//! Sharing a stream with libraries that the runtime does not wrap.

use std::ffi::c_void;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;

use super::enqueue::Channel;
use super::spare::Home;
use crate::backend::{Command, Stamp, Timeline, WaitKind, in_user_work};
use crate::callback::work_failed;
use crate::{
    Args, Argument, Buffer, DeviceAddress, Element, Error, Executor, Result, Space, Stream, View,
    ViewMut, error,
};

/// The vendor's objects behind a stream. Both are null on the host, and the context is on ROCm.
///
/// ```
/// let stream = se_platform::by_name("host")?.executor(0)?.stream()?;
/// assert!(stream.native().stream.is_null());
/// # Ok::<(), se_core::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct NativeHandles {
    /// A `CUstream` or `hipStream_t`.
    pub stream: *mut c_void,
    /// A `CUcontext`.
    pub context: *mut c_void,
}

/// Other crates cannot name it, and so cannot implement a trait whose method takes it.
#[derive(Debug)]
pub struct Seal;

/// A buffer or view lent to [`Stream::external`]: shared to be read, or mutable to be written.
/// It is sealed.
pub trait ExternalBuffer<'a> {
    #[doc(hidden)]
    fn lend(self, args: &mut Args<'a>, _: Seal);
}

impl<'a, T: Element, S: Space> ExternalBuffer<'a> for View<'a, T, S> {
    fn lend(self, args: &mut Args<'a>, _: Seal) {
        args.push(Argument::reading(self.span));
    }
}

impl<'a, T: Element, S: Space> ExternalBuffer<'a> for ViewMut<'a, T, S> {
    fn lend(self, args: &mut Args<'a>, _: Seal) {
        args.push(Argument::writing(self.0.span));
    }
}

impl<'a, T: Element, S: Space> ExternalBuffer<'a> for &'a Buffer<T, S> {
    fn lend(self, args: &mut Args<'a>, _: Seal) {
        self.view().lend(args, Seal);
    }
}

impl<'a, T: Element, S: Space> ExternalBuffer<'a> for &'a mut Buffer<T, S> {
    fn lend(self, args: &mut Args<'a>, _: Seal) {
        self.view_mut().lend(args, Seal);
    }
}

/// What [`Stream::external`] takes: a tuple of [`ExternalBuffer`]s, or [`Args`]. It is sealed.
pub trait ExternalBuffers<'a> {
    #[doc(hidden)]
    fn into_args(self, _: Seal) -> Args<'a>;
}

impl<'a> ExternalBuffers<'a> for Args<'a> {
    fn into_args(self, _: Seal) -> Self {
        self
    }
}

macro_rules! external_buffers {
    ($($_param:ident $B:ident $index:tt)*) => {
        impl<'a, $($B: ExternalBuffer<'a>),*> ExternalBuffers<'a> for ($($B,)*) {
            fn into_args(self, _: Seal) -> Args<'a> {
                #[allow(unused_mut)]
                let mut args = Args::new();
                $(self.$index.lend(&mut args, Seal);)*
                args
            }
        }
    };
}
crate::kernel::signature::for_each_tuple!(external_buffers);

impl Stream {
    /// The vendor's stream and context. Work given to them directly is not ordered after work that a
    /// callback still holds back, nor tracked: prefer [`external`](Self::external).
    pub fn native(&self) -> NativeHandles {
        self.channel().progress.interop().map(|interop| interop.handles()).unwrap_or_default()
    }

    /// Lets foreign code, such as NCCL, use buffers in this stream's order.
    ///
    /// `call` runs on this thread, with the context bound, and is given the buffers' addresses in
    /// order. On a GPU it enqueues on the native stream, and its work is tracked like a launch. On the
    /// host it runs once earlier work has finished, and does its own before it returns. If it fails or
    /// panics, the stream fails.
    ///
    /// ```
    /// # let stream = se_platform::by_name("host")?.executor(0)?.stream()?;
    /// let (x, mut y) = (stream.upload(&[1u8, 2])?, stream.zeros::<u8>(2)?);
    /// stream.external((&x, &mut y), |_native, addresses| {
    ///     // SAFETY: on the host these are pointers to two bytes each.
    ///     unsafe { addresses[1].as_ptr::<u8>().copy_from(addresses[0].as_ptr(), 2) };
    ///     Ok(())
    /// })?;
    /// assert_eq!(stream.download(&y)?, [1, 2]);
    /// # Ok::<(), se_core::Error>(())
    /// ```
    pub fn external<'a, R>(
        &self,
        buffers: impl ExternalBuffers<'a>,
        call: impl FnOnce(NativeHandles, &[DeviceAddress]) -> anyhow::Result<R>,
    ) -> Result<R> {
        let args = buffers.into_args(Seal);
        let args = args.as_slice();
        self.check_arguments(args, 1)?;
        let addresses: Vec<_> = args.iter().filter_map(Argument::address).collect();
        let uses = args.iter().map(Argument::used);
        let ready = self.enqueue(uses.clone(), Command::Marker)?;
        match self.channel().progress.interop() {
            Some(interop) => {
                interop.enter(ready, !in_user_work()).and(self.timeline().report(ready))?
            }
            None => self.wait_until(ready)?,
        }
        // The call may have enqueued work before it failed, so its uses are recorded either way.
        let outcome = catch_unwind(AssertUnwindSafe(|| call(self.native(), &addresses)));
        let outcome = outcome
            .map(|result| result.map_err(|error| work_failed("external call failed", error)));
        match &outcome {
            Ok(Ok(_)) => {}
            Ok(Err(error)) => self.fail_here(error),
            Err(_) => self.fail_here(&error!(WorkFailed, "external call panicked")),
        }
        self.channel().append(uses);
        outcome.unwrap_or_else(|panic| resume_unwind(panic))
    }

    /// Fails the stream at its present end, by having it wait for work that has failed.
    fn fail_here(&self, error: &Error) {
        let failed = Timeline::new("external");
        failed.fail(1, error);
        failed.complete(1);
        // Back ends never refuse a wait.
        let _ = self
            .channel()
            .enqueue_now([], Command::Wait(&Stamp::new(Arc::new(failed), 1), WaitKind::Explicit));
    }
}

impl Executor {
    /// The vendor's context: a `CUcontext` on CUDA, and null where there is none.
    pub fn native_context(&self) -> *mut c_void {
        self.device().native().map_or(std::ptr::null_mut(), |native| native.context())
    }

    /// Wraps a stream that other code created on this device. The runtime never destroys it.
    ///
    /// Work that other code gives it directly is followed by later work here, but is not covered by
    /// waits and events until more work has been enqueued here.
    ///
    /// # Safety
    ///
    /// `stream` is a `CUstream` or `hipStream_t`, and lives until the result has been dropped and its
    /// work has finished.
    pub unsafe fn adopt_stream(&self, stream: *mut c_void) -> Result<Stream> {
        let native = self
            .device()
            .native()
            .ok_or_else(|| error!(Unsupported, "{self} has no native streams"))?;
        // SAFETY: the caller's promise.
        let channel = Channel::open(self, |timeline| unsafe { native.adopt(timeline, stream) })?;
        Ok(Stream::new(self, channel, Home::None))
    }
}
