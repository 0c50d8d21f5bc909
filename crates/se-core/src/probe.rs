//! The switches of tracing and checked mode. With both off, a command pays one load and one branch.

use std::sync::Arc;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;

use crate::trace::Audience;

const TRACED: u8 = 1;
const CHECKED: u8 = 2;

/// What an executor and its streams are asked to observe.
#[derive(Default)]
pub(crate) struct Probe {
    switches: AtomicU8,
    audience: Mutex<Option<Arc<Audience>>>,
}

impl Probe {
    #[inline]
    pub fn is_on(&self) -> bool {
        self.switches.load(Relaxed) != 0
    }

    #[inline]
    pub fn is_traced(&self) -> bool {
        self.switches.load(Relaxed) & TRACED != 0
    }

    #[inline]
    pub fn is_checked(&self) -> bool {
        self.switches.load(Relaxed) & CHECKED != 0
    }

    pub fn set_checked(&self, is_checked: bool) {
        self.set(CHECKED, is_checked);
    }

    pub fn audience(&self) -> Option<Arc<Audience>> {
        self.audience.lock().clone()
    }

    pub fn change_audience(&self, change: impl FnOnce(Option<&Audience>) -> Option<Audience>) {
        let mut audience = self.audience.lock();
        *audience = change(audience.as_deref()).map(Arc::new);
        self.set(TRACED, audience.is_some());
    }

    fn set(&self, switch: u8, is_on: bool) {
        if is_on {
            self.switches.fetch_or(switch, Relaxed);
        } else {
            self.switches.fetch_and(!switch, Relaxed);
        }
    }
}
