//! Real OpenTofu installs the provider from what `scripts/release` makes, in each way that it can.

mod full {
    use std::{
        fs,
        path::{Path, PathBuf},
        process::Command,
    };

    use serde_json::{Value, json};

    use crate::support::{Data, RACKBOOT, Ran, Server, assert_has, find, have, run, skip};

    const VERSION: &str = env!("CARGO_PKG_VERSION");
    const ARCH: &str = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };
    const MODULE: &str =
        "terraform {\nrequired_providers {\nrackboot = { source = \"rackboot/rackboot\" }\n}\n}\n";

    /// The release goes to `assets/dist`, where the server offers it.
    fn release(data: &Data, key: &str, platforms: &[&str]) -> Ran {
        let mut script = Command::new("scripts/release");
        script.arg("--provider").args(platforms).env("CARGO_TARGET_DIR", data.path("assets"));
        run(script.env("RACKBOOT_SIGNING_KEY", key).env("GNUPGHOME", data.scratch("gnupg")))
    }

    /// A laptop with no Rust, and with these settings for OpenTofu.
    struct Laptop {
        home: PathBuf,
        authority: PathBuf,
    }

    impl Laptop {
        fn new(data: &Data, name: &str, settings: &str) -> Self {
            let home = data.scratch(name);
            fs::create_dir(&home).unwrap();
            fs::write(home.join("main.tf"), MODULE).unwrap();
            fs::write(home.join(".tofurc"), settings).unwrap();
            Self { home, authority: data.scratch("web.crt") }
        }

        fn tofu(&self, words: &str) -> Ran {
            let mut tofu = Command::new(find("tofu").unwrap());
            tofu.env_clear().env("HOME", &self.home).env("SSL_CERT_FILE", &self.authority);
            // Loopback takes no proxy, so this keeps it from every other host.
            tofu.env("HTTPS_PROXY", "http://127.0.0.1:1").env("TF_CLI_ARGS", "-no-color");
            tofu.env("TF_REGISTRY_CLIENT_TIMEOUT", "120");
            run(tofu.current_dir(&self.home).args(words.split(' ')))
        }

        fn install(&self) -> String {
            let said = self.tofu("init").ok();
            assert_has(&said, &[&format!("Installed rackboot/rackboot v{VERSION}")]);
            said
        }

        fn lock_file(&self) -> String {
            fs::read_to_string(self.home.join(".terraform.lock.hcl")).unwrap()
        }
    }

    fn serve_https(data: &Data) -> Server {
        let [key, certificate] = ["web.key", "web.crt"].map(|name| data.scratch(name));
        let own = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        fs::write(&key, own.signing_key.serialize_pem()).unwrap();
        fs::write(&certificate, own.cert.pem()).unwrap();
        let key = format!("--web-key-file={}", key.display());
        data.serve(&["--web-ssl", &key, &format!("--web-cert-file={}", certificate.display())])
    }

    /// Makes a key, and returns its public half.
    fn signing_key(data: &Data) -> String {
        let script = "mkdir -m 700 \"$GNUPGHOME\" &&
            gpg --batch --passphrase '' --quick-generate-key release@example.com rsa2048 sign never &&
            gpg --armor --export";
        run(Command::new("sh").args(["-c", script]).env("GNUPGHOME", data.scratch("gnupg"))).ok()
    }

    /// What a registry answers, once it has been given the release's files.
    fn publish(data: &Data, assets: &str, public_key: &str) {
        let release = format!("terraform-provider-rackboot_{VERSION}");
        let read = |end: &str| {
            fs::read_to_string(
                data.path(&format!("assets/dist/terraform/registry/{release}_{end}")),
            )
        };
        let manifest: Value = serde_json::from_str(&read("manifest.json").unwrap()).unwrap();
        let protocols = &manifest["metadata"]["protocol_versions"];
        let (sums, archive) = (read("SHA256SUMS").unwrap(), format!("{release}_linux_{ARCH}.zip"));
        assert_has(&sums, &[&format!("  {release}_manifest.json\n")]);
        let sum = sums.lines().find_map(|line| line.strip_suffix(&format!("  {archive}"))).unwrap();
        let files = format!("{assets}/dist/terraform/registry");
        let download = json!({
            "protocols": protocols, "os": "linux", "arch": ARCH, "filename": archive, "shasum": sum,
            "download_url": format!("{files}/{archive}"),
            "shasums_url": format!("{files}/{release}_SHA256SUMS"),
            "shasums_signature_url": format!("{files}/{release}_SHA256SUMS.sig"),
            "signing_keys": {"gpg_public_keys": [{"ascii_armor": public_key}]},
        });
        let versions = json!({"versions": [{"version": VERSION, "protocols": protocols}]});
        let dir = "assets/v1/rackboot/rackboot";
        data.write(&format!("{dir}/versions"), versions.to_string());
        data.write(&format!("{dir}/{VERSION}/download/linux/{ARCH}"), download.to_string());
    }

    #[test]
    fn opentofu_installs_the_released_provider_from_a_directory_a_mirror_and_a_registry() {
        let provider = Path::new(RACKBOOT).with_file_name("terraform-provider-rackboot");
        if !have(&["tofu", "zip", "openssl", "gpg"])
            || !(provider.is_file() || skip("the provider is not built"))
        {
            return;
        }
        let data = Data::with(&[("assets/for-a-mac", "another platform's binary")]);
        let public_key = signing_key(&data);
        let ours = format!("linux_{ARCH}={}", provider.display());
        let other = format!("darwin_arm64={}", data.path("assets/for-a-mac").display());
        let released = release(&data, "release@example.com", &[&ours, &other]);
        let mut gpgconf = Command::new("gpgconf");
        run(gpgconf.args(["--kill", "gpg-agent"]).env("GNUPGHOME", data.scratch("gnupg")));
        released.ok();

        let laptop = Laptop::new(&data, "directory", "");
        let plugins = laptop.home.join(".terraform.d/plugins");
        fs::create_dir_all(&plugins).unwrap();
        let mirror = data.path("assets/dist/terraform/mirror/.");
        run(Command::new("cp").arg("-r").arg(&mirror).arg(&plugins)).ok();
        laptop.install();
        assert_has(&laptop.tofu("providers schema -json").ok(), &["\"rackboot_machine\""]);
        let lock = format!("-platform=linux_{ARCH} -platform=darwin_arm64");
        laptop.tofu(&format!("providers lock -fs-mirror={} {lock}", plugins.display())).ok();
        let listed = mirror.join(format!("registry.opentofu.org/rackboot/rackboot/{VERSION}.json"));
        let listed: Value = serde_json::from_slice(&fs::read(listed).unwrap()).unwrap();
        let hash = |platform: &str, at: usize| {
            listed["archives"][platform]["hashes"][at].as_str().unwrap().to_owned()
        };
        let (own_hash, macs_hash) = (hash(&format!("linux_{ARCH}"), 0), hash("darwin_arm64", 0));
        assert_has(&laptop.lock_file(), &[&own_hash, &macs_hash]);

        let server = serve_https(&data);
        let assets = format!("https://{}/assets", server.address("HTTPS"));
        let url = format!("url = \"{assets}/dist/terraform/mirror/\"");
        let settings = format!("provider_installation {{\nnetwork_mirror {{\n{url}\n}}\n}}\n");
        assert_has(&Laptop::new(&data, "mirror", &settings).install(), &["verified checksum"]);

        publish(&data, &assets, &public_key);
        let services = format!("services = {{ \"providers.v1\" = \"{assets}/v1/\" }}");
        let settings = format!("host \"registry.opentofu.org\" {{\n{services}\n}}\n");
        let laptop = Laptop::new(&data, "registry", &settings);
        assert_has(&laptop.install(), &["signed, key ID"]);
        assert_has(&laptop.lock_file(), &[&own_hash, &hash("darwin_arm64", 1)]);
    }

    #[test]
    fn a_release_that_fails_leaves_the_last_and_a_mirror_keeps_its_other_versions() {
        if !have(&["zip", "openssl"]) {
            return;
        }
        let dir = "assets/dist/terraform/mirror/registry.terraform.io/rackboot/rackboot";
        let data = Data::with(&[("binary", "a binary"), (&format!("{dir}/0.0.9.json"), "{}")]);
        let read = |name: &str| fs::read_to_string(data.path(&format!("{dir}/{name}"))).unwrap();
        let good = format!("linux_arm64={}", data.path("binary").display());
        release(&data, "", &[&good]).ok();
        let first = read(&format!("{VERSION}.json"));
        let index: Value = serde_json::from_str(&read("index.json")).unwrap();
        assert_eq!(index, json!({"versions": {"0.0.9": {}, VERSION: {}}}));

        release(&data, "", &[&good, &good]).fails_with(&["linux_arm64 is given twice"]);
        release(&data, "", &[&good, "darwin_arm64=absent"]).fails_with(&["absent is not a file"]);
        release(&data, "", &["../x=/bin/sh"]).fails_with(&["is not PLATFORM=BINARY"]);
        assert_eq!(read(&format!("{VERSION}.json")), first);
        release(&data, "", &[&good]).ok();
        assert_eq!(read(&format!("{VERSION}.json")), first, "the same binary has the same hashes");
    }
}
