//! TOML files, and errors that point into them.

use std::fmt::{self, Display};
use std::io::Read;
use std::marker::PhantomData;
use std::ops::Range;
use std::path::Path;
use std::str::FromStr;

use serde::Deserializer;
use serde::de::{self, DeserializeOwned, Visitor};

/// What is wrong with a file, as `name:line: message`.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{name}{}: {message}", line.map(|line| format!(":{line}")).unwrap_or_default())]
pub struct Error {
    name: String,
    line: Option<usize>,
    message: String,
}

/// The text of a settings file, kept so that errors found later can name their line.
#[derive(Debug, Clone)]
pub struct File {
    name: String,
    text: String,
}

impl File {
    /// The largest file that is read.
    pub const MAX_BYTES: u64 = 1 << 20;

    /// Reads UTF-8, or UTF-16 with a byte order mark, as Windows tools write it.
    pub fn read(path: &Path) -> Result<Self, Error> {
        let unread = Self::new(path.display().to_string(), "");
        let mut bytes = Vec::new();
        std::fs::File::open(path)
            .and_then(|file| file.take(Self::MAX_BYTES + 1).read_to_end(&mut bytes))
            .map_err(|error| unread.error(format!("cannot be read: {error}")))?;
        if bytes.len() as u64 > Self::MAX_BYTES {
            return Err(unread.error("is larger than the limit of 1 MiB"));
        }
        match decode(&bytes) {
            Ok(text) => Ok(Self::new(unread.name, &text)),
            Err(line) => Err(Error { line, ..unread.error("is not UTF-8 text; save it as UTF-8") }),
        }
    }

    /// Text from elsewhere, under the `name` that errors give it.
    pub fn new(name: impl Into<String>, text: &str) -> Self {
        Self { name: name.into(), text: text.trim_start_matches('\u{feff}').to_owned() }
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
        if let Some(found) =
            self.deserialize::<Versioned>()?.version.filter(|found| *found.get_ref() != version)
        {
            let message = format!(
                "this is format version {}, but this release reads version {version}",
                found.get_ref()
            );
            return Err(self.error_at(found.span(), message));
        }
        self.deserialize()
    }

    /// An error about the file as a whole.
    pub fn error(&self, message: impl Display) -> Error {
        Error { name: self.name.clone(), line: None, message: message.to_string() }
    }

    /// An error about the bytes at `span`.
    pub fn error_at(&self, span: Range<usize>, message: impl Display) -> Error {
        Error { line: Some(line_of(self.text.as_bytes(), span.start)), ..self.error(message) }
    }

    fn deserialize<T: DeserializeOwned>(&self) -> Result<T, Error> {
        toml::from_str(&self.text).map_err(|error| {
            let message = with_likely_fix(error.message());
            error.span().map_or_else(|| self.error(&message), |span| self.error_at(span, &message))
        })
    }
}

/// The candidate that `typed` is most likely a slip for, if any is near enough.
pub fn closest<'a>(typed: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let typed = typed.to_lowercase();
    (candidates.into_iter().map(|candidate| {
        (strsim::damerau_levenshtein(&typed, &candidate.to_lowercase()), candidate)
    }))
    .filter(|&(distance, candidate)| distance <= candidate.len().div_ceil(3))
    .min()
    .map(|(_, candidate)| candidate)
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

/// The text, or the line of the first byte that is not UTF-8.
fn decode(bytes: &[u8]) -> Result<String, Option<usize>> {
    let utf16 = |body: &[u8], unit: fn([u8; 2]) -> u16| match body.as_chunks() {
        (pairs, []) => char::decode_utf16(pairs.iter().copied().map(unit))
            .collect::<Result<_, _>>()
            .map_err(|_| None),
        _ => Err(None),
    };
    match bytes {
        [0xff, 0xfe, body @ ..] => utf16(body, u16::from_le_bytes),
        [0xfe, 0xff, body @ ..] => utf16(body, u16::from_be_bytes),
        _ => str::from_utf8(bytes)
            .map(str::to_owned)
            .map_err(|error| Some(line_of(bytes, error.valid_up_to()))),
    }
}

fn line_of(text: &[u8], offset: usize) -> usize {
    1 + text.iter().take(offset).filter(|&&byte| byte == b'\n').count()
}

/// Serde writes "unknown field `a`, expected one of `b`, `c`", and likewise for variants.
fn with_likely_fix(message: &str) -> String {
    let message: String =
        message.trim().chars().map(|c| if c.is_control() { ' ' } else { c }).collect();
    let mut names = message.split('`').skip(1).step_by(2);
    match names
        .next()
        .filter(|_| message.starts_with("unknown "))
        .and_then(|typed| Some((typed, closest(typed, names)?)))
    {
        Some((typed, fix)) => format!("`{typed}` is unknown; did you mean `{fix}`?"),
        None => message,
    }
}
