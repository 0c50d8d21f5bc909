//! Compiling source, and what kernels can do.

use se_sim_driver::{Rule, Vendor, isolated};

use crate::gpu::*;

#[test]
fn every_thread_of_a_grid_runs_once_with_its_indices() {
    on_both(|_, gpu| {
        let kernel = gpu.kernel(
            "(unsigned* __restrict__ x) {
                unsigned block = blockIdx.x + gridDim.x * (blockIdx.y + gridDim.y * blockIdx.z);
                unsigned thread = threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z);
                unsigned i = block * blockDim.x * blockDim.y * blockDim.z + thread;
                x[i] += i + 1;
            }",
        );
        let x = gpu.alloc(720 * 4);
        ok(gpu.launch(gpu.stream, kernel, ([2, 3, 4], [5, 2, 3], 0), &[x]));
        assert!(gpu.read(gpu.stream, x, 720).into_iter().eq(0..720));
    });
}

#[test]
fn barriers_shared_memory_shuffles_and_atomics_make_a_sum() {
    on_both(|_, gpu| {
        let kernel = gpu.kernel(
            "(unsigned* sum) {
                extern __shared__ __align__(16) unsigned values[];
                __shared__ unsigned total[2];
                unsigned t = threadIdx.x;
                values[t] = blockIdx.x * blockDim.x + t;
                if (t == 0) total[1] = 0;
                __syncthreads();
                unsigned v = values[blockDim.x - 1 - t];
                for (int d = warpSize / 2; d; d /= 2) v += __shfl_down_sync(~0u, v, d);
                if (t % warpSize) return;
                atomicAdd(&total[1], v);
                __syncthreads();
                if (t == 0) atomicAdd(sum, total[1]);
            }",
        );
        assert_eq!(
            out::<i32>(|p| c!(gpu => cuFuncGetAttribute | hipFuncGetAttribute(p, 1, kernel))),
            8
        );
        let sum = gpu.alloc(4);
        ok(gpu.fill(gpu.stream, sum, 0, 1));
        for _ in 0..4 {
            ok(gpu.launch(gpu.stream, kernel, ([3, 1, 1], [256, 1, 1], 1024), &[sum]));
        }
        assert_eq!(gpu.read(gpu.stream, sum, 1), [4 * (0..768).sum::<u32>()]);
    });
}

