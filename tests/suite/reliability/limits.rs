//! Sizes, at their limits and just past them.

use crate::{
    server::{MAC, data, lifecycle::install_data, ticket},
    support::assert_has,
};

#[test]
fn a_long_query_or_body_is_refused_and_changes_nothing() {
    let server = install_data().serve(&[]);
    server.cli(&["machine", "provision", "node1"]).ok();
    let ask = |length| server.get(&format!("/ipxe?{:x<length$}", format!("mac={MAC}&pad=")));
    let refused = ask(8193);
    assert_eq!((refused.status, &server.machine("node1")["armed"]), (400, &true.into()));
    assert_has(&refused.text(), &["8192 bytes"]);
    ask(8192).ok();

    let report = format!("{}/installed", ticket(&server));
    let post = |length| server.request("POST", &report, &[], &"x".repeat(length));
    assert_eq!(post(65_537).status, 400);
    assert_eq!(server.machine("node1")["lifecycle"], "installing");
    post(65_536).ok();
}

#[test]
fn a_file_of_the_catalog_may_have_16_mib() {
    let data = data();
    data.write("files/large", vec![b'x'; 16 << 20]);
    data.cli(&["check"]).ok();
    data.write("files/large", vec![b'x'; (16 << 20) + 1]);
    let checked = data.cli(&["check"]);
    assert_eq!(checked.code, Some(1));
    assert_has(&(checked.stdout + &checked.stderr), &["files/large", "larger than 16 MiB"]);
}
