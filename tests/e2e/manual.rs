//! The links of the README and the manual.

use std::fs;
use std::path::{Path, PathBuf};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

#[test]
fn every_relative_link_leads_to_its_file_and_heading() {
    let pages = [vec![Path::new(ROOT).join("README.md")], pages(&Path::new(ROOT).join("docs"))];
    let mut broken = Vec::new();
    for page in pages.concat() {
        for link in links(&page) {
            let (file, anchor) = resolve(&page, &link);
            let has_anchor = |anchor: &str| anchors(&file).iter().any(|it| it == anchor);
            if !file.exists() || !anchor.is_none_or(has_anchor) {
                broken.push(format!("{}: {link}", page.strip_prefix(ROOT).unwrap().display()));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}

#[test]
fn the_index_lists_every_page() {
    let index = Path::new(ROOT).join("docs/README.md");
    let listed = Vec::from_iter(links(&index).iter().map(|link| resolve(&index, link).0));
    let mut missing = pages(index.parent().unwrap());
    missing.retain(|page| *page != index && !listed.contains(page));
    assert!(missing.is_empty(), "{missing:#?}");
}

fn pages(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let files = entries.flat_map(|path| if path.is_dir() { pages(&path) } else { vec![path] });
    files.filter(|path| path.extension().is_some_and(|it| it == "md")).collect()
}

/// The page without its code blocks.
fn prose(page: &Path) -> String {
    fs::read_to_string(page).unwrap().split("```").step_by(2).collect()
}

/// Those of images too.
fn links(page: &Path) -> Vec<String> {
    let text = prose(page);
    let targets = text.split("](").skip(1).map(|rest| rest.split(')').next().unwrap());
    targets.filter(|target| !target.contains("://")).map(String::from).collect()
}

fn resolve<'a>(page: &Path, link: &'a str) -> (PathBuf, Option<&'a str>) {
    let (path, anchor) = link.split_once('#').map_or((link, None), |(path, it)| (path, Some(it)));
    (if path.is_empty() { page.into() } else { page.with_file_name(path) }, anchor)
}

/// As GitHub makes them from the headings.
fn anchors(page: &Path) -> Vec<String> {
    let anchor = |heading: &str| {
        let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        words.chars().filter(|c| c.is_alphanumeric() || "-_".contains(*c)).collect()
    };
    prose(page).lines().filter(|line| line.starts_with('#')).map(anchor).collect()
}
