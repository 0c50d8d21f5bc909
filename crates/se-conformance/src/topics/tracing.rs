//! Traces. Only bounds that hold at any speed are asserted.

use std::io::{self, Write};
use std::sync::mpsc::{Receiver, channel};
use std::time::Instant;

use se_core::{Binding, ErrorKind, Profile, Trace};
use serde_json::{Value, json};

use crate::rig::{Rig, advanced};
use crate::runner::cases;
use crate::support::*;

/// Allows for matching a device's clock to the host's, in microseconds.
const SKEW: f64 = 1000.0;

struct Traced {
    events: Vec<Value>,
    profile: Profile,
}

fn traced(rig: &Rig, work: impl FnOnce(&Trace) -> Outcome) -> Outcome<Traced> {
    let file = tempfile::NamedTempFile::new()?;
    let trace = Trace::to_file(&file)?;
    trace.attach(&rig.executor);
    work(&trace)?;
    let profile = trace.finish()?;
    let mut whole: Value = serde_json::from_slice(&std::fs::read(&file)?)?;
    Ok(Traced { events: serde_json::from_value(whole["traceEvents"].take())?, profile })
}

impl Traced {
    fn all(&self, key: &str, value: &str) -> Vec<&Value> {
        self.events.iter().filter(|event| event[key] == value).collect()
    }

    #[track_caller]
    fn only(&self, key: &str, value: &str) -> &Value {
        let found = self.all(key, value);
        assert_eq!(found.len(), 1, "{found:?}");
        found[0]
    }

    fn track_of(&self, event: &Value) -> &Value {
        let mut names = self.all("name", "thread_name").into_iter();
        &names.find(|name| name["tid"] == event["tid"]).expect("a name")["args"]["name"]
    }

    fn launches(&self) -> Vec<(&str, u64)> {
        let mut all: Vec<_> =
            self.profile.kernels.iter().map(|it| (&*it.name, it.launches)).collect();
        all.sort_unstable();
        all
    }
}

fn span(event: &Value) -> [f64; 2] {
    let start = event["ts"].as_f64().expect("a time");
    [start, start + event["dur"].as_f64().unwrap_or(0.0)]
}

/// Takes nothing until its sender is dropped.
struct Stuck(Receiver<()>);

