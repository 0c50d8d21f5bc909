//! Scalar operations as C++.

use crate::nest::{Expression, Instruction, Nest, Place};
use crate::scalar::{Class, Prim, Type};

pub const PRELUDE: &str = r"
typedef bool pred;
typedef signed char s8; typedef short s16; typedef int s32; typedef long long s64;
typedef unsigned char u8; typedef unsigned short u16; typedef unsigned u32; typedef unsigned long long u64;
typedef float f32; typedef double f64;
#define INLINE static __device__ __forceinline__
INLINE f32 to_float(u32 x) { return __uint_as_float(x); }
INLINE f64 to_float(u64 x) { return __longlong_as_double((s64)x); }
INLINE u32 to_bits(f32 x) { return __float_as_uint(x); }
INLINE u64 to_bits(f64 x) { return (u64)__double_as_longlong(x); }
INLINE u32 count(u32 x) { return __popc(x); }
INLINE u32 count(u64 x) { return count((u32)x) + count((u32)(x >> 32)); }
INLINE u32 zeros(u32 x) { return __clz((s32)x); }
INLINE u32 zeros(u64 x) { return x >> 32 ? zeros((u32)(x >> 32)) : 32 + zeros((u32)x); }
";

pub fn name(ty: Type) -> String {
    match ty.class {
        Class::Pred => "pred".into(),
        Class::Signed => format!("s{}", ty.bits()),
        Class::Unsigned => format!("u{}", ty.bits()),
        Class::Float => format!("f{}", ty.bits()),
    }
}

pub fn place(Place { argument, index }: &Place) -> String {
    let strides = index.strides.iter().enumerate().filter(|(_, stride)| **stride != 0);
    let terms = strides.map(|(axis, stride)| format!(" + i{axis} * {stride}ll"));
    let terms: String = terms.chain(index.shift.map(|shift| format!(" + v{shift}"))).collect();
    match argument {
        Some(argument) => format!("a{argument}[{}ll{terms}]", index.offset),
        None => format!("{}ll{terms}", index.offset),
    }
}

fn constant(ty: Type, bits: u64) -> String {
    match ty.class {
        Class::Float => format!("to_float((u{}){bits:#x}ull)", ty.bits()),
        _ => format!("({}){bits:#x}ull", name(ty)),
    }
}

/// C++ for a value, which converts to the instruction's type.
pub fn expression(nest: &Nest, Instruction { expression, ty, .. }: &Instruction) -> String {
    match expression {
        Expression::Constant(bits) => constant(*ty, *bits),
        Expression::Position(at) | Expression::Load(at) => place(&nest.places[*at]),
        Expression::Total(total) => format!("t{total}"),
        Expression::Apply(prim, operands) => {
            let names = Vec::from_iter(operands.iter().map(|it| format!("v{it}")));
            apply(*prim, &names, nest.code[operands[0]].ty, *ty)
        }
    }
}

/// C++ for an operation on variables, the first of type `from`, that converts to `ty`.
pub fn apply(prim: Prim, operands: &[String], from: Type, ty: Type) -> String {
    let [x, y, z] = [0, 1, 2].map(|at| operands.get(at).map_or("", String::as_str));
    let call = |function: &str| {
        format!("{function}{}({})", if ty.bytes == 4 { "f" } else { "" }, operands.join(", "))
    };
    let infix = |operator: &str| format!("{x} {operator} {y}");
    // Signed overflow would be undefined.
    let bits = format!("({})", name(from.with(Class::Unsigned)));
    let wrapping = |operator| {
        if from.is_float() { infix(operator) } else { format!("{bits}{x} {operator} {bits}{y}") }
    };
    let extreme = |order: &str, zeros: &str| match from.class {
        Class::Float => format!(
            "{x} == {y} ? to_float(to_bits({x}) {zeros} to_bits({y})) : {x} {order} {y} || {x} != {x} ? {x} : {y}"
        ),
        _ => format!("{x} {order} {y} ? {x} : {y}"),
    };
    match prim {
        Prim::Neg => format!("-{x}"),
        Prim::Abs => call("fabs"),
        Prim::Sqrt => call("sqrt"),
        Prim::Floor => call("floor"),
        Prim::Ceil => call("ceil"),
        Prim::RoundEven => call("rint"),
        Prim::MulAdd => call("fma"),
        Prim::Math(function) => call(&format!("{function:?}").to_lowercase()),
        Prim::LeadingZeros => format!("zeros({bits}{x})"),
        Prim::CountOnes => format!("count({bits}{x})"),
        Prim::Shl => wrapping("<<"),
        Prim::Shr => infix(">>"),
        Prim::Rem => infix("%"),
        Prim::And => infix("&"),
        Prim::Or => infix("|"),
        Prim::Xor => infix("^"),
        Prim::Add => wrapping("+"),
        Prim::Sub => wrapping("-"),
        Prim::Mul => wrapping("*"),
        Prim::Div => infix("/"),
        Prim::Min => extreme("<", "|"),
        Prim::Max => extreme(">", "&"),
        Prim::Eq => infix("=="),
        Prim::Ne => infix("!="),
        Prim::Lt => infix("<"),
        Prim::Le => infix("<="),
        Prim::Convert if from.is_float() && !ty.is_float() => {
            let ([low, high], to) = (ty.range().map(|bits| constant(ty, bits)), name(ty));
            format!("{x} != {x} ? 0 : {x} <= {low} ? {low} : {x} >= {high} ? {high} : ({to}){x}")
        }
        Prim::Convert => x.into(),
        Prim::Bitcast if ty.is_float() => format!("to_float({bits}{x})"),
        Prim::Bitcast => format!("to_bits({x})"),
        Prim::Select => format!("{x} ? {y} : {z}"),
    }
}
