//! What the agent asks of its TPM. Nothing here changes what a TPM stores.

use std::io;

use tpm2_protocol::{
    TpmError, TpmMarshal, TpmUnmarshal, TpmWriter,
    basic::TpmHandle,
    data::{TpmAlgId, TpmSe, TpmSt, TpmSu, TpmsAuthCommand, TpmtPublic, TpmtSymDef},
    frame::*,
};

use super::{AttestationKey, Challenge, EndorsementKey};

const NULL: u32 = 0x4000_0007;
const PASSWORD: u32 = 0x4000_0009;
const ENDORSEMENT: u32 = 0x4000_000b;
/// Where a maker may have left the endorsement key, which some TPMs take a minute to derive.
const STORED_ENDORSEMENT_KEY: u32 = 0x8101_0001;
const FIRST_OBJECT: u32 = 0x8000_0000;
const FIRST_SESSION: u32 = 0x0300_0000;
/// How many of each swtpm holds at once.
const SLOTS: u32 = 3;

const NOT_STARTED: u32 = 0x100;
/// TPM_RC_YIELDED, TPM_RC_TESTING and TPM_RC_RETRY.
const BUSY: [u32; 3] = [0x908, 0x90a, 0x922];
const TRIES: usize = 50;
/// TPM_RC_AUTH_FAIL and TPM_RC_BAD_AUTH, of the first session.
const WRONG_PASSWORD: [u32; 2] = [0x98e, 0x9a2];
const LARGEST_COMMAND: usize = 1024;

pub trait Transport {
    /// Sends one command, and returns its whole response.
    fn exchange(&mut self, command: &[u8]) -> io::Result<Vec<u8>>;
    /// Gives a busy TPM a moment.
    fn pause(&mut self);
}

#[derive(Debug, thiserror::Error)]
pub enum CommandError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("it does not answer as a TPM 2.0 does")]
    Malformed,
    #[error("its endorsement hierarchy has a password; remove that, or clear the TPM")]
    Password,
    #[error("it answers {command} with the error {code:#x}")]
    Refused { command: String, code: u32 },
}

impl From<TpmError> for CommandError {
    fn from(_: TpmError) -> Self {
        Self::Malformed
    }
}

type Result<T> = std::result::Result<T, CommandError>;

/// Whatever is loaded is flushed when this is dropped.
struct Connection<T: Transport> {
    transport: T,
    loaded: Vec<TpmHandle>,
}

impl<T: Transport> Connection<T> {
    /// Every password is empty, and every session ends with its command.
    fn run<R: TpmUnmarshalBody>(&mut self, command: &impl TpmFrame, sessions: &[u32]) -> Result<R> {
        let authorise = |handle: &u32| TpmsAuthCommand {
            session_handle: TpmHandle::new(*handle),
            nonce: Default::default(),
            session_attributes: Default::default(),
            hmac: Default::default(),
        };
        let sessions: Vec<_> = sessions.iter().map(authorise).collect();
        let tag = if sessions.is_empty() { TpmSt::NoSessions } else { TpmSt::Sessions };
        let mut buffer = [0; LARGEST_COMMAND];
        let mut writer = TpmWriter::new(&mut buffer);
        tpm_marshal_command(command, tag, &sessions, &mut writer)?;
        let mut tries = 1;
        loop {
            let response = self.transport.exchange(writer.as_bytes())?;
            let code = response.get(6..).and_then(<[u8]>::first_chunk);
            match u32::from_be_bytes(*code.ok_or(CommandError::Malformed)?) {
                0 => return Ok(TpmResponse::cast(&response)?.unmarshal()?),
                code if BUSY.contains(&code) && tries < TRIES => self.transport.pause(),
                code if WRONG_PASSWORD.contains(&code) => return Err(CommandError::Password),
                code => {
                    return Err(CommandError::Refused { command: command.cc().to_string(), code });
                }
            }
            tries += 1;
        }
    }

    fn flush(&mut self, flush_handle: TpmHandle) {
        let command = TpmFlushContextCommand { handles: [], flush_handle };
        // It may never have been loaded, or have ended with its command.
        let _ = self.run::<TpmFlushContextResponse>(&command, &[]);
    }

    fn create(&mut self, hierarchy: u32, template: &[u8]) -> Result<(TpmHandle, Vec<u8>)> {
        let command = TpmCreatePrimaryCommand {
            handles: [TpmHandle::new(hierarchy)],
            in_sensitive: Default::default(),
            in_public: TpmtPublic::unmarshal(template)?.0.into(),
            outside_info: Default::default(),
            creation_pcr: Default::default(),
        };
        let created: TpmCreatePrimaryResponse = self.run(&command, &[PASSWORD])?;
        self.loaded.extend(created.handles);
        Ok((created.handles[0], bytes_of(&created.out_public)?))
    }

