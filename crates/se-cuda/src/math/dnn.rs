//! The two providers of DNN layers: our kernels, and cuDNN for the convolutions that it can do.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use se_core::dnn::{
    Conv2d, ConvCall, ConvGradientCall, Dnn, Images, LayerNormCall, Layout, Pass, PoolCall,
    PoolGradientCall, SoftmaxCall,
};
use se_core::{Args, Buffer, Executor, ModuleSpec, Result, Sink, View, ViewMut};
use se_gpu::math::Held;
use se_gpu::math::dnn::Kernels;
use se_gpu::routine::{self, Resource};

use super::cudnn::{Choice, Problem, Session};

/// Past this many shapes, those remembered are forgotten.
const MOST_CHOICES: usize = 4096;

fn kernels(executor: &Executor) -> Result<Kernels> {
    // SAFETY: `cargo xtask ptx` compiles it from the kernels' source.
    unsafe { Kernels::load(executor, &ModuleSpec::bytes(&include_bytes!("dnn.ptx")[..])) }
}

pub fn open(executor: &Executor) -> Result<Box<dyn Dnn>> {
    Ok(Box::new(kernels(executor)?))
}

pub fn open_cudnn(executor: &Executor) -> Result<Box<dyn Dnn>> {
    let session = Arc::new(Resource::new(executor, Session::new)?);
    let load = |pass: Pass, name: &str| {
        let session = session.clone();
        Held::new(routine::load(executor, name, 6, move |call| {
            let at = [0, 1, 2, 3].map(|position| call.address(position));
            // SAFETY: the launch vouches for the memory.
            unsafe {
                session.lock(call).enqueue(call.stream, (pass, &call.scalar(4), call.scalar(5)), at)
            }
        })?)
    };
    let routines = [
        load(Pass::Forward, "cudnn convolution")?,
        load(Pass::InputGradient, "cudnn input gradient")?,
        load(Pass::FilterGradient, "cudnn filter gradient")?,
    ];
    Ok(Box::new(Provider {
        kernels: kernels(executor)?,
        session,
        routines,
        choices: Mutex::default(),
    }))
}

struct Provider {
    kernels: Kernels,
    session: Arc<Resource<Session>>,
    /// By pass.
    routines: [Held; 3],
    /// Asking cuDNN can cost more than a small convolution.
    choices: Mutex<HashMap<(usize, Problem), Option<Choice>>>,
}

/// A pass that cuDNN can do, with its scratch memory.
struct Job {
    pass: Pass,
    problem: Problem,
    choice: Choice,
    workspace: Buffer<u8>,
    /// For NHWC, the filter as cuDNN has it: with its outputs first, not last.
    filter: Option<Buffer<f32>>,
}

impl Provider {
    fn job(&self, sink: &Sink, pass: Pass, conv: &Conv2d, output: &Images) -> Result<Option<Job>> {
        let Some(problem) = Problem::new(conv, output) else { return Ok(None) };
        let key = (pass as usize, problem);
        let known = self.choices.lock().get(&key).copied();
        let choice = known.map_or_else(|| self.session.with(|it| it.choose(pass, &problem)), Ok)?;
        if known.is_none() {
            let mut choices = self.choices.lock();
            if choices.len() >= MOST_CHOICES {
                choices.clear();
            }
            choices.insert(key, choice);
        }
        let Some(choice) = choice else { return Ok(None) };
        let is_transposed = conv.input.layout == Layout::Nhwc;
        // SAFETY: both are written before they are read.
        let (workspace, filter) = unsafe {
            let filter = is_transposed.then(|| sink.uninit(conv.filter_dims().iter().product()));
            (sink.uninit(choice.workspace as usize)?, filter.transpose()?)
        };
        Ok(Some(Job { pass, problem, choice, workspace, filter }))
    }

    /// Runs a pass, whose operands and result are in the order that cuDNN takes them.
    fn run(
        &self,
        sink: &Sink,
        mut job: Job,
        filters: usize,
        inputs: [View<'_, f32>; 2],
        mut result: ViewMut<'_, f32>,
    ) -> Result<()> {
        let (mut args, mut inputs, mut target) = (Args::new(), inputs, result.reborrow());
        match (&mut job.filter, job.pass) {
            (None, _) => {}
            (Some(copy), Pass::FilterGradient) => target = copy.view_mut(),
            (Some(copy), pass) => {
                let filter = &mut inputs[usize::from(pass == Pass::Forward)];
                self.kernels.transpose(sink, filters, *filter, copy.view_mut())?;
                *filter = copy.view();
            }
        }
        args.read(inputs[0]).read(inputs[1]).write(target).write(&mut job.workspace);
        args.scalar(job.problem).scalar(job.choice);
        // SAFETY: the core has checked the sizes, and the workspace is what the algorithm asked for.
        unsafe { self.routines[job.pass as usize].launch(sink, 1, &args) }?;
        drop(args);
        match (&job.filter, job.pass) {
            (Some(copy), Pass::FilterGradient) => {
                self.kernels.transpose(sink, copy.len() / filters, copy.view(), result)
            }
            _ => Ok(()),
        }
    }

    fn gradient(&self, sink: &Sink, pass: Pass, call: ConvGradientCall<'_>) -> Result<()> {
        match self.job(sink, pass, &call.conv, &call.output)? {
            Some(job) => {
                self.run(sink, job, call.conv.filters, [call.other, call.dy], call.gradient)
            }
            None if pass == Pass::InputGradient => self.kernels.conv2d_input_gradient(sink, call),
            None => self.kernels.conv2d_filter_gradient(sink, call),
        }
    }
}

impl Dnn for Provider {
    fn conv2d(&self, sink: &Sink, mut call: ConvCall<'_>) -> Result<()> {
        let Some(job) = self.job(sink, Pass::Forward, &call.conv, &call.output)? else {
            return self.kernels.conv2d(sink, call);
        };
        self.run(sink, job, call.conv.filters, [call.x, call.filter], call.y.reborrow())?;
        self.kernels.finish(sink, &call.output, call.bias, call.activation, call.y)
    }

    fn conv2d_input_gradient(&self, sink: &Sink, call: ConvGradientCall<'_>) -> Result<()> {
        self.gradient(sink, Pass::InputGradient, call)
    }

    fn conv2d_filter_gradient(&self, sink: &Sink, call: ConvGradientCall<'_>) -> Result<()> {
        self.gradient(sink, Pass::FilterGradient, call)
    }

    fn pool2d(&self, sink: &Sink, call: PoolCall<'_>) -> Result<()> {
        self.kernels.pool2d(sink, call)
    }

    fn pool2d_gradient(&self, sink: &Sink, call: PoolGradientCall<'_>) -> Result<()> {
        self.kernels.pool2d_gradient(sink, call)
    }

    fn softmax(&self, sink: &Sink, call: SoftmaxCall<'_>) -> Result<()> {
        self.kernels.softmax(sink, call)
    }

    fn layer_norm(&self, sink: &Sink, call: LayerNormCall<'_>) -> Result<()> {
        self.kernels.layer_norm(sink, call)
    }
}
