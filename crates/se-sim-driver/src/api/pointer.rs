//! A caller's pointers. Apart from `Array::of`, they are made by a call from C, whose caller promises what the
//! vendor's header asks: that each is null or valid for its documented length during the call.

use std::ffi::CStr;

use crate::error::{Code, Result, require};

/// A pointer to values to read.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct Array<T>(*const T);

impl<T> Array<T> {
    /// The simulator's own values, which must outlive every use of the result.
    pub fn of(values: &[T]) -> Self {
        Self(values.as_ptr())
    }

    pub fn address(&self) -> usize {
        self.0 as usize
    }

    pub fn skip(&self, count: usize) -> Self {
        Self(self.0.wrapping_add(count))
    }

    /// For a pointer to a union, whose member the call documents.
    pub fn cast<U>(&self) -> Array<U> {
        Array(self.0.cast())
    }

    /// `len` must be the length that the call documents.
    pub fn get(&self, len: usize) -> Result<&[T]> {
        if len == 0 {
            return Ok(&[]);
        }
        require(!self.0.is_null() && self.0.is_aligned(), Code::INVALID_VALUE)?;
        // SAFETY: the C caller's promise.
        Ok(unsafe { std::slice::from_raw_parts(self.0, len) })
    }

    pub fn first(&self) -> Result<&T> {
        Ok(&self.get(1)?[0])
    }
}

impl Array<u8> {
    /// For a pointer that the call documents as a C string.
    pub fn text(&self) -> Result<String> {
        require(!self.0.is_null(), Code::INVALID_VALUE)?;
        // SAFETY: the C caller's promise.
        Ok(unsafe { CStr::from_ptr(self.0.cast()) }.to_string_lossy().into_owned())
    }
}

/// A pointer to values to write.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(super) struct Out<T>(*mut T);

impl<T: Copy> Out<T> {
    pub fn set(self, value: T) -> Result {
        self.set_all(&[value])
    }

    /// For an output that the caller may leave out.
    pub fn set_optional(self, value: T) -> Result {
        if self.0.is_null() { Ok(()) } else { self.set(value) }
    }

    /// Checks the pointer before `make` creates something that would otherwise leak.
    pub fn set_with(self, make: impl FnOnce() -> Result<T>) -> Result {
        require(!self.0.is_null(), Code::INVALID_VALUE)?;
        self.set(make()?)
    }

    /// `values` must fit the length that the call documents.
    pub fn set_all(self, values: &[T]) -> Result {
        require(!self.0.is_null(), Code::INVALID_VALUE)?;
        // SAFETY: the C caller's promise. Bytes need no alignment.
        unsafe { self.0.cast::<u8>().copy_from(values.as_ptr().cast(), size_of_val(values)) };
        Ok(())
    }

    /// For a pointer that the call documents as both read and written.
    pub fn as_input(self) -> Array<T> {
        Array(self.0)
    }

    pub fn skip(self, count: usize) -> Self {
        Self(self.0.wrapping_add(count))
    }
}

impl Out<u8> {
    /// Writes as much of `text` as fits in `capacity` bytes with a NUL, and returns that length.
    pub fn set_text(self, text: &str, capacity: usize) -> Result<usize> {
        let len = capacity.checked_sub(1).ok_or(Code::INVALID_VALUE)?.min(text.len());
        self.set_all(&[&text.as_bytes()[..len], b"\0"].concat()).map(|()| len + 1)
    }
}

impl Out<usize> {
    /// For a slot in which the caller put a pointer to a buffer.
    pub fn buffer(self) -> Result<Out<u8>> {
        Ok(Out(*self.as_input().first()? as *mut u8))
    }
}
