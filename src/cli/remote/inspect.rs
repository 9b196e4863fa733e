//! `fencegate status` and `fencegate check`.

use console::{Style, style};
use fencegate_drivers::printable;
use fencegate_proto::v1::{
    CheckOutcome, CheckReport, CheckTargetRequest, ErrorReason, GetPowerStatusRequest,
    GetPowerStatusResponse, Maintenance, Power,
};
use futures::{StreamExt, stream};

use super::args::{Format, Inspect};
use super::problem::{Problem, Reason};
use super::session::{CONCURRENCY, Kind, Session};
use super::table::{Cell, Table};
use super::text::{self, Word};
use super::{Exit, barriers, json, selection};
use crate::cli::output;
use crate::client::Client;

/// A target's name, and what the gateway said of it.
pub type Answer<T> = (String, Result<T, Problem>);

pub async fn status(session: &Session, args: &Inspect) -> Result<Exit, Problem> {
    let answers = ask_each(session, args, async |target| {
        let request = GetPowerStatusRequest { target, expected_identity: args.expect.identity() };
        session.call(Kind::Reads(args.wait.timeout), Client::get_power_status, request).await
    });
    let answers = answers.await?;
    match session.format {
        Format::Json => json::print(&answers.iter().map(json::Status::from).collect::<Vec<_>>()),
        Format::Text => output::print(status_table(&answers)),
    }
    Ok(report_problems(&answers))
}

pub async fn check(session: &Session, args: &Inspect) -> Result<Exit, Problem> {
    let answers = ask_each(session, args, async |target| {
        let request = CheckTargetRequest { target, expected_identity: args.expect.identity() };
        let kind = Kind::Reads(args.wait.timeout);
        Ok(session.call(kind, Client::check_target, request).await?.report.unwrap_or_default())
    });
    let answers = answers.await?;
    let reports =
        || answers.iter().filter_map(|(name, answer)| Some((name, answer.as_ref().ok()?)));
    match (session.format, answers.len()) {
        (Format::Json, _) => {
            json::print(&answers.iter().map(json::Report::from).collect::<Vec<_>>())
        }
        (Format::Text, 1) => {
            reports().for_each(|(name, report)| output::print(details(name, report, true)))
        }
        (Format::Text, _) => {
            output::print(check_table(&answers));
            for (name, report) in reports().filter(|(_, report)| !report.fit) {
                output::print(format_args!("\n{}", details(name, report, false)));
            }
        }
    }
    let fitness = if reports().all(|(_, report)| report.fit) { Exit::Done } else { Exit::NotDone };
    Ok(report_problems(&answers).max(fitness))
}

/// The answers come in the order of the targets.
async fn ask_each<T>(
    session: &Session,
    args: &Inspect,
    ask: impl AsyncFn(String) -> Result<T, Problem>,
) -> Result<Vec<Answer<T>>, Problem> {
    let mut names = args.targets.clone();
    if names.len() != 1 {
        selection::refuse_identity(&args.expect.identity())?;
    }
    if session.format == Format::Text {
        // One error reads better than a table of unknowns.
        session.client().await?;
    }
    if names.is_empty() {
        let targets = selection::targets(session, &args.by_label, args.wait.timeout).await?;
        names.extend(targets.into_iter().map(|target| target.name));
    }
    if names.is_empty() {
        return Err(Problem::new(
            Reason::Api(ErrorReason::UnknownTarget),
            "the gateway has no target that this client may see",
            "check `targets`, and this client's `selector`, in the gateway's configuration",
        ));
    }
    let ask = &ask;
    let asking = stream::iter(names.into_iter().enumerate())
        .map(|(place, name)| async move { (place, (name.clone(), ask(name).await)) });
    // Unordered, so that one silent device does not hold up those behind it.
    let mut answers: Vec<_> = asking.buffer_unordered(CONCURRENCY).collect().await;
    answers.sort_by_key(|(place, _)| *place);
    Ok(answers.into_iter().map(|(_, answer)| answer).collect())
}

fn report_problems<T>(answers: &[Answer<T>]) -> Exit {
    let mut exit = Exit::Done;
    for (name, answer) in answers {
        if let Err(problem) = answer {
            let named = problem.message.contains(name);
            let what = if named {
                problem.message.clone()
            } else {
                format!("{name}: {}", problem.message)
            };
            output::error(text::problem(&what, problem));
            exit = exit.max(problem.exit());
        }
    }
    exit
}

fn status_table(answers: &[Answer<GetPowerStatusResponse>]) -> Table {
    let mut table = Table::new(&["TARGET", "POWER", "HOLDS", "NOTE"]);
    for (name, answer) in answers {
        let (power, holds, note) = match answer {
            Ok(status) => (status.power(), &status.holds[..], status_note(status)),
            Err(problem) => (Power::Unknown, &problem.holds[..], problem.reason.name().into()),
        };
        let maintenance = maintenance_in(answer).map(text::maintenance);
        let maintenance = maintenance.map(|words| format!("IN MAINTENANCE {words}"));
        let in_use = holds.iter().map(|hold| barriers::tally(&hold.barriers));
        let in_use = in_use.filter(|it| !it.is_empty()).map(|it| format!("barriers: {it}"));
        let note = text::list(maintenance.into_iter().chain([note]).chain(in_use), "; ");
        let holds = holds.iter().map(|hold| format!("{} ({})", hold.id, text::hold_state(hold)));
        table.row([name.into(), text::power(power), text::list(holds, ", ").into(), note.into()]);
    }
    table
}

