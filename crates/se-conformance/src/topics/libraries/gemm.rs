//! Products of matrices, and of a matrix and a vector.

use se_core::blas::{Gemm, Gemv, Strides, Transpose};
use se_core::library::DataType::{self, *};
use se_core::library::{Complex64, Input, Output, f16};
use se_core::{Result, Sink};

use super::lab::{Array, Lab, epsilon};
use crate::rig::Rig;
use crate::runner::cases;
use crate::support::*;

/// The type of A and B, and that of C.
const TYPES: [[DataType; 2]; 8] =
    [[F32; 2], [F64; 2], [C64; 2], [C128; 2], [F16; 2], [BF16; 2], [F16, F32], [BF16, F32]];

fn place(strides: Strides, [index, row, column]: [usize; 3]) -> usize {
    index * strides.batch + row * strides.row + column * strides.column
}

fn indices([count, rows, columns]: [usize; 3]) -> impl Iterator<Item = [usize; 3]> {
    (0..count * rows * columns)
        .map(move |at| [at / columns / rows, at / columns % rows, at % columns])
}

/// A batch of matrices, with NaN wherever the strides pass over, or everywhere if it is not to be read.
pub(super) fn matrices(
    lab: &mut Lab,
    data_type: DataType,
    shape: [usize; 3],
    strides: Strides,
    read: bool,
) -> Array {
    let len = indices(shape).map(|index| place(strides, index) + 1).max().unwrap_or(0);
    let (numbers, mut array) = (lab.array(data_type, len), Array::nans(data_type, len));
    for at in indices(shape).filter(|_| read).map(|index| place(strides, index)) {
        array.values[at] = numbers.values[at];
    }
    array
}

/// Mostly what BLAS knows; else the axes in any order with gaps, or for an input anything at all.
fn strides(lab: &mut Lab, shape: [usize; 3], is_input: bool) -> Strides {
    let irregular = lab.one_in(5);
    let mut order = if lab.random.bool() { [2, 1, 0] } else { [1, 2, 0] };
    if irregular {
        lab.random.shuffle(&mut order);
    }
    let (mut strides, mut next) = ([0; 3], if irregular { lab.size(3) } else { 1 });
    for axis in order {
        strides[axis] = if is_input && lab.one_in(if irregular || axis == 0 { 4 } else { 50 }) {
            lab.pick(&[0, 0, 0, 1])
        } else {
            next
        };
        next = next * shape[axis].max(1) + lab.pick(&[0, 0, 1, 5]);
    }
    Strides { batch: strides[0], row: strides[1], column: strides[2] }
}

fn random_gemm(lab: &mut Lab, data_type: DataType, [batch, m, n, k]: [usize; 4]) -> Gemm {
    Gemm {
        a: strides(lab, [batch, m, k], true),
        b: strides(lab, [batch, k, n], true),
        c: strides(lab, [batch, m, n], false),
        conjugate_a: lab.one_in(3),
        conjugate_b: lab.one_in(3),
        ..Gemm::new(m, n, k)
            .batch(batch)
            .alpha(lab.coefficient(data_type))
            .beta(lab.coefficient(data_type))
    }
}

