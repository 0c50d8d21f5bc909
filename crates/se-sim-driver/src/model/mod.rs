//! The vendor-neutral driver. Each vendor has one [`State`] behind one lock, which calls and stream
//! workers release only to wait or to run a command.

mod context;
mod copy;
mod event;
mod graph;
mod launch;
mod library;
mod mapping;
mod memory;
mod module;
mod span;
mod stream;
mod worker;

use std::collections::{BTreeMap, VecDeque};
use std::ops::{Deref, DerefMut};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::{Condvar, Mutex, MutexGuard};
use serde::{Deserialize, Serialize};

pub(crate) use copy::{End, Side};
pub(crate) use graph::NodeParams;
pub(crate) use launch::Launch;
pub(crate) use library::{Extent, LibraryCall};
pub(crate) use memory::Memory;

use crate::error::{Code, Result};
use crate::settings::MAX_DEVICES;
use crate::{Rule, Vendor};

/// An opaque pointer given to the caller. It is never reused, and is no valid address.
pub(crate) type Handle = usize;

const FIRST_HANDLE: Handle = 0x5e5e << 48;

pub(crate) fn new_handle() -> Handle {
    // The first handles are the contexts'.
    static NEXT: AtomicUsize = AtomicUsize::new(FIRST_HANDLE + MAX_DEVICES);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

/// A handle from its low half, which is all that a `cufftHandle` has room for.
pub(crate) fn widen_handle(low: u32) -> Handle {
    FIRST_HANDLE + low as Handle
}

fn bad_handle(what: &str, handle: Handle) -> Code {
    Rule::BadHandle.refuse(Code::INVALID_HANDLE, format!("{handle:#x} is not a live {what}"))
}

/// The kind of a [`LiveObject`].
///
/// ```
/// # use se_sim_driver::ObjectKind;
/// # let sim = se_sim_driver::Simulator::open(se_sim_driver::built_library()?)?;
/// assert!(sim.live_objects().iter().all(|object| object.kind != ObjectKind::Stream));
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum ObjectKind {
    /// One retain of a primary context.
    Context,
    /// A device allocation.
    DeviceMemory,
    /// A pinned host allocation.
    PinnedMemory,
    /// A registered range of the caller's memory.
    RegisteredMemory,
    /// A stream.
    Stream,
    /// An event.
    Event,
    /// A loaded module.
    Module,
    /// A graph, or an executable one.
    Graph,
    /// A math library's handle, plan or descriptor.
    Library,
    /// A program of the run-time compiler.
    Program,
}

/// Something that was made and not released. That includes what was still there when its context
/// was released for the last time.
///
/// ```
/// # let sim = se_sim_driver::Simulator::open(se_sim_driver::built_library()?)?;
/// let bytes: usize = sim.live_objects().iter().map(|object| object.bytes).sum();
/// assert_eq!(bytes, 0);
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LiveObject {
    /// Whose object it is.
    pub vendor: Vendor,
    /// The device that was current when it was made; 0 for a program.
    pub device: usize,
    /// What it is.
    pub kind: ObjectKind,
    /// Its size if it is memory, else 0.
    pub bytes: usize,
}

#[derive(Default)]
pub(crate) struct State {
    initialized: bool,
    devices: [context::Device; MAX_DEVICES],
    /// By first address.
    regions: BTreeMap<usize, memory::Region>,
    /// The latest frees, kept inaccessible so that a stale address is not mistaken for a new one.
    freed: VecDeque<mapping::Mapping>,
    streams: BTreeMap<Handle, stream::Stream>,
    streams_made: u64,
    events: BTreeMap<Handle, event::Event>,
    modules: BTreeMap<Handle, module::Module>,
    functions: BTreeMap<Handle, module::Function>,
    graphs: BTreeMap<Handle, graph::Graph>,
    /// The outermost graph of each conditional node's body, and its place there.
    bodies: BTreeMap<Handle, (Handle, usize)>,
    execs: BTreeMap<Handle, graph::Exec>,
    /// By stream.
    captures: BTreeMap<Handle, graph::Capture>,
    objects: BTreeMap<Handle, library::Object>,
    /// Objects that were still live when their context was reset.
    abandoned: Vec<LiveObject>,
}

/// One vendor's driver, locked.
pub(crate) struct Driver {
    pub vendor: Vendor,
    state: MutexGuard<'static, State>,
    /// Signalled when a stream reaches a point that someone waits for, and on a fault.
    progress: &'static Condvar,
}

impl Driver {
    pub fn lock(vendor: Vendor) -> Self {
        static DRIVERS: LazyLock<[(Mutex<State>, Condvar); 2]> = LazyLock::new(Default::default);
        let (state, progress) = &DRIVERS[vendor as usize];
        Self { vendor, state: state.lock(), progress }
    }

    /// Locks a driver that is ready for calls. HIP initialises itself; CUDA needs `cuInit`.
    pub fn ready(vendor: Vendor) -> Result<Self> {
        let mut driver = Self::lock(vendor);
        match vendor {
            Vendor::Hip => driver.initialize(0)?,
            Vendor::Cuda if driver.initialized => {}
            Vendor::Cuda => return Err(Code::NOT_INITIALIZED),
        }
        Ok(driver)
    }

    pub fn live_objects(&self) -> Vec<LiveObject> {
        let live = (0..MAX_DEVICES).flat_map(|device| self.objects_of(device));
        live.chain(self.abandoned.iter().cloned()).collect()
    }

    fn objects_of(&self, ordinal: usize) -> impl Iterator<Item = LiveObject> {
        let contexts =
            (0..self.devices[ordinal].retains).map(move |_| (ordinal, ObjectKind::Context, 0));
        let memory =
            self.regions.values().filter_map(|r| Some((r.device, r.kind.object()?, r.len)));
        let streams = self.streams.values().filter(|stream| !stream.destroyed);
        contexts
            .chain(memory)
            .chain(streams.map(|stream| (stream.device, ObjectKind::Stream, 0)))
            .chain(self.events.values().map(|event| (event.device, ObjectKind::Event, 0)))
            .chain(self.modules.values().map(|module| (module.device, ObjectKind::Module, 0)))
            .chain(self.graphs.values().map(|graph| (graph.device, ObjectKind::Graph, 0)))
            .chain(self.execs.values().map(|exec| (exec.device, ObjectKind::Graph, 0)))
            .chain(self.objects.values().map(|object| (object.device, ObjectKind::Library, 0)))
            .filter(move |&(device, ..)| device == ordinal)
            .map(|(device, kind, bytes)| LiveObject { vendor: self.vendor, device, kind, bytes })
    }
}

impl Deref for Driver {
    type Target = State;

    fn deref(&self) -> &State {
        &self.state
    }
}

impl DerefMut for Driver {
    fn deref_mut(&mut self) -> &mut State {
        &mut self.state
    }
}
