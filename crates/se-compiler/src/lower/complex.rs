//! Complex arithmetic, on real and imaginary parts.

use super::value::Parts;
use crate::builder::{Flat, Operand};
use crate::scalar::{Math, Prim};

/// `numbers` are the parts of one operand or two.
pub fn apply<'g>(opcode: &str, numbers: &[Flat<'g>]) -> Option<Parts<'g>> {
    let ([a, b], [c, d]) = (*numbers.first_chunk()?, *numbers.last_chunk()?);
    let size = || hypot(a, b);
    let angle = || b.binary(Prim::Math(Math::Atan2), a);
    let polar = |size: Flat<'g>, angle: Flat<'g>| {
        // An infinite size times a sine of zero is zero here.
        [size * angle.math(Math::Cos), (size * angle.math(Math::Sin)).unless(angle.eq(0), angle)]
    };
    let pair = match opcode {
        "real" => return Some([a][..].into()),
        "imag" => return Some([b][..].into()),
        "abs" => return Some([size()][..].into()),
        "add" => [a + c, b + d],
        "subtract" => [a - c, b - d],
        "negate" => [-a, -b],
        "multiply" => [a * c - b * d, a * d + b * c],
        "divide" => divide([a, b], [c, d]),
        "sign" => [a, b].map(|part| (part / size()).unless(size().eq(0), 0)),
        "exponential" => polar(a.math(Math::Exp), b),
        "log" => [size().math(Math::Log), angle()],
        _ => return None,
    };
    Some(pair.into())
}

/// The length of `(x, y)`, with no square that could overflow.
fn hypot<'g>(x: Flat<'g>, y: Flat<'g>) -> Flat<'g> {
    let (x, y) = (x.abs(), y.abs());
    let (long, short) = (x.unless(x.lt(y), y), x.unless(y.lt(x), y));
    let ratio = short / long;
    let length = long * ratio.mul_add(ratio, 1).unary(Prim::Sqrt);
    // Two zeros or infinities have no ratio, and a NaN is neither the longer nor the shorter.
    length.unless(ratio.ne(ratio) | y.ne(y), x + y)
}

/// Smith's method: scaling by the divisor's larger part keeps its square from overflowing.
fn divide<'g>([a, b]: [Flat<'g>; 2], [c, d]: [Flat<'g>; 2]) -> [Flat<'g>; 2] {
    let is_steep = c.abs().lt(d.abs());
    // Turning both by a right angle makes the real part the larger.
    let turn = |re: Flat<'g>, im: Flat<'g>| (re.unless(is_steep, im), im.unless(is_steep, -re));
    let ((p, q), (r, s)) = (turn(a, b), turn(c, d));
    let (ratio, is_zero) = (s / r, c.eq(0) & d.eq(0));
    let (scale, infinity) = (r + s * ratio, 1.like(c) / c);
    [(p + q * ratio, a), (q - p * ratio, b)]
        .map(|(part, plain)| (part / scale).unless(is_zero, plain * infinity))
}
