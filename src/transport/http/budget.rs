//! One budget for the bodies that are held in memory, on every HTTP listener.

use std::{
    collections::VecDeque,
    sync::{Arc, LazyLock, Weak},
    time::Duration,
};

use bytes::Bytes;
use futures_util::StreamExt;
use http_body_util::{BodyExt, Either, StreamBody};
use parking_lot::Mutex;

use super::reply::{Reply, whole};
use crate::transport::{
    connection::DESCRIPTORS,
    fair_share::{FairShare, Holder, Place, ShareLimits},
};

const BUDGET: usize = 256 << 20;
/// The limits on connections bound these well enough.
const UNCOUNTED: usize = 1024;
const WORTH_SHARING: usize = 64 << 10;
const REMEMBERED: usize = 8;

pub static BODIES: LazyLock<FairShare> = LazyLock::new(|| {
    let patience = Duration::from_secs(5);
    FairShare::new(ShareLimits { total: BUDGET, per_address: usize::MAX, kept: 1, patience })
});
/// The latest large bodies, for as long as someone reads them.
static LATEST: Mutex<VecDeque<Weak<Bytes>>> = Mutex::new(VecDeque::new());

struct Held {
    _place: Place,
    bytes: Arc<Bytes>,
}

impl AsRef<[u8]> for Held {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

/// A body of the same contents that is on its way to another reader, or else this one.
fn shared(bytes: Bytes) -> Arc<Bytes> {
    if bytes.len() < WORTH_SHARING {
        return bytes.into();
    }
    let live: Vec<_> = LATEST.lock().iter().filter_map(Weak::upgrade).collect();
    live.into_iter().find(|other| **other == bytes).unwrap_or_else(|| {
        let (bytes, mut latest) = (Arc::new(bytes), LATEST.lock());
        latest.retain(|body| body.strong_count() > 0);
        latest.truncate(REMEMBERED - 1);
        latest.push_front(Arc::downgrade(&bytes));
        bytes
    })
}

/// The reply, counted until its last byte has gone. `None` if there is no room for it.
pub async fn charge(reply: Reply, holder: &Arc<Holder>) -> Option<Reply> {
    let (head, body) = reply.into_parts();
    let body = match body {
        Either::Left(full) => match full.collect().await.ok()?.to_bytes() {
            small if small.len() <= UNCOUNTED => whole(small),
            bytes => {
                let bytes = shared(bytes);
                let place = BODIES.admit_bytes(holder, &bytes).ok()?;
                whole(Bytes::from_owner(Held { _place: place, bytes }))
            }
        },
        // It is read from a file, or made, as the peer takes it.
        Either::Right(frames) => {
            let descriptor = DESCRIPTORS.admit(holder, 1).ok()?;
            let frames = StreamExt::inspect(frames, move |_| {
                let _held = &descriptor;
            });
            Either::Right(StreamBody::new(StreamExt::boxed(frames)))
        }
    };
    Some(Reply::from_parts(head, body))
}
