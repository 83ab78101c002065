//! State that the first release's provider, or the stock provider, has written.

use serde_json::{Value, json};

use super::{
    cluster::{Cluster, End},
    leftovers,
    metal::Harm,
};

/// Plans nothing, and can then be changed and destroyed.
fn assert_upgrades(mut cluster: Cluster) {
    cluster.tofu.assert_settled();
    cluster.site.nodes[0].name = "renamed".into();
    let renamed = cluster.apply("");
    assert!(renamed.end == End::Applied && renamed.harms.is_empty(), "{renamed:#?}");
    cluster.site.nodes.clear();
    cluster.tofu.write("main.tf", &cluster.site.text());
    cluster.tofu.run("apply -auto-approve").ok();
    assert!(
        !cluster.metals[0].host().take_harms().contains(&Harm::Wiped) && !cluster.metals[0].is_on()
    );
    cluster.tofu.destroy();
    assert_eq!(leftovers(&cluster.server), [""; 0]);
}

mod systems {
    use std::{fs, process::Command};

    use super::*;
    use crate::support::run;

    const BUILD: &str = r#"dir=${XDG_CACHE_HOME:-$HOME/.cache}/rackboot/3231736
        if ! test -x "$dir/provider"; then
            mkdir -p "$dir/sources" && git archive 3231736 provider proto | tar -xC "$dir/sources"
            cd "$dir/sources/provider" && CARGO_TARGET_DIR=target cargo build --locked --quiet
            mv target/debug/terraform-provider-rackboot "$dir/provider" && rm -r "$dir/sources"
        fi
        echo "$dir/provider""#;

    #[test]
    fn the_first_releases_provider_works_with_this_server_and_its_state_upgrades() {
        let Some(mut cluster) = Cluster::declared(1) else { return };
        let mut build = Command::new("bash");
        build.args(["-euo", "pipefail", "-c", BUILD]).current_dir(env!("CARGO_MANIFEST_DIR"));
        let present = cluster.tofu.use_provider(run(&mut build).ok().trim_end().into());
        cluster.tofu.write("main.tf", &cluster.site.text());
        cluster.tofu.edit("max_unavailable = 1", "");
        cluster.tofu.edit("\"drain\"", "\"stop\"");
        cluster.tofu.apply([8, 0, 0]);
        assert!(
            !fs::read_to_string(cluster.tofu.path("terraform.tfstate"))
                .unwrap()
                .contains("private")
        );
        cluster.tofu.use_provider(present);
        cluster.settle();
        // Until a refresh, the state's list of what is sensitive lacks the write-only attributes.
        cluster.tofu.run("plan -refresh=false -out=unrefreshed").ok();
        let plan = cluster.tofu.run("show -json unrefreshed").json();
        for resource in plan["resource_changes"].as_array().unwrap() {
            assert_eq!(resource["change"]["before"], resource["change"]["after"]);
        }
        assert_upgrades(cluster);
    }
}

mod full {
    use super::*;
    use crate::{
        support::{assert_has, grpc},
        terraform::{Tofu, serve},
    };

    /// What the first release did not have.
    const LATER: [&str; 12] = [
        "dns_names",
        "disk",
        "force",
        "image",
        "locked",
        "machine_id",
        "on_replace",
        "provisioned",
        "reinstall",
        "status_text",
        "value_wo",
        "value_wo_version",
    ];

    #[test]
    fn state_with_only_the_first_releases_attributes_upgrades() {
        let Some(cluster) = Cluster::installed(1).filter(|_| grpc::have_grpcio()) else { return };
        let mut state = cluster.tofu.run("state pull").json();
        for resource in state["resources"].as_array_mut().unwrap() {
            for instance in resource["instances"].as_array_mut().unwrap() {
                instance.as_object_mut().unwrap().remove("private");
                instance["attributes"]
                    .as_object_mut()
                    .unwrap()
                    .retain(|key, _| !LATER.contains(&&**key));
            }
        }
        cluster.tofu.write("terraform.tfstate", &state.to_string());
        let mut api = grpc::Grpc::to(&cluster.server);
        let all = api.ok("rackboot.v1.Plans/ListGenerations", json!({"is_prefix": true}));
        for generation in all["generations"].as_array().unwrap() {
            api.ok("rackboot.v1.Plans/DropGeneration", generation.clone());
        }
        cluster.tofu.run("plan -detailed-exitcode -refresh=false").ok();
        assert_upgrades(cluster);
    }

