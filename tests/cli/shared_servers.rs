//! The ways to reach a server, and the ways in which it can refuse.

use crate::redis::{Redis, free_port};
use crate::sandbox::{Sandbox, until};

/// Offers two lines through each of three stores, which must all lead to one quota of five.
#[track_caller]
fn assert_one_quota(sandbox: &Sandbox, stores: [&str; 3]) {
    let passed = stores.map(|store| {
        sandbox.output(&format!(
            "seq 2 | leaky -q -k 1 --quota 5/h --quota 5/h/key -c 0 -o drop --shared x --store \
             {store}"
        ))
    });
    assert_eq!(passed, ["1\n2\n", "1\n2\n", "1\n"]);
}

#[test]
fn valkey_and_unix_urls_reach_the_same_server() {
    let sandbox = Sandbox::new();
    let socket = sandbox.path("socket").display().to_string();
    let redis = Redis::start(&["--unixsocket", &socket]);
    let valkey = format!("valkey://127.0.0.1:{}", redis.port);
    let unix = format!("unix://{socket}");
    assert_one_quota(&sandbox, [&redis.url(), &valkey, &unix]);
}

#[test]
#[ignore = "needs redis-cli"]
fn any_node_of_a_cluster_leads_to_the_same_state() {
    let sandbox = Sandbox::new();
    let nodes = ["a", "b", "c"].map(|name| {
        let config = sandbox.path(name).display().to_string();
        Redis::start(&[
            "--cluster-enabled",
            "yes",
            "--cluster-config-file",
            &config,
            "--cluster-port",
            &free_port().to_string(),
        ])
    });
    let addresses = nodes
        .each_ref()
        .map(|node| format!("127.0.0.1:{}", node.port));
    let create = format!(
        "timeout 20 redis-cli --cluster create {} --cluster-yes",
        addresses.join(" ")
    );
    sandbox.run(&create).has_status(0);
    for node in &nodes {
        until(|| node.ask("CLUSTER INFO").unwrap().contains("state:ok"));
    }
    let urls = nodes.each_ref().map(Redis::url);
    assert_one_quota(&sandbox, urls.each_ref().map(String::as_str));
}

#[test]
fn a_server_without_auth_does_not_get_the_password_shown() {
    let redis = Redis::start(&["--rename-command", "AUTH", ""]);
    let sandbox = Sandbox::new();
    let ran = sandbox.run(&format!(
        "echo a | timeout 10 leaky -r 1k/s --log log --shared x --store \
         redis://u:hunter2@127.0.0.1:{}",
        redis.port
    ));
    ran.ends(1, "AUTH").takes(0.0);
    assert!(!format!("{ran:?}").contains("hunter2"), "{ran:?}");
    assert!(!sandbox.read("log").contains("hunter2"));
}

#[test]
fn a_user_who_may_not_write_is_told_at_once() {
    let redis = Redis::start(&[]);
    let reply = redis.ask("ACL SETUSER u on >hunter2 ~leaky:* +@all -psetex");
    assert!(reply.unwrap().starts_with("+OK"));
    let ran = Sandbox::new().run(&format!(
        "echo a | timeout 5 leaky -r 1k/s --shared x --store redis://u:hunter2@127.0.0.1:{}",
        redis.port
    ));
    ran.ends(1, "NOPERM").takes(0.0);
    assert_eq!(ran.out, "");
}

#[test]
fn a_full_or_read_only_server_is_quoted_and_waited_for() {
    let absent_primary = format!("REPLICAOF 127.0.0.1 {}", free_port());
    for (trouble, words, mend) in [
        (
            "CONFIG SET maxmemory 1",
            "OOM command not allowed",
            "CONFIG SET maxmemory 0",
        ),
        (
            &*absent_primary,
            "READONLY You can't write",
            "REPLICAOF NO ONE",
        ),
    ] {
        let (redis, sandbox) = (Redis::start(&[]), Sandbox::new());
        assert!(redis.ask(trouble).unwrap().starts_with("+OK"));
        let mut leaky = sandbox.start(&format!(
            "exec leaky -r 1k/s --shared x --store {} <<< a > out",
            redis.url()
        ));
        until(|| sandbox.read("err").ends_with('\n'));
        let notice = sandbox.read("err");
        assert!(notice.contains(words), "{notice}");
        assert!(!notice.contains("cannot reach"), "{notice}");
        assert_eq!(sandbox.read("out"), "");

        assert!(redis.ask(mend).unwrap().starts_with("+OK"));
        assert_eq!(leaky.wait(), 0);
        assert_eq!(sandbox.read("out"), "a\n");
    }
}

