//! What every call passes through: counting, injected failures and the record of violations.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::fmt;
use std::io::Write;
use std::str::FromStr;
use std::sync::LazyLock;

use parking_lot::{Mutex, MutexGuard};
use serde::{Deserialize, Serialize};

use crate::error::{Code, Result};
use crate::settings::{settings, variable};

/// The exit status of a process that ends with a [`Violation`] that no test took.
pub const VIOLATION_EXIT_STATUS: i32 = 86;

/// The kind of a [`Violation`].
///
/// ```
/// # let sim = se_sim_driver::Simulator::open(se_sim_driver::built_library()?)?;
/// assert!(sim.take_violations().iter().all(|found| found.rule != se_sim_driver::Rule::Race));
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Rule {
    /// No context or the wrong one is current, or objects of two devices are mixed.
    WrongContext,
    /// A handle was never made, or is already destroyed.
    BadHandle,
    /// An address is freed, unknown, misaligned or on the wrong side of a copy.
    BadAddress,
    /// A copy or fill runs past its allocation, or an image past readable memory.
    OutOfBounds,
    /// Memory or a module is released while queued work uses it.
    InUse,
    /// Copies or fills conflict, and nothing orders them.
    Race,
    /// The null stream is used, or a stream that synchronises with it is made.
    NullStream,
    /// A call that may wait for the whole device was made while the device was held.
    Stall,
    /// Something that a vendor's library accepts but mishandles.
    Trap,
}

/// A broken rule, whether or not a real driver would have reported it.
///
/// ```
/// # let sim = se_sim_driver::Simulator::open(se_sim_driver::built_library()?)?;
/// for violation in sim.take_violations() {
///     println!("{} broke a rule: {}", violation.call, violation.message);
/// }
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Violation {
    /// The kind of mistake.
    pub rule: Rule,
    /// The call that made it, without any `_v2`.
    pub call: String,
    /// What was wrong.
    pub message: String,
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} in {}: {}", self.rule, self.call, self.message)
    }
}

/// Which call to fail, and how.
///
/// A failed call does nothing, except that one which releases an object still releases it. No
/// caller could recover from that, and so a leak after any failure is the caller's.
///
/// ```
/// # use se_sim_driver::Failure;
/// # let sim = se_sim_driver::Simulator::open(se_sim_driver::built_library()?)?;
/// sim.fail(Failure::any().nth(7).on_this_thread());
/// sim.fail(Failure::of("cuMemAlloc").with_code(2).repeatedly());
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Clone, Debug, Serialize, Deserialize)]
#[must_use]
pub struct Failure {
    pub(crate) name: Option<String>,
    nth: u64,
    code: Option<i32>,
    thread: Option<i32>,
    repeats: bool,
}

impl Failure {
    /// Fails the next call, whatever its name.
    pub fn any() -> Self {
        Self { name: None, nth: 1, code: None, thread: None, repeats: false }
    }

    /// Fails the next call of this name.
    pub fn of(name: &str) -> Self {
        Self { name: Some(plain_name(name).to_owned()), ..Self::any() }
    }

    /// Fails the `nth` matching call instead, where the next one is 1.
    pub fn nth(self, nth: u64) -> Self {
        Self { nth, ..self }
    }

    /// Returns this code instead of the vendor's unknown or internal error.
    pub fn with_code(self, code: i32) -> Self {
        Self { code: Some(code), ..self }
    }

    /// Matches only the calling thread's calls.
    pub fn on_this_thread(self) -> Self {
        Self { thread: Some(thread_id()), ..self }
    }

    /// Also fails every matching call after that one.
    pub fn repeatedly(self) -> Self {
        Self { repeats: true, ..self }
    }
}

/// The value of `SE_SIM_FAIL`: `N`, `NAME` or `NAME:N`.
struct FailureText(Failure);

impl FromStr for FailureText {
    type Err = std::num::ParseIntError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Ok(Self(match text.split_once(':') {
            Some((name, nth)) => Failure::of(name).nth(nth.parse()?),
            None if text.starts_with(char::is_alphabetic) => Failure::of(text),
            None => Failure::any().nth(text.parse()?),
        }))
    }
}

#[derive(Default)]
pub(crate) struct Ledger {
    pub calls: BTreeMap<&'static str, u64>,
    pub failure: Option<Failure>,
    pub failed_call: Option<&'static str>,
    pub violations: Vec<Violation>,
    exiting: bool,
}

