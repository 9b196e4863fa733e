//! A check's report as it is kept until the next, in a quarter of the memory.

use fencegate_proto::v1::CheckReport;
use prost::Message;

use super::report;

/// Stands for the device of the check before. No address is spelled so.
const DITTO: &str = "\"";

pub struct PackedReport {
    pub fit: bool,
    pub has_failures: bool,
    bytes: Box<[u8]>,
}

impl PackedReport {
    pub fn of(mut report: CheckReport) -> Self {
        for at in (1..report.checks.len()).rev() {
            if report.checks[at].device == report.checks[at - 1].device {
                report.checks[at].device = DITTO.into();
            }
        }
        let has_failures = report::failures(&report).next().is_some();
        Self { fit: report.fit, has_failures, bytes: report.encode_to_vec().into() }
    }

    pub fn unpack(&self) -> CheckReport {
        let mut report = CheckReport::decode(&*self.bytes).unwrap_or_default();
        for at in 1..report.checks.len() {
            if report.checks[at].device == DITTO {
                report.checks[at].device = report.checks[at - 1].device.clone();
            }
        }
        report
    }
}

#[cfg(test)]
mod tests {
    use fencegate_proto::v1::Check;

    use super::*;

    #[test]
    fn a_report_comes_back_as_it_was() {
        let check = |device: &str| Check { device: device.into(), ..Check::default() };
        let checks = ["", "ipmi://a", "ipmi://a", "ipmi://a", "ipmi://b", "", ""].map(check).into();
        let report = CheckReport { target: "a".into(), fit: true, checks, ..<_>::default() };
        assert_eq!(PackedReport::of(report.clone()).unpack(), report);
    }
}
