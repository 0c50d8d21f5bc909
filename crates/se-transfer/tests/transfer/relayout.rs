use fastrand::Rng;
use se_core::{Executor, ExecutorOptions};
use se_transfer::{ArrayLiteral, ArrayShape};

use crate::{random_literal, random_order, random_shape, shape};

/// The bytes of `literal` in the layout of `to`, found one element at a time.
fn reference(literal: &ArrayLiteral, to: &ArrayShape) -> Vec<u8> {
    let (size, strides) = (to.element().size(), literal.shape().strides());
    let mut bytes = Vec::new();
    for mut position in 0..to.element_count() {
        let mut offset = 0;
        for &dim in to.minor_to_major() {
            offset += position % to.dims()[dim] * strides.as_ref()[dim];
            position /= to.dims()[dim];
        }
        bytes.extend_from_slice(&literal.as_bytes()[offset * size..][..size]);
    }
    bytes
}

fn check(literal: &ArrayLiteral, to: &ArrayShape, threads: Option<&Executor>) {
    let mut bytes = vec![0xaa; to.device_size() + 2];
    literal.encode(to, &mut bytes[1..=to.device_size()], threads).unwrap();
    let expected = [&[0xaa], &reference(literal, to)[..], &[0xaa]].concat();
    assert!(bytes == expected, "{:#} to {to:#}", literal.shape());
}

#[test]
fn random_permutations_match_indexing() {
    let mut rng = Rng::with_seed(3);
    for _ in 0..1500 {
        let from = random_shape(&mut rng, 20_000);
        let to = from.clone().with_layout(&random_order(&mut rng, from.rank())).unwrap();
        check(&random_literal(&mut rng, from), &to, None);
    }
}

#[test]
fn every_ragged_edge_is_transposed() {
    let mut rng = Rng::with_seed(4);
    for element in ["u8", "u16", "u32", "u64", "c128"] {
        for (short, long) in (1..35).flat_map(|short| [(short, 67), (short, 130)]) {
            for (rows, columns) in [(short, long), (long, short)] {
                let from = shape(&format!("{element}[{rows},{columns}]{{0,1}}"));
                check(&random_literal(&mut rng, from.clone()), &from.to_row_major(), None);
            }
        }
    }
}

#[test]
fn shared_runs_of_every_length_move_whole() {
    let mut rng = Rng::with_seed(5);
    for run in (1..40).chain([1500, 200_000]) {
        let side = if run < 40 { 13 } else { 2 };
        let from = shape(&format!("u8[{side},{side},{run}]{{2,0,1}}"));
        check(&random_literal(&mut rng, from.clone()), &from.to_row_major(), None);
    }
}

#[test]
fn arrays_of_many_tiles_are_right_on_several_threads() {
    let host = se_platform::by_name("host").unwrap();
    let executor = host.private_executor(0, &ExecutorOptions::new().threads(3)).unwrap();
    let mut rng = Rng::with_seed(6);
    for text in [
        "f64[701,613]{1,0}",
        "f32[1031,777]{0,1}",
        "u8[1100,2100]{0,1}",
        "f64[67,71,73]{0,1,2}",
        "f64[100003,3]{0,1}",
        "f32[3,200003]{0,1}",
        "f64[40001,3,3]{1,2,0}",
        "f32[450,430,3]{2,0,1}",
    ] {
        let from = shape(text);
        check(&random_literal(&mut rng, from.clone()), &from.to_row_major(), Some(&executor));
    }
}

#[test]
fn a_dynamic_array_is_cropped_to_its_sizes() {
    let mut rng = Rng::with_seed(7);
    for _ in 0..500 {
        let bounds = random_shape(&mut rng, 20_000);
        let sizes = Vec::from_iter(bounds.dims().iter().map(|&n| n.saturating_sub(rng.usize(..2))));
        let bounds = (0..bounds.rank()).try_fold(bounds, ArrayShape::with_dynamic).unwrap();
        let mut literal = random_literal(&mut rng, bounds);
        literal.set_sizes(&sizes).unwrap();
        let cropped = literal.to_row_major(None).unwrap();
        assert_eq!(cropped.shape().dims(), sizes);
        assert!(cropped.as_bytes() == reference(&literal, cropped.shape()), "{literal:?}");
    }
}
