//! Types, and the instructions that are pure functions of one thread's values.

// Variants that bear PTX's own names need no comment.
#![allow(missing_docs)]

/// The type of a register or an instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Type {
    Pred,
    B8,
    B16,
    B32,
    B64,
    U8,
    U16,
    U32,
    U64,
    S8,
    S16,
    S32,
    S64,
    U16x2,
    S16x2,
    F16,
    F16x2,
    BF16,
    BF16x2,
    TF32,
    F32,
    F64,
    E4M3x2,
    E5M2x2,
}

impl Type {
    /// The type that a modifier such as `.u32` names.
    pub(crate) fn named(name: &str) -> Option<Self> {
        Some(match name {
            ".pred" => Self::Pred,
            ".b8" => Self::B8,
            ".b16" => Self::B16,
            ".b32" => Self::B32,
            ".b64" => Self::B64,
            ".u8" => Self::U8,
            ".u16" => Self::U16,
            ".u32" => Self::U32,
            ".u64" => Self::U64,
            ".s8" => Self::S8,
            ".s16" => Self::S16,
            ".s32" => Self::S32,
            ".s64" => Self::S64,
            ".u16x2" => Self::U16x2,
            ".s16x2" => Self::S16x2,
            ".f16" => Self::F16,
            ".f16x2" => Self::F16x2,
            ".bf16" => Self::BF16,
            ".bf16x2" => Self::BF16x2,
            ".tf32" => Self::TF32,
            ".f32" => Self::F32,
            ".f64" => Self::F64,
            ".e4m3x2" => Self::E4M3x2,
            ".e5m2x2" => Self::E5M2x2,
            _ => return None,
        })
    }

    /// Its width; 1 for a predicate.
    pub const fn bits(self) -> u32 {
        match self {
            Self::Pred => 1,
            Self::B8 | Self::U8 | Self::S8 => 8,
            Self::B16 | Self::U16 | Self::S16 | Self::F16 | Self::BF16 | Self::E4M3x2 | Self::E5M2x2 => 16,
            Self::B64 | Self::U64 | Self::S64 | Self::F64 => 64,
            _ => 32,
        }
    }

    /// Its size in memory.
    pub const fn bytes(self) -> u32 {
        self.bits().div_ceil(8)
    }

    /// Whether it is one signed integer.
    pub const fn is_signed(self) -> bool {
        matches!(self, Self::S8 | Self::S16 | Self::S32 | Self::S64)
    }

    /// Whether it is a floating-point number, or a pair of them.
    pub const fn is_float(self) -> bool {
        use Type::*;
        matches!(self, F16 | F16x2 | BF16 | BF16x2 | TF32 | F32 | F64 | E4M3x2 | E5M2x2)
    }

    /// Drops the bits above its width, and fills them with its sign if it is signed, else with zeros.
    #[inline]
    pub const fn extend(self, bits: u64) -> u64 {
        let spare = 64 - self.bits();
        if self.is_signed() { ((bits << spare) as i64 >> spare) as u64 } else { bits << spare >> spare }
    }
}

