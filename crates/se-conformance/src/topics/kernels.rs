//! Launches and their arguments.

use std::sync::Arc;

use se_core::{
    Args, ArgumentValue, DeviceAddress, Dim3, In, InOut, Kernel, KernelSpec, LaunchDims, Out,
    Result, error,
};

use crate::rig::{Rig, iota, typed};
use crate::runner::cases;
use crate::support::*;

type Advance = (u32, u32, InOut<u32>);

#[derive(Clone, Copy, Debug, PartialEq, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
struct Particle {
    mass: f64,
    position: [f32; 5],
    id: u32,
}

fn dynamic(rig: &Rig, spec: &KernelSpec) -> Result<Kernel> {
    // SAFETY: the code is the suite's.
    unsafe { rig.executor.load_dynamic_kernel(spec) }
}

fn coordinates(size: Dim3) -> impl Iterator<Item = [u32; 3]> {
    let all = 0..size.x * size.y * size.z;
    all.map(move |i| [i % size.x, i / size.x % size.y, i / size.x / size.y].map(|n| n as u32))
}

/// Checks that each thread of each group runs once, with its own coordinates.
pub(super) fn check_visits(rig: &Rig, dims: LaunchDims) -> Outcome {
    let (stream, visit) = (rig.executor.stream()?, rig.kernel::<(InOut<[u32; 7]>,)>("visit")?);
    let expected = coordinates(dims.grid)
        .flat_map(|[x, y, z]| coordinates(dims.block).map(move |[i, j, k]| [1, x, y, z, i, j, k]));
    // The last entry is a guard, which no thread has.
    let expected: Vec<_> = expected.chain([[0; 7]]).collect();
    // A back end may run a grid another way once it knows its cost.
    for _ in 0..3 {
        let mut out = stream.zeros(expected.len())?;
        // SAFETY: each thread has an entry of its own.
        unsafe { stream.launch(&visit, dims, (&mut out,))? };
        assert!(stream.download(&out)? == expected, "{dims:?}");
    }
    Ok(())
}

/// Asserts that a launch with `dims` is refused, and that the stream stays usable.
#[track_caller]
pub(super) fn assert_dims_refused(rig: &Rig, dims: LaunchDims, words: &[&str]) -> Outcome {
    let (stream, advance) = (rig.executor.stream()?, rig.kernel::<Advance>("advance")?);
    let mut y = stream.upload(&[1])?;
    // SAFETY: told of no elements, the kernel touches none.
    let result = unsafe { stream.launch(&advance, dims, (0, 0, &mut y)) };
    assert_invalid(result, &[words, &["`advance`"]].concat());
    rig.advance(&stream, 2, &mut y)?;
    assert_eq!(stream.download(&y)?, [33]);
    Ok(())
}

