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

mod attributes;
mod cuda;
mod graph;
mod hip;
mod pointer;
mod rtc;

pub(crate) use pointer::Array;
use pointer::Out;
