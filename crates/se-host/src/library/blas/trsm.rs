//! Triangular systems, halved until most of the work is products.

use std::ops::Range;

use se_core::Result;
use se_core::blas::{Side, Strides, Transpose, Triangle, Trsm};

use super::matrix::Matrix;
use super::product::Product;
use super::scalar::Scalar;
use crate::library::threads::{Threads, share, steps};

/// The order of a system that is solved by substitution, and the right-hand sides done at once.
const BLOCK: usize = 16;

/// `A X = B`, with X in B's place.
#[derive(Clone, Copy)]
struct System<T> {
    a: Matrix<T>,
    b: Matrix<T>,
    columns: usize,
    lower: bool,
    unit_diagonal: bool,
}

/// # Safety
///
/// The column-major matrices are valid for `trsm`, and nothing else uses B.
pub unsafe fn solve<T: Scalar>(
    threads: &Threads,
    trsm: &Trsm,
    a: *const T,
    b: *mut T,
) -> Result<()> {
    let mut system = System {
        a: Matrix::new(a, Strides::column_major(trsm.lda)),
        b: Matrix::new(b, Strides::column_major(trsm.ldb)),
        columns: trsm.n,
        lower: trsm.triangle == Triangle::Lower,
        unit_diagonal: trsm.unit_diagonal,
    };
    system.a.conjugate = trsm.transpose == Transpose::Conjugate;
    if trsm.side == Side::Right {
        (system.b, system.columns) = (system.b.transposed(), trsm.m);
    }
    if (trsm.side == Side::Right) != (trsm.transpose != Transpose::No) {
        (system.a, system.lower) = (system.a.transposed(), !system.lower);
    }
    let (order, alpha) = (trsm.order(), T::from_coefficient(trsm.alpha));
    let total_ns = (order * system.columns) as f32 * (order as f32 * T::PRODUCT_NS / 2.0 + 0.5);
    let parts = threads.worth(total_ns);
    // SAFETY: the caller's promise; the parts are different columns of B.
    unsafe {
        if system.columns < parts * BLOCK {
            return system.solve(threads, 0..order, alpha);
        }
        threads.for_each(parts, total_ns, |mut indices| {
            indices.try_for_each(|index| {
                let columns = share(system.columns, BLOCK, parts, index);
                let part =
                    System { b: system.b.from(0, columns.start), columns: columns.len(), ..system };
                part.solve(Threads::ALONE, 0..order, alpha)
            })
        })
    }
}

impl<T: Scalar> System<T> {
    /// Solves for `rows`, which depend on no others any more, after scaling them by `alpha`.
    ///
    /// # Safety
    ///
    /// As for [`solve`].
    unsafe fn solve(&self, threads: &Threads, rows: Range<usize>, alpha: T) -> Result<()> {
        if rows.len() <= BLOCK {
            // SAFETY: the caller's promise.
            vectorized!(unsafe { self.substitute(rows, alpha) });
            return Ok(());
        }
        let middle = rows.start + (rows.len() / 2).next_multiple_of(BLOCK);
        let (top, bottom) = (rows.start..middle, middle..rows.end);
        let (first, second) = if self.lower { (top, bottom) } else { (bottom, top) };
        let update = Product {
            m: second.len(),
            n: self.columns,
            k: first.len(),
            batch: 1,
            a: self.a.from(second.start, first.start),
            b: self.b.from(first.start, 0),
            c: self.b.from(second.start, 0),
            alpha: -T::ONE,
            beta: alpha,
        };
        // SAFETY: the caller's promise. The product reads some rows of B and writes others.
        unsafe {
            self.solve(threads, first, alpha)?;
            update.run(threads)?;
            self.solve(threads, second, T::ONE)
        }
    }

    /// # Safety
    ///
    /// As for [`solve`].
    #[inline(always)]
    unsafe fn substitute(&self, rows: Range<usize>, alpha: T) {
        let (a, order) = (self.a.from(rows.start, rows.start), rows.len());
        let nth = |step: usize| if self.lower { step } else { order - 1 - step };
        // SAFETY: the caller's promise. Only A's own triangle is asked for.
        let element =
            |row, column| unsafe { *a.at(nth(row), nth(column)) }.conjugate_if(a.conjugate);
        let mut solved = [[T::ZERO; BLOCK]; BLOCK];
        for columns in steps(0..self.columns, BLOCK) {
            let b = self.b.from(rows.start, columns.start);
            let dense = columns.len() == BLOCK && b.strides.column == 1;
            // SAFETY: the caller's promise.
            unsafe {
                for (step, line) in solved[..order].iter_mut().enumerate() {
                    if dense {
                        *line = *b.at(nth(step), 0).cast();
                    } else {
                        (0..columns.len()).for_each(|lane| line[lane] = *b.at(nth(step), lane));
                    }
                }
                for step in 0..order {
                    let mut line = solved[step];
                    if alpha != T::ONE {
                        line.iter_mut().for_each(|value| *value = alpha * *value);
                    }
                    for (earlier, known) in solved[..step].iter().enumerate() {
                        let factor = element(step, earlier);
                        for lane in 0..BLOCK {
                            line[lane] = line[lane] - factor * known[lane];
                        }
                    }
                    if !self.unit_diagonal {
                        T::divide_all(&mut line, element(step, step));
                    }
                    solved[step] = line;
                }
                for (step, line) in solved[..order].iter().enumerate() {
                    if dense {
                        *b.at(nth(step), 0).cast() = *line;
                    } else {
                        (0..columns.len()).for_each(|lane| *b.at(nth(step), lane) = line[lane]);
                    }
                }
            }
        }
    }
}
