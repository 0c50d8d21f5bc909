//! Allocation, views and fills.

use std::fmt::Debug;
use std::ops::Bound;

use se_core::{DeviceAddress, Element, Pitched, Stream};

use crate::rig::iota;
use crate::runner::cases;
use crate::support::*;

/// Fills ranges that start and end at every alignment, and checks all that lies around them.
fn check_fills<T: Element + Debug + PartialEq>(stream: &Stream, value: T) -> Outcome {
    let mut expected = vec![T::zeroed(); 2100];
    let mut buffer = stream.upload(&expected)?;
    for range in [0..1, 1..2, 1..8, 2..7, 3..68, 5..2099, 0..2100] {
        expected.fill(T::zeroed());
        expected[range.clone()].fill(value);
        stream.fill(&mut buffer, T::zeroed())?;
        stream.fill(buffer.slice_mut(range.clone())?, value)?;
        assert!(stream.download(&buffer)? == expected, "{value:x?} over {range:?}");
    }
    Ok(())
}

cases!(
    fn new_memory_never_shows_an_old_buffers_bytes(rig: &Rig) {
        let stream = rig.executor.stream()?;
        for len in [1, 63, 4097, 3 << 20] {
            let (dirt, zeros) = (vec![0xa5u8; len], vec![0u8; len]);
            drop((stream.upload(&dirt)?, rig.executor.host_buffer_from(&dirt)?));
            assert!(rig.executor.host_zeros::<u8>(len)?.as_slice()? == zeros);
            assert!(stream.download(&stream.zeros::<u8>(len)?)? == zeros);
            drop(rig.executor.upload(&dirt)?);
            assert!(stream.download(&rig.executor.zeros::<u8>(len)?)? == zeros);
        }
    }

    fn buffers_are_aligned_to_64_bytes_or_better(rig: &Rig) {
        let alignment = rig.executor.description().alignment;
        for len in [0, 1, 65, 1000, 100_001] {
            // SAFETY: it is never read.
            let buffer = unsafe { rig.executor.uninit::<u8>(len)? };
            assert_eq!(buffer.address().start % alignment, 0);
            assert_eq!(rig.executor.host_zeros::<u8>(len)?.address().start % 64, 0);
        }
    }

    fn a_buffer_knows_its_size_and_executor(rig: &Rig) {
        let buffer = rig.executor.zeros::<u16>(5)?;
        assert_eq!((buffer.len(), buffer.size_in_bytes(), buffer.address().bytes), (5, 10, 10));
        assert_eq!((buffer.is_empty(), buffer.executor()), (false, &rig.executor));
    }

    fn length_zero_works_and_does_nothing(rig: &Rig) {
        let stream = rig.executor.stream()?;
        let (mut empty, mut y) = (stream.zeros::<u32>(0)?, rig.executor.upload(&[1u32, 2])?);
        let mut pinned = rig.executor.register_host(Vec::<u32>::new())?;
        stream.fill(&mut empty, 7)?;
        stream.fill(y.slice_mut(2..)?, 7)?;
        stream.copy(&stream.upload::<u32>(&[])?, y.slice_mut(1..1)?)?;
        stream.copy(&stream.upload_owned(Vec::<u32>::new())?, &mut empty)?;
        stream.upload_into(&[], &mut empty)?;
        stream.copy_to_host(&empty, &mut pinned)?;
        stream.copy_to_device(&rig.executor.host_zeros(0)?, &mut empty)?;
        stream.copy_2d(
            &empty,
            &mut y,
            Pitched { rows: 9, width: 0, src_pitch: 4, dst_pitch: 4 },
        )?;
        rig.advance(&stream, 7, &mut empty)?;
        assert!(stream.download(&empty)?.is_empty() && pinned.as_slice()?.is_empty());
        assert_eq!(stream.download(&y)?, [1, 2]);
    }

    fn a_fill_writes_its_whole_pattern_to_exactly_its_range(rig: &Rig) {
        let stream = rig.executor.stream()?;
        check_fills(&stream, 0xa1u8)?;
        check_fills(&stream, 0xa1b2u16)?;
        check_fills(&stream, 0xa1b2_c3d4u32)?;
        check_fills(&stream, 0xa1b2_a1b2u32)?;
    }

    fn a_fill_takes_a_value_of_any_width(rig: &Rig) {
        let stream = rig.executor.stream()?;
        check_fills(&stream, std::f64::consts::PI)?;
        check_fills(&stream, u64::MAX)?;
        check_fills(&stream, [1u8, 2, 3])?;
        check_fills(&stream, [1u16, 2, 3, 4, 5])?;
        let huge: [u32; 1100] = std::array::from_fn(|index| index as u32);
        let mut buffer = stream.zeros(3)?;
        stream.fill(&mut buffer, huge)?;
        assert!(stream.download(&buffer)? == [huge; 3]);
    }

    fn a_fill_of_bytes_works_at_an_address_that_its_width_does_not_divide(rig: &Rig) {
        let stream = rig.executor.stream()?;
        let mut bytes = stream.zeros::<u8>(10)?;
        stream.fill(bytes.slice_mut(1..9)?.cast()?, [1u8, 2, 3, 4])?;
        assert_eq!(stream.download(&bytes)?, [0, 1, 2, 3, 4, 1, 2, 3, 4, 0]);
    }

    fn a_misaligned_or_ragged_cast_is_refused(rig: &Rig) {
        let mut bytes = rig.executor.zeros::<u8>(14)?;
        assert_invalid(bytes.slice_mut(2..10)?.cast::<u32>(), &["aligned to 4", "2 past"]);
        assert_invalid(bytes.slice(..7)?.cast::<u16>(), &["7 bytes", "u16"]);
        // SAFETY: the call is refused.
        let imported = unsafe { rig.executor.import::<u32>(bytes.address().slice(1..5)?, ()) };
        assert_invalid(imported, &["aligned to 4"]);
        assert_invalid(bytes.cast::<u32>(), &["14 bytes"]);
    }

    fn a_buffer_of_bytes_can_be_used_as_another_type(rig: &Rig) {
        let stream = rig.executor.stream()?;
        let mut bytes = stream.upload(&[1u32, 2, 3])?.into_bytes();
        rig.advance(&stream, 0, bytes.slice_mut(4..)?.cast()?)?;
        assert_eq!(stream.download(&bytes.cast::<u32>()?)?, [1, 62, 93]);
    }

    fn ranges_are_checked_with_overflow_included(rig: &Rig) {
        const MAX: usize = usize::MAX;
        let mut buffer = rig.executor.zeros::<u32>(8)?;
        assert_invalid(buffer.slice(4..9), &["4..9", "8"]);
        assert_invalid(buffer.slice((Bound::Included(5), Bound::Excluded(4))), &["5..4"]);
        assert_invalid(buffer.slice((Bound::Excluded(MAX), Bound::Unbounded)), &[]);
        assert_invalid(buffer.slice_mut(..=MAX), &[]);
        assert_invalid(buffer.slice_mut(..MAX / 4 + 2), &[]);
        assert_invalid(buffer.slice(2..6)?.slice(..5), &["0..5", "4"]);
        assert_invalid(buffer.view_mut().split_at(9), &["9", "8"]);
        assert_invalid(buffer.split_off(9), &["9", "8"]);
        assert_invalid(DeviceAddress::new(64, 8).slice(..9), &["9", "8"]);
        assert_eq!(buffer.len(), 8);
    }

    fn views_to_read_may_overlap_and_views_to_write_may_not(rig: &Rig) {
        let stream = rig.executor.stream()?;
        let (x, mut y) = (stream.upload(&iota(4))?, stream.zeros::<u32>(6)?);
        assert_invalid(y.view_mut().disjoint(&[3..6, 0..4]), &["0..4", "3..6", "overlap"]);
        let mut parts = y.view_mut().disjoint(&[3..6, 0..3, 1..1])?;
        stream.copy(x.slice(..3)?, &mut parts[0])?;
        stream.copy(x.slice(1..)?, &mut parts[1])?;
        assert_eq!(stream.download(&y)?, [1, 2, 3, 0, 1, 2]);
        let (front, back) = y.view_mut().split_at(3)?;
        stream.copy(&back, front)?;
        assert_eq!(stream.download(&y)?, [0, 1, 2, 0, 1, 2]);
    }
);
