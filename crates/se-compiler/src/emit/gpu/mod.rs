//! One source for NVRTC and hiprtc. It holds only numbers from the program, and never a name.

mod operations;
mod threads;

use std::ops::Range;
use std::rc::Rc;

use se_core::{Executor, KernelSpec, LaunchDims, ModuleSpec, Result};

use self::operations::{PRELUDE, apply, expression, name, place};
pub use self::threads::BLOCK;
use self::threads::Threads;
use crate::nest::{Nest, Total};
use crate::scalar::Type;

pub fn compile(executor: &Executor, nests: &[Rc<Nest>]) -> Result<Vec<(KernelSpec, LaunchDims)>> {
    // SAFETY: the source is ours.
    let module = unsafe { executor.load_module(&ModuleSpec::source(&source(nests)))? };
    let spec = |(number, nest): (usize, &Rc<Nest>)| {
        let Threads { blocks, slots, lanes, .. } = Threads::new(nest);
        let dims = LaunchDims::new(blocks).block(slots * lanes);
        (KernelSpec::in_module(&module, &nest.name(number)), dims)
    };
    Ok(nests.iter().enumerate().map(spec).collect())
}

fn source(nests: &[Rc<Nest>]) -> String {
    let kernels = nests.iter().enumerate().map(|(number, nest)| kernel(nest, number));
    PRELUDE.to_owned() + &kernels.collect::<String>()
}

fn kernel(nest: &Nest, number: usize) -> String {
    let Nest { lens, kept, code, .. } = nest;
    let parameters = nest.arguments.iter().enumerate().map(|(at, argument)| {
        // Any byte but zero is true, which C++ does not promise of a `bool` in memory.
        let ty = if argument.ty == Type::PRED { "u8".into() } else { name(argument.ty) };
        format!("{}{ty}* a{at}", if argument.is_written { "" } else { "const " })
    });
    let (symbol, parameters) = (nest.name(number), parameters.collect::<Vec<_>>().join(", "));
    let threads @ Threads { rounds, run, blocks, slots, lanes, .. } = Threads::new(nest);
    let [slot, lane] = threads.steps();
    // Dividing in 32 bits is several times cheaper.
    let counter = if rounds * run < 1 << 31 { "u32" } else { "u64" };
    let coordinates = |flat: &str, axes: Range<usize>| {
        let inner = |axis: usize| lens[axis + 1..axes.end].iter().product::<usize>();
        let line = |it| format!("const s64 i{it} = {flat} / {}u % {}u;\n", inner(it), lens[it]);
        axes.clone().map(line).collect::<String>()
    };
    let define = |is_inner: bool| {
        let values = code.iter().enumerate().filter(|(_, it)| (it.axes >> kept != 0) == is_inner);
        let lines = values
            .map(|(at, it)| format!("const {} v{at} = {};\n", name(it.ty), expression(nest, it)));
        lines.collect::<String>()
    };
    let totals = |line: &dyn Fn(usize, &Total) -> String| {
        nest.totals.iter().enumerate().map(|(at, it)| line(at, it) + "\n").collect::<String>()
    };
    let stores = nest
        .stores
        .iter()
        .map(|it| format!("{} = v{};\n", place(&nest.places[it.place]), it.value));

    // Every thread must reach the barriers, so one past the last round stays, and does nothing.
    format!(
        "extern \"C\" __global__ void __launch_bounds__({BLOCK}) {symbol}({parameters}) {{
const u32 slot = threadIdx.x / {slot}u % {slots}u, lane = threadIdx.x / {lane}u % {lanes}u;
for ({counter} first = blockIdx.x * {slots}u; first < {rounds}u; first += {step}u) {{
const {counter} i = first + slot;
if ({lanes} == 1 && i >= {rounds}u) return;
const bool is_live = i < {rounds}u;
{outer_coordinates}{outer}{firsts}if (is_live)
#pragma unroll 4
for ({counter} turn = 0; turn < {turns}u; ++turn) {{
const {counter} j = turn * {lanes}u + lane;
if ({run}u % {lanes}u != 0 && j >= {run}u) continue;
{inner_coordinates}{inner}{stores}{nexts}}}
{combine}if (is_live && lane == 0) {{
{results}}}
}}}}
",
        step = blocks * slots,
        turns = run.div_ceil(lanes),
        outer_coordinates = coordinates("i", 0..*kept),
        inner_coordinates = coordinates("j", *kept..lens.len()),
        outer = define(false),
        inner = define(true),
        stores = stores.collect::<String>(),
        firsts = totals(&|at, it| format!("{} t{at} = v{};", name(code[it.first].ty), it.first)),
        nexts = totals(&|at, it| format!("t{at} = v{};", it.next)),
        combine = combine(nest, &threads),
        results = totals(&|at, it| format!("{} = t{at};", place(&nest.places[it.place]))),
    )
}

/// Code that gathers the lanes' totals in the first. Shared memory serves warps of any size.
fn combine(nest: &Nest, threads: &Threads) -> String {
    let (&Threads { slots, lanes, .. }, [_, step]) = (threads, threads.steps());
    let Some(prim) = nest.monoid.filter(|_| lanes > 1) else { return String::new() };
    let ty = nest.code[nest.totals[0].first].ty;
    format!(
        "__shared__ {ty} partial[{size}];
for (u32 half = {lanes} / 2; half > 0; half /= 2) {{
if (lane >= half && lane < 2 * half) partial[threadIdx.x] = t0;
__syncthreads();
if (lane < half) {{ const {ty} other = partial[threadIdx.x + half * {step}u]; t0 = {sum}; }}
}}
__syncthreads();
",
        sum = apply(prim, &["t0".into(), "other".into()], ty, ty),
        ty = name(ty),
        size = slots * lanes,
    )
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
        let mut programs = vec![include_str!("../../../examples/transformer.hlo").to_owned()];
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
            for (opcode, axis) in ["add", "and", "maximum", "multiply"].iter().zip([0, 1, 0, 1]) {
                programs.push(format!(
                    "HloModule m r {{ a = {from}[] parameter(0) b = {from}[] parameter(1)
                        c = {from}[] {opcode}(a, b) }}
                    ENTRY e {{ x = {from}[45,45] parameter(0) y = {from}[] parameter(1)
                        z = {from}[45] reduce(x, y), dimensions={{{axis}}}, to_apply=r }}"
                ));
            }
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
        assert!(source.contains("__shared__ pred") && source.contains("__shared__ f64"));
        se_platform::compile_cuda(&source, "sm_90", &[]).unwrap();
        se_platform::compile_hip(&source, "gfx942", &[]).unwrap();
    }
}
