//! Products of matrices: cut into a tile for each thread, which is then multiplied there.

use std::ops::Range;

use se_core::Result;
use se_core::blas::{Gemm, Strides};

use super::matrix::Matrix;
use super::scalar::Scalar;
use crate::library::threads::{Threads, share, steps};
use crate::library::workspace::Workspace;

/// A batch of `C = alpha A B + beta C` that is summed in `T`. No dimension is 0.
#[derive(Clone, Copy)]
pub struct Product<T, I = T, O = T> {
    pub m: usize,
    pub n: usize,
    pub k: usize,
    pub batch: usize,
    pub a: Matrix<I>,
    pub b: Matrix<I>,
    pub c: Matrix<O>,
    pub alpha: T,
    pub beta: T,
}

/// Tiles are cut at multiples of what the widest kernel holds in its registers.
const TILE_UNIT: [usize; 2] = [6, 64];
/// The least columns and time of a strip of a tile.
const STRIP: usize = 128;
const STRIP_NS: f32 = 200_000.0;
/// The least depth that is worth a partial result of its own.
const DEPTH_UNIT: usize = 1024;
/// About how long an operand's byte takes to come from the outer caches.
const BYTE_NS: f32 = 0.015;
/// About how long adding an element of another thread's partial result takes.
const ADD_NS: f32 = 0.3;
/// What starting on a product costs.
const CALL_NS: f32 = 30.0;

impl<T: Scalar, I: Copy, O: Copy> Product<T, I, O> {
    #[inline]
    pub fn new(gemm: &Gemm, a: *const I, b: *const I, c: *mut O) -> Self {
        let Gemm { m, n, k, batch, .. } = *gemm;
        Self {
            a: Matrix { conjugate: gemm.conjugate_a, ..Matrix::new(a, gemm.a) },
            b: Matrix { conjugate: gemm.conjugate_b, ..Matrix::new(b, gemm.b) },
            c: Matrix::new(c, gemm.c),
            alpha: T::from_coefficient(gemm.alpha),
            beta: T::from_coefficient(gemm.beta),
            m,
            n,
            k,
            batch,
        }
    }

    /// The same product, transposed if that makes C's rows its contiguous axis.
    #[inline]
    pub fn by_rows(self) -> Self {
        if self.c.is_by_rows([self.m, self.n]) { self } else { self.transposed() }
    }

    #[inline]
    pub fn transposed(self) -> Self {
        let Self { m, n, a, b, c, .. } = self;
        Self { m: n, n: m, a: b.transposed(), b: a.transposed(), c: c.transposed(), ..self }
    }

    /// Some rows and columns of the batch's product `index`.
    #[inline]
    pub fn tile(&self, index: usize, rows: Range<usize>, columns: Range<usize>) -> Self {
        Self {
            m: rows.len(),
            n: columns.len(),
            batch: 1,
            a: self.a.nth(index).from(rows.start, 0),
            b: self.b.nth(index).from(0, columns.start),
            c: self.c.nth(index).from(rows.start, columns.start),
            ..*self
        }
    }

    /// The part of the sum over `depth`. All but the first add to C.
    #[inline]
    pub fn layer(&self, depth: Range<usize>) -> Self {
        let (a, b) = (self.a.from(0, depth.start), self.b.from(depth.start, 0));
        let beta = if depth.start == 0 { self.beta } else { T::ONE };
        Self { k: depth.len(), a, b, beta, ..*self }
    }

    #[inline]
    pub fn total_ns(&self) -> f32 {
        let [m, n, k] = [self.m, self.n, self.k].map(|len| len as f32);
        let moving = (m * k + k * n + m * n) * size_of::<T>() as f32 * BYTE_NS;
        self.batch as f32 * (CALL_NS + moving.max(m * n * k * T::PRODUCT_NS))
    }

