use fastrand::Rng;
use se_transfer::{ArrayLiteral, ArrayShape, ElementType, S4};

use crate::{assert_refused, random_literal, random_order, random_shape, shape};

/// Encodes at an odd address, checks that decoding gives `literal` back, and returns the bytes.
fn round_trip(literal: &ArrayLiteral, device: &ArrayShape) -> Vec<u8> {
    let mut buffer = vec![0xaa; device.device_size() + 1];
    let bytes = &mut buffer[1..];
    literal.encode(device, bytes, None).unwrap();
    let mut back = ArrayLiteral::zeros(literal.shape().clone()).unwrap();
    back.decode_from(device, bytes, None).unwrap();
    assert_eq!(&back, literal, "through {device}");
    assert!(literal.as_encoded(device).is_none_or(|same| same == bytes));
    bytes.to_vec()
}

#[test]
fn every_type_round_trips_at_every_short_length() {
    let mut rng = Rng::with_seed(8);
    for &element in ElementType::ALL {
        let source = random_literal(&mut rng, ArrayShape::new(element, &[2048]).unwrap());
        for len in 0..2048 {
            let shape = ArrayShape::new(element, &[len]).unwrap();
            let unaligned = &source.as_bytes()[1..][..shape.host_size()];
            let literal = ArrayLiteral::from_bytes(shape.clone(), unaligned).unwrap();
            assert!(round_trip(&literal, &shape) == unaligned);
        }
    }
}

#[test]
fn random_arrays_round_trip_through_any_device_format() {
    let mut rng = Rng::with_seed(9);
    for _ in 0..2000 {
        let mut host = random_shape(&mut rng, 500);
        let mut sizes = host.dims().to_vec();
        for (dim, size) in sizes.iter_mut().enumerate() {
            if rng.u8(..5) == 0 {
                (host, *size) = (host.with_dynamic(dim).unwrap(), rng.usize(..=*size));
            }
        }
        let mut device = host.clone().with_layout(&random_order(&mut rng, host.rank())).unwrap();
        if device.element().is_4_bit() && rng.bool() {
            device = device.with_packing().unwrap();
        }
        let mut literal = random_literal(&mut rng, host);
        literal.set_sizes(&sizes).unwrap();
        round_trip(&literal, &device);
    }
}

#[test]
fn packing_follows_the_device_layout_and_pads_with_zero() {
    let s4 = |dims: &[usize], values: &[i8]| {
        ArrayLiteral::from_vec(dims, values.iter().map(|&it| S4::new(it).unwrap()).collect())
            .unwrap()
    };
    assert_eq!(round_trip(&s4(&[4], &[1, -2, -3, 4]), &shape("s4[4]{0:E(4)}")), [0xe1, 0x4d]);
    assert_eq!(
        round_trip(&s4(&[2, 2], &[1, -2, -3, 4]), &shape("s4[2,2]{0,1:E(4)}")),
        [0xd1, 0x4e]
    );
    assert_eq!(round_trip(&s4(&[3], &[1, -2, -3]), &shape("s4[3]{0:E(4)}")), [0xe1, 0x0d]);
}

#[test]
fn a_dynamic_array_is_its_full_storage_then_every_size() {
    let device = shape("s32[<=3,2]");
    let mut literal = ArrayLiteral::new(device.clone(), vec![1, 2, 3, 4, 5, 6]).unwrap();
    literal.set_sizes(&[1, 2]).unwrap();
    let expected = [1i32, 2, 3, 4, 5, 6, 1, 2];
    assert_eq!(round_trip(&literal, &device), bytemuck::bytes_of(&expected));
}

#[test]
fn sizes_outside_their_bounds_are_refused() {
    let decode = |words: [i32; 4]| {
        ArrayLiteral::decode(&shape("s32[<=2,1]"), bytemuck::bytes_of(&words), None)
    };
    assert_refused(decode([7, 7, 3, 1]), "the sizes [3, 1] do not fit s32[<=2,1]");
    assert_refused(decode([7, 7, 2, 0]), "the sizes [2, 0] do not fit");
    assert_refused(decode([7, 7, -1, 1]), "holds the size -1");
}

#[test]
fn a_mismatch_shows_both_shapes_or_lengths() {
    let literal = ArrayLiteral::zeros(shape("f32[2]")).unwrap();
    let wrong_type = literal.encode(&shape("s32[2]"), &mut [0; 8], None);
    assert_refused(wrong_type, "the literal is f32[2], but the device buffer is s32[2]");
    assert_refused(literal.encode(literal.shape(), &mut [0; 9], None), "takes 8 bytes, but 9");
}
