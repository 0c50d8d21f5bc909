//! Copies tiles.

use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::ops::Range;

use super::plan::{Plan, Tile};
use super::simd::{self, VECTOR_BYTES, Vector};

const CACHE_LINE: usize = 64;

/// Memory that several threads fill, each its own parts.
#[derive(Clone, Copy)]
pub(super) struct Destination<'a> {
    start: *mut u8,
    len: usize,
    borrow: PhantomData<&'a mut [MaybeUninit<u8>]>,
}

// SAFETY: the only access is `write`, whose callers keep different threads' ranges apart.
unsafe impl Sync for Destination<'_> {}

impl<'a> Destination<'a> {
    pub fn new(bytes: &'a mut [MaybeUninit<u8>]) -> Self {
        Self { start: bytes.as_mut_ptr().cast(), len: bytes.len(), borrow: PhantomData }
    }

    /// # Safety
    ///
    /// No other thread may write the same range.
    #[inline(always)]
    pub unsafe fn write(self, at: usize, bytes: &[u8]) {
        assert!(at <= self.len && bytes.len() <= self.len - at);
        // SAFETY: the range is in bounds, the caller has it alone, and `bytes` cannot overlap
        // memory that is borrowed mutably.
        unsafe { self.start.add(at).copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) }
    }
}

/// # Safety
///
/// No other thread may copy the same tiles.
pub(super) unsafe fn copy(plan: &Plan, tiles: Range<usize>, src: &[u8], dst: Destination) {
    let kernel = match (plan.width, plan.tile_size().1 > 1) {
        (1, true) => transpose::<16>,
        (2, true) => transpose::<8>,
        (4, true) => transpose::<4>,
        (8, true) => transpose::<2>,
        (16, true) => transpose::<1>,
        (1, _) => gather::<1, 1>,
        (2, _) => gather::<2, 1>,
        (3, _) => gather::<2, 2>,
        (4, _) => gather::<4, 1>,
        (5..8, _) => gather::<4, 2>,
        (8, _) => gather::<8, 1>,
        (9..=16, _) => gather::<8, 2>,
        (17..=32, _) => gather::<16, 2>,
        _ => gather::<0, 0>,
    };
    // SAFETY: the caller's promise is the one that both kernels ask for.
    unsafe { kernel(plan, tiles, src, dst) }
}

/// Copies element by element, each as `MOVES` overlapping moves of `BYTES`, or by `memcpy` for 0.
///
/// # Safety
///
/// As for [`copy`].
unsafe fn gather<const BYTES: usize, const MOVES: usize>(
    plan: &Plan,
    tiles: Range<usize>,
    src: &[u8],
    dst: Destination,
) {
    let width = if MOVES == 1 { BYTES } else { plan.width };
    let head = if MOVES == 0 { width } else { BYTES };
    for tile in tiles.map(|number| plan.tile(number)) {
        for (c, column) in tile.columns.iter().enumerate() {
            let src = &src[tile.src + c * width..];
            for (r, &row) in tile.rows.iter().enumerate() {
                let (element, at) = (&src[row..row + width], tile.dst + column + r * width);
                // SAFETY: the element belongs to this tile, which is this thread's.
                unsafe {
                    dst.write(at, &element[..head]);
                    if MOVES == 2 {
                        dst.write(at + width - BYTES, &element[width - BYTES..]);
                    }
                }
            }
        }
    }
}

/// Transposes each tile into scratch memory, then copies it out column by column.
///
/// Storing vectors straight to the destination would keep one partly written cache line open for
/// each column, and with a power-of-two stride those all compete for one cache set.
///
/// # Safety
///
/// As for [`copy`].
unsafe fn transpose<const LANES: usize>(
    plan: &Plan,
    tiles: Range<usize>,
    src: &[u8],
    dst: Destination,
) {
    let (rows, columns) = plan.tile_size();
    let (width, adjacent) = (plan.width, plan.columns_are_adjacent());
    let pitch = match rows * width {
        size if adjacent && size < 4 * CACHE_LINE => size,
        // An odd number of cache lines spreads the columns over all sets.
        size => (size.div_ceil(CACHE_LINE) | 1) * CACHE_LINE,
    };
    let mut scratch = vec![0; columns.next_multiple_of(LANES) * pitch + VECTOR_BYTES];
    let stage = match (columns, columns < LANES && plan.rows_are_adjacent()) {
        (2, true) => stage_narrow::<LANES, 4>,
        (3, true) => stage_narrow::<LANES, 6>,
        (4, true) => stage_narrow::<LANES, 8>,
        _ => stage::<LANES>,
    };
    for tile in tiles.map(|number| plan.tile(number)) {
        stage(&tile, src, &mut scratch, pitch);
        let size = tile.rows.len() * width;
        // SAFETY: the columns belong to this tile, which is this thread's.
        unsafe {
            if adjacent && pitch == size {
                dst.write(tile.dst, &scratch[..tile.columns.len() * size]);
            } else {
                for (column, staged) in tile.columns.iter().zip(scratch.chunks(pitch)) {
                    dst.write(tile.dst + column, &staged[..size]);
                }
            }
        }
    }
}

