//! `--header` and columns by name.

use crate::sandbox::Sandbox;

const FIRST_OF_EACH_KEY: &str = "leaky -q --header -d , -r 1/h/key -c 0 -o drop";

#[test]
fn a_name_is_found_in_any_letter_case_and_wins_over_host_and_line() {
    let sandbox = Sandbox::new();
    let header = "n,Charge ID,Host,line\n";
    let rows = ["1,a,x,p\n", "2,a,y,p\n", "3,b,y,p\n"];
    sandbox.write("in", header.to_owned() + &rows.concat());
    for (name, expected) in [
        ("charge id", [header, rows[0], rows[2]].concat()),
        ("2", [header, rows[0], rows[2]].concat()),
        ("host", [header, rows[0], rows[1]].concat()),
        ("line", [header, rows[0]].concat()),
    ] {
        let output = sandbox.output(&format!("{FIRST_OF_EACH_KEY} -k '{name}' in"));
        assert_eq!(output, expected, "{name}");
    }
}

#[test]
fn the_header_is_written_once() {
    let sandbox = Sandbox::new();
    sandbox.write("a", "id,team\n1,red\n");
    sandbox.write("b", "ID,\"Team\"\r\n2,red\n3,blue\n");
    let output = sandbox.output(&format!("{FIRST_OF_EACH_KEY} -k team a b"));
    assert_eq!(output, "id,team\n1,red\n3,blue\n");
}

#[test]
fn each_file_may_have_its_own_order_unless_its_rows_would_go_below_another_header() {
    let sandbox = Sandbox::new();
    sandbox.write("a", "id,team\n1,red\n");
    sandbox.write("b", "team,id\nblue,2\n");
    let leaky = "leaky -r 1k/s --header -d ,";
    assert_eq!(
        sandbox.output(&format!("{leaky} a b -- echo {{id}}")),
        "1\n2\n"
    );

    sandbox.write("old", "team,id\ngreen,3\n");
    for arguments in [
        "a b",
        "--spill new a b -- echo {id}",
        "--spill old a -- echo {id}",
    ] {
        let ran = sandbox.run(&format!("{leaky} {arguments}"));
        assert_eq!(ran.ends(2, "its columns differ").out, "", "{arguments}");
    }
    let ran = sandbox.run(&format!("cat b | {leaky} a -"));
    assert_eq!(ran.ends(2, "its columns differ").out, "id,team\n1,red\n");
}

#[test]
fn the_header_is_not_charged_and_is_no_job() {
    let sandbox = Sandbox::new();
    sandbox.write("in", "id Tokens\na 5\n");
    let limits = "--header --cost tokens --quota 5tokens/h -r 1/h";
    let output = sandbox.output(&format!("timeout 5 leaky {limits} in"));
    assert_eq!(output, "id Tokens\na 5\n");
    let output = sandbox.output(&format!("timeout 5 leaky {limits} in -- echo job"));
    assert_eq!(output, "job a 5\n");
}

#[test]
fn a_missing_name_lists_the_names_before_any_line_leaves() {
    let sandbox = Sandbox::new();
    sandbox.write("good", "id,amount\n1,5\n");
    sandbox.write("bad", "Charge ID,Total\n2,5\n");
    for input in ["bad", "good bad", "< <(cat bad)"] {
        let ran = sandbox.run(&format!("leaky -r 1k/s --header -d , -k amount {input}"));
        ran.ends(2, "amount").ends(2, "Charge ID").ends(2, "Total");
        assert_eq!(ran.out, "", "{input}");
    }
}

#[test]
fn a_name_needs_the_option() {
    let ran = Sandbox::new().run("leaky -r 1 -k amount");
    ran.ends(2, "--header");
}

#[test]
fn a_new_spill_file_gets_the_header_with_its_first_line() {
    let sandbox = Sandbox::new();
    let leaky = "leaky -q --header -r 1/h -c 0 -o drop --spill spill";
    sandbox.output(&format!(r"printf 'id\n1\n' | {leaky}"));
    assert_eq!(sandbox.read("spill"), "");
    sandbox.output(&format!(r"printf 'id\n1\n2\n' | {leaky}"));
    assert_eq!(sandbox.read("spill"), "id\n2\n");
    sandbox.output(&format!(r"printf 'id\n3\n4\n' | {leaky}"));
    assert_eq!(sandbox.read("spill"), "id\n2\n4\n");
}

#[test]
fn a_spill_file_that_resuming_rewrites_keeps_its_header() {
    let sandbox = Sandbox::new();
    sandbox.write("in", "id\n1\n2\n");
    for _ in 0..2 {
        let script = "leaky -r 1k/s --header --log log --resume --spill spill in -- test 1 =";
        sandbox.run(script).has_status(4);
        assert_eq!(sandbox.read("spill"), "id\n2\n");
    }
}

