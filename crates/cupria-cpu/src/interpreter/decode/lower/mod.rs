//! Translates instructions one by one. Registers keep their numbers.

mod bulk;
mod matrix;
mod special;

use std::collections::HashMap;

use cupria_ptx::{
    self as ptx, Address, BarrierKind, Base, Callee, Computation, Engine, Function, IntegerOp, Operand,
    Operation, Order, Register, Space, Symbol, Type,
};

use super::{Decoded, Decoder, Needs};
use crate::interpreter::address::{self, PARAM_ADDRESS};
use crate::interpreter::code::{
    Access, Arrival, Call, Collective, Copy, Formula, Kind, Lists, Op, ParamRow, Prologue, Routine, Slot,
    Source, SurfaceAccess, WARP_ROWS, block_rows, launch_rows,
};
use crate::interpreter::placement::Placement;
use crate::interpreter::registers::{Bank, Class, Reg, RowAllocator};
use crate::interpreter::vector;

/// The function's ops, and how many registers they number.
pub(super) fn lower(decoder: &mut Decoder<'_>, function: &Function) -> (Decoded, usize) {
    let mut lowering = Lowering {
        decoder,
        function,
        ops: Vec::new(),
        template: Op::new(Kind::Trap, Source { line: function.line, ..Source::default() }),
        has_no_line: false,
        needs: Needs::default(),
        frame_size: function.frame_size,
        last_addressed: None,
        call_slots: Vec::new(),
        results: Vec::new(),
        launch_rows: RowAllocator::new(Bank::Launch, launch_rows::COUNT),
        params: HashMap::new(),
    };
    let params = lowering.slots(&function.params);
    lowering.results = lowering.slots(&function.results);
    if !function.instructions.is_empty() {
        lowering.body(&params);
    }
    // Locals come before the arguments of calls, which nothing points to.
    let addressable = lowering.last_addressed.map_or(0, |last| {
        let later = lowering.call_slots.iter().map(|slot| slot.offset).filter(|&offset| offset > last);
        later.fold(function.frame_size, u32::min)
    });
    let routine = Routine {
        name: function.name.clone(),
        ops: lowering.ops,
        frame_size: lowering.frame_size,
        addressable,
        params,
        results: lowering.results,
        locations: function.locations.clone(),
        ..Routine::default()
    };
    let param_rows = lowering.params.into_iter().map(|((offset, ty, _), row)| ParamRow { row, offset, ty });
    let prologues = [
        lowering.launch_rows,
        RowAllocator::new(Bank::Block, block_rows::COUNT),
        RowAllocator::new(Bank::Warp, WARP_ROWS),
    ]
    .map(|rows| Prologue { rows, ops: Vec::new() });
    (
        Decoded { routine, needs: lowering.needs, param_rows: param_rows.collect(), prologues },
        function.registers.len(),
    )
}

struct Lowering<'a, 'b> {
    decoder: &'a mut Decoder<'b>,
    function: &'a Function,
    ops: Vec<Op>,
    /// The current instruction's guard and source.
    template: Op,
    /// Whether the compiler gave it line 0, as it does for code that it has merged.
    has_no_line: bool,
    needs: Needs,
    frame_size: u32,
    /// The highest offset in the frame whose address is taken.
    last_addressed: Option<u32>,
    call_slots: Vec<Slot>,
    results: Vec<Slot>,
    launch_rows: RowAllocator,
    params: HashMap<(usize, Type, Class), Reg>,
}

