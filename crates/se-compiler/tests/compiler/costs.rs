//! What an execution allocates and launches, and what a large program takes.

use std::sync::{Arc, mpsc};

use anyhow::Result;
use se_compiler::Executable;
use se_conformance::support::CountingAllocator;
use se_core::{Executor, ExecutorOptions, Stream, Trace};
use se_transfer::{ArrayLiteral, ShapedBuffer};

use crate::{module, open, run};

#[global_allocator]
static ALLOCATOR: CountingAllocator = CountingAllocator;

const PRODUCT: &str = "lhs_contracting_dims={1}, rhs_contracting_dims={0}";

fn private(options: &ExecutorOptions) -> Result<Executor> {
    Ok(se_platform::by_name("host")?.private_executor(0, options)?)
}

fn zeros(stream: &Stream, executable: &Executable) -> Result<Vec<ShapedBuffer>> {
    executable
        .inputs()
        .iter()
        .map(|it| Ok(ShapedBuffer::zeros(stream, &it.clone().into())?))
        .collect()
}

/// Dense layers, each with weights of its own.
fn layers(count: usize) -> String {
    let layer = |at: usize| {
        let next = at + 1;
        format!(
            "w{at} = f32[20,20] parameter({next})
             y{at} = f32[20,20] dot(x{at}, w{at}), {PRODUCT}
             x{next} = f32[20,20] tanh(y{at})\n"
        )
    };
    module(
        "",
        &format!("x0 = f32[20,20] parameter(0)\n{}", String::from_iter((0..count).map(layer))),
    )
}

/// With the only compute thread blocked, this thread also runs the kernels, so those are counted.
#[test]
fn a_warm_execution_allocates_only_its_results() -> Result<()> {
    let pool = Arc::new(rayon_core::ThreadPoolBuilder::new().num_threads(1).build()?);
    let ((_blocker, unblocked), (started, start)) = (mpsc::channel::<()>(), mpsc::channel());
    pool.spawn(move || _ = (started.send(()), unblocked.recv()));
    start.recv()?;
    let executor = private(&ExecutorOptions::new().thread_pool(pool))?;
    let (executable, stream) =
        (Executable::compile(&executor, "f.hlo", &layers(100))?, executor.stream()?);
    let inputs = zeros(&stream, &executable)?;
    let count = |work: &mut dyn FnMut() -> se_core::Result<()>| -> Result<u64> {
        let mut once = || work().and_then(|()| stream.synchronize());
        (0..300).try_for_each(|_| once())?;
        let before = ALLOCATOR.allocations();
        (0..10).try_for_each(|_| once())?;
        Ok(ALLOCATOR.allocations() - before)
    };

    let mut results = executable.run(&stream, &inputs)?;
    assert_eq!(count(&mut || executable.run_into(&stream, &inputs, &mut results))?, 0);
    let shape = &executable.results()[0];
    let result = || ShapedBuffer::from_buffer(shape.clone(), stream.zeros::<f32>(400)?);
    let for_results = count(&mut || result().map(|it| drop(std::hint::black_box(vec![it]))))?;
    assert!(count(&mut || executable.run(&stream, &inputs).map(drop))? <= for_results);
    Ok(())
}

#[test]
fn scratch_memory_does_not_grow_with_depth() -> Result<()> {
    let executable = Executable::compile(&open("host"), "f.hlo", &layers(50))?;
    assert!(executable.commands().scratch_bytes() <= 2 * 20 * 20 * 4);
    Ok(())
}

/// With no room for a second array, the loop cannot be copying it.
#[test]
fn a_loop_reads_and_updates_an_array_in_place() -> Result<()> {
    let state = "(s32[], s32[10000])";
    let computations = format!(
        "more {{
           s = {state} parameter(0) i = s32[] get-tuple-element(s), index=0
           n = s32[] constant(9999) ROOT go = pred[] compare(i, n), direction=LT
         }}
         step {{
           s = {state} parameter(0) i = s32[] get-tuple-element(s), index=0
           xs = s32[10000] get-tuple-element(s), index=1
           one = s32[] constant(1) j = s32[] add(i, one)
           x = s32[1] dynamic-slice(xs, i), dynamic_slice_sizes={{1}}
           y = s32[1] dynamic-slice(xs, j), dynamic_slice_sizes={{1}}
           sum = s32[1] add(x, y) ys = s32[10000] dynamic-update-slice(xs, sum, j)
           ROOT next = {state} tuple(j, ys)
         }}"
    );
    let entry = format!(
        "xs = s32[10000] parameter(0) zero = s32[] constant(0) start = {state} tuple(zero, xs)
         end = {state} while(start), condition=more, body=step
         ROOT sums = s32[10000] get-tuple-element(end), index=1"
    );
    let (executor, text) = (open("host"), module(&computations, &entry));
    assert!(Executable::compile(&executor, "f.hlo", &text)?.commands().scratch_bytes() < 1000);
    let sums = run(&executor, &text, &[ArrayLiteral::from_slice(&[10_000], &[1; 10_000])?])?;
    assert_eq!(sums[0].to_vec::<i32>()?, Vec::from_iter(1..=10_000));
    Ok(())
}

#[test]
fn a_chain_of_views_and_arithmetic_is_one_kernel_with_its_reduction() -> Result<()> {
    let sum = "sum { a = f32[] parameter(0) b = f32[] parameter(1) ROOT c = f32[] add(a, b) }";
    let entry = "x = f32[8,6] parameter(0) b = f32[8] parameter(1) zero = f32[] constant(0)
        t = f32[6,8] transpose(x), dimensions={1,0}
        wide = f32[6,8] broadcast(b), dimensions={1}
        y = f32[6,8] subtract(t, wide) e = f32[6,8] exponential(y)
        cut = f32[3,8] slice(e), slice={[0:6:2], [0:8]}
        ROOT total = f32[3] reduce(cut, zero), dimensions={1}, to_apply=sum";
    let executor = private(&ExecutorOptions::new())?;
    let (executable, stream) =
        (Executable::compile(&executor, "f.hlo", &module(sum, entry))?, executor.stream()?);
    let (inputs, trace) = (zeros(&stream, &executable)?, Trace::new(std::io::sink()));
    trace.attach(&executor);
    assert_eq!(stream.download(executable.run(&stream, &inputs)?[0].array::<f32>(0)?)?, [8.0; 3]);
    let kernels =
        Vec::from_iter(trace.finish()?.kernels.into_iter().map(|it| (it.name, it.launches)));
    assert_eq!(kernels, [("reduce_0".to_owned(), 1)]);
    Ok(())
}

#[test]
fn a_very_long_chain_needs_no_deep_stack() -> Result<()> {
    let step = |at: usize| {
        format!(
            "a{at} = s32[2,3] add(x{at}, x0) t{at} = s32[3,2] transpose(a{at}), dimensions={{1,0}}
             x{} = s32[2,3] reshape(t{at})\n",
            at + 1
        )
    };
    let text = module(
        "",
        &format!("x0 = s32[2,3] parameter(0)\n{}", String::from_iter((0..5000).map(step))),
    );
    let results = run(&open("host"), &text, &[ArrayLiteral::from_slice(&[2, 3], &[1; 6])?])?;
    assert_eq!(results[0].to_vec::<i32>()?, [5001; 6]);
    Ok(())
}
