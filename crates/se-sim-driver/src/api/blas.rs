//! cuBLAS as `cublas_api.h` 13 declares it, and rocBLAS as ROCm 7's headers do.

use std::ffi::{CStr, c_char};

use super::{Array, Out};
use crate::Vendor::{Cuda, Hip};
use crate::error::{Code, Result, require};
use crate::math::Type::{self, C64, C128, F32, F64};
use crate::math::session::{Session, State, Stored};
use crate::model::Handle;

type Scalar = Array<u8>;

/// For each of the model's errors, the status and its name in cuBLAS and in rocBLAS. The last stands
/// for all others.
const STATUSES: [(Code, [(i32, &CStr); 2]); 5] = [
    (
        Code::INVALID_HANDLE,
        [(1, c"CUBLAS_STATUS_NOT_INITIALIZED"), (1, c"rocblas_status_invalid_handle")],
    ),
    (
        Code::OUT_OF_MEMORY,
        [(3, c"CUBLAS_STATUS_ALLOC_FAILED"), (5, c"rocblas_status_memory_error")],
    ),
    (
        Code::INVALID_VALUE,
        [(7, c"CUBLAS_STATUS_INVALID_VALUE"), (11, c"rocblas_status_invalid_value")],
    ),
    (
        Code::NOT_SUPPORTED,
        [(15, c"CUBLAS_STATUS_NOT_SUPPORTED"), (2, c"rocblas_status_not_implemented")],
    ),
    (
        Code::UNKNOWN,
        [(13, c"CUBLAS_STATUS_EXECUTION_FAILED"), (6, c"rocblas_status_internal_error")],
    ),
];

fn status<const VENDOR: usize>(code: Code) -> i32 {
    match code {
        Code::SIZE_INCREASED => 9,
        Code::SIZE_UNCHANGED => 10,
        _ => STATUSES.iter().find(|row| row.0 == code).unwrap_or(&STATUSES[4]).1[VENDOR].0,
    }
}

fn status_name(vendor: crate::Vendor, status: i32) -> *const c_char {
    let mut known = STATUSES.iter().map(|row| row.1[vendor as usize]);
    known.find(|row| row.0 == status).map_or(c"<unknown>", |row| row.1).as_ptr()
}

#[unsafe(no_mangle)]
extern "C" fn cublasGetStatusName(status: i32) -> *const c_char {
    status_name(Cuda, status)
}

#[unsafe(no_mangle)]
extern "C" fn cublasGetStatusString(status: i32) -> *const c_char {
    status_name(Cuda, status)
}

#[unsafe(no_mangle)]
extern "C" fn rocblas_status_to_string(status: i32) -> *const c_char {
    status_name(Hip, status)
}

/// The calls that differ only in their names.
macro_rules! shared {
    (
        $vendor:ident: $create:ident $destroy:ident $pointer_mode:ident $axpy:ident $scal:ident;
        $($dot:ident $dot_kind:expr),*;
        $($trsm:ident $trsm_kind:expr),*
    ) => {
        library_exports! {
            status::<{ $vendor as usize }>;

            fn $create(h: Out<Handle>) { h.set_with(|| Session::create($vendor)) }
            fn $destroy(h: Handle) { Session::of($vendor, h)?.driver.destroy_object::<State>(h) }
            fn $pointer_mode(h: Handle, mode: i32) {
                require(mode == 0 || mode == 1, Code::INVALID_VALUE)?;
                Session::of($vendor, h)?.state().map(|state| state.scalars_on_device = mode == 1)
            }
            fn $axpy(
                h: Handle, n: i64, alpha: Scalar, alpha_type: i32, x: usize, x_type: i32, incx: i64,
                y: usize, y_type: i32, incy: i64, execution_type: i32,
            ) {
                let mut session = Session::of($vendor, h)?;
                let kind = session.same_kind(&[alpha_type, x_type, y_type, execution_type])?;
                session.axpy(n, alpha, kind, (x, incx), Some((y, incy)))
            }
            fn $scal(
                h: Handle, n: i64, alpha: Scalar, alpha_type: i32, x: usize, x_type: i32, incx: i64,
                execution_type: i32,
            ) {
                let mut session = Session::of($vendor, h)?;
                let kind = session.same_kind(&[alpha_type, x_type, execution_type])?;
                session.axpy(n, alpha, kind, (x, incx), None)
            }
            $(fn $dot(h: Handle, n: i64, x: usize, incx: i64, y: usize, incy: i64, result: usize) {
                Session::of($vendor, h)?.dot(n, $dot_kind, [(x, incx), (y, incy)], result)
            })*
            $(fn $trsm(
                h: Handle, side: i32, fill: i32, operation: i32, diagonal: i32, m: i64, n: i64,
                alpha: Scalar, a: usize, lda: i64, b: usize, ldb: i64,
            ) {
                let (form, matrices) = ([side, fill, operation, diagonal], [(a, lda), (b, ldb)]);
                Session::of($vendor, h)?.trsm($trsm_kind, form, [m, n], alpha, matrices)
            })*
        }
    };
}

