//! Replies that were sent lately. A resolver asks in the same bytes each time, but for its id.

use std::{collections::HashMap, sync::Arc};

use super::{
    answer::{Client, Outcome, answer},
    zone::Zone,
};

const MOST: usize = 32_768;
const LONGEST: usize = 256;
const ID: usize = 2;

/// By a query's bytes after its id: the counter and the reply.
type Replies = HashMap<Box<[u8]>, (&'static str, Box<[u8]>)>;

pub struct RecentReplies {
    zone: Arc<Zone>,
    /// A reply says whether its client may have queries forwarded, so each kind has its own.
    replies: [Replies; 2],
}

impl RecentReplies {
    pub fn new(zone: Arc<Zone>) -> Self {
        Self { zone, replies: Default::default() }
    }

    /// What [`answer`] gives a client over UDP.
    pub fn answer(
        &mut self,
        zone: &Arc<Zone>,
        query: &[u8],
        client: Client,
        forwards: bool,
    ) -> Outcome {
        if !Arc::ptr_eq(zone, &self.zone) {
            *self = Self::new(zone.clone());
        }
        let replies =
            &mut self.replies[usize::from(forwards && zone.is_own_client(client.address))];
        let (id, rest) = query.split_at(ID.min(query.len()));
        if let Some((counter, reply)) = replies.get(rest) {
            return Outcome::Reply(counter, [id, reply].concat());
        }
        let outcome = answer(zone, query, client, forwards);
        // Several addresses take turns, and made-up names would only fill it.
        if let Outcome::Reply(counter @ ("answered" | "no_data"), reply) = &outcome
            && matches!(reply[..], [_, _, _, _, _, _, 0, 0 | 1, ..])
            && query.len().max(reply.len()) <= LONGEST
        {
            if replies.len() >= MOST {
                replies.clear();
            }
            replies.insert(rest.into(), (counter, reply[ID..].into()));
        }
        outcome
    }
}

#[cfg(test)]
mod tests {
    use hickory_proto::rr::RecordType::{A, AAAA};

    use super::*;
    use crate::dns::testing::{query, zone};

    #[test]
    fn it_gives_what_a_fresh_answer_would_for_any_id_client_and_zone() {
        let zones = [zone(&[]), zone(&["node1"]), zone(&["Node2"])].map(Arc::new);
        let mut recent = RecentReplies::new(zones[0].clone());
        let bytes = |outcome| match outcome {
            Outcome::Reply(counter, bytes) => (counter, bytes),
            _ => panic!("no reply"),
        };
        let questions = [("node1", A), ("NODE1", A), ("node2", AAAA), ("api", A), ("none", A)];
        for (zone, (name, kind)) in zones.iter().flat_map(|zone| questions.map(|it| (zone, it))) {
            for (id, from) in (0..).zip(["10.77.0.9", "10.77.0.9", "192.0.2.9", "192.0.2.9"]) {
                let mut asked = query(&format!("{name}.lab.example"), kind, None);
                asked.metadata.id = id;
                let client = Client { address: from.parse().unwrap(), over_tcp: false };
                let asked = asked.to_vec().unwrap();
                let fresh = bytes(answer(zone, &asked, client, true));
                assert_eq!(bytes(recent.answer(zone, &asked, client, true)), fresh, "{name} {id}");
            }
        }
        assert_eq!(recent.replies.map(|replies| replies.len()), [4, 4]);
    }
}
