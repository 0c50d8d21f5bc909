//! The commonest functions of `f32` as plain arithmetic, which vectorises where a call would not.
//!
//! Each is within a few units in the last place. Denormals may count as zero.

use std::f64::consts::{FRAC_1_SQRT_2, LN_2, LOG2_E};

use crate::builder::{Flat, Operand};
use crate::scalar::{Class, Math, Type};

/// Adding this rounds a small number to a whole one, which is then the sum's low bits.
const ROUNDER: f64 = (3 << 22) as f64;
/// The first bits of ln 2, so few that its multiples are exact.
const LN_2_HEAD: f64 = 355.0 / 512.0;

pub fn unary(function: Math, x: Flat<'_>) -> Option<Flat<'_>> {
    Some(match function {
        _ if x.ty != Type::F32 => return None,
        Math::Exp => {
            let (scale, excess) = exponential_of_any(x);
            excess.mul_add(scale, scale)
        }
        Math::Expm1 => less_one(exponential_of_any(x)).unless(x.eq(0), x),
        Math::Tanh => {
            let size = at_most(x.abs(), 10.0) * 2;
            let grown = less_one(exponential(size, size.mul_add(LOG2_E, ROUNDER)));
            (grown / (grown + 2)).with_sign(x)
        }
        Math::Log => log(x),
        Math::Log1p => {
            let sum = x + 1;
            let (rough, lost) = (log(sum), x - (sum - 1));
            rough.unless(rough.abs().lt(f64::INFINITY), rough + lost / sum).unless(x.eq(0), x)
        }
        _ => return None,
    })
}

/// Cheaper than a minimum, and keeps a NaN as well.
fn at_most(x: Flat<'_>, limit: f64) -> Flat<'_> {
    x.unless(x.gt(limit), limit)
}

/// The coefficients start with the constant term.
fn polynomial<'g>(x: Flat<'g>, coefficients: &[f64]) -> Flat<'g> {
    let terms = coefficients.iter().rev().map(|coefficient| coefficient.like(x));
    terms.reduce(|sum, term| sum.mul_add(x, term)).unwrap_or(x)
}

/// Splits `exp(x)` into `scale * (1 + excess)`, where `scale` is 2 to the power `rounded - ROUNDER`.
fn exponential<'g>(x: Flat<'g>, rounded: Flat<'g>) -> (Flat<'g>, Flat<'g>) {
    let power = rounded - ROUNDER;
    let rest = power.mul_add(LN_2_HEAD - LN_2, power.mul_add(-LN_2_HEAD, x));
    let series = polynomial(rest, &[2.0, 6.0, 24.0, 120.0, 720.0, 5040.0].map(f64::recip));
    let scale = ((rounded.bitcast(Class::Signed) + 127) << 23).bitcast(Class::Float);
    (scale, series.mul_add(rest * rest, rest))
}

/// At the lower limit the scale is 0, and at the upper one the product overflows.
fn exponential_of_any(x: Flat<'_>) -> (Flat<'_>, Flat<'_>) {
    let x = at_most(x.unless(x.lt(-88), -88), 89.0);
    exponential(x, at_most(x.mul_add(LOG2_E, ROUNDER), ROUNDER + 127.0))
}

fn less_one<'g>((scale, excess): (Flat<'g>, Flat<'g>)) -> Flat<'g> {
    excess.mul_add(scale, scale - 1)
}

/// Takes out the power of 2 that leaves `m` nearest to 1, where `ln m = 2 atanh((m - 1) / (m + 1))`.
fn log(x: Flat<'_>) -> Flat<'_> {
    let lowest = x.ty.encode_float(FRAC_1_SQRT_2) as i64;
    let bits = x.bitcast(Class::Signed) - lowest;
    let m = ((bits & 0x7f_ffff) + lowest).bitcast(Class::Float);
    let ratio = (m - 1) / (m + 1);
    let series = polynomial(ratio * ratio, &[1.0, 3.0, 5.0, 7.0, 9.0].map(|odd| 2.0 / odd));
    let finite = (bits >> 23).cast(x.ty).mul_add(LN_2, series * ratio);
    x.unless(x.lt(f64::INFINITY), finite)
        .unless(x.lt(f64::from(f32::MIN_POSITIVE)), f64::NEG_INFINITY)
        .unless(x.lt(0), f64::NAN)
}
