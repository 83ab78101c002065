//! Leaving quotations out of every reply and error that a role below admin gets.

use bytes::{Buf, BufMut, Bytes, BytesMut};
use http_body_util::BodyExt;
use hyper::{HeaderMap, Response, body::Frame};
use prost::Message;
use prost_reflect::{DynamicMessage, MessageDescriptor, Value};
use tonic::{Status, body::Body};

use crate::{
    model::{
        Role,
        quotations::{may_be_among, withheld},
    },
    proto::TYPES,
};

fn in_value(value: &mut Value, reader: Role) {
    match value {
        Value::String(text) => withheld(text, reader).into_iter().for_each(|it| *text = it),
        Value::List(items) => items.iter_mut().for_each(|item| in_value(item, reader)),
        Value::Message(message) => in_message(message, reader),
        _ => {}
    }
}

fn in_message(message: &mut DynamicMessage, reader: Role) {
    message.fields_mut().for_each(|(_, value)| in_value(value, reader));
}

/// tonic puts whole messages in a frame, each behind a flag and a length.
fn in_data(mut data: Bytes, kind: Option<&MessageDescriptor>, reader: Role) -> Option<Bytes> {
    // Strings stand in the bytes as they are, and most replies quote nothing.
    if !may_be_among(&data, reader) {
        return Some(data);
    }
    let mut rewritten = BytesMut::new();
    while data.has_remaining() {
        let (flag, length) = (data.try_get_u8().ok()?, data.try_get_u32().ok()? as usize);
        let mut message = DynamicMessage::decode(kind?.clone(), data.get(..length)?).ok()?;
        data.advance(length);
        in_message(&mut message, reader);
        rewritten.put_u8(flag);
        rewritten.put_u32(message.encoded_len().try_into().ok()?);
        message.encode(&mut rewritten).ok()?;
    }
    Some(rewritten.freeze())
}

fn in_status(headers: &mut HeaderMap, reader: Role) {
    let Some(status) = Status::from_header_map(headers) else { return };
    if let Some(message) = withheld(status.message(), reader) {
        headers.remove(Status::GRPC_MESSAGE);
        drop(Status::new(status.code(), message).add_header(headers));
    }
}

/// `name` is the call's, as in `rackboot.v1.Catalog/Check`.
pub fn withhold(mut response: Response<Body>, name: &str, reader: Role) -> Response<Body> {
    if reader == Role::Admin {
        return response;
    }
    let (service, method) = name.split_once('/').unwrap_or_default();
    // Health checks and reflection quote nothing, and are not among our types.
    let Some(service) = TYPES.get_service_by_name(service) else {
        return response;
    };
    let kind = service.methods().find(|it| it.name() == method).map(|it| it.output());
    in_status(response.headers_mut(), reader);
    response.map(|body| {
        Body::new(body.map_frame(move |mut frame| {
            frame.trailers_mut().into_iter().for_each(|trailers| in_status(trailers, reader));
            let Some(data) = frame.data_ref() else { return frame };
            in_data(data.clone(), kind.as_ref(), reader).map(Frame::data).unwrap_or_else(|| {
                let mut trailers = HeaderMap::new();
                drop(Status::internal("the reply could not be checked").add_header(&mut trailers));
                Frame::trailers(trailers)
            })
        }))
    })
}