pub fn maintenance_in(answer: &Result<GetPowerStatusResponse, Problem>) -> Option<&Maintenance> {
    match answer {
        Ok(status) => status.maintenance.as_ref(),
        Err(problem) => problem.maintenance.as_deref(),
    }
}

/// Whatever the one word for the power leaves out.
fn status_note(status: &GetPowerStatusResponse) -> String {
    let attested =
        status.attestation.iter().map(|word| format!("ATTESTED {}", text::attestation(word)));
    let pending = status.power_on_pending.then(|| "a power-on may be on its way".into());
    let plain = matches!(status.power(), Power::On | Power::Off);
    let odd = status.readings.iter().filter(|reading| !plain || reading.power != status.power);
    let odd = odd.map(|reading| format!("{} says {}", reading.device, text::said(reading)));
    let silent = status.failed_attempts.iter();
    let silent = silent.map(|attempt| format!("{}: {}", attempt.device, attempt.error().name()));
    let booting = status.boot.iter().filter(|it| it.in_firmware && status.power() == Power::On);
    let booting = booting.map(|boot| format!("booting ({})", boot.raw));
    text::list(attested.chain(pending).chain(booting).chain(odd).chain(silent), "; ")
}

fn check_table(answers: &[Answer<CheckReport>]) -> Table {
    let mut table = Table::new(&["TARGET", "FIT", "POWER", "FENCE TAKES", "SECOND WAY", "NOTE"]);
    let second_way = |answer: &Result<CheckReport, _>| answer.as_ref().ok().and_then(short_way);
    // Where no target has one, the column is left out.
    let none = if answers.iter().any(|(_, it)| second_way(it).is_some()) { "none" } else { "" };
    for (name, answer) in answers {
        let (fit, power, note) = match answer {
            Ok(report) if report.fit => (true, report.power(), warnings(report)),
            Ok(report) => (false, report.power(), report.error().name().into()),
            Err(problem) => (false, Power::Unknown, problem.reason.name().into()),
        };
        let fit = if fit { "yes".into() } else { Cell::styled("NO", Style::new().red()) };
        let time = answer.as_ref().map(text::fence_time).unwrap_or_default();
        let way = second_way(answer).unwrap_or(if answer.is_ok() { none } else { "" });
        table.row([name.into(), fit, text::power(power), time.into(), way.into(), note.into()]);
    }
    table
}

fn short_way(report: &CheckReport) -> Option<&'static str> {
    match (report.feeds_fit, report.coverage.is_some()) {
        (true, true) => Some("feeds, isolation"),
        (true, false) => Some("feeds"),
        (false, true) => Some("isolation"),
        (false, false) => None,
    }
}

fn warnings(report: &CheckReport) -> String {
    let open = report.checks.iter().filter(|check| check.outcome() != CheckOutcome::Passed);
    let mut notes = Vec::new();
    for note in open.map(|check| format!("{} {}", check.kind().word(), check.outcome().word())) {
        if !notes.contains(&note) {
            notes.push(note);
        }
    }
    text::list(notes.into_iter(), ", ")
}

fn details(name: &str, report: &CheckReport, with_passed: bool) -> String {
    let mut table = Table::new(&["CHECK", "OUTCOME", "DEVICE", "FOUND"]).indented();
    let mut remedies = vec![&report.remedy];
    for check in &report.checks {
        let colour = match check.outcome() {
            CheckOutcome::Passed if !with_passed => continue,
            CheckOutcome::Passed => Style::new().green(),
            CheckOutcome::Failed => Style::new().red(),
            _ => Style::new().yellow(),
        };
        let outcome = Cell::styled(check.outcome().word(), colour);
        table.row([
            check.kind().word().into(),
            outcome,
            (&check.device).into(),
            (&check.message).into(),
        ]);
        if !remedies.contains(&&check.remedy) {
            remedies.push(&check.remedy);
        }
    }
    let name = printable(name);
    let headline = if report.fit {
        style(format!("{name} is fit to fence")).green()
    } else {
        style(format!("{name} is NOT fit to fence ({})", report.error().name())).red()
    };
    let mut next = Table::plain();
    if report.fit {
        next.fact("A fence takes", text::fence_time(report));
    }
    let way = barriers::second_way(report);
    next.fact("Second way", if way.is_empty() { "none found" } else { &way });
    next.facts("Next", remedies.into_iter().filter(|remedy| !remedy.is_empty()).cloned());
    next.under(table.under(headline.bold()))
}