/// A pure function of up to five values. Only `Compare` has a second output.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Computation {
    /// Integer, bit and predicate operations. `ty` is the type of the first input.
    Integer {
        op: IntegerOp,
        ty: Type,
    },
    /// `add.cc`, `addc`, `subc`, `madc` and the like, which read or write the thread's carry flag.
    Carry {
        op: CarryOp,
        ty: Type,
        carry_in: bool,
        carry_out: bool,
    },
    Float {
        op: FloatOp,
        ty: Type,
        mode: FloatMode,
    },
    /// `setp` if `result` is `Pred`, else `set`. `combine` joins the outcome with the third input.
    Compare {
        comparison: Comparison,
        ty: Type,
        flush: bool,
        combine: Option<Logic>,
        result: Type,
    },
    /// `selp`: the first input if the third is true, else the second.
    Select {
        ty: Type,
    },
    /// `slct`: the first input if the third, of type `by`, is at least 0.
    SelectBySign {
        ty: Type,
        by: Type,
        flush: bool,
    },
    /// `testp`.
    Test {
        class: FloatClass,
        ty: Type,
    },
    /// `cvt`. `integral` is for `.rni` and its kin. A pair made from `F32` takes two inputs, the upper first.
    Convert {
        to: Type,
        from: Type,
        mode: FloatMode,
        integral: bool,
    },
    /// `cvt.pack.sat`, to fields of 2, 4, 8 or 16 bits.
    ConvertPack {
        bits: u8,
        signed: bool,
    },
    /// `vadd`, `vabsdiff4` and the other video instructions.
    Video(Video),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum IntegerOp {
    Add,
    Sub,
    AddSat,
    SubSat,
    MulLo,
    MulHi,
    MulWide,
    MadLo,
    MadHi,
    MadHiSat,
    MadWide,
    Mul24Lo,
    Mul24Hi,
    Mad24Lo,
    Mad24Hi,
    Mad24HiSat,
    Sad,
    Div,
    Rem,
    Abs,
    Neg,
    Min,
    Max,
    MinRelu,
    MaxRelu,
    And,
    Or,
    Xor,
    Not,
    Cnot,
    /// The fourth input is the truth table.
    Lop3,
    Shl,
    Shr,
    /// `shf`.
    Funnel {
        left: bool,
        clamp: bool,
    },
    Popc,
    Clz,
    Brev,
    Bfind {
        shift_amount: bool,
    },
    Fns,
    Bfe,
    Bfi,
    Bmsk {
        clamp: bool,
    },
    Szext {
        clamp: bool,
    },
    Prmt(PermuteMode),
    Dp4a {
        b_signed: bool,
    },
    Dp2a {
        b_signed: bool,
        high: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum PermuteMode {
    Generic,
    F4e,
    B4e,
    Rc8,
    Ecl,
    Ecr,
    Rc16,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum CarryOp {
    Add,
    Sub,
    MadLo,
    MadHi,
}

/// `.approx` and `.full` forms of `div`, `rcp` and `sqrt` that are not listed decode as exact ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum FloatOp {
    Add,
    Sub,
    Mul,
    /// `fma` and `mad`.
    Fma,
    Div,
    /// `div.approx`, which multiplies by the reciprocal.
    DivApprox,
    Rcp,
    Sqrt,
    Rsqrt,
    Abs,
    Neg,
    /// The second input with the sign of the first.
    Copysign,
    /// With `nan`, a NaN wins. With `xorsign_abs`, magnitudes are compared and the signs multiplied.
    Min {
        nan: bool,
        xorsign_abs: bool,
    },
    Max {
        nan: bool,
        xorsign_abs: bool,
    },
    Sin,
    Cos,
    Lg2,
    Ex2,
    Tanh,
}

/// The modifiers of a floating-point instruction. The default is plain IEEE arithmetic.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct FloatMode {
    pub rounding: Rounding,
    /// `.ftz`.
    pub flush: bool,
    /// `.sat`: to [0, 1] for a float, and to its range for an integer.
    pub saturate: bool,
    /// `.relu`.
    pub relu: bool,
    /// `.satfinite`.
    pub finite: bool,
}

impl FloatMode {
    /// To the nearest, with no modifier.
    pub const PLAIN: Self =
        Self { rounding: Rounding::Nearest, flush: false, saturate: false, relu: false, finite: false };
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Rounding {
    /// Ties go to even.
    #[default]
    Nearest,
    /// `.rna`: ties go away from zero.
    NearestAway,
    Zero,
    Down,
    Up,
}

/// `lo`, `ls`, `hi` and `hs` decode as `Lt`, `Le`, `Gt` and `Ge` on an unsigned type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Comparison {
    Eq,
    Ne,
    Lt,
    Le,
    Gt,
    Ge,
    Equ,
    Neu,
    Ltu,
    Leu,
    Gtu,
    Geu,
    Num,
    Nan,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Logic {
    And,
    Or,
    Xor,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum FloatClass {
    Finite,
    Infinite,
    Number,
    NotANumber,
    Normal,
    Subnormal,
}

/// A video instruction on whole registers, with no selectors or masks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Video {
    pub op: VideoOp,
    /// How many values a register holds: 1, 2 or 4.
    pub lanes: u8,
    /// Whether the result, the first input and the second are signed.
    pub signed: [bool; 3],
    pub saturate: bool,
    /// `.add`: sums the results and the third input.
    pub accumulate: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum VideoOp {
    Add,
    Sub,
    Average,
    AbsDiff,
    Min,
    Max,
    Set(Comparison),
}
