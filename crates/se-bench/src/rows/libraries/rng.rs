//! Random numbers.

use se_platform::library::DataType::{self, F32, F64};
use se_platform::rng::Philox;
use serde_json::json;

use super::{Device, Expected, Operation, row};
use crate::measure::Case;

pub fn cases(device: Device) -> Vec<Case> {
    let variants = [
        ("100", (F32, false, 100)),
        ("64k", (F32, false, 1 << 16)),
        ("f64", (F64, false, 1 << 22)),
        ("normal", (F32, true, 1 << 22)),
        ("normal-100", (F32, true, 100)),
        ("normal-f64", (F64, true, 1 << 22)),
    ];
    row((device, "rng", 6.0), |_, case| Ok(random(case)), (F32, false, 1 << 24), &variants)
}

fn random((data_type, normal, len): (DataType, bool, usize)) -> Operation {
    Operation {
        peer: ("random", json!({ "normal": normal })),
        operands: vec![(data_type, vec![len])],
        call: Box::new(move |stream, _, y| match normal {
            true => stream.random_normal(Philox::new(1), y),
            false => stream.random_uniform(Philox::new(1), y),
        }),
        expected: Expected::Moments(if normal { [0.0, 1.0] } else { [0.5, 12f64.sqrt().recip()] }),
    }
}
