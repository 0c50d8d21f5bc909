//! NVRTC and hiprtc, which differ only in their names.

use std::ffi::c_char;

use super::{Array, Out};
use crate::Vendor;
use crate::error::{Code, Result};
use crate::host::Source;
use crate::model::Handle;
use crate::rtc::{self, NVRTC_ARCHS};

type Texts = Array<Array<u8>>;

/// Gives a bad pointer the compilers' code for it.
fn input<T>(result: Result<T>) -> Result<T> {
    result.map_err(|_| Code::RTC_INVALID_INPUT)
}

fn texts(texts: Texts, count: i32) -> Result<Vec<String>> {
    let count = usize::try_from(count).map_err(|_| Code::RTC_INVALID_INPUT)?;
    input(texts.get(count).and_then(|texts| texts.iter().map(Array::text).collect()))
}

fn destroy(program: Out<Handle>) -> Result {
    rtc::destroy(*program.as_input().first().map_err(|_| Code::RTC_INVALID_PROGRAM)?)?;
    program.set(0)
}

#[unsafe(no_mangle)]
extern "C" fn nvrtcGetErrorString(code: i32) -> *const c_char {
    Code(code).rtc_name(Vendor::Cuda).as_ptr()
}

#[unsafe(no_mangle)]
extern "C" fn hiprtcGetErrorString(code: i32) -> *const c_char {
    Code(code).rtc_name(Vendor::Hip).as_ptr()
}

macro_rules! compiler {
    (
        $vendor:expr, $version:ident = $number:expr, $create:ident, $compile:ident, $destroy:ident,
        $($output:ident: $get_size:ident $get:ident),*
    ) => {
        exports! {
            let vendor = $vendor;

            fn $version(major: Out<i32>, minor: Out<i32>) {
                input(major.set($number).and(minor.set(0)))
            }
            fn $create(
                out: Out<Handle>, text: Array<u8>, name: Array<u8>, count: i32, headers: Texts,
                names: Texts,
            ) {
                let source = Source {
                    name: name.text().unwrap_or_else(|_| "default_program".into()),
                    text: input(text.text())?,
                    headers: texts(names, count)?.into_iter().zip(texts(headers, count)?).collect(),
                };
                input(out.set_with(|| Ok(rtc::create(vendor, source))))
            }
            fn $compile(program: Handle, count: i32, options: Texts) {
                rtc::compile(program, &texts(options, count)?)
            }
            fn $destroy(program: Out<Handle>) { destroy(program) }
            $(
                fn $get_size(program: Handle, out: Out<usize>) {
                    rtc::read(program, |outputs| out.set(outputs.$output.len()))
                }
                fn $get(program: Handle, out: Out<u8>) {
                    rtc::read(program, |outputs| out.set_all(&outputs.$output))
                }
            )*
        }
    };
}

compiler! {
    Vendor::Cuda, nvrtcVersion = 13, nvrtcCreateProgram, nvrtcCompileProgram, nvrtcDestroyProgram,
    log: nvrtcGetProgramLogSize nvrtcGetProgramLog,
    ptx: nvrtcGetPTXSize nvrtcGetPTX,
    binary: nvrtcGetCUBINSize nvrtcGetCUBIN
}

compiler! {
    Vendor::Hip, hiprtcVersion = 9, hiprtcCreateProgram, hiprtcCompileProgram, hiprtcDestroyProgram,
    log: hiprtcGetProgramLogSize hiprtcGetProgramLog,
    binary: hiprtcGetCodeSize hiprtcGetCode
}

exports! {
    let archs = &NVRTC_ARCHS;

    fn nvrtcGetNumSupportedArchs(out: Out<i32>) { input(out.set(archs.len() as i32)) }
    fn nvrtcGetSupportedArchs(out: Out<i32>) { input(out.set_all(archs)) }
}
