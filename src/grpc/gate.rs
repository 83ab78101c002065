//! What every call passes through: its caller's role is checked, and a change is recorded.

use std::{convert::Infallible, sync::Arc};

use bytes::{Bytes, BytesMut};
use futures_util::{StreamExt, stream};
use http_body_util::{BodyExt, BodyStream, Full, StreamBody};
use hyper::{HeaderMap, Request, Response, body::Frame};
use tonic::{Code, Status, body::Body, service::Routes};
use tower::ServiceExt;

use super::{
    Api, Caller, MAX_IMPORT,
    rules::{Rule, rule},
    withholding::withhold,
};
use crate::{
    access::{Actor, Change},
    model::{AuditResult, Role},
    proto::v1::{fleet_server, machines_server},
};

/// A flag and a length come before each message.
const PREFIX: usize = 5;
/// What tonic takes by default.
const MAX_MESSAGE: usize = 4 << 20;
const IMPORT: &str = "rackboot.v1.Machines/ImportMachines";

pub async fn pass(
    api: Arc<Api>,
    routes: Routes,
    request: Request<Body>,
) -> Result<Response<Body>, Infallible> {
    let path = request.uri().path().to_owned();
    let name = path.strip_prefix('/').unwrap_or(&path);
    let rule = name.split_once('/').and_then(|(service, method)| rule(service, method));
    let label = if rule.is_some() { name } else { "other" };
    let reader = request.extensions().get().map_or(Role::ReadOnly, |Caller(actor)| actor.role);
    let response =
        guard(&api, routes, (name, rule), request).await.unwrap_or_else(Status::into_http);
    let code = Status::from_header_map(response.headers()).map_or(Code::Ok, |it| it.code());
    api.metrics.grpc(label, &format!("{code:?}"));
    Ok(withhold(response, name, reader))
}

async fn guard(
    api: &Api,
    routes: Routes,
    (name, rule): (&str, Option<Rule>),
    mut request: Request<Body>,
) -> Result<Response<Body>, Status> {
    let Some(Caller(actor)) = request.extensions().get().cloned() else {
        return Err(Status::unauthenticated("the connection has no caller"));
    };
    let least = if let Some(Rule::Reads(role)) = rule { role } else { Role::ReadOnly };
    api.access.authorize(&actor, &Change::new(least, name, ""))?;
    // A client may have just changed it through another replica.
    api.catalog.catch_up();
    let most = if name == IMPORT && actor.role == Role::Admin { MAX_IMPORT } else { MAX_MESSAGE };
    // That service decodes as much as an import, so its limit is kept here. None of its calls takes
    // a second message.
    if name.starts_with(machines_server::SERVICE_NAME) {
        let only = first_message(request.body_mut(), most).await?;
        *request.body_mut() = Body::new(Full::new(only));
    }
    let change = match rule {
        Some(Rule::Reads(_)) => None,
        Some(Rule::Changes(describe)) => {
            describe(&first_message(request.body_mut(), most).await?[PREFIX..])
        }
        None => Some(Change::new(Role::Admin, name, "")),
    };
    let begun = match &change {
        Some(change) => Some(api.access.begin_change(&actor, change).await?),
        // The request may have taken its time to arrive.
        None => api.access.allow(&actor, least).map(|()| None)?,
    };
    let Ok(response) = routes.oneshot(request).await;
    // A call that fails at once has its status in the headers, and no body.
    if let Some(status) = Status::from_header_map(response.headers()) {
        begun.into_iter().for_each(|it| it.end(AuditResult::Failed, status.message()));
        return Ok(response);
    }
    let is_order = name.starts_with(fleet_server::SERVICE_NAME);
    let result = if is_order { AuditResult::Accepted } else { AuditResult::Done };
    begun.into_iter().for_each(|it| it.end(result, ""));
    Ok(response.map(|body| until_revoked(api, &actor, body)))
}

/// Reads it with its prefix, and leaves the body as it was for the handler.
async fn first_message(body: &mut Body, most: usize) -> Result<Bytes, Status> {
    let mut read = BytesMut::new();
    let end = loop {
        if let Some([_, length @ ..]) = read.first_chunk::<PREFIX>() {
            let length = u32::from_be_bytes(*length) as usize;
            if length > most {
                return Err(Status::out_of_range(format!(
                    "the request is too large: {length} bytes, and the limit is {most}; send less at once"
                )));
            }
            if read.len() >= PREFIX + length {
                break PREFIX + length;
            }
        }
        let frame = body.frame().await.transpose()?;
        let data = frame.and_then(|frame| frame.into_data().ok());
        read.extend_from_slice(
            &data.ok_or_else(|| Status::invalid_argument("the call holds no whole request"))?,
        );
    };
    let read = read.freeze();
    let again =
        stream::iter([Ok(Frame::data(read.clone()))]).chain(BodyStream::new(std::mem::take(body)));
    *body = Body::new(StreamBody::new(again));
    Ok(read.slice(..end))
}

/// Dropping a handler's stream is what ends its console, or its order.
fn until_revoked(api: &Api, actor: &Actor, body: Body) -> Body {
    let start = Some((body, Box::pin(api.access.cut_off(actor))));
    Body::new(StreamBody::new(stream::unfold(start, |state| async {
        let (mut body, mut cut_off) = state?;
        tokio::select! {
            biased;
            refusal = &mut cut_off => {
                let mut trailers = HeaderMap::new();
                let added = Status::from(refusal).add_header(&mut trailers);
                Some((added.map(|()| Frame::trailers(trailers)), None))
            }
            frame = body.frame() => Some((frame?, Some((body, cut_off)))),
        }
    })))
}
