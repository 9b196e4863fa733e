//! Compares what the binary shows its users with a stored list, which may only grow.

mod cluster;
mod declared;
mod printed;

use std::collections::BTreeSet;
use std::{env, fs};

use crate::support::snmpd::Snmpd;

const LIST: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/e2e/compatibility/surface.txt");
const UPDATE: &str = "FENCEGATE_UPDATE_SURFACE";

/// One line for each thing that a program could rely on. The first word is its kind.
type Surface = BTreeSet<String>;

#[tokio::test]
async fn nothing_public_has_gone_and_all_that_is_new_is_listed() {
    let Some(switch) = Snmpd::switch(&[printed::PORT]).await else { return };
    let mut found = Surface::new();
    declared::flags(&mut found).await;
    declared::configuration_keys(&mut found).await;
    declared::crd_fields(&mut found).await;
    declared::notification_events(&mut found).await;
    declared::reasons(&mut found);
    declared::chart_values(&mut found);
    printed::json_keys_and_gateway_metrics(switch, &mut found).await;
    printed::controller_metrics(&mut found).await;

    let listed: Surface = fs::read_to_string(LIST).unwrap().lines().map(Into::into).collect();
    let gone: Vec<_> = listed.difference(&found).collect();
    assert!(gone.is_empty(), "programs may rely on these, which have gone: {gone:#?}");
    if env::var_os(UPDATE).is_some() {
        return fs::write(LIST, Vec::from_iter(found).join("\n") + "\n").unwrap();
    }
    let new: Vec<_> = found.difference(&listed).collect();
    assert!(new.is_empty(), "to promise these for good, run this test with {UPDATE}=1: {new:#?}");
}
