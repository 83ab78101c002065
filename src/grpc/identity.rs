//! `rackboot.v1.Identity` and `rackboot.v1.Secrets`.

use std::time::Duration;

use tonic::{Request, Response, Status};

use super::{Answer, Api, Caller};
use crate::{
    boot::{AddressApproval, Cancellation},
    identity::Unready,
    proto::v1::{self, *},
    secrets,
    tasks::Blocking,
    token::issuer,
};

const DEFAULT_JOIN_SECONDS: u32 = 3600;

fn open<T>(request: Request<T>) -> (String, T) {
    (Caller::of(&request).to_string(), request.into_inner())
}

#[tonic::async_trait]
impl v1::identity_server::Identity for Api {
    async fn approve(&self, request: Request<ApproveRequest>) -> Answer<ApproveResponse> {
        let (caller, ApproveRequest { name, id, same_machine, address, forget_addresses }) =
            open(request);
        let approve_address = |approval| self.identity.approve_address(&name, approval, &caller);
        let approved = match (id.is_empty(), same_machine, address.as_deref(), forget_addresses) {
            (_, false, None, false) => self.identity.approve(&name, &id, &caller).await?,
            (true, true, None, false) => self.identity.give_old_id(&name, &caller).await?,
            (true, false, Some(text), false) => {
                let address =
                    (!text.is_empty()).then(|| text.parse()).transpose().map_err(|_| {
                        Status::invalid_argument(format!(
                            "{text:?} is not an IP address; give one such as 192.0.2.11"
                        ))
                    })?;
                approve_address(AddressApproval::Lasting(address)).await?
            }
            (true, false, None, true) => approve_address(AddressApproval::Forget).await?,
            _ => {
                return Err(Status::invalid_argument(
                    "give only one of `id`, `same_machine`, `address` and `forget_addresses`",
                ));
            }
        };
        Ok(Response::new(ApproveResponse { approved }))
    }

    async fn create_join_token(
        &self,
        request: Request<CreateJoinTokenRequest>,
    ) -> Answer<JoinToken> {
        let (caller, CreateJoinTokenRequest { name, lifetime_seconds, server }) = open(request);
        let seconds = if lifetime_seconds == 0 { DEFAULT_JOIN_SECONDS } else { lifetime_seconds };
        let server = Some(server).filter(|it| !it.is_empty());
        let made =
            self.identity.join_token(&name, Duration::from_secs(seconds.into()), server, &caller);
        let (token, server, expires) = made.await?;
        Ok(Response::new(JoinToken {
            token: token.expose().into(),
            server,
            expires: expires.to_string(),
        }))
    }

    async fn announce_address(
        &self,
        request: Request<AnnounceAddressRequest>,
    ) -> Answer<AnnounceAddressResponse> {
        let AnnounceAddressRequest { server } = request.into_inner();
        let address = server.parse::<hyper::http::uri::Authority>();
        if server.len() > 260 || !address.is_ok_and(|address| address.port().is_some()) {
            return Err(Status::invalid_argument(format!(
                "{server:.64?} is not an address; give HOST:PORT"
            )));
        }
        Ok(Response::new(AnnounceAddressResponse {
            unaware: self.identity.announce_address(server).await?,
        }))
    }

    async fn cancel_provision(
        &self,
        request: Request<CancelProvisionRequest>,
    ) -> Answer<CancelProvisionResponse> {
        let (caller, CancelProvisionRequest { name }) = open(request);
        let wanted = vec![((&self.status.machine(&name).await?.subject).into(), None)];
        let ended = self.operations.cancel(wanted, Cancellation::Ordered, &caller).await?;
        Ok(Response::new(CancelProvisionResponse { cancelled: !ended.is_empty() }))
    }

    async fn revoke_tokens(
        &self,
        request: Request<RevokeTokensRequest>,
    ) -> Answer<RevokeTokensResponse> {
        let (caller, RevokeTokensRequest { name, keep_key }) = open(request);
        let emptied = self.identity.revoke(&name, keep_key, &caller).await?;
        let (has_revoked_agent, agent_emptied) = (emptied.is_some(), emptied == Some(true));
        Ok(Response::new(RevokeTokensResponse { has_revoked_agent, agent_emptied }))
    }

