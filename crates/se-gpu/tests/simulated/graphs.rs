//! Command buffers as native graphs: what a replay costs, and what the driver is asked to do.

use std::collections::BTreeMap;

use se_conformance::support::Hold;
use se_core::{Binding, CommandBuffer, Executor, InOut, LaunchDims, Pitched, Result, TypedKernel};
use se_sim_driver::{Simulator, Vendor, isolated};

use crate::costs::ALLOCATOR;
use crate::routines::set_pair;
use crate::{Add, VENDORS, assert_no_leak, load, open};

/// The calls for graphs and kernels that `work` makes, by the vendors' shared part of their names.
fn calls(sim: &Simulator, work: impl FnOnce()) -> BTreeMap<String, u64> {
    let before = sim.calls_by_name();
    work();
    let mut counts = BTreeMap::new();
    for (name, count) in sim.calls_by_name() {
        let count = count - before.get(&name).unwrap_or(&0);
        let kinds = ["SetParams", "GraphLaunch", "Instantiate", "BeginCapture", "LaunchKernel"];
        if let Some(kind) = kinds.into_iter().find(|kind| name.contains(kind) && count > 0) {
            *counts.entry(kind.to_owned()).or_default() += count;
        }
    }
    counts
}

fn counts<const N: usize>(expected: [(&str, u64); N]) -> BTreeMap<String, u64> {
    expected.into_iter().map(|(kind, count)| (kind.to_owned(), count)).collect()
}

/// `sum = 21 * x` in 22 commands, of which one uses `sum` and 21 use `x`.
fn multiply(executor: &Executor) -> Result<CommandBuffer> {
    let (recorder, add): (_, Add) = (executor.recorder(), load(executor, "add")?);
    let (x, mut sum) = (recorder.slot::<u32>("x", 1)?, recorder.slot::<u32>("sum", 1)?);
    // SAFETY: each is written before it is read.
    let (mut a, mut b) = unsafe { (recorder.uninit(1)?, recorder.uninit(1)?) };
    recorder.copy(&x, &mut a)?;
    for _ in 0..20 {
        // SAFETY: one thread touches one element of each.
        unsafe { recorder.launch(&add, 1, (&x, &a, &mut b))? };
        std::mem::swap(&mut a, &mut b);
    }
    recorder.copy(&a, &mut sum)?;
    recorder.finish()
}

#[test]
fn a_replay_updates_only_the_nodes_whose_bindings_changed_and_allocates_nothing() {
    isolated(|sim| {
        for (_, platform) in VENDORS {
            let executor = open(platform, 0).unwrap();
            let (stream, commands) = (executor.stream().unwrap(), multiply(&executor).unwrap());
            let xs = [1u32, 2].map(|x| stream.upload(&[x]).unwrap());
            let mut sums = [(); 2].map(|()| stream.zeros::<u32>(1).unwrap());
            let mut submit = |x: usize, sum: usize| {
                let bindings = [Binding::read("x", &xs[x]), Binding::write("sum", &mut sums[sum])];
                stream.submit(&commands, bindings).unwrap();
            };
            assert_eq!(
                calls(sim, || submit(0, 0)),
                counts([("Instantiate", 1), ("GraphLaunch", 1)])
            );
            let before = sim.calls_on_this_thread();
            submit(0, 0);
            assert_eq!(sim.calls_on_this_thread() - before, 2, "a bind and a launch");
            assert_eq!(calls(sim, || submit(0, 1)), counts([("SetParams", 1), ("GraphLaunch", 1)]));
            assert_eq!(
                calls(sim, || submit(1, 1)),
                counts([("SetParams", 21), ("GraphLaunch", 1)])
            );

            let mut submit_many = || {
                (0..700).for_each(|round| submit(round / 699, round % 2));
                stream.synchronize().unwrap();
            };
            submit_many();
            let before = ALLOCATOR.allocations();
            submit_many();
            assert_eq!(ALLOCATOR.allocations() - before, 0);
            assert_eq!(sums.each_ref().map(|sum| stream.download(sum).unwrap()[0]), [21, 42]);
            drop((xs, sums, commands, stream, executor));
            assert_no_leak(sim, "after replays");
        }
    });
}

