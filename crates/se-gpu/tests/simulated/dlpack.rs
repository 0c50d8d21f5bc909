//! DLPack's devices, and its ordering through streams.

use std::sync::mpsc::channel;

use se_core::Result;
use se_sim_driver::isolated;
use se_transfer::ShapedBuffer;
use se_transfer::dlpack::dlpark::versioned::Dlpack;

use crate::{VENDORS, assert_no_leak, open};

const LEN: usize = 1 << 12;

fn exchange(platform: se_core::Platform, device_type: u32) -> Result<()> {
    let (executor, other) = (open(platform, 1)?, open(platform, 0)?);
    let [writer, theirs, reader] = [executor.stream()?, executor.stream()?, executor.stream()?];
    let shape = format!("u32[{LEN}]").parse()?;
    for value in 1..40u32 {
        let mut array = ShapedBuffer::zeros(&writer, &shape)?;
        writer.fill(array.array_mut(0)?, value)?;
        let tensor: Dlpack = array.into_dlpack(Some(&theirs))?;
        assert_eq!(<(u32, i32)>::from(tensor.validate().unwrap().device()), (device_type, 1));
        // SAFETY: the tensor is ours.
        let back = unsafe { ShapedBuffer::from_dlpack(&executor, tensor, Some(&theirs))? };
        assert_eq!(reader.download(back.array::<u32>(0)?)?, [value; LEN]);
    }

    // The consumer deletes its tensor while its untracked read is still held.
    let array = ShapedBuffer::from_buffer("u32[1]".parse()?, writer.upload(&[7u32])?)?;
    let (address, mut copy) = (array.root().address(), theirs.zeros::<u32>(1)?);
    let (tensor, (release, held)) = (array.into_dlpack(Some(&theirs))?, channel());
    theirs.callback(move || Ok(held.recv()?))?;
    // SAFETY: the export has ordered this stream, and keeps the memory for its work.
    theirs.copy(unsafe { address.view()? }, &mut copy)?;
    drop::<Dlpack>(tensor);
    assert_ne!(writer.upload(&[8u32])?.address(), address);
    release.send(()).unwrap();
    assert_eq!(theirs.download(&copy)?, [7]);

    let tensor: Dlpack = ShapedBuffer::zeros(&writer, &shape)?.into_dlpack(None)?;
    // SAFETY: the tensor is ours.
    let error = unsafe { ShapedBuffer::from_dlpack(&other, tensor, None) }.unwrap_err();
    assert!(error.to_string().contains(&format!("device is ({device_type}, 1)")), "{error}");
    Ok(())
}

#[test]
fn a_tensor_is_ordered_through_its_stream_and_belongs_to_its_device() {
    isolated(|sim| {
        for ((_, platform), device_type) in VENDORS.into_iter().zip([2, 10]) {
            exchange(platform, device_type).unwrap();
            assert_no_leak(sim, "after exchanging tensors");
        }
    });
}
