//! The subjects of `gpu-gemm`: our product of matrices, and cuBLAS called directly.

use std::ptr;

use anyhow::{Result, ensure};
use cudarc::cublas::sys::{self, cublasComputeType_t::*, cublasOperation_t::*, cudaDataType_t::*};
use se_platform::blas::Gemm;
use se_platform::library::{DataType, Input, Library, Output, f16};
use se_sim_driver::Simulator;

use super::jobs::buffer_of;
use super::raw::{self, Raw};
use super::{Runtime, enter_with, platform};
use crate::measure::{Absent, Entrant, OURS, Subject, boxed};

/// What NVIDIA recommends for its largest devices, in words.
const WORKSPACE: usize = 8 << 20;
/// The longest side that the simulator multiplies in good time.
const SIMULATED_SIDE: usize = 24;

/// Dense, row-major products.
#[derive(Clone, Copy)]
pub struct Products {
    /// m, n, k and the batch. The first three are even.
    pub shape: [usize; 4],
    /// `F32` or `F16`.
    pub data_type: DataType,
}

impl Products {
    pub fn entrants(mut self) -> Vec<Entrant> {
        if Simulator::loaded().is_some() {
            self.shape = self.shape.map(|side| side.min(SIMULATED_SIDE));
        }
        let setups: [(_, fn(_) -> _); 2] = [(OURS, ours), ("cublas", cublas)];
        enter_with(&setups, |setup| {
            // cudarc finds the library that we have opened, and would panic if there were none.
            let opened = platform()?.executor(0)?.provider(Library::Blas);
            opened.map_err(|error| Absent(error.to_string()))?;
            setup(self)
        })
    }

    /// Element `index` of A or B: -1, 0 or 1, so that every sum is exact.
    fn element(matrix: usize, index: usize) -> f32 {
        f32::from(fastrand::Rng::with_seed((2 * index + matrix) as u64).i8(-1..=1))
    }

    fn encode(self, values: impl Iterator<Item = f32>) -> Vec<u32> {
        match self.data_type {
            DataType::F16 => {
                bytemuck::pod_collect_to_vec(&Vec::from_iter(values.map(f16::from_f32)))
            }
            _ => values.map(f32::to_bits).collect(),
        }
    }
}

struct Multiplier<R: Runtime, F> {
    /// First, so that it is dropped before what it uses.
    multiply: F,
    products: Products,
    factors: [R::Buffer; 2],
    c: R::Buffer,
    runtime: R,
}

fn multiplier<R: Runtime>(
    products: Products,
    runtime: R,
    multiply: impl Fn(&R, &[R::Buffer; 2], &mut R::Buffer) -> Result<()> + 'static,
) -> Result<Box<dyn Subject>> {
    let [m, n, k, batch] = products.shape;
    let matrix = |len, element: &dyn Fn(usize) -> f32| {
        buffer_of(&runtime, &products.encode((0..batch * len).map(element)))
    };
    let factors = [
        matrix(m * k, &|i| Products::element(0, i))?,
        matrix(k * n, &|i| Products::element(1, i))?,
    ];
    let c = matrix(m * n, &|_| f32::NAN)?;
    boxed(Multiplier { multiply, products, factors, c, runtime })
}

impl<R: Runtime, F: Fn(&R, &[R::Buffer; 2], &mut R::Buffer) -> Result<()>> Subject
    for Multiplier<R, F>
{
    fn run(&mut self, count: usize) -> Result<()> {
        (0..count).try_for_each(|_| (self.multiply)(&self.runtime, &self.factors, &mut self.c))?;
        self.runtime.wait()
    }

    /// Compares the last element and a seeded sample.
    fn check(&mut self, _: usize) -> Result<()> {
        let (words, [m, n, k, batch]) = (self.runtime.download(&self.c)?, self.products.shape);
        let mut rng = fastrand::Rng::with_seed(0);
        for index in (0..256).map(|_| rng.usize(..batch * m * n)).chain([batch * m * n - 1]) {
            let (row, column) = (index / n, index / n / m * k * n + index % n);
            let term = |i| Products::element(0, row * k + i) * Products::element(1, column + i * n);
            let (expected, found) = match self.products.data_type {
                DataType::F16 => (
                    (0..k).map(term).sum::<f32>(),
                    bytemuck::cast_slice::<_, f16>(&words)[index].into(),
                ),
                _ => ((0..k).map(term).sum(), f32::from_bits(words[index])),
            };
            ensure!(found == expected, "element {index} is {found}, not {expected}");
        }
        Ok(())
    }
}

