//! TOML files, and errors that point into them.

use std::fmt::{self, Display};
use std::io::Read;
use std::marker::PhantomData;
use std::ops::Range;
use std::path::Path;
use std::str::FromStr;
use std::sync::{Arc, OnceLock};

use serde::Deserializer;
use serde::de::{self, DeserializeOwned, Visitor};

use crate::deserializer::Value;
use crate::overrides::Override;
use crate::{Error, Place, advice};

/// The text of a settings file, kept so that errors found later can name their line.
#[derive(Debug, Clone)]
pub struct File {
    name: Arc<str>,
    text: String,
    /// Each with the offset at which its spans start, past the end of the text.
    overrides: Vec<(usize, Override)>,
    /// The offset of each line feed, found when the first line number is wanted.
    line_ends: OnceLock<Vec<usize>>,
}

impl File {
    /// The largest file that [`Self::read`] takes.
    pub const MAX_BYTES: u64 = 1 << 20;

    /// Reads UTF-8, or UTF-16 with a byte order mark, as Windows tools write it.
    pub fn read(path: &Path) -> Result<Self, Error> {
        Self::read_up_to(path, Self::MAX_BYTES >> 20)
    }

    /// The same, for a file of data that may have `mebibytes`.
    pub fn read_up_to(path: &Path, mebibytes: u64) -> Result<Self, Error> {
        let unread = Self::new(path.display().to_string(), "");
        let mut bytes = Vec::new();
        std::fs::File::open(path)
            .and_then(|file| file.take((mebibytes << 20) + 1).read_to_end(&mut bytes))
            .map_err(|error| unread.error(format!("cannot be read: {error}")))?;
        if bytes.len() as u64 > mebibytes << 20 {
            return Err(unread.error(format!("is larger than the limit of {mebibytes} MiB")));
        }
        let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
        let file = Self::new(&*unread.name, &text);
        let (at, fault) = match (file.text.find(char::REPLACEMENT_CHARACTER), file.text.find('\0'))
        {
            (Some(at), _) if is_malformed => (at, "is not UTF-8 text"),
            (_, Some(at)) => (at, "has a NUL byte, so it is not text"),
            _ => return Ok(file),
        };
        Err(file.error_at(at..at, format!("{fault}; save it as UTF-8")))
    }

    /// Text from elsewhere, under the `name` that errors give it.
    pub fn new(name: impl Into<String>, text: &str) -> Self {
        Self {
            name: name.into().into(),
            text: with_line_feeds(text.trim_start_matches('\u{feff}')),
            overrides: Vec::new(),
            line_ends: OnceLock::new(),
        }
    }

    /// The file as if it held this setting, in place of any with the same key.
    pub fn with(mut self, setting: Override) -> Self {
        let end = self.overrides.last().map_or(self.text.len(), |(at, last)| at + last.value.len());
        self.overrides.push((end + 1, setting));
        self
    }

    /// The name that errors give it.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The text, without a byte order mark.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// Reads the text as TOML of format `version`. A file without a `version` key is version 1.
    pub fn parse<T: DeserializeOwned>(&self, version: u32) -> Result<T, Error> {
        #[derive(serde::Deserialize)]
        struct Versioned {
            version: Option<toml::Spanned<u32>>,
        }
        // The version comes first, since a later format fails in ways that would mislead.
        let stated = self.deserialize::<Versioned>()?.version;
        let Some(found) = stated.filter(|found| *found.get_ref() != version) else {
            return self.deserialize();
        };
        let message =
            format!("this is format version {found}, but this release reads version {version}");
        Err(self.error_at(found.span(), message))
    }

    /// An error about the file as a whole.
    pub fn error(&self, message: impl Display) -> Error {
        Place { name: self.name.clone(), line: None }.error(message)
    }

    /// An error about the bytes at `span`.
    pub fn error_at(&self, span: Range<usize>, message: impl Display) -> Error {
        self.place(span).error(message)
    }

    /// Where the bytes at `span` stand: on a line, or in an override.
    pub fn place(&self, span: Range<usize>) -> Place {
        if let Some((_, setting)) = self.overrides.iter().rfind(|(at, _)| span.start >= *at) {
            return Place { name: setting.origin.as_str().into(), line: None };
        }
        let find_ends = || self.text.match_indices('\n').map(|(at, _)| at).collect();
        let ends = self.line_ends.get_or_init(find_ends);
        self.line(1 + ends.partition_point(|&end| end < span.start))
    }

    /// Where the top level of the TOML text has this key, if it does.
    pub fn place_of_key(&self, key: &str) -> Option<Place> {
        let table = toml::de::DeTable::parse(&self.text).ok()?;
        Some(self.place(table.get_ref().get_key_value(key)?.0.span()))
    }

    /// A line of this file, counted from 1.
    pub fn line(&self, number: usize) -> Place {
        Place { name: self.name.clone(), line: Some(number) }
    }

    fn deserialize<T: DeserializeOwned>(&self) -> Result<T, Error> {
        let placed = |span: Option<Range<usize>>, message: &str| {
            span.map_or_else(|| self.error(message), |span| self.error_at(span, message))
        };
        let mut table = toml::de::DeTable::parse(&self.text).map_err(|error| {
            self.syntax_advice(&error)
                .unwrap_or_else(|| placed(error.span(), error.message().trim()))
        })?;
        for (at, setting) in &self.overrides {
            setting.apply(*at, table.get_mut()).map_err(|why| self.error_at(*at..*at, why))?;
        }
        let root = toml::Spanned::new(table.span(), toml::de::DeValue::Table(table.into_inner()));
        Value(root).read(PhantomData).map_err(|fault| placed(fault.span, &fault.message))
    }

    fn syntax_advice(&self, error: &toml::de::Error) -> Option<Error> {
        let span = error.span()?;
        let start = self.text.get(..span.start)?.rfind('\n').map_or(0, |end| end + 1);
        let advice = advice::on_syntax(self.text[start..].lines().next()?, span.start - start)?;
        Some(self.error_at(span, advice))
    }
}

/// Deserializes a string or a number through `FromStr`, so that a file reads as a flag does.
pub fn from_text<'de, D: Deserializer<'de>, T: FromStr<Err: Display>>(
    deserializer: D,
) -> Result<T, D::Error> {
    struct Text<T>(PhantomData<T>);

    impl<T: FromStr<Err: Display>> Visitor<'_> for Text<T> {
        type Value = T;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("a string or a number")
        }

        fn visit_str<E: de::Error>(self, text: &str) -> Result<T, E> {
            text.parse().map_err(E::custom)
        }

        fn visit_i64<E: de::Error>(self, number: i64) -> Result<T, E> {
            self.visit_str(&number.to_string())
        }

        fn visit_f64<E: de::Error>(self, number: f64) -> Result<T, E> {
            self.visit_str(&number.to_string())
        }
    }

    deserializer.deserialize_any(Text(PhantomData))
}

/// A carriage return without a line feed ends a line too, or a comment would swallow all after it.
fn with_line_feeds(text: &str) -> String {
    let mut whole = text.to_owned();
    for (at, _) in text.match_indices('\r').filter(|(at, _)| !text[at + 1..].starts_with('\n')) {
        whole.replace_range(at..=at, "\n");
    }
    whole
}
