//! Recording a command buffer.

use std::cell::Cell;
use std::fmt;
use std::marker::PhantomData;
use std::ops::Deref;
use std::sync::Arc;

use super::recording::{Recording, State};
use super::slot::{ScalarPlaceholder, ScalarSlot, Slot};
use crate::backend::{Place, Step};
use crate::memory::size_in_bytes;
use crate::memory::view::Span;
use crate::sink::Target;
use crate::track::usage::{Access, Usage};
use crate::{
    Buffer, CommandBuffer, Element, Executor, HostBuffer, Result, Sink, Space, View, ViewMut,
    ensure,
};

/// Records a [`CommandBuffer`]. It dereferences to a [`Sink`], so it takes the launches, copies and
/// fills that a stream takes, and refuses the same mistakes.
///
/// Its buffers are *placeholders*, which only this recorder accepts, and whose addresses mean nothing:
/// [slots](Self::slot) that each submission binds, [constants](Self::constant), and the scratch memory
/// that [`zeros`](Sink::zeros) and [`uninit`](Sink::uninit) give here. Scratch memory is used again
/// once its placeholder is dropped.
///
/// ```
/// use se_core::{Binding, Chunks, HostKernel};
///
/// # let executor = se_platform::by_name("host")?.executor(0)?;
/// # let stream = executor.stream()?;
/// type Halve = HostKernel<(Chunks<u32>, Chunks<u8>)>;
/// let halve = Halve::new(&executor, "halve", |_, (mut x, mut even)| {
///     x[0] /= 2;
///     even[0] = u8::from(x[0] % 2 == 0);
/// })?;
///
/// let recorder = executor.recorder();
/// let (mut x, mut even) = (recorder.slot::<u32>("x", 1)?, recorder.zeros::<u8>(1)?);
/// recorder.fill(&mut even, 1)?;
/// recorder.repeat_while(&mut even, |even| {
///     recorder.run(&halve, 1, (x.chunks_mut(1), even.chunks_mut(1)))
/// })?;
/// let odd_part = recorder.finish()?;
///
/// let mut x = stream.upload(&[96u32])?;
/// stream.submit(&odd_part, [Binding::write("x", &mut x)])?;
/// assert_eq!(stream.download(&x)?, [3]);
/// # Ok::<(), se_core::Error>(())
/// ```
pub struct Recorder {
    sink: Sink,
    recording: Arc<Recording>,
    /// Bodies are opened and closed by one thread.
    not_sync: PhantomData<Cell<()>>,
}

impl Executor {
    /// Starts recording a command buffer.
    pub fn recorder(&self) -> Recorder {
        let recording = Arc::new(Recording::new(self));
        let target = Target::Recording(recording.clone());
        let sink = Sink { owner: recording.id, executor: self.clone(), target };
        Recorder { sink, recording, not_sync: PhantomData }
    }
}

impl Recorder {
    /// Gives the slot's number and its first cell.
    fn declare(&self, slot: Slot) -> Result<(usize, usize)> {
        let (mut state, name) = (self.recording.state.lock(), slot.name.clone());
        ensure!(
            !state.names.contains_key(&name),
            InvalidArgument,
            "there is already a slot `{name}`"
        );
        let slot = state.add_slot(slot)?;
        state.declared.push(slot);
        state.names.insert(name, slot);
        Ok((slot, state.slots[slot].cell))
    }

    fn memory_slot<T: Element, S: Space>(&self, name: &str, len: usize) -> Result<Buffer<T, S>> {
        let bytes = size_in_bytes::<T>(len)?;
        let (slot, _) = self.declare(Slot::new::<T>(name, Some(S::KIND), bytes))?;
        Ok(self.recording.placeholder((slot, 0), bytes, None))
    }

    /// Declares device memory that each submission binds, and gives its placeholder. The commands use
    /// the first `len` elements of what is bound.
    pub fn slot<T: Element>(&self, name: &str, len: usize) -> Result<Buffer<T>> {
        self.memory_slot(name, len)
    }

    /// Like [`slot`](Self::slot), for pinned host memory.
    pub fn host_slot<T: Element>(&self, name: &str, len: usize) -> Result<HostBuffer<T>> {
        self.memory_slot(name, len)
    }

    /// Declares a scalar that each submission binds.
    pub fn scalar<T: Element>(&self, name: &str) -> Result<ScalarSlot<T>> {
        let (_, cell) = self.declare(Slot::new::<T>(name, None, size_of::<T>()))?;
        let (usage, zeros) = (Usage::new(self.recording.id), vec![0; size_of::<T>()].into());
        Ok(ScalarSlot(Box::new(ScalarPlaceholder { usage, cell, zeros }), PhantomData))
    }

    /// Gives a placeholder for a buffer that the command buffer keeps and only reads. Pass an `Arc` to
    /// share it with others.
    pub fn constant<T: Element>(&self, buffer: impl Into<Arc<Buffer<T>>>) -> Result<Buffer<T>> {
        self.recording.constant(buffer.into())
    }

    fn place(&self, span: Span<'_>, access: Access, what: &str) -> Result<Place> {
        self.check_owns(span.usage, what)?;
        self.recording.state.lock().place(span, access, 1)
    }

    fn selector<T: Element>(&self, view: View<'_, T>, what: &str) -> Result<Place> {
        ensure!(view.len() == 1, InvalidArgument, "{what} has {} elements, not 1", view.len());
        self.place(view.span, Access::Read, what)
    }

    /// Records a loop that runs what `body` records for as long as the byte `condition` is not zero.
    /// The byte is read from the device before each round, the first included, and `body` is given it
    /// to write. If `body` fails, nothing is recorded.
    pub fn repeat_while<'a>(
        &self,
        condition: impl Into<ViewMut<'a, u8>>,
        body: impl FnOnce(ViewMut<'a, u8>) -> Result<()>,
    ) -> Result<()> {
        let view = condition.into();
        let condition = self.selector(view.view(), "the condition")?;
        let body = self.recording.body(|| body(view))?;
        self.recording.state.lock().push(Step::While { condition, body })
    }

    /// Records a choice among `count` branches, each being what `branch` records for its number. The
    /// `index` is read from the device at each replay, and one out of range takes the last branch.
    pub fn case<'a>(
        &self,
        index: impl Into<View<'a, i32>>,
        count: usize,
        mut branch: impl FnMut(usize) -> Result<()>,
    ) -> Result<()> {
        let index = self.selector(index.into(), "the index")?;
        ensure!(count > 0, InvalidArgument, "a case needs at least one branch");
        // An empty branch takes memory too.
        self.recording.state.lock().reserve(count)?;
        let branches = (0..count).map(|number| self.recording.body(|| branch(number)));
        let branches = branches.collect::<Result<_>>()?;
        self.recording.state.lock().push(Step::Case { index, branches })
    }

    /// Ends the recording, allocates its scratch memory and prepares it for the device. It waits
    /// for that memory to be zeroed, so a callback cannot call it.
    pub fn finish(self) -> Result<CommandBuffer> {
        let state =
            std::mem::replace(&mut *self.recording.state.lock(), State::new(self.executor()));
        CommandBuffer::new(self.executor(), state)
    }
}

impl Deref for Recorder {
    type Target = Sink;

    fn deref(&self) -> &Sink {
        &self.sink
    }
}

impl fmt::Debug for Recorder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.sink.fmt(f)
    }
}
