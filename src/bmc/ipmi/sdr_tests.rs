//! Remembered sensor records against a BMC whose records change.

use std::sync::Arc;

use parking_lot::Mutex;
use proptest::prelude::*;

use super::{
    Ipmi,
    sdr::{FRU_LOCATOR, FULL, Record},
};
use crate::bmc::{
    SdrCache,
    rmcp::{Reply, Request},
};

#[derive(Default)]
struct Board {
    records: Vec<Vec<u8>>,
    /// 0 is none.
    date: u32,
    firmware: u8,
    /// The most bytes that it returns at once.
    most: usize,
    requests: usize,
}

/// A sensor's name has its number, and its factor is what a stale record would get wrong.
fn record(place: usize, (number, factor, is_sensor): (u8, u8, bool)) -> Vec<u8> {
    let name = format!("T{number}");
    let mut bytes = vec![0; if is_sensor { 48 } else { 16 }];
    *bytes.last_mut().unwrap() = 0xc0 | name.len() as u8;
    bytes.extend(name.bytes());
    let kind = if is_sensor { FULL } else { FRU_LOCATOR };
    let head = [place as u8 + 1, 0, 0x51, kind, bytes.len() as u8 - 5, 0x20, factor];
    bytes[..7].copy_from_slice(&head);
    bytes
}

impl Board {
    fn answer(&mut self, Request { netfn, command, data, .. }: Request) -> Result<Vec<u8>, u8> {
        self.requests += 1;
        match (netfn, command, &data[..]) {
            (6, 1, _) => Ok(vec![self.firmware; 11]),
            (0x0a, 0x20, _) => Ok([&[0; 5][..], &self.date.to_le_bytes(), &[0; 5]].concat()),
            (0x0a, 0x22, _) => Ok(vec![7, 7]),
            (0x0a, 0x23, &[0, 0, _, _, 1..=255, _]) => Err(0xc5),
            (0x0a, 0x23, &[_, _, id, 0, offset, count]) => {
                let place = usize::from(id.max(1)) - 1;
                let rest = &self.records.get(place).ok_or(0xcb)?[offset.into()..];
                let part =
                    rest.get(..count.into()).filter(|it| it.len() <= self.most).ok_or(0xca)?;
                let next = if place + 1 == self.records.len() { 0xffff } else { place as u16 + 2 };
                Ok([&next.to_le_bytes(), part].concat())
            }
            _ => Err(0xc1),
        }
    }
}

fn log_in(board: &Arc<Mutex<Board>>, cache: SdrCache) -> Ipmi {
    let board = board.clone();
    let ipmi = Ipmi::answered_by(move |request| {
        let answer = board.lock().answer(request);
        Ok(Reply { code: answer.clone().err().unwrap_or(0), data: answer.unwrap_or_default() })
    });
    ipmi.set_sdr_cache(cache);
    ipmi
}

fn bytes(records: impl IntoIterator<Item = Record>) -> Vec<Vec<u8>> {
    records.into_iter().map(|record| record.0).collect()
}

#[derive(Clone, Debug)]
enum Step {
    List,
    Locators,
    Named(u8),
    /// With whether its firmware changes, and not its date.
    Change(Vec<(u8, u8, bool)>, bool),
}

fn step() -> impl Strategy<Value = Step> {
    let records = prop::collection::btree_map(0..12u8, (0..3u8, prop::bool::weighted(0.8)), 0..8);
    let records =
        records.prop_map(|all| Vec::from_iter(all.into_iter().map(|(a, (b, c))| (a, b, c))));
    prop_oneof![
        Just(Step::List),
        Just(Step::Locators),
        (0..12u8).prop_map(Step::Named),
        (records.prop_shuffle(), any::<bool>()).prop_map(|(all, by)| Step::Change(all, by)),
    ]
}

async fn take(board: &Arc<Mutex<Board>>, ipmi: &mut Ipmi, step: Step) {
    let now = Vec::from_iter(board.lock().records.iter().cloned().map(Record));
    let (read, expected) = match step {
        Step::List => (ipmi.sensor_records().await.unwrap(), now),
        Step::Locators => (
            ipmi.records_until(|kind| kind == FRU_LOCATOR, |_| false).await.unwrap(),
            now.into_iter().filter(|it| it.kind() == FRU_LOCATOR).collect(),
        ),
        Step::Named(number) => {
            let name = format!("T{number}");
            let found = ipmi.sensors_named(&[&name]).await.unwrap().into_iter().flatten();
            let is_it = |it: &Record| it.kind() == FULL && it.name() == name;
            (found.collect(), now.into_iter().filter(is_it).collect())
        }
        Step::Change(records, by_firmware) => {
            let board = &mut *board.lock();
            board.records =
                records.into_iter().enumerate().map(|(at, it)| record(at, it)).collect();
            board.firmware += u8::from(by_firmware);
            board.date += u32::from(!by_firmware && board.date != 0);
            return;
        }
    };
    assert_eq!(bytes(read), bytes(expected));
}

proptest! {
    #[test]
    fn what_is_remembered_never_stands_for_a_record_that_has_changed(
        steps in prop::collection::vec(step(), 1..30),
        date in 0..2u32,
        most in prop::sample::select(vec![16usize, 32, 255]),
    ) {
        let board = Arc::new(Mutex::new(Board { date, most, ..Board::default() }));
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
        runtime.block_on(async {
            let mut cache = SdrCache::default();
            for step in steps {
                let mut ipmi = log_in(&board, cache);
                take(&board, &mut ipmi, step).await;
                cache = ipmi.sdr_cache();
            }
        });
    }
}

#[tokio::test]
async fn asking_again_takes_few_requests() {
    for (date, most, step, expected) in [
        (1, 32, Step::List, [304, 2]),
        (0, 255, Step::List, [202, 101]),
        (1, 32, Step::Locators, [102, 2]),
        (1, 32, Step::Named(2), [11, 3]),
        (0, 255, Step::Named(2), [7, 1]),
    ] {
        let records = (0..100).map(|number| record(number.into(), (number, 1, true))).collect();
        let board = Arc::new(Mutex::new(Board { records, date, most, ..Board::default() }));
        let mut ipmi = log_in(&board, SdrCache::default());
        for requests in expected {
            take(&board, &mut ipmi, step.clone()).await;
            assert_eq!(std::mem::take(&mut board.lock().requests), requests, "{step:?}, {date}");
        }
    }
}
