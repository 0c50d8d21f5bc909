//! The caching allocator.
//!
//! Freed blocks wait in bins by size. One whose work is unfinished can go at once to the stream that
//! has that work, since the stream's order protects it. Any other stream gets it only when it is idle,
//! so that reuse never makes one stream wait for another.

// Blocks are large, and move between buffers and bins.
#![allow(clippy::vec_box)]

use std::collections::{BTreeMap, VecDeque};

use parking_lot::Mutex;

use super::block::{Block, DeviceMemory, Source};
use crate::backend::{MemoryKind, in_user_work};
use crate::executor::Shared;
use crate::track::usage::{Usage, Users};
use crate::{Error, ErrorKind, Result, error};

/// The state of an executor's pool of device memory. Sizes are as rounded by the pool: up by at most
/// an eighth, and to the device's alignment.
///
/// ```
/// # let executor = se_platform::best()?.executor(0)?;
/// drop(executor.zeros::<u8>(4096)?);
/// assert_eq!(executor.pool_stats().cached, 4096);
/// executor.trim();
/// assert_eq!(executor.pool_stats().cached, 0);
/// # Ok::<(), se_core::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct PoolStats {
    /// Bytes in live buffers.
    pub in_use: usize,
    /// Bytes of dropped buffers, kept for reuse or because work still uses them.
    pub cached: usize,
    /// The most that `in_use` has been.
    pub peak_in_use: usize,
    /// The bound on `in_use + cached`.
    pub limit: usize,
    /// Allocations served from the cache.
    pub hits: u64,
    /// Allocations that went to the driver or operating system.
    pub misses: u64,
}

/// Ends the retries of a request that can never fit, while other threads keep refilling the cache.
const MAX_ATTEMPTS: usize = 100;

pub(crate) struct Pool {
    kind: MemoryKind,
    state: Mutex<State>,
    /// Held until a trim has freed what it took, so that an allocation's own trim waits for that.
    trimming: Mutex<()>,
}

#[derive(Default)]
struct State {
    stats: PoolStats,
    bins: BTreeMap<usize, Bin>,
    /// How many blocks have ever been given back.
    returns: u64,
}

#[derive(Default)]
struct Bin {
    idle: Vec<Box<Block>>,
    /// Oldest first, under who was using them when they were freed.
    busy: Vec<(Users, VecDeque<Box<Block>>)>,
}

impl Bin {
    fn take(&mut self, stream: Option<u64>) -> Option<Box<Block>> {
        if let Some(block) = self.idle.pop() {
            return Some(block);
        }
        let own = |users: &Users| stream.is_some_and(|id| *users == Users::One(id));
        if let Some(block) =
            self.busy.iter_mut().find(|(users, _)| own(users)).and_then(|b| b.1.pop_front())
        {
            return Some(block);
        }
        self.busy.retain(|(_, blocks)| !blocks.is_empty());
        self.busy.iter_mut().find_map(|(users, blocks)| {
            let now = blocks.front()?.usage.users();
            if now == Users::None || own(&now) {
                return blocks.pop_front();
            }
            // These finish in no fixed order, so a slow one must not hide the rest.
            if *users == Users::Many {
                blocks.rotate_left(1);
            }
            None
        })
    }

    fn put(&mut self, users: Users, block: Box<Block>) {
        if users == Users::None {
            self.idle.push(block);
        } else if let Some((_, blocks)) = self.busy.iter_mut().find(|(key, _)| *key == users) {
            blocks.push_back(block);
        } else {
            self.busy.push((users, VecDeque::from([block])));
        }
    }

    fn into_blocks(self) -> impl Iterator<Item = Box<Block>> {
        self.idle.into_iter().chain(self.busy.into_iter().flat_map(|(_, blocks)| blocks))
    }
}

impl PoolStats {
    fn lend(&mut self, bytes: usize) {
        self.in_use += bytes;
        self.peak_in_use = self.peak_in_use.max(self.in_use);
    }
}

impl Pool {
    pub fn new(kind: MemoryKind, limit: usize) -> Self {
        let stats = PoolStats { limit, ..PoolStats::default() };
        Self {
            kind,
            state: Mutex::new(State { stats, ..State::default() }),
            trimming: Mutex::new(()),
        }
    }

    pub fn stats(&self) -> PoolStats {
        self.state.lock().stats
    }

    /// A block of at least `bytes`, which is not zero, and its address. Any unfinished work on it is
    /// on `stream`.
    pub fn allocate(
        &self,
        executor: &Shared,
        bytes: usize,
        stream: Option<u64>,
    ) -> Result<(Box<Block>, usize)> {
        executor.reclaimer.collect();
        let size = size_class(bytes, executor.description.alignment);
        let block = match self.reuse(size, stream) {
            Some(block) => block,
            None => self.allocate_cold(executor, bytes, size, stream)?,
        };
        let address = memory(&block).address;
        Ok((block, address))
    }

    fn reuse(&self, size: usize, stream: Option<u64>) -> Option<Box<Block>> {
        let mut state = self.state.lock();
        let block = state.bins.get_mut(&size)?.take(stream)?;
        state.stats.cached -= size;
        state.stats.hits += 1;
        state.stats.lend(size);
        Some(block)
    }

