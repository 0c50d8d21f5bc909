//! What a `.npy` file says about its array.

use std::io::{Read, Write};

use npyz::{DType, Endianness, Order, TypeChar, TypeStr, WriteOptions, WriterBuilder};
use py_literal::Value;
use se_core::{Error, Result, ensure, error};

use super::read_up_to;
use crate::{ArrayShape, ElementType};

/// NumPy's own limit. The header of an array of rank 64 is under 2,000 bytes.
const MAX_HEADER_BYTES: usize = 10_000;

pub(super) struct Header {
    pub shape: ArrayShape,
    /// Whether the data's byte order is not the machine's.
    pub swapped: bool,
    /// The bytes before the data.
    pub size: usize,
}

impl Header {
    /// Reads no further than the header's end.
    ///
    /// `npyz::NpyHeader` allocates whatever length a file claims and overflows on huge dimensions,
    /// so this calls the parsers beneath it.
    pub fn read(reader: &mut impl Read, expected: Option<ElementType>) -> Result<Self> {
        let (text, size) = read_text(reader)?;
        // An array of numbers has one dictionary and one tuple. The parser recurses on brackets.
        ensure!(
            text.matches(['{', '(', '[']).count() <= 2,
            Unsupported,
            "the file holds a structured array, not an array of numbers"
        );
        let malformed = || error!(InvalidArgument, "the header is malformed: {:.200}", text.trim());
        let Ok(Value::Dict(fields)) = text.trim().parse() else { return Err(malformed()) };
        let field = |name: &str| {
            let found =
                fields.iter().find(|(key, _)| key.as_string().is_some_and(|key| key == name));
            found.map(|(_, value)| value)
        };
        let (Some(Value::String(dtype)), Some(&Value::Boolean(fortran)), Some(Value::Tuple(dims))) =
            (field("descr"), field("fortran_order"), field("shape"))
        else {
            return Err(malformed());
        };
        let dims = dims.iter().map(|dim| {
            let size = dim.as_integer().and_then(|size| size.try_into().ok());
            size.ok_or_else(|| error!(InvalidArgument, "the header gives `{dim}` as a dimension"))
        });
        let dims = dims.collect::<Result<Vec<usize>>>()?;

        let dtype: TypeStr = dtype.parse().map_err(|_| unsupported(dtype))?;
        let mut shape = ArrayShape::new(element_type(&dtype, expected)?, &dims)?;
        if fortran {
            shape = shape.with_layout(&Vec::from_iter(0..dims.len()))?;
        }
        let swapped =
            ![Endianness::of_machine(), Endianness::Irrelevant].contains(&dtype.endianness());
        Ok(Self { shape, swapped, size })
    }

    /// `shape` is row-major or column-major.
    pub fn write(writer: &mut impl Write, shape: &ArrayShape) -> std::io::Result<()> {
        let (size, kind) = (shape.element().size(), numpy_kind(shape.element()));
        let order = if size == 1 { Endianness::Irrelevant } else { Endianness::of_machine() };
        let dtype = format!("{order}{}{size}", kind.unwrap_or(TypeChar::Uint));
        WriteOptions::new_header_only()
            .dtype(DType::Plain(dtype.parse().map_err(std::io::Error::other)?))
            .order(if shape.is_row_major() { Order::C } else { Order::Fortran })
            .shape(&Vec::from_iter(shape.dims().iter().map(|&dim| dim as u64)))
            .writer(writer)
            .write_header_only()
            .map(drop)
    }
}

/// The header's dictionary, and the bytes read.
fn read_text(reader: &mut impl Read) -> Result<(String, usize)> {
    let start = read_up_to(reader, 8)?;
    let length_size = match start[..] {
        [0x93, b'N', b'U', b'M', b'P', b'Y', major, minor] => match (major, minor) {
            (1, 0) => 2,
            (2 | 3, 0) => 4,
            _ => {
                return Err(error!(
                    Unsupported,
                    ".npy version {major}.{minor} is not 1.0, 2.0 or 3.0"
                ));
            }
        },
        [] => return Err(error!(InvalidArgument, "the file is empty")),
        [b'P', b'K', 3, 4, ..] => {
            return Err(error!(
                InvalidArgument,
                "this is a zip archive such as .npz, not a .npy file"
            ));
        }
        [0x93, ..] if start.len() < 8 => return Err(truncated()),
        _ => {
            return Err(error!(
                InvalidArgument,
                "not a .npy file: it does not start with \\x93NUMPY"
            ));
        }
    };
    let mut read = |len| {
        read_up_to(reader, len)
            .and_then(|it| if it.len() == len { Ok(it) } else { Err(truncated()) })
    };
    let len = read(length_size)?.iter().rfold(0, |len, &byte| len << 8 | usize::from(byte));
    ensure!(
        len <= MAX_HEADER_BYTES,
        InvalidArgument,
        "the header claims to be {len} bytes long, and the limit is {MAX_HEADER_BYTES}"
    );
    Ok((String::from_utf8_lossy(&read(len)?).into(), start.len() + length_size + len))
}

fn truncated() -> Error {
    error!(InvalidArgument, "the file is truncated inside its header")
}

fn unsupported(dtype: &str) -> Error {
    error!(Unsupported, "the NumPy type `{dtype:.32}` is not a supported element type")
}

/// NumPy's letter for the type, if it has the type.
fn numpy_kind(element: ElementType) -> Option<TypeChar> {
    use ElementType::*;
    match element {
        Pred => Some(TypeChar::Bool),
        S8 | S16 | S32 | S64 => Some(TypeChar::Int),
        U8 | U16 | U32 | U64 => Some(TypeChar::Uint),
        F16 | F32 | F64 => Some(TypeChar::Float),
        C64 | C128 => Some(TypeChar::Complex),
        S4 | U4 | F8E4M3FN | F8E5M2 | BF16 => None,
    }
}

fn element_type(dtype: &TypeStr, expected: Option<ElementType>) -> Result<ElementType> {
    let kind = dtype.type_char();
    let same_size = |element: ElementType| dtype.num_bytes() == Some(element.size());
    if let Some(expected) = expected
        && numpy_kind(expected).is_none()
        && matches!(kind, TypeChar::Uint | TypeChar::RawData)
        && same_size(expected)
    {
        return Ok(expected);
    }
    let found = ElementType::ALL.iter().find(|&&it| numpy_kind(it) == Some(kind) && same_size(it));
    match (found, expected, kind) {
        (Some(&found), ..) if expected.is_none_or(|expected| expected == found) => Ok(found),
        (Some(found), Some(expected), _) => {
            Err(error!(InvalidArgument, "the file holds {found}, but {expected} was expected"))
        }
        (.., TypeChar::Object) => {
            Err(error!(Unsupported, "the file holds pickled Python objects, not numbers"))
        }
        (_, Some(expected), _) => {
            Err(error!(InvalidArgument, "the file holds `{dtype}`, but {expected} was expected"))
        }
        (.., TypeChar::RawData) => Err(error!(
            Unsupported,
            "the void type `{dtype}` does not say what the elements are; \
             save a view of them as unsigned integers"
        )),
        _ => Err(unsupported(&dtype.to_string())),
    }
}
