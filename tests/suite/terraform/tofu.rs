//! OpenTofu, with the provider installed as the manual says.

use std::{
    env,
    fs::{self, File},
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use serde_json::Value;
use tempfile::TempDir;

use crate::support::{Process, RACKBOOT, Ran, Server, assert_has, find, run, skip};

const PROVIDER: &str = "terraform-provider-rackboot";
const REQUIRE: &str = r#"terraform {
  required_providers {
    rackboot = { source = "rackboot/rackboot" }
  }
}
"#;

pub struct Tofu {
    home: TempDir,
    /// The root module.
    dir: PathBuf,
    /// The program, after any that it runs under.
    words: Vec<PathBuf>,
    endpoint: String,
}

/// Offers the provider under a name, in the mirror.
fn publish(home: &Path, source: &str) {
    let arch = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };
    let program = format!("terraform-provider-{}", source.rsplit('/').next().unwrap());
    for host in ["registry.opentofu.org", "registry.terraform.io"] {
        let dir = home.join(format!("plugins/{host}/{source}/0.1.0/linux_{arch}"));
        fs::create_dir_all(&dir).unwrap();
        symlink(home.join(PROVIDER), dir.join(&program)).unwrap();
    }
}

impl Tofu {
    /// With an empty root module. `None` means that the test was skipped.
    pub fn new(server: &Server) -> Option<Self> {
        let tofu = Self::in_dir(server, "root", "admin")?;
        tofu.write("require.tf", REQUIRE);
        Some(tofu)
    }

    /// In a copy of a directory under `examples/terraform`, with a certificate of this role.
    pub fn in_dir(server: &Server, dir: &str, role: &str) -> Option<Self> {
        // RACKBOOT_TEST_TERRAFORM names another program, such as Terraform itself.
        let program = env::var_os("RACKBOOT_TEST_TERRAFORM").map(PathBuf::from).or(find("tofu"));
        let provider = Path::new(RACKBOOT).with_file_name(PROVIDER);
        let Some(program) = program.filter(|_| provider.is_file()) else {
            skip("OpenTofu is not installed, or the provider is not built");
            return None;
        };
        let home = TempDir::new().unwrap();
        let path = |name: &str| home.path().join(name);
        symlink(&provider, path(PROVIDER)).unwrap();
        publish(home.path(), "rackboot/rackboot");
        // With no other method, no registry is asked.
        let mirror = format!(
            "provider_installation {{\nfilesystem_mirror {{\npath = {:?}\n}}\n}}\n",
            path("plugins")
        );
        fs::write(path("config.tfrc"), mirror).unwrap();
        let out = path("client");
        server
            .cli(&["cert", "issue", "terraform", "--role", role, "--out", out.to_str().unwrap()])
            .ok();
        run(Command::new("cp").args(["-r", "examples/terraform"]).arg(path("modules"))).ok();
        let dir = path("modules").join(dir);
        fs::create_dir_all(&dir).unwrap();
        Some(Self { home, dir, words: vec![program], endpoint: server.address("gRPC").to_string() })
    }

    /// A provider that the state names must be installed, though a move asks nothing of it.
    pub fn stand_in_for(&self, source: &str) {
        publish(self.home.path(), source);
        self.run("init").ok();
    }

    /// Installs another build of the provider, and returns the one that there was.
    pub fn use_provider(&self, program: PathBuf) -> PathBuf {
        let link = self.home.path().join(PROVIDER);
        let old = fs::read_link(&link).unwrap();
        fs::remove_file(&link).and_then(|()| symlink(program, &link)).unwrap();
        drop(fs::remove_file(self.path(".terraform.lock.hcl")));
        self.run("init").ok();
        old
    }

    /// Runs under a command that executes its arguments.
    pub fn under(&mut self, wrapper: &Command) {
        let words = [wrapper.get_program()].into_iter().chain(wrapper.get_args());
        self.words.splice(..0, words.map(PathBuf::from));
    }

    /// Where its certificate is.
    pub fn client_dir(&self) -> PathBuf {
        self.home.path().join("client")
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.join(name)
    }

    pub fn write(&self, name: &str, contents: &str) {
        fs::write(self.path(name), contents).unwrap();
    }

    pub fn set(&self, variables: Value) {
        self.write("terraform.tfvars.json", &variables.to_string());
    }

    /// Changes `main.tf`.
    #[track_caller]
    pub fn edit(&self, old: &str, new: &str) {
        let text = fs::read_to_string(self.path("main.tf")).unwrap();
        assert_has(&text, &[old]);
        self.write("main.tf", &text.replace(old, new));
    }

    fn command(&self, args: &str) -> Command {
        if !self.path(".terraform").exists() && args != "init" {
            self.run("init").ok();
        }
        let (mut command, home) = (Command::new(&self.words[0]), self.home.path());
        command.args(&self.words[1..]).arg(format!("-chdir={}", self.dir.display()));
        command.args(args.split(' ')).stdin(Stdio::null());
        command.env("TF_CLI_CONFIG_FILE", home.join("config.tfrc")).env("TF_CLI_ARGS", "-no-color");
        command.env("CHECKPOINT_DISABLE", "1").env("RACKBOOT_ENDPOINT", &self.endpoint);
        for (name, file) in [("CA", "ca.crt"), ("CERT", "client.crt"), ("KEY", "client.key")] {
            command.env(format!("RACKBOOT_CLIENT_{name}_FILE"), home.join("client").join(file));
        }
        command
    }

    pub fn run(&self, args: &str) -> Ran {
        run(&mut self.command(args))
    }

    /// Begins an apply, which prints to `apply.log`.
    pub fn begin_apply(&self) -> Process {
        self.begin("apply -auto-approve")
    }

    pub fn begin(&self, args: &str) -> Process {
        let log = File::create(self.path("apply.log")).unwrap();
        let mut command = self.command(args);
        Process(command.stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap())
    }

    /// Asserts how many resources were added, changed and destroyed.
    #[track_caller]
    pub fn apply(&self, [added, changed, destroyed]: [u32; 3]) -> String {
        let said = unwrapped(&self.run("apply -auto-approve").ok());
        assert_has(&said, &[&format!(" {added} added, {changed} changed, {destroyed} destroyed")]);
        said
    }

    #[track_caller]
    pub fn assert_settled(&self) {
        self.run("plan -detailed-exitcode").ok();
    }

    #[track_caller]
    pub fn destroy(&self) {
        self.run("destroy -auto-approve").ok();
        assert_eq!(self.run("state list").ok(), "");
    }

    #[track_caller]
    pub fn fails(&self, args: &str, words: &[&str]) -> String {
        let Ran { code, stdout, stderr } = self.run(args);
        assert_eq!(code, Some(1), "{stdout}{stderr}");
        let said = unwrapped(&stderr);
        assert_has(&said, words);
        said
    }

    pub fn output(&self, name: &str) -> Value {
        self.run(&format!("output -json {name}")).json()
    }

    pub fn lose_state(&self) {
        fs::remove_file(self.path("terraform.tfstate")).unwrap();
    }
}

/// OpenTofu wraps its messages.
pub fn unwrapped(text: &str) -> String {
    Vec::from_iter(text.split_whitespace()).join(" ")
}