shared! {
    Cuda: cublasCreate_v2 cublasDestroy_v2 cublasSetPointerMode_v2 cublasAxpyEx_64 cublasScalEx_64;
    cublasSdot_v2_64 (F32, false), cublasCdotu_v2_64 (C64, false), cublasCdotc_v2_64 (C64, true),
    cublasDdot_v2_64 (F64, false), cublasZdotu_v2_64 (C128, false), cublasZdotc_v2_64 (C128, true);
    cublasStrsm_v2_64 F32, cublasDtrsm_v2_64 F64, cublasCtrsm_v2_64 C64, cublasZtrsm_v2_64 C128
}

shared! {
    Hip: rocblas_create_handle rocblas_destroy_handle rocblas_set_pointer_mode rocblas_axpy_ex_64
        rocblas_scal_ex_64;
    rocblas_sdot_64 (F32, false), rocblas_cdotu_64 (C64, false), rocblas_cdotc_64 (C64, true),
    rocblas_ddot_64 (F64, false), rocblas_zdotu_64 (C128, false), rocblas_zdotc_64 (C128, true);
    rocblas_strsm_64 F32, rocblas_dtrsm_64 F64, rocblas_ctrsm_64 C64, rocblas_ztrsm_64 C128
}

/// The arithmetic that a `cublasComputeType_t` gives to factors of `kind`, and whether it is TF32.
fn arithmetic(compute_type: i32, algorithm: i32, kind: Type) -> Result<(Type, bool)> {
    require(algorithm == -1, Code::NOT_SUPPORTED)?;
    match compute_type {
        68 => Ok((if kind.is_complex() { C64 } else { F32 }, false)),
        70 => Ok((if kind.is_complex() { C128 } else { F64 }, false)),
        77 if matches!(kind, F32 | C64) => Ok((kind, true)),
        _ => Err(Code::NOT_SUPPORTED),
    }
}

library_exports! {
    status::<{ Cuda as usize }>;

    fn cublasSetStream_v2(h: Handle, stream: Handle) {
        Session::of(Cuda, h)?.state().map(|state| (state.stream, state.workspace) = (stream, None))
    }
    fn cublasSetWorkspace_v2(h: Handle, start: usize, bytes: usize) {
        require(start.is_multiple_of(256), Code::INVALID_VALUE)?;
        Session::of(Cuda, h)?.state().map(|state| state.workspace = Some((start, bytes)))
    }
    fn cublasSetMathMode(h: Handle, mode: i32) {
        let (base, full_sums) = (mode & !16, mode & 16 != 0);
        require([0, 2, 3].contains(&base), Code::INVALID_VALUE)?;
        Session::of(Cuda, h)?.state().map(|it| (it.tf32, it.full_sums) = (base == 3, full_sums))
    }
    fn cublasGemmEx_64(
        h: Handle, op_a: i32, op_b: i32, m: i64, n: i64, k: i64,
        alpha: Scalar, a: usize, a_type: i32, lda: i64, b: usize, b_type: i32, ldb: i64,
        beta: Scalar, c: usize, c_type: i32, ldc: i64, compute_type: i32, algorithm: i32,
    ) {
        let mut session = Session::of(Cuda, h)?;
        let arithmetic = arithmetic(compute_type, algorithm, session.kind(a_type)?)?;
        let stored = [Stored(a, a_type, lda, 0), Stored(b, b_type, ldb, 0), Stored(c, c_type, ldc, 0)];
        session.gemm([op_a, op_b], [m, n, k, 1], [alpha, beta], stored, arithmetic)
    }
    fn cublasGemmStridedBatchedEx_64(
        h: Handle, op_a: i32, op_b: i32, m: i64, n: i64, k: i64,
        alpha: Scalar, a: usize, a_type: i32, lda: i64, stride_a: i64,
        b: usize, b_type: i32, ldb: i64, stride_b: i64,
        beta: Scalar, c: usize, c_type: i32, ldc: i64, stride_c: i64,
        batch: i64, compute_type: i32, algorithm: i32,
    ) {
        let mut session = Session::of(Cuda, h)?;
        let arithmetic = arithmetic(compute_type, algorithm, session.kind(a_type)?)?;
        let (a, b) = (Stored(a, a_type, lda, stride_a), Stored(b, b_type, ldb, stride_b));
        let stored = [a, b, Stored(c, c_type, ldc, stride_c)];
        session.gemm([op_a, op_b], [m, n, k, batch], [alpha, beta], stored, arithmetic)
    }
}

