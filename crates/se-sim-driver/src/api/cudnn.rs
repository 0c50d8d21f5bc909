//! The convolution of `float`s, as cuDNN 9's headers declare it.

use std::ffi::c_char;

use super::{Array, Out};
use crate::Vendor::Cuda;
use crate::error::{Code, Result, require};
use crate::math::conv::{Convolution, Session, Tensor, Unknown};
use crate::model::{Driver, Extent, Handle};

fn status(code: Code) -> i32 {
    match code {
        Code::INVALID_HANDLE | Code::INVALID_VALUE => 2000,
        Code::NOT_SUPPORTED => 3000,
        Code::OUT_OF_MEMORY => 4004,
        _ => 5000,
    }
}

#[unsafe(no_mangle)]
extern "C" fn cudnnGetErrorString(status: i32) -> *const c_char {
    match status / 1000 {
        2 => c"CUDNN_STATUS_BAD_PARAM",
        3 => c"CUDNN_STATUS_NOT_SUPPORTED",
        4 => c"CUDNN_STATUS_INTERNAL_ERROR",
        _ => c"CUDNN_STATUS_EXECUTION_FAILED",
    }
    .as_ptr()
}

fn driver() -> Result<Driver> {
    Driver::ready(Cuda)
}

fn at_least<const N: usize>(least: i32, values: [i32; N]) -> Result<[usize; N]> {
    require(values.iter().all(|&value| value >= least), Code::INVALID_VALUE)?;
    Ok(values.map(|value| value as usize))
}

fn describe<const IS_FILTER: bool>(
    handle: Handle,
    format: i32,
    data_type: i32,
    shape: [i32; 4],
) -> Result {
    require(data_type == 0 && (format == 0 || format == 1), Code::NOT_SUPPORTED)?;
    let tensor = Tensor::<IS_FILTER> { channels_last: format == 1, shape: at_least(1, shape)? };
    driver()?.object(handle).map(|described| *described = tensor)
}

/// Each pass's two calls, with the places of x, w and y among the operands and the result.
macro_rules! passes {
    ($($size:ident $run:ident $unknown:ident $order:expr;)*) => {
        library_exports! {
            status;

            $(fn $size(
                h: Handle, a: Handle, b: Handle, conv: Handle, result: Handle, algorithm: i32,
                bytes: Out<usize>,
            ) {
                let (mut driver, tensors) = (driver()?, $order.map(|place| [a, b, result][place]));
                driver.object::<Session>(h)?;
                bytes.set(driver.check_pass(Unknown::$unknown, tensors, conv, algorithm)?.workspace)
            }
            fn $run(
                h: Handle, alpha: Array<f32>, a: Handle, a_at: usize, b: Handle, b_at: usize,
                conv: Handle, algorithm: i32, workspace: usize, bytes: usize,
                beta: Array<f32>, result: Handle, result_at: usize,
            ) {
                require([*alpha.first()?, *beta.first()?] == [1.0, 0.0], Code::NOT_SUPPORTED)?;
                let (mut driver, tensors) = (driver()?, $order.map(|place| [a, b, result][place]));
                let pass = driver.check_pass(Unknown::$unknown, tensors, conv, algorithm)?;
                let at = $order.map(|place| [a_at, b_at, result_at][place]);
                driver.convolve(h, pass, at, Extent::workspace(workspace, bytes))
            })*
        }
    };
}

passes! {
    cudnnGetConvolutionForwardWorkspaceSize cudnnConvolutionForward Output [0, 1, 2];
    cudnnGetConvolutionBackwardDataWorkspaceSize cudnnConvolutionBackwardData Input [2, 0, 1];
    cudnnGetConvolutionBackwardFilterWorkspaceSize cudnnConvolutionBackwardFilter Filter [0, 2, 1];
}

library_exports! {
    status;

    fn cudnnCreate(h: Out<Handle>) {
        driver()?.library_allocates()?;
        h.set_with(|| driver()?.create_object(Session::default()))
    }
    fn cudnnDestroy(h: Handle) { driver()?.destroy_object::<Session>(h) }
    fn cudnnSetStream(h: Handle, stream: Handle) {
        driver()?.object(h).map(|session: &mut Session| session.stream = stream)
    }
    fn cudnnCreateTensorDescriptor(tensor: Out<Handle>) {
        tensor.set_with(|| driver()?.create_object(Tensor::<false>::default()))
    }
    fn cudnnCreateFilterDescriptor(filter: Out<Handle>) {
        filter.set_with(|| driver()?.create_object(Tensor::<true>::default()))
    }
    fn cudnnCreateConvolutionDescriptor(conv: Out<Handle>) {
        let new = Convolution { groups: 1, allows_tf32: true, ..Convolution::default() };
        conv.set_with(|| driver()?.create_object(new))
    }
    fn cudnnDestroyTensorDescriptor(tensor: Handle) { driver()?.forget_object::<Tensor<false>>(tensor) }
    fn cudnnDestroyFilterDescriptor(filter: Handle) { driver()?.forget_object::<Tensor<true>>(filter) }
    fn cudnnDestroyConvolutionDescriptor(conv: Handle) { driver()?.forget_object::<Convolution>(conv) }
    fn cudnnSetTensor4dDescriptor(
        tensor: Handle, format: i32, data_type: i32, n: i32, c: i32, h: i32, w: i32,
    ) {
        describe::<false>(tensor, format, data_type, [n, c, h, w])
    }
    fn cudnnSetFilter4dDescriptor(
        filter: Handle, data_type: i32, format: i32, k: i32, c: i32, h: i32, w: i32,
    ) {
        describe::<true>(filter, format, data_type, [k, c, h, w])
    }
    fn cudnnSetConvolution2dDescriptor(
        conv: Handle, pad_h: i32, pad_w: i32, u: i32, v: i32, dilation_h: i32, dilation_w: i32,
        mode: i32, compute_type: i32,
    ) {
        require(mode == 1 && compute_type == 0, Code::NOT_SUPPORTED)?;
        let (padding, stride) = (at_least(0, [pad_h, pad_w])?, at_least(1, [u, v])?);
        let dilation = at_least(1, [dilation_h, dilation_w])?;
        driver()?.object(conv).map(|it| *it = Convolution { padding, stride, dilation, ..*it })
    }
    fn cudnnSetConvolutionGroupCount(conv: Handle, groups: i32) {
        let [groups] = at_least(1, [groups])?;
        driver()?.object(conv).map(|it: &mut Convolution| it.groups = groups)
    }
    // Only `CUDNN_FMA_MATH` forbids TF32.
    fn cudnnSetConvolutionMathType(conv: Handle, math: i32) {
        require((0..=3).contains(&math), Code::INVALID_VALUE)?;
        driver()?.object(conv).map(|it: &mut Convolution| it.allows_tf32 = math != 3)
    }
}
