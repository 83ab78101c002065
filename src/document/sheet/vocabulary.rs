//! The words of headings: those that speak of passwords, and those that cannot.

/// Parts of words, in lower case.
const SECRET: &str = "passw pwd passcode passphrase credential secret kennwort zugangsdaten \
    contrase clave senha palavra-passe wachtwoord lösenord losenord adgangskode passord salasana \
    hasło haslo heslo geslo lozinka jelsz parol şifre sifre slaptažod κωδικ парол סיסמ مرور السر \
    密码 密碼 口令 パスワード 暗証 비밀번호 암호 पासवर्ड รหัสผ่าน khẩu sandi";

/// What describes a machine, or where it stands. A heading such as "Notes" may hold anything.
const HARMLESS: &str = "arch architecture asset assettag bay bios board building cabinet cage \
    capacity chassis class cluster cores cpu cpus customer datacenter date dc delivered delivery \
    department description disk disks drive drives enclosure env environment firmware floor gpu \
    gpus group hall hdd invoice ip ipv item kind line location mac macaddr macaddress \
    macaddresses macs manufacturer memory model motherboard nvme order os outlet owner part pdu platform \
    pn po pool port pos position processor product project purpose qty quantity rack ram region \
    role room row ru serial serialno serialnumber servicetag site sku slot sn ssd status storage \
    switch system tag team tenant tier type u unit uuid vendor version vlan warranty weight zone";

/// These say nothing alone.
const NEUTRAL: &str = "address addr b bmc center centre cimc count data dedicated drac end eth gb \
    gib host id idrac ilo imm ipmi irmc lan machine management mb mgmt mgt n name nic no node nr \
    number of oob p redfish s server service size start tb xcc";

/// In lower case, with no digits, and with a BMC's name apart from what it is joined to.
pub fn words(heading: &str) -> Vec<String> {
    let lower = heading.to_lowercase();
    let split = |word: &str| {
        let known =
            ["bmc", "ipmi", "idrac"].iter().find_map(|bmc| Some([*bmc, word.strip_prefix(bmc)?]));
        known.unwrap_or([word, ""]).map(String::from)
    };
    lower
        .split(|c: char| !c.is_alphabetic())
        .flat_map(split)
        .filter(|word| !word.is_empty())
        .collect()
}

pub fn looks_secret(key: &str) -> bool {
    // In lower case, a Turkish İ is an i with a second dot.
    let key = &key.replace('\u{307}', "");
    let whole = ["pass", "passe", "mdp", "pin", "key"];
    SECRET.split(' ').any(|mark| key.contains(mark))
        || words(key).iter().any(|word| whole.contains(&word.as_str()) || word.ends_with("pw"))
}

pub fn is_harmless(key: &str) -> bool {
    let is_in = |list: &str, word: &String| list.split(' ').any(|known| known == word);
    let words = words(&key.replace("s/n", " sn ").replace("p/n", " pn "));
    ["#", "no", "no.", "nr", "nr.", "id", "express service code"].contains(&key)
        || (words.iter().any(|word| is_in(HARMLESS, word))
            && words.iter().all(|word| is_in(HARMLESS, word) || is_in(NEUTRAL, word)))
}
