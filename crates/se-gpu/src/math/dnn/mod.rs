//! The layers of neural networks as our own kernels. Only convolution needs more: the executor's BLAS.

mod conv;
mod geometry;

use se_core::dnn::{
    ConvCall, ConvGradientCall, Dnn, LayerNorm, LayerNormCall, PoolCall, PoolGradientCall, Pooling,
    SoftmaxCall,
};
use se_core::{Args, Executor, LaunchDims, ModuleSpec, Result, Sink, View};

use self::geometry::Geometry;
use super::Held;
use super::held::{MAX_BLOCKS, THREADS};

/// The kernels' source, for both vendors.
pub const SOURCE: &str = include_str!("dnn.cu");

macro_rules! kernels {
    ($($name:ident)*) => {
        /// The provider. Another can leave to it what it lacks.
        ///
        /// ```no_run
        /// use se_core::{Executor, ModuleSpec, Result};
        /// use se_gpu::math::dnn::{Kernels, SOURCE};
        ///
        /// fn open(executor: &Executor) -> Result<Box<dyn se_core::dnn::Dnn>> {
        ///     // SAFETY: it is the source.
        ///     Ok(Box::new(unsafe { Kernels::load(executor, &ModuleSpec::source(SOURCE)) }?))
        /// }
        /// ```
        #[derive(Debug)]
        pub struct Kernels {
            $($name: Held,)*
        }

        impl Kernels {
            /// Loads them on `executor`.
            ///
            /// # Safety
            ///
            /// `code` is [`SOURCE`], or was compiled from it.
            pub unsafe fn load(executor: &Executor, code: &ModuleSpec) -> Result<Self> {
                let symbols = [$(concat!("se_", stringify!($name))),*];
                // SAFETY: the caller's promise.
                let [$($name),*] = unsafe { Held::load(executor, code, symbols) }?;
                Ok(Self { $($name),* })
            }
        }
    };
}

kernels!(unfold fold gather scatter finish pool pool_gradient softmax layer_norm);

fn read_optional<'a, 'b>(args: &'b mut Args<'a>, view: Option<View<'a, f32>>) -> &'b mut Args<'a> {
    match view {
        Some(view) => args.read(view),
        None => args.null(),
    }
}

/// A launch that gives each row a thread for every eight or so of its elements, up to a whole block.
fn over_rows(rows: usize, len: usize) -> LaunchDims {
    // Up to a warp, more threads make the reads contiguous.
    let threads = (len / 8).max(len.min(32)).min(1024).next_power_of_two();
    let together = (THREADS / threads).clamp(1, rows);
    LaunchDims::new(rows.div_ceil(together).min(MAX_BLOCKS)).block([threads, together])
}

impl Dnn for Kernels {
    fn conv2d(&self, sink: &Sink, call: ConvCall<'_>) -> Result<()> {
        self.convolve(sink, call)
    }

    fn conv2d_input_gradient(&self, sink: &Sink, call: ConvGradientCall<'_>) -> Result<()> {
        self.input_gradient(sink, call)
    }

    fn conv2d_filter_gradient(&self, sink: &Sink, call: ConvGradientCall<'_>) -> Result<()> {
        self.filter_gradient(sink, call)
    }

    fn pool2d(&self, sink: &Sink, call: PoolCall<'_>) -> Result<()> {
        let PoolCall { pool, output, x, y, .. } = call;
        let (len, mut args) = (y.len(), Args::new());
        args.scalar(Geometry::new(&pool.input, &output, &pool.window, 1));
        args.scalar(pool.pooling as u32).read(x).write(y).null().scalar(len);
        // SAFETY: both have the geometry.
        unsafe { self.pool.launch_over(sink, len, &args) }
    }

    fn pool2d_gradient(&self, sink: &Sink, call: PoolGradientCall<'_>) -> Result<()> {
        let PoolGradientCall { pool, output, x, dy, dx, .. } = call;
        let (geometry, pooling) =
            (Geometry::new(&pool.input, &output, &pool.window, 1), pool.pooling);
        // Finding each window's maximum once keeps the cost linear in the window's area.
        let windows = if pooling == Pooling::Max { dy.len() } else { 0 };
        // SAFETY: the first kernel writes all of it.
        let mut winners = unsafe { sink.uninit::<u64>(windows)? };
        if windows > 0 {
            let mut args = Args::new();
            args.scalar(geometry)
                .scalar(pooling as u32)
                .read(x)
                .null()
                .write(&mut winners)
                .scalar(windows);
            // SAFETY: `x` has the geometry, and there is a winner for each window.
            unsafe { self.pool.launch_over(sink, windows, &args) }?;
        }
        let (len, mut args) = (dx.len(), Args::new());
        args.scalar(geometry).scalar(pooling as u32).read(dy).read(&winners).write(dx).scalar(len);
        // SAFETY: both have the geometry, and only the maximum's gradient reads the winners.
        unsafe { self.pool_gradient.launch_over(sink, len, &args) }
    }

    fn softmax(&self, sink: &Sink, call: SoftmaxCall<'_>) -> Result<()> {
        let (SoftmaxCall { rows, len, x, y, .. }, mut args) = (call, Args::new());
        args.read(x).write(y).scalar(rows).scalar(len);
        // SAFETY: both have those rows, and the block is as the kernel needs.
        unsafe { self.softmax.launch(sink, over_rows(rows, len), &args) }
    }

    fn layer_norm(&self, sink: &Sink, call: LayerNormCall<'_>) -> Result<()> {
        let LayerNormCall { norm: LayerNorm { rows, len, epsilon }, x, scale, bias, y, .. } = call;
        let mut args = Args::new();
        args.read(x).write(y).scalar(rows).scalar(len);
        read_optional(read_optional(&mut args, scale), bias).scalar(epsilon);
        // SAFETY: as for a softmax, and the scale and the bias are a row each.
        unsafe { self.layer_norm.launch(sink, over_rows(rows, len), &args) }
    }
}
