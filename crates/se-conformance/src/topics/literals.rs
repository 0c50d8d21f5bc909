//! Literals to shaped buffers and back.

use se_core::{ErrorKind, PlatformId};
use se_transfer::{
    ArrayLiteral, ArrayShape, ElementType, Literal, S4, Shape, ShapedBuffer, TransferManager,
};

use crate::rig::{Rig, iota};
use crate::runner::cases;
use crate::support::*;

pub(super) fn shape(text: &str) -> Shape {
    text.parse().unwrap()
}

/// A literal of `shape` with seeded random bits, and 4-bit elements in their range.
pub(super) fn random(seed: u64, shape: &Shape) -> Literal {
    let rng = &mut fastrand::Rng::with_seed(seed);
    match shape {
        Shape::Token => Literal::Token,
        Shape::Tuple(children) => {
            Literal::tuple(children.iter().map(|child| random(rng.u64(..), child))).unwrap()
        }
        Shape::Array(array) => {
            let mut literal = ArrayLiteral::zeros(array.clone()).unwrap();
            let bytes = literal.as_bytes_mut().unwrap();
            match array.element() {
                ElementType::S4 => bytes.fill_with(|| rng.i8(-8..8) as u8),
                ElementType::U4 => bytes.fill_with(|| rng.u8(..16)),
                _ => rng.fill(bytes),
            }
            literal.into()
        }
    }
}

/// Tuples, empty and nested, with tokens, empty arrays, packing and dynamic sizes.
pub(super) const NESTED: &str =
    "(f32[], (), (pred[5], token[], (c128[2,3], s32[0]), s4[7]{0:E(4)}), bf16[<=4,3], token[])";

fn manager(rig: &Rig) -> TransferManager {
    TransferManager::of(&rig.executor).unwrap()
}

fn round_trip(rig: &Rig, literal: &Literal) -> Outcome {
    let buffer = manager(rig).upload_blocking(&rig.executor, literal)?;
    assert_eq!(&manager(rig).download_blocking(&buffer)?, literal);
    Ok(())
}

