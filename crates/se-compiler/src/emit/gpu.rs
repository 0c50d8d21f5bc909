//! One source for NVRTC and hiprtc. It holds only numbers from the program, and never a name.
//!
//! A thread does one round of the kept loops at a time, with all the reduced loops inside it.

use std::rc::Rc;

use se_core::{Executor, KernelSpec, LaunchDims, ModuleSpec, Result};

use crate::nest::{Expression, Instruction, Nest, Place};
use crate::scalar::{Class, Prim, Type};

/// Threads in a block.
pub const BLOCK: usize = 256;
/// Enough to fill any device. Past this, threads do several rounds.
const MAX_BLOCKS: usize = 1 << 16;

const PRELUDE: &str = r"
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

pub fn compile(executor: &Executor, nests: &[Rc<Nest>]) -> Result<Vec<(KernelSpec, LaunchDims)>> {
    // SAFETY: the source is ours.
    let module = unsafe { executor.load_module(&ModuleSpec::source(&source(nests)))? };
    let spec = |(number, nest): (usize, &Rc<Nest>)| {
        let (blocks, threads) = geometry(nest);
        (KernelSpec::in_module(&module, &nest.name(number)), LaunchDims::new(blocks).block(threads))
    };
    Ok(nests.iter().enumerate().map(spec).collect())
}

fn source(nests: &[Rc<Nest>]) -> String {
    let kernels = nests.iter().enumerate().map(|(number, nest)| kernel(nest, number));
    PRELUDE.to_owned() + &kernels.collect::<String>()
}

fn rounds(nest: &Nest) -> usize {
    nest.lens[..nest.kept].iter().product()
}

/// The number of blocks, and of threads in each.
fn geometry(nest: &Nest) -> (usize, usize) {
    (rounds(nest).div_ceil(BLOCK).min(MAX_BLOCKS), rounds(nest).min(BLOCK))
}

fn name(ty: Type) -> String {
    match ty.class {
        Class::Pred => "pred".into(),
        Class::Signed => format!("s{}", ty.bits()),
        Class::Unsigned => format!("u{}", ty.bits()),
        Class::Float => format!("f{}", ty.bits()),
    }
}

fn kernel(nest: &Nest, number: usize) -> String {
    let Nest { lens, kept, code, .. } = nest;
    let parameters = nest.arguments.iter().enumerate().map(|(at, argument)| {
        // Any byte but zero is true, which C++ does not promise of a `bool` in memory.
        let ty = if argument.ty == Type::PRED { "u8".into() } else { name(argument.ty) };
        format!("{}{ty}* a{at}", if argument.is_written { "" } else { "const " })
    });
    let (parameters, (blocks, threads)) =
        (parameters.collect::<Vec<_>>().join(", "), geometry(nest));
    // Dividing in 32 bits is several times cheaper.
    let counter = if lens.iter().product::<usize>() < 1 << 31 { "u32" } else { "u64" };
    let mut lines = vec![
        format!(
            "extern \"C\" __global__ void __launch_bounds__({BLOCK}) {}({parameters}) {{",
            nest.name(number)
        ),
        format!(
            "for ({counter} i = blockIdx.x * {threads} + threadIdx.x; i < {}; i += {}) {{",
            rounds(nest),
            blocks * threads
        ),
    ];
    for (axis, len) in lens[..*kept].iter().enumerate() {
        let inner: usize = lens[axis + 1..*kept].iter().product();
        lines.push(format!("const s64 i{axis} = i / {inner}u % {len}u;"));
    }
    let define = |is_inner: bool| {
        let values =
            code.iter().enumerate().filter(move |(_, it)| (it.axes >> kept != 0) == is_inner);
        values.map(|(at, it)| format!("const {} v{at} = {};", name(it.ty), expression(nest, it)))
    };
    let totals = || nest.totals.iter().enumerate();
    lines.extend(define(false));
    lines.extend(
        totals().map(|(at, it)| format!("{} t{at} = v{};", name(code[it.first].ty), it.first)),
    );
    lines.extend(
        (*kept..lens.len()).map(|it| format!("for (s64 i{it} = 0; i{it} < {}; ++i{it})", lens[it])),
    );
    lines.push("{".into());
    lines.extend(define(true));
    lines.extend(
        nest.stores.iter().map(|it| format!("{} = v{};", place(&nest.places[it.place]), it.value)),
    );
    lines.extend(totals().map(|(at, it)| format!("t{at} = v{};", it.next)));
    lines.push("}".into());
    lines.extend(totals().map(|(at, it)| format!("{} = t{at};", place(&nest.places[it.place]))));
    lines.join("\n") + "\n}}\n"
}

