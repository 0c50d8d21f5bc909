//! BLAS on rocBLAS, whose calls are the same in ROCm 6 and 7, as hipBLAS's are not.

#![allow(non_upper_case_globals, reason = "the constants have their names in C")]

use std::ffi::{c_char, c_int};
use std::ptr;
use std::sync::LazyLock;

use se_core::blas::Blas;
use se_core::{Architecture, ErrorKind, Executor, Result};
use se_gpu::driver::StreamHandle;
use se_gpu::math::blas::{self, Calls, Codes, Handle, Problem, Scalar, Vendor};
use se_gpu::routine::Overlap;
use se_gpu::status::{Explain, Meaning, Status, join_texts};

/// Declares enumerators. A test build fails unless the bindings generated from the headers agree.
macro_rules! enumerators {
    ($($enumeration:ident { $($name:ident = $value:literal),* })*) => {$($(
        const $name: c_int = $value;
        #[cfg(test)]
        const _: () = assert!(rocmrc::rocblas::sys::$enumeration::$name as c_int == $name);
    )*)*};
}

enumerators! {
    rocblas_status {
        rocblas_status_not_implemented = 2, rocblas_status_invalid_size = 4,
        rocblas_status_memory_error = 5, rocblas_status_perf_degraded = 7,
        rocblas_status_size_increased = 9, rocblas_status_size_unchanged = 10,
        rocblas_status_invalid_value = 11, rocblas_status_excluded_from_build = 14,
        rocblas_status_arch_mismatch = 15
    }
    rocblas_operation {
        rocblas_operation_none = 111, rocblas_operation_transpose = 112,
        rocblas_operation_conjugate_transpose = 113
    }
    rocblas_datatype {
        rocblas_datatype_f16_r = 150, rocblas_datatype_bf16_r = 168, rocblas_datatype_f32_r = 151,
        rocblas_datatype_f64_r = 152, rocblas_datatype_f32_c = 154, rocblas_datatype_f64_c = 155
    }
    rocblas_side { rocblas_side_left = 141, rocblas_side_right = 142 }
    rocblas_fill { rocblas_fill_upper = 121, rocblas_fill_lower = 122 }
    rocblas_diagonal { rocblas_diagonal_non_unit = 131, rocblas_diagonal_unit = 132 }
    rocblas_pointer_mode { rocblas_pointer_mode_host = 0, rocblas_pointer_mode_device = 1 }
    rocblas_atomics_mode { rocblas_atomics_not_allowed = 0 }
    rocblas_math_mode { rocblas_default_math = 0, rocblas_xf32_xdl_math_op = 1 }
    rocblas_gemm_algo { rocblas_gemm_algo_standard = 0 }
}

