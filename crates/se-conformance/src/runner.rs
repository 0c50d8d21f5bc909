//! Turning topics and harnesses into a test program.

use std::process::ExitCode;
use std::sync::Arc;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use libtest_mimic::{Arguments, Failed, Trial};
use parking_lot::RwLock;

use crate::rig::{Rig, Subject};
use crate::support::{Outcome, PATIENCE, setting};
use crate::topics::{Pace, TOPICS};
use crate::{Ability, Harness};

pub(crate) struct Case {
    pub name: &'static str,
    pub needs: &'static [Ability],
    pub test: fn(&Rig) -> Outcome,
}

/// Defines a topic's `CASES`. Bodies may use `?`.
macro_rules! cases {
    ($($(#[needs($($ability:ident),+)])? fn $name:ident($rig:ident: &Rig) $body:block)*) => {
        $(fn $name($rig: &$crate::rig::Rig) -> $crate::support::Outcome {
            $body
            Ok(())
        })*

        pub(crate) const CASES: &[$crate::runner::Case] = &[$($crate::runner::Case {
            name: stringify!($name),
            needs: &[$($($crate::Ability::$ability),+)?],
            test: $name,
        }),*];
    };
}
pub(crate) use cases;

/// Runs the suite on each harness, as the command line selects. Tests are named
/// `label::topic::behaviour`.
pub fn run<H: Harness>(harnesses: impl IntoIterator<Item = H>) -> ExitCode {
    let mut trials = Vec::new();
    for harness in harnesses {
        let label = harness.label();
        let subject = Arc::new(Subject::new(Box::new(harness)));
        for &(topic, pace, cases) in
            TOPICS.iter().filter(|(topic, ..)| subject.harness.covers(topic))
        {
            for case in cases {
                let of_topic = topic.starts_with("libraries::").then_some(&Ability::Libraries);
                let skip = case.needs.iter().chain(of_topic).any(|&it| subject.harness.lacks(it));
                let subject = subject.clone();
                let name = format!("{label}::{topic}::{}", case.name);
                let trial = Trial::test(name, move || run_case(subject, case, pace));
                trials.push(trial.with_ignored_flag(skip || pace == Pace::OnRequest));
            }
        }
    }
    libtest_mimic::run(&Arguments::from_args(), trials).exit_code()
}

/// Runs a case on a thread of its own, which is abandoned if it hangs.
fn run_case(subject: Arc<Subject>, case: &'static Case, pace: Pace) -> Result<(), Failed> {
    static DEVICE: RwLock<()> = RwLock::new(());
    let alone = matches!(pace, Pace::Alone | Pace::OnRequest);
    let _alone = alone.then(|| DEVICE.write());
    let _together = (!alone).then(|| DEVICE.read());

    let limit = setting("SE_HANG_SECONDS", 2 * PATIENCE.as_secs() as usize)?;
    let limit = Duration::from_secs(limit as u64);
    let (report, outcome) = channel();
    std::thread::Builder::new().name(case.name.into()).spawn(move || {
        let _ = report.send(Rig::new(subject).and_then(|rig| (case.test)(&rig)));
    })?;
    let outcome = match pace {
        Pace::Unbounded | Pace::OnRequest => outcome.recv().map_err(RecvTimeoutError::from),
        Pace::Together | Pace::Alone => outcome.recv_timeout(limit),
    };
    match outcome {
        Ok(outcome) => outcome.map_err(|error| format!("{error:?}").into()),
        Err(RecvTimeoutError::Timeout) => Err("it hangs".into()),
        Err(RecvTimeoutError::Disconnected) => Err("it panicked: see the message above".into()),
    }
}
