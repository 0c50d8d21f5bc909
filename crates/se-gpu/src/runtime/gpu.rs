//! What an executor's streams, modules and timers share.

use std::ops::Deref;
use std::sync::{Arc, OnceLock, Weak};

use parking_lot::Mutex;
use se_core::{Error, Result};

use super::background::Releaser;
use super::markers::Event;
use super::monitor::Monitor;
use super::timer::TimerStock;
use super::times::Reference;
use crate::driver::Context;
use crate::status;

/// An open context.
#[derive(Debug)]
pub struct Gpu {
    /// Once set, the device does no more work.
    fault: OnceLock<Error>,
    /// It owns the context, which its jobs need after this is gone.
    pub releaser: Arc<Releaser>,
    pub monitor: Monitor,
    pub timers: Mutex<TimerStock>,
    pub reference: Mutex<Option<Reference>>,
    /// The end of the latest exclusive work, which its stream keeps until that is complete.
    pub turn: Mutex<Weak<Event>>,
}

impl Gpu {
    pub fn new(context: Box<dyn Context>) -> Arc<Self> {
        Arc::new(Self {
            releaser: Releaser::new(context),
            fault: OnceLock::new(),
            monitor: Monitor::default(),
            timers: Mutex::default(),
            reference: Mutex::default(),
            turn: Mutex::default(),
        })
    }

    /// Makes driver calls with the context bound, and remembers a fault that they report.
    #[inline]
    pub fn call<R>(&self, calls: impl FnOnce(&dyn Context) -> Result<R>) -> Result<R> {
        let result = self.bind().and_then(|()| calls(&**self));
        result.inspect_err(|error| {
            if status::is_sticky(error) || status::is_deinitialized(error) {
                self.declare_fault(error);
            }
        })
    }

    pub fn declare_fault(&self, error: &Error) {
        self.fault.get_or_init(|| error.context("the device has faulted"));
    }

    #[inline]
    pub fn fault(&self) -> Option<&Error> {
        self.fault.get()
    }
}

/// For the calls that need no binding.
impl Deref for Gpu {
    type Target = dyn Context;

    fn deref(&self) -> &Self::Target {
        &*self.releaser.context
    }
}

impl Drop for Gpu {
    fn drop(&mut self) {
        // This also leaves the context to the releaser's thread: closing it can wait for the device.
        let mut timers = std::mem::take(self.timers.get_mut());
        timers.events.extend(self.reference.get_mut().take().map(|reference| reference.event));
        self.releaser.release(move |context| timers.destroy(context));
    }
}
