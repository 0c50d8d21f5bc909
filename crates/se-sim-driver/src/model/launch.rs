//! Kernel launches: their limits, their arguments, and what runs.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use super::module::Function;
use super::stream::{Command, Work};
use super::{Driver, Handle};
use crate::api::Array;
use crate::error::{Code, Result, require};
use crate::host::{self, Entry, Geometry, Library};
use crate::image::Kernel;
use crate::ledger::print;
use crate::{Rule, Vendor};

/// Pointers below this are null or stand for an empty buffer. A kernel that follows one faults.
const LOWEST_ADDRESS: usize = 64 << 10;
/// Blocks in a cluster, unless a function opts in to more.
const PORTABLE_CLUSTER: u32 = 8;
const WORD: usize = size_of::<usize>();

/// A launch as the caller gives it.
pub(crate) struct Launch {
    pub function: Handle,
    pub stream: Handle,
    pub geometry: Geometry,
    pub cluster: Option<[u32; 3]>,
    pub params: Array<Array<u8>>,
    pub extra: usize,
}

#[derive(Clone)]
pub(super) enum Body {
    /// Source built for the host.
    Host(Arc<Library>, Entry),
    /// The runtime's `se_delay(flag, timeout)`. It and the next are the real PTX that can be launched.
    Delay,
    /// The runtime's `se_choose(condition, at, bytes, last)`.
    Choose,
    /// A math library's work.
    Library(Arc<dyn Fn() + Send + Sync>),
    /// Real device code.
    Foreign,
}

impl Body {
    pub fn of_vendor_code(vendor: Vendor, kernel: &Kernel) -> Self {
        let sizes: Vec<_> = kernel.params.iter().map(|param| param.size).collect();
        match (vendor, kernel.name.as_str(), &sizes[..]) {
            (Vendor::Cuda, "se_delay", [8, 8]) => Self::Delay,
            (Vendor::Cuda, "se_choose", [8, 8, 4, 4]) => Self::Choose,
            _ => Self::Foreign,
        }
    }
}

/// A checked launch.
pub(super) struct Job {
    kernel: Arc<Kernel>,
    body: Body,
    geometry: Geometry,
    /// The arguments, each at its parameter's offset.
    arguments: Vec<u8>,
}

impl Job {
    pub fn of_library(work: Arc<dyn Fn() + Send + Sync>) -> Self {
        let (kernel, body) = (Arc::new(Kernel::new("library")), Body::Library(work));
        let geometry = Geometry { grid: [1; 3], block: [1; 3], shared: 0 };
        Self { kernel, body, geometry, arguments: Vec::new() }
    }

    /// An error is a device fault. `conditions` are those of the graph launch that it is part of.
    pub fn run(&self, backwards: bool, conditions: &mut BTreeMap<Handle, u32>) -> Result {
        match &self.body {
            Body::Host(_keeps_code_mapped, entry) => {
                // SAFETY: the library is loaded, and the arguments have the layout that it gave.
                // What the kernel does with them is its launcher's promise, as on a device.
                unsafe { host::run_grid(*entry, self.geometry, &self.arguments, backwards) }
                    .inspect_err(|code| {
                        print(&format!("kernel {} faulted with code {}", self.kernel.name, code.0))
                    })
            }
            Body::Delay => {
                // SAFETY: `launch` checked that the flag is two aligned words of known memory, and a
                // release waits for this command.
                let [flag, timed_out] = unsafe { &*(self.word(0) as *const [AtomicU32; 2]) };
                let (start, timeout) =
                    (Instant::now(), Duration::from_nanos(self.word(WORD) as u64));
                while flag.load(Ordering::Acquire) == 0 {
                    if start.elapsed() >= timeout {
                        timed_out.store(1, Ordering::Release);
                        break;
                    }
                    std::thread::sleep(Duration::from_micros(100));
                }
                Ok(())
            }
            Body::Choose => {
                let (at, bytes, last) = self.choice();
                let mut value = [0; 4];
                // SAFETY: `launch` checked that these bytes are known memory, and a release waits.
                unsafe { value.as_mut_ptr().copy_from(at as *const u8, bytes) };
                conditions.insert(self.word(0), u32::from_le_bytes(value).min(last));
                Ok(())
            }
            Body::Library(work) => {
                work();
                Ok(())
            }
            Body::Foreign => Err(Code::NOT_SUPPORTED),
        }
    }

    /// What `se_choose` reads, and its limit.
    fn choice(&self) -> (usize, usize, u32) {
        let both = self.word(2 * WORD);
        (self.word(WORD), if both as u32 == 1 { 1 } else { 4 }, (both >> 32) as u32)
    }

    pub fn check_cluster(&self, cluster: [u32; 3]) -> Result {
        check_cluster(&self.kernel, self.geometry.grid, cluster, PORTABLE_CLUSTER)
    }

    fn word(&self, offset: usize) -> usize {
        self.arguments[offset..].first_chunk().map_or(0, |bytes| usize::from_ne_bytes(*bytes))
    }
}

