use super::*;

use crate::model::chunk::LineNumber;
use crate::model::framing::Framing;
use crate::table::{Header, Headers};

fn check(field: &str, delimiter: Option<u8>, table: &[(&str, Option<&str>)]) {
    let mut extractor = Extractor::new(
        field.parse().unwrap(),
        Table::new(delimiter, Headers::Absent),
    );
    for (line, value) in table {
        let chunk = Chunk::new(format!("{line}\n").into(), LineNumber(1), Framing::Newline);
        assert_eq!(
            extractor.find(&chunk).ok(),
            value.map(str::as_bytes),
            "{field} in {line}"
        );
    }
}

#[test]
fn runs_of_blanks_separate_columns() {
    check(
        "2",
        None,
        &[
            ("a b c", Some("b")),
            ("  a \t b", Some("b")),
            ("a", None),
            ("", None),
        ],
    );
}

#[test]
fn a_delimiter_brings_csv_quoting() {
    let table = [
        ("a,b,c", Some("b")),
        ("a,b", Some("b")),
        ("\"a,x\",\"b,\"\"y\"\"\",c", Some("b,\"y\"")),
        ("a, \"b, c\" ,d", Some("b, c")),
        ("a, \" b \" ,d", Some(" b ")),
        ("a, b ,d", Some("b")),
        (",b", Some("b")),
        ("a,,c", None),
        ("a,", None),
        ("\"a,b", None),
        ("a", None),
        ("", None),
    ];
    check("2", Some(b','), &table);
    check("2", Some(b'\t'), &[("\tb c\td", Some("b c"))]);
    let unquoted = [
        ("a\t\"open\tc", Some("\"open")),
        ("a\t\"Big\" deal\tc", Some("\"Big\" deal")),
        ("\"open\t12\"\"\tc", Some("12\"\"")),
        ("a\t\"b\tc\"", Some("b\tc")),
    ];
    check("2", Some(b'\t'), &unquoted);
    check("3", Some(b' '), &[("a  c", Some("c"))]);
}

#[test]
fn a_nul_is_an_ordinary_byte_in_a_column() {
    let table = [
        ("a,b\0c,d", Some("b\0c")),
        ("a\0,b", Some("b")),
        ("\0,\0b", Some("\0b")),
    ];
    check("2", Some(b','), &table);
}

#[test]
fn a_very_wide_header_is_read_in_one_pass() {
    for (delimiter, separator) in [(Some(b','), ","), (None, " ")] {
        let names: Vec<_> = (0..20_000).map(|index| format!("name{index}")).collect();
        let header = names.join(separator);
        let header = Chunk::new(header.into(), LineNumber(1), Framing::Newline);
        let table = Table::new(delimiter, Headers::Present);
        table.add(Header::new(&header, table.delimiter));
        assert_eq!(table.column("name19999", LineNumber(2)), Some(19_999));
    }
}

#[test]
fn a_json_path_finds_scalars_however_they_are_spelled() {
    let table = [
        (r#"{"a":{"b":12}}"#, Some("12")),
        (
            r#" { "b" : [1, {"b": 0}], "a" : { "b" : "x" } } "#,
            Some("x"),
        ),
        (r#"{"\u0061":{"b":"caf\u00e9"}}"#, Some("café")),
        (r#"{"a":{"b":null}}"#, None),
        (r#"{"a":7}"#, None),
        (r#"{"a":{"b":1}"#, None),
        ("a b", None),
    ];
    check(".a.b", None, &table);
    check(
        ".a[1].\"x.y\"",
        None,
        &[
            (r#"{"a":[0,{"x.y":true},2]}"#, Some("true")),
            (r#"{"a":[]}"#, None),
        ],
    );
    check(".[\"a b\"][0]", None, &[(r#"{"a b":[5]}"#, Some("5"))]);
}

#[test]
fn a_json_path_is_found_beside_text_that_is_not_utf8() {
    let path = json::Path::parse(".a").unwrap();
    let line = b"{\"caf\xE9\":\"th\xE9\",\"a\":1}";
    assert_eq!(path.find(line, &mut Vec::new()).unwrap(), Some(&b"1"[..]));
}

#[test]
fn a_host_is_the_same_however_its_url_is_written() {
    let same = [
        "https://example.com/a?b=http://other.org",
        "HTTP://EXAMPLE.Com:8080",
        "https://user:p%40ss@example.com./",
        "example.com",
        "Example.com:443/path",
        "//example.com/x",
        "example.com/go?to=http://other.org",
        "12.5 2027-01-02T10:00:00 01/02/2027 GET example.com",
        "report.pdf,\"https://example.com/a,b\"",
        "me@other.org example.com",
        "url=https://example.com#top",
        "https://o'neil:x@example.com/",
        "'https://me:a(b),c;d@example.com'",
        "https://example.com,me@other.org",
        "'https://example.com','me@other.org'",
        "[https://example.com]",
        "[https://example.com:8080][1]",
        "[example.com]",
        "[worker:12] [main.go/run] example.com",
        "{https://example.com}",
        "`https://example.com`",
        "“https://example.com”",
        "**https://example.com**",
        "[a link](https://example.com)",
        r#"{"id":1,"url":"https://example.com"}"#,
        r#"{"url":"https:\/\/example.com\/a"}"#,
    ];
    check("HOST", None, &same.map(|line| (line, Some("example.com"))));
    let others = [
        ("http://BÜCHER.example/", Some("xn--bcher-kva.example")),
        ("http://[::1]:80/", Some("[::1]")),
        ("[http://[::1]:80]", Some("[::1]")),
        ("[::1]", Some("[::1]")),
        ("127.0.0.1:8080/x", Some("127.0.0.1")),
        ("localhost/x", Some("localhost")),
        ("intranet:8080/x", Some("intranet")),
        ("http://intranet", Some("intranet")),
        ("no url here 1.5", None),
        ("file:///etc/hosts", None),
    ];
    check("host", None, &others);
}

#[test]
fn a_bad_field_is_refused() {
    for text in ["0", "-1", "", ".", "..a", ".a[", ".a[x]", "/(/"] {
        assert!(text.parse::<Field>().is_err(), "{text}");
    }
}

#[test]
fn a_cost_is_a_number_or_has_a_cause() {
    for (text, cost) in [
        ("12", Ok(12 * POINT)),
        (" +1e3 ", Ok(1000 * POINT)),
        ("0.07", Ok(70_000)),
        ("0.0000001", Ok(1)),
        ("999999999999", Ok(999_999_999_999 * POINT)),
        ("0", Ok(0)),
        ("-1", Err(LossReason::CostNegative)),
        ("1,234", Err(LossReason::CostAmbiguous)),
        ("NaN", Err(LossReason::CostNotANumber)),
        ("tokens", Err(LossReason::CostNotANumber)),
        ("1e99", Err(LossReason::CostTooLarge)),
    ] {
        assert_eq!(points(Ok(text.as_bytes())), cost, "{text}");
    }
}
