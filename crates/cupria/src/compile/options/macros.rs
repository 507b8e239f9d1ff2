//! What a table of options expands to.

macro_rules! builder {
    ($(#[$doc:meta])* $name:ident Switch) => { builder!($(#[$doc])* $name Toggle); };
    ($(#[$doc:meta])* $name:ident Toggle) => { builder!($(#[$doc])* $name, on: bool, Bool(on)); };
    ($(#[$doc:meta])* $name:ident Count) => {
        builder!($(#[$doc])* $name, number: u32, Integer(number.into()));
    };
    ($(#[$doc:meta])* $name:ident Text) => {
        builder!($(#[$doc])* $name, text: impl Into<String>, Text(text.into()));
    };
    ($(#[$doc:meta])* $name:ident Path) => {
        builder!($(#[$doc])* $name, path: impl Into<std::path::PathBuf>, Path(path.into()));
    };
    ($(#[$doc:meta])* $name:ident Macro) => {
        $(#[$doc])*
        pub fn $name(self, name: impl Into<String>, definition: impl ToString) -> Self {
            let pair = vec![OptionValue::Text(name.into()), OptionValue::Text(definition.to_string())];
            self.with(Key::$name, OptionValue::Tuple(pair))
        }
    };
    ($(#[$doc:meta])* $name:ident Source) => {};
    ($(#[$doc:meta])* $name:ident, $parameter:ident: $type:ty, $variant:ident($value:expr)) => {
        $(#[$doc])*
        pub fn $name(self, $parameter: $type) -> Self {
            self.with(Key::$name, OptionValue::$variant($value))
        }
    };
}

macro_rules! repeats {
    (one) => {
        false
    };
    (many) => {
        true
    };
}

/// Declares `Key`, and the methods of `$options`, whose one field is `values`.
macro_rules! options {
    ($options:ident, $owner:literal; $($(#[$doc:meta])* $name:ident: $count:ident $kind:ident = $flag:literal;)*) => {
        use $crate::compile::options::value::{Kind, OptionValue, Spec};

        /// Names an option. The order is the order of the flags.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[allow(non_camel_case_types, reason = "each is spelt as its option is")]
        pub(in crate::compile) enum Key { $($name),* }

        impl Key {
            pub(super) const ALL: &[Self] = &[$(Self::$name),*];

            pub(super) fn spec(self) -> Spec {
                match self {
                    $(Self::$name => Spec {
                        name: stringify!($name), kind: Kind::$kind, repeats: repeats!($count), flag: $flag,
                    },)*
                }
            }
        }

        impl $options {
            $(builder!($(#[$doc])* $name $kind);)*

            pub(super) fn replace(&mut self, name: &str, value: OptionValue) -> $crate::Result<()> {
                let Some(&key) = Key::ALL.iter().find(|key| key.spec().name == name) else {
                    return Err($crate::Error::invalid(format!("{} has no option {name:?}", $owner)));
                };
                self.values.insert(key, key.spec().split(value)?);
                Ok(())
            }

            pub(in crate::compile) fn is_set(&self, key: Key) -> bool {
                self.last(key).is_some()
            }

            pub(in crate::compile) fn is_on(&self, key: Key) -> bool {
                self.boolean(key) == Some(true)
            }

            pub(in crate::compile) fn boolean(&self, key: Key) -> Option<bool> {
                match self.last(key)? {
                    OptionValue::Bool(on) => Some(*on),
                    _ => None,
                }
            }

            pub(in crate::compile) fn text(&self, key: Key) -> Option<&str> {
                match self.last(key)? {
                    OptionValue::Text(text) => Some(text),
                    _ => None,
                }
            }

            pub(in crate::compile) fn last(&self, key: Key) -> Option<&OptionValue> {
                self.values.get(&key)?.last()
            }

            pub(in crate::compile) fn with(mut self, key: Key, value: OptionValue) -> Self {
                let values = self.values.entry(key).or_default();
                if !key.spec().repeats {
                    values.clear();
                }
                values.push(value);
                self
            }
        }
    };
}
