//! The driver that runs a ClusterLabs fence agent.

mod catalogue;
mod crashes;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
mod keys;
mod options;
mod process;
mod reply;
mod slots;

use std::ffi::OsString;
use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tokio::time::Instant;

use self::crashes::Crashes;
use self::options::Options;
use self::process::{Output, Program};
use self::reply::FailureCause;
use self::slots::Slots;
use crate::backend::Backend;
use crate::limiter::Limiter;
use crate::login::LoginGuard;
use crate::secrets::Secrets;
use crate::{
    Call, Command, DeviceSpec, Driver, Error, ErrorKind, Gate, Identity, Permission, Power,
    Profile, RateLimit, Reading, Registry, SpecError, SpecField, Switch, Trust,
};

pub(crate) const BACKEND: Backend =
    Backend { takes_options: true, ..Backend::new(&["agent"], open) };

/// Each run is a new login, and outlets have small processors.
const DEFAULT_RATE: RateLimit =
    RateLimit { interval: Duration::from_millis(250), burst: NonZeroU32::new(8).unwrap() };
/// An agent's `off` logs in, and then waits up to 20 s for the state.
const DEVICE_TIMEOUT: Duration = Duration::from_secs(30);

struct Agent {
    profile: Profile,
    name: String,
    search_path: OsString,
    options: Options,
    secrets: Secrets,
    crashes: Crashes,

    account: Arc<Account>,
    limiter: Arc<Limiter>,
    endpoint_slots: Arc<Slots>,
    all_slots: Arc<Slots>,
}

/// One login at one endpoint.
#[derive(Default)]
struct Account {
    guard: LoginGuard,
}

fn open(spec: DeviceSpec, registry: &mut Registry) -> Result<Arc<dyn Driver>, SpecError> {
    let name = name(&spec.address)?;
    if !matches!(spec.trust, Trust::SystemRoots) {
        let message = "an agent makes its own connection; remove `tls`, and use its `options`";
        return Err(SpecError::new(SpecField::Trust, message));
    }
    let options = Options::new(&spec)?;
    let address = format!("agent://{name}{}", options.locator());
    let endpoint = format!("agent://{}", options.host().as_deref().unwrap_or(name));
    let account: Vec<_> = [name].into_iter().chain(options.account()).map(str::as_bytes).collect();
    Ok(Arc::new(Agent {
        profile: Profile {
            second_hand: true,
            warning: catalogue::warning(name).map(Box::new),
            device_timeout: DEVICE_TIMEOUT,
            poll_interval: Duration::from_millis(500),
            ..Profile::new("agent", address.clone(), address)
        },
        name: name.into(),
        search_path: process::search_path(spec.agent_folder.clone()),
        secrets: options.secrets(),
        crashes: Crashes::default(),

        account: registry.shared(&account, Account::default),
        limiter: registry.limiter(&endpoint, DEFAULT_RATE, spec.rate_limit),
        endpoint_slots: registry.shared(&[endpoint.as_bytes()], Slots::of_one_endpoint),
        all_slots: registry.shared(&[], Slots::of_all_endpoints),
        options,
    }))
}

fn name(address: &str) -> Result<&str, SpecError> {
    let is_name = |name: &str| {
        name.strip_prefix("fence_").is_some_and(|rest| {
            (1..=64).contains(&rest.len())
                && rest.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte))
        })
    };
    let message = match address.split_once("://") {
        Some((_, name)) if !catalogue::is_about_power(name) => format!(
            "{name} does not report a machine's power, so its \"off\" proves nothing; \
             use an agent for the machine's outlet, BMC or hypervisor"
        ),
        Some((scheme, name)) if scheme.eq_ignore_ascii_case("agent") && is_name(name) => {
            return Ok(name);
        }
        _ => "the address is not agent://fence_NAME; give the agent's name without a path, \
              and its parameters under `options`"
            .into(),
    };
    Err(SpecError::new(SpecField::Address, message))
}

impl Agent {
    /// Asks for the power. It fails if the agent says that it drops an option that `matters`.
    async fn status(
        &self,
        matters: fn(&str) -> bool,
        call: &Call,
    ) -> Result<(Power, &'static str), Error> {
        let judge = |output: &Output| {
            let ignored =
                self.options.keys().find(|key| matters(key) && reply::ignores(output, key));
            Some((reply::status(output)?, ignored))
        };
        match self.account.guard.retrying(|| self.run("status", None, call, judge)).await? {
            (status, None) => Ok(status),
            (_, Some(key)) => Err(Error::new(
                ErrorKind::Refused,
                format!("the agent ignores the option `{key}`, so it may act on another machine"),
            )
            .with_remedy(format!("correct or remove it; `man {}` lists the options", self.name))),
        }
    }

