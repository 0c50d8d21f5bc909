//! cuFFT as `cufft.h` 12 declares it, and hipFFT, which differs in its names and its plans' type.

use super::{Array, Out};
use crate::Vendor::{Cuda, Hip};
use crate::error::{Code, Result, require};
use crate::math::Type::{self, C64, C128, F32, F64};
use crate::math::fft::Plan;
use crate::model::{Driver, widen_handle};

fn status(code: Code) -> i32 {
    match code {
        Code::INVALID_HANDLE => 1,
        Code::OUT_OF_MEMORY => 2,
        Code::INVALID_VALUE => 4,
        Code::NOT_SUPPORTED => 16,
        _ => 5,
    }
}

/// The input's and the output's type in a `cufftType`.
fn kinds(form: i32) -> Result<[Type; 2]> {
    Ok(match form {
        0x29 => [C64, C64],
        0x2a => [F32, C64],
        0x2c => [C64, F32],
        0x69 => [C128, C128],
        0x6a => [F64, C128],
        0x6c => [C128, F64],
        _ => return Err(Code::INVALID_VALUE),
    })
}

macro_rules! library {
    (
        $vendor:ident $plan:ty:
        $create:ident $destroy:ident $auto_allocation:ident $make:ident $stream:ident $work_area:ident;
        $($complex:ident $kind:ident),*;
        $($real:ident $kinds:tt $direction:literal),*
    ) => {
        library_exports! {
            status;

            fn $create(plan: Out<$plan>) {
                plan.set_with(|| Ok(Driver::ready($vendor)?.create_object(Plan::default())? as $plan))
            }
            fn $destroy(plan: $plan) {
                Driver::ready($vendor)?.destroy_object::<Plan>(widen_handle(plan as u32))
            }
            fn $auto_allocation(plan: $plan, allocates: i32) {
                let mut driver = Driver::ready($vendor)?;
                driver.object(widen_handle(plan as u32)).map(|it: &mut Plan| it.caller_allocates = allocates == 0)
            }
            fn $make(
                plan: $plan, rank: i32, lengths: Array<i64>,
                input_layout: usize, _input_stride: i64, _input_distance: i64,
                output_layout: usize, _output_stride: i64, _output_distance: i64,
                form: i32, batch: i64, bytes: Out<usize>,
            ) {
                require(input_layout == 0 && output_layout == 0, Code::NOT_SUPPORTED)?;
                let (plan, lengths) = (widen_handle(plan as u32), lengths.get(rank.max(0) as usize)?);
                bytes.set_with(|| Driver::ready($vendor)?.make_plan(plan, kinds(form)?, lengths, batch))
            }
            fn $stream(plan: $plan, stream: usize) {
                let mut driver = Driver::ready($vendor)?;
                driver.object(widen_handle(plan as u32)).map(|it: &mut Plan| it.stream = stream)
            }
            fn $work_area(plan: $plan, start: usize) {
                let mut driver = Driver::ready($vendor)?;
                driver.object(widen_handle(plan as u32)).map(|it: &mut Plan| it.work_area = start)
            }
            $(fn $complex(plan: $plan, input: usize, output: usize, direction: i32) {
                let plan = widen_handle(plan as u32);
                Driver::ready($vendor)?.execute_plan(plan, [$kind; 2], [input, output], direction)
            })*
            $(fn $real(plan: $plan, input: usize, output: usize) {
                let plan = widen_handle(plan as u32);
                Driver::ready($vendor)?.execute_plan(plan, $kinds, [input, output], $direction)
            })*
        }
    };
}

library! {
    Cuda i32: cufftCreate cufftDestroy cufftSetAutoAllocation cufftMakePlanMany64 cufftSetStream
        cufftSetWorkArea;
    cufftExecC2C C64, cufftExecZ2Z C128;
    cufftExecR2C [F32, C64] -1, cufftExecD2Z [F64, C128] -1,
    cufftExecC2R [C64, F32] 1, cufftExecZ2D [C128, F64] 1
}

library! {
    Hip usize: hipfftCreate hipfftDestroy hipfftSetAutoAllocation hipfftMakePlanMany64
        hipfftSetStream hipfftSetWorkArea;
    hipfftExecC2C C64, hipfftExecZ2Z C128;
    hipfftExecR2C [F32, C64] -1, hipfftExecD2Z [F64, C128] -1,
    hipfftExecC2R [C64, F32] 1, hipfftExecZ2D [C128, F64] 1
}
