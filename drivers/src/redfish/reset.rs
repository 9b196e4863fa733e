//! The `ComputerSystem.Reset` action.

use std::time::Duration;

use http::Method;
use serde_json::json;
use tokio::time::{sleep, timeout};
use url::Url;

use super::Redfish;
use super::client::{OFF_RETRIES, is_lost_off, request};
use super::reply::{Reply, bad_reply};
use super::system::{System, strings};
use crate::http::Request;
use crate::json::items;
use crate::{Call, Command, Error, ErrorKind, Power, Switch};

/// iLO turns a command away for a moment after any power change.
const WRONG_STATE_PAUSE: Duration = Duration::from_millis(400);
pub(super) const WRONG_STATE: [&str; 2] =
    ["ActionParameterValueConflict", "InvalidOperationForSystemState"];
const TASK_POLL: Duration = Duration::from_millis(200);
/// No reading is taken while a task is followed, and only the readings prove anything.
const MAX_TASK_TIME: Duration = Duration::from_secs(2);
/// How long an off waits for the list of reset types, which it can do without.
pub(super) const MAX_LIST_TIME: Duration = Duration::from_secs(2);

/// What a system's list of reset types says about a command.
pub(super) enum Offer {
    Listed(&'static str),
    /// There is no list, or none that can be read.
    Unlisted,
    Missing(Error),
}

/// A soft off or a button press never stands in for these.
fn reset_types(to: Switch) -> &'static [&'static str] {
    match to {
        Switch::Off => &["ForceOff"],
        Switch::On => &["On", "ForceOn"],
    }
}

pub(super) fn target(system: &System) -> Result<&Url, Error> {
    let action = system.reset.as_ref().ok_or_else(|| {
        Error::new(ErrorKind::Refused, "the system has no reset action")
            .with_remedy("check that the path names the host itself, and the account's role")
    })?;
    let missing =
        || bad_reply("the reset action's target is missing, or is another host or system");
    action.target.as_ref().ok_or_else(missing)
}

pub(super) fn reset_request<'a>(system: &System, reset_type: &str) -> Result<Request<'a>, Error> {
    Ok(request(Method::POST, target(system)?, Some(json!({"ResetType": reset_type}))))
}

fn is_in(system: &System, state: Switch) -> bool {
    matches!((system.power, state), (Power::Off, Switch::Off) | (Power::On, Switch::On))
}

impl Redfish {
    pub(super) async fn reset(&self, command: Command<'_>, call: &Call) -> Result<(), Error> {
        let mut system = self.system_at(command.place, call).await?;
        let list_time = match command.to {
            Switch::Off if self.client.http.is_slow() => Duration::ZERO,
            Switch::Off => MAX_LIST_TIME,
            Switch::On => Duration::MAX,
        };
        let mut offer = self.offer(&system, command.to, list_time, call).await;
        if matches!(offer, Offer::Missing(_)) {
            // The list may have changed with the power state.
            system = self.fetch_again(&system, call).await?;
            offer = self.offer(&system, command.to, list_time, call).await;
        }
        let reset_type = match offer {
            Offer::Listed(reset_type) => reset_type,
            Offer::Unlisted => reset_types(command.to)[0],
            Offer::Missing(error) => return Err(error),
        };
        let mut retries = 0;
        loop {
            let request = reset_request(&system, reset_type)?.carrying(command);
            // An off is followed by a run of readings, and a power-on need not be.
            let request = if command.to == Switch::Off { request.leaving_open() } else { request };
            let reply = match self.post(request, &system, call).await {
                Err(error) if is_lost_off(command.to, &error) && retries < OFF_RETRIES => {
                    let was_off = is_in(&system, Switch::Off);
                    system = self.fetch_again(&system, call).await?;
                    if is_in(&system, Switch::Off) && !was_off {
                        return Ok(());
                    }
                    retries += 1;
                    continue;
                }
                reply => reply?,
            };
            match reply.status() {
                202 => return self.follow_task(&reply, command.to, call).await,
                _ if reply.is_success() => return Ok(()),
                409 => {}
                400 if reply.has_message(&WRONG_STATE) => {}
                _ => {
                    if reply.is_not_offered() {
                        command.gate.declined();
                    }
                    // The action may have moved, so the next command looks again.
                    self.known.lock().system = None;
                    return Err(reply.error(self.client.secrets()));
                }
            }
            if command.to == Switch::On {
                command.gate.declined();
            }
            // The same reply means "it already is" and "not just now".
            system = self.fetch_again(&system, call).await?;
            if is_in(&system, command.to) {
                return Ok(());
            }
            let why = reply.explanation(self.client.secrets());
            let message = format!("the device will not take {reset_type} just now{why}");
            if command.to == Switch::On {
                // This can last longer than a call, so the gateway does the retrying. `Busy`
                // would tell it that a proxy may have passed the command on.
                return Err(Error::new(ErrorKind::Device, message)
                    .with_remedy("try again; an iDRAC10 refuses for up to 60s after an off"));
            }
            if retries == OFF_RETRIES || call.remaining() < 2 * WRONG_STATE_PAUSE {
                return Err(Error::new(ErrorKind::Busy, message).with_remedy("try again shortly"));
            }
            retries += 1;
            sleep(WRONG_STATE_PAUSE).await;
        }
    }

