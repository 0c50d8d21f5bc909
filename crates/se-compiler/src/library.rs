//! The operations that the runtime's math libraries do.

use se_core::blas::{Gemm, Strides};
use se_core::dnn::{Activation, Conv2d, Images, Window};
use se_core::fft::FftSpec;
use se_core::library::{DataType, Input, Output};
use se_core::{Result, Sink, View, ViewMut};

use crate::layout::Layout;

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Call {
    Product(Box<Product>),
    Convolution(Box<Convolution>),
    Fft(FftSpec),
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Product {
    /// Of the two factors and the result. Each has a batch, rows and columns.
    pub layouts: [Layout; 3],
    pub factors: DataType,
    pub result: DataType,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Convolution {
    pub input: Images,
    pub filters: usize,
    pub window: Window,
    pub groups: usize,
}

impl Call {
    /// A recorder takes the same library calls as a stream does.
    pub fn record(&self, sink: &Sink, inputs: &[View<'_, u8>], out: ViewMut<'_, u8>) -> Result<()> {
        match self {
            Self::Product(product) => {
                let Product { layouts: [a, b, c], factors, result } = &**product;
                let strides = |layout: &Layout| {
                    let [batch, row, column] =
                        [0, 1, 2].map(|dim| layout.axes[dim].stride as usize);
                    Strides { batch, row, column }
                };
                let sizes = Gemm::new(c.axes[1].len, c.axes[2].len, a.axes[2].len);
                let gemm = Gemm {
                    a: strides(a),
                    b: strides(b),
                    c: strides(c),
                    ..sizes.batch(c.axes[0].len)
                };
                let a = Input::from_bytes(inputs[0], *factors)?.skip(a.offset as usize)?;
                let b = Input::from_bytes(inputs[1], *factors)?.skip(b.offset as usize)?;
                sink.gemm(&gemm, a, b, Output::from_bytes(out, *result)?)
            }
            Self::Convolution(convolution) => {
                let Convolution { input, filters, window, groups } = **convolution;
                let conv = Conv2d::new(input, filters, window).groups(groups);
                let (x, filter) = (inputs[0].cast()?, inputs[1].cast()?);
                sink.conv2d(&conv, x, filter, None, Activation::None, out.cast()?)
            }
            Self::Fft(spec) => sink.fft(
                &sink.executor().fft_plan(spec)?,
                Input::from_bytes(inputs[0], spec.input_type())?,
                Output::from_bytes(out, spec.output_type())?,
            ),
        }
    }
}
