//! DLPack on the host. `cargo xtask consumer numpy` tests it against NumPy.

use std::sync::Arc;
use std::sync::mpsc::channel;
use std::time::Duration;

use fastrand::Rng;
use se_core::{Executor, ExecutorOptions, Result};
use se_transfer::dlpack::dlpark::ffi::{DLDataType, DLDevice, DLTensor};
use se_transfer::dlpack::dlpark::metadata::Dynamic;
use se_transfer::dlpack::dlpark::{DlpackFlags, legacy, versioned};
use se_transfer::{Literal, ShapedBuffer, TransferManager};

use crate::{assert_refused, random_literal, random_shape};

fn open() -> Result<Executor> {
    se_platform::by_name("host")?.private_executor(0, &ExecutorOptions::new())
}

fn zeros(executor: &Executor, shape: &str) -> Result<ShapedBuffer> {
    ShapedBuffer::zeros(&executor.stream()?, &shape.parse()?)
}

/// Imports someone else's tensor of `u8`s, after `edit`.
fn import(
    executor: &Executor,
    memory: &Arc<[u8; 24]>,
    (dims, strides): (&[i64], &[i64]),
    edit: impl FnOnce(&mut DLTensor),
) -> Result<ShapedBuffer> {
    let mut tensor = Dynamic::new(dims, strides).initialize(memory.clone()).unwrap();
    tensor.set_data(memory.as_ptr().cast_mut().cast());
    edit(tensor.set_device(DLDevice::CPU).set_dtype(DLDataType::U8).tensor_mut());
    // SAFETY: the tests only read, and only from tensors that lie within `memory`.
    unsafe { ShapedBuffer::from_dlpack(executor, tensor.finish(), None) }
}

#[test]
fn any_type_and_layout_comes_back_the_same_and_at_the_same_address() -> Result<()> {
    let (executor, mut rng) = (open()?, Rng::with_seed(1));
    let (stream, manager) = (executor.stream()?, TransferManager::of(&executor)?);
    for _ in 0..300 {
        let mut shape = random_shape(&mut rng, 500);
        let literal = Literal::from(random_literal(&mut rng, shape.clone()));
        if shape.element().is_4_bit() && rng.bool() {
            shape = shape.with_packing()?;
        }
        let array = manager.upload_as(&stream, &literal, &shape.clone().into())?;
        let (address, bytes) = (array.root().address(), stream.download(array.root())?);
        let tensor: versioned::Dlpack = array.into_dlpack(None)?;
        // SAFETY: the tensor is ours.
        let back = unsafe { ShapedBuffer::from_dlpack(&executor, tensor, None)? };
        assert!(bytes.is_empty() || back.root().address() == address, "{shape}");
        assert_eq!(stream.download(back.root())?, bytes, "{shape}");
        // Bits are compared, in one layout, since a NaN differs from itself.
        let row_major = |literal: &Literal| {
            let array = manager.upload_as(&stream, literal, &shape.to_row_major().into())?;
            stream.download(array.root())
        };
        assert_eq!(row_major(&manager.download_blocking(&back)?)?, row_major(&literal)?, "{shape}");
    }
    Ok(())
}

#[test]
fn an_export_is_described_as_the_header_says() -> Result<()> {
    let executor = open()?;
    let padded = DlpackFlags::IS_SUBBYTE_TYPE_PADDED;
    for (shape, code_and_bits, strides, flags) in [
        ("bf16[2,3]", (4, 16), &[3, 1][..], DlpackFlags::empty()),
        ("f8e4m3fn[2,3,4]{0,2,1}", (10, 8), &[1, 8, 2], DlpackFlags::empty()),
        ("f8e5m2[0]", (12, 8), &[1], DlpackFlags::empty()),
        ("s4[6]{0:E(4)}", (0, 4), &[1], DlpackFlags::empty()),
        ("u4[6]", (1, 4), &[1], padded),
    ] {
        let tensor: versioned::Dlpack = zeros(&executor, shape)?.into_dlpack(None)?;
        let view = tensor.validate_export().unwrap();
        assert_eq!((view.dtype().code.0, view.dtype().bits), code_and_bits, "{shape}");
        assert_eq!((view.strides(), tensor.flags()), (Some(strides), flags), "{shape}");
        assert_eq!(view.data_ptr().is_null(), view.num_elements() == 0, "{shape}");
    }
    Ok(())
}

