//! The likely fix for what TOML or serde refuses, where their own words would leave people guessing.

use toml::de::DeValue;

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

/// For a syntax error at byte `column` of `line`.
pub(crate) fn on_syntax(line: &str, column: usize) -> Option<String> {
    let code = line.split('#').next()?;
    if code.trim_start().starts_with("```") {
        return Some("this is a Markdown code fence; remove it".to_owned());
    }
    let mut outside_quotes = code.split('"').step_by(2).flat_map(str::chars);
    let pasted = outside_quotes.find_map(|c| match c {
        '“' | '”' | '„' | '‘' | '’' => {
            Some(format!("{c} only looks like a quote; type a plain one"))
        }
        '\u{200b}' | '\u{2060}' | '\u{feff}' => {
            Some(format!("U+{:04X} is here but cannot be seen; type the line anew", u32::from(c)))
        }
        _ if c.is_whitespace() && !c.is_ascii() => {
            Some(format!("U+{:04X} only looks like a space; type a plain one", u32::from(c)))
        }
        _ => None,
    });
    let is_escape = line.get(..column).is_some_and(|before| before.ends_with('\\'));
    let escape =
        || is_escape.then(|| "`\\` starts an escape; put a path in 'single quotes'".into());
    pasted.or_else(escape).or_else(|| unquoted(code, column))
}

/// A value around `column` that would be text if it had quotes.
fn unquoted(line: &str, column: usize) -> Option<String> {
    let start = line.get(..column)?.rfind(['=', '[', ','])? + 1;
    let value = line[start..].split([',', ']', '}']).next()?.trim();
    let is_value = line[..start].contains('=') && !value.contains(['"', '\'', '=', '{', '[']);
    if !is_value || value.is_empty() || DeValue::parse(value).is_ok() {
        return None;
    }
    Some(match value.to_lowercase().as_str() {
        "true" | "yes" | "on" => format!("`{value}` is not TOML; did you mean `true`?"),
        "false" | "no" | "off" => format!("`{value}` is not TOML; did you mean `false`?"),
        _ if value.parse::<f64>().is_ok_and(f64::is_finite) => {
            format!("`{value}` is not TOML; did you mean `{}`?", value.parse::<f64>().ok()?)
        }
        _ => format!("`{value}` needs quotes; write \"{value}\""),
    })
}

/// Serde's `message`, with or in place of which comes the fix.
pub(crate) fn on_meaning(message: &str) -> String {
    let message = message.trim();
    let fixed = || Some(format!("{message}; {}", for_type(message)?));
    for_name(message).or_else(fixed).unwrap_or_else(|| message.to_owned())
}

/// Serde writes "unknown field `a`, expected one of `b`, `c`", and likewise for variants.
fn for_name(message: &str) -> Option<String> {
    let mut names = message.strip_prefix("unknown ")?.split('`').skip(1).step_by(2);
    let typed = names.next()?;
    Some(format!("`{typed}` is unknown; did you mean `{}`?", closest(typed, names)?))
}

/// Serde writes `invalid type: string "1", expected u32`, or `a nonzero u16`.
fn for_type(message: &str) -> Option<&'static str> {
    let (found, expected) = message.strip_prefix("invalid type: ")?.rsplit_once(", expected ")?;
    let text = found.strip_prefix("string ").map(|text| text.trim_matches('"'));
    let is_quoted_number = text.is_some_and(|text| text.parse::<f64>().is_ok());
    match expected.rsplit(' ').next()? {
        "u8" | "u16" | "u32" | "u64" | "usize" | "i64" | "f64" if is_quoted_number => {
            Some("leave the quotes out")
        }
        _ if expected.starts_with("struct ") => Some("this is a table, such as { key = value }"),
        "f64" => Some("write a plain number, such as 0.5"),
        "u8" | "u16" | "u32" | "u64" | "usize" | "i64" => Some("write a whole number"),
        "boolean" => Some("write true or false, without quotes"),
        "sequence" if found == "map" => Some("this is a list of tables, so write [[name]]"),
        "sequence" => Some("this is a list, so put it in [brackets]"),
        "string" if found.starts_with("integer") => Some("put it in quotes"),
        _ => None,
    }
}
