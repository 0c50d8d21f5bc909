//! The driver events behind a trace.

use se_core::{Platform, Profile, Result, Trace};
use se_sim_driver::{Failure, isolated};

use crate::{VENDORS, assert_no_leak, open};

/// Three fills, each on a stream that is gone before the trace asks when it ran.
fn trace_fills(platform: Platform) -> Result<Profile> {
    let (executor, trace) = (open(platform, 0)?, Trace::new(std::io::sink()));
    let mut buffer = executor.zeros::<u8>(4)?;
    trace.attach(&executor);
    for value in 1..=3 {
        executor.stream()?.fill(&mut buffer, value)?;
    }
    trace.detach(&executor);
    assert_eq!(executor.download(&buffer)?, [3; 4]);
    trace.finish()
}

#[test]
fn a_time_that_the_driver_does_not_give_is_counted_and_nothing_leaks() {
    isolated(|sim| {
        for ((_, platform), prefix) in VENDORS.into_iter().zip(["cu", "hip"]) {
            assert_eq!(trace_fills(platform).unwrap().dropped, 0);
            assert_no_leak(sim, "by a trace");
            let elapsed = format!("{prefix}EventElapsedTime");
            let name = sim.calls_by_name().into_keys().find(|name| name.starts_with(&elapsed));
            sim.fail(Failure::of(&name.unwrap()).nth(2));
            assert_eq!(trace_fills(platform).unwrap().dropped, 1);
            assert!(sim.stop_failing().is_some());
            assert_no_leak(sim, "by a trace that lost a time");
        }
    });
}

#[test]
fn a_trace_that_ends_before_its_work_leaks_nothing() {
    isolated(|sim| {
        for (_, platform) in VENDORS {
            let (stream, trace) =
                (open(platform, 0).unwrap().stream().unwrap(), Trace::new(std::io::sink()));
            let hold = stream.delayed_timer(std::time::Duration::from_secs(30)).unwrap();
            trace.attach(stream.executor());
            stream.zeros::<u8>(4).unwrap();
            assert_eq!(trace.finish().unwrap().unfinished, 1);
            hold.stop().unwrap();
            drop(stream);
            assert_no_leak(sim, "by unfinished work");
        }
    });
}