impl Lowering<'_, '_> {
    fn body(&mut self, params: &[Slot]) {
        let function = self.function;
        self.transfer(&function.params, params, false);
        let mut starts = Vec::new();
        for instruction in &function.instructions {
            starts.push(self.ops.len() as u32);
            // Code that the compiler gives no line is reported at the line before it.
            let has_line =
                |&index: &u32| function.locations.get(index as usize).is_some_and(|at| at.line != 0);
            self.has_no_line = instruction.location.is_some_and(|index| !has_line(&index));
            let location = instruction.location.filter(has_line).or(self.template.source.location);
            self.template.source = Source { line: instruction.line, location, place: 0 };
            self.template.guard = self.optional(instruction.guard.map(|guard| guard.predicate));
            self.template.negation =
                if instruction.guard.is_some_and(|guard| guard.negated) { !0 } else { 0 };
            self.operation(&instruction.operation);
        }
        self.ops.iter_mut().flat_map(Op::targets_mut).for_each(|target| *target = starts[*target as usize]);
    }

    fn operation(&mut self, operation: &Operation) {
        match *operation {
            Operation::Compute { op, outputs, inputs } => {
                let outputs = outputs.map(|output| self.optional(output));
                self.compute(Formula::Computation(op), &outputs, &inputs.map(|input| self.value(input)));
            }
            Operation::Move { to, from, .. } => self.copy(to, self.value(from)),
            Operation::Pack { part, to, ref from } => {
                let parts: Vec<_> = from.iter().map(|&part| self.value(part)).collect();
                self.compute(Formula::Pack(part.bits()), &[self.register(to)], &parts);
            }
            Operation::Unpack { part, ref to, from } => {
                let parts: Vec<_> = to.iter().map(|&part| self.register(part)).collect();
                self.compute(Formula::Unpack(part.bits()), &parts, &[self.value(from)]);
            }
            Operation::ReadSpecial { to, special } => self.special(to, special),
            Operation::AddressOf { to, symbol, offset } => self.address_of(to, symbol, offset),
            Operation::ToGeneric { space, to, from, .. } => match address::window(space) {
                0 => self.copy(to, self.value(from)),
                window => self.add(to, self.value(from), window),
            },
            Operation::FromGeneric { space, to, from, .. } => match address::window(space) {
                0 => self.copy(to, self.value(from)),
                window => self.add(to, self.value(from), window.wrapping_neg()),
            },
            Operation::IsSpace { space, is_cluster, to, address } => {
                let address = self.operand(address, Class::Wide);
                self.emit(Kind::IsSpace { space, is_cluster }, &[self.register(to)], &[address]);
            }
            Operation::MapToRank { to, address, rank } => {
                let inputs = [self.operand(address, Class::Wide), self.narrow(Some(rank))];
                self.emit(Kind::MapToRank, &[self.register(to)], &inputs);
            }
            Operation::RankOf { to, address } => {
                let address = self.operand(address, Class::Wide);
                self.emit(Kind::RankOf, &[self.register(to)], &[address]);
            }

            Operation::Load { ref to, .. } if to.len() > 4 => self.unsupported("ld.v8"),
            Operation::Store { ref from, .. } if from.len() > 4 => self.unsupported("st.v8"),
            Operation::Load { space, order, ty, ref to, address } => {
                if !self.read_params(ty, to, address) {
                    let outputs: Vec<_> = to.iter().map(|&register| self.register(register)).collect();
                    let (access, base) = self.access(space, order, ty, to.len(), address);
                    self.emit(Kind::Load(access, None), &outputs, &[base]);
                }
            }
            Operation::Store { space, order, ty, address, ref from } => {
                let (access, base) = self.access(space, order, ty, from.len(), address);
                let values = from.iter().map(|&value| self.operand(value, Class::of_bits(ty.bits())));
                let inputs: Vec<_> = [base].into_iter().chain(values).collect();
                self.emit(Kind::Store(access, None), &[], &inputs);
            }
            Operation::Atomic { op, space, order, ty, to, address, inputs } => {
                let (access, base) = self.access(space, order, ty, 1, address);
                let [b, c] = inputs.map(|input| self.operand(input, Class::Wide));
                self.emit(Kind::Atomic(access, op), &[self.optional(to)], &[base, b, c]);
            }
            Operation::CopyAsync { destination, source, size, source_size } => {
                let (to, to_base) = self.access(Space::Shared, Order::Weak, Type::B8, 1, destination);
                let (from, from_base) = self.access(Space::Global, Order::Weak, Type::B8, 1, source);
                let inputs = [to_base, from_base, self.narrow(Some(source_size))];
                self.emit(Kind::Copy(Box::new(Copy { to, from, size })), &[], &inputs);
            }
            Operation::Sample { ref to, texture, ref coordinates, is_indexed, level } => {
                let outputs: Vec<_> = to.iter().map(|&register| self.register(register)).collect();
                let [handle, x, y, z] = self.indexed(texture, coordinates);
                let level = self.narrow(level);
                let kind = Kind::Sample { axes: coordinates.len().min(3) as u8, is_indexed };
                self.emit(kind, &outputs, &[handle, x, y, z, level]);
            }
            Operation::SurfaceAddress { to, surface, ref coordinates, size, is_write, boundary } => {
                let inputs = self.indexed(surface, coordinates);
                let kind = Kind::SurfaceAddress(SurfaceAccess { size, is_write, boundary });
                self.emit(kind, &[self.register(to)], &inputs);
            }
            Operation::CopyBulk(ref copy) => self.copy_bulk(copy),
            Operation::CommitGroup(engine) => self.emit(Kind::CommitGroup(engine), &[], &[]),
            Operation::WaitForGroups { engine, pending } => {
                self.emit(Kind::WaitForGroups(engine, pending), &[], &[]);
                // Each warp computes its own rows, but a wait is for the whole product.
                if engine == Engine::Wgmma {
                    self.emit(Kind::Barrier(Arrival::Warpgroup), &[], &[]);
                }
            }
            Operation::Mbarrier { action, to, space, address, inputs } => {
                let (access, base) = self.access(space, Order::Weak, Type::B64, 1, address);
                let [count, bytes] = inputs.map(|input| self.narrow(Some(input)));
                self.emit(Kind::Mbarrier(access, action), &[self.optional(to)], &[base, count, bytes]);
            }
            Operation::LoadMatrix { access, ref to } => self.load_matrix(access, to),
            Operation::StoreMatrix { access, ref from } => self.store_matrix(access, from),
            Operation::Transpose { to, from } => self.transpose(to, from),
            Operation::Multiply(ref product) => self.multiply(product),
            Operation::Fence(scope) => self.emit(Kind::Fence(scope), &[], &[]),
            Operation::Hint => {}

            Operation::ClusterArrive => self.emit(Kind::ClusterArrive, &[], &[]),
            Operation::ClusterWait => self.emit(Kind::ClusterWait, &[], &[]),
            Operation::Elect { to, is_leader, mask } => {
                self.collective(Collective::Elect, [Some(to), is_leader], Some(mask), &[])
            }
            Operation::Barrier { kind, id, threads, is_aligned } => {
                let (arrival, to, predicate) = match kind {
                    BarrierKind::Sync => (Arrival::Wait { is_aligned }, None, Reg::ABSENT),
                    BarrierKind::Arrive => (Arrival::Pass, None, Reg::ABSENT),
                    BarrierKind::Reduce { op, to, predicate } => {
                        (Arrival::Reduce(op), Some(to), self.operand(predicate, Class::Predicate))
                    }
                };
                let inputs = [self.narrow(Some(id)), self.narrow(threads), predicate];
                self.emit(Kind::Barrier(arrival), &[self.optional(to)], &inputs);
            }
            Operation::SyncWarp { mask } => self.collective(Collective::Sync, [None; 2], Some(mask), &[]),
            Operation::Vote { mode, to, predicate, mask } => {
                self.collective(Collective::Vote(mode), [Some(to), None], mask, &[predicate]);
            }
            Operation::Shuffle { mode, to, in_range, value, lane, bounds, mask } => {
                self.collective(
                    Collective::Shuffle(mode),
                    [Some(to), in_range],
                    mask,
                    &[value, lane, bounds],
                );
            }
            Operation::Match { all, ty, to, agreed, value, mask } => {
                self.collective(Collective::Match { all, ty }, [Some(to), agreed], Some(mask), &[value]);
            }
            Operation::Reduce { op, ty, to, value, mask } => {
                self.collective(Collective::Reduce(op, ty), [Some(to), None], Some(mask), &[value]);
            }
            Operation::ActiveMask { to } => self.emit(Kind::ActiveMask, &[self.register(to)], &[]),

            Operation::Branch { target } => self.emit(Kind::Jump(target), &[], &[]),
            Operation::BranchIndexed { index, ref targets } => {
                let index = self.narrow(Some(index));
                self.emit(Kind::JumpTable(targets.as_slice().into()), &[], &[index]);
            }
            Operation::Call { callee, ref arguments, ref results } => self.call(callee, arguments, results),
            Operation::Return if self.function.kernel.is_none() => {
                self.transfer(&self.function.results, &self.results.clone(), true);
                self.emit(Kind::Return, &[], &[]);
            }
            Operation::Return | Operation::Exit => self.emit(Kind::Exit, &[], &[]),
            Operation::Trap => self.emit(Kind::Trap, &[], &[]),
            Operation::Sleep { nanoseconds } => {
                let time = self.narrow(Some(nanoseconds));
                self.emit(Kind::Sleep, &[], &[time]);
            }
            Operation::Alloca { ty, to, size, align } => {
                let size = self.operand(size, Class::of_bits(ty.bits()));
                self.emit(Kind::Alloca { align }, &[self.register(to)], &[size]);
            }
            Operation::StackSave { to } => self.emit(Kind::StackSave, &[self.register(to)], &[]),
            Operation::StackRestore { from } => {
                let top = self.narrow(Some(from));
                self.emit(Kind::StackRestore, &[], &[top]);
            }
            Operation::Unsupported { ref name } => self.unsupported(name),
        }
    }