se_gpu::symbols! {
    struct Rocblas declared_in rocmrc::rocblas::sys {
        fn rocblas_create_handle(h: *mut Handle);
        fn rocblas_destroy_handle(h: Handle);
        fn rocblas_set_stream(h: Handle, stream: StreamHandle);
        fn rocblas_set_workspace(h: Handle, workspace: usize, bytes: usize);
        fn rocblas_set_pointer_mode(h: Handle, mode: c_int);
        fn rocblas_set_atomics_mode(h: Handle, mode: c_int);
        fn rocblas_set_math_mode(h: Handle, mode: c_int);
        fn rocblas_start_device_memory_size_query(h: Handle);
        fn rocblas_stop_device_memory_size_query(h: Handle, bytes: *mut usize);
        fn rocblas_gemm_strided_batched_ex_64(
            h: Handle, op_a: c_int, op_b: c_int, m: i64, n: i64, k: i64,
            alpha: Scalar, a: usize, a_type: c_int, lda: i64, stride_a: i64,
            b: usize, b_type: c_int, ldb: i64, stride_b: i64,
            beta: Scalar, c: usize, c_type: c_int, ldc: i64, stride_c: i64,
            d: usize, d_type: c_int, ldd: i64, stride_d: i64,
            batch: i64, compute_type: c_int, algorithm: c_int, solution: i32, flags: u32,
        );
        fn rocblas_axpy_ex_64(
            h: Handle, n: i64, alpha: Scalar, alpha_type: c_int, x: usize, x_type: c_int, incx: i64,
            y: usize, y_type: c_int, incy: i64, execution_type: c_int,
        );
        fn rocblas_scal_ex_64(
            h: Handle, n: i64, alpha: Scalar, alpha_type: c_int, x: usize, x_type: c_int, incx: i64,
            execution_type: c_int,
        );
        fn rocblas_sdot_64(h: Handle, n: i64, x: usize, incx: i64, y: usize, incy: i64, out: usize);
        fn rocblas_ddot_64(h: Handle, n: i64, x: usize, incx: i64, y: usize, incy: i64, out: usize);
        fn rocblas_cdotu_64(h: Handle, n: i64, x: usize, incx: i64, y: usize, incy: i64, out: usize);
        fn rocblas_zdotu_64(h: Handle, n: i64, x: usize, incx: i64, y: usize, incy: i64, out: usize);
        fn rocblas_cdotc_64(h: Handle, n: i64, x: usize, incx: i64, y: usize, incy: i64, out: usize);
        fn rocblas_zdotc_64(h: Handle, n: i64, x: usize, incx: i64, y: usize, incy: i64, out: usize);
        fn rocblas_strsm_64(
            h: Handle, side: c_int, fill: c_int, op: c_int, diagonal: c_int, m: i64, n: i64,
            alpha: Scalar, a: usize, lda: i64, b: usize, ldb: i64,
        );
        fn rocblas_dtrsm_64(
            h: Handle, side: c_int, fill: c_int, op: c_int, diagonal: c_int, m: i64, n: i64,
            alpha: Scalar, a: usize, lda: i64, b: usize, ldb: i64,
        );
        fn rocblas_ctrsm_64(
            h: Handle, side: c_int, fill: c_int, op: c_int, diagonal: c_int, m: i64, n: i64,
            alpha: Scalar, a: usize, lda: i64, b: usize, ldb: i64,
        );
        fn rocblas_ztrsm_64(
            h: Handle, side: c_int, fill: c_int, op: c_int, diagonal: c_int, m: i64, n: i64,
            alpha: Scalar, a: usize, lda: i64, b: usize, ldb: i64,
        );
    }
    values {
        fn rocblas_status_to_string(code: c_int) -> *const c_char;
    }
}

static ROCBLAS: LazyLock<Result<Rocblas>> = LazyLock::new(|| {
    let library = super::find(["librocblas.so.5", "librocblas.so.4"])?;
    // SAFETY: the table is the signatures of ROCm 6.3 and later, and an older one fails to fill it.
    unsafe { Rocblas::load(|name| library.symbol(name)) }
});

pub fn open(executor: &Executor) -> Result<Box<dyn Blas>> {
    blas::open(executor, ROCBLAS.as_ref().map_err(Clone::clone)?)
}

impl Explain for Rocblas {
    fn text(&self, code: c_int) -> String {
        // SAFETY: the call gives a static string for any code.
        unsafe { join_texts(&[self.rocblas_status_to_string(code)]) }
    }

    fn meaning(&self, code: c_int) -> Meaning {
        Meaning::Failed(match code {
            rocblas_status_memory_error => ErrorKind::OutOfMemory,
            rocblas_status_invalid_size | rocblas_status_invalid_value => {
                ErrorKind::InvalidArgument
            }
            rocblas_status_not_implemented
            | rocblas_status_excluded_from_build
            | rocblas_status_arch_mismatch => ErrorKind::Unsupported,
            _ => ErrorKind::Device,
        })
    }
}

impl Vendor for Rocblas {
    const NAME: &str = "rocBLAS";

    const CODES: Codes = Codes {
        transposes: [
            rocblas_operation_none,
            rocblas_operation_transpose,
            rocblas_operation_conjugate_transpose,
        ],
        data_types: [
            rocblas_datatype_f16_r,
            rocblas_datatype_bf16_r,
            rocblas_datatype_f32_r,
            rocblas_datatype_f64_r,
            rocblas_datatype_f32_c,
            rocblas_datatype_f64_c,
        ],
        sides: [rocblas_side_left, rocblas_side_right],
        triangles: [rocblas_fill_lower, rocblas_fill_upper],
        diagonals: [rocblas_diagonal_non_unit, rocblas_diagonal_unit],
        pointer_modes: [rocblas_pointer_mode_host, rocblas_pointer_mode_device],
    };

