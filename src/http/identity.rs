//! Routes for those who hold a token, or must judge one.

use hyper::{Method, StatusCode, header};
use serde_json::json;

use super::{
    Answer, Call, Routes,
    boots::{install_outcome, post_only},
    reply::{self, Amend, Reply},
};
use crate::{boot::Refusal, token::Rejection};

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
            self.identity
                .report(&claims.boot, Some(call.peer), install_outcome(name, call).await?)
                .await?;
        }
        let who = json!({"machine": claims.sub, "boot": claims.boot, "agent": claims.agent, "expires": claims.exp});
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
        let base_url = self.settings.base_url(call.local);
        Ok(reply::json(&match name {
            "jwks.json" => self.identity.jwks()?,
            "openid-configuration" => json!({
                "issuer": self.identity.issuer()?,
                "jwks_uri": format!("{base_url}/.well-known/jwks.json"),
                "introspection_endpoint": format!("{base_url}/v1/introspect"),
                "response_types_supported": ["id_token"],
                "subject_types_supported": ["public"],
                "id_token_signing_alg_values_supported": ["EdDSA"],
                "claims_supported": ["iss", "sub", "aud", "iat", "exp", "boot", "agent"],
            }),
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
