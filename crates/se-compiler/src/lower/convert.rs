//! Conversions. Those of 16-bit floats are integer arithmetic, so no emitter knows these types.

use se_transfer::ElementType;

use super::Site;
use super::elementwise::zip;
use super::value::{Array, Parts, storage};
use crate::builder::Flat;
use crate::fault::{Result, require};
use crate::graph::Op;
use crate::layout::Layout;
use crate::scalar::{Class, Prim, Type};

/// How much more an `f32` adds to its exponent than an `f16` does, in its place.
const REBIAS: i64 = (127 - 15) << 23;

/// The values of an array's parts, in a type that has arithmetic.
pub fn to_numbers<'g>(parts: &[Flat<'g>], element: ElementType) -> Parts<'g> {
    let number = |&part: &Flat<'g>| match element {
        ElementType::BF16 => (part.widened() << 16).bitcast(Class::Float),
        ElementType::F16 => from_f16(part.widened()),
        ElementType::Pred => part,
        _ => part.widened(),
    };
    parts.iter().map(number).collect()
}

/// The parts of an array of `element`s that are nearest to some real or complex numbers.
pub fn from_numbers<'g>(numbers: &[Flat<'g>], element: ElementType) -> Result<Parts<'g>> {
    let (ty, parts) = storage(element)?;
    let part = |index: usize| match (numbers.get(index), element) {
        (None, _) => numbers[0].builder.splat(ty, numbers[0].len, 0),
        (Some(x), ElementType::F16) => to_f16(x.cast(Type::F32)).cast(Type::U16),
        (Some(x), ElementType::BF16) => {
            let x = x.cast(Type::F32);
            let bits = x.bitcast(Class::Unsigned);
            (round_off(bits, 16).unless(x.ne(x), bits | 1 << 22) >> 16).cast(Type::U16)
        }
        (Some(x), _) => x.cast(ty),
    };
    Ok((0..parts).map(part).collect())
}

/// Adds what makes dropping the low `count` bits round to nearest, and to even on a tie.
fn round_off(bits: Flat<'_>, count: i64) -> Flat<'_> {
    bits + ((1 << (count - 1)) - 1) + (bits >> count & 1)
}

fn from_f16(bits: Flat<'_>) -> Flat<'_> {
    let size = (bits & 0x7fff).bitcast(Class::Signed);
    let denormal = (size.cast(Type::F32) * 2f64.powi(-24)).bitcast(Class::Signed);
    let wide = ((size << 13) + REBIAS).unless(size.ge(0x7c00), (size << 13) + 2 * REBIAS);
    let wide = wide.unless(size.lt(0x400), denormal).bitcast(Class::Unsigned);
    (wide | (bits & 0x8000) << 16).bitcast(Class::Float)
}

fn to_f16(x: Flat<'_>) -> Flat<'_> {
    let (size, sign) = (x.abs(), x.bitcast(Class::Signed) >> 16 & 0x8000);
    let normal = round_off(size.bitcast(Class::Signed) - REBIAS, 13) >> 13;
    let denormal = (size * 2f64.powi(24)).unary(Prim::RoundEven).cast(Type::S32);
    let finite = normal.unless(size.lt(2f64.powi(-14)), denormal);
    finite.unless(size.ge(65536.0), 0x7c00).unless(x.ne(x), 0x7e00) | sign
}

/// Rounds to fewer bits. What is too large for them becomes infinite, and too small, zero.
pub fn reduce_precision(x: Flat<'_>, exponent: usize, mantissa: usize) -> Result<Flat<'_>> {
    require!(exponent > 0, "`exponent_bits` is 0");
    let (own_exponent, own_mantissa) = if x.ty.bytes == 4 { (8, 23) } else { (11, 52) };
    let mut y = x;
    if mantissa < own_mantissa {
        let dropped = (own_mantissa - mantissa) as i64;
        y = (round_off(x.bitcast(Class::Unsigned), dropped) & -1 << dropped).bitcast(Class::Float);
    }
    if exponent < own_exponent {
        let (bias, size) = ((1 << (exponent - 1)) - 1, y.abs());
        let size = size.unless(size.ge(2f64.powi(bias + 1)), f64::INFINITY);
        y = size.unless(size.lt(2f64.powi(1 - bias)), 0).with_sign(x);
    }
    Ok(y.unless(x.ne(x), x))
}

impl Array<'_> {
    /// The nearest values of another type.
    pub(super) fn convert(&self, to: ElementType) -> Result<Self> {
        if self.element == to {
            return Ok(self.clone());
        }
        zip(&[self], |parts| Ok((to, from_numbers(&to_numbers(&parts[0], self.element), to)?)))
    }
}

impl<'g> Site<'_, 'g> {
    pub(super) fn convert(&self) -> Result<Array<'g>> {
        let [x] = self.arrays()?;
        x.convert(self.shape()?.element())
    }

    /// Between sizes, the narrow type has a last dimension that holds the pieces, the lowest first.
    pub(super) fn bitcast_convert(&self) -> Result<Array<'g>> {
        let ([x], element) = (self.arrays()?, self.shape()?.element());
        let (from, (to, parts)) = (x.parts[0].ty, storage(element)?);
        se_core::ensure!(
            parts == 1 && x.parts.len() == 1 && from != Type::PRED && to != Type::PRED,
            Unsupported,
            "`bitcast-convert` from {} to {element} is not supported",
            x.element
        );
        let (source, mut dims) = (x.flat()[0], x.dims());
        let bits = source.bitcast(Class::Unsigned);
        let pieces = usize::from(from.bytes.max(to.bytes) / from.bytes.min(to.bytes));
        let unsigned = to.with(Class::Unsigned);
        let result = if from.bytes == to.bytes {
            source
        } else if from.bytes > to.bytes {
            dims.push(pieces);
            let bits =
                bits.widened().view(&Layout::row_major(&[bits.len, 1]).slice(1, 0, 0, pieces));
            let places = Layout::row_major(&[1, pieces]).slice(0, 0, 0, source.len);
            let place = self.builder.add(Op::Iota, &[], Type::S32, pieces).view(&places);
            (bits >> (place * to.bits()).cast(bits.ty)).cast(unsigned)
        } else {
            require!(dims.pop() == Some(pieces), "the last dimension of {x} is not {pieces}");
            let table = Layout::row_major(&[bits.len / pieces, pieces]);
            let piece =
                |place| bits.view(&table.clone().slice(1, place, 1, 1)).cast(unsigned).widened();
            (1..pieces)
                .fold(piece(0), |low, at| low | piece(at) << (at as i64 * from.bits()))
                .cast(unsigned)
        };
        Ok(Array::new(element, &dims, [result.bitcast(to.class)]))
    }
}
