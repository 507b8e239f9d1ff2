//! Turns the fields that a `request` or `with` role names into parameters of their own.

use anyhow::{Context, Result};

use super::Module;
use super::declarations::{Body, Member, Record};

fn field<'a>(records: &'a [Record], class: &str, name: &str) -> Option<&'a Member> {
    let Body::Own(_, fields) = &records.iter().find(|record| record.name == class)?.body else { return None };
    let mut anonymous = fields.iter().filter(|member| member.name == "_");
    let own = fields.iter().find(|member| member.name == name);
    own.or_else(|| anonymous.find_map(|member| field(records, &member.ty, name)))
}

/// Reads `request FIELD FIELD=ARGUMENT POINTER[]=LENGTH -> FIELD POINTER[COUNT]`.
pub fn expand(module: &Module, parameters: &mut Vec<Member>) -> Result<()> {
    let mut added = Vec::new();
    for parameter in parameters.iter_mut() {
        let Some((verb @ ("request" | "with"), rest)) = parameter.role.split_once(' ') else { continue };
        // Python's parameter may take the name of C's.
        let request = format!("_{}", parameter.name);
        let records = module.structures();
        let ty = |name: &str| {
            let found = field(&records, &parameter.ty[1..], name);
            found.map(|field| field.ty.clone()).with_context(|| format!("there is no field {name}"))
        };
        let (inputs, outputs) = rest.split_once("->").unwrap_or((rest, ""));
        for input in inputs.split_whitespace() {
            let (field, name) = input.split_once('=').unwrap_or((input, input));
            let (verb, field) = field.strip_suffix("[]").map_or(("field", field), |field| ("room", field));
            added.push(Member {
                name: name.into(),
                ty: ty(field)?,
                role: format!("{verb} {request} {field}"),
            });
        }
        for output in outputs.split_whitespace() {
            let (field, count) = output.trim_end_matches(']').split_once('[').unwrap_or((output, ""));
            added.push(Member {
                name: "_".into(),
                ty: ty(field)?,
                role: format!("out_field {request} {field} {count}"),
            });
        }
        (parameter.role, parameter.name) = (if verb == "with" { "out" } else { "request" }.into(), request);
    }
    parameters.extend(added);
    Ok(())
}
