//! Callbacks that use buffers, for work that is known only once the stream gets to it.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use crate::backend::{Callback, Command, Stamp};
use crate::track::usage::Access;
use crate::{DeviceAddress, Event, Result, Stream, View, ViewMut};

impl Stream {
    /// A [`callback`](Self::callback) that is tracked as reading `reads` and replacing `writes`.
    ///
    /// `work` is given an idle stream and the views' addresses, those of `reads` first. It may use
    /// them in work on that stream, and directly where device memory is host memory. This stream goes
    /// on once that work has finished too, and fails if it fails. The event is of that point, whatever
    /// other threads enqueue meanwhile.
    ///
    /// # Safety
    ///
    /// If `work` and what it enqueues succeed, they have written every byte of `writes`.
    ///
    /// ```
    /// # let stream = se_platform::best()?.executor(0)?.stream()?;
    /// let (sender, values) = std::sync::mpsc::channel::<[u8; 2]>();
    /// let mut buffer = stream.zeros::<u8>(2)?;
    /// // SAFETY: the address is used only on the given stream, by an upload over all of it.
    /// unsafe {
    ///     stream.callback_with(&[], &mut [buffer.view_mut()], move |stream, addresses| {
    ///         Ok(stream.upload_into(&values.recv()?, addresses[0].view_mut()?)?)
    ///     })?;
    /// }
    /// sender.send([1, 2]).unwrap();
    /// assert_eq!(stream.download(&buffer)?, [1, 2]);
    /// # Ok::<(), se_core::Error>(())
    /// ```
    pub unsafe fn callback_with(
        &self,
        reads: &[View<'_, u8>],
        writes: &mut [ViewMut<'_, u8>],
        work: impl FnOnce(&Stream, &[DeviceAddress]) -> anyhow::Result<()> + Send + 'static,
    ) -> Result<Event> {
        let reads = reads.iter().map(|view| (view.span, Access::Read));
        let spans = reads.chain(writes.iter().map(|view| (view.0.span, view.0.span.replacing())));
        let (executor, mut addresses) = (self.executor().clone(), Vec::new());
        for (span, _) in spans.clone() {
            executor.check_owns(span.usage, "a buffer")?;
            addresses.push(DeviceAddress::new(span.address, span.bytes));
        }
        let track = self.channel().stand_in();
        let callback = Callback::new(self.channel().timeline.clone(), move || {
            let side = executor.spare_stream(track)?;
            // Whatever was enqueued uses the addresses, also if `work` then fails.
            let result = catch_unwind(AssertUnwindSafe(|| work(&side, &addresses)));
            let finished = side.finish_in_callback();
            result.unwrap_or_else(|panic| resume_unwind(panic))?;
            Ok(finished?)
        });
        let uses = spans.map(|(span, access)| span.used(access));
        self.enqueue(uses, Command::Callback(callback)).map(|number| self.event_at(number))
    }

    /// The one wait that a callback's thread may make: for a stream that only it has given work.
    pub(crate) fn finish_in_callback(&self) -> Result<()> {
        let end = Stamp::new(self.channel().progress.clone(), self.channel().last());
        if !end.is_complete() {
            end.progress().drive(end.number());
            end.sleep(None);
        }
        self.timeline().report(end.number())
    }
}
