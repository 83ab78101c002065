//! Schemas and values, as the plugin protocol carries them.

use serde_json::Value;
use tonic::Status;

use super::wire::{Attribute, Block, Encoded, NestedBlock, Schema, StoredState};
use crate::{
    schema::{self, Field, Kind, Role},
    value,
};

pub const SCHEMA_VERSION: i64 = 0;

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
                write_only: field.write_only,
            }),
        }
    }
    all
}

pub fn schema_of(fields: &[Field]) -> Schema {
    Schema { version: SCHEMA_VERSION, block: Some(block(fields)) }
}

pub fn decode(encoded: Option<Encoded>) -> Result<Value, Status> {
    let decoded = match encoded.unwrap_or_default() {
        Encoded { msgpack, .. } if !msgpack.is_empty() => value::decode(&msgpack),
        Encoded { json, .. } if !json.is_empty() => {
            serde_json::from_slice(&json).map_err(Into::into)
        }
        _ => Ok(Value::Null),
    };
    decoded.map_err(|error| Status::invalid_argument(format!("cannot read a value: {error}")))
}

pub fn encode(fields: &[Field], object: &Value) -> Option<Encoded> {
    Some(Encoded { msgpack: value::encode(&schema::complete(fields, object)), json: Vec::new() })
}

pub fn decode_stored(state: Option<StoredState>) -> Result<Value, Status> {
    decode(Some(Encoded { json: state.unwrap_or_default().json, msgpack: Vec::new() }))
}
