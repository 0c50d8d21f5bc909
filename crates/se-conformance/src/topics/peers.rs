//! Two devices.

use se_core::{DeviceAddress, InOut};

use crate::rig::{advanced, iota};
use crate::runner::cases;
use crate::support::*;

cases!(
    #[needs(SecondDevice)]
    fn two_devices_interleave_on_one_thread(rig: &Rig) {
        let other = rig.sibling(1)?;
        let (near, far) = (rig.executor.stream()?, other.executor.stream()?);
        let (mut x, mut y) = (near.zeros(8)?, far.zeros(8)?);
        for salt in 0..20 {
            rig.advance(&near, salt, &mut x)?;
            other.advance(&far, salt, &mut y)?;
            drop((near.upload(&[salt])?, far.upload(&[salt])?));
            near.wait_for_stream(&far)?;
        }
        let expected = [(0..20).fold(0, advanced); 8];
        assert_eq!([near.download(&x)?, far.download(&y)?], [expected; 2]);
    }

    #[needs(SecondDevice)]
    fn a_peer_copy_is_ordered_with_the_work_of_both_devices(rig: &Rig) {
        let other = rig.sibling(1)?;
        let (near, far) = (rig.executor.stream()?, other.executor.stream()?);
        let (mut x, mut y) = (far.upload(&iota(3))?, near.zeros::<u32>(3)?);
        assert_invalid(near.copy(&x, &mut y), &["another executor"]);
        let (write, read) = (Hold::on(&far)?, Hold::on(&near)?);
        other.advance(&far, 1, &mut x)?;
        near.copy_from_peer(&other.executor, &x, &mut y)?;
        far.fill(&mut x, 0)?;
        drop(x);
        write.release();
        assert_waits_for(read, || far.synchronize())?;
        assert_eq!(near.download(&y)?, [1, 32, 63]);
    }

    #[needs(SecondDevice)]
    fn poison_passes_through_a_peer_copy(rig: &Rig) {
        let (other, stream) = (rig.sibling(1)?, rig.executor.stream()?);
        let (x, mut y, hold) = (other.poisoned(2)?, stream.zeros::<u32>(2)?, Hold::on(&stream)?);
        stream.copy_from_peer(&other.executor, &x, &mut y)?;
        hold.release();
        assert_injected(rig.executor.download(&y));
    }

    #[needs(SecondDevice, PeerAccess)]
    fn a_kernel_reads_a_peers_memory_once_access_is_enabled(rig: &Rig) {
        let (other, stream) = (rig.sibling(1)?, rig.executor.stream()?);
        assert!(rig.executor.can_access_peer(&other.executor)?);
        (0..2).try_for_each(|_| rig.executor.enable_peer_access(&other.executor))?;
        let blend = rig.kernel::<(u32, u32, DeviceAddress, InOut<u32>)>("blend")?;
        let (x, mut y) = (other.executor.upload(&iota(3))?, stream.zeros(3)?);
        // SAFETY: both have three elements, and `x` is complete and outlives the download.
        unsafe { stream.launch(&blend, 1, (1, 3, x.address(), &mut y))? };
        assert_eq!(stream.download(&y)?, [1, 2, 3]);
    }
);
