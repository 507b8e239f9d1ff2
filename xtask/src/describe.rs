//! Turns a library's C declarations and our annotations into its [`Api`].

use std::collections::HashMap;

use anyhow::{Context, Result, bail, ensure};

use crate::api::{Api, Function, Length, Signature, Type, Usage};
use crate::c::{Declarations, Prototype};
use crate::library::{Library, OLDEST_CUDA};

pub fn describe(library: &Library, mut declarations: Declarations) -> Result<Api> {
    name_types(&mut declarations)?;
    let Declarations { mut api, prototypes, redirects } = declarations;
    let dated = take_version_typedefs(&mut api)?;
    if library.has_version_typedefs {
        for (symbol, family) in families(&prototypes) {
            let dated = dated.get(symbol).with_context(|| format!("{symbol} has no version typedef"))?;
            api.functions.extend(revisions(&api, symbol, &family, dated, &redirects)?);
        }
    } else {
        // nvJitLink declares each function again, as `__nvJitLinkCreate_13_5`.
        let public = prototypes.into_iter().filter(|prototype| !prototype.name.starts_with("__"));
        // cuFile declares `cuFileDriverClose`, then hides it behind a macro.
        let public = public.filter(|prototype| redirects.iter().all(|(name, _)| *name != prototype.name));
        api.functions = public.map(undated_function).collect();
    }
    for (name, target) in redirects {
        if !api.functions.iter().any(|function| function.name == name) {
            function_mut(&mut api, &target)?.other_names.push(name);
        }
    }
    annotate(library, &mut api)?;
    Ok(api)
}

/// Gives each enum and record one name, and finds the handles.
///
/// The name is that of the first typedef; without one it is the tag, or the parent's name and the field's.
fn name_types(declarations: &mut Declarations) -> Result<()> {
    let api = &mut declarations.api;
    let mut names = HashMap::new();
    let mut handles = HashMap::new();
    for alias in std::mem::take(&mut api.aliases) {
        let is_tag = |name: &str| name.contains(' ');
        match &alias.ty {
            Type::Named(tag) if is_tag(tag) && !names.contains_key(tag) => {
                names.insert(tag.clone(), alias.name);
            }
            Type::Pointer { to, .. } if matches!(&**to, Type::Named(tag) if is_tag(tag) && api.record(tag).is_none()) =>
            {
                if let Type::Named(tag) = &**to {
                    api.handle_tags.insert(alias.name.clone(), without_keyword(tag).into());
                    handles.entry(tag.clone()).or_insert_with(|| alias.name.clone());
                }
                api.handles.push(alias.name);
            }
            _ => api.aliases.push(alias),
        }
    }
    let outermost = api.records.iter().filter(|record| !record.is_nested).map(|record| &record.name);
    for tag in outermost.chain(api.enums.iter().map(|enumeration| &enumeration.name)) {
        if !names.contains_key(tag) {
            ensure!(!tag.contains('#'), "a type has neither a typedef nor a tag");
            names.insert(tag.clone(), without_keyword(tag).into());
            api.known_by_tag.push(tag.clone());
        }
    }
    // A nested record closes before its parent, so going backwards meets parents first.
    for record in api.records.iter_mut().rev() {
        let tag = without_keyword(&record.name).to_owned();
        record.name = names.entry(record.name.clone()).or_insert(tag).clone();
        for (count, field) in record.fields.iter_mut().filter(|field| field.is_anonymous).enumerate() {
            field.name = if count == 0 { "anon".into() } else { format!("anon{}", count + 1) };
        }
        for field in &mut record.fields {
            field.ty.visit(&mut |ty| match ty {
                Type::Named(tag) if tag.contains('#') => {
                    names.entry(tag.clone()).or_insert_with(|| format!("{}_{}", record.name, field.name));
                }
                _ => {}
            });
        }
    }
    for enumeration in &mut api.enums {
        enumeration.name = names[&enumeration.name].clone();
    }

    let mut rename = |ty: &mut Type| {
        if let Type::Named(name) = ty
            && let Some(new_name) = names.get(name)
        {
            *name = new_name.clone();
        } else if let Type::Pointer { to, .. } = ty
            && let Type::Named(tag) = &**to
            && let Some(handle) = handles.get(tag)
        {
            *ty = Type::Named(handle.clone());
        }
    };
    api.records
        .iter_mut()
        .flat_map(|record| &mut record.fields)
        .for_each(|field| field.ty.visit(&mut rename));
    api.aliases.iter_mut().for_each(|alias| alias.ty.visit(&mut rename));
    api.constants.iter_mut().for_each(|constant| constant.ty.visit(&mut rename));
    declarations.prototypes.iter_mut().for_each(|prototype| prototype.signature.visit(&mut rename));
    Ok(())
}

