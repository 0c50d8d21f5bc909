//! Scalars from text.

use std::fmt::Display;
use std::num::ParseFloatError;
use std::str::FromStr;

use se_core::{Result, ensure, error};

use crate::{
    ArrayLiteral, Complex32, Complex64, ElementType, F8E4M3, F8E5M2, Pred, S4, U4, bf16, f16,
};

impl ArrayLiteral {
    /// Parses `TYPE=VALUE`, such as `s32=1024`, `f16=1.5`, `pred=true` or `c64=(1,-2)`.
    ///
    /// A float is rounded to the type. A value outside the type's range is an error.
    ///
    /// ```
    /// let count = se_transfer::ArrayLiteral::parse_scalar("s32=1024")?;
    /// assert_eq!(count.as_bytes(), 1024i32.to_ne_bytes());
    /// # Ok::<(), se_core::Error>(())
    /// ```
    pub fn parse_scalar(text: &str) -> Result<Self> {
        text.split_once('=')
            .ok_or_else(|| error!(InvalidArgument, "expected TYPE=VALUE, as in `s32=1024`"))
            .and_then(|(element, value)| parse(element.trim().parse()?, value.trim()))
            .map_err(|error| error.context(format_args!("scalar `{text:.80}`")))
    }
}

fn parse(element: ElementType, text: &str) -> Result<ArrayLiteral> {
    use {ArrayLiteral as L, ElementType as E};
    Ok(match element {
        E::Pred => L::scalar(Pred::from(match text {
            "true" | "1" => true,
            "false" | "0" => false,
            _ => return Err(error!(InvalidArgument, "expected `true` or `false`")),
        })),
        E::S4 => L::scalar(S4::new(integer(text, -8, 7)?)?),
        E::S8 => L::scalar(integer(text, i8::MIN, i8::MAX)?),
        E::S16 => L::scalar(integer(text, i16::MIN, i16::MAX)?),
        E::S32 => L::scalar(integer(text, i32::MIN, i32::MAX)?),
        E::S64 => L::scalar(integer(text, i64::MIN, i64::MAX)?),
        E::U4 => L::scalar(U4::new(integer(text, 0, 15)?)?),
        E::U8 => L::scalar(integer(text, 0, u8::MAX)?),
        E::U16 => L::scalar(integer(text, 0, u16::MAX)?),
        E::U32 => L::scalar(integer(text, 0, u32::MAX)?),
        E::U64 => L::scalar(integer(text, 0, u64::MAX)?),
        // The 8-bit conversions saturate, so overflow is found from the half-way point past the
        // largest value: 448 + 16, which rounds down, and 57344 + 4096, which rounds up.
        E::F8E4M3FN => {
            let value: f64 = float(text, 448.0, |x: f64| x.abs() > 464.0)?;
            ensure!(!value.is_infinite(), InvalidArgument, "{element} has no infinity");
            L::scalar(F8E4M3::from_f64(value))
        }
        E::F8E5M2 => L::scalar(match float(text, 57344.0, |x: f64| x.abs() >= 61440.0)? {
            f64::INFINITY => F8E5M2::from_bits(0x7c),
            f64::NEG_INFINITY => F8E5M2::from_bits(0xfc),
            value => F8E5M2::from_f64(value),
        }),
        E::F16 => L::scalar(float(text, f16::MAX.into(), f16::is_infinite)?),
        E::BF16 => L::scalar(float(text, bf16::MAX.into(), bf16::is_infinite)?),
        E::F32 => L::scalar(single(text)?),
        E::F64 => L::scalar(double(text)?),
        E::C64 => L::scalar(Complex32::new(single(parts(text)?.0)?, single(parts(text)?.1)?)),
        E::C128 => L::scalar(Complex64::new(double(parts(text)?.0)?, double(parts(text)?.1)?)),
    })
}

fn integer<T: FromStr + PartialOrd + Display>(text: &str, min: T, max: T) -> Result<T> {
    let value = text.parse().ok().filter(|value| (&min..=&max).contains(&value));
    value.ok_or_else(|| error!(InvalidArgument, "expected an integer from {min} to {max}"))
}

fn float<T>(text: &str, max: f64, overflows: fn(T) -> bool) -> Result<T>
where
    T: FromStr<Err = ParseFloatError> + Copy,
{
    let value = text.parse().map_err(|_| error!(InvalidArgument, "expected a number"))?;
    let is_word = !text.contains(|c: char| c.is_ascii_digit());
    ensure!(is_word || !overflows(value), InvalidArgument, "the largest finite value is {max:e}");
    Ok(value)
}

fn single(text: &str) -> Result<f32> {
    float(text, f32::MAX.into(), f32::is_infinite)
}

fn double(text: &str) -> Result<f64> {
    float(text, f64::MAX, f64::is_infinite)
}

fn parts(text: &str) -> Result<(&str, &str)> {
    let parts = text.strip_prefix('(').and_then(|text| text.strip_suffix(')')?.split_once(','));
    let (re, im) = parts.ok_or_else(|| error!(InvalidArgument, "expected `(REAL,IMAGINARY)`"))?;
    Ok((re.trim(), im.trim()))
}
