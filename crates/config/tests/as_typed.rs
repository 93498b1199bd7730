//! Units and files as people type and save them.

use std::time::Duration;

use falcon_config::{File, Printable, Rate, Size, Span, csv_cell};

#[derive(Debug, PartialEq, serde::Deserialize)]
#[serde(deny_unknown_fields)]
struct Link {
    version: Option<u32>,
    rate: Rate,
}

fn read(bytes: &[u8]) -> Result<Rate, String> {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("link.toml");
    std::fs::write(&path, bytes).unwrap();
    let link = File::read(&path).and_then(|file| file.parse::<Link>(1));
    link.map(|link| link.rate)
        .map_err(|error| error.to_string().replace(&format!("{}/", directory.path().display()), ""))
}

#[test]
fn spellings_of_one_quantity_agree() {
    for text in ["100Mbit", "100 Mbps", "0.1Gb/s", "100mbit", " 100000 kbit/s ", "100000000bit"] {
        assert_eq!(text.parse(), Ok(Rate(100_000_000)), "{text}");
    }
    for (text, bytes) in
        [("1500B", 1500), ("64KB", 64_000), ("64 kB", 64_000), ("32MiB", 32 << 20), ("0", 0)]
    {
        assert_eq!(text.parse(), Ok(Size(bytes)), "{text}");
    }
    for text in ["1.5ms", "1500us", "1500 µs", "0.0015s", "1500000ns"] {
        assert_eq!(text.parse(), Ok(Span(Duration::from_micros(1500))), "{text}");
    }
}

#[test]
fn what_is_ambiguous_or_out_of_range_is_refused() {
    for text in [
        "100M", "100MB", "100MBps", "100", "1,5Mbit", "-1Mbit", "Mbit", "", "0", "5Tbit", "1e3bit",
        "1é",
    ] {
        assert!(text.parse::<Rate>().is_err(), "{text}");
    }
    for text in ["64K", "64Kb", "1500", "2TiB", "1iB"] {
        assert!(text.parse::<Size>().is_err(), "{text}");
    }
    for text in ["1m", "10", "1.2.3s", "99999999999999999999999h"] {
        assert!(text.parse::<Span>().is_err(), "{text}");
    }
}

#[test]
fn quantities_print_with_three_digits() {
    assert_eq!(Rate(50_000_000).to_string(), "50 Mb/s");
    assert_eq!(
        [0, 999, 50_760, 999_600].map(|bytes| Size(bytes).to_string()),
        ["0 B", "999 B", "50.8 kB", "1 MB"]
    );
    assert_eq!(
        [8_120, 100_000].map(|micros| Span(Duration::from_micros(micros)).to_string()),
        ["8.12 ms", "100 ms"]
    );
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let text = "\u{feff}version = 1 \r\n\r\n\trate\t= \"1Mbit\"\r\n";
    let little: Vec<_> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let big: Vec<_> = text.encode_utf16().flat_map(u16::to_be_bytes).collect();
    for bytes in [b"rate = '1Mbit'", text.as_bytes(), &little, &big] {
        assert_eq!(read(bytes), Ok(Rate(1_000_000)));
    }
}

#[test]
fn an_error_names_the_line_and_the_likely_fix() {
    for (bytes, start) in [
        (&b"\nraet = '1Mbit'"[..], "link.toml:2: `raet` is unknown; did you mean `rate`?"),
        (b"\n\nrate = 100", "link.toml:3: `100` is not a rate: write a number with a unit of bits"),
        (
            b"version = 2\nspeed = 1",
            "link.toml:1: this is format version 2, but this release reads version 1",
        ),
        (b"rate = '1Mbit'\n# caf\xe9", "link.toml:2: is not UTF-8 text"),
        (&vec![b' '; 1 << 21], "link.toml: is larger than the limit of 1 MiB"),
    ] {
        let error = read(bytes).unwrap_err();
        assert!(error.starts_with(start), "{error}");
    }
}

#[test]
fn an_override_replaces_a_setting_and_is_named_in_errors() {
    #[derive(Debug, PartialEq, serde::Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Link {
        rate: Rate,
    }
    #[derive(Debug, serde::Deserialize)]
    struct Links {
        link: Vec<Link>,
    }
    let rates = |key: &str, value: &str| {
        File::new("f", "link = [{ rate = '1bit' }, { rate = '2bit' }]")
            .with(falcon_config::Override::new(key, value, "--set"))
            .parse::<Links>(1)
            .map(|file| file.link.iter().map(|link| link.rate.0).collect::<Vec<_>>())
            .map_err(|error| error.to_string())
    };
    assert_eq!(rates("link.1.rate", "5bit"), Ok(vec![1, 5]));
    assert_eq!(rates("link.rate", "'5bit'"), Ok(vec![5, 5]));
    assert_eq!(rates("link", "[{ rate = '7bit' }]"), Ok(vec![7]));
    assert_eq!(
        rates("link.rat", "5bit").unwrap_err(),
        "--set: `rat` is unknown; did you mean `rate`?"
    );
    assert!(rates("link", "[{ rate = 'x' }]").unwrap_err().starts_with("--set: `x` is not a rate"));
    assert!(rates("link.2.rate", "5bit").unwrap_err().contains("the file has 2"));
    assert!(rates("link.rate.unit", "5").unwrap_err().contains("`rate` has no keys"));
}

#[test]
fn text_is_changed_only_where_it_could_act() {
    for (text, shown, cell) in [
        ("édge-1 “東”", "édge-1 “東”", "édge-1 “東”"),
        ("-1.5", "-1.5", "-1.5"),
        ("-A1", "-A1", "'-A1"),
        (" =1;@x", " =1;@x", "' =1;'@x"),
        ("\t+a", r"\t+a", r"'\t+a"),
        ("a\u{1b}[2J\u{202e}\n", r"a\u{1b}[2J\u{202e}\n", r"a\u{1b}[2J\u{202e}\n"),
    ] {
        assert_eq!((&*Printable(text).to_string(), &*csv_cell(text)), (shown, cell));
    }
}