fn without_keyword(tagged: &str) -> &str {
    tagged.split_once(' ').map_or("", |(_, tag)| tag)
}

/// Finds the types that are the driver's own: handles to the same struct, and its enums under their names.
pub fn share_driver_types(api: &mut Api, driver: &Api) {
    for (handle, tag) in &api.handle_tags {
        let same = driver.handles.iter().find(|other| driver.handle_tags.get(*other) == Some(tag));
        api.from_driver.extend(same.map(|same| (handle.clone(), same.clone())));
    }
    let enums = api.aliases.iter().filter(|alias| driver.enumeration(&alias.name).is_some());
    api.from_driver.extend(enums.map(|alias| (alias.name.clone(), alias.name.clone())));
}

/// Removes the `PFN_` typedefs, and returns each symbol's signatures with their versions, oldest first.
fn take_version_typedefs(api: &mut Api) -> Result<HashMap<String, Vec<(u32, Signature)>>> {
    let mut dated: HashMap<_, Vec<_>> = HashMap::new();
    for alias in api.aliases.extract_if(.., |alias| alias.name.starts_with("PFN_")) {
        if let Some(suffix) = ["_ptds", "_ptsz"].into_iter().find(|suffix| alias.name.ends_with(suffix)) {
            let symbol = alias.name[4..].rsplit_once("_v").unwrap_or_default().0;
            api.per_thread_suffixes.insert(symbol.into(), suffix.into());
            continue;
        }
        let (Some((symbol, version)), Type::Pointer { to, .. }) =
            (alias.name[4..].rsplit_once("_v"), alias.ty)
        else {
            bail!("{} is not a version typedef", alias.name);
        };
        let Type::Function(signature) = *to else { bail!("{} is not a function pointer", alias.name) };
        dated.entry(symbol.to_owned()).or_default().push((version.parse()?, *signature));
    }
    dated.values_mut().for_each(|signatures| signatures.sort_by_key(|(version, _)| *version));
    Ok(dated)
}

/// Splits `cuCtxCreate_v4` into its symbol and its revision; a name without a suffix is revision 1.
pub fn split_revision(name: &str) -> (&str, usize) {
    name.rsplit_once("_v")
        .and_then(|(symbol, number)| Some((symbol, number.parse().ok()?)))
        .unwrap_or((name, 1))
}

/// The prototypes, grouped by symbol.
fn families(prototypes: &[Prototype]) -> Vec<(&str, Vec<&Prototype>)> {
    let mut families: Vec<(&str, Vec<_>)> = Vec::new();
    for prototype in prototypes {
        let (symbol, _) = split_revision(&prototype.name);
        match families.iter_mut().find(|(known, _)| *known == symbol) {
            Some((_, family)) => family.push(prototype),
            None => families.push((symbol, vec![prototype])),
        }
    }
    families
}

/// One function for each signature of a symbol. The newest typedef belongs to the highest declared
/// revision, and the others count down from it; comparing the signatures confirms the pairing.
fn revisions(
    api: &Api,
    symbol: &str,
    family: &[&Prototype],
    dated: &[(u32, Signature)],
    redirects: &[(String, String)],
) -> Result<Vec<Function>> {
    let revision_of = |name: &str| split_revision(name).1;
    let newest = family.iter().map(|prototype| revision_of(&prototype.name)).max().unwrap_or(1);
    let current =
        redirects.iter().find(|(name, _)| name == symbol).map_or(1, |(_, target)| revision_of(target));
    ensure!(dated.len() <= newest, "{symbol} has more version typedefs than revisions");

    let mut functions: Vec<Function> = Vec::new();
    for (revision, (version, signature)) in (newest + 1 - dated.len()..).zip(dated) {
        let prototype = family.iter().find(|prototype| revision_of(&prototype.name) == revision);
        if let Some(prototype) = prototype {
            let agree = api.same_signature(&prototype.signature, signature);
            ensure!(agree, "{} does not match the typedef of version {version}", prototype.name);
        }
        let is_current = revision == current;
        let explicit_name = format!("{symbol}_v{revision}");
        let stand_in = functions.last().filter(|older| {
            is_current && *version > OLDEST_CUDA && api.same_signature(&older.signature, signature)
        });
        functions.push(Function {
            name: if is_current { symbol.into() } else { explicit_name.clone() },
            other_names: Vec::from_iter((is_current && dated.len() > 1).then_some(explicit_name)),
            symbol: symbol.into(),
            revision,
            version: *version,
            fallback_version: stand_in.map(|older| older.version),
            is_deprecated: prototype.is_some_and(|prototype| prototype.is_deprecated),
            signature: prototype.map_or(signature, |prototype| &prototype.signature).clone(),
        });
    }
    ensure!(functions.iter().any(|function| function.name == symbol), "{symbol} has no current signature");
    Ok(functions)
}

