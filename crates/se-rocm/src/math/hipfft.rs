//! Fourier transforms on hipFFT.

use std::ffi::c_int;
use std::sync::LazyLock;

use se_core::fft::Fft;
use se_core::{Executor, ModuleSpec, Result};
use se_gpu::driver::StreamHandle;
use se_gpu::math::fft::{self, Calls, Sizes, Vendor};
use se_gpu::status::{Explain, Meaning};

/// An opaque pointer.
type Plan = usize;

se_gpu::symbols! {
    struct Hipfft {
        fn hipfftCreate(plan: *mut Plan);
        fn hipfftDestroy(plan: Plan);
        fn hipfftSetAutoAllocation(plan: Plan, allocates: c_int);
        fn hipfftMakePlanMany64(
            plan: Plan, rank: c_int, lengths: Sizes, input: Sizes, input_stride: i64, input_distance: i64,
            output: Sizes, output_stride: i64, output_distance: i64, form: c_int, batch: i64,
            workspace: *mut usize,
        );
        fn hipfftSetStream(plan: Plan, stream: StreamHandle);
        fn hipfftSetWorkArea(plan: Plan, workspace: usize);
        fn hipfftExecC2C(plan: Plan, input: usize, output: usize, direction: c_int);
        fn hipfftExecZ2Z(plan: Plan, input: usize, output: usize, direction: c_int);
        fn hipfftExecR2C(plan: Plan, input: usize, output: usize);
        fn hipfftExecD2Z(plan: Plan, input: usize, output: usize);
        fn hipfftExecC2R(plan: Plan, input: usize, output: usize);
        fn hipfftExecZ2D(plan: Plan, input: usize, output: usize);
    }
}

static HIPFFT: LazyLock<Result<Hipfft>> = LazyLock::new(|| {
    let library = super::find(["libhipfft.so.0"; 2])?;
    // SAFETY: the table is the signatures of ROCm 6 and 7.
    unsafe { Hipfft::load(|name| library.symbol(name)) }
});

pub fn open(executor: &Executor) -> Result<Box<dyn Fft>> {
    let table = HIPFFT.as_ref().map_err(Clone::clone)?;
    // SAFETY: it is the kernels' source.
    unsafe { fft::open(executor, table, &ModuleSpec::source(fft::SOURCE)) }
}

impl Explain for Hipfft {
    fn text(&self, code: c_int) -> String {
        fft::explain(code).1.into()
    }

    fn meaning(&self, code: c_int) -> Meaning {
        fft::explain(code).0
    }
}

impl Vendor for Hipfft {
    type Plan = Plan;

    const NAME: &str = "hipfft";
    const SPARES_INPUTS: bool = false;
    const CALLS: Calls<Self, Plan> = Calls {
        create: Self::hipfftCreate,
        destroy: Self::hipfftDestroy,
        set_auto_allocation: Self::hipfftSetAutoAllocation,
        make_plan_many_64: Self::hipfftMakePlanMany64,
        set_stream: Self::hipfftSetStream,
        set_work_area: Self::hipfftSetWorkArea,
        complex: [Self::hipfftExecC2C, Self::hipfftExecZ2Z],
        real_forward: [Self::hipfftExecR2C, Self::hipfftExecD2Z],
        real_inverse: [Self::hipfftExecC2R, Self::hipfftExecZ2D],
    };
}
