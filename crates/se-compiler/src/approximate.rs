//! The commonest functions of `f32` as plain arithmetic, which vectorises where a call would not.
//!
//! Each is within 8 units in the last place. Denormals may count as zero.

use std::f64::consts::{FRAC_1_SQRT_2, LN_2, LOG2_E};

use crate::builder::{Flat, Operand};
use crate::scalar::{Class, Math, Prim, Type};

/// The first bits of ln 2, so few that its multiples are exact.
const LN_2_HEAD: f64 = 355.0 / 512.0;

// Minimax fits for the relative error of the function that uses each. Constant terms are first.

/// `exp x`, from 0 to ln 2.
const EXP: [f64; 6] = [1.0, 1.00000596, 0.499870827, 0.167554957, 3.90625387e-2, 1.1669441e-2];
/// `tanh(x) / x` as a ratio of polynomials in `x^2`, from 0 to 9. After that, tanh comes out over 1.
const TANH: [[f64; 5]; 2] = [
    [1.0, 0.133839712, 3.49898566e-3, 2.06610894e-5, 1.34195774e-8],
    [1.0, 0.467172921, 2.58901659e-2, 3.29102128e-4, 7.8046304e-7],
];
/// `ln(1 - erf x) / x`, from 0 to 4.
#[rustfmt::skip]
const LOG_ERFC: [f64; 8] = [
    -1.12837921, -0.636616499, -0.102814399, 1.93216832e-2,
    -2.05672049e-4, -1.25177707e-3, 3.81011014e-4, -4.0709296e-5,
];

pub fn unary(function: Math, x: Flat<'_>) -> Option<Flat<'_>> {
    Some(match function {
        _ if x.ty != Type::F32 => return None,
        Math::Exp => exp(x),
        Math::Expm1 => exp(x).unless(x.lt(80), expm1(clamp(x, -80.0, 80.0))).unless(x.eq(0), x),
        Math::Tanh => {
            let x = clamp(x, -10.0, 10.0);
            let [above, below] = TANH.map(|coefficients| polynomial(x * x, &coefficients));
            clamp(above * x / below, -1.0, 1.0)
        }
        Math::Erf => {
            let size = clamp(x, -4.0, 4.0).abs();
            expm1(size * polynomial(size, &LOG_ERFC)).abs().with_sign(x)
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

/// Cheaper than a minimum and a maximum, and keeps a NaN as well.
fn clamp(x: Flat<'_>, low: f64, high: f64) -> Flat<'_> {
    let x = x.unless(x.lt(low), low);
    x.unless(x.gt(high), high)
}

fn polynomial<'g>(x: Flat<'g>, coefficients: &[f64]) -> Flat<'g> {
    let terms = coefficients.iter().rev().map(|coefficient| coefficient.like(x));
    terms.reduce(|sum, term| sum.mul_add(x, term)).unwrap_or(x)
}

/// A power of 2 and a rest, such that `exp x` is the one times the exponential of the other.
fn split(x: Flat<'_>, rounding: Prim) -> (Flat<'_>, Flat<'_>) {
    let power = (x * LOG2_E).unary(rounding);
    // This sum's low bits are the biased exponent.
    let scale = (power + ((1 << 23) + 127)).bitcast(Class::Signed) << 23;
    (scale.bitcast(Class::Float), power.mul_add(LN_2_HEAD - LN_2, power.mul_add(-LN_2_HEAD, x)))
}

fn exp(x: Flat<'_>) -> Flat<'_> {
    // At these limits the scale is zero and infinite.
    let (scale, rest) = split(clamp(x, -88.0, 89.0), Prim::Floor);
    polynomial(rest, &EXP) * scale
}

/// For an `x` whose exponential is far from overflow and underflow.
fn expm1(x: Flat<'_>) -> Flat<'_> {
    let (scale, rest) = split(x, Prim::RoundEven);
    let series = polynomial(rest, &[2.0, 6.0, 24.0, 120.0, 720.0, 5040.0].map(f64::recip));
    series.mul_add(rest * rest, rest).mul_add(scale, scale - 1)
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
