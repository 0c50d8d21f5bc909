//! Strided matrices of any type in device memory.

use half::{bf16, f16};
use num_complex::{Complex32, Complex64};

use crate::model::Extent;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Type {
    F16,
    BF16,
    F32,
    F64,
    C64,
    C128,
}

impl Type {
    pub const ALL: [Self; 6] = [Self::F16, Self::BF16, Self::F32, Self::F64, Self::C64, Self::C128];

    /// It is also the alignment that the vendors' headers give the type.
    pub fn size(self) -> usize {
        [2, 2, 4, 8, 8, 16][self as usize]
    }

    pub fn is_complex(self) -> bool {
        matches!(self, Self::C64 | Self::C128)
    }

    /// # Safety
    /// `at` is a readable, aligned element.
    pub unsafe fn read(self, at: usize) -> Complex64 {
        // SAFETY: the caller's promise.
        let (re, im) = unsafe {
            match self {
                Self::F16 => ((*(at as *const f16)).to_f64(), 0.0),
                Self::BF16 => ((*(at as *const bf16)).to_f64(), 0.0),
                Self::F32 => (*(at as *const f32) as f64, 0.0),
                Self::F64 => (*(at as *const f64), 0.0),
                Self::C64 => (*(at as *const f32) as f64, *((at + 4) as *const f32) as f64),
                Self::C128 => return *(at as *const Complex64),
            }
        };
        Complex64 { re, im }
    }

    /// # Safety
    /// `at` is a writable, aligned element.
    pub unsafe fn write(self, at: usize, value: Complex64) {
        let Complex64 { re, im } = value;
        // SAFETY: the caller's promise.
        unsafe {
            match self {
                Self::F16 => *(at as *mut f16) = f16::from_f64(re),
                Self::BF16 => *(at as *mut bf16) = bf16::from_f64(re),
                Self::F32 => *(at as *mut f32) = re as f32,
                Self::F64 => *(at as *mut f64) = re,
                Self::C64 => *(at as *mut Complex32) = Complex32::new(re as f32, im as f32),
                Self::C128 => *(at as *mut Complex64) = value,
            }
        }
    }
}

/// Keeps ten bits of the mantissa.
pub(crate) fn round_to_tf32(value: f64) -> f64 {
    const DROPPED: u32 = 52 - 10;
    let rounded = value.to_bits().wrapping_add(1 << (DROPPED - 1)) >> DROPPED << DROPPED;
    if value.is_finite() { f64::from_bits(rounded) } else { value }
}

/// A batch of matrices. Strides count elements.
#[derive(Clone, Copy)]
pub(crate) struct Matrix {
    pub start: usize,
    pub kind: Type,
    /// The batch, the rows and the columns.
    pub shape: [usize; 3],
    pub strides: [usize; 3],
    pub conjugate: bool,
}

impl Matrix {
    /// One column.
    pub fn vector(start: usize, kind: Type, len: usize, stride: usize) -> Self {
        Self { start, kind, shape: [1, len, 1], strides: [0, stride, 0], conjugate: false }
    }

    pub fn transposed(self) -> Self {
        let swap = |[batch, rows, columns]: [usize; 3]| [batch, columns, rows];
        Self { shape: swap(self.shape), strides: swap(self.strides), ..self }
    }

    pub fn extent(&self, name: &'static str) -> Extent {
        let reach =
            |axis: usize| self.shape[axis].saturating_sub(1).saturating_mul(self.strides[axis]);
        let len = if self.shape.contains(&0) {
            0
        } else {
            (0..3).map(reach).fold(1, usize::saturating_add)
        };
        let alignment = self.kind.size();
        Extent { name, start: self.start, bytes: len.saturating_mul(alignment), alignment }
    }

    fn address(&self, [batch, row, column]: [usize; 3]) -> usize {
        let [by_batch, by_row, by_column] = self.strides;
        self.start + (batch * by_batch + row * by_row + column * by_column) * self.kind.size()
    }

    /// # Safety
    /// The extent is mapped and aligned, and `index` is within the shape.
    pub unsafe fn get(&self, index: [usize; 3]) -> Complex64 {
        // SAFETY: the caller's promise.
        let value = unsafe { self.kind.read(self.address(index)) };
        if self.conjugate { value.conj() } else { value }
    }

    /// # Safety
    /// As for `get`.
    pub unsafe fn set(&self, index: [usize; 3], value: Complex64) {
        // SAFETY: the caller's promise.
        unsafe { self.kind.write(self.address(index), value) }
    }

    /// A product in this type. Complex arithmetic on real numbers would make a NaN of an infinity.
    pub fn times(&self, a: Complex64, b: Complex64) -> Complex64 {
        if self.kind.is_complex() { a * b } else { (a.re * b.re).into() }
    }
}
