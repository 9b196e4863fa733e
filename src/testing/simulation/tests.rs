//! The seeds that CI runs, the proof that they can fail, and the long run of `hack/simulate`.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::isolation::{BarrierKind, Volume};
use super::scenario::{CallKind, Fault, Kind, Scenario, Setting};
use super::world::{Counts, Promise};
use super::{Rule, run};

const MAX_FAILURES: usize = 20;
const MAX_TRIES: usize = 3000;

/// A loop that never yields cannot be stopped from within its run, but its seed can be named.
fn name_if_stuck<T>(seed: u64, work: impl FnOnce() -> T) -> T {
    let (_running, ended) = mpsc::channel::<()>();
    thread::spawn(move || {
        if ended.recv_timeout(Duration::from_secs(60)) == Err(RecvTimeoutError::Timeout) {
            eprintln!("seed {seed} has run for a minute: a task may loop without yielding");
        }
    });
    work()
}

/// Runs the seeds on all cores, and fails with those that break a promise.
fn sweep(seeds: Range<u64>) -> Counts {
    let next = AtomicU64::new(seeds.start);
    let (total, failures) = (Mutex::new(Counts::default()), Mutex::new(Vec::new()));
    let work = || {
        let turns = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        for seed in turns.take_while(|it| *it < seeds.end && failures.lock().len() < MAX_FAILURES) {
            let report = name_if_stuck(seed, || run(seed, None, false));
            *total.lock() += report.counts;
            if let Some((promise, what)) = report.violation {
                failures
                    .lock()
                    .push(format!("hack/simulate --trace {seed}  # {promise:?}: {what}"));
            }
        }
    };
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(work);
        }
    });
    let failures = failures.into_inner();
    assert!(failures.is_empty(), "these seeds break a promise:\n{}", failures.join("\n"));
    total.into_inner()
}

#[test]
fn no_quick_seed_breaks_a_promise() {
    let counts = sweep(0..400);
    assert!(
        counts.confirmations > 400
            && counts.isolations > 40
            && counts.evictions > 40
            && counts.terms > 500,
        "{counts:?}"
    );
}

#[test]
fn one_seed_gives_one_trace() {
    let traces = || (0..24).map(|seed| run(seed, None, true).trace).collect::<Vec<_>>();
    // Another thread has other keys for its hash maps.
    let (here, there) = (traces(), thread::spawn(traces).join().unwrap());
    for (seed, (here, there)) in here.iter().zip(&there).enumerate() {
        assert!(here == there, "seed {seed}:\n{here}\n{there}");
    }
    assert_ne!(here[1], here[2]);
}

