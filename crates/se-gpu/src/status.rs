//! Result codes, and the errors made from them.
//!
//! Codes stay integers, because newer drivers return values that no binding's enum has.

use std::ffi::{CStr, c_char, c_int};
use std::fmt;

use se_core::{Error, ErrorKind, Result};

/// Codes that callers look for. CUDA and HIP give them the same numbers.
#[allow(missing_docs, reason = "each is the vendors' constant of that name")]
pub mod code {
    pub const SUCCESS: i32 = 0;
    pub const INVALID_VALUE: i32 = 1;
    pub const OUT_OF_MEMORY: i32 = 2;
    pub const DEINITIALIZED: i32 = 4;
    pub const NOT_FOUND: i32 = 500;
    pub const NOT_READY: i32 = 600;
    pub const PEER_ACCESS_ALREADY_ENABLED: i32 = 704;
    pub const LAUNCH_FAILED: i32 = 719;
}

/// What a result code means to the caller.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Meaning {
    /// This call failed, and the context goes on.
    Failed(ErrorKind),
    /// The device faulted: every later call in the context fails.
    Sticky,
    /// The process is exiting, and the driver has already shut down.
    Deinitialized,
}

/// A table of calls that can explain their result codes.
pub trait Explain {
    /// The library's own words for `code`.
    fn text(&self, code: c_int) -> String;
    /// What `code` means.
    fn meaning(&self, code: c_int) -> Meaning;
    /// Clears this thread's last error, if the library keeps one for other code to find.
    fn clear_last_error(&self) {}
}

/// The source of every error that a vendor library reported.
///
/// ```
/// use se_gpu::status::DriverError;
///
/// fn code(error: &se_core::Error) -> Option<i32> {
///     error.downcast_ref::<DriverError>().map(|source| source.code)
/// }
/// assert_eq!(code(&se_core::error!(NotFound, "not from a driver")), None);
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DriverError {
    /// The function that failed.
    pub call: &'static str,
    /// What it returned.
    pub code: c_int,
    /// What that means.
    pub meaning: Meaning,
    /// What the compiler wrote, if the call compiled something.
    pub log: String,
    text: String,
}

impl fmt::Display for DriverError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} (code {})", self.text, self.code)?;
        if self.log.is_empty() { Ok(()) } else { write!(f, "\n{}", self.log) }
    }
}

impl std::error::Error for DriverError {}

impl From<DriverError> for Error {
    fn from(source: DriverError) -> Self {
        let kind = match source.meaning {
            Meaning::Failed(kind) => kind,
            Meaning::Sticky => ErrorKind::Device,
            Meaning::Deinitialized => ErrorKind::FailedPrecondition,
        };
        Self::with_source(kind, format!("{} failed", source.call), source)
    }
}

fn means(error: &Error, meaning: Meaning) -> bool {
    error.downcast_ref::<DriverError>().is_some_and(|source| source.meaning == meaning)
}

/// Whether `error` is a device fault, after which its whole context is unusable.
pub fn is_sticky(error: &Error) -> bool {
    means(error, Meaning::Sticky)
}

/// Whether `error` says that the driver has shut down, which a destructor should ignore.
pub fn is_deinitialized(error: &Error) -> bool {
    means(error, Meaning::Deinitialized)
}

/// The result of one call through a [`symbols!`](crate::symbols) table.
#[derive(Debug)]
#[must_use]
pub struct Status<'a, T> {
    /// The table that was called.
    pub table: &'a T,
    /// The function.
    pub call: &'static str,
    /// What it returned.
    pub code: c_int,
}

impl<T: Explain> Status<'_, T> {
    /// Anything but success is an error.
    #[inline]
    pub fn check(self) -> Result<()> {
        self.unless(code::SUCCESS).map(drop)
    }

    /// Whether the call succeeded, where the code `expected` is an answer and not an error.
    #[inline]
    pub fn unless(self, expected: c_int) -> Result<bool> {
        match self.code {
            code::SUCCESS => Ok(true),
            code if code == expected => Ok(false),
            _ => Err(self.failure().into()),
        }
    }

    /// This result as a failure, for a caller to give another meaning.
    #[cold]
    pub fn failure(&self) -> DriverError {
        let Self { table, call, code } = *self;
        table.clear_last_error();
        DriverError {
            call,
            code,
            meaning: table.meaning(code),
            log: String::new(),
            text: table.text(code),
        }
    }

    /// As [`check`](Self::check), for a call that compiles. `log` is read only if it failed.
    pub fn check_logged(self, log: impl FnOnce() -> String) -> Result<()> {
        match self.code {
            code::SUCCESS => Ok(()),
            _ => Err(DriverError { log: log(), ..self.failure() }.into()),
        }
    }
}

/// Joins the strings that a library has for a code, leaving out null ones and repeats.
///
/// # Safety
/// Each pointer is null or points to a C string.
pub unsafe fn join_texts(texts: &[*const c_char]) -> String {
    let mut texts: Vec<_> = (texts.iter().filter(|text| !text.is_null()))
        // SAFETY: the caller promises a C string behind each pointer that is not null.
        .map(|&text| unsafe { CStr::from_ptr(text) }.to_string_lossy())
        .collect();
    texts.dedup();
    if texts.is_empty() { "unknown error".into() } else { texts.join(": ") }
}

/// The text in a buffer that a library filled, up to its NUL if it has one.
pub fn buffer_text(buffer: &[u8]) -> String {
    let text = buffer.split(|&byte| byte == 0).next().unwrap_or_default();
    String::from_utf8_lossy(text).trim_end().to_owned()
}
