use std::io::{self, Read};
use std::time::{Duration, Instant};

use super::*;
use crate::model::framing::Framing;

/// Gives a few bytes at a time.
struct Trickle<'a>(&'a [u8], fastrand::Rng);

impl Read for Trickle<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let max_bytes = self.1.usize(1..=64).min(buffer.len());
        self.0.read(&mut buffer[..max_bytes])
    }
}

/// Each row as text. One with an unclosed quote has `!` in front.
fn rows_of(delimiter: Option<u8>, input: impl Read) -> Vec<String> {
    let table = Table::new(delimiter, Headers::Absent);
    let mut rows = Rows::new(Framing::Newline, table, Requirements::default());
    let mut texts = Vec::new();
    for row in rows.groups_in(input).flat_map(Result::unwrap) {
        let mark = if matches!(row, Row::Unclosed(_)) {
            "!"
        } else {
            ""
        };
        let lines = row.into_data().unwrap().into_lines();
        texts.extend(lines.map(|line| mark.to_owned() + &String::from_utf8_lossy(&line.bytes)));
    }
    texts
}

/// Checks a table of inputs, in which `|` marks where each row but the last should end.
#[track_caller]
fn check(delimiter: u8, table: &[&str]) {
    for marked in table {
        let input = marked.replace(['|', '!'], "");
        let rows = rows_of(Some(delimiter), input.as_bytes());
        assert_eq!(rows.join("|"), *marked);
    }
}

#[test]
fn a_record_ends_at_the_first_newline_outside_quotes() {
    let table = [
        "a,\"b\"\n|c\n",
        "a,\"b\nc\"\r\n|d\n",
        "a, \"b,\"\n|c\n",
        "5\" nail,b\n|c\n",
        "\"a\n\"\"b\"\"\"",
        "\"a\n\",\"b\n\n\" ,c\n|d",
        "!a,\"b\n|c\n",
        "!a,\"b\n|c,\"d\"\n",
        "!a,\"b\n|c,\"d\ne\"\n",
    ];
    check(b',', &table);
}

#[test]
fn between_tabs_a_quote_joins_only_the_lines_of_a_cell() {
    let table = [
        "1\t\"open\tx\n|2\tb\tx\n|3\t12\"\tx\n",
        "1\t\"open\n|2\t12\"\n",
        "\"open\t1\n|12\"\t2\n",
        "1\t\"open\n|2\tb\n",
        "1\t\"two\nlines\"\tx\n|2\tb\tx\n",
        "1\t\"two\nlines\"\n|2\tb\n",
        "\"two\nlines\"\t1\n|b\t2\n",
        "1\t\"if a:\n\tb\"\tx\ty\n|2\tb\tx\ty\n",
    ];
    check(b'\t', &table);
}

#[test]
fn cr_ends_records_only_if_it_ends_the_first() {
    for (input, rows) in [
        ("a,b\rc,d\r", "a,b\n|c,d\n"),
        (
            "\"a\nb\",c\r\r\"d\re\",f\rg\r\nh",
            "\"a\nb\",c\n|\n|\"d\ne\",f\n|g\n|h",
        ),
        ("a,b\nc\rd\n", "a,b\n|c\rd\n"),
        ("\"a\rb\",c\r\nd\r\n", "\"a\rb\",c\r\n|d\r\n"),
        ("a,b\r\r\nc,d\r\r\n", "a,b\r\r\n|c,d\r\r\n"),
    ] {
        assert_eq!(rows_of(Some(b','), input.as_bytes()).join("|"), rows);
    }
}

#[test]
fn any_way_of_reading_gives_the_same_rows() {
    for seed in 0..600 {
        let mut random = fastrand::Rng::with_seed(seed);
        let input: Vec<u8> = (0..300)
            .map(|_| *random.choice(b"aaaaaa,,\t \"\n\n\r").unwrap())
            .collect();
        let delimiter = random.choice([None, Some(b','), Some(b'\t')]).unwrap();
        let rows = rows_of(delimiter, &input[..]);
        assert_eq!(
            rows_of(delimiter, Trickle(&input, random)),
            rows,
            "seed {seed}"
        );

        let input = String::from_utf8(input).unwrap();
        let output = rows.concat().replace('!', "");
        let with_newlines = input.replace("\r\n", "\n").replace('\r', "\n");
        let is_converted = delimiter.is_some() && output == with_newlines;
        assert!(output == input || is_converted, "seed {seed}");
    }
}

#[test]
fn a_quote_after_two_byte_order_marks_stays_open_between_reads() {
    let record = "\u{feff}\u{feff}\"a\nb\",c\n";
    let (first, second) = record.as_bytes().split_at(record.find('b').unwrap());
    assert_eq!(rows_of(Some(b','), first.chain(second)), [record]);
}

#[test]
fn quotes_that_are_never_closed_take_linear_time() {
    for row in ["5,24\",\"y\n", "5,\"open\n", "\",\"\"\",\"\n"] {
        let start = Instant::now();
        let rows = rows_of(Some(b','), row.repeat(150_001).as_bytes());
        assert!(rows.len() > 70_000, "{row}");
        assert!(start.elapsed() < Duration::from_secs(20), "{row}");
    }
}