    fn stock(kind: &str, attributes: Value) -> Value {
        json!({
            "mode": "managed", "type": kind, "name": "old",
            "provider": "provider[\"registry.opentofu.org/poseidon/matchbox\"]",
            "instances": [{"schema_version": 0, "attributes": attributes}],
        })
    }

    const MOVED: &str = r#"
resource "rackboot_profile" "os" {
  name                   = "os"
  kernel                 = "/assets/kernel"
  args                   = ["a=b"]
  container_linux_config = "variant: fcos\nversion: 1.4.0\n"
  generic_config         = "text"
}
resource "rackboot_group" "one" {
  name     = "one"
  profile  = rackboot_profile.os.name
  selector = { mac = "52-54-00-00-00-0A" }
  metadata = { n = 3 }
}
"#;

    #[test]
    fn what_the_stock_provider_stored_is_moved_or_imported_with_no_change() {
        let server = serve();
        let Some(tofu) = Tofu::new(&server).filter(|_| grpc::have_grpcio()) else { return };
        let (mut api, config) = (grpc::Grpc::to(&server), "variant: fcos\nversion: 1.4.0\n");
        let boot = json!({"kernel": "/assets/kernel", "args": ["a=b"]});
        api.ok("Profiles/ProfilePut", json!({"profile": {"id": "os", "ignition_id": "os.yaml.tmpl", "generic_id": "os", "boot": boot}}));
        api.ok(
            "Ignition/IgnitionPut",
            json!({"name": "os.yaml.tmpl", "config": grpc::bytes(config)}),
        );
        api.ok("Generic/GenericPut", json!({"name": "os", "config": grpc::bytes("text")}));
        let (selector, metadata) =
            (grpc::pairs(&[("mac", "52-54-00-00-00-0A")]), grpc::bytes(r#"{"n":"3"}"#));
        api.ok("Groups/GroupPut", json!({"group": {"id": "one", "profile": "os", "selector": selector, "metadata": metadata}}));
        let both = |block: &str| {
            let of = |(kind, name)| block.replace("KIND", kind).replace("NAME", name);
            MOVED.to_owned() + &[("profile", "os"), ("group", "one")].map(of).concat()
        };
        tofu.write("main.tf", &both("import {\nto = rackboot_KIND.NAME\nid = \"NAME\"\n}\n"));
        assert_has(&tofu.apply([0, 0, 0]), &["2 imported"]);

        let profile = json!({
            "id": "os", "name": "os", "kernel": "/assets/kernel", "initrd": [], "args": ["a=b"],
            "container_linux_config": config, "generic_config": "text", "raw_ignition": null,
        });
        let group = json!({
            "id": "one", "name": "one", "profile": "os",
            "selector": {"mac": "52-54-00-00-00-0A"}, "metadata": {"n": "3"},
        });
        let resources = [stock("matchbox_profile", profile), stock("matchbox_group", group)];
        let state = json!({"version": 4, "serial": 1, "lineage": "stock", "resources": resources});
        tofu.write("terraform.tfstate", &state.to_string());
        tofu.write(
            "main.tf",
            &both("moved {\nfrom = matchbox_KIND.old\nto = rackboot_KIND.NAME\n}\n"),
        );
        tofu.stand_in_for("poseidon/matchbox");
        assert_has(&tofu.apply([0, 0, 0]), &["matchbox_group.old has moved to rackboot_group.one"]);
        tofu.assert_settled();
    }
}