    fn emit(&mut self, kind: Kind, outputs: &[Reg], inputs: &[Reg]) {
        let mut op = Op { kind, lists: None, ..self.template };
        op.outputs.iter_mut().zip(outputs).for_each(|(slot, &reg)| *slot = reg);
        op.inputs.iter_mut().zip(inputs).for_each(|(slot, &reg)| *slot = reg);
        self.ops.push(op);
    }

    fn emit_with_lists(&mut self, kind: Kind, inputs: &[Reg], lists: Lists) {
        self.emit(kind, &[], inputs);
        if let Some(op) = self.ops.last_mut() {
            op.lists = Some(Box::new(lists));
        }
    }

    fn unsupported(&mut self, name: &str) {
        self.emit(Kind::Unsupported(name.into()), &[], &[]);
    }

    fn register(&self, register: Register) -> Reg {
        Reg::own(Class::of_bits(self.function.registers[register.0 as usize].bits()), register.0)
    }

    fn optional(&self, register: Option<Register>) -> Reg {
        register.map_or(Reg::ABSENT, |register| self.register(register))
    }

    fn value(&self, operand: Operand) -> Value {
        match operand {
            Operand::Register(register) => Value::Row(self.register(register)),
            Operand::Immediate(bits) => Value::Constant(bits),
        }
    }

