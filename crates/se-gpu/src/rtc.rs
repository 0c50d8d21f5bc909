//! Compiling source at run time. NVRTC and hiprtc have the same calls under different names.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::ptr;

use se_core::{ErrorKind, Result, error};

use crate::convert::narrow;
use crate::status::{Explain, Meaning, Status, buffer_text};

/// An `nvrtcProgram` or `hiprtcProgram`.
pub type Program = *mut c_void;

/// An array of C strings.
pub type Strings = *const *const c_char;

/// The two calls that read one of a program's outputs: for its size, and for its bytes.
pub type Output<T> = (
    unsafe fn(&T, Program, *mut usize) -> Status<'_, T>,
    unsafe fn(&T, Program, *mut c_char) -> Status<'_, T>,
);

/// The methods of a vendor's table that compile a program.
#[derive(Debug)]
#[allow(clippy::type_complexity, reason = "these are the C signatures")]
pub struct Calls<T> {
    /// `CreateProgram`.
    pub create: unsafe fn(
        &T,
        *mut Program,
        *const c_char,
        *const c_char,
        c_int,
        Strings,
        Strings,
    ) -> Status<'_, T>,
    /// `CompileProgram`.
    pub compile: unsafe fn(&T, Program, c_int, Strings) -> Status<'_, T>,
    /// `DestroyProgram`.
    pub destroy: unsafe fn(&T, *mut Program) -> Status<'_, T>,
    /// `GetProgramLogSize` and `GetProgramLog`.
    pub log: Output<T>,
    /// The calls that give the code.
    pub code: Output<T>,
    /// The header that files usually start with. Its device part is built into the compiler, so it is
    /// given as an empty file.
    pub runtime_header: &'static CStr,
}

impl<T: Explain> Calls<T> {
    /// Compiles `source` for `architecture`. An error carries the compiler's log.
    ///
    /// # Safety
    /// The calls behave as their namesakes, and the compiler knows `architecture`.
    pub unsafe fn run(
        &self,
        table: &T,
        source: &str,
        architecture: &str,
        options: &[&str],
    ) -> Result<Vec<u8>> {
        let source = source.trim_start_matches('\u{feff}').trim_end_matches('\0');
        // With a line end, because hiprtc crashes on empty source.
        let source = c_string("the source", &format!("{source}\n"))?;
        let target = format!("--gpu-architecture={architecture}");
        let options = ([target.as_str()].iter().chain(options))
            .map(|option| c_string("a compiler option", option))
            .collect::<Result<Vec<_>>>()?;
        let options: Vec<_> = options.iter().map(|option| option.as_ptr()).collect();
        let count = narrow("the option count", options.len())?;

        let (mut program, name) = (ptr::null_mut(), c"source".as_ptr());
        let (empty, header) = (c"\n".as_ptr(), self.runtime_header.as_ptr());
        // SAFETY: the strings outlive the program, which is destroyed once, after its last use.
        unsafe {
            (self.create)(table, &mut program, source.as_ptr(), name, 1, &empty, &header)
                .check()?;
            let log = || buffer_text(&read(table, program, self.log).unwrap_or_default());
            let compiled =
                (self.compile)(table, program, count, options.as_ptr()).check_logged(log);
            let code = compiled.and_then(|()| read(table, program, self.code));
            let destroyed = (self.destroy)(table, &mut program).check();
            let code =
                code.map_err(|error| error.context(format_args!("compiling for {architecture}")))?;
            destroyed.map(|()| code)
        }
    }
}

/// # Safety
/// `program` is alive.
unsafe fn read<T: Explain>(table: &T, program: Program, (size, get): Output<T>) -> Result<Vec<u8>> {
    let mut len = 0;
    // SAFETY: the buffer has the size that the compiler asked for, and room for a NUL besides.
    unsafe {
        size(table, program, &mut len).check()?;
        let mut bytes = vec![0u8; len + 1];
        if len > 0 {
            get(table, program, bytes.as_mut_ptr().cast()).check()?;
        }
        bytes.truncate(len);
        Ok(bytes)
    }
}

fn c_string(what: &str, text: &str) -> Result<CString> {
    CString::new(text)
        .map_err(|nul| error!(InvalidArgument, "{what} has a NUL at byte {}", nul.nul_position()))
}

/// Takes the architecture out of `options`, so that it can be checked. It is the value of the last
/// option that is one of `flags`, as `FLAG=VALUE` or `FLAG VALUE`, or else `default`.
///
/// ```
/// let split = se_gpu::rtc::split_architecture("sm_90", &["-arch=sm_90a", "-DN=4"], &["-arch"]);
/// assert_eq!(split, ("sm_90a", vec!["-DN=4"]));
/// ```
pub fn split_architecture<'a>(
    default: &'a str,
    options: &[&'a str],
    flags: &[&str],
) -> (&'a str, Vec<&'a str>) {
    let (mut architecture, mut others) = (default, Vec::new());
    let mut options = options.iter().copied();
    while let Some(option) = options.next() {
        match option.split_once(['=', ' ']) {
            Some((flag, value)) if flags.contains(&flag) => architecture = value,
            None if flags.contains(&option) => architecture = options.next().unwrap_or_default(),
            _ => others.push(option),
        }
    }
    (architecture, others)
}

/// The result codes that have a meaning of their own. NVRTC and hiprtc number them alike.
#[allow(missing_docs, reason = "each is the vendors' constant of that name")]
pub mod code {
    pub const OUT_OF_MEMORY: i32 = 1;
    pub const INVALID_INPUT: i32 = 3;
    pub const INVALID_OPTION: i32 = 5;
    pub const COMPILATION: i32 = 6;
    pub const BUILTIN_OPERATION_FAILURE: i32 = 7;
}

/// What a compiler's result code means.
pub fn meaning(code: c_int) -> Meaning {
    Meaning::Failed(match code {
        code::OUT_OF_MEMORY => ErrorKind::OutOfMemory,
        code::INVALID_INPUT | code::INVALID_OPTION | code::COMPILATION => {
            ErrorKind::InvalidArgument
        }
        // The compiler could not open its library of built-in functions.
        code::BUILTIN_OPERATION_FAILURE => ErrorKind::Unavailable,
        _ => ErrorKind::Device,
    })
}
