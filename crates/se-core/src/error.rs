//! The one error type of every StreamExecutor library.

use std::error::Error as StdError;
use std::sync::Arc;
use std::{fmt, io};

use crate::callback::discard;

/// A result whose error is [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What a program can do about an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The call was wrong and was refused. Nothing was enqueued.
    InvalidArgument,
    /// A platform, device, file or symbol does not exist.
    NotFound,
    /// The memory asked for does not fit.
    OutOfMemory,
    /// This platform or device lacks the ability.
    Unsupported,
    /// The call is valid, but not in the present state.
    FailedPrecondition,
    /// A driver or vendor library is missing, too old or incomplete.
    Unavailable,
    /// A wait with a time-out ended first.
    TimedOut,
    /// A kernel or callback returned an error or panicked.
    WorkFailed,
    /// The device faulted, or its driver reported a failure of its own.
    Device,
    /// The operating system refused a file or thread operation.
    Io,
}

/// A failure, with its [kind](Self::kind), a message and the error that caused it.
///
/// Clones share one allocation, so every waiter of a failed stream gets the same error. `{}` prints
/// the whole story, causes included.
///
/// ```
/// use se_core::{Error, ErrorKind};
///
/// let error = Error::new(ErrorKind::NotFound, "no symbol `add`").context("loading add.so");
/// assert_eq!(error.kind(), ErrorKind::NotFound);
/// assert_eq!(error.to_string(), "loading add.so: no symbol `add`");
/// ```
#[derive(Clone)]
pub struct Error(Arc<Inner>);

struct Inner {
    kind: ErrorKind,
    message: String,
    source: Option<Arc<Source>>,
}

/// Errors are dropped all over the runtime, also where a panic or a wait would break it.
struct Source(Option<anyhow::Error>);

impl Drop for Source {
    fn drop(&mut self) {
        discard(self.0.take());
    }
}

impl Error {
    /// An error with no source.
    #[cold]
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(Arc::new(Inner { kind, message: message.into(), source: None }))
    }

    /// An error caused by `source`, whose text follows `message`.
    #[cold]
    pub fn with_source(
        kind: ErrorKind,
        message: impl fmt::Display,
        source: impl Into<anyhow::Error>,
    ) -> Self {
        // Wrapped first, since printing it may panic.
        let mut kept = Source(None);
        let source = kept.0.insert(source.into());
        let mut message = message.to_string();
        for cause in source.chain() {
            message = format!("{message}: {cause}");
            // One of ours already ends with its own causes.
            if cause.is::<Self>() {
                break;
            }
        }
        Self(Arc::new(Inner { kind, message, source: Some(Arc::new(kept)) }))
    }

    /// A failed operating system call, where `action` says what was tried.
    #[cold]
    pub fn io(action: impl fmt::Display, source: io::Error) -> Self {
        let kind = match source.kind() {
            io::ErrorKind::NotFound => ErrorKind::NotFound,
            io::ErrorKind::OutOfMemory => ErrorKind::OutOfMemory,
            _ => ErrorKind::Io,
        };
        Self::with_source(kind, action, source)
    }

    /// The same failure, with `context` before its message.
    #[cold]
    #[must_use]
    pub fn context(&self, context: impl fmt::Display) -> Self {
        let Inner { kind, message, source } = &*self.0;
        let message = format!("{context}: {message}");
        Self(Arc::new(Inner { kind: *kind, message, source: source.clone() }))
    }

    pub(crate) fn without_source(&self) -> Self {
        Self::new(self.0.kind, &self.0.message)
    }

    /// The class of this failure.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The cause as a `T`: for one, the error that a callback or kernel returned. A stream keeps that
    /// until it is dropped, and afterwards only its text.
    pub fn downcast_ref<T: StdError + Send + Sync + 'static>(&self) -> Option<&T> {
        self.0.source.as_ref()?.0.as_ref()?.chain().find_map(|cause| cause.downcast_ref())
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {}", self.0.kind, self.0.message)
    }
}

impl StdError for Error {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        self.0.source.as_ref()?.0.as_ref().map(|source| source.as_ref() as _)
    }
}

/// Makes an [`Error`] from an [`ErrorKind`] variant and a format string.
#[macro_export]
macro_rules! error {
    ($kind:ident, $($message:tt)+) => {
        $crate::Error::new($crate::ErrorKind::$kind, ::std::format!($($message)+))
    };
}

/// Returns an [`error!`] unless the condition holds.
#[macro_export]
macro_rules! ensure {
    ($condition:expr, $kind:ident, $($message:tt)+) => {
        if !$condition {
            return ::std::result::Result::Err($crate::error!($kind, $($message)+).into());
        }
    };
}
