//! Operations on vectors, and triangular systems.

use se_core::blas::{Side, Strides, Transpose, Triangle, Trsm};
use se_core::library::DataType::{self, *};
use se_core::library::{Complex64, f16};

use super::gemm::matrices;
use super::lab::{Array, Lab, NAN, epsilon};
use crate::runner::cases;
use crate::support::*;

const TYPES: [DataType; 4] = [F32, F64, C64, C128];

/// A type, a length and two strides. The first few are long enough to be shared between threads.
fn vector_shape(lab: &mut Lab, round: usize) -> (DataType, usize, [usize; 2]) {
    let strides = if round.is_multiple_of(2) { [1, 1] } else { [lab.size(3), lab.size(3)] };
    let len = [70_001, 9_001].get(round).copied().unwrap_or_else(|| lab.size_or_none(300));
    (TYPES[round / 2 % 4], len, strides)
}

fn vector(lab: &mut Lab, data_type: DataType, len: usize, stride: usize, read: bool) -> Array {
    matrices(lab, data_type, [1, len, 1], Strides::row_major(stride), read)
}

/// Checks that the solution, multiplied by the matrix, gives the right-hand sides again.
fn compare_solution(lab: &mut Lab, data_type: DataType, trsm: &Trsm) -> Outcome {
    let (Trsm { m, n, lda, ldb, alpha, .. }, order) = (*trsm, trsm.order());
    let mut a = matrices(lab, data_type, [1, order, order], Strides::row_major(lda), true);
    let is_read = |row: usize, column: usize| match trsm.triangle {
        _ if row == column => !trsm.unit_diagonal,
        Triangle::Lower => row > column,
        Triangle::Upper => row < column,
    };
    for (row, column) in (0..order * order).map(|at| (at / order, at % order)) {
        // A heavy diagonal keeps the solution small.
        let value = &mut a.values[row * lda + column];
        let heavy = if row == column { *value + 3.0 } else { *value / order as f64 };
        *value = if is_read(row, column) { heavy } else { NAN };
    }
    let a = Array::new(data_type, a.values);
    let applied = Vec::from_iter((0..order * order).map(|at| {
        let (row, column) = (at / order, at % order);
        let (row, column) =
            if trsm.transpose == Transpose::No { (row, column) } else { (column, row) };
        match a.values[row * lda + column] {
            _ if !is_read(row, column) => f64::from(row == column).into(),
            value if trsm.transpose == Transpose::Conjugate => value.conj(),
            value => value,
        }
    }));

    let b = matrices(lab, data_type, [1, m, n], Strides::row_major(ldb), alpha != Complex64::ZERO);
    let x = lab.call([&a], &b, |sink, [a], b| sink.trsm(trsm, a, b))?;
    let (mut again, mut expected) = (x.clone(), b.values);
    for (row, column) in (0..m * n).map(|at| (at / n, at % n)) {
        let term = |inner: usize| match trsm.side {
            Side::Left => applied[row * order + inner] * x.values[inner * ldb + column],
            Side::Right => x.values[row * ldb + inner] * applied[inner * order + column],
        };
        let at = row * ldb + column;
        again.values[at] = (0..order).map(term).sum();
        expected[at] = if alpha == Complex64::ZERO { alpha } else { alpha * expected[at] };
    }
    again.check(&expected, epsilon(data_type) * (order + 16) as f64, trsm)
}