#[test]
fn an_input_with_no_rows_is_no_error() {
    let sandbox = Sandbox::new();
    let leaky = "leaky -q -r 1 --header -k id";
    assert_eq!(sandbox.output(&format!("echo id | {leaky}")), "id\n");
    assert_eq!(sandbox.output(&format!("{leaky} < /dev/null")), "");
}

const REFUNDS: &str = "-- echo /refund/{id}";

#[test]
fn records_above_the_header_are_skipped_with_one_notice() {
    let sandbox = Sandbox::new();
    sandbox.write("a", "Statement\n\n\"Account\n34\",\nid,amount\nc1,5\n");
    sandbox.write("b", "\"Statement\namount,id\n7,c2\n");
    for input in ["a b", "<(cat a) <(cat b)"] {
        let ran = sandbox.run(&format!("leaky -r 1k/s --header -d , {input} {REFUNDS}"));
        ran.ends(0, "skipping 2 records above the header, which is line 5");
        assert_eq!(ran.out, "/refund/c1\n/refund/c2\n");
        assert_eq!(ran.err.lines().count(), 1, "{ran:?}");
    }
    let output = sandbox.output("leaky -q -r 1k/s --header -d , -k id a");
    assert_eq!(output, "id,amount\nc1,5\n");
}

#[test]
fn the_header_is_among_the_first_twenty_records() {
    let sandbox = Sandbox::new();
    let run = |notes| {
        sandbox.write("in", "note\n".repeat(notes) + "id,amount\nc1,5\n");
        sandbox.run(&format!("leaky -r 1k/s --header -d , in {REFUNDS}"))
    };
    assert_eq!(run(19).has_status(0).out, "/refund/c1\n");
    assert_eq!(run(20).ends(2, "no column 'id'").out, "");
}

#[test]
fn a_wrong_or_missing_delimiter_is_named() {
    let sandbox = Sandbox::new();
    for (table, option, advice) in [
        ("Statement\n\nid;amount\nc1;5,50\n", "-d ,", "-d ';'"),
        ("Bank statement\n\nid,net amount\nc1,5\n", "", "-d ','"),
        ("id\tamount\nc1\t5\n", "-d ,", r"-d '\t'"),
    ] {
        sandbox.write("in", table);
        let ran = sandbox.run(&format!("leaky -r 1k/s --header {option} in {REFUNDS}"));
        assert_eq!(ran.ends(2, advice).out, "");
    }
}

#[test]
fn a_header_that_is_not_utf8_is_called_that() {
    let sandbox = Sandbox::new();
    sandbox.write("in", b"id,W\xE4hrung\nc1,EUR\n");
    let ran = sandbox.run("leaky -r 1k/s --header -d , in -- echo {Währung}");
    assert_eq!(ran.ends(2, "not UTF-8").ends(2, "iconv").out, "");
}

const BY_ID: &str = "leaky -r 1k/s --header -d , --id id";

#[test]
fn a_row_with_more_values_than_the_header_has_names_is_refused() {
    let sandbox = Sandbox::new();
    let rows = "a,1,200.50\nb,\"1,200.50\"\nc,5,,\nd,6,,x\n";
    sandbox.write("in", format!("id,amount\n{rows}"));
    for field in ["{amount}", "{2}"] {
        let ran = sandbox.run(&format!("{BY_ID} in -- echo {field}"));
        ran.ends(3, "line 2: it has more columns than the header");
        assert_eq!(ran.out, "1,200.50\n5\n");
    }
    let ran = sandbox.run("leaky -r 1Mtokens/s --header -d , --cost amount in");
    assert_eq!(ran.has_status(3).out, "id,amount\nc,5,,\n");

    // A row that goes on whole cannot be misread.
    assert_eq!(sandbox.output(&format!("{BY_ID} in -- echo")), rows);
}

#[test]
fn files_that_were_joined_are_read_like_separate_ones() {
    let sandbox = Sandbox::new();
    sandbox.write("a", "id,amount\namount,1\n");
    sandbox.write("b", "\u{feff}\"id\",\"amount\"\r\nb,2\r\n");
    sandbox.write("c", "amount,ID\n3,c\n");
    sandbox.write("d", "id,amount\nd,4\n");
    sandbox.output("cat a b c d > joined");
    for input in ["a b c d", "joined", "<(cat joined)"] {
        let output = sandbox.output(&format!("{BY_ID} -q {input} -- echo {{id}}={{amount}}"));
        assert_eq!(output, "amount=1\nb=2\nc=3\nd=4\n", "{input}");
    }
    let output = sandbox.output(&format!("cat a d | {BY_ID} -q"));
    assert_eq!(output, "id,amount\namount,1\nd,4\n");

    // In a table of one column, a value may well equal the column's name.
    let output = sandbox.output(&format!("printf 'id\\nid\\n' | {BY_ID} -- echo {{id}}"));
    assert_eq!(output, "id\n");
}

