//! The driver for one outlet of a PDU.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use http::Method;
use parking_lot::Mutex;
use serde_json::json;
use tokio::time::Instant;
use url::Url;

use super::client::{Client, OFF_RETRIES, is_lost_off, request};
use super::keeper::SessionKeeper;
use super::outlet::{Outlet, word};
use super::reply::Reply;
use crate::{
    Call, Command, Driver, Error, ErrorKind, Identity, Permission, Power, Profile, Reading, Switch,
};

/// How long past its delay a command may show no effect before it is sent again.
const GRACE: Duration = Duration::from_secs(5);

pub(super) struct PduOutlet {
    pub(super) profile: Profile,
    pub(super) url: Url,
    /// The name that the address expects.
    pub(super) name: Option<String>,
    pub(super) client: Arc<Client>,
    pub(super) session: SessionKeeper,
    pub(super) countdown: Arc<Countdown>,
}

/// The command that an outlet has accepted and is delaying, and when it is overdue. Another
/// copy could start the delay anew. All devices for one outlet share it.
#[derive(Default)]
pub(super) struct Countdown(Mutex<Option<(Switch, Instant)>>);

impl Countdown {
    fn start(&self, to: Switch, delay: Duration) {
        *self.0.lock() = (!delay.is_zero()).then(|| (to, Instant::now() + delay + GRACE));
    }

    fn end(&self) {
        *self.0.lock() = None;
    }

    /// Ends it, if the outlet shows that the command has been carried out or dropped.
    fn update(&self, outlet: &Outlet) {
        self.0.lock().take_if(|(to, overdue)| match (*to, outlet.power) {
            (Switch::Off, Power::Off) | (Switch::On, Power::On) => true,
            _ => !outlet.is_in_transition && *overdue <= Instant::now(),
        });
    }

    fn is_running(&self, to: Switch) -> bool {
        self.0.lock().is_some_and(|(own, _)| own == to)
    }
}

impl PduOutlet {
    async fn fetch(&self, call: &Call) -> Result<Outlet, Error> {
        let secrets = self.client.secrets();
        let reply = self.client.get(&self.url, call).await.map_err(for_a_pdu)?;
        let outlet = Outlet::of(&reply, &self.url, secrets)?;
        if let Some(expected) = self.name.as_ref().filter(|name| **name != outlet.name) {
            let [found, expected] = [&outlet.name, expected].map(|name| secrets.quote(name));
            let message = format!("the outlet is named `{found}`, not `{expected}`");
            return Err(Error::new(ErrorKind::WrongMachine, message).with_remedy(
                "check which outlet supplies the machine, and correct the address or the outlet's label",
            ));
        }
        self.countdown.update(&outlet);
        Ok(outlet)
    }

    async fn read_and_switch(&self, command: Command<'_>, call: &Call) -> Result<(), Error> {
        // Its name, lock and delay may have changed since it was read.
        let outlet = self.fetch(call).await?;
        if self.countdown.is_running(command.to) {
            // The off that is on its way now serves this caller too, who must answer for it.
            return if command.to == Switch::Off { command.gate.open().await } else { Ok(()) };
        }
        self.countdown.end();
        let reply = self.post(&outlet, command, call).await?;
        if !reply.is_success() {
            if reply.is_not_offered() {
                command.gate.declined();
            }
            return Err(for_a_pdu(reply.error(self.client.secrets())));
        }
        self.countdown.start(command.to, outlet.delay(command.to));
        Ok(())
    }

    async fn post(
        &self,
        outlet: &Outlet,
        command: Command<'_>,
        call: &Call,
    ) -> Result<Reply, Error> {
        let body = json!({"PowerState": word(command.to)});
        let target = outlet.target(command.to)?;
        let mut request = request(Method::POST, target, Some(body)).carrying(command);
        let reply = self.client.send(&request, call).await?;
        match outlet.etag.as_deref().unwrap_or("*").parse() {
            Ok(tag) if matches!(reply.status(), 412 | 428) => {
                request.headers.insert("if-match", tag);
                self.client.send(&request, call).await
            }
            _ => Ok(reply),
        }
    }
}

/// Replaces the remedies that only suit a BMC.
fn for_a_pdu(error: Error) -> Error {
    match error.kind() {
        ErrorKind::NotFound => error.with_remedy(
            "check that Redfish is enabled, and that the path is in the PDU's list of Outlets",
        ),
        ErrorKind::Refused => error.with_remedy(
            "give the account a role that may switch this outlet, and check that it is not locked",
        ),
        _ => error,
    }
}

#[async_trait]
impl Driver for PduOutlet {
    fn profile(&self) -> &Profile {
        &self.profile
    }

    async fn read(&self, call: &Call) -> Result<Reading, Error> {
        self.session.tend(call).await;
        let outlet = self.fetch(call).await?;
        let place = self.profile.place.clone();
        let mut reading = Reading::new(outlet.power, &outlet.raw, Identity::default(), place);
        reading.on_delay = outlet.delay(Switch::On);
        Ok(match outlet.restores_on {
            true => reading.with_caveat(
                "the outlet's PowerRestorePolicy is AlwaysOn, so it comes back on if the PDU \
                 loses power and regains it; set it to LastState",
            ),
            false => reading,
        })
    }

    async fn switch(&self, command: Command<'_>, call: &Call) -> Result<(), Error> {
        if command.place != self.profile.place {
            return Err(Error::new(ErrorKind::NotFound, "the address leads to another outlet")
                .with_remedy("try again"));
        }
        for _ in 0..OFF_RETRIES {
            match self.read_and_switch(command, call).await {
                Err(error) if is_lost_off(command.to, &error) => {}
                done => return done,
            }
        }
        self.read_and_switch(command, call).await
    }

    async fn check(&self, call: &Call) -> Result<Permission, Error> {
        let outlet = self.fetch(call).await?;
        outlet.target(Switch::Off)?;
        // For its links to the sessions and the accounts.
        self.client.in_spare_time(call, self.client.root(call)).await.ok();
        self.session.tend(call).await;
        let offer = match outlet.delay(Switch::Off) {
            Duration::ZERO => "Off is offered".into(),
            delay => {
                format!("Off is offered, with a delay of {delay:?} that a fence must wait out")
            }
        };
        let permission = self.client.service.privilege.check(&self.client, &offer, call).await;
        self.client.http.hang_up();
        permission
    }

    async fn close(&self) {
        self.session.close().await;
    }
}
