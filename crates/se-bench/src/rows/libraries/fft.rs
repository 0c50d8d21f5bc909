//! Fourier transforms.

use std::f64::consts::TAU;

use se_platform::Executor;
use se_platform::fft::FftKind::{self, *};
use se_platform::fft::FftSpec;
use se_platform::library::Complex64;
use se_platform::library::DataType::{self, F32, F64};
use serde_json::json;

use super::{Device, Expected, Operation, element, row};
use crate::measure::Case;

/// With the batch, and then the lengths.
type Transform = (FftKind, DataType, usize, &'static [usize]);

pub fn cases(device: Device) -> Vec<Case> {
    let variants: [(_, Transform); _] = [
        ("inverse", (RealInverse, F32, 64, &[4096])),
        ("complex", (Forward, F32, 64, &[4096])),
        ("f64", (RealForward, F64, 64, &[4096])),
        ("64", (Forward, F32, 1, &[64])),
        ("many-short", (RealForward, F32, 8192, &[16])),
        ("400", (RealForward, F32, 1000, &[400])),
        ("odd", (RealForward, F32, 64, &[3375])),
        ("prime", (Forward, F32, 32, &[4099])),
        ("1m", (Forward, F32, 1, &[1 << 20])),
        ("2d", (Inverse, F32, 1, &[512, 512])),
        ("2d-real-f64", (RealInverse, F64, 2, &[300, 200])),
        ("3d", (RealForward, F32, 1, &[64, 64, 64])),
    ];
    row::<Transform>((device, "fft", 1.5), transform, (RealForward, F32, 64, &[4096]), &variants)
}

fn transform(
    executor: &Executor,
    (kind, precision, batch, lengths): Transform,
) -> se_platform::Result<Operation> {
    let spec = FftSpec::new(kind, precision, lengths).batch(batch);
    let (plan, data_type) = (executor.fft_plan(&spec)?, spec.input_type());
    let (from, to) = (spec.input_shape().to_vec(), spec.output_shape().to_vec());
    Ok(Operation {
        peer: ("fft", json!({ "kind": format!("{kind:?}"), "lengths": lengths })),
        operands: vec![(data_type, from.clone()), (spec.output_type(), to.clone())],
        call: Box::new(move |stream, x, y| stream.fft(&plan, x[0], y)),
        expected: Expected::Elements(Box::new(move |at| {
            let (inputs, outputs) =
                (from[1..].iter().product::<usize>(), to[1..].iter().product::<usize>());
            let term = |index: usize| {
                let (mut turns, mut rest) = (0.0, [index, at]);
                for (axis, &len) in lengths.iter().enumerate().rev() {
                    let dims = [from[axis + 1], to[axis + 1]];
                    turns += (rest[0] % dims[0] * (rest[1] % dims[1]) % len) as f64 / len as f64;
                    rest = [rest[0] / dims[0], rest[1] / dims[1]];
                }
                let sign = if kind.is_inverse() { 1.0 } else { -1.0 };
                let term = element(data_type, 0, at / outputs * inputs + index)
                    * Complex64::cis(sign * TAU * turns);
                // Most frequencies of a half spectrum stand for their mirror images too.
                let mirrored =
                    !(2 * (index % from[lengths.len()])).is_multiple_of(lengths[lengths.len() - 1]);
                if kind == RealInverse {
                    (term.re * if mirrored { 2.0 } else { 1.0 }).into()
                } else {
                    term
                }
            };
            (0..inputs).map(term).sum::<Complex64>()
                / if kind.is_inverse() { outputs as f64 } else { 1.0 }
        })),
    })
}