/// Checks that `call` does the product `gemm`.
fn compare_call(
    lab: &mut Lab,
    [data_type, result_type]: [DataType; 2],
    gemm: &Gemm,
    call: impl Fn(&Sink, [Input<'_>; 2], Output<'_>) -> Result<()>,
) -> Outcome {
    let Gemm { m, n, k, batch, alpha, beta, .. } = *gemm;
    let (multiplies, adds) = (alpha != Complex64::ZERO, beta != Complex64::ZERO);
    let a = matrices(lab, data_type, [batch, m, k], gemm.a, multiplies);
    let b = matrices(lab, data_type, [batch, k, n], gemm.b, multiplies);
    let c = matrices(lab, result_type, [batch, m, n], gemm.c, adds);

    let factor = |array: &Array, conjugate: bool| {
        Vec::from_iter(array.values.iter().map(|x| if conjugate { x.conj() } else { *x }))
    };
    let (left, right) = (factor(&a, gemm.conjugate_a), factor(&b, gemm.conjugate_b));
    let mut expected = c.values.clone();
    for [index, row, column] in indices([batch, m, n]) {
        let (mut i, mut j) = (place(gemm.a, [index, row, 0]), place(gemm.b, [index, 0, column]));
        let mut sum = Complex64::ZERO;
        for _ in 0..if multiplies { k } else { 0 } {
            sum += left[i] * right[j];
            (i, j) = (i + gemm.a.column, j + gemm.b.row);
        }
        let c = &mut expected[place(gemm.c, [index, row, column])];
        *c = alpha * sum + if adds { beta * *c } else { Complex64::ZERO };
    }
    // Repeated terms round the same way each time, so their errors do not cancel.
    let repeats = gemm.a.column == 0 || gemm.b.row == 0;
    let error = epsilon(data_type).min(epsilon(F32)) * (k * if repeats { k } else { 2 } + 8) as f64;
    lab.call([&a, &b], &c, call)?.check(&expected, error, (data_type, gemm))
}

fn compare(lab: &mut Lab, types: [DataType; 2], gemm: &Gemm) -> Outcome {
    compare_call(lab, types, gemm, |sink, [a, b], c| sink.gemm(gemm, a, b, c))
}

/// Shapes that a provider is likely to cut into blocks, or to share between threads.
fn compare_large(rig: &Rig, types: &[[DataType; 2]]) -> Outcome {
    let lab = &mut Lab::new(rig)?;
    let shapes = [
        [1, 67, 131, 70],
        [3, 40, 70, 33],
        [1, 3, 600, 270],
        [1, 530, 2, 260],
        [1, 5, 7, 9000],
        [90, 9, 8, 7],
    ];
    for shape in shapes {
        let types = lab.pick(types);
        let gemm = random_gemm(lab, types[0], shape);
        compare(lab, types, &gemm.alpha(-0.5))?;
    }
    Ok(())
}

cases!(
    fn any_shape_strides_and_type_match_the_reference(rig: &Rig) {
        let lab = &mut Lab::new(rig)?;
        for round in 0..160 {
            let types = TYPES[round % TYPES.len()];
            let most = lab.pick(&[6, 20, 20, 40]);
            let shape = [3, most, most, most].map(|most| lab.size_or_none(most));
            let gemm = random_gemm(lab, types[0], shape);
            compare(lab, types, &gemm)?;
        }
    }

    fn large_products_of_f32_match_the_reference(rig: &Rig) {
        compare_large(rig, &TYPES[..1])?;
    }

    fn large_products_of_other_types_match_the_reference(rig: &Rig) {
        compare_large(rig, &TYPES[1..])?;
    }

    fn thin_and_transposed_products_match_the_reference(rig: &Rig) {
        let lab = &mut Lab::new(rig)?;
        for gemm in [
            Gemm { b: Strides::row_major(70), ..Gemm::new(7, 70, 30).batch(12) },
            Gemm::new(1, 37, 700).transpose_b(),
            Gemm::new(37, 2, 700),
            Gemm::new(1, 2100, 19).beta(0.5),
        ] {
            compare(lab, [BF16; 2], &gemm)?;
            compare(lab, [F32; 2], &gemm)?;
        }
        let narrow = Gemm::new(1100, 3, 65).transpose_a();
        compare(lab, [F32; 2], &narrow)?;
        compare(lab, [C64; 2], &Gemm { m: 70, conjugate_a: true, ..narrow.beta(Complex64::I) })?;
    }

    fn products_of_rows_with_rows_match_the_reference(rig: &Rig) {
        let lab = &mut Lab::new(rig)?;
        for (data_type, n) in [(F32, 270), (F64, 140), (F16, 100)] {
            compare(lab, [data_type; 2], &Gemm::new(3, n, 270).transpose_b().beta(2.0))?;
            for beta in [0.0, -1.0] {
                let gemm = Gemm::new(9, 14, 48).batch(2).transpose_b().beta(beta);
                compare(lab, [data_type; 2], &gemm)?;
            }
        }
    }

    fn gemv_matches_the_reference(rig: &Rig) {
        let lab = &mut Lab::new(rig)?;
        for round in 0..64 {
            let (types, most) =
                (TYPES[round % TYPES.len()], if round % 13 == 0 { 400 } else { 40 });
            let (rows, columns) = (lab.size_or_none(most), lab.size_or_none(most));
            let gemv = Gemv {
                lda: columns + lab.pick(&[0, 3]),
                transpose: lab.pick(&[Transpose::No, Transpose::Yes, Transpose::Conjugate]),
                alpha: lab.coefficient(types[0]),
                beta: lab.coefficient(types[0]),
                ..Gemv::new(rows, columns)
            };
            let (x_stride, y_stride, stored) =
                (lab.pick(&[1, 1, 2]), lab.pick(&[1, 1, 3]), Strides::row_major(gemv.lda));
            let (m, k, a) = match gemv.transpose {
                Transpose::No => (rows, columns, stored),
                _ => (columns, rows, stored.transposed()),
            };
            let same = Gemm {
                a,
                b: Strides::row_major(x_stride),
                c: Strides::row_major(y_stride),
                conjugate_a: gemv.transpose == Transpose::Conjugate,
                ..Gemm::new(m, 1, k).alpha(gemv.alpha).beta(gemv.beta)
            };
            compare_call(lab, types, &same, |sink, [a, x], y| {
                sink.gemv(&gemv, a, (x, x_stride), (y, y_stride))
            })?;
        }
    }

    fn beta_zero_ignores_c_and_an_empty_sum_leaves_beta_times_c(rig: &Rig) {
        let lab = &mut Lab::new(rig)?;
        for types in TYPES {
            for (k, beta) in [(5, 0.0), (0, 0.0), (0, 1.0), (0, -2.0)] {
                compare(lab, types, &Gemm::new(3, 4, k).batch(2).beta(beta))?;
            }
        }
    }

    fn f32_keeps_its_bits_and_16_bit_types_are_summed_in_f32(rig: &Rig) {
        let (lab, side) = (&mut Lab::new(rig)?, 64);
        let fine = Array::new(F32, vec![1.0 + 2f64.powi(-20); side * side]);
        let identity = Array::new(F32, (0..side * side).map(|at| f64::from(at % (side + 1) == 0)));
        let gemm = Gemm::new(side, side, side);
        let c = Array::nans(F32, side * side);
        lab.call([&fine, &identity], &c, |sink, [a, b], c| sink.gemm(&gemm, a, b, c))?.check(
            &fine.values,
            0.0,
            gemm,
        )?;

        for data_type in [F16, BF16] {
            // The first term is so large that the type itself would lose each of the others.
            let terms =
                Array::new(data_type, (0..=4096).map(|at| if at == 0 { 4096.0 } else { 1.0 }));
            let (ones, gemm) = (Array::new(data_type, vec![1.0; 4097]), Gemm::new(1, 1, 4097));
            let sum =
                lab.call([&terms, &ones], &Array::nans(data_type, 1), |sink, [a, b], c| {
                    sink.gemm(&gemm, a, b, c)
                })?;
            assert_eq!(sum.reals(), [8192.0]);
        }
    }

    fn operands_that_do_not_fit_are_refused_by_name(rig: &Rig) {
        let (stream, gemm) = (rig.executor.stream()?, Gemm::new(2, 3, 4));
        let (x, mut c) = (stream.zeros::<f32>(12)?, stream.upload(&[7f32; 6])?);
        let wrong: [(Gemm, &[&str]); 8] = [
            (Gemm::new(4, 1, 4), &["gemm", "A has 12", "needs 16"]),
            (Gemm::new(1, 4, 4), &["B has 12", "needs 16"]),
            (Gemm::new(3, 3, 4), &["C has 6", "needs 9"]),
            (gemm.batch(2), &["A has 12", "needs 16"]),
            (Gemm { b: Strides::row_major(usize::MAX), ..gemm }, &["B has 12"]),
            (Gemm::new(usize::MAX, usize::MAX, 2).batch(usize::MAX), &["A has 12"]),
            (Gemm { c: Strides::row_major(2), ..gemm }, &["C overlaps"]),
            (gemm.beta(Complex64::I), &["beta", "real"]),
        ];
        for (gemm, words) in wrong {
            assert_invalid(stream.gemm(&gemm, &x, &x, &mut c), words);
        }
        let (doubles, halves) = (stream.zeros::<f64>(12)?, stream.zeros::<f16>(12)?);
        assert_invalid(stream.gemm(&gemm, &x, &halves, &mut c), &["B is of f16", "f32"]);
        assert_invalid(stream.gemm(&gemm, &doubles, &doubles, &mut c), &["C is of f32", "f64"]);
        let foreign = rig.sibling(0)?.executor.zeros::<f32>(12)?;
        assert_invalid(stream.gemm(&gemm, &x, &foreign, &mut c), &["B", "another executor"]);
        assert_invalid(
            stream.gemv(&Gemv::new(3, 4), &x, (&x, 4), (&mut c, 1)),
            &["gemv", "x has 12"],
        );
        assert_invalid(stream.gemv(&Gemv::new(3, 4), &x, (&x, 1), (&mut c, 0)), &["y overlaps"]);
        assert_invalid(
            Input::from_bytes(x.view().cast::<u8>()?.slice(..6)?, F32),
            &["6 bytes", "f32"],
        );
        assert_invalid(
            Input::from_bytes(x.view().cast::<u8>()?.slice(2..6)?, F32),
            &["aligned to 4"],
        );
        assert_eq!(stream.download(&c)?, [7.0; 6]);
    }
);
