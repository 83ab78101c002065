//! Made-up MACs.

use crate::{
    server::{LIVE, data, network_boot, ticket, token},
    support::{PATIENCE, Server, assert_has, wait_for},
};

const LIMIT: usize = 5;

fn listed(server: &Server, lifecycle: &str) -> usize {
    let all = server.cli(&["machine", "list", "--json"]).json();
    all.as_array()
        .unwrap()
        .iter()
        .filter(|it| it["declared"] == false && it["lifecycle"] == lifecycle)
        .count()
}

#[test]
fn they_push_out_only_each_other() {
    let data = data();
    data.write(
        "groups/new.yaml",
        "profile: wipe\nselector: {pool: new}\nrackboot: {auto_install: true}\n",
    );
    data.write("profiles/wipe.yaml", format!("{LIVE}rackboot: {{install: true}}\n"));
    data.write("groups/plain.yaml", "profile: plain\nselector: {kind: plain}\n");
    data.write("profiles/plain.yaml", "boot: {kernel: plain}\n");
    let server = data.serve(&["--trust=open", &format!("--max-discovered={LIMIT}")]).automatic();
    let boot = |query: &str| token(&server, &network_boot(&server, query).unwrap());
    let (declared, adopted) =
        (token(&server, &ticket(&server)), boot("role=worker&mac=52:54:00:00:00:02"));
    server.cli(&["machine", "add", "node2", "--mac=52:54:00:00:00:02"]).ok();
    let installer = network_boot(&server, "pool=new&mac=52:54:00:00:00:03").unwrap();
    server.request("POST", &format!("{installer}/installed"), &[], "").ok();

    for number in 0..40 {
        server.get(&format!("/ipxe?kind=plain&mac=02:00:00:00:01:{number:02x}")).ok();
        // It may be forgotten at any step.
        let ticket =
            network_boot(&server, &format!("role=worker&mac=02:00:00:00:02:{number:02x}")).unwrap();
        let _ = server.whoami(&server.get(&format!("{ticket}/generic")).text());
    }
    wait_for("the limit", PATIENCE, || (listed(&server, "discovered") <= 2 * LIMIT).then_some(()));
    let mut macs = (0u32..).map(|number| format!("pool=new&mac=0200{number:08x}"));
    wait_for("installs to be refused", PATIENCE, || {
        (server.get(&format!("/ipxe?{}", macs.next()?)).status == 503).then_some(())
    });
    server.logged("--max-discovered");

    assert!(server.whoami(&declared).is_ok() && server.whoami(&adopted).is_ok());
    assert_eq!(network_boot(&server, "pool=new&mac=52:54:00:00:00:03"), None);
    assert_has(&server.get("/ipxe?kind=plain&mac=02:00:00:00:03:00").ok(), &["kernel plain"]);
    server.cli(&["machine", "add", "node4", "--mac=52:54:00:00:00:04"]).ok();
    assert!(network_boot(&server, "pool=new&mac=52:54:00:00:00:04").is_some());
}
