use fastrand::Rng;
use se_core::ErrorKind;
use se_transfer::{ArrayShape, ElementType, Shape};

use crate::{assert_refused, random_shape, shape};

fn random_tree(rng: &mut Rng, depth: usize) -> Shape {
    match rng.u8(..8) {
        0 => Shape::Token,
        1..3 if depth > 0 => {
            Shape::tuple((0..rng.usize(..4)).map(|_| random_tree(rng, depth - 1))).unwrap()
        }
        _ => {
            let mut array = random_shape(rng, 1 << 30);
            for dim in (0..array.rank()).filter(|_| rng.u8(..4) == 0) {
                array = array.with_dynamic(dim).unwrap();
            }
            if array.element().is_4_bit() && rng.bool() {
                array = array.with_packing().unwrap();
            }
            array.into()
        }
    }
}

#[test]
fn shapes_print_as_xla_does() {
    for text in
        ["s32[<=8,3]", "s4[2,2]{1,0:E(4)}", "u4[]{:E(4)}", "(f32[], (pred[4], token[]), ())"]
    {
        assert_eq!(text.parse::<Shape>().unwrap().to_string(), text);
    }
    assert_eq!(format!("{0} {0:#}", shape("f32[2,3]{1,0}")), "f32[2,3] f32[2,3]{1,0}");
}

#[test]
fn blanks_and_comments_are_skipped() {
    let spaced = " ( f32[ 2 , <= 3 ] {0, 1} , /*index=1*/token[] ) ".parse::<Shape>().unwrap();
    assert_eq!(spaced.to_string(), "(f32[2,<=3]{0,1}, token[])");
}

#[test]
fn a_prefix_stops_before_a_computations_body() {
    let parsed = Shape::parse_prefix("f32[2] {\n  x = ").unwrap();
    assert_eq!(parsed, (shape("f32[2]").into(), " {\n  x = "));
}

#[test]
fn random_shapes_survive_printing_and_parsing() {
    let mut rng = Rng::with_seed(1);
    for _ in 0..2000 {
        let shape = random_tree(&mut rng, 3);
        assert_eq!(shape.to_string().parse::<Shape>().unwrap(), shape);
        assert_eq!(format!("{shape:#}").parse::<Shape>().unwrap(), shape);
    }
}

#[test]
fn damaged_text_gives_a_shape_or_a_position() {
    let mut rng = Rng::with_seed(2);
    let alphabet = Vec::from_iter("()[]{},:<=?/*E T09é-".chars());
    for _ in 0..5000 {
        let mut text = Vec::from_iter(format!("{:#}", random_tree(&mut rng, 2)).chars());
        let at = rng.usize(..text.len());
        text.splice(at..at + rng.usize(..2), rng.choice(&alphabet).copied().filter(|_| rng.bool()));
        match String::from_iter(text).parse::<Shape>() {
            Ok(shape) => assert_eq!(shape.to_string().parse::<Shape>().unwrap(), shape),
            error => assert_refused(error, ", column "),
        }
    }
}

#[test]
fn malformed_text_gets_its_position_and_what_was_expected() {
    for (text, message) in [
        ("", "column 1: expected an element type or `(`, found the end"),
        ("f32", "column 4: expected `[`"),
        ("f32[3;4]", "column 6: expected `,` or `]`, found `;`"),
        ("f32[3,]", "column 7: expected a dimension's size"),
        ("f32[-1]", "column 5: expected a dimension's size"),
        ("(f32[], f33[])", "column 9: unknown element type `f33`"),
        ("f32[2]x", "column 7: expected the end"),
        ("f32[2,3]{0,0}", "column 9: the layout [0, 0] does not list each"),
        ("f32[2]{0:", "column 10: expected `E(4)` or `}`"),
        ("token[1]", "column 7: expected `]`"),
    ] {
        assert_refused(text.parse::<Shape>(), message);
    }
    assert_refused("(f32[])".parse::<ArrayShape>(), "(f32[]) is not an array");
}

#[test]
fn unsupported_features_are_refused_by_name() {
    for (text, name) in [
        ("f32[8,128]{1,0:T(8,128)}", "tiling"),
        ("s4[8]{0:E(4)S(1)}", "memory space"),
        ("f32[8]{0:E(4)}", "only s4 and u4"),
        ("pred[8]{0:E(1)}", "element size of 1"),
        ("f32[?]", "unbounded"),
    ] {
        assert_eq!(text.parse::<Shape>().unwrap_err().kind(), ErrorKind::Unsupported);
        assert_refused(text.parse::<Shape>(), name);
    }
}

#[test]
fn sizes_that_overflow_are_refused() {
    for text in [
        "u8[99999999999999999999]",
        "f32[4294967296,4294967296]",
        "f32[0,4294967296,4294967296]",
        "(u8[5000000000000000000], u8[5000000000000000000])",
    ] {
        assert_refused(text.parse::<Shape>(), "overflows");
    }
    assert_refused("u8[<=2147483648]".parse::<Shape>(), "2147483647");
}

#[test]
fn rank_and_nesting_stop_at_64() {
    let ranked = |rank| format!("f32[{}]", vec!["<=1"; rank].join(",")).parse::<Shape>();
    assert!(ranked(64).unwrap().as_array().unwrap().is_dynamic(63));
    assert_refused(ranked(65), "rank is over 64");
    assert_refused(ArrayShape::new(ElementType::F32, &[1; 65]), "rank is 65");

    let nested = |depth| ("(".repeat(depth) + &")".repeat(depth)).parse::<Shape>();
    assert_refused(Shape::tuple([nested(64).unwrap()]), "nest 65 deep");
    assert_refused(nested(1_000_000), "column 65: tuples nest over 64");
}

#[test]
fn a_tuple_is_a_table_of_addresses_and_a_token_has_no_bytes() {
    let tuple: Shape = "(f32[3], (token[], s4[3]{0:E(4)}), ())".parse().unwrap();
    assert_eq!((tuple.device_size(), tuple.total_device_size()), (24, 24 + 12 + 16 + 2));
    assert_eq!(Vec::from_iter(tuple.leaves().map(Shape::device_size)), [12, 0, 2]);
}

#[test]
fn only_layout_is_ignored_by_compatibility() {
    let compatible =
        |a: &str| a.parse::<Shape>().unwrap().is_compatible(&"(s4[2,3], token[])".parse().unwrap());
    assert!(compatible("(s4[2,3]{0,1:E(4)}, token[])"));
    for other in ["(u4[2,3], token[])", "(s4[<=2,3], token[])", "(s4[2,3], ())", "(s4[2,3])"] {
        assert!(!compatible(other), "{other}");
    }
}
