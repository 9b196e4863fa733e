//! Finds a system's log of hardware events among its own and its managers', and reads the end.

use std::time::Duration;

use tokio::time::sleep;
use url::Url;

use super::address::path;
use super::client::Client;
use super::log_page::{Member, Page, entry};
use super::reply::{Reply, bad_reply};
use super::system::{System, links};
use crate::json::items;
use crate::{Call, Error, ErrorKind, Identity, LogEntry};

/// The vendors' names for it, the most telling first.
const HARDWARE_LOGS: [&str; 5] = ["iml", "platformlog", "sel", "log1", "eventlog"];
/// Parts of the names of logs that hold logins, dumps or console output.
const OTHER_LOGS: [&str; 6] = ["audit", "dump", "hostlogger", "journal", "postcode", "security"];
const MAX_MANAGERS: usize = 2;
/// How many logs are tried, while they are empty or unreadable.
const MAX_LOGS: usize = 3;
const MAX_PAGES: usize = 10;
const FENCE_PAUSE: Duration = Duration::from_millis(500);
/// Nobody waits for a log, so its requests need not reach the BMC in a burst.
const REQUEST_PAUSE: Duration = Duration::from_millis(100);

pub(super) async fn last_entries(
    client: &Client,
    system: &Url,
    expected: &Identity,
    call: &Call,
) -> Result<Vec<LogEntry>, Error> {
    let reader = Reader { client, call };
    reader.let_fences_pass().await;
    let system = client.get(system, call).await?;
    let identity = System::of(&system, client.secrets())?.identity;
    if expected.contradicts(&identity) {
        let message = format!("the BMC now reports {identity} instead of {expected}");
        return Err(Error::new(ErrorKind::WrongMachine, client.secrets().quote(&message))
            .with_remedy("check which BMC has this address"));
    }
    let (logs, mut failure) = reader.find_logs(system).await;
    let mut has_empty_log = false;
    for log in logs.iter().take(MAX_LOGS) {
        match reader.read_log(log).await {
            Ok(entries) if entries.is_empty() => has_empty_log = true,
            Ok(entries) => return Ok(entries),
            Err(error) => failure = failure.or(Some(error)),
        }
    }
    match failure {
        // An empty log must not pass for "nothing happened" while another is unread.
        Some(error) if !has_empty_log || error.kind() != ErrorKind::NotFound => Err(error),
        _ if has_empty_log => Ok(Vec::new()),
        _ => Err(no_log()),
    }
}

fn no_log() -> Error {
    Error::new(ErrorKind::NotFound, "the BMC shows no event log")
        .with_remedy("let the account read the BMC's logs, or use IPMI")
}

fn name(log: &Url) -> &str {
    path(log).rsplit('/').next().unwrap_or_default()
}

struct Reader<'a> {
    client: &'a Client,
    call: &'a Call,
}

