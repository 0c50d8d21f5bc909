//! `se` on the simulated driver, whose compilers make the images here. None of this ran on a GPU.

use std::process::Command;

use ruzstd::encoding::{CompressionLevel, compress_to_vec};
use se_platform::{compile_cuda, compile_hip};
use se_sim_driver::isolated;

use crate::{Folder, SE, succeeds};

const SOURCE: &str = r#"
extern "C" __global__ void saxpy(float a, const float* x, float* y) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    y[i] += a * x[i];
}
extern "C" __global__ void trap(float*) { __builtin_trap(); }
"#;
const ARGUMENTS: &str = "--scalar f32=2 --in x.npy --inout y.npy=z.npy";

/// Little-endian numbers, each padded to a width.
fn pack(fields: &[(usize, usize)]) -> Vec<u8> {
    let bytes = |&(value, width): &(usize, usize)| {
        value.to_le_bytes().into_iter().chain(std::iter::repeat(0)).take(width)
    };
    fields.iter().flat_map(bytes).collect()
}

/// A fatbin of one sm_90 cubin, laid out as `fatbinary` 13.0 does.
fn fatbin(cubin: &[u8], compress: bool) -> Vec<u8> {
    let packed = compress_to_vec(cubin, CompressionLevel::Fastest);
    let (code, flags) = if compress { (&packed[..], 0x8011) } else { (cubin, 0x11) };
    let header = [(0xba55_ed50, 4), (1, 2), (16, 2), (64 + code.len(), 8)];
    let sizes = [(0x0101_0002, 4), (64, 4), (code.len(), 8), (code.len(), 12)];
    let rest = [(90, 12), (flags, 16), (cubin.len(), 8)];
    [pack(&header), pack(&sizes), pack(&rest), code.into()].concat()
}

/// A compressed offload bundle of one code object, laid out as Clang 19 does.
fn compressed_bundle(object: &[u8]) -> Vec<u8> {
    let table = pack(&[(1, 8), (59, 8), (object.len(), 8), (3, 8)]);
    let bundle = [b"__CLANG_OFFLOAD_BUNDLE__", &table[..], b"hip", object].concat();
    let packed = compress_to_vec(&bundle[..], CompressionLevel::Fastest);
    let header = pack(&[(2, 2), (1, 2), (24 + packed.len(), 4), (bundle.len(), 12)]);
    [b"CCOB", &header[..], &packed].concat()
}

const IMAGES: [&str; 6] = ["k.ptx", "k.cubin", "k.fatbin", "zstd.fatbin", "k.hsaco", "k.hipfb"];

/// A folder with the kernels in every format. The caller is on the simulator, and so is its `se`.
fn folder() -> Folder {
    let folder = Folder::new();
    let cubin = compile_cuda(SOURCE, "sm_90", &[]).unwrap();
    let object = compile_hip(SOURCE, "gfx942", &[]).unwrap();
    folder.write("k.ptx", compile_cuda(SOURCE, "compute_90", &[]).unwrap());
    folder.write("k.fatbin", fatbin(&cubin, false));
    folder.write("zstd.fatbin", fatbin(&cubin, true));
    folder.write("k.hipfb", compressed_bundle(&object));
    folder.write("k.cubin", cubin);
    folder.write("k.hsaco", object);
    folder.write("k.cu", format!("#include <cuda_runtime.h>{SOURCE}"));
    folder.write("k.hip", format!("#include <hip/hip_runtime.h>{SOURCE}"));
    folder.write("k.txt", SOURCE);
    folder
}

#[test]
fn every_format_launches_on_its_own_platform() {
    isolated(|_| {
        let folder = folder();
        let sources = ["k.cu", "k.hip", "--platform ROCm --device 1 k.txt"];
        for code in IMAGES.into_iter().chain(sources) {
            for repeat in ["", "--repeat 3"] {
                let line = format!("launch {code} saxpy --grid 2 --block 2 {repeat} {ARGUMENTS}");
                assert_eq!(folder.run(&line).contains("device time of 3 runs"), !repeat.is_empty());
                assert_eq!(folder.load::<f32>("z.npy"), [12.0, 24.0, 36.0, 48.0], "{line}");
                std::fs::remove_file(folder.path("z.npy")).unwrap();
            }
        }
    });
}

#[test]
fn a_signature_that_disagrees_with_the_code_is_refused() {
    isolated(|_| {
        let folder = folder();
        for code in IMAGES {
            folder
                .refuses(&format!("launch {code} saxpy --in x.npy --out f32[4]=z.npy"), "3 param");
            let wide = ARGUMENTS.replace("f32", "f64");
            folder.refuses(&format!("launch {code} saxpy {wide}"), "8 bytes");
        }
    });
}