fn place(Place { argument, index }: &Place) -> String {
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
fn expression(nest: &Nest, Instruction { expression, ty, .. }: &Instruction) -> String {
    let (prim, operands) = match expression {
        Expression::Constant(bits) => return constant(*ty, *bits),
        Expression::Position(at) | Expression::Load(at) => return place(&nest.places[*at]),
        Expression::Total(total) => return format!("t{total}"),
        Expression::Apply(prim, operands) => (prim, operands),
    };
    let [x, y, z] =
        [0, 1, 2].map(|at| operands.get(at).map_or(String::new(), |it| format!("v{it}")));
    let from = nest.code[operands[0]].ty;
    let call = |function: &str| {
        let operands = [&x[..], &y, &z][..operands.len()].join(", ");
        format!("{function}{}({operands})", if ty.bytes == 4 { "f" } else { "" })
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
            let ([low, high], to) = (ty.range().map(|bits| constant(*ty, bits)), name(*ty));
            format!("{x} != {x} ? 0 : {x} <= {low} ? {low} : {x} >= {high} ? {high} : ({to}){x}")
        }
        Prim::Convert => x,
        Prim::Bitcast if ty.is_float() => format!("to_float({bits}{x})"),
        Prim::Bitcast => format!("to_bits({x})"),
        Prim::Select => format!("{x} ? {y} : {z}"),
    }
}

#[cfg(test)]
mod tests {
    use crate::emit::Target;
    use crate::schedule::Kernels;
    use crate::{hlo, lower};

    /// The simulator's compiler is the host's, which knows nothing of the vendors' dialects.
    #[test]
    #[ignore = "needs the real NVRTC and hiprtc, which ci/vendor.sh installs"]
    fn the_vendors_compile_every_operation() {
        let types = ["pred", "s8", "u16", "s32", "u32", "s64", "u64", "f16", "f32", "f64"];
        let unary = "abs cbrt ceil cosine count-leading-zeros erf exponential exponential-minus-one \
            floor log log-plus-one negate popcnt round-nearest-even sign sine sqrt tan tanh";
        let binary = "add and atan2 divide maximum minimum multiply or power remainder shift-left \
            shift-right-arithmetic subtract xor";
        let mut programs = vec![include_str!("../../examples/transformer.hlo").to_owned()];
        for from in types {
            let unary = unary.split(' ').map(|opcode| format!("{from}[9] {opcode}(x)"));
            let binary = binary.split(' ').map(|opcode| format!("{from}[9] {opcode}(x, y)"));
            let conversions = types.map(|to| format!("{to}[9] convert(x)"));
            let start = format!(
                "HloModule m ENTRY e {{ x = {from}[9] parameter(0) y = {from}[9] parameter(1)"
            );
            programs.extend(
                unary.chain(binary).chain(conversions).map(|it| format!("{start} z = {it} }}")),
            );
        }
        let target =
            Target { threads: 1 << 15, inlines_math: false, has_blas: false, has_dnn: false };
        let mut kernels = Kernels::default();
        // Not every operation takes every type.
        for graph in programs.iter().flat_map(|text| lower::lower(&hlo::parse(text)?, target)) {
            kernels.schedule(graph);
        }
        assert!(kernels.nests.len() > 250, "only {} kernels", kernels.nests.len());
        let source = super::source(&kernels.nests);
        se_platform::compile_cuda(&source, "sm_90", &[]).unwrap();
        se_platform::compile_hip(&source, "gfx942", &[]).unwrap();
    }
}
