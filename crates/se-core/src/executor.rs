//! An open device, and the state that its handles share.

use std::any::Any;
use std::fmt;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use crate::backend::{Device, MemoryKind, Peers, spawn_blocking};
use crate::callback::discard;
use crate::memory::pool::Pool;
use crate::module::ModuleCache;
use crate::probe::Probe;
use crate::stream::roster::Roster;
use crate::stream::spare::Spares;
use crate::track::reclaim::Reclaimer;
use crate::track::usage::Usage;
use crate::{DeviceDescription, Error, ExecutorOptions, Platform, Result, ensure, error};

/// One open device: the maker of streams, memory and kernels. Clones are the same executor.
///
/// Its handles work from any thread and drop in any order. The device stays open until the last of
/// them is gone and its work is done.
///
/// ```
/// let executor = se_platform::best()?.executor(0)?;
/// let buffer = executor.upload(&[1u8, 2, 3])?;
/// assert_eq!(executor.stream()?.download(&buffer)?, [1, 2, 3]);
/// # Ok::<(), se_core::Error>(())
/// ```
#[derive(Clone)]
pub struct Executor(pub(crate) Arc<Shared>);

static NEXT_ID: AtomicU64 = AtomicU64::new(1);
/// Set in the IDs of recordings, which their placeholders carry in place of an executor's.
const RECORDING: u64 = 1 << 63;

pub(crate) struct Shared {
    /// Unique in the process.
    pub id: u64,
    pub device: Arc<dyn Device>,
    /// The device's, at hand without a virtual call.
    pub description: DeviceDescription,
    pub reclaimer: Arc<Reclaimer>,
    pub roster: Roster,
    pub probe: Arc<Probe>,
    /// Streams for the blocking calls that name none.
    pub spares: Spares,
    pub modules: ModuleCache,
    /// One value of each type that [`Executor::state`] was asked for.
    states: Mutex<Vec<Arc<dyn Any + Send + Sync>>>,
    #[cfg(feature = "library")]
    pub libraries: crate::library::provider::Libraries,
    device_pool: Pool,
    pinned_pool: Pool,
    platform: Platform,
    ordinal: usize,
    options: ExecutorOptions,
}

impl Executor {
    pub(crate) fn new(
        platform: Platform,
        ordinal: usize,
        options: ExecutorOptions,
        device: Arc<dyn Device>,
    ) -> Self {
        let description = device.description().clone();
        let limit = options.memory_limit.unwrap_or(usize::MAX).min(description.memory_bytes);
        Self(Arc::new(Shared {
            id: NEXT_ID.fetch_add(1, Relaxed),
            device_pool: Pool::new(MemoryKind::Device, limit),
            pinned_pool: Pool::new(MemoryKind::Pinned, isize::MAX as usize),
            reclaimer: Arc::default(),
            roster: Roster::default(),
            probe: Arc::default(),
            spares: Spares::default(),
            modules: ModuleCache::default(),
            states: Mutex::default(),
            #[cfg(feature = "library")]
            libraries: Default::default(),
            device,
            description,
            platform,
            ordinal,
            options,
        }))
    }

    pub(crate) fn upgrade(weak: &Weak<Shared>) -> Option<Self> {
        weak.upgrade().map(Self)
    }

    pub(crate) fn downgrade(&self) -> Weak<Shared> {
        Arc::downgrade(&self.0)
    }

    /// The platform that it belongs to.
    pub fn platform(&self) -> Platform {
        self.0.platform
    }

    /// The device's number within its platform.
    pub fn ordinal(&self) -> usize {
        self.0.ordinal
    }

    /// The device's properties and limits.
    #[inline]
    pub fn description(&self) -> &DeviceDescription {
        &self.0.description
    }

    /// The options that it was opened with.
    pub fn options(&self) -> &ExecutorOptions {
        &self.0.options
    }

    /// The back end's own object, which a back end's crate can downcast to offer more.
    pub fn device(&self) -> &dyn Device {
        &*self.0.device
    }

    /// This executor's one `T`, made on first use and dropped when the executor closes. It is for
    /// libraries that keep something for each device.
    ///
    /// A handle inside it would keep the executor open for ever: [`park`](crate::Buffer::park) buffers,
    /// and keep kernels in a [`KernelCell`](crate::KernelCell).
    pub fn state<T: Any + Default + Send + Sync>(&self) -> Arc<T> {
        let find = |states: &[Arc<dyn Any + Send + Sync>]| {
            states.iter().find_map(|state| state.clone().downcast().ok())
        };
        if let Some(state) = find(&self.0.states.lock()) {
            return state;
        }
        let new = Arc::new(T::default());
        let mut states = self.0.states.lock();
        find(&states).unwrap_or_else(|| {
            states.push(new.clone());
            new.clone()
        })
    }

