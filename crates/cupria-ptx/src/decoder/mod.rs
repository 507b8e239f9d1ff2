//! Turns an opcode, its modifiers and its operands into operations.
//!
//! A decoder takes the modifiers that it knows. If any is left over, the instruction is a form that is not
//! supported, perhaps of a later PTX. Operands that do not fit a known form are an error.

mod bulk;
mod control;
mod float;
mod integer;
mod matrix;
mod mbarrier;
mod memory;
mod operands;
mod texture;

use std::fmt;

use crate::parser::{Argument, Body};
use crate::{Computation, Error, Function, Operand, Operation, Type};
pub(crate) use operands::source;

/// An opcode with its modifiers, each of which has its dot.
pub(crate) struct Mnemonic<'a> {
    pub(crate) opcode: &'a str,
    pub(crate) modifiers: Vec<&'a str>,
}

/// Opcodes of texture queries, of GPUs after Hopper and the like, none of whose forms is supported.
#[rustfmt::skip]
const LEFT_OUT: &[&str] = &[
    "clmad", "clusterlaunchcontrol", "fabric", "istypep", "multimem", "spcompress", "spdecompress", "suq",
    "sured", "tcgen05", "tld4", "txq", "vmad", "vshl", "vshr",
];

impl Mnemonic<'_> {
    /// Whether it is unsupported whatever its operands are, which then need not be read.
    pub(crate) fn is_left_out(&self) -> bool {
        let has = |modifier| self.modifiers.contains(&modifier);
        match self.opcode {
            "st" => has(".bulk"),
            "mma" => has(".block_scale"),
            opcode => LEFT_OUT.contains(&opcode),
        }
    }

    pub(crate) fn unsupported(&self) -> Operation {
        Operation::Unsupported { name: self.to_string() }
    }
}

impl fmt::Display for Mnemonic<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}{}", self.opcode, self.modifiers.concat())
    }
}

pub(crate) enum Refusal {
    Unsupported,
    Invalid(Error),
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self::Invalid(error)
    }
}

type Decoded<T = ()> = Result<T, Refusal>;
type Decode = fn(&mut Decoder<'_, '_>) -> Decoded;

pub(crate) fn for_opcode(opcode: &str) -> Option<Decode> {
    Some(match opcode {
        "add" | "sub" | "mul" | "mad" | "div" | "abs" | "neg" | "min" | "max" => |decoder| {
            let is_float = |&word: &&str| word == ".f32x2" || Type::named(word).is_some_and(Type::is_float);
            if decoder.modifiers.iter().any(is_float) {
                float::arithmetic(decoder)
            } else {
                integer::arithmetic(decoder)
            }
        },
        "addc" | "subc" | "madc" => integer::carry,
        "mul24" | "mad24" | "sad" | "rem" | "dp4a" | "dp2a" => integer::arithmetic,
        "and" | "or" | "xor" | "not" | "cnot" | "lop3" | "shl" | "shr" | "shf" | "popc" | "clz" | "brev"
        | "bfind" | "fns" | "bfe" | "bfi" | "bmsk" | "szext" | "prmt" => integer::bits,
        "vadd" | "vsub" | "vabsdiff" | "vmin" | "vmax" | "vset" | "vadd2" | "vsub2" | "vavrg2"
        | "vabsdiff2" | "vmin2" | "vmax2" | "vset2" | "vadd4" | "vsub4" | "vavrg4" | "vabsdiff4"
        | "vmin4" | "vmax4" | "vset4" => integer::video,
        "fma" | "rcp" | "sqrt" | "rsqrt" | "copysign" | "sin" | "cos" | "lg2" | "ex2" | "tanh" => {
            float::arithmetic
        }
        "set" | "setp" => float::compare,
        "selp" | "slct" => float::select,
        "testp" => float::test,
        "cvt" => float::convert,
        "mov" => memory::copy,
        "ld" | "ldu" => memory::load,
        "st" => memory::store,
        "atom" | "red" => memory::atomic,
        "cvta" | "isspacep" => memory::convert_address,
        "cp" => memory::copy_async,
        "tex" => texture::sample,
        "suld" | "sust" => texture::surface,
        "mbarrier" => mbarrier::operation,
        "alloca" | "stacksave" | "stackrestore" => memory::stack,
        "ldmatrix" | "stmatrix" | "movmatrix" => matrix::move_tiles,
        "mma" => matrix::mma,
        "wmma" => matrix::wmma,
        "wgmma" => matrix::wgmma,
        "tensormap" => bulk::change_tensor_map,
        "mapa" | "getctarank" => memory::cluster_address,
        "elect" => control::elect,
        "fence" | "membar" => memory::fence,
        "prefetch" | "prefetchu" | "applypriority" | "discard" | "createpolicy" | "pmevent"
        | "griddepcontrol" | "setmaxnreg" => |decoder| decoder.emit(Operation::Hint),
        "bar" | "barrier" => control::barrier,
        "vote" => control::vote,
        "shfl" => control::shuffle,
        "match" => control::match_values,
        "redux" => control::reduce,
        "call" => control::call,
        "activemask" | "nanosleep" | "ret" | "exit" | "trap" | "brkpt" => control::simple,
        _ => return None,
    })
}

