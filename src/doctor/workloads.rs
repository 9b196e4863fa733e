//! Whether each pod would run again elsewhere, once its node was fenced.

use super::pod::PlacedPod;
use super::scheduling::{Obstacle, Scheduler};
use super::snapshot::Claimed;
use super::{Code, Concern, Snapshot, Source};
use crate::controller::rules::Access;

/// What must have been read to say that a workload would move.
pub const SOURCES: [Source; 4] = [Source::Nodes, Source::Pods, Source::Claims, Source::Volumes];
/// Kubernetes' own Job controller removes it from a Failed pod.
const JOB_FINALIZER: &str = "batch.kubernetes.io/job-tracking";

/// The concerns of each of the snapshot's pods, in their order.
pub fn examine(snapshot: &Snapshot) -> Vec<Vec<Concern>> {
    let of_pod = |pod: &PlacedPod| if pod.is_workload() { own(snapshot, pod) } else { Vec::new() };
    let mut concerns: Vec<_> = snapshot.pods.iter().map(of_pod).collect();
    if !snapshot.has(Source::Nodes) {
        return concerns;
    }
    let stops_it = [Code::BarePod, Code::Toleration, Code::LocalVolume, Code::Pinned];
    let mut scheduler = Scheduler::new(snapshot);
    for node in snapshot.nodes() {
        let mut replaced = snapshot.pods_on(&node.name).to_vec();
        replaced.retain(|at| {
            snapshot.pods[*at].is_workload()
                && !concerns[*at].iter().any(|concern| stops_it.contains(&concern.code))
        });
        for (at, obstacle, detail) in scheduler.absorb(node, replaced) {
            concerns[at].extend(match obstacle {
                // The chart spreads its own pods so, and the others go on without this one.
                Obstacle::AntiAffinity if snapshot.pods[at].part_of_fencegate().is_some() => None,
                Obstacle::AntiAffinity => Some(Concern::problem(Code::AntiAffinity, detail)),
                Obstacle::Room => Some(Concern::problem(Code::NoRoom, detail)),
                _ => Some(Concern::problem(Code::NoOtherNode, detail)),
            });
        }
    }
    concerns
}

/// What is in the way, however much room the other nodes have.
fn own(snapshot: &Snapshot, placed: &PlacedPod) -> Vec<Concern> {
    let (pod, mut found) = (&placed.pod, Vec::new());
    if pod.stays() {
        found.push(Concern::problem(Code::Toleration, ""));
    } else if pod.owner.is_none() {
        found.push(Concern::problem(Code::BarePod, ""));
    }
    if placed.is_pinned {
        found.push(Concern::problem(Code::Pinned, ""));
    }
    if let Some(name) = pod.finalizers.iter().find(|it| *it != JOB_FINALIZER) {
        let detail = format!("The finalizer is {name}.");
        found.push(match pod.name_may_be_reused() {
            true => Concern::problem(Code::Finalizer, detail),
            false => {
                Concern::warning(Code::Finalizer, detail + " Its replacement has another name.")
            }
        });
    }
    for claim in &placed.lasting_claims {
        match snapshot.claimed(&pod.namespace, claim) {
            Claimed::Volume(volume) if volume.access == Access::Local => {
                // A `local` volume that names several nodes is a disk that they share.
                let is_shared = volume.affinity.as_ref().is_some_and(|affinity| {
                    snapshot.nodes().any(|it| it.name != placed.node && affinity.selects(it))
                });
                let detail = format!("The claim {claim} has the volume {}.", volume.name);
                found.extend((!is_shared).then(|| Concern::problem(Code::LocalVolume, detail)));
            }
            Claimed::Unknown if snapshot.has(Source::Claims) && snapshot.has(Source::Volumes) => {
                let detail = format!("The claim {claim}, or its volume, was not found.");
                found.push(Concern::unchecked(Code::NotEstimated, detail));
            }
            _ => {}
        }
    }
    if let Some(path) = &placed.host_path {
        found.push(Concern::warning(Code::HostPath, format!("The path is {path}.")));
    }
    if let Some(rule) = placed.needs.unfollowed_rule {
        found.push(Concern::warning(Code::NotEstimated, format!("It has {rule}.")));
    }
    found
}