    #[cold]
    fn allocate_cold(
        &self,
        executor: &Shared,
        bytes: usize,
        size: usize,
        stream: Option<u64>,
    ) -> Result<Box<Block>> {
        if self.state.lock().bins.get(&size).is_some_and(|bin| !bin.busy.is_empty()) {
            executor.roster.poll();
            if let Some(block) = self.reuse(size, stream) {
                return Ok(block);
            }
        }
        // Sizes that never come back would otherwise pile up until the device is full.
        let stats = self.stats();
        if stats.cached > (executor.description.memory_bytes / 8).max(2 * stats.peak_in_use) {
            self.trim(executor);
        }
        let out_of_memory = |result: &Result<_>| matches!(result, Err(e) if Error::kind(e) == ErrorKind::OutOfMemory);
        let mut result = self.grow(executor, size);
        if out_of_memory(&result) {
            tracing::debug!(bytes, kind = ?self.kind, "out of memory: giving back the cache");
            self.trim(executor);
            result = self.grow(executor, size);
        }
        for _ in 0..MAX_ATTEMPTS {
            if !out_of_memory(&result) || bytes > stats.limit {
                break;
            }
            let returns = self.state.lock().returns;
            self.wait_for_frees();
            self.trim(executor);
            // What fits only without rounding is still allocated.
            result = self.grow(executor, size).or_else(|_| self.grow(executor, bytes));
            // The answer is final unless other threads put more in the cache meanwhile.
            if self.state.lock().returns == returns {
                break;
            }
        }
        result.map_err(|error| error.context(format_args!("cannot allocate {bytes} bytes")))
    }

    fn grow(&self, executor: &Shared, bytes: usize) -> Result<Box<Block>> {
        {
            let stats = &mut self.state.lock().stats;
            let PoolStats { in_use, cached, limit, .. } = *stats;
            let free = limit - in_use - cached;
            if bytes > free {
                return Err(error!(
                    OutOfMemory,
                    "{free} bytes are free under the limit of {limit}"
                ));
            }
            stats.in_use += bytes;
        }
        let allocated = executor.device.allocate(self.kind, bytes);
        let stats = &mut self.state.lock().stats;
        stats.in_use -= bytes;
        let address = allocated?;
        stats.lend(bytes);
        stats.misses += 1;
        let memory =
            DeviceMemory { device: executor.device.clone(), kind: self.kind, address, bytes };
        Ok(Box::new(Block { usage: Usage::new(executor.id), source: Source::Pool(memory) }))
    }

    pub fn give_back(&self, block: Box<Block>) {
        let (size, users) = (memory(&block).bytes, block.usage.users());
        let mut state = self.state.lock();
        state.stats.in_use -= size;
        state.stats.cached += size;
        state.returns += 1;
        state.bins.entry(size).or_default().put(users, block);
    }

    fn wait_for_frees(&self) {
        if in_user_work() {
            return;
        }
        let pending: Vec<_> = {
            let state = self.state.lock();
            let busy = state.bins.values().flat_map(|bin| &bin.busy).flat_map(|(_, blocks)| blocks);
            busy.flat_map(|block| block.usage.pending()).collect()
        };
        for stamp in pending {
            // This fails only inside user work.
            let _ = stamp.finish();
        }
    }

    /// Frees every cached block whose work is done.
    pub fn trim(&self, executor: &Shared) {
        executor.roster.poll();
        executor.reclaimer.collect();
        let _trimming = self.trimming.lock();
        let mut idle = Vec::new();
        let mut state = self.state.lock();
        for (size, bin) in std::mem::take(&mut state.bins) {
            for block in bin.into_blocks() {
                match block.usage.users() {
                    Users::None => {
                        state.stats.cached -= size;
                        idle.push(block);
                    }
                    users => state.bins.entry(size).or_default().put(users, block),
                }
            }
        }
        drop(state);
    }

    /// Empties the cache of an executor that is closing.
    pub fn take_all(&self) -> impl Iterator<Item = Box<Block>> + use<> {
        std::mem::take(&mut self.state.lock().bins).into_values().flat_map(Bin::into_blocks)
    }
}

fn memory(block: &Block) -> &DeviceMemory {
    match &block.source {
        Source::Pool(memory) => memory,
        _ => unreachable!("only the pool's own blocks come back to it"),
    }
}

/// Rounds up to one of eight sizes in each doubling. `bytes` is at most `isize::MAX`.
fn size_class(bytes: usize, alignment: usize) -> usize {
    bytes.next_multiple_of(((1 << bytes.ilog2()) / 8).max(alignment))
}

#[cfg(test)]
mod tests {
    use super::size_class;

    #[test]
    fn size_classes_waste_at_most_an_eighth_and_are_their_own_class() {
        for bytes in (1..5000).chain([1 << 20, (1 << 20) + 1, 999_999_999, isize::MAX as usize]) {
            let size = size_class(bytes, 64);
            assert!(size >= bytes && size - bytes < (bytes / 8).max(64), "{bytes} became {size}");
            assert_eq!((size % 64, size_class(size, 64)), (0, size));
        }
    }
}
