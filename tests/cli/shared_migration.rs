//! State with `/key` limits, in each version of its format.
//!
//! The files hold `LIMITS` under the name `x`, after one line with the key `a`. Their times were
//! moved to 2100, which counts as a clock set back, so they are in force whenever this runs.

use std::fs;

use crate::sandbox::Sandbox;

const LIMITS: &str = "-k 1 --quota 4/10years --quota 2/10years/key";
const COMMON_FILE: &[u8] = include_bytes!("../data/version-1-common.leaky");
const KEY_FILE: &[u8] = include_bytes!("../data/version-1-key.leaky");

/// The name `x` and the key `a`, as a store spells them.
const NAME: &str = "x_b3c69f212f391f75181a24dbd9910ae6";
const KEY: &str = "3710b5e872fbf6475fcd71c255370408";

/// Asserts that one line is left for the key `a`, and three in all. Each line gets its own run, so
/// the migrated state must be stored, and must not be migrated twice.
fn assert_spending_counts(sandbox: &Sandbox, store: &str) {
    let passed = sandbox.output(&format!(
        "for key in b a a c d; do echo $key | leaky -q {LIMITS} --shared x --store {store} -c 0 \
         -o drop; done"
    ));
    assert_eq!(passed, "b\na\nc\n");
}

#[test]
fn version_1_files_keep_a_keys_spending() {
    let sandbox = Sandbox::new();
    fs::create_dir(sandbox.path("store")).unwrap();
    sandbox.write(&format!("store/{NAME}.leaky"), COMMON_FILE);
    sandbox.write(&format!("store/{NAME}.{KEY}.leaky"), KEY_FILE);
    assert_spending_counts(&sandbox, "./store");
}

#[test]
fn version_2_files_keep_a_keys_spending() {
    let sandbox = Sandbox::new();
    let fixture = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/version-2.shared");
    sandbox.output(&format!("cp -R '{fixture}' store"));
    assert_spending_counts(&sandbox, "./store");
}

#[cfg(feature = "redis")]
#[test]
fn version_1_values_in_redis_keep_a_keys_spending() {
    /// A value in Redis is what follows the header in a file.
    const HEADER_SIZE: usize = 40;

    let redis = crate::redis::Redis::start(&[]);
    for (key, file) in [
        (format!("leaky:{{{NAME}}}"), COMMON_FILE),
        (format!("leaky:{{{NAME}}}:{KEY}"), KEY_FILE),
    ] {
        let value: String = file[HEADER_SIZE..]
            .iter()
            .map(|byte| format!("\\x{byte:02x}"))
            .collect();
        let reply = redis.ask(&format!("SET {key} \"{value}\"")).unwrap();
        assert!(reply.starts_with("+OK"), "{reply}");
    }
    assert_spending_counts(&Sandbox::new(), &redis.url());
}
