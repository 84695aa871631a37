//! Keys and costs.

use crate::sandbox::Sandbox;

#[test]
fn files_as_people_save_them_give_the_same_keys_and_costs() {
    // The second line is over its key's limit, and the fourth over the tokens.
    let limits = "--quota 1/h/key --quota 10tokens/h -c 0 -o drop -q";
    for (options, input) in [
        ("-k 1 --cost 2", "a 4\na 1\nb 4\nc 4\nd 2\n"),
        (
            "-k 1 --cost 2",
            "\u{feff}a\t4\r\n  a  1 \r\nb 4.0\r\nc 4\r\nd 2",
        ),
        (
            "-k 2 --cost 1 -d ,",
            "\u{feff}\"4\",\"a\"\r\n1, a\r\n4,\"a,b\"\r\n4,c\r\n2,d\r\n",
        ),
        ("-k 1 --cost 2 -d ';'", "a;4\na;1\nb;4\nc;4\nd;2\n"),
        (
            "-k 1 --cost 2 -d '\\t'",
            "a x\t4\na x\t1\nb\t4\nc\t4\nd\t2\n",
        ),
        (
            "-k host --cost 2",
            "http://a.org/ 4\nA.ORG/x 1\nb.org 4\nc.org 4\nd.org 2\n",
        ),
        (
            "-k .k --cost .n",
            "\u{feff}{\"k\":1,\"n\":4}\r\n{ \"n\": \"1\", \"k\": \"1\" \
             }\r\n{\"k\":2,\"n\":4}\n{\"k\":3,\"n\":4}\n{\"k\":4,\"n\":2}",
        ),
    ] {
        let sandbox = Sandbox::new();
        sandbox.write("in", input);
        let lines: Vec<_> = input.split_inclusive('\n').collect();
        assert_eq!(
            sandbox.output(&format!("leaky {limits} {options} in")),
            [lines[0], lines[2], lines[4]].concat()
        );
    }
}

#[test]
fn a_bad_cost_is_named_and_spilled_and_the_run_goes_on() {
    let sandbox = Sandbox::new();
    sandbox.write("in", "id tokens\na 5\nb\n\nc -1\nd 1,5\ne 11\nf 5\n");
    let ran = sandbox.run("leaky -q --quota 10tokens/h --cost 2 --spill spill in");
    for cause in [
        "1: cost is not a number",
        "3: cost is missing",
        "5: cost is negative",
        "6: cost is not a number: write",
        "7: costs more than",
    ] {
        ran.ends(3, &format!("line {cause}"));
    }
    assert_eq!(
        (&*ran.out, &*sandbox.read("spill")),
        ("a 5\n\nf 5\n", "id tokens\nb\nc -1\nd 1,5\ne 11\n")
    );
    assert_eq!(
        sandbox
            .run("printf 'abcd\\nabc\\n' | leaky -k 1 --quota 4B/h/key")
            .ends(3, "line 1")
            .out,
        "abc\n"
    );
}

#[test]
fn a_field_that_cannot_be_right_does_not_pass_in_silence() {
    for (input, options, status, cause) in [
        (
            r"a\nb\n",
            "-k .tenant",
            0,
            "no line so far has the field that --key names",
        ),
        (r"a\n", "-k host -q", 0, "--key"),
        (r"a;1\nb;2\n", "-k 1 -d ,", 0, "add -d ';'"),
        (r"a,1\n", "-k 1", 0, "add -d ','"),
        (r"\xff\xfea\0\n\0", "-k 1", 1, "UTF-16"),
        (r"a 1\rb 2\r", "-k 1", 1, "end in CR"),
        (r"{bad\n", "--cost .n -r 5tokens/s", 3, "not valid JSON"),
    ] {
        Sandbox::new()
            .run(&format!("printf '{input}' | leaky -r 1k/s {options}"))
            .ends(status, cause);
    }
}

#[test]
fn keys_take_turns_and_an_unterminated_line_stays_apart() {
    let sandbox = Sandbox::new();
    sandbox.write("early", "a 1\na 2\na 3\nb 1");
    sandbox.write("last", "a 1\na 2");
    assert_eq!(
        sandbox.output("leaky -k 1 -r 2/s/key early"),
        "a 1\nb 1\na 2\na 3\n"
    );
    assert_eq!(sandbox.output("leaky -k 1 -r 50/s last"), "a 1\na 2");
}