#[test]
fn a_routine_is_captured_again_only_when_its_own_arguments_change() {
    isolated(|sim| {
        for (_, platform) in VENDORS {
            let executor = open(platform, 0).unwrap();
            let (stream, recorder) = (executor.stream().unwrap(), executor.recorder());
            let (value, mut pair) = (recorder.scalar("value").unwrap(), recorder.zeros(2).unwrap());
            // SAFETY: it writes two words.
            unsafe { recorder.launch(&set_pair(&executor), 1, (&mut pair, &value)) }.unwrap();
            recorder.copy(&pair, &mut recorder.slot("out", 2).unwrap()).unwrap();
            let commands = recorder.finish().unwrap();
            let mut outs = [(); 2].map(|()| stream.zeros::<u32>(2).unwrap());
            let mut submit = |value: u32, out: usize| {
                let bindings =
                    [Binding::scalar("value", value), Binding::write("out", &mut outs[out])];
                stream.submit(&commands, bindings)
            };
            let mut captures =
                |value, out| calls(sim, || submit(value, out).unwrap()).remove("BeginCapture");
            assert_eq!([captures(5, 0), captures(5, 1), captures(6, 1)], [Some(1), None, Some(1)]);
            let error = submit(0, 0).unwrap_err().to_string();
            assert!(error.contains("kernel `set_pair`: zero"), "{error}");
            submit(7, 1).unwrap();
            assert_eq!(outs.each_ref().map(|out| stream.download(out).unwrap()), [[5, 5], [7, 7]]);
            drop((outs, pair, value, commands, stream, executor));
            assert_no_leak(sim, "after captures");
        }
    });
}

/// Every kind of node, replayed directly and from behind a callback with other buffers each time.
pub fn replay_everything(executor: &Executor) -> Result<Vec<u32>> {
    let (stream, recorder) = (executor.stream()?, executor.recorder());
    let count_down: TypedKernel<(InOut<u32>, InOut<u8>)> = load(executor, "count_down")?;
    let (mut y, index) = (recorder.slot::<u32>("y", 4)?, recorder.slot("index", 1)?);
    let (mut pair, mut more) = (recorder.zeros(2)?, recorder.zeros(1)?);
    recorder.fill(&mut y, 3)?;
    recorder.fill(&mut more, 1)?;
    // SAFETY: one thread touches one element of each.
    recorder.repeat_while(&mut more, |more| unsafe {
        recorder.launch(&count_down, 1, (&mut y, more))
    })?;
    let set = set_pair(executor);
    // SAFETY: it writes two words.
    recorder.case(&index, 2, |branch| unsafe {
        recorder.launch(&set, 1, (&mut pair, 8 + branch as u32))
    })?;
    let spread = Pitched { rows: 2, width: 1, src_pitch: 1, dst_pitch: 2 };
    recorder.copy_2d(&pair, y.slice_mut(1..)?, spread)?;
    let (commands, mut ys) = (recorder.finish()?, Vec::new());
    for index in 0..3 {
        let (index, mut y) = (stream.upload(&[index])?, stream.zeros::<u32>(4)?);
        stream.submit(&commands, [Binding::write("y", &mut y), Binding::read("index", &index)])?;
        ys.push((y, index));
        if ys.len() == 2 {
            stream.callback(|| Ok(()))?;
        }
    }
    Ok(ys.iter().map(|(y, _)| stream.download(y)).collect::<Result<Vec<_>>>()?.concat())
}

pub const EVERYTHING: [u32; 12] = [0, 8, 3, 8, 0, 9, 3, 9, 0, 9, 3, 9];

#[test]
fn only_cuda_loops_within_one_launch_and_a_refused_update_builds_the_graph_anew() {
    isolated(|sim| {
        for (vendor, platform) in VENDORS {
            let replay =
                || assert_eq!(replay_everything(&open(platform, 0).unwrap()).unwrap(), EVERYTHING);
            let calls = calls(sim, replay);
            assert!(!calls.contains_key("LaunchKernel"), "{calls:?}");
            match vendor {
                // The 2-D copy cannot be updated.
                Vendor::Cuda => assert_eq!((calls["GraphLaunch"], calls["Instantiate"]), (3, 3)),
                // The start, three rounds, a branch and the end.
                Vendor::Hip => assert_eq!(calls["GraphLaunch"], 3 * 6),
            }
            assert_no_leak(sim, "after rebuilding");
        }
    });
}

