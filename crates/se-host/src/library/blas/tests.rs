//! What the conformance suite cannot see of a product: reads outside an operand, the instruction sets
//! that this processor would not choose, and the tiles of many threads.

use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};

use fastrand::Rng;
use se_core::blas::{Gemm, Strides};
use se_core::bytemuck::{Pod, bytes_of};
use se_core::library::{Complex32, Complex64, bf16, f16};
use se_core::{ExecutorOptions, Platform, Result};

use super::product::Product;
use super::scalar::Scalar;
use crate::library::level::for_each_level;
use crate::library::threads::Threads;

/// Elements that start or end at a page that cannot be touched.
struct Fenced<T> {
    mapping: (*mut libc::c_void, usize),
    start: *mut T,
}

impl<T: Pod> Fenced<T> {
    fn new(values: &[T], at_end: bool) -> Self {
        const FENCE: usize = 64 << 10;
        let (bytes, flags) = (size_of_val(values), libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        let open = bytes.next_multiple_of(FENCE);
        // SAFETY: the mapping is new, and the copy goes to its open part.
        unsafe {
            let base = libc::mmap(std::ptr::null_mut(), open + 2 * FENCE, 0, flags, -1, 0);
            assert_eq!(
                libc::mprotect(base.add(FENCE), open, libc::PROT_READ | libc::PROT_WRITE),
                0
            );
            let start = base.add(FENCE + if at_end { open - bytes } else { 0 }).cast::<T>();
            start.copy_from(values.as_ptr(), values.len());
            Self { mapping: (base, open + 2 * FENCE), start }
        }
    }
}

impl<T> Drop for Fenced<T> {
    fn drop(&mut self) {
        // SAFETY: the mapping is this one's.
        unsafe { libc::munmap(self.mapping.0, self.mapping.1) };
    }
}

fn threads(count: usize) -> Result<Arc<Threads>> {
    let options = ExecutorOptions::new().threads(count);
    Threads::of(&Platform::new(&crate::REGISTRATION).private_executor(0, &options)?)
}

/// As a provider gets them: mostly dense in some order, with 0 for an axis of one element.
fn strides(random: &mut Rng, shape: [usize; 3], is_input: bool) -> Strides {
    let order = [[2, 1, 0], [2, 1, 0], [1, 2, 0], [1, 2, 0], [0, 2, 1]][random.usize(..5)];
    let (mut strides, mut next) = ([0; 3], if random.u8(..10) == 0 { 2 } else { 1 });
    for axis in order.into_iter().filter(|&axis| shape[axis] > 1) {
        let repeats = is_input && random.u8(..if axis == 0 { 3 } else { 12 }) == 0;
        strides[axis] = if repeats { random.usize(..2) } else { next };
        next = next * shape[axis] + [0, 0, 3][random.usize(..3)];
    }
    Strides { batch: strides[0], row: strides[1], column: strides[2] }
}

/// Each element's index along the three axes, and its place.
fn places(shape: [usize; 3], strides: Strides) -> impl Iterator<Item = ([usize; 3], usize)> {
    let ([count, rows, columns], Strides { batch, row, column }) = (shape, strides);
    let indices = (0..count * rows * columns)
        .map(move |at| [at / columns / rows, at / columns % rows, at % columns]);
    indices.map(move |[i, j, k]| ([i, j, k], i * batch + j * row + k * column))
}

type Run<T, I, O> = unsafe fn(Product<T, I, O>, &Threads) -> Result<()>;

/// The elements are small integers, so the results are exact. All that must not be read is NaN.
fn compare<T: Scalar, I: Pod, O: Pod + PartialEq>(
    (random, threads): (&mut Rng, &Threads),
    [batch, m, n, k]: [usize; 4],
    run: Run<T, I, O>,
    input: fn(Complex64) -> I,
    output: fn(Complex64) -> O,
) -> Result<()> {
    let complex = T::TYPE.is_complex();
    let number = |random: &mut Rng| {
        Complex64::new(
            random.i8(-2..=2).into(),
            if complex { random.i8(-2..=2).into() } else { 0.0 },
        )
    };
    let shapes = [[batch, m, k], [batch, k, n], [batch, m, n]];
    let gemm = Gemm {
        a: strides(random, shapes[0], true),
        b: strides(random, shapes[1], true),
        c: strides(random, shapes[2], false),
        conjugate_a: complex && random.u8(..3) == 0,
        conjugate_b: complex && random.u8(..3) == 0,
        alpha: [Complex64::ONE, number(random) + 3.0][random.usize(..2)],
        beta: [Complex64::ZERO, Complex64::ONE, number(random)][random.usize(..3)],
        ..Gemm::new(m, n, k).batch(batch)
    };
    let adds = gemm.beta != Complex64::ZERO;
    let [a, b, c] = [0, 1, 2].map(|operand| {
        let places =
            || places(shapes[operand], [gemm.a, gemm.b, gemm.c][operand]).map(|(_, at)| at);
        let mut values = vec![Complex64::new(f64::NAN, f64::NAN); places().max().unwrap() + 1];
        places().filter(|_| operand < 2 || adds).for_each(|at| values[at] = number(random));
        values
    });
    let mut expected = c.clone();
    let signs = [gemm.conjugate_a, gemm.conjugate_b].map(|flips| if flips { -1.0 } else { 1.0 });
    for ([index, row, column], at) in places(shapes[2], gemm.c) {
        let left = &a[index * gemm.a.batch + row * gemm.a.row..];
        let right = &b[index * gemm.b.batch + column * gemm.b.column..];
        let mut sum = Complex64::ZERO;
        for step in 0..k {
            let (x, y) = (left[step * gemm.a.column], right[step * gemm.b.row]);
            sum.re += x.re * y.re - signs[0] * signs[1] * x.im * y.im;
            sum.im += signs[1] * x.re * y.im + signs[0] * x.im * y.re;
        }
        expected[at] = gemm.alpha * sum + if adds { gemm.beta * c[at] } else { Complex64::ZERO };
    }
    let at_end = random.u8(..4) > 0;
    let [a, b] = [a, b].map(|x| Fenced::new(&Vec::from_iter(x.into_iter().map(input)), at_end));
    let c = Fenced::new(&Vec::from_iter(c.into_iter().map(output)), at_end);
    // SAFETY: the operands are as long as their strides need, and C's elements are distinct.
    unsafe { run(Product::new(&gemm, a.start, b.start, c.start), threads)? };
    for (at, expected) in expected.into_iter().map(output).enumerate() {
        // SAFETY: C is that long.
        let found = unsafe { *c.start.add(at) };
        let same = found == expected || bytes_of(&found) == bytes_of(&expected);
        assert!(same, "element {at} of {} is wrong for {gemm:?}", size_of::<O>());
    }
    Ok(())
}

fn compare_type(index: usize, with: (&mut Rng, &Threads), shape: [usize; 4]) -> Result<()> {
    fn plain<T: Scalar>(with: (&mut Rng, &Threads), shape: [usize; 4]) -> Result<()> {
        compare(with, shape, Product::<T>::run, T::from_coefficient, T::from_coefficient)
    }
    let (half, brain) = (|z: Complex64| f16::from_f64(z.re), |z: Complex64| bf16::from_f64(z.re));
    match index % 6 {
        0 => plain::<f32>(with, shape),
        1 => plain::<f64>(with, shape),
        2 => plain::<Complex32>(with, shape),
        3 => plain::<Complex64>(with, shape),
        4 => compare(with, shape, Product::run_widened, half, half),
        _ => compare(with, shape, Product::run_widened, brain, f32::from_coefficient),
    }
}

/// Sizes on each side of the limits of the loops, with at most `work` terms in all.
fn shape(random: &mut Rng, work: usize) -> [usize; 4] {
    loop {
        let [m, n, k] = [(); 3].map(|()| match random.u8(..8) {
            0..=2 => random.usize(1..=5),
            3..=5 => random.usize(1..=70),
            6 => 16 * random.usize(1..=5),
            _ => [257, 513, 1030, 1210][random.usize(..4)],
        });
        let batch = [1, 1, 3][random.usize(..3)];
        if batch * m * n * k <= work {
            return [batch, m, n, k];
        }
    }
}

const ROUNDS: usize = 300;

#[test]
fn every_instruction_set_gives_exact_products_and_stays_inside_the_operands() -> Result<()> {
    let random = &mut Rng::with_seed(1);
    for_each_level(|| {
        (0..ROUNDS).try_for_each(|round| {
            let shape = shape(random, if round % 25 == 0 { 200_000 } else { 20_000 });
            compare_type(round, (random, Threads::ALONE), shape)
        })
    })
}

#[test]
fn products_large_enough_to_copy_both_factors_are_exact_in_any_layout() -> Result<()> {
    let random = &mut Rng::with_seed(3);
    (0..24).try_for_each(|round| {
        let shape = if round % 11 == 0 { [1, 50, 130, 515] } else { [1, 131, 133, 9] };
        compare_type(round, (random, Threads::ALONE), shape)
    })
}

#[test]
fn threads_that_share_a_product_or_its_sum_give_exact_results() -> Result<()> {
    let random = &mut Rng::with_seed(2);
    for (index, count) in [3, 7, 200].into_iter().enumerate() {
        let threads = threads(count)?;
        let shapes = [[1, 50, 130, 40], [5, 13, 70, 30], [1, 3, 5, 9000], [1, 1, 70, 4100]];
        for (round, shape) in shapes.into_iter().enumerate() {
            compare_type(index + round, (random, &threads), shape)?;
        }
    }
    Ok(())
}

#[test]
fn the_tiles_of_any_number_of_threads_cover_c_once() -> Result<()> {
    let random = &mut Rng::with_seed(3);
    for count in [1, 2, 3, 5, 12, 31, 64, 97, 200] {
        let threads = threads(count)?;
        for _ in 0..20 {
            let [batch, m, n] = [[1, 300, 700], [9, 40, 300], [250, 8, 70], [1, 9, 9000]]
                [random.usize(..4)]
            .map(|most| random.usize(1..=most));
            let visits = Vec::from_iter((0..batch * m * n).map(|_| AtomicU8::new(0)));
            let (gemm, none) =
                (Gemm::new(m, n, 1 << random.u8(..20)).batch(batch), std::ptr::null());
            let c = visits.as_ptr().cast::<u8>().cast_mut();
            Product::<f32, f32, u8>::new(&gemm, none, none, c).for_tiles(&threads, |tile| {
                assert!(tile.m > 0 && tile.n > 0, "an empty tile of {gemm:?}");
                for row in 0..tile.m {
                    let start = tile.c.at(row, 0).addr() - visits.as_ptr().addr();
                    visits[start..][..tile.n]
                        .iter()
                        .for_each(|at| _ = at.fetch_add(1, Ordering::Relaxed));
                }
                Ok(())
            })?;
            assert!(visits.into_iter().all(|at| at.into_inner() == 1), "{count} threads, {gemm:?}");
        }
    }
    Ok(())
}
