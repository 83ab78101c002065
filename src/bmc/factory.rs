//! The logins that makers ship on every board.

const LOGINS: [(&str, &str); 9] = [
    // Supermicro until 2019.
    ("ADMIN", "ADMIN"),
    // Dell.
    ("root", "calvin"),
    // Lenovo and IBM.
    ("USERID", "PASSW0RD"),
    // OpenBMC.
    ("root", "0penBmc"),
    // AMI's firmware, as on ASRock Rack, ASUS and Quanta; and Fujitsu.
    ("admin", "admin"),
    ("Administrator", "superuser"),
    // Cisco and Gigabyte.
    ("admin", "password"),
    // Huawei.
    ("Administrator", "Admin@9000"),
    // Oracle.
    ("root", "changeme"),
];

pub fn is_factory_login(username: &str, password: &str) -> bool {
    LOGINS.iter().any(|login| login.0.eq_ignore_ascii_case(username) && login.1 == password)
}
