//! The Python module `device_array`, whose `Array` lives on the host platform.

use std::sync::Arc;

use dlpark::python::{ExportRequest, ImportedDlpack};
use dlpark::{DlpackFlags, Managed, ManagedTensorBase};
use pyo3::exceptions::PyBufferError;
use pyo3::prelude::*;
use se_platform::transfer::{ShapedBuffer, dlpack};

/// Runs `work` without the interpreter's lock. It may wait for a thread that is deleting a tensor.
fn detached<T: Send>(
    py: Python<'_>,
    work: impl FnOnce() -> se_platform::Result<T> + Send,
) -> PyResult<T> {
    py.detach(work).map_err(|error| PyBufferError::new_err(error.to_string()))
}

#[pyclass(frozen)]
struct Array(Arc<ShapedBuffer>);

impl Array {
    fn import<M: ManagedTensorBase + 'static>(
        py: Python<'_>,
        tensor: Managed<M>,
    ) -> PyResult<Self> {
        detached(py, || {
            let executor = se_platform::by_name("host")?.executor(0)?;
            // SAFETY: Python's protocol vouches for the tensor, and leaves its ordering to the user.
            Ok(Self(unsafe { ShapedBuffer::from_dlpack(&executor, tensor, None) }?.into()))
        })
    }

    fn export<M: ManagedTensorBase>(&self, py: Python<'_>) -> PyResult<Managed<M>> {
        // SAFETY: as in `import`.
        detached(py, || unsafe { self.0.share_dlpack_mut(None) })
    }
}

#[pymethods]
impl Array {
    /// Shares the memory of any object that has `__dlpack__`.
    #[new]
    fn new(source: &Bound<'_, PyAny>) -> PyResult<Self> {
        match dlpark::python::from_dlpack(source.as_borrowed(), None, None)? {
            ImportedDlpack::Legacy(tensor) => Self::import(source.py(), tensor),
            ImportedDlpack::Versioned(tensor) => Self::import(source.py(), tensor),
        }
    }

    /// A new array of zeros, with a shape such as `f32[2,3]`.
    #[staticmethod]
    fn zeros(py: Python<'_>, shape: &str) -> PyResult<Self> {
        detached(py, || {
            let stream = se_platform::by_name("host")?.executor(0)?.stream()?;
            Ok(Self(ShapedBuffer::zeros(&stream, &shape.parse()?)?.into()))
        })
    }

    /// Enqueues copying the bytes of `source` over this array's, and does not wait.
    fn assign(&self, py: Python<'_>, source: &Self) -> PyResult<()> {
        // SAFETY: as in `import`.
        let destination = unsafe { self.0.root().assume_mut() };
        detached(py, || self.0.executor().stream()?.copy(source.0.root(), destination))
    }

    fn __repr__(&self) -> String {
        self.0.shape().to_string()
    }

    fn __dlpack_device__(&self) -> (u32, i32) {
        dlpack::device(self.0.executor()).into()
    }

    #[pyo3(signature = (*, stream = None, max_version = None, dl_device = None, copy = None))]
    fn __dlpack__<'py>(
        &self,
        py: Python<'py>,
        stream: Option<&Bound<'py, PyAny>>,
        max_version: Option<(u32, u32)>,
        dl_device: Option<(u32, i32)>,
        copy: Option<bool>,
    ) -> PyResult<Py<PyAny>> {
        let request = ExportRequest::parse(stream, max_version, dl_device, copy)?;
        let (device, export) = (dlpack::device(self.0.executor()), || self.export(py));
        request.export_zero_copy(py, device, DlpackFlags::empty(), export, || self.export(py))
    }
}

#[pymodule]
fn device_array(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<Array>()
}
