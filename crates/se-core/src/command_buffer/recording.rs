//! The state behind a recorder: where checked commands become steps.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::scratch::Scratch;
use super::slot::{
    MAX_SLOT_BYTES, MAX_SLOTS, SCRATCH, Shared, Slot, UNTRACKED, locate, placeholder_address,
};
use crate::backend::{
    Command, CopyKind, Fill, LaunchStep, MemoryKind, Operand, Owner, Place, Step, Transfer,
};
use crate::check::guard::{self, Guard};
use crate::memory::size_in_bytes;
use crate::memory::view::Span;
use crate::track::usage::Access;
use crate::{
    Argument, ArgumentValue, Buffer, DeviceAddress, Element, Executor, Kernel, LaunchDims, Result,
    Space, ensure, error,
};

pub(super) const MAX_STEPS: usize = 1 << 22;
pub(super) const MAX_DEPTH: usize = 64;

pub(crate) struct Recording {
    /// What its placeholders carry in place of an executor's ID.
    pub id: u64,
    executor: Executor,
    pub(super) state: Mutex<State>,
}

pub(super) struct State {
    /// Those of the innermost body that is open.
    pub steps: Vec<Step>,
    /// Steps at every depth.
    pub count: usize,
    pub slots: Vec<Slot>,
    /// The slots that submissions can bind, in order and by name.
    pub declared: Vec<usize>,
    pub names: HashMap<Arc<str>, usize>,
    pub cells: usize,
    pub scratch: Scratch,
    pub kernels: Vec<Kernel>,
    /// Places in `kernels` and `slots`, by the address of a kernel's or constant's usage record.
    known: HashMap<usize, usize>,
}

impl State {
    pub fn new(executor: &Executor) -> Self {
        let memory =
            |name, cell| Slot { cell, ..Slot::new::<u8>(name, Some(MemoryKind::Device), 0) };
        Self {
            steps: Vec::new(),
            count: 0,
            slots: vec![memory("untracked", UNTRACKED), memory("scratch", SCRATCH)],
            declared: Vec::new(),
            names: HashMap::new(),
            cells: 2,
            scratch: Scratch::new(executor.description().alignment),
            kernels: Vec::new(),
            known: HashMap::new(),
        }
    }

    fn take_cells(&mut self, count: usize) -> usize {
        self.cells += count;
        self.cells - count
    }

    /// Gives the slot's number.
    pub fn add_slot(&mut self, slot: Slot) -> Result<usize> {
        let Slot { name, bytes, .. } = &slot;
        ensure!(
            *bytes <= MAX_SLOT_BYTES,
            InvalidArgument,
            "slot `{name}` has {bytes} bytes, and the limit is {MAX_SLOT_BYTES}"
        );
        ensure!(
            self.slots.len() < MAX_SLOTS,
            InvalidArgument,
            "a command buffer has at most {MAX_SLOTS} slots and constants"
        );
        let cell = self.take_cells(slot.cells());
        self.slots.push(Slot { cell, ..slot });
        Ok(self.slots.len() - 1)
    }

    /// The range of a placeholder, or a raw address.
    pub fn place(&self, span: Span<'_>, access: Access, alignment: usize) -> Result<Place> {
        let (slot, offset) =
            if span.usage.is_some() { locate(span.address) } else { (UNTRACKED, span.address) };
        let Slot { cell, ref default, .. } = self.slots[slot];
        ensure!(
            default.is_none() || !access.writes(),
            InvalidArgument,
            "a command buffer's constant cannot be written"
        );
        let alignment = alignment.max(span.alignment.into());
        Ok(Place { cell, offset, bytes: span.bytes, slot, access, alignment })
    }

    pub fn operand(&self, arg: &Argument<'_>, alignment: usize) -> Result<Operand> {
        Ok(match (arg.span(), arg.scalar_placeholder(), arg.value()) {
            (Some((span, access)), ..) => Operand::Memory(self.place(span, access, alignment)?),
            (_, Some(scalar), _) => {
                Operand::Scalar { cell: scalar.cell, bytes: scalar.zeros.len() }
            }
            (.., ArgumentValue::Scalar(bytes)) => Operand::Constant(bytes.into()),
            (.., ArgumentValue::Memory(_)) => unreachable!("memory has a span"),
        })
    }

