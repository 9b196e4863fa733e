//! Finds the system that an address without a path means.
//!
//! A survey reads every system of an endpoint, and nothing is concluded before
//! it is complete. It outlives the calls that work on it, so that a slow BMC is
//! discovered over several, and the devices of one endpoint share it. It only
//! picks the path: power and identity always come from a read that the same call has made.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;
use url::Url;

use super::address::path;
use super::client::Client;
use super::reply::{Reply, bad_reply};
use super::system::System;
use super::unread::Unread;
use crate::{Call, Error, ErrorKind, Identity, Urgency};

const MAX_SYSTEMS: usize = 10_000;
const MAX_PAGES: usize = 1_000;
/// How long a finished survey serves further devices: one round of probes.
const SURVEY_LIFE: Duration = Duration::from_secs(60);
const LISTED_CANDIDATES: usize = 8;
const NAME_THE_SYSTEM: &str = "add the system's path to the address";

#[derive(Default)]
pub(super) struct Discovery(Mutex<Option<Arc<Mutex<Survey>>>>);

#[derive(Default)]
struct Survey {
    has_asked_root: bool,
    pages_read: usize,
    next_page: Option<Url>,
    /// By path. The identity is that of a system that was read and can be reset. Boxed, since
    /// most have one member, for which a map makes room for eleven.
    members: BTreeMap<String, Box<(Url, Option<Identity>)>>,
    unread: Unread,
}

/// The system that was picked.
#[derive(Clone)]
pub(super) struct Choice {
    pub(super) url: Url,
    /// Whether there were others, so that only its identity speaks for it.
    pub(super) by_identity: bool,
    /// When its survey was finished; `None` for the path in an address.
    pub(super) surveyed: Option<Instant>,
}

impl Discovery {
    /// Drops what is known, because the device has shown it to be out of date.
    pub(super) fn forget(&self) {
        *self.0.lock() = None;
    }

    /// Also gives the chosen system, if that is the last one that this call has read.
    pub(super) async fn find(
        &self,
        client: &Client,
        expected: &Identity,
        call: &Call,
    ) -> Result<(Choice, Option<System>), Error> {
        let survey = {
            let mut current = self.0.lock();
            let current = current.get_or_insert_default();
            let finished = current.lock().unread.finished;
            if let Some(finished) = finished {
                // An old survey may give a choice, but an error is reported only after a new one.
                match current.lock().choose(client, expected) {
                    Ok(choice) if finished.elapsed() < SURVEY_LIFE => return Ok((choice, None)),
                    _ => {}
                }
                *current = Arc::default();
            }
            current.clone()
        };
        let result = complete(&survey, client, call).await;
        if let Err(error) = &result
            && matches!(error.kind(), ErrorKind::NotFound | ErrorKind::Device)
        {
            client.forget_root();
            self.forget();
        }
        let last_read = result?;
        let choice = survey.lock().choose(client, expected)?;
        let system = last_read.filter(|(url, _)| *url == choice.url).map(|(_, system)| system);
        Ok((choice, system))
    }
}

/// Reads what the survey still lacks, and gives the last system that it read.
async fn complete(
    survey: &Mutex<Survey>,
    client: &Client,
    call: &Call,
) -> Result<Option<(Url, System)>, Error> {
    loop {
        let (pages_read, next_page) = {
            let survey = survey.lock();
            (survey.pages_read, survey.next_page.clone())
        };
        let url = match next_page {
            Some(url) => url,
            None if pages_read > 0 => break,
            None => first_page(survey, client, call).await?,
        };
        let page = client.get(&url, call).await?;
        let mut survey = survey.lock();
        if survey.pages_read == pages_read {
            survey.add_page(&page)?;
        }
    }
    let mut last_read = None;
    loop {
        let Some(url) = survey.lock().unread.take_turn() else { return Ok(last_read) };
        let system = System::fetch(client, &url, call).await.map_err(|error| {
            if error.kind() == ErrorKind::Auth || survey.lock().members.len() == 1 {
                return error;
            }
            let message =
                format!("cannot tell which system is meant, as one is unreadable: {error}");
            Error::new(error.kind(), message).with_remedy(NAME_THE_SYSTEM)
        })?;
        let mut survey = survey.lock();
        survey.unread.mark_read(&url);
        let identity = system.reset.is_some().then(|| system.identity.clone());
        survey.members.insert(path(&url).into(), (url.clone(), identity).into());
        last_read = Some((url, system));
    }
}

