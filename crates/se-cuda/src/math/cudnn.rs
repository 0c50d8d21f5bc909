//! Convolution on cuDNN, through the calls that name an algorithm.

use std::ffi::{c_char, c_int, c_void};
use std::ptr;
use std::sync::LazyLock;

use bytemuck::{Pod, Zeroable};
use se_core::blas::Precision;
use se_core::dnn::{Conv2d, Images, Layout, Pass};
use se_core::{DeviceAddress, ErrorKind, Result};
use se_gpu::driver::StreamHandle;
use se_gpu::library::{Library, Places};
use se_gpu::status::{Explain, Meaning, Status, join_texts};

const CUDNN_STATUS_BAD_PARAM: c_int = 2000;
const CUDNN_STATUS_NOT_SUPPORTED: c_int = 3000;
const CUDNN_STATUS_INTERNAL_ERROR: c_int = 4000;
const CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED: c_int = 4003;
const CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED: c_int = 4004;
const CUDNN_DATA_FLOAT: c_int = 0;
const CUDNN_TENSOR_NCHW: c_int = 0;
const CUDNN_TENSOR_NHWC: c_int = 1;
const CUDNN_CROSS_CORRELATION: c_int = 1;
const CUDNN_DEFAULT_MATH: c_int = 0;
const CUDNN_FMA_MATH: c_int = 3;
const CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_GEMM: c_int = 0;
const CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM: c_int = 1;
const CUDNN_CONVOLUTION_BWD_DATA_ALGO_1: c_int = 1;
const CUDNN_CONVOLUTION_BWD_FILTER_ALGO_1: c_int = 1;

const MOST_WORKSPACE: usize = 256 << 20;

/// A handle or a descriptor.
type Object = *mut c_void;

se_gpu::symbols! {
    struct Cudnn declared_in cudarc::cudnn::sys {
        fn cudnnCreate(h: *mut Object);
        fn cudnnDestroy(h: Object);
        fn cudnnSetStream(h: Object, stream: StreamHandle);
        fn cudnnCreateTensorDescriptor(tensor: *mut Object);
        fn cudnnCreateFilterDescriptor(filter: *mut Object);
        fn cudnnCreateConvolutionDescriptor(conv: *mut Object);
        fn cudnnDestroyTensorDescriptor(tensor: Object);
        fn cudnnDestroyFilterDescriptor(filter: Object);
        fn cudnnDestroyConvolutionDescriptor(conv: Object);
        fn cudnnSetTensor4dDescriptor(
            tensor: Object, format: c_int, data_type: c_int, n: c_int, c: c_int, h: c_int, w: c_int,
        );
        fn cudnnSetFilter4dDescriptor(
            filter: Object, data_type: c_int, format: c_int, k: c_int, c: c_int, h: c_int, w: c_int,
        );
        fn cudnnSetConvolution2dDescriptor(
            conv: Object, pad_h: c_int, pad_w: c_int, stride_h: c_int, stride_w: c_int,
            dilation_h: c_int, dilation_w: c_int, mode: c_int, compute_type: c_int,
        );
        fn cudnnSetConvolutionGroupCount(conv: Object, groups: c_int);
        fn cudnnSetConvolutionMathType(conv: Object, math: c_int);
        fn cudnnGetConvolutionForwardWorkspaceSize(
            h: Object, x: Object, w: Object, conv: Object, y: Object, algo: c_int, bytes: *mut usize,
        );
        fn cudnnGetConvolutionBackwardDataWorkspaceSize(
            h: Object, w: Object, dy: Object, conv: Object, dx: Object, algo: c_int, bytes: *mut usize,
        );
        fn cudnnGetConvolutionBackwardFilterWorkspaceSize(
            h: Object, x: Object, dy: Object, conv: Object, dw: Object, algo: c_int, bytes: *mut usize,
        );
        fn cudnnConvolutionForward(
            h: Object, alpha: *const f32, x: Object, x_at: usize, w: Object, w_at: usize, conv: Object,
            algo: c_int, workspace: usize, bytes: usize, beta: *const f32, y: Object, y_at: usize,
        );
        fn cudnnConvolutionBackwardData(
            h: Object, alpha: *const f32, w: Object, w_at: usize, dy: Object, dy_at: usize, conv: Object,
            algo: c_int, workspace: usize, bytes: usize, beta: *const f32, dx: Object, dx_at: usize,
        );
        fn cudnnConvolutionBackwardFilter(
            h: Object, alpha: *const f32, x: Object, x_at: usize, dy: Object, dy_at: usize, conv: Object,
            algo: c_int, workspace: usize, bytes: usize, beta: *const f32, dw: Object, dw_at: usize,
        );
    }
    values {
        fn cudnnGetErrorString(code: c_int) -> *const c_char;
    }
}

