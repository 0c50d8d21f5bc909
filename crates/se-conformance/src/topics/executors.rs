//! Platforms and executors.

use se_core::{ErrorKind, ExecutorOptions, HostKernel, ModuleSpec, Platform};

use crate::rig::{load, typed};
use crate::runner::cases;
use crate::support::{Hold, assert_error, assert_invalid, on_threads};
use crate::{Ability, KERNELS};

/// Taken by tests that open the shared executor, so that they do not meet each other's options.
static SHARED: parking_lot::Mutex<()> = parking_lot::Mutex::new(());

cases!(
    fn the_platform_is_registered_once(rig: &Rig) {
        let namesakes = Platform::registered().filter(|other| other.id() == rig.platform().id());
        assert_eq!(namesakes.collect::<Vec<_>>(), [rig.platform()]);
    }

    fn an_ability_is_declared_absent_only_if_the_device_lacks_it(rig: &Rig) {
        let (executor, limits) = (&rig.executor, &rig.executor.description().limits);
        let works = |result: se_core::Result<()>| match result {
            Err(error) if error.kind() == ErrorKind::Unsupported => Ok(false),
            other => other.map(|()| true),
        };
        let closure = HostKernel::<(u32,)>::new(executor, "nothing", |_, _| {});
        let version = rig.kernel::<(se_core::Out<u32>,)>("version")?;
        let trace = se_core::Trace::new(std::io::sink());
        trace.attach(executor);
        executor.zeros::<u8>(1)?;
        for (ability, present) in [
            (Ability::DeviceTimes, trace.finish()?.dropped == 0),
            #[cfg(feature = "blas")]
            (Ability::Libraries, executor.supports(se_core::library::Library::Blas)),
            (Ability::HostKernels, works(closure.map(drop))?),
            (Ability::Source, works(load(executor, &ModuleSpec::source(KERNELS)).map(drop))?),
            (Ability::DeclaredParameters, version.info().parameter_bytes.is_some()),
            (Ability::Blocks, limits.threads_per_block > 1),
            (Ability::LargeSharedMemory, limits.shared_bytes_per_block > 48 << 10),
            (Ability::Clusters, limits.blocks_per_cluster > 0),
            (Ability::NativeStreams, executor.device().native().is_some()),
        ] {
            assert_eq!(rig.harness().lacks(ability), !present, "{ability:?}");
        }
    }

    fn a_device_is_described_alike_open_or_not(rig: &Rig) {
        let description = rig.executor.description();
        // A GPU driver tells its range of priorities only to an open context.
        let mut unopened = rig.platform().describe(0)?;
        assert!(unopened.priorities == description.priorities || unopened.priorities.is_none());
        unopened.priorities = description.priorities.clone();
        assert_eq!(&unopened, description);
        assert!(!description.name.is_empty() && description.cores > 0);
        assert!(description.alignment >= 64 && description.alignment.is_power_of_two());
        assert!(description.priorities.as_ref().is_none_or(|range| range.contains(&0)));
        let memory = rig.executor.memory_info()?;
        assert!(0 < memory.free && memory.free <= memory.total, "{memory:?}");
    }

    fn eight_threads_that_ask_at_once_share_one_executor(rig: &Rig) {
        let _shared = SHARED.lock();
        let executors = on_threads(8, |_| Ok(rig.platform().executor(0)?))?;
        assert!(executors.iter().all(|executor| *executor == executors[0]));
        assert_eq!((executors[0].platform(), executors[0].ordinal()), (rig.platform(), 0));
        assert_ne!(executors[0], rig.executor);
    }

    fn options_that_conflict_with_the_open_executor_are_refused(rig: &Rig) {
        let _shared = SHARED.lock();
        let open =
            |bytes| rig.platform().executor_with(0, &ExecutorOptions::new().memory_limit(bytes));
        let first = open(4096)?;
        assert_eq!(first.options().memory_limit, Some(4096));
        assert_eq!([open(4096)?, rig.platform().executor(0)?], [first.clone(), first.clone()]);
        assert_error(open(8192), ErrorKind::FailedPrecondition, &["memory_limit", "4096", "8192"]);
        drop(first);
        assert_eq!(open(8192)?.pool_stats().limit, 8192);
    }

    fn a_thread_count_of_zero_is_refused(rig: &Rig) {
        let options = ExecutorOptions::new().threads(0);
        assert_invalid(rig.platform().private_executor(0, &options), &["0 threads"]);
    }

    fn a_bad_ordinal_names_the_count(rig: &Rig) {
        let count = rig.platform().device_count()?;
        let words = [&*format!("count is {count}")];
        for ordinal in [count, usize::MAX] {
            assert_error(rig.platform().executor(ordinal), ErrorKind::NotFound, &words);
            assert_error(rig.platform().describe(ordinal), ErrorKind::NotFound, &words);
        }
    }

    fn each_call_works_on_a_thread_that_has_made_no_other(rig: &Rig) {
        let rig = on_threads(1, |_| rig.sibling(0))?.remove(0);
        let stream = on_threads(1, |_| Ok(rig.executor.stream()?))?.remove(0);
        let y = on_threads(1, |_| Ok(stream.upload(&[1, 2])?))?.remove(0);
        let y = parking_lot::Mutex::new(y);
        on_threads(1, |_| Ok(rig.advance(&stream, 5, &mut *y.lock())?))?;
        let event = on_threads(1, |_| Ok(stream.record()))?.remove(0);
        on_threads(1, |_| Ok(event.wait()?))?;
        assert_eq!(on_threads(1, |_| Ok(stream.download(&*y.lock())?))?, [[36, 67]]);
        let handles: [Box<dyn Send>; 4] =
            [Box::new(rig), Box::new(stream), Box::new(event), Box::new(y)];
        for handle in handles {
            assert!(std::thread::spawn(move || drop(handle)).join().is_ok());
        }
    }

    fn handles_drop_in_any_order_while_their_work_is_held(rig: &Rig) {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..12 {
            let rig = rig.sibling(0)?;
            let stream = rig.executor.stream()?;
            let (mut y, mut out) = (stream.upload(&[1, 2])?, rig.executor.host_zeros(2)?);
            let hold = Hold::on(&stream)?;
            rig.advance(&stream, 5, &mut y)?;
            stream.copy_to_host(&y, &mut out)?;
            let mut handles: [Box<dyn Send>; 6] = [
                Box::new(stream.record()),
                Box::new(stream.sub_stream()?),
                Box::new(stream),
                Box::new(y),
                Box::new(rig),
                Box::new(hold),
            ];
            random.shuffle(&mut handles);
            drop(handles);
            assert_eq!(out.as_slice()?, [36, 67]);
        }
    }

    fn a_buffer_kernel_or_module_of_another_executor_is_refused(rig: &Rig) {
        let (other, stream) = (rig.sibling(0)?, rig.executor.stream()?);
        let (mut ours, mut theirs) = (stream.upload(&[1u32])?, other.executor.upload(&[2u32])?);
        let mut pinned = other.executor.host_zeros::<u32>(1)?;
        for (result, thing) in [
            (stream.fill(&mut theirs, 0), "destination"),
            (stream.upload_into(&[0], &mut theirs), "destination"),
            (stream.download(&theirs).map(drop), "source"),
            (stream.copy(&theirs, &mut ours), "source"),
            (stream.copy(&ours, &mut theirs), "destination"),
            (stream.copy_to_host(&ours, &mut pinned), "destination"),
            (stream.external((&theirs,), |_, _| Ok(())), "argument 0"),
            (rig.blend(&stream, 0, &theirs, &mut ours), "argument 2"),
            (other.advance(&stream, 0, &mut ours), "`advance`"),
            (typed::<(u32,)>(&rig.executor, &other.spec("bump")).map(drop), "Module"),
        ] {
            assert_invalid(result, &[thing, "another executor"]);
        }
        assert_eq!(stream.download(&ours)?, [1]);
    }

    fn synchronizing_the_executor_covers_every_stream_even_a_dropped_one(rig: &Rig) {
        for dropped in [false, true] {
            let stream = rig.executor.stream()?;
            let (hold, event) = (Hold::on(&stream)?, stream.record());
            let _kept = (!dropped).then_some(stream);
            crate::support::assert_waits_for(hold, || rig.executor.synchronize())?;
            assert!(event.is_complete()?);
        }
    }
);
