//! A machine's own metadata.

use serde_json::json;

use super::*;
use crate::{identity, server::ticket, support::assert_has};

fn serve(options: serde_json::Value, template: &str) -> Server {
    let data = identity::data(options);
    let metadata = "{zone: a, ntp: pool, target: /dev/sda, mirror: example.com}";
    data.write(
        "groups/workers.yaml",
        format!("profile: os\nselector: {{role: worker}}\nmetadata: {metadata}"),
    );
    data.write("generic/token", template);
    data.serve(&[])
}

#[test]
fn it_outranks_the_groups_and_stands_beside_the_machines_addresses() {
    let server = serve(
        json!({}),
        "{{.zone}} {{.ntp}} {{toJson .id}} {{.rackboot.ip}} {{toJson .rackboot.macs}}",
    );
    cli(&server, "render node1 generic").fails_with(&["\"id\""]);
    cli(&server, "machine set node1 --metadata zone=b --metadata-json id=[7]").ok();
    let want = r#"b pool [7] 127.0.0.1 ["52:54:00:00:00:01"]"#;
    assert_eq!(cli(&server, "render node1 generic").ok().trim_end(), want);
    assert_eq!(server.get("/generic?mac=52:54:00:00:00:01").ok(), want);
    assert_has(&server.get("/metadata?mac=52:54:00:00:00:01").ok(), &["ZONE=b\n", "NTP=pool\n"]);
    assert_has(&server.get("/metadata?role=worker").ok(), &["ZONE=a\n"]);
    cli(&server, "machine set node1 --unset metadata.zone").ok();
    assert_has(&cli(&server, "render node1 metadata").ok(), &["ZONE=a\n"]);
}

#[test]
fn no_edit_of_it_moves_an_ordered_install_to_another_disk() {
    let options = json!({"install": true, "placeholders": {"mirror": "example.com"}});
    let server = serve(options, "{{.target}} {{.zone}}");
    cli(&server, "machine provision node1").fails_with(&["mirror still holds"]);
    cli(&server, "machine set node1 --metadata mirror=deb.test").ok();
    let wiped_after = |edit: &str| {
        cli(&server, "machine provision node1").ok();
        cli(&server, &format!("machine set node1 {edit}")).ok();
        let boot = ticket(&server);
        let (config, variables) = (
            server.get(&format!("{boot}/generic")).ok(),
            server.get("/metadata?mac=52:54:00:00:00:01").ok(),
        );
        assert_has(&variables, &[&format!("TARGET={}\n", config.split(' ').next().unwrap())]);
        config
    };
    assert_eq!(wiped_after("--metadata target=sdc --metadata zone=b"), "/dev/sda b");
    assert_eq!(wiped_after("--metadata target=/dev/sdb"), "sdc b");
    let planned = cli(&server, "machine provision node1 --dry-run").ok();
    assert!(planned.contains("/dev/sdb") && !planned.contains("/dev/sda"), "{planned}");
    assert_eq!(wiped_after("--unset metadata.target"), "/dev/sdb b");
}

#[test]
fn an_edit_of_it_marks_an_installed_machine_as_changed() {
    let server = serve(json!({"install": true}), "{{.zone}}");
    let _node = identity::Node::provisioned(&server);
    let changed = || cli(&server, "machine list --state changed -c name --no-heading").ok();
    assert_eq!(changed(), "");
    cli(&server, "machine set node1 --metadata zone=b").ok();
    assert_eq!(changed(), "node1\n");
}