    /// Runs the agent once. `judge` says what its output means, if it is an answer.
    async fn run<T>(
        &self,
        action: &'static str,
        gate: Option<&dyn Gate>,
        call: &Call,
        judge: impl FnOnce(&Output) -> Option<T>,
    ) -> Result<T, Error> {
        let program = Program::find(&self.name, &self.search_path)?;
        let attempt = self.account.guard.attempt(call).await?;
        // In this order, a slow endpoint's queue takes none of the slots that all share.
        let _endpoint_slot = self.endpoint_slots.take(call).await;
        self.limiter.admit(call).await?;
        let _slot = self.all_slots.take(call).await;
        if let Some(gate) = gate {
            gate.open().await?;
        }
        let began = Instant::now();
        let running = match program.start(&self.options.input(action)).await {
            Ok(running) => running,
            Err(error) => {
                gate.inspect(|gate| gate.declined());
                attempt.undecided();
                return Err(self.crashed(action, began, error));
            }
        };
        let output = running.finish().await.map_err(|error| self.crashed(action, began, error))?;
        if let Some(answer) = judge(&output) {
            self.crashes.clear(action);
            call.answered();
            attempt.accepted();
            return Ok(answer);
        }

        let cause = format!("`{action}` {}", reply::describe(&output, &self.secrets));
        // A password that has worked is not suspected: backing off would delay a fence.
        let suspect = self.options.has_secret() && !attempt.is_proven();
        let failure = FailureCause::of(&output);
        if !matches!(failure, FailureCause::Crash) {
            self.crashes.clear(action);
        }
        match failure {
            FailureCause::Rejected => Err(attempt.rejected(&cause)),
            FailureCause::RejectedOrUnreachable if suspect => Err(attempt.rejected(&cause)),
            FailureCause::RejectedOrUnreachable | FailureCause::Unreachable => {
                Err(Error::new(ErrorKind::Unreachable, cause)
                    .with_remedy("check the device, the route to it, and its `credentials`"))
            }
            FailureCause::Crash => {
                let error = Error::new(ErrorKind::Device, cause).with_remedy(format!(
                    "run {} by hand as the gateway's user, and repair or reinstall it",
                    self.name
                ));
                Err(self.crashed(action, began, error))
            }
            FailureCause::Other => Err(Error::new(ErrorKind::Device, cause).with_remedy(format!(
                "compare the device's `options` and `credentials` with `man {}`",
                self.name
            ))),
        }
    }

    /// Makes the error a permanent one once the crashes last, so that the gateway stops trying.
    fn crashed(&self, action: &'static str, began: Instant, error: Error) -> Error {
        // The gateway's own shortage of descriptors is not the agent's fault.
        if error.kind() == ErrorKind::Withheld || !self.crashes.note(action, began) {
            return error;
        }
        Error::new(ErrorKind::Refused, format!("{} keeps crashing: {error}", self.name))
            .with_remedy(error.remedy())
    }
}

#[async_trait]
impl Driver for Agent {
    fn profile(&self) -> &Profile {
        &self.profile
    }

    async fn read(&self, call: &Call) -> Result<Reading, Error> {
        let (power, raw) = self.status(keys::may_pick_the_machine, call).await?;
        let reading = Reading::new(power, raw, Identity::default(), self.profile.place.clone());
        Ok(match catalogue::false_off(&self.name) {
            Some(caveat) => reading.with_caveat(&caveat),
            None => reading,
        })
    }

    async fn switch(&self, command: Command<'_>, call: &Call) -> Result<(), Error> {
        if command.place != self.profile.place {
            let message = "the command is for another device, so nothing was sent";
            return Err(Error::new(ErrorKind::WrongMachine, message));
        }
        let action = match command.to {
            Switch::Off => "off",
            Switch::On => "on",
        };
        let succeeded = |output: &Output| output.status.success().then_some(());
        self.run(action, Some(command.gate), call, succeeded).await
    }

    async fn check(&self, call: &Call) -> Result<Permission, Error> {
        self.status(|_| true, call).await?;
        let why = "an agent cannot show whether it may switch off without doing so";
        Ok(Permission::Unverified(match self.profile.warning.as_deref() {
            Some((cause, remedy)) => format!("{why}; warning: {cause}; {remedy}"),
            None => why.into(),
        }))
    }
}
