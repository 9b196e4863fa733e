//! Power commands, and the privilege to send them.

use std::time::Duration;

use tokio::time::timeout;

use super::client::Client;
use super::soap::{Failure, Method, NOT_AUTHENTICATED, OBJECT_NOT_FOUND};
use super::task::{Job, OpenTask};
use super::vm::Vm;
use crate::driver::BehindProxy;
use crate::http::Request;
use crate::xml::Element;
use crate::{Call, Command, Error, ErrorKind, Gate, Permission, Switch};

const POWER_OFF: &str = "VirtualMachine.Interact.PowerOff";
const POWER_ON: &str = "VirtualMachine.Interact.PowerOn";
/// No reading is taken while a task is followed, and only the readings prove anything.
const MAX_TASK_TIME: Duration = Duration::from_secs(4);

/// Faults that turn a command away before it has a task.
const REFUSALS: [&str; 5] =
    [NOT_AUTHENTICATED, OBJECT_NOT_FOUND, "NoPermission", "RestrictedVersion", "MethodDisabled"];

pub(super) async fn switch(
    client: &Client,
    vm: &Vm,
    open: &OpenTask,
    command: Command<'_>,
    call: &Call,
) -> Result<(), Error> {
    let job = Job { to: command.to, vm: vm.entry.id.clone(), host: vm.host().map(Into::into) };
    let task = if let Some(task) = open.doing(&job, client, call).await {
        // Nothing is sent, but the task may take effect during this call.
        command.gate.open().await?;
        task
    } else {
        match start(client, &job.vm, command, call).await {
            Ok(Some(task)) => {
                open.note(&task, job);
                task
            }
            Ok(None) => return Ok(()),
            Err(failure) => return unless_already(command.to, failure, client),
        }
    };
    let time = MAX_TASK_TIME.min(call.remaining().mul_f32(0.8));
    match (timeout(time, open.follow(&task, client, call)).await, command.to) {
        (Ok(Some(fault)), _) => unless_already(command.to, fault.into(), client),
        // The gateway repeats an accepted off while it shows no effect, and so hears of its end.
        (Ok(None), _) | (Err(_), Switch::Off) => Ok(()),
        // It never repeats an accepted power-on, whose failure would then go unheard.
        (Err(_), Switch::On) => {
            Err(Error::new(ErrorKind::TimedOut, "the power-on task has not ended yet")
                .with_remedy("look at the server's tasks and events"))
        }
    }
}

/// Sends the command, and gives the id of its task.
async fn start(
    client: &Client,
    vm: &str,
    command: Command<'_>,
    call: &Call,
) -> Result<Option<String>, Failure> {
    let name = if command.to == Switch::Off { "PowerOffVM_Task" } else { "PowerOnVM_Task" };
    let (method, gate) = (Method::new(name, "VirtualMachine", vm), BehindProxy(command.gate));
    let carried = Command { gate: &gate, ..command };
    let reply = send(client, &method, |request| request.carrying(carried), command.gate, call);
    Ok(reply.await?.text_of("returnval").map(Into::into))
}

/// It has no task.
pub(super) async fn interrupt(
    client: &Client,
    vm: &Vm,
    gate: &dyn Gate,
    call: &Call,
) -> Result<(), Error> {
    let (method, outer) =
        (Method::new("SendNMI", "VirtualMachine", &vm.entry.id), BehindProxy(gate));
    let reply = send(client, &method, |request| request.carrying_once(&outer), gate, call).await;
    reply.map(drop).map_err(|failure| client.error(failure))
}

/// Calls a method whose request `mark` puts behind `gate`, and declines the copies that are refused.
async fn send<'a>(
    client: &Client,
    method: &Method,
    mark: impl Fn(Request<'a>) -> Request<'a> + Copy + Send + Sync,
    gate: &dyn Gate,
    call: &Call,
) -> Result<Element, Failure> {
    let mark = move |request| mark(request).naming_its_machine();
    let sent = client.in_session(call, |session| async move {
        client.send(&session, method, mark, call).await.inspect_err(|failure| {
            if REFUSALS.iter().any(|kind| failure.is(kind)) {
                gate.declined();
            }
        })
    });
    sent.await
}

/// A command has not failed if it found the machine in the wanted state.
fn unless_already(to: Switch, failure: Failure, client: &Client) -> Result<(), Error> {
    let wanted = if to == Switch::Off { "poweredOff" } else { "poweredOn" };
    let state = failure.fault().and_then(|fault| fault.field("existingState"));
    if failure.is("InvalidPowerState") && state == Some(wanted) {
        return Ok(());
    }
    Err(client.error(failure))
}

pub(super) async fn permission(
    client: &Client,
    vm: &str,
    call: &Call,
) -> Result<Permission, Error> {
    let unverified = |why: &str| Ok(Permission::Unverified(why.into()));
    if !client.session(call).await?.service.is_vcenter {
        return unverified("ESXi does not show whether the account and licence allow power-off");
    }
    let reply = client.invoke(call, |session| {
        let manager = &session.service.authorization_manager;
        Method::new("HasPrivilegeOnEntity", "AuthorizationManager", manager)
            .object("entity", "VirtualMachine", vm)
            .text("sessionId", &session.key)
            .text("privId", POWER_OFF)
            .text("privId", POWER_ON)
    });
    let reply = match reply.await {
        Ok(reply) => reply,
        Err(Failure::Fault(fault)) => {
            let why = fault.describe(client.secrets());
            return unverified(&format!(
                "the server does not show the account's privileges ({why})"
            ));
        }
        Err(Failure::Other(error)) => return Err(error),
    };
    let held: Vec<&str> = reply.all("returnval").map(|held| held.text.as_str()).collect();
    match held[..] {
        ["true", "true"] => Ok(Permission::Granted(format!("the account has {POWER_OFF}"))),
        ["true", _] => {
            Ok(Permission::Granted(format!("the account has {POWER_OFF}, but lacks {POWER_ON}")))
        }
        ["false", _] => {
            Err(Error::new(ErrorKind::Refused, format!("the account lacks {POWER_OFF}"))
                .with_remedy(
                    "give it a role with that privilege on the virtual machine or its folder",
                ))
        }
        _ => unverified("the server's answer about the account's privileges makes no sense"),
    }
}
