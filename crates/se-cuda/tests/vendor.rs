//! Checks against NVIDIA's real libraries and headers. They need no GPU: `ci/vendor.sh` runs them.

use std::fmt::Write;
use std::mem::offset_of;
use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use cudarc::driver::sys;
use se_core::{Architecture, ErrorKind};
use se_gpu::image::{Format, Image};
use se_gpu::status::{DriverError, code};
use se_gpu::{delay, rtc};

#[path = "../examples/ptx.rs"]
#[allow(dead_code, reason = "only the example runs `main`")]
mod ptx;

const SM_90: Architecture = Architecture::Cuda { major: 9, minor: 0 };

fn toolkit(path: &str) -> PathBuf {
    PathBuf::from(env::var_os("CUDA_HOME").expect("CUDA_HOME names a toolkit")).join(path)
}

#[track_caller]
fn succeeds(command: &mut Command) {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

/// `cuInit` is reached only after every symbol has resolved.
#[test]
#[ignore = "needs libcuda, with no device visible"]
fn every_symbol_resolves_and_no_device_is_reported_cleanly() {
    let error = se_cuda::driver().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unavailable);
    assert_eq!(
        error.downcast_ref::<DriverError>().map(|source| source.call),
        Some("cuInit"),
        "{error}"
    );
    assert!(error.to_string().contains("CUDA_ERROR_NO_DEVICE: no CUDA-capable device"), "{error}");
}

#[test]
#[ignore = "needs NVRTC"]
fn the_delay_kernel_compiles_to_a_cubin_and_to_ptx() {
    for (architecture, format) in [("sm_90", Format::Cubin), ("compute_90", Format::Ptx)] {
        let code = se_cuda::compile(delay::SOURCE, architecture, &[]).unwrap();
        assert_eq!(Format::of(&code), Some(format));
        let image = Image::new(&code, &SM_90).unwrap();
        assert!(image.declaration(delay::SYMBOL).is_some());
        assert_eq!(image.bytes(), code);
        let error = Image::new(&code, &Architecture::Cuda { major: 8, minor: 6 }).unwrap_err();
        assert!(error.to_string().contains("is for sm_90, and"), "{error}");
    }
}

#[test]
#[ignore = "needs NVRTC 13.0, and ptxas in CUDA_HOME"]
fn the_checked_in_ptx_is_current_and_assembles() {
    let folder = tempfile::tempdir().unwrap();
    for (path, generated) in ptx::generate().unwrap() {
        assert_eq!(fs::read_to_string(&path).unwrap(), generated, "run `cargo xtask ptx`");
        let mut ptxas = Command::new(toolkit("bin/ptxas"));
        succeeds(ptxas.arg("-arch=sm_90").arg(path).current_dir(&folder));
    }
}

#[test]
#[ignore = "needs NVRTC"]
fn the_conformance_kernels_compile() {
    let code = se_cuda::compile(se_conformance::KERNELS, "sm_90", &[]).unwrap();
    let image = Image::new(&code, &SM_90).unwrap();
    for symbol in [c"advance", c"widen", c"shift", c"reverse_dynamic", c"reverse_64"] {
        assert!(image.declaration(symbol).is_some(), "{symbol:?}");
    }
}

#[test]
#[ignore = "needs ptxas and fatbinary in CUDA_HOME"]
fn real_containers_are_read() {
    let folder = tempfile::tempdir().unwrap();
    let tool = |name, arguments: &[&str]| {
        succeeds(Command::new(toolkit(name)).args(arguments).current_dir(&folder));
    };
    let ptx = include_str!("../src/delay.ptx").replacen("\n{", "\n.reqntid 32, 2\n{", 1);
    fs::write(folder.path().join("k.ptx"), ptx).unwrap();
    tool("bin/ptxas", &["-arch=sm_90", "k.ptx", "-o", "k.cubin"]);
    tool("bin/fatbinary", &["--create=k.fatbin", "--image3=kind=elf,sm=90,file=k.cubin"]);

    let cubin = Image::new(&fs::read(folder.path().join("k.cubin")).unwrap(), &SM_90).unwrap();
    assert_eq!(cubin.declaration(delay::SYMBOL).unwrap().required_block, Some([32, 2].into()));
    for mode in ["none", "speed", "default", "size"].map(|mode| format!("--compress-mode={mode}")) {
        for entry in ["--image3=kind=elf,sm=90,file=k.cubin", "--image3=kind=ptx,sm=75,file=k.ptx"]
        {
            tool("bin/fatbinary", &["--create=z.fatbin", "--compress-all", &mode, entry]);
            let image =
                Image::new(&fs::read(folder.path().join("z.fatbin")).unwrap(), &SM_90).unwrap();
            assert_eq!(
                image.declaration(delay::SYMBOL),
                cubin.declaration(delay::SYMBOL),
                "{mode}"
            );
        }
    }
    let fatbin = fs::read(folder.path().join("k.fatbin")).unwrap();
    Image::new(&fatbin, &SM_90).unwrap();
    Image::new(&fatbin[..fatbin.len() - 1], &SM_90).unwrap_err();
    let error = Image::new(&fatbin, &Architecture::Cuda { major: 12, minor: 0 }).unwrap_err();
    assert_eq!(error.to_string(), "the fatbin is for sm_90, and the device is sm_120");
}

