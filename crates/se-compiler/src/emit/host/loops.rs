//! The function of one kernel: its loops, with each instruction as far out as it can go.

use std::mem::offset_of;

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{InstBuilder, Value, types};
use cranelift_frontend::{FunctionBuilder, Variable};
use se_core::Dim3;
use se_core::host::{CallFrame, KernelArg};
use smallvec::SmallVec;

use super::tiling::Tiling;
use super::vectors::{ACCESS, Address, Assembler};
use crate::nest::{self, Expression, Nest};
use crate::scalar::{Prim, Type};

/// Reduced loops with this many rounds in all, such as those of a pooling window, are written out.
const UNROLLED: usize = 9;

/// Where each place is, so far as the enclosing loops say: a register and a constant to add.
type Cursors = Vec<(Value, i64)>;

/// A value of the nest: one register for each copy of the body, or one for them all.
type Registers = SmallVec<[Value; 4]>;

/// How many rounds of the vector loop are being done at once.
#[derive(Clone, Copy, PartialEq)]
struct Width {
    lanes: usize,
    copies: usize,
}

impl Width {
    const SCALAR: Self = Self { lanes: 1, copies: 1 };
}

struct Emitter<'a, 'f> {
    asm: Assembler<'f>,
    nest: &'a Nest,
    tiling: &'a Tiling,
    width: Width,
    /// This group's start and end in the loop that is cut.
    piece: Option<[Value; 2]>,
    /// By value. One that the vector loop does not change is in both.
    scalars: Vec<Option<Value>>,
    vectors: Vec<Registers>,
    /// By total, and then by copy.
    totals: Vec<SmallVec<[Variable; 4]>>,
}

pub fn emit<'f>(
    mut b: FunctionBuilder<'f>,
    nest: &Nest,
    tiling: &Tiling,
    has_fma: bool,
) -> FunctionBuilder<'f> {
    let entry = b.create_block();
    b.append_block_params_for_function_params(entry);
    b.switch_to_block(entry);
    b.seal_block(entry);
    let frame = b.block_params(entry)[0];
    let mut emitter = Emitter {
        asm: Assembler { b, lanes: tiling.lanes, has_fma },
        nest,
        tiling,
        width: Width::SCALAR,
        piece: None,
        scalars: vec![None; nest.code.len()],
        vectors: vec![Registers::new(); nest.code.len()],
        totals: Vec::new(),
    };
    let cursors = emitter.start(frame);
    emitter.level(0, &cursors);
    let mut b = emitter.asm.b;
    let success = b.ins().iconst(types::I64, 0);
    b.ins().return_(&[success]);
    b
}

impl Emitter<'_, '_> {
    /// Reads the call frame.
    fn start(&mut self, frame: Value) -> Cursors {
        let (nest, b) = (self.nest, &mut self.asm.b);
        let zero = b.ins().iconst(types::I64, 0);
        let mut field = |base, offset: usize| b.ins().load(types::I64, ACCESS, base, offset as i32);
        let [id, args] =
            [offset_of!(CallFrame, id), offset_of!(CallFrame, args)].map(|it| field(frame, it));
        let [x, mut y] = [offset_of!(Dim3, x), offset_of!(Dim3, y)].map(|it| field(id, it));
        let data =
            |argument| field(args, argument * size_of::<KernelArg>() + offset_of!(KernelArg, data));
        let bases: Vec<_> = (0..nest.arguments.len()).map(data).collect();
        let cursor = |(at, place): (usize, &nest::Place)| {
            (place.argument.map_or(zero, |it| bases[it]), place.index.offset * self.unit(at))
        };
        let mut cursors = nest.places.iter().enumerate().map(cursor).collect();

        if let Some((cut, piece)) = self.tiling.cut {
            let start = self.times(x, piece as i64);
            let b = &mut self.asm.b;
            let end = b.ins().iadd_imm_s(start, piece as i64);
            let len = b.ins().iconst(types::I64, nest.lens[cut] as i64);
            self.piece = Some([start, b.ins().smin(end, len)]);
            for axis in (0..cut).rev() {
                let counter = self.asm.b.ins().urem_imm_u(y, nest.lens[axis] as i64);
                y = self.asm.b.ins().udiv_imm_u(y, nest.lens[axis] as i64);
                cursors = self.advance(&cursors, axis, Some(counter), 0);
            }
        }
        cursors
    }

