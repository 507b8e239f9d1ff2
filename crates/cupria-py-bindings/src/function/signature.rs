//! What a function's line in a table says. docs/development/binding-tables.md lists the roles.

use cupria_sys::erased::{Erased, MOST_PARAMETERS};

use super::Returned;
use super::made::ImplicitParameter;
use crate::keyed::KeyEnum;
use crate::tables::Module;
use crate::types::Type;

pub(crate) struct Signature {
    pub name: &'static str,
    pub declaration: &'static str,
    pub entry: Erased,
    pub returns: Returns,
    /// False for calls that never wait, for which letting other threads run costs more than the call.
    pub may_block: bool,
    /// The status with which the library asks for larger arrays.
    pub too_small: Option<u32>,
    pub parameters: Vec<Parameter>,
}

#[derive(Clone, Copy)]
pub(crate) enum Returns {
    Status,
    Value(Type),
}

pub(crate) struct Parameter {
    pub name: &'static str,
    pub ty: Type,
    pub role: Role,
}

/// Numbers are positions among the C parameters.
#[derive(Clone, Copy)]
pub(crate) enum Role {
    /// Converted by its type.
    Value,
    /// A value that C takes by pointer.
    Indirect,
    /// One whose new value is a result. With a default, Python may leave it out for 0.
    InOut {
        has_default: bool,
    },
    /// The storage of a struct or a handle, which C may change. It is also a result, if so marked.
    Pointee {
        is_result: bool,
    },
    Memory {
        is_written: bool,
        length: Option<Length>,
    },
    List {
        is_written: bool,
        /// Whether it may be null whatever the length.
        is_optional: bool,
        length: Length,
    },
    KernelArguments,
    /// A function pointer, or a Python function for which `data` is any object.
    Callback {
        data: usize,
        stream: Option<usize>,
    },
    CallbackData,
    ImplicitParameter(ImplicitParameter),
    Out,
    OutList(Length),
    /// Bytes, padded with spaces.
    OutText(Length),
    /// An array that the library owns.
    OutBorrowed(Length),
    Attribute {
        key_enum: KeyEnum,
        key: usize,
    },
    /// The size in bytes of the attribute at that position, which Python never sees.
    AttributeSize(usize),
    OutAttribute {
        key_enum: KeyEnum,
        key: usize,
        size: Option<usize>,
    },
    OutAttributes {
        key_enum: KeyEnum,
        keys: usize,
        sizes: Option<usize>,
        length: Length,
    },
    Options {
        key_enum: KeyEnum,
        keys: usize,
        length: Length,
    },
}

/// A number of elements.
#[derive(Clone, Copy)]
pub(crate) enum Length {
    Fixed(u64),
    /// A parameter's value, less a constant.
    Parameter(usize, u64),
    /// How many parts cover a whole, by the positions of the two sizes.
    Parts([usize; 2]),
    /// What rows span, by the positions of their pitch, width and height.
    Rows([usize; 3]),
    /// What another function reports, given the same first argument if it takes one.
    Query(Erased, bool),
}

impl Role {
    pub fn is_input(self) -> bool {
        if let Self::ImplicitParameter(made) = self {
            return made.is_input();
        }
        !matches!(
            self,
            Self::Out
                | Self::OutList(_)
                | Self::OutText(_)
                | Self::OutBorrowed(_)
                | Self::AttributeSize(_)
                | Self::OutAttribute { .. }
                | Self::OutAttributes { .. }
        )
    }

    pub fn is_result(self) -> bool {
        match self {
            Self::InOut { .. } | Self::Pointee { is_result: true } => true,
            Self::AttributeSize(_) => false,
            Self::ImplicitParameter(made) => made.is_result(),
            _ => !self.is_input(),
        }
    }
}

impl Signature {
    /// Reads the columns after a function's name: its C name and result, its declaration, then each parameter.
    pub fn parse(module: &'static Module, name: &'static str, columns: &'static str) -> Option<Self> {
        let mut columns = columns.split('\t');
        let (head, declaration): (Vec<_>, _) = (columns.next()?.split(' ').collect(), columns.next()?);
        let columns: Vec<Vec<_>> = columns.map(|column| column.split(' ').collect()).collect();
        let reader = Reader { module, names: columns.iter().map(|words| words[0]).collect() };
        let parameter = |words: &Vec<&'static str>| {
            let ty = Type::parse(module, words.get(1)?)?;
            let role = reader.role(&words[2..])?;
            let role = match (role, ty.target()) {
                (Role::Out, Type::Record(class)) if class.is_structure() => {
                    Role::ImplicitParameter(ImplicitParameter::Struct { is_result: true })
                }
                _ => role,
            };
            Some(Parameter { name: words[0], ty, role })
        };
        let returns = match *head.get(1)? {
            "status" => Returns::Status,
            other => {
                Returns::Value(Type::parse(module, other).filter(|ty| ty.size() <= size_of::<Returned>())?)
            }
        };
        let parameters: Vec<_> = columns.iter().map(parameter).collect::<Option<_>>()?;
        let entry = (module.erased)(head[0])?;
        let may_block = !head.contains(&"quick");
        (parameters.len() <= MOST_PARAMETERS).then_some(Self {
            name,
            declaration,
            entry,
            returns,
            may_block,
            too_small: head.iter().find_map(|mark| mark.strip_prefix("too_small=")?.parse().ok()),
            parameters,
        })
    }
}