#[test]
#[ignore = "needs NVRTC"]
fn options_reach_the_compiler() {
    let source = "\u{feff}extern \"C\" __global__ void set(int* x) {\r\n *x = VALUE; }\0";
    let ptx = se_cuda::compile(source, "sm_80", &["-DVALUE=12345", "-arch=compute_90a"]).unwrap();
    let ptx = String::from_utf8(ptx).unwrap();
    assert!(ptx.contains("12345") && ptx.contains(".target sm_90a"), "{ptx}");
}

#[test]
#[ignore = "needs NVRTC"]
fn a_compile_error_names_its_cause() {
    for (source, architecture, options, expected) in [
        ("\n__global__ void f() { oops; }", "sm_90", &[][..], "(2): error: identifier \"oops\""),
        ("", "sm_90", &["--no-such-option"], "--no-such-option"),
        ("", "gfx942", &[], "no architecture `gfx942`"),
        ("", "sm_91", &[], "no architecture `sm_91`"),
        ("a\0b", "sm_90", &[], "NUL at byte 1"),
    ] {
        let error = se_cuda::compile(source, architecture, options).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidArgument, "{error}");
        assert!(error.to_string().contains(expected), "{error}");
    }
}

/// Has the C++ compiler hold the headers to what the crate's source assumes.
#[test]
#[ignore = "needs cuda.h and nvrtc.h in CUDA_HOME, and a C++ compiler"]
fn names_constants_and_layouts_match_the_headers() {
    let mut probe = "#include <cstddef>\n#include <cuda.h>\n#include <nvrtc.h>\n".to_owned();
    let mut equal =
        |c: &str, ours: i64| writeln!(probe, "static_assert({c} == {ours}, \"\");").unwrap();
    macro_rules! layout {
        ($type:ident: $($field:ident)*) => {
            equal(concat!("sizeof(", stringify!($type), ")"), size_of::<sys::$type>() as i64);
            $(equal(stringify!(offsetof($type, $field)), offset_of!(sys::$type, $field) as i64);)*
        };
    }
    macro_rules! constants {
        ($prefix:literal, $module:path: $($name:ident)*) => {{
            use $module as module;
            $(equal(concat!($prefix, stringify!($name)), module::$name as i64);)*
        }};
    }
    layout!(CUlaunchConfig: gridDimX gridDimY gridDimZ blockDimX blockDimY blockDimZ
        sharedMemBytes hStream attrs numAttrs);
    layout!(CUlaunchAttribute: id value);
    layout!(CUgraphNodeParams: reserved0 reserved2);
    layout!(CUDA_KERNEL_NODE_PARAMS_v3: func gridDimX gridDimY gridDimZ blockDimX blockDimY blockDimZ
        sharedMemBytes kernelParams extra);
    layout!(CUDA_MEMCPY_NODE_PARAMS: copyCtx copyParams);
    layout!(CUDA_MEMCPY3D: srcMemoryType srcHost srcDevice dstMemoryType dstHost dstDevice
        srcPitch srcHeight dstPitch dstHeight WidthInBytes Height Depth);
    layout!(CUDA_MEMSET_NODE_PARAMS_v2: dst value elementSize width height ctx);
    layout!(CUDA_CHILD_GRAPH_NODE_PARAMS: graph);
    layout!(CUDA_CONDITIONAL_NODE_PARAMS: handle size phGraph_out ctx);
    equal(
        "offsetof(CUgraphNodeParams, kernel)",
        offset_of!(sys::CUgraphNodeParams, __bindgen_anon_1) as i64,
    );
    equal(
        "offsetof(CUDA_CONDITIONAL_NODE_PARAMS, type)",
        offset_of!(sys::CUDA_CONDITIONAL_NODE_PARAMS, type_) as i64,
    );
    constants!("", sys::CUgraphNodeType: CU_GRAPH_NODE_TYPE_KERNEL CU_GRAPH_NODE_TYPE_MEMCPY
        CU_GRAPH_NODE_TYPE_MEMSET CU_GRAPH_NODE_TYPE_GRAPH CU_GRAPH_NODE_TYPE_CONDITIONAL);
    constants!("", sys::CUgraphConditionalNodeType: CU_GRAPH_COND_TYPE_WHILE CU_GRAPH_COND_TYPE_SWITCH);
    constants!("", sys::CUstreamCaptureMode: CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
    constants!("CUDA_", code: SUCCESS);
    constants!("CUDA_ERROR_", code: INVALID_VALUE OUT_OF_MEMORY DEINITIALIZED NOT_FOUND NOT_READY
        PEER_ACCESS_ALREADY_ENABLED LAUNCH_FAILED);
    constants!("NVRTC_ERROR_", rtc::code: OUT_OF_MEMORY INVALID_INPUT INVALID_OPTION COMPILATION
        BUILTIN_OPERATION_FAILURE);
    constants!("", sys: CU_MEMHOSTALLOC_PORTABLE CU_MEMHOSTALLOC_DEVICEMAP
        CU_MEMHOSTREGISTER_PORTABLE CU_MEMHOSTREGISTER_DEVICEMAP CU_MEMHOSTREGISTER_READ_ONLY);

    // A name that the header redefines is an old ABI.
    let table = include_str!("../src/api.rs").split("fn cu").skip(1);
    let calls: Vec<_> = table.map(|rest| rest.split_once('(').unwrap().0).collect();
    assert!(calls.contains(&"MemAlloc_v2"));
    for call in calls {
        writeln!(probe, "#ifdef cu{call}\n#error cu{call} is superseded\n#endif").unwrap();
        writeln!(probe, "static_assert(sizeof(&cu{call}), \"\");").unwrap();
    }

    let file = tempfile::Builder::new().suffix(".cc").tempfile().unwrap();
    fs::write(&file, probe).unwrap();
    succeeds(
        Command::new("c++").args(["-fsyntax-only", "-I"]).arg(toolkit("include")).arg(file.path()),
    );
}

#[test]
#[ignore = "needs NVRTC, with the toolkit's headers beside it"]
fn source_may_include_the_toolkits_headers() {
    let source = "#include <cuda_runtime.h>\n#include <cuda_fp16.h>\n#include <cuda_bf16.h>\n\
        extern \"C\" __global__ void f(__half* x, __nv_bfloat16* y) { *x = __hadd(*x, *x); *y = 1.f; }";
    let image = Image::new(&se_cuda::compile(source, "sm_90", &[]).unwrap(), &SM_90).unwrap();
    assert!(image.declaration(c"f").is_some());
}

/// The compiler holds each constant to the headers, and the linker finds each call in NVIDIA's stubs.
/// cuDNN has no stub, so its calls are only declared.
#[cfg(feature = "fft")]
#[test]
#[ignore = "needs the math libraries' headers and stubs in SE_VENDOR, and a C++ compiler"]
fn the_math_libraries_have_our_calls_and_constants() {
    use se_gpu::math::fft::code as fft;

    let mut probe = "#include <cublas_v2.h>\n#include <cudnn.h>\n#include <cufft.h>\n".to_owned();
    let cublas = include_str!("../src/math/cublas.rs");
    let (cufft, cudnn) =
        (include_str!("../src/math/cufft.rs"), include_str!("../src/math/cudnn.rs"));
    let (mut constants, mut calls) = (0, 0);
    for line in [cublas, cufft, cudnn].into_iter().flat_map(str::lines) {
        if let Some((name, value)) =
            line.strip_prefix("const CU").and_then(|it| it.split_once(": c_int ="))
        {
            writeln!(probe, "static_assert(CU{name} == {});", value.trim_end_matches(';')).unwrap();
            constants += 1;
        } else if let Some((name, _)) =
            line.strip_prefix("        fn cu").and_then(|it| it.split_once('('))
        {
            writeln!(probe, "#ifdef cu{name}\n#error cu{name} is superseded\n#endif").unwrap();
            let value = if name.starts_with("dnn") { "sizeof" } else { "" };
            writeln!(probe, "auto uses_{name} = {value}(&cu{name});").unwrap();
            calls += 1;
        }
    }
    assert!(constants > 30 && calls > 40, "{constants} constants and {calls} calls were found");
    macro_rules! fft_constants {
        ($($name:ident)*) => {$(
            writeln!(probe, "static_assert(CUFFT_{} == {});", stringify!($name), fft::$name).unwrap();
        )*};
    }
    fft_constants!(FORWARD INVERSE C2C R2C C2R Z2Z D2Z Z2D INVALID_PLAN ALLOC_FAILED INVALID_VALUE
        INTERNAL_ERROR EXEC_FAILED SETUP_FAILED INVALID_SIZE NOT_IMPLEMENTED NOT_SUPPORTED);

    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("probe.cc"), probe + "int main() {}\n").unwrap();
    let vendor = PathBuf::from(env::var_os("SE_VENDOR").expect("ci/vendor.sh sets SE_VENDOR"));
    let math = vendor.join(format!("math/targets/{}-linux", env::consts::ARCH));
    let mut compiler = Command::new("c++");
    compiler
        .args(["-std=c++17", "probe.cc", "-lcublas", "-lcufft", "-L"])
        .arg(math.join("lib/stubs"));
    for root in [math, vendor.join("math"), vendor.join("math-python/nvidia/cu13"), toolkit("")] {
        compiler.arg("-I").arg(root.join("include"));
    }
    succeeds(compiler.current_dir(&folder));
}