    /// Gives a packed argument cells of its own, which each submission fills by packing anew.
    pub fn packed_operand(&mut self, like: &Operand) -> Operand {
        match *like {
            Operand::Memory(place) => Operand::Memory(Place {
                cell: self.take_cells(1),
                offset: 0,
                slot: UNTRACKED,
                ..place
            }),
            Operand::Constant(ref value) => self.packed_scalar(value.len()),
            Operand::Scalar { bytes, .. } => self.packed_scalar(bytes),
        }
    }

    fn packed_scalar(&mut self, bytes: usize) -> Operand {
        Operand::Scalar { cell: self.take_cells(bytes.div_ceil(8)), bytes }
    }

    /// The kernel's place in the list.
    pub fn kernel(&mut self, kernel: &Kernel) -> usize {
        *self.known.entry(std::ptr::from_ref(kernel.usage()).addr()).or_insert_with(|| {
            self.kernels.push(kernel.clone());
            self.kernels.len() - 1
        })
    }

    /// The slot of a buffer that the command buffer keeps and only reads.
    pub fn constant(&mut self, buffer: &Arc<dyn Shared>) -> Result<usize> {
        let span = buffer.span();
        let key = span.usage.map_or(0, |usage| std::ptr::from_ref(usage).addr());
        if let Some(&slot) = self.known.get(&key) {
            return Ok(slot);
        }
        let slot = Slot::new::<u8>("constant", Some(MemoryKind::Device), span.bytes);
        let slot = self.add_slot(Slot { default: Some(buffer.clone()), ..slot })?;
        self.known.insert(key, slot);
        Ok(slot)
    }

    pub fn reserve(&mut self, steps: usize) -> Result<()> {
        ensure!(
            steps <= MAX_STEPS - self.count,
            InvalidArgument,
            "a command buffer holds at most {MAX_STEPS} commands"
        );
        self.count += steps;
        Ok(())
    }

    pub fn check_depth(&self, more: usize) -> Result<()> {
        ensure!(
            self.scratch.depth() + more <= MAX_DEPTH,
            InvalidArgument,
            "loops and branches nest at most {MAX_DEPTH} deep"
        );
        Ok(())
    }

    pub fn push(&mut self, step: Step) -> Result<()> {
        self.reserve(1).map(|()| self.steps.push(step))
    }

    /// Zeros that outlive the body which made them are also filled before it, since it may not run.
    fn leave_body(&mut self) {
        for (offset, bytes) in self.scratch.leave_body() {
            let (cell, slot, access) = (SCRATCH, SCRATCH, Access::Write);
            let dst = Place { cell, offset, bytes, slot, access, alignment: 1 };
            let shape = Fill { dst: 0, bytes, pattern: [0; 4], width: 1 };
            // A recording that is full takes no step that could read them either.
            let _ = self.push(Step::Fill { dst, shape });
            self.scratch.note_zeroed(offset, bytes);
        }
    }
}

/// Gives scratch memory back when its placeholder, and every part split from that, is gone.
struct Lease {
    recording: Weak<Recording>,
    range: Range<usize>,
    scope: u64,
}

impl Drop for Lease {
    fn drop(&mut self) {
        if let Some(recording) = self.recording.upgrade() {
            recording.state.lock().scratch.give_back(self.range.clone(), self.scope);
        }
    }
}

impl Recording {
    pub(super) fn new(executor: &Executor) -> Self {
        let state = Mutex::new(State::new(executor));
        Self { id: Executor::new_recording_id(), executor: executor.clone(), state }
    }

    pub(super) fn placeholder<T: Element, S: Space>(
        &self,
        (slot, offset): (usize, usize),
        bytes: usize,
        lease: Option<Owner>,
    ) -> Buffer<T, S> {
        let range = DeviceAddress::new(placeholder_address(slot, offset), bytes);
        // SAFETY: it carries this recording's ID, so nothing that touches memory accepts it.
        unsafe { Buffer::owned_by(self.id, &self.executor, range, lease) }
    }

    pub fn scratch<T: Element>(
        self: &Arc<Self>,
        len: usize,
        alignment: usize,
    ) -> Result<Buffer<T>> {
        let bytes = size_in_bytes::<T>(len)?;
        if bytes == 0 || !self.executor.is_checked() {
            return self.lease(bytes, alignment);
        }
        // The range is painted at each replay, since others take turns in the same memory.
        let whole = self.lease::<u8>(guard::with_zones(bytes), alignment)?;
        let span = whole.view().span;
        let guard = Guard::at(span.address, bytes);
        for fill in guard.paint() {
            let dst = Span { address: fill.dst, bytes: fill.bytes, ..span };
            self.write(None, (dst, Access::Write), &Command::Fill(fill))?;
        }
        Ok(whole.within(guard))
    }