    /// Waits for all work enqueued so far on every stream, dropped ones included.
    ///
    /// An error is that of a failed stream. A dropped stream's error counts until some call has
    /// returned it.
    pub fn synchronize(&self) -> Result<()> {
        let ends = self.0.roster.ends();
        ends.iter().for_each(|end| end.progress().mark(end.number()));
        for end in &ends {
            end.finish()?;
        }
        self.0.reclaimer.collect();
        let mut relevant = ends.iter().filter(|end| !Roster::is_forgotten(end.timeline()));
        relevant.try_for_each(|end| end.timeline().report(end.number()))
    }

    /// Whether this device's kernels can be given access to the memory of `peer`.
    pub fn can_access_peer(&self, peer: &Self) -> Result<bool> {
        self.peers(peer).map_or(Ok(false), |peers| peers.can_access(peer.device()))
    }

    /// Lets this device's kernels use [addresses](crate::DeviceAddress) of `peer`, and makes
    /// [peer copies](crate::Stream::copy_from_peer) direct.
    pub fn enable_peer_access(&self, peer: &Self) -> Result<()> {
        self.peers(peer)?.enable_access(peer.device())
    }

    pub(crate) fn peers(&self, peer: &Self) -> Result<&dyn Peers> {
        ensure!(
            self.platform() == peer.platform(),
            InvalidArgument,
            "{self} and {peer} are not peers"
        );
        self.device()
            .peers()
            .ok_or_else(|| error!(Unsupported, "{self} cannot reach other devices"))
    }

    #[inline]
    pub(crate) fn pool(&self, kind: MemoryKind) -> &Pool {
        match kind {
            MemoryKind::Device => &self.0.device_pool,
            MemoryKind::Pinned => &self.0.pinned_pool,
        }
    }

    /// Refuses an object of another executor.
    #[inline]
    pub(crate) fn check_owns(&self, usage: Option<&Usage>, what: impl fmt::Display) -> Result<()> {
        self.check_owner(self.0.id, usage, what)
    }

    /// Refuses an object unless it is of `owner`: this executor, or one of its recordings.
    #[inline]
    pub(crate) fn check_owner(
        &self,
        owner: u64,
        usage: Option<&Usage>,
        what: impl fmt::Display,
    ) -> Result<()> {
        match usage {
            Some(usage) if usage.executor != owner => {
                Err(self.wrong_owner(owner, usage.executor, &what))
            }
            _ => Ok(()),
        }
    }

    #[cold]
    fn wrong_owner(&self, wanted: u64, found: u64, what: &dyn fmt::Display) -> Error {
        if wanted & RECORDING != 0 {
            error!(
                InvalidArgument,
                "{what} is not a slot, constant or scratch memory of this recorder"
            )
        } else if found & RECORDING != 0 {
            error!(InvalidArgument, "{what} is a placeholder, which only its recorder takes")
        } else {
            error!(InvalidArgument, "{what} belongs to another executor than this one ({self})")
        }
    }

    pub(crate) fn new_recording_id() -> u64 {
        NEXT_ID.fetch_add(1, Relaxed) | RECORDING
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        // These go first, because the kernels in them may join the reclaimer. Unwinding from here would
        // free the pools while work uses them.
        self.states.get_mut().drain(..).for_each(discard);
        #[cfg(feature = "library")]
        discard(std::mem::take(&mut self.libraries));
        for block in [&self.device_pool, &self.pinned_pool].into_iter().flat_map(Pool::take_all) {
            self.reclaimer.retire(block.usage.pending(), block);
        }
        self.reclaimer.collect();
        // No call remains that would collect the rest, and dropping must not wait.
        if !self.reclaimer.earliest().is_empty() {
            let reclaimer = self.reclaimer.clone();
            spawn_blocking(move || reclaimer.drain());
        }
    }
}

impl PartialEq for Executor {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Executor {}

/// Prints as `cuda:0`.
impl fmt::Display for Executor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.platform().name(), self.ordinal())
    }
}

impl fmt::Debug for Executor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Executor({self})")
    }
}