static CUDNN: LazyLock<Result<Cudnn>> = LazyLock::new(|| {
    let library = Library::find(&["libcudnn.so.9"], &Places::CUDA)?;
    // SAFETY: the table is the signatures of cuDNN 9.
    unsafe { Cudnn::load(|name| library.symbol(name)) }
});

impl Explain for Cudnn {
    fn text(&self, code: c_int) -> String {
        // SAFETY: the call gives a static string for any code.
        unsafe { join_texts(&[self.cudnnGetErrorString(code)]) }
    }

    fn meaning(&self, code: c_int) -> Meaning {
        Meaning::Failed(match code {
            CUDNN_STATUS_BAD_PARAM..CUDNN_STATUS_NOT_SUPPORTED => ErrorKind::InvalidArgument,
            CUDNN_STATUS_NOT_SUPPORTED..CUDNN_STATUS_INTERNAL_ERROR => ErrorKind::Unsupported,
            CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED
            | CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED => ErrorKind::OutOfMemory,
            _ => ErrorKind::Device,
        })
    }
}

/// A convolution in cuDNN's terms. Shapes are in the order of NCHW, whatever the format.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(C)]
pub struct Problem {
    format: c_int,
    input: [c_int; 4],
    filter: [c_int; 4],
    output: [c_int; 4],
    padding: [c_int; 2],
    stride: [c_int; 2],
    dilation: [c_int; 2],
    groups: c_int,
    math: c_int,
}

impl Problem {
    /// `None` if cuDNN cannot describe it: it pads both ends alike, and counts elements in 32 bits.
    pub fn new(conv: &Conv2d, output: &Images) -> Option<Self> {
        let Conv2d { input, filters, window, groups, precision } = *conv;
        let padding = window.padding.map(|[before, _]| before);
        let even = Conv2d { window: window.padding(padding), ..*conv }.output().ok()?;
        let shape = |outer: usize, channels: usize, [height, width]: [usize; 2]| {
            c_int::try_from(outer * channels * height * width).ok()?;
            Some([outer, channels, height, width].map(|len| len as c_int))
        };
        let pair = |pair: [usize; 2]| pair.map(|value| value as c_int);
        (even == *output).then_some(Self {
            format: if input.layout == Layout::Nhwc {
                CUDNN_TENSOR_NHWC
            } else {
                CUDNN_TENSOR_NCHW
            },
            input: shape(input.batch, input.channels, input.size)?,
            filter: shape(filters, input.channels / groups, window.size)?,
            output: shape(output.batch, output.channels, output.size)?,
            padding: pair(padding),
            stride: pair(window.stride),
            dilation: pair(window.dilation),
            groups: groups as c_int,
            // The default allows TF32.
            math: if precision == Precision::Tf32 { CUDNN_DEFAULT_MATH } else { CUDNN_FMA_MATH },
        })
    }
}

/// How a pass is done.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Choice {
    algorithm: c_int,
    pub workspace: u32,
}

/// A handle, and descriptors that each call sets anew. It is made, used and dropped with its context
/// bound.
pub struct Session {
    api: &'static Cudnn,
    /// The handle, and descriptors of the input, the output, the filter and the convolution.
    objects: [Object; 5],
}

// SAFETY: a handle and its descriptors may be used by any thread, one at a time.
unsafe impl Send for Session {}

impl Session {
    pub fn new() -> Result<Self> {
        let api = CUDNN.as_ref().map_err(Clone::clone)?;
        let mut session = Self { api, objects: [ptr::null_mut(); 5] };
        let [handle, x, y, filter, conv] = &mut session.objects;
        // SAFETY: the context is bound, and each result has a place.
        unsafe {
            api.cudnnCreate(handle).check()?;
            api.cudnnCreateTensorDescriptor(x).check()?;
            api.cudnnCreateTensorDescriptor(y).check()?;
            api.cudnnCreateFilterDescriptor(filter).check()?;
            api.cudnnCreateConvolutionDescriptor(conv).check()?;
        }
        Ok(session)
    }

