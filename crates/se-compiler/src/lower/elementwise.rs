//! Elementwise operations, with XLA's answers where the hardware has none or another.

use se_transfer::ElementType;

use super::convert::{from_numbers, reduce_precision, to_numbers};
use super::value::{Array, Parts};
use super::{Site, complex};
use crate::EXPORT;
use crate::builder::{Flat, Operand};
use crate::fault::{Result, refuse, require};
use crate::layout::Layout;
use crate::scalar::{Class, Math, Prim, Type};

#[rustfmt::skip]
const UNARY: [&str; 27] = [
    "abs", "cbrt", "ceil", "cosine", "count-leading-zeros", "erf", "exponential",
    "exponential-minus-one", "floor", "imag", "is-finite", "log", "log-plus-one", "logistic",
    "negate", "not", "popcnt", "real", "reduce-precision", "round-nearest-afz",
    "round-nearest-even", "rsqrt", "sign", "sine", "sqrt", "tan", "tanh",
];

#[rustfmt::skip]
const BINARY: [&str; 18] = [
    "add", "and", "atan2", "compare", "complex", "divide", "maximum", "minimum", "mulhi",
    "multiply", "or", "power", "remainder", "shift-left", "shift-right-arithmetic",
    "shift-right-logical", "subtract", "xor",
];

/// Applies `function` to the parts of arrays of one shape, once for all that they all repeat.
pub fn zip<'g>(
    arrays: &[&Array<'g>],
    function: impl FnOnce(&[Parts<'g>]) -> Result<(ElementType, Parts<'g>)>,
) -> Result<Array<'g>> {
    let dims = arrays[0].dims();
    let varies = |dim: usize| arrays.iter().any(|it| it.layout.axes[dim].stride != 0);
    let varying: Vec<_> = (0..dims.len()).filter(|&dim| dims[dim] == 0 || varies(dim)).collect();
    let operands: Vec<_> = arrays.iter().map(|array| array.transpose(&varying).flat()).collect();
    let (element, parts) = function(&operands)?;
    let mut layout = Layout::repeated(&dims);
    let dense = Layout::row_major(&layout.pick(&varying).dims());
    varying.iter().zip(dense.axes).for_each(|(&dim, axis)| layout.axes[dim] = axis);
    Ok(Array { element, layout, parts })
}

