//! A profile's placeholders and shim, through Terraform.

mod full {
    use crate::{
        support::assert_has,
        terraform::{Tofu, cli, serve},
    };

    const SITE: &str = r#"
resource "rackboot_profile" "os" {
  name              = "os"
  kernel            = "/assets/kernel"
  shim              = "/assets/shim.efi"
  placeholders_json = jsonencode({ mirror = "mirror.example.com", keys = [] })
}
resource "rackboot_group" "all" {
  name     = "all"
  profile  = rackboot_profile.os.id
  selector = { rack = "7" }
  metadata = { mirror = "mirror.example.com" }
}
"#;

    #[test]
    fn they_are_stored_and_imported_with_no_difference() {
        let server = serve();
        let Some(tofu) = Tofu::new(&server) else { return };
        tofu.write("main.tf", SITE);
        tofu.apply([2, 0, 0]);
        tofu.assert_settled();
        assert_has(&cli(&server, "check"), &["keys is missing", "mirror still holds"]);
        assert_has(&cli(&server, "profile show os"), &["/assets/shim.efi"]);

        tofu.lose_state();
        tofu.run("import rackboot_profile.os os").ok();
        tofu.run("import rackboot_group.all all").ok();
        tofu.assert_settled();
    }
}
