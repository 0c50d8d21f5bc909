//! Arrays on their way between `.npy` files and the device.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use se_platform::transfer::{ArrayLiteral, ArrayShape, ElementType, npy};
use se_platform::{Buffer, DeviceAddress, ErrorKind, Executor, Stream};

use super::arguments::Argument;

/// An array argument in device memory.
pub struct DeviceArray {
    pub buffer: Buffer<u8>,
    shape: ArrayShape,
    /// The literal whose own memory `buffer` is, if it could be lent.
    lender: Option<ArrayLiteral>,
    reset: Reset,
}

/// How an array gets back its first contents between executions.
enum Reset {
    Never,
    ToZeros,
    ToCopy(Buffer<u8>),
}

impl DeviceArray {
    /// The array that `argument` starts as, unless it is a scalar. With `repeats`, it can be reset.
    pub fn for_argument(
        stream: &Stream,
        argument: &Argument,
        repeats: bool,
    ) -> Result<Option<Self>> {
        let from_file = |path: &Path| {
            let array = Self::place(stream, load(path)?, |bytes| stream.upload(bytes));
            array.with_context(|| path.display().to_string())
        };
        Ok(Some(match argument {
            Argument::Scalar(_) => return Ok(None),
            Argument::In(path) => from_file(path)?,
            Argument::InOut(path, _) => {
                let mut array = from_file(path)?;
                if repeats {
                    let mut copy = stream.zeros(array.buffer.len())?;
                    stream.copy(&array.buffer, &mut copy)?;
                    array.reset = Reset::ToCopy(copy);
                }
                array
            }
            Argument::Out(shape, path) => {
                // A large literal of zeros takes no memory until it is written.
                let zeros = ArrayLiteral::zeros(shape.clone())?;
                let array = Self::place(stream, zeros, |bytes| stream.zeros(bytes.len()));
                Self { reset: Reset::ToZeros, ..array.with_context(|| path.display().to_string())? }
            }
        }))
    }

    /// Lends the literal's memory to a device that can use it where it is and needs no guard zones, and
    /// otherwise calls `copy`.
    fn place(
        stream: &Stream,
        mut literal: ArrayLiteral,
        copy: impl FnOnce(&[u8]) -> se_platform::Result<Buffer<u8>>,
    ) -> Result<Self> {
        let (executor, shape) = (stream.executor(), literal.shape().clone());
        let (device, bytes) = (executor.description(), literal.as_bytes_mut()?);
        let range = DeviceAddress::new(bytes.as_mut_ptr().expose_provenance(), bytes.len());
        let (buffer, lender) = if device.memory_is_host
            && !executor.is_checked()
            && range.start.is_multiple_of(device.alignment)
        {
            // SAFETY: the clone shares the bytes and keeps them alive. The literal is private, and
            // is not read until `into_literal` has waited for the buffer's work.
            (unsafe { executor.import(range, literal.clone())? }, Some(literal))
        } else {
            (copy(bytes)?, None)
        };
        Ok(Self { buffer, shape, lender, reset: Reset::Never })
    }

    /// Undoes what an execution wrote.
    pub fn reset(&mut self, stream: &Stream) -> se_platform::Result<()> {
        match &self.reset {
            Reset::Never => Ok(()),
            Reset::ToZeros => stream.fill(&mut self.buffer, 0),
            Reset::ToCopy(copy) => stream.copy(copy, &mut self.buffer),
        }
    }

    /// The contents after the work of `stream`, the only one that used the array.
    pub fn into_literal(self, stream: &Stream) -> Result<ArrayLiteral> {
        stream.synchronize()?;
        if let Some(literal) = self.lender {
            return Ok(literal);
        }
        let executor = stream.executor();
        if executor.description().memory_is_host {
            executor.trim();
            ensure_free(executor, self.buffer.len() as u64, &format!("a copy of {}", self.shape))?;
        }
        let mut literal = ArrayLiteral::zeros(self.shape)?;
        stream.download_into(&self.buffer, literal.as_bytes_mut()?)?;
        Ok(literal)
    }
}

/// Refuses arrays that cannot fit together. The system would grant them, and kill us later.
pub fn check_room(executor: &Executor, arguments: &[Argument]) -> Result<()> {
    let size = |argument: &Argument| match argument {
        // A file that cannot be read is reported when it is loaded.
        Argument::In(path) | Argument::InOut(path, _) => path.metadata().map_or(0, |it| it.len()),
        Argument::Out(shape, _) => shape.device_size() as u64,
        Argument::Scalar(_) => 0,
    };
    let total = arguments.iter().map(size).fold(0, u64::saturating_add);
    ensure_free(executor, total, "the arrays")?;
    if executor.is_checked() && executor.description().memory_is_host {
        // The check keeps a copy of each input, and each array passes through a copy of its own.
        let inputs = arguments.iter().filter(|it| matches!(it, Argument::In(_))).map(size);
        let copies = arguments.iter().map(size).fold(inputs.sum(), u64::max);
        ensure_free(executor, total + copies, "without --no-check, the arrays and their copies")?;
    }
    Ok(())
}

pub fn ensure_free(executor: &Executor, bytes: u64, what: &str) -> Result<()> {
    let free = executor.memory_info()?.free as u64;
    ensure!(
        bytes <= free,
        "out of memory: {what} would take {bytes} bytes, and {executor} has {free} free"
    );
    Ok(())
}

fn load(path: &Path) -> se_platform::Result<ArrayLiteral> {
    // NumPy saves `bfloat16` and the 8-bit floats as void types, which give only a size. That is all
    // a kernel needs, so any type of the size will do.
    npy::load(path, None).or_else(|error| {
        if error.kind() != ErrorKind::Unsupported || !path.is_file() {
            return Err(error);
        }
        let stand_ins = [ElementType::BF16, ElementType::F8E4M3FN];
        stand_ins.into_iter().find_map(|element| npy::load(path, Some(element)).ok()).ok_or(error)
    })
}
