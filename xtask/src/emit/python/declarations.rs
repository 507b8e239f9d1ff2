//! A module's functions and structs, with the role of each parameter and field: the table of the marshaller.

use anyhow::{Context, Result, bail};

use super::Module;
use super::roles::Roles;
use super::spelling::declaration;
use crate::api::{self, Direction, Length, Scalar, Type};

pub struct Declarations {
    pub functions: Vec<Function>,
    pub records: Vec<Record>,
}

pub struct Function {
    pub name: String,
    /// Its C name, its result, and any `quick` or `too_small=`.
    head: String,
    pub result: String,
    pub declaration: String,
    pub parameters: Vec<Member>,
}

/// A parameter or a field.
pub struct Member {
    pub name: String,
    pub ty: String,
    pub role: String,
}

pub struct Record {
    pub name: String,
    pub body: Body,
}

pub enum Body {
    /// `struct` or `union` with any least alignment and marks, and the fields.
    Own(String, Vec<Member>),
    NameOf(String),
}

impl Declarations {
    pub fn new(module: &Module) -> Result<Self> {
        let roles = &module.roles;
        let mut functions = Vec::new();
        for function in module.api.functions.iter().filter(|function| !is_superseded(module, function)) {
            let marks = roles.about(false, &function.name, None);
            if !marks.contains(&"skip") {
                functions.push(
                    describe(module, roles, function, &marks)
                        .with_context(|| format!("in {}", function.name))?,
                );
            }
        }
        let records =
            if module.dropped_prefix.is_none() { records(module, roles) } else { module.structures() };
        roles.check_all_used()?;
        Ok(Self { functions, records })
    }

    /// A line for each, in columns that tabs part.
    pub fn table(&self) -> String {
        let columns = |members: &[Member]| -> String {
            let column =
                |Member { name, ty, role }: &Member| format!("\t{name} {ty} {role}").trim_end().to_owned();
            members.iter().map(column).collect()
        };
        let functions =
            self.functions.iter().map(|Function { name, head, declaration, parameters, .. }| {
                format!("function {name}\t{head}\t{declaration}{}\n", columns(parameters))
            });
        let records = self.records.iter().map(|Record { name, body }| match body {
            Body::Own(head, fields) => format!("record {name}\t{head}{}\n", columns(fields)),
            Body::NameOf(base) => format!("record {name}\t= {base}\n"),
        });
        records.chain(functions).collect()
    }
}

/// An older revision of a driver function, which only Rust offers.
fn is_superseded(module: &Module, function: &api::Function) -> bool {
    let current = module.api.functions.iter().find(|current| current.name == function.symbol);
    current.is_some_and(|current| current.version > function.version)
}

fn describe(module: &Module, roles: &Roles, function: &api::Function, marks: &[&str]) -> Result<Function> {
    let all = &function.signature.parameters;
    let name_of = |parameter: &api::Parameter| {
        let given = roles.about(false, &function.name, Some(&parameter.name));
        given
            .iter()
            .find_map(|role| role.strip_prefix("as "))
            .map_or_else(|| module.parameter_name(&parameter.name), String::from)
    };
    // Roles name other parameters as C does, and `a|b` is whichever the function has.
    let translate = |word: &str| {
        let find = |name: &str| all.iter().find(|parameter| parameter.name == name).map(name_of);
        word.split('|').find_map(find).unwrap_or_else(|| word.into())
    };
    let mut parameters = Vec::new();
    for parameter in all {
        let is_pointer = matches!(module.api.canonical(&parameter.ty), Type::Pointer { .. });
        let given = roles.about(false, &function.name, Some(&parameter.name));
        let role = match given.iter().rfind(|role| {
            (is_pointer || role.starts_with("fixed ") || role.starts_with("length_of "))
                && !role.starts_with("as ")
                && !role.starts_with("type ")
        }) {
            Some(&role) => role.to_owned(),
            None => {
                default_role(module, parameter).with_context(|| format!("{} needs a role", parameter.name))?
            }
        };
        let words = role
            .split(' ')
            .enumerate()
            .map(|(index, word)| if index == 0 { word.into() } else { translate(word) });
        let role = words.collect::<Vec<_>>().join(" ");
        let ty = match module.in_table(&parameter.ty) {
            ty if ty == "*void" && role == "out" => "**void".into(),
            _ if ["reads", "writes", "memory"].iter().any(|verb| role.starts_with(verb)) => "*void".into(),
            ty => ty,
        };
        let ty = given.iter().find_map(|role| role.strip_prefix("type ")).map_or(ty, String::from);
        parameters.push(Member { name: name_of(parameter), ty, role });
    }
    super::requests::expand(module, &mut parameters)?;
    let result = match &function.signature.result {
        Type::Named(status) if status == module.status => "status".into(),
        other => module.in_table(other),
    };
    let head = format!("{} {result}{}", function.name, if marks.contains(&"quick") { " quick" } else { "" });
    let head =
        marks.iter().filter(|mark| mark.starts_with("too_small=")).fold(head, |head, mark| head + " " + mark);
    let name = marks
        .iter()
        .find_map(|mark| mark.strip_prefix("as="))
        .map_or_else(|| module.function_name(&function.name), String::from);
    Ok(Function { name, head, result, declaration: declaration(function), parameters })
}

