//! Terraform's calls, turned into those of a resource or a data source.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use anyhow::{Context, Result, anyhow};
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;
use tonic::{Request, Response, Status};

use super::{
    encoding::{SCHEMA_VERSION, decode, decode_stored, encode, schema_of},
    wire::{self, *},
};
use crate::{
    api::{self, Call, Warning, Withheld},
    apply, data, generations, plan,
    private::Private,
    replacements,
    resource::{QUICK, Resource, all_fields},
    resources,
    schema::{self, Field},
    session::{self, Session},
    value::{self, Read},
};

type Answer<T> = Result<Response<T>, Status>;

#[derive(Default)]
pub struct Provider {
    /// Faulty settings are an error only in a call that needs them, since a plan may not know them.
    session: Mutex<Option<Result<Arc<Session>, String>>>,
    interrupted: CancellationToken,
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
fn warning(Warning { summary, detail }: Warning) -> Diagnostic {
    Diagnostic { severity: 2, summary, detail }
}

fn remark(summary: String) -> Diagnostic {
    warning(Warning { summary, detail: String::new() })
}

fn verdict(type_name: &str, checked: Result<()>) -> Answer<Verdict> {
    let fault = checked.err().map(|error| failure(format!("Invalid {type_name}"), &error));
    Ok(Response::new(Verdict { diagnostics: fault.into_iter().collect() }))
}

fn limit(object: &Value, verb: &str, default: Duration) -> Duration {
    schema::span(&object["timeouts"][verb].text()).unwrap_or(default)
}

/// Ends work that has outlasted the call's limit by `slack`.
async fn in_time<T>(
    call: &Call,
    (verb, slack): (&str, Duration),
    work: impl Future<Output = Result<T>>,
) -> Result<T> {
    tokio::time::timeout(call.limit + slack, work).await.unwrap_or_else(|_| {
        Err(anyhow!(
            "it did not finish in {} s; try again, or raise timeouts.{verb}",
            call.seconds()
        ))
    })
}

async fn read(call: &Call, resource: &dyn Resource, state: &Value) -> Result<Option<Value>> {
    let found = in_time(call, ("read", Duration::ZERO), resource.read(call, state)).await?;
    Ok(found.map(|state| value::with(&state, json!({"on_replace": resource.on_replace(&state)}))))
}

impl Provider {
    fn session(&self) -> Result<Arc<Session>, String> {
        let session = self.session.lock().unwrap_or_else(|it| it.into_inner()).clone();
        session.unwrap_or(Err("the provider is not configured".into()))
    }

