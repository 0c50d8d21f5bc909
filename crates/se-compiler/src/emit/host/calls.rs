//! The math functions that generated code calls, one lane at a time.

use crate::scalar::{Math, Type};

/// The address of a C function that takes and gives floats of type `ty`.
pub fn address(function: Math, ty: Type) -> usize {
    macro_rules! pair {
        ($single:path, $double:path, $($x:ident),+) => {{
            extern "C" fn single($($x: f32),+) -> f32 {
                $single($($x),+)
            }
            extern "C" fn double($($x: f64),+) -> f64 {
                $double($($x),+)
            }
            if ty == Type::F32 { single as *const () } else { double as *const () }
        }};
    }
    let pointer = match function {
        Math::Atan2 => pair!(f32::atan2, f64::atan2, x, y),
        Math::Cbrt => pair!(f32::cbrt, f64::cbrt, x),
        Math::Cos => pair!(f32::cos, f64::cos, x),
        Math::Erf => pair!(libm::erff, libm::erf, x),
        Math::Exp => pair!(f32::exp, f64::exp, x),
        Math::Expm1 => pair!(f32::exp_m1, f64::exp_m1, x),
        Math::Fmod => pair!(std::ops::Rem::rem, std::ops::Rem::rem, x, y),
        Math::Log => pair!(f32::ln, f64::ln, x),
        Math::Log1p => pair!(f32::ln_1p, f64::ln_1p, x),
        Math::Pow => pair!(f32::powf, f64::powf, x, y),
        Math::Sin => pair!(f32::sin, f64::sin, x),
        Math::Tan => pair!(f32::tan, f64::tan, x),
        Math::Tanh => pair!(f32::tanh, f64::tanh, x),
    };
    pointer.expose_provenance()
}
