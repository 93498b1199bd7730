//! The likely fix for a misspelt name or for invalid TOML.

use toml::de::DeValue;

/// The candidate that `typed` is most likely a slip for, if any is near enough.
pub fn closest<'a>(typed: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let typed = typed.to_lowercase();
    let distance = |known: &str| strsim::damerau_levenshtein(&typed, &known.to_lowercase());
    let near = candidates.into_iter().filter(|known| distance(known) <= known.len().div_ceil(3));
    near.min_by_key(|&known| (distance(known), known))
}

/// Asks whether the [`closest`] candidate was meant, or else gives the other advice.
pub fn suggest<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>, other: String) -> String {
    closest(typed, known).map_or(other, |likely| format!("did you mean `{likely}`?"))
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