impl Reader<'_> {
    /// A slow BMC may serve one request at a time.
    async fn let_fences_pass(&self) {
        while self.client.http.would_delay_fencing() && self.call.remaining() > 2 * FENCE_PAUSE {
            sleep(FENCE_PAUSE).await;
        }
    }

    /// A BMC that denies its logs must not make the password look wrong, so this only peeks.
    async fn get(&self, url: &Url) -> Result<Reply, Error> {
        self.call.off_the_clock(sleep(REQUEST_PAUSE)).await;
        self.let_fences_pass().await;
        let reply = self.client.in_spare_time(self.call, self.client.peek(url, self.call)).await;
        let reply = reply.map_err(|error| match error.kind() {
            ErrorKind::Busy => Error::new(ErrorKind::Busy, "the BMC has no time for its log")
                .with_remedy("read the log in the BMC's own interface"),
            _ => error,
        })?;
        if matches!(reply.status(), 401 | 403) {
            return Err(Error::new(ErrorKind::Refused, "the BMC denies its log to this account")
                .with_remedy("give the account a role that may read logs"));
        }
        reply.into_resource(self.client.secrets())
    }

    /// The logs in the order in which to try them, and why there may be more.
    async fn find_logs(&self, system: Reply) -> (Vec<Url>, Option<Error>) {
        let managers = [links(&system, "ManagedBy"), links(&system, "Managers")].concat();
        let mut found = vec![self.logs_of(system).await];
        for manager in managers.iter().take(MAX_MANAGERS) {
            found.push(async { self.logs_of(self.get(manager).await?).await }.await);
        }
        let failure = found.iter().find_map(|logs| logs.as_ref().err().cloned());
        let mut logs = Vec::from_iter(found.into_iter().flatten().flatten());
        let lowercase = |log: &Url| name(log).to_ascii_lowercase();
        logs.retain(|log| !OTHER_LOGS.iter().any(|part| lowercase(log).contains(part)));
        let rank = |log: &Url| HARDWARE_LOGS.iter().position(|known| lowercase(log) == *known);
        if logs.iter().any(|log| rank(log).is_some()) {
            logs.retain(|log| rank(log).is_some());
        }
        logs.sort_by_cached_key(rank);
        (logs, failure)
    }

    async fn logs_of(&self, owner: Reply) -> Result<Vec<Url>, Error> {
        let Some(url) = owner.link(&owner.json["LogServices"]) else { return Ok(Vec::new()) };
        let list = self.get(&url).await?;
        Ok(items(&list.json["Members"]).iter().take(100).filter_map(|it| list.link(it)).collect())
    }

    async fn read_log(&self, log: &Url) -> Result<Vec<LogEntry>, Error> {
        let service = self.get(log).await?;
        let url = service.link(&service.json["Entries"]).ok_or_else(no_log)?;
        let members = self.last_members(&url, name(log)).await?;
        let mut entries = Vec::new();
        // From the newest, which matter most if the time runs out.
        for member in members.into_iter().rev().take(LogEntry::MAX) {
            match member {
                Member::Entry(entry) => entries.push(entry),
                Member::Link(url) => match self.get(&url).await {
                    Ok(one) => entries.extend(entry(&one.json, name(log), self.client.secrets())),
                    Err(error) if entries.is_empty() => return Err(error),
                    Err(_) => break,
                },
            }
        }
        entries.reverse();
        Ok(entries)
    }

    /// A BMC may honour `$top` and `$skip`, ignore them or refuse them.
    async fn last_members(&self, url: &Url, log: &str) -> Result<Vec<Member>, Error> {
        let page = async |url: &Url, query: Option<String>| {
            let mut url = url.clone();
            if query.is_some() {
                url.set_query(query.as_deref());
            }
            Ok::<_, Error>(Page::of(&self.get(&url).await?, log, self.client.secrets()))
        };
        let most = LogEntry::MAX;
        let mut last = match page(url, Some(format!("$top={most}"))).await {
            // Otherwise it may have counted only what it gave.
            Ok(top) if top.is_newest_first || top.length != most || top.total > most => top,
            Err(error) if matches!(error.kind(), ErrorKind::Unreachable | ErrorKind::Busy) => {
                return Err(error);
            }
            _ => page(url, None).await?,
        };
        if last.is_newest_first {
            return Ok(last.newest);
        }
        let (total, mut passed) = (last.total, last.length);
        if total > passed.max(most)
            && let Ok(end) = page(url, Some(format!("$skip={}", total - most))).await
            && ((1..=most).contains(&end.length) || end.length >= total)
            && end.newest != last.newest
        {
            (passed, last) = ((total - most).saturating_add(end.length), end);
        }
        let mut members = last.newest;
        for _ in 0..MAX_PAGES {
            let Some(next) = last.next.take() else { break };
            let more = page(&next, None).await?;
            members.extend(more.newest);
            (passed, last.next) = (passed.saturating_add(more.length), more.next);
        }
        // Its oldest entries must not pass for the latest.
        if last.next.is_some() || (passed < total && passed >= most) {
            return Err(bad_reply(format!(
                "the end of the log cannot be reached, of {total} entries"
            ))
            .with_remedy("read the log in the BMC's own interface, and clear it there"));
        }
        Ok(members)
    }
}
