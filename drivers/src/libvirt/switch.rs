//! Destroys, starts and interrupts a domain.

use super::Libvirt;
use super::daemon::Requests;
use super::last_command::Effect;
use super::state::State;
use super::wire::{Domain, Fault, Procedure, Reply};
use crate::{Command, Error, ErrorKind, Gate, Power, Switch};

/// Errors that the daemon gives before it touches the domain.
const REFUSALS: [u32; 3] = [Fault::READ_ONLY, Fault::ACCESS_DENIED, Fault::NO_DOMAIN];

impl Libvirt {
    pub(super) async fn command(
        &self,
        requests: &Requests<'_>,
        command: Command<'_>,
    ) -> Result<(), Error> {
        let found = self.find(requests).await?;
        let is_gone = found.is_none();
        // A fence ends only once its off has gone out, even if it then rests on an attestation.
        let remembered = || self.last_command.destroyed().or_else(|| self.last_seen.domain());
        let Some(domain) = found.or_else(|| remembered().filter(|_| command.to == Switch::Off))
        else {
            // No wait brings back what was destroyed.
            let for_good = self.last_command.destroyed().is_some();
            let kind = if for_good { ErrorKind::Refused } else { ErrorKind::NotFound };
            return Err(Error::new(kind, "the host has no such domain")
                .with_remedy("a transient domain is gone once it is off: create it again"));
        };
        self.check_place(&domain, command.place)?;
        match command.to {
            Switch::On => self.start(requests, &domain, command.gate).await,
            Switch::Off => {
                match self.send(requests, Procedure::DestroyFlags, &domain, command.gate).await? {
                    Ok(_) => Ok(()),
                    Err(Fault { code: Fault::WRONG_STATE, .. }) => {
                        self.deal_with_image(requests, &domain, command.gate).await
                    }
                    Err(Fault { code: Fault::NO_DOMAIN, .. }) if is_gone => Ok(()),
                    // The signal was forbidden, or QEMU has outlived it. Another would do no more.
                    Err(fault @ Fault { code: Fault::SYSTEM_ERROR, .. }) => {
                        let cause = self.daemon.explain(&fault);
                        let message = format!("the host could not kill the domain: {cause}");
                        Err(Error::new(ErrorKind::Refused, message).with_remedy(
                            "look at the QEMU process on the host: one that waits for storage \
                             ends only when that answers. If need be, fence the host itself",
                        ))
                    }
                    Err(fault) => Err(self.daemon.explain(&fault)),
                }
            }
        }
    }

    /// It passes by the memory of commands, where it could displace a destroy that is under way.
    pub(super) async fn inject_nmi(
        &self,
        requests: &Requests<'_>,
        place: &str,
        gate: &dyn Gate,
    ) -> Result<(), Error> {
        let domain = self.find(requests).await?.ok_or_else(|| {
            Error::new(ErrorKind::NotFound, "the host has no such domain")
                .with_remedy("check `domain=` against `virsh list --all`")
        })?;
        self.check_place(&domain, place)?;
        requests.admit().await?;
        gate.open().await?;
        let sent = requests.connection.send(Procedure::InjectNmi, domain.arguments().u32(0));
        let reply = sent.inspect_err(|_| gate.declined())?.reply().await?;
        requests.call.answered();
        reply.map(drop).map_err(|fault| {
            if fault.code == Fault::WRONG_STATE || REFUSALS.contains(&fault.code) {
                gate.declined();
            }
            self.daemon.explain(&fault)
        })
    }

    fn check_place(&self, domain: &Domain, place: &str) -> Result<(), Error> {
        if self.daemon.endpoint.place_of(domain.uuid) == place {
            return Ok(());
        }
        let message = format!("the address now leads to another domain, {}", domain.uuid);
        Err(Error::new(ErrorKind::WrongMachine, message)
            .with_remedy("find out why the domain was replaced, then call again"))
    }

    /// A domain that is not running may still have an image to resume from.
    async fn deal_with_image(
        &self,
        requests: &Requests<'_>,
        domain: &Domain,
        gate: &dyn Gate,
    ) -> Result<(), Error> {
        if requests.has_saved_image(domain).await? != Some(true) {
            return Ok(());
        }
        if !self.discards_saved {
            let message = "the domain has a saved image, from which it would resume";
            return Err(Error::new(ErrorKind::Refused, message).with_remedy(
                "to let an off remove the image, add `saved=discard` to the address",
            ));
        }
        let reply = self.send(requests, Procedure::ManagedSaveRemove, domain, gate).await?;
        reply.map(drop).map_err(|fault| self.daemon.explain(&fault))
    }

    async fn start(
        &self,
        requests: &Requests<'_>,
        domain: &Domain,
        gate: &dyn Gate,
    ) -> Result<(), Error> {
        if let Some(State::Plain(Power::Suspended, name)) = State::read(requests, domain).await? {
            return Err(Error::new(ErrorKind::Refused, format!("the domain is {name}, not off"))
                .with_remedy("resume it with virsh, or switch it off first"));
        }
        let reply = self.send(requests, Procedure::Create, domain, gate).await?;
        reply.map(drop).map_err(|fault| self.daemon.explain(&fault))
    }

    /// Puts one copy of a command on the wire, or takes over the wait for one that is there.
    async fn send(
        &self,
        requests: &Requests<'_>,
        procedure: Procedure,
        domain: &Domain,
        gate: &dyn Gate,
    ) -> Result<Reply, Error> {
        // With no flags, a destroy goes on to SIGKILL.
        let (arguments, effect) = match procedure {
            Procedure::DestroyFlags => (domain.arguments().u32(0), Some(Effect::Destroyed)),
            Procedure::ManagedSaveRemove => {
                (domain.arguments().u32(0), Some(Effect::DiscardedImage))
            }
            _ => (domain.arguments(), None),
        };
        let (last_command, commanded) = (self.last_command.clone(), domain.clone());
        // The reply may be the only proof of the effect, and may come after the call has ended.
        let on_success = move || {
            if let Some(effect) = effect {
                last_command.note(effect, commanded);
            }
        };
        requests.admit().await?;
        // Also for a copy that is under way: it may take effect during this call.
        gate.open().await?;
        let sent =
            self.in_flight.send(&requests.connection, procedure, domain, arguments, on_success);
        let reply = sent.inspect_err(|_| gate.declined())?.await?;
        requests.call.answered();
        if reply.as_ref().is_err_and(|fault| REFUSALS.contains(&fault.code)) {
            gate.declined();
        }
        Ok(reply)
    }
}
