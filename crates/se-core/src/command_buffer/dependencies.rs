//! Which steps may overlap.
//!
//! Steps are compared in batches of 64, and a batch follows the whole of the one before. That gives up
//! overlap that is too distant to matter, and keeps the time and the edges in proportion to the steps.

use smallvec::SmallVec;

use super::slot::UNTRACKED;
use crate::backend::{Place, Step};

const BATCH: usize = u64::BITS as usize;

/// For each step, the earlier ones that it must directly follow. Any order that keeps these gives the
/// result of running the steps one by one. A step that is not a launch, copy or fill overlaps with
/// nothing, and neither does a launch with an untracked address.
pub fn dependencies(steps: &[Step]) -> Vec<SmallVec<[usize; 2]>> {
    let mut all = Vec::with_capacity(steps.len());
    let mut batch_before = SmallVec::new();
    for batch in steps.chunks(BATCH) {
        let first = all.len();
        let uses: Vec<_> = batch.iter().map(uses).collect();
        // Bit `j` of `ancestors[i]` says that `i` follows `j`, directly or not.
        let (mut ancestors, mut followed) = ([0u64; BATCH], 0);
        for (index, own) in uses.iter().enumerate() {
            let mut direct = SmallVec::new();
            for earlier in (0..index).rev() {
                if ancestors[index] & 1 << earlier == 0 && conflict(own, &uses[earlier]) {
                    ancestors[index] |= 1 << earlier | ancestors[earlier];
                    direct.push(first + earlier);
                }
            }
            followed |= ancestors[index];
            all.push(if direct.is_empty() { batch_before.clone() } else { direct });
        }
        let ends = (0..batch.len()).filter(|index| followed & 1 << index == 0);
        batch_before = ends.map(|index| first + index).collect();
    }
    all
}

/// `None` stands for all memory.
type Uses = Option<SmallVec<[Place; 4]>>;

fn uses(step: &Step) -> Uses {
    let mut places = step.places();
    places.retain(|place| place.bytes > 0 || (place.slot == UNTRACKED && place.offset > 0));
    let is_plain = matches!(step, Step::Launch(_) | Step::Copy { .. } | Step::Fill { .. });
    (is_plain && places.iter().all(|place| place.slot != UNTRACKED)).then_some(places)
}

/// Different slots never share memory that either writes: a submission checks that.
fn conflict(first: &Uses, second: &Uses) -> bool {
    let (Some(first), Some(second)) = (first, second) else { return true };
    let overlap = |a: &Place, b: &Place| {
        a.slot == b.slot && a.offset < b.offset + b.bytes && b.offset < a.offset + a.bytes
    };
    let writes_into = |writer: &[Place], other: &[Place]| {
        writer.iter().filter(|a| a.access.writes()).any(|a| other.iter().any(|b| overlap(a, b)))
    };
    writes_into(first, second) || writes_into(second, first)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::backend::{CopyKind, Transfer};
    use crate::track::usage::Access;

    fn copy(src: usize, dst: usize) -> Step {
        let place =
            |offset, access| Place { cell: 1, slot: 1, offset, bytes: 4, access, alignment: 1 };
        let shape = Transfer::plain(CopyKind::OnDevice, 0, 0, 4);
        Step::Copy { src: place(src, Access::Read), dst: place(dst, Access::Write), shape }
    }

    #[test]
    fn a_diamond_has_two_independent_sides_and_no_redundant_edge() {
        let found = dependencies(&[copy(0, 8), copy(8, 16), copy(8, 20), copy(18, 8)]);
        let found: Vec<_> = found.iter().map(|edges| edges.as_slice()).collect();
        assert_eq!(found, [&[][..], &[0], &[0], &[2, 1]]);
    }

    #[test]
    fn every_conflict_is_ordered_within_and_across_batches() {
        let mut random = fastrand::Rng::with_seed(5);
        let steps: Vec<_> =
            (0..300).map(|_| copy(random.usize(..400), random.usize(..400))).collect();
        let mut follows: Vec<Vec<bool>> = Vec::new();
        for (index, edges) in dependencies(&steps).into_iter().enumerate() {
            let reaches = |old| edges.iter().any(|&e| e == old || (old < e && follows[e][old]));
            let row: Vec<_> = (0..index).map(reaches).collect();
            for old in (0..index).filter(|&old| conflict(&uses(&steps[old]), &uses(&steps[index])))
            {
                assert!(row[old], "step {index} does not follow step {old}");
            }
            follows.push(row);
        }
    }
}
