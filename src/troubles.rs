//! The series that name a node or target. Each exists only while that one is in trouble.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::time::Duration;

use prometheus_client::encoding::DescriptorEncoder;
use prometheus_client::metrics::MetricType;

/// As in the alert `FencegateHoldOld`.
pub const OLD_HOLD: Duration = Duration::from_secs(60 * 60);
/// For each trouble. In a storm the gauges that count say how many more there are.
const MAX_NAMED: usize = 100;

#[derive(Clone, Debug, Default)]
pub struct Troubles(BTreeMap<&'static str, BTreeSet<String>>);

impl Troubles {
    pub fn add(&mut self, trouble: &'static str, name: &str) {
        let names = self.0.entry(trouble).or_default();
        if names.len() < MAX_NAMED {
            names.insert(name.into());
        }
    }

    /// As the gauge `SUBJECT_trouble`, with the labels `SUBJECT` and `trouble`.
    pub fn encode(&self, subject: &str, encoder: &mut DescriptorEncoder<'_>) -> fmt::Result {
        let (name, help) = (format!("{subject}_trouble"), "1 for each trouble that there is.");
        let mut gauge = encoder.encode_descriptor(&name, help, None, MetricType::Gauge)?;
        for (trouble, names) in &self.0 {
            for name in names {
                // The library writes a value as it is, and one bad line fails the whole scrape.
                let name = name.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
                let labels = [(subject, name.as_str()), ("trouble", *trouble)];
                gauge.encode_family(&labels)?.encode_gauge(&1_i64)?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_storm_names_only_so_many_and_hides_no_other_trouble() {
        let mut troubles = Troubles::default();
        (0..5000).for_each(|n| troubles.add("blocked", &format!("node-{n}")));
        troubles.add("left_off", "node-1");
        assert_eq!(Vec::from_iter(troubles.0.values().map(BTreeSet::len)), [MAX_NAMED, 1]);
    }
}