cases!(
    fn axpy_matches_the_reference(rig: &Rig) {
        let lab = &mut Lab::new(rig)?;
        for round in 0..32 {
            let case @ (data_type, len, [x_stride, y_stride]) = vector_shape(lab, round);
            let alpha = if round < 2 { 0.5.into() } else { lab.coefficient(data_type) };
            let x = vector(lab, data_type, len, x_stride, alpha != Complex64::ZERO);
            let y = vector(lab, data_type, len, y_stride, true);
            let mut expected = y.values.clone();
            for at in (0..len).filter(|_| alpha != Complex64::ZERO) {
                expected[at * y_stride] += alpha * x.values[at * x_stride];
            }
            let found = lab.call([&x], &y, |sink, [x], y| {
                sink.axpy(len, alpha, (x, x_stride), (y, y_stride))
            })?;
            found.check(&expected, 4.0 * epsilon(data_type), (case, alpha))?;
        }
    }

    fn scal_matches_the_reference(rig: &Rig) {
        let lab = &mut Lab::new(rig)?;
        for round in 0..32 {
            let case @ (data_type, len, [stride, _]) = vector_shape(lab, round);
            let alpha = if round < 2 { 0.5.into() } else { lab.coefficient(data_type) };
            let x = vector(lab, data_type, len, stride, alpha != Complex64::ZERO);
            let mut expected = x.values.clone();
            for x in expected.iter_mut().step_by(stride) {
                *x = if alpha == Complex64::ZERO { alpha } else { alpha * *x };
            }
            let found = lab.call([], &x, |sink, [], x| sink.scal(len, alpha, (x, stride)))?;
            found.check(&expected, 4.0 * epsilon(data_type), (case, alpha))?;
        }
    }

    fn dot_matches_the_reference(rig: &Rig) {
        let lab = &mut Lab::new(rig)?;
        for round in 0..32 {
            let case @ (data_type, len, [x_stride, y_stride]) = vector_shape(lab, round);
            let [x, y] =
                [x_stride, y_stride].map(|stride| vector(lab, data_type, len, stride, true));
            let conjugate = lab.random.bool();
            let pairs = x.values.iter().step_by(x_stride).zip(y.values.iter().step_by(y_stride));
            let sum: Complex64 =
                pairs.map(|(x, y)| if conjugate { x.conj() * y } else { x * y }).sum();
            let found =
                lab.call(
                    [&x, &y],
                    &Array::nans(data_type, 1),
                    |sink, [x, y], sum| match conjugate {
                        true => sink.dot_conjugate(len, (x, x_stride), (y, y_stride), sum),
                        false => sink.dot(len, (x, x_stride), (y, y_stride), sum),
                    },
                )?;
            found.check(&[sum], 2.0 * len as f64 * epsilon(data_type), (case, conjugate))?;
        }
    }

    fn trsm_solves_every_kind_of_system(rig: &Rig) {
        let lab = &mut Lab::new(rig)?;
        for round in 0..96 {
            let [m, n] = match round {
                0 | 1 => [70, 130],
                2 | 3 => [[300, 2], [3, 200]][round % 2],
                _ => [lab.size_or_none(36), lab.size_or_none(36)],
            };
            let (side, triangle) = (
                [Side::Left, Side::Right][round % 2],
                [Triangle::Lower, Triangle::Upper][round / 2 % 2],
            );
            let (dense, data_type) = (Trsm::new(side, triangle, m, n), TYPES[round / 12 % 4]);
            let trsm = Trsm {
                transpose: [Transpose::No, Transpose::Yes, Transpose::Conjugate][round / 4 % 3],
                unit_diagonal: lab.one_in(3),
                lda: dense.lda + lab.pick(&[0, 2]),
                ldb: n + lab.pick(&[0, 3]),
                alpha: if round < 4 { 2.0.into() } else { lab.coefficient(data_type) },
                ..dense
            };
            compare_solution(lab, data_type, &trsm)?;
        }
    }

    fn operands_that_do_not_fit_are_refused_by_name(rig: &Rig) {
        let stream = rig.executor.stream()?;
        let (x, mut y) = (stream.zeros::<f32>(4)?, stream.upload(&[7f32; 6])?);
        let (doubles, mut halves) = (stream.zeros::<f64>(4)?, stream.zeros::<f16>(4)?);
        assert_invalid(stream.axpy(5, 1.0, (&x, 1), (&mut y, 1)), &["axpy", "x has 4", "needs 5"]);
        assert_invalid(stream.axpy(4, 1.0, (&x, 1), (&mut y, 2)), &["y has 6", "needs 7"]);
        assert_invalid(stream.axpy(4, 1.0, (&x, 0), (&mut y, 1)), &["stride of x is 0"]);
        assert_invalid(stream.axpy(4, 1.0, (&doubles, 1), (&mut y, 1)), &["y is of f32", "f64"]);
        assert_invalid(stream.scal(3, 2.0, (&mut y, usize::MAX)), &["scal", "x has 6"]);
        assert_invalid(stream.scal(3, Complex64::I, (&mut y, 1)), &["alpha", "real"]);
        assert_invalid(stream.scal(4, 2.0, (&mut halves, 1)), &["x is of f16"]);
        assert_invalid(stream.dot(4, (&x, 1), (&x, 1), &mut y), &["dot", "result has 6"]);
        let trsm = |m, n| Trsm::new(Side::Left, Triangle::Lower, m, n);
        assert_invalid(stream.trsm(&trsm(3, 2), &x, &mut y), &["trsm", "A has 4", "needs 9"]);
        assert_invalid(stream.trsm(&trsm(2, 4), &x, &mut y), &["B has 6", "needs 8"]);
        assert_invalid(
            stream.trsm(&Trsm { ldb: 2, ..trsm(2, 3) }, &x, &mut y),
            &["B", "leading dimension of 2"],
        );
        assert_eq!(stream.download(&y)?, [7.0; 6]);
    }
);
