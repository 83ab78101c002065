//! Reaching the database, and refusing the wrong one.

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

use super::*;
use crate::{
    server::{data, ticket, token},
    support::{Ran, assert_has, have},
};

fn serve(data: &Data, flags: &[&str]) -> Ran {
    let ran = data.cli(&[&["serve", "--address=127.0.0.1:0"], flags].concat());
    assert!(!ran.stderr.contains("hunter2"), "{ran:?}");
    ran
}

fn authority(name: &str) -> CertifiedIssuer<'static, KeyPair> {
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.distinguished_name.push(DnType::CommonName, name);
    CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap()
}

/// A certificate and its key.
fn issue(name: &str, issuer: &CertifiedIssuer<'_, KeyPair>) -> [String; 2] {
    let (mut params, key) =
        (CertificateParams::new([name.into()]).unwrap(), KeyPair::generate().unwrap());
    params.distinguished_name.push(DnType::CommonName, name);
    [params.signed_by(&key, issuer).unwrap().pem(), key.serialize_pem()]
}

#[test]
fn tls_means_what_it_does_to_libpq() {
    let Some(mut db) = Postgres::new() else { return };
    let (data, ours) = (Data::with(&[]), authority("ours"));
    let [certificate, key] = issue("rackboot", &ours);
    for (name, text) in [
        ("ours", ours.pem()),
        ("other", authority("other").pem()),
        ("crt", certificate),
        ("key", key),
    ] {
        fs::write(data.scratch(name), text).unwrap();
    }
    let (url, dir) = (db.url(), data.scratch(""));
    let url =
        |query: &str| flag(&format!("{url}?{}", query.replace("DIR/", dir.to_str().unwrap())));
    serve(&data, &[&url("sslmode=require")]).fails_with(&["does not support TLS"]);

    let mut restart = |name: &str, method: &str| {
        let [certificate, key] = issue(name, &ours);
        db.crash();
        db.write("server.crt", &certificate);
        db.write("server.key", &key);
        db.write("ca.crt", &ours.pem());
        db.write("postgresql.auto.conf", "ssl = on\nssl_ca_file = 'ca.crt'\n");
        db.write(
            "pg_hba.conf",
            &format!("local all all trust\nhostssl all all 127.0.0.0/8 {method}\n"),
        );
        db.start();
        db.host.clone()
    };
    let host = restart("elsewhere", "scram-sha-256");
    for query in ["", "sslmode=require", "sslmode=verify-ca&sslrootcert=DIR/ours"] {
        stop(data.serve(&[&url(query)]));
    }
    for (query, cause) in [
        ("sslmode=disable", "no encryption"),
        ("sslmode=require&sslrootcert=DIR/other", "UnknownIssuer"),
        ("sslmode=verify-full", "UnknownIssuer"),
        ("sslmode=verify-full&sslrootcert=DIR/ours", "not valid for name"),
        ("sslmode=verify-full&sslrootcert=DIR/absent", "cannot read"),
        ("password=wrong", "password authentication failed"),
    ] {
        serve(&data, &[&url(query)]).fails_with(&["cannot use PostgreSQL", cause, "--database"]);
    }
    restart(&host, "cert");
    let full = "sslmode=verify-full&sslrootcert=DIR/ours";
    serve(&data, &[&url(full)]).fails_with(&["client certificate"]);
    stop(data.serve(&[&url(&format!("{full}&sslcert=DIR/crt&sslkey=DIR/key"))]));
}

#[test]
fn no_directory_is_served_with_a_database_that_is_not_its_own() {
    let (Some(db), data) = (Postgres::new(), data()) else { return };
    let database = flag(&db.url());
    stop(data.serve(&[]));
    serve(&data, &[&database]).fails_with(&["embedded database", "database move"]);
    share(&data, &db.url());
    serve(&data, &[]).fails_with(&["a replica's state directory", "--database"]);
    data.cli(&["group", "delete", "workers"]).fails_with(&["no server is running"]);

    let server = data.serve(&[&database]);
    db.sql("UPDATE settings SET value = 'other' WHERE name = 'installation'");
    db.sql("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = 'rackboot'");
    server.logged("it holds another installation");
    assert_eq!(server.get("/readyz").status, 503);
    stop(server);
    db.sql("DROP OWNED BY rackboot");
    serve(&data, &[&database]).fails_with(&["is empty or is another installation's"]);
}

