//! Tensor-core instructions.

use cupria_ptx::{self as ptx, Arrangement, Factor, Fragment, Operand, Order, Register, Type};

use super::Lowering;
use crate::interpreter::code::{Collective, Kind, Lists, MatrixAccess, Product};
use crate::interpreter::registers::{ALL_LANES, Class, Reg};

impl Lowering<'_, '_> {
    /// They need a whole warp at once, and a loop that spins may have split it.
    fn gather_warp(&mut self) {
        self.collective(Collective::Sync, [None; 2], Some(Operand::Immediate(ALL_LANES.into())), &[]);
    }

    fn fragment(&mut self, fragment: &Fragment, registers: &[Operand]) -> Vec<Reg> {
        let class = Class::of_bits(fragment.element.bits().max(32) as u32);
        registers.iter().map(|&register| self.operand(register, class)).collect()
    }

    fn access_matrix(
        &mut self,
        kind: fn(Box<MatrixAccess>) -> Kind,
        matrix: ptx::MatrixAccess,
        lists: Lists,
    ) {
        let (access, base) = self.access(matrix.space, Order::Weak, Type::B8, 1, matrix.address);
        let stride = match matrix.arrangement {
            Arrangement::RowAddresses => Reg::ABSENT,
            Arrangement::Strided(stride) => self.narrow(Some(stride)),
        };
        let mapping = self.decoder.mapping(matrix.fragment);
        self.gather_warp();
        self.emit_with_lists(
            kind(Box::new(MatrixAccess { access, mapping, is_transposed: matrix.is_transposed })),
            &[base, stride],
            lists,
        );
    }

    pub(super) fn load_matrix(&mut self, matrix: ptx::MatrixAccess, to: &[Register]) {
        let outputs = to.iter().map(|&register| self.register(register)).collect();
        self.access_matrix(Kind::LoadMatrix, matrix, Lists { outputs, inputs: Vec::new() });
    }

    pub(super) fn store_matrix(&mut self, matrix: ptx::MatrixAccess, from: &[Operand]) {
        let inputs = self.fragment(&matrix.fragment, from);
        self.access_matrix(Kind::StoreMatrix, matrix, Lists { outputs: Vec::new(), inputs });
    }

    pub(super) fn transpose(&mut self, to: Register, from: Operand) {
        let from = self.narrow(Some(from));
        self.gather_warp();
        self.emit(Kind::Transpose, &[self.register(to)], &[from]);
    }

    pub(super) fn multiply(&mut self, product: &ptx::Product) {
        let mut inputs = [Reg::ABSENT; 3];
        let mut listed = Vec::new();
        let mut transposes = [false; 2];
        for (index, factor) in product.factors.iter().enumerate() {
            match *factor {
                Factor::Registers(ref registers) => {
                    listed.extend(self.fragment(&product.fragments[index], registers))
                }
                Factor::Shared { descriptor, is_transposed } => {
                    (inputs[index], transposes[index]) =
                        (self.operand(descriptor, Class::Wide), is_transposed);
                }
            }
        }
        listed.extend(self.fragment(&product.fragments[2], &product.addend));
        inputs[2] = self.operand(product.adds, Class::Predicate);
        let lists = Lists {
            outputs: product.to.iter().map(|&register| self.register(register)).collect(),
            inputs: listed,
        };
        let mappings = product.fragments.map(|fragment| self.decoder.mapping(fragment));
        let product = Product {
            mappings,
            summation: product.summation,
            is_negated: product.is_negated,
            is_transposed: transposes,
        };
        self.gather_warp();
        self.emit_with_lists(Kind::Multiply(Box::new(product)), &inputs, lists);
    }
}
