//! One file, as people and their editors save it.

/// Each way by name. `text` has line feeds, and any rate in it is `100Mbit`.
pub fn variants(text: &str) -> Vec<(&'static str, Vec<u8>)> {
    let marked = format!("\u{feff}{text}");
    let utf16 = |unit: fn(u16) -> [u8; 2]| marked.encode_utf16().flat_map(unit).collect();
    let texts = [
        ("a BOM", marked.clone()),
        ("CRLF", text.replace('\n', "\r\n")),
        ("CR", text.replace('\n', "\r")),
        ("mixed line ends", text.replacen('\n', "\r", 1).replacen('\n', "\r\n", 1)),
        ("no last line end", text.trim_end().to_owned()),
        ("tabs", text.replace(' ', "\t")),
        ("blank lines", format!("\n \n{}", text.replace('\n', "\n\t\n\n"))),
        ("trailing spaces", text.replace('\n', " \t \n")),
        ("indentation", format!("  {}", text.replace('\n', "\n  "))),
        ("comments", text.replace('\n', " # é, \"note\"\n")),
        ("100 Mbps", text.replace("100Mbit", "100 Mbps")),
        ("0.1Gb/s", text.replace("100Mbit", "0.1Gb/s")),
        ("100 MBit/s", text.replace("100Mbit", "100 MBit/s")),
        (
            "all at once",
            marked.replace("100Mbit", "0.1 Gb/s").replace(' ', "\t").replace('\n', " \r\n\r\n"),
        ),
    ];
    let encoded = [("UTF-16LE", utf16(u16::to_le_bytes)), ("UTF-16BE", utf16(u16::to_be_bytes))];
    texts.into_iter().map(|(way, text)| (way, text.into_bytes())).chain(encoded).collect()
}

/// What stands for `100Mbit` but must be refused, each with a part of the fix that is due.
pub const WRONG_RATES: [(&str, &str); 6] = [
    ("40M", "did you mean `40Mbit`?"),
    ("40MB", "did you mean `40Mbit`, or `320Mbit` for so many bytes a second?"),
    ("40 MB/s", "`320Mbit`"),
    ("40Mpbs", "did you mean `40Mbps`?"),
    ("40", "with a unit of bits"),
    ("2,5Gbit", "with a point"),
];

/// `text` with its first `right` replaced by `wrong`, and the line where that is, from 1.
///
/// # Panics
///
/// If it has no `right`.
#[track_caller]
pub fn mistyped(text: &str, right: &str, wrong: &str) -> (String, usize) {
    let at = text.find(right).expect(right);
    (text.replacen(right, wrong, 1), 1 + text[..at].matches('\n').count())
}
