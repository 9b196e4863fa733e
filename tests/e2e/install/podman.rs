//! A Podman with storage of its own, which holds the image of deploy/Containerfile.

use std::fs;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use super::{source, write};
use crate::support::{Output, free_port, lab, run, sandbox};

const ROOTS: &str = "etc/ssl/certs/ca-certificates.crt";

pub struct Podman {
    program: PathBuf,
    folder: TempDir,
}

impl Podman {
    /// Runs the calling test again in a sandbox, and is `Some` only there. So the network that
    /// the containers share with their host is loopback alone.
    pub async fn with_image() -> Option<Self> {
        let [program, buildah, _] = lab::tools_for_root(["podman", "buildah", "runc"])?;
        if !sandbox::is_inside() {
            sandbox::rerun().await;
            return None;
        }
        let podman = Self { program, folder: TempDir::with_prefix("fencegate-").unwrap() };
        let root = podman.folder.path().display();
        // Podman's own limits are above what a test machine may grant.
        let engine = format!(
            "[containers]\ndefault_ulimits = ['nofile=1024:1024', 'nproc=1024:1024']\n\
             log_driver = 'k8s-file'\n\
             [network]\nnetwork_config_dir = '{root}/networks'\n\
             [engine]\nruntime = 'runc'\ncgroup_manager = 'cgroupfs'\nevents_logger = 'file'\n\
             lock_type = 'file'\ntmp_dir = '{root}/engine'\n"
        );
        write(podman.path("containers.conf"), engine);
        let storage = format!("driver = 'vfs'\ngraphroot = '{root}/graph'\nrunroot = '{root}/run'");
        write(podman.path("storage.conf"), format!("[storage]\n{storage}\n"));

        fill_first_stage(&podman.path("stage")).await;
        let mut build = podman.client(&buildah);
        build.args(["bud", "--pull-never", "--network=none", "--tag=fencegate"]);
        build.arg(format!("--build-context=build={root}/stage"));
        build.args(["--file=deploy/Containerfile", "."]).current_dir(source(""));
        run(build).await.exits(0);
        Some(podman)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn command(&self) -> Command {
        self.client(&self.program)
    }

    pub async fn run(&self, args: &[&str]) -> Output {
        let mut podman = self.command();
        podman.args(args);
        run(podman).await
    }

    /// A program that knows only this Podman's storage.
    pub fn client(&self, program: &Path) -> Command {
        let mut command = Command::new(program);
        command.env_clear().env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin");
        command.env("HOME", self.folder.path()).env("TMPDIR", self.folder.path());
        command.env("CONTAINERS_CONF", self.path("containers.conf"));
        command.env("CONTAINERS_STORAGE_CONF", self.path("storage.conf"));
        command
    }
}

/// A container outlives the command that started it.
impl Drop for Podman {
    fn drop(&mut self) {
        let listed = self.command().args(["ps", "--all", "--quiet"]).output().unwrap();
        for id in String::from_utf8_lossy(&listed.stdout).lines() {
            if std::thread::panicking() {
                let log = self.command().args(["logs", "--tail=60", id]).output().unwrap();
                eprintln!("---- container {id} ----\n{}", String::from_utf8_lossy(&log.stderr));
            }
            _ = self.command().args(["rm", "--force", "--time=0", id]).output();
        }
    }
}

/// A loopback address that is this test's, for a server whose port is fixed.
pub fn own_address() -> Ipv4Addr {
    let [high, low] = free_port().to_be_bytes();
    Ipv4Addr::new(127, 76, high, low)
}

/// Stands in for the stage that needs a base image and a release build: the library under
/// test, with the same final link.
async fn fill_first_stage(stage: &Path) {
    let recipe = fs::read_to_string(source("deploy/Containerfile")).unwrap();
    let (_, rest) = recipe.split_once("WORKDIR /folders\nRUN ").unwrap();
    fs::create_dir_all(stage.join("folders")).unwrap();
    let mut shell = Command::new("sh");
    shell.args(["-c", rest.lines().next().unwrap()]).current_dir(stage.join("folders"));
    run(shell).await.exits(0);
    write(stage.join(ROOTS), fs::read(Path::new("/").join(ROOTS)).unwrap());

    // `cargo rustc` would build the dependencies again, without the tests' features.
    let built = std::env::current_exe().unwrap().with_file_name("");
    let mut rustc = Command::new(Path::new(env!("CARGO")).with_file_name("rustc"));
    rustc.args(["--edition=2024", "-Ctarget-feature=+crt-static", "-Cstrip=symbols"]);
    rustc.arg(format!("--extern=fencegate={}", library(&built).display())).arg("-L").arg(built);
    rustc.arg(source("src/main.rs")).arg("-o").arg(stage.join("fencegate"));
    run(rustc).await.exits(0);
}

/// The one that the binary under test was linked with: the last that was built before it.
fn library(folder: &Path) -> PathBuf {
    let built = |path: &Path| path.metadata().unwrap().modified().unwrap();
    let binary = built(Path::new(env!("CARGO_BIN_EXE_fencegate")));
    let is_candidate = |path: &PathBuf| {
        let name = path.file_name().unwrap().to_string_lossy();
        name.starts_with("libfencegate-") && name.ends_with(".rlib") && built(path) <= binary
    };
    let files = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    files.filter(is_candidate).max_by_key(|path| built(path)).unwrap()
}