cases!(
    fn every_group_of_a_grid_runs_exactly_once(rig: &Rig) {
        for grid in [[1, 1, 1], [7, 1, 1], [1, 5, 1], [1, 1, 3], [13, 7, 1], [17, 11, 5]] {
            check_visits(rig, LaunchDims::new(grid))?;
        }
    }

    fn an_empty_grid_does_nothing(rig: &Rig) {
        for grid in [[0, 1, 1], [3, 0, 2], [3, 2, 0]] {
            check_visits(rig, LaunchDims::new(grid))?;
        }
    }

    fn a_grid_past_the_limit_is_refused_by_its_axis(rig: &Rig) {
        for (index, axis) in ["axis x", "axis y", "axis z"].into_iter().enumerate() {
            let (mut grid, limit) =
                ([1; 3], rig.executor.description().limits.grid.to_array()[index]);
            grid[index] = limit + 1;
            let words = [axis, &grid[index].to_string(), &limit.to_string()];
            assert_dims_refused(rig, LaunchDims::new(grid), &words)?;
        }
        assert_dims_refused(rig, LaunchDims::new([1 << 32; 3]), &["grid"])?;
    }

    fn a_block_or_shared_memory_past_the_limit_is_refused(rig: &Rig) {
        let (one, limits) = (LaunchDims::new(1), &rig.executor.description().limits);
        let (threads, bytes) = (limits.block.y + 1, limits.shared_bytes_per_block + 1);
        assert_dims_refused(rig, one.block([1, threads]), &["axis y", &threads.to_string()])?;
        assert_dims_refused(rig, one.block(0), &["no threads"])?;
        assert_dims_refused(rig, one.shared_bytes(bytes), &["shared", &bytes.to_string()])?;
    }

    fn scalars_of_each_width_and_null_pointers_arrive(rig: &Rig) {
        type Widen = (u8, u64, u16, f64, f32, DeviceAddress, Out<u64>);
        let (stream, widen) = (rig.executor.stream()?, rig.kernel::<Widen>("widen")?);
        let (x, mut out) = (rig.executor.upload(&[77u32])?, stream.zeros::<u64>(6)?);
        for (maybe, last) in [(x.address(), 77), (DeviceAddress::NULL, 0)] {
            let args = (0xfe, u64::MAX - 1, 0xfffd, 1e15, 65536.0, maybe, &mut out);
            // SAFETY: one thread writes six elements, and `x` outlives the download.
            unsafe { stream.launch(&widen, 1, args)? };
            assert_eq!(
                stream.download(&out)?,
                [0xfe, u64::MAX - 1, 0xfffd, 10u64.pow(15), 65536, last]
            );
        }
    }

    fn a_list_built_at_run_time_is_tracked_and_can_be_launched_again(rig: &Rig) {
        let ([held, stream], blend) = (rig.streams()?, dynamic(rig, &rig.spec("blend").arity(4))?);
        let (mut x, mut y) = (held.zeros::<u32>(2)?, stream.zeros::<u8>(8)?);
        let hold = Hold::on(&held)?;
        held.fill(&mut x, 3)?;
        let mut args = Args::new();
        args.scalar(1u32).scalar_bytes(&2u32.to_ne_bytes()).read(&x).write(&mut y);
        // SAFETY: both buffers have two elements of four bytes.
        (0..2).try_for_each(|_| unsafe { stream.launch_dynamic(&blend, 2, &args) })?;
        drop(args);
        let y = y.cast::<u32>()?;
        assert_eq!(assert_waits_for(hold, || rig.executor.download(&y))?, [4 * 31 + 4; 2]);
    }

    fn an_untyped_launch_checks_the_count(rig: &Rig) {
        let (stream, bump) = (rig.executor.stream()?, dynamic(rig, &rig.spec("bump").arity(1))?);
        // SAFETY: the call is refused.
        let result = unsafe { stream.launch_dynamic(&bump, 1, Args::new().scalar(1u32).null()) };
        assert_invalid(result, &["`bump`", "takes 1", "given 2"]);
        assert_invalid(bump.typed::<(u32, u32)>(), &["`bump`", "1 parameters, not 2"]);
        stream.synchronize()?;
    }

    fn a_write_through_a_shared_borrow_is_tracked(rig: &Rig) {
        let (stream, blend) = (rig.executor.stream()?, dynamic(rig, &rig.spec("blend").arity(4))?);
        let (tensor, hold) = (Arc::new(stream.upload(&[1u32, 2])?), Hold::on(&stream)?);
        let mut args = Args::new();
        args.scalar(0u32).scalar(2u32).read(&*tensor).write_shared(&*tensor);
        // SAFETY: each thread reads and writes its own element, and no other thread has the tensor.
        unsafe {
            stream.launch_dynamic(&blend, 2, &args)?;
            rig.advance(&stream, 1, tensor.view().assume_mut())?;
        }
        let result = assert_waits_for(hold, || rig.executor.download(&*tensor))?;
        assert_eq!(result, [32 * 31 + 1, 64 * 31 + 1]);
    }

    fn a_view_that_breaks_the_declared_alignment_is_refused(rig: &Rig) {
        let advance = typed::<Advance>(&rig.executor, &rig.spec("advance").alignment(16))?;
        let (stream, mut y) = (rig.executor.stream()?, rig.executor.zeros::<u32>(5)?);
        // SAFETY: each view has the one element that the kernel is told of.
        let mut launch_at = |at| unsafe { stream.launch(&advance, 1, (9, 1, y.slice_mut(at..)?)) };
        assert_invalid(launch_at(1), &["argument 2", "16 bytes", "4 past"]);
        launch_at(4)?;
        assert_eq!(stream.download(&y)?, [0, 0, 0, 0, 9]);
        assert_invalid(
            typed::<Advance>(&rig.executor, &rig.spec("advance").alignment(24)),
            &["24"],
        );
    }

    fn plain_structs_pass_by_value_and_are_elements(rig: &Rig) {
        let particle = |n: u16| Particle {
            mass: f64::from(n) / 2.0,
            position: [1.0, 2.0, 3.0, 4.0, 5.0].map(|axis| axis * f32::from(n)),
            id: n.into(),
        };
        let shift = rig.kernel::<(Particle, u32, InOut<Particle>)>("shift")?;
        let stream = rig.executor.stream()?;
        let (mut all, hold) = (stream.upload(&[1, 2].map(particle))?, Hold::on(&stream)?);
        // SAFETY: there are two particles.
        unsafe {
            stream.launch(&shift, 2, (particle(10), 2, &mut all))?;
            stream.launch_dynamic(
                &shift,
                2,
                Args::new().scalar(particle(100)).scalar(2u32).write(&mut all),
            )?;
        }
        hold.release();
        assert_eq!(stream.download(&all)?, [111, 112].map(particle));
    }

    fn a_kernel_can_pack_its_own_arguments_and_they_stay_tracked(rig: &Rig) {
        let spec = rig.spec("double_packed").packing(|args, packed| {
            let [ArgumentValue::Memory(x), ArgumentValue::Memory(y)] =
                [args[0].value(), args[1].value()]
            else {
                unreachable!("the signature has two buffers")
            };
            if x.bytes != y.bytes {
                return Err(error!(InvalidArgument, "the sizes differ"));
            }
            packed.scalar([x.start, y.start, x.bytes / 4]);
            Ok(())
        });
        let double = typed::<(In<u32>, Out<u32>)>(&rig.executor, &spec)?;
        let stream = rig.executor.stream()?;
        let (x, mut y, hold) = (stream.upload(&iota(3))?, stream.zeros(3)?, Hold::on(&stream)?);
        // SAFETY: the packing function passes the length, or refuses.
        let mut launch = |x| unsafe { stream.launch(&double, 2, (x, &mut y)) };
        assert_invalid(launch(x.slice(..2)?), &["`double_packed`", "the sizes differ"]);
        launch(x.view())?;
        assert_eq!(assert_waits_for(hold, || rig.executor.download(&y))?, [0, 2, 4]);
    }

    fn a_kernel_reports_its_name_arity_and_occupancy(rig: &Rig) {
        let advance = rig.kernel::<Advance>("advance")?;
        assert_eq!(
            (advance.name(), advance.arity(), advance.executor()),
            ("advance", 3, &rig.executor)
        );
        assert_eq!((advance.info().static_shared_bytes, advance.dynamic_shared_bytes()), (0, 0));
        let limits = &rig.executor.description().limits;
        assert!((1..=limits.blocks_per_core).contains(&advance.occupancy(1, 0)?));
        assert_invalid(advance.occupancy(limits.threads_per_block + 1, 0), &["`advance`", "limit"]);
        assert_eq!(dynamic(rig, &rig.spec("bump").arity(1).name("count"))?.name(), "count");
    }
);
