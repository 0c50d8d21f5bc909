//! Checks against AMD's real libraries. They need no GPU: `ci/vendor.sh` runs them.

use se_core::{Architecture, ErrorKind};
use se_gpu::delay;
use se_gpu::image::{Image, processors};
use se_gpu::status::DriverError;

fn device(gfx: &str) -> Architecture {
    Architecture::Rocm { gfx: gfx.into(), features: vec!["sramecc+".into(), "xnack-".into()] }
}

/// `hipInit` is reached only after every symbol has resolved.
#[test]
#[ignore = "needs the HIP runtime, with no device visible"]
fn every_symbol_resolves_and_no_device_is_reported_cleanly() {
    let error = se_rocm::driver().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unavailable);
    assert!(error.downcast_ref::<DriverError>().is_some(), "{error}");
    assert!(error.to_string().contains("hipErrorNoDevice"), "{error}");
}

/// A library that is opened at run time stays out of the program's own scope.
#[test]
#[ignore = "needs the HIP runtime"]
fn the_runtime_is_linked_only_with_the_hip_sys_feature() {
    let _ = se_rocm::driver();
    let linked = se_gpu::library::Library::process().symbol("hipInit").is_ok();
    assert_eq!(linked, cfg!(feature = "hip-sys"));
}

#[test]
#[ignore = "needs hiprtc"]
fn the_delay_kernel_compiles_and_declares_its_parameters() {
    for gfx in ["gfx90a", "gfx942", "gfx1100", "gfx1201"] {
        let image =
            Image::new(&se_rocm::compile(delay::SOURCE, gfx, &[]).unwrap(), &device(gfx)).unwrap();
        assert_eq!(image.declaration(delay::SYMBOL).unwrap().parameter_sizes, Some(vec![8, 8]));
    }
}

#[test]
#[ignore = "needs hiprtc"]
fn the_conformance_kernels_compile_with_the_parameters_that_the_suite_passes() {
    let code = se_rocm::compile(se_conformance::KERNELS, "gfx942", &[]).unwrap();
    let image = Image::new(&code, &device("gfx942")).unwrap();
    for (symbol, sizes) in [
        (c"widen", vec![1, 8, 2, 8, 4, 8, 8]),
        (c"shift", vec![32, 4, 8]),
        (c"reverse_dynamic", vec![4, 8]),
    ] {
        assert_eq!(image.declaration(symbol).unwrap().parameter_sizes, Some(sizes));
    }
}

#[test]
#[ignore = "needs hiprtc"]
fn options_reach_the_compiler_and_hidden_parameters_are_left_out() {
    let source = "\u{feff}struct Three { int x[COUNT]; };\r\n\
        extern \"C\" __global__ __launch_bounds__(128)\r\n\
        void f(int* out, Three three, char c) { *out = three.x[0] + c + gridDim.x; }";
    let code = se_rocm::compile(source, "gfx90a", &["-DCOUNT=3", "--offload-arch=gfx942"]).unwrap();
    let image = Image::new(&code, &device("gfx942")).unwrap();
    let kernel = image.declaration(c"f").unwrap();
    assert_eq!(kernel.parameter_sizes, Some(vec![8, 12, 1]));
    assert_eq!((kernel.required_block, kernel.max_threads), (None, Some(128)));
}

/// Each target is refused, or else read back from the code: none crashes the compiler.
#[test]
#[ignore = "needs hiprtc"]
fn targets_in_real_code_objects_match_the_table() {
    let mut compiled = 0;
    for processor in processors() {
        let targets =
            [":sramecc-:xnack+", ":xnack+", ""].map(|features| format!("{processor}{features}"));
        let first = targets
            .iter()
            .find_map(|target| Some((target, se_rocm::compile("", target, &[]).ok()?)));
        let Some((target, code)) = first else { continue };
        let error = Image::new(&code, &device("gfx0")).unwrap_err();
        assert!(error.to_string().contains(&format!("is for {target}, and")), "{target}: {error}");
        compiled += 1;
    }
    assert!(compiled >= 30, "only {compiled} processors compiled");
}

