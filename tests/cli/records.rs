//! Under `--delimiter`, a quoted value may span lines.

use crate::sandbox::Sandbox;

#[test]
fn a_record_of_several_lines_travels_as_one() {
    let sandbox = Sandbox::new();
    let first = "\"one\n\"\"two\"\"\n\nthree\",a\n";
    sandbox.write("in", format!("{first}\"x\ny\",a\nz,b\n"));
    let output = sandbox.output("leaky -q -d , -k 2 -r 1/h/key -c 0 -o drop --spill spill in");
    assert_eq!(output, format!("{first}z,b\n"));
    assert_eq!(sandbox.read("spill"), "\"x\ny\",a\n");
}

#[test]
fn a_record_may_arrive_in_parts() {
    let script = r#"{ printf 'a,"one\n'; sleep 0.2; printf 'two"\n'; } |
                    leaky -d , -k 1 -r 1k/s -- printf '<%s>'"#;
    assert_eq!(Sandbox::new().output(script), "<a,\"one\ntwo\">");
}

#[test]
fn a_spreadsheets_export_gives_the_same_jobs_as_a_clean_file() {
    let sandbox = Sandbox::new();
    let jobs = "<1;\"one\ntwo\";5><2;plain;7>";
    let rows = "1;\"one\r\ntwo\";5\r\n\r\n;;\r\n2;plain;7\r\n;;\r\n";
    for input in [
        "id;note;amount\n1;\"one\ntwo\";5\n2;plain;7\n".to_owned(),
        format!("\u{feff}\"ID\";Note;Amount\r\n{rows}"),
        format!("\u{feff}sep=;\r\n\r\n;;\r\nID;Note;Amount\r\n{rows}"),
    ] {
        sandbox.write("in", &input);
        let output = sandbox.output(
            "leaky -q --header -d ';' -k id --cost amount -r 1ktokens/s in -- printf '<%s>'",
        );
        assert_eq!(output, jobs, "{input:?}");
    }
}

#[test]
fn line_numbers_count_the_lines_of_the_file() {
    let sandbox = Sandbox::new();
    sandbox.write("in", "note,amount\n\"one\ntwo\",5\nbad,x\n");
    let ran = sandbox.run("leaky --header -d , --cost amount -r 1ktokens/s in");
    ran.ends(3, "line 4: cost is not a number");
}

#[test]
fn a_quote_that_is_not_closed_costs_only_its_own_line() {
    let sandbox = Sandbox::new();
    for rest in [
        "c,3\nd,4\n".to_owned(),
        "c,\"three\"\nd,4\n".to_owned(),
        format!("c,{}\n", "x".repeat(1000)).repeat(1100) + "d,4\"\n",
    ] {
        sandbox.write("in", format!("a,1\nb,\"open\n{rest}"));
        let ran = sandbox.run("rm -f spill; leaky -d , -k 3 -r 1M/s --spill spill in > out");
        ran.ends(3, "line 2").ends(3, "quote is not closed");
        assert!(sandbox.read("out") == format!("a,1\n{rest}"));
        assert_eq!(sandbox.read("spill"), "b,\"open\n");
    }
}

#[test]
fn a_quote_does_not_reach_into_the_next_file() {
    let sandbox = Sandbox::new();
    sandbox.write("a", "a,\"open\n");
    sandbox.write("b", "b,5\"\n");
    let ran = sandbox.run("leaky -d , -k 1 -r 1k/s a b");
    assert_eq!(ran.ends(3, "quote is not closed").out, "b,5\"\n");
}

#[test]
fn a_quote_in_mid_value_or_without_a_delimiter_joins_no_lines() {
    let sandbox = Sandbox::new();
    sandbox.write("inches", "a,5\" disk\nb,3\" disk\n");
    let output = sandbox.output("leaky -d , -k 1 -r 1k/s inches -- printf '<%s>'");
    assert_eq!(output, "<a,5\" disk><b,3\" disk>");
    sandbox.write("blanks", "a \"x\nb y\"\n");
    let output = sandbox.output("leaky -k 1 -r 1k/s blanks -- printf '<%s>'");
    assert_eq!(output, "<a \"x><b y\">");
}

#[test]
fn an_export_with_cr_line_ends_is_read_spilled_and_resumed_like_a_clean_one() {
    let sandbox = Sandbox::new();
    sandbox.write("in", "Statement\rid,note\rc1,\"a\rb\"\r\rc2,bad\r");
    sandbox.write("job", r#"[ "$2" != bad ] && printf '<%s>' "$@""#);
    let script =
        "leaky -r 1k/s --header -d , --log log --resume --spill spill in -- sh job {id} {note}";
    assert_eq!(sandbox.run(script).ends(4, "line 6").out, "<c1><a\nb>");
    assert_eq!(sandbox.run(script).has_status(4).out, "");
    assert_eq!(sandbox.read("spill"), "id,note\nc2,bad\n");
}

#[test]
fn unquoted_rows_between_tabs_stay_apart_and_a_quoted_cell_stays_whole() {
    let sandbox = Sandbox::new();
    let leaky = r"leaky -r 1k/s --fields -d '\t' in -- printf '<%s>' {2}";
    sandbox.write("in", "1\ta\n2\t\"open\n3\tb\n4\t12\"\n5\tc\n");
    assert_eq!(sandbox.output(leaky), "<a><\"open><b><12\"><c>");
    sandbox.write("in", "1\t\"two\nlines\"\n2\tb\n");
    assert_eq!(sandbox.output(leaky), "<two\nlines><b>");
}

#[test]
fn blanks_in_quotes_are_kept_and_a_row_of_empty_quotes_is_blank() {
    let sandbox = Sandbox::new();
    sandbox.write("in", "1,\" a \"\n\"\",\"\"\n2, b \n");
    let output = sandbox.output("leaky -r 1k/s --fields -d , in -- printf '<%s>' {2}");
    assert_eq!(output, "< a ><b>");
}

#[test]
fn a_file_full_of_stray_quotes_is_refused_quickly() {
    let sandbox = Sandbox::new();
    sandbox.write("in", "5,24\",\"y\n".repeat(100_000));
    let ran = sandbox.run("timeout 20 leaky -d , -k 1 -r 1M/s in");
    ran.ends(3, "100000 refused");
}
