//! Parses PTX files, and lists the instructions in them that are not supported.

use std::collections::BTreeSet;

use cupria_ptx::{Operation, link, parse};

fn main() -> std::io::Result<()> {
    for path in std::env::args().skip(1) {
        match parse(&std::fs::read_to_string(&path)?).and_then(|module| link(vec![module])) {
            Ok(module) => {
                let unsupported: BTreeSet<_> =
                    (module.functions.iter().flat_map(|function| &function.instructions))
                        .filter_map(|instruction| match &instruction.operation {
                            Operation::Unsupported { name } => Some(name),
                            _ => None,
                        })
                        .collect();
                println!("{path}: {} functions; unsupported: {unsupported:?}", module.functions.len());
            }
            Err(error) => println!("{path}: {error}"),
        }
    }
    Ok(())
}
