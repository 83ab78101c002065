//! Routes for those who hold a token, or must judge one.

use hyper::{Method, StatusCode, header};
use serde_json::json;

use super::{
    Answer, Call, Routes,
    boots::{install_outcome, post_only},
    reply::{self, Amend, Reply},
};
use crate::{
    boot::Refusal,
    model::SERVER_AUDIENCE,
    token::{Rejection, issuer},
};

impl Routes {
    pub(super) async fn identity(&self, name: &str, call: &mut Call) -> Answer {
        match name {
            "introspect" | "installed" | "failed" if call.method != Method::POST => {
                return Ok(post_only());
            }
            "introspect" => return self.introspect(call).await,
            "whoami" | "installed" | "failed" => {}
            _ => return Err(reply::no_route()),
        }
        let claims = match self.identity.verify_and_record_use(bearer(call)).await? {
            Ok(claims) => claims,
            Err(rejection) => return Ok(unauthorized(rejection)),
        };
        if name != "whoami" {
            // Another service that was shown the token must not speak for the machine here.
            if !claims.aud.as_slice().iter().any(|audience| audience == SERVER_AUDIENCE) {
                let cause = "the token is for another audience; report with rackboot.token";
                let error = json!({"error": "insufficient_scope", "error_description": cause});
                return Ok(reply::json(&error).code(StatusCode::FORBIDDEN).private());
            }
            self.identity
                .report(&claims.boot, Some(call.peer), install_outcome(name, call).await?)
                .await?;
        }
        let who = json!({
            "machine": claims.sub,
            "machine_id": claims.machine_id,
            "group": claims.group,
            "labels": claims.labels,
            "boot": claims.boot,
            "agent": claims.agent,
            "audiences": claims.aud.as_slice(),
            "expires": claims.exp,
        });
        Ok(reply::json(&who).private())
    }

    /// RFC 7662. The caller needs no credential of its own: the answer holds only what the token
    /// already says, and whether it still counts.
    async fn introspect(&self, call: &mut Call) -> Answer {
        let body = call.read_body().await?;
        let Some((_, token)) = url::form_urlencoded::parse(&body).find(|(key, _)| key == "token")
        else {
            let error = json!({"error": "invalid_request", "error_description": "post a form with a `token` field"});
            return Ok(reply::json(&error).code(StatusCode::BAD_REQUEST));
        };
        let answer = match self.identity.verify_and_record_use(token.trim()).await? {
            Err(_) => json!({"active": false}),
            Ok(claims) => {
                let mut answer = json!(claims);
                answer["active"] = true.into();
                answer["token_type"] = "Bearer".into();
                answer
            }
        };
        Ok(reply::json(&answer).private())
    }

    pub(super) fn well_known(&self, name: &str, call: &Call) -> Answer {
        Ok(reply::json(&match name {
            "jwks.json" => {
                // While the database is away, the keys that are known still verify their tokens.
                let _ = self.identity.prepare_keys();
                self.identity.jwks()?
            }
            "openid-configuration" => {
                let issuer = self.identity.issuer()?;
                // Keys that came over plain HTTP would undo the issuer's TLS.
                let url = match issuer::is_https(issuer) {
                    true => issuer.to_owned(),
                    false => self.settings.base_url(call.local),
                };
                let mut document = issuer::discovery(issuer, &url);
                document["introspection_endpoint"] = format!("{url}/v1/introspect").into();
                document
            }
            _ => return Err(Refusal::absent(name)),
        }))
    }
}

fn bearer(call: &Call) -> &str {
    let value = call.headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok());
    match value.and_then(|value| value.split_once(' ')) {
        Some((scheme, token)) if scheme.eq_ignore_ascii_case("bearer") => token.trim(),
        _ => "",
    }
}

fn unauthorized(rejection: Rejection) -> Reply {
    reply::json(&json!({"error": rejection.code(), "error_description": rejection.to_string()}))
        .code(StatusCode::UNAUTHORIZED)
        .header(header::WWW_AUTHENTICATE, "Bearer error=\"invalid_token\"")
        .private()
}
