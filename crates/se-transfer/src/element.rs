//! Element types, and the Rust types that hold them.

use std::any::TypeId;
use std::fmt;
use std::str::FromStr;

use bytemuck::{Pod, Zeroable};
use se_core::{Error, Result, ensure, error};

use crate::{Complex32, Complex64, F8E4M3, F8E5M2, bf16, f16};

/// The Rust type that holds one element of an [`ElementType`] in host memory.
///
/// ```
/// use se_transfer::{ElementType, NativeType};
///
/// assert_eq!(i32::TYPE, ElementType::S32);
/// ```
pub trait NativeType: Pod + Send + Sync + sealed::Sealed {
    /// The element type that this type holds.
    const TYPE: ElementType;
}

mod sealed {
    pub trait Sealed {}
}

macro_rules! element_types {
    ($($variant:ident $name:literal $native:ty,)*) => {
        /// The type of an array's elements. It parses from and prints as its HLO name.
        ///
        /// ```
        /// use se_transfer::ElementType;
        ///
        /// assert_eq!("bf16".parse::<ElementType>()?.size(), 2);
        /// # Ok::<(), se_core::Error>(())
        /// ```
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum ElementType {
            $(#[doc = concat!("`", $name, "`, held as `", stringify!($native), "`.")]
            $variant,)*
        }

        impl ElementType {
            /// Every element type.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// The name in HLO.
            pub const fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }

            /// The bytes that one element takes unpacked: 1 for the 4-bit types.
            pub const fn size(self) -> usize {
                match self { $(Self::$variant => size_of::<$native>(),)* }
            }

            /// The one whose [`NativeType`] is `T`, if any is.
            pub(crate) fn held_as<T: 'static>() -> Option<Self> {
                $(if TypeId::of::<T>() == TypeId::of::<$native>() {
                    return Some(Self::$variant);
                })*
                None
            }
        }

        $(impl sealed::Sealed for $native {}
        impl NativeType for $native {
            const TYPE: ElementType = ElementType::$variant;
        })*
    };
}

element_types! {
    Pred "pred" Pred,
    S4 "s4" S4,
    S8 "s8" i8,
    S16 "s16" i16,
    S32 "s32" i32,
    S64 "s64" i64,
    U4 "u4" U4,
    U8 "u8" u8,
    U16 "u16" u16,
    U32 "u32" u32,
    U64 "u64" u64,
    F8E4M3FN "f8e4m3fn" F8E4M3,
    F8E5M2 "f8e5m2" F8E5M2,
    F16 "f16" f16,
    BF16 "bf16" bf16,
    F32 "f32" f32,
    F64 "f64" f64,
    C64 "c64" Complex32,
    C128 "c128" Complex64,
}

impl ElementType {
    /// Whether a layout can pack two elements into a byte.
    pub const fn is_4_bit(self) -> bool {
        matches!(self, Self::S4 | Self::U4)
    }

    /// The host's byte for the 4-bit element in the low half of `byte`.
    pub(crate) fn widen_nibble(self, byte: u8) -> u8 {
        let sign = if self == Self::S4 { 8 } else { 0 };
        ((byte & 0xf) ^ sign).wrapping_sub(sign)
    }
}

impl fmt::Display for ElementType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for ElementType {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        Self::ALL.iter().copied().find(|element| element.name() == name).ok_or_else(|| {
            let names = Self::ALL.iter().map(|element| element.name()).collect::<Vec<_>>();
            let names = names.join(", ");
            error!(InvalidArgument, "unknown element type `{name:.32}`; the types are {names}")
        })
    }
}

/// A `pred` element. Unlike `bool` it may hold any byte that a kernel wrote: all but 0 are true.
///
/// ```
/// assert!(se_transfer::Pred::from(true).get());
/// ```
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(transparent)]
pub struct Pred(u8);

impl Pred {
    /// The truth value.
    pub const fn get(self) -> bool {
        self.0 != 0
    }
}

impl From<bool> for Pred {
    fn from(value: bool) -> Self {
        Self(value.into())
    }
}

impl PartialEq for Pred {
    fn eq(&self, other: &Self) -> bool {
        self.get() == other.get()
    }
}

impl Eq for Pred {}

macro_rules! nibble_type {
    ($name:ident, $int:ty, $min:literal, $max:literal) => {
        #[doc = concat!("An integer from ", $min, " to ", $max, ", in the low half of a byte.")]
        ///
        /// ```
        #[doc = concat!("use se_transfer::", stringify!($name), ";")]
        ///
        #[doc = concat!("assert_eq!(", stringify!($name), "::new(7)?.get(), 7);")]
        #[doc = concat!("assert!(", stringify!($name), "::new(16).is_err());")]
        /// # Ok::<(), se_core::Error>(())
        /// ```
        #[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
        #[repr(transparent)]
        pub struct $name($int);

        impl $name {
            /// The element for `value`, or an error if that is out of range.
            pub fn new(value: $int) -> Result<Self> {
                let (name, min, max) = (Self::TYPE, $min, $max);
                let fits = (min..=max).contains(&value);
                ensure!(fits, InvalidArgument, "{value} is outside {name}'s {min} to {max}");
                Ok(Self(value))
            }

            /// The value.
            pub fn get(self) -> $int {
                bytemuck::cast(Self::TYPE.widen_nibble(bytemuck::cast(self)))
            }
        }

        impl PartialEq for $name {
            fn eq(&self, other: &Self) -> bool {
                self.get() == other.get()
            }
        }

        impl Eq for $name {}
    };
}

nibble_type!(S4, i8, -8, 7);
nibble_type!(U4, u8, 0, 15);