impl Driver {
    pub fn launch(&mut self, launch: Launch) -> Result {
        let device = self.admit(launch.stream)?;
        let command = self.check_launch(device, &launch)?;
        self.push(launch.stream, command)
    }

    pub(super) fn check_launch(&mut self, device: usize, launch: &Launch) -> Result<Command> {
        if launch.extra != 0 {
            return Err(Rule::Trap.refuse(Code::INVALID_VALUE, "arguments are passed in `extra`"));
        }
        let vendor = self.vendor;
        let function = self.function(launch.function)?;
        check_geometry(vendor, function, launch)?;
        let kernel = Arc::clone(&function.kernel);
        if matches!(function.body, Body::Foreign) {
            print(&format!(
                "kernel {} is real device code, which cannot be simulated",
                kernel.name
            ));
            return Err(Code::NOT_SUPPORTED);
        }
        let mut arguments = Vec::new();
        for (param, value) in kernel.params.iter().zip(launch.params.get(kernel.params.len())?) {
            arguments.resize(param.offset, 0);
            arguments.extend_from_slice(value.get(param.size)?);
        }
        let job = Job { kernel, body: function.body.clone(), geometry: launch.geometry, arguments };
        let mut uses = vec![function.module];
        self.find_uses(&job, device, &mut uses)?;
        Ok(Command { work: Work::Launch(job), uses })
    }

    /// Checks the pointers among the arguments, and notes the memory that they keep in use.
    fn find_uses(&self, job: &Job, device: usize, uses: &mut Vec<usize>) -> Result {
        if matches!(job.body, Body::Delay) {
            let flag = job.word(0);
            let fits = self
                .region(flag)
                .is_some_and(|r| !r.kind.on_device() && flag + 8 <= r.start + r.len);
            if !fits || !flag.is_multiple_of(4) {
                let message = format!("the flag {flag:#x} is not two words of pinned memory");
                return Err(Rule::BadAddress.refuse(Code::INVALID_VALUE, message));
            }
        }
        if matches!(job.body, Body::Choose) {
            let (at, bytes, _) = job.choice();
            if !at.is_multiple_of(bytes)
                || self.region(at).is_none_or(|r| at + bytes > r.start + r.len)
            {
                let message = format!("{at:#x} is not {bytes} aligned bytes of known memory");
                return Err(Rule::BadAddress.refuse(Code::INVALID_VALUE, message));
            }
        }
        for (index, param) in job.kernel.params.iter().enumerate() {
            if !param.is_pointer {
                // A struct may hold pointers, but a word that is none is no mistake.
                let words = (0..param.size / WORD).map(|i| job.word(param.offset + i * WORD));
                uses.extend(words.filter_map(|word| Some(self.region(word)?.owner())));
                continue;
            }
            let address = job.word(param.offset);
            if let Some(region) = self.region(address) {
                self.require_reachable(region, device, "argument")?;
                uses.push(region.owner());
            } else if address >= LOWEST_ADDRESS && self.region(address - 1).is_none() {
                let what = format!("argument {index} of {}", job.kernel.name);
                self.require_foreign(address, &what)?;
                let message =
                    format!("the {what} {address:#x} is neither device nor pinned memory");
                return Err(Rule::BadAddress.refuse(Code::INVALID_VALUE, message));
            }
        }
        Ok(())
    }
}

fn check_geometry(vendor: Vendor, function: &Function, launch: &Launch) -> Result {
    let Geometry { grid, block, shared } = launch.geometry;
    let (kernel, limits) = (&function.kernel, vendor.limits());
    let within = |dims: [u32; 3], most: [u32; 3]| (0..3).all(|i| dims[i] <= most[i]);
    require(!grid.contains(&0) && !block.contains(&0), Code::INVALID_VALUE)?;
    require(
        within(grid, limits.grid) && shared <= function.max_dynamic_shared,
        Code::INVALID_VALUE,
    )?;
    let block_fits = within(block, limits.block)
        && block.iter().product::<u32>() <= kernel.max_threads
        && kernel.block.is_none_or(|required| required == block);
    if vendor == Vendor::Hip {
        require(block_fits, Code::LAUNCH_FAILED)?;
        return require(
            (0..3).all(|i| grid[i].checked_mul(block[i]).is_some()),
            Code::INVALID_CONFIGURATION,
        );
    }
    require(block_fits, Code::INVALID_VALUE)?;
    let Some(cluster) = launch.cluster.or(kernel.cluster) else { return Ok(()) };
    let most = if function.allows_large_clusters { 16 } else { PORTABLE_CLUSTER };
    check_cluster(kernel, grid, cluster, most)
}

fn check_cluster(kernel: &Kernel, grid: [u32; 3], cluster: [u32; 3], most: u32) -> Result {
    let cluster_fits = (0..3).all(|i| grid[i].is_multiple_of(cluster[i]))
        && cluster.into_iter().fold(1, u32::saturating_mul) <= most
        && kernel.cluster.is_none_or(|required| required == cluster);
    require(cluster_fits, Code::INVALID_CLUSTER)
}
