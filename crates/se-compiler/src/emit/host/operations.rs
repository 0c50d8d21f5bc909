//! Each [`Prim`] on scalars and on vectors.

use cranelift_codegen::ir::condcodes::{FloatCC, IntCC};
use cranelift_codegen::ir::{AbiParam, InstBuilder, Signature, Value, types};
use smallvec::SmallVec;

use super::calls;
use super::vectors::{Assembler, scalar_type, vector_type};
use crate::scalar::{Math, Prim, Type};

impl Assembler<'_> {
    /// Applies `prim` to vectors. The last is of type `from`, and the result of type `to`.
    pub fn apply_to_vectors(
        &mut self,
        prim: Prim,
        operands: &[Value],
        from: Type,
        to: Type,
    ) -> Value {
        let has_instruction = match prim {
            Prim::Math(_)
            | Prim::LeadingZeros
            | Prim::CountOnes
            | Prim::Rem
            | Prim::Shl
            | Prim::Shr => false,
            Prim::Div => to.is_float(),
            Prim::Convert => from.bytes.max(to.bytes) <= 4 || vector_type(from) == vector_type(to),
            _ => true,
        };
        if has_instruction {
            return self.apply(prim, operands, from, to);
        }
        self.each_lane(to, |this, lane| {
            let scalars: SmallVec<[_; 2]> =
                operands.iter().map(|&it| this.lane(it, from, lane)).collect();
            this.apply(prim, &scalars, from, to)
        })
    }

    /// Applies `prim` to scalars, or to vectors if Cranelift can. A shift's amount is a scalar.
    pub fn apply(&mut self, prim: Prim, operands: &[Value], from: Type, to: Type) -> Value {
        let (x, y) = (operands[0], operands[operands.len().min(2) - 1]);
        let (is_vector, is_float, is_signed) =
            (self.type_of(x).is_vector(), from.is_float(), from.is_signed());
        let result = if is_vector { vector_type(to) } else { scalar_type(to) };
        let ins = self.b.ins();
        let value = match prim {
            Prim::Neg => ins.fneg(x),
            Prim::Abs => ins.fabs(x),
            Prim::Sqrt => ins.sqrt(x),
            Prim::Floor => ins.floor(x),
            Prim::Ceil => ins.ceil(x),
            Prim::RoundEven => ins.nearest(x),
            Prim::MulAdd if self.has_fma => ins.fma(x, y, operands[2]),
            Prim::MulAdd => {
                let product = ins.fmul(x, y);
                self.b.ins().fadd(product, operands[2])
            }
            Prim::Math(function) => self.call(function, operands, to),
            Prim::LeadingZeros => ins.clz(x),
            Prim::CountOnes => ins.popcnt(x),
            Prim::Shl => ins.ishl(x, y),
            Prim::Shr if is_signed => ins.sshr(x, y),
            Prim::Shr => ins.ushr(x, y),
            Prim::Rem if is_signed => ins.srem(x, y),
            Prim::Rem => ins.urem(x, y),
            Prim::And => ins.band(x, y),
            Prim::Or => ins.bor(x, y),
            Prim::Xor => ins.bxor(x, y),
            Prim::Add if is_float => ins.fadd(x, y),
            Prim::Add => ins.iadd(x, y),
            Prim::Sub if is_float => ins.fsub(x, y),
            Prim::Sub => ins.isub(x, y),
            Prim::Mul if is_float => ins.fmul(x, y),
            Prim::Mul => ins.imul(x, y),
            Prim::Div if is_float => ins.fdiv(x, y),
            Prim::Div if is_signed => ins.sdiv(x, y),
            Prim::Div => ins.udiv(x, y),
            Prim::Min | Prim::Max if is_float && is_vector && cfg!(target_arch = "x86_64") => {
                self.extreme(prim, x, y)
            }
            Prim::Min if is_float => ins.fmin(x, y),
            Prim::Min if is_signed => ins.smin(x, y),
            Prim::Min => ins.umin(x, y),
            Prim::Max if is_float => ins.fmax(x, y),
            Prim::Max if is_signed => ins.smax(x, y),
            Prim::Max => ins.umax(x, y),
            Prim::Eq if is_float => ins.fcmp(FloatCC::Equal, x, y),
            Prim::Eq => ins.icmp(IntCC::Equal, x, y),
            Prim::Ne if is_float => ins.fcmp(FloatCC::NotEqual, x, y),
            Prim::Ne => ins.icmp(IntCC::NotEqual, x, y),
            Prim::Lt if is_float => ins.fcmp(FloatCC::LessThan, x, y),
            Prim::Lt if is_signed => ins.icmp(IntCC::SignedLessThan, x, y),
            Prim::Lt => ins.icmp(IntCC::UnsignedLessThan, x, y),
            Prim::Le if is_float => ins.fcmp(FloatCC::LessThanOrEqual, x, y),
            Prim::Le if is_signed => ins.icmp(IntCC::SignedLessThanOrEqual, x, y),
            Prim::Le => ins.icmp(IntCC::UnsignedLessThanOrEqual, x, y),
            Prim::Convert => match (is_float, to.is_float()) {
                (true, true) if to.bytes == 8 => ins.fpromote(result, x),
                (true, true) => ins.fdemote(result, x),
                (true, false) if to.is_signed() => ins.fcvt_to_sint_sat(result, x),
                (true, false) => ins.fcvt_to_uint_sat(result, x),
                (false, true) if is_signed || from.bytes < 4 => ins.fcvt_from_sint(result, x),
                (false, true) => ins.fcvt_from_uint(result, x),
                (false, false) => {
                    let resized = match (from.bytes == 8, to.bytes == 8) {
                        (false, true) if is_signed => ins.sextend(result, x),
                        (false, true) => ins.uextend(result, x),
                        (true, false) => ins.ireduce(result, x),
                        _ => x,
                    };
                    let fits = from.bytes < to.bytes && (!is_signed || to.is_signed());
                    if fits { resized } else { self.extend(resized, to) }
                }
            },
            Prim::Bitcast => x,
            Prim::Select if is_vector => self.select(x, y, operands[2]),
            Prim::Select => ins.select(x, y, operands[2]),
        };
        self.bitcast(value, result)
    }

    fn select(&mut self, mask: Value, yes: Value, no: Value) -> Value {
        let mask = self.bitcast(mask, self.type_of(yes));
        self.b.ins().bitselect(mask, yes, no)
    }

    /// x86's own minimum and maximum give the second operand for a NaN or two zeros. Doing both
    /// orders mends that in fewer steps than Cranelift takes, as it also makes the NaN canonical.
    fn extreme(&mut self, prim: Prim, x: Value, y: Value) -> Value {
        let [one, other] = [(x, y), (y, x)].map(|(first, second)| {
            let (low, high) = if prim == Prim::Min { (first, second) } else { (second, first) };
            let mask = self.b.ins().fcmp(FloatCC::LessThan, low, high);
            self.select(mask, first, second)
        });
        let nans = self.b.ins().fcmp(FloatCC::Unordered, x, y);
        let nans = self.bitcast(nans, self.type_of(x));
        let ins = self.b.ins();
        let extreme = if prim == Prim::Min { ins.bor(one, other) } else { ins.band(one, other) };
        self.b.ins().bor(extreme, nans)
    }

    fn call(&mut self, function: Math, operands: &[Value], ty: Type) -> Value {
        let mut signature = Signature::new(self.b.func.signature.call_conv);
        signature.returns.push(AbiParam::new(scalar_type(ty)));
        signature.params = signature.returns.repeat(operands.len());
        let signature = self.b.import_signature(signature);
        let callee = self.b.ins().iconst(types::I64, calls::address(function, ty) as i64);
        let call = self.b.ins().call_indirect(signature, callee, operands);
        self.b.inst_results(call)[0]
    }
}
