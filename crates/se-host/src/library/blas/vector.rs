//! Operations on strided vectors.

use se_core::Result;
use smallvec::{SmallVec, smallvec};

use super::scalar::Scalar;
use crate::library::threads::{Threads, steps};

/// The elements that a thread takes at a time.
const UNIT: usize = 1024;
/// The most partial results of an inner product. They do not depend on the number of threads, and so
/// neither does its rounding.
const PARTIAL_SUMS: usize = 256;

fn total_ns<T>(len: usize, strides: [usize; 2]) -> f32 {
    len as f32 * if strides == [1, 1] { size_of::<T>() as f32 * 0.02 } else { 0.5 }
}

pub fn axpy<T: Scalar>(
    threads: &Threads,
    len: usize,
    alpha: T,
    (x, x_stride): (&[T], usize),
    (y, y_stride): (&mut [T], usize),
) -> Result<()> {
    let (y, strides) = (&mut y[..=(len - 1) * y_stride], [x_stride, y_stride]);
    threads.for_rows(y, UNIT * y_stride, total_ns::<T>(len, strides), |units, y| {
        let x = &x[units.start * UNIT * x_stride..];
        let add = |(y, &x): (&mut T, &T)| *y = *y + alpha * x;
        if strides == [1, 1] {
            vectorized!(for pair in y.iter_mut().zip(x) {
                add(pair);
            });
        } else {
            y.iter_mut().step_by(y_stride).zip(x.iter().step_by(x_stride)).for_each(add);
        }
        Ok(())
    })
}

pub fn scal<T: Scalar>(
    threads: &Threads,
    len: usize,
    alpha: T,
    (x, stride): (&mut [T], usize),
) -> Result<()> {
    let x = &mut x[..=(len - 1) * stride];
    threads.for_rows(x, UNIT * stride, total_ns::<T>(len, [stride, 1]), |_, x| {
        let scale = |x: &mut T| *x = alpha * *x;
        if stride == 1 {
            vectorized!(for x in x {
                scale(x);
            });
        } else {
            x.iter_mut().step_by(stride).for_each(scale);
        }
        Ok(())
    })
}

pub fn dot<T: Scalar>(
    threads: &Threads,
    len: usize,
    conjugate: bool,
    (x, x_stride): (&[T], usize),
    (y, y_stride): (&[T], usize),
) -> Result<T> {
    let (strides, per_sum) =
        ([x_stride, y_stride], len.div_ceil(PARTIAL_SUMS).next_multiple_of(8 * UNIT));
    let mut sums: SmallVec<[T; PARTIAL_SUMS]> = smallvec![T::ZERO; len.div_ceil(per_sum)];
    threads.for_rows(&mut sums, 1, total_ns::<T>(len, strides), |indices, sums| {
        for (part, sum) in steps(indices.start * per_sum..len, per_sum).zip(sums) {
            *sum = if strides == [1, 1] {
                let (x, y) = (&x[part.clone()], &y[part]);
                vectorized!(dense_dot(x, y, conjugate))
            } else {
                // Short runs keep the rounding error of a long sum down.
                let term = |at: usize| x[at * x_stride].conjugate_if(conjugate) * y[at * y_stride];
                total(steps(part, 128).map(|run| total(run.map(term))))
            };
        }
        Ok(())
    })?;
    Ok(total(sums.iter().copied()))
}

#[inline(always)]
fn total<T: Scalar>(terms: impl Iterator<Item = T>) -> T {
    terms.fold(T::ZERO, T::add)
}

#[inline(always)]
fn dense_dot<T: Scalar>(x: &[T], y: &[T], conjugate: bool) -> T {
    const LANES: usize = 64;
    let mut sums = [T::ZERO; LANES];
    let ((x, x_rest), (y, y_rest)) = (x.as_chunks::<LANES>(), y.as_chunks::<LANES>());
    for (x, y) in x.iter().zip(y) {
        for lane in 0..LANES {
            sums[lane] = sums[lane] + x[lane].conjugate_if(conjugate) * y[lane];
        }
    }
    let rest = total(x_rest.iter().zip(y_rest).map(|(x, &y)| x.conjugate_if(conjugate) * y));
    for half in [32, 16, 8, 4, 2, 1] {
        for lane in 0..half {
            sums[lane] = sums[lane] + sums[lane + half];
        }
    }
    rest + sums[0]
}
