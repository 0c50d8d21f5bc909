//! Kernels written as safe Rust closures.
//!
//! A launch passes the arguments as for a foreign kernel, and after them one scalar that holds the
//! [`Division`] of each output.

use std::fmt;
use std::marker::PhantomData;
use std::ptr::NonNull;
use std::sync::Arc;

use smallvec::SmallVec;

use super::function::{Closure, Groups};
use super::parts::Division;
use super::{HostFunction, KernelArg};
use crate::kernel::signature::for_each_tuple;
use crate::{
    ArgTuple, Argument, ArgumentValue, Dim3, Element, Error, Executor, Group, In, Kernel,
    KernelSpec, Param, Result, Signature,
};

/// A [`Param`] that a Rust kernel can have: a scalar, [`In`], [`Chunks`](crate::Chunks),
/// [`Rows`](crate::Rows) or [`Tiles`](crate::Tiles).
#[diagnostic::on_unimplemented(
    message = "a Rust kernel cannot have the parameter `{Self}`",
    note = "outputs are `Chunks`, `Rows` or `Tiles`, so that groups cannot race"
)]
pub trait HostParam: Param {
    /// What the closure is given.
    type Value<'a>;

    #[doc(hidden)]
    const DIVIDED: bool = false;

    #[doc(hidden)]
    #[inline]
    fn division(_held: &Self::Held<'_>, _grid: Dim3) -> Result<Option<Division>> {
        Ok(None)
    }

    /// # Safety
    ///
    /// `arg` and `division` came from this parameter, and nothing else is running `group`.
    #[doc(hidden)]
    unsafe fn bind<'a>(arg: KernelArg, division: Division, group: &Group) -> Self::Value<'a>;
}

/// The elements of a memory argument. An empty one may be null or misaligned.
#[inline(always)]
pub(super) fn elements<T>(arg: KernelArg) -> *mut [T] {
    let data = if arg.bytes == 0 { NonNull::dangling().as_ptr() } else { arg.data.cast() };
    std::ptr::slice_from_raw_parts_mut(data, arg.bytes / size_of::<T>())
}

impl<T: Element> HostParam for T {
    type Value<'a> = T;

    #[inline(always)]
    unsafe fn bind<'a>(arg: KernelArg, _: Division, _: &Group) -> Self::Value<'a> {
        // SAFETY: the argument points at a copy of a `T`.
        unsafe { arg.data.cast::<T>().read_unaligned() }
    }
}

impl<T: Element> HostParam for In<T> {
    type Value<'a> = &'a [T];

    #[inline(always)]
    unsafe fn bind<'a>(arg: KernelArg, _: Division, _: &Group) -> &'a [T] {
        // SAFETY: the argument was a view of `T`s, which nothing writes until the launch is complete.
        unsafe { &*elements(arg) }
    }
}

/// A [`Signature`] made of [`HostParam`]s.
pub trait HostSignature: Signature {
    /// What the closure is given.
    type Values<'a>;

