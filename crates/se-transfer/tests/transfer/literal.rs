use se_core::ErrorKind;
use se_transfer::{ArrayLiteral, Complex32, Literal, Shape};

use crate::{assert_refused, shape};

#[test]
fn a_vector_is_adopted_and_clones_are_copied_on_write() {
    let values = vec![1, 2, 3];
    let address = values.as_ptr();
    let original = ArrayLiteral::from_vec(&[3], values).unwrap();
    let mut clone = original.to_row_major(None).unwrap();
    assert_eq!(clone.as_slice().unwrap().as_ptr(), address);
    clone.as_mut_slice().unwrap()[0] = 9;
    assert_eq!(original.as_slice::<i32>().unwrap(), [1, 2, 3]);
    assert_eq!(clone.as_slice::<i32>().unwrap(), [9, 2, 3]);
}

#[test]
fn typed_access_ignores_layout_and_keeps_to_the_sizes() {
    let mut literal = ArrayLiteral::new(shape("s32[2,<=3]{0,1}"), vec![1, 4, 2, 5, 3, 6]).unwrap();
    literal.set_sizes(&[2, 2]).unwrap();
    assert_eq!(literal.to_vec::<i32>().unwrap(), [1, 2, 4, 5]);
    assert_eq!(literal.get::<i32>(&[1, 0]).unwrap(), 4);
    assert_refused(literal.get::<i32>(&[0, 2]), "[0, 2] is outside the sizes [2, 2]");
    assert_refused(literal.as_slice::<f32>(), "does not hold f32");
}

#[test]
fn a_wrong_element_count_is_refused() {
    let short = ArrayLiteral::from_slice(&[2, 2], &[0u16; 3]);
    assert_refused(short, "u16[2,2] has 4 elements (8 bytes), but 3");
}

#[test]
fn an_array_too_large_for_memory_is_an_error() {
    let error = ArrayLiteral::zeros(shape("f32[1000000000,1000000000]")).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::OutOfMemory);
}

#[test]
fn a_tuple_has_its_shapes_leaves_in_order() {
    let shape: Shape = "(f32[2], (), ((token[], u8[0]), s32[]))".parse().unwrap();
    let literal = Literal::zeros(&shape).unwrap();
    assert_eq!(literal.shape(), shape);
    let leaves = Vec::from_iter(literal.leaves().map(|leaf| leaf.shape().to_string()));
    assert_eq!(leaves, ["f32[2]", "token[]", "u8[0]", "s32[]"]);
}

#[test]
fn scalars_parse_to_their_bits() {
    let cases: [(&str, &[u8]); 13] = [
        ("pred=true", &[1]),
        ("s4=-8", &[0xf8]),
        ("s32=-1024", &(-1024i32).to_ne_bytes()),
        ("u64=18446744073709551615", &[0xff; 8]),
        ("f16=1.5", &0x3e00u16.to_ne_bytes()),
        ("bf16=-2", &0xc000u16.to_ne_bytes()),
        ("f32=0.1", &0.1f32.to_ne_bytes()),
        ("f64=-inf", &f64::NEG_INFINITY.to_ne_bytes()),
        ("f8e4m3fn=464", &[0x7e]),
        ("f8e4m3fn=nan", &[0x7f]),
        ("f8e5m2=61439", &[0x7b]),
        ("f8e5m2=-inf", &[0xfc]),
        ("c64=(1, -2)", bytemuck::bytes_of(&Complex32 { re: 1.0, im: -2.0 })),
    ];
    for (text, bytes) in cases {
        assert_eq!(ArrayLiteral::parse_scalar(text).unwrap().as_bytes(), bytes, "{text}");
    }
}

#[test]
fn scalars_outside_their_type_are_refused() {
    for (text, message) in [
        ("1024", "expected TYPE=VALUE"),
        ("int=1", "unknown element type `int`"),
        ("u8=256", "scalar `u8=256`: expected an integer from 0 to 255"),
        ("s4=8", "from -8 to 7"),
        ("s32=1.5", "expected an integer"),
        ("f32=", "expected a number"),
        ("f16=70000", "6.5504e4"),
        ("f64=1e999", "largest finite"),
        ("f8e4m3fn=465", "4.48e2"),
        ("f8e4m3fn=inf", "no infinity"),
        ("f8e5m2=61440", "largest finite"),
        ("pred=yes", "`true` or `false`"),
    ] {
        assert_refused(ArrayLiteral::parse_scalar(text), message);
    }
}

#[cfg(feature = "ndarray")]
#[test]
fn any_ndarray_view_round_trips() {
    use ndarray::s;

    let cube = ndarray::Array::from_iter(0..24).into_shape_with_order((2, 3, 4)).unwrap();
    for view in [
        cube.view(),
        cube.view().permuted_axes([2, 0, 1]),
        cube.slice(s![.., ..;-1, ..]),
        cube.slice(s![.., 1.., ..;2]),
        cube.slice(s![.., ..0, ..]),
    ] {
        let literal = ArrayLiteral::from_ndarray(&view).unwrap();
        assert_eq!(literal.to_vec::<i32>().unwrap(), Vec::from_iter(view.iter().copied()));
        assert_eq!(literal.as_ndarray::<i32>().unwrap(), view.into_dyn());
    }
}
