//! Products, operations on vectors, and triangular systems.

use se_platform::Executor;
use se_platform::blas::{Gemm, Gemv, Side, Transpose, Triangle, Trsm};
use se_platform::library::Complex64;
use se_platform::library::DataType::{self, *};
use serde_json::json;

use super::{Device, Expected, FLOOR, Operation, element, number, row};
use crate::measure::Case;

pub fn cases(device: Device) -> Vec<Case> {
    let (new, cube) = (Gemm::new, |side| Gemm::new(side, side, side));
    let singles = [
        ("8", cube(8)),
        ("64", cube(64)),
        ("256", cube(256)),
        ("ragged", new(1001, 997, 515)),
        ("2048", cube(2048)),
        ("a-transposed", cube(1024).transpose_a()),
        ("b-transposed", cube(1024).transpose_b()),
        ("batched", cube(64).batch(128)),
        ("batched-tiny", cube(4).batch(4096)),
        ("few-rows", new(16, 2048, 1024)),
        ("few-rows-t", new(16, 2048, 1024).transpose_b()),
        ("4-rows-t", new(4, 2048, 1024).transpose_b()),
        ("few-columns", new(4096, 10, 512)),
        ("few-columns-t", new(512, 6, 4096).transpose_a().transpose_b()),
        ("attention", new(12, 12, 64).batch(1024).transpose_b()),
        ("shallow", new(1024, 1024, 16)),
        ("deep", new(32, 32, 65536)),
    ];
    let others = [
        ("f64-32", (F64, cube(32))),
        ("c64", (C64, cube(384))),
        ("c64-32", (C64, cube(32))),
        ("c128-few-rows-t", (C128, new(4, 500, 500).transpose_b())),
        ("c128", (C128, cube(256))),
        ("f16", (F16, cube(512))),
        ("f16-32", (F16, cube(32))),
        ("bf16", (BF16, cube(512))),
        ("bf16-1-row-t", (BF16, new(1, 2048, 2048).transpose_b())),
    ];
    let vectors = [
        ("transposed", (F32, 2048, 2048, true)),
        ("64", (F32, 64, 64, false)),
        ("tall", (F32, 100_000, 12, false)),
        ("tall-transposed", (F32, 100_000, 12, true)),
        ("f64", (F64, 500, 700, false)),
        ("c64", (C64, 500, 700, false)),
    ];
    let systems = [
        ("16", (Side::Left, 16, 16)),
        ("right", (Side::Right, 1000, 300)),
        ("one-column", (Side::Left, 1024, 1)),
    ];
    let lengths = [
        ("256", (F32, 256)),
        ("64k", (F32, 1 << 16)),
        ("f64", (F64, 100_003)),
        ("c64", (C64, 100_003)),
    ];
    let long = (F32, 1 << 24);
    let rows = [
        row((device, "sgemm-1024", 1.0), |_, gemm| Ok(product((F32, gemm))), cube(1024), &singles),
        row((device, "gemm", FLOOR), |_, case| Ok(product(case)), (F64, cube(512)), &others),
        row((device, "gemv", FLOOR), |_, case| Ok(gemv(case)), (F32, 2048, 2048, false), &vectors),
        row((device, "axpy", FLOOR), |_, case| Ok(axpy(case)), long, &lengths),
        row((device, "scal", FLOOR), |_, case| Ok(scal(case)), long, &lengths),
        row((device, "dot", FLOOR), |_, case| Ok(dot(case)), long, &lengths),
        row((device, "trsm", FLOOR), trsm, (Side::Left, 1024, 1024), &systems),
    ];
    rows.into_iter().flatten().collect()
}

fn product((data_type, gemm): (DataType, Gemm)) -> Operation {
    let Gemm { m, n, k, batch, a, b, .. } = gemm;
    let dims = |transposed: bool, rows: usize, columns: usize| {
        let matrix = if transposed { [columns, rows] } else { [rows, columns] };
        (data_type, (batch > 1).then_some(batch).into_iter().chain(matrix).collect())
    };
    let transposed = [a.column != 1, b.column != 1];
    Operation {
        peer: ("product", json!({ "transposed": transposed })),
        operands: vec![dims(transposed[0], m, k), dims(transposed[1], k, n), dims(false, m, n)],
        call: Box::new(move |stream, x, c| stream.gemm(&gemm, x[0], x[1], c)),
        expected: Expected::Elements(Box::new(move |at| {
            let (left, right) = (
                at / n / m * a.batch + at / n % m * a.row,
                at / n / m * b.batch + at % n * b.column,
            );
            (0..k)
                .map(|i| {
                    element(data_type, 0, left + i * a.column)
                        * element(data_type, 1, right + i * b.row)
                })
                .sum()
        })),
    }
}

