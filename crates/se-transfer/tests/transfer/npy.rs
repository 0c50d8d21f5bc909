use fastrand::Rng;
use se_core::{ErrorKind, Result};
use se_transfer::{ArrayLiteral, Complex32, ElementType, bf16, npy};

use crate::{assert_refused, random_literal, random_shape};

fn file(version: u8, dtype: &str, fortran: &str, dims: &str, data: &[u8]) -> Vec<u8> {
    let header = format!("{{'descr': {dtype}, 'fortran_order': {fortran}, 'shape': {dims}, }}  \n");
    let length = &(header.len() as u32).to_le_bytes()[..if version == 1 { 2 } else { 4 }];
    [b"\x93NUMPY", &[version, 0][..], length, header.as_bytes(), data].concat()
}

/// Reads `bytes` from a file and from a stream, which must agree.
fn load(bytes: &[u8], expected: Option<ElementType>) -> Result<ArrayLiteral> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    let loaded = npy::load(&file, expected);
    let read = npy::read(bytes, expected).map_err(|error| error.context(file.path().display()));
    assert_eq!(format!("{loaded:?}"), format!("{read:?}"));
    loaded
}

#[test]
fn random_arrays_round_trip() {
    let mut rng = Rng::with_seed(10);
    for _ in 0..300 {
        let shape = random_shape(&mut rng, 500);
        let literal = random_literal(&mut rng, shape);
        let mut bytes = Vec::new();
        npy::write(&mut bytes, &literal).unwrap();
        let back = load(&bytes, Some(literal.shape().element())).unwrap();
        assert_eq!(back, literal.to_row_major(None).unwrap());
    }
}

#[test]
fn fortran_order_and_big_endian_read_as_row_major_in_every_version() {
    for version in 1..=3 {
        let data = [0, 1, 0, 4, 0, 2, 0, 5, 0, 3, 0, 6];
        let array = load(&file(version, "'>i2'", "True", "(2, 3)", &data), None).unwrap();
        assert_eq!(array, ArrayLiteral::from_slice(&[2, 3], &[1i16, 2, 3, 4, 5, 6]).unwrap());
    }
}

#[test]
fn the_parts_of_a_complex_number_are_swapped_separately() {
    let data = [1f32.to_be_bytes(), 2f32.to_be_bytes()].concat();
    let array = load(&file(1, "'>c8'", "False", "()", &data), None).unwrap();
    assert_eq!(array, ArrayLiteral::scalar(Complex32::new(1.0, 2.0)));
}

#[test]
fn void_reads_only_as_an_expected_type_that_numpy_lacks() {
    let void = file(1, "'|V2'", "False", "()", &bf16::PI.to_ne_bytes());
    assert_eq!(load(&void, Some(ElementType::BF16)).unwrap(), ArrayLiteral::scalar(bf16::PI));
    assert_refused(load(&void, None), "void type `|V2`");
    assert_refused(load(&void, Some(ElementType::F16)), "holds `|V2`, but f16 was expected");
    let nibble = file(1, "'|V1'", "False", "()", &[0x0e]);
    assert_eq!(load(&nibble, Some(ElementType::S4)).unwrap().as_bytes(), [0xfe]);
}

#[test]
fn a_file_cut_anywhere_is_reported_as_truncated() {
    let whole = file(2, "'<f4'", "False", "(2,)", &[0; 8]);
    for len in 1..whole.len() {
        assert_refused(load(&whole[..len], None), "truncated");
    }
}

#[test]
fn bad_files_name_their_cause() {
    let with = |dtype: &str, dims: &str| file(1, dtype, "False", dims, &[0; 8]);
    for (bytes, message) in [
        (vec![], "is empty"),
        (b"1,2,3\n".to_vec(), "not a .npy file"),
        (b"PK\x03\x04....".to_vec(), ".npz"),
        (b"\x93NUMPY\x04\x00".to_vec(), "version 4.0"),
        (b"\x93NUMPY\x02\x00\xff\xff\xff\xff".to_vec(), "4294967295 bytes long"),
        (with("'<f4'", "(1000000000000000,)"), "takes 4000000000000000 bytes, but 8 follow"),
        (with("'<f4'", "(4294967296, 4294967296)"), "overflows"),
        (with("'<f4'", "(-1,)"), "`-1` as a dimension"),
        (with("'<f4'", "2"), "malformed"),
        (with("'<f4'", &"(".repeat(5000)), "not an array of numbers"),
        (with("'<U2'", "()"), "`<U2` is not a supported"),
        (with("'|O'", "()"), "pickled"),
        (with("[('x', '<f4')]", "()"), "structured"),
    ] {
        assert_refused(load(&bytes, None), message);
    }
    assert_refused(load(&with("'<f8'", "()"), Some(ElementType::F32)), "holds f64, but f32");
    assert_refused(load(&with("'|O'", "()"), Some(ElementType::F32)), "pickled");
}

#[test]
fn a_missing_file_or_a_directory_is_named() {
    let directory = tempfile::tempdir().unwrap();
    let missing = npy::load(directory.path().join("absent.npy"), None);
    assert_eq!(missing.as_ref().unwrap_err().kind(), ErrorKind::NotFound);
    assert_refused(missing, "absent.npy: cannot open");
    assert_refused(npy::load(&directory, None), "directory");
}

#[test]
fn a_loaded_array_is_aligned_as_host_buffers_are() {
    for len in [1, 3, 100, 1 << 20] {
        let bytes = file(1, "'|u1'", "False", &format!("({len},)"), &vec![7; len]);
        assert_eq!(load(&bytes, None).unwrap().as_bytes().as_ptr().addr() % 64, 0);
    }
}
