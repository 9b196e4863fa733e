//! One outlet of a PDU.

use std::ptr;
use std::sync::Arc;

use async_snmp::{Oid, Value};
use async_trait::async_trait;
use parking_lot::Mutex;

use super::address::OutletAddress;
use super::agent::{Agent, Session};
use super::message::{nonsense, text};
use super::models::{MODELS, Model, Position};
use crate::{
    Call, Command, Driver, Error, ErrorKind, Identity, Permission, Power, Profile, Reading,
};

const SYS_OBJECT_ID: &[u32] = &[1, 3, 6, 1, 2, 1, 1, 2, 0];

pub(super) struct Outlet {
    profile: Profile,
    at: OutletAddress,
    agent: Arc<Agent>,
    /// Only says what to ask for. Every reply must name the model again.
    last_model: Mutex<Option<&'static Model>>,
}

struct Status {
    model: &'static Model,
    power: Power,
    /// The model's number for it.
    state: String,
    /// Fit to show.
    name: String,
    /// The object that must agree with an off, if the PDU does not show it.
    hidden: Option<Oid>,
}

impl Outlet {
    pub(super) fn new(
        address: String,
        place: String,
        at: OutletAddress,
        agent: Arc<Agent>,
    ) -> Self {
        let mut profile = Profile::new("snmp", address, place);
        (profile.is_outlet, profile.identified_by_address) = (true, at.name.is_some());
        Self { profile, at, agent, last_model: Mutex::default() }
    }

    fn position(&self) -> Position {
        (self.at.unit, self.at.number)
    }

    /// The model, the name and the state are all from one reply.
    async fn status(&self, session: &Session<'_>) -> Result<Status, Error> {
        let (object_id, known) = (Oid::from_slice(SYS_OBJECT_ID), *self.last_model.lock());
        let mut model = match known {
            Some(model) => model,
            None => self.identify(&session.get([object_id.clone()]).await?[0])?,
        };
        for _ in 0..2 {
            let [name, state, second] = model.objects(self.position());
            let [id, name, state, second] =
                session.get([object_id.clone(), name, state, second]).await?;
            match self.identify(&id)? {
                same if ptr::eq(same, model) => return self.judge(model, &name, &state, &second),
                other => model = other,
            }
        }
        Err(nonsense("keeps changing its sysObjectID"))
    }

    fn identify(&self, object_id: &Value) -> Result<&'static Model, Error> {
        let Some(model) = Model::find(object_id) else {
            let id = object_id.as_oid().map_or("missing".into(), Oid::to_string);
            let known = Vec::from_iter(MODELS.iter().map(|model| model.title)).join(", ");
            let message = format!("this is no known PDU: its sysObjectID is {id}");
            return Err(Error::new(ErrorKind::Refused, message).with_remedy(format!(
                "check the address; for a PDU other than {known}, use Redfish or an agent:// feed"
            )));
        };
        // A second address for the first unit's outlet would be a second place for it.
        if self.at.unit.is_some_and(|unit| model.first_unit.is_none_or(|first| unit <= first)) {
            let message = match model.first_unit {
                Some(first) => format!("the first unit of this {} is {first}", model.title),
                None => format!("this {} has no units", model.title),
            };
            return Err(Error::new(ErrorKind::Refused, message)
                .with_remedy("leave `unit` out of the address, except for a later, linked unit"));
        }
        *self.last_model.lock() = Some(model);
        Ok(model)
    }

    fn judge(
        &self,
        model: &'static Model,
        name: &Value,
        state: &Value,
        second: &Value,
    ) -> Result<Status, Error> {
        let (number, name) = (self.at.number, text(name).unwrap_or_default());
        if matches!(state, Value::NoSuchObject | Value::NoSuchInstance) {
            let message = format!("this {} shows no switched outlet {number}", model.title);
            return Err(Error::new(ErrorKind::Refused, message)
                .with_remedy("check `outlet` and `unit`, and that the account may read outlets"));
        }
        let shown = self.agent.secrets.quote(&name);
        if let Some(expected) = self.at.name.as_ref().filter(|expected| **expected != name) {
            let message = format!("outlet {number} is named `{shown}`, not `{expected}`");
            return Err(Error::new(ErrorKind::WrongMachine, message).with_remedy(
                "check which machine is plugged in there, then correct `outlet` or `name`",
            ));
        }
        let code = state.as_i32().map_or("no number".into(), |code| code.to_string());
        let hidden = model.lacks_second(second).then(|| model.objects(self.position())[2].clone());
        Ok(Status { model, power: model.power(state, second), state: code, name: shown, hidden })
    }
}

#[async_trait]
impl Driver for Outlet {
    fn profile(&self) -> &Profile {
        &self.profile
    }

    async fn read(&self, call: &Call) -> Result<Reading, Error> {
        let Status { model, power, state, hidden, .. } =
            self.status(&self.agent.session(call).await?).await?;
        let lack = hidden.map(|oid| format!(", but {oid} is not shown")).unwrap_or_default();
        let raw = format!("{} state {state}{lack}", model.title);
        Ok(Reading::new(power, &raw, Identity::default(), self.profile.place.clone()))
    }

    async fn switch(&self, command: Command<'_>, call: &Call) -> Result<(), Error> {
        if command.place != self.profile.place {
            let message =
                format!("the address does not lead to {}; nothing was sent", command.place);
            return Err(Error::new(ErrorKind::WrongMachine, message));
        }
        let session = self.agent.session(call).await?;
        let (oid, value) = self.status(&session).await?.model.command(command.to, self.position());
        session.set(oid, value, command.gate).await
    }

    async fn check(&self, call: &Call) -> Result<Permission, Error> {
        let Status { model, name, hidden, .. } =
            self.status(&self.agent.session(call).await?).await?;
        if let Some(oid) = hidden {
            let message = format!(
                "an off cannot be confirmed: this {} does not show {oid}, which tells an off from \
                 a power cycle",
                model.title
            );
            return Err(Error::new(ErrorKind::Refused, message).with_remedy(
                "let the account read it, or update the firmware, or use an agent:// feed",
            ));
        }
        Ok(Permission::Unverified(format!(
            "this {} calls the outlet `{name}`; only a write can show that the account may write",
            model.title
        )))
    }
}
