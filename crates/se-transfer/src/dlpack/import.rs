//! Taking arrays from other frameworks.

use std::sync::Arc;

use dlpark::ffi::{DLDataType, DLDevice, DLDeviceType};
use dlpark::{DlpackFlags, Managed, ManagedTensorBase, TensorRef};
use se_core::{DeviceAddress, Executor, Result, Stream, ensure, error};

use super::{check_format, data_type, device};
use crate::{ArrayShape, ElementType, ShapedBuffer};

impl ShapedBuffer {
    /// The array that a writable tensor of this executor's device holds. The tensor is deleted, on any
    /// thread, once the array is gone and its work is done.
    ///
    /// Its elements must be contiguous, with the dimensions in any order. They are ready now, or if
    /// there is a `producer`, after the work that is on that stream.
    ///
    /// # Safety
    ///
    /// The tensor describes initialised memory that is valid until it is deleted. Nothing tracks its
    /// producer's later uses of that memory: the caller orders them with the array's.
    pub unsafe fn from_dlpack<M: ManagedTensorBase + 'static>(
        executor: &Executor,
        tensor: Managed<M>,
        producer: Option<&Stream>,
    ) -> Result<Self> {
        ensure!(
            !tensor.flags().contains(DlpackFlags::READ_ONLY),
            InvalidArgument,
            "the tensor is read-only: take it with `from_shared_dlpack`"
        );
        // SAFETY: the caller's promise.
        unsafe { import(executor, tensor, producer) }
    }

    /// Like [`from_dlpack`](Self::from_dlpack), for a tensor that may be read-only.
    ///
    /// # Safety
    ///
    /// As for `from_dlpack`. If the tensor is read-only, nothing writes the array.
    pub unsafe fn from_shared_dlpack<M: ManagedTensorBase + 'static>(
        executor: &Executor,
        tensor: Managed<M>,
        producer: Option<&Stream>,
    ) -> Result<Arc<Self>> {
        // SAFETY: the caller's promise.
        unsafe { import(executor, tensor, producer) }.map(Arc::new)
    }
}

/// # Safety
///
/// As for [`ShapedBuffer::from_shared_dlpack`].
unsafe fn import<M: ManagedTensorBase + 'static>(
    executor: &Executor,
    tensor: Managed<M>,
    producer: Option<&Stream>,
) -> Result<ShapedBuffer> {
    check_format(executor)?;
    let view = tensor.validate();
    let view = view.map_err(|cause| error!(InvalidArgument, "the tensor is malformed: {cause}"))?;
    check_device(executor, view.device())?;
    let shape = shape_of(&view, tensor.flags())?;
    let (data, offset, bytes) = (view.data_ptr(), view.byte_offset(), shape.device_size());
    let start = match data.expose_provenance().checked_add(offset as usize) {
        _ if bytes == 0 => executor.description().alignment,
        Some(start) if !data.is_null() && start.checked_add(bytes).is_some() => start,
        _ => return Err(error!(InvalidArgument, "{shape} cannot be {offset} bytes past {data:?}")),
    };
    // SAFETY: the caller's promise. A contiguous array covers exactly this range.
    let mut buffer = unsafe { executor.import::<u8>(DeviceAddress::new(start, bytes), tensor)? };
    if let Some(stream) = producer {
        // The work that is there now counts as the buffer's last write.
        stream.external((&mut buffer,), |_, _| Ok(()))?;
    }
    ShapedBuffer::from_buffer(shape, buffer)
}

fn check_device(executor: &Executor, mut theirs: DLDevice) -> Result<()> {
    let ours = device(executor);
    match (ours.device_type, theirs.device_type) {
        // DLPack numbers no device for memory of these kinds.
        (DLDeviceType::CPU, DLDeviceType::CUDAHOST | DLDeviceType::ROCMHOST)
        | (DLDeviceType::CUDA, DLDeviceType::CUDAMANAGED) => theirs = ours,
        _ => {}
    }
    let [pair, expected] = [theirs, ours].map(<(u32, i32)>::from);
    ensure!(
        theirs == ours,
        InvalidArgument,
        "the tensor's DLPack device is {pair:?}, and that of {executor} is {expected:?}"
    );
    Ok(())
}

fn shape_of(view: &TensorRef<'_>, flags: DlpackFlags) -> Result<ArrayShape> {
    let dtype @ DLDataType { code, bits, lanes } = view.dtype();
    let element = ElementType::ALL.iter().find(|&&element| data_type(element) == dtype);
    let &element = element.ok_or_else(|| {
        error!(Unsupported, "no element type has code {}, {bits} bits and {lanes} lanes", code.0)
    })?;
    // Validation has refused negative dimensions.
    let dims = Vec::from_iter(view.shape().iter().map(|&dim| dim as usize));
    let mut shape = ArrayShape::new(element, &dims)?;
    if element.is_4_bit() && !flags.contains(DlpackFlags::IS_SUBBYTE_TYPE_PADDED) {
        shape = shape.with_packing()?;
    }
    let Some(strides) = view.strides().filter(|_| shape.element_count() > 0) else {
        return Ok(shape);
    };

    // A dimension of size 1 can have any stride, so it keeps its row-major place.
    let mut moving = Vec::from_iter((0..dims.len()).filter(|&dim| dims[dim] > 1));
    moving.sort_by_key(|&dim| strides[dim]);
    let mut layout = shape.minor_to_major().to_vec();
    let places = layout.iter_mut().filter(|dim| dims[**dim] > 1);
    places.zip(&moving).for_each(|(place, &dim)| *place = dim);
    let ordered = shape.clone().with_layout(&layout)?;
    let contiguous = ordered.strides();
    ensure!(
        moving.iter().all(|&dim| strides[dim] == contiguous.as_ref()[dim] as i64),
        Unsupported,
        "{shape} with strides {strides:?} is not contiguous: have its producer make a copy that is"
    );
    Ok(ordered)
}