    /// Runs one operation, unless the operator interrupts. `None` is a failure.
    async fn run<T>(
        &self,
        (verb, type_name): (&str, &str),
        (limit, private): (Duration, &Private),
        work: impl AsyncFnOnce(&Call) -> Result<T>,
    ) -> (Option<T>, Vec<Diagnostic>) {
        let summary = format!("Cannot {verb} {type_name}");
        let call = match self.session() {
            Ok(session) => Call::new(session, type_name, limit, private),
            Err(cause) => return (None, vec![failure(summary, &anyhow!(cause))]),
        };
        let outcome = tokio::select! {
            biased;
            () = self.interrupted.cancelled() => Err(anyhow!(
                "interrupted; the server finishes what it began, an install too, and the next apply takes it up. To call that off, run `rackboot machine cancel NAME`"
            )),
            outcome = work(&call) => outcome,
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
            provider: Some(schema_of(&session::settings())),
            resources: resources::ALL
                .map(|(name, it)| (name.into(), schema_of(&all_fields(it))))
                .into(),
            data_sources: data::ALL.map(|(name, it)| (name.into(), schema_of(&it.fields()))).into(),
            capabilities: Some(Capabilities { plans_destroy: true, moves_state: true }),
        }))
    }

    async fn validate_provider_config(&self, _: Request<Empty>) -> Answer<Empty> {
        Ok(Response::new(Empty {}))
    }

    async fn configure_provider(&self, request: Request<Settings>) -> Answer<Verdict> {
        let mut warnings = Vec::new();
        let settings = decode(request.into_inner().value)?;
        if let Err(error) = schema::check(&session::settings(), &settings) {
            return verdict("provider", Err(error));
        }
        let session = session::open(&settings, &mut warnings);
        *self.session.lock().unwrap_or_else(|it| it.into_inner()) =
            Some(session.map(Arc::new).map_err(|error| format!("{error:#}")));
        Ok(Response::new(Verdict { diagnostics: warnings.into_iter().map(remark).collect() }))
    }

    async fn validate_resource_config(&self, request: Request<Config>) -> Answer<Verdict> {
        let Config { type_name, value } = request.into_inner();
        let ((resource, fields), config) = (resource(&type_name)?, decode(value)?);
        verdict(
            &type_name,
            schema::check(&fields, &config).and_then(|()| resource.validate(&config)),
        )
    }

    async fn validate_data_resource_config(&self, request: Request<Config>) -> Answer<Verdict> {
        let Config { type_name, value } = request.into_inner();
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
        let value = encode(&resource(&type_name)?.1, &decode_stored(state)?);
        Ok(Response::new(Outcome { value, ..Outcome::default() }))
    }

    /// The stock provider's attributes have the same names, and its objects are on the same server.
    async fn move_resource_state(&self, request: Request<Move>) -> Answer<Outcome> {
        let Move { source_type_name: source, state, type_name } = request.into_inner();
        let kind = source.strip_prefix("matchbox_");
        if kind.is_none() || kind != type_name.strip_prefix("rackboot_") {
            let cause = anyhow!(
                "only a matchbox_profile or a matchbox_group can move, and only to the rackboot resource of that kind"
            );
            let diagnostics = vec![failure(format!("Cannot move {source} to {type_name}"), &cause)];
            return Ok(Response::new(Outcome { diagnostics, ..Outcome::default() }));
        }
        let ((resource, fields), state) =
            (resource(&type_name)?, value::sparse(decode_stored(state)?));
        let value = encode(&fields, &value::with(&state, json!({"id": resource.id(&state)})));
        let private = Private::of_state(Some(0)).encode();
        Ok(Response::new(Outcome { value, private, diagnostics: Vec::new() }))
    }

    async fn read_resource(&self, request: Request<Object>) -> Answer<Outcome> {
        let Object { type_name, value, private } = request.into_inner();
        let ((resource, fields), state) = (resource(&type_name)?, decode(value)?);
        let private = Private::decode(&private);
        let work = async |call: &Call| {
            let found = match read(call, resource, &state).await {
                // An operator can still apply the provisions and the power beside it.
                Err(error) if error.is::<Withheld>() => {
                    call.warn(format!("A {type_name} was not checked for drift, since {error}"));
                    Some(state.clone())
                }
                found => found?,
            };
            Ok((
                found.unwrap_or_default(),
                replacements::last_note(call, &resource.id(&state)).await?,
            ))
        };
        let context = (limit(&state, "read", QUICK), &private);
        let (found, diagnostics) = self.run(("read", &type_name), context, work).await;
        let (state, last_note) = found.unwrap_or((state, private.last_note));
        let private = Private { last_note, ..private }.encode();
        Ok(Response::new(Outcome { value: encode(&fields, &state), diagnostics, private }))
    }

    async fn read_data_source(&self, request: Request<Config>) -> Answer<Outcome> {
        let Config { type_name, value } = request.into_inner();
        let (source, config) = (named(&data::ALL, &type_name)?, decode(value)?);
        let work = async |call: &Call| {
            in_time(call, ("read", Duration::ZERO), source.read(call, &config)).await
        };
        let (found, diagnostics) =
            self.run(("read", &type_name), (QUICK, &Private::default()), work).await;
        let value = encode(&source.fields(), &found.unwrap_or_default());
        Ok(Response::new(Outcome { value, diagnostics, private: Vec::new() }))
    }

    async fn plan_resource_change(&self, request: Request<Change>) -> Answer<Plan> {
        let Change { type_name, before, after, config, private } = request.into_inner();
        let ((resource, fields), before) = (resource(&type_name)?, decode(before)?);
        let mut private = Private::decode(&private);
        let earlier = private.planned.take();
        // So that a write-only value never counts as a change.
        let proposed = schema::complete(&fields, &decode(after)?);
        let is_new = before.is_null() && earlier.is_none();
        let (plan, diagnostics) = if self.session().is_err() && (is_new || proposed == before) {
            let plan = plan::outline(resource, &before, proposed);
            let warning = resource.blind_warning(&plan.after).filter(|_| is_new);
            (Some(plan), warning.map(remark).into_iter().collect())
        } else {
            let proposed = match proposed.is_null() || proposed == before {
                true => proposed,
                false => schema::with_write_only(&fields, proposed, &decode(config)?),
            };
            let context = (limit(&before, "read", QUICK), &private);
            let work = async |call: &Call| {
                let plan = plan::plan(call, resource, (&before, proposed), earlier);
                in_time(call, ("read", Duration::ZERO), plan).await
            };
            self.run(("plan", &type_name), context, work).await
        };
        let Some(plan::Plan { after, replaces, planned }) = plan else {
            return Ok(Response::new(Plan { diagnostics, ..Plan::default() }));
        };
        let path = |name: &str| Path { steps: vec![Step { attribute: name.into() }] };
        Ok(Response::new(Plan {
            value: encode(&fields, &after),
            requires_replace: replaces.into_iter().map(path).collect(),
            private: Private { planned: Some(planned), ..private }.encode(),
            diagnostics,
        }))
    }

    async fn apply_resource_change(&self, request: Request<Change>) -> Answer<Applied> {
        let Change { type_name, before, after, config, private } = request.into_inner();
        let ((resource, fields), before, after) =
            (resource(&type_name)?, decode(before)?, decode(after)?);
        let (config, mut private) = (decode(config)?, Private::decode(&private));
        let planned = private.planned.take();
        let (verb, latest) = match (&before, &after) {
            (_, Value::Null) => ("delete", &before),
            (Value::Null, _) => ("create", &after),
            _ => ("update", &after),
        };
        let time = (verb, resource.slack());
        let change = async |call: &Call| {
            if after.is_null() {
                in_time(call, time, apply::delete(call, resource, &before, planned)).await?;
                return Ok((Value::Null, None));
            }
            let after = schema::with_write_only(&fields, after.clone(), &config);
            let turn = resource.wait_for_turn(call, &before, &after).await?;
            let put = in_time(call, time, apply::put(call, resource, &before, &after)).await?;
            if let Some(turn) = turn {
                turn.finish(call).await;
            }
            Ok(put)
        };
        let context = (limit(latest, verb, resource.patience()), &private);
        let (changed, diagnostics) = self.run((verb, &type_name), context, change).await;
        // A failure leaves the state as it was. A tainted object would be destroyed and made anew.
        let (state, generation) = changed.unwrap_or((before, private.generation));
        let private = Private::of_state(generation).encode();
        Ok(Response::new(Applied { value: encode(&fields, &state), private, diagnostics }))
    }

    async fn import_resource_state(&self, request: Request<Import>) -> Answer<Imported> {
        let Import { type_name, id } = request.into_inner();
        let (resource, fields) = resource(&type_name)?;
        let import = async |call: &Call| {
            let state = value::with(&resource.import(&id)?, json!({"id": id}));
            let state = read(call, resource, &state).await?;
            let state = state.with_context(|| format!("the server has no {id:?}"))?;
            let object = resource.object(call, &state).await?.unwrap_or_default();
            Ok((state, generations::get(call, &object).await?.map_or(0, |it| it.number)))
        };
        let (found, diagnostics) =
            self.run(("import", &type_name), (QUICK, &Private::default()), import).await;
        let object = found.map(|(state, generation)| Object {
            type_name,
            value: encode(&fields, &state),
            private: Private::of_state(Some(generation)).encode(),
        });
        Ok(Response::new(Imported { objects: object.into_iter().collect(), diagnostics }))
    }

    async fn stop_provider(&self, _: Request<Empty>) -> Answer<Empty> {
        self.interrupted.cancel();
        Ok(Response::new(Empty {}))
    }
}
