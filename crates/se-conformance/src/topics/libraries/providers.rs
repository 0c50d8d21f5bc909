//! Choosing providers, and what every library's calls have in common with launches.

use se_core::library::{Library, Provider};
use se_core::{Buffer, ErrorKind, Result, Sink};

use crate::runner::cases;
use crate::support::*;

type Call = fn(&Sink, &Buffer<f32>, &mut Buffer<f32>) -> Result<()>;

/// A call of each library that makes four numbers from four, and whether it reads those.
const CALLS: &[(Call, bool)] = &[
    #[cfg(feature = "blas")]
    (|sink, x, y| sink.gemm(&se_core::blas::Gemm::new(2, 2, 2), x, x, y), true),
    #[cfg(feature = "fft")]
    (
        |sink, x, y| {
            use se_core::fft::{FftKind, FftSpec};
            use se_core::library::{Complex32, DataType};
            let plan =
                sink.executor().fft_plan(&FftSpec::new(FftKind::Forward, DataType::F32, &[2]))?;
            sink.fft(&plan, x.view().cast::<Complex32>()?, y.view_mut().cast::<Complex32>()?)
        },
        true,
    ),
    #[cfg(feature = "rng")]
    (|sink, _, y| sink.random_uniform(se_core::rng::Philox::new(1), y), false),
    #[cfg(feature = "dnn")]
    (|sink, x, y| sink.softmax([1, 4], x, y), true),
];

const INPUT: [f32; 4] = [1.0, 2.0, 4.0, 3.0];

cases!(
    fn each_library_has_a_provider_that_options_can_name(rig: &Rig) {
        let (platform, options) = (rig.platform(), rig.harness().options());
        for &library in Library::ALL {
            let name = rig.executor.provider(library)?;
            assert!(rig.executor.supports(library));
            let registered = Provider::registered(platform.id());
            assert!(registered.iter().any(|it| (it.library(), it.name()) == (library, name)));

            let named =
                |name: &str| platform.private_executor(0, &options.clone().provider(library, name));
            assert_eq!(named(&name.to_uppercase())?.provider(library)?, name);
            assert_error(
                named("no-such"),
                ErrorKind::NotFound,
                &[&library.to_string(), "`no-such`", name],
            );
        }
    }

    fn a_call_waits_for_its_input_and_holds_back_its_readers(rig: &Rig) {
        for &(call, reads) in CALLS {
            let [writer, caller, reader] = rig.streams()?;
            let (source, mut expected) = (caller.upload(&INPUT)?, caller.zeros(4)?);
            call(&caller, &source, &mut expected)?;
            let expected = caller.download(&expected)?;
            assert_ne!(expected, [0.0; 4]);

            let (mut x, mut y) = (rig.executor.zeros(4)?, rig.executor.zeros(4)?);
            let hold = Hold::on(if reads { &writer } else { &caller })?;
            writer.copy(&source, &mut x)?;
            call(&caller, &x, &mut y)?;
            drop(x);
            assert_eq!(assert_waits_for(hold, || reader.download(&y))?, expected);
        }
    }

    fn a_poisoned_input_fails_the_stream_and_poisons_the_output(rig: &Rig) {
        for &(call, _) in CALLS.iter().filter(|(_, reads)| *reads) {
            let [writer, caller] = rig.streams()?;
            let (mut x, mut y) = (rig.executor.zeros(4)?, rig.executor.zeros(4)?);
            let hold = Hold::on(&writer)?;
            writer.fill(&mut x, 1.0)?;
            call(&caller, &x, &mut y)?;
            hold.fail();
            assert_injected(rig.executor.download(&y));
            assert_injected(call(&caller, &rig.executor.upload(&INPUT)?, &mut y));
        }
    }
);
