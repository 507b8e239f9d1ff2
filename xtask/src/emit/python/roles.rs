//! Reads the files in `xtask/roles`. docs/development/binding-tables.md gives their format.

use std::cell::Cell;

use anyhow::{Result, bail, ensure};

pub struct Roles(Vec<Line>);

struct Line {
    text: &'static str,
    is_of_record: bool,
    owners: Vec<String>,
    /// Empty for a line about the function itself.
    members: Vec<String>,
    role: &'static str,
    is_used: Cell<bool>,
}

/// Expands `a{b,c}d,e` to `abd`, `acd` and `e`.
fn alternatives(text: &str) -> Vec<String> {
    let mut depth = 0;
    let is_outer_comma = |letter| {
        depth += i32::from(letter == '{') - i32::from(letter == '}');
        letter == ',' && depth == 0
    };
    let expand = |part: &str| match part
        .split_once('{')
        .and_then(|(head, rest)| Some((head, rest.split_once('}')?)))
    {
        Some((head, (choices, tail))) => {
            choices.split(',').flat_map(|choice| alternatives(&format!("{head}{choice}{tail}"))).collect()
        }
        None => vec![part.to_owned()],
    };
    text.split(is_outer_comma).flat_map(expand).collect()
}

fn is_match(pattern: &str, name: &str) -> bool {
    match pattern.split_once('*') {
        None => pattern == name,
        Some((head, tail)) => name
            .strip_prefix(head)
            .is_some_and(|rest| (0..=rest.len()).any(|skip| is_match(tail, &rest[skip..]))),
    }
}

impl Roles {
    pub fn of(library: &str) -> Result<Self> {
        let text = match library {
            "cudla" => include_str!("../../../roles/cudla.txt"),
            "cufile" => include_str!("../../../roles/cufile.txt"),
            "driver" => include_str!("../../../roles/driver.txt"),
            "nvfatbin" => include_str!("../../../roles/nvfatbin.txt"),
            "nvjitlink" => include_str!("../../../roles/nvjitlink.txt"),
            "nvml" => include_str!("../../../roles/nvml.txt"),
            "nvrtc" => include_str!("../../../roles/nvrtc.txt"),
            "nvrtc_v2" => include_str!("../../../roles/nvrtc_v2.txt"),
            "nvvm" => include_str!("../../../roles/nvvm.txt"),
            "runtime" => include_str!("../../../roles/runtime.txt"),
            _ => bail!("{library} has no file of roles"),
        };
        let read = |text: &'static str| {
            let (owners, members, role) = match text.splitn(3, ' ').collect::<Vec<_>>()[..] {
                [owners, role] => (owners, Vec::new(), role),
                [owners, members, role] => (owners, alternatives(members), role),
                _ => bail!("`{text}` gives no role"),
            };
            let is_of_record = owners.starts_with('.');
            let owners = alternatives(owners.trim_start_matches('.'));
            Ok(Line { text, is_of_record, owners, members, role, is_used: Cell::new(false) })
        };
        text.lines()
            .filter(|line| !line.is_empty() && !line.starts_with('#'))
            .map(read)
            .collect::<Result<_>>()
            .map(Self)
    }

    /// The roles of a function itself, of one of its parameters, or of a record's field, in the file's order.
    pub fn about(&self, is_record: bool, owner: &str, member: Option<&str>) -> Vec<&'static str> {
        let any = |patterns: &[String], name| patterns.iter().any(|pattern| is_match(pattern, name));
        let lines = self.0.iter().filter(|line| {
            line.is_of_record == is_record
                && any(&line.owners, owner)
                && member.map_or(line.members.is_empty(), |member| any(&line.members, member))
        });
        lines.inspect(|line| line.is_used.set(true)).map(|line| line.role).collect()
    }

    /// So that the files cannot go stale.
    pub fn check_all_used(&self) -> Result<()> {
        let unused: Vec<_> = self.0.iter().filter(|line| !line.is_used.get()).map(|line| line.text).collect();
        ensure!(unused.is_empty(), "these roles match nothing:\n  {}", unused.join("\n  "));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_have_alternatives_and_wildcards() {
        assert_eq!(alternatives("a{b,}c{d,e},f"), ["abcd", "abce", "acd", "ace", "f"]);
        assert!(is_match("cu*Node*", "cuGraphAddNode") && !is_match("cu*Node", "cuGraphAddNode_v3"));
    }
}