#[test]
fn bad_code_or_geometry_is_named_with_its_cause() {
    isolated(|_| {
        let folder = folder();
        for code in IMAGES {
            let whole = std::fs::read(folder.path(code)).unwrap();
            folder.write("cut", &whole[..whole.len() - 9]);
            folder.refuses(&format!("launch cut saxpy {ARGUMENTS}"), "truncated");
        }
        folder.write("old.cubin", compile_cuda(SOURCE, "sm_80", &[]).unwrap());
        folder.write("old.hsaco", compile_hip(SOURCE, "gfx90a", &[]).unwrap());
        folder.write("bad.cu", "extern \"C\" __global__ void saxpy() { oops(); }");
        for (line, cause) in [
            ("k.cubin saxpy --platform rocm", "code for the cuda platform"),
            ("k.hsaco saxpy --platform cuda", "code for the rocm platform"),
            ("k.so saxpy --platform cuda", "code for the host platform"),
            ("old.cubin saxpy", "is for sm_80, and the device is sm_90"),
            ("old.hsaco saxpy", "is for gfx90a, and the device is gfx942"),
            ("bad.cu saxpy", "not declared"),
            ("bad.cu saxpy --platform rocm", "not declared"),
            ("k.ptx paste", "no kernel `paste`"),
            ("zstd.fatbin paste", "no kernel `paste` in code that has saxpy, trap"),
            ("k.ptx saxpy --device 2", "no cuda device 2"),
            ("k.ptx saxpy --grid 1,65536", "grid axis y is 65536"),
            ("k.hsaco saxpy --block 1025", "block axis x is 1025"),
            ("k.hsaco saxpy --grid 4194304 --block 1024", "axis x"),
            ("k.ptx saxpy --block 64,32", "2048"),
            ("k.ptx saxpy --shared 1000000", "1000000 bytes"),
            ("k.ptx saxpy --flush-denormals", "flushes denormals only if"),
        ] {
            folder.refuses(&format!("launch {line} {ARGUMENTS}"), cause);
        }
        folder.refuses("launch k.ptx trap --out f32[1000000000]=z.npy", "out of memory");
    });
}

fn simulated(folder: &Folder, line: &str) -> Command {
    folder.command_with(se_sim_driver::command(SE).unwrap(), line)
}

#[test]
fn a_device_fault_fails_and_writes_nothing() {
    let folder = Folder::new();
    folder.write("k.cu", SOURCE);
    for platform in ["cuda", "rocm"] {
        let line = format!("launch k.cu trap --platform {platform} --out f32[4]=z.npy");
        let output = simulated(&folder, &line).output().unwrap();
        assert_eq!(output.status.code(), Some(1), "{output:?}");
        assert!(!folder.path("z.npy").exists());
    }
}

#[test]
fn devices_says_why_a_platform_is_unavailable() {
    let folder = Folder::new();
    let listing = |name, value| {
        String::from_utf8(succeeds(simulated(&folder, "devices").env(name, value))).unwrap()
    };
    let none = listing("SE_SIM_DEVICES", "0");
    assert!(none.contains("CUDA_ERROR_NO_DEVICE") && none.contains("hipErrorNoDevice"), "{none}");
    let old = listing("SE_SIM_CUDA_VERSION", "12040");
    assert!(old.contains("cuda\n  unavailable: ") && old.contains("12.4"), "{old}");
    assert!(old.contains("rocm\n  0: Simulated MI300X (gfx942)") && old.contains("host\n  0: "));

    folder.write("k.cu", SOURCE);
    let mut launch = simulated(&folder, "launch k.cu saxpy");
    folder.fails(launch.env("SE_SIM_DEVICES", "0"), 1, "CUDA_ERROR_NO_DEVICE");
}

#[test]
fn descriptions_have_the_published_bandwidth_and_block_counts() {
    let output = succeeds(&mut simulated(&Folder::new(), "devices --json"));
    let platforms: Vec<serde_json::Value> = serde_json::from_slice(&output).unwrap();
    for (name, gigabytes_per_second) in [("cuda", 3352), ("rocm", 5324)] {
        let device = &platforms.iter().find(|it| it["name"] == name).unwrap()["devices"][0];
        let bandwidth = device["memory_bandwidth"].as_u64().unwrap();
        assert_eq!(bandwidth / 1_000_000_000, gigabytes_per_second);
        assert_eq!(device["limits"]["blocks_per_core"], 32);
    }
}
