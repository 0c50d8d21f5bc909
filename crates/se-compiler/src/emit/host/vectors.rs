//! How values are held in registers, and moved to and from memory.
//!
//! A scalar predicate is a byte, 0 or 1, and a narrow integer is extended to 32 bits. A vector is cut
//! into as many slots as there are lanes, and an element is repeated to fill its slot. So types of
//! different sizes line up in one loop, and a predicate is a mask that suits them all.

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::immediates::{Ieee32, Ieee64};
use cranelift_codegen::ir::{self, Endianness, InstBuilder, MemFlagsData, Value, types};
use cranelift_frontend::FunctionBuilder;

use crate::scalar::{Class, Type};

pub const ACCESS: MemFlagsData = MemFlagsData::new().with_notrap();

/// A pointer and a number of bytes past it.
pub type Address = (Value, i32);

pub struct Assembler<'a> {
    pub b: FunctionBuilder<'a>,
    /// Of each vector.
    pub lanes: usize,
    pub has_fma: bool,
}

pub fn scalar_type(ty: Type) -> ir::Type {
    match (ty.class, ty.bytes) {
        (Class::Pred, _) => types::I8,
        (Class::Float, 4) => types::F32,
        (Class::Float, _) => types::F64,
        (_, 8) => types::I64,
        _ => types::I32,
    }
}

pub fn vector_type(ty: Type) -> ir::Type {
    match (ty.class, ty.bytes) {
        (Class::Float, 4) => types::F32X4,
        (Class::Float, _) => types::F64X2,
        (_, 8) => types::I64X2,
        _ => types::I32X4,
    }
}

/// An integer of this many bytes, and a vector of those.
fn integers(bytes: usize) -> (ir::Type, ir::Type) {
    match bytes {
        1 => (types::I8, types::I8X16),
        2 => (types::I16, types::I16X8),
        4 => (types::I32, types::I32X4),
        _ => (types::I64, types::I64X2),
    }
}