    fn endorsement_key(&mut self) -> Result<(TpmHandle, EndorsementKey)> {
        let stored = TpmHandle::new(STORED_ENDORSEMENT_KEY);
        match self.run::<TpmReadPublicResponse>(&TpmReadPublicCommand { handles: [stored] }, &[]) {
            Ok(read) if let Some(key) = EndorsementKey::parse(&bytes_of(&read.out_public)?) => {
                return Ok((stored, key));
            }
            // Firmware starts a real TPM, and nothing may have started a simulated one.
            Err(CommandError::Refused { code: NOT_STARTED, .. }) => {
                let start = TpmStartupCommand { handles: [], startup_type: TpmSu::Clear };
                self.run::<TpmStartupResponse>(&start, &[])?;
            }
            Err(CommandError::Io(error)) => return Err(error.into()),
            _ => {}
        }
        let (handle, area) = self.create(ENDORSEMENT, &EndorsementKey::template())?;
        Ok((handle, EndorsementKey::parse(&area).ok_or(CommandError::Malformed)?))
    }
}

impl<T: Transport> Drop for Connection<T> {
    fn drop(&mut self) {
        std::mem::take(&mut self.loaded).into_iter().for_each(|handle| self.flush(handle));
    }
}

fn bytes_of(public: &TpmtPublic) -> Result<Vec<u8>> {
    let mut buffer = [0; LARGEST_COMMAND];
    let mut writer = TpmWriter::new(&mut buffer);
    public.marshal(&mut writer)?;
    Ok(writer.as_bytes().into())
}

/// A TPM that has both keys loaded.
pub struct Tpm<T: Transport> {
    connection: Connection<T>,
    /// Of the attestation key, and of the endorsement key.
    handles: [TpmHandle; 2],
    pub endorsement: EndorsementKey,
    pub attestation: AttestationKey,
}

impl<T: Transport> Tpm<T> {
    /// Unless it `is_managed`, as by the kernel, a TPM still holds what a killed program loaded.
    pub fn load(transport: T, is_managed: bool) -> Result<Self> {
        let mut connection = Connection { transport, loaded: Vec::new() };
        for slot in (0..SLOTS).filter(|_| !is_managed) {
            connection.flush(TpmHandle::new(FIRST_OBJECT + slot));
            connection.flush(TpmHandle::new(FIRST_SESSION + slot));
        }
        let (endorsement_handle, endorsement) = connection.endorsement_key()?;
        // The null hierarchy has a new seed at each start of the machine.
        let (handle, area) = connection.create(NULL, &AttestationKey::template())?;
        let attestation = AttestationKey::parse(&area).ok_or(CommandError::Malformed)?;
        Ok(Self { connection, handles: [handle, endorsement_handle], endorsement, attestation })
    }

    /// Recovers the secret of a challenge that was made for these two keys.
    pub fn activate(&mut self, challenge: &Challenge) -> Result<Vec<u8>> {
        let start = TpmStartAuthSessionCommand {
            handles: [TpmHandle::new(NULL); 2],
            // The session has no key, so its nonce protects nothing.
            nonce_caller: [0; 32][..].try_into()?,
            encrypted_salt: Default::default(),
            session_type: TpmSe::Policy,
            symmetric: TpmtSymDef { algorithm: TpmAlgId::Null, ..Default::default() },
            auth_hash: TpmAlgId::Sha256,
        };
        let [session] = self.connection.run::<TpmStartAuthSessionResponse>(&start, &[])?.handles;
        self.connection.loaded.push(session);
        let policy = TpmPolicySecretCommand {
            handles: [TpmHandle::new(ENDORSEMENT), session],
            nonce_tpm: Default::default(),
            cp_hash_a: Default::default(),
            policy_ref: Default::default(),
            expiration: Default::default(),
        };
        self.connection.run::<TpmPolicySecretResponse>(&policy, &[PASSWORD])?;
        let activate = TpmActivateCredentialCommand {
            handles: self.handles,
            credential_blob: challenge.credential_blob[..].try_into()?,
            secret: challenge.encrypted_seed[..].try_into()?,
        };
        let opened: TpmActivateCredentialResponse =
            self.connection.run(&activate, &[PASSWORD, session.value()])?;
        self.connection.loaded.pop();
        Ok(opened.cert_info.to_vec())
    }
}