#[test]
fn the_database_holds_no_key_in_the_clear_and_every_replica_needs_the_one_that_opens_them() {
    let (Some(db), data) = (Postgres::new(), data()) else { return };
    let (database, server) = (flag(&db.url()), data.serve(&[]));
    let old = token(&server, &ticket(&server));
    stop(server);
    let keys = [fs::read(data.path("state/secret.key")).unwrap(), b"PRIVATE KEY".into()];
    share(&data, &db.url());
    let first = data.serve(&[&database]);
    let dump = run(db.program("pg_dump").arg("rackboot")).ok();
    assert_has(&dump, &["authority", &hex::encode("role: worker")]);
    assert!(keys.iter().all(|key| !dump.contains(&hex::encode(key.trim_ascii()))));
    // A key has 32 bytes, and a sealed one a nonce and a tag too.
    let lengths = "SELECT length(seed) FROM signing_keys UNION \
                   SELECT length(value) FROM private_keys WHERE name = 'ticket_key'";
    assert_eq!(db.sql(lengths), "60");

    let stranger = Data::with(&[]);
    serve(&stranger, &[&database])
        .fails_with(&["secret.key is missing", "copy it from another replica"]);
    stranger.write("state/secret.key", "0123456789abcdef");
    serve(&stranger, &[&database]).fails_with(&["is not the one"]);
    serve(&stranger, &[&database, "--discard-secrets"])
        .fails_with(&["a replica that has it is running"]);
    assert!(first.whoami(&old).is_ok());

    stop(first);
    until("its session to end", || {
        db.sql("SELECT count(*) FROM pg_locks WHERE locktype = 'advisory'") == "0"
    });
    let server = stranger.serve(&[&database, "--discard-secrets"]);
    assert_eq!(server.whoami(&old), Err("invalid".into()));
    assert!(server.whoami(&token(&server, &ticket(&server))).is_ok());
}

/// The recipes of PostgreSQL's manual, of which OpenSSL 3.0 makes certificates of X.509 version 1.
const RECIPES: &str = r#"
    new() { openssl req -new -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -keyout $1.key -subj /CN=$2 $3 -out $1.${4:-csr}; }
    sign() { openssl x509 -req -in $1.csr -days 9 -CA $2.crt -CAkey $2.key -CAcreateserial -out $1.crt $3; }
    printf 'basicConstraints=critical,CA:true' >authority
    printf 'basicConstraints=CA:false' >plain
    new own "$0" -x509 crt
    new root root -x509 crt
    new middle middle && sign middle root '-extfile authority'
    new other other && sign other root '-extfile plain'
    new client rackboot && sign client root
    for name in direct:root below:middle forged:other; do new ${name%:*} "$0" && sign ${name%:*} ${name#*:}; done
    new misnamed elsewhere && sign misnamed root
    cat middle.crt >>below.crt
    cat other.crt >>forged.crt"#;

#[test]
fn a_certificate_counts_exactly_when_it_does_for_libpq() {
    let (true, Some(mut db), data) = (have(&["openssl"]), Postgres::new(), Data::with(&[])) else {
        return;
    };
    run(Command::new("sh").args(["-ec", RECIPES, &db.host]).current_dir(data.scratch(""))).ok();
    let read = |name: String| fs::read_to_string(data.scratch(&name)).unwrap();
    let psql = db.program("psql").get_program().to_owned();
    db.write("ca.crt", &read("root.crt".into()));
    db.write("postgresql.auto.conf", "ssl = on\nssl_ca_file = 'ca.crt'\n");
    db.write(
        "pg_hba.conf",
        "local all all trust\nhostssl all all 127.0.0.0/8 scram-sha-256 clientcert=verify-full\n",
    );
    for (server, root, is_trusted) in [
        ("own", "own", true),
        ("direct", "root", true),
        ("below", "root", true),
        ("direct", "own", false),
        ("own", "root", false),
        ("forged", "root", false),
        ("misnamed", "root", false),
    ] {
        db.crash();
        db.write("server.crt", &read(format!("{server}.crt")));
        db.write("server.key", &read(format!("{server}.key")));
        db.start();
        let dir = data.scratch("").display().to_string();
        let url = format!(
            "{}?sslmode=verify-full&sslrootcert={dir}{root}.crt&sslcert={dir}client.crt&sslkey={dir}client.key",
            db.url()
        );
        let theirs = run(Command::new(&psql).args(["-Xc", "SELECT 1", &url]));
        assert_eq!(theirs.code == Some(0), is_trusted, "{server} under {root}: {theirs:?}");
        match is_trusted {
            true => stop(data.serve(&[&flag(&url)])),
            false => serve(&data, &[&flag(&url)]).fails_with(&["invalid peer certificate"]),
        }
    }
}

#[test]
fn replicas_go_on_with_a_new_secret_key_and_a_new_ticket_key() {
    let Some((db, [a, b])) = two_replicas(data(), &[]) else { return };
    let old = format!("{}/generic", ticket(&a));
    let live = a.get(&old).ok();
    a.cli(&["token", "rotate-key", "--tickets", "--now"]).ok();
    until("the other replica to hear", || b.get(&old).status == 404);

    let (first, second, database) = (a.data.clone(), b.data.clone(), flag(&db.url()));
    let rotate = || first.cli(&["secret", "rotate-key", &database]);
    stop(a);
    rotate().fails_with(&["a replica is running"]);
    stop(b);
    until("their sessions to end", || rotate().code == Some(0));
    serve(&second, &[&database]).fails_with(&["is not the one"]);
    fs::copy(first.path("state/secret.key"), second.path("state/secret.key")).unwrap();
    assert_eq!(second.serve(&[&database]).whoami(&live), Ok("node1".into()));
}