    fn row(&mut self, value: Value, class: Class) -> Reg {
        match value {
            Value::Row(reg) => reg,
            Value::Constant(bits) => self.decoder.constant(bits, class),
        }
    }

    fn operand(&mut self, operand: Operand, class: Class) -> Reg {
        self.row(self.value(operand), class)
    }

    fn narrow(&mut self, operand: Option<Operand>) -> Reg {
        operand.map_or(Reg::ABSENT, |operand| self.operand(operand, Class::Narrow))
    }

    /// A handle, and three coordinates, of which those that are absent read as 0.
    fn indexed(&mut self, handle: Operand, coordinates: &[Operand]) -> [Reg; 4] {
        let [x, y, z] = [0, 1, 2].map(|axis| self.narrow(coordinates.get(axis).copied()));
        [self.operand(handle, Class::Wide), x, y, z]
    }

    fn compute(&mut self, formula: Formula, outputs: &[Reg], values: &[Value]) {
        if let Some(routine) = vector::select(formula, outputs) {
            let fits =
                |(value, class): (&Value, &Class)| !matches!(value, Value::Row(reg) if reg.class != *class);
            if values.len() >= routine.inputs.len() && values.iter().zip(routine.inputs).all(fits) {
                let inputs: Vec<_> =
                    values.iter().zip(routine.inputs).map(|(&v, &c)| self.row(v, c)).collect();
                return self.emit(Kind::Compute(formula, routine.run), outputs, &inputs);
            }
        }
        let class = |value| if matches!(value, Value::Constant(0)) { Class::Absent } else { Class::Wide };
        let inputs: Vec<_> = values.iter().map(|&value| self.row(value, class(value))).collect();
        let kind = match formula {
            Formula::Computation(op @ Computation::Carry { .. }) => Kind::Carry(op),
            _ => Kind::Compute(formula, vector::lane_by_lane),
        };
        self.emit(kind, outputs, &inputs);
    }