#[test]
#[ignore = "needs hiprtc"]
fn a_compile_error_names_its_cause() {
    for (source, architecture, options, expected) in [
        (
            "\n__global__ void f() { oops; }",
            "gfx942",
            &[][..],
            ":2:23: error: use of undeclared identifier 'oops'",
        ),
        ("", "gfx942", &["--no-such-option"], "--no-such-option"),
        ("", "sm_90", &[], "no architecture `sm_90`"),
        ("", "gfx942", &["--offload-arch", "gfx1"], "no architecture `gfx1`"),
        ("", "gfx1100:xnack+", &[], "gfx1100 has no feature setting `xnack+`"),
    ] {
        let error = se_rocm::compile(source, architecture, options).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidArgument, "{error}");
        assert!(error.to_string().contains(expected), "{error}");
    }
}

#[test]
#[ignore = "needs hiprtc"]
fn source_may_include_the_runtimes_header() {
    let source = "#include <hip/hip_runtime.h>\n\
        extern \"C\" __global__ void f(int* x) { atomicAdd(x, threadIdx.x); }";
    let image = Image::new(&se_rocm::compile(source, "gfx942", &[]).unwrap(), &device("gfx942"));
    assert!(image.unwrap().declaration(c"f").is_some());
}

#[cfg(all(feature = "fft", feature = "rng", feature = "dnn"))]
#[test]
#[ignore = "needs hiprtc"]
fn the_math_kernels_compile_with_the_parameters_that_their_providers_pass() {
    use se_gpu::math::{dnn, fft, rng};

    for (source, symbol, sizes) in [
        (rng::SOURCE, c"se_philox", vec![24, 4, 8, 8]),
        (fft::SOURCE, c"se_scale_f64", vec![8; 4]),
        (dnn::SOURCE, c"se_unfold", vec![60, 8, 8, 8, 8]),
    ] {
        for gfx in ["gfx942", "gfx1100"] {
            let image =
                Image::new(&se_rocm::compile(source, gfx, &[]).unwrap(), &device(gfx)).unwrap();
            assert_eq!(image.declaration(symbol).unwrap().parameter_sizes.as_ref(), Some(&sizes));
        }
    }
}

/// No package has hipFFT's header. AMD's Python bindings are generated from it.
#[cfg(feature = "fft")]
#[test]
#[ignore = "needs python3, and AMD's bindings in SE_VENDOR"]
fn hipfft_has_our_calls_and_constants() {
    use se_gpu::math::fft::code;

    let vendor = std::env::var_os("SE_VENDOR").expect("ci/vendor.sh sets SE_VENDOR");
    let packages = std::path::Path::new(&vendor).join("math-python");
    let theirs = std::fs::read_to_string(packages.join("rocm/bindings/cyhipfft.pxd")).unwrap();
    let calls: Vec<_> = include_str!("../src/math/hipfft.rs").split("fn hipfft").skip(1).collect();
    assert_eq!(calls.len(), 12);
    // Each parameter has 32 or 64 bits.
    let narrow = |list: &str, is_narrow: fn(&str) -> bool| -> Vec<_> {
        let parameters = list.split_once(')').unwrap().0.split(',').map(str::trim);
        parameters.filter(|it| !it.is_empty()).map(is_narrow).collect()
    };
    for call in calls {
        let (name, ours) = call.split_once('(').unwrap();
        let (_, declared) = theirs.split_once(&format!("_t hipfft{name}(")).expect(name);
        let is_int = |it: &str| {
            !it.contains('*') && (it.starts_with("int ") || it.starts_with("hipfftType"))
        };
        assert_eq!(narrow(ours, |it| it.ends_with(": c_int")), narrow(declared, is_int), "{name}");
    }

    let mut script = "from rocm.bindings import hipfft as h\n".to_owned();
    script += &format!(
        "assert (h.HIPFFT_FORWARD, h.HIPFFT_BACKWARD) == {:?}\n",
        (code::FORWARD, code::INVERSE)
    );
    macro_rules! enumerators {
        ($type:literal: $($name:ident)*) => {$(
            script += &format!("assert h.{}.HIPFFT_{} == {}\n", $type, stringify!($name), code::$name);
        )*};
    }
    enumerators!("hipfftType_t": C2C R2C C2R Z2Z D2Z Z2D);
    enumerators!("hipfftResult_t": INVALID_PLAN ALLOC_FAILED INVALID_VALUE INTERNAL_ERROR EXEC_FAILED
        SETUP_FAILED INVALID_SIZE NOT_IMPLEMENTED NOT_SUPPORTED);
    let mut python = std::process::Command::new("python3");
    let output = python.args(["-c", &script]).env("PYTHONPATH", packages).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}
