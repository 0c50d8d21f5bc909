//! What is particular to the GPUs' transforms and layers. The conformance suite has their arithmetic.

use se_core::blas::Gemm;
use se_core::dnn::{Activation, Conv2d, Images, Layout, Window};
use se_core::fft::{FftKind, FftSpec};
use se_core::library::{Complex32, DataType, Library};
use se_core::rng::Philox;
use se_core::{Binding, ErrorKind, Executor, ExecutorOptions, Platform, Result};
use se_sim_driver::{Failure, isolated};

use crate::{VENDORS, assert_no_leak, open};

const CUDA: Platform = VENDORS[0].1;

#[test]
fn real_signals_need_not_be_aligned_as_complex_numbers() {
    isolated(|sim| {
        for (_, platform) in VENDORS {
            let stream = open(platform, 0).unwrap().stream().unwrap();
            let plan = |kind| {
                stream.executor().fft_plan(&FftSpec::new(kind, DataType::F32, &[4])).unwrap()
            };
            let x = stream.upload(&[9f32, 1.0, 2.0, 3.0, 4.0]).unwrap();
            let (mut spectrum, mut y) =
                (stream.zeros::<Complex32>(3).unwrap(), stream.zeros::<f32>(5).unwrap());
            // The plans are dropped while their work is held.
            stream.callback(|| Ok(())).unwrap();
            stream.fft(&plan(FftKind::RealForward), x.slice(1..).unwrap(), &mut spectrum).unwrap();
            stream.fft(&plan(FftKind::RealInverse), &spectrum, y.slice_mut(1..).unwrap()).unwrap();
            assert_eq!(stream.download(&y).unwrap(), [0.0, 1.0, 2.0, 3.0, 4.0]);

            // Binding one and then the other changes what the graph must do.
            let recorder = stream.executor().recorder();
            let (signal, out) =
                (recorder.slot::<f32>("x", 4), recorder.slot::<Complex32>("out", 3));
            recorder.fft(&plan(FftKind::RealForward), &signal.unwrap(), &mut out.unwrap()).unwrap();
            let graph = recorder.finish().unwrap();
            for (start, sum) in [(0, 15.0), (1, 10.0), (0, 15.0)] {
                let signal = Binding::read("x", x.slice(start..start + 4).unwrap());
                stream.submit(&graph, [signal, Binding::write("out", &mut spectrum)]).unwrap();
                assert_eq!(stream.download(&spectrum).unwrap()[0], Complex32::from(sum));
            }
            drop((graph, x, y, spectrum, stream));
            assert_no_leak(sim, "after transforms");
        }
    });
}

/// The output and both gradients, from small whole numbers so that any order of sums agrees.
fn convolve(executor: &Executor, conv: &Conv2d) -> Result<[Vec<f32>; 3]> {
    let (stream, mut rng) = (executor.stream()?, fastrand::Rng::with_seed(1));
    let lens = [conv.input.len(), conv.filter_dims().iter().product(), conv.output()?.len()];
    let mut random =
        |len| stream.upload(&Vec::from_iter((0..len).map(|_| f32::from(rng.i8(-3..4)))));
    let (x, w, dy, bias) =
        (random(lens[0])?, random(lens[1])?, random(lens[2])?, random(conv.filters)?);
    let (mut dx, mut dw, mut y) = (random(lens[0])?, random(lens[1])?, random(lens[2])?);
    stream.conv2d(conv, &x, &w, Some(bias.view()), Activation::Relu, &mut y)?;
    stream.conv2d_input_gradient(conv, &w, &dy, &mut dx)?;
    stream.conv2d_filter_gradient(conv, &x, &dy, &mut dw)?;
    Ok([stream.download(&y)?, stream.download(&dx)?, stream.download(&dw)?])
}

fn with_cudnn() -> Result<Executor> {
    CUDA.private_executor(0, &ExecutorOptions::new().provider(Library::Dnn, "cudnn"))
}

/// The simulator's cuDNN is direct loops, and shares nothing with our kernels.
#[test]
fn a_convolution_in_pieces_that_start_anywhere_agrees_with_cudnn() {
    isolated(|sim| {
        let small =
            CUDA.private_executor(0, &ExecutorOptions::new().memory_limit(4 << 20)).unwrap();
        let cudnn = with_cudnn().unwrap();
        let shapes = [
            (7, [23, 19], Window::new([3, 5]).padding([1, 3])),
            (2, [3, 2501], Window::new([3, 5]).stride([1, 2]).padding([0, 4])),
            (1100, [4, 5], Window::new([3, 3]).stride([2, 1])),
        ];
        for (batch, size, window) in shapes {
            for layout in [Layout::Nhwc, Layout::Nchw] {
                let conv =
                    Conv2d::new(Images { layout, batch, channels: 4, size }, 2, window).groups(2);
                let products = || sim.calls_to("cublasGemmStridedBatchedEx_64");
                let (before, expected) = (products(), convolve(&cudnn, &conv).unwrap());
                assert_eq!(products(), before, "cuDNN did not do {conv:?}");
                assert!(convolve(&small, &conv).unwrap() == expected, "{conv:?}");
                assert!(products() >= before + 6, "{conv:?} was one piece");
            }
        }
    });
}

