//! The domain's names file.

use falcon_config::{File, Names};

fn parse(text: &str) -> Result<Names, String> {
    Names::parse(&File::new("names.toml", text)).map_err(|error| error.to_string())
}

#[test]
fn ids_get_their_names() {
    let text = "\u{feff}version = 1\r\n\r\n[[node]]\r\n\tid = 7 \r\nname = ' edge1 '\r\n\
                interfaces = { 2 = 'eth0', 40000 = 'Gi0/1' }\r\n[[node]]\r\nid = 8\r\nname = 'kärna'";
    let names = parse(text).unwrap();
    assert_eq!([7, 8, 9].map(|id| names.node(id)), [Some("edge1"), Some("kärna"), None]);
    assert_eq!([2, 40000, 3].map(|id| names.interface(7, id)), [Some("eth0"), Some("Gi0/1"), None]);
    assert_eq!(names.interface(8, 2), None);
}

#[test]
fn a_written_entry_reads_back() {
    let names = parse(&Names::entry(3, r#"a"b\c"#, [(2, "<eth0>")])).unwrap();
    assert_eq!((names.node(3), names.interface(3, 2)), (Some(r#"a"b\c"#), Some("<eth0>")));
}

#[test]
fn a_fault_is_named_with_its_line() {
    for (rest, complaint) in [
        ("name = \"a\\u001b[2J\"", ":3: a name cannot hold the control character U+001B"),
        ("name = ' '", ":3: a name has 1 to 64 characters"),
        (&format!("name = '{}'", "x".repeat(65)), ":3: a name has 1 to 64 characters"),
        ("nmae = 'a'", ":3: `nmae` is unknown; did you mean `name`?"),
        ("name = 'a'\ninterfaces = { eth0 = '2' }", ":4: `eth0` is not an interface's id"),
        ("name = 'a'\ninterfaces = { 2 = 'b', 02 = 'c' }", ":4: interface 2 is listed twice"),
        ("name = 'a'\n[[node]]\nid = 1\nname = 'b'", ":5: node 1 is listed twice"),
    ] {
        let error = parse(&format!("[[node]]\nid = 1\n{rest}")).unwrap_err();
        assert!(error.starts_with(&format!("names.toml{complaint}")), "{error}");
    }
}
