//! The commands against a scripted gateway, whose barriers are stuck or prove too little.

use std::sync::Arc;

use fencegate_proto::v1::fencing_service_server::FencingService;
use fencegate_proto::v1::{
    Barrier, BarrierState, Coverage, Hold, HoldState, IsolateRequest, IsolateResponse, Isolation,
    ListHoldsRequest, ListHoldsResponse, ReleaseRequest, ReleaseResponse,
};
use parking_lot::Mutex;
use serde_json::json;
use tonic::{Request, Response, Status};

use crate::cli_odd_gateway::serve;
use crate::cli_power::cli;

type Reply<T> = Result<Response<T>, Status>;

#[derive(Default)]
struct Script {
    releases: Mutex<Vec<ReleaseRequest>>,
}

fn stuck() -> Barrier {
    Barrier {
        address: "snmp://tor?port=e1".into(),
        target: "node-0".into(),
        state: BarrierState::Lifting.into(),
        message: "the account is read-only".into(),
        remedy: "let it write\u{1b}[2J".into(),
        ..Default::default()
    }
}

#[tonic::async_trait]
impl FencingService for Script {
    async fn isolate(&self, _: Request<IsolateRequest>) -> Reply<IsolateResponse> {
        let coverage = Some(Coverage { network: false, csi_drivers: vec!["rbd".into()] });
        let isolation = Some(Isolation { hold_id: "h1".into(), coverage, ..Default::default() });
        Ok(Response::new(IsolateResponse { isolation, hold: None }))
    }

    async fn release(&self, request: Request<ReleaseRequest>) -> Reply<ReleaseResponse> {
        self.releases.lock().push(request.into_inner());
        Ok(Response::new(ReleaseResponse { lifting: vec![stuck()], ..Default::default() }))
    }

    async fn list_holds(&self, _: Request<ListHoldsRequest>) -> Reply<ListHoldsResponse> {
        let hold = Hold {
            state: HoldState::Unconfirmed.into(),
            barriers: vec![Barrier { state: BarrierState::Blocked.into(), blind: true, ..stuck() }],
            isolated_time: Some(Default::default()),
            barrier_breach_count: 2,
            ..Default::default()
        };
        let (holds, lifting) = (vec![hold], vec![stuck()]);
        Ok(Response::new(ListHoldsResponse { holds, lifting, ..Default::default() }))
    }
}

#[tokio::test]
async fn an_isolation_counts_only_for_its_hold_and_coverage_and_never_reads_as_off() {
    let gateway = serve(&Arc::new(Script::default()));
    for flags in ["--hold h2", "--hold h1 --need network", "--hold h1 --need rbd,cephfs"] {
        let output = cli(&gateway, &format!("isolate node-0 {flags}")).await;
        output.exits(1).says("NOT isolated (BAD_REPLY)");
    }
    let text = cli(&gateway, "isolate node-0 --hold h1 --need rbd").await.exits(0);
    let text = text.says("may still be running").says("the volumes of rbd").stdout.to_lowercase();
    assert!(["off", "fenced", "confirmed"].iter().all(|word| !text.contains(word)), "{text}");
    let json = cli(&gateway, "isolate node-0 --hold h1 -o json").await.exits(0).json();
    assert_eq!(
        json!([json["isolated"], json["ok"], json["confirmation"]]),
        json!([true, null, null])
    );

    cli(&gateway, "confirm-isolated node-0").await.exits(2).says("--hold");
    for flags in ["--expect-address 10.0.0.0/24", "--expect-address=", "--need="] {
        cli(&gateway, &format!("isolate node-0 {flags}")).await.exits(2);
    }
}

#[tokio::test]
async fn a_release_is_not_done_until_its_barriers_are_lifted_and_an_override_needs_consent() {
    let script = Arc::new(Script::default());
    let gateway = serve(&script);
    cli(&gateway, "release node-0 --override-isolation").await.exits(2).says("add --yes");
    let text = cli(&gateway, "release node-0 --override-isolation --yes").await.exits(1);
    text.says("may still be isolated (NOT_LIFTED)").says("read-only").says("let it write");
    let json = cli(&gateway, "release node-0 --rebooted -o json").await.exits(1).json();
    assert_eq!(json!([json["ok"], json["lifting"][0]["state"]]), json!([false, "lifting"]));
    let sent = script.releases.lock().clone();
    let sent = Vec::from_iter(sent.iter().map(|it| (it.override_isolation, it.rebooted)));
    assert_eq!(sent, [(true, false), (false, true)]);
}

#[tokio::test]
async fn holds_shows_a_barrier_that_is_blind_was_breached_or_has_outlived_its_hold() {
    let gateway = serve(&Arc::new(Script::default()));
    let text = cli(&gateway, "holds").await.exits(0).says("NOT fully isolated").says("BLIND");
    let text = text.says("barrier breached 2 times").says("lifting").says("let it write");
    assert!(!text.stdout.contains('\u{1b}'));
    let json = cli(&gateway, "holds -o json").await.exits(0).says("is lifting").json();
    assert_eq!(json.as_array().unwrap().len(), 1);
    assert_eq!(json[0]["barriers"][0]["blind"], true);
}
