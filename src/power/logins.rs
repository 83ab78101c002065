//! Logging in with a stored password, and changing that password without losing the BMC.
//!
//! A new password is stored beside the old before the BMC hears of it. Whoever next logs in tries
//! each of the two once, so a crash or a lost reply at any step leaves one that works.

use super::Power;
use crate::{
    bmc::{
        Bmc, BmcError, Cause, Console, Manner, Turn,
        ipmi::{
            Ipmi,
            passwords::{Password, PasswordSize, Verdict},
        },
    },
    boot::MachineRef,
    model::{BmcConfig, IpmiInterface, Sensitive},
};

fn with_password(config: &BmcConfig, password: &Sensitive) -> BmcConfig {
    BmcConfig { password: Some(password.clone()), ..config.clone() }
}

/// Whether the server keeps its password, and no file.
fn is_stored(subject: &MachineRef) -> bool {
    let bmc = subject.declared.as_ref().and_then(|machine| machine.bmc.as_ref());
    bmc.is_some_and(|bmc| bmc.password.is_none() && bmc.password_file.is_none())
}

impl Power {
    /// Waits for the BMC's queue, and logs in. `config` is from [`Self::bmc_of`].
    pub async fn connect(
        &self,
        subject: &MachineRef,
        config: &BmcConfig,
        manner: Manner,
    ) -> Result<Bmc, BmcError> {
        let turn = self.bmcs.turn(config, manner).await?;
        Ok(self.log_in(subject, config, |config| turn.connect(config)).await?.0)
    }

    /// The same over IPMI, whatever the address's scheme.
    pub async fn connect_ipmi(
        &self,
        subject: &MachineRef,
        config: &BmcConfig,
    ) -> Result<Ipmi, BmcError> {
        let turn = self.bmcs.turn(config, Manner::Leisurely).await?;
        Ok(self.log_in(subject, config, |config| turn.ipmi(config)).await?.0)
    }

    pub async fn open_console(
        &self,
        subject: &MachineRef,
        config: &BmcConfig,
        take_over: bool,
    ) -> Result<Console, BmcError> {
        let turn = self.bmcs.turn(config, Manner::InTurn).await?;
        let (ipmi, _) = self.log_in(subject, config, |config| turn.ipmi(config)).await?;
        turn.console(ipmi, &config.address, take_over).await
    }

    /// Also returns the stored password that worked. It is read only now, at the head of the queue,
    /// since it may have changed during the wait.
    async fn log_in<T, F: Future<Output = Result<T, BmcError>>>(
        &self,
        subject: &MachineRef,
        config: &BmcConfig,
        open: impl Fn(BmcConfig) -> F,
    ) -> Result<(T, Sensitive), BmcError> {
        let stored = is_stored(subject).then(|| self.secrets.bmc_passwords(subject, config).ok());
        let Some(stored) = stored.flatten() else {
            return Ok((open(config.clone()).await?, config.password.clone().unwrap_or_default()));
        };
        let current = stored.current.unwrap_or_default();
        match (open(with_password(config, &current)).await, stored.next) {
            (
                Err(BmcError { cause: Cause::WrongPassword(_) | Cause::Denied(_), .. }),
                Some(next),
            ) => {
                let login = open(with_password(config, &next)).await?;
                self.promote(subject, &next).await;
                Ok((login, next))
            }
            (login, _) => Ok((login?, current)),
        }
    }

    /// If this fails, the next login finds the password again.
    async fn promote(&self, subject: &MachineRef, password: &Sensitive) {
        if let Err(refusal) = self.secrets.promote_bmc_password(subject, password).await {
            tracing::warn!(machine = subject.name, %refusal, "cannot store that the BMC has its new password");
        }
    }

    /// Sets the password of the user that the server logs in as, who has this `id`.
    pub async fn change_password(
        &self,
        (subject, config): (&MachineRef, &BmcConfig),
        id: u8,
        password: &Password,
    ) -> Result<(), Cause> {
        if !is_stored(subject) {
            return Err(Cause::Config(format!(
                "the server logs in as user {id} with a password from a file, which it cannot rewrite; give it the password with `rackboot machine set NAME --bmc-password-stdin` first"
            )));
        }
        if config.interface == Some(IpmiInterface::Lan) && password.size() == PasswordSize::Long {
            return Err(Cause::Config(
                "the server logs in with IPMI 1.5, which cannot use a password of 20 bytes; set one of up to 16".into(),
            ));
        }
        let turn = self.bmcs.turn(config, Manner::InTurn).await.map_err(|error| error.cause)?;
        // A new login settles any earlier change, whose password is about to be overwritten.
        let login = self.log_in(subject, config, |config| turn.ipmi(config)).await;
        let (mut ipmi, old) = login.map_err(|error| error.cause)?;
        let new = Sensitive::from(password.expose().to_owned());
        let set = match self.secrets.propose_bmc_password(subject, &old, &new).await {
            Ok(()) => set_or_restore(&mut ipmi, id, password, &old).await,
            Err(refusal) => Err(Cause::Config(format!(
                "the password was not changed, since it cannot be stored: {refusal}"
            ))),
        };
        ipmi.close().await;
        match set {
            Err(cause) if !cause.is_silence() => Err(cause),
            set => self.prove(&turn, (subject, config), &new).await.map_err(|cause| {
                let why = set.err().unwrap_or(cause);
                Cause::NotDone(format!(
                    "the new password could not be confirmed ({why}). The server keeps both, and uses the one that works"
                ))
            }),
        }
    }

    async fn prove(
        &self,
        turn: &Turn,
        (subject, config): (&MachineRef, &BmcConfig),
        password: &Sensitive,
    ) -> Result<(), Cause> {
        let login = turn.ipmi(with_password(config, password)).await;
        let mut ipmi = login.map_err(|error| error.cause)?;
        self.promote(subject, password).await;
        ipmi.close().await;
        Ok(())
    }
}

/// A BMC that mangles a password would take neither. This login is then the only way back.
async fn set_or_restore(
    ipmi: &mut Ipmi,
    id: u8,
    new: &Password,
    old: &Sensitive,
) -> Result<(), Cause> {
    let set = ipmi.set_password(id, new).await;
    let old = Password::new(old.expose().into(), PasswordSize::fitting(old.expose()));
    let (Err(Cause::NotDone(_)), Ok(old)) = (&set, old) else { return set };
    if ipmi.test_password(id, &old).await != Ok(Verdict::Correct) {
        ipmi.set_password(id, &old).await?;
    }
    Err(Cause::NotDone(format!(
        "it accepted user {id}'s password but does not recognise it, so the old one stays; set one of up to 16 bytes"
    )))
}
