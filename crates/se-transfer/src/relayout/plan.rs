//! Cuts a permutation of any rank into two-dimensional tiles.
//!
//! A tile's rows run along the axes that vary fastest in the source, and its columns along those
//! that vary fastest in the destination. Either side can span several short axes, so a table gives
//! where each row starts in the source, and another where each column starts in the destination.
//! All tiles share the tables.

use smallvec::SmallVec;

use crate::ArrayShape;

/// The length of a tile's side, where the array allows it.
const SIDE_BYTES: usize = 1024;

/// A tile passes through the second-level cache, so it is kept well below that size.
const TILE_BYTES: usize = 128 << 10;

/// Caps the tables when the other side is short.
const MAX_SIDE: usize = 2048;

/// A tile with fewer elements is gathered together with its neighbours instead.
const MIN_TILE: usize = 128;

/// A length, with the bytes between neighbours in the source and in the destination.
#[derive(Clone, Copy)]
struct Axis {
    len: usize,
    src: usize,
    dst: usize,
}

type Axes = SmallVec<[Axis; 6]>;

pub(super) struct Plan {
    /// The bytes that stay together: an element, or a run of them that both layouts share.
    pub width: usize,
    rows: Side,
    columns: Side,
    /// Steps from tile to tile: along the rows, along the columns, then over the remaining axes.
    steps: Axes,
}

/// Source row `r` holds the elements `(r, 0)`, `(r, 1)`, ... side by side. Destination column `c`
/// holds `(0, c)`, `(1, c)`, ... side by side.
pub(super) struct Tile<'a> {
    pub src: usize,
    pub dst: usize,
    /// Where each row starts, from `src`.
    pub rows: &'a [usize],
    /// Where each column starts, from `dst`.
    pub columns: &'a [usize],
}

/// The rows or the columns of a tile.
struct Side {
    offsets: Vec<usize>,
    /// How many there are across all tiles.
    total: usize,
}

impl Plan {
    /// `to` has at least one element.
    pub fn new(from: &ArrayShape, to: &ArrayShape) -> Self {
        let (width, mut axes) = merged_axes(from, to);
        let side = (SIDE_BYTES / width).max(1);
        let area = (TILE_BYTES / width).max(1);

        let mut rest = axes.clone();
        let (mut down, mut across) = split(&mut rest, width, side, side);
        if count(&down) * count(&across) < MIN_TILE {
            (down, across) = split(&mut axes, width, MAX_SIDE, 1);
            rest = axes;
        }
        let row_limit = (area / count(&across).min(side)).min(MAX_SIDE);
        let (rows, row_step) = Side::new(&down, row_limit, |axis| axis.src);
        let column_limit = (area / rows.offsets.len()).min(MAX_SIDE);
        let (columns, column_step) = Side::new(&across, column_limit, |axis| axis.dst);
        rest.insert_from_slice(0, &[row_step, column_step]);
        Self { width, rows, columns, steps: rest }
    }

    pub fn tile_count(&self) -> usize {
        count(&self.steps)
    }

    /// The most rows and columns in a tile.
    pub fn tile_size(&self) -> (usize, usize) {
        (self.rows.offsets.len(), self.columns.offsets.len())
    }

    /// Whether a tile's rows follow one another in the source with no gap.
    pub fn rows_are_adjacent(&self) -> bool {
        self.rows.is_adjacent(&self.columns, self.width)
    }

    /// Whether a tile's columns follow one another in the destination with no gap.
    pub fn columns_are_adjacent(&self) -> bool {
        self.columns.is_adjacent(&self.rows, self.width)
    }

    /// Tiles with different numbers are disjoint, and together they cover the destination.
    pub fn tile(&self, mut number: usize) -> Tile<'_> {
        let rows = self.rows.part(number % self.steps[0].len);
        let columns = self.columns.part(number / self.steps[0].len % self.steps[1].len);
        let mut tile = Tile { src: 0, dst: 0, rows, columns };
        for step in &self.steps {
            tile.src += number % step.len * step.src;
            tile.dst += number % step.len * step.dst;
            number /= step.len;
        }
        tile
    }
}

impl Side {
    /// Spans `axes`, cutting the last so that about `limit` fit in a tile. Also returns the step
    /// from one such piece to the next.
    fn new(axes: &[Axis], limit: usize, stride: fn(&Axis) -> usize) -> (Self, Axis) {
        let (last, whole) = axes.split_last().unwrap_or((&Axis { len: 1, src: 0, dst: 0 }, &[]));
        let piece = (limit / count(whole)).clamp(1, last.len);
        let mut offsets = Vec::with_capacity(count(whole) * piece);
        offsets.push(0);
        for axis in whole.iter().chain([&Axis { len: piece, ..*last }]) {
            let inner = offsets.len();
            for i in inner..inner * axis.len {
                offsets.push(offsets[i - inner] + stride(axis));
            }
        }
        let step =
            Axis { len: last.len.div_ceil(piece), src: piece * last.src, dst: piece * last.dst };
        (Self { offsets, total: count(axes) }, step)
    }

    fn is_adjacent(&self, other: &Self, width: usize) -> bool {
        other.offsets.len() == other.total
            && self.offsets.iter().enumerate().all(|(i, &at)| at == i * other.total * width)
    }

    /// The offsets for piece `index`. The last piece can be short.
    fn part(&self, index: usize) -> &[usize] {
        let len = self.offsets.len();
        &self.offsets[..len.min(self.total - index * len)]
    }
}

fn count(axes: &[Axis]) -> usize {
    axes.iter().map(|axis| axis.len).product()
}

/// The bytes that stay together, and the fewest axes that describe the rest, in destination order.
fn merged_axes(from: &ArrayShape, to: &ArrayShape) -> (usize, Axes) {
    let (size, strides) = (to.element().size(), from.strides());
    // An element's bytes are the first axis, so a shared run merges into it.
    let mut axes: Axes = smallvec::smallvec![Axis { len: size, src: 1, dst: 1 }];
    for &dim in to.minor_to_major().iter().filter(|&&dim| to.dims()[dim] != 1) {
        let (len, src) = (to.dims()[dim], strides.as_ref()[dim] * size);
        match axes.last_mut() {
            Some(last) if last.len * last.src == src => last.len *= len,
            _ => axes.push(Axis { len, src, dst: count(&axes) }),
        }
    }
    (axes.remove(0).len, axes)
}

/// Takes from `axes` a group that is contiguous in the destination and one that is contiguous in
/// the source. The shorter group grows first, until each has its wanted length or is blocked.
fn split(axes: &mut Axes, width: usize, down_len: usize, across_len: usize) -> (Axes, Axes) {
    let (mut down, mut across) = (Axes::new(), Axes::new());
    loop {
        let (rows, columns) = (count(&down), count(&across));
        let below = axes.iter().position(|axis| rows < down_len && axis.dst == rows * width);
        let beside =
            axes.iter().position(|axis| columns < across_len && axis.src == columns * width);
        match (below, beside) {
            (Some(axis), None) => down.push(axes.remove(axis)),
            (Some(axis), Some(_)) if rows <= columns => down.push(axes.remove(axis)),
            (_, Some(axis)) => across.push(axes.remove(axis)),
            (None, None) => return (down, across),
        }
    }
}