impl<'g> Site<'_, 'g> {
    pub(super) fn elementwise(&self) -> Result<Array<'g>> {
        let opcode = self.instruction.opcode;
        let mut arrays: Vec<_> = match opcode {
            "select" | "clamp" => self.arrays::<3>()?.into_iter().cloned().collect(),
            _ if UNARY.contains(&opcode) => self.arrays::<1>()?.into_iter().cloned().collect(),
            _ if BINARY.contains(&opcode) => self.arrays::<2>()?.into_iter().cloned().collect(),
            "fusion" => refuse!(
                Unsupported,
                "the operation `fusion` is not supported: XLA has already optimised this program; \
                 export it with {EXPORT}"
            ),
            _ => refuse!(Unsupported, "the operation `{opcode:.80}` is not supported"),
        };
        let model = arrays[arrays.len() / 2].clone();
        for (index, array) in arrays.iter_mut().enumerate() {
            if array.rank() == 0 && matches!((opcode, index), ("select", 0) | ("clamp", _)) {
                array.layout.axes = Layout::repeated(&model.dims()).axes;
            }
            let is_choice = (opcode, index) == ("select", 0);
            let element = if is_choice { ElementType::Pred } else { model.element };
            require!(
                array.element == element && array.dims() == model.dims(),
                "the operands disagree: {array} and {model}"
            );
        }
        zip(&Vec::from_iter(&arrays), |operands| self.apply(model.element, operands))
    }

    fn apply(
        &self,
        element: ElementType,
        operands: &[Parts<'g>],
    ) -> Result<(ElementType, Parts<'g>)> {
        use ElementType::{C64, C128, F32, F64, Pred};
        let opcode = self.instruction.opcode;
        if let ("select", [choice, yes, no]) = (opcode, operands) {
            let parts = yes.iter().zip(no).map(|(&yes, no)| no.unless(choice[0], yes));
            return Ok((element, parts.collect()));
        }
        let numbers: Vec<_> = operands.iter().flat_map(|it| to_numbers(it, element)).collect();
        let (x, y) = (numbers[0], numbers[numbers.len() - 1]);
        let one = |result: Option<Flat<'g>>| result.map(|it| Parts::from_slice(&[it]));
        let result =
            match (opcode, x.ty.class) {
                ("compare", _) => one(self.compare(&numbers)?),
                _ if operands[0].len() == 2 => complex::apply(opcode, &numbers),
                ("complex", _) => matches!(element, F32 | F64).then(|| [x, y].into()),
                ("reduce-precision", Class::Float) => {
                    let size = |key| self.attributes.size(key);
                    one(Some(reduce_precision(x, size("exponent_bits")?, size("mantissa_bits")?)?))
                }
                ("clamp", Class::Pred) => one(Some((numbers[1] | x) & y)),
                (_, Class::Pred) => one(logic(opcode, x, y)),
                ("clamp", _) => one(Some(numbers[1].max(x).min(y))),
                (_, Class::Float) => one(float(opcode, x, y).or_else(|| number(opcode, x, y))),
                _ => one(integer(opcode, x, y, 8 * element.size() as i64)
                    .or_else(|| number(opcode, x, y))),
            };
        let Some(result) = result else {
            refuse!(Unsupported, "`{opcode}` of {element} is not supported");
        };
        let element = match (opcode, element) {
            ("compare" | "is-finite", _) => Pred,
            ("complex", F32) => C64,
            ("complex", _) => C128,
            ("abs" | "real" | "imag", C64) => F32,
            ("abs" | "real" | "imag", C128) => F64,
            _ => element,
        };
        Ok((element, from_numbers(&result, element)?))
    }

    fn compare(&self, numbers: &[Flat<'g>]) -> Result<Option<Flat<'g>>> {
        let (direction, order) =
            (self.attributes.text("direction")?, self.attributes.optional("type"));
        let natural = match numbers[0].ty.class {
            Class::Float => "FLOAT",
            Class::Signed => "SIGNED",
            _ => "UNSIGNED",
        };
        let [x, y] = match (numbers, order.unwrap_or(natural)) {
            (&[a, b, c, d], _) => {
                return Ok(match direction {
                    "EQ" => Some(a.eq(c) & b.eq(d)),
                    "NE" => Some(a.ne(c) | b.ne(d)),
                    _ => None,
                });
            }
            (&[x, y], "TOTALORDER") if x.ty.is_float() => [x, y].map(|it| {
                let bits = it.bitcast(Class::Signed);
                bits.unless(bits.lt(0), bits ^ bits.filled(bits.ty.range()[1]))
            }),
            (&[x, y], order) if order == natural => [x.widened(), y.widened()],
            (_, order) => refuse!(InvalidArgument, "these operands have no order `{order:.80}`"),
        };
        Ok(Some(match direction {
            "EQ" => x.eq(y),
            "NE" => x.ne(y),
            "LT" => x.lt(y),
            "LE" => x.le(y),
            "GT" => x.gt(y),
            "GE" => x.ge(y),
            _ => refuse!(InvalidArgument, "there is no direction `{direction:.80}`"),
        }))
    }
}

// In these, `y` is `x` again for an operation that has one operand.

fn logic<'g>(opcode: &str, x: Flat<'g>, y: Flat<'g>) -> Option<Flat<'g>> {
    Some(match opcode {
        "and" | "minimum" | "multiply" => x & y,
        "or" | "maximum" | "add" => x | y,
        "xor" => x ^ y,
        "not" => x ^ 1,
        _ => return None,
    })
}

fn number<'g>(opcode: &str, x: Flat<'g>, y: Flat<'g>) -> Option<Flat<'g>> {
    Some(match opcode {
        "add" => x + y,
        "subtract" => x - y,
        "multiply" => x * y,
        "minimum" => x.min(y),
        "maximum" => x.max(y),
        "negate" => -x,
        "abs" if x.ty.class == Class::Unsigned => x,
        "abs" => x.abs(),
        "sign" => x.unless(x.gt(0), 1).unless(x.lt(0), -1),
        _ => return None,
    })
}

fn float<'g>(opcode: &str, x: Flat<'g>, y: Flat<'g>) -> Option<Flat<'g>> {
    let known = y.constant().map(|bits| y.ty.decode_float(bits));
    Some(match opcode {
        // As XLA does, unless the reciprocal would lose its precision.
        "divide" if let Some(y) = known.filter(|y| (1e-30..1e30).contains(&y.abs())) => {
            x * y.recip()
        }
        "divide" => x / y,
        // One comparison does for a ReLU, where a maximum in general must look for NaN.
        "maximum" if y.constant() == Some(0) => x.unless(x.le(y), y),
        "remainder" => x.binary(Prim::Math(Math::Fmod), y),
        "power" if known == Some(2.0) => x * x,
        "power" => x.binary(Prim::Math(Math::Pow), y),
        "atan2" => x.binary(Prim::Math(Math::Atan2), y),
        "cbrt" => x.math(Math::Cbrt),
        "cosine" => x.math(Math::Cos),
        "erf" => x.math(Math::Erf),
        "exponential" => x.math(Math::Exp),
        "exponential-minus-one" => x.math(Math::Expm1),
        "log" => x.math(Math::Log),
        "log-plus-one" => x.math(Math::Log1p),
        "sine" => x.math(Math::Sin),
        "tan" => x.math(Math::Tan),
        "tanh" => x.math(Math::Tanh),
        "logistic" => 1.like(x) / ((-x).math(Math::Exp) + 1),
        "sqrt" => x.unary(Prim::Sqrt),
        "rsqrt" => 1.like(x) / x.unary(Prim::Sqrt),
        "ceil" => x.unary(Prim::Ceil),
        "floor" => x.unary(Prim::Floor),
        "round-nearest-even" => x.unary(Prim::RoundEven),
        "round-nearest-afz" => {
            let whole = x.abs().unary(Prim::Floor);
            whole.unless((x.abs() - whole).ge(0.5), whole + 1).with_sign(x)
        }
        "is-finite" => x.abs().lt(f64::INFINITY),
        "real" => x,
        "imag" => x.filled(0),
        _ => return None,
    })
}

/// The operands were widened from `bits` bits, and the result will be cut back to that.
fn integer<'g>(opcode: &str, x: Flat<'g>, y: Flat<'g>, bits: i64) -> Option<Flat<'g>> {
    let spare = x.ty.bits() - bits;
    let unsigned = |x: Flat<'g>| x.bitcast(Class::Unsigned) & (u64::MAX >> (64 - bits)) as i64;
    let known = y.constant().map(|bits| y.ty.decode(bits));
    // The amount, and whether it is too long for the hardware.
    let shift = || match known {
        Some(amount) if (0..bits).contains(&amount) => {
            (unsigned(x).filled(amount as u64), never(x))
        }
        _ => (unsigned(y).min(bits - 1), unsigned(y).ge(bits)),
    };
    // One stands in for a divisor that would trap, which gives XLA's answer on overflow.
    let divisor = || match known {
        Some(1..) => (y, never(x)),
        _ if x.ty.is_signed() => {
            let overflows = x.eq(x.filled(x.ty.range()[0])) & y.eq(-1);
            (y.unless(y.eq(0) | overflows, 1), y.eq(0))
        }
        _ => (y.max(1), y.eq(0)),
    };
    Some(match opcode {
        "and" => x & y,
        "or" => x | y,
        "xor" => x ^ y,
        "not" => x ^ -1,
        "divide" => (x / divisor().0).unless(divisor().1, -1),
        "remainder" => (x % divisor().0).unless(divisor().1, x),
        "power" => power(x, y, bits),
        "mulhi" => high_product(x, y, bits),
        "shift-left" => (unsigned(x) << shift().0).unless(shift().1, 0),
        "shift-right-logical" => (unsigned(x) >> shift().0).unless(shift().1, 0),
        "shift-right-arithmetic" => {
            let x = x.bitcast(Class::Signed);
            (if spare > 0 { x << spare >> spare } else { x }) >> shift().0.bitcast(Class::Signed)
        }
        "count-leading-zeros" => unsigned(x).unary(Prim::LeadingZeros) - spare,
        "popcnt" => unsigned(x).unary(Prim::CountOnes),
        _ => return None,
    })
}

fn never(x: Flat<'_>) -> Flat<'_> {
    x.builder.splat(Type::PRED, x.len, 0)
}

fn power<'g>(x: Flat<'g>, y: Flat<'g>, bits: i64) -> Flat<'g> {
    let (mut product, mut square) = (1.like(x), x);
    for bit in 0..bits {
        product = product.unless((y >> bit & 1).ne(0), product * square);
        square = square * square;
    }
    // A negative power is a fraction, except of 1 and -1.
    product.unless(y.lt(0) & x.ne(1) & x.ne(-1), 0)
}

/// The upper half of the product.
fn high_product<'g>(x: Flat<'g>, y: Flat<'g>, bits: i64) -> Flat<'g> {
    if bits < 64 {
        let wide = Type { bytes: 8, ..x.ty };
        return (x.cast(wide) * y.cast(wide)) >> bits;
    }
    let halves = |it: Flat<'g>| (it & 0xffff_ffff, it >> 32);
    let ((x0, x1), (y0, y1)) = (halves(x), halves(y));
    let carry = ((x0 * y0).bitcast(Class::Unsigned) >> 32).bitcast(x.ty.class);
    let (low, high) = halves(x1 * y0 + carry);
    x1 * y1 + high + ((x0 * y1 + low) >> 32)
}
