//! BLAS, on vector loops of our own, some of the `gemm` crate's, and the executor's threads.

mod matrix;
mod narrow;
mod panels;
mod product;
mod scalar;
#[cfg(test)]
mod tests;
mod thin;
mod trsm;
mod vector;

pub(super) use product::Product;
use scalar::{Scalar, with_scalar};
use se_core::blas::{AxpyCall, Blas, DotCall, GemmCall, ScalCall, TrsmCall};
use se_core::library::{DataType, Input, bf16, f16};
use se_core::{Executor, Result, Sink};

use super::routine::{Routine, Source};
use super::threads::Threads;

pub fn open(executor: &Executor) -> Result<Box<dyn Blas>> {
    let threads = &Threads::of(executor)?;
    Ok(Box::new(Native {
        gemm: Routine::new("gemm", threads),
        axpy: Routine::new("axpy", threads),
        scal: Routine::new("scal", threads),
        dot: Routine::new("dot", threads),
        trsm: Routine::new("trsm", threads),
    }))
}

struct Native {
    gemm: Routine<2>,
    axpy: Routine<1>,
    scal: Routine<0>,
    dot: Routine<2>,
    trsm: Routine<1>,
}

fn source(input: Input<'_>) -> Source<'_> {
    Source::Memory(input.bytes())
}

impl Blas for Native {
    fn gemm(&self, sink: &Sink, GemmCall { gemm, a, b, c, .. }: GemmCall<'_>) -> Result<()> {
        let types = (a.data_type(), c.data_type());
        self.gemm.launch(sink, [a, b].map(source), c.bytes(), move |threads, [a, b], c| {
            macro_rules! product {
                ($($type:ty),*) => {
                    Product::<$($type),*>::new(&gemm, a.pointer(), b.pointer(), c.pointer())
                };
            }
            // SAFETY: the call is valid, and these are its operands.
            unsafe {
                with_scalar!(types.0, T => product!(T).run(threads), match types {
                    (DataType::F16, DataType::F16) => product!(f32, f16, f16).run_widened(threads),
                    (DataType::F16, _) => product!(f32, f16, f32).run_widened(threads),
                    (_, DataType::BF16) => product!(f32, bf16, bf16).run_widened(threads),
                    _ => product!(f32, bf16, f32).run_widened(threads),
                })
            }
        })
    }

    fn axpy(&self, sink: &Sink, call: AxpyCall<'_>) -> Result<()> {
        let AxpyCall { len, alpha, x: (x, x_stride), y: (y, y_stride), .. } = call;
        let data_type = x.data_type();
        self.axpy.launch(sink, [source(x)], y.bytes(), move |threads, [x], mut y| {
            with_scalar!(data_type, T => {
                let alpha = T::from_coefficient(alpha);
                vector::axpy(threads, len, alpha, (x.get(), x_stride), (y.get(), y_stride))
            })
        })
    }

    fn scal(&self, sink: &Sink, call: ScalCall<'_>) -> Result<()> {
        let ScalCall { len, alpha, x: (x, stride), .. } = call;
        let data_type = x.data_type();
        self.scal.launch(sink, [], x.bytes(), move |threads, [], mut x| {
            with_scalar!(data_type, T => {
                vector::scal(threads, len, T::from_coefficient(alpha), (x.get(), stride))
            })
        })
    }

    fn dot(&self, sink: &Sink, call: DotCall<'_>) -> Result<()> {
        let DotCall { len, conjugate, x: (x, x_stride), y: (y, y_stride), result, .. } = call;
        let data_type = x.data_type();
        self.dot.launch(
            sink,
            [x, y].map(source),
            result.bytes(),
            move |threads, [x, y], mut sum| {
                with_scalar!(data_type, T => {
                    let (x, y) = ((x.get(), x_stride), (y.get(), y_stride));
                    sum.get::<T>()[0] = vector::dot(threads, len, conjugate, x, y)?;
                });
                Ok(())
            },
        )
    }

    fn trsm(&self, sink: &Sink, TrsmCall { trsm, a, b, .. }: TrsmCall<'_>) -> Result<()> {
        let data_type = a.data_type();
        self.trsm.launch(sink, [source(a)], b.bytes(), move |threads, [a], b| {
            // SAFETY: the call is valid, and these are its operands.
            unsafe {
                with_scalar!(data_type, T => trsm::solve::<T>(threads, &trsm, a.pointer(), b.pointer()))
            }
        })
    }
}
