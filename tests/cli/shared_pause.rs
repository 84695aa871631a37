//! A Retry-After pause, as other processes under the name meet it.

use rustix::process::Signal;

use crate::sandbox::{Sandbox, until, within};

#[test]
fn a_pause_set_by_another_process_is_explained() {
    let sandbox = Sandbox::new();
    let _setter = sandbox.start(
        "exec leaky -r 1k --shared x --retries 1 <<< a -- sh -c 'echo Retry-After: 600 >&2; exit \
         1' sh",
    );
    let meter = "echo a | leaky -q -r 1k --shared x -c 0 -o drop";
    until(|| sandbox.read("err").contains("pausing"));
    until(|| sandbox.run(meter).out.is_empty());

    let _waiter = sandbox.start("exec leaky -r 1k --shared x <<< b > out 2> notices");
    within(2.0, || sandbox.read("notices").contains("paused until"));
    assert_eq!(sandbox.read("out"), "");
}

#[test]
fn a_retry_after_that_comes_during_a_stop_is_shared() {
    let sandbox = Sandbox::new();
    let mut stopped = sandbox.start(
        "exec leaky -r 1k --shared x --retries 1 <<< a -- sh -c 'touch started; sleep 0.7; echo \
         Retry-After: 600 >&2; exit 1' sh",
    );
    until(|| sandbox.path("started").exists());
    stopped.signal(Signal::TERM);
    assert_eq!(stopped.wait(), 143);

    let ran = sandbox.run("echo b | leaky -q -r 1k --shared x -c 0 -o drop");
    assert_eq!(ran.has_status(0).out, "");
}
