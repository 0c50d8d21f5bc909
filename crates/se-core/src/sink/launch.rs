//! Launching kernels. Typed, dynamic and safe launches share one path.

use super::Target;
use crate::backend::Launch;
use crate::host::kernel::HostSignature;
use crate::stream::enqueue::{Channel, Uses};
use crate::track::usage::{Access, Usage};
use crate::{
    ArgTuple, Args, Argument, Dim3, HostKernel, Kernel, LaunchDims, Result, Signature, Sink,
    TypedKernel, ensure,
};

impl Sink {
    /// Launches a Rust kernel on the host.
    #[inline]
    pub fn run<'a, S: HostSignature>(
        &self,
        kernel: &HostKernel<S>,
        grid: impl Into<Dim3>,
        args: impl ArgTuple<'a, S>,
    ) -> Result<()> {
        let dims = LaunchDims::new(grid);
        // SAFETY: the kernel is safe code, and gets the arguments of its own signature.
        S::with_host_arguments(kernel.kernel(), &args.hold(), dims.grid, |args| unsafe {
            self.submit_launch(kernel.kernel(), &dims, args, args)
        })
    }

    /// Launches a foreign kernel, with arguments checked at compile time.
    ///
    /// # Safety
    ///
    /// With these dimensions and arguments, the kernel stays within the memory that it is given,
    /// writes only what it is given to write, and has no data race. A launch that is recorded does so
    /// with whatever any submission binds.
    #[inline]
    pub unsafe fn launch<'a, S: Signature>(
        &self,
        kernel: &TypedKernel<S>,
        dims: impl Into<LaunchDims>,
        args: impl ArgTuple<'a, S>,
    ) -> Result<()> {
        let dims = dims.into();
        // SAFETY: the caller's promise.
        S::with_arguments(&args.hold(), |args| unsafe { self.pack_and_launch(kernel, &dims, args) })
    }

    /// Launches a foreign kernel, with arguments put together at run time.
    ///
    /// # Safety
    ///
    /// As for [`launch`](Self::launch), and the arguments are of the types that the kernel expects.
    #[inline]
    pub unsafe fn launch_dynamic(
        &self,
        kernel: &Kernel,
        dims: impl Into<LaunchDims>,
        args: &Args<'_>,
    ) -> Result<()> {
        let (name, arity, given) = (kernel.name(), kernel.arity(), args.len());
        ensure!(
            arity == given,
            InvalidArgument,
            "kernel `{name}` takes {arity} arguments, and was given {given}"
        );
        // SAFETY: the caller's promise.
        unsafe { self.pack_and_launch(kernel, &dims.into(), args.as_slice()) }
    }

    /// # Safety
    ///
    /// As for [`launch_dynamic`](Self::launch_dynamic).
    #[inline]
    pub(crate) unsafe fn pack_and_launch(
        &self,
        kernel: &Kernel,
        dims: &LaunchDims,
        args: &[Argument<'_>],
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            match kernel.packing() {
                None => self.submit_launch(kernel, dims, args, args),
                Some(_) => self.launch_packed(kernel, dims, args),
            }
        }
    }

    /// Out of line, because its list of arguments makes a large frame.
    ///
    /// # Safety
    ///
    /// As for [`launch_dynamic`](Self::launch_dynamic).
    #[inline(never)]
    unsafe fn launch_packed(
        &self,
        kernel: &Kernel,
        dims: &LaunchDims,
        args: &[Argument<'_>],
    ) -> Result<()> {
        let mut packed = Args::new();
        kernel.pack(args, &mut packed)?;
        // SAFETY: the caller's promise.
        unsafe { self.submit_launch(kernel, dims, args, packed.as_slice()) }
    }

    /// Launches with the arguments `passed`, and tracks those in `tracked`.
    ///
    /// # Safety
    ///
    /// As for [`launch_dynamic`](Self::launch_dynamic).
    unsafe fn submit_launch(
        &self,
        kernel: &Kernel,
        dims: &LaunchDims,
        tracked: &[Argument<'_>],
        passed: &[Argument<'_>],
    ) -> Result<()> {
        let shared_bytes = dims.shared_bytes.unwrap_or(kernel.dynamic_shared_bytes());
        let checked = (|| {
            self.executor().check_owns(Some(kernel.usage()), "it")?;
            self.check_arguments(tracked, kernel.alignment())?;
            kernel.check_parameters(passed)?;
            kernel.check_dims(dims, shared_bytes)
        })();
        if checked.map_err(|error| kernel.refuse(&error))? == 0 {
            return self.nothing();
        }
        let channel = match &self.target {
            Target::Stream(channel) => channel,
            Target::Recording(recording) => {
                return recording.launch(kernel, dims.shared_bytes(shared_bytes), tracked, passed);
            }
        };
        let launch = Launch::new(kernel.function(), dims, shared_bytes, kernel.alignment(), passed);
        if channel.probe.is_on() {
            return launch_observed(channel, kernel, &launch, tracked);
        }
        channel.enqueue_unobserved(LaunchUses(kernel, tracked), &launch).map(drop)
    }

    /// Checks that memory arguments are this sink's and aligned to `alignment`, a power of two.
    #[inline]
    pub(crate) fn check_arguments(&self, args: &[Argument<'_>], alignment: usize) -> Result<()> {
        for (position, arg) in args.iter().enumerate() {
            self.check_owns(arg.usage(), Position(position))?;
            let Some(range) = arg.address() else { continue };
            let offset = range.start & (alignment - 1);
            ensure!(
                offset == 0 || range.bytes == 0,
                InvalidArgument,
                "argument {position} must be aligned to {alignment} bytes, and starts {offset} past that"
            );
        }
        Ok(())
    }
}

#[cold]
#[inline(never)]
fn launch_observed(
    channel: &Channel,
    kernel: &Kernel,
    launch: &Launch<'_>,
    tracked: &[Argument<'_>],
) -> Result<()> {
    let uses = LaunchUses(kernel, tracked);
    if channel.probe.is_checked() {
        channel.launch_checked(uses, kernel, launch, tracked).map(drop)
    } else {
        channel.enqueue_named(uses, launch.into(), kernel.name()).map(drop)
    }
}

/// Plain loops make much shorter code than a chain of iterators does.
struct LaunchUses<'a>(&'a Kernel, &'a [Argument<'a>]);

impl<'a> Uses<'a> for LaunchUses<'a> {
    #[inline(always)]
    fn each(&self, mut visit: impl FnMut(&'a Usage, Access)) {
        for arg in self.1 {
            if let Some((usage, access)) = arg.used() {
                visit(usage, access);
            }
        }
        visit(self.0.usage(), Access::Keep);
    }
}

struct Position(usize);

impl std::fmt::Display for Position {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "argument {}", self.0)
    }
}