#[test]
fn kernels_are_found_after_preprocessing_and_variables_belong_to_one_load() {
    on_both(|_, gpu| {
        let source = "\u{feff}#include \"lib/header.h\"
            __device__ unsigned counter = FROM_HEADER;
            extern __shared__ float at_file_scope[];
            template <class T> __global__ void generic(T*) {}
            extern \"C\" __global__ void declared();
            #define KERNEL(name) __global__ void __launch_bounds__(32 * 2) name()
            namespace inner { extern \"C\" {
            #if STEP == 2
            KERNEL(chosen) { counter += STEP + (\"}\"[0] != '}'); }
            #else
            KERNEL(skipped) {}
            #endif
            } }";
        let image = gpu.compile_with(source, &["-DSTEP=2"]).unwrap();
        let modules = [(); 2].map(|()| gpu.load(&image).unwrap());
        assert_eq!(
            ["skipped", "declared"].map(|name| gpu.function(modules[0], name)),
            [Err(500); 2]
        );
        let chosen = gpu.function(modules[0], "chosen").unwrap();
        ok(gpu.launch(gpu.stream, chosen, ONE_THREAD, &[]));
        assert_eq!(
            gpu.launch(gpu.stream, chosen, ([1; 3], [65, 1, 1], 0), &[]),
            gpu.pick(INVALID_VALUE, LAUNCH_FAILED)
        );
        let counters = modules.map(|module| {
            let mut len = 0_usize;
            let at = out(|p| c!(gpu => cuModuleGetGlobal_v2 | hipModuleGetGlobal(p, &raw mut len, module, c"counter".as_ptr())));
            gpu.read(gpu.stream, at, len / 4)
        });
        assert_eq!(counters, [[42], [40]]);
    });
}

#[test]
fn a_compile_error_names_the_callers_line_and_bad_options_are_refused() {
    on_both(|sim, gpu| {
        let source = "extern \"C\" __global__ void k() {\n  missing();\n}";
        let (status, log) = gpu.compile_with(source, &[]).unwrap_err();
        assert!(status == 6 && log.contains("test.cu:2:") && log.contains("missing"), "{log}");
        assert_eq!(gpu.compile_with("#include <vector>", &[]).unwrap_err().0, 6);
        assert_eq!(gpu.compile_with("", &["--nonsense"]).unwrap_err().0, 5);
        assert_eq!(
            gpu.compile_with("", &[gpu.pick("-arch=sm_1", "--offload-arch=gfx1")]).unwrap_err().0,
            5
        );
        assert_eq!(broken_rules(sim), gpu.pick(vec![], vec![Rule::Trap]));
    });
}

#[test]
fn launches_past_a_limit_are_refused_and_leave_the_stream_healthy() {
    on_both(|_, gpu| {
        let kernel = gpu.kernel("() {}");
        let launch = |shape| gpu.launch(gpu.stream, kernel, shape, &[]);
        assert_eq!(launch(([0, 1, 1], [1; 3], 0)), INVALID_VALUE);
        assert_eq!(launch(([1, 70_000, 1], [1; 3], 0)), INVALID_VALUE);
        assert_eq!(launch(([1; 3], [64, 32, 1], 0)), gpu.pick(INVALID_VALUE, LAUNCH_FAILED));
        assert_eq!(launch(([1; 3], [1; 3], 60_000)), gpu.pick(INVALID_VALUE, 0));
        ok(c!(gpu => cuFuncSetAttribute | hipFuncSetAttribute(kernel, 8, 60_000)));
        ok(launch(([1; 3], [1; 3], 60_000)));
        if gpu.vendor == Vendor::Hip {
            assert_eq!(launch(([1 << 22, 1, 1], [1024, 1, 1], 0)), 9);
        }
        ok(gpu.sync(gpu.stream));
        let blocks = |shared: usize| {
            out::<i32>(
                |p| c!(gpu => cuOccupancyMaxActiveBlocksPerMultiprocessor | hipModuleOccupancyMaxActiveBlocksPerMultiprocessor(p, kernel, 256, shared)),
            )
        };
        assert_eq!([blocks(0), blocks(60_000)], [8, gpu.pick(3, 1)]);
    });
}

#[test]
fn a_cluster_must_divide_the_grid() {
    isolated(|_| {
        #[repr(C)]
        struct Config([u32; 7], usize, *const [u64; 9], u32);
        let gpu = Gpu::open(Vendor::Cuda);
        let kernel = gpu.kernel("() {}");
        let launch = |grid, cluster: u64| {
            let attribute = [4, cluster | 1 << 32, 1, 0, 0, 0, 0, 0, 0];
            let config = Config([grid, 1, 1, 1, 1, 1, 0], gpu.stream, &attribute, 1);
            c!(cuLaunchKernelEx(&raw const config, kernel, 0_usize, 0_usize))
        };
        assert_eq!([launch(6, 2), launch(6, 4), launch(16, 16)], [0, 912, 912]);
    });
}

#[test]
fn a_faulting_kernel_fails_its_device_and_not_the_process() {
    on_both(|sim, gpu| {
        let x = gpu.alloc(256);
        let cases = [
            (
                "(int* x) { __syncthreads(); if (threadIdx.x == 2) __builtin_trap(); }",
                x,
                LAUNCH_FAILED,
            ),
            ("(int* x) { *x = 1; }", 0, ILLEGAL_ADDRESS),
            ("(int* x) { x[64] = 1; }", x, ILLEGAL_ADDRESS),
            ("(int* x) { extern __shared__ int s[]; s[4] = 1; }", x, ILLEGAL_ADDRESS),
        ];
        for (source, argument, fault) in cases {
            ok(gpu.launch(gpu.stream, gpu.kernel(source), ([2, 1, 1], [4, 1, 1], 16), &[argument]));
            assert_eq!(
                [gpu.sync(gpu.stream), gpu.fill(gpu.stream, x, 0, 1)],
                [fault; 2],
                "{source}"
            );
            sim.clear_faults();
        }
    });
}

#[test]
#[cfg(target_arch = "x86_64")]
fn multiply_and_add_are_fused_where_the_host_can_unless_that_is_turned_off() {
    on_both(|_, gpu| {
        let (x, a) = (gpu.alloc(4), 1.000_1_f32);
        let run = |options: &[&str]| {
            let source =
                "extern \"C\" __global__ void k(float* x, float a, float c) { *x = a * a - c; }";
            let module = gpu.load(&gpu.compile_with(source, options).unwrap()).unwrap();
            let arguments = [x, a.to_bits() as usize, (a * a).to_bits() as usize];
            ok(gpu.launch(gpu.stream, gpu.function(module, "k").unwrap(), ONE_THREAD, &arguments));
            f32::from_bits(gpu.read(gpu.stream, x, 1)[0])
        };
        assert_eq!(run(&[gpu.pick("--fmad=false", "-ffp-contract=off")]), 0.0);
        assert_eq!(run(&[]) != 0.0, is_x86_feature_detected!("fma"));
    });
}