    fn copy(&mut self, to: Register, from: Value) {
        let to = self.register(to);
        let from = Value::Row(self.row(from, to.class));
        self.compute(Formula::Move, &[to], &[from]);
    }

    fn add(&mut self, to: Register, from: Value, addend: u64) {
        let sum = Formula::Computation(Computation::Integer { op: IntegerOp::Add, ty: Type::U64 });
        match from {
            Value::Constant(bits) => self.copy(to, Value::Constant(bits.wrapping_add(addend))),
            Value::Row(_) if addend == 0 => self.copy(to, from),
            Value::Row(_) => self.compute(sum, &[self.register(to)], &[from, Value::Constant(addend)]),
        }
    }

    fn collective(
        &mut self,
        kind: Collective,
        to: [Option<Register>; 2],
        mask: Option<Operand>,
        from: &[Operand],
    ) {
        let mask = self.narrow(mask);
        let class = match kind {
            Collective::Match { .. } => Class::Wide,
            Collective::Vote(_) => Class::Predicate,
            _ => Class::Narrow,
        };
        let values = from.iter().map(|&value| self.operand(value, class));
        let inputs: Vec<_> = [mask].into_iter().chain(values).collect();
        self.emit(Kind::Collective(kind), &to.map(|register| self.optional(register)), &inputs);
    }

    /// A symbol's address in its own space; in the frame, its offset.
    fn symbol(&mut self, symbol: Symbol) -> Value {
        match symbol {
            Symbol::Variable(index) => match self.decoder.placements[index as usize] {
                Placement::Allocation(allocation) => Value::Row(self.decoder.address(allocation)),
                Placement::Shared(address) => {
                    self.needs.shared.push(index);
                    Value::Constant(address.into())
                }
            },
            Symbol::Function(function) => {
                self.needs.pointed_to.push(function);
                Value::Constant(address::function_address(function))
            }
            Symbol::Frame(offset) => Value::Constant(offset.into()),
            Symbol::KernelParam(offset) => Value::Constant(u64::from(PARAM_ADDRESS) + u64::from(offset)),
        }
    }

    fn address_of(&mut self, to: Register, symbol: Symbol, offset: i64) {
        if let Symbol::Frame(start) = symbol {
            self.last_addressed = self.last_addressed.max(Some(start));
            self.emit(Kind::FrameAddress(offset.wrapping_add(start.into())), &[self.register(to)], &[]);
        } else {
            let start = self.symbol(symbol);
            self.add(to, start, offset as u64);
        }
    }