    /// The system at `place`, as it was last read if that will do for a command.
    pub(super) async fn system_at(&self, place: &str, call: &Call) -> Result<System, Error> {
        let known = self.known.lock().system.clone();
        match known.filter(|known| known.place() == place) {
            Some(system) if target(&system).is_ok() => Ok(*system),
            _ => self.fetch_at(place, call).await,
        }
    }

    /// Reads the system, which must still be the one at `place`.
    async fn fetch_at(&self, place: &str, call: &Call) -> Result<System, Error> {
        let system = self.fetch(call).await?;
        if system.place() != place {
            let now = self.client.secrets().quote(&system.place());
            let message = format!("the address now leads to {now}, not to the verified system");
            return Err(Error::new(ErrorKind::NotFound, message).with_remedy("try again"));
        }
        Ok(system)
    }

    /// Reads the system, which must still be the machine that it was `before`.
    async fn fetch_again(&self, before: &System, call: &Call) -> Result<System, Error> {
        let system = self.fetch_at(&before.place(), call).await?;
        if before.identity.contradicts(&system.identity) {
            let message = "another machine has come to answer at the address during the command";
            return Err(Error::new(ErrorKind::WrongMachine, message)
                .with_remedy("check that no two BMCs share the address"));
        }
        if !before.identity.unproven_by(&system.identity).is_empty() {
            // The gateway's next reading decides whether that matters.
            return Err(Error::new(ErrorKind::Device, "the system no longer shows its identity")
                .with_remedy("try again"));
        }
        Ok(system)
    }

    /// Waits at most `list_time` for a list that is neither in the system nor known.
    pub(super) async fn offer(
        &self,
        system: &System,
        to: Switch,
        list_time: Duration,
        call: &Call,
    ) -> Offer {
        let Some(action) = &system.reset else { return Offer::Unlisted };
        let pick = |types: &[String]| {
            reset_types(to).iter().copied().find(|wanted| types.iter().any(|own| own == wanted))
        };
        let types = match &action.info {
            Some(info) if action.types.is_empty() => {
                let cached = self.known.lock().action_info.as_deref().cloned();
                match cached.filter(|(url, types)| url == info && pick(types).is_some()) {
                    Some((_, types)) => types,
                    None if list_time.is_zero() => Vec::new(),
                    None => {
                        let types = timeout(list_time, self.read_action_info(info, call)).await;
                        types.ok().flatten().unwrap_or_default()
                    }
                }
            }
            _ => action.types.clone(),
        };
        match pick(&types) {
            Some(reset_type) => Offer::Listed(reset_type),
            // Some BMCs list only what would change the present state.
            None if types.is_empty() || is_in(system, to) => Offer::Unlisted,
            None => {
                let offered = self.client.secrets().quote(&types.join(", "));
                let message =
                    format!("the system offers no {}, only {offered}", reset_types(to)[0]);
                let remedy = "update the BMC's firmware, or use IPMI";
                Offer::Missing(Error::new(ErrorKind::Refused, message).with_remedy(remedy))
            }
        }
    }

