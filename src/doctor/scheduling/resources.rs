//! What pods request, and what nodes have left.

use std::collections::{BTreeMap, BTreeSet};

use serde::de::Error as _;
use serde_json::Value;

use crate::doctor::pod::{PlacedPod, items};

/// In thousandths, by the resource's name.
pub type Amounts = BTreeMap<String, i64>;

const ONE: i64 = 1000;
/// A host port is counted as a resource of which each node has one.
const PORT: &str = "the host port ";

/// A Kubernetes quantity such as `100m`, `1.5Gi` or `1e9`, in thousandths.
fn quantity(text: &str) -> Option<i64> {
    let (number, suffix) = text.split_at(text.trim_end_matches(char::is_alphabetic).len());
    let power = |names: [&str; 6]| (1..).zip(names).find(|(_, it)| *it == suffix).map(|it| it.0);
    let factor = match suffix {
        "n" => 1e-6,
        "u" => 1e-3,
        "m" => 1.0,
        "" => 1e3,
        _ => match power(["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"]) {
            Some(power) => 1e3 * 1024_f64.powi(power),
            None => 1e3 * 1e3_f64.powi(power(["k", "M", "G", "T", "P", "E"])?),
        },
    };
    Some((number.parse::<f64>().ok()? * factor).round() as i64)
}

pub fn amounts(list: &Value) -> serde_json::Result<Amounts> {
    let parse = |(name, amount): (&String, &Value)| match amount.as_str().and_then(quantity) {
        Some(amount) => Ok((name.clone(), amount)),
        None => Err(serde_json::Error::custom(format!("{amount} is no quantity of {name}"))),
    };
    list.as_object().into_iter().flatten().map(parse).collect()
}

/// What the scheduler reserves for a pod.
pub fn requests(spec: &Value) -> serde_json::Result<Amounts> {
    let of = |it: &Value| amounts(&it["resources"]["requests"]);
    // Init containers run one by one, each beside the sidecars that came before it.
    let (mut lasting, mut peak) = (Amounts::new(), Amounts::new());
    for container in items(&spec["initContainers"]) {
        let together = merged(lasting.clone(), of(container)?, i64::saturating_add);
        if container["restartPolicy"] == "Always" {
            lasting.clone_from(&together);
        }
        peak = merged(peak, together, i64::max);
    }
    for container in items(&spec["containers"]) {
        lasting = merged(lasting, of(container)?, i64::saturating_add);
    }
    let mut all = merged(lasting, peak, i64::max);
    all.extend(of(spec)?);
    all = merged(all, amounts(&spec["overhead"])?, i64::saturating_add);
    all.insert("pods".into(), ONE);
    for port in items(&spec["containers"]).flat_map(|it| items(&it["ports"])) {
        if let Some(number) = port["hostPort"].as_u64().filter(|it| *it > 0) {
            all.insert(
                format!("{PORT}{number}/{}", port["protocol"].as_str().unwrap_or("TCP")),
                ONE,
            );
        }
    }
    all.retain(|_, amount| *amount > 0);
    Ok(all)
}

fn merged(mut into: Amounts, other: Amounts, combine: fn(i64, i64) -> i64) -> Amounts {
    for (name, amount) in other {
        let known = into.entry(name).or_default();
        *known = combine(*known, amount);
    }
    into
}

/// Resources are known by their places in `names`, since every pod may be tried on every node.
pub struct Room<'a> {
    names: Vec<&'a String>,
    /// By node. Wide enough for any sum of requests.
    free: Vec<Vec<i128>>,
    allocatable: Vec<&'a Amounts>,
    /// By pod.
    requests: Vec<Vec<(usize, i128)>>,
}

impl<'a> Room<'a> {
    pub fn new(allocatable: impl Iterator<Item = &'a Amounts>, pods: &'a [PlacedPod]) -> Self {
        let names: BTreeSet<_> = pods.iter().flat_map(|pod| pod.needs.requests.keys()).collect();
        let (names, allocatable) = (Vec::from_iter(names), Vec::from_iter(allocatable));
        let free = allocatable.iter().map(|node| {
            let unlisted = |name: &str| if name.starts_with(PORT) { ONE } else { 0 };
            names.iter().map(|it| node.get(*it).copied().unwrap_or(unlisted(it)).into()).collect()
        });
        let requests = pods.iter().map(|pod| {
            let placed = pod.needs.requests.iter().filter_map(|(name, amount)| {
                Some((names.binary_search(&name).ok()?, i128::from(*amount)))
            });
            placed.collect()
        });
        let (free, requests) = (free.collect(), requests.collect());
        Self { names, free, allocatable, requests }
    }

    pub fn count(&mut self, pod: usize, node: usize, by: i32) {
        for &(resource, amount) in &self.requests[pod] {
            self.free[node][resource] -= amount * i128::from(by);
        }
    }

    /// A resource of which the node has too little for the pod.
    pub fn lacks(&self, pod: usize, node: usize) -> Option<&'a String> {
        let mut requests = self.requests[pod].iter();
        let (resource, _) = requests.find(|(it, amount)| self.free[node][*it] < *amount)?;
        Some(self.names[*resource])
    }

    /// The largest part that the pod takes of any of the node's resources, in millionths.
    pub fn size(&self, pod: usize, node: usize) -> i128 {
        let parts = self.requests[pod].iter().filter_map(|&(resource, amount)| {
            let all = self.allocatable[node].get(self.names[resource])?;
            (amount * 1_000_000).checked_div(i128::from(*all))
        });
        parts.max().unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn quantities_read_as_in_kubernetes() {
        for (text, thousandths) in [
            ("100m", 100),
            ("0.1", 100),
            ("2", 2000),
            ("1k", 1_000_000),
            ("1.5Gi", 1_610_612_736_000),
            ("129e6", 129_000_000_000),
            ("129M", 129_000_000_000),
            ("8Ei", i64::MAX),
        ] {
            assert_eq!(quantity(text), Some(thousandths), "{text}");
        }
        assert_eq!(["", "Gi", "1K", "inf", "1é"].map(quantity), [None; 5]);
    }

    #[test]
    fn a_pod_needs_its_busiest_moment_and_its_overhead() {
        let cpu = |amount| json!({"resources": {"requests": {"cpu": amount}}});
        let mut sidecar = cpu("1");
        sidecar["restartPolicy"] = json!("Always");
        for (init, expected) in [
            (json!([]), 2100),
            (json!([cpu("5")]), 5100),
            (json!([sidecar, cpu("1")]), 3100),
            (json!([sidecar, cpu("5")]), 6100),
            (json!([cpu("5"), sidecar]), 5100),
        ] {
            let (containers, overhead) = ([cpu("1"), cpu("1")], json!({"cpu": "100m"}));
            let spec =
                json!({"initContainers": init, "containers": containers, "overhead": overhead});
            assert_eq!(requests(&spec).unwrap()["cpu"], expected, "{init}");
        }
    }
}
