//! Making up inputs, and describing results.

use anyhow::Result;
use se_platform::bytemuck;
use se_platform::transfer::{
    ArrayLiteral, ArrayShape, Complex32, Complex64, ElementType, NativeType, Pred, bf16, f16,
};

/// How many values a summary shows.
const SHOWN: usize = 6;

/// Floats are from -1 to 1. Integers are from 0 to 9, so they can serve as labels and counts.
pub fn random(shape: &ArrayShape, random: &mut fastrand::Rng) -> Result<ArrayLiteral> {
    use ElementType as E;
    fn fill<T: bytemuck::Pod>(bytes: &mut [u8], draw: impl FnMut() -> T) {
        bytemuck::cast_slice_mut(bytes).fill_with(draw);
    }
    let mut array = ArrayLiteral::zeros(shape.clone())?;
    let (bytes, mut float) = (array.as_bytes_mut()?, || 2.0 * random.f64() - 1.0);
    match shape.element() {
        _ if bytes.is_empty() => {}
        E::F16 => fill(bytes, || f16::from_f64(float())),
        E::BF16 => fill(bytes, || bf16::from_f64(float())),
        E::F32 | E::C64 => fill(bytes, || float() as f32),
        E::F64 | E::C128 => fill(bytes, float),
        E::Pred => fill(bytes, || random.u8(..2)),
        integer => bytes.iter_mut().step_by(integer.size()).for_each(|low| *low = random.u8(..10)),
    }
    Ok(array)
}

/// The shape, the first values and, if there are more, their range and mean.
pub fn summary(array: &ArrayLiteral) -> String {
    macro_rules! by_type {
        ($($native:ty),*) => {
            None$(.or_else(|| describe(array, |it: $native| format!("{it:?}"), |it| it as f64, "")))*
        };
    }
    let values = by_type!(f32, f64, i8, i16, i32, i64, u8, u16, u32, u64)
        .or_else(|| describe(array, |it| format!("{it:?}"), f16::to_f64, ""))
        .or_else(|| describe(array, |it| format!("{it:?}"), bf16::to_f64, ""))
        .or_else(|| describe(array, |it: Pred| it.get().to_string(), |it| it.get().into(), ""))
        .or_else(|| {
            describe(array, |it: Complex32| it.to_string(), |it| it.norm().into(), "size: ")
        })
        .or_else(|| describe(array, |it| it.to_string(), Complex64::norm, "size: "));
    format!("{} {}", array.shape(), values.unwrap_or_default())
}

/// `None` unless the elements are `T`s. `measure` names what `number` gives, if that is not the value.
fn describe<T: NativeType>(
    array: &ArrayLiteral,
    show: impl Fn(T) -> String,
    number: impl Fn(T) -> f64,
    measure: &str,
) -> Option<String> {
    let values = array.as_slice::<T>().ok()?;
    let first = Vec::from_iter(values.iter().copied().take(SHOWN).map(show)).join(", ");
    if values.len() <= SHOWN {
        return Some(format!("{{{first}}}"));
    }
    let (mut min, mut max, mut sum, mut nans) = (f64::NAN, f64::NAN, 0.0, 0);
    for x in values.iter().copied().map(number) {
        (min, max) = (min.min(x), max.max(x));
        if x.is_nan() { nans += 1 } else { sum += x }
    }
    let [min, mean, max] = [min, sum / (values.len() - nans) as f64, max].map(|it| it as f32);
    let nans = if nans > 0 { format!(", {nans} NaN") } else { String::new() };
    Some(format!("{{{first}, ...}} {measure}min {min:?}, mean {mean:?}, max {max:?}{nans}"))
}