#[test]
fn what_dlpack_cannot_describe_is_not_exported() -> Result<()> {
    let executor = open()?;
    let export = |shape, consumer| -> Result<()> {
        let _: legacy::Dlpack = zeros(&executor, shape)?.into_dlpack(consumer)?;
        Ok(())
    };
    assert_refused(export("(f32[2])", None), "not (f32[2])");
    assert_refused(export("f32[<=2]", None), "not f32[<=2]");
    assert_refused(export("s4[2]", None), "legacy tensor cannot hold unpacked s4[2]");
    let foreign = open()?.stream()?;
    assert_refused(export("f32[2]", Some(&foreign)), "another executor");
    foreign.synchronize()
}

#[test]
fn an_export_waits_for_the_work_that_conflicts_and_gives_its_failure() -> Result<()> {
    let executor = open()?;
    let (stream, (release, held)) = (executor.stream()?, channel::<()>());
    let (source, mut copy) = (Arc::new(zeros(&executor, "u8[2]")?), zeros(&executor, "u8[2]")?);
    stream.callback(move || Ok(held.recv()?))?;
    stream.copy(source.root(), copy.array_mut(0)?)?;
    // The held stream only reads this one.
    assert_eq!(source.share_dlpack(None)?.flags(), DlpackFlags::READ_ONLY);

    let exporter = std::thread::spawn(move || copy.into_dlpack(None).map(|_: legacy::Dlpack| ()));
    std::thread::sleep(Duration::from_millis(5));
    assert!(!exporter.is_finished());
    drop(release);
    assert_refused(exporter.join().unwrap(), "callback failed");
    Ok(())
}

#[test]
fn a_read_only_tensor_is_taken_only_as_shared() -> Result<()> {
    let executor = open()?;
    let array = Arc::new(zeros(&executor, "u8[2]")?);
    let [first, second] = [array.share_dlpack(None)?, array.share_dlpack(None)?];
    // SAFETY: the tensors are ours, and nothing writes them.
    let shared = unsafe {
        assert_refused(ShapedBuffer::from_dlpack(&executor, first, None), "read-only");
        ShapedBuffer::from_shared_dlpack(&executor, second, None)?
    };
    assert_eq!(shared.root().address(), array.root().address());
    Ok(())
}

#[test]
fn an_import_is_deleted_once_and_only_after_its_work() -> Result<()> {
    let (executor, memory) = (open()?, Arc::new(std::array::from_fn(|index| index as u8)));
    let array = import(&executor, &memory, (&[1, 3], &[-9, 1]), |it| it.byte_offset = 5)?;
    assert_eq!(array.shape().to_string(), "u8[1,3]");
    let (stream, (release, held)) = (executor.stream()?, channel());
    let mut copy = stream.zeros(3)?;
    stream.callback(move || Ok(held.recv()?))?;
    stream.copy(array.root(), &mut copy)?;
    drop(array);
    executor.trim();
    assert_eq!(Arc::strong_count(&memory), 2);
    release.send(()).unwrap();
    assert_eq!(stream.download(&copy)?, [5, 6, 7]);
    executor.trim();
    assert_eq!(Arc::strong_count(&memory), 1);
    Ok(())
}

#[test]
fn a_tensor_that_is_no_array_of_this_device_is_refused_and_deleted() -> Result<()> {
    let (executor, memory) = (open()?, Arc::new([0; 24]));
    for strides in [[4, 1], [0, 1], [3, -1], [1, 1], [i64::MAX, i64::MIN]] {
        assert_refused(import(&executor, &memory, (&[2, 3], &strides), |_| ()), "not contiguous");
    }
    let refuse = |edit: fn(&mut DLTensor), expected| {
        assert_refused(import(&executor, &memory, (&[2], &[1]), edit), expected);
    };
    refuse(|it| it.device = DLDevice::cuda(0), "device is (2, 0)");
    refuse(|it| it.dtype.lanes = 4, "4 lanes");
    refuse(|it| it.dtype = DLDataType::F8E3M4, "code 7");
    refuse(|it| it.data = std::ptr::null_mut(), "0 bytes past 0x0");
    refuse(|it| it.byte_offset = u64::MAX, "cannot be");
    refuse(|it| it.ndim = -1, "malformed");
    assert_refused(import(&executor, &memory, (&[-2], &[1]), |_| ()), "malformed");
    assert_refused(import(&executor, &memory, (&[1; 65], &[1; 65]), |_| ()), "rank is 65");
    assert_eq!(Arc::strong_count(&memory), 1);
    Ok(())
}
