//! Work that is past what one driver call takes.

use se_core::Pitched;
use se_sim_driver::isolated;

use crate::{VENDORS, open};

#[test]
fn a_pitch_of_over_two_gib_is_copied_both_ways() {
    const PITCH: usize = 1 << 31;
    isolated(|_| {
        for (_, platform) in VENDORS {
            let executor = open(platform, 0).unwrap();
            let stream = executor.stream().unwrap();
            // Only the pages of the two rows are ever touched.
            let mut wide = executor.register_host(vec![0u8; PITCH + 2]).unwrap();
            let (from, mut back) =
                (stream.upload(&[1, 2, 3, 4]).unwrap(), stream.zeros(4).unwrap());
            let shape = |src_pitch, dst_pitch| Pitched { rows: 2, width: 2, src_pitch, dst_pitch };
            stream.copy_2d_to_host(&from, &mut wide, shape(2, PITCH)).unwrap();
            stream.copy_2d_to_device(&wide, &mut back, shape(PITCH, 2)).unwrap();
            assert_eq!(wide.as_slice().unwrap()[PITCH - 1..], [0, 3, 4]);
            assert_eq!(stream.download(&back).unwrap(), [1, 2, 3, 4]);
        }
    });
}

#[test]
fn the_per_thread_default_stream_is_not_adopted() {
    isolated(|_| {
        for (_, platform) in VENDORS {
            let executor = open(platform, 0).unwrap();
            // SAFETY: it is both vendors' name for a stream that always exists.
            let adopted = unsafe { executor.adopt_stream(std::ptr::without_provenance_mut(2)) };
            se_conformance::support::assert_invalid(adopted, &["per-thread"]);
        }
    });
}
