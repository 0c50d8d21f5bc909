//! Views that carry their element type as a value.

use std::fmt;

use super::{Complex32, Complex64, bf16, f16};
use crate::memory::view::Span;
use crate::{Buffer, Element, Result, Sink, View, ViewMut, ensure};

/// A Rust type that the math libraries compute with.
pub trait Number: Element + sealed::Sealed {
    /// This type as a value.
    const TYPE: DataType;
}

mod sealed {
    pub trait Sealed {}
}

macro_rules! data_types {
    ($($variant:ident $name:literal $native:ty,)*) => {
        /// The type of an operand's elements. It prints as its HLO name.
        ///
        /// ```
        /// use se_core::library::{Complex32, DataType, Number};
        ///
        /// assert_eq!((Complex32::TYPE, DataType::C64.size()), (DataType::C64, 8));
        /// ```
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum DataType {
            $(#[doc = concat!("`", stringify!($native), "`.")] $variant,)*
        }

        impl DataType {
            /// The bytes of one element.
            #[inline]
            pub const fn size(self) -> usize {
                match self { $(Self::$variant => size_of::<$native>(),)* }
            }

            const fn alignment(self) -> usize {
                match self { $(Self::$variant => align_of::<$native>(),)* }
            }
        }

        impl fmt::Display for DataType {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(match self { $(Self::$variant => $name,)* })
            }
        }

        $(impl sealed::Sealed for $native {}
        impl Number for $native {
            const TYPE: DataType = DataType::$variant;
        })*
    };
}

data_types! {
    F16 "f16" f16,
    BF16 "bf16" bf16,
    F32 "f32" f32,
    F64 "f64" f64,
    C64 "c64" Complex32,
    C128 "c128" Complex64,
}

impl DataType {
    /// Whether it is `C64` or `C128`.
    #[inline]
    pub const fn is_complex(self) -> bool {
        matches!(self, Self::C64 | Self::C128)
    }
}

/// What a library call reads. `&buffer` and a [`View`] of a [`Number`] convert into one.
///
/// ```
/// use se_core::library::{DataType, Input};
///
/// let bytes = se_platform::best()?.executor(0)?.zeros::<u8>(64)?;
/// assert_eq!(Input::from_bytes(&bytes, DataType::F64)?.len(), 8);
/// # Ok::<(), se_core::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Input<'a> {
    bytes: View<'a, u8>,
    data_type: DataType,
}

impl<'a> Input<'a> {
    #[inline]
    fn new(span: Span<'a>, data_type: DataType) -> Self {
        let mut bytes = View::from_span(span);
        // A recording learns from this what to demand of the buffers that are bound to it.
        bytes.span.alignment = data_type.alignment() as u8;
        Self { bytes, data_type }
    }

    /// Bytes whose type is known only at run time. They must be whole, aligned elements.
    #[inline]
    pub fn from_bytes(bytes: impl Into<View<'a, u8>>, data_type: DataType) -> Result<Self> {
        let span = bytes.into().span;
        let (bytes, alignment) = (span.bytes, data_type.alignment());
        ensure!(
            bytes.is_multiple_of(data_type.size()),
            InvalidArgument,
            "{bytes} bytes are not a whole number of {data_type}"
        );
        ensure!(
            span.address.is_multiple_of(alignment),
            InvalidArgument,
            "{data_type} must be aligned to {alignment} bytes, and the range starts {} past that",
            span.address % alignment
        );
        Ok(Self::new(span, data_type))
    }

