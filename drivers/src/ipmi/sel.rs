//! Reads the end of the System Event Log.
//!
//! Records link only forward, and a log can hold thousands. So this goes back from the last by
//! guessing ids, and keeps a record only if it links to the one that was kept before.

use super::link::{Failure, Lease};
use super::sel_record::{GetSelEntry, Record};
use crate::{Call, LogEntry};

/// Leaves room for some wrong guesses.
const MAX_GUESSES: usize = LogEntry::MAX + 8;

pub(super) async fn last_entries(lease: &Lease, call: &Call) -> Result<Vec<LogEntry>, Failure> {
    let Some(last) = get(lease, GetSelEntry::LAST, call).await? else { return Ok(Vec::new()) };
    let mut records = vec![last];
    // Anything else leaves the newest records, which matter most.
    if let Err(Failure::Lapsed) = add_earlier(&mut records, last.id(), lease, call).await {
        return Err(Failure::Lapsed);
    }
    Ok(records.iter().rev().map(Record::entry).collect())
}

async fn add_earlier(
    records: &mut Vec<Record>,
    mut oldest: u16,
    lease: &Lease,
    call: &Call,
) -> Result<(), Failure> {
    let Some(first) = get(lease, GetSelEntry::FIRST, call).await? else { return Ok(()) };
    // Most BMCs count in ones, and some in bytes of their storage.
    let (mut step, mut guess) = (first.next.wrapping_sub(first.id()).max(1), oldest);
    for _ in 0..MAX_GUESSES {
        if records.len() == LogEntry::MAX || oldest == first.id() {
            break;
        }
        guess = guess.wrapping_sub(step);
        let found = match first.next == oldest {
            true => Some(first),
            false => get(lease, GetSelEntry(guess), call).await?,
        };
        match found.filter(|record| record.next == oldest && record.id() != oldest) {
            Some(record) => {
                (oldest, guess) = (record.id(), record.id());
                records.push(record);
            }
            // The first two records had a gap between them.
            None if step > 1 && records.len() == 1 => (step, guess) = (1, oldest),
            None => {}
        }
    }
    Ok(())
}

/// A BMC that ignores the question keeps its session, which readings share.
async fn get(lease: &Lease, which: GetSelEntry, call: &Call) -> Result<Option<Record>, Failure> {
    Ok(lease.try_ask(which, Some(call.remaining().mul_f32(0.8)), call).await??)
}
