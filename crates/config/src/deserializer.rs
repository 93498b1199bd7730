//! Parsed TOML as serde's input. The `toml` crate's own deserializer gives only the text of an error;
//! this one sees the expected names and types, and so can suggest the fix.

use std::fmt::Display;
use std::ops::Range;

use serde::de::value::{Error as Plain, MapAccessDeserializer};
use serde::de::{self, DeserializeSeed, Error as _, IntoDeserializer, Unexpected, Visitor};
use serde_spanned::de::{SpannedDeserializer, is_spanned};
use toml::Spanned;
use toml::de::DeValue;

use crate::closest;

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub(crate) struct Fault {
    pub(crate) message: String,
    pub(crate) span: Option<Range<usize>>,
    is_wrong_type: bool,
}

type Read<T> = Result<T, Fault>;

impl de::Error for Fault {
    fn custom<T: Display>(message: T) -> Self {
        Self { message: message.to_string(), span: None, is_wrong_type: false }
    }

    fn invalid_type(found: Unexpected<'_>, expected: &dyn de::Expected) -> Self {
        Self { is_wrong_type: true, ..Self::custom(Plain::invalid_type(found, expected)) }
    }

    fn unknown_field(typed: &str, known: &'static [&'static str]) -> Self {
        misspelt(typed, known, Plain::unknown_field(typed, known))
    }

    fn unknown_variant(typed: &str, known: &'static [&'static str]) -> Self {
        misspelt(typed, known, Plain::unknown_variant(typed, known))
    }
}

fn misspelt(typed: &str, known: &[&str], plain: Plain) -> Fault {
    match closest(typed, known.iter().copied()) {
        Some(likely) => Fault::custom(format!("`{typed}` is unknown; did you mean `{likely}`?")),
        None => Fault::custom(plain),
    }
}

pub(crate) struct Value<'a>(pub(crate) Spanned<DeValue<'a>>);

impl<'de> Value<'de> {
    /// An error gets the span of the innermost value that it is about.
    pub(crate) fn read<S: DeserializeSeed<'de>>(self, seed: S) -> Read<S::Value> {
        let span = Some(self.0.span());
        seed.deserialize(self).map_err(|fault| Fault { span: fault.span.or(span), ..fault })
    }

    fn visit<V: Visitor<'de>>(self, visitor: V, fix: &str) -> Read<V::Value> {
        de::Deserializer::deserialize_any(self, visitor).map_err(|fault| match fault {
            Fault { is_wrong_type: true, span: None, .. } => {
                Fault::custom(format!("{fault}; {fix}"))
            }
            _ => fault,
        })
    }

    fn visit_number<V: Visitor<'de>>(self, visitor: V, fix: &str) -> Read<V::Value> {
        let is_quoted = self.0.get_ref().as_str().is_some_and(|text| text.parse::<f64>().is_ok());
        self.visit(visitor, if is_quoted { "leave the quotes out" } else { fix })
    }
}

macro_rules! with_fix {
    ($visit:ident, $fix:literal: $($method:ident)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Read<V::Value> {
            self.$visit(visitor, $fix)
        }
    )*};
}

impl<'de> de::Deserializer<'de> for Value<'de> {
    type Error = Fault;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Read<V::Value> {
        match self.0.into_inner() {
            DeValue::String(text) => visitor.visit_str(&text),
            DeValue::Integer(it) => match i64::from_str_radix(it.as_str(), it.radix()) {
                Ok(number) => visitor.visit_i64(number),
                Err(_) => visitor.visit_u64(
                    u64::from_str_radix(it.as_str(), it.radix()).map_err(Fault::custom)?,
                ),
            },
            DeValue::Float(it) => visitor.visit_f64(it.as_str().parse().map_err(Fault::custom)?),
            DeValue::Boolean(it) => visitor.visit_bool(it),
            DeValue::Datetime(_) => Err(Fault::invalid_type(Unexpected::Other("date"), &visitor)),
            DeValue::Array(items) => {
                let mut items = Items(Vec::from_iter(items).into_iter());
                let read = visitor.visit_seq(&mut items)?;
                items.0.next().map_or(Ok(read), |_| Err(Fault::custom("this list is too long")))
            }
            DeValue::Table(table) => visitor.visit_map(Items::of_table(table)),
        }
    }

    with_fix!(visit, "write true or false, without quotes": deserialize_bool);
    with_fix!(visit, "put it in quotes": deserialize_str deserialize_string);
    with_fix!(visit_number, "write a plain number, such as 0.5": deserialize_f32 deserialize_f64);
    with_fix!(visit_number, "write a whole number":
        deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64 deserialize_i64);

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Read<V::Value> {
        match self.0.get_ref() {
            DeValue::Table(_) => self.visit(visitor, "this is a list of tables, so write [[name]]"),
            _ => self.visit(visitor, "this is a list, so put it in [brackets]"),
        }
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        _: &[&str],
        visitor: V,
    ) -> Read<V::Value> {
        if is_spanned(name) {
            let span = self.0.span();
            return visitor.visit_map(SpannedDeserializer::new(self, span));
        }
        self.visit(visitor, "this is a table, such as { key = value }")
    }

    fn deserialize_enum<V: Visitor<'de>>(self, _: &str, _: &[&str], visitor: V) -> Read<V::Value> {
        match self.0.into_inner() {
            DeValue::String(name) => visitor.visit_enum(name.into_deserializer()),
            DeValue::Table(table) if table.len() == 1 => {
                visitor.visit_enum(MapAccessDeserializer::new(Items::of_table(table)))
            }
            _ => Err(Fault::custom("expected a name in quotes, or a table with one key")),
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Read<V::Value> {
        visitor.visit_some(self)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Read<V::Value> {
        visitor.visit_newtype_struct(self)
    }

    serde::forward_to_deserialize_any! {
        i8 i16 i32 char bytes byte_buf unit unit_struct tuple tuple_struct map identifier ignored_any
    }
}

impl<'de> IntoDeserializer<'de, Fault> for Value<'de> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

/// An array's elements, or a table's keys and values by turns.
struct Items<'a>(std::vec::IntoIter<Spanned<DeValue<'a>>>);

impl<'a> Items<'a> {
    fn of_table(table: toml::de::DeTable<'a>) -> Self {
        let items = table.into_iter().flat_map(|(key, value)| {
            [Spanned::new(key.span(), DeValue::String(key.into_inner())), value]
        });
        Self(items.collect::<Vec<_>>().into_iter())
    }
}

impl<'de> de::SeqAccess<'de> for Items<'de> {
    type Error = Fault;

    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Read<Option<S::Value>> {
        self.0.next().map(|item| Value(item).read(seed)).transpose()
    }
}

impl<'de> de::MapAccess<'de> for Items<'de> {
    type Error = Fault;

    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Read<Option<S::Value>> {
        de::SeqAccess::next_element_seed(self, seed)
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Read<S::Value> {
        Value(self.0.next().expect("a value follows each key")).read(seed)
    }
}
