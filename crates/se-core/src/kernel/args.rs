//! Kernel arguments whose number and types are known only at run time.

use std::fmt;

use smallvec::SmallVec;

use crate::command_buffer::slot::ScalarPlaceholder;
use crate::memory::view::Span;
use crate::track::usage::{Access, Usage};
use crate::{DeviceAddress, Element, ScalarSlot, View, ViewMut};

const INLINE_BYTES: usize = 24;

/// One argument of a launch, as back ends and [packing functions](crate::KernelSpec::packing) see it.
#[derive(Clone, Copy)]
pub struct Argument<'a>(Repr<'a>);

/// A plain tag is quicker to test than one in a niche.
#[derive(Clone, Copy)]
#[repr(u8)]
enum Repr<'a> {
    Memory(Access, Span<'a>),
    Borrowed(&'a [u8]),
    Placeholder(&'a ScalarPlaceholder),
    Inline { bytes: [u8; INLINE_BYTES], len: u8 },
}

/// What an [`Argument`] passes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ArgumentValue<'a> {
    /// A pointer to this range, which may be null.
    Memory(DeviceAddress),
    /// These bytes, by value.
    Scalar(&'a [u8]),
}

impl<'a> Argument<'a> {
    #[inline]
    fn memory(span: Span<'a>, access: Access) -> Self {
        Self(Repr::Memory(access, span))
    }

    #[inline]
    pub(crate) fn untracked(range: DeviceAddress, access: Access) -> Self {
        Self::memory(Span::untracked(range), access)
    }

    #[inline]
    pub(crate) fn placeholder(scalar: &'a ScalarPlaceholder) -> Self {
        Self(Repr::Placeholder(scalar))
    }

    /// A copy of `value`, if it is small enough.
    #[inline]
    fn inline(value: &[u8]) -> Option<Self> {
        let mut bytes = [0; INLINE_BYTES];
        bytes.get_mut(..value.len())?.copy_from_slice(value);
        Some(Self(Repr::Inline { bytes, len: value.len() as u8 }))
    }

    #[inline]
    pub(crate) fn small<T: Element>(value: T) -> Self {
        const { assert!(size_of::<T>() <= INLINE_BYTES, "the scalar has more than 24 bytes") };
        Self::inline(bytemuck::bytes_of(&value)).expect("the size is checked above")
    }

    #[inline]
    pub(crate) fn reading(span: Span<'a>) -> Self {
        Self::memory(span, Access::Read)
    }

    #[inline]
    pub(crate) fn writing(span: Span<'a>) -> Self {
        Self::memory(span, Access::Write)
    }

    #[inline]
    pub(crate) fn scalar(bytes: &'a [u8]) -> Self {
        Self(Repr::Borrowed(bytes))
    }

    /// What is passed.
    #[inline]
    pub fn value(&self) -> ArgumentValue<'_> {
        match &self.0 {
            Repr::Memory(_, span) => {
                ArgumentValue::Memory(DeviceAddress::new(span.address, span.bytes))
            }
            Repr::Placeholder(scalar) => ArgumentValue::Scalar(&scalar.zeros),
            Repr::Borrowed(bytes) => ArgumentValue::Scalar(bytes),
            Repr::Inline { bytes, len } => {
                ArgumentValue::Scalar(&bytes[..usize::from(*len).min(INLINE_BYTES)])
            }
        }
    }

    /// The range, unless this is a scalar.
    #[inline]
    pub fn address(&self) -> Option<DeviceAddress> {
        self.span().map(|(span, _)| DeviceAddress::new(span.address, span.bytes))
    }

    #[inline]
    pub(crate) fn span(&self) -> Option<(Span<'a>, Access)> {
        match self.0 {
            Repr::Memory(access, span) => Some((span, access)),
            _ => None,
        }
    }

    #[inline]
    pub(crate) fn scalar_placeholder(&self) -> Option<&'a ScalarPlaceholder> {
        match self.0 {
            Repr::Placeholder(scalar) => Some(scalar),
            _ => None,
        }
    }

    /// The record that says whose it is, if it has one.
    #[inline]
    pub(crate) fn usage(&self) -> Option<&'a Usage> {
        match self.0 {
            Repr::Memory(_, span) => span.usage,
            Repr::Placeholder(scalar) => Some(&scalar.usage),
            _ => None,
        }
    }

    /// The size of the parameter that takes it.
    #[inline]
    pub(crate) fn parameter_bytes(&self) -> usize {
        match self.value() {
            ArgumentValue::Memory(_) => size_of::<usize>(),
            ArgumentValue::Scalar(bytes) => bytes.len(),
        }
    }

    #[inline]
    pub(crate) fn used(&self) -> Option<(&'a Usage, Access)> {
        self.span().and_then(|(span, access)| span.used(access))
    }
}

