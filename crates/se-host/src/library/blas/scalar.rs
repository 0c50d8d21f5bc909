//! The types that arithmetic is done in.

use std::ops::{Add, Mul, Neg, Sub};

use fearless_simd::SimdFloatElement;
use se_core::library::{Complex, Complex64, Number};

pub trait Scalar:
    Number
    + PartialEq
    + Add<Output = Self>
    + Sub<Output = Self>
    + Mul<Output = Self>
    + Neg<Output = Self>
{
    /// The type of its parts.
    type Real: SimdFloatElement + Number;

    const ZERO: Self;
    const ONE: Self;
    /// About how long a multiplication and an addition take in a large product.
    const PRODUCT_NS: f32;

    fn from_coefficient(value: Complex64) -> Self;

    fn conjugate_if(self, conjugate: bool) -> Self;

    fn divide_all(values: &mut [Self], by: Self);
}

/// The widest vector of the parts of a scalar.
pub type Vector<S, T> = <<T as Scalar>::Real as SimdFloatElement>::Native<S>;

macro_rules! scalars {
    ($($real:ident $product_ns:literal)*) => {$(
        impl Scalar for $real {
            type Real = $real;

            const ZERO: Self = 0.0;
            const ONE: Self = 1.0;
            const PRODUCT_NS: f32 = $product_ns;

            fn from_coefficient(value: Complex64) -> Self {
                value.re as Self
            }

            #[inline(always)]
            fn conjugate_if(self, _: bool) -> Self {
                self
            }

            #[inline(always)]
            fn divide_all(values: &mut [Self], by: Self) {
                for value in values {
                    *value /= by;
                }
            }
        }

        impl Scalar for Complex<$real> {
            type Real = $real;

            const ZERO: Self = Self::new(0.0, 0.0);
            const ONE: Self = Self::new(1.0, 0.0);
            const PRODUCT_NS: f32 = 4.0 * $product_ns;

            fn from_coefficient(value: Complex64) -> Self {
                Self::new(value.re as $real, value.im as $real)
            }

            #[inline(always)]
            fn conjugate_if(self, conjugate: bool) -> Self {
                if conjugate { self.conj() } else { self }
            }

            #[inline(always)]
            fn divide_all(values: &mut [Self], by: Self) {
                // Scaled first, because the square of the modulus may not be representable.
                let scale = by.re.abs().max(by.im.abs());
                let inverse = by.unscale(scale).inv().unscale(scale);
                for value in values {
                    *value *= inverse;
                }
            }
        }
    )*};
}

scalars!(f32 0.01 f64 0.02);

/// Evaluates `$body` with `$T` as the [`Scalar`] of a data type, or `$other` for a 16-bit type.
macro_rules! with_scalar {
    ($data_type:expr, $T:ident => $body:expr) => {
        with_scalar!($data_type, $T => $body, unreachable!("only GEMM is given 16-bit types"))
    };
    ($data_type:expr, $T:ident => $body:expr, $other:expr) => {{
        use se_core::library::{Complex32, Complex64};
        match $data_type {
            DataType::F32 => { type $T = f32; $body }
            DataType::F64 => { type $T = f64; $body }
            DataType::C64 => { type $T = Complex32; $body }
            DataType::C128 => { type $T = Complex64; $body }
            _ => $other,
        }
    }};
}
pub(super) use with_scalar;
