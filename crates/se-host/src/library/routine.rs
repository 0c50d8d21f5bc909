//! Launching a closure as a kernel, with what it captures as a scalar argument. That needs no
//! allocation, and a command buffer records it like any other launch.

use std::arch::asm;
use std::sync::Arc;

use se_core::host::{HostFunction, KernelArg};
use se_core::{Args, Argument, Element, KernelCell, KernelSpec, Result, Sink, View, ViewMut};

use super::threads::Threads;

/// One named kernel with `N` inputs and an output. It owns the context that its closures are given.
pub struct Routine<const N: usize, C = Threads> {
    name: &'static str,
    context: Arc<C>,
    kernel: KernelCell,
}

/// An input of a [`Routine`].
pub enum Source<'a> {
    Memory(View<'a, u8>),
    Scalar(Argument<'a>),
    /// The closure gets no elements.
    Absent,
}

/// An argument, while its launch runs.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Operand(KernelArg);

impl Operand {
    pub fn pointer<T>(self) -> *mut T {
        self.0.data.cast()
    }

    /// The elements of an input.
    pub fn get<T: Element>(&self) -> &[T] {
        if self.0.bytes == 0 {
            return &[];
        }
        // SAFETY: only a running launch has operands, and nothing writes its inputs meanwhile.
        se_core::bytemuck::cast_slice(unsafe {
            std::slice::from_raw_parts(self.pointer::<u8>(), self.0.bytes)
        })
    }
}

/// The output, which is never empty, while its launch runs.
pub struct Target(Operand);

impl Target {
    pub fn pointer<T>(self) -> *mut T {
        self.0.pointer()
    }

    pub fn get<T: Element>(&mut self) -> &mut [T] {
        // SAFETY: only a running launch has a target, and nothing else uses its output meanwhile.
        se_core::bytemuck::cast_slice_mut(unsafe {
            std::slice::from_raw_parts_mut(self.0.pointer::<u8>(), self.0.0.bytes)
        })
    }
}

type Entry<C> = unsafe fn(&C, &[KernelArg]) -> Result<()>;

/// A launch's last argument.
#[repr(C)]
struct Job<C, F> {
    entry: Entry<C>,
    body: F,
}

impl<const N: usize, C: Send + Sync + 'static> Routine<N, C> {
    pub fn new(name: &'static str, context: &Arc<C>) -> Self {
        Self { name, context: context.clone(), kernel: KernelCell::default() }
    }

    /// Has `body` called in the sink's order. It may run more than once, or never.
    #[inline]
    pub fn launch<F>(
        &self,
        sink: &Sink,
        inputs: [Source<'_>; N],
        output: ViewMut<'_, u8>,
        body: F,
    ) -> Result<()>
    where
        F: Fn(&C, &[Operand; N], Target) -> Result<()> + Copy + Send + Sync + 'static,
    {
        let mut job = Job::<C, F> {
            body,
            entry: |context, args| {
                // SAFETY: the launch below made these arguments, and `F` is `Copy`.
                let job = unsafe { args[N + 1].data.cast::<Job<C, F>>().read_unaligned() };
                let inputs = std::array::from_fn(|index| Operand(args[index]));
                (job.body)(context, &inputs, Target(Operand(args[N])))
            },
        };
        let start = &raw mut job;
        // SAFETY: the assembly stands for code that rewrites each byte with the value that it has in
        // memory, after which the padding is initialised too.
        let job = unsafe {
            asm!("/* {} */", in(reg) start, options(nostack, preserves_flags));
            std::slice::from_raw_parts(start.cast::<u8>(), size_of::<Job<C, F>>())
        };
        // SAFETY: those are a job's bytes.
        unsafe { self.launch_job(sink, inputs, output, job) }
    }

    /// # Safety
    ///
    /// `job` is the bytes of a [`Job`] for this routine.
    unsafe fn launch_job(
        &self,
        sink: &Sink,
        inputs: [Source<'_>; N],
        output: ViewMut<'_, u8>,
        job: &[u8],
    ) -> Result<()> {
        let kernel = self.kernel.get_or_load(sink.executor(), || {
            let context = self.context.clone();
            let function = HostFunction::from_fn(self.name, move |_, args| {
                // SAFETY: only the launch below uses this kernel, and a job starts with its entry.
                Ok(unsafe { args[N + 1].data.cast::<Entry<C>>().read_unaligned()(&context, args) }?)
            });
            let spec = KernelSpec::host(function).arity(N + 2).alignment(1);
            // SAFETY: no foreign code is involved.
            unsafe { sink.executor().load_dynamic_kernel(&spec) }
        })?;
        let mut args = Args::new();
        for input in inputs {
            match input {
                Source::Memory(view) => args.read(view),
                Source::Scalar(value) => args.push(value),
                Source::Absent => args.null(),
            };
        }
        // SAFETY: the caller's promise; a body reaches memory only through its operands.
        unsafe { sink.launch_dynamic(&kernel, 1, args.write(output).scalar_ref(job)) }
    }
}