fn ours(products: Products) -> Result<Box<dyn Subject>> {
    let (Products { shape: [m, n, k, batch], data_type }, executor) =
        (products, platform()?.executor(0)?);
    let gemm = Gemm::new(m, n, k).batch(batch);
    multiplier(products, executor.stream()?, move |stream, [a, b], c| {
        let (a, b) = (a.view().cast()?, b.view().cast()?);
        let (a, b) = (Input::from_bytes(a, data_type)?, Input::from_bytes(b, data_type)?);
        Ok(stream.gemm(&gemm, a, b, Output::from_bytes(c.view_mut().cast()?, data_type)?)?)
    })
}

/// A handle whose stream and workspace are set once.
struct Handle {
    handle: sys::cublasHandle_t,
    _workspace: raw::Buffer,
}

impl Drop for Handle {
    fn drop(&mut self) {
        // SAFETY: the context is alive, and each run waits for its work.
        let _ = unsafe { sys::cublasDestroy_v2(self.handle) };
    }
}

fn cublas(products: Products) -> Result<Box<dyn Subject>> {
    let (raw, mut handle) = (Raw::open()?, ptr::null_mut());
    let workspace = raw.allocate(WORKSPACE)?;
    let at = |buffer: &raw::Buffer| buffer.address as *mut _;
    // SAFETY: the context is bound, and the stream and the workspace outlive the handle.
    let owner = unsafe {
        sys::cublasCreate_v2(&mut handle).result()?;
        let start = at(&workspace);
        let owner = Handle { handle, _workspace: workspace };
        sys::cublasSetStream_v2(handle, raw.stream().cast()).result()?;
        sys::cublasSetWorkspace_v2(handle, start, 4 * WORKSPACE).result()?;
        // Both subjects sum in `f32`.
        let mode = sys::cublasMath_t::CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION;
        sys::cublasSetMathMode(handle, mode).result().map(|()| owner)?
    };
    let [m, n, k, batch] = products.shape.map(|side| side as i64);
    let kind = if products.data_type == DataType::F16 { CUDA_R_16F } else { CUDA_R_32F };
    let (op, algorithm) = (CUBLAS_OP_N, sys::cublasGemmAlgo_t::CUBLAS_GEMM_DFALT);
    multiplier(products, raw, move |_, [a, b], c| {
        let (Handle { handle, .. }, [a, b, c]) = (&owner, [a, b, c].map(at));
        let (one, zero) = (ptr::from_ref(&1f32).cast(), ptr::from_ref(&0f32).cast());
        // SAFETY: the buffers have these shapes. Read as column-major, `C = A B` is `Cᵀ = Bᵀ Aᵀ`.
        #[rustfmt::skip]
        let status = unsafe {
            match batch {
                1 => sys::cublasGemmEx_64(
                    *handle, op, op, n, m, k, one, b, kind, n, a, kind, k, zero, c, kind, n,
                    CUBLAS_COMPUTE_32F, algorithm,
                ),
                _ => sys::cublasGemmStridedBatchedEx_64(
                    *handle, op, op, n, m, k, one, b, kind, n, k * n, a, kind, k, m * k,
                    zero, c, kind, n, m * n, batch, CUBLAS_COMPUTE_32F, algorithm,
                ),
            }
        };
        Ok(status.result()?)
    })
}