impl fmt::Debug for Argument<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.value().fmt(f)
    }
}

/// A tracked argument list, built in a loop. It holds 48 arguments, with scalars of up to 24 bytes,
/// before it allocates, and can be launched more than once.
///
/// ```
/// use se_core::Args;
///
/// # let stream = se_platform::best()?.executor(0)?.stream()?;
/// let inputs = [stream.zeros::<u8>(64)?, stream.zeros::<u8>(64)?];
/// let mut output = stream.zeros::<u8>(64)?;
/// let mut args = Args::new();
/// for input in &inputs {
///     args.read(input);
/// }
/// args.write(&mut output).scalar(16i32).null();
/// assert_eq!(args.len(), 5);
/// # Ok::<(), se_core::Error>(())
/// ```
#[derive(Default)]
pub struct Args<'a> {
    list: SmallVec<[Argument<'a>; 48]>,
    /// Scalars too large to be inline. `list` points into them.
    large: Vec<Vec<u8>>,
}

impl<'a> Args<'a> {
    /// An empty list.
    #[inline]
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds memory that the kernel only reads.
    #[inline]
    pub fn read<T: Element>(&mut self, view: impl Into<View<'a, T>>) -> &mut Self {
        self.push(Argument::reading(view.into().span))
    }

    /// Adds memory that the kernel may read and write.
    #[inline]
    pub fn write<T: Element>(&mut self, view: impl Into<ViewMut<'a, T>>) -> &mut Self {
        self.push(Argument::writing(view.into().0.span))
    }

    /// Adds memory that the kernel may write, through a shared borrow: for an in-place operation on a
    /// tensor behind an `Arc`. The launch's caller vouches for it as for [`View::assume_mut`].
    #[inline]
    pub fn write_shared<T: Element>(&mut self, view: impl Into<View<'a, T>>) -> &mut Self {
        let span = view.into().span;
        span.share();
        self.push(Argument::writing(span))
    }

    /// Adds memory that is not tracked.
    #[inline]
    pub fn address(&mut self, range: DeviceAddress) -> &mut Self {
        self.push(Argument::reading(Span::untracked(range)))
    }

    /// Adds a null pointer.
    pub fn null(&mut self) -> &mut Self {
        self.address(DeviceAddress::NULL)
    }

    /// Adds a number or plain struct, by value.
    #[inline]
    pub fn scalar<T: Element>(&mut self, value: T) -> &mut Self {
        self.scalar_bytes(bytemuck::bytes_of(&value))
    }

    /// Adds a value given as its bytes.
    #[inline]
    pub fn scalar_bytes(&mut self, value: &[u8]) -> &mut Self {
        if let Some(inline) = Argument::inline(value) {
            return self.push(inline);
        }
        let copy = value.to_vec();
        // SAFETY: the heap block lives, unchanged, as long as `self`; and `as_slice` hands out arguments
        // only for as long as `self` is borrowed, not for `'a`.
        let stored = unsafe { std::slice::from_raw_parts(copy.as_ptr(), copy.len()) };
        self.large.push(copy);
        self.push(Argument::scalar(stored))
    }

    /// Adds a value given as its bytes, which are borrowed: this never allocates.
    #[inline]
    pub fn scalar_ref(&mut self, value: &'a [u8]) -> &mut Self {
        self.push(Argument::scalar(value))
    }

    /// Adds a scalar that each submission binds, for a launch that is recorded.
    pub fn scalar_slot<T: Element>(&mut self, slot: &'a ScalarSlot<T>) -> &mut Self {
        self.push(Argument::placeholder(&slot.0))
    }

    /// Adds an argument as it is.
    #[inline]
    pub fn push(&mut self, argument: Argument<'a>) -> &mut Self {
        self.list.push(argument);
        self
    }

    /// The arguments so far.
    #[inline]
    pub fn as_slice(&self) -> &[Argument<'_>] {
        &self.list
    }

    /// How many there are.
    #[inline]
    pub fn len(&self) -> usize {
        self.list.len()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.list.is_empty()
    }
}

impl fmt::Debug for Args<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.list.fmt(f)
    }
}
