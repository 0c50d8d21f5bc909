//! Kernel arguments whose number and types are known only at run time.

use std::fmt;

use smallvec::SmallVec;

use crate::memory::view::Span;
use crate::track::usage::{Access, Usage};
use crate::{DeviceAddress, Element, View, ViewMut};

const INLINE_BYTES: usize = 24;

/// One argument of a launch, as back ends and [packing functions](crate::KernelSpec::packing) see it.
#[derive(Clone, Copy)]
pub struct Argument<'a>(Repr<'a>);

#[derive(Clone, Copy)]
enum Repr<'a> {
    Memory { range: DeviceAddress, usage: Option<&'a Usage>, access: Access },
    Borrowed(&'a [u8]),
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
        Self(Repr::Memory {
            range: DeviceAddress::new(span.address, span.bytes),
            usage: span.usage,
            access,
        })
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
            Repr::Memory { range, .. } => ArgumentValue::Memory(*range),
            Repr::Borrowed(bytes) => ArgumentValue::Scalar(bytes),
            Repr::Inline { bytes, len } => {
                ArgumentValue::Scalar(&bytes[..usize::from(*len).min(INLINE_BYTES)])
            }
        }
    }

    /// The range, unless this is a scalar.
    #[inline]
    pub fn address(&self) -> Option<DeviceAddress> {
        match self.0 {
            Repr::Memory { range, .. } => Some(range),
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
        match self.0 {
            Repr::Memory { usage, access, .. } => Some((usage?, access)),
            _ => None,
        }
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
        self.push(Argument::writing(view.into().span))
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
        let mut bytes = [0; INLINE_BYTES];
        if let Some(inline) = bytes.get_mut(..value.len()) {
            inline.copy_from_slice(value);
            return self.push(Argument(Repr::Inline { bytes, len: value.len() as u8 }));
        }
        let copy = value.to_vec();
        // SAFETY: the heap block lives, unchanged, as long as `self`; and `as_slice` hands out arguments
        // only for as long as `self` is borrowed, not for `'a`.
        let stored = unsafe { std::slice::from_raw_parts(copy.as_ptr(), copy.len()) };
        self.large.push(copy);
        self.push(Argument::scalar(stored))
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
