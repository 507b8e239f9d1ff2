//! Which variables each kernel reads and writes, as far as a compiler's PTX shows.

use std::collections::{BTreeMap, HashMap, HashSet};

/// By a variable's symbol, whether it is written.
pub(super) type Accesses = BTreeMap<String, bool>;

/// The body of each function, with its symbol if it is a kernel.
pub(crate) fn bodies(ptx: &str) -> impl Iterator<Item = (Option<&str>, &str)> {
    ptx.split_inclusive("\n}\n").filter(|part| part.ends_with("\n}\n")).map(|part| {
        let (head, body) = part.split_once("\n{").unwrap_or(("", part));
        (head.split_once(".entry ").and_then(|(_, rest)| rest.split('(').next()), body)
    })
}

pub(crate) fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|next: char| !(next.is_alphanumeric() || "_$".contains(next))).filter(|word| !word.is_empty())
}

#[derive(Default)]
pub(super) struct VariableUses {
    of_kernels: HashMap<String, Accesses>,
    /// Any kernel may call the other functions.
    of_functions: Accesses,
}

impl VariableUses {
    /// For those of `variables` that may hold floating-point numbers. With no PTX, each kernel may read them all.
    pub(super) fn read(ptx: &str, variables: &[String]) -> Self {
        let mut uses = Self::default();
        if ptx.is_empty() {
            uses.of_functions.extend(variables.iter().map(|symbol| (symbol.clone(), false)));
            return uses;
        }
        let declared = Vec::from_iter(ptx.lines().filter_map(Declaration::of));
        let names = |is_wanted: fn(&&Declaration<'_>) -> bool| -> HashSet<_> {
            declared.iter().filter(is_wanted).map(|declared| declared.name).collect()
        };
        let integers = names(|declared| declared.is_integer);
        let constants = names(|declared| declared.is_constant);
        let mut symbols = HashMap::new();
        for symbol in variables.iter().filter(|symbol| !integers.contains(symbol.as_str())) {
            symbols.entry(symbol.clone()).or_insert(symbol.as_str());
            // A later instantiation of a template reaches a variable through its pointer.
            symbols.insert(cupria_ptx::pointer_to(symbol), symbol);
        }
        for (kernel, body) in bodies(ptx) {
            let accesses = match kernel {
                Some(kernel) => uses.of_kernels.entry(kernel.to_owned()).or_default(),
                None => &mut uses.of_functions,
            };
            follow_addresses(body, &symbols, accesses);
        }
        for (symbol, is_written) in uses.of_kernels.values_mut().flatten().chain(&mut uses.of_functions) {
            *is_written &= !constants.contains(symbol.as_str());
        }
        uses
    }

    pub(super) fn of_kernel(&self, symbol: &str) -> Accesses {
        let mut accesses = self.of_functions.clone();
        for (variable, is_written) in self.of_kernels.get(symbol).into_iter().flatten() {
            *accesses.entry(variable.clone()).or_default() |= is_written;
        }
        accesses
    }
}

/// A line such as `.global .align 4 .u32 count;`. An array's type is always bytes.
struct Declaration<'a> {
    name: &'a str,
    is_constant: bool,
    is_integer: bool,
}

impl<'a> Declaration<'a> {
    fn of(line: &'a str) -> Option<Self> {
        let mut words = words(line).skip_while(|word| ["visible", "weak", "extern"].contains(word));
        let space = words.next().filter(|space| ["global", "const"].contains(space))?;
        let is_type = |word: &&str| {
            word.strip_prefix(['b', 'f', 's', 'u']).is_some_and(|bits| bits.parse::<u8>().is_ok())
        };
        let is_integer = words.find(is_type)?.starts_with(['s', 'u']);
        Some(Self { name: words.next()?, is_constant: space == "const", is_integer })
    }
}

fn follow_addresses<'a>(body: &'a str, symbols: &HashMap<String, &'a str>, accesses: &mut Accesses) {
    // By register, the variable that it points into.
    let mut pointers = HashMap::new();
    for line in body.lines() {
        let mut tokens = line.split_whitespace().skip_while(|token| token.starts_with('@'));
        let opcode = tokens.next().unwrap_or_default();
        let variable_in =
            |text| words(text).find_map(|word| symbols.get(word).or(pointers.get(word)).copied());
        let Some(variable) = variable_in(line) else { continue };
        accesses.entry(variable.to_owned()).or_default();
        match words(opcode).next().unwrap_or_default() {
            // A function may write through an address that it is passed. A debug build's `atomicAdd` is one.
            "st" if opcode.starts_with("st.param") => drop(accesses.insert(variable.to_owned(), true)),
            "atom" | "red" if words(opcode).any(|word| ["u32", "s32", "u64", "s64"].contains(&word)) => {}
            "st" | "atom" | "red" => {
                let written = line.split(['[', ']']).nth(1).and_then(variable_in);
                accesses.extend(written.map(|variable| (variable.to_owned(), true)));
            }
            "ld" => {}
            _ => pointers.extend(tokens.flat_map(words).next().map(|register| (register, variable))),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PTX: &str = "\
.const .align 4 .b8 table[8];
.global .align 4 .b8 sums[8];
.visible .global .align 4 .u32 count;
.global .align 4 .f32 scale;
.func helper()
{
\tld.global.f32 %f1, [scale];
}
.visible .entry store(.param .u64 x)
{
\tmov.u64 %rd1, sums;
\tadd.s64 %rd2, %rd1, %rd9;
\tld.const.f32 %f1, [table+4];
\tatom.global.add.u32 %r1, [count], 1;
\t@%p1 st.global.f32 [%rd2], %f1;
}
.visible .entry load(.param .u64 x)
{ .reg .u64 %__cupria_at_sums; ld.const.u64 %__cupria_at_sums, [__cupria_at_sums];
\tadd.s64 %rd2, %__cupria_at_sums, %rd9;
\tld.global.f32 %f1, [%rd2];
\tst.global.f32 [%rd3], %f1;
}
";

    fn accesses(ptx: &str, kernel: &str) -> String {
        let variables = ["table", "sums", "count", "scale"].map(str::to_owned);
        format!("{:?}", VariableUses::read(ptx, &variables).of_kernel(kernel))
    }

    #[test]
    fn a_kernel_writes_only_the_variables_that_it_stores_to() {
        assert_eq!(accesses(PTX, "store"), r#"{"scale": false, "sums": true, "table": false}"#);
        assert_eq!(accesses(PTX, "load"), r#"{"scale": false, "sums": false}"#);
        assert_eq!(accesses(PTX, "other"), r#"{"scale": false}"#);
    }

    #[test]
    fn code_with_no_ptx_may_read_every_variable() {
        assert_eq!(
            accesses("", "load"),
            r#"{"count": false, "scale": false, "sums": false, "table": false}"#
        );
    }
}
