//! Checks a machine's BMC options, and reads the files that they name.

use std::{fs::File, io::Read, path::Path, time::Duration};

use tokio::task::spawn_blocking;

use super::{
    Cause,
    ipmi::is_selector,
    redfish,
    rmcp::{Login, Suite},
};
use crate::model::{BmcAddress, BmcConfig, BmcScheme, IpmiInterface, Workaround, text};

pub fn check(config: &BmcConfig) -> Result<BmcAddress, Cause> {
    let address = BmcAddress::parse(&config.address).map_err(Cause::Config)?;
    let password = config.password.as_ref().map_or("", |it| it.expose());
    let login = login(config, password)?;
    if address.scheme == BmcScheme::Ipmi {
        login.check()?;
    }
    config.tls_pin.as_deref().map(redfish::parse_pin).transpose()?;
    let has_tls = address.scheme == BmcScheme::Redfish { tls: true };
    let has_plus_options = config.cipher_suite.is_some() || config.kg_file.is_some();
    let faults = [
        (
            config.password.is_some() && config.password_file.is_some(),
            "both password and password_file are set; keep one",
        ),
        (
            config.tls_pin.is_some() && config.tls_ca_file.is_some(),
            "both tls_pin and tls_ca_file are set; keep one",
        ),
        (
            !has_tls && (config.tls_pin.is_some() || config.tls_ca_file.is_some()),
            "tls_pin and tls_ca_file need a redfish:// address; remove them",
        ),
        (
            login.interface == IpmiInterface::Lan && has_plus_options,
            "cipher_suite and kg_file need the lanplus interface; remove them",
        ),
        (
            config.tries == Some(0) || config.timeout_ms == Some(0),
            "tries and timeout_ms must be at least 1",
        ),
        (
            config.uefi_disk_selector.is_some_and(|it| !is_selector(it)),
            "uefi_disk_selector is not a boot device selector; use 8 (standard) or 36 (Supermicro)",
        ),
    ];
    match faults.iter().find(|fault| fault.0) {
        Some((_, fault)) => Err(Cause::Config((*fault).into())),
        None => Ok(address),
    }
}

/// The IPMI login that the options ask for, less the key, which is in a file.
fn login(config: &BmcConfig, password: &str) -> Result<Login, Cause> {
    let default = Login::default();
    let suite = config.cipher_suite.map(Suite::from_id).transpose().map_err(Cause::Config)?;
    Ok(Login {
        interface: config.interface.unwrap_or(default.interface),
        username: config.username.clone(),
        password: password.into(),
        privilege: config.privilege.unwrap_or(default.privilege),
        suites: suite.map_or(default.suites, |suite| vec![suite]),
        ignore_checksums: config.workarounds.contains(&Workaround::IgnoreChecksums),
        timeout: config.timeout_ms.map_or(default.timeout, |ms| Duration::from_millis(ms.into())),
        tries: config.tries.unwrap_or(default.tries),
        ..default
    })
}

pub async fn read_login(config: &BmcConfig) -> Result<Login, Cause> {
    let mut login = login(config, &read_password(config).await?)?;
    if let Some(path) = &config.kg_file {
        login.kg = Login::parse_kg(read_secret(path, "key").await?.trim())?;
    }
    Ok(login)
}

pub async fn read_password(config: &BmcConfig) -> Result<String, Cause> {
    match (&config.password_file, &config.password) {
        (Some(path), _) => read_secret(path, "password").await,
        (None, password) => Ok(password.as_ref().map_or("", |it| it.expose()).to_owned()),
    }
}

/// The first line of a file, without its ending.
pub async fn read_secret(path: &Path, what: &str) -> Result<String, Cause> {
    let fault = |why: &dyn std::fmt::Display| {
        Cause::Config(format!(
            "cannot read the {what} file {}: {why}; check the file",
            path.display()
        ))
    };
    // In one trip to another thread, since a hall's BMCs are asked at once.
    let (owned, mut bytes) = (path.to_owned(), Vec::new());
    let read = move || File::open(owned)?.take(4096).read_to_end(&mut bytes).map(|_| bytes);
    let bytes = spawn_blocking(read).await.map_err(|error| fault(&error))?;
    let bytes = bytes.map_err(|error| fault(&error))?;
    let text = text::decode(&bytes).map_err(|error| fault(&error))?;
    text.lines().next().map(str::to_owned).ok_or_else(|| fault(&"it is empty"))
}