    #[doc(hidden)]
    fn with_host_arguments(
        kernel: &Kernel,
        held: &Self::Held<'_>,
        grid: Dim3,
        then: impl FnOnce(&[Argument<'_>]) -> Result<()>,
    ) -> Result<()>;

    /// # Safety
    ///
    /// `args` came from `with_host_arguments`, and nothing else is running `group`.
    #[doc(hidden)]
    unsafe fn bind<'a>(args: &[KernelArg], group: &Group) -> Self::Values<'a>;
}

#[cold]
fn in_argument(error: &Error, kernel: &Kernel, index: usize) -> Error {
    error.context(format_args!("kernel `{}`: argument {index}", kernel.name()))
}

macro_rules! host_signature {
    ($($P:ident $_A:ident $index:tt)*) => {
        #[allow(unused_variables, unused_mut, unused_unsafe, unused_assignments, clippy::unused_unit)]
        impl<$($P: HostParam),*> HostSignature for ($($P,)*) {
            type Values<'a> = ($($P::Value<'a>,)*);

            #[inline]
            fn with_host_arguments(
                kernel: &Kernel,
                held: &Self::Held<'_>,
                grid: Dim3,
                then: impl FnOnce(&[Argument<'_>]) -> Result<()>,
            ) -> Result<()> {
                let mut divisions = SmallVec::<[Division; 16]>::new();
                $(
                    let division = $P::division(&held.$index, grid);
                    if let Some(division) = division.map_err(|error| in_argument(&error, kernel, $index))? {
                        divisions.push(division);
                    }
                )*
                then(&[$($P::argument(&held.$index),)* Argument::scalar(bytemuck::cast_slice(&divisions))])
            }

            #[inline(always)]
            unsafe fn bind<'a>(args: &[KernelArg], group: &Group) -> Self::Values<'a> {
                // SAFETY: there is an argument for each parameter, and then a division for each output.
                unsafe {
                    let mut next = args.get_unchecked(<Self as Signature>::BYTES.len()).data.cast::<Division>();
                    ($({
                        let mut division = Division::default();
                        if $P::DIVIDED {
                            (division, next) = (next.read_unaligned(), next.add(1));
                        }
                        $P::bind(*args.get_unchecked($index), division, group)
                    },)*)
                }
            }
        }
    };
}
for_each_tuple!(host_signature);

struct Typed<S, F>(F, PhantomData<fn(S)>);

impl<S: HostSignature, F> Typed<S, F>
where
    F: Fn(Group, S::Values<'_>) -> anyhow::Result<()>,
{
    /// # Safety
    ///
    /// As for [`Closure::run`].
    #[inline(always)]
    unsafe fn each_group(&self, groups: &Groups<'_>, args: &[KernelArg]) -> anyhow::Result<()> {
        groups.try_for_each(
            #[inline(always)]
            |id, index| {
                let group = Group { id, grid: *groups.grid, index };
                // SAFETY: the caller's promise. The closure cannot keep values of any lifetime.
                self.0(group, unsafe { S::bind(args, &group) })
            },
        )
    }

    /// The same loop for wider vectors, which a closure that is inlined into it gets to use. Rust
    /// never fuses or reorders float operations, so results are the same. NEON needs no such step.
    #[cfg(target_arch = "x86_64")]
    #[target_feature(enable = "avx2,fma")]
    unsafe fn each_group_avx2(
        &self,
        groups: &Groups<'_>,
        args: &[KernelArg],
    ) -> anyhow::Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.each_group(groups, args) }
    }
}

impl<S: HostSignature, F> Closure for Typed<S, F>
where
    F: Fn(Group, S::Values<'_>) -> anyhow::Result<()> + Send + Sync,
{
    unsafe fn run(&self, groups: &Groups<'_>, args: &[KernelArg]) -> anyhow::Result<()> {
        #[cfg(target_arch = "x86_64")]
        if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") {
            // SAFETY: the caller's promise, and the features are present.
            return unsafe { self.each_group_avx2(groups, args) };
        }
        // SAFETY: the caller's promise.
        unsafe { self.each_group(groups, args) }
    }
}

/// A kernel written as a safe Rust closure, for the host. Launch it with
/// [`run`](crate::Sink::run).
///
/// The closure is called once for each group, on any number of threads. It gets scalars by value,
/// whole inputs as slices, and its own part of each output. A panic in it fails the stream.
///
/// ```
/// use se_core::{Chunks, HostKernel, In};
///
/// # let executor = se_platform::by_name("host")?.executor(0)?;
/// # let stream = executor.stream()?;
/// type Saxpy = HostKernel<(f32, In<f32>, Chunks<f32>)>;
/// let saxpy = Saxpy::new(&executor, "saxpy", |_, (a, x, mut y)| {
///     let x = &x[y.range()];
///     y.iter_mut().zip(x).for_each(|(y, x)| *y += a * x);
/// })?;
/// let (x, mut y) = (stream.upload(&[1.0; 1000])?, stream.zeros(1000)?);
/// stream.run(&saxpy, 4, (3.0, &x, y.chunks_mut(256)))?;
/// assert_eq!(stream.download(&y)?, [3.0; 1000]);
/// # Ok::<(), se_core::Error>(())
/// ```
pub struct HostKernel<S> {
    kernel: Kernel,
    function: HostFunction,
    signature: PhantomData<fn(S) -> S>,
}

impl<S: HostSignature> HostKernel<S> {
    /// Makes a kernel for `executor`, which must be able to run host code.
    pub fn new(
        executor: &Executor,
        name: &str,
        body: impl Fn(Group, S::Values<'_>) + Send + Sync + 'static,
    ) -> Result<Self> {
        Self::fallible(
            executor,
            name,
            #[inline(always)]
            move |group, values| {
                body(group, values);
                Ok(())
            },
        )
    }

    /// Makes a kernel that can fail its stream by returning an error.
    pub fn fallible(
        executor: &Executor,
        name: &str,
        body: impl Fn(Group, S::Values<'_>) -> anyhow::Result<()> + Send + Sync + 'static,
    ) -> Result<Self> {
        let function = HostFunction::from_closure(name, Arc::new(Typed::<S, _>(body, PhantomData)));
        let spec = KernelSpec::host(function.clone()).arity(S::BYTES.len()).alignment(1);
        // SAFETY: no foreign code is involved.
        let kernel = unsafe { executor.load_dynamic_kernel(&spec)? };
        Ok(Self { kernel, function, signature: PhantomData })
    }

    /// Runs every group on this thread, with no stream, after the work that conflicts with `args`.
    pub fn call<'a>(&self, grid: impl Into<Dim3>, args: impl ArgTuple<'a, S>) -> Result<()> {
        let grid = grid.into();
        S::with_host_arguments(&self.kernel, &args.hold(), grid, |args| {
            for arg in args {
                self.kernel.executor().check_owns(arg.usage(), "an argument")?;
                arg.span().map_or(Ok(()), |(span, access)| span.wait_for(access))?;
            }
            let raw = args.iter().map(|arg| match arg.value() {
                ArgumentValue::Memory(range) => range.into(),
                ArgumentValue::Scalar(bytes) => bytes.into(),
            });
            // SAFETY: the arguments fit the signature and grid, no work is using them, and they stay
            // borrowed.
            unsafe { self.function.call(grid, &raw.collect::<SmallVec<[KernelArg; 17]>>()) }
        })
    }
}

impl<S> HostKernel<S> {
    /// The name that errors give it.
    pub fn name(&self) -> &str {
        self.kernel.name()
    }

    /// The executor that it belongs to.
    pub fn executor(&self) -> &Executor {
        self.kernel.executor()
    }

    #[inline]
    pub(crate) fn kernel(&self) -> &Kernel {
        &self.kernel
    }
}

impl<S> Clone for HostKernel<S> {
    fn clone(&self) -> Self {
        Self {
            kernel: self.kernel.clone(),
            function: self.function.clone(),
            signature: PhantomData,
        }
    }
}

impl<S> fmt::Debug for HostKernel<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.kernel.fmt(f)
    }
}
