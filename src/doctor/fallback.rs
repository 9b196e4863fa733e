//! Whether a node would be freed if its BMC died with it.

use super::snapshot::Claimed;
use super::{Code, Concern, Snapshot, Targets};
use crate::controller::cluster::of_plugin;
use crate::controller::crd::{Coverage, Isolate, Reason};
use crate::controller::fenceability::{PORTS, STORAGE, fallback};
use crate::controller::gateway::Fallbacks;
use crate::controller::rules::{Access, Node, Volume, Workload, gap};

/// The way's name, and what is wrong with it. `None` if nothing tells.
pub fn examine(
    snapshot: &Snapshot,
    targets: &Targets,
    node: &Node,
    workload: &Workload,
) -> Option<(String, Option<Concern>)> {
    let (way, message, coverage) = match targets.report(node).map(Fallbacks::from) {
        Some(fallbacks) => {
            let policy = snapshot.cache.policy_for(node);
            let said = fallback(&fallbacks, policy.map_or(Isolate::Never, |(_, it)| it.isolate));
            (said.reason, said.message, fallbacks.barriers)
        }
        None => {
            let (way, message) = node.fallback.clone()?;
            let coverage = coverage_in(&way, &message);
            (way, message, coverage)
        }
    };
    let concern = match way.as_str() {
        Node::FEEDS => None,
        PORTS | STORAGE => match gap(&volumes(snapshot, node, workload), &coverage) {
            None => None,
            Some(gap) => {
                let concern = Concern::warning(Code::NotCovered, gap);
                return Some((Reason::NotCovered.to_string(), Some(concern)));
            }
        },
        _ => Some(Concern::warning(Code::NoFallback, message)),
    };
    Some((way, concern))
}

/// The FenceFallback condition names the CSI drivers only in its message.
fn coverage_in(way: &str, message: &str) -> Coverage {
    let drivers = message.trim_end_matches('.').split_once("the volumes of ");
    let drivers = drivers.into_iter().flat_map(|(_, list)| list.split(", "));
    Coverage { network: way == PORTS, csi_drivers: drivers.map(Into::into).collect() }
}

fn volumes(snapshot: &Snapshot, node: &Node, workload: &Workload) -> Vec<Volume> {
    let unknown = || Access::Unknown("it could not be read".into());
    let mut volumes = Vec::new();
    for pod in &workload.pods {
        volumes.extend(pod.inline_volumes.iter().cloned());
        volumes.extend(pod.claims.iter().map(|claim| Volume {
            name: format!("the claim {}/{claim}", pod.namespace),
            access: match snapshot.claimed(&pod.namespace, claim) {
                Claimed::Volume(volume) => volume.access.clone(),
                Claimed::Unbound => Access::Local,
                Claimed::Unknown => unknown(),
            },
        }));
    }
    let attached = workload.attachments.iter().map(|attachment| &attachment.volume);
    let unclaimed = attached.filter(|it| !workload.pods.iter().any(|pod| pod.volumes.contains(it)));
    volumes.extend(unclaimed.map(|name| Volume {
        name: format!("the volume {name}"),
        access: snapshot.volume(name).map_or_else(unknown, |volume| volume.access.clone()),
    }));
    volumes.extend(node.volume_plugins.iter().map(|plugin| Volume {
        name: format!("the {plugin} volume in the Node's status"),
        access: of_plugin(plugin),
    }));
    volumes
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_conditions_message_gives_the_coverage_back() {
        for (network, drivers) in [(true, &[][..]), (true, &["a.io"]), (false, &["a.io", "b.io"])] {
            let csi_drivers = drivers.iter().map(|it| it.to_string()).collect();
            let fallbacks = Fallbacks { feeds: false, barriers: Coverage { network, csi_drivers } };
            let said = fallback(&fallbacks, Isolate::WhenPowerUnknown);
            assert_eq!(coverage_in(&said.reason, &said.message), fallbacks.barriers);
        }
    }
}
