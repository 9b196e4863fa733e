//! The commands that ipmi-rs-core lacks, and what their replies mean.

use std::fmt;

use ipmi_rs_core::app::auth::PrivilegeLevel;
use ipmi_rs_core::connection::{
    CompletionErrorCode as Code, IpmiCommand, Message, NetFn, NotEnoughData, Response,
};
use uuid::Uuid;

use crate::{Error, ErrorKind, Power, Switch, SystemUuid};

pub(super) const POWER_REMEDY: &str =
    "set `privilegelevel` to OPERATOR or ADMINISTRATOR, and allow the account that level";

pub(super) trait Request: IpmiCommand<Error = NotEnoughData> + Copy {
    const NAME: &'static str;

    /// The answer that a failure stands for, if it does.
    fn despite(_code: Code) -> Option<Self::Output> {
        None
    }

    fn interpret(reply: &Response) -> Result<Self::Output, Error> {
        let name = Self::NAME;
        let Ok(code) = Code::try_from(reply.cc()) else {
            return Self::parse_success_response(reply.data()).map_err(|NotEnoughData| {
                Error::new(ErrorKind::Device, format!("the BMC's reply to {name} is too short"))
                    .with_remedy("update the BMC's firmware")
            });
        };
        Self::despite(code).ok_or_else(|| {
            let (kind, meaning, remedy) = explain(code);
            let number = reply.cc();
            Error::new(kind, format!("the BMC answered {name} with {number:#04x} ({meaning})"))
                .with_remedy(remedy)
        })
    }
}

fn explain(code: Code) -> (ErrorKind, &'static str, &'static str) {
    let later = "try again later; if this lasts, reset the BMC";
    match code {
        Code::NodeBusy | Code::OutOfSpace => (ErrorKind::Busy, "busy", later),
        Code::ProcessingTimeout => (ErrorKind::Busy, "timed out", later),
        Code::ResponseUnavailable { .. } => (ErrorKind::Busy, "not ready", later),
        Code::InsufficientPrivilege => (ErrorKind::Refused, "insufficient privilege", POWER_REMEDY),
        Code::InvalidCommand => {
            (ErrorKind::Refused, "no such command", "check that this BMC controls a machine")
        }
        Code::CannotExecuteCommandInCurrentState => {
            (ErrorKind::Device, "not in the present state", "read the machine's power state")
        }
        _ => (ErrorKind::Device, "an error", "look at the BMC's log"),
    }
}

/// Whether a command with this reply certainly did nothing. Only a code that does not
/// depend on the BMC's state shows that, since the network may have doubled the
/// request. Nor does busy: virtualbmc says so after an attempt that failed half-way.
pub(super) fn turned_away(reply: &Response) -> bool {
    matches!(Code::try_from(reply.cc()), Ok(Code::InsufficientPrivilege | Code::InvalidCommand))
}

#[derive(Clone, Copy)]
pub(super) struct GetChassisStatus;

/// The first byte of the chassis status.
#[derive(Clone, Copy, Debug)]
pub(super) struct ChassisStatus(u8);

impl From<GetChassisStatus> for Message {
    fn from(_: GetChassisStatus) -> Self {
        Self::new_request(NetFn::Chassis, 0x01, vec![])
    }
}

impl IpmiCommand for GetChassisStatus {
    type Output = ChassisStatus;
    type Error = NotEnoughData;

    fn parse_success_response(data: &[u8]) -> Result<ChassisStatus, NotEnoughData> {
        data.first_chunk().map(|&[power, _, _]| ChassisStatus(power)).ok_or(NotEnoughData)
    }
}

impl Request for GetChassisStatus {
    const NAME: &'static str = "Get Chassis Status";
}

impl ChassisStatus {
    const ON: u8 = 0x01;
    /// The BMC tried to switch, and the machine did not follow.
    const CONTROL_FAULT: u8 = 0x10;
    const FAULTS: [(u8, &str); 4] = [
        (0x02, "overload"),
        (0x04, "interlock"),
        (0x08, "power fault"),
        (Self::CONTROL_FAULT, "power control fault"),
    ];