fn default_role(module: &Module, parameter: &api::Parameter) -> Result<String> {
    let Type::Pointer { to, to_const } = &parameter.ty else { return Ok(String::new()) };
    let is_bytes = matches!(**to, Type::Void | Type::Scalar(Scalar::Char));
    if let Some(usage) = parameter.usage {
        let length = match usage.length {
            Length::One => None,
            Length::Parameter(name) => Some(name.to_owned()),
            Length::Query(query) => {
                let query = module
                    .api
                    .functions
                    .iter()
                    .find(|function| function.name == query)
                    .context("no query")?;
                Some(format!(
                    "{}({})",
                    query.name,
                    if query.signature.parameters.len() > 1 { "_" } else { "" }
                ))
            }
        };
        match (usage.direction, length) {
            (Direction::In, Some(length)) => {
                return Ok(format!("{} {length}", if is_bytes { "reads" } else { "list" }));
            }
            (_, Some(length)) => {
                return Ok(format!("{} {length}", if is_bytes { "writes" } else { "out_list" }));
            }
            (_, None) => {}
        }
    }
    let is_record =
        matches!(module.api.canonical(to), Type::Named(name) if module.api.record(&name).is_some());
    Ok(match (&**to, to_const) {
        (Type::Void | Type::Function(_), _) => "memory",
        (Type::Scalar(Scalar::Char), true) => "",
        (_, true) if is_record => "pointee",
        (_, true) | (Type::Scalar(Scalar::Char), false) => bail!("its length is not known"),
        (_, false) => "out",
    }
    .into())
}

/// As upstream has them: the tag's class has the fields, and each typedef is a subclass of what it names.
fn records(module: &Module, roles: &Roles) -> Vec<Record> {
    let mut records = Vec::new();
    for record in &module.api.records {
        let field = |field: &api::Field| Member {
            name: if field.is_anonymous { "_".into() } else { field.name.clone() },
            ty: module.in_table(&field.ty),
            role: roles.about(true, &record.name, Some(&field.name)).pop().unwrap_or_default().into(),
        };
        let alignment = record.alignment.map_or(String::new(), |bytes| format!(" {bytes}"));
        let head = format!("{}{alignment}", if record.is_union { "union" } else { "struct" });
        let class = module.record_class(record);
        records.push(Record {
            name: class.clone(),
            body: Body::Own(head, record.fields.iter().map(field).collect()),
        });
        if class != record.name && !record.is_nested {
            records.push(Record { name: record.name.clone(), body: Body::NameOf(class) });
        }
    }
    for alias in &module.api.aliases {
        if let Type::Named(base) = &alias.ty
            && records.iter().any(|record| record.name == *base)
        {
            records.push(Record { name: alias.name.clone(), body: Body::NameOf(base.clone()) });
        }
    }
    records
}
