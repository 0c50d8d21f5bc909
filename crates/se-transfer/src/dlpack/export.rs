//! Giving arrays to other frameworks.

use std::sync::Arc;

use dlpark::metadata::Dynamic;
use dlpark::{DlpackFlags, Managed, ManagedTensorBase, versioned};
use se_core::{Args, Result, Stream, ensure, error};

use super::{check_format, data_type, device};
use crate::{Shape, ShapedBuffer};

/// What an exported tensor holds until its deleter is called.
struct Loan {
    array: Arc<ShapedBuffer>,
    consumer: Option<Stream>,
}

impl Drop for Loan {
    fn drop(&mut self) {
        // Frameworks delete a tensor once its last use is enqueued, not once that has run.
        if let Some(stream) = &self.consumer {
            stream.keep_alive(self.array.root());
        }
    }
}

impl ShapedBuffer {
    /// Gives this array away as a versioned or legacy tensor, which may be written.
    ///
    /// With no `consumer`, it waits for the work that uses the array. With one, it only orders that
    /// stream after that work, as [`Stream::external`] does, and the memory is not reused before the
    /// work that is on that stream when the tensor is deleted. Poison is an error either way.
    pub fn into_dlpack<M: ManagedTensorBase>(
        self,
        consumer: Option<&Stream>,
    ) -> Result<Managed<M>> {
        export(&Arc::new(self), consumer, DlpackFlags::empty())
    }

    /// Like [`into_dlpack`](Self::into_dlpack), but the tensor is read-only and shares this array. It
    /// is ordered only after writes.
    pub fn share_dlpack(self: &Arc<Self>, consumer: Option<&Stream>) -> Result<versioned::Dlpack> {
        export(self, consumer, DlpackFlags::READ_ONLY)
    }

    /// Like [`into_dlpack`](Self::into_dlpack), but the tensor shares this array, as Python's
    /// `__dlpack__` has it.
    ///
    /// # Safety
    ///
    /// Nothing tracks what is done through the tensor. The caller orders that with later uses of the
    /// array.
    pub unsafe fn share_dlpack_mut<M: ManagedTensorBase>(
        self: &Arc<Self>,
        consumer: Option<&Stream>,
    ) -> Result<Managed<M>> {
        export(self, consumer, DlpackFlags::empty())
    }
}

fn export<M: ManagedTensorBase>(
    array: &Arc<ShapedBuffer>,
    consumer: Option<&Stream>,
    mut flags: DlpackFlags,
) -> Result<Managed<M>> {
    let (executor, bytes) = (array.executor(), array.root());
    check_format(executor)?;
    let shape = match array.shape() {
        Shape::Array(shape) if shape.is_static() => shape,
        other => return Err(error!(Unsupported, "DLPack has only static arrays, and not {other}")),
    };
    let is_padded = shape.element().is_4_bit() && !shape.is_packed();
    flags.set(DlpackFlags::IS_SUBBYTE_TYPE_PADDED, is_padded);

    let refused = |cause: &dyn std::error::Error| error!(Unsupported, "{shape}: {cause}");
    let strides = shape.strides();
    let layout = Dynamic::new(shape.dims(), strides.as_ref()).prepare_as::<M>();
    let layout = layout.map_err(|cause| refused(&cause))?;
    if let Some(stream) = consumer {
        let theirs = stream.executor();
        ensure!(theirs == executor, InvalidArgument, "the stream belongs to another executor");
    }
    let loan = Loan { array: array.clone(), consumer: consumer.cloned() };
    let mut tensor = layout.initialize(Box::new(loan));
    // DLPack asks for null when there are no elements.
    let data = if bytes.is_empty() { std::ptr::null_mut() } else { bytes.address().as_ptr() };
    tensor.set_data(data).set_device(device(executor)).set_dtype(data_type(shape.element()));
    tensor.set_flags(flags).map_err(|cause| refused(&cause))?;
    // SAFETY: it describes the array's memory, which the loan keeps. It is returned only once its
    // flags are seen to have stuck, and the work that conflicts with them is out of the way.
    let tensor = unsafe { tensor.finish() };
    ensure!(tensor.flags() == flags, Unsupported, "a legacy tensor cannot hold unpacked {shape}");

    let mut uses = Args::new();
    if flags.contains(DlpackFlags::READ_ONLY) {
        uses.read(bytes)
    } else {
        uses.write_shared(bytes)
    };
    let order = |stream: &Stream| stream.external(uses, |_, _| Ok(()));
    match consumer {
        Some(stream) => order(stream)?,
        None => executor.blocking(order)?,
    }
    Ok(tensor)
}
