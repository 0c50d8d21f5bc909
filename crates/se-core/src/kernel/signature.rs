//! Kernel signatures as types: a thin cover over the dynamic argument list.

use std::marker::PhantomData;

use crate::memory::view::Span;
use crate::{Argument, DeviceAddress, Element, ScalarSlot, View, ViewMut};

/// A parameter that points at `T`s which the kernel only reads. It takes `&buffer` or a [`View`].
#[derive(Debug)]
pub struct In<T>(PhantomData<T>);

/// A parameter that points at `T`s which the kernel may read and write. It takes `&mut buffer` or a
/// [`ViewMut`].
#[derive(Debug)]
pub struct InOut<T>(PhantomData<T>);

/// A parameter that the kernel only writes. It may not write all of it, so this is tracked as
/// [`InOut`] is.
pub type Out<T> = InOut<T>;

pub(crate) mod sealed {
    pub trait Param {}
    pub trait Signature {}
}

/// One parameter of a [`Signature`]: an [`Element`] by value, [`In`], [`Out`], [`InOut`] or an
/// untracked [`DeviceAddress`]. Rust kernels take their outputs as [`Chunks`](crate::Chunks),
/// [`Rows`](crate::Rows) or [`Tiles`](crate::Tiles).
pub trait Param: sealed::Param + 'static {
    /// What a launch's argument is converted into.
    type Held<'a>;

    #[doc(hidden)]
    const BYTES: usize = size_of::<usize>();

    #[doc(hidden)]
    fn argument<'a>(held: &'a Self::Held<'_>) -> Argument<'a>;
}

/// A value that can be passed for parameter `P`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be passed for the kernel parameter `{P}`"
)]
pub trait Arg<'a, P: Param> {
    /// Converts it.
    fn hold(self) -> P::Held<'a>;
}

impl<T: Element> sealed::Param for T {}
impl<T: Element> Param for T {
    type Held<'a> = Scalar<'a, T>;
    const BYTES: usize = size_of::<T>();

    #[inline]
    fn argument<'a>(held: &'a Scalar<'_, T>) -> Argument<'a> {
        match held {
            Scalar::Value(value) => Argument::scalar(bytemuck::bytes_of(value)),
            Scalar::Slot(slot) => Argument::placeholder(&slot.0),
        }
    }
}

/// What is passed for a parameter by value.
#[derive(Debug)]
pub enum Scalar<'a, T> {
    Value(T),
    Slot(&'a ScalarSlot<T>),
}

impl<'a, T: Element> Arg<'a, T> for T {
    #[inline]
    fn hold(self) -> Scalar<'a, T> {
        Scalar::Value(self)
    }
}

impl<'a, T: Element> Arg<'a, T> for &'a ScalarSlot<T> {
    fn hold(self) -> Scalar<'a, T> {
        Scalar::Slot(self)
    }
}

impl sealed::Param for DeviceAddress {}
impl Param for DeviceAddress {
    type Held<'a> = Self;

    #[inline]
    fn argument(held: &Self) -> Argument<'_> {
        Argument::reading(Span::untracked(*held))
    }
}

impl Arg<'_, Self> for DeviceAddress {
    #[inline]
    fn hold(self) -> Self {
        self
    }
}

impl<T: Element> sealed::Param for In<T> {}
impl<T: Element> Param for In<T> {
    type Held<'a> = View<'a, T>;

    #[inline]
    fn argument<'a>(held: &'a View<'_, T>) -> Argument<'a> {
        Argument::reading(held.span)
    }
}

impl<'a, T: Element, V: Into<View<'a, T>>> Arg<'a, In<T>> for V {
    #[inline]
    fn hold(self) -> View<'a, T> {
        self.into()
    }
}

impl<T: Element> sealed::Param for InOut<T> {}
impl<T: Element> Param for InOut<T> {
    type Held<'a> = ViewMut<'a, T>;

    #[inline]
    fn argument<'a>(held: &'a ViewMut<'_, T>) -> Argument<'a> {
        Argument::writing(held.0.span)
    }
}

impl<'a, T: Element, V: Into<ViewMut<'a, T>>> Arg<'a, InOut<T>> for V {
    #[inline]
    fn hold(self) -> ViewMut<'a, T> {
        self.into()
    }
}

/// A kernel's parameters: a tuple of up to 16 [`Param`]s. For more, use [`Args`](crate::Args).
pub trait Signature: sealed::Signature + 'static {
    /// What a launch's arguments are converted into.
    type Held<'a>;

    #[doc(hidden)]
    const BYTES: &'static [usize];

    #[doc(hidden)]
    fn with_arguments<R>(held: &Self::Held<'_>, then: impl FnOnce(&[Argument<'_>]) -> R) -> R;
}

/// A tuple with an [`Arg`] for each parameter of `S`.
#[diagnostic::on_unimplemented(
    message = "the arguments `{Self}` do not fit the kernel's signature `{S}`"
)]
pub trait ArgTuple<'a, S: Signature> {
    /// Converts them.
    fn hold(self) -> S::Held<'a>;
}

/// Calls a macro for each tuple size, with two type names and the index of each field.
macro_rules! for_each_tuple {
    ($apply:ident) => {
        $crate::kernel::signature::for_each_tuple!($apply []
            P0 A0 0 P1 A1 1 P2 A2 2 P3 A3 3 P4 A4 4 P5 A5 5 P6 A6 6 P7 A7 7 P8 A8 8 P9 A9 9
            P10 A10 10 P11 A11 11 P12 A12 12 P13 A13 13 P14 A14 14 P15 A15 15);
    };
    ($apply:ident [$($done:tt)*]) => {
        $apply!($($done)*);
    };
    ($apply:ident [$($done:tt)*] $p:ident $a:ident $index:tt $($rest:tt)*) => {
        $apply!($($done)*);
        $crate::kernel::signature::for_each_tuple!($apply [$($done)* $p $a $index] $($rest)*);
    };
}
pub(crate) use for_each_tuple;

macro_rules! signature {
    ($($P:ident $A:ident $index:tt)*) => {
        impl<$($P: Param),*> sealed::Signature for ($($P,)*) {}

        impl<$($P: Param),*> Signature for ($($P,)*) {
            type Held<'a> = ($($P::Held<'a>,)*);
            const BYTES: &'static [usize] = &[$($P::BYTES),*];

            #[inline]
            fn with_arguments<R>(_held: &Self::Held<'_>, then: impl FnOnce(&[Argument<'_>]) -> R) -> R {
                then(&[$($P::argument(&_held.$index)),*])
            }
        }

        impl<'a, $($P: Param, $A: Arg<'a, $P>),*> ArgTuple<'a, ($($P,)*)> for ($($A,)*) {
            #[inline]
            #[allow(clippy::unused_unit)]
            fn hold(self) -> ($($P::Held<'a>,)*) {
                ($(self.$index.hold(),)*)
            }
        }
    };
}
for_each_tuple!(signature);