#[test]
fn what_cudnn_cannot_do_goes_to_our_kernels() {
    isolated(|sim| {
        let (native, cudnn) = (open(CUDA, 0).unwrap(), with_cudnn().unwrap());
        assert_eq!(native.provider(Library::Dnn).unwrap(), "native");
        let uneven = Window { padding: [[0, 2], [1, 0]], ..Window::new([2, 2]) };
        for window in [uneven, Window::new([2, 2]).dilation([2, 1])] {
            let conv = Conv2d::new(Images::nhwc(2, 5, 4, 3), 2, window);
            assert_eq!(convolve(&cudnn, &conv).unwrap(), convolve(&native, &conv).unwrap());
        }
        // Only the forward pass has an algorithm that dilates.
        let calls = ["Forward", "BackwardData"]
            .map(|pass| sim.calls_to(&format!("cudnnConvolution{pass}")));
        assert_eq!(calls, [1, 0]);
    });
}

/// Opens every library, and calls each on a stream and from a graph.
fn use_libraries(executor: &Executor) -> Result<Vec<f32>> {
    let (stream, recorder) = (executor.stream()?, executor.recorder());
    let plan = executor.fft_plan(&FftSpec::new(FftKind::RealInverse, DataType::F32, &[1, 3]))?;
    let conv = Conv2d::new(Images::nhwc(1, 1, 3, 1), 1, Window::new([1, 1]));
    let calls = |sink: &se_core::Sink, y: &mut se_core::Buffer<f32>| {
        let (mut noise, mut signal, mut sum) =
            (sink.zeros::<f32>(4)?, sink.zeros(3)?, sink.zeros(1)?);
        sink.random_uniform(Philox::new(3), &mut noise)?;
        sink.fft(&plan, noise.view().cast::<Complex32>()?, &mut signal)?;
        sink.dot(3, (&signal, 1), (&*y, 1), &mut sum)?;
        sink.conv2d(&conv, &signal, &sum, None, Activation::None, &mut *y)?;
        sink.gemm(&Gemm::new(3, 1, 1).beta(1.0), &signal, &sum, y)
    };
    let mut y = stream.upload(&[1.0; 3])?;
    calls(&stream, &mut y)?;
    calls(&recorder, &mut recorder.slot("y", 3)?)?;
    stream.submit(&recorder.finish()?, [Binding::write("y", &mut y)])?;
    stream.download(&y)
}

#[test]
fn a_failure_of_any_library_call_is_reported_and_leaks_nothing() {
    isolated(|sim| {
        for open in [with_cudnn, || open(VENDORS[1].1, 0)] {
            let before = sim.calls_by_name();
            let expected = use_libraries(&open().unwrap()).unwrap();
            assert_no_leak(sim, "with no failure");
            let libraries = ["cublas", "cufft", "cudnn", "rocblas", "hipfft"];
            let calls = sim.calls_by_name().into_iter();
            for (name, count) in
                calls.filter(|(name, _)| libraries.iter().any(|it| name.starts_with(it)))
            {
                let count = count - before.get(&name).unwrap_or(&0);
                // The first is on a stream, and the last in a capture.
                for nth in [1, count].into_iter().take(count as usize) {
                    sim.fail(Failure::of(&name).nth(nth));
                    let outcome = use_libraries(&open().unwrap());
                    assert_no_leak(sim, &format!("after failing call {nth} of {name}"));
                    assert!(sim.stop_failing().is_some());
                    match outcome {
                        Ok(values) => {
                            assert!(values == expected && name.contains("estroy"), "{name}")
                        }
                        Err(error) => assert!(error.to_string().contains(&name), "{name}: {error}"),
                    }
                }
            }
        }
    });
}

/// The simulator has only the libraries of CUDA 13, which a driver for 12 cannot run.
#[test]
fn a_missing_library_disables_only_what_needs_it() {
    isolated(|sim| {
        sim.set_version(se_sim_driver::Vendor::Cuda, 12_080);
        let stream = open(CUDA, 0).unwrap().stream().unwrap();
        if stream.executor().supports(Library::Blas) {
            return println!("skipped: this machine has a real cuBLAS 12");
        }
        let (x, mut y) = (stream.upload(&[0f32; 2]).unwrap(), stream.zeros(2).unwrap());
        let conv = Conv2d::new(Images::nchw(1, 1, 1, 2), 1, Window::new([1, 1]));
        let error = stream.conv2d(&conv, &x, x.slice(..1).unwrap(), None, Activation::None, &mut y);
        let error = error.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Unavailable);
        assert!(error.to_string().contains("libcublas.so.12"), "{error}");

        stream.random_uniform(Philox::new(0), &mut y).unwrap();
        stream.softmax([1, 2], &x, &mut y).unwrap();
        assert_eq!(stream.download(&y).unwrap(), [0.5; 2]);
        assert_eq!(sim.calls_to("nvrtcCompileProgram"), 0);
    });
}