    async fn rotate_key(&self, request: Request<RotateKeyRequest>) -> Answer<RotateKeyResponse> {
        let RotateKeyRequest { tickets, at_once } = *request.get_ref();
        if tickets {
            let old_tickets_until = self.keys.rotate_ticket_key(at_once).await?.to_string();
            tracing::info!("{} rotated the ticket key", Caller::of(&request));
            return Ok(Response::new(RotateKeyResponse {
                old_tickets_until,
                ..Default::default()
            }));
        }
        let key_id = self.keys.rotate_key().await?;
        tracing::info!("{} rotated the signing key to {key_id}", Caller::of(&request));
        Ok(Response::new(RotateKeyResponse { key_id, ..Default::default() }))
    }

    async fn renew_authority(
        &self,
        _: Request<RenewAuthorityRequest>,
    ) -> Answer<RenewAuthorityResponse> {
        self.identity.renew_authority().await?;
        Ok(Response::new(RenewAuthorityResponse {}))
    }

    async fn replace_authority(
        &self,
        request: Request<ReplaceAuthorityRequest>,
    ) -> Answer<ReplaceAuthorityResponse> {
        let ReplaceAuthorityRequest { finish, force } = request.into_inner();
        let (finished, Unready { machines, clients }) = match finish {
            true => self.identity.switch_authority(force).await?,
            false => (false, self.identity.prepare_authority().await?),
        };
        Ok(Response::new(ReplaceAuthorityResponse { finished, machines, clients }))
    }

    async fn export_keys(&self, _: Request<ExportKeysRequest>) -> Answer<ExportKeysResponse> {
        self.identity.prepare_keys()?;
        let issuer = self.identity.issuer()?;
        Ok(Response::new(ExportKeysResponse {
            issuer: issuer.into(),
            discovery: format!("{:#}\n", issuer::discovery(issuer, issuer)),
            jwks: format!("{:#}\n", self.identity.jwks()?),
        }))
    }
}

fn scope(scope: Option<Scope>) -> Result<secrets::Scope, Status> {
    let Scope { machine, group } = scope.unwrap_or_default();
    match (machine.is_empty(), group.is_empty()) {
        (false, true) => Ok(secrets::Scope::Machine(machine)),
        (true, false) => Ok(secrets::Scope::Group(group)),
        _ => {
            Err(Status::invalid_argument("a secret belongs to one machine or one group; name one"))
        }
    }
}

impl From<secrets::SecretInfo> for SecretInfo {
    fn from(secrets::SecretInfo { scope, name, restart, changed }: secrets::SecretInfo) -> Self {
        let scope = match scope {
            secrets::Scope::Machine(machine) => Scope { machine, ..Default::default() },
            secrets::Scope::Group(group) => Scope { group, ..Default::default() },
        };
        // To the millisecond, since it is all that tells a client that the value has changed.
        Self { scope: Some(scope), name, restart, changed: changed.precisely() }
    }
}

#[tonic::async_trait]
impl v1::secrets_server::Secrets for Api {
    async fn put_secret(&self, request: Request<PutSecretRequest>) -> Answer<SecretInfo> {
        let (caller, it) = open(request);
        let put =
            self.secrets.put_secret(scope(it.scope)?, it.name, &it.value, it.restart, &caller);
        Ok(Response::new(put.await?.into()))
    }

    async fn list_secrets(
        &self,
        request: Request<ListSecretsRequest>,
    ) -> Answer<ListSecretsResponse> {
        let wanted = request.into_inner().scope.map(|it| scope(Some(it))).transpose()?;
        let all =
            self.secrets.blocking(move |secrets| secrets.list_secrets(wanted.as_ref())).await?;
        Ok(Response::new(ListSecretsResponse {
            secrets: all.into_iter().map(Into::into).collect(),
        }))
    }

    async fn delete_secret(
        &self,
        request: Request<DeleteSecretRequest>,
    ) -> Answer<DeleteSecretResponse> {
        let (caller, it) = open(request);
        let existed = self.secrets.delete_secret(scope(it.scope)?, it.name, &caller).await?;
        Ok(Response::new(DeleteSecretResponse { existed }))
    }
}
