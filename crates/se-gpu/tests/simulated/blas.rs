//! What is particular to the vendors' BLAS. The conformance suite has its arithmetic.

use se_core::blas::{Gemm, Precision, Side, Triangle, Trsm};
use se_core::library::{Complex32, Complex64};
use se_core::{Binding, ErrorKind};
use se_sim_driver::isolated;

use crate::{VENDORS, assert_no_leak, open};

#[test]
fn one_handle_serves_streams_that_come_and_go_and_a_rebound_graph() {
    isolated(|sim| {
        for (_, platform) in VENDORS {
            let executor = open(platform, 1).unwrap();
            let recorder = executor.recorder();
            let (a, mut out) = (recorder.slot::<f32>("a", 4), recorder.slot::<f32>("out", 1));
            let (a, mut square) = (a.unwrap(), recorder.zeros::<f32>(4).unwrap());
            recorder.gemm(&Gemm::new(2, 2, 2), &a, &a, &mut square).unwrap();
            recorder.trsm(&Trsm::new(Side::Left, Triangle::Lower, 2, 2), &a, &mut square).unwrap();
            recorder.axpy(4, 2.0, (&a, 1), (&mut square, 1)).unwrap();
            recorder.scal(4, -1.0, (&mut square, 1)).unwrap();
            recorder.dot(4, (&a, 1), (&square, 1), out.as_mut().unwrap()).unwrap();
            let graph = recorder.finish().unwrap();
            for x in [1f32, 2.0, 4.0] {
                let stream = executor.stream().unwrap();
                let (a, mut out) = (stream.upload(&[x, 0.0, 3.0, 1.0]), stream.zeros::<f32>(1));
                let (a, out) = (a.unwrap(), out.as_mut().unwrap());
                stream
                    .submit(&graph, [Binding::read("a", &a), Binding::write("out", &mut *out)])
                    .unwrap();
                stream.scal(1, 2.0, (&mut *out, 1)).unwrap();
                assert_eq!(stream.download(&*out).unwrap(), [-6.0 * (x * x + 10.0)]);
            }
            drop((graph, a, out, square, executor));
            assert_no_leak(sim, "after BLAS");
        }
        assert_eq!((sim.calls_to("cublasCreate"), sim.calls_to("rocblas_create_handle")), (1, 1));
    });
}

#[test]
fn only_the_call_that_asks_for_tf32_gets_it() {
    isolated(|_| {
        for (_, platform) in VENDORS {
            let stream = open(platform, 0).unwrap().stream().unwrap();
            let fine = 1.0 + f32::EPSILON;
            let (a, b) = (stream.upload(&[fine]).unwrap(), stream.upload(&[1f32]).unwrap());
            let mut c = stream.zeros::<f32>(1).unwrap();
            for (precision, expected) in [(Precision::Tf32, 1.0), (Precision::Full, fine)] {
                stream.gemm(&Gemm::new(1, 1, 1).precision(precision), &a, &b, &mut c).unwrap();
                assert_eq!(stream.download(&c).unwrap(), [expected]);
            }
        }
    });
}

#[test]
fn a_triangular_system_gets_the_workspace_that_rocblas_asks_for() {
    isolated(|_| {
        const ORDER: usize = 520;
        let six = Complex64::from(6.0);
        let stream = open(VENDORS[1].1, 0).unwrap().stream().unwrap();
        // The inverses of the diagonal blocks are more than a product of this shape would get.
        let (a, b) =
            (stream.zeros::<Complex64>(ORDER * ORDER).unwrap(), stream.upload(&[six; ORDER]));
        let trsm = Trsm { unit_diagonal: true, ..Trsm::new(Side::Left, Triangle::Upper, ORDER, 1) };
        let mut b = b.unwrap();
        stream.trsm(&trsm, &a, &mut b).unwrap();
        assert_eq!(stream.download(&b).unwrap(), [six; ORDER]);
    });
}

#[test]
fn a_complex_operand_that_would_fault_the_device_is_refused() {
    isolated(|_| {
        for (_, platform) in VENDORS {
            let stream = open(platform, 0).unwrap().stream().unwrap();
            let mut floats = stream.zeros::<f32>(3).unwrap();
            let x = floats.slice_mut(1..).unwrap().cast::<Complex32>().unwrap();
            let error = stream.scal(1, 2.0, (x, 1)).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::InvalidArgument);
            assert!(error.to_string().contains("BLAS cannot take x"), "{error}");

            let recorder = stream.executor().recorder();
            recorder.scal(1, 2.0, (&mut recorder.slot::<Complex32>("x", 1).unwrap(), 1)).unwrap();
            let x = floats.slice_mut(1..).unwrap().cast::<Complex32>().unwrap();
            let error = stream.submit(&recorder.finish().unwrap(), [Binding::write("x", x)]);
            assert!(error.unwrap_err().to_string().contains("aligned to 8"));
            stream.synchronize().unwrap();
        }
    });
}

#[test]
fn products_take_turns_only_where_rocblas_uses_hipblaslt() {
    isolated(|sim| {
        for (setting, turns) in [("0", 0), ("1", 3)] {
            // SAFETY: the process is this test's, and its other threads read no variable meanwhile.
            unsafe { std::env::set_var("ROCBLAS_USE_HIPBLASLT", setting) };
            let stream = open(VENDORS[1].1, 0).unwrap().stream().unwrap();
            let (a, mut c) = (stream.upload(&[2f32]).unwrap(), stream.upload(&[0f32]).unwrap());
            let mut step = || {
                stream.gemm(&Gemm::new(1, 1, 1).beta(1.0), &a, &a, &mut c).unwrap();
                stream.axpy(1, 1.0, (&a, 1), (&mut c, 1)).unwrap();
            };
            // A cold allocation polls the streams, which can record an event of its own.
            step();
            stream.synchronize().unwrap();
            let before = sim.calls_to("hipEventRecord");
            (0..3).for_each(|_| step());
            assert_eq!(sim.calls_to("hipEventRecord") - before, turns);
            assert_eq!(stream.download(&c).unwrap(), [24.0]);
        }
    });
}