thread_local! {
    pub(crate) static THREAD_CALLS: Cell<u64> = const { Cell::new(0) };
    pub(crate) static LAST_HIP_ERROR: Cell<i32> = const { Cell::new(0) };
    static CURRENT_CALL: Cell<&'static str> = const { Cell::new("") };
}

pub(crate) fn ledger() -> MutexGuard<'static, Ledger> {
    static LEDGER: LazyLock<Mutex<Ledger>> = LazyLock::new(|| {
        // SAFETY: the library is linked so that it is never unloaded, so the function stays valid.
        unsafe { libc::atexit(at_exit) };
        let failure = variable("SE_SIM_FAIL").map(|FailureText(failure)| failure);
        Mutex::new(Ledger { failure, ..Ledger::default() })
    });
    LEDGER.lock()
}

impl Ledger {
    /// Counts a call, and says whether it is to fail.
    fn enter(&mut self, name: &'static str) -> Option<Code> {
        *self.calls.entry(name).or_default() += 1;
        let is_compiler = || name.starts_with("nvrtc") || name.starts_with("hiprtc");
        if self.exiting && !is_compiler() {
            return Some(Code::DEINITIALIZED);
        }
        let failure = self.failure.as_mut()?;
        if failure.name.as_ref().is_some_and(|wanted| wanted != name)
            || failure.thread.is_some_and(|wanted| wanted != thread_id())
        {
            return None;
        }
        if failure.nth > 1 {
            failure.nth -= 1;
            return None;
        }
        let default = if is_compiler() { Code::RTC_INTERNAL } else { Code::UNKNOWN };
        let code = failure.code.map_or(default, Code);
        self.failure.take_if(|failure| !failure.repeats);
        self.failed_call = Some(name);
        Some(code)
    }
}

/// Runs the body of the exported call `symbol`, and returns its status.
pub(crate) fn call(symbol: &'static str, body: impl FnOnce() -> Result) -> i32 {
    let name = plain_name(symbol);
    CURRENT_CALL.set(name);
    THREAD_CALLS.set(THREAD_CALLS.get() + 1);
    let code = run(name, body);
    let is_hip = name.starts_with("hip") && !name.starts_with("hiprtc");
    if is_hip && ![Code::SUCCESS, Code::NOT_READY].contains(&code) {
        LAST_HIP_ERROR.set(code.0);
    }
    code.0
}

fn run(name: &'static str, body: impl FnOnce() -> Result) -> Code {
    let Some(code) = ledger().enter(name) else {
        return body().err().unwrap_or(Code::SUCCESS);
    };
    let releases = ["Free", "Destroy", "destroy", "Unload", "Release", "Unregister"];
    if code != Code::DEINITIALIZED && releases.iter().any(|verb| name.contains(verb)) {
        _ = body();
    }
    code
}

/// A call's name as the vendor's manual gives it.
pub(crate) fn plain_name(symbol: &str) -> &str {
    symbol.strip_suffix("_v2").unwrap_or(symbol)
}

impl Rule {
    /// Records that the call in progress broke this rule.
    pub(crate) fn report(self, message: impl Into<String>) {
        let violation =
            Violation { rule: self, call: CURRENT_CALL.get().to_owned(), message: message.into() };
        print(&format!("{violation} (seed {})", settings().seed));
        ledger().violations.push(violation);
    }

    /// Records the violation, and hands back the code with which to refuse the call.
    pub(crate) fn refuse(self, code: Code, message: impl Into<String>) -> Code {
        self.report(message);
        code
    }
}

pub(crate) fn print(message: &str) {
    // One write keeps the line whole, and a closed pipe is no reason to panic.
    _ = std::io::stderr().write_all(format!("se-sim-driver: {message}\n").as_bytes());
}

pub(crate) fn fail_process(reason: &str) -> ! {
    print(reason);
    // SAFETY: `_exit` has no preconditions, and unlike `exit` may be called from an exit handler.
    unsafe { libc::_exit(VIOLATION_EXIT_STATUS) }
}

extern "C" fn at_exit() {
    let mut ledger = ledger();
    ledger.exiting = true;
    if let Some(first) = ledger.violations.first() {
        let count = ledger.violations.len();
        fail_process(&format!("failing the process for {count} violation(s), the first: {first}"));
    }
}

fn thread_id() -> i32 {
    // SAFETY: `gettid` has no preconditions.
    unsafe { libc::gettid() }
}