fn undated_function(Prototype { name, signature, is_deprecated }: Prototype) -> Function {
    Function {
        symbol: name.clone(),
        revision: split_revision(&name).1,
        name,
        other_names: Vec::new(),
        version: OLDEST_CUDA,
        fallback_version: None,
        is_deprecated,
        signature,
    }
}

fn function_mut<'a>(api: &'a mut Api, name: &str) -> Result<&'a mut Function> {
    api.functions
        .iter_mut()
        .find(|function| function.name == name)
        .with_context(|| format!("no function {name}"))
}

/// Applies our tables. An entry that names nothing is an error, so they cannot go stale.
fn annotate(library: &Library, api: &mut Api) -> Result<()> {
    for &(name, version) in library.versions {
        function_mut(api, name)?.version = version;
    }
    for &(name, parameter, direction, length) in library.usages {
        if let Length::Query(query) = length {
            function_mut(api, query)?;
        }
        let parameters = &mut function_mut(api, name)?.signature.parameters;
        let position = |wanted: &str| {
            let position = parameters.iter().position(|parameter| parameter.name == wanted);
            position.with_context(|| format!("{name} has no parameter {wanted}"))
        };
        if let Length::Parameter(count) = length {
            position(count)?;
        }
        let position = position(parameter)?;
        parameters[position].usage = Some(Usage { direction, length });
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::c::parse;

    const LIBRARY: Library = Library { has_version_typedefs: true, ..crate::library::PLAIN };

    fn read(header: &str) -> Result<Api> {
        describe(&LIBRARY, parse(header)?)
    }

    #[test]
    fn values_wrap_as_in_c() {
        let api =
            read("typedef enum { A = 1 << 31, B = 1u << 31, C = 2 + 3 * 4 | 1, D } E;\n#define ALL (~0u)")
                .unwrap();
        let values: Vec<_> = api.enums[0].members.iter().map(|(_, value)| *value).collect();
        assert_eq!(values, [-(1 << 31), 1 << 31, 15, 16]);
        assert_eq!(api.constants[0].value, 0xffff_ffff);
    }

    #[test]
    fn nested_records_are_named_after_their_fields() {
        let api = read("typedef struct S_st { union { struct { int x; } inner; }; } S_v1; typedef S_v1 S;")
            .unwrap();
        let names: Vec<_> = api.records.iter().map(|record| record.name.as_str()).collect();
        assert_eq!(names, ["S_v1_anon_inner", "S_v1_anon", "S_v1"]);
    }

    #[test]
    fn only_an_equal_signature_is_a_fallback() {
        for (older, fallback) in [("int", Some(2000)), ("long", None)] {
            let header = format!(
                "#define cuF cuF_v2\nint cuF_v2(int a);\n\
                 typedef int (*PFN_cuF_v12080)(int b); typedef int (*PFN_cuF_v2000)({older} c);"
            );
            let functions = read(&header).unwrap().functions;
            let found: Vec<_> =
                functions.iter().map(|f| (f.name.as_str(), f.version, f.fallback_version)).collect();
            assert_eq!(found, [("cuF_v1", 2000, None), ("cuF", 12080, fallback)]);
        }
    }

    #[test]
    fn what_is_not_understood_is_refused() {
        for header in [
            "typedef struct { int bits : 3; } S;",
            "typedef struct __attribute__((packed)) { int x; } S;",
            "typedef unknown_t T;",
            "#define NAME \"text\"",
            "int cuUndated(void);",
            "int cuF(int a); typedef int (*PFN_cuF_v2000)(long a);",
        ] {
            assert!(read(header).is_err(), "{header}");
        }
    }
}
