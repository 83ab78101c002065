//! `rackboot.v1.Identity` and `rackboot.v1.Secrets`.

use std::time::Duration;

use tonic::{Request, Response, Status};

use super::{Answer, Api, Caller};
use crate::{
    proto::v1::{self, *},
    service,
};

const DEFAULT_JOIN_SECONDS: u32 = 3600;

fn open<T>(request: Request<T>) -> (String, T) {
    (Caller::of(&request).to_string(), request.into_inner())
}

#[tonic::async_trait]
impl v1::identity_server::Identity for Api {
    async fn approve(&self, request: Request<ApproveRequest>) -> Answer<ApproveResponse> {
        let (caller, ApproveRequest { name, id }) = open(request);
        Ok(Response::new(ApproveResponse { approved: self.0.approve(&name, &id, &caller).await? }))
    }

    async fn create_join_token(
        &self,
        request: Request<CreateJoinTokenRequest>,
    ) -> Answer<JoinToken> {
        let (caller, CreateJoinTokenRequest { name, lifetime_seconds, server }) = open(request);
        let seconds = if lifetime_seconds == 0 { DEFAULT_JOIN_SECONDS } else { lifetime_seconds };
        let server = Some(server).filter(|it| !it.is_empty());
        let made = self.0.join_token(&name, Duration::from_secs(seconds.into()), server, &caller);
        let (token, server, expires) = made.await?;
        Ok(Response::new(JoinToken {
            token: token.expose().into(),
            server,
            expires: expires.to_string(),
        }))
    }

    async fn cancel_provision(
        &self,
        request: Request<CancelProvisionRequest>,
    ) -> Answer<CancelProvisionResponse> {
        let (caller, CancelProvisionRequest { name }) = open(request);
        Ok(Response::new(CancelProvisionResponse {
            cancelled: self.0.cancel_provision(&name, &caller).await?,
        }))
    }

    async fn revoke(&self, request: Request<RevokeRequest>) -> Answer<RevokeResponse> {
        let (caller, RevokeRequest { name, keep_key }) = open(request);
        self.0.revoke(&name, keep_key, &caller).await?;
        Ok(Response::new(RevokeResponse {}))
    }

    async fn rotate_key(&self, request: Request<RotateKeyRequest>) -> Answer<RotateKeyResponse> {
        let key_id = self.0.rotate_key().await?;
        tracing::info!("{} rotated the signing key to {key_id}", Caller::of(&request));
        Ok(Response::new(RotateKeyResponse { key_id }))
    }
}

fn owner(owner: Option<Owner>) -> Result<service::Owner, Status> {
    let Owner { machine, group } = owner.unwrap_or_default();
    match (machine.is_empty(), group.is_empty()) {
        (false, true) => Ok(service::Owner::Machine(machine)),
        (true, false) => Ok(service::Owner::Group(group)),
        _ => {
            Err(Status::invalid_argument("a secret belongs to one machine or one group; name one"))
        }
    }
}

impl From<service::SecretInfo> for SecretInfo {
    fn from(service::SecretInfo { owner, name, restart, changed }: service::SecretInfo) -> Self {
        let owner = match owner {
            service::Owner::Machine(machine) => Owner { machine, ..Default::default() },
            service::Owner::Group(group) => Owner { group, ..Default::default() },
        };
        // To the millisecond, since it is all that tells a client that the value has changed.
        let changed = jiff::Timestamp::from_millisecond(changed.0).map(|time| format!("{time:.3}"));
        Self { owner: Some(owner), name, restart, changed: changed.unwrap_or_default() }
    }
}

#[tonic::async_trait]
impl v1::secrets_server::Secrets for Api {
    async fn put_secret(&self, request: Request<PutSecretRequest>) -> Answer<SecretInfo> {
        let (caller, it) = open(request);
        let put = self.0.put_secret(owner(it.owner)?, it.name, &it.value, it.restart, &caller);
        Ok(Response::new(put.await?.into()))
    }

    async fn list_secrets(
        &self,
        request: Request<ListSecretsRequest>,
    ) -> Answer<ListSecretsResponse> {
        let wanted = request.into_inner().owner.map(|it| owner(Some(it))).transpose()?;
        let all = self.0.blocking(move |service| service.list_secrets(wanted.as_ref())).await?;
        Ok(Response::new(ListSecretsResponse {
            secrets: all.into_iter().map(Into::into).collect(),
        }))
    }

    async fn delete_secret(
        &self,
        request: Request<DeleteSecretRequest>,
    ) -> Answer<DeleteSecretResponse> {
        let (caller, it) = open(request);
        let existed = self.0.delete_secret(owner(it.owner)?, it.name, &caller).await?;
        Ok(Response::new(DeleteSecretResponse { existed }))
    }
}
