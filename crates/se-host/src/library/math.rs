//! Elementary functions with no branch or call, so that loops over them become vector code. Each is
//! for the range that its caller needs. None fuses operations, so all processors agree.

use std::f64::consts::{FRAC_1_SQRT_2, LN_2, TAU};
use std::ops::{Add, Mul};

/// The sum of `coefficients[i] x^i`.
#[inline(always)]
fn series<T: Copy + Add<Output = T> + Mul<Output = T>, const N: usize>(
    x: T,
    coefficients: [T; N],
) -> T {
    let mut sum = coefficients[N - 1];
    for index in (0..N - 1).rev() {
        sum = sum * x + coefficients[index];
    }
    sum
}

const fn inverse_factorial(n: usize) -> f64 {
    if n == 0 { 1.0 } else { inverse_factorial(n - 1) / n as f64 }
}

/// A constant array whose element `$index` is `$term`.
macro_rules! terms {
    ([$float:ty; $count:expr], $index:ident => $term:expr) => {
        const {
            let (mut terms, mut $index) = ([0.0; $count], 0);
            while $index < $count {
                terms[$index] = $term as $float;
                $index += 1;
            }
            terms
        }
    };
}

/// `e^x` for `x <= 0` or NaN. What would be subnormal is 0.
#[inline(always)]
pub fn exp(x: f32) -> f32 {
    const ROUNDER: f32 = 1.5 / f32::EPSILON;
    // The product of this and a small integer is exact.
    const LN_2_HIGH: f32 = 355.0 / 512.0;
    const LN_2_LOW: f32 = (LN_2 - LN_2_HIGH as f64) as f32;
    let shifted = x * std::f32::consts::LOG2_E + ROUNDER;
    let power = shifted - ROUNDER;
    let rest = x - power * LN_2_HIGH - power * LN_2_LOW;
    let scale = f32::from_bits((shifted.to_bits() << 23).wrapping_add(1f32.to_bits()));
    let value = series(rest, terms!([f32; 8], n => inverse_factorial(n)));
    // Choosing the factor, and not the product, keeps subnormals out of the arithmetic.
    let (value, scale) = if x < -87.3 { (0.0, 0.0) } else { (value, scale) };
    value * scale
}

/// What Box and Muller's transform needs.
pub trait Elementary: Sized {
    /// The logarithm of a positive, normal number.
    fn logarithm(self) -> Self;

    /// The cosine and sine of from 0 to 1 full turns.
    fn turn(self) -> [Self; 2];
}

macro_rules! elementary {
    ($float:ident, $signed:ty, $log_terms:expr, $turn_terms:expr) => {
        impl Elementary for $float {
            #[inline(always)]
            fn logarithm(self) -> Self {
                const SHIFT: u32 = $float::MANTISSA_DIGITS - 1;
                // This leaves a mantissa between the root of 1/2 and that of 2.
                let bits = self.to_bits() as $signed;
                let power = (bits - (FRAC_1_SQRT_2 as Self).to_bits() as $signed) >> SHIFT;
                let mantissa = Self::from_bits((bits - (power << SHIFT)) as _);
                let ratio = (mantissa - 1.0) / (mantissa + 1.0);
                let artanh = terms!([$float; $log_terms], n => 2.0 / (2 * n + 1) as f64);
                power as i32 as Self * LN_2 as Self + ratio * series(ratio * ratio, artanh)
            }

            #[inline(always)]
            fn turn(self) -> [Self; 2] {
                const ROUNDER: $float = 1.5 / $float::EPSILON;
                let shifted = 2.0 * self + ROUNDER;
                let angle = (self - 0.5 * (shifted - ROUNDER)) * TAU as Self;
                let square = -angle * angle;
                let cosine = series(square, terms!([$float; $turn_terms], n => inverse_factorial(2 * n)));
                let sine = series(square, terms!([$float; $turn_terms], n => inverse_factorial(2 * n + 1)));
                // An odd number of half turns changes both signs.
                let sign = shifted.to_bits() << (<$signed>::BITS - 1);
                [Self::from_bits(cosine.to_bits() ^ sign), Self::from_bits((angle * sine).to_bits() ^ sign)]
            }
        }
    };
}

elementary!(f32, i32, 5, 7);
elementary!(f64, i64, 10, 11);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_function_is_within_a_few_roundings_over_its_range() {
        let (single, double) = (f64::from(f32::EPSILON), f64::EPSILON);
        for step in 1..=1 << 16 {
            let x = step as f32 / 65536.0;
            let close = |found: f64, expected: f64, error: f64| {
                assert!((found - expected).abs() <= error, "{found} is not {expected} at {x}");
            };
            let power = f64::from(-87.0 * x).exp();
            close(exp(-87.0 * x).into(), power, 2.0 * single * power);
            for x in [x, x * x * x] {
                let log = f64::from(x).ln();
                close(x.logarithm().into(), log, -3.0 * single * log);
                close(f64::from(x).logarithm(), log, -3.0 * double * log);
            }
            let (sine, cosine) = (TAU * f64::from(x)).sin_cos();
            for (part, expected) in [cosine, sine].into_iter().enumerate() {
                close(x.turn()[part].into(), expected, 2.0 * single);
                close(f64::from(x).turn()[part], expected, 4.0 * double);
            }
        }
        assert_eq!(
            [exp(0.0), exp(-88.0), exp(f32::MIN), exp(f32::NEG_INFINITY)],
            [1.0, 0.0, 0.0, 0.0]
        );
        assert!(exp(f32::NAN).is_nan());
    }
}