    const CALLS: Calls<Self> = Calls {
        create: Self::rocblas_create_handle,
        destroy: Self::rocblas_destroy_handle,
        set_stream: Self::rocblas_set_stream,
        set_workspace: Self::rocblas_set_workspace,
        set_pointer_mode: Self::rocblas_set_pointer_mode,
        axpy_ex: Self::rocblas_axpy_ex_64,
        scal_ex: Self::rocblas_scal_ex_64,
        dot: [
            Self::rocblas_sdot_64,
            Self::rocblas_ddot_64,
            Self::rocblas_cdotu_64,
            Self::rocblas_zdotu_64,
            Self::rocblas_cdotc_64,
            Self::rocblas_zdotc_64,
        ],
        trsm: [
            Self::rocblas_strsm_64,
            Self::rocblas_dtrsm_64,
            Self::rocblas_ctrsm_64,
            Self::rocblas_ztrsm_64,
        ],
    };

    unsafe fn configure(&self, handle: Handle) -> Result<()> {
        // SAFETY: the trait's contract.
        unsafe {
            // The first of these frees the handle's own workspace, which a capture would not allow.
            self.rocblas_set_workspace(handle, 0, 0).check()?;
            // ROCm 6 allows them by default, and results then differ from run to run.
            self.rocblas_set_atomics_mode(handle, rocblas_atomics_not_allowed).check()
        }
    }

    #[rustfmt::skip]
    unsafe fn gemm(&self, handle: Handle, problem: &Problem, at: [usize; 3]) -> Status<'_, Self> {
        let &Problem { ref alpha, ref beta, m, n, k, batch, operands: [a, b, c], .. } = problem;
        // SAFETY: the trait's contract.
        let multiply = || unsafe {
            self.rocblas_gemm_strided_batched_ex_64(
                handle, a.transpose, b.transpose, m, n, k,
                alpha, at[0], a.data_type, a.stride, a.batch_stride,
                at[1], b.data_type, b.stride, b.batch_stride,
                beta, at[2], c.data_type, c.stride, c.batch_stride,
                at[2], c.data_type, c.stride, c.batch_stride,
                batch, problem.sum_type, rocblas_gemm_algo_standard, 0, 0,
            )
        };
        if problem.allows_tf32 == 0 {
            return multiply();
        }
        // SAFETY: the trait's contract.
        let set_mode = |mode| unsafe { self.rocblas_set_math_mode(handle, mode) };
        // A device that refuses the mode computes in full precision.
        let _ = set_mode(rocblas_xf32_xdl_math_op);
        let (product, restored) = (multiply(), set_mode(rocblas_default_math));
        if restored.code == 0 { product } else { restored }
    }

    /// rocBLAS can leave products to hipBLASLt, whose kernels meet at flags that belong to the handle. Two
    /// that overlap can hang the device. This is how rocBLAS decides.
    fn products(architecture: &Architecture) -> Overlap {
        let gfx = architecture.to_string();
        let uses_lt = match std::env::var_os("ROCBLAS_USE_HIPBLASLT") {
            Some(setting) => setting.as_encoded_bytes().starts_with(b"1"),
            None => gfx == "gfx950" || gfx.starts_with("gfx12"),
        };
        if uses_lt { Overlap::Exclusive } else { Overlap::Allowed }
    }

    fn check(status: Status<'_, Self>) -> Result<()> {
        match status.code {
            // The first is a right result by a slower way, and the others answer `measure`.
            rocblas_status_perf_degraded
            | rocblas_status_size_increased
            | rocblas_status_size_unchanged => Ok(()),
            _ => status.check(),
        }
    }

    unsafe fn measure(&self, handle: Handle, call: impl FnOnce() -> Result<()>) -> Result<usize> {
        let mut bytes = 0;
        // SAFETY: the trait's contract, and the result goes to a local.
        unsafe {
            self.rocblas_start_device_memory_size_query(handle).check()?;
            call().and(self.rocblas_stop_device_memory_size_query(handle, &mut bytes).check())?;
        }
        Ok(bytes)
    }

    /// When it is given its next stream, rocBLAS asks HIP about the one that it has.
    unsafe fn forget_stream(&self, handle: Handle) -> Result<()> {
        // SAFETY: the trait's contract. Nothing is enqueued until the handle has a stream again.
        unsafe { self.rocblas_set_stream(handle, StreamHandle(ptr::null_mut())) }.check()
    }
}
