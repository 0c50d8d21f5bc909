//! Sharing a nest's loops among a GPU's threads.

use crate::nest::Nest;

/// The most threads in a block.
pub const BLOCK: usize = 256;
/// Enough to fill any device. Past this, threads do several rounds.
const MAX_BLOCKS: usize = 1 << 16;
/// About as many threads as a large device runs at once.
const BUSY: usize = 1 << 17;
/// Neighbouring threads should read at least this many neighbouring values.
const LEAST_TOGETHER: usize = 8;
/// A lane with fewer values would spend longer on joining the others than it saves.
const LEAST_PER_LANE: usize = 4;

/// A block does `slots` rounds of the kept loops at a time. In each, `lanes` threads take turns at the
/// rounds of the reduced loops.
#[derive(Clone, Copy)]
pub struct Threads {
    /// The rounds of the kept loops, and those of the reduced loops in each.
    pub rounds: usize,
    pub run: usize,
    pub blocks: usize,
    pub slots: usize,
    /// A power of two.
    pub lanes: usize,
    /// Whether neighbouring threads are lanes, and not slots.
    along_rows: bool,
}

impl Threads {
    pub fn new(nest: &Nest) -> Self {
        let (kept, reduced) = nest.lens.split_at(nest.kept);
        let [rounds, run] = [kept, reduced].map(|lens| lens.iter().product::<usize>());
        let memory = nest.places.iter().filter(|place| place.argument.is_some());
        let mut innermost = memory.filter_map(|place| place.index.strides.last());
        let along_rows = kept.is_empty() || innermost.any(|stride| stride.abs() == 1);
        let (least, most) =
            if along_rows { (LEAST_TOGETHER, BLOCK) } else { (1, BLOCK / LEAST_TOGETHER) };
        // Only a monoid's values may be combined in any order.
        let useful = if nest.monoid.is_some() { run / LEAST_PER_LANE } else { 1 };
        let lanes = (BUSY / rounds).clamp(least, most).min(useful).next_power_of_two();
        let slots = rounds.min(BLOCK / lanes);
        Self {
            rounds,
            run,
            blocks: rounds.div_ceil(slots).min(MAX_BLOCKS),
            slots,
            lanes,
            along_rows,
        }
    }

    /// How many threads apart the slots are, and the lanes.
    pub fn steps(&self) -> [usize; 2] {
        if self.along_rows { [self.lanes, 1] } else { [1, self.slots] }
    }
}
