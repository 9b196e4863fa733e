//! The gateway in front of moto, with boto3 as the witness, and in front of the EC2 simulator.

use std::path::Path;
use std::process::Command;

use fencegate_proto::v1::{ErrorReason, HoldState, Power};
use fencegate_sim::ec2::{Ec2, KEY_ID, SECRET_KEY};
use fencegate_sim::{Lie, Machine, Report};
use serde_json::{Value, json};
use tokio::net::TcpStream;

use crate::support::{Gateway, Process, eventually, free_port, lab, markdown, refused, run};

/// Keeps a program away from every real service, whatever it would fall back to.
fn confine<'a>(command: &'a mut Command, mock: &str) -> &'a mut Command {
    command
        .env("AWS_EC2_METADATA_DISABLED", "true")
        .envs(["AWS_ENDPOINT_URL", "AWS_EC2_METADATA_SERVICE_ENDPOINT"].map(|name| (name, mock)))
}

async fn serve(gateway: &Gateway, mock: &str, variables: &[(&str, &str)]) -> Process {
    let mut command = gateway.command(&["serve", "--config", "fencegate.yaml"]);
    confine(&mut command, mock).envs(variables.iter().copied());
    let mut process = Process::spawn(&mut command, &gateway.path("fencegate.log"));
    process.ready(async || gateway.is_serving().await).await;
    process
}

fn config(credentials: &Value, targets: &[Value]) -> Value {
    json!({
        "defaults": {"deviceTimeout": "60s", "settle": "100ms", "probeInterval": "never"},
        "budgets": [],
        "credentials": credentials,
        "targets": targets,
    })
}

fn python(program: &Path, home: &Path, mock: &str) -> Command {
    let mut command = Command::new(program);
    confine(command.env_clear(), mock).env("HOME", home).current_dir(home);
    command.envs([("AWS_ACCESS_KEY_ID", "unused"), ("AWS_SECRET_ACCESS_KEY", "unused")]);
    command
}

fn documented_policy() -> Value {
    let block = markdown::code(include_str!("../../docs/ec2.md"), "json").next().unwrap();
    serde_json::from_str(block).unwrap()
}

#[tokio::test]
async fn moto_accepts_the_signatures_and_the_documented_policy_is_enough() {
    let Some([server]) = lab::tools(["moto_server"]) else { return };
    let (gateway, port) = (Gateway::stopped(), free_port());
    let (url, home) = (format!("http://127.0.0.1:{port}"), gateway.path(""));
    let mut command = python(&server, &home, &url);
    command
        .args(["-H", "127.0.0.1", "-p", &port.to_string()])
        .env("MOTO_EC2_LOAD_DEFAULT_AMIS", "false");
    let mut moto = Process::spawn(&mut command, &gateway.path("moto.log"));
    moto.ready(async || TcpStream::connect(("127.0.0.1", port)).await.is_ok()).await;
    let witness = async |action: &str, argument: &Value| {
        let mut command =
            python(&server.canonicalize().unwrap().with_file_name("python"), &home, &url);
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/e2e/ec2_witness.py");
        command.args([script, &url, action, &argument.to_string()]);
        run(command).await.exits(0).json()
    };
    let account = witness("prepare", &documented_policy()).await;
    let id = |name: &str| account["ids"][name].as_str().unwrap_or("i-0123456789abcdef0");
    let states = async || {
        let states = witness("states", &account["keys"]["witness"]).await;
        ["plain", "protected", "local-disk"]
            .map(|name| states[id(name)].as_str().unwrap().to_owned())
    };

    let mut keys = account["keys"].clone();
    keys["forger"] = json!({"username": keys["fencer"]["username"], "password": "wrong"});
    let target = |name: &str, instance: &str, credentials: &str| {
        let address = format!("aws:///eu-west-1a/{}", id(instance));
        json!({"name": name, "devices": [{"address": address, "credentials": credentials, "endpoint": url}]})
    };
    let names = ["plain", "protected", "local-disk", "terminated", "missing"];
    let mut targets = names.map(|name| target(name, name, "fencer")).to_vec();
    targets.extend(["reader", "forger"].map(|name| target(name, "plain", name)));
    gateway.configure(config(&keys, &targets));
    let _serving = serve(&gateway, &url, &[]).await;

    let api = gateway.api();
    gateway.cli(&["check", "plain"]).await.exits(0).says("dry run");
    for (name, cause) in [
        ("protected", "stop protection"),
        ("local-disk", "instanceStore=discard"),
        ("reader", "allow ec2:StopInstances"),
        ("forger", "AuthFailure"),
        ("missing", "lists no instance"),
    ] {
        gateway.cli(&["check", name]).await.exits(1).says(cause);
    }
    for name in ["protected", "local-disk", "reader"] {
        api.power_off(name).await.unwrap_err();
    }
    refused(api.power_off("forger").await, ErrorReason::DeviceAuthFailed);
    assert_eq!(states().await, ["running"; 3]);

    api.fence("terminated", "incident-1").await.unwrap();
    let confirmation = api.fence("plain", "incident-2").await.unwrap().confirmation.unwrap();
    assert!(confirmation.held && confirmation.found_on, "{confirmation:?}");
    assert_eq!(states().await, ["stopped", "running", "running"]);
    api.release("plain", "incident-2").await.unwrap();
    api.power_on("plain").await.unwrap();
    assert_eq!(states().await, ["running"; 3]);
    assert!(!gateway.log().contains(keys["fencer"]["password"].as_str().unwrap()));
}

