//! A registered transfer manager. Registrations are global, so these tests have a binary to themselves.

use se_core::{ErrorKind, PlatformId, Result};
use se_transfer::{
    ArrayLiteral, ArrayShape, DeviceFormat, Infeed, Literal, Outfeed, TransferManager,
    register_transfer_manager,
};

/// Puts one byte, `0xaa`, before each array.
struct Tagged;

impl DeviceFormat for Tagged {
    fn byte_size(&self, device: &ArrayShape) -> usize {
        1 + device.device_size()
    }

    fn encode(&self, literal: &ArrayLiteral, device: &ArrayShape, bytes: &mut [u8]) -> Result<()> {
        bytes[0] = 0xaa;
        literal.encode(device, &mut bytes[1..], None)
    }

    fn decode(&self, device: &ArrayShape, bytes: &[u8]) -> Result<ArrayLiteral> {
        ArrayLiteral::decode(device, &bytes[1..], None)
    }
}

const TWICE: PlatformId = PlatformId::new("twice");
register_transfer_manager!(PlatformId::HOST, &Tagged);
register_transfer_manager!(TWICE, &Tagged);
register_transfer_manager!(TWICE, &Tagged);

#[test]
fn transfers_and_feeds_use_the_registered_format() -> Result<()> {
    let executor = se_platform::by_id(PlatformId::HOST)?.executor(0)?;
    let (stream, manager) = (executor.stream()?, TransferManager::of(&executor)?);
    let literal = Literal::from(ArrayLiteral::from_vec(&[2], vec![1u8, 2])?);
    assert_eq!(stream.download(manager.upload(&stream, &literal)?.root())?, [0xaa, 1, 2]);

    let (infeed, outfeed) = (Infeed::of(&executor)?, Outfeed::of(&executor)?);
    infeed.push(&literal)?;
    let buffer = infeed.receive(&stream, &literal.shape())?;
    assert_eq!(stream.download(buffer.root())?, [0xaa, 1, 2]);
    outfeed.send(&stream, &buffer)?;
    assert_eq!(outfeed.receive()?, literal);
    Ok(())
}

#[test]
fn other_platforms_get_the_generic_manager_and_two_registrations_are_an_error() -> Result<()> {
    let shape = "u8[2]".parse()?;
    assert_eq!(TransferManager::for_platform(PlatformId::HOST)?.byte_size(&shape), 3);
    assert_eq!(TransferManager::for_platform(PlatformId::CUDA)?.byte_size(&shape), 2);
    let error = TransferManager::for_platform(TWICE).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::FailedPrecondition);
    Ok(())
}

#[cfg(feature = "dlpack")]
#[test]
fn an_array_in_a_registered_format_is_not_exported() -> Result<()> {
    use se_transfer::dlpack::dlpark::versioned::Dlpack;

    let stream = se_platform::by_id(PlatformId::HOST)?.executor(0)?.stream()?;
    let array = se_transfer::ShapedBuffer::zeros(&stream, &"u8[2]".parse()?)?;
    let error = array.into_dlpack(None).map(drop::<Dlpack>).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unsupported);
    Ok(())
}
