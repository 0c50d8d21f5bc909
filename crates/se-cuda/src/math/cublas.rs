//! BLAS on cuBLAS.

use std::ffi::{c_char, c_int};
use std::sync::LazyLock;

use se_core::blas::Blas;
use se_core::{ErrorKind, Executor, Result};
use se_gpu::driver::StreamHandle;
use se_gpu::math::blas::{self, Calls, Codes, Handle, Problem, Scalar, Vendor};
use se_gpu::status::{Explain, Meaning, Status, join_texts};

const CUBLAS_STATUS_ALLOC_FAILED: c_int = 3;
const CUBLAS_STATUS_INVALID_VALUE: c_int = 7;
const CUBLAS_STATUS_ARCH_MISMATCH: c_int = 8;
const CUBLAS_STATUS_NOT_SUPPORTED: c_int = 15;
const CUBLAS_OP_N: c_int = 0;
const CUBLAS_OP_T: c_int = 1;
const CUBLAS_OP_C: c_int = 2;
const CUBLAS_SIDE_LEFT: c_int = 0;
const CUBLAS_SIDE_RIGHT: c_int = 1;
const CUBLAS_FILL_MODE_LOWER: c_int = 0;
const CUBLAS_FILL_MODE_UPPER: c_int = 1;
const CUBLAS_DIAG_NON_UNIT: c_int = 0;
const CUBLAS_DIAG_UNIT: c_int = 1;
const CUBLAS_POINTER_MODE_HOST: c_int = 0;
const CUBLAS_POINTER_MODE_DEVICE: c_int = 1;
const CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION: c_int = 16;
const CUBLAS_COMPUTE_32F: c_int = 68;
const CUBLAS_COMPUTE_64F: c_int = 70;
const CUBLAS_COMPUTE_32F_FAST_TF32: c_int = 77;
const CUBLAS_GEMM_DEFAULT: c_int = -1;
const CUDA_R_16F: c_int = 2;
const CUDA_R_16BF: c_int = 14;
const CUDA_R_32F: c_int = 0;
const CUDA_R_64F: c_int = 1;
const CUDA_C_32F: c_int = 4;
const CUDA_C_64F: c_int = 5;

se_gpu::symbols! {
    struct Cublas declared_in cudarc::cublas::sys {
        fn cublasCreate_v2(h: *mut Handle);
        fn cublasDestroy_v2(h: Handle);
        fn cublasSetStream_v2(h: Handle, stream: StreamHandle);
        fn cublasSetWorkspace_v2(h: Handle, workspace: usize, bytes: usize);
        fn cublasSetPointerMode_v2(h: Handle, mode: c_int);
        fn cublasSetMathMode(h: Handle, mode: c_int);
        fn cublasGemmEx_64(
            h: Handle, op_a: c_int, op_b: c_int, m: i64, n: i64, k: i64,
            alpha: Scalar, a: usize, a_type: c_int, lda: i64, b: usize, b_type: c_int, ldb: i64,
            beta: Scalar, c: usize, c_type: c_int, ldc: i64, compute_type: c_int, algorithm: c_int,
        );
        fn cublasGemmStridedBatchedEx_64(
            h: Handle, op_a: c_int, op_b: c_int, m: i64, n: i64, k: i64,
            alpha: Scalar, a: usize, a_type: c_int, lda: i64, stride_a: i64,
            b: usize, b_type: c_int, ldb: i64, stride_b: i64,
            beta: Scalar, c: usize, c_type: c_int, ldc: i64, stride_c: i64,
            batch: i64, compute_type: c_int, algorithm: c_int,
        );
        fn cublasAxpyEx_64(
            h: Handle, n: i64, alpha: Scalar, alpha_type: c_int, x: usize, x_type: c_int, incx: i64,
            y: usize, y_type: c_int, incy: i64, execution_type: c_int,
        );
        fn cublasScalEx_64(
            h: Handle, n: i64, alpha: Scalar, alpha_type: c_int, x: usize, x_type: c_int, incx: i64,
            execution_type: c_int,
        );
        fn cublasSdot_v2_64(h: Handle, n: i64, x: usize, incx: i64, y: usize, incy: i64, out: usize);
        fn cublasDdot_v2_64(h: Handle, n: i64, x: usize, incx: i64, y: usize, incy: i64, out: usize);
        fn cublasCdotu_v2_64(h: Handle, n: i64, x: usize, incx: i64, y: usize, incy: i64, out: usize);
        fn cublasZdotu_v2_64(h: Handle, n: i64, x: usize, incx: i64, y: usize, incy: i64, out: usize);
        fn cublasCdotc_v2_64(h: Handle, n: i64, x: usize, incx: i64, y: usize, incy: i64, out: usize);
        fn cublasZdotc_v2_64(h: Handle, n: i64, x: usize, incx: i64, y: usize, incy: i64, out: usize);
        fn cublasStrsm_v2_64(
            h: Handle, side: c_int, fill: c_int, op: c_int, diagonal: c_int, m: i64, n: i64,
            alpha: Scalar, a: usize, lda: i64, b: usize, ldb: i64,
        );
        fn cublasDtrsm_v2_64(
            h: Handle, side: c_int, fill: c_int, op: c_int, diagonal: c_int, m: i64, n: i64,
            alpha: Scalar, a: usize, lda: i64, b: usize, ldb: i64,
        );
        fn cublasCtrsm_v2_64(
            h: Handle, side: c_int, fill: c_int, op: c_int, diagonal: c_int, m: i64, n: i64,
            alpha: Scalar, a: usize, lda: i64, b: usize, ldb: i64,
        );
        fn cublasZtrsm_v2_64(
            h: Handle, side: c_int, fill: c_int, op: c_int, diagonal: c_int, m: i64, n: i64,
            alpha: Scalar, a: usize, lda: i64, b: usize, ldb: i64,
        );
    }
    values {
        fn cublasGetStatusName(code: c_int) -> *const c_char;
        fn cublasGetStatusString(code: c_int) -> *const c_char;
    }
}

