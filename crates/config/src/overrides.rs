//! Settings that replace those of a file, as `--set` gives them.

use toml::Spanned;
use toml::de::{DeTable, DeValue};

/// One value for one key of a TOML file.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Override {
    key: String,
    pub(crate) value: String,
    is_text: bool,
    pub(crate) origin: String,
}

impl Override {
    /// The value is read as TOML if it is that, and else as text, so that `10ms` needs no quotes.
    ///
    /// The key is dotted. In an array of tables a number picks one, from 0, and a name is set in all.
    /// Errors name `origin` in place of a line.
    pub fn new(key: &str, value: &str, origin: impl Into<String>) -> Self {
        let is_text = DeValue::parse(value.trim()).is_err();
        Self { is_text, ..Self::text(key, value.trim(), origin) }
    }

    /// A value that is text whatever it looks like, such as a file's name.
    pub fn text(key: &str, value: &str, origin: impl Into<String>) -> Self {
        let key = key.trim().to_owned();
        Self { key, value: value.to_owned(), is_text: true, origin: origin.into() }
    }

    /// Puts it into `table`, with spans from `at` on.
    pub(crate) fn apply<'a>(&'a self, at: usize, table: &mut DeTable<'a>) -> Result<(), String> {
        let value = match DeValue::parse(&self.value) {
            Ok(value) if !self.is_text => value.into_inner(),
            _ => DeValue::String(self.value.as_str().into()),
        };
        let path: Vec<_> = self.key.split('.').map(str::trim).collect();
        if path.contains(&"") {
            return Err(format!("`{}` is not a key: write one such as `table.name`", self.key));
        }
        set(table, &path, &moved(at, &value))
    }
}

/// A copy whose every span is at `at`.
fn moved<'a>(at: usize, value: &DeValue<'a>) -> Spanned<DeValue<'a>> {
    let value = match value {
        DeValue::Array(items) => {
            DeValue::Array(items.iter().map(|item| moved(at, item.get_ref())).collect())
        }
        DeValue::Table(table) => {
            let keys = table.keys().map(|key| Spanned::new(at..at, key.get_ref().clone()));
            DeValue::Table(keys.zip(table.values().map(|item| moved(at, item.get_ref()))).collect())
        }
        plain => plain.clone(),
    };
    Spanned::new(at..at, value)
}

fn set<'a>(
    table: &mut DeTable<'a>,
    path: &[&str],
    value: &Spanned<DeValue<'a>>,
) -> Result<(), String> {
    let name = path[0];
    let rest = &path[1..];
    let key = Spanned::new(value.span(), name.to_owned().into());
    if rest.is_empty() {
        table.remove(name);
        table.insert(key, value.clone());
        return Ok(());
    }
    let empty = || Spanned::new(value.span(), DeValue::Table(DeTable::new()));
    let within = |inner: &mut DeValue<'a>, rest: &[&str]| match inner {
        DeValue::Table(table) if !rest.is_empty() => set(table, rest, value),
        _ => Err(format!("`{name}` has no keys of its own")),
    };
    match (table.entry(key).or_insert_with(empty).get_mut(), rest[0].parse::<usize>()) {
        (DeValue::Array(items), Ok(index)) => {
            let count = items.len();
            let missing = || format!("there is no `{name}` {index}: the file has {count}, from 0");
            within(items.get_mut(index).ok_or_else(missing)?.get_mut(), &rest[1..])
        }
        (DeValue::Array(items), Err(_)) => {
            items.iter_mut().try_for_each(|item| within(item.get_mut(), rest))
        }
        (inner, _) => within(inner, rest),
    }
}
