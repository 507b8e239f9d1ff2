//! The code of one compile, and the names that find its kernels.

use std::collections::{BTreeSet, HashMap};

use crate::code::{bodies, plain_name, words};
use crate::{Error, ObjectCode, Result};

/// The result of one compile: every plain kernel and variable, and at most one instantiation more.
pub(super) struct Unit {
    pub architecture: String,
    pub code: ObjectCode,
    /// The symbol of each kernel, by the names that find it.
    pub kernels: HashMap<String, String>,
    /// The statement that defines each variable.
    pub variables: HashMap<String, String>,
}

impl Unit {
    /// Lets the code's kernels and variables be found by their C++ names, unless those are overloaded.
    pub fn new(architecture: String, code: &ObjectCode, variables: HashMap<String, String>) -> Result<Self> {
        let symbols: Vec<_> =
            code.list_kernels().unwrap_or_default().into_iter().map(|kernel| kernel.symbol).collect();
        let mut meanings = HashMap::<_, Vec<_>>::new();
        for symbol in symbols.iter().chain(variables.keys()) {
            meanings.entry(plain_name(symbol)).or_default().push(symbol.clone());
        }
        let unique = meanings
            .into_iter()
            .filter_map(|(name, symbols)| <[_; 1]>::try_from(symbols).ok().map(|[symbol]| (name, symbol)));
        let mut names: Vec<_> = unique.filter(|(name, symbol)| name != symbol).collect();
        let given = code
            .symbols()
            .iter()
            .map(|(name, symbol)| (name.trim_start_matches("::").to_owned(), symbol.clone()));
        names.retain(|(name, _)| given.clone().all(|(given, _)| given != *name));
        names.sort();
        names.splice(0..0, given);
        let of_kernels = names.iter().filter(|(_, symbol)| !variables.contains_key(symbol)).cloned();
        let kernels =
            symbols.iter().map(|symbol| (symbol.clone(), symbol.clone())).chain(of_kernels).collect();
        let builder =
            ObjectCode::builder(code.kind(), code.bytes()?.to_vec()).name(code.name()).symbols(names);
        let builder = builder.types(code.stored_types().map(str::to_owned));
        let code = code
            .stored_ptx()
            .map(str::to_owned)
            .into_iter()
            .fold(builder, crate::ObjectCodeBuilder::ptx)
            .build();
        Ok(Self { architecture, code, kernels, variables })
    }

    /// The kernel's name as the unit spells it, for code that cannot be compiled again.
    pub fn shipped_name(&self, name: &str) -> Result<String> {
        let letters = |name: &str| name.replace(char::is_whitespace, "");
        let wanted = letters(name);
        // One that was asked for with other spellings, and with as many arguments left to their defaults.
        let before_defaults = format!("{},", wanted.strip_suffix('>').unwrap_or(&wanted));
        let is_meant = |(known, symbol): &(&String, &String)| {
            letters(known) == wanted
                || (known.matches(',').count() == wanted.matches(',').count()
                    && known.ends_with('>')
                    && letters(&plain_name(symbol)).starts_with(&before_defaults))
        };
        self.kernels.iter().filter(is_meant).map(|(known, _)| known.clone()).min().ok_or_else(|| {
            let known = BTreeSet::from_iter(self.kernels.values().map(|symbol| plain_name(symbol)));
            Error::wrong_type(format!(
                "{} has no kernel {name}, only {}; compile it with --instantiate '{name}'",
                self.code.name(),
                Vec::from_iter(known.into_iter().take(40)).join(", ")
            ))
        })
    }

    fn global_variables(&self) -> impl Iterator<Item = &String> {
        self.variables
            .iter()
            .filter(|(_, definition)| definition.contains(".global"))
            .map(|(symbol, _)| symbol)
    }

    /// `printf` or a variable in global memory, if the kernel or a function that it may call uses one.
    pub fn hidden_effect(&self, name: &str) -> Result<Option<String>> {
        let ptx = self.code.ptx_text()?;
        let own = self.kernels.get(name).map_or(name, String::as_str);
        let bodies = bodies(&ptx).filter(|(kernel, _)| kernel.is_none_or(|kernel| kernel == own));
        // A later instantiation reaches a variable through its pointer.
        let globals: HashMap<_, _> = self
            .global_variables()
            .flat_map(|symbol| [(symbol.clone(), symbol), (cupria_ptx::pointer_to(symbol), symbol)])
            .collect();
        Ok(bodies.flat_map(|(_, body)| words(body)).find_map(|word| match word {
            "vprintf" => Some("printf".to_owned()),
            _ => globals.get(word).map(|symbol| format!("the variable {}", plain_name(symbol))),
        }))
    }

    pub fn only_kernel(&self) -> Result<String> {
        let names: Vec<_> = self.code.list_kernels()?.into_iter().map(|kernel| kernel.name).collect();
        match &names[..] {
            [only] => Ok(only.clone()),
            [] => Err(Error::invalid(
                "the source has no kernel that is not a template; name a template, and give its arguments by subscript \
                 if a macro declares it",
            )),
            _ => Err(Error::invalid(format!(
                "the source has {} kernels, so name one: {}",
                names.len(),
                names.iter().map(|name| plain_name(name)).collect::<Vec<_>>().join(", ")
            ))),
        }
    }
}
