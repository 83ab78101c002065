//! The Kubernetes manifests. A router that translates addresses and ports stands for their Service.

use std::{fs, process::Command};

use serde_json::{Value, json};

use super::packaged;
use crate::{
    identity::{self, Node},
    rack::Rack,
    support::{Data, PATIENCE, RACKBOOT, Server, assert_has, have, run, wait_for},
};

const SERVICE: &str = "192.0.2.10";
/// The rack's own host. Machines have no route to it.
const POD: &str = "10.77.0.1";
const MACHINE: &str = "10.78.0.50";

fn manifest(kind: &str) -> Value {
    let text = fs::read_to_string(packaged("kubernetes.yaml")).unwrap();
    let mut all = text.split("\n---\n").map(|it| serde_saphyr::from_str::<Value>(it).unwrap());
    all.find(|it| it["kind"] == kind).unwrap()
}

/// Has the router forward the Service's ports to the pod, and nothing else.
fn translate(rack: &Rack) {
    let service = &manifest("Service")["spec"];
    assert_eq!(service["loadBalancerIP"], SERVICE);
    let rules = service["ports"].as_array().unwrap().iter().map(|it| {
        let (protocol, port, target) =
            (it["protocol"].as_str().unwrap(), &it["port"], &it["targetPort"]);
        format!(
            "ip daddr {SERVICE} {} dport {port} dnat to {POD}:{target};",
            protocol.to_lowercase()
        )
    });
    let table = format!(
        "table ip service {{
            chain translate {{ type nat hook prerouting priority dstnat; {} }};
            chain refuse {{ type filter hook forward priority filter; policy drop; ct status dnat accept; }};
        }}",
        String::from_iter(rules)
    );
    run(rack.command_on("router", "nft").arg(table)).ok();
    let route =
        format!("ip address add {MACHINE}/24 dev eth0 && ip route add {SERVICE} via 10.78.0.1");
    run(rack.command_on("distant", "sh").args(["-c", &route])).ok();
}

/// Runs the container's arguments with no capability, and with scratch directories as its volumes.
fn start_pod(rack: &Rack, data: &Data) -> Server {
    let container = &manifest("Deployment")["spec"]["template"]["spec"]["containers"][0];
    let [config, volume] =
        [0, 1].map(|at| container["volumeMounts"][at]["mountPath"].as_str().unwrap());
    for (name, text) in manifest("ConfigMap")["data"].as_object().unwrap() {
        let text = text.as_str().unwrap().replace(volume, data.path("").to_str().unwrap());
        fs::write(data.scratch(name), text).unwrap();
    }
    let args = container["args"].as_array().unwrap().iter();
    let args =
        args.map(|it| it.as_str().unwrap().replace(config, data.scratch("").to_str().unwrap()));
    let mut command = rack.command("setpriv");
    command.args(["--bounding-set=-all", "--no-new-privs", RACKBOOT]).args(args);
    let server = Server::spawn(data, command);
    for probe in ["readinessProbe", "livenessProbe"].map(|it| &container[it]["httpGet"]) {
        let url = format!("http://{POD}:{}{}", probe["port"], probe["path"].as_str().unwrap());
        run(rack.command("curl").args(["-fsS", "--noproxy", "*", &url])).ok();
    }
    server
}

/// The word of `text` that holds `part`, from that part on.
fn word<'a>(text: &'a str, part: &str) -> &'a str {
    assert_has(text, &[part]);
    text[text.find(part).unwrap()..].split([' ', '\n', '"', '?']).next().unwrap()
}

#[test]
fn a_machine_outside_the_cluster_is_told_only_the_services_address() {
    let Some(rack) = Rack::new(&["curl", "nft"]) else { return };
    rack.add_router(true);
    translate(&rack);
    let data = identity::data(json!({}));
    let machine = format!("macs: ['52:54:00:00:00:01']\nip: {MACHINE}\nlabels: {{role: worker}}\n");
    data.write("machines/node1.yaml", machine);
    let server = start_pod(&rack, &data);
    let fetch = |url: &str| {
        let curl = ["-fsS", "--max-time", "120", "--noproxy", "*", url];
        let body = run(rack.command_on("distant", "curl").args(curl)).ok();
        assert!(!body.contains(POD), "{url} gave {body}");
        body
    };
    let base = format!("http://{SERVICE}");

    server.cli(&["machine", "provision", "node1"]).ok();
    let first = fetch(&format!("tftp://{SERVICE}/autoexec.ipxe"));
    let script = fetch(&format!("{}?mac=52:54:00:00:00:01", word(&first, &base)));
    assert_eq!(fetch(&format!("{base}{}", word(&script, "/assets/"))), "kernel");
    let boot_url = word(&script, &format!("{base}/boot/"));
    let discovery = fetch(&format!("{base}/.well-known/openid-configuration"));
    let discovery: Value = serde_json::from_str(&discovery).unwrap();
    assert_eq!(discovery["issuer"], base);
    assert_has(&fetch(discovery["jwks_uri"].as_str().unwrap()), &["Ed25519"]);

    // The machine fetches the agent from where its start script says, and runs that copy.
    let node = Node::installed(&fetch(&format!("{boot_url}/ignition")));
    let start = fetch(&format!("{boot_url}/agent.sh"));
    let hash = &word(&start, "hash=")["hash=".len()..];
    let url = word(&start, &format!("{base}/agent/")).replace("$hash", hash);
    let download =
        format!("curl -fsS --noproxy '*' -o agent {url} && chmod +x agent && sha256sum agent");
    let outside = |program: &str| {
        let mut command = rack.command_on("distant", program);
        command.current_dir(node.path(""));
        command
    };
    assert_has(&run(outside("sh").args(["-c", &download])).ok(), &[hash]);
    let _agent = rack.start(&mut node.as_agent(outside("./agent")), "");
    node.token();
    wait_for("the agent to be ready", PATIENCE, || {
        (server.machine("node1")["agent"]["ready"] == true).then_some(())
    });
    assert_has(&server.cli(&["machine", "timeline", "node1", "--json"]).ok(), &[MACHINE]);

    // A gRPC client checks that the certificate names the address that it called.
    server.cli(&["cert", "issue", "laptop", "--out", node.path("").to_str().unwrap()]).ok();
    let list = ["machine", "list", "--endpoint", &format!("{SERVICE}:8081")];
    assert_has(&run(outside(RACKBOOT).args(list)).ok(), &["node1"]);
}

#[test]
fn the_manifests_fit_the_schemas_of_kubernetes() {
    if have(&["kubernetes-validate"]) {
        let mut validate = Command::new(crate::support::find("kubernetes-validate").unwrap());
        let said = run(validate.arg("--strict").arg(packaged("kubernetes.yaml"))).ok();
        assert_eq!(said.matches(" passed for ").count(), 4, "{said}");
    }
}