    fn lease<T: Element>(self: &Arc<Self>, bytes: usize, alignment: usize) -> Result<Buffer<T>> {
        let (range, scope) = self.state.lock().scratch.take(bytes, alignment)?;
        let start = range.start;
        let lease = Lease { recording: Arc::downgrade(self), range, scope };
        Ok(self.placeholder((SCRATCH, start), bytes, Some(Arc::new(lease))))
    }

    /// Notes that a scratch placeholder which was just made starts as zeros.
    pub fn note_zeroed(&self, range: DeviceAddress) {
        if range.bytes > 0 {
            self.state.lock().scratch.note_zeroed(locate(range.start).1, range.bytes);
        }
    }

    pub fn constant<T: Element, S: Space>(
        &self,
        buffer: Arc<Buffer<T, S>>,
    ) -> Result<Buffer<T, S>> {
        self.executor.check_owns(buffer.view().span.usage, "the constant")?;
        let (bytes, buffer) = (buffer.size_in_bytes(), buffer as Arc<dyn Shared>);
        let slot = self.state.lock().constant(&buffer)?;
        Ok(self.placeholder((slot, 0), bytes, None))
    }

    /// Records a valid copy or fill.
    pub fn write(
        &self,
        src: Option<Span<'_>>,
        (dst, access): (Span<'_>, Access),
        command: &Command<'_>,
    ) -> Result<()> {
        let mut state = self.state.lock();
        let step = match (command, src) {
            (&Command::Fill(shape), _) => {
                Step::Fill { dst: state.place(dst, access, shape.width)?, shape }
            }
            (
                &Command::Copy(&Transfer { kind, width, rows, src_pitch, dst_pitch, .. }),
                Some(src),
            ) => {
                let kind = match kind {
                    CopyKind::OnDevice => CopyKind::OnDevice,
                    CopyKind::ToDevice => CopyKind::ToDevice,
                    CopyKind::ToHost => CopyKind::ToHost,
                    CopyKind::FromPeer(_) => {
                        return Err(error!(Unsupported, "a peer copy cannot be recorded"));
                    }
                };
                let shape = Transfer { kind, src: 0, dst: 0, width, rows, src_pitch, dst_pitch };
                Step::Copy {
                    src: state.place(src, Access::Read, 1)?,
                    dst: state.place(dst, access, 1)?,
                    shape,
                }
            }
            _ => unreachable!("a sink writes with copies and fills"),
        };
        state.push(step)
    }

    /// Records a valid launch.
    pub fn launch(
        &self,
        kernel: &Kernel,
        dims: LaunchDims,
        given: &[Argument<'_>],
        passed: &[Argument<'_>],
    ) -> Result<()> {
        let (mut state, alignment) = (self.state.lock(), kernel.alignment());
        let operands = |args: &[Argument<'_>]| -> Result<Box<[_]>> {
            args.iter().map(|arg| state.operand(arg, alignment)).collect()
        };
        let (mut args, mut unpacked) =
            (operands(given).map_err(|error| kernel.refuse(&error))?, None);
        if kernel.packing().is_some() {
            let like = operands(passed)?;
            let packed = like.iter().map(|like| state.packed_operand(like)).collect();
            unpacked = Some(std::mem::replace(&mut args, packed));
        }
        let (code, kernel) = (kernel.code().clone(), state.kernel(kernel));
        state.push(Step::Launch(LaunchStep { dims, alignment, args, unpacked, kernel, code }))
    }

    /// Gives the steps that `record` adds, and leaves them out of the enclosing body.
    pub(super) fn body(&self, record: impl FnOnce() -> Result<()>) -> Result<Vec<Step>> {
        /// Reopens the enclosing body, also if `record` panics.
        struct Enclosing<'a>(&'a Recording, Vec<Step>);
        impl Drop for Enclosing<'_> {
            fn drop(&mut self) {
                let mut state = self.0.state.lock();
                // Whatever is left of the body is dropped with `self`, after the lock.
                std::mem::swap(&mut state.steps, &mut self.1);
                state.leave_body();
            }
        }

        let _enclosing = {
            let mut state = self.state.lock();
            state.check_depth(1)?;
            state.scratch.enter_body();
            Enclosing(self, std::mem::take(&mut state.steps))
        };
        record()?;
        Ok(std::mem::take(&mut self.state.lock().steps))
    }
}
