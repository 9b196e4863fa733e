//! One benchmark's figures, as Markdown for `docs/performance.md`.

use std::path::PathBuf;
use std::{env, fs};

use super::usage;

/// Where `NAME.md` and `plots/NAME.svg` go. Without it, the figures are printed.
const FOLDER_VARIABLE: &str = "FENCEGATE_BENCH_RESULTS";

pub struct Section {
    name: &'static str,
    table: String,
    picture: Option<(String, String)>,
    conditions: String,
}

impl Section {
    /// Call it before any load, since it notes how busy the machine is.
    pub async fn begin(name: &'static str, columns: &[&str]) -> Self {
        let build = if super::is_trial() { "Debug" } else { "Release" };
        let (machine, busy) = (usage::machine(), 100.0 * usage::machine_busy().await);
        Self {
            name,
            table: format!("| {} |\n{}|\n", columns.join(" | "), "|---".repeat(columns.len())),
            picture: None,
            conditions: format!("{build} build on {machine}, {busy:.0}% busy beforehand."),
        }
    }

    /// Its cells are separated by ` | `.
    pub fn row(&mut self, cells: String) {
        // An earlier release may fail at a later row.
        eprintln!("{}: {cells}", self.name);
        self.table += &format!("| {cells} |\n");
    }

    /// Tells whoever runs the benchmark. The page has only the figures.
    pub fn goal(&mut self, goal: &str, met: bool) {
        eprintln!("{}: {}: {goal}", self.name, if met { "met" } else { "MISSED" });
    }

    pub fn note(&mut self, sentences: &str) {
        self.conditions = format!("{sentences} {}", self.conditions);
    }

    pub fn plot(&mut self, caption: &str, svg: String) {
        self.picture = Some((caption.into(), svg));
    }

    pub fn publish(self) {
        let Self { name, table, picture, conditions } = self;
        let file = format!("plots/{name}.svg");
        let link = picture.as_ref().map(|(caption, _)| format!("![{caption}]({file})\n"));
        let parts = [table, link.unwrap_or_default(), conditions + "\n"];
        let text = Vec::from_iter(parts.into_iter().filter(|part| !part.is_empty())).join("\n");
        let Some(folder) = env::var_os(FOLDER_VARIABLE).map(PathBuf::from) else {
            return println!("\n{text}");
        };
        if let Some((_, svg)) = picture {
            fs::create_dir_all(folder.join("plots")).unwrap();
            fs::write(folder.join(file), svg).unwrap();
        }
        fs::write(folder.join(format!("{name}.md")), text).unwrap();
    }
}
