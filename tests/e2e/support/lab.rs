//! Finds the programs that `hack/lab` installs.

use std::env;
use std::io::{self, Write};
use std::path::PathBuf;

/// The paths of these programs, or `None` if the test must be skipped.
pub fn tools<const N: usize>(names: [&str; N]) -> Option<[PathBuf; N]> {
    let paths = names.map(find);
    let missing = names.iter().zip(&paths).filter(|(_, path)| path.is_none());
    let missing: Vec<_> = missing.map(|(name, _)| *name).collect();
    if !missing.is_empty() {
        skip(&format!("cannot find {}; run hack/lab", missing.join(", ")));
        return None;
    }
    Some(paths.map(Option::unwrap))
}

/// The same for a test that needs root. Others are not sent to `hack/lab`, which would not help.
pub fn tools_for_root<const N: usize>(names: [&str; N]) -> Option<[PathBuf; N]> {
    if !rustix::process::geteuid().is_root() {
        skip("it makes namespaces, which needs root");
        return None;
    }
    tools(names)
}

/// Says loudly why the test does not run. With `CI=true` it fails instead.
pub fn skip(reason: &str) {
    assert!(env::var("CI").as_deref() != Ok("true"), "{reason}");
    let test = std::thread::current().name().unwrap_or("a test").to_owned();
    // `eprintln!` is hidden for a test that passes.
    _ = writeln!(io::stderr(), "\n*** SKIPPED {test}: {reason} ***");
}

fn find(name: &str) -> Option<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let lab = folder().map(|lab| lab.join("bin"));
    // Only root's PATH has these.
    let system = ["/usr/sbin", "/sbin"].map(PathBuf::from);
    let folders = lab.into_iter().chain(env::split_paths(&path)).chain(system);
    folders.map(|folder| folder.join(name)).find(|program| program.is_file())
}

/// The same as in `hack/lab`.
fn folder() -> Option<PathBuf> {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let cache = variable("XDG_CACHE_HOME").or_else(|| Some(variable("HOME")?.join(".cache")));
    variable("FENCEGATE_LAB").or_else(|| Some(cache?.join("fencegate-lab")))
}