async fn first_page(survey: &Mutex<Survey>, client: &Client, call: &Call) -> Result<Url, Error> {
    let is_repeat = std::mem::replace(&mut survey.lock().has_asked_root, true);
    let is_unanswered = is_repeat && client.service.root.lock().is_none();
    let url = match call.urgency() {
        // A slow BMC may still be at work on that request, so a fence takes the standard path.
        Urgency::Fencing if is_unanswered => client.service.root_url.join("Systems").ok(),
        _ => client.url(client.root(call).await?.systems.as_ref()),
    };
    url.ok_or_else(|| bad_reply("the service root has no link to Systems on this host"))
}

impl Survey {
    fn add_page(&mut self, page: &Reply) -> Result<(), Error> {
        let partial = |cause: &str| {
            Error::new(ErrorKind::Device, format!("the list of systems {cause}"))
                .with_remedy(NAME_THE_SYSTEM)
        };
        let members = page.json["Members"].as_array().ok_or_else(|| partial("has no Members"))?;
        if self.members.len() + members.len() > MAX_SYSTEMS || self.pages_read >= MAX_PAGES {
            return Err(partial(&format!("exceeds {MAX_SYSTEMS} entries or {MAX_PAGES} pages")));
        }
        for member in members {
            let url = page.link(member).ok_or_else(|| partial("has an entry not on this host"))?;
            if !self.members.contains_key(path(&url)) {
                self.members.insert(path(&url).into(), (url.clone(), None).into());
                self.unread.add(url);
            }
        }
        let next = page.next_page().map(|link| {
            let url = page.http.resolve(link).filter(|url| *url != page.http.url);
            url.ok_or_else(|| partial("goes on at a page that cannot be followed"))
        });
        let count = page.json["Members@odata.count"].as_u64().unwrap_or_default();
        if next.is_none() && count > self.members.len() as u64 {
            return Err(partial(&format!("shows only {} of {count}", self.members.len())));
        }
        self.next_page = next.transpose()?;
        self.pages_read += 1;
        Ok(())
    }

    fn choose(&self, client: &Client, expected: &Identity) -> Result<Choice, Error> {
        let candidates: Vec<(&Url, &Identity)> = self
            .members
            .values()
            .filter_map(|member| Some((&member.0, member.1.as_ref()?)))
            .collect();
        let proven = |(_, identity): &&(_, &Identity)| expected.unproven_by(identity).is_empty();
        let matching: Vec<_> = candidates.iter().filter(proven).copied().collect();
        let (kind, cause) = match (&candidates[..], &matching[..]) {
            ([(url, _)], _) | (_, [(url, _)]) => {
                let by_identity = candidates.len() > 1;
                return Ok(Choice {
                    url: (*url).clone(),
                    by_identity,
                    surveyed: self.unread.finished,
                });
            }
            ([], _) => {
                let message = "the device lists no system that can be reset";
                return Err(Error::new(ErrorKind::NotFound, message).with_remedy(
                    "check that this is the machine's own BMC, and the account's role",
                ));
            }
            _ if expected.is_empty() => (ErrorKind::Ambiguous, "several can be reset".into()),
            _ if candidates.iter().all(|(_, identity)| expected.contradicts(identity)) => {
                (ErrorKind::WrongMachine, format!("none has {expected}"))
            }
            _ => (ErrorKind::Ambiguous, format!("{expected} does not single one out")),
        };
        let shown = if matching.is_empty() { &candidates } else { &matching };
        let describe = |(url, identity): &(&Url, &Identity)| {
            client.secrets().quote(&format!("{} ({identity})", path(url)))
        };
        let mut list: Vec<String> = shown.iter().take(LISTED_CANDIDATES).map(describe).collect();
        if shown.len() > list.len() {
            list.push(format!("and {} more", shown.len() - list.len()));
        }
        Err(Error::new(kind, format!("of the device's systems, {cause}: {}", list.join(", ")))
            .with_remedy(format!("{NAME_THE_SYSTEM}, or set an `identity` that only it has")))
    }
}