    /// Sets the descriptors, and gives those of the pass's two operands and its result.
    fn describe(&mut self, pass: Pass, problem: &Problem) -> Result<[Object; 3]> {
        let (api, [_, x, y, filter, conv], format) = (self.api, self.objects, problem.format);
        let ([pad_h, pad_w], [u, v], [gap_h, gap_w]) =
            (problem.padding, problem.stride, problem.dilation);
        let (mode, float) = (CUDNN_CROSS_CORRELATION, CUDNN_DATA_FLOAT);
        // SAFETY: the descriptors are alive, and ours alone.
        unsafe {
            for (tensor, [n, c, h, w]) in [(x, problem.input), (y, problem.output)] {
                api.cudnnSetTensor4dDescriptor(tensor, format, float, n, c, h, w).check()?;
            }
            let [k, c, h, w] = problem.filter;
            api.cudnnSetFilter4dDescriptor(filter, float, format, k, c, h, w).check()?;
            api.cudnnSetConvolution2dDescriptor(
                conv, pad_h, pad_w, u, v, gap_h, gap_w, mode, float,
            )
            .check()?;
            api.cudnnSetConvolutionGroupCount(conv, problem.groups).check()?;
            api.cudnnSetConvolutionMathType(conv, problem.math).check()?;
        }
        Ok(match pass {
            Pass::Forward => [x, filter, y],
            Pass::InputGradient => [filter, y, x],
            Pass::FilterGradient => [x, y, filter],
        })
    }

    /// The best algorithm that suits, among those that repeat exactly and round as a plain sum does.
    pub fn choose(&mut self, pass: Pass, problem: &Problem) -> Result<Option<Choice>> {
        type Size = unsafe fn(
            &Cudnn,
            Object,
            Object,
            Object,
            Object,
            Object,
            c_int,
            *mut usize,
        ) -> Status<'_, Cudnn>;
        let (size, algorithms): (Size, &[c_int]) = match pass {
            Pass::Forward => (
                Cudnn::cudnnGetConvolutionForwardWorkspaceSize,
                &[
                    CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM,
                    CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_GEMM,
                ],
            ),
            Pass::InputGradient => (
                Cudnn::cudnnGetConvolutionBackwardDataWorkspaceSize,
                &[CUDNN_CONVOLUTION_BWD_DATA_ALGO_1],
            ),
            Pass::FilterGradient => (
                Cudnn::cudnnGetConvolutionBackwardFilterWorkspaceSize,
                &[CUDNN_CONVOLUTION_BWD_FILTER_ALGO_1],
            ),
        };
        let [handle, .., conv] = self.objects;
        for &algorithm in algorithms {
            let mut bytes = 0;
            let sized = self.describe(pass, problem).and_then(|[a, b, result]| {
                // SAFETY: the objects are alive and ours alone, and the result goes to a local.
                unsafe { size(self.api, handle, a, b, conv, result, algorithm, &mut bytes) }.check()
            });
            match sized {
                Ok(()) if bytes <= MOST_WORKSPACE => {
                    return Ok(Some(Choice { algorithm, workspace: bytes as u32 }));
                }
                Err(error) if error.kind() != ErrorKind::Unsupported => return Err(error),
                _ => {}
            }
        }
        Ok(None)
    }

    /// # Safety
    ///
    /// The stream is alive, and the operands, the result and the workspace are of the problem's sizes
    /// and outlive the work.
    pub unsafe fn enqueue(
        &mut self,
        stream: StreamHandle,
        (pass, problem, choice): (Pass, &Problem, Choice),
        [a_at, b_at, result_at, workspace]: [usize; 4],
    ) -> Result<()> {
        let ([a, b, result], [handle, .., conv]) = (self.describe(pass, problem)?, self.objects);
        let run = match pass {
            Pass::Forward => Cudnn::cudnnConvolutionForward,
            Pass::InputGradient => Cudnn::cudnnConvolutionBackwardData,
            Pass::FilterGradient => Cudnn::cudnnConvolutionBackwardFilter,
        };
        let DeviceAddress { start, bytes } = match choice.workspace {
            0 => DeviceAddress::NULL,
            bytes => DeviceAddress::new(workspace, bytes as usize),
        };
        let (api, algo) = (self.api, choice.algorithm);
        // SAFETY: the caller's promise. With a beta of 0, the result's old contents are not read.
        unsafe {
            api.cudnnSetStream(handle, stream).check()?;
            run(
                api, handle, &1.0, a, a_at, b, b_at, conv, algo, start, bytes, &0.0, result,
                result_at,
            )
            .check()
        }
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        let destroyers = [
            Cudnn::cudnnDestroy,
            Cudnn::cudnnDestroyTensorDescriptor,
            Cudnn::cudnnDestroyTensorDescriptor,
            Cudnn::cudnnDestroyFilterDescriptor,
            Cudnn::cudnnDestroyConvolutionDescriptor,
        ];
        for (object, destroy) in
            self.objects.into_iter().zip(destroyers).filter(|(it, _)| !it.is_null())
        {
            // SAFETY: the context is bound, and the routines that shared this have finished.
            let _ = unsafe { destroy(self.api, object) };
        }
    }
}