impl Write for Stuck {
    fn write(&mut self, _: &[u8]) -> io::Result<usize> {
        let _ = self.0.recv();
        Err(io::Error::other("the disk is full"))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

cases!(
    #[needs(DeviceTimes)]
    fn kernels_and_copies_are_on_their_streams_named_tracks(rig: &Rig) {
        let ([compute, copies], name) = (rig.streams()?, "\"odd\\\n名");
        let (mut x, mut y) = (rig.executor.zeros::<u32>(64)?, rig.executor.zeros(64)?);
        let start = Instant::now();
        let trace = traced(rig, |_| {
            compute.set_name(name);
            rig.advance(&compute, 1, &mut x)?;
            copies.copy(&x, &mut y)?;
            copies.fill(y.slice_mut(..3)?, 7)?;
            copies.set_name("copies");
            Ok(copies.synchronize()?)
        })?;
        let [kernel, copy, fill] = ["kernel", "copy", "fill"].map(|it| trace.only("cat", it));
        assert_eq!((&kernel["name"], trace.track_of(kernel)), (&json!("advance"), &json!(name)));
        assert_eq!(kernel["args"]["grid"], json!([2, 1, 1]));
        assert_eq!([trace.track_of(copy), trace.track_of(fill)], ["copies"; 2]);
        assert_eq!([&copy["args"]["bytes"], &fill["args"]["bytes"]], [256, 12]);
        let nanos = (1000.0 * copy["dur"].as_f64().unwrap()).round().max(1.0);
        assert!((copy["args"]["GB/s"].as_f64().unwrap() - 256.0 / nanos).abs() < 1e-5, "{copy}");
        assert!(span(fill)[1] <= start.elapsed().as_secs_f64() * 1e6 + SKEW, "{fill}");
        assert_eq!(trace.launches(), [("advance", 1)]);
        assert_eq!((trace.profile.unfinished, trace.profile.dropped), (0, 0));
    }

    #[needs(DeviceTimes)]
    fn a_slice_shows_when_its_work_ran_and_an_arrow_what_it_waited_for(rig: &Rig) {
        let [first, second, third] = rig.streams()?;
        let (mut x, mut y) = (rig.executor.zeros(4)?, rig.executor.zeros(4)?);
        let trace = traced(rig, |_| {
            let hold = Hold::on(&first)?;
            rig.advance(&first, 1, &mut x)?;
            rig.blend(&second, 1, &x, &mut y)?;
            third.wait_for_stream(&second)?;
            third.zeros::<u8>(1)?;
            std::thread::sleep(4 * GLANCE);
            hold.release();
            Ok(third.synchronize()?)
        })?;
        let chain = ["callback", "advance", "blend", "fill"].map(|name| trace.only("name", name));
        for pair in chain.windows(2) {
            assert!(span(pair[0])[1] <= span(pair[1])[0] + SKEW, "{pair:?}");
        }
        let is_in = |end: &Value, slice: &Value| {
            let ([at, _], [start, stop]) = (span(end), span(slice));
            end["tid"] == slice["tid"] && start <= at && at <= stop + 0.001
        };
        let (tails, heads) = (trace.all("ph", "s"), trace.all("ph", "f"));
        assert_eq!((tails.len(), heads.len()), (2, 2));
        for pair in chain[1..].windows(2) {
            let tail = tails.iter().find(|tail| is_in(tail, pair[0])).expect("an arrow");
            assert!(heads.iter().any(|head| head["id"] == tail["id"] && is_in(head, pair[1])));
        }
    }

    #[needs(DeviceTimes)]
    fn uploads_and_downloads_are_shown_with_their_sizes(rig: &Rig) {
        let stream = rig.executor.stream()?;
        let trace = traced(rig, |_| {
            Ok(stream.download(stream.upload(&[1u8; 100])?.slice(..30)?).map(drop)?)
        })?;
        assert_eq!(trace.only("name", "copy to device")["args"]["bytes"], 100);
        assert_eq!(trace.only("name", "copy to host")["args"]["bytes"], 30);
    }

    fn the_memory_counter_follows_the_pool(rig: &Rig) {
        let trace = traced(rig, |_| {
            drop(rig.executor.zeros::<u8>(1 << 16)?);
            rig.executor.trim();
            Ok(())
        })?;
        let counters = trace.all("ph", "C").into_iter().map(|event| &event["args"]);
        let values: Vec<_> = counters.map(|args| json!([args["in use"], args["cached"]])).collect();
        assert_eq!(json!(values), json!([[0, 0], [1 << 16, 0], [0, 1 << 16], [0, 0]]));
    }

    #[needs(DeviceTimes)]
    fn a_command_buffer_shows_each_launch_checked_or_not(rig: &Rig) {
        let (stream, recorder) = (rig.executor.stream()?, rig.executor.recorder());
        let (x, mut y) = (recorder.zeros(1)?, recorder.slot("y", 1)?);
        rig.advance(&recorder, 1, &mut y)?;
        rig.blend(&recorder, 2, &x, &mut y)?;
        let (commands, mut y) = (recorder.finish()?, stream.zeros::<u32>(1)?);
        let trace = traced(rig, |_| {
            stream.set_name("main");
            for is_checked in [false, true] {
                rig.executor.set_checked(is_checked);
                stream.submit(&commands, [Binding::write("y", &mut y)])?;
            }
            rig.advance(&stream, 3, &mut y)?;
            Ok(stream.synchronize()?)
        })?;
        assert_eq!(trace.launches(), [("advance", 3), ("blend", 2)]);
        assert_eq!(trace.all("name", "command buffer").len(), 2);
        assert!(trace.all("ph", "X").iter().all(|slice| trace.track_of(slice) == "main"));
        assert_eq!(stream.download(&y)?, [[1, 2, 1, 2, 3].into_iter().fold(0, advanced)]);
    }

    #[needs(DeviceTimes)]
    fn only_work_that_was_attached_and_has_succeeded_is_shown(rig: &Rig) {
        let [stream, failing, held] = rig.streams()?;
        let (mut buffers, mut hold) = (Vec::new(), None);
        for _ in 0..3 {
            buffers.push(rig.executor.zeros::<u32>(1)?);
        }
        let trace = traced(rig, |trace| {
            let doomed = Hold::on(&failing)?;
            hold = Some(Hold::on(&held)?);
            for (stream, y) in [&stream, &failing, &held].into_iter().zip(&mut buffers) {
                rig.advance(stream, 1, y)?;
            }
            doomed.fail();
            assert_injected(failing.synchronize());
            trace.detach(&rig.executor);
            rig.advance(&stream, 1, &mut buffers[0])?;
            Ok(stream.synchronize()?)
        })?;
        assert_eq!((trace.launches(), trace.profile.unfinished), (vec![("advance", 1)], 2));
        drop(hold);
        assert_eq!(held.download(&buffers[2])?, [1]);
    }

    #[needs(DeviceTimes)]
    fn a_long_trace_loses_nothing_and_two_traces_can_overlap(rig: &Rig) {
        const LAUNCHES: u64 = 5000;
        let (stream, outer) = (rig.executor.stream()?, Trace::new(io::sink()));
        let mut y = stream.zeros(1)?;
        outer.attach(&rig.executor);
        let mut run = || {
            (0..LAUNCHES).try_for_each(|_| rig.advance(&stream, 1, &mut y))?;
            Ok(stream.synchronize()?)
        };
        let inner = traced(rig, |_| run())?;
        run()?;
        assert_eq!(inner.launches(), [("advance", LAUNCHES)]);
        assert_eq!(outer.finish()?.kernels[0].launches, 2 * LAUNCHES);
        for pair in inner.all("cat", "kernel").windows(2) {
            assert!(span(pair[0])[1] <= span(pair[1])[0] + 0.001, "{pair:?}");
        }
    }

    fn a_failing_writer_harms_no_work_and_is_reported(rig: &Rig) {
        let (release, stuck) = channel();
        let (trace, stream) = (Trace::new(Stuck(stuck)), rig.executor.stream()?);
        trace.attach(&rig.executor);
        let mut y = stream.upload(&[1])?;
        rig.advance(&stream, 2, &mut y)?;
        assert_eq!(stream.download(&y)?, [33]);
        drop(release);
        assert_error(trace.finish(), ErrorKind::Io, &["the disk is full"]);
    }
);