pub(crate) fn run<'a>(
    decode: Decode,
    mnemonic: &Mnemonic<'a>,
    arguments: &[Argument],
    body: &mut Body<'a>,
    functions: &[Function],
) -> Result<(), Error> {
    let opcode = mnemonic.opcode;
    let modifiers = mnemonic.modifiers.clone();
    let outcome = if arguments.iter().any(|argument| matches!(argument, Argument::Opaque)) {
        Err(Refusal::Unsupported)
    } else {
        decode(&mut Decoder { opcode, modifiers, arguments, body, functions })
    };
    match outcome {
        Ok(()) => {}
        Err(Refusal::Unsupported) => body.emit(mnemonic.unsupported()),
        Err(Refusal::Invalid(error)) => return Err(body.error(format!("in `{mnemonic}`, {}", error.message))),
    }
    Ok(())
}

pub(crate) struct Decoder<'d, 'a> {
    opcode: &'a str,
    /// Those that have not been taken yet.
    modifiers: Vec<&'a str>,
    arguments: &'d [Argument],
    body: &'d mut Body<'a>,
    functions: &'d [Function],
}

impl<'d> Decoder<'d, '_> {
    fn invalid(&self, message: impl Into<String>) -> Refusal {
        self.body.error(message).into()
    }

    /// Takes the first modifier that `meaning` knows.
    fn take<T>(&mut self, meaning: impl Fn(&str) -> Option<T>) -> Option<T> {
        let (index, found) =
            self.modifiers.iter().enumerate().find_map(|(index, word)| Some((index, meaning(word)?)))?;
        self.modifiers.remove(index);
        Some(found)
    }

    fn flag(&mut self, name: &str) -> bool {
        self.choice(&[(name, ())]).is_some()
    }

    fn choice<T: Copy>(&mut self, choices: &[(&str, T)]) -> Option<T> {
        self.take(|word| choices.iter().find(|choice| choice.0 == word).map(|choice| choice.1))
    }

    fn ignore(&mut self, names: &[&str]) {
        self.modifiers.retain(|word| !names.contains(word));
    }

    /// Refuses an instruction that lacks a modifier. One that is not known may stand in its place.
    fn require<T>(&self, found: Option<T>, what: &str) -> Decoded<T> {
        found.ok_or_else(|| match self.modifiers.iter().all(|word| Type::named(word).is_some()) {
            true => self.invalid(format!("{what} is missing")),
            false => Refusal::Unsupported,
        })
    }

    fn required_choice<T: Copy>(&mut self, choices: &[(&str, T)]) -> Decoded<T> {
        let found = self.choice(choices);
        self.require(found, "a mode")
    }

    /// Takes the next type, which must be one that `is_allowed`.
    fn ty(&mut self, is_allowed: impl Fn(Type) -> bool) -> Decoded<Type> {
        let found = self.take(Type::named);
        Some(self.require(found, "a type")?).filter(|&ty| is_allowed(ty)).ok_or(Refusal::Unsupported)
    }

    /// The operands, once every modifier has been taken: `required` of them and at most `optional` more.
    fn operands(&self, required: usize, optional: usize) -> Decoded<&'d [Argument]> {
        let count = self.arguments.len();
        if !self.modifiers.is_empty() {
            Err(Refusal::Unsupported)
        } else if (required..=required + optional).contains(&count) {
            Ok(self.arguments)
        } else {
            Err(self.invalid(format!("expected {required} operands, found {count}")))
        }
    }

    fn emit(&mut self, operation: Operation) -> Decoded {
        self.body.emit(operation);
        Ok(())
    }

    /// Emits a computation whose operands are a result and then the inputs.
    fn compute(&mut self, op: Computation, result: Type, input_types: &[Type]) -> Decoded {
        let arguments = self.operands(1 + input_types.len(), 0)?;
        let outputs = if matches!(op, Computation::Compare { result: Type::Pred, .. }) {
            let (first, second) = self.destination_and_predicate(&arguments[0], result)?;
            [Some(first), second]
        } else {
            [Some(self.destination(&arguments[0], result)?), None]
        };
        let mut inputs = [Operand::Immediate(0); 5];
        for ((input, argument), &ty) in inputs.iter_mut().zip(&arguments[1..]).zip(input_types) {
            *input = self.source(argument, ty)?;
        }
        self.emit(Operation::Compute { op, outputs, inputs })
    }
}
