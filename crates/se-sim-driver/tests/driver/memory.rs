//! Allocation, copies, fills and lifetimes.

use se_sim_driver::{Rule, Vendor};

use crate::gpu::*;

#[test]
fn new_memory_is_poisoned_and_fills_count_elements() {
    on_both(|_, gpu| {
        let x = gpu.alloc(24);
        assert_eq!(x % 256, 0);
        ok(c!(gpu => cuMemsetD8Async | hipMemsetD8Async(x + 1, 0x11_u8, 2_usize, gpu.stream)));
        ok(c!(gpu => cuMemsetD16Async | hipMemsetD16Async(x + 4, 0x1234_u16, 3_usize, gpu.stream)));
        ok(gpu.fill(gpu.stream, x + 12, 0x0102_0304, 2));
        let expected = [0xff11_11ff, 0x1234_1234, 0xffff_1234, 0x0102_0304, 0x0102_0304, !0];
        assert_eq!(gpu.read(gpu.stream, x, 6), expected);
    });
}

#[test]
fn releasing_what_queued_work_uses_is_a_violation() {
    on_both(|sim, gpu| {
        let source = "struct Inside { int n; int* x; }; extern \"C\" __global__ void k(Inside s) { *s.x = s.n; }";
        let module = gpu.load(&gpu.compile(source)).unwrap();
        let function = gpu.function(module, "k").unwrap();
        let ([x, y], pinned) = ([gpu.alloc(8), gpu.alloc(8)], gpu.pinned(1).as_ptr() as usize);
        let launch = |x| gpu.launch(gpu.stream, function, ONE_THREAD, &[1, x]);
        type Call<'a> = &'a dyn Fn() -> i32;
        let cases: [(Call, Call); 3] = [
            (&|| launch(x + 4), &|| gpu.free(x)),
            (
                &|| gpu.copy_out(gpu.stream, pinned, y, 4),
                &|| c!(gpu => cuMemFreeHost | hipHostFree(pinned)),
            ),
            (&|| launch(y), &|| c!(gpu => cuModuleUnload | hipModuleUnload(module))),
        ];
        for (enqueue, release) in cases {
            gpu.hold(gpu.stream, 0.5);
            ok(enqueue());
            ok(release());
            assert_eq!(broken_rules(sim), [Rule::InUse]);
        }
    });
}

#[test]
fn a_free_waits_for_the_whole_device() {
    on_both(|_, gpu| {
        let unrelated = gpu.alloc(4);
        gpu.hold(gpu.stream, 0.05);
        ok(gpu.free(unrelated));
        ok(c!(gpu => cuStreamQuery | hipStreamQuery(gpu.stream)));
    });
}

#[test]
fn bad_addresses_are_refused_and_are_violations() {
    on_both(|sim, gpu| {
        let kernel = gpu.kernel("(int* x) {}");
        let ([x, y, freed], mut pageable) = ([(); 3].map(|()| gpu.alloc(16)), [0_u32; 8]);
        let (host, pinned) = (pageable.as_mut_ptr() as usize, gpu.pinned(2).as_ptr() as usize);
        ok(gpu.free(freed));
        let refused =
            |status, rule| assert_eq!((status, broken_rules(sim)), (INVALID_VALUE, vec![rule]));
        refused(gpu.copy_out(gpu.stream, y, x, 4), Rule::BadAddress);
        refused(gpu.copy_out(gpu.stream, host, pinned, 4), Rule::BadAddress);
        refused(gpu.copy_out(gpu.stream, host, x + 4, 16), Rule::OutOfBounds);
        refused(gpu.copy_out(gpu.stream, pinned, x, 12), Rule::OutOfBounds);
        refused(gpu.fill(gpu.stream, x, 0, usize::MAX / 2), Rule::OutOfBounds);
        refused(gpu.fill(gpu.stream, x + 2, 0, 1), Rule::BadAddress);
        refused(gpu.fill(gpu.stream, freed, 0, 1), Rule::BadAddress);
        refused(gpu.launch(gpu.stream, kernel, ONE_THREAD, &[freed]), Rule::BadAddress);
        refused(gpu.launch(gpu.stream, kernel, ONE_THREAD, &[host]), Rule::BadAddress);
        refused(gpu.free(freed), Rule::BadAddress);
        refused(gpu.free(x + 4), Rule::BadAddress);
    });
}