#[tokio::test]
async fn with_a_web_identity_a_fence_waits_until_the_instance_has_really_stopped() {
    let (ec2, machine, gateway) = (Ec2::start().await.unwrap(), Machine::new(), Gateway::stopped());
    let target = json!({"name": "node", "devices": [{"address": ec2.launch(&machine)}]});
    gateway.configure(config(&json!({}), &[target]));
    gateway.write("token", "workload-token");
    ec2.with(|account| account.workload_token = "workload-token".into());
    let variables = [
        ("AWS_REGION", "eu-west-1"),
        ("AWS_ROLE_ARN", "arn:aws:iam::123456789012:role/fencing"),
        ("AWS_WEB_IDENTITY_TOKEN_FILE", "token"),
    ];
    let _serving = serve(&gateway, &ec2.url(), &variables).await;
    let api = gateway.api();
    assert_eq!(api.status("node").await.unwrap(), Power::On);

    machine.ignore_commands(true);
    let fence = api.spawn_fence("node", "incident-1");
    eventually("the stop", async || !machine.commands().is_empty()).await;
    for report in [Report::PoweringOff, Report::Suspended] {
        machine.lie(Lie::Script(vec![report; 1000]));
        let enough = ec2.count("DescribeInstances") + 3;
        eventually("readings", async || ec2.count("DescribeInstances") >= enough).await;
        assert!(!fence.is_finished());
    }
    machine.set_on(false);
    machine.lie(Lie::None);
    assert!(fence.await.unwrap().unwrap().confirmation.unwrap().held);
    assert!(
        ["workload-token", "temporary/secret", "session/token"]
            .iter()
            .all(|s| !gateway.log().contains(s))
    );
}

#[tokio::test]
async fn a_group_that_terminates_a_held_instance_does_not_breach_the_hold() {
    let (ec2, machine, gateway) = (Ec2::start().await.unwrap(), Machine::new(), Gateway::stopped());
    let id = ec2.launch(&machine);
    let target =
        json!({"name": "node", "devices": [{"address": format!("aws:///eu-west-1a/{id}")}]});
    gateway.configure(config(&json!({}), &[target]));
    let keys = [("AWS_ACCESS_KEY_ID", KEY_ID), ("AWS_SECRET_ACCESS_KEY", SECRET_KEY)];
    let _serving = serve(&gateway, &ec2.url(), &keys).await;
    let api = gateway.api();
    api.fence("node", "incident-1").await.unwrap();

    for (state, power) in [("shutting-down", Power::Unknown), ("terminated", Power::Off)] {
        ec2.change(&id, |instance| instance.termination = Some(state));
        // A status may share a reading that was under way.
        eventually(state, async || api.status("node").await.unwrap() == power).await;
    }
    gateway.cli(&["confirm-off", "node", "--hold", "incident-1"]).await.exits(0);
    ec2.with(|account| account.instances.clear());
    gateway.cli(&["confirm-off", "node", "--timeout", "1s"]).await.exits(1);
    let hold = api.holds().await.remove(0);
    assert_eq!((hold.state(), hold.breach_count), (HoldState::Confirmed, 0));
    assert_eq!(ec2.count("StopInstances"), 1);
}

#[tokio::test]
async fn a_provider_fences_only_the_instances_with_its_tag() {
    let (ec2, gateway) = (Ec2::start().await.unwrap(), Gateway::stopped());
    let machines = [Machine::new(), Machine::new()];
    let [ours, theirs] = machines.each_ref().map(|machine| ec2.launch(machine));
    ec2.change(&ours, |instance| instance.tags.push(("cluster".into(), "prod".into())));
    let mut config = config(&json!({}), &[]);
    config["providers"] =
        json!([{"address": "aws://?region=eu-west-1", "scope": {"tag": "cluster=prod"}}]);
    gateway.configure(config);
    let keys = [("AWS_ACCESS_KEY_ID", KEY_ID), ("AWS_SECRET_ACCESS_KEY", SECRET_KEY)];
    let _serving = serve(&gateway, &ec2.url(), &keys).await;

    let api = gateway.api();
    refused(api.fence(&format!("aws:///eu-west-1a/{theirs}"), "a").await, ErrorReason::OutOfScope);
    let name = format!("aws:///eu-west-1a/{ours}");
    let another = format!("aws:///eu-west-1a/{theirs}");
    gateway.cli(&["off", &name, "--expect-provider-id", &another]).await.exits(1).says(&theirs);
    assert!(machines[0].is_on());
    assert!(api.fence(&name, "b").await.unwrap().confirmation.unwrap().identity_verified);
    // Another spelling of the providerID is under the same hold.
    refused(api.power_on(&format!("aws:////{ours}")).await, ErrorReason::Held);
    assert_eq!(machines.map(|machine| machine.is_on()), [false, true]);
}
