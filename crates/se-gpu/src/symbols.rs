//! A library's entry points as one struct, all resolved before any is called.

/// Declares a table of C functions.
///
/// Each function becomes a field and an `unsafe` method of the same name. A method returns a
/// [`Status`](crate::status::Status), unless it is in the `values` group, whose functions return
/// something other than a result code. `load` fills the table or names the first missing symbol.
///
/// With `declared_in`, a test build fails unless each function's parameters agree in number and
/// size with those of its namesake in that module of bindings.
///
/// ```
/// use se_gpu::library::Library;
///
/// se_gpu::symbols! {
///     struct Libc {}
///     values {
///         fn abs(value: i32) -> i32;
///     }
/// }
///
/// let process = Library::process();
/// // SAFETY: the C library's `abs` has this signature, and takes any value but the lowest.
/// assert_eq!(unsafe { Libc::load(|name| process.symbol(name))?.abs(-3) }, 3);
/// # Ok::<(), se_core::Error>(())
/// ```
#[macro_export]
macro_rules! symbols {
    (
        $(#[$meta:meta])*
        $vis:vis struct $table:ident $(declared_in $bindings:path)? {
            $(fn $call:ident($($arg:ident: $type:ty),* $(,)?);)*
        }
        $(values {
            $(fn $getter:ident($($getter_arg:ident: $getter_type:ty),* $(,)?) -> $value:ty;)*
        })?
    ) => {
        $(#[$meta])*
        #[allow(non_snake_case)]
        $vis struct $table {
            $($call: unsafe extern "C" fn($($type),*) -> ::std::ffi::c_int,)*
            $($($getter: unsafe extern "C" fn($($getter_type),*) -> $value,)*)?
        }

        #[allow(non_snake_case, clippy::too_many_arguments, clippy::missing_transmute_annotations)]
        impl $table {
            /// # Safety
            /// `resolve` gives functions with the declared signatures that stay loaded.
            $vis unsafe fn load(
                resolve: impl Fn(&str) -> ::se_core::Result<$crate::library::Symbol>,
            ) -> ::se_core::Result<Self> {
                // SAFETY: the caller promises that each address is a function of its field's type.
                unsafe {
                    Ok(Self {
                        $($call: ::std::mem::transmute(resolve(stringify!($call))?),)*
                        $($($getter: ::std::mem::transmute(resolve(stringify!($getter))?),)*)?
                    })
                }
            }

            $(
                #[inline]
                $vis unsafe fn $call(&self, $($arg: $type),*) -> $crate::status::Status<'_, Self> {
                    // SAFETY: the caller keeps the C function's contract.
                    let code = unsafe { (self.$call)($($arg),*) };
                    $crate::status::Status { table: self, call: stringify!($call), code }
                }
            )*

            $($(
                $vis unsafe fn $getter(&self, $($getter_arg: $getter_type),*) -> $value {
                    // SAFETY: the caller keeps the C function's contract.
                    unsafe { (self.$getter)($($getter_arg),*) }
                }
            )*)?
        }

        impl ::std::fmt::Debug for $table {
            fn fmt(&self, f: &mut ::std::fmt::Formatter<'_>) -> ::std::fmt::Result {
                f.write_str(stringify!($table))
            }
        }

        $crate::symbols!(@compare [$($bindings)?]
            $($call($($arg: $type),*))* $($($getter($($getter_arg: $getter_type),*))*)?);
    };
    (@compare [] $($rest:tt)*) => {};
    (@compare [$bindings:path] $($call:ident($($arg:ident: $type:ty),*))*) => {
        #[cfg(test)]
        #[allow(clippy::all)]
        const _: () = {
            use $bindings as bindings;
            // SAFETY: never called. It compiles only if `transmute` finds the sizes equal.
            $(let _ = |$($arg: $type),*| unsafe { bindings::$call($(::std::mem::transmute($arg)),*) };)*
        };
    };
}
