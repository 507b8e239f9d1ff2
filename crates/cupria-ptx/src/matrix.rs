//! Tensor-core instructions, and how a warp's registers hold a matrix.

// Variants that bear PTX's own names need no comment.
#![allow(missing_docs)]

use crate::{Address, Operand, Register, Rounding, Space};

/// The type of a matrix's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Element {
    F16,
    BF16,
    TF32,
    F32,
    F64,
    E4M3,
    E5M2,
    S32,
    S8,
    U8,
    S4,
    U4,
    B1,
}

impl Element {
    pub const fn bits(self) -> usize {
        match self {
            Self::F64 => 64,
            Self::TF32 | Self::F32 | Self::S32 => 32,
            Self::F16 | Self::BF16 => 16,
            Self::E4M3 | Self::E5M2 | Self::S8 | Self::U8 => 8,
            Self::S4 | Self::U4 => 4,
            Self::B1 => 1,
        }
    }

    pub const fn per_register(self) -> usize {
        32_usize.div_ceil(self.bits())
    }

    pub const fn is_integer(self) -> bool {
        matches!(self, Self::S32 | Self::S8 | Self::U8 | Self::S4 | Self::U4 | Self::B1)
    }
}

/// Which lane holds which element.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Layout {
    /// Four lanes share a row, each with `run` neighbours at a time. A lane's runs go down a tile of
    /// `height` rows, then along it, and then to the next tile.
    Tiles { height: u8, run: u8 },
    /// An accumulator with the layout of its transpose, which only `wmma`'s `m8n32k16` has.
    Transposed,
    /// The halves of `mma.m8n8k4`, where each pair of quads has eight rows of its own. A lane holds a row.
    QuadRows,
    /// The same, where a lane holds four elements of a column.
    QuadColumns,
    /// That shape's accumulator of floats.
    QuadFloats,
}

/// A matrix in a warp's registers. B is taken transposed, so that the rows of both factors run along K.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Fragment {
    pub element: Element,
    pub rows: usize,
    pub columns: usize,
    pub layout: Layout,
}

impl Fragment {
    pub const fn per_lane(&self) -> usize {
        self.rows * self.columns / 32
    }

    pub const fn registers(&self) -> usize {
        self.per_lane() / self.element.per_register()
    }

    /// The row and the column of a lane's `index`-th element.
    pub fn position(&self, lane: usize, index: usize) -> (usize, usize) {
        let (quad, member) = (lane / 4, lane % 4);
        let first_of_quad = quad % 4 * 8 + quad / 4 * 4;
        match self.layout {
            Layout::Tiles { height, run } => {
                let height = usize::from(height);
                let run = usize::from(run);
                let (down, along, number) = (height / 8, self.columns / (4 * run), index / run);
                let row = quad + 8 * (number % down) + height * (number / (down * along));
                (row, (number / down % along * 4 + member) * run + index % run)
            }
            Layout::Transposed => (2 * member + index % 2, quad + 8 * (index / 2)),
            Layout::QuadRows => (first_of_quad + member, index),
            Layout::QuadColumns => (first_of_quad + index, member),
            Layout::QuadFloats => (first_of_quad + (lane & 1) + (index & 2), (index & 5) + (lane & 2)),
        }
    }
}

/// How the products of a row and a column are summed. All but the last two are an H100's ways, which
/// PTX leaves open.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Summation {
    /// `terms` products at a time and the sum so far are aligned to the largest exponent among them, and
    /// cut to `bits` bits after its point.
    Aligned { terms: usize, bits: u32 },
    /// Alternate pairs of 8-bit floats go through two products of halves, and C is added last.
    AsHalves,
    /// The products are summed as floats, and C is added last. A result of halves is rounded once.
    AsFloats,
    /// One `fma` after another.
    Doubles(Rounding),
    /// With `xor`, bits are joined by that in place of a product.
    Integers { saturate: bool, xor: bool },
}

/// Where a factor is.
#[derive(Clone, Debug, PartialEq)]
pub enum Factor {
    Registers(Vec<Operand>),
    /// In shared memory, as a `wgmma` descriptor says. It is transposed if K is not its innermost axis.
    Shared {
        descriptor: Operand,
        is_transposed: bool,
    },
}

/// `D = A B + C`, for one warp. Of a `wgmma`, that is 16 rows.
#[derive(Clone, Debug, PartialEq)]
pub struct Product {
    /// Those of A, B, C and D.
    pub fragments: [Fragment; 4],
    pub summation: Summation,
    pub is_negated: bool,
    pub factors: [Factor; 2],
    pub addend: Vec<Operand>,
    /// A predicate. Where it is false, C counts as zero.
    pub adds: Operand,
    pub to: Vec<Register>,
}

/// How a fragment lies in memory.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Arrangement {
    /// `ldmatrix` and `stmatrix`: each lane gives the address of one row.
    RowAddresses,
    /// `wmma`: all lanes give one address, and the elements from one row or column to the next.
    Strided(Operand),
}

/// A fragment's place in memory.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct MatrixAccess {
    pub fragment: Fragment,
    pub space: Space,
    pub address: Address,
    pub arrangement: Arrangement,
    /// Whether memory holds the fragment's columns, and not its rows. With row addresses, that holds for each
    /// 8 rows by themselves.
    pub is_transposed: bool,
}
