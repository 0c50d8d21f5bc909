//! Choosing which loop runs in vectors, and how the outer ones are cut into work groups.

use crate::nest::Nest;

/// About how many scalar operations a group does: a microsecond or two. The runtime measures what
/// groups really cost, and decides whether they are worth spreading over threads.
const GROUP_COST: usize = 1 << 15;

pub struct Tiling {
    /// The last kept loop or the last of all.
    pub vector_axis: Option<usize>,
    /// In 128 bits.
    pub lanes: usize,
    /// How many vectors one round of that loop does at most.
    pub copies: usize,
    /// A loop, and how many of its rounds a group does. It does one of each loop outside that.
    pub cut: Option<(usize, usize)>,
}

impl Tiling {
    pub fn new(nest: &Nest) -> Self {
        let varying = |axis: usize| nest.code.iter().filter(move |it| it.axes >> axis & 1 == 1);
        let lanes = |axis| {
            let stored = nest.stores.iter().map(|store| &nest.code[store.value]);
            if varying(axis).chain(stored).any(|it| it.ty.bytes == 8) { 2 } else { 4 }
        };
        let scattered = |&axis: &usize| {
            let places = nest.places.iter().filter(|place| place.argument.is_some());
            places.filter(|place| !(0..=1).contains(&place.index.strides[axis])).count()
        };
        // Only a monoid's values may be combined in another order.
        let candidates = [nest.kept.checked_sub(1), nest.monoid.map(|_| nest.lens.len() - 1)];
        let has_vectors = cfg!(any(target_arch = "x86_64", target_arch = "aarch64"));
        let candidates = candidates
            .into_iter()
            .flatten()
            .filter(|&it| has_vectors && nest.lens[it] >= lanes(it));
        let vector_axis = candidates.min_by_key(scattered);
        let (lanes, size) = vector_axis.map_or((1, 0), |axis| (lanes(axis), varying(axis).count()));
        // Several totals hide the latency of adding to each. A long body has no need of that.
        let has_wide_rows =
            vector_axis.is_some_and(|it| it < nest.kept && nest.lens[it].is_multiple_of(32));
        let copies = match size {
            0..=4 if has_wide_rows && !nest.totals.is_empty() => 8,
            0..=8 => 4,
            9..=64 => 2,
            _ => 1,
        };

        let mut cost = nest.lens[nest.kept..].iter().product::<usize>() * (nest.code.len() + 1);
        let cut = (0..nest.kept).rev().find_map(|axis| {
            let (len, most) = (nest.lens[axis], (GROUP_COST / cost).max(1));
            cost *= len;
            let step = if vector_axis == Some(axis) { 16.max(lanes * copies) } else { 1 };
            (len > most).then(|| (axis, len.div_ceil(len.div_ceil(most)).next_multiple_of(step)))
        });
        Self { vector_axis, lanes, copies, cut }
    }

    /// Along x are the pieces of the loop that is cut, and along y the rounds of those outside it.
    pub fn grid(&self, nest: &Nest) -> [usize; 2] {
        let Some((axis, piece)) = self.cut else { return [1, 1] };
        [nest.lens[axis].div_ceil(piece), nest.lens[..axis].iter().product()]
    }
}
