//! Checked mode: finding the kernel that writes where it must not.
//!
//! Kernels run on the real memory, so addresses and aliasing are as they would be without it. A checked
//! launch is one callback, which holds its stream and its buffers: it copies what the kernel must not
//! change, runs the kernel on a spare stream, and compares.

pub(crate) mod guard;
mod watch;

use std::ops::Range;
use std::sync::Arc;

use self::guard::Guard;
use self::watch::Watches;
use crate::backend::{Callback, Command, Launch};
use crate::stream::enqueue::{Channel, Uses};
use crate::trace::Track;
use crate::track::usage::Access;
use crate::{
    Args, Argument, ArgumentValue, DeviceAddress, Executor, Kernel, LaunchDims, Result, Stream,
    error,
};

impl Executor {
    /// Whether checked mode is on. See [`ExecutorOptions::checked`](crate::ExecutorOptions::checked).
    #[inline]
    pub fn is_checked(&self) -> bool {
        self.0.probe.is_checked()
    }

    /// Switches checked mode for later calls, as to check only the first run of a program. Only
    /// memory that is allocated or recorded while it is on has guard zones.
    pub fn set_checked(&self, checked: bool) {
        self.0.probe.set_checked(checked);
    }
}

/// What `SE_CHECK` says.
pub(crate) fn is_asked_for() -> Result<bool> {
    let value = std::env::var_os("SE_CHECK").unwrap_or_default();
    match value.to_str() {
        Some("" | "0") => Ok(false),
        Some("1") => Ok(true),
        _ => Err(error!(InvalidArgument, "SE_CHECK is `{}`, not 0 or 1", value.display())),
    }
}

/// A memory argument as the caller gave it, before any packing.
pub(crate) struct Given {
    position: usize,
    range: Range<usize>,
    is_read_only: bool,
    guard: Option<Arc<Guard>>,
}

impl Given {
    /// `access` is `None` for a raw address, which declares nothing.
    pub fn new(
        position: usize,
        DeviceAddress { start, bytes }: DeviceAddress,
        access: Option<Access>,
        guard: Option<Arc<Guard>>,
    ) -> Self {
        let is_read_only = access.is_some_and(|access| !access.writes());
        Self { position, range: start..start.saturating_add(bytes), is_read_only, guard }
    }
}

impl Channel {
    /// Enqueues a valid launch and its check. `tracked` are its arguments before any packing.
    pub fn launch_checked<'a>(
        &self,
        uses: impl Uses<'a>,
        kernel: &Kernel,
        launch: &Launch<'_>,
        tracked: &[Argument<'_>],
    ) -> Result<u64> {
        let given = tracked.iter().enumerate().filter_map(|(position, arg)| {
            let (span, access) = arg.span()?;
            Some(Given::new(position, arg.address()?, span.usage.map(|_| access), span.guard()))
        });
        let (given, mut args): (Vec<_>, Args<'static>) = (given.collect(), Args::new());
        for arg in launch.args {
            match arg.value() {
                ArgumentValue::Memory(range) => args.address(range),
                ArgumentValue::Scalar(bytes) => args.scalar_bytes(bytes),
            };
        }
        let Launch { grid, block, cluster, shared_bytes, alignment, .. } = *launch;
        let dims = LaunchDims { cluster, ..LaunchDims::new(grid).block(block) };
        let (kernel, track) = (kernel.clone(), self.stand_in());
        let callback = Callback::of_runtime(self.timeline.clone(), move || {
            let launch =
                Launch::new(kernel.function(), &dims, shared_bytes, alignment, args.as_slice());
            let run = |stream: &Stream| run(stream, kernel.name(), (&launch).into(), &given);
            kernel.executor().blocking_as(track.clone(), run)
        });
        self.enqueue_named(uses, Command::Callback(callback), "check")
    }
}

/// Runs a valid launch to its end on a spare stream, and checks what it wrote. The caller's own
/// command holds its memory and kernel meanwhile.
pub(crate) fn run(stream: &Stream, name: &str, launch: Command<'_>, given: &[Given]) -> Result<()> {
    stream.synchronize()?;
    stream.executor().blocking_as(Track::Hidden, |reader| {
        let watches = Watches::take(reader, given)
            .map_err(|error| error.context(format_args!("cannot check kernel `{name}`")))?;
        stream.channel().enqueue_named([], launch, name)?;
        stream.synchronize()?;
        let Some(fault) = watches.find_fault(reader)? else { return Ok(()) };
        let error = error!(WorkFailed, "kernel `{name}` {fault}");
        tracing::error!("{error}");
        Err(error)
    })
}