cases!(
    fn every_type_round_trips_as_a_scalar_and_from_an_unaligned_source(rig: &Rig) {
        for &element in ElementType::ALL {
            round_trip(rig, &random(1, &ArrayShape::new(element, &[])?.into()))?;
            let array = ArrayShape::new(element, &[37])?;
            let literal = random(2, &array.clone().into());
            let shifted = [&[0], literal.as_array()?.as_bytes()].concat();
            let buffer =
                ShapedBuffer::from_buffer(array.clone(), rig.executor.upload(&shifted[1..])?)?;
            assert_eq!(manager(rig).download_blocking(&buffer)?, literal);
            round_trip(rig, &ArrayLiteral::from_bytes(array, &shifted[1..])?.into())?;
        }
    }

    fn every_type_round_trips_at_each_length_to_2047(rig: &Rig) {
        for &element in ElementType::ALL {
            let pool = random(3, &ArrayShape::new(element, &[4096])?.into());
            let pool = pool.as_array()?.as_bytes();
            let array = |len: usize| -> se_core::Result<Literal> {
                let mut shape = ArrayShape::new(element, &[len])?;
                if element.is_4_bit() && len % 4 < 2 {
                    shape = shape.with_packing()?;
                }
                Ok(ArrayLiteral::from_bytes(shape, &pool[len..][..len * element.size()])?.into())
            };
            // Together in a tuple, since a transfer for each would take a simulated device minutes.
            round_trip(
                rig,
                &Literal::tuple((0..2048).map(array).collect::<Result<Vec<_>, _>>()?)?,
            )?;
            [0, 1, 63, 64, 65, 2047]
                .into_iter()
                .try_for_each(|len| round_trip(rig, &array(len)?))?;
        }
    }

    fn tuples_and_tokens_round_trip_in_every_way(rig: &Rig) {
        let (stream, manager) = (rig.executor.stream()?, manager(rig));
        // The last is large enough to be encoded in the stream's order.
        for text in ["token[]", "()", "((), ())", "f32[0,3]", NESTED, "(u8[1100000], s16[3])"] {
            let [first, second, third] = [1, 2, 3].map(|seed| random(seed, &shape(text)));
            round_trip(rig, &first)?;
            let mut buffer = manager.upload(&stream, &first)?;
            let before = manager.download(&stream, &buffer)?;
            manager.upload_into(&stream, &second, &mut buffer)?;
            let after = manager.download(&stream, &buffer)?;
            manager.upload_into_blocking(&third, &mut buffer)?;
            assert_eq!(manager.download_blocking(&buffer)?, third);
            assert_eq!((before.wait()?, pollster::block_on(after.into_future())?), (first, second));
        }
    }

    fn asynchronous_transfers_do_not_wait_and_ignore_later_changes(rig: &Rig) {
        let (stream, manager) = (rig.executor.stream()?, manager(rig));
        for len in [3, 300_000] {
            let mut array = ArrayLiteral::from_vec(&[len], iota(len))?;
            let hold = Hold::on(&stream)?;
            let buffer = manager.upload(&stream, &array.clone().into())?;
            let pending = manager.download(&stream, &buffer)?;
            array.as_mut_slice::<u32>()?.fill(9);
            drop(buffer);
            assert_pending(pending.event());
            hold.release();
            assert!(pending.wait()?.as_array()?.as_slice::<u32>()? == iota(len));
        }
    }

    fn a_literal_in_another_layout_arrives_in_the_layout_of_the_buffer(rig: &Rig) {
        let (stream, manager) = (rig.executor.stream()?, manager(rig));
        let rows = ArrayLiteral::from_vec(&[2, 3], iota(6))?;
        let columns = manager.upload_as(&stream, &rows.clone().into(), &shape("u32[2,3]{0,1}"))?;
        assert_eq!(stream.download(columns.array::<u32>(0)?)?, [0, 3, 1, 4, 2, 5]);
        let literal = manager.download_blocking(&columns)?;
        assert_eq!(literal, rows.to_layout(&[0, 1], None)?.into());
        assert_eq!(stream.download(manager.upload(&stream, &literal)?.array::<u32>(0)?)?, iota(6));
    }

    fn packed_and_dynamic_arrays_have_their_documented_bytes(rig: &Rig) {
        let (stream, manager) = (rig.executor.stream()?, manager(rig));
        let nibbles = [1, -2, -3, 4].map(|value| S4::new(value).unwrap());
        let nibbles = ArrayLiteral::from_slice(&[4], &nibbles)?.into();
        let packed = manager.upload_as(&stream, &nibbles, &shape("s4[4]{0:E(4)}"))?;
        assert_eq!(stream.download(packed.root())?, [0xe1, 0x4d]);

        let mut dynamic = ArrayLiteral::new("u32[<=3,2]".parse()?, iota(6))?;
        dynamic.set_sizes(&[1, 2])?;
        let mut buffer = manager.upload(&stream, &dynamic.clone().into())?;
        assert_eq!(stream.download(buffer.array::<u32>(0)?)?, [0, 1, 2, 3, 4, 5, 1, 2]);
        assert_eq!(manager.download_blocking(&buffer)?, dynamic.into());
        stream.fill(buffer.array_mut::<u32>(0)?.slice(6..7)?, 4)?;
        assert_invalid(manager.download(&stream, &buffer)?.wait(), &["[4, 2]"]);
        stream.synchronize()?;
    }

    fn a_tuple_is_a_table_of_the_addresses_of_its_children(rig: &Rig) {
        let (stream, manager) = (rig.executor.stream()?, manager(rig));
        let nested = shape("(u8[3], token[], (f32[2], s64[]))");
        let part = |text| ShapedBuffer::zeros(&stream, &shape(text));
        let parts = [part("u8[3]")?, part("token[]")?, part("(f32[2], s64[])")?];
        let mut rewritten = ShapedBuffer::tuple(
            &stream,
            [part("u8[3]")?, part("token[]")?, part("(f32[2], s64[])")?],
        )?;
        manager.upload_into(&stream, &random(1, &nested), &mut rewritten)?;
        assert_eq!(manager.download_blocking(&rewritten)?, random(1, &nested));
        let uploaded = manager.upload(&stream, &random(1, &nested))?;
        for buffer in [
            uploaded,
            ShapedBuffer::zeros(&stream, &nested)?,
            ShapedBuffer::tuple(&stream, parts)?,
            rewritten,
        ] {
            let starts = Vec::from_iter(buffer.arrays().iter().map(|array| array.address().start));
            assert!(starts.iter().all(|start| start % 64 == 0));
            let table = stream.download(buffer.root().cast::<usize>()?)?;
            assert_eq!(table, [starts[0], 0, table[2]]);
            // SAFETY: if the table is right, this is the inner one, and `buffer` outlives the read.
            let inner = unsafe { se_core::DeviceAddress::new(table[2], 16).view::<usize>()? };
            assert_eq!(stream.download(inner)?, starts[1..]);
        }
        assert_eq!([&nested, &Shape::Token].map(|shape| manager.byte_size(shape)), [24, 0]);
    }

    fn the_arrays_of_a_tuple_become_buffers_where_they_lie(rig: &Rig) {
        let literal = random(1, &shape("(u8[3], (s32[0], f32[70]), u16[])"));
        let tuple = manager(rig).upload_blocking(&rig.executor, &literal)?;
        let addresses = Vec::from_iter(tuple.arrays().iter().map(|array| array.address()));
        let buffers = tuple.into_arrays();
        assert_eq!(Vec::from_iter(buffers.iter().map(|buffer| buffer.address())), addresses);
        for (buffer, array) in buffers.iter().zip(literal.arrays()) {
            assert_eq!(rig.executor.download(buffer)?, array.as_bytes());
        }
    }

    fn a_mismatch_is_refused_and_shows_both_sides(rig: &Rig) {
        let (stream, manager) = (rig.executor.stream()?, manager(rig));
        let mut buffer = ShapedBuffer::zeros(&stream, &shape("(f32[2], s8[])"))?;
        let literal = random(1, &shape("(f32[3], s8[])"));
        let both = ["(f32[2], s8[])", "(f32[3], s8[])"];
        assert_invalid(manager.upload_into(&stream, &literal, &mut buffer), &both);
        assert_invalid(manager.upload_into_blocking(&literal, &mut buffer), &both);
        assert_invalid(manager.upload_as(&stream, &literal, buffer.shape()), &both);
        assert_invalid(buffer.array::<u8>(2), &["no array 2"]);
        assert_invalid(buffer.array::<i32>(0), &["f32[2] does not hold s32"]);
        assert_invalid(buffer.array_mut::<f64>(0), &["f32[2] does not hold f64"]);
        assert_eq!(stream.download(buffer.array::<u32>(0)?)?, [0; 2]);
        assert_invalid(
            ShapedBuffer::from_buffer("f32[2]".parse()?, stream.upload(&[1, 2])?),
            &["f32[2] does not hold s32"],
        );
        assert_invalid(
            ShapedBuffer::from_buffer("f32[2]".parse()?, stream.zeros::<u8>(7)?),
            &["8", "7"],
        );
        let elsewhere = rig.sibling(0)?.executor.stream()?;
        assert_invalid(manager.download(&elsewhere, &buffer), &["another executor"]);
        assert_invalid(
            TransferManager::for_platform(PlatformId::new("other"))?.upload(&stream, &literal),
            &["other"],
        );
        assert_invalid(ShapedBuffer::tuple(&elsewhere, [buffer]), &["child 0"]);
        assert_error(
            ShapedBuffer::zeros(&stream, &shape("u8[1000000000000000]")),
            ErrorKind::OutOfMemory,
            &[],
        );
        stream.synchronize()?;
    }

    fn poison_fails_a_download_until_a_literal_replaces_it(rig: &Rig) {
        let manager = manager(rig);
        for len in [4, 300_000] {
            let array = ArrayShape::new(ElementType::U32, &[len])?;
            let mut buffer = ShapedBuffer::from_buffer(array, rig.poisoned(len)?)?;
            assert_injected(manager.download_blocking(&buffer));
            assert_injected(
                manager.download(&rig.executor.stream()?, &buffer).and_then(|it| it.wait()),
            );
            let literal = random(1, buffer.shape());
            manager.upload_into(&rig.executor.stream()?, &literal, &mut buffer)?;
            assert_eq!(manager.download_blocking(&buffer)?, literal);
        }
    }
);
