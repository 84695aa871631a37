//! The pace that follows a period of refusals.

use std::sync::Mutex;
use std::time::Duration;

use crate::api::Api;
use crate::sandbox::{Sandbox, seq, sorted, until};

#[test]
#[ignore = "needs curl"]
fn a_fixed_window_with_no_header_teaches_the_pace() {
    const WINDOW_SECONDS: u64 = 5;
    let windows = Mutex::new(Vec::new());
    let api = Api::failing(429, move |call| {
        let window = call.time.as_secs() / WINDOW_SECONDS;
        let mut windows = windows.lock().unwrap();
        windows.push(window);
        windows.iter().filter(|other| **other == window).count() > 25
    });
    let options = "-r 40/s -j 4 --retry-on 429";
    let ran = Sandbox::new().run(&format!("seq 140 | leaky {options} -- {}", api.curl()));
    ran.has_status(0);
    assert_eq!(sorted(&api.served()), Vec::from_iter(1..=140));
    // The jobs need six windows.
    assert!(ran.elapsed.as_secs() < 8 * WINDOW_SECONDS, "{ran:?}");

    let mut late = api.exchanges();
    late.retain(|exchange| exchange.call.time.as_secs() >= 4 * WINDOW_SECONDS);
    let refused = late.iter().filter(|it| it.status == 429).count();
    assert!(refused * 4 <= late.len(), "{refused} of {}", late.len());
}

#[test]
#[ignore = "needs curl"]
fn the_full_rate_returns_soon_after_refusals_end() {
    let refusals = Duration::from_secs(1)..Duration::from_secs(4);
    let refusals_end = refusals.end;
    let api = Api::failing(429, move |call| {
        refusals.contains(&call.time) && call.number % 4 != 0
    });
    let sandbox = Sandbox::new();
    sandbox.write("in", seq(1..=1000));
    let options = "-r 20/s -j 4 --retry-on 429";
    let _run = sandbox.start(&format!("exec leaky {options} in -- {}", api.curl()));

    // A busy machine delays some starts, so one quick series of calls shows that the rate is back.
    let mut back_at = None;
    until(|| {
        let mut served = api.answered(200);
        served.retain(|call| call.time >= refusals_end);
        let quick = Duration::from_millis(550);
        let mut windows = served.windows(11);
        let window = windows.find(|it| it[10].time.saturating_sub(it[0].time) < quick);
        back_at = window.map(|calls| calls[0].time);
        back_at.is_some()
    });
    let delay = back_at.unwrap() - refusals_end;
    assert!(delay < Duration::from_secs(10), "took {delay:?}");
}