    /// How far a place's cursor moves for one element.
    fn unit(&self, place: usize) -> i64 {
        self.nest.places[place].argument.map_or(1, |it| self.nest.arguments[it].ty.bytes.into())
    }

    fn times(&mut self, value: Value, factor: i64) -> Value {
        match factor {
            1 => value,
            2 | 4 | 8 => self.asm.b.ins().ishl_imm_u(value, i64::from(factor.ilog2())),
            _ => self.asm.b.ins().imul_imm_s(value, factor),
        }
    }

    /// Moves the cursors to round `counter + constant` of a loop.
    fn advance(
        &mut self,
        cursors: &Cursors,
        axis: usize,
        counter: Option<Value>,
        constant: usize,
    ) -> Cursors {
        let mut moved = cursors.clone();
        for (place, (register, offset)) in moved.iter_mut().enumerate() {
            let step = self.nest.places[place].index.strides[axis] * self.unit(place);
            *offset += step * constant as i64;
            if let Some(counter) = counter.filter(|_| step != 0) {
                let distance = self.times(counter, step);
                *register = self.asm.b.ins().iadd(*register, distance);
            }
        }
        moved
    }

    /// All that is inside the first `depth` loops.
    fn level(&mut self, depth: usize, cursors: &Cursors) {
        let nest = self.nest;
        for (value, instruction) in nest.code.iter().enumerate() {
            if (u64::BITS - instruction.axes.leading_zeros()) as usize == depth {
                self.compute(value, cursors);
            }
        }
        let copies = 0..self.width.copies;
        if depth == nest.lens.len() {
            for copy in copies {
                for store in &nest.stores {
                    self.store(self.operand(store.value, copy), store.place, copy, cursors);
                }
                for (number, total) in nest.totals.iter().enumerate() {
                    self.asm.b.def_var(self.totals[number][copy], self.operand(total.next, copy));
                }
            }
        } else if depth == nest.kept {
            self.start_totals();
            self.rounds(depth, cursors);
            for (number, total) in nest.totals.iter().enumerate() {
                for copy in copies.clone() {
                    let value = self.asm.b.use_var(self.totals[number][copy]);
                    self.store(value, total.place, copy, cursors);
                }
            }
        } else {
            self.rounds(depth, cursors);
        }
    }

    /// Starts totals of the current width, and gives the ones that they replace.
    fn start_totals(&mut self) -> Vec<SmallVec<[Variable; 4]>> {
        let nest = self.nest;
        let start = |total: &nest::Total| {
            let first = self.operand(total.first, 0);
            let variable = |_| {
                let variable = self.asm.b.declare_var(self.asm.type_of(first));
                self.asm.b.def_var(variable, first);
                variable
            };
            (0..self.width.copies).map(variable).collect()
        };
        let totals = nest.totals.iter().map(start).collect();
        std::mem::replace(&mut self.totals, totals)
    }

    /// One loop. The vector loop is up to three: of several vectors, of one, and of scalars.
    fn rounds(&mut self, axis: usize, cursors: &Cursors) {
        let (outer, len, &Tiling { lanes, copies, .. }) =
            (self.width, self.nest.lens[axis], self.tiling);
        if self.tiling.cut.is_some_and(|(cut, _)| axis < cut) {
            return self.level(axis + 1, cursors);
        }
        if self.tiling.vector_axis != Some(axis) {
            return self.segment(axis, 0..len, 1, cursors);
        }
        let mut start = 0;
        for width in [Width { lanes, copies }, Width { lanes, copies: 1 }, Width::SCALAR] {
            let step = width.lanes * width.copies;
            let rounds = start..len - (len - start) % step;
            (start, self.width) = (rounds.end, width);
            match self.nest.monoid {
                _ if rounds.is_empty() => {}
                Some(prim) if axis >= self.nest.kept && width != Width::SCALAR => {
                    let scalar = self.start_totals();
                    self.segment(axis, rounds, step, cursors);
                    let vectors = std::mem::replace(&mut self.totals, scalar);
                    self.gather_total(prim, &vectors[0]);
                }
                _ => self.segment(axis, rounds, step, cursors),
            }
        }
        self.width = outer;
    }

