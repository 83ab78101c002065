//! Terraform's calls, turned into those of a resource or a data source.

use std::{sync::Mutex, time::Duration};

use anyhow::{Context, Result, anyhow};
use serde_json::Value;
use tokio_util::sync::CancellationToken;
use tonic::{Request, Response, Status, transport::Channel};

use super::wire::{self, *};
use crate::{
    api::{self, Call},
    data,
    resource::{QUICK, Resource, all_fields},
    resources,
    schema::{self, Field, Kind, Role},
    value::{self, Read},
};

type Answer<T> = Result<Response<T>, Status>;

const SCHEMA_VERSION: i64 = 0;

#[derive(Default)]
pub struct Provider {
    /// Faulty settings are an error only in a call that needs them, since a plan may not know them.
    channel: Mutex<Option<Result<Channel, String>>>,
    interrupted: CancellationToken,
}

fn block(fields: &[Field]) -> Block {
    let mut all = Block::default();
    for field @ Field { name, kind, role, description, sensitive, .. } in fields {
        let name = (*name).into();
        match kind {
            Kind::Block(inner) | Kind::Blocks(inner) => {
                let nesting = if matches!(kind, Kind::Block(_)) { 1 } else { 2 };
                all.blocks.push(NestedBlock { name, block: Some(block(inner)), nesting });
            }
            _ => all.attributes.push(Attribute {
                name,
                r#type: kind.signature().to_string().into(),
                description: (*description).into(),
                required: *role == Role::Required,
                optional: *role == Role::Optional,
                computed: field.is_computed(),
                sensitive: *sensitive,
            }),
        }
    }
    all
}

fn schema_of(fields: &[Field]) -> Schema {
    Schema { version: SCHEMA_VERSION, block: Some(block(fields)) }
}

fn decode(encoded: Option<Encoded>) -> Result<Value, Status> {
    let decoded = match encoded.unwrap_or_default() {
        Encoded { msgpack, .. } if !msgpack.is_empty() => value::decode(&msgpack),
        Encoded { json, .. } if !json.is_empty() => {
            serde_json::from_slice(&json).map_err(Into::into)
        }
        _ => Ok(Value::Null),
    };
    decoded.map_err(|error| Status::invalid_argument(format!("cannot read a value: {error}")))
}

fn encode(fields: &[Field], object: &Value) -> Option<Encoded> {
    Some(Encoded { msgpack: value::encode(&schema::complete(fields, object)), json: Vec::new() })
}

fn named<T: Copy>(all: &[(&str, T)], name: &str) -> Result<T, Status> {
    let found = all.iter().find(|it| it.0 == name).map(|it| it.1);
    found.ok_or_else(|| Status::invalid_argument(format!("this provider has no {name}")))
}

fn resource(name: &str) -> Result<(&'static dyn Resource, Vec<Field>), Status> {
    named(&resources::ALL, name).map(|it| (it, all_fields(it)))
}

fn failure(summary: String, error: &anyhow::Error) -> Diagnostic {
    Diagnostic { severity: 1, summary, detail: api::describe(error) }
}

/// Terraform folds warnings that share a summary, so each has its own.
fn warning(summary: String) -> Diagnostic {
    Diagnostic { severity: 2, summary, detail: String::new() }
}

fn verdict(type_name: &str, checked: Result<()>) -> Answer<Verdict> {
    let fault = checked.err().map(|error| failure(format!("Invalid {type_name}"), &error));
    Ok(Response::new(Verdict { diagnostics: fault.into_iter().collect() }))
}

fn limit(object: &Value, verb: &str, default: Duration) -> Duration {
    schema::span(&object["timeouts"][verb].text()).unwrap_or(default)
}

impl Provider {
    /// Runs one operation, until its time is up or the operator interrupts. `None` is a failure.
    async fn run<T>(
        &self,
        (verb, type_name): (&str, &str),
        (limit, slack): (Duration, Duration),
        work: impl AsyncFnOnce(&Call) -> Result<T>,
    ) -> (Option<T>, Vec<Diagnostic>) {
        let summary = format!("Cannot {verb} {type_name}");
        let channel = self.channel.lock().unwrap_or_else(|it| it.into_inner()).clone();
        let call = match channel.unwrap_or(Err("the provider is not configured".into())) {
            Ok(channel) => Call::new(channel, limit),
            Err(cause) => return (None, vec![failure(summary, &anyhow!(cause))]),
        };
        let outcome = tokio::select! {
            outcome = work(&call) => outcome,
            () = self.interrupted.cancelled() => Err(anyhow!(
                "interrupted; the server finishes what it began, and the next apply takes it up"
            )),
            () = tokio::time::sleep(limit + slack) => Err(anyhow!(
                "it did not finish in {} s; try again, or raise timeouts.{verb}", limit.as_secs()
            )),
        };
        let mut diagnostics: Vec<_> = call.into_warnings().into_iter().map(warning).collect();
        diagnostics.extend(outcome.as_ref().err().map(|error| failure(summary, error)));
        (outcome.ok(), diagnostics)
    }
}

#[tonic::async_trait]
impl wire::provider_server::Provider for Provider {
    async fn get_provider_schema(&self, _: Request<Empty>) -> Answer<Schemas> {
        Ok(Response::new(Schemas {
            provider: Some(schema_of(&api::settings())),
            resources: resources::ALL
                .map(|(name, it)| (name.into(), schema_of(&all_fields(it))))
                .into(),
            data_sources: data::ALL.map(|(name, it)| (name.into(), schema_of(&it.fields()))).into(),
        }))
    }

    async fn validate_provider_config(&self, _: Request<Empty>) -> Answer<Empty> {
        Ok(Response::new(Empty {}))
    }

