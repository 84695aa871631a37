//! A Retry-After pause, as other processes under the name meet it.

use rustix::process::Signal;

use crate::sandbox::{Sandbox, pause, until, within};

#[test]
fn a_pause_set_by_another_process_is_explained() {
    let sandbox = Sandbox::new();
    let _setter = sandbox.start(
        "exec leaky -r 1k/s --shared x --retries 1 <<< a -- sh -c 'echo Retry-After: 600 >&2; exit \
         1' sh",
    );
    let meter = "echo a | leaky -q -r 1k/s --shared x -c 0 -o drop";
    until(|| sandbox.read("err").contains("pausing"));
    until(|| sandbox.run(meter).out.is_empty());

    let _waiter = sandbox.start("exec leaky -r 1k/s --shared x <<< b > out 2> notices");
    within(2.0, || sandbox.read("notices").contains("paused until"));
    assert_eq!(sandbox.read("out"), "");
}

#[test]
fn a_retry_after_that_comes_during_a_stop_is_shared() {
    let sandbox = Sandbox::new();
    let mut stopped = sandbox.start(
        "exec leaky -r 1k/s --shared x --retries 1 <<< a -- sh -c 'touch started; sleep 0.7; echo \
         Retry-After: 600 >&2; exit 1' sh",
    );
    until(|| sandbox.path("started").exists());
    stopped.signal(Signal::TERM);
    assert_eq!(stopped.wait(), 143);

    let ran = sandbox.run("echo b | leaky -q -r 1k/s --shared x -c 0 -o drop");
    assert_eq!(ran.has_status(0).out, "");
}

crate::stores::in_each_store!(unpause_ends_a_servers_wait);

fn unpause_ends_a_servers_wait(sandbox: &Sandbox, name: &str) {
    let job = r#"test $LEAKY_ATTEMPT -gt 1 || { echo Retry-After: 600 >&2; exit 1; }"#;
    sandbox.write("job", job);
    for rate in ["100/s", "100/s/key"] {
        for is_by_name in [true, false] {
            sandbox.output(&format!("leaky set {name} -r {rate}"));
            sandbox.write("err", "");
            let leaky = format!("exec leaky {name} -k 1 --retries 1 <<< a -- sh job");
            let mut run = sandbox.start(&leaky);
            until(|| sandbox.read("err").contains("pausing"));
            pause(800);
            let pid = run.pid().to_string();
            let target = if is_by_name { name } else { &pid };
            sandbox.output(&format!("leaky unpause {target}"));
            assert_eq!(run.wait_within(2.0), 0, "{rate} {target}");
        }
    }
}