/// Starts a server with a certificate from a new authority, which is left in `ca.pem`. Returns the
/// server and the address of its TLS port.
fn tls_server(sandbox: &Sandbox, wants_client_certificate: bool) -> (Redis, String) {
    certify(sandbox, "IP:127.0.0.1");
    let (redis, port) = start_with_tls(sandbox, wants_client_certificate, &[]);
    (redis, format!("127.0.0.1:{port}"))
}

fn certify(sandbox: &Sandbox, subject: &str) {
    let request = "openssl req -x509 -days 2 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256";
    let certify = format!(
        "{request} -subj /CN=authority -keyout ca.key -out ca.pem && {request} -subj /CN=server \
         -keyout server.key -out server.pem -CA ca.pem -CAkey ca.key -addext \
         subjectAltName={subject} -addext basicConstraints=CA:FALSE"
    );
    sandbox.run(&certify).has_status(0);
}

/// Returns the server and its TLS port.
fn start_with_tls(
    sandbox: &Sandbox,
    wants_client_certificate: bool,
    more: &[&str],
) -> (Redis, String) {
    let path = |name| sandbox.path(name).display().to_string();
    let port = free_port().to_string();
    let options = [
        "--tls-port",
        &port,
        "--tls-cert-file",
        &path("server.pem"),
        "--tls-key-file",
        &path("server.key"),
        "--tls-ca-cert-file",
        &path("ca.pem"),
        "--tls-auth-clients",
        if wants_client_certificate {
            "yes"
        } else {
            "no"
        },
    ];
    (Redis::start(&[&options, more].concat()), port)
}

#[test]
#[ignore = "needs openssl"]
fn a_redirect_to_the_address_of_the_given_name_is_checked_against_that_name() {
    let sandbox = Sandbox::new();
    certify(&sandbox, "DNS:localhost");
    let [(full, _, bus), (empty, port, _)] = ["a", "b"].map(|name| {
        let config = sandbox.path(name).display().to_string();
        let bus = free_port().to_string();
        let options = [
            "--cluster-enabled",
            "yes",
            "--tls-cluster",
            "yes",
            "--cluster-config-file",
            &config,
            "--cluster-port",
            &bus,
        ];
        let (redis, port) = start_with_tls(&sandbox, false, &options);
        (redis, port, bus)
    });
    full.ask("CLUSTER ADDSLOTSRANGE 0 16383").unwrap();
    let meet = format!("CLUSTER MEET 127.0.0.1 {} {bus}", full.port);
    empty.ask(&meet).unwrap();
    for node in [&full, &empty] {
        until(|| node.ask("CLUSTER INFO").unwrap().contains("state:ok"));
    }
    let script = format!(
        "echo a | SSL_CERT_FILE=ca.pem leaky -r 1k/s --shared x --store rediss://localhost:{port}"
    );
    assert_eq!(sandbox.output(&script), "a\n");
}

#[test]
#[ignore = "needs openssl"]
fn tls_works_under_both_of_its_names() {
    let sandbox = Sandbox::new();
    let (_redis, address) = tls_server(&sandbox, false);
    for (scheme, passed) in [("rediss", "1\n2\n"), ("valkeys", "1\n")] {
        let script = format!(
            "seq 2 | SSL_CERT_FILE=ca.pem leaky -q --quota 3/h -c 0 -o drop --shared x --store \
             {scheme}://{address}"
        );
        assert_eq!(sandbox.output(&script), passed);
    }
}

#[test]
#[ignore = "needs openssl"]
fn a_certificate_from_an_unknown_authority_is_refused() {
    let sandbox = Sandbox::new();
    let (_redis, address) = tls_server(&sandbox, false);
    let ran = sandbox.run(&format!(
        "echo a | timeout 10 leaky -r 1k/s --shared x --store rediss://{address}"
    ));
    assert_eq!(ran.ends(1, "certificate").out, "");
}

#[test]
#[ignore = "needs openssl"]
fn a_server_that_wants_a_client_certificate_is_explained_at_once() {
    let sandbox = Sandbox::new();
    let (_redis, address) = tls_server(&sandbox, true);
    let ran = sandbox.run(&format!(
        "echo a | SSL_CERT_FILE=ca.pem timeout 10 leaky -r 1k/s --shared x --store \
         rediss://{address}"
    ));
    ran.ends(1, "client certificate").takes(0.0);
    assert_eq!(ran.out, "");
}