    async fn configure_provider(&self, request: Request<Settings>) -> Answer<Verdict> {
        let mut warnings = Vec::new();
        let channel = api::channel(&decode(request.into_inner().value)?, &mut warnings);
        *self.channel.lock().unwrap_or_else(|it| it.into_inner()) =
            Some(channel.map_err(|error| format!("{error:#}")));
        Ok(Response::new(Verdict { diagnostics: warnings.into_iter().map(warning).collect() }))
    }

    async fn validate_resource_config(&self, request: Request<Object>) -> Answer<Verdict> {
        let Object { type_name, value } = request.into_inner();
        let ((resource, fields), config) = (resource(&type_name)?, decode(value)?);
        verdict(
            &type_name,
            schema::check(&fields, &config).and_then(|()| resource.validate(&config)),
        )
    }

    async fn validate_data_resource_config(&self, request: Request<Object>) -> Answer<Verdict> {
        let Object { type_name, value } = request.into_inner();
        verdict(
            &type_name,
            schema::check(&named(&data::ALL, &type_name)?.fields(), &decode(value)?),
        )
    }

    async fn upgrade_resource_state(&self, request: Request<StoredObject>) -> Answer<Outcome> {
        let StoredObject { type_name, version, state } = request.into_inner();
        if version > SCHEMA_VERSION {
            return Err(Status::failed_precondition("a newer provider wrote this state; use it"));
        }
        let json = state.unwrap_or_default().json;
        let state = decode(Some(Encoded { json, msgpack: Vec::new() }))?;
        let value = encode(&resource(&type_name)?.1, &state);
        Ok(Response::new(Outcome { value, diagnostics: Vec::new() }))
    }

    async fn read_resource(&self, request: Request<Object>) -> Answer<Outcome> {
        let Object { type_name, value } = request.into_inner();
        let ((resource, fields), state) = (resource(&type_name)?, decode(value)?);
        let time = (limit(&state, "read", QUICK), Duration::ZERO);
        let read = async |call: &Call| resource.read(call, &state).await;
        let (found, diagnostics) = self.run(("read", &type_name), time, read).await;
        let state = found.map_or(state, Option::unwrap_or_default);
        Ok(Response::new(Outcome { value: encode(&fields, &state), diagnostics }))
    }

    async fn read_data_source(&self, request: Request<Object>) -> Answer<Outcome> {
        let Object { type_name, value } = request.into_inner();
        let (source, config) = (named(&data::ALL, &type_name)?, decode(value)?);
        let read = async |call: &Call| source.read(call, &config).await;
        let (found, diagnostics) =
            self.run(("read", &type_name), (QUICK, Duration::ZERO), read).await;
        let value = encode(&source.fields(), &found.unwrap_or_default());
        Ok(Response::new(Outcome { value, diagnostics }))
    }

    async fn plan_resource_change(&self, request: Request<Change>) -> Answer<Plan> {
        let Change { type_name, before, after } = request.into_inner();
        let ((resource, fields), before) = (resource(&type_name)?, decode(before)?);
        let (mut after, replace) = schema::plan(&fields, &before, decode(after)?);
        let mut diagnostics = Vec::new();
        if !after.is_null() && before != after {
            after["id"] = resource.id(&after);
            if !before.is_null() {
                let refusal = |error| Some(failure(format!("Cannot plan {type_name}"), &error));
                diagnostics.extend(
                    resource.caution(&before, &after).map_or_else(refusal, |it| it.map(warning)),
                );
            }
        }
        let path = |name: &str| Path { steps: vec![Step { attribute: name.into() }] };
        Ok(Response::new(Plan {
            value: encode(&fields, &after),
            requires_replace: replace.into_iter().map(path).collect(),
            diagnostics,
        }))
    }

    async fn apply_resource_change(&self, request: Request<Change>) -> Answer<Applied> {
        let Change { type_name, before, after } = request.into_inner();
        let ((resource, fields), before, after) =
            (resource(&type_name)?, decode(before)?, decode(after)?);
        let (verb, latest) = match (&before, &after) {
            (_, Value::Null) => ("delete", &before),
            (Value::Null, _) => ("create", &after),
            _ => ("update", &after),
        };
        let change = async |call: &Call| {
            if after.is_null() {
                return resource.delete(call, &before).await.map(|()| Value::Null);
            }
            let mut state = resource.put(call, &before, &after).await?;
            // What was planned as known must stay so, whatever spelling the server prefers.
            for field in fields.iter().filter(|it| !after[it.name].is_unknown()) {
                state[field.name] = after[field.name].clone();
            }
            Ok(state)
        };
        let time = (limit(latest, verb, resource.patience()), resource.slack());
        let (changed, diagnostics) = self.run((verb, &type_name), time, change).await;
        // A failure leaves the state as it was. A tainted object would be destroyed and made anew.
        let value = encode(&fields, changed.as_ref().unwrap_or(&before));
        Ok(Response::new(Applied { value, diagnostics }))
    }

    async fn import_resource_state(&self, request: Request<Import>) -> Answer<Imported> {
        let Import { type_name, id } = request.into_inner();
        let (resource, fields) = resource(&type_name)?;
        let import = async |call: &Call| {
            let state = value::with(&resource.import(&id)?, serde_json::json!({"id": id}));

            resource.read(call, &state).await?.with_context(|| format!("the server has no {id:?}"))
        };
        let (state, diagnostics) =
            self.run(("import", &type_name), (QUICK, Duration::ZERO), import).await;
        let object = state.map(|state| Object { type_name, value: encode(&fields, &state) });
        Ok(Response::new(Imported { objects: object.into_iter().collect(), diagnostics }))
    }

    async fn stop_provider(&self, _: Request<Empty>) -> Answer<Empty> {
        self.interrupted.cancel();
        Ok(Response::new(Empty {}))
    }
}
