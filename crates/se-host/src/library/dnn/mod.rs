//! The layers of neural networks.

mod channels_last;
mod conv;
mod depthwise;
mod norm;
mod pool;
mod sweep;
mod unfold;
mod winograd;

use conv::Conv;
use pool::Pool;
use se_core::dnn::{
    ConvCall, ConvGradientCall, Dnn, LayerNormCall, PoolCall, PoolGradientCall, SoftmaxCall,
};
use se_core::library::{Input, Output};
use se_core::{Executor, Result, Sink, View, ViewMut};

use super::routine::{Operand, Routine, Source};
use super::threads::Threads;

pub fn open(executor: &Executor) -> Result<Box<dyn Dnn>> {
    let threads = &Threads::of(executor)?;
    Ok(Box::new(Native {
        conv: Routine::new("conv2d", threads),
        input_gradient: Routine::new("conv2d_input_gradient", threads),
        filter_gradient: Routine::new("conv2d_filter_gradient", threads),
        pool: Routine::new("pool2d", threads),
        pool_gradient: Routine::new("pool2d_gradient", threads),
        softmax: Routine::new("softmax", threads),
        layer_norm: Routine::new("layer_norm", threads),
    }))
}

struct Native {
    conv: Routine<3>,
    input_gradient: Routine<2>,
    filter_gradient: Routine<2>,
    pool: Routine<1>,
    pool_gradient: Routine<2>,
    softmax: Routine<1>,
    layer_norm: Routine<3>,
}

/// Unlike a cast, this and [`target`] leave a recording knowing how the bytes must be aligned.
fn source<'a>(view: impl Into<Option<View<'a, f32>>>) -> Source<'a> {
    view.into().map_or(Source::Absent, |view| Source::Memory(Input::from(view).bytes()))
}

fn target(view: ViewMut<'_, f32>) -> ViewMut<'_, u8> {
    Output::from(view).bytes()
}

impl Dnn for Native {
    fn conv2d(&self, sink: &Sink, call: ConvCall<'_>) -> Result<()> {
        let ConvCall { conv, output, x, filter, bias, activation, y, .. } = call;
        let inputs = [source(x), source(filter), source(bias)];
        self.conv.launch(sink, inputs, target(y), move |threads, inputs, mut y| {
            let inputs = inputs.each_ref().map(Operand::get);
            Conv::new(&conv, &output).forward(threads, inputs, activation, y.get())
        })
    }

    fn conv2d_input_gradient(&self, sink: &Sink, call: ConvGradientCall<'_>) -> Result<()> {
        let ConvGradientCall { conv, output, other, dy, gradient, .. } = call;
        let (inputs, dx) = ([source(other), source(dy)], target(gradient));
        self.input_gradient.launch(sink, inputs, dx, move |threads, [filter, dy], mut dx| {
            Conv::new(&conv, &output).input_gradient(threads, filter.get(), dy.get(), dx.get())
        })
    }

    fn conv2d_filter_gradient(&self, sink: &Sink, call: ConvGradientCall<'_>) -> Result<()> {
        let ConvGradientCall { conv, output, other, dy, gradient, .. } = call;
        let (inputs, dfilter) = ([source(other), source(dy)], target(gradient));
        self.filter_gradient.launch(sink, inputs, dfilter, move |threads, [x, dy], mut dfilter| {
            Conv::new(&conv, &output).filter_gradient(threads, x.get(), dy.get(), dfilter.get())
        })
    }

    fn pool2d(&self, sink: &Sink, PoolCall { pool, output, x, y, .. }: PoolCall<'_>) -> Result<()> {
        self.pool.launch(sink, [source(x)], target(y), move |threads, [x], mut y| {
            Pool::new(&pool, &output).forward(threads, x.get(), y.get())
        })
    }

    fn pool2d_gradient(&self, sink: &Sink, call: PoolGradientCall<'_>) -> Result<()> {
        let PoolGradientCall { pool, output, x, dy, dx, .. } = call;
        let inputs = [source(x), source(dy)];
        self.pool_gradient.launch(sink, inputs, target(dx), move |threads, [x, dy], mut dx| {
            Pool::new(&pool, &output).gradient(threads, x.get(), dy.get(), dx.get())
        })
    }

    fn softmax(&self, sink: &Sink, SoftmaxCall { len, x, y, .. }: SoftmaxCall<'_>) -> Result<()> {
        self.softmax.launch(sink, [source(x)], target(y), move |threads, [x], mut y| {
            norm::softmax(threads, len, x.get(), y.get())
        })
    }

    fn layer_norm(&self, sink: &Sink, call: LayerNormCall<'_>) -> Result<()> {
        let LayerNormCall { norm, x, scale, bias, y, .. } = call;
        let inputs = [source(x), source(scale), source(bias)];
        self.layer_norm.launch(sink, inputs, target(y), move |threads, inputs, mut y| {
            norm::layer_norm(threads, norm, inputs.each_ref().map(Operand::get), y.get())
        })
    }
}