#[test]
fn hips_graph_is_built_anew_before_its_updates_pile_up() {
    isolated(|sim| {
        let executor = open(VENDORS[1].1, 0).unwrap();
        let (stream, recorder) = (executor.stream().unwrap(), executor.recorder());
        let mut y = recorder.slot::<u32>("y", 1).unwrap();
        (1..=100).for_each(|value| recorder.fill(&mut y, value).unwrap());
        let (commands, mut ys) =
            (recorder.finish().unwrap(), [(); 2].map(|()| stream.zeros::<u32>(1).unwrap()));
        (0..60).for_each(|round| {
            stream.submit(&commands, [Binding::write(0, &mut ys[round % 2])]).unwrap()
        });
        assert_eq!(sim.calls_to("hipGraphInstantiateWithFlags"), 2);
        assert_eq!(ys.each_ref().map(|y| stream.download(y).unwrap()[0]), [100; 2]);
    });
}

/// The simulator has the assertions: HIP mishandles a branch, and a chain too long for the stack.
#[test]
fn hip_gets_one_chain_and_the_stack_for_it() {
    const COMMANDS: u32 = 20_000;
    isolated(|sim| {
        let executor = open(VENDORS[1].1, 0).unwrap();
        let (stream, recorder) = (executor.stream().unwrap(), executor.recorder());
        let (mut slot, mut y) =
            (recorder.slot::<u32>("y", 2).unwrap(), stream.zeros::<u32>(2).unwrap());
        for value in 0..COMMANDS {
            let at = value as usize % 2;
            recorder.fill(slot.slice_mut(at..=at).unwrap(), value).unwrap();
        }
        // Held work is issued from one of the runtime's threads, whose stacks are small.
        let (commands, hold) = (recorder.finish().unwrap(), Hold::on(&stream).unwrap());
        stream.submit(&commands, [Binding::write(0, &mut y)]).unwrap();
        hold.release();
        assert_eq!(stream.download(&y).unwrap(), [COMMANDS - 2, COMMANDS - 1]);
        assert_eq!(sim.take_violations(), []);
    });
}

#[test]
fn a_recorded_launch_keeps_its_cluster() {
    isolated(|sim| {
        let executor = open(VENDORS[0].1, 0).unwrap();
        let (stream, recorder) = (executor.stream().unwrap(), executor.recorder());
        let (add, mut sum): (Add, _) =
            (load(&executor, "add").unwrap(), stream.zeros::<u32>(1).unwrap());
        let x = recorder.constant(stream.upload(&[4]).unwrap()).unwrap();
        let (dims, mut slot) = (LaunchDims::new(2).cluster(2), recorder.slot("sum", 1).unwrap());
        // SAFETY: both blocks write the same value.
        unsafe { recorder.launch(&add, dims, (&x, &x, &mut slot)) }.unwrap();
        stream.submit(&recorder.finish().unwrap(), [Binding::write(0, &mut sum)]).unwrap();
        assert_eq!(stream.download(&sum).unwrap(), [8]);
        assert_eq!(sim.calls_to("cuGraphKernelNodeSetAttribute"), 1);
    });
}

/// Work is counted, since a test is no place for a clock.
#[test]
fn a_hundred_thousand_commands_cost_in_proportion_to_ten_thousand() {
    isolated(|sim| {
        let executor = open(VENDORS[0].1, 0).unwrap();
        let stream = executor.stream().unwrap();
        let cost = |count: u32| {
            let (calls, allocations) = (sim.calls_on_this_thread(), ALLOCATOR.allocations());
            let (recorder, mut y) = (executor.recorder(), stream.zeros::<u32>(2).unwrap());
            let mut slot = recorder.slot::<u32>("y", 2).unwrap();
            for value in 0..count {
                let at = value as usize % 2;
                recorder.fill(slot.slice_mut(at..=at).unwrap(), value).unwrap();
            }
            stream.submit(&recorder.finish().unwrap(), [Binding::write(0, &mut y)]).unwrap();
            let cost = [sim.calls_on_this_thread() - calls, ALLOCATOR.allocations() - allocations];
            assert_eq!(stream.download(&y).unwrap(), [count - 2, count - 1]);
            cost
        };
        let (few, many) = (cost(10_000), cost(100_000));
        assert!(many[0] <= 10 * few[0] && many[1] <= 11 * few[1], "{few:?}, then {many:?}");
    });
}
