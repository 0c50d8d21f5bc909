//! The exported C calls: thin faces that turn each vendor's arguments into the model's.

/// Defines exported calls, each counted and open to an injected failure. A body returns
/// `Result<()>`, and may use the variable that the first line binds anew for each call.
macro_rules! exports {
    (let $local:ident = $value:expr; $(fn $name:ident($($arg:ident: $type:ty),* $(,)?) $body:block)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($arg: $type),*) -> i32 {
            crate::ledger::call(stringify!($name), || {
                #[allow(unused_mut, unused_variables)]
                let mut $local = $value;
                $body
            })
        }
    )*};
}

/// Defines a math library's calls. A body fails with one of the driver's codes, as an injected failure
/// does, and the function on the first line gives the library's own status for it.
macro_rules! library_exports {
    ($status:expr; $(fn $name:ident($($arg:ident: $type:ty),* $(,)?) $body:block)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($arg: $type),*) -> i32 {
            match crate::ledger::call(stringify!($name), || $body) {
                0 => 0,
                code => $status(crate::error::Code(code)),
            }
        }
    )*};
}

mod attributes;
mod blas;
mod cuda;
mod cudnn;
mod fft;
mod graph;
mod hip;
mod pointer;
mod rtc;

pub(crate) use pointer::Array;
use pointer::Out;
