//! The gateway's confirmation, as the evidence that a NodeFence keeps.

use fencegate_proto::v1::{self as api, ErrorReason};

use super::{refusal, time};
use crate::controller::cluster::clip;
use crate::controller::crd::Evidence;
use crate::controller::rules::{Cause, Refusal};

/// Only a confirmation that is held under `hold` justifies moving workloads.
pub fn evidence(confirmation: Option<api::Confirmation>, hold: &str) -> Result<Evidence, Refusal> {
    let Some(proof) = confirmation.filter(|it| it.held && it.hold_id == hold) else {
        let message = "the machine is off, but the gateway does not say that it holds it so";
        return Err(refusal(Cause::Gateway(ErrorReason::NotOff), message, "see `fencegate holds`"));
    };
    let basis = match (&proof.attestation, proof.readings.last()) {
        (Some(word), _) => format!("{} {} ({})", Evidence::ATTESTED, word.actor, word.reason),
        (None, last) => {
            let (count, word) = (proof.readings.len(), last.map_or("", |reading| &reading.raw));
            let who = if proof.basis() == api::Basis::Feeds { "every feed" } else { &proof.device };
            let how = if proof.on_agents_word { ", on a fence agent's word" } else { "" };
            let but = if proof.caveat.is_empty() { "" } else { "; caveat: " };
            format!("{who} said {word:?} in {count} readings{how}{but}{}", proof.caveat)
        }
    };
    Ok(Evidence {
        basis: clip(&basis, 600),
        identity_verified: proof.identity_verified,
        found_on: proof.found_on,
        off_since_time: time(proof.off_since_time),
        confirm_time: time(proof.confirm_time),
        crash_dump: clip(&proof.crash_dump, 600),
        has_event_log: proof.has_event_log,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_evidence_says_when_it_rests_on_feeds_and_on_an_agent() {
        let proof = api::Confirmation {
            basis: api::Basis::Feeds.into(),
            readings: vec![api::Reading { raw: "OFF".into(), ..Default::default() }; 4],
            on_agents_word: true,
            held: true,
            ..Default::default()
        };
        let basis = evidence(Some(proof), "").unwrap().basis;
        assert_eq!(basis, "every feed said \"OFF\" in 4 readings, on a fence agent's word");
    }

    #[test]
    fn only_a_confirmation_under_our_own_hold_is_evidence() {
        let proof = |held, id: &str| {
            Some(api::Confirmation { held, hold_id: id.into(), ..Default::default() })
        };
        assert!(evidence(proof(true, "ours"), "ours").is_ok());
        for confirmation in [None, proof(false, "ours"), proof(true, "theirs")] {
            assert!(evidence(confirmation, "ours").is_err());
        }
    }

    #[test]
    fn an_attestation_is_stored_in_the_words_that_every_release_knows_it_by() {
        let word =
            api::Attestation { actor: "ops".into(), reason: "unplugged".into(), ..<_>::default() };
        let read = api::Confirmation { held: true, device: "ipmi://a".into(), ..<_>::default() };
        let attested = api::Confirmation { attestation: Some(word), ..read.clone() };
        let [read, attested] = [read, attested].map(|it| evidence(Some(it), "").unwrap());
        assert_eq!(attested.basis, "attested by ops (unplugged)");
        assert!(attested.is_attested() && !read.is_attested());
    }
}
