//! Queues requests under load, because firmware retries dropped packets slowly.

use std::{
    collections::{HashMap, VecDeque},
    hash::Hash,
    time::{Duration, Instant},
};

const LONGEST: usize = 1 << 17;

/// One request for each client, first come first served.
pub struct RequestQueue<Client, Request> {
    /// A client that has not asked again within this time is taken to have gone.
    patience: Duration,
    order: VecDeque<Client>,
    requests: HashMap<Client, (Request, Instant)>,
}

impl<Client: Copy + Eq + Hash, Request> RequestQueue<Client, Request> {
    pub fn new(patience: Duration) -> Self {
        Self { patience, order: VecDeque::new(), requests: HashMap::new() }
    }

    pub fn waiting(&self) -> usize {
        self.requests.len()
    }

    pub fn leave(&mut self, client: Client) {
        self.requests.remove(&client);
    }

    /// A client that asks again keeps its place. Returns `false` if there is no room.
    pub fn join(&mut self, client: Client, request: Request, now: Instant) -> bool {
        let has_room = self.order.len() < LONGEST || self.requests.contains_key(&client);
        if has_room && self.requests.insert(client, (request, now)).is_none() {
            self.order.push_back(client);
        }
        has_room
    }

    pub fn next(&mut self, now: Instant) -> Option<(Client, Request)> {
        while let Some(client) = self.order.pop_front() {
            match self.requests.remove(&client) {
                Some((request, asked)) if now < asked + self.patience => {
                    return Some((client, request));
                }
                _ => {}
            }
        }
        // Gives a storm's memory back.
        *self = Self::new(self.patience);
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PATIENCE: Duration = Duration::from_secs(5);

    #[test]
    fn a_client_keeps_its_place_for_as_long_as_it_keeps_asking() {
        let (mut queue, start) = (RequestQueue::new(PATIENCE), Instant::now());
        let later = start + PATIENCE;
        for (client, name, at) in
            [(1, "a", start), (2, "b", start), (3, "c", later), (1, "d", later)]
        {
            assert!(queue.join(client, name, at));
        }
        assert_eq!(Vec::from_iter(std::iter::from_fn(|| queue.next(later))), [(1, "d"), (3, "c")]);
    }

    #[test]
    fn a_full_queue_takes_only_those_who_are_in_it() {
        let (mut queue, now) = (RequestQueue::new(PATIENCE), Instant::now());
        assert!((0..LONGEST).all(|client| queue.join(client, (), now)));
        assert!(!queue.join(LONGEST, (), now) && queue.join(0, (), now));
        assert_eq!(queue.waiting(), LONGEST);
    }
}
