//! Device faults, which are sticky, and the end of the process.

use std::sync::OnceLock;
use std::time::Duration;

use se_core::{ErrorKind, Event, TypedKernel};
use se_sim_driver::{Simulator, isolated};

use crate::{VENDORS, assert_no_leak, load, open};

#[test]
fn a_fault_fails_every_stream_of_its_executor_and_wakes_every_waiter() {
    isolated(|sim| {
        for (_, platform) in VENDORS {
            let (executor, other) = (open(platform, 0).unwrap(), open(platform, 1).unwrap());
            let [faulty, idle, waiting] = [(); 3].map(|()| executor.stream().unwrap());
            let (across, unrelated) = (other.stream().unwrap(), other.stream().unwrap());
            let trap: TypedKernel<()> = load(&executor, "trap").unwrap();
            let mut buffer = faulty.zeros::<u8>(8).unwrap();

            let (open_gate, gate) = std::sync::mpsc::channel();
            faulty.callback(move || Ok(gate.recv()?)).unwrap();
            // SAFETY: the kernel touches no memory.
            unsafe { faulty.launch(&trap, 1, ()) }.unwrap();
            faulty.fill(&mut buffer, 1).unwrap();
            faulty.callback(|| std::process::exit(3)).unwrap();
            waiting.wait_for_stream(&faulty).unwrap();
            across.wait_for_stream(&faulty).unwrap();
            open_gate.send(()).unwrap();

            let error = faulty.record().wait_timeout(Duration::from_secs(60)).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Device, "{error}");
            assert_eq!(waiting.synchronize().unwrap_err().kind(), ErrorKind::Device);
            assert_eq!(across.synchronize().unwrap_err().kind(), ErrorKind::Device);
            assert_eq!(idle.status().unwrap_err().kind(), ErrorKind::Device);
            assert_eq!(executor.download(&buffer).unwrap_err().kind(), ErrorKind::Device);
            assert_eq!(unrelated.download(&unrelated.upload(&[5u8]).unwrap()).unwrap(), [5]);
            drop((executor, other, faulty, idle, waiting, across, unrelated, trap, buffer));
            assert_no_leak(sim, "after a fault");
        }
    });
}

#[test]
fn a_fault_is_noticed_by_the_next_enqueue() {
    isolated(|sim| {
        for (vendor, platform) in VENDORS {
            let stream = open(platform, 0).unwrap().stream().unwrap();
            let mut buffer = stream.zeros::<u8>(8).unwrap();
            sim.inject_fault(vendor, 0);
            assert_eq!(stream.fill(&mut buffer, 1).unwrap_err().kind(), ErrorKind::Device);
            assert_eq!(stream.callback(|| Ok(())).unwrap_err().kind(), ErrorKind::Device);
        }
    });
}

/// The child's exit status is the assertion: a crash, a hang or a violation would change it.
#[test]
fn a_process_can_exit_with_work_held_watched_and_being_released() {
    isolated(|_| {
        for (_, platform) in VENDORS {
            let stream = open(platform, 0).unwrap().stream().unwrap();
            for _ in 0..200 {
                drop(stream.zeros::<u8>(1 << 20).unwrap());
                stream.callback(|| Ok(())).unwrap();
            }
            assert!(stream.status().is_ok());
        }
    });
}

/// The runtime polls from its own threads, at moments that a test cannot choose.
#[test]
fn no_poll_reaches_the_driver_once_the_process_is_exiting() {
    static UNFINISHED: OnceLock<(Event, se_core::Buffer<u8>, se_core::Stream)> = OnceLock::new();
    extern "C" fn poll() {
        let sim = Simulator::loaded().unwrap();
        let before = sim.calls_on_this_thread();
        let _ = UNFINISHED.wait().0.is_complete();
        assert_eq!(sim.calls_on_this_thread(), before);
    }
    isolated(|_| {
        // SAFETY: it is a plain function. Being first, it runs after the runtime's own handler.
        unsafe { libc::atexit(poll) };
        let stream = open(VENDORS[0].1, 0).unwrap().stream().unwrap();
        let buffer = stream.zeros(8).unwrap();
        UNFINISHED.set((stream.record(), buffer, stream)).unwrap();
    });
}