#[test]
fn a_workbook_is_named_as_one_and_no_message_steers_the_terminal() {
    let sandbox = Sandbox::new();
    for start in [&b"PK\x03\x04"[..], b"\xD0\xCF\x11\xE0"] {
        sandbox.write("in", [start, b"\x14\0\n\0"].concat());
        let ran = sandbox.run(&format!("{BY_ID} in -- echo"));
        ran.ends(1, "save it as CSV");
    }
    sandbox.write("in", "\x1b[2Jname,amount\n");
    let ran = sandbox.run(&format!("{BY_ID} in -- echo"));
    assert!(!ran.has_status(2).err.contains('\x1b'), "{ran:?}");
}

#[test]
fn a_field_of_dots_does_not_lead_to_another_path() {
    let sandbox = Sandbox::new();
    sandbox.write("in", "id,note\n.,a\n..,b\n...,.\n");
    let ran = sandbox.run(&format!(
        "{BY_ID} in -- echo 'h/{{id:url}}/x?n={{note:url}}'"
    ));
    assert_eq!(ran.ends(3, "another path").out, "h/.../x?n=.\n");
}

#[test]
fn the_delimiter_that_a_message_asks_for_can_be_added_to_the_command() {
    let script = format!("printf 'id;amount\\na;1,5\\n' | {BY_ID}");
    let sandbox = Sandbox::new();
    sandbox.run(&script).ends(2, "add -d ';'");
    let output = sandbox.output(&format!("{script} -d ';' -- echo {{amount}}"));
    assert_eq!(output, "1,5\n");
}

#[test]
fn a_second_header_is_known_however_it_is_spelled() {
    let sandbox = Sandbox::new();
    for (first, second) in [
        (&b"id,amount,note"[..], &b"Amount,ID,Note\n2,b"[..]),
        (b"id,amount,note", b"id,memo,AMOUNT,note,\nb,7,2"),
        (b"id,amount,Empf\xE4nger", b"id,amount,Empf\xE4nger\nb,2,x"),
        (b"id,amount,\"a\nb\"", b"id,amount,\"a\nb\"\nb,2,x"),
    ] {
        sandbox.write("in", [first, b"\na,1,amount\n", second].concat());
        let ran = sandbox.run(&format!("{BY_ID} in -- echo {{id}}={{amount}}"));
        assert_eq!(ran.ends(0, "is a header too").out, "a=1\nb=2\n");
    }
}

#[test]
fn a_sentence_that_mentions_the_columns_is_no_header() {
    let rows = r"printf 'id user\n7 bob lost his user id\n'";
    let script = format!("{rows} | leaky -r 1k/s --header -- echo {{id}} {{user}}");
    assert_eq!(Sandbox::new().output(&script), "7 bob\n");
}

#[test]
fn the_rows_above_a_header_that_is_refused_are_delivered() {
    let rows = r"printf 'id,amount\na,5\nb,5\namount,id\n6,c\n'";
    let ran = Sandbox::new().run(&format!("{rows} | {BY_ID}"));
    ran.ends(2, "line 4").ends(2, "continue at line 4");
    assert_eq!(ran.out, "id,amount\na,5\nb,5\n");
}

#[test]
fn a_row_between_tabs_that_blanks_would_misread_is_refused() {
    let sandbox = Sandbox::new();
    let rows = "a\tJo Ann\t1\nb\t\t2\nc\tBo\t3\nd\t\tAl\t4\n";
    sandbox.write("in", format!("id\tname\tamount\n{rows}"));
    let ran = sandbox.run("leaky -r 1k/s --header in -- echo {amount}");
    assert_eq!(ran.ends(3, r"add -d '\t'").out, "3\n4\n");
}

#[test]
fn a_name_with_symbols_is_found_below_a_title() {
    let sandbox = Sandbox::new();
    sandbox.write("in", "Statement,\nid,Amount (EUR)\na,5\n");
    let script = "leaky -r 1k/s --header -d , in -- echo '{amount (eur)}' '{print $1}'";
    assert_eq!(sandbox.run(script).has_status(0).out, "5 {print $1}\n");
}

