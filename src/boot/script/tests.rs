use super::*;

const SERVER: &str = "http://192.0.2.1:8080";

fn script(
    flavour: Flavour,
    kernel: &str,
    initrds: &[&str],
    args: &[&str],
) -> Result<String, Refusal> {
    let owned = |texts: &[&str]| texts.iter().map(ToString::to_string).collect();
    let target =
        Target { kernel: kernel.into(), initrds: owned(initrds), args: owned(args), shim: None };
    let said = Request::from_query("mac=02-00-00-00-00-01&serial=it's+%22a%22,b").unwrap();
    write(flavour, Some(&target), &Request { base_url: SERVER.into(), ..said }, LocalBoot::Auto)
}

#[test]
fn ipxe_names_each_initrd_on_the_kernel_line() {
    let initrds = ["/a.img", "--name main /b.img", "/key /etc/key"];
    assert_eq!(
        script(Flavour::Ipxe, "/k", &initrds, &["quiet", "--", "x"]).unwrap(),
        "#!ipxe\nimgfree\n\
         kernel /k initrd=initrd0 initrd=main BOOTIF=01-02-00-00-00-00-01 quiet -- x\n\
         initrd --name initrd0 /a.img\ninitrd --name main /b.img\ninitrd /key /etc/key\nboot\n"
    );
}

#[test]
fn ipxe_adds_nothing_that_the_profile_has() {
    assert_eq!(
        script(Flavour::Ipxe, "/k", &["/a.img"], &["initrd=a.img BOOTIF=x"]).unwrap(),
        "#!ipxe\nimgfree\nkernel /k initrd=a.img BOOTIF=x\ninitrd /a.img\nboot\n"
    );
}

#[test]
fn an_argument_is_never_an_ipxe_command() {
    let text = script(Flavour::Ipxe, "/k", &[], &["a\nshell", "; || && #b c\\"]).unwrap();
    assert!(text.ends_with(" a shell ${}; ${}|| ${}&& ${}#b c\\${}\nboot\n"), "{text}");
}

#[test]
fn grub_quotes_every_word_and_falls_back_to_tftp() {
    let args = ["initrd=main", "a;b&c's", "s=${serial}"];
    let words = r"'BOOTIF=01-02-00-00-00-00-01' 'a;b&c'\''s' 's=it%27s%20%22a%22%2Cb'";
    let load = |device: &str| {
        format!(
            "if linux '{device}/assets/k' {words}; then if initrd '{device}/assets/i'; then boot; fi; fi\n"
        )
    };
    assert_eq!(
        script(Flavour::Grub, "/assets/k", &[&format!("--name main {SERVER}/assets/i")], &args)
            .unwrap(),
        format!("if insmod http; then\n{}fi\n{}exit 1\n", load("(http,192.0.2.1:8080)"), load(""))
    );
}

#[test]
fn grub_says_what_it_cannot_fetch() {
    let refusal = script(Flavour::Grub, "https://example.com/k", &[], &[]).unwrap_err();
    assert!(refusal.message.contains("kernel over https"), "{refusal}");
    let text = script(Flavour::Grub, "http://example.com/k", &[], &[]).unwrap();
    assert!(text.contains("'(http,example.com)/k'") && text.contains("if this GRUB has no HTTP"));
}