/// Whether a scenario is likely to miss the rule. Skipping the others only saves time.
fn tries(rule: Rule, scenario: &Scenario) -> bool {
    use Fault::*;
    // One fault often hides another.
    let has = |faults: &[Fault]| {
        faults.iter().all(|fault| scenario.has(*fault)) && scenario.faults.len() <= faults.len() + 3
    };
    let has_device = |kind| scenario.has_device(0, kind);
    let has_target = |name| scenario.targets.iter().any(|spec| spec.name == name);
    let has_calls = |kind| scenario.call_kinds.contains(&kind);
    let (is_shared, is_small) = (scenario.gateways > 1, scenario.running.len() == 1);
    let is_plain = !scenario.has_stale_attestation && scenario.longest_latency().is_zero();
    let is_race = scenario.has_racer && scenario.callers == 0;
    let needs_both = matches!(
        rule,
        Rule::CoveredVolumes
            | Rule::SilenceBehindPorts
            | Rule::RebootBeforeLift
            | Rule::LiftBeforeUntaint
    );
    let needs_cluster = needs_both
        || matches!(
            rule,
            Rule::ProofBeforeEviction
                | Rule::Versions
                | Rule::SpareReplacements
                | Rule::BackMeansRunning
                | Rule::Quorums
                | Rule::WaitForProof
                | Rule::SlowKubelets
                | Rule::ProbeProvesNothing
        );
    let needs_barriers = needs_both
        || matches!(
            rule,
            Rule::ReadBack
                | Rule::BarrierSettle
                | Rule::EveryBarrier
                | Rule::LateLift
                | Rule::LateBlock
                | Rule::ExpectedAddresses
                | Rule::HeardSinceShut
                | Rule::WriterGone
                | Rule::PutBack
                | Rule::LiftOnlyOwn
                | Rule::OffUnderIsolation
        );
    let barriers = || scenario.barriers.iter();
    let lacks = |kind| is_small && barriers().any(|it| it.kind == kind && !it.is_listed);
    let only_storage = |volume| {
        scenario.volumes == [volume]
            && barriers().all(|it| it.kind == BarrierKind::Blocklist && it.is_listed)
    };
    needs_cluster == (scenario.controllers > 0)
        && needs_barriers != scenario.barriers.is_empty()
        && match rule {
            Rule::OnlyOffIsOff => has(&[DeadDevice]) && is_small,
            Rule::Settle => has(&[StaleReading]) && is_small,
            Rule::OffAlwaysSent => has_device(Kind::Stuck),
            Rule::Identity => has_target("crossed"),
            Rule::Veto => has_device(Kind::Liar) && has_calls(CallKind::ConfirmOff),
            Rule::Disputes => has_device(Kind::Liar) && has(&[DeadDevice]),
            // An outlet that reads live blocks the proof anyway, so the second must be unreadable.
            Rule::EveryFeed => {
                scenario.outlets_of(0).len() == 2
                    && scenario.has_stale_attestation
                    && has(&[DeadDevice])
            }
            Rule::PowerOnWindow => has(&[LateCommand]) && is_race,
            Rule::OverlappingWindows => {
                has(&[LateCommand, RepeatedCommand]) && is_small && !scenario.running[0] && is_plain
            }
            Rule::StaleOn => has(&[LateCommand, StaleReading]) && is_race,
            Rule::Aliases => has_target("alias"),
            Rule::HoldRefusesPowerOn => scenario.holds_last && scenario.callers > 1,
            Rule::Watch => has(&[Button]) && scenario.holds_last,
            Rule::SpentIds | Rule::Versions => has(&[Network]) && is_small,
            Rule::VoidAttestation => {
                has(&[FailedReading])
                    && has_calls(CallKind::Attest)
                    && has_calls(CallKind::ConfirmOff)
                    && is_small
                    && !scenario.running[0]
            }
            Rule::Budgets => scenario.budget.is_some(),
            Rule::Maintenance => has_calls(CallKind::Maintain),
            Rule::DurableWrite => has(&[Crash, StoreError]),
            Rule::LeaseDeadline => is_shared && has(&[Pause, StoreError]) && scenario.holds_last,
            Rule::ProofOfLead => is_shared && has(&[Deposal, LateCommand]) && is_race,
            Rule::CallersWord => scenario.has_stale_attestation && scenario.sends_alive_ago,
            Rule::AttestationEndsWithHold => scenario.has_stale_attestation,
            Rule::OutletVoidsAttestation => {
                scenario.has_stale_attestation && !scenario.outlets_of(0).is_empty()
            }
            Rule::SharedOutlets => scenario.has_shared_outlet() && scenario.starts_with_dead_device,
            Rule::DoubtBusy => has(&[FalseDecline, LateCommand]) && is_race,
            Rule::BlindWatch => has(&[LastingOutage, Button]) && scenario.has_lasting_hold(),
            Rule::ReadBack | Rule::EveryBarrier => {
                barriers().count() > 1 && barriers().any(|it| !it.lag.is_zero())
            }
            Rule::BarrierSettle => has(&[StrayReading]),
            Rule::LateLift | Rule::LateBlock => {
                has(&[LateCommand]) && is_small && !scenario.holds_last
            }
            Rule::ExpectedAddresses => lacks(BarrierKind::Blocklist),
            Rule::HeardSinceShut => lacks(BarrierKind::Port) && scenario.running[0] && has(&[]),
            Rule::LiftOnlyOwn => barriers().any(|it| it.starts_blocked),
            Rule::WriterGone | Rule::PutBack | Rule::OffUnderIsolation => has(&[]),
            Rule::BackMeansRunning => scenario.setting == Setting::BootAtRelease,
            Rule::Quorums => scenario.setting == Setting::Quorum,
            Rule::WaitForProof => scenario.setting == Setting::SlowProofs,
            Rule::SlowKubelets => scenario.setting == Setting::SlowKubelets,
            Rule::ProbeProvesNothing => has(&[BlockedProbes]),
            Rule::CoveredVolumes => only_storage(Volume::OverIp),
            Rule::SilenceBehindPorts => {
                lacks(BarrierKind::Port)
                    && scenario.volumes[0] != Volume::FibreChannel
                    && !scenario.has(Network)
                    && !scenario.has(Pause)
            }
            Rule::RebootBeforeLift => only_storage(Volume::Blocklisted),
            Rule::LiftBeforeUntaint => {
                only_storage(Volume::Blocklisted) && barriers().any(|it| it.balks)
            }
            Rule::ProofBeforeEviction | Rule::SpareReplacements => true,
        }
}

