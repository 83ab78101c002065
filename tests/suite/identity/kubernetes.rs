//! A real kube-apiserver and kubectl, set up with the text of `docs/verifiers.md`.

mod full {
    use std::{
        fs::{self, File},
        process::Command,
        time::Duration,
    };

    use serde_json::json;

    use crate::{
        identity::{Node, data, until, verifiers::part},
        replicas::stop,
        support::{
            Data, Process, RACKBOOT, Ran, ReservedPort, assert_has, find, have, run, wait_for,
        },
    };

    /// A reservation holds its port on 127.0.0.1, and leaves it free here.
    const HOST: &str = "127.0.0.2";

    /// The manual's indented block that holds `words`.
    fn manual(words: &str) -> String {
        let page = fs::read_to_string("docs/verifiers.md").unwrap();
        let block =
            page.split("\n\n").find(|block| block.starts_with("    ") && block.contains(words));
        block.unwrap().lines().map(|line| format!("{}\n", &line[4..])).collect()
    }

    fn program(data: &Data, name: &str) -> Command {
        let mut command = Command::new(find(name).unwrap());
        command.env_clear().env("HOME", data.scratch("")).current_dir(data.scratch(""));
        command
    }

    fn start(data: &Data, name: &str, args: &str) -> Process {
        let log = File::create(data.scratch(&format!("{name}.log"))).unwrap();
        let mut command = program(data, name);
        command.args(args.split_whitespace()).stdout(log.try_clone().unwrap()).stderr(log);
        Process(command.spawn().unwrap())
    }

    #[test]
    fn kube_apiserver_takes_a_machine_as_its_node_and_no_other_agents_token() {
        if !have(&["etcd", "kube-apiserver", "kubectl"]) {
            return;
        }
        let data = data(json!({"install": true, "agents": [
            "coder",
            {"name": "kubelet-rsa", "audience": "cluster-a", "algorithm": "RS256"},
        ]}));
        let group = format!("profile: os\nselector: {{role: worker}}\n{}", manual("agents:"));
        data.write("groups/workers.yaml", &group);
        let plain = data.serve(&[]);
        let (node, agents) = (Node::provisioned(&plain), plain.address("agents"));
        stop(plain);

        let own = rcgen::generate_simple_self_signed(["127.0.0.1".into(), HOST.into()]).unwrap();
        let [certificate, key] =
            [("tls.crt", own.cert.pem()), ("tls.key", own.signing_key.serialize_pem())].map(
                |(name, pem)| {
                    fs::write(data.scratch(name), pem).unwrap();
                    data.scratch(name).display().to_string()
                },
            );
        let agents = agents.to_string();
        let server = data.serve(&[
            "--web-ssl",
            "--web-cert-file",
            &certificate,
            "--web-key-file",
            &key,
            "--agent-address",
            &agents,
        ]);
        let issuer = format!("https://{}", server.address("HTTPS"));
        let token = |agent: &str| node.read(&format!("run/tokens/{agent}"));
        // The agent writes its tokens in the order of their names.
        let renewed =
            |what: &str, is_so: &dyn Fn(&str) -> bool| until(what, || is_so(&token("vault")));
        renewed("tokens of the HTTPS issuer", &|token| part(token, 1)["iss"] == issuer);

        let authentication = manual("kind: AuthenticationConfiguration")
            .replace("https://boot.example.com", &issuer)
            .replace("ISSUER-CA", &own.cert.pem().trim().replace('\n', "\n        "));
        fs::write(data.scratch("authentication.yaml"), authentication).unwrap();
        let ports = [(); 3].map(|()| ReservedPort::new());
        let [client, peer, api] = ports.each_ref().map(|reserved| reserved.port);
        let kubeconfig = manual("kind: Config")
            .replace("api.example.com:6443", &format!("{HOST}:{api}"))
            .replace("/etc/kubernetes/ca.crt", &certificate)
            .replace("/opt/rackboot/bin/rackboot", RACKBOOT)
            .replace("[agent, ", &format!("[agent, --run-dir, {}, ", node.path("run").display()));
        fs::write(data.scratch("kubeconfig"), kubeconfig).unwrap();

        let [client, peer] = [client, peer].map(|port| format!("http://{HOST}:{port}"));
        let _etcd = start(
            &data,
            "etcd",
            &format!(
                "--data-dir=etcd --listen-client-urls={client} --advertise-client-urls={client} \
             --listen-peer-urls={peer} --initial-advertise-peer-urls={peer} --initial-cluster=default={peer}"
            ),
        );
        let mut apiserver = start(
            &data,
            "kube-apiserver",
            &format!(
                "--etcd-servers={client} --bind-address={HOST} --advertise-address={HOST} --secure-port={api} \
             --endpoint-reconciler-type=none --service-cluster-ip-range=10.96.0.0/24 \
             --tls-cert-file=tls.crt --tls-private-key-file=tls.key --service-account-issuer=https://cluster.test \
             --service-account-key-file=tls.crt --service-account-signing-key-file=tls.key \
             --authorization-mode=Node,RBAC --enable-admission-plugins=NodeRestriction \
             --authentication-config=authentication.yaml"
            ),
        );
        let kubectl = |args: &str| -> Ran {
            run(program(&data, "kubectl")
                .arg("--kubeconfig=kubeconfig")
                .args(args.split_whitespace()))
        };
        let user = wait_for("kube-apiserver to take the token", Duration::from_secs(240), || {
            let log = || fs::read_to_string(data.scratch("kube-apiserver.log")).unwrap();
            assert_eq!(apiserver.0.try_wait().unwrap(), None, "{}", log());
            std::thread::sleep(Duration::from_millis(500));
            Some(kubectl("auth whoami -o json")).filter(|ran| ran.code == Some(0))
        });
        let user = &user.json()["status"]["userInfo"];
        assert_eq!(user["username"], "system:node:node1");
        assert_eq!(user["groups"], json!(["system:nodes", "system:authenticated"]));

        let register = |name: &str| {
            let node = json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name}});
            fs::write(data.scratch("node.json"), node.to_string()).unwrap();
            kubectl("create --raw /api/v1/nodes -f node.json")
        };
        until("the node to register", || register("node1").code == Some(0));
        register("node2").fails_with(&["node \"node1\" is not allowed to modify node \"node2\""]);

        let with = |token: &str| kubectl(&format!("get --raw /api/v1/nodes/node1 --token={token}"));
        for agent in ["default", "coder", "vault", "aws"] {
            with(&token(agent)).fails_with(&["must be logged in"]);
        }
        let (old, last) = (["kubelet", "kubelet-rsa"].map(token), token("vault"));
        server.cli(&["token", "rotate-key"]).ok();
        renewed("tokens of the new keys", &|token| token != last);
        for token in ["kubelet", "kubelet-rsa"].map(token).iter().chain(&old) {
            assert_has(&with(token).ok(), &["\"name\":\"node1\""]);
        }

        // It keeps the audiences that it was provisioned with, and is no longer a worker.
        data.write(
            "groups/closer.yaml",
            "profile: os\nselector: {mac: \"52:54:00:00:00:01\", role: worker}\n",
        );
        renewed("tokens of another group", &|token| part(token, 1)["group"] == "closer");
        with(&token("kubelet")).fails_with(&["must be logged in"]);
    }
}
