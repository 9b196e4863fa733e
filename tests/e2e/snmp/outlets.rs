//! snmpd plays each model of PDU.

use std::sync::Arc;
use std::time::Duration;

use fencegate_drivers::{
    Call, Command, DeviceSpec, Driver, Error, ErrorKind, Power, Registry, Switch, Urgency,
};
use fencegate_proto::v1::Basis;
use futures::future::join_all;
use serde_json::json;

use super::{CountingGate, SYS_OBJECT_ID, call, fails, v2c, v3, with_community, with_user};
use crate::support::snmpd::{
    self, AUTH_PASSWORD, COMMUNITY, PRIVACY_PASSWORD, READ_ONLY_COMMUNITY, Snmpd,
};
use crate::support::{Gateway, Rack};

/// Outlet 7 of a model. The OIDs are those under `enterprises`.
pub struct Model {
    id: &'static str,
    name: &'static str,
    state: &'static str,
    /// For off and for on: the state, the object to write, and its value.
    switch: [(i32, &'static str, i32); 2],
    /// Other states, none of which is off.
    others: &'static [i32],
    /// The object that must agree with an off: its value if it does, and one if it does not.
    second: Option<(&'static str, i32, i32)>,
}

#[rustfmt::skip]
pub const MODELS: [Model; 8] = [
    Model { id: "318.1.3.4.5", name: "318.1.1.12.3.5.1.1.2.7", state: "318.1.1.12.3.5.1.1.4.7", others: &[0, 3],
        switch: [(2, "318.1.1.12.3.3.1.1.4.7", 2), (1, "318.1.1.12.3.3.1.1.4.7", 1)],
        second: Some(("318.1.1.12.3.5.1.1.5.7", 2, 1)) },
    Model { id: "318.1.3.4.6", name: "318.1.1.26.9.2.3.1.3.7", state: "318.1.1.26.9.2.3.1.5.7", others: &[0, 3],
        switch: [(1, "318.1.1.26.9.2.4.1.5.7", 2), (2, "318.1.1.26.9.2.4.1.5.7", 1)],
        second: Some(("318.1.1.26.9.2.3.1.6.7", 2, 3)) },
    Model { id: "318.1.3.4.1", name: "318.1.1.4.4.2.1.4.7", state: "318.1.1.4.4.2.1.3.7", others: &[3, 4],
        switch: [(2, "318.1.1.4.4.2.1.3.7", 2), (1, "318.1.1.4.4.2.1.3.7", 1)],
        second: Some(("318.1.1.4.4.2.1.2.7", 2, 1)) },
    Model { id: "534.6.6.7", name: "534.6.6.7.6.1.1.3.0.7", state: "534.6.6.7.6.6.1.2.0.7", others: &[2, 3],
        switch: [(0, "534.6.6.7.6.6.1.3.0.7", 0), (1, "534.6.6.7.6.6.1.4.0.7", 0)],
        second: None },
    Model { id: "13742.6", name: "13742.6.3.5.3.1.3.1.7", state: "13742.6.4.1.2.1.3.1.7", others: &[-1, 0, 2],
        switch: [(8, "13742.6.4.1.2.1.2.1.7", 0), (7, "13742.6.4.1.2.1.2.1.7", 1)],
        second: None },
    Model { id: "1718.3", name: "1718.3.2.3.1.3.1.1.7", state: "1718.3.2.3.1.5.1.1.7", others: &[2, 3, 4, 6],
        switch: [(0, "1718.3.2.3.1.11.1.1.7", 2), (1, "1718.3.2.3.1.11.1.1.7", 1)],
        second: Some(("1718.3.2.3.1.10.1.1.7", 4, 8)) },
    Model { id: "1718.4", name: "1718.4.1.8.2.1.3.1.1.7", state: "1718.4.1.8.5.1.1.1.1.7", others: &[0, 8, 9, 12],
        switch: [(10, "1718.4.1.8.5.1.2.1.1.7", 2), (11, "1718.4.1.8.5.1.2.1.1.7", 1)],
        second: Some(("1718.4.1.8.3.1.1.1.1.7", 2, 1)) },
    Model { id: "3808.1.1.3", name: "3808.1.1.3.3.5.1.1.2.7", state: "3808.1.1.3.3.5.1.1.4.7", others: &[0, 3],
        switch: [(2, "3808.1.1.3.3.3.1.1.4.7", 2), (1, "3808.1.1.3.3.3.1.1.4.7", 1)],
        second: Some(("3808.1.1.3.3.5.1.1.5.7", 2, 1)) },
];

fn private(oid: &str) -> String {
    format!(".1.3.6.1.4.1.{oid}")
}

impl Model {
    /// Makes `pdu` one of these, with an outlet that is on and named `web 1`.
    pub fn install(&self, pdu: &Snmpd) {
        if let Some((second, steady, _)) = self.second {
            pdu.put(&private(second), "integer", steady);
        }
        self.install_without_second(pdu);
    }

    fn install_without_second(&self, pdu: &Snmpd) {
        pdu.put(&private(self.name), "string", "web 1");
        for (state, command, value) in self.switch {
            pdu.allow(&private(command), value, &[(&private(self.state), state)]);
        }
        self.set_on(pdu, true);
        pdu.put(SYS_OBJECT_ID, "objectid", private(self.id));
    }

    pub fn set_on(&self, pdu: &Snmpd, is_on: bool) {
        pdu.put(&private(self.state), "integer", self.switch[usize::from(is_on)].0);
    }

    /// By net-snmp's own client.
    pub async fn is_on(&self, pdu: &Snmpd) -> bool {
        let state = pdu.get(&private(self.state)).await;
        self.switch.iter().position(|it| it.0.to_string() == state).unwrap() == 1
    }
}

pub fn open(spec: DeviceSpec) -> Arc<dyn Driver> {
    Registry::default().open(spec).unwrap()
}

pub async fn power(outlet: &Arc<dyn Driver>) -> Result<Power, Error> {
    Ok(outlet.read(&call()).await?.power)
}

async fn switch(outlet: &Arc<dyn Driver>, to: Switch) -> (Result<(), Error>, [usize; 2]) {
    let gate = CountingGate::default();
    (outlet.switch(Command::new(to, &outlet.profile().place, &gate), &call()).await, gate.counts())
}

#[tokio::test]
async fn a_machine_with_a_dead_bmc_is_fenced_through_each_model() {
    let (rack, mut pdus) = (Rack::new(MODELS.len()).await, Vec::new());
    let mut config = rack.config();
    for (n, model) in MODELS.iter().enumerate() {
        let Some(pdu) = Snmpd::empty().await else { return };
        model.install(&pdu);
        let address = format!("snmp://{}?outlet=7&name=web%201", pdu.address);
        let credentials = ["v3", "v2c"][n % 2];
        config["targets"][n]["feeds"] = json!([{"address": address, "credentials": credentials}]);
        rack.machines[n].set_dead(true);
        pdus.push(pdu);
    }
    config["credentials"]["v3"] = snmpd::credentials();
    config["credentials"]["v2c"] = json!({"communityEnv": "PDU_COMMUNITY"});
    // The feeds are cut once the BMC has been silent this long.
    config["defaults"]["deviceTimeout"] = "5s".into();
    let mut gateway = Gateway::stopped();
    gateway.variables.push(("PDU_COMMUNITY", COMMUNITY.into()));
    gateway.configure(config);
    gateway.launch_logging("info,fencegate=trace,async_snmp=trace").await;

    let api = gateway.api();
    let fence = async |n: usize| api.fence(&format!("node-{n}"), "h").await.unwrap();
    for (n, fenced) in join_all((0..MODELS.len()).map(fence)).await.into_iter().enumerate() {
        assert_eq!(fenced.confirmation.unwrap().basis(), Basis::Feeds);
        assert!(!MODELS[n].is_on(&pdus[n]).await, "{}", MODELS[n].id);
    }
    assert!(!gateway.log().contains("Zq9"));
}

#[tokio::test]
async fn only_the_right_outlets_off_of_a_known_model_is_off() {
    let Some(pdu) = Snmpd::empty().await else { return };
    let at = |query: &str| open(v3(&format!("snmp://{}?{query}", pdu.address)));
    let outlet = at("outlet=7&name=web+1");
    // The PDU is swapped each time, and the last one's objects stay, saying off.
    for model in &MODELS {
        if let Some((second, _, unsteady)) = model.second {
            model.install_without_second(&pdu);
            model.set_on(&pdu, false);
            assert_eq!(power(&outlet).await, Ok(Power::Unknown), "{}", model.id);
            fails(outlet.check(&call()).await, ErrorKind::Refused, second);
            // In the middle of a power cycle, or commanded off with a relay that is not.
            pdu.put(&private(second), "integer", unsteady);
            assert_eq!(power(&outlet).await, Ok(Power::Changing), "{}", model.id);
        }
        model.install(&pdu);
        assert_eq!(power(&outlet).await, Ok(Power::On), "{}", model.id);
        for state in model.others {
            pdu.put(&private(model.state), "integer", state);
            assert_ne!(power(&outlet).await.unwrap(), Power::Off, "{} {state}", model.id);
        }
        for (to, expected) in [(Switch::On, Power::On), (Switch::Off, Power::Off)] {
            assert_eq!(switch(&outlet, to).await, (Ok(()), [1, 0]));
            assert_eq!(power(&outlet).await, Ok(expected));
            assert_eq!(model.is_on(&pdu).await, to == Switch::On);
        }
    }

    pdu.put(SYS_OBJECT_ID, "objectid", private("1718.4"));
    pdu.put(&private("1718.4.1.8.5.1.1.2.1.7"), "integer", 11);
    assert_eq!(power(&at("outlet=7&unit=2")).await, Ok(Power::On));
    fails(power(&at("outlet=7&unit=1")).await, ErrorKind::Refused, "leave `unit` out");
    fails(power(&at("outlet=8")).await, ErrorKind::Refused, "no switched outlet 8");

    pdu.put(&private(MODELS[6].name), "string", "db 1");
    fails(power(&outlet).await, ErrorKind::WrongMachine, "named `db 1`, not `web 1`");
    let (result, copies) = switch(&outlet, Switch::Off).await;
    fails(result, ErrorKind::WrongMachine, "db 1");
    assert_eq!(copies, [0, 0]);

    // A MasterSwitch Plus, and a child of a known id.
    for id in ["318.1.3.4.4", "1718.4.1"] {
        pdu.put(SYS_OBJECT_ID, "objectid", private(id));
        fails(power(&outlet).await, ErrorKind::Refused, id);
    }
}

#[tokio::test]
async fn a_wrong_login_is_named() {
    let Some(pdu) = Snmpd::empty().await else { return };
    MODELS[0].install(&pdu);
    let address = &format!("snmp://{}?outlet=7", pdu.address);
    let user = |login| open(with_user(address, login));
    let wrong = "Zq9-wrong";

    let outlet = user(["nobody", AUTH_PASSWORD, PRIVACY_PASSWORD]);
    fails(power(&outlet).await, ErrorKind::Auth, "no SNMPv3 user");
    let outlet = user(["fence", wrong, PRIVACY_PASSWORD]);
    fails(power(&outlet).await, ErrorKind::Auth, "rejects the `password`");
    let outlet = open(v3(&format!("{address}&auth=sha")));
    fails(power(&outlet).await, ErrorKind::Auth, "another `auth`");
    let outlet = open(v3(&format!("{address}&privacy=none")));
    fails(power(&outlet).await, ErrorKind::Refused, "may not read");

    let silent = [
        (user(["fence", AUTH_PASSWORD, wrong]), "`privacyPassword`"),
        (open(with_community(address, wrong)), "wrong community"),
    ];
    join_all(silent.iter().map(async |(outlet, words)| {
        let call = Call::new(Urgency::Routine, Duration::from_secs(4));
        fails(call.limited(outlet.read(&call)).await, ErrorKind::TimedOut, words);
    }))
    .await;

    let reader = user(["reader", AUTH_PASSWORD, PRIVACY_PASSWORD]);
    for outlet in [reader, open(with_community(address, READ_ONLY_COMMUNITY))] {
        let (result, copies) = switch(&outlet, Switch::Off).await;
        fails(result, ErrorKind::Refused, "write access");
        assert_eq!((copies, MODELS[0].is_on(&pdu).await), ([1, 1], true));
    }
}

#[test]
fn an_outlet_has_one_place_and_a_mistake_quotes_no_secret() {
    for spec in [
        v2c("snmp://pdu.example?outlet=7"),
        v3("SNMP://PDU.example.:161/?name=a@b&outlet=07&auth=SHA-512&privacy=aes256"),
    ] {
        assert_eq!(open(spec).profile().place, "snmp://pdu.example?outlet=7");
    }
    let good = "snmp://pdu.example?outlet=7";
    for (spec, words) in [
        (v2c("snmp://Zq9@pdu.example?outlet=7"), "`credentials`"),
        (v2c("snmp://pdu.example?outlet=7&community=Zq9"), "`credentials`"),
        (v2c("snmp://pdu.example?outlet=7&Zq9"), "unknown key"),
        (v2c("snmp://pdu.example?outlet=7&outlet=8"), "twice"),
        (v2c("snmp://pdu.example?outlet=0"), "from 1"),
        (v2c("snmp://pdu.example?port=Ethernet7"), "`ports`"),
        (v3("snmp://pdu.example?outlet=7&privacy=des"), "aes"),
        (with_user(good, ["fence", "Zq9", PRIVACY_PASSWORD]), "8 bytes"),
    ] {
        let message = Registry::default().open(spec).err().unwrap().message;
        assert!(message.contains(words) && !message.contains("Zq9"), "{message}");
    }
}