fn gemv((data_type, rows, columns, transposed): (DataType, usize, usize, bool)) -> Operation {
    let (gemm, transpose) = match transposed {
        true => (Gemm::new(columns, 1, rows).transpose_a(), Transpose::Yes),
        false => (Gemm::new(rows, 1, columns), Transpose::No),
    };
    let gemv = Gemv { transpose, ..Gemv::new(rows, columns) };
    Operation {
        operands: [vec![rows, columns], vec![gemm.k], vec![gemm.m]]
            .map(|dims| (data_type, dims))
            .into(),
        call: Box::new(move |stream, x, y| stream.gemv(&gemv, x[0], (x[1], 1), (y, 1))),
        ..product((data_type, gemm))
    }
}

fn axpy((data_type, len): (DataType, usize)) -> Operation {
    Operation {
        peer: ("axpy", json!({ "alpha": 0.5 })),
        operands: vec![(data_type, vec![len]); 2],
        call: Box::new(move |stream, x, y| stream.axpy(len, 0.5, (x[0], 1), (y, 1))),
        expected: Expected::Elements(Box::new(move |at| {
            0.5 * element(data_type, 0, at) + element(data_type, 1, at)
        })),
    }
}

fn scal((data_type, len): (DataType, usize)) -> Operation {
    Operation {
        peer: ("scal", json!({ "alpha": -1.0 })),
        operands: vec![(data_type, vec![len])],
        call: Box::new(move |stream, _, x| stream.scal(len, -1.0, (x, 1))),
        expected: Expected::Elements(Box::new(move |at| -element(data_type, 0, at))),
    }
}

fn dot((data_type, len): (DataType, usize)) -> Operation {
    Operation {
        operands: [vec![len], vec![len], vec![]].map(|dims| (data_type, dims)).into(),
        call: Box::new(move |stream, x, sum| stream.dot(len, (x[0], 1), (x[1], 1), sum)),
        ..product((data_type, Gemm::new(1, 1, len)))
    }
}

/// The order is added to the diagonal, which keeps the solution small. Each call solves a new copy.
fn trsm(executor: &Executor, (side, m, n): (Side, usize, usize)) -> se_platform::Result<Operation> {
    let trsm = Trsm::new(side, Triangle::Lower, m, n);
    let order = trsm.order();
    let entry = move |row: usize, column: usize| {
        number(0, row * order + column) + if row == column { order as f64 } else { 0.0 }
    };
    let a = executor.upload(&Vec::from_iter(
        (0..order * order).map(|at| entry(at / order, at % order) as f32),
    ))?;
    Ok(Operation {
        peer: ("trsm", json!({ "left": side == Side::Left })),
        operands: [vec![order, order], vec![m, n], vec![m, n]].map(|dims| (F32, dims)).into(),
        call: Box::new(move |stream, x, mut b| {
            stream.copy(x[1].bytes(), b.reborrow().bytes())?;
            stream.trsm(&trsm, &a, b)
        }),
        expected: Expected::Elements(Box::new(move |at| {
            let mut x = vec![0.0; order];
            for step in 0..order {
                let (i, known, b) = match side {
                    Side::Left => (
                        step,
                        (0..step).map(|j| entry(step, j) * x[j]).sum::<f64>(),
                        step * n + at % n,
                    ),
                    Side::Right => {
                        let i = order - 1 - step;
                        (i, (i + 1..order).map(|j| x[j] * entry(j, i)).sum(), at / n * n + i)
                    }
                };
                x[i] = (number(1, b) - known) / entry(i, i);
            }
            Complex64::from(x[if side == Side::Left { at / n } else { at % n }])
        })),
    })
}