fn find_violation_without(rule: Rule) {
    let seeds = (0..).filter(|seed| tries(rule, &Scenario::of(*seed))).take(MAX_TRIES);
    for (tried, seed) in (1..).zip(seeds) {
        // To get stuck is no breach of safety.
        let violation = run(seed, Some(rule), false).violation;
        let harm = violation.filter(|it| (it.0 == Promise::Recovery) == rule.is_for_recovery());
        if let Some((promise, what)) = harm {
            assert_eq!(
                run(seed, None, false).violation,
                None,
                "seed {seed} fails with the rule too"
            );
            return println!("without {rule:?}: seed {seed}, try {tried}, {promise:?}: {what}");
        }
    }
    panic!("the simulation does not miss {rule:?}");
}

macro_rules! missed {
    ($($test:ident: $rule:ident,)*) => {$(
        #[test]
        fn $test() {
            super::find_violation_without(super::Rule::$rule);
        }
    )*};
}

mod finds_a_violation_without {
    missed! {
        the_allow_list_of_states: OnlyOffIsOff,
        settling: Settle,
        the_off_that_is_always_sent: OffAlwaysSent,
        identity: Identity,
        the_veto: Veto,
        disputes: Disputes,
        every_feed: EveryFeed,
        the_power_on_window: PowerOnWindow,
        overlapping_windows: OverlappingWindows,
        doubt_of_an_early_on: StaleOn,
        aliases: Aliases,
        the_refusal_to_power_on: HoldRefusesPowerOn,
        the_watch: Watch,
        spent_ids: SpentIds,
        the_voiding_of_attestations: VoidAttestation,
        the_callers_sign_of_life: CallersWord,
        the_end_of_an_attestation_with_its_hold: AttestationEndsWithHold,
        the_voiding_by_a_live_outlet: OutletVoidsAttestation,
        shared_outlets: SharedOutlets,
        doubt_of_a_busy_reply: DoubtBusy,
        showing_a_blind_watch: BlindWatch,
        budgets: Budgets,
        maintenance: Maintenance,
        the_durable_write: DurableWrite,
        the_leaders_own_deadline: LeaseDeadline,
        the_proof_of_lead: ProofOfLead,
        reading_a_barrier_back: ReadBack,
        settling_of_barriers: BarrierSettle,
        every_barrier: EveryBarrier,
        waiting_out_a_late_lift: LateLift,
        lifting_a_late_block: LateBlock,
        expected_addresses: ExpectedAddresses,
        the_callers_word_on_shut_ports: HeardSinceShut,
        grounds_for_a_lift: WriterGone,
        putting_a_barrier_back: PutBack,
        lifting_only_its_own: LiftOnlyOwn,
        the_off_under_an_isolation: OffUnderIsolation,
        proof_before_eviction: ProofBeforeEviction,
        sparing_replacements: SpareReplacements,
        the_check_that_a_node_is_back: BackMeansRunning,
        quorums: Quorums,
        covering_every_volume: CoveredVolumes,
        silence_behind_shut_ports: SilenceBehindPorts,
        a_reboot_before_the_lift: RebootBeforeLift,
        the_lift_before_the_untaint: LiftBeforeUntaint,
        waiting_for_a_slow_proof: WaitForProof,
        allowing_for_slow_kubelets: SlowKubelets,
        doubt_of_a_lost_probe: ProbeProvesNothing,
        versions_on_writes: Versions,
    }
}

fn number(variable: &str) -> u64 {
    std::env::var(variable).expect("run this through hack/simulate").parse().unwrap()
}

#[test]
#[ignore = "run by hack/simulate"]
fn many_seeds() {
    let (first, began) = (number("SEED"), Instant::now());
    let seeds = first..first + number("SEEDS");
    let counts = sweep(seeds.clone());
    println!("seeds {seeds:?} passed in {:.0?}: {counts:?}", began.elapsed());
}

#[test]
#[ignore = "run by hack/simulate"]
fn one_seed() {
    let report = run(number("SEED"), None, true);
    print!("{}", report.trace);
    assert_eq!(report.violation, None);
}
