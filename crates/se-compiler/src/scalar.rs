//! The few types and scalar operations that emitters implement. Lowering builds the rest from them.

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Class {
    Pred,
    Signed,
    Unsigned,
    Float,
}

/// Floats have 4 or 8 bytes. Narrower integers are only loaded, stored, selected and converted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Type {
    pub class: Class,
    pub bytes: u8,
}

impl Type {
    pub const PRED: Self = Self { class: Class::Pred, bytes: 1 };
    pub const U16: Self = Self { class: Class::Unsigned, bytes: 2 };
    pub const U32: Self = Self { class: Class::Unsigned, bytes: 4 };
    pub const S32: Self = Self { class: Class::Signed, bytes: 4 };
    pub const S64: Self = Self { class: Class::Signed, bytes: 8 };
    pub const F32: Self = Self { class: Class::Float, bytes: 4 };

    pub fn size(self) -> usize {
        self.bytes.into()
    }

    pub fn bits(self) -> i64 {
        8 * i64::from(self.bytes)
    }

    pub fn is_float(self) -> bool {
        self.class == Class::Float
    }

    pub fn is_signed(self) -> bool {
        self.class == Class::Signed
    }

    /// The type of this size in another class.
    pub fn with(self, class: Class) -> Self {
        Self { class, ..self }
    }

    /// The bits of the value nearest to `value`, for a float, or of its low part, for an integer.
    pub fn encode(self, value: i64) -> u64 {
        match self.class {
            Class::Float => self.encode_float(value as f64),
            Class::Pred => u64::from(value != 0),
            _ => value as u64 & u64::MAX >> (64 - self.bits()),
        }
    }

    pub fn encode_float(self, value: f64) -> u64 {
        if self.bytes == 4 { (value as f32).to_bits().into() } else { value.to_bits() }
    }

    /// An integer's bits, extended by its sign or by zeros.
    pub fn decode(self, bits: u64) -> i64 {
        let spare = if self.is_signed() { 64 - self.bits() } else { 0 };
        (bits as i64) << spare >> spare
    }

    pub fn decode_float(self, bits: u64) -> f64 {
        if self.bytes == 4 { f32::from_bits(bits as u32).into() } else { f64::from_bits(bits) }
    }

    /// The bits of the lowest and highest values.
    pub fn range(self) -> [u64; 2] {
        match self.class {
            Class::Float => [f64::NEG_INFINITY, f64::INFINITY].map(|it| self.encode_float(it)),
            Class::Signed => [1 << (self.bits() - 1), (1 << (self.bits() - 1)) - 1],
            _ => [0, self.encode(-1)],
        }
    }
}

/// A scalar operation. Its operands have one type, except that `Select` starts with a predicate.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Prim {
    // Of floats.
    Neg,
    Abs,
    Sqrt,
    Floor,
    Ceil,
    RoundEven,
    /// `x * y + z`, with one rounding or two.
    MulAdd,
    Math(Math),
    // Of integers.
    LeadingZeros,
    CountOnes,
    /// By less than the width.
    Shl,
    /// By less than the width, and arithmetic if signed.
    Shr,
    /// Never by zero, and never overflowing.
    Rem,
    // Of integers and predicates.
    And,
    Or,
    Xor,
    // Of floats and integers, which wrap.
    Add,
    Sub,
    Mul,
    /// For integers, as `Rem`.
    Div,
    /// NaN if either is.
    Min,
    Max,
    Eq,
    Ne,
    Lt,
    Le,
    /// Between numbers. A float goes only to 32 or 64 bits, saturates, and gives 0 for NaN.
    Convert,
    /// Between a float and an integer.
    Bitcast,
    Select,
}

impl Prim {
    /// The value that changes nothing, if this is associative and commutative.
    pub fn identity(self, ty: Type) -> Option<u64> {
        match self {
            Self::Add | Self::Or | Self::Xor => Some(0),
            Self::Mul => Some(ty.encode(1)),
            Self::And => Some(ty.encode(-1)),
            Self::Max => Some(ty.range()[0]),
            Self::Min => Some(ty.range()[1]),
            _ => None,
        }
    }

    /// The result for two constants, if this is simple enough to work out while compiling.
    pub fn fold(self, ty: Type, operands: [u64; 2]) -> Option<u64> {
        let [x, y] = operands.map(|bits| ty.decode_float(bits));
        let [i, j] = operands.map(|bits| ty.decode(bits));
        let order = match ty.class {
            Class::Float => x.partial_cmp(&y)?,
            Class::Signed => i.cmp(&j),
            _ => operands[0].cmp(&operands[1]),
        };
        let number = |float, integer| match ty.class {
            Class::Float => ty.encode_float(float),
            _ => ty.encode(integer),
        };
        Some(match self {
            Self::Add => number(x + y, i.wrapping_add(j)),
            Self::Sub => number(x - y, i.wrapping_sub(j)),
            Self::Mul => number(x * y, i.wrapping_mul(j)),
            Self::Eq => order.is_eq().into(),
            Self::Ne => order.is_ne().into(),
            Self::Lt => order.is_lt().into(),
            Self::Le => order.is_le().into(),
            _ => return None,
        })
    }
}

/// A function of C's math library. Each has that library's name, in lower case.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Math {
    Atan2,
    Cbrt,
    Cos,
    Erf,
    Exp,
    Expm1,
    Fmod,
    Log,
    Log1p,
    Pow,
    Sin,
    Tan,
    Tanh,
}
