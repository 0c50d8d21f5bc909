//! Uploads, downloads, pinned memory and pitched copies.

use std::sync::Arc;

use se_core::Pitched;

use crate::rig::iota;
use crate::runner::cases;
use crate::support::*;

/// A user's own memory, which holds a token while it lives.
pub(super) struct Owned {
    values: Vec<u32>,
    _token: Arc<()>,
}

impl Owned {
    pub fn new(values: Vec<u32>, tokens: &Tokens) -> Self {
        Self { values, _token: tokens.issue() }
    }
}

impl AsRef<[u32]> for Owned {
    fn as_ref(&self) -> &[u32] {
        &self.values
    }
}

impl AsMut<[u32]> for Owned {
    fn as_mut(&mut self) -> &mut [u32] {
        &mut self.values
    }
}

/// Bytes whose period is a prime, so that a piece in the wrong place shows.
fn patterned(len: usize) -> Vec<u8> {
    let mut bytes = Vec::from_iter(0..251).repeat(len.div_ceil(251));
    bytes.truncate(len);
    bytes
}

/// On either side of each size at which a transfer changes its method.
const SIZES: [usize; 6] = [1, 4099, 1 << 20, (1 << 20) + 1, (8 << 20) + 1, (33 << 20) + 7];

cases!(
    fn bytes_survive_upload_copy_and_download_at_odd_offsets(rig: &Rig) {
        let stream = rig.executor.stream()?;
        for len in SIZES {
            let source = patterned(len + 1);
            let (x, mut y) = (stream.upload(&source)?, stream.zeros::<u8>(len + 4)?);
            stream.copy(x.slice(1..)?, y.slice_mut(3..len + 3)?)?;
            let back = stream.download(y.slice(2..)?)?;
            assert!(back[1..=len] == source[1..] && [back[0], back[len + 1]] == [0, 0], "{len}");
        }
    }

    fn changing_the_source_after_an_upload_changes_nothing(rig: &Rig) {
        let stream = rig.executor.stream()?;
        for len in SIZES {
            let (mut source, mut y) = (patterned(len), stream.zeros::<u8>(len)?);
            // A large upload may wait for the stream, so this cannot be a hold.
            stream.callback(|| {
                std::thread::sleep(GLANCE);
                Ok(())
            })?;
            stream.upload_into(&source, &mut y)?;
            source.copy_from_slice(&vec![0xff; len]);
            assert!(stream.download(&y)? == patterned(len), "{len}");
        }
    }

    fn small_uploads_never_wait_for_the_stream(rig: &Rig) {
        let stream = rig.executor.stream()?;
        let (hold, mut y) = (Hold::on(&stream)?, stream.zeros::<u8>(1 << 20)?);
        let mut source = vec![1; y.len()];
        stream.upload_into(&source, &mut y)?;
        let others = (0..100u32).map(|value| stream.upload(&[value]));
        let others = others.collect::<Result<Vec<_>, _>>()?;
        source[0] = 2;
        hold.release();
        assert_eq!(stream.download(y.slice(..2)?)?, [1, 1]);
        for (value, buffer) in (0..).zip(&others) {
            assert_eq!(stream.download(buffer)?, [value]);
        }
    }

    fn a_download_follows_the_streams_own_work(rig: &Rig) {
        let stream = rig.executor.stream()?;
        let (x, hold) = (rig.executor.upload(&[1u8])?, Hold::on(&stream)?);
        assert_eq!(assert_waits_for(hold, || stream.download(&x))?, [1]);
    }

    fn an_owned_source_is_uploaded_and_then_dropped(rig: &Rig) {
        let (stream, tokens) = (rig.executor.stream()?, Tokens::default());
        let hold = Hold::on(&stream)?;
        let y = stream.upload_owned(Owned::new(iota(1000), &tokens))?;
        rig.executor.trim();
        hold.release();
        assert_eq!((stream.download(&y)?, tokens.live()), (iota(1000), 0));
        assert_eq!(stream.download(&stream.upload_owned([1u8, 2, 3])?)?, [1, 2, 3]);
    }

    fn host_memory_is_read_only_after_the_copy_into_it(rig: &Rig) {
        let stream = rig.executor.stream()?;
        let (x, mut out) = (stream.upload(&iota(5))?, rig.executor.host_zeros::<u32>(4)?);
        let hold = Hold::on(&stream)?;
        stream.copy_to_host(x.slice(3..)?, out.slice_mut(1..3)?)?;
        assert_eq!(assert_waits_for(hold, || out.as_slice())?, [0, 3, 4, 0]);
    }

    fn host_memory_is_written_only_after_the_copy_out_of_it(rig: &Rig) {
        let stream = rig.executor.stream()?;
        let (mut x, mut y) = (rig.executor.host_buffer_from(&[1u32, 2])?, stream.zeros(2)?);
        let hold = Hold::on(&stream)?;
        stream.copy_to_device(&x, &mut y)?;
        assert_eq!(x.as_slice()?, [1, 2]);
        assert_waits_for(hold, || x.as_mut_slice().map(|x| x.fill(9)))?;
        assert_eq!(stream.download(&y)?, [1, 2]);
    }

    fn registered_memory_is_copied_in_place_and_dropped_after_its_copies(rig: &Rig) {
        let (stream, tokens) = (rig.executor.stream()?, Tokens::default());
        // Large enough for pages of its own: a driver pins whole pages, and each only once.
        let memory = Owned::new(iota(1 << 16), &tokens);
        let address = memory.values.as_ptr().addr();
        let mut pinned = rig.executor.register_host(memory)?;
        assert_eq!(pinned.address().start, address);
        let mut y = stream.zeros::<u32>(2)?;
        stream.copy_to_device(pinned.slice(1..3)?, &mut y)?;
        stream.copy_to_host(&y, pinned.slice_mut(..2)?)?;
        assert_eq!(pinned.as_slice()?[..4], [1, 2, 2, 3]);

        let hold = Hold::on(&stream)?;
        stream.copy_to_device(pinned.slice(8..10)?, &mut y)?;
        drop(pinned);
        rig.executor.trim();
        assert_eq!(tokens.live(), 1);
        hold.release();
        assert_eq!(stream.download(&y)?, [8, 9]);
        eventually(|| tokens.live() == 0);
    }

    fn a_pitched_copy_moves_its_rectangle_and_nothing_else(rig: &Rig) {
        let stream = rig.executor.stream()?;
        for [rows, width, src_pitch, dst_pitch] in
            [[3, 2, 5, 4], [1, 4, 9, 4], [4, 3, 3, 3], [5, 1, 1, 7], [300, 257, 300, 260]]
        {
            let shape = Pitched { rows, width, src_pitch, dst_pitch };
            let source = iota(1 + (rows - 1) * src_pitch + width);
            let mut expected = vec![0; rows * dst_pitch + 2];
            for row in 0..rows {
                expected[2 + row * dst_pitch..][..width]
                    .copy_from_slice(&source[1 + row * src_pitch..][..width]);
            }
            let (x, pinned) = (stream.upload(&source)?, rig.executor.host_buffer_from(&source)?);
            let (mut y, mut z) = (stream.zeros(expected.len())?, stream.zeros(expected.len())?);
            let mut out = rig.executor.host_zeros(expected.len())?;
            stream.copy_2d(x.slice(1..)?, y.slice_mut(2..)?, shape)?;
            stream.copy_2d_to_device(pinned.slice(1..)?, z.slice_mut(2..)?, shape)?;
            stream.copy_2d_to_host(x.slice(1..)?, out.slice_mut(2..)?, shape)?;
            for result in [&stream.download(&y)?, &stream.download(&z)?, out.as_slice()?] {
                assert!(result == expected, "{shape:?}");
            }
        }
    }

    fn a_rectangle_that_does_not_fit_is_refused(rig: &Rig) {
        let stream = rig.executor.stream()?;
        let (x, mut y) = (stream.zeros::<u32>(12)?, stream.zeros::<u32>(8)?);
        for ([rows, width, src_pitch, dst_pitch], words) in [
            ([2, 4, 3, 4], ["source pitch 3", "width 4"]),
            ([2, 4, 9, 4], ["need 13", "source has 12"]),
            ([3, 3, 3, 3], ["need 9", "destination has 8"]),
            ([usize::MAX, 2, usize::MAX, 2], ["need", "source has 12"]),
        ] {
            let shape = Pitched { rows, width, src_pitch, dst_pitch };
            assert_invalid(stream.copy_2d(&x, &mut y, shape), &words);
        }
        stream.synchronize()?;
    }
);
