//! The reference BLAS's operations. Each needs its operands mapped and aligned, and shapes that agree.

#![allow(clippy::undocumented_unsafe_blocks, reason = "each is the one promise stated above")]

use num_complex::Complex64;

use super::{Matrix, round_to_tf32};

/// `C = alpha A B + beta C`. With `beta` 0, C is not read.
pub unsafe fn gemm([alpha, beta]: [Complex64; 2], [a, b, c]: [Matrix; 3], tf32: bool) {
    let ([batches, m, n], k) = (c.shape, a.shape[2]);
    // The real and the imaginary parts, row by row.
    let parts = |matrix: Matrix, batch: usize| {
        let round = |part: f64| if tf32 { round_to_tf32(part) } else { part };
        let element = |i: usize| unsafe { matrix.get([batch, i / k, i % k]) };
        let elements = (0..matrix.shape[1] * k).map(element);
        elements.map(|it| (round(it.re), round(it.im))).unzip::<_, _, Vec<_>, Vec<_>>()
    };
    for batch in 0..batches {
        let ((a_re, a_im), (b_re, b_im)) = (parts(a, batch), parts(b.transposed(), batch));
        for index in 0..m * n {
            let (row, column) = (index / n, index % n);
            let dot = |a: &[f64], b: &[f64]| dot(&a[row * k..][..k], &b[column * k..][..k]);
            let mut sum = Complex64::from(dot(&a_re, &b_re));
            if c.kind.is_complex() {
                sum += Complex64::new(-dot(&a_im, &b_im), dot(&a_re, &b_im) + dot(&a_im, &b_re));
            }
            let (at, mut value) = ([batch, row, column], c.times(alpha, sum));
            if beta != Complex64::ZERO {
                value += c.times(beta, unsafe { c.get(at) });
            }
            unsafe { c.set(at, value) };
        }
    }
}

/// Tests run unoptimised, where this is several times faster than iterators.
fn dot(a: &[f64], b: &[f64]) -> f64 {
    let (mut sum, mut i, len) = (0.0, 0, a.len());
    while i < len {
        sum += a[i] * b[i];
        i += 1;
    }
    sum
}

/// `y = alpha x`, plus the old y if `add`.
pub unsafe fn axpy(alpha: Complex64, x: Matrix, y: Matrix, add: bool) {
    for at in (0..y.shape[1]).map(|row| [0, row, 0]) {
        unsafe {
            let product = y.times(alpha, x.get(at));
            y.set(at, if add { product + y.get(at) } else { product });
        }
    }
}

/// Replaces B by the X of `A X = alpha B`, reading only one triangle of A.
pub unsafe fn trsm(alpha: Complex64, a: Matrix, b: Matrix, is_lower: bool, is_unit: bool) {
    let [_, order, columns] = b.shape;
    let rows: Vec<_> = (0..order).map(|i| if is_lower { i } else { order - 1 - i }).collect();
    for column in 0..columns {
        let mut solved = Vec::with_capacity(order);
        for &row in &rows {
            let mut value = b.times(alpha, unsafe { b.get([0, row, column]) });
            for (&earlier, &x) in rows.iter().zip(&solved) {
                value -= b.times(unsafe { a.get([0, row, earlier]) }, x);
            }
            if !is_unit {
                let pivot = unsafe { a.get([0, row, row]) };
                value =
                    if b.kind.is_complex() { value / pivot } else { (value.re / pivot.re).into() };
            }
            solved.push(value);
            unsafe { b.set([0, row, column], value) };
        }
    }
}
