//! Tests of the public API, in one binary.

mod device_format;
#[cfg(feature = "dlpack")]
mod dlpack;
mod literal;
mod npy;
mod relayout;
mod shape;

use std::fmt::Debug;

use fastrand::Rng;
use se_core::Result;
use se_transfer::{ArrayLiteral, ArrayShape, ElementType};

fn shape(text: &str) -> ArrayShape {
    text.parse().unwrap()
}

#[track_caller]
fn assert_refused<T: Debug>(result: Result<T>, expected: &str) {
    let message = result.unwrap_err().to_string();
    assert!(message.contains(expected), "`{message}` lacks `{expected}`");
}

fn random_order(rng: &mut Rng, rank: usize) -> Vec<usize> {
    let mut order = Vec::from_iter(0..rank);
    rng.shuffle(&mut order);
    order
}

/// A static shape of any type and layout, with at most `budget` elements.
fn random_shape(rng: &mut Rng, mut budget: usize) -> ArrayShape {
    let mut dims = Vec::new();
    for _ in 0..rng.usize(..7) {
        let limit = rng.choice([3, 5, 20, 70, 600]).unwrap().min(budget);
        dims.push(if rng.u8(..60) == 0 { 0 } else { rng.usize(1..=limit) });
        budget /= dims[dims.len() - 1].max(1);
    }
    let element = *rng.choice(ElementType::ALL).unwrap();
    ArrayShape::new(element, &dims).unwrap().with_layout(&random_order(rng, dims.len())).unwrap()
}

/// Random bits, with 4-bit elements in their range.
fn random_literal(rng: &mut Rng, shape: ArrayShape) -> ArrayLiteral {
    let element = shape.element();
    let mut literal = ArrayLiteral::zeros(shape).unwrap();
    let bytes = literal.as_bytes_mut().unwrap();
    match element {
        ElementType::S4 => bytes.fill_with(|| rng.i8(-8..8) as u8),
        ElementType::U4 => bytes.fill_with(|| rng.u8(..16)),
        _ => rng.fill(bytes),
    }
    literal
}
