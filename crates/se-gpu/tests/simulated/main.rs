//! What only the simulated driver can show of the GPU back ends: their calls, faults and leaks.
//!
//! Each test runs for both vendors, in a process of its own. None says anything about hardware.

mod blas;
mod costs;
mod dlpack;
mod failures;
mod faults;
mod graphs;
mod limits;
mod math;
mod routines;
mod stalls;
mod traces;

use std::time::{Duration, Instant};

use se_core::{
    Executor, ExecutorOptions, In, KernelSpec, ModuleSpec, Out, Platform, Result, TypedKernel,
};
use se_sim_driver::{Simulator, Vendor};

const VENDORS: [(Vendor, Platform); 2] = [
    (Vendor::Cuda, Platform::new(&se_cuda::REGISTRATION)),
    (Vendor::Hip, Platform::new(&se_rocm::REGISTRATION)),
];

const SOURCE: &str = r#"
extern "C" __global__ void add(const unsigned* x, const unsigned* y, unsigned* sum) {
    sum[threadIdx.x] = x[threadIdx.x] + y[threadIdx.x];
}
extern "C" __global__ void count_down(unsigned* left, unsigned char* more) { *more = --*left > 0; }
extern "C" __global__ void trap() { __builtin_trap(); }
"#;

type Add = TypedKernel<(In<u32>, In<u32>, Out<u32>)>;

fn open(platform: Platform, ordinal: usize) -> Result<Executor> {
    platform.private_executor(ordinal, &ExecutorOptions::new())
}

fn load<S: se_core::Signature>(executor: &Executor, symbol: &str) -> Result<TypedKernel<S>> {
    // SAFETY: the source is ours.
    unsafe { executor.load_kernel(&KernelSpec::new(ModuleSpec::source(SOURCE), symbol)) }
}

/// Releases happen on the runtime's threads, so this gives them time.
fn assert_no_leak(sim: &Simulator, when: &str) {
    let deadline = Instant::now() + Duration::from_secs(30);
    while !sim.live_objects().is_empty() && Instant::now() < deadline {
        std::thread::sleep(Duration::from_micros(200));
    }
    assert_eq!(sim.live_objects(), [], "leaked {when}");
}