    /// Adds every lane of these vectors to the scalar total.
    fn gather_total(&mut self, prim: Prim, copies: &[Variable]) {
        let (asm, ty) = (&mut self.asm, self.nest.code[self.nest.totals[0].first].ty);
        let mut vector = asm.b.use_var(copies[0]);
        for &copy in &copies[1..] {
            let other = asm.b.use_var(copy);
            vector = asm.apply(prim, &[vector, other], ty, ty);
        }
        for bytes in [8, 4].into_iter().take(asm.lanes.ilog2() as usize) {
            let swapped = asm.swap(vector, bytes);
            vector = asm.apply(prim, &[vector, swapped], ty, ty);
        }
        let operands = [asm.b.use_var(self.totals[0][0]), asm.lane(vector, ty, 0)];
        let total = asm.apply(prim, &operands, ty, ty);
        asm.b.def_var(self.totals[0][0], total);
    }

    /// Those of `rounds` that are this group's, `step` at a time.
    fn segment(
        &mut self,
        axis: usize,
        rounds: std::ops::Range<usize>,
        step: usize,
        cursors: &Cursors,
    ) {
        let Nest { lens, kept, code, .. } = self.nest;
        let piece = self.piece.filter(|_| self.tiling.cut.is_some_and(|(cut, _)| cut == axis));
        let is_window =
            axis >= *kept && lens[axis..].iter().product::<usize>() <= UNROLLED && code.len() <= 16;
        if piece.is_none() && (rounds.len() == step || is_window) {
            for round in rounds.step_by(step) {
                let cursors = self.advance(cursors, axis, None, round);
                self.level(axis + 1, &cursors);
            }
            return;
        }
        let b = &mut self.asm.b;
        let (body, after, counter) =
            (b.create_block(), b.create_block(), b.declare_var(types::I64));
        let [mut start, mut end] =
            [rounds.start, rounds.end].map(|it| b.ins().iconst(types::I64, it as i64));
        if let Some([low, high]) = piece {
            (start, end) = (b.ins().smax(start, low), b.ins().smin(end, high));
        }
        let enter = |b: &mut FunctionBuilder<'_>, round, is_sure| {
            b.def_var(counter, round);
            let is_left = b.ins().icmp(IntCC::SignedLessThan, round, end);
            if is_sure {
                b.ins().jump(body, &[])
            } else {
                b.ins().brif(is_left, body, &[], after, &[])
            };
        };
        enter(b, start, piece.is_none());
        b.switch_to_block(body);
        let round = b.use_var(counter);
        let cursors = self.advance(cursors, axis, Some(round), 0);
        self.level(axis + 1, &cursors);
        let b = &mut self.asm.b;
        let next = b.ins().iadd_imm_s(round, step as i64);
        enter(b, next, false);
        b.seal_block(body);
        b.seal_block(after);
        b.switch_to_block(after);
    }

    fn varies(&self, value: nest::Value) -> bool {
        let axis = self.tiling.vector_axis.filter(|_| self.width != Width::SCALAR);
        axis.is_some_and(|axis| self.nest.code[value].axes >> axis & 1 == 1)
    }

    fn scalar(&self, value: nest::Value) -> Value {
        self.scalars[value].expect("a value is computed before it is used")
    }

    /// A value at the current width.
    fn operand(&self, value: nest::Value, copy: usize) -> Value {
        let copies = &self.vectors[value];
        if self.width == Width::SCALAR { self.scalar(value) } else { copies[copy % copies.len()] }
    }

    fn compute(&mut self, value: nest::Value, cursors: &Cursors) {
        if self.varies(value) {
            self.vectors[value] =
                (0..self.width.copies).map(|copy| self.vector(value, copy, cursors)).collect();
            return;
        }
        let nest::Instruction { ref expression, ty, .. } = self.nest.code[value];
        let scalar = match *expression {
            Expression::Constant(bits) => self.asm.constant(ty, bits),
            Expression::Position(place) => self.position(place, ty, 0, cursors),
            Expression::Load(place) => {
                let address = self.address(place, 0, 0, cursors);
                self.asm.load(ty, address)
            }
            Expression::Apply(prim, ref operands) => {
                let scalars: Registers = operands.iter().map(|&it| self.scalar(it)).collect();
                self.asm.apply(prim, &scalars, self.nest.code[operands[operands.len() - 1]].ty, ty)
            }
            Expression::Total(number) => self.asm.b.use_var(self.totals[number][0]),
        };
        self.scalars[value] = Some(scalar);
        // Cranelift drops it if nothing uses it.
        if self.tiling.vector_axis.is_some_and(|axis| self.nest.code[value].axes >> axis & 1 == 0) {
            let vector = match *expression {
                Expression::Constant(bits) => self.asm.constants(ty, |_| bits),
                _ => self.asm.splat(scalar, ty),
            };
            self.vectors[value] = Registers::from_slice(&[vector]);
        }
    }

    fn vector(&mut self, value: nest::Value, copy: usize, cursors: &Cursors) -> Value {
        let nest::Instruction { ref expression, ty, .. } = self.nest.code[value];
        match *expression {
            Expression::Constant(_) => unreachable!("a constant does not vary"),
            Expression::Position(place) => {
                let (first, stride) = (self.position(place, ty, copy, cursors), self.stride(place));
                let steps = self.asm.constants(ty, |lane| ty.encode(lane * stride));
                let first = self.asm.splat(first, ty);
                self.asm.b.ins().iadd(first, steps)
            }
            Expression::Load(place) => {
                let addresses = self.addresses(place, copy, cursors);
                match self.regular_stride(place) {
                    Some(1) => self.asm.load_vector(ty, addresses[0]),
                    Some(2) if ty.size() * self.width.lanes == 16 => {
                        self.asm.load_alternate(ty, addresses[0])
                    }
                    _ => self.asm.each_lane(ty, |asm, lane| asm.load(ty, addresses[lane])),
                }
            }
            Expression::Apply(prim @ (Prim::Shl | Prim::Shr), ref operands)
                if !self.varies(operands[1]) =>
            {
                self.asm.apply(
                    prim,
                    &[self.operand(operands[0], copy), self.scalar(operands[1])],
                    ty,
                    ty,
                )
            }
            Expression::Apply(prim, ref operands) => {
                let vectors: Registers =
                    operands.iter().map(|&it| self.operand(it, copy)).collect();
                self.asm.apply_to_vectors(
                    prim,
                    &vectors,
                    self.nest.code[operands[operands.len() - 1]].ty,
                    ty,
                )
            }
            Expression::Total(number) => self.asm.b.use_var(self.totals[number][copy]),
        }
    }

    /// Along the vector loop.
    fn stride(&self, place: usize) -> i64 {
        self.tiling.vector_axis.map_or(0, |axis| self.nest.places[place].index.strides[axis])
    }

    /// The stride, unless each lane has a shift of its own.
    fn regular_stride(&self, place: usize) -> Option<i64> {
        let is_scattered = self.nest.places[place].index.shift.is_some_and(|it| self.varies(it));
        (!is_scattered).then(|| self.stride(place))
    }

    /// That of a copy's first lane.
    fn position(&mut self, place: usize, ty: Type, copy: usize, cursors: &Cursors) -> Value {
        let (register, offset) = cursors[place];
        let ahead = (copy * self.width.lanes) as i64 * self.stride(place);
        let position = self.asm.b.ins().iadd_imm_s(register, offset + ahead);
        if ty.bytes == 8 { position } else { self.asm.b.ins().ireduce(types::I32, position) }
    }

    fn address(&mut self, place: usize, copy: usize, lane: usize, cursors: &Cursors) -> Address {
        let ((mut register, mut offset), unit) = (cursors[place], self.unit(place));
        offset += (copy * self.width.lanes + lane) as i64 * self.stride(place) * unit;
        if let Some(shift) = self.nest.places[place].index.shift {
            let shift = match self.varies(shift) {
                true => self.asm.lane(self.operand(shift, copy), Type::S64, lane),
                false => self.scalar(shift),
            };
            let bytes = self.times(shift, unit);
            register = self.asm.b.ins().iadd(register, bytes);
        }
        if offset.abs() < 1 << 30 {
            (register, offset as i32)
        } else {
            (self.asm.b.ins().iadd_imm_s(register, offset), 0)
        }
    }

    fn addresses(
        &mut self,
        place: usize,
        copy: usize,
        cursors: &Cursors,
    ) -> SmallVec<[Address; 4]> {
        (0..self.width.lanes).map(|lane| self.address(place, copy, lane, cursors)).collect()
    }

    fn store(&mut self, value: Value, place: usize, copy: usize, cursors: &Cursors) {
        let argument = self.nest.places[place].argument.expect("only memory is stored to");
        let (ty, addresses) =
            (self.nest.arguments[argument].ty, self.addresses(place, copy, cursors));
        if self.width == Width::SCALAR {
            self.asm.store(value, ty, addresses[0]);
        } else if self.regular_stride(place) == Some(1) {
            self.asm.store_vector(value, ty, addresses[0]);
        } else {
            for (lane, address) in addresses.into_iter().enumerate() {
                let scalar = self.asm.lane(value, ty, lane);
                self.asm.store(scalar, ty, address);
            }
        }
    }
}
