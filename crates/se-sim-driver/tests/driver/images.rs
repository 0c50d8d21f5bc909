//! What loading accepts and refuses.

use std::ffi::CStr;

use se_sim_driver::{Vendor, isolated};

use crate::gpu::*;

const SOURCE: &str = "struct S { int a[5]; }; extern \"C\" __global__ void k(S, char, int*) {}";
const LAYOUT: [[usize; 2]; 3] = [[0, 20], [20, 1], [24, 8]];

const PTX: &str = ".version 8.0\n.target sm_80\n.address_size 64
    .global .align 4 .b8 table[8] = {1, 2, 0, 0, 3};
    // .entry commented() {
    .visible .entry k(.param .align 4 .b8 s[20], .param .u8 c, .param .u64 .ptr .global .align 1 p)
    .reqntid 128
    { .reg .b32 %r<2>; { ld.global.b32 %r1, [table]; } ret; }\0";

fn params(function: usize) -> Vec<[usize; 2]> {
    let param = |index: usize| {
        try_out(|p: *mut [usize; 2]| {
            c!(cuFuncGetParamInfo(function, index, p, p.cast::<usize>().wrapping_add(1)))
        })
    };
    (0..).map_while(|index| param(index).ok()).collect()
}

/// Hides the host library in a compiled image, which leaves what a real one has.
fn as_real(mut image: Vec<u8>) -> Vec<u8> {
    let at = image.windows(11).position(|name| name == b"se_sim.host" || name == b"se-sim-host");
    image[at.unwrap()] = b'x';
    image
}

#[test]
fn compiled_images_describe_their_kernels_in_the_vendors_formats() {
    on_both(|_, gpu| {
        for arch in gpu.pick(
            ["-arch=sm_90", "-arch=compute_80"],
            ["--offload-arch=gfx942", "--offload-arch=gfx942:xnack-"],
        ) {
            let image = gpu.compile_with(SOURCE, &[arch]).unwrap();
            for (image, status) in [(image.clone(), 0), (as_real(image), 801)] {
                let kernel = gpu.function(gpu.load(&image).unwrap(), "k").unwrap();
                assert_eq!(gpu.launch(gpu.stream, kernel, ONE_THREAD, &[0; 3]), status);
                assert!(gpu.vendor == Vendor::Hip || params(kernel) == LAYOUT);
            }
        }
    });
}

#[test]
fn real_ptx_is_described_but_not_run() {
    isolated(|_| {
        let gpu = Gpu::open(Vendor::Cuda);
        let module = gpu.load(PTX.as_bytes()).unwrap();
        let kernel = gpu.function(module, "k").unwrap();
        assert_eq!(params(kernel), LAYOUT);
        assert_eq!(gpu.function(module, "commented"), Err(500));
        let table = out(|p| c!(cuModuleGetGlobal_v2(p, 0_usize, module, c"table".as_ptr())));
        assert_eq!(gpu.read(gpu.stream, table, 2), [0x201, 3]);
        let launch =
            |threads| gpu.launch(gpu.stream, kernel, ([1; 3], [threads, 1, 1], 0), &[0; 3]);
        assert_eq!([launch(64), launch(128)], [INVALID_VALUE, 801]);
    });
}

#[test]
fn ptx_that_is_too_new_or_cut_short_is_refused_with_a_log() {
    isolated(|_| {
        Gpu::open(Vendor::Cuda);
        for (old, new, status, word) in [
            ("8.0", "9.1", 222, "9.1"),
            ("sm_80", "sm_100", 218, "sm_100"),
            ("ret; }", "", 218, "cut short"),
        ] {
            let (text, mut log) = (PTX.replace(old, new), [1_u8; 200]);
            let mut values = [log.as_mut_ptr() as usize, log.len()];
            let module = try_out::<usize>(|p| {
                c!(cuModuleLoadDataEx(p, text.as_ptr(), 2, &[5, 6], &raw mut values))
            });
            assert_eq!(module, Err(status));
            assert!(CStr::from_bytes_until_nul(&log).unwrap().to_str().unwrap().contains(word));
        }
    });
}

#[test]
fn binaries_for_other_devices_and_truncated_ones_are_refused() {
    on_both(|_, gpu| {
        let other_arch =
            gpu.compile_with(SOURCE, &[gpu.pick("-arch=sm_80", "--offload-arch=gfx942:xnack+")]);
        assert_eq!(gpu.load(&other_arch.unwrap()), Err(209));
        let other_vendor = Gpu { vendor: gpu.pick(Vendor::Hip, Vendor::Cuda), ..gpu };
        assert_eq!(gpu.load(&other_vendor.compile(SOURCE)), Err(200));
        let image = gpu.compile(SOURCE);
        for kept in [3, 20, 64, image.len() / 2, image.len() - 64] {
            let mut truncated = image.clone();
            truncated[kept..].fill(0);
            assert_eq!(gpu.load(&truncated), Err(200), "{kept} bytes");
        }
    });
}

#[test]
fn a_container_gives_the_member_for_this_device() {
    on_both(|_, gpu| {
        let other =
            gpu.compile_with(SOURCE, &[gpu.pick("-arch=sm_80", "--offload-arch=gfx90a")]).unwrap();
        let words =
            |words: &[usize]| words.iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<_>>();
        let pack = |members: &[&[u8]]| {
            if gpu.vendor == Vendor::Cuda {
                let entry = |member: &&[u8]| {
                    [&words(&[64 << 32 | 2, member.len(), 0, 0, 0, 0, 0, 0]), *member].concat()
                };
                let entries: Vec<_> = members.iter().flat_map(entry).collect();
                return [words(&[0x0010_0001_ba55_ed50, entries.len()]), entries].concat();
            }
            let mut bundle = [&b"__CLANG_OFFLOAD_BUNDLE__"[..], &words(&[members.len()])].concat();
            let mut offset = 32 + 24 * members.len();
            for member in members {
                bundle.extend(words(&[offset, member.len(), 0]));
                offset += member.len();
            }
            [bundle, members.concat()].concat()
        };
        assert_eq!(gpu.load(&pack(&[&other])), Err(209));
        let module = gpu.load(&pack(&[&other, &gpu.compile(SOURCE)])).unwrap();
        assert!(gpu.function(module, "k").is_ok());
    });
}
