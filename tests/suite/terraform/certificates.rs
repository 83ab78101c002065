//! The provider's own certificate.

mod full {
    use super::super::*;

    #[test]
    fn a_certificate_in_its_last_month_is_warned_of() {
        let server = serve();
        let Some(tofu) = Tofu::new(&server) else { return };
        tofu.write("main.tf", CATALOG);
        for (days, is_warned) in [(29, true), (31, false)] {
            let out = tofu.client_dir();
            cli(
                &server,
                &format!("cert issue terraform --force --days {days} --out {}", out.display()),
            );
            let said = tofu::unwrapped(&tofu.run("plan").ok());
            assert_eq!(said.contains("the provider's client_cert expires on"), is_warned, "{said}");
        }
    }
}
