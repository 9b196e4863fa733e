//! The PDUs that are known, from their makers' MIBs.
//!
//! One's number for off is another's for on, so a model is chosen by its exact `sysObjectID`.

use async_snmp::{Oid, Value};

use super::message::oid;
use crate::{Power, Switch};

const ENTERPRISES: &[u32] = &[1, 3, 6, 1, 4, 1];

/// Its OIDs are those under [`ENTERPRISES`], without the outlet's index.
pub(super) struct Model {
    pub(super) title: &'static str,
    object_ids: &'static [&'static [u32]],
    /// The number of the first unit, if several can be linked.
    pub(super) first_unit: Option<u32>,
    /// The index has the number of an inlet before the outlet's. Only the first is used.
    has_inlets: bool,
    name: &'static [u32],
    state: &'static [u32],
    off: &'static [i32],
    on: &'static [i32],
    changing: &'static [i32],
    /// A second column, and its values under which an off is there to stay. An outlet also
    /// reads off in the middle of a power cycle.
    steady: Option<(&'static [u32], &'static [i32])>,
    switch_off: (&'static [u32], i32),
    switch_on: (&'static [u32], i32),
}

const APC_RPDU: Model = Model {
    title: "APC rPDU",
    // Some AP7941s repeat the end of their id.
    object_ids: &[&[318, 1, 3, 4, 5], &[318, 1, 3, 4, 5, 1, 3, 4, 5]],
    first_unit: None,
    has_inlets: false,
    name: &[318, 1, 1, 12, 3, 5, 1, 1, 2],
    state: &[318, 1, 1, 12, 3, 5, 1, 1, 4],
    off: &[2],
    on: &[1],
    changing: &[],
    steady: Some((&[318, 1, 1, 12, 3, 5, 1, 1, 5], &[2])),
    switch_off: (&[318, 1, 1, 12, 3, 3, 1, 1, 4], 2),
    switch_on: (&[318, 1, 1, 12, 3, 3, 1, 1, 4], 1),
};

pub(super) static MODELS: [Model; 8] = [
    APC_RPDU,
    Model {
        title: "APC MasterSwitch",
        // Not 3 and 4, the VM and the Plus, which have tables of their own.
        object_ids: &[&[318, 1, 3, 4, 1], &[318, 1, 3, 4, 2]],
        name: &[318, 1, 1, 4, 4, 2, 1, 4],
        state: &[318, 1, 1, 4, 4, 2, 1, 3],
        steady: Some((&[318, 1, 1, 4, 4, 2, 1, 2], &[2])),
        switch_off: (&[318, 1, 1, 4, 4, 2, 1, 3], 2),
        switch_on: (&[318, 1, 1, 4, 4, 2, 1, 3], 1),
        ..APC_RPDU
    },
    Model {
        title: "APC rPDU2",
        object_ids: &[&[318, 1, 3, 4, 6]],
        name: &[318, 1, 1, 26, 9, 2, 3, 1, 3],
        state: &[318, 1, 1, 26, 9, 2, 3, 1, 5],
        off: &[1],
        on: &[2],
        steady: Some((&[318, 1, 1, 26, 9, 2, 3, 1, 6], &[2])),
        switch_off: (&[318, 1, 1, 26, 9, 2, 4, 1, 5], 2),
        switch_on: (&[318, 1, 1, 26, 9, 2, 4, 1, 5], 1),
        ..APC_RPDU
    },
    Model {
        title: "CyberPower",
        object_ids: &[&[3808, 1, 1, 3]],
        name: &[3808, 1, 1, 3, 3, 5, 1, 1, 2],
        state: &[3808, 1, 1, 3, 3, 5, 1, 1, 4],
        steady: Some((&[3808, 1, 1, 3, 3, 5, 1, 1, 5], &[2])),
        switch_off: (&[3808, 1, 1, 3, 3, 3, 1, 1, 4], 2),
        switch_on: (&[3808, 1, 1, 3, 3, 3, 1, 1, 4], 1),
        ..APC_RPDU
    },
    Model {
        title: "Eaton ePDU G2/G3",
        object_ids: &[&[534, 6, 6, 7]],
        first_unit: Some(0),
        has_inlets: false,
        name: &[534, 6, 6, 7, 6, 1, 1, 3],
        state: &[534, 6, 6, 7, 6, 6, 1, 2],
        off: &[0],
        on: &[1],
        changing: &[2, 3],
        steady: None,
        // The value is a delay in seconds.
        switch_off: (&[534, 6, 6, 7, 6, 6, 1, 3], 0),
        switch_on: (&[534, 6, 6, 7, 6, 6, 1, 4], 0),
    },
    Model {
        title: "Raritan PX2/PX3",
        object_ids: &[&[13742, 6]],
        first_unit: Some(1),
        has_inlets: false,
        name: &[13742, 6, 3, 5, 3, 1, 3],
        state: &[13742, 6, 4, 1, 2, 1, 3],
        off: &[8],
        on: &[7],
        changing: &[],
        steady: None,
        switch_off: (&[13742, 6, 4, 1, 2, 1, 2], 0),
        switch_on: (&[13742, 6, 4, 1, 2, 1, 2], 1),
    },
    Model {
        title: "ServerTech Sentry3",
        object_ids: &[&[1718, 3]],
        first_unit: Some(1),
        has_inlets: true,
        name: &[1718, 3, 2, 3, 1, 3],
        state: &[1718, 3, 2, 3, 1, 5],
        off: &[0],
        on: &[1],
        changing: &[2, 3],
        // The control state: idleOff, wakeOff, off, lockedOff or eventOff.
        steady: Some((&[1718, 3, 2, 3, 1, 10], &[0, 2, 4, 6, 14])),
        switch_off: (&[1718, 3, 2, 3, 1, 11], 2),
        switch_on: (&[1718, 3, 2, 3, 1, 11], 1),
    },
    Model {
        title: "ServerTech Sentry4",
        object_ids: &[&[1718, 4]],
        first_unit: Some(1),
        has_inlets: true,
        name: &[1718, 4, 1, 8, 2, 1, 3],
        state: &[1718, 4, 1, 8, 5, 1, 1],
        off: &[10, 14],
        on: &[1, 3, 5, 11, 15, 17],
        changing: &[8, 9, 12, 13, 18, 19],
        // The state above is only what was commanded. This is what the outlet does: 2 is off.
        steady: Some((&[1718, 4, 1, 8, 3, 1, 1], &[2])),
        switch_off: (&[1718, 4, 1, 8, 5, 1, 2], 2),
        switch_on: (&[1718, 4, 1, 8, 5, 1, 2], 1),
    },
];

/// An outlet's unit, if it is not the first, and its number.
pub(super) type Position = (Option<u32>, u32);

impl Model {
    pub(super) fn find(object_id: &Value) -> Option<&'static Self> {
        let id = object_id.as_oid()?.arcs().strip_prefix(ENTERPRISES)?;
        MODELS.iter().find(|model| model.object_ids.contains(&id))
    }

    /// The outlet's name, its state, and the second argument of [`power`](Self::power).
    pub(super) fn objects(&self, at: Position) -> [Oid; 3] {
        let steady = self.steady.map_or(self.state, |(column, _)| column);
        [self.name, self.state, steady].map(|column| self.object(column, at))
    }

    pub(super) fn command(&self, to: Switch, at: Position) -> (Oid, i32) {
        let (column, value) = if to == Switch::Off { self.switch_off } else { self.switch_on };
        (self.object(column, at), value)
    }

    fn object(&self, column: &[u32], (unit, number): Position) -> Oid {
        let unit = self.first_unit.map(|first| unit.unwrap_or(first));
        let index = unit.into_iter().chain(self.has_inlets.then_some(1)).chain([number]);
        oid(ENTERPRISES, &Vec::from_iter(column.iter().copied().chain(index)))
    }

    /// Whether an off could not be told from a power cycle, for want of the second column.
    pub(super) fn lacks_second(&self, second: &Value) -> bool {
        self.steady.is_some() && second.as_i32().is_none()
    }

    pub(super) fn power(&self, state: &Value, second: &Value) -> Power {
        let is_steady = match self.steady {
            None => Some(true),
            Some((_, steady)) => second.as_i32().map(|it| steady.contains(&it)),
        };
        match state {
            Value::Integer(state) if self.off.contains(state) => match is_steady {
                Some(true) => Power::Off,
                Some(false) => Power::Changing,
                // The account's view may hide the column, and with it a power cycle.
                None => Power::Unknown,
            },
            Value::Integer(state) if self.on.contains(state) => Power::On,
            Value::Integer(state) if self.changing.contains(state) => Power::Changing,
            _ => Power::Unknown,
        }
    }
}