static CUBLAS: LazyLock<Result<Cublas>> = LazyLock::new(|| {
    let library = super::find(["libcublas.so.13", "libcublas.so.12"])?;
    // SAFETY: the table is the signatures of cuBLAS 12 and 13.
    unsafe { Cublas::load(|name| library.symbol(name)) }
});

pub fn open(executor: &Executor) -> Result<Box<dyn Blas>> {
    blas::open(executor, CUBLAS.as_ref().map_err(Clone::clone)?)
}

impl Explain for Cublas {
    fn text(&self, code: c_int) -> String {
        // SAFETY: each call gives a static string for any code.
        unsafe { join_texts(&[self.cublasGetStatusName(code), self.cublasGetStatusString(code)]) }
    }

    fn meaning(&self, code: c_int) -> Meaning {
        Meaning::Failed(match code {
            CUBLAS_STATUS_ALLOC_FAILED => ErrorKind::OutOfMemory,
            CUBLAS_STATUS_INVALID_VALUE => ErrorKind::InvalidArgument,
            CUBLAS_STATUS_ARCH_MISMATCH | CUBLAS_STATUS_NOT_SUPPORTED => ErrorKind::Unsupported,
            _ => ErrorKind::Device,
        })
    }
}

impl Vendor for Cublas {
    const NAME: &str = "cuBLAS";

    const CODES: Codes = Codes {
        transposes: [CUBLAS_OP_N, CUBLAS_OP_T, CUBLAS_OP_C],
        data_types: [CUDA_R_16F, CUDA_R_16BF, CUDA_R_32F, CUDA_R_64F, CUDA_C_32F, CUDA_C_64F],
        sides: [CUBLAS_SIDE_LEFT, CUBLAS_SIDE_RIGHT],
        triangles: [CUBLAS_FILL_MODE_LOWER, CUBLAS_FILL_MODE_UPPER],
        diagonals: [CUBLAS_DIAG_NON_UNIT, CUBLAS_DIAG_UNIT],
        pointer_modes: [CUBLAS_POINTER_MODE_HOST, CUBLAS_POINTER_MODE_DEVICE],
    };

    const CALLS: Calls<Self> = Calls {
        create: Self::cublasCreate_v2,
        destroy: Self::cublasDestroy_v2,
        set_stream: Self::cublasSetStream_v2,
        set_workspace: Self::cublasSetWorkspace_v2,
        set_pointer_mode: Self::cublasSetPointerMode_v2,
        axpy_ex: Self::cublasAxpyEx_64,
        scal_ex: Self::cublasScalEx_64,
        dot: [
            Self::cublasSdot_v2_64,
            Self::cublasDdot_v2_64,
            Self::cublasCdotu_v2_64,
            Self::cublasZdotu_v2_64,
            Self::cublasCdotc_v2_64,
            Self::cublasZdotc_v2_64,
        ],
        trsm: [
            Self::cublasStrsm_v2_64,
            Self::cublasDtrsm_v2_64,
            Self::cublasCtrsm_v2_64,
            Self::cublasZtrsm_v2_64,
        ],
    };

    unsafe fn configure(&self, handle: Handle) -> Result<()> {
        // Otherwise the parts of a split sum may be added in the 16 bits of the output.
        let mode = CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION;
        // SAFETY: the trait's contract.
        unsafe { self.cublasSetMathMode(handle, mode) }.check()
    }

    #[rustfmt::skip]
    unsafe fn gemm(&self, handle: Handle, problem: &Problem, at: [usize; 3]) -> Status<'_, Self> {
        let &Problem { ref alpha, ref beta, m, n, k, batch, operands: [a, b, c], .. } = problem;
        let compute_type = match problem.sum_type {
            CUDA_R_64F | CUDA_C_64F => CUBLAS_COMPUTE_64F,
            _ if problem.allows_tf32 == 1 => CUBLAS_COMPUTE_32F_FAST_TF32,
            _ => CUBLAS_COMPUTE_32F,
        };
        // SAFETY: the trait's contract.
        unsafe {
            if batch == 1 {
                return self.cublasGemmEx_64(
                    handle, a.transpose, b.transpose, m, n, k,
                    alpha, at[0], a.data_type, a.stride, at[1], b.data_type, b.stride,
                    beta, at[2], c.data_type, c.stride, compute_type, CUBLAS_GEMM_DEFAULT,
                );
            }
            self.cublasGemmStridedBatchedEx_64(
                handle, a.transpose, b.transpose, m, n, k,
                alpha, at[0], a.data_type, a.stride, a.batch_stride,
                at[1], b.data_type, b.stride, b.batch_stride,
                beta, at[2], c.data_type, c.stride, c.batch_stride,
                batch, compute_type, CUBLAS_GEMM_DEFAULT,
            )
        }
    }
}
