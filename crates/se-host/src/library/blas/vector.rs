//! Operations on strided vectors.

use fearless_simd::prelude::*;
use se_core::Result;
use se_core::bytemuck::cast_slice;
use smallvec::{SmallVec, smallvec};

use super::scalar::{Scalar, Vector};
use crate::library::threads::{Threads, steps};

/// The elements that a thread takes at a time.
const UNIT: usize = 1024;
/// The most partial results of an inner product. They do not depend on the number of threads, and so
/// neither does its rounding.
const PARTIAL_SUMS: usize = 256;

fn total_ns<T>(len: usize, strides: [usize; 2]) -> f32 {
    len as f32 * if strides == [1, 1] { size_of::<T>() as f32 * 0.01 } else { 0.5 }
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
        if strides == [1, 1] {
            vectorized!(add_scaled(alpha, y.iter_mut().zip(x)));
        } else {
            add_scaled(alpha, y.iter_mut().step_by(y_stride).zip(x.iter().step_by(x_stride)));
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
        if stride == 1 {
            vectorized!(scale(alpha, x.iter_mut()));
        } else {
            scale(alpha, x.iter_mut().step_by(stride));
        }
        Ok(())
    })
}

// These take `alpha` by value. Behind a closure's reference a store might change it, and the loop
// would not be vectorised.
#[inline(always)]
fn add_scaled<'a, T: Scalar>(alpha: T, pairs: impl Iterator<Item = (&'a mut T, &'a T)>) {
    for (y, &x) in pairs {
        *y = *y + alpha * x;
    }
}

#[inline(always)]
fn scale<'a, T: Scalar>(alpha: T, values: impl Iterator<Item = &'a mut T>) {
    for x in values {
        *x = alpha * *x;
    }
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
                vectorized!(simd => dense_dot(simd, x, y, conjugate))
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
fn dense_dot<S: Simd, T: Scalar>(simd: S, x: &[T], y: &[T], conjugate: bool) -> T {
    let lanes = Vector::<S, T>::LEN;
    let step = 4 * lanes * size_of::<T::Real>() / size_of::<T>();
    let (x, y) = (x.chunks_exact(step), y.chunks_exact(step));
    let rest = x.remainder().iter().zip(y.remainder());
    let rest = total(rest.map(|(x, &y)| x.conjugate_if(conjugate) * y));
    let zero = Vector::<S, T>::splat(simd, T::Real::default());
    let mut sums = [zero; 4];
    for (x, y) in x.zip(y) {
        let (mut left, mut right) = ([zero; 4], [zero; 4]);
        for index in 0..4 {
            left[index] = SimdBase::from_slice(simd, &cast_slice(x)[index * lanes..][..lanes]);
            right[index] = SimdBase::from_slice(simd, &cast_slice(y)[index * lanes..][..lanes]);
        }
        if !T::TYPE.is_complex() {
            for index in 0..4 {
                sums[index] += left[index] * right[index];
            }
            continue;
        }
        for pair in [0, 2] {
            let (a, b) = left[pair].deinterleave(left[pair + 1]);
            let (c, d) = right[pair].deinterleave(right[pair + 1]);
            sums = [sums[0] + a * c, sums[1] + b * d, sums[2] + a * d, sums[3] + b * c];
        }
    }
    let [ac, bd, ad, bc] = sums;
    let (real, imaginary) = match (T::TYPE.is_complex(), conjugate) {
        (false, _) => ((ac + bd) + (ad + bc), zero),
        (true, false) => (ac - bd, ad + bc),
        (true, true) => (ac + bd, ad - bc),
    };
    rest + cast_slice::<_, T>(&[real.reduce_sum(), imaginary.reduce_sum()])[0]
}