    /// Calls `body` on tiles that cover the batch, each on some thread.
    pub fn for_tiles(
        self,
        threads: &Threads,
        body: impl Fn(Self) -> Result<()> + Sync,
    ) -> Result<()> {
        let (total_ns, Self { m, n, batch, .. }) = (self.total_ns(), self);
        let workers = threads.worth(total_ns);
        if workers == 1 {
            return (0..batch).try_for_each(|index| body(self.tile(index, 0..m, 0..n)));
        }
        // A short batch is cut so that each thread gets as many tiles as the others.
        let even = (1..=workers).find(|tiles| (batch * tiles).is_multiple_of(workers));
        let [down, across] = grid([m, n], even.filter(|_| batch < 8 * workers).unwrap_or(1));
        // Strips of a long tile even out the threads' speeds. They are free if A is used as it lies.
        let as_it_lies = self.a.strides.column == 1 && size_of::<I>() == size_of::<T>();
        let strips = (total_ns / (batch * down * across) as f32 / STRIP_NS) as usize;
        let across =
            across * strips.min(n / across / STRIP).clamp(1, if as_it_lies { 4 } else { 1 });
        let tiles = down * across;
        threads.for_each(batch * tiles, total_ns, |mut items| {
            items.try_for_each(|item| {
                let rows = share(m, TILE_UNIT[0], down, item % tiles / across);
                body(self.tile(item / tiles, rows, share(n, TILE_UNIT[1], across, item % across)))
            })
        })
    }
}

/// The rows and columns of a grid of at most `tiles`, whose largest tile is done soonest.
fn grid([m, n]: [usize; 2], tiles: usize) -> [usize; 2] {
    /// The columns that could be computed in the time that loading a row's operand takes.
    const LOADING: usize = 16;
    let grids = (1..=tiles.min(m.div_ceil(TILE_UNIT[0])))
        .map(|down| [down, (tiles / down).min(n.div_ceil(TILE_UNIT[1]))]);
    let time = |&[down, across]: &[usize; 2]| {
        let rows = share(m, TILE_UNIT[0], down, 0).len();
        (rows + LOADING) * (share(n, TILE_UNIT[1], across, 0).len() + LOADING)
    };
    grids.rev().min_by_key(time).unwrap_or([1, 1])
}

impl<T: Scalar> Product<T> {
    /// # Safety
    ///
    /// The matrices are valid. C's elements are distinct, and nothing else uses them. If a factor's
    /// columns are contiguous and C lies between them, C is one row and k is small, so that one thread has a column.
    pub unsafe fn run(self, threads: &Threads) -> Result<()> {
        let mut product = self.by_rows();
        let Self { m, n, k, batch, a, b, c, .. } = product;
        let stacked = |Strides { row, batch, .. }| m == 1 || batch == m * row;
        if batch > 1 && b.strides.batch == 0 && stacked(a.strides) && stacked(c.strides) {
            // One B for all makes the batch a taller matrix.
            (product.m, product.batch) = (m * batch, 1);
            if m == 1 {
                (product.a.strides.row, product.c.strides.row) = (a.strides.batch, c.strides.batch);
            }
        }
        let layers = threads.worth(product.total_ns()).min(k / DEPTH_UNIT);
        // SAFETY: the caller's promise; tiles share no element of C.
        unsafe {
            if batch == 1
                && layers > 1
                && m * n <= layers.min(4) * TILE_UNIT[1] * TILE_UNIT[1]
                && k > m.max(n)
            {
                product.run_in_layers(threads, layers)
            } else {
                product.for_tiles(threads, |tile| tile.run_here())
            }
        }
    }

    /// Cuts the sum instead of a small C.
    ///
    /// # Safety
    ///
    /// As for [`run`](Self::run).
    unsafe fn run_in_layers(self, threads: &Threads, layers: usize) -> Result<()> {
        let Self { m, n, k, .. } = self;
        // Each partial result has cache lines of its own.
        let strides = Strides::row_major(n).batch((m * n).next_multiple_of(32));
        let mut partial = Workspace::<T>::new((layers - 1) * strides.batch)?;
        let partial = Matrix::new(partial.as_mut_ptr(), strides);
        threads.for_each(layers, self.total_ns(), |mut indices| {
            indices.try_for_each(|index| {
                let mut layer = self.layer(share(k, 64, layers, index));
                if index > 0 {
                    (layer.c, layer.beta) = (partial.nth(index - 1), T::ZERO);
                }
                // SAFETY: the caller's promise, and each layer has a C of its own.
                unsafe { layer.run_here() }
            })
        })?;
        threads.for_each(m, ((layers - 1) * m * n) as f32 * ADD_NS, |rows| {
            for partial in (0..layers - 1).map(|index| partial.nth(index)) {
                // SAFETY: the caller's promise. Both are written, and the rows are this thread's.
                unsafe {
                    let block = [rows.clone(), 0..n];
                    self.c.update(block, |old, row, column| *old + *partial.at(row, column));
                }
            }
            Ok(())
        })
    }

