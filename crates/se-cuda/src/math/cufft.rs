//! Fourier transforms on cuFFT.

use std::ffi::c_int;
use std::sync::LazyLock;

use se_core::fft::Fft;
use se_core::{Executor, ModuleSpec, Result};
use se_gpu::driver::StreamHandle;
use se_gpu::math::fft::{self, Calls, Sizes, Vendor};
use se_gpu::status::{Explain, Meaning};

type Plan = c_int;

se_gpu::symbols! {
    struct Cufft declared_in cudarc::cufft::sys {
        fn cufftCreate(plan: *mut Plan);
        fn cufftDestroy(plan: Plan);
        fn cufftSetAutoAllocation(plan: Plan, allocates: c_int);
        fn cufftMakePlanMany64(
            plan: Plan, rank: c_int, lengths: Sizes, input: Sizes, input_stride: i64, input_distance: i64,
            output: Sizes, output_stride: i64, output_distance: i64, form: c_int, batch: i64,
            workspace: *mut usize,
        );
        fn cufftSetStream(plan: Plan, stream: StreamHandle);
        fn cufftSetWorkArea(plan: Plan, workspace: usize);
        fn cufftExecC2C(plan: Plan, input: usize, output: usize, direction: c_int);
        fn cufftExecZ2Z(plan: Plan, input: usize, output: usize, direction: c_int);
        fn cufftExecR2C(plan: Plan, input: usize, output: usize);
        fn cufftExecD2Z(plan: Plan, input: usize, output: usize);
        fn cufftExecC2R(plan: Plan, input: usize, output: usize);
        fn cufftExecZ2D(plan: Plan, input: usize, output: usize);
    }
}

static CUFFT: LazyLock<Result<Cufft>> = LazyLock::new(|| {
    let library = super::find(["libcufft.so.12", "libcufft.so.11"])?;
    // SAFETY: the table is the signatures of cuFFT 11 and 12.
    unsafe { Cufft::load(|name| library.symbol(name)) }
});

pub fn open(executor: &Executor) -> Result<Box<dyn Fft>> {
    let table = CUFFT.as_ref().map_err(Clone::clone)?;
    // SAFETY: `cargo xtask ptx` compiles it from the kernels' source.
    unsafe { fft::open(executor, table, &ModuleSpec::bytes(&include_bytes!("fft.ptx")[..])) }
}

impl Explain for Cufft {
    fn text(&self, code: c_int) -> String {
        fft::explain(code).1.into()
    }

    fn meaning(&self, code: c_int) -> Meaning {
        fft::explain(code).0
    }
}

impl Vendor for Cufft {
    type Plan = Plan;

    const NAME: &str = "cufft";
    const SPARES_INPUTS: bool = true;
    const CALLS: Calls<Self, Plan> = Calls {
        create: Self::cufftCreate,
        destroy: Self::cufftDestroy,
        set_auto_allocation: Self::cufftSetAutoAllocation,
        make_plan_many_64: Self::cufftMakePlanMany64,
        set_stream: Self::cufftSetStream,
        set_work_area: Self::cufftSetWorkArea,
        complex: [Self::cufftExecC2C, Self::cufftExecZ2Z],
        real_forward: [Self::cufftExecR2C, Self::cufftExecD2Z],
        real_inverse: [Self::cufftExecC2R, Self::cufftExecZ2D],
    };
}