    fn access(
        &mut self,
        space: Space,
        order: Order,
        ty: Type,
        count: usize,
        address: Address,
    ) -> (Access, Reg) {
        let base = match address.base {
            Base::Register(register) | Base::Register32(register) => Value::Row(self.register(register)),
            Base::Symbol(symbol) => self.symbol(symbol),
            Base::Zero => Value::Constant(0),
        };
        let (base, offset) = match base {
            Value::Row(reg) => (reg, address.offset),
            Value::Constant(bits) => {
                (self.decoder.constant(0, Class::Narrow), address.offset.wrapping_add(bits as i64))
            }
        };
        let is_short = matches!(address.base, Base::Register32(_)) || address::window(space) != 0;
        let in_frame = matches!(address.base, Base::Symbol(Symbol::Frame(_)));
        (
            Access {
                offset,
                space,
                order,
                ty,
                count: count as u8,
                is_short,
                in_frame,
                may_be_merged: self.has_no_line,
                ..Access::GENERIC
            },
            base,
        )
    }

    /// Turns a load of the kernel's parameters into copies, if it is plainly valid.
    fn read_params(&mut self, ty: Type, to: &[Register], address: Address) -> bool {
        let Base::Symbol(Symbol::KernelParam(start)) = address.base else { return false };
        let params = self.function.kernel.iter().flat_map(|kernel| &kernel.params);
        let end = params.map(|param| param.offset as usize + param.size as usize).max().unwrap_or(0);
        let width = ty.bytes() as usize;
        let size = ty.bytes() as usize * to.len();
        let offset = address.offset.wrapping_add(start.into()) as usize;
        if offset > end || size > end - offset || !offset.is_multiple_of(size) {
            return false;
        }
        for (index, &register) in to.iter().enumerate() {
            let class = self.register(register).class;
            let row = self.params.entry((offset + index * width, ty, class));
            let row = *row.or_insert_with(|| self.launch_rows.next(class));
            self.copy(register, Value::Row(row));
        }
        true
    }

    /// Gives every slot a place in the frame, also those that are registers.
    fn slots(&mut self, slots: &[ptx::Slot]) -> Vec<Slot> {
        let place = |slot: &ptx::Slot| match *slot {
            ptx::Slot::Frame { offset, size } => Slot { offset, size },
            ptx::Slot::Register(register) => {
                let offset = self.frame_size.min(1 << 30).next_multiple_of(8);
                self.frame_size = offset + 8;
                let ty = self.function.registers.get(register.0 as usize);
                Slot { offset, size: ty.map_or(8, |ty| ty.bytes()) }
            }
        };
        slots.iter().map(place).collect()
    }

    /// Moves the slots that are registers to or from their places in the frame.
    fn transfer(&mut self, declared: &[ptx::Slot], placed: &[Slot], is_store: bool) {
        for (slot, place) in declared.iter().zip(placed) {
            let ptx::Slot::Register(register) = *slot else { continue };
            let ty = [Type::B8, Type::B16, Type::B32, Type::B64][place.size.ilog2() as usize];
            let address = Address { base: Base::Symbol(Symbol::Frame(place.offset)), offset: 0 };
            let (space, order) = (Space::Local, Order::Weak);
            self.operation(&if is_store {
                Operation::Store { space, order, ty, address, from: vec![Operand::Register(register)] }
            } else {
                Operation::Load { space, order, ty, address, to: vec![register] }
            });
        }
    }

    fn call(&mut self, callee: Callee, arguments: &[ptx::Slot], results: &[ptx::Slot]) {
        let (direct, pointer) = match callee {
            Callee::Direct(function) => (Some(function), Reg::ABSENT),
            Callee::Indirect(register) => (None, self.register(register)),
        };
        self.needs.callees.extend(direct);
        self.needs.calls_indirectly |= direct.is_none();
        let call = Call { direct, arguments: self.slots(arguments), results: self.slots(results) };
        self.call_slots.extend(call.arguments.iter().chain(&call.results));
        self.transfer(arguments, &call.arguments, true);
        self.emit(Kind::Call(Box::new(call.clone())), &[], &[pointer]);
        self.transfer(results, &call.results, false);
    }
}

/// An input that has no row yet if it is a constant, since its reader chooses the class.
#[derive(Clone, Copy)]
enum Value {
    Row(Reg),
    Constant(u64),
}