library_exports! {
    status::<{ Hip as usize }>;

    // rocBLAS asks HIP about the stream that it leaves, which must still be alive.
    fn rocblas_set_stream(h: Handle, stream: Handle) {
        let mut session = Session::of(Hip, h)?;
        let old = std::mem::replace(&mut session.state()?.stream, stream);
        let mut named = [old, stream].into_iter().filter(|&stream| stream != 0);
        named.try_for_each(|stream| session.driver.stream_device(stream).map(drop))
    }
    fn rocblas_set_workspace(h: Handle, start: usize, bytes: usize) {
        let mut session = Session::of(Hip, h)?;
        let state = session.state()?;
        state.workspace = Some((start, bytes)).filter(|_| start != 0 && bytes != 0);
        if std::mem::replace(&mut state.freed_own, true) { Ok(()) } else { session.driver.library_allocates() }
    }
    fn rocblas_set_atomics_mode(h: Handle, mode: i32) {
        Session::of(Hip, h)?.state().and(require(mode == 0 || mode == 1, Code::INVALID_VALUE))
    }
    fn rocblas_set_math_mode(h: Handle, mode: i32) {
        require(mode == 0 || mode == 1, Code::INVALID_VALUE)?;
        Session::of(Hip, h)?.state().map(|state| state.tf32 = mode == 1)
    }
    fn rocblas_start_device_memory_size_query(h: Handle) {
        require(Session::of(Hip, h)?.state()?.measured.replace(0).is_none(), Code::INVALID_VALUE)
    }
    fn rocblas_stop_device_memory_size_query(h: Handle, bytes: Out<usize>) {
        bytes.set(Session::of(Hip, h)?.state()?.measured.take().ok_or(Code::INVALID_VALUE)?)
    }
    fn rocblas_gemm_strided_batched_ex_64(
        h: Handle, op_a: i32, op_b: i32, m: i64, n: i64, k: i64,
        alpha: Scalar, a: usize, a_type: i32, lda: i64, stride_a: i64,
        b: usize, b_type: i32, ldb: i64, stride_b: i64,
        beta: Scalar, c: usize, c_type: i32, ldc: i64, stride_c: i64,
        d: usize, d_type: i32, ldd: i64, stride_d: i64,
        batch: i64, compute_type: i32, algorithm: i32, _solution: i32, flags: u32,
    ) {
        let is_in_place = (c, c_type, ldc, stride_c) == (d, d_type, ldd, stride_d);
        require(is_in_place && algorithm == 0 && flags == 0, Code::NOT_SUPPORTED)?;
        let mut session = Session::of(Hip, h)?;
        let (a, b) = (Stored(a, a_type, lda, stride_a), Stored(b, b_type, ldb, stride_b));
        let (stored, sum) = ([a, b, Stored(c, c_type, ldc, stride_c)], session.kind(compute_type)?);
        session.gemm([op_a, op_b], [m, n, k, batch], [alpha, beta], stored, (sum, false))
    }
}