/// Checks that a table stops the run before any job, as a FILE and through a pipe.
#[track_caller]
fn check_stops(table: &str, arguments: &str, cause: &str) {
    let sandbox = Sandbox::new();
    sandbox.write("in", table);
    for input in ["in", "<(cat in)"] {
        let ran = sandbox.run(&format!("leaky -r 1k/s --header {input} {arguments}"));
        assert_eq!(ran.ends(2, cause).out, "", "{table:?}");
    }
}

#[test]
fn a_row_that_has_the_names_as_values_is_not_taken_for_the_header() {
    for table in [
        "Email Address,channel\na@x,sms\nb@x,email\nc@x,post\n",
        "Contacts\n\nEmail Address,channel\nb@x,email\nc@x,post\n",
        "Email Address,channel\na@x,sms\n,\nb@x,email\nc@x,post\n",
        "Email Address,channel,\nb@x,email,call first\nc@x,post,\n",
        "Name,channel\nDoe, Jo,email\nAl,post\n",
        ",channel\n0,email\n1,post\n",
        "channel\nsms\nemail\npost\n",
    ] {
        check_stops(table, "-d , -- echo {email}", "no column 'email'");
    }
    let table = "Address,Number,first,second\na@x,1,email,phone\nb@x,2,post,fax\n";
    check_stops(table, "-d , -- echo {email} {phone}", "no column 'email'");
    let table = "name channel\nJo Ann email\nAl Bo post\n";
    check_stops(table, "-- echo {email}", "no column 'email'");
}

#[test]
fn a_title_is_half_as_wide_as_the_header_or_narrower_and_set_off() {
    let sandbox = Sandbox::new();
    for table in [
        "Account,12,,\nPeriod,May,,\nid,day,amount,note\nc1,3,5,x\n",
        "Statement,,\nAccount,12,\n,,\nid,day,amount\nc1,3,5\n",
    ] {
        sandbox.write("in", table);
        let output = sandbox.output(&format!("leaky -q -r 1k/s --header -d , in {REFUNDS}"));
        assert_eq!(output, "/refund/c1\n");
    }
    let table = "Account,12\nid,amount\nc1,5\n";
    check_stops(table, "-d , -- echo {id}", "line 2 is the header");
}

#[test]
fn a_title_that_has_the_name_is_not_taken_for_the_header() {
    let table = "Account,12,\nday,account,amount\n3,a,5\n";
    check_stops(table, "-d , -- echo {account}", "line 2 may be the header");
    let table = "Account,12\nid,Amount (EUR)\na,5\n";
    let arguments = "-d , -- echo '{amount (eur)}'";
    check_stops(table, arguments, "line 2 may be the header");
}

#[test]
fn a_later_row_with_only_some_of_the_names_stops_the_run() {
    let table = "email,phone,first,second\na@x,1,email,phone\nb@x,2,post,fax\n";
    check_stops(table, "-d , -- echo {email} {phone}", "line 2 may be a row");
    let script = format!("printf '{table}' | leaky -r 1k/s --header -d , -- echo");
    let sandbox = Sandbox::new();
    assert_eq!(
        sandbox.output(&format!("{script} {{1}} {{2}}")),
        "a@x 1\nb@x 2\n"
    );
    assert_eq!(sandbox.output(&format!("{script} {{email}}")), "a@x\nb@x\n");
}

#[test]
fn a_name_that_is_nearly_a_column_is_an_error_that_names_the_column() {
    for title in ["", "Statement,,\n"] {
        let table = format!("{title}id,Amount (EUR),Amount (USD)\na,4,5\n");
        for name in [
            "Amount(USD)",
            "Amout (USD)",
            "amount [usd]?",
            "Amount (US$)",
            "Amount USD",
        ] {
            let arguments = format!("-d , -- echo '{{{name}}}'");
            check_stops(&table, &arguments, "nearest is 'Amount (USD)'");
        }
    }
    let sandbox = Sandbox::new();
    sandbox.write("in", b"id,Betrag (\x80)\na,5\n");
    let ran = sandbox.run("leaky -r 1k/s --header -d , in -- echo '{Betrag (€)}'");
    assert_eq!(
        ran.ends(2, "not UTF-8").ends(2, "nearest is 'Betrag (").out,
        ""
    );
}

#[test]
fn a_name_with_symbols_does_not_pass_as_text_where_no_column_is_near() {
    let arguments = "-d , -- echo '{Amount (USD)}'";
    check_stops("id\na\n", arguments, "no column 'Amount (USD)'");
    let table = "id;customer;day;country;net/gross\na;b;c;d;e\n";
    check_stops(table, "-d , -- echo {net/gross}", "add -d ';'");
}
