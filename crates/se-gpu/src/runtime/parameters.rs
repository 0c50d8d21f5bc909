//! A launch's arguments as a driver takes them.

use std::ffi::c_void;

use se_core::{Argument, ArgumentValue};
use smallvec::SmallVec;

/// This many arguments, of eight bytes each, allocate nothing.
const INLINE_ARGS: usize = 48;

/// The values of arguments, each starting on a word of its own.
#[derive(Debug, Default)]
pub struct Parameters {
    words: SmallVec<[u64; INLINE_ARGS]>,
    starts: SmallVec<[u32; INLINE_ARGS]>,
}

impl Parameters {
    #[inline]
    pub fn new(args: &[Argument<'_>]) -> Self {
        let mut parameters = Self::default();
        args.iter().for_each(|arg| parameters.push(arg));
        parameters
    }

    #[inline]
    pub fn push(&mut self, arg: &Argument<'_>) {
        let start = self.words.len();
        self.starts.push(start as u32);
        match arg.value() {
            ArgumentValue::Memory(range) => self.words.push(range.start as u64),
            ArgumentValue::Scalar(bytes) => {
                self.words.resize(start + bytes.len().div_ceil(8), 0);
                bytemuck::cast_slice_mut(&mut self.words[start..])[..bytes.len()]
                    .copy_from_slice(bytes);
            }
        }
    }

    /// The bytes from the start of an argument on.
    pub fn bytes_from(&self, position: usize) -> &[u8] {
        bytemuck::cast_slice(&self.words[self.starts[position] as usize..])
    }

    /// The driver's `kernelParams`.
    #[inline]
    pub fn pointers(&self) -> SmallVec<[*const c_void; INLINE_ARGS]> {
        let words = self.words.as_ptr();
        self.starts.iter().map(|&start| words.wrapping_add(start as usize).cast()).collect()
    }
}