    pub(super) fn power(self) -> Power {
        match (self.has(Self::ON), self.has(Self::CONTROL_FAULT)) {
            (true, _) => Power::On,
            (false, true) => Power::Unknown,
            (false, false) => Power::Off,
        }
    }

    pub(super) fn starts_with_mains(self) -> bool {
        (self.0 >> 5) & 0b11 == 2
    }

    fn has(self, bit: u8) -> bool {
        self.0 & bit != 0
    }
}

impl fmt::Display for ChassisStatus {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(if self.has(Self::ON) { "on" } else { "off" })?;
        let mut faults = Self::FAULTS.iter().filter(|(bit, _)| self.has(*bit));
        faults.try_for_each(|(_, fault)| write!(formatter, ", {fault}"))
    }
}

#[derive(Clone, Copy)]
pub(super) enum ChassisControl {
    Power(Switch),
    /// "Pulse diagnostic interrupt".
    Nmi,
}

impl From<ChassisControl> for Message {
    fn from(control: ChassisControl) -> Self {
        let action = match control {
            ChassisControl::Power(Switch::Off) => 0x00,
            ChassisControl::Power(Switch::On) => 0x01,
            ChassisControl::Nmi => 0x04,
        };
        Self::new_request(NetFn::Chassis, 0x02, vec![action])
    }
}

impl IpmiCommand for ChassisControl {
    type Output = ();
    type Error = NotEnoughData;

    fn parse_success_response(_: &[u8]) -> Result<(), NotEnoughData> {
        Ok(())
    }
}

impl Request for ChassisControl {
    const NAME: &'static str = "Chassis Control";
}

#[derive(Clone, Copy)]
pub(super) struct GetSystemGuid;

impl From<GetSystemGuid> for Message {
    fn from(_: GetSystemGuid) -> Self {
        Self::new_request(NetFn::App, 0x37, vec![])
    }
}

impl IpmiCommand for GetSystemGuid {
    type Output = Option<SystemUuid>;
    type Error = NotEnoughData;

    fn parse_success_response(data: &[u8]) -> Result<Option<SystemUuid>, NotEnoughData> {
        // Most BMCs use SMBIOS's byte order, and are then shown as the operating system shows them.
        let uuid = Uuid::from_bytes_le(*data.first_chunk().ok_or(NotEnoughData)?);
        Ok(SystemUuid::from_bytes(uuid.into_bytes()))
    }
}

impl Request for GetSystemGuid {
    const NAME: &'static str = "Get System GUID";

    /// With these codes the BMC says that it has no GUID. After any other, it may yet give one.
    fn despite(code: Code) -> Option<Option<SystemUuid>> {
        let lacking = [
            Code::InvalidCommand,
            Code::InvalidCommandForLun,
            Code::RequestedDatapointNotPresent,
            Code::SubFunctionDisabled,
        ];
        lacking.contains(&code).then_some(None)
    }
}

/// Its answer is the level that the session now has, or 0 if the request was denied.
#[derive(Clone, Copy)]
pub(super) struct SetSessionPrivilege(pub(super) PrivilegeLevel);

impl From<SetSessionPrivilege> for Message {
    fn from(SetSessionPrivilege(level): SetSessionPrivilege) -> Self {
        Self::new_request(NetFn::App, 0x3b, vec![level.into()])
    }
}

impl IpmiCommand for SetSessionPrivilege {
    type Output = u8;
    type Error = NotEnoughData;

    fn parse_success_response(data: &[u8]) -> Result<u8, NotEnoughData> {
        data.first().map(|level| level & 0x0f).ok_or(NotEnoughData)
    }
}

impl Request for SetSessionPrivilege {
    const NAME: &'static str = "Set Session Privilege Level";

    fn despite(code: Code) -> Option<u8> {
        matches!(code, Code::CommandSpecific(0x80 | 0x81) | Code::InsufficientPrivilege)
            .then_some(0)
    }
}

pub(super) fn close_session(bmc_id: [u8; 4]) -> Message {
    Message::new_request(NetFn::App, 0x3c, bmc_id.into())
}
