//! The timeline: what ran on each stream, and when.
//!
//! An enqueue has the back end time its command, and posts a note (`record`). One thread reads the
//! times of finished commands (`collector`) and streams them to each trace's file (`chrome`).

mod chrome;
mod collector;
pub(crate) mod record;

use std::fmt;
use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use parking_lot::Mutex;

use self::chrome::Output;
use crate::backend::{MemoryKind, Timeline};
use crate::executor::Shared;
use crate::{Error, Executor, Result};

/// Viewers take a track whose ID is its process's for a main thread, so the two start far apart.
const FIRST_PID: u64 = 1_000_000;

/// A Chrome trace that is being written, which Perfetto opens. `SE_TRACE=FILE` makes one of every
/// executor in the process.
///
/// It covers work that is enqueued on an executor while that is attached, and has finished by the time
/// that the trace does. Dropping it finishes it, and so does the end of the process.
///
/// ```
/// use se_core::Trace;
///
/// # let executor = se_platform::best()?.executor(0)?;
/// # let path = std::env::temp_dir().join(format!("se-trace-{}.json", std::process::id()));
/// let trace = Trace::to_file(&path)?;
/// trace.attach(&executor);
/// let stream = executor.stream()?;
/// stream.set_name("loader");
/// stream.zeros::<f32>(1 << 20)?;
/// stream.synchronize()?;
/// assert_eq!(trace.finish()?.unfinished, 0);
/// assert!(std::fs::read_to_string(&path)?.contains("loader"));
/// # std::fs::remove_file(path)?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[must_use = "dropping a trace finishes it"]
pub struct Trace {
    output: Arc<Output>,
    executors: Mutex<Vec<Weak<Shared>>>,
}

/// What a [`Trace`] saw, in sum.
///
/// ```
/// use se_core::{HostKernel, Trace};
///
/// # let executor = se_platform::by_name("host")?.executor(0)?;
/// # let stream = executor.stream()?;
/// let trace = Trace::new(std::io::sink());
/// trace.attach(&executor);
/// stream.run(&HostKernel::<()>::new(&executor, "idle", |_, ()| ())?, 1, ())?;
/// stream.synchronize()?;
/// let profile = trace.finish()?;
/// assert_eq!((&*profile.kernels[0].name, profile.kernels[0].launches), ("idle", 1));
/// # Ok::<(), se_core::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Profile {
    /// One entry for each name, with the largest total first.
    pub kernels: Vec<KernelTime>,
    /// Commands that are left out because they had not finished.
    pub unfinished: u64,
    /// Events that are left out because writing fell too far behind, or the device gave no time.
    pub dropped: u64,
}

/// The device's time in the kernels of one name. See [`Profile`].
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct KernelTime {
    /// The name.
    pub name: String,
    /// How many ran.
    pub launches: u64,
    /// Their times together.
    pub total: Duration,
    /// The shortest.
    pub min: Duration,
    /// The longest.
    pub max: Duration,
}

/// An executor as its events need it: its ID and name, and the traces that it is attached to.
pub(crate) struct Audience {
    id: u64,
    name: String,
    outputs: Vec<Arc<Output>>,
}

/// Where a stream's work is shown.
#[derive(Clone)]
pub(crate) enum Track {
    Own,
    /// It does the work of a command of this stream.
    Of(Arc<Timeline>),
    /// It does the runtime's own work.
    Hidden,
}

impl Trace {
    /// Starts a trace that goes to `writer`, which one of the runtime's threads calls. It needs no
    /// buffer, and must not start or finish a trace itself.
    pub fn new(writer: impl Write + Send + 'static) -> Self {
        Self::start(Box::new(writer), "the trace".into())
    }

    /// Starts a trace in a file, which is created or emptied.
    pub fn to_file(path: impl AsRef<Path>) -> Result<Self> {
        let name = format!("the trace {}", path.as_ref().display());
        let file = File::create(path);
        let file = file.map_err(|error| Error::io(format_args!("cannot write {name}"), error))?;
        Ok(Self::start(Box::new(file), name))
    }

    fn start(writer: Box<dyn Write + Send>, name: String) -> Self {
        let output = Arc::new(Output::new(writer, name));
        collector::open(output.clone());
        Self { output, executors: Mutex::default() }
    }

    /// The trace that `SE_TRACE` asks for, which lasts as long as the process.
    pub(crate) fn of_process() -> Result<Option<&'static Self>> {
        static TRACE: OnceLock<Result<Option<Trace>>> = OnceLock::new();
        let trace = TRACE.get_or_init(|| {
            let path = std::env::var_os("SE_TRACE").filter(|path| !path.is_empty());
            path.map(Self::to_file).transpose()
        });
        trace.as_ref().map(Option::as_ref).map_err(|error| error.context("SE_TRACE"))
    }

    /// Records later work on all streams of `executor`. An executor can be in several traces.
    pub fn attach(&self, executor: &Executor) {
        collector::close_at_exit(executor.platform().id());
        self.set_attached(executor, true);
        executor.trace_memory(MemoryKind::Device);
    }

    /// Leaves out later work of `executor`. What is enqueued already is still recorded.
    pub fn detach(&self, executor: &Executor) {
        self.set_attached(executor, false);
    }

    fn set_attached(&self, executor: &Executor, is_attached: bool) {
        let (mut executors, weak) = (self.executors.lock(), executor.downgrade());
        executors.retain(|other| other.strong_count() > 0 && !other.ptr_eq(&weak));
        executors.extend(is_attached.then_some(weak));
        executor.0.probe.change_audience(|audience| {
            let others = audience.iter().flat_map(|audience| &audience.outputs);
            let others = others.filter(|output| !Arc::ptr_eq(output, &self.output));
            let outputs: Vec<_> =
                others.chain(is_attached.then_some(&self.output)).cloned().collect();
            let name = format!("{executor} ({})", executor.description().name);
            (!outputs.is_empty()).then(|| Audience { id: FIRST_PID + executor.0.id, name, outputs })
        });
    }

    /// Completes the file, without waiting for work: synchronize first. An error is the writer's.
    pub fn finish(self) -> Result<Profile> {
        self.close()
    }

    fn close(&self) -> Result<Profile> {
        let executors = std::mem::take(&mut *self.executors.lock());
        executors.iter().filter_map(Executor::upgrade).for_each(|executor| self.detach(&executor));
        collector::close(&self.output)
    }
}

impl Drop for Trace {
    fn drop(&mut self) {
        if let Err(error) = self.close() {
            tracing::error!("{error}");
        }
    }
}

impl fmt::Debug for Trace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Trace").finish_non_exhaustive()
    }
}
