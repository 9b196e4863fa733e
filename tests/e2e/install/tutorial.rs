//! Runs docs/tutorial.md as it is written, and compares what it shows with what is printed.

use std::collections::VecDeque;
use std::fs;

use super::cluster::shell;
use super::source;
use crate::kubernetes::lab::Lab;
use crate::support::{eventually_some, markdown, run};

/// These change nothing, so a reader repeats them until the cluster has got that far.
const LOOKS: [&str; 3] = ["kubectl get ", "fencegate doctor", "fencegate report "];

pub struct Tutorial<'a> {
    lab: &'a Lab,
    /// The numbered sections that have not been followed yet.
    steps: VecDeque<String>,
    /// What earlier commands would have left in the reader's shell.
    exports: String,
}

impl<'a> Tutorial<'a> {
    pub fn open(lab: &'a Lab) -> Self {
        let page = fs::read_to_string(source("docs/tutorial.md")).unwrap();
        let steps = page.split("\n## ").filter(|it| it.starts_with(char::is_numeric));
        Self { lab, steps: steps.map(String::from).collect(), exports: String::new() }
    }

    /// The list of machines, which the first step shows.
    pub fn sheet(&mut self) -> String {
        let step = self.steps.pop_front().unwrap();
        markdown::code(&step, "csv").next().unwrap().into()
    }

    /// The commands of the next step, without running them.
    pub fn upcoming(&self) -> String {
        markdown::code(&self.steps[0], "sh").collect()
    }

    /// Runs the next step, whose title must have `word` in it, and gives all that was printed.
    pub async fn follow(&mut self, word: &str) -> String {
        let (step, mut printed) = (self.steps.pop_front().unwrap(), String::new());
        assert!(step.lines().next().unwrap().contains(word), "`{word}` is not next: {step}");
        for (language, text) in markdown::blocks(&step) {
            match language {
                "sh" => printed += &self.enter(text, "").await,
                "console" => {
                    for entry in format!("\n{text}").split("\n$ ").skip(1) {
                        let (command, shown) = split_command(entry);
                        printed += &self.enter(command, shown).await;
                    }
                }
                _ => panic!("nothing checks this block: {text}"),
            }
        }
        printed
    }

    pub fn finish(self) {
        assert_eq!(self.steps, [""; 0], "these steps were not followed");
    }

    async fn enter(&mut self, command: &str, shown: &str) -> String {
        let script = format!("exec 2>&1\nPATH=$PWD/tools:$PATH\n{}{command}", self.exports);
        let status = i32::from(shown.contains("NOT PROTECTED"));
        let mut last = String::new();
        let attempt = async || {
            let output = run(shell(self.lab, &script)).await;
            if output.stdout != last {
                println!("$ {command}\n{}", output.stdout);
                last.clone_from(&output.stdout);
            }
            let missing = first_missing(shown, &output.stdout);
            if missing.is_some() && LOOKS.iter().any(|it| command.starts_with(it)) {
                return None;
            }
            assert_eq!(missing, None, "`{command}` does not print this");
            Some(output.exits(status).stdout)
        };
        let printed = eventually_some(&format!("`{command}` to print:\n{shown}"), attempt).await;
        let exports = command.lines().filter(|line| line.starts_with("export "));
        self.exports.extend(exports.map(|line| format!("{line}\n")));
        printed
    }
}

/// A command, which a backslash continues on the next line, and the output that is shown for it.
fn split_command(entry: &str) -> (&str, &str) {
    let mut ends = entry.match_indices('\n').map(|(at, _)| at);
    entry.split_at(ends.find(|at| !entry[..*at].ends_with('\\')).unwrap_or(entry.len()))
}

/// The first piece of `shown` that is not in its place in `printed`. Lines may be left out, and
/// `…` stands for the parts of a line that are.
fn first_missing<'a>(shown: &'a str, printed: &str) -> Option<&'a str> {
    let printed = steady_words(printed);
    let mut rest = printed.as_str();
    shown.split(['\n', '…']).find(|piece| {
        rest.split_once(&steady_words(piece)).map(|(_, after)| rest = after).is_none()
    })
}

/// Without the times, ages and ids, which differ in each run. The nodes' names stay.
fn steady_words(text: &str) -> String {
    let is_steady = |word: &&str| {
        !word.contains(char::is_numeric) || word.starts_with("worker-") && word.len() <= 9
    };
    Vec::from_iter(text.split_whitespace().filter(is_steady)).join(" ")
}
