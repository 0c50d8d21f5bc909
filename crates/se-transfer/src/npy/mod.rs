//! NumPy's `.npy` files, in any order, byte order and version.
//!
//! A type that NumPy lacks (`bf16`, the 8-bit floats, the 4-bit integers) is written as the unsigned
//! integer of its size. Where it is the `expected` type, that form and NumPy's void form read as it.
//!
//! ```
//! use se_transfer::{ArrayLiteral, ElementType, bf16, npy};
//!
//! let weights = ArrayLiteral::from_slice(&[2], &[bf16::ONE, bf16::PI])?;
//! let mut file = Vec::new();
//! npy::write(&mut file, &weights)?;
//! assert_eq!(npy::read(&file[..], Some(ElementType::BF16))?, weights);
//! assert_eq!(npy::read(&file[..], None)?.shape().element(), ElementType::U16);
//! # Ok::<(), se_core::Error>(())
//! ```

mod header;

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;

use header::Header;
use se_core::{Error, Result, ensure};

use crate::{ArrayLiteral, ArrayShape, ElementType};

/// Reads the file at `path` as a row-major array. A type other than `expected` is an error.
pub fn load(path: impl AsRef<Path>, expected: Option<ElementType>) -> Result<ArrayLiteral> {
    let path = path.as_ref();
    load_file(path, expected).map_err(|error| error.context(path.display()))
}

fn load_file(path: &Path, expected: Option<ElementType>) -> Result<ArrayLiteral> {
    let mut file = File::open(path).map_err(|error| Error::io("cannot open the file", error))?;
    let metadata = file.metadata().map_err(read_error)?;
    if !metadata.is_file() {
        return read(file, expected);
    }
    let Header { shape, swapped, size } = Header::read(&mut file, expected)?;
    check_length(&shape, metadata.len().saturating_sub(size as u64))?;
    let mut array = ArrayLiteral::zeros(shape)?;
    file.read_exact(array.as_bytes_mut()?).map_err(read_error)?;
    to_native(array, swapped)
}

/// Reads one array as [`load`] does, and leaves `reader` just after it.
///
/// Memory grows with the data that arrives, not with what the header claims. That costs a copy
/// which [`load`] avoids.
pub fn read(mut reader: impl Read, expected: Option<ElementType>) -> Result<ArrayLiteral> {
    let Header { shape, swapped, .. } = Header::read(&mut reader, expected)?;
    let bytes = read_up_to(&mut reader, shape.host_size())?;
    check_length(&shape, bytes.len() as u64)?;
    let array = ArrayLiteral::from_bytes(shape, &bytes)?;
    drop(bytes);
    to_native(array, swapped)
}

/// Writes the elements in use, in Fortran order if they are column-major and in C order otherwise.
pub fn write(mut writer: impl Write, array: &ArrayLiteral) -> Result<()> {
    let shape = array.shape();
    let column_major = shape.is_static() && shape.minor_to_major().is_sorted();
    let array = if column_major { array.clone() } else { array.to_row_major(None)? };
    Header::write(&mut writer, array.shape())
        .and_then(|()| writer.write_all(array.as_bytes()))
        .and_then(|()| writer.flush())
        .map_err(|error| Error::io("cannot write the array", error))
}

fn check_length(shape: &ArrayShape, found: u64) -> Result<()> {
    let size = shape.host_size();
    ensure!(
        found >= size as u64,
        InvalidArgument,
        "the file is truncated: its header describes {}, which takes {size} bytes, but {found} follow",
        shape.to_row_major()
    );
    Ok(())
}

fn to_native(mut array: ArrayLiteral, swapped: bool) -> Result<ArrayLiteral> {
    let element = array.shape().element();
    let parts = if matches!(element, ElementType::C64 | ElementType::C128) { 2 } else { 1 };
    let bytes = array.as_bytes_mut()?;
    match element.size() / parts {
        1 if element.is_4_bit() => map_in_place(bytes, |byte| element.widen_nibble(byte)),
        2 if swapped => map_in_place(bytes, u16::swap_bytes),
        4 if swapped => map_in_place(bytes, u32::swap_bytes),
        8 if swapped => map_in_place(bytes, u64::swap_bytes),
        _ => {}
    }
    array.to_row_major(None)
}

fn map_in_place<T: bytemuck::Pod>(bytes: &mut [u8], map: impl Fn(T) -> T) {
    for word in bytemuck::cast_slice_mut(bytes) {
        *word = map(*word);
    }
}

fn read_up_to(reader: &mut impl Read, len: usize) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    reader.take(len as u64).read_to_end(&mut bytes).map_err(read_error)?;
    Ok(bytes)
}

fn read_error(error: io::Error) -> Error {
    Error::io("cannot read the file", error)
}
