//! The values of constants.

use std::str::FromStr;

use se_transfer::{ArrayShape, ElementType, bf16, f16};

use super::cursor::Cursor;
use crate::EXPORT;
use crate::fault::{Result, refuse, require};

/// The bytes of a row-major array, from text such as `{ {1, 2}, {3, 4} }`.
pub fn literal(text: &str, shape: &ArrayShape) -> Result<Vec<u8>> {
    let (mut cursor, mut bytes) = (Cursor(text), Vec::new());
    require!(
        !cursor.peek().starts_with("{...}"),
        "its values were left out of the text as `{{...}}`; export the program with {EXPORT}"
    );
    nested(&mut cursor, shape.dims(), shape.element(), &mut bytes)?;
    cursor.end().map(|()| bytes)
}

fn nested(
    cursor: &mut Cursor<'_>,
    dims: &[usize],
    element: ElementType,
    bytes: &mut Vec<u8>,
) -> Result<()> {
    let Some((&expected, inner)) = dims.split_first() else {
        return scalar(cursor, element, bytes);
    };
    cursor.expect("{")?;
    let found = cursor.list("}", |cursor| nested(cursor, inner, element, bytes))?.len();
    require!(found == expected, "a dimension of size {expected} is given {found} values");
    Ok(())
}

fn scalar(cursor: &mut Cursor<'_>, element: ElementType, bytes: &mut Vec<u8>) -> Result<()> {
    use ElementType as E;
    if let E::C64 | E::C128 = element {
        let part = if element == E::C64 { E::F32 } else { E::F64 };
        for token in ["(", ","] {
            cursor.expect(token).and_then(|()| scalar(cursor, part, bytes))?;
        }
        return cursor.expect(")");
    }
    let start = *cursor;
    let word = cursor.take(|byte| byte.is_ascii_alphanumeric() || b"+-.".contains(&byte));
    if word.ends_with("nan") && cursor.0.starts_with('(') {
        // Any NaN will do for one with a payload.
        cursor.balanced(true)?;
    }
    fn push<T: FromStr + se_core::bytemuck::Pod>(word: &str, bytes: &mut Vec<u8>) -> Option<()> {
        word.parse::<T>().ok().map(|value| bytes.extend(se_core::bytemuck::bytes_of(&value)))
    }
    let pushed = match element {
        E::Pred => ["false", "true", "0", "1"]
            .iter()
            .position(|&known| known == word)
            .map(|place| bytes.push(place as u8 % 2)),
        E::S8 => push::<i8>(word, bytes),
        E::S16 => push::<i16>(word, bytes),
        E::S32 => push::<i32>(word, bytes),
        E::S64 => push::<i64>(word, bytes),
        E::U8 => push::<u8>(word, bytes),
        E::U16 => push::<u16>(word, bytes),
        E::U32 => push::<u32>(word, bytes),
        E::U64 => push::<u64>(word, bytes),
        E::F16 => push::<f16>(word, bytes),
        E::BF16 => push::<bf16>(word, bytes),
        E::F32 => push::<f32>(word, bytes),
        E::F64 => push::<f64>(word, bytes),
        _ => refuse!(Unsupported, "the type {element} is not supported"),
    };
    pushed.ok_or_else(|| start.expected(&format!("a value of type {element}")))
}
