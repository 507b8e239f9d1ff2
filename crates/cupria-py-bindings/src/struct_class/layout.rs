//! Where a struct's fields lie. It follows from their types by C's rules, so one table serves every platform.

use crate::tables::Module;
use crate::types::Type;

pub(crate) struct Layout {
    pub size: usize,
    pub alignment: usize,
    /// With those of anonymous members in their place.
    pub fields: Vec<Field>,
}

#[derive(Clone)]
pub(crate) struct Field {
    pub name: &'static str,
    pub offset: usize,
    pub ty: Type,
    pub meaning: Meaning,
    pub list: ListKind,
}

/// How the list of a [`Meaning::Counted`] field behaves.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum ListKind {
    Plain,
    /// Assigning it sets the count.
    SetsCount,
    /// The library makes it. Until then, each of its handles reads as null.
    Output,
}

/// What a field's type does not tell.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Meaning {
    Plain,
    /// Characters up to a NUL.
    Text,
    /// A pointer to as many elements as the named field says.
    Counted(&'static str),
    KernelArguments,
}

impl Layout {
    /// Reads the columns after a record's name: `struct` or `union` with any least alignment and marks, then the fields.
    pub(super) fn parse(module: &'static Module, columns: &'static str) -> Option<Self> {
        let mut columns = columns.split('\t');
        let mut head = columns.next()?.split(' ');
        let is_union = head.next()? == "union";
        let mut layout = Self {
            size: 0,
            alignment: head.find_map(|word| word.parse().ok()).unwrap_or(1),
            fields: Vec::new(),
        };
        for column in columns {
            let words: Vec<_> = column.split(' ').collect();
            let name = *words.first()?;
            let ty = Type::parse(module, words.get(1)?)?;
            let (meaning, list) = match words[2..] {
                [] => (Meaning::Plain, ListKind::Plain),
                ["text"] => (Meaning::Text, ListKind::Plain),
                ["list", count] => (Meaning::Counted(count), ListKind::Plain),
                ["list", count, "sets"] => (Meaning::Counted(count), ListKind::SetsCount),
                ["list", count, "out"] => (Meaning::Counted(count), ListKind::Output),
                ["arguments"] => (Meaning::KernelArguments, ListKind::Plain),
                _ => return None,
            };
            let offset = if is_union { 0 } else { layout.size.next_multiple_of(ty.alignment()) };
            layout.size = layout.size.max(offset + ty.size());
            layout.alignment = layout.alignment.max(ty.alignment());
            match (name, ty) {
                ("_", Type::Record(member)) => {
                    let inner = member.layout().fields.iter();
                    layout
                        .fields
                        .extend(inner.map(|field| Field { offset: offset + field.offset, ..field.clone() }));
                }
                _ => layout.fields.push(Field { name, offset, ty, meaning, list }),
            }
        }
        layout.size = layout.size.next_multiple_of(layout.alignment);
        Some(layout)
    }

    pub fn field(&self, name: &str) -> Option<&Field> {
        self.fields.iter().find(|field| field.name == name)
    }
}