#[test]
fn memory_runs_out_and_comes_back() {
    on_both(|sim, gpu| {
        sim.set_memory(1000);
        let alloc =
            |bytes: usize| try_out::<usize>(|p| c!(gpu => cuMemAlloc_v2 | hipMalloc(p, bytes)));
        let first = gpu.alloc(600);
        assert_eq!(
            out::<[usize; 2]>(
                |p| c!(gpu => cuMemGetInfo_v2 | hipMemGetInfo(p, p.cast::<usize>().wrapping_add(1)))
            ),
            [400, 1000]
        );
        assert_eq!([alloc(600), alloc(usize::MAX)], [Err(2); 2]);
        ok(gpu.free(first));
        gpu.alloc(1000);
        assert_eq!(alloc(0), gpu.pick(Err(INVALID_VALUE), Ok(0)));
    });
}

#[test]
fn a_pitched_copy_moves_only_its_rows() {
    on_both(|_, gpu| {
        let (x, rows) = (gpu.alloc(24), [1_u32, 2, 3, 4]);
        let from = rows.as_ptr() as usize;
        ok(match gpu.vendor {
            // CUDA_MEMCPY3D: each end's four offsets, type, host, device, array, a reserved word, pitch
            // and height; then the extent.
            Vendor::Cuda => c!(cuMemcpy3DAsync_v2(
                &[
                    0,
                    0,
                    0,
                    0,
                    1,
                    from,
                    0,
                    0,
                    0,
                    8,
                    2,
                    0,
                    0,
                    0,
                    0,
                    2,
                    0,
                    x + 4,
                    0,
                    0,
                    12,
                    2,
                    8,
                    2,
                    1
                ],
                gpu.stream
            )),
            Vendor::Hip => c!(hipMemcpy2DAsync(
                x + 4,
                12_usize,
                from,
                8_usize,
                8_usize,
                2_usize,
                1,
                gpu.stream
            )),
        });
        assert_eq!(gpu.read(gpu.stream, x, 6), [!0, 1, 2, !0, 3, 4]);
    });
}

#[test]
fn a_peer_copy_needs_no_peer_access_but_a_kernel_does() {
    on_both(|sim, gpu| {
        let increment = gpu.kernel("(unsigned* x) { ++*x; }");
        gpu.bind(1);
        let far = gpu.alloc(4);
        gpu.bind(0);
        let (near, [here, there]) = (gpu.alloc(4), gpu.contexts);
        ok(gpu.fill(gpu.stream, near, 8, 1));
        ok(
            c!(gpu => cuMemcpyPeerAsync | hipMemcpyPeerAsync(far, there, near, here, 4_usize, gpu.stream)),
        );
        assert_ne!(gpu.launch(gpu.stream, increment, ONE_THREAD, &[far]), 0);
        assert_eq!(broken_rules(sim), [Rule::WrongContext]);
        let enable = || c!(gpu => cuCtxEnablePeerAccess | hipDeviceEnablePeerAccess(there, 0));
        assert_eq!([enable(), enable()], [0, 704]);
        ok(gpu.launch(gpu.stream, increment, ONE_THREAD, &[far]));
        assert_eq!(gpu.read(gpu.stream, far, 1), [9]);
    });
}

#[test]
fn registered_memory_is_copied_asynchronously() {
    on_both(|_, gpu| {
        let (x, mut words) = (gpu.alloc(8), [0_u32; 2]);
        let host = words.as_mut_ptr() as usize;
        let register =
            |at: usize| c!(gpu => cuMemHostRegister_v2 | hipHostRegister(at, 8_usize, 0));
        assert_eq!([register(host), register(host + 4)], [0, 712]);
        let hold = gpu.hold(gpu.stream, 60.0);
        ok(gpu.copy_out(gpu.stream, host, x, 8));
        assert_eq!(c!(gpu => cuStreamQuery | hipStreamQuery(gpu.stream)), NOT_READY);
        release(hold);
        ok(gpu.sync(gpu.stream));
        ok(c!(gpu => cuMemHostUnregister | hipHostUnregister(host)));
        assert_eq!(words, [!0; 2]);
    });
}
