//! A report as Markdown. All that comes from a cluster, a device or a person goes through [`text`].

use fencegate_drivers::printable;
use jiff::Timestamp;

use super::document::{Heading, Report};

pub fn render(report: &Report) -> String {
    let title = format!("# Incident on {}, {:.0}", text(&report.node), report.incident.open_time);
    let gaps = report.gaps.iter().map(|gap| format!("- {}", text(gap)));
    let sections = [
        ("Missing from this report", Vec::from_iter(gaps).join("\n")),
        ("Timeline", timeline(report)),
        ("Evidence", evidence(report)),
        ("The BMC's log", event_log(report)),
        ("Pods", pods(report)),
        ("Volumes", volumes(report)),
        ("Other incidents of this node", others(&report.other_incidents)),
    ];
    let filled = sections.iter().filter(|(_, body)| !body.is_empty());
    let sections: String = filled.map(|(name, body)| format!("\n\n## {name}\n\n{body}")).collect();
    format!("{title}\n\n{}{sections}", summary(report))
}

fn summary(report: &Report) -> String {
    let (incident, seconds) = (&report.incident, &report.seconds);
    let after = |time: Option<f64>| time.map(|it| format!("{it:.1} s after the last heartbeat"));
    let proof = if report.evidence.is_some() { "Proven off" } else { "Proven cut off" };
    facts([
        ("Incident", Some(incident.name.clone())),
        ("State", Some(state(incident)).filter(|it| !it.is_empty())),
        ("Outcome", report.message.clone()),
        ("Asked for", report.requested_for.clone()),
        ("Target", report.target.clone()),
        ("Hold", report.target.as_ref().map(|_| incident.hold_id.clone())),
        ("Policy", report.policy.clone()),
        (proof, after(seconds.proven)),
        ("Pods and volumes freed", after(seconds.evicted)),
        ("Replacements running", after(seconds.recovered).filter(|_| !report.pods.is_empty())),
        ("Node back", after(seconds.back)),
    ])
}

fn timeline(report: &Report) -> String {
    let start = report.timeline.iter().find(|it| it.source == "node").or(report.timeline.first());
    let start = start.map(|it| it.time).unwrap_or_default();
    let rows = report.timeline.iter().map(|it| {
        let offset = format!("{:+.1}", it.time.duration_since(start).as_secs_f64());
        [time(it.time), offset, it.source.into(), it.kind.clone(), it.message.clone()]
    });
    table(["Time (UTC)", "Seconds", "Source", "Step", "What happened"], rows)
}

fn evidence(report: &Report) -> String {
    let (off, isolation) = (report.evidence.as_ref(), report.isolation.as_ref());
    let yes = |is_so: bool| if is_so { "yes" } else { "no" }.to_owned();
    let proof = [
        ("Basis", off.map(|it| it.basis.clone())),
        ("Identity verified", off.map(|it| yes(it.identity_verified))),
        ("Found running", off.map(|it| yes(it.found_on))),
        ("Off since", off.map(|it| time(it.off_since_time))),
        ("Crash dump", off.map(|it| it.crash_dump.clone()).filter(|it| !it.is_empty())),
        ("Cut off from", isolation.map(|it| it.coverage.to_string())),
    ];
    let readings = report.readings_in_words.iter().map(|it| ("Readings", Some(it.clone())));
    facts(proof.into_iter().chain(readings))
}

/// Apart from the timeline, since a BMC's clock is often far off.
fn event_log(report: &Report) -> String {
    let Some(log) = &report.event_log else { return String::new() };
    let rows = log.entries.iter().map(|it| {
        let when = it.time.map(time).unwrap_or_default();
        [when, it.severity.clone(), it.log.clone(), it.message.clone()]
    });
    let table = table(["Time by the BMC", "Severity", "Log", "Entry"], rows);
    format!("{}\n\n{table}", facts([("Source", Some(log.message.clone()))])).trim().into()
}

fn pods(report: &Report) -> String {
    let rows = report.pods.iter().map(|pod| {
        let fate = match (&pod.replacement, &pod.owner) {
            (Some(new), _) => {
                format!("{} on {}, running at {}", new.name, new.node, time(new.running_time))
            }
            (None, Some(_)) => "none on record".into(),
            (None, None) => "none: nothing owned it, so it is gone for good".into(),
        };
        [pod.name.clone(), pod.owner.clone().unwrap_or_default(), pod.claims.join(", "), fate]
    });
    let table = table(["Pod", "Owner", "Claims", "Replacement"], rows);
    let remarks = facts(report.remarks.iter().map(|it| ("Controller", Some(it.clone()))));
    format!("{table}\n\n{remarks}").trim().into()
}

fn volumes(report: &Report) -> String {
    let rows = report.volumes.iter().map(|volume| {
        let detached = volume.detach_time.map_or("not while the node was held".into(), time);
        [volume.name.clone(), volume.claim.clone().unwrap_or_default(), detached]
    });
    table(["Volume", "Claim", "Detached"], rows)
}

fn others(incidents: &[Heading]) -> String {
    let rows = incidents.iter().map(|it| [it.name.clone(), time(it.open_time), state(it)]);
    table(["Incident", "Opened", "State"], rows)
}

fn state(incident: &Heading) -> String {
    let state = incident.phase.zip(incident.reason.as_ref());
    state.map(|(phase, reason)| format!("{phase:?}, {reason}")).unwrap_or_default()
}

fn time(time: Timestamp) -> String {
    time.strftime("%F %T%.3f").to_string()
}

fn facts(facts: impl IntoIterator<Item = (&'static str, Option<String>)>) -> String {
    let line =
        |(label, value): (_, Option<String>)| Some(format!("- **{label}:** {}", text(&value?)));
    Vec::from_iter(facts.into_iter().filter_map(line)).join("\n")
}

/// Empty if it has no rows.
fn table<const N: usize>(header: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    let rows: String =
        rows.map(|row| format!("\n| {} |", row.map(|it| text(&it)).join(" | "))).collect();
    match rows.is_empty() {
        true => rows,
        false => format!("| {} |\n{}|{rows}", header.join(" | "), "|---".repeat(N)),
    }
}

/// Stays plain text within a line: no markup, HTML, link, cell or control character.
pub fn text(raw: &str) -> String {
    let (raw, mut escaped) = (printable(raw), String::new());
    for (at, character) in raw.char_indices() {
        let (before, after) = (&raw[..at], &raw[at + character.len_utf8()..]);
        let follows = |word: &str| before.to_ascii_lowercase().ends_with(word);
        let is_markup = match character {
            '\\' | '`' | '*' | '[' | ']' | '<' | '>' | '|' | '&' | '~' | '$' | '@' | '#' => true,
            '_' => {
                !before.ends_with(char::is_alphanumeric)
                    || !after.starts_with(char::is_alphanumeric)
            }
            ':' => ["http", "https", "ftp"].into_iter().any(follows),
            '.' => follows("www"),
            _ => false,
        };
        escaped.extend(is_markup.then_some('\\').into_iter().chain([character]));
    }
    escaped
}