    pub(super) async fn read_action_info(&self, url: &Url, call: &Call) -> Option<Vec<String>> {
        let info = self.client.http.optional(call, self.client.peek(url, call)).await?.ok()?;
        let parameters = items(&info.json["Parameters"]);
        let types =
            strings(&parameters.iter().find(|p| p["Name"] == "ResetType")?["AllowableValues"]);
        self.known.lock().action_info = Some((url.clone(), types.clone()).into());
        Some(types)
    }

    /// iDRAC10 refuses an `If-Match`, so one is sent only when the device demands it.
    pub(super) async fn post(
        &self,
        mut request: Request<'_>,
        system: &System,
        call: &Call,
    ) -> Result<Reply, Error> {
        let mut reply = self.client.send(&request, call).await?;
        // Huawei demands it with a 412.
        if !matches!(reply.status(), 412 | 428) {
            return Ok(reply);
        }
        // The ETag of the last reading saves a request, unless it is out of date.
        if let Some(tag) = system.etag.as_ref().and_then(|tag| tag.parse().ok()) {
            request.headers.insert("if-match", tag);
            reply = self.client.send(&request, call).await?;
            if reply.status() != 412 {
                return Ok(reply);
            }
        }
        let etag = self.fetch_again(system, call).await?.etag.unwrap_or("*".into());
        // A weak ETag may be refused, although it is the one that was served.
        let mut tags = vec![etag.as_str(), etag.trim_start_matches("W/"), "*"];
        tags.dedup();
        tags.retain(|tag| Some(*tag) != system.etag.as_deref());
        for tag in tags.into_iter().filter_map(|tag| tag.parse().ok()) {
            request.headers.insert("if-match", tag);
            reply = self.client.send(&request, call).await?;
            if reply.status() != 412 {
                break;
            }
        }
        Ok(reply)
    }

    /// Fails only if the task is seen to fail. The readings decide in any case, so a slow BMC's
    /// task is not looked at, and an off's only once unless an earlier off has had no effect.
    async fn follow_task(&self, accepted: &Reply, to: Switch, call: &Call) -> Result<(), Error> {
        let looks_once = to == Switch::Off
            && !std::mem::replace(&mut self.known.lock().has_unfinished_task, true);
        let monitor = (accepted.http.location())
            .or_else(|| accepted.http.resolve(accepted.json["TaskMonitor"].as_str()?))
            .or_else(|| accepted.link(&accepted.json))
            .filter(|_| !self.client.http.is_slow());
        let follow = async {
            let mut running = self.task_is_running(accepted)?;
            while running && let Some(monitor) = &monitor {
                let Ok(reply) = self.client.peek(monitor, call).await else { break };
                running = self.task_is_running(&reply)? && !looks_once;
                if running {
                    sleep(TASK_POLL).await;
                }
            }
            Ok(())
        };
        // Stops short of the limit, so that an accepted command is not reported as unanswered.
        timeout(MAX_TASK_TIME.min(call.remaining().mul_f32(0.8)), follow).await.unwrap_or(Ok(()))
    }

    fn task_is_running(&self, reply: &Reply) -> Result<bool, Error> {
        let failed = || {
            let why = reply.explanation(self.client.secrets());
            Err(Error::new(ErrorKind::Device, format!("the device's reset task failed{why}"))
                .with_remedy("see the BMC's own log"))
        };
        match (reply.json["TaskState"].as_str(), reply.status()) {
            (Some("Exception" | "Killed" | "Cancelled"), _) => failed(),
            (Some("Completed"), _) if reply.json["TaskStatus"] == "Critical" => failed(),
            (Some("Completed"), _) => Ok(false),
            (Some(_), _) | (None, 202) => Ok(true),
            // A monitor ends with the reply that the action itself would have given.
            (None, 400 | 409 | 500) => failed(),
            (None, _) => Ok(false),
        }
    }
}
