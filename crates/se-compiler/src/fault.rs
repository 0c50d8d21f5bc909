//! Errors that point into the program's text.

use se_core::Error;

pub type Result<T, E = Fault> = std::result::Result<T, E>;

/// An error, and the address of the text to blame once that is known.
pub struct Fault {
    error: Error,
    address: Option<usize>,
}

impl Fault {
    /// Blames `text`, a slice of the program, unless something within it is blamed already.
    pub fn at(self, text: &str) -> Self {
        Self { address: self.address.or(Some(text.as_ptr().addr())), ..self }
    }

    /// Like [`at`](Self::at), and also says what was being done there.
    pub fn within(self, text: &str, what: impl std::fmt::Display) -> Self {
        match self.address {
            Some(_) => self,
            None => Self::from(self.error.context(what)).at(text),
        }
    }

    /// The error, led by `name:line:column`.
    pub fn report(self, name: &str, text: &str) -> Error {
        let offset = self.address.and_then(|address| address.checked_sub(text.as_ptr().addr()));
        let before = offset.and_then(|offset| text.get(..offset)).unwrap_or_default();
        let line = before.bytes().filter(|&byte| byte == b'\n').count() + 1;
        let column = before.chars().rev().take_while(|&c| c != '\n').count() + 1;
        self.error.context(format_args!("{name}:{line}:{column}"))
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self { error, address: None }
    }
}

/// Returns an `InvalidArgument` error unless the condition holds.
macro_rules! require {
    ($condition:expr, $($message:tt)+) => {
        se_core::ensure!($condition, InvalidArgument, $($message)+)
    };
}

/// Returns an error of the given kind.
macro_rules! refuse {
    ($kind:ident, $($message:tt)+) => {
        return Err(se_core::error!($kind, $($message)+).into())
    };
}

pub(crate) use {refuse, require};