    /// Its memory, to pass to a kernel.
    #[inline]
    pub fn bytes(self) -> View<'a, u8> {
        self.bytes
    }

    /// The type of its elements.
    #[inline]
    pub fn data_type(self) -> DataType {
        self.data_type
    }

    /// The number of elements.
    #[inline]
    pub fn len(self) -> usize {
        self.bytes.len() >> self.data_type.size().ilog2()
    }

    /// Whether there are no elements.
    pub fn is_empty(self) -> bool {
        self.bytes.is_empty()
    }

    /// All but the first `count` elements.
    pub fn skip(self, count: usize) -> Result<Self> {
        let rest = self.bytes.slice(count.saturating_mul(self.data_type.size())..)?;
        Ok(Self::new(rest.span, self.data_type))
    }

    /// Refuses an operand of another sink or type.
    #[inline]
    pub(super) fn check(self, sink: &Sink, name: &str, wanted: DataType) -> Result<()> {
        sink.check_owns(self.bytes.span.usage, name)?;
        let found = self.data_type;
        ensure!(found == wanted, InvalidArgument, "{name} is of {found}, and must be of {wanted}");
        Ok(())
    }

    /// Also refuses one that is not exactly a dense array of `dims`.
    #[cfg(any(feature = "fft", feature = "dnn"))]
    pub(super) fn check_dense(
        self,
        sink: &Sink,
        name: &str,
        wanted: DataType,
        dims: &[usize],
    ) -> Result<()> {
        self.check(sink, name, wanted)?;
        let (len, needed) = (self.len(), super::volume(name, dims)?);
        ensure!(
            len == needed,
            InvalidArgument,
            "{name} has {len} elements, and its shape {dims:?} has {needed}"
        );
        Ok(())
    }
}

/// What a library call writes. `&mut buffer` and a [`ViewMut`] of a [`Number`] convert into one.
///
/// ```
/// use se_core::library::{DataType, Output};
///
/// let mut y = se_platform::best()?.executor(0)?.zeros::<f32>(4)?;
/// assert_eq!(Output::from(&mut y).as_input().data_type(), DataType::F32);
/// # Ok::<(), se_core::Error>(())
/// ```
#[derive(Debug)]
pub struct Output<'a>(pub(super) Input<'a>);

impl<'a> Output<'a> {
    /// Bytes whose type is known only at run time. They must be whole, aligned elements.
    #[inline]
    pub fn from_bytes(bytes: impl Into<ViewMut<'a, u8>>, data_type: DataType) -> Result<Self> {
        Input::from_bytes(bytes.into().0, data_type).map(Self)
    }

    /// Its memory, to pass to a kernel.
    #[inline]
    pub fn bytes(self) -> ViewMut<'a, u8> {
        ViewMut(self.0.bytes)
    }

    /// The type of its elements.
    #[inline]
    pub fn data_type(&self) -> DataType {
        self.0.data_type
    }

    /// The same elements, to read.
    #[inline]
    pub fn as_input(&self) -> Input<'_> {
        self.0
    }

    /// The same elements for a shorter time, after which `self` can be used again.
    #[inline]
    pub fn reborrow(&mut self) -> Output<'_> {
        Output(self.0)
    }

    /// All but the first `count` elements.
    pub fn skip(self, count: usize) -> Result<Self> {
        self.0.skip(count).map(Self)
    }
}

impl<'a, T: Number> From<View<'a, T>> for Input<'a> {
    #[inline]
    fn from(view: View<'a, T>) -> Self {
        Self::new(view.span, T::TYPE)
    }
}

impl<'a, T: Number> From<&'a Buffer<T>> for Input<'a> {
    #[inline]
    fn from(buffer: &'a Buffer<T>) -> Self {
        buffer.view().into()
    }
}

impl<'a, T: Number> From<&'a ViewMut<'_, T>> for Input<'a> {
    #[inline]
    fn from(view: &'a ViewMut<'_, T>) -> Self {
        view.view().into()
    }
}

impl<'a, T: Number> From<ViewMut<'a, T>> for Output<'a> {
    #[inline]
    fn from(view: ViewMut<'a, T>) -> Self {
        Self(view.0.into())
    }
}

impl<'a, T: Number> From<&'a mut Buffer<T>> for Output<'a> {
    #[inline]
    fn from(buffer: &'a mut Buffer<T>) -> Self {
        buffer.view_mut().into()
    }
}

impl<'a, T: Number> From<&'a mut ViewMut<'_, T>> for Output<'a> {
    #[inline]
    fn from(view: &'a mut ViewMut<'_, T>) -> Self {
        view.reborrow().into()
    }
}