    /// Does one product, [`by_rows`](Self::by_rows), on this thread.
    ///
    /// # Safety
    ///
    /// As for [`run`](Self::run).
    pub unsafe fn run_here(self) -> Result<()> {
        let Self { m, n, k, .. } = self;
        if n < 16 && m >= 32 && k >= 64 && self.a.strides.row == 1 {
            // SAFETY: the caller's promise.
            return unsafe { self.run_along_columns() };
        }
        // SAFETY: the caller's promise.
        if const { !T::TYPE.is_complex() } && unsafe { self.run_if_thin() } {
            return Ok(());
        }
        // SAFETY: the caller's promise.
        unsafe { self.multiply() }
    }

    /// For a C whose rows would not fill a vector, when A's columns would: makes its transpose first.
    ///
    /// # Safety
    ///
    /// As for [`run`](Self::run).
    unsafe fn run_along_columns(self) -> Result<()> {
        const ROWS: usize = 1024;
        let mut space = Workspace::<T>::new(ROWS * self.n)?;
        let sums = Matrix::new(space.as_mut_ptr(), Strides::column_major(ROWS));
        for part in steps(0..self.m, ROWS).map(|rows| self.tile(0, rows, 0..self.n)) {
            // SAFETY: the caller's promise, and the space holds the part.
            unsafe {
                Self { c: sums, beta: T::ZERO, ..part }.transposed().multiply()?;
                part.c.update([0..part.m, 0..part.n], |old, row, column| {
                    *sums.at(row, column)
                        + if self.beta == T::ZERO { T::ZERO } else { self.beta * *old }
                });
            }
        }
        Ok(())
    }

    /// Whether the `gemm` crate does better than [`run_in_panels`](Self::run_in_panels).
    fn suits_the_crate(&self) -> bool {
        /// The time of a product that is worth an allocation, if it gains wider vectors.
        const LONG_NS: f32 = 20_000.0;
        let Self { m, n, a, b, .. } = *self;
        #[cfg(target_arch = "x86_64")]
        let (sums_blocks, is_wider) = (
            is_x86_feature_detected!("fma"),
            // Our loops use AVX-512 only from Ice Lake on.
            is_x86_feature_detected!("avx512f")
                && fearless_simd::Level::new().as_avx512().is_none(),
        );
        #[cfg(not(target_arch = "x86_64"))]
        let (sums_blocks, is_wider) = (false, false);
        // Its loops for vectors, and for a few long sums of contiguous terms, allocate nothing.
        let has_dots = a.strides.column == 1 && b.strides.row == 1;
        let has_row = |Self { m, n, b, c, .. }| {
            m == 1 && (has_dots || n == 1 || (b.strides.column == 1 && c.strides.column == 1))
        };
        (!a.conjugate && !b.conjugate && (has_row(*self) || has_row(self.transposed())))
            || (sums_blocks && has_dots && m * n <= 256)
            || (is_wider && self.total_ns() > LONG_NS)
    }

    /// # Safety
    ///
    /// As for [`run`](Self::run).
    unsafe fn multiply(self) -> Result<()> {
        if !self.suits_the_crate() {
            // SAFETY: the caller's promise.
            return unsafe { self.run_in_panels() };
        }
        let Self { m, n, k, a, b, c, alpha, beta, .. } = self;
        // The crate picks its loops by which strides are 1, and any stride suits an axis of one element.
        let stride = |len: usize, stride: usize| if len == 1 { 1 } else { stride as isize };
        // SAFETY: the caller's promise, and `T` is one of the crate's types. Its matrices are
        // column-major, so it gets the transposed product; and it calls our alpha beta.
        unsafe {
            gemm::gemm(
                n,
                m,
                k,
                c.start,
                if m == 1 {
                    n as isize * stride(n, c.strides.column)
                } else {
                    c.strides.row as isize
                },
                stride(n, c.strides.column),
                beta != T::ZERO,
                b.start,
                stride(k, b.strides.row),
                stride(n, b.strides.column),
                a.start,
                stride(m, a.strides.row),
                stride(k, a.strides.column),
                beta,
                alpha,
                false,
                b.conjugate,
                a.conjugate,
                gemm::Parallelism::None,
            );
        }
        Ok(())
    }
}
