//! Feeds at sizes that the default run cannot afford.

use std::time::Duration;

use se_transfer::{ArrayLiteral, Infeed, Literal, Outfeed};

use crate::runner::cases;
use crate::support::*;

/// These tests have no watchdog, so each wait has this limit instead.
const LIMIT: Duration = Duration::from_secs(300);

cases!(
    fn thirty_two_gib_pass_a_slow_consumer_in_bounded_memory(rig: &Rig) {
        const PIECE: usize = 256 << 20;
        const PIECES: u32 = 128;
        const WORDS: usize = PIECE / 4;
        let (infeed, stream) =
            (Infeed::of(&rig.executor)?.with_timeout(LIMIT), rig.executor.stream()?);
        let mut piece = ArrayLiteral::from_vec(&[WORDS], vec![1u32; WORDS])?;
        let (shape, mut last_words) =
            (piece.shape().clone().into(), stream.zeros::<u32>(PIECES as usize)?);
        let room = infeed.capacity().bytes / PIECE;
        std::thread::scope(|scope| -> Outcome {
            let producer = scope.spawn(|| {
                (0..PIECES).try_for_each(|index| {
                    piece.as_mut_slice()?[WORDS - 1] = index;
                    infeed.push(&piece.clone().into())
                })
            });
            // The feed fills at least once, however slow the producer is.
            while infeed.len() < room && !producer.is_finished() {
                std::thread::sleep(GLANCE);
            }
            for index in 0..PIECES as usize {
                let batch = infeed.receive(&stream, &shape)?;
                stream.callback(|| {
                    std::thread::sleep(Duration::from_millis(60));
                    Ok(())
                })?;
                stream.copy(
                    batch.array::<u32>(0)?.slice(WORDS - 1..)?,
                    last_words.slice_mut(index..=index)?,
                )?;
            }
            Ok(producer.join().unwrap()?)
        })?;
        assert_eq!(stream.download(&last_words)?, Vec::from_iter(0..PIECES));
        // Each miss is an allocation from the device, and all but one are pieces.
        let pieces = rig.executor.pool_stats().misses as usize - 1;
        assert!((room..=room + 2).contains(&pieces), "{pieces} pieces were allocated");
    }

    fn a_leaf_over_two_gib_passes_both_feeds(rig: &Rig) {
        const WORDS: usize = (1 << 28) + 1001;
        let stream = rig.executor.stream()?;
        let (infeed, outfeed) = (Infeed::of(&rig.executor)?, Outfeed::of(&rig.executor)?);
        let leaf = Literal::from(ArrayLiteral::from_vec(&[WORDS], (0..WORDS as u64).collect())?);
        let tuple = Literal::tuple([leaf.clone(), ArrayLiteral::scalar(7u8).into()])?;
        for literal in [leaf, tuple] {
            infeed.with_timeout(LIMIT).push(&literal)?;
            outfeed.send(&stream, &infeed.receive(&stream, &literal.shape())?)?;
            assert_eq!(outfeed.with_timeout(LIMIT).receive()?, literal);
            stream.synchronize()?;
        }
    }
);