struct Reader {
    module: &'static Module,
    names: Vec<&'static str>,
}

impl Reader {
    fn position(&self, name: &str) -> Option<usize> {
        self.names.iter().position(|known| *known == name)
    }

    /// `-` stands for none.
    fn optional(&self, name: &str) -> Option<Option<usize>> {
        if name == "-" { Some(None) } else { self.position(name).map(Some) }
    }

    fn length(&self, text: &str) -> Option<Length> {
        if let Some((query, arguments)) = text.split_once('(') {
            return Some(Length::Query((self.module.erased)(query)?, arguments != ")"));
        }
        if let [pitch, width, height] = text.split(',').collect::<Vec<_>>()[..] {
            return Some(Length::Rows([
                self.position(pitch)?,
                self.position(width)?,
                self.position(height)?,
            ]));
        }
        if let Some((whole, part)) = text.split_once('/') {
            return Some(Length::Parts([self.position(whole)?, self.position(part)?]));
        }
        let (name, less) = text.split_once('-').unwrap_or((text, "0"));
        (text.parse().ok().map(Length::Fixed))
            .or_else(|| Some(Length::Parameter(self.position(name)?, less.parse().ok()?)))
    }

    fn role(&self, words: &[&'static str]) -> Option<Role> {
        Some(match *words {
            [] => Role::Value,
            ["indirect"] => Role::Indirect,
            ["inout"] => Role::InOut { has_default: false },
            ["count"] => Role::InOut { has_default: true },
            ["pointee"] => Role::Pointee { is_result: false },
            ["updated"] => Role::Pointee { is_result: true },
            ["memory"] => Role::Memory { is_written: false, length: None },
            [verb @ ("reads" | "writes"), length] => {
                Role::Memory { is_written: verb == "writes", length: Some(self.length(length)?) }
            }
            [verb @ ("list" | "optional_list" | "updated_list"), length] => Role::List {
                is_written: verb == "updated_list",
                is_optional: verb == "optional_list",
                length: self.length(length)?,
            },
            ["arguments"] => Role::KernelArguments,
            ["callback", data, stream] => {
                Role::Callback { data: self.position(data)?, stream: self.optional(stream)? }
            }
            ["callback_data"] => Role::CallbackData,
            ["out"] => Role::Out,
            ["out_list", length] => Role::OutList(self.length(length)?),
            ["out_text", length] => Role::OutText(self.length(length)?),
            ["out_borrowed", length] => Role::OutBorrowed(self.length(length)?),
            ["attribute", key_enum, key] => {
                Role::Attribute { key_enum: KeyEnum::named(key_enum)?, key: self.position(key)? }
            }
            ["attribute_size", value] => Role::AttributeSize(self.position(value)?),
            ["out_attribute", key_enum, key, size] => Role::OutAttribute {
                key_enum: KeyEnum::named(key_enum)?,
                key: self.position(key)?,
                size: self.optional(size)?,
            },
            ["out_attributes", key_enum, keys, sizes, length] => Role::OutAttributes {
                key_enum: KeyEnum::named(key_enum)?,
                keys: self.position(keys)?,
                sizes: self.optional(sizes)?,
                length: self.length(length)?,
            },
            ["options", key_enum, keys, length] => Role::Options {
                key_enum: KeyEnum::named(key_enum)?,
                keys: self.position(keys)?,
                length: self.length(length)?,
            },
            _ => Role::ImplicitParameter(self.made(words)?),
        })
    }

    fn made(&self, words: &[&'static str]) -> Option<ImplicitParameter> {
        Some(match *words {
            ["fixed", value] => ImplicitParameter::Fixed(value.parse().ok()?),
            ["counter", room] => ImplicitParameter::Counter(room.parse().ok()?),
            ["out_array", length] => ImplicitParameter::Array(self.length(length)?),
            ["out_sized", counter] => ImplicitParameter::Sized(self.position(counter)?),
            ["versioned"] => ImplicitParameter::Versioned,
            ["request"] => ImplicitParameter::Struct { is_result: false },
            ["field", request, name] => ImplicitParameter::Field(self.position(request)?, name),
            ["room", request, name] => ImplicitParameter::Room(self.position(request)?, name),
            ["out_field", request, name, ref count @ ..] => {
                ImplicitParameter::OutField(self.position(request)?, name, count.first().copied())
            }
            [verb @ ("rows" | "updated_rows")] => ImplicitParameter::Rows { is_result: verb != "rows" },
            ["length_of", array] => ImplicitParameter::LengthOf(self.position(array)?),
            _ => return None,
        })
    }
}
