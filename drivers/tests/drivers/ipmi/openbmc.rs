//! What OpenBMC does differently.

use fencegate_drivers::ErrorKind;
use fencegate_sim::ipmi::Quirk::{IgnoresUnknownSuites, ImposesSuite, OnlyIpmi2, UntaggedRefusals};

use super::*;
use crate::support::failure;

#[tokio::test]
async fn an_off_must_last_15_seconds_unless_something_rules_openbmc_out() {
    for (quirks, suites, query, seconds) in [
        (&[OnlyIpmi2][..], &[17][..], "", 15),
        (&[OnlyIpmi2], &[17, 3], "?cipher=3", 15),
        (&[OnlyIpmi2, IgnoresUnknownSuites], &[3], "", 15),
        (&[OnlyIpmi2], &[3], "", 0),
        (&[OnlyIpmi2, ImposesSuite], &[3], "", 0),
        (&[], &[17], "", 0),
        (&[OnlyIpmi2], &[17], "?earlyoff=false", 0),
        (&[], &[3], "?earlyoff=true", 15),
    ] {
        let builder = quirks.iter().copied().fold(Bmc::builder().suites(suites), Builder::quirk);
        let (_, _bmc, device) = start_with(builder, query).await;
        let case = format!("{quirks:?} {suites:?} {query}");
        assert_eq!(device.read().await.unwrap().early_off.as_secs(), seconds, "{case}");
        // The next session starts with the suite that worked.
        device.driver.close().await;
        let said = granted(&device).await;
        assert_eq!(
            said.contains("15s") && said.contains("earlyoff"),
            seconds > 0,
            "{case}: {said}"
        );
    }
}

#[tokio::test]
async fn a_refusal_without_a_tag_is_a_rejection_with_a_back_off() {
    let builder = || Bmc::builder().quirk(UntaggedRefusals);
    for (builder, cause) in [
        (builder().credentials("root", PASSWORD), "no user `admin`"),
        (builder().privilege_limit(2), "privilege level"),
    ] {
        let (_, bmc, device) = start_with(builder, "").await;
        for _ in 0..3 {
            assert!(failure(device.read().await, ErrorKind::Auth).contains(cause));
        }
        assert_eq!(bmc.counts().proposals, 1);
    }
}
