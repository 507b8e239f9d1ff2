//! Options given by name at run time: their values, and the check of a value against its option's type.

use std::ffi::OsString;
use std::path::PathBuf;

use crate::{Error, Result};

/// The value of an option whose name is known only at run time. See [`ProgramOptions::set`].
///
/// [`ProgramOptions::set`]: super::ProgramOptions::set
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum OptionValue {
    /// On or off.
    Bool(bool),
    /// A count or a diagnostic's number.
    Integer(i64),
    /// Text, which also serves as a path.
    Text(String),
    /// Text in place of a number, which the compiler is left to accept or refuse.
    Verbatim(String),
    /// A file or a directory.
    Path(PathBuf),
    /// The contents of a file.
    Bytes(Vec<u8>),
    /// Several values of an option that may be repeated.
    List(Vec<OptionValue>),
    /// A pair, such as a macro's name and definition; otherwise the same as a list.
    Tuple(Vec<OptionValue>),
}

impl OptionValue {
    fn type_name(&self) -> &'static str {
        match self {
            Self::Bool(_) => "a bool",
            Self::Integer(_) => "an integer",
            Self::Text(_) | Self::Verbatim(_) => "a string",
            Self::Path(_) => "a path",
            Self::Bytes(_) => "bytes",
            Self::List(_) => "a list",
            Self::Tuple(_) => "a tuple",
        }
    }
}

/// The type of one value of an option.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    /// A flag that is present or absent.
    Switch,
    /// A flag that takes `true` or `false`.
    Toggle,
    Count,
    Text,
    Path,
    Macro,
    /// A module's name and its IR.
    Source,
}

impl Kind {
    fn description(self) -> &'static str {
        match self {
            Self::Switch | Self::Toggle => "a bool",
            Self::Count => "an integer",
            Self::Text => "a string",
            Self::Path => "a string or a path",
            Self::Macro => "a string or a (name, definition) pair of strings",
            Self::Source => "a (name, source) pair",
        }
    }
}

/// A row of the table of options.
pub(super) struct Spec {
    pub name: &'static str,
    pub kind: Kind,
    pub repeats: bool,
    /// The library's spelling. Empty for an option that needs code of its own.
    pub flag: &'static str,
}

impl Spec {
    /// Checks `value`, and splits it into the option's values.
    pub fn split(&self, value: OptionValue) -> Result<Vec<OptionValue>> {
        use OptionValue::{Bool, Integer, List, Text, Tuple};
        let values = match (self.kind, value) {
            (Kind::Switch | Kind::Toggle, Integer(number @ (0 | 1))) => vec![Bool(number == 1)],
            // No macro's name holds `=`, so `("A=1", "B=2")` is two macros.
            (Kind::Macro, Tuple(pair)) if matches!(&pair[..], [Text(name), Text(_)] if !name.contains('=')) =>
            {
                vec![Tuple(pair)]
            }
            (_, List(values) | Tuple(values)) if self.repeats => values,
            (_, value) => vec![value],
        };
        for value in &values {
            self.argument(value)?;
        }
        Ok(values)
    }

    /// One value as the text that follows its flag.
    pub fn argument(&self, value: &OptionValue) -> Result<OsString> {
        use OptionValue::{Bool, Bytes, Integer, List, Path, Text, Tuple, Verbatim};
        let text: OsString = match (self.kind, value) {
            (Kind::Switch | Kind::Toggle, Bool(on)) => on.to_string().into(),
            (Kind::Count, Integer(number)) => match i32::try_from(*number) {
                Ok(0..) => number.to_string().into(),
                _ => return Err(self.invalid(&format!("must be from 0 to {}, not {number}", i32::MAX))),
            },
            (Kind::Text | Kind::Path | Kind::Macro, Text(text)) | (Kind::Count, Verbatim(text)) => {
                text.into()
            }
            (Kind::Path, Path(path)) => path.into(),
            (Kind::Macro | Kind::Source, List(pair) | Tuple(pair)) => match (self.kind, &pair[..]) {
                (Kind::Macro, [Text(name), Text(_)]) if name.contains('=') => {
                    return Err(self.invalid(&format!("has a macro whose name holds '=': {name:?}")));
                }
                (Kind::Macro, [Text(name), Text(definition)]) => format!("{name}={definition}").into(),
                (Kind::Source, [Text(name), source])
                    if [Text(String::new()), Bytes(Vec::new())].contains(source) =>
                {
                    return Err(
                        self.invalid(&format!("has a module, {name:?}, whose source cannot be empty"))
                    );
                }
                (Kind::Source, [Text(name), Text(_) | Bytes(_)]) => name.into(),
                _ => return Err(self.wrong_type("a sequence of other values")),
            },
            _ => return Err(self.wrong_type(value.type_name())),
        };
        if text.as_encoded_bytes().contains(&0) {
            return Err(self.invalid(&format!("holds a NUL character: {text:?}")));
        }
        if self.kind == Kind::Macro && text.as_encoded_bytes().trim_ascii_end().contains(&b'\n') {
            return Err(
                self.invalid(&format!("holds a line break, where the compiler would cut it: {text:?}"))
            );
        }
        Ok(text)
    }

    /// The value of a count, where no compiler will judge its text.
    pub fn count(&self, value: &OptionValue) -> Result<usize> {
        let text = self.argument(value)?;
        let refusal = || self.invalid(&format!("must be an integer from 0 up, not {}", text.display()));
        text.to_str().and_then(|text| text.parse().ok()).ok_or_else(refusal)
    }

    fn invalid(&self, problem: &str) -> Error {
        Error::invalid(format!("the option {} {problem}", self.name))
    }

    fn wrong_type(&self, found: &str) -> Error {
        let several = if self.repeats { ", or a list of them" } else { "" };
        Error::wrong_type(format!(
            "the option {} takes {}{several}, not {found}",
            self.name,
            self.kind.description()
        ))
    }
}