/// [`stage`] for adjacent rows of `N / 2` elements, such as pixels, which would leave most of each
/// square empty. `N` vectors hold two vectors' worth of every column.
fn stage_narrow<const LANES: usize, const N: usize>(
    tile: &Tile,
    src: &[u8],
    scratch: &mut [u8],
    pitch: usize,
) {
    const PAIR: usize = 2 * VECTOR_BYTES;
    let blocks = tile.rows.len() / (2 * LANES);
    let tail = Tile { rows: &tile.rows[blocks * 2 * LANES..], ..*tile };
    stage::<LANES>(&tail, src, &mut scratch[blocks * PAIR..], pitch);
    let (vectors, _) = src[tile.src..].as_chunks();
    for (i, &block) in vectors.as_chunks::<N>().0[..blocks].iter().enumerate() {
        let columns = simd::transpose::<LANES, N>(block, 2 * LANES);
        for (c, pair) in columns.chunks_exact(2).enumerate() {
            scratch[c * pitch + i * PAIR..][..PAIR].copy_from_slice(pair.as_flattened());
        }
    }
}

/// Writes column `c` of the tile at `scratch[c * pitch..]`.
///
/// Ragged edges are moved as whole squares too. The surplus lanes land in padding or at the start
/// of later columns. Columns go first to last and bands of rows last to first, so the right values
/// always arrive after the surplus.
fn stage<const LANES: usize>(tile: &Tile, src: &[u8], scratch: &mut [u8], pitch: usize) {
    let squares = tile.columns.len().div_ceil(LANES);
    let span = squares * VECTOR_BYTES;
    let src = &src[tile.src..];
    for (band, rows) in tile.rows.chunks(LANES).enumerate().rev() {
        let starts: [usize; LANES] = std::array::from_fn(|i| rows[i.min(rows.len() - 1)]);
        let scratch = &mut scratch[band * VECTOR_BYTES..];
        if starts.iter().all(|start| start + span <= src.len()) {
            stage_band::<LANES>(squares, scratch, pitch, |row, square| {
                // SAFETY: `span` bytes from each start are in bounds, and `square < squares`.
                unsafe {
                    src.as_ptr().add(starts[row] + square * VECTOR_BYTES).cast::<Vector>().read()
                }
            });
        } else {
            stage_band::<LANES>(squares, scratch, pitch, |row, square| {
                load_padded(&src[starts[row] + square * VECTOR_BYTES..])
            });
        }
    }
}

/// `load` gives a row's vector for a square below `squares`.
#[inline(always)]
fn stage_band<const LANES: usize>(
    squares: usize,
    scratch: &mut [u8],
    pitch: usize,
    load: impl Fn(usize, usize) -> Vector,
) {
    assert!((squares * LANES - 1) * pitch + VECTOR_BYTES <= scratch.len());
    for square in 0..squares {
        let mut rows = [[0; VECTOR_BYTES]; LANES];
        for (row, vector) in rows.iter_mut().enumerate() {
            *vector = load(row, square);
        }
        for (lane, &vector) in simd::transpose::<LANES, LANES>(rows, LANES).iter().enumerate() {
            let at = (square * LANES + lane) * pitch;
            // SAFETY: the assertion above covers the last and furthest store.
            unsafe { scratch.as_mut_ptr().add(at).cast::<Vector>().write(vector) };
        }
    }
}

/// The first vector of `bytes`, with zeros past their end.
#[cold]
fn load_padded(bytes: &[u8]) -> Vector {
    let mut vector = [0; VECTOR_BYTES];
    let len = bytes.len().min(VECTOR_BYTES);
    vector[..len].copy_from_slice(&bytes[..len]);
    vector
}