impl Assembler<'_> {
    pub fn type_of(&self, value: Value) -> ir::Type {
        self.b.func.dfg.value_type(value)
    }

    pub fn bitcast(&mut self, value: Value, to: ir::Type) -> Value {
        let flags = MemFlagsData::new().with_endianness(Endianness::Little);
        if self.type_of(value) == to { value } else { self.b.ins().bitcast(to, flags, value) }
    }

    pub fn constant(&mut self, ty: Type, bits: u64) -> Value {
        match scalar_type(ty) {
            types::F32 => self.b.ins().f32const(Ieee32::with_bits(bits as u32)),
            types::F64 => self.b.ins().f64const(Ieee64::with_bits(bits)),
            types::I32 => self.b.ins().iconst(types::I32, i64::from(ty.decode(bits) as u32)),
            other => self.b.ins().iconst(other, bits as i64),
        }
    }

    /// A vector that has the bits `each(lane)`.
    pub fn constants(&mut self, ty: Type, each: impl Fn(i64) -> u64) -> Value {
        let bytes: [u8; 16] = std::array::from_fn(|byte| {
            let bits = ty.decode(each((byte * self.lanes / 16) as i64));
            let bits = if ty == Type::PRED { -bits } else { bits };
            bits.to_le_bytes()[byte % ty.size().max(4)]
        });
        let constant = self.b.func.dfg.constants.insert(bytes[..].into());
        self.b.ins().vconst(vector_type(ty), constant)
    }

    /// What stands for a scalar within a vector.
    fn element(&mut self, mut scalar: Value, ty: Type) -> Value {
        if ty == Type::PRED {
            scalar = self.b.ins().uextend(types::I32, scalar);
            scalar = self.b.ins().ineg(scalar);
        }
        scalar
    }

    pub fn splat(&mut self, scalar: Value, ty: Type) -> Value {
        let element = self.element(scalar, ty);
        self.b.ins().splat(vector_type(ty), element)
    }

    pub fn lane(&mut self, vector: Value, ty: Type, lane: usize) -> Value {
        let slot = vector_type(ty).lane_count() as usize / self.lanes;
        let element = self.b.ins().extractlane(vector, (lane * slot) as u8);
        if ty == Type::PRED {
            self.b.ins().icmp_imm_s(IntCC::NotEqual, element, 0)
        } else {
            element
        }
    }

    /// A vector of the scalars `each(lane)`.
    pub fn each_lane(
        &mut self,
        ty: Type,
        mut each: impl FnMut(&mut Self, usize) -> Value,
    ) -> Value {
        let slot = vector_type(ty).lane_count() as usize / self.lanes;
        let first = each(self, 0);
        let first = self.splat(first, ty);
        (1..self.lanes).fold(first, |vector, lane| {
            let scalar = each(self, lane);
            let element = self.element(scalar, ty);
            let places = lane * slot..(lane + 1) * slot;
            places.fold(vector, |vector, at| self.b.ins().insertlane(vector, element, at as u8))
        })
    }

    /// Byte `i` of the result is byte `source(i)` of the two vectors together.
    fn shuffle(&mut self, vectors: [Value; 2], source: impl Fn(usize) -> usize) -> Value {
        let mask: [u8; 16] = std::array::from_fn(|byte| source(byte) as u8);
        let mask = self.b.func.dfg.immediates.push(mask[..].into());
        let [low, high] = vectors.map(|vector| self.bitcast(vector, types::I8X16));
        self.b.ins().shuffle(low, high, mask)
    }

    /// Swaps neighbouring runs of this many bytes.
    pub fn swap(&mut self, vector: Value, bytes: usize) -> Value {
        let swapped = self.shuffle([vector; 2], |byte| byte ^ bytes);
        self.bitcast(swapped, self.type_of(vector))
    }

    /// Extends the low bits that a narrow integer has, in a scalar or a vector.
    pub fn extend(&mut self, value: Value, ty: Type) -> Value {
        if ty.bytes >= 4 {
            return value;
        }
        let spare = self.b.ins().iconst(types::I32, 32 - ty.bits());
        let high = self.b.ins().ishl(value, spare);
        if ty.is_signed() { self.b.ins().sshr(high, spare) } else { self.b.ins().ushr(high, spare) }
    }

    pub fn load(&mut self, ty: Type, (pointer, offset): Address) -> Value {
        let stored = if ty.bytes < 4 { integers(ty.size()).0 } else { scalar_type(ty) };
        let value = self.b.ins().load(stored, ACCESS, pointer, offset);
        match ty.class {
            _ if ty.bytes >= 4 => value,
            Class::Pred => self.b.ins().icmp_imm_s(IntCC::NotEqual, value, 0),
            Class::Signed => self.b.ins().sextend(types::I32, value),
            _ => self.b.ins().uextend(types::I32, value),
        }
    }

    pub fn store(&mut self, mut value: Value, ty: Type, (pointer, offset): Address) {
        if ty.bytes < 4 && ty != Type::PRED {
            value = self.b.ins().ireduce(integers(ty.size()).0, value);
        }
        self.b.ins().store(ACCESS, value, pointer, offset);
    }

    /// Loads neighbouring elements.
    pub fn load_vector(&mut self, ty: Type, (pointer, offset): Address) -> Value {
        let (size, slot) = (ty.size(), 16 / self.lanes);
        if size == slot {
            return self.b.ins().load(vector_type(ty), ACCESS, pointer, offset);
        }
        let (integer, vector) = integers(size * self.lanes);
        let packed = self.b.ins().load(integer, ACCESS, pointer, offset);
        let packed = self.b.ins().scalar_to_vector(vector, packed);
        let spread = self.shuffle([packed; 2], |byte| byte / slot * size + byte % size);
        let spread = self.bitcast(spread, vector_type(ty));
        if ty != Type::PRED {
            return self.extend(spread, ty);
        }
        let zero = self.constants(Type::S32, |_| 0);
        self.b.ins().icmp(IntCC::NotEqual, spread, zero)
    }

    /// Loads every other element, as one part of complex numbers is. It reads none past the last.
    pub fn load_alternate(&mut self, ty: Type, (pointer, offset): Address) -> Value {
        let (size, lanes) = (ty.size(), self.lanes);
        let halves =
            [0, 16 - size as i32].map(|half| self.load_vector(ty, (pointer, offset + half)));
        let source =
            |byte: usize| byte + (byte / size + usize::from(byte / size >= lanes / 2)) * size;
        let picked = self.shuffle(halves, source);
        self.bitcast(picked, vector_type(ty))
    }

    pub fn store_vector(&mut self, mut value: Value, ty: Type, (pointer, offset): Address) {
        let (size, slot, lanes) = (ty.size(), 16 / self.lanes, self.lanes);
        if ty == Type::PRED {
            value = self.b.ins().ineg(value);
        }
        if size < slot {
            let packed = self.shuffle([value; 2], |byte| byte / size % lanes * slot + byte % size);
            let packed = self.bitcast(packed, integers(size * lanes).1);
            value = self.b.ins().extractlane(packed, 0);
        }
        self.b.ins().store(ACCESS, value, pointer, offset);
    }
}
