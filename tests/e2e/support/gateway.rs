//! The built binary, serving from a folder of its own.

use std::fs;
use std::path::PathBuf;
use std::process::{Command, ExitStatus};

use fencegate_proto::v1::fencing_service_client::FencingServiceClient;
use rustix::process::Signal;
use serde_json::{Value, json};
use tempfile::TempDir;
use tonic::transport::{Channel, Endpoint};
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_client::HealthClient;

use super::{Api, Output, PATIENCE, Process, run};

const CONFIG: &str = "fencegate.yaml";
const LOG: &str = "fencegate.log";
const SOCKET: &str = "fencegate.sock";

pub type Client = FencingServiceClient<Channel>;

/// The built binary, with nothing of the test's environment.
pub fn fencegate() -> Command {
    // `hack/bench --binary` measures another build.
    let other = std::env::var_os("FENCEGATE_BENCH_BINARY");
    let mut command = Command::new(other.unwrap_or_else(|| env!("CARGO_BIN_EXE_fencegate").into()));
    command.env_clear();
    command
}

pub struct Gateway {
    // Before the folder, so that its log is still there when it is dropped.
    process: Option<Process>,
    folder: TempDir,
    /// The environment of the next launch.
    pub variables: Vec<(&'static str, String)>,
}

impl Gateway {
    /// A gateway that is serving `config`.
    pub async fn start(config: Value) -> Self {
        let mut gateway = Self::stopped();
        gateway.configure(config);
        gateway.launch().await;
        gateway
    }

    /// An empty folder, for a test that prepares files before it launches.
    pub fn stopped() -> Self {
        let folder = TempDir::with_prefix("fencegate-").unwrap();
        Self { process: None, folder, variables: Vec::new() }
    }

    /// Writes the configuration. `listen` and `state` may be left out.
    pub fn configure(&self, config: Value) {
        let mut whole = json!({"listen": self.address(), "state": "state"});
        whole.as_object_mut().unwrap().extend(config.as_object().unwrap().clone());
        self.write(CONFIG, format!("{whole:#}"));
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::write(self.path(name), content).unwrap();
    }

    /// Its Unix socket, as `--gateway` takes it.
    pub fn address(&self) -> String {
        format!("unix:{}", self.path(SOCKET).display())
    }

    /// All that it has logged, over all launches.
    pub fn log(&self) -> String {
        fs::read_to_string(self.path(LOG)).unwrap()
    }

    /// Runs `serve`, and waits until it is serving.
    pub async fn launch(&mut self) {
        self.launch_logging("info,fencegate=debug").await;
    }

    pub async fn launch_logging(&mut self, filter: &str) {
        let mut process = self.serve(filter);
        process.ready(async || self.is_serving().await).await;
        self.process = Some(process);
    }

    /// Runs `serve`, and waits until it answers, as leader or not.
    pub async fn join(&mut self) {
        let mut process = self.serve("info,fencegate=debug");
        process.ready(async || self.health().await.is_some()).await;
        self.process = Some(process);
    }

    fn serve(&self, filter: &str) -> Process {
        assert!(self.process.is_none(), "the gateway is running already");
        let mut serve = self.command(&["serve", "--config", CONFIG]);
        serve.envs(self.variables.clone());
        Process::spawn(serve.env("FENCEGATE_LOG", filter), &self.path(LOG))
    }

    /// Runs `serve` with a limit on open files that it cannot raise.
    pub async fn launch_with_descriptors(&mut self, limit: u32) {
        let script = format!("ulimit -n {limit} && exec \"$0\" serve --config {CONFIG}");
        let mut shell = Command::new("/bin/sh");
        shell.env_clear().current_dir(&self.folder).args(["-c", &script]);
        let mut process = Process::spawn(shell.arg(fencegate().get_program()), &self.path(LOG));
        process.ready(async || self.is_serving().await).await;
        self.process = Some(process);
    }

    pub fn process_id(&self) -> u32 {
        self.process.as_ref().expect("a running gateway").id()
    }

    pub async fn is_serving(&self) -> bool {
        self.health().await == Some(ServingStatus::Serving)
    }

    pub async fn health(&self) -> Option<ServingStatus> {
        let reply = HealthClient::new(self.channel()).check(HealthCheckRequest::default()).await;
        Some(reply.ok()?.get_ref().status())
    }

    pub fn signal(&mut self, signal: Signal) {
        self.process.as_mut().expect("a running gateway").signal(signal);
    }

    /// SIGHUP. Waits until a configuration has been put into force.
    pub async fn reload(&mut self) {
        let reloads = |gateway: &Self| gateway.log().matches("reloaded the configuration").count();
        let before = reloads(self);
        self.signal(Signal::HUP);
        super::eventually("a reload", async || reloads(self) > before).await;
    }

    /// The configuration as it was last written.
    pub fn config(&self) -> Value {
        serde_json::from_slice(&fs::read(self.path(CONFIG)).unwrap()).unwrap()
    }

    /// Waits for it to end after a [`signal`](Self::signal).
    pub async fn wait(&mut self) -> ExitStatus {
        self.process.take().expect("a running gateway").wait().await
    }

    /// `kill -9`.
    pub async fn kill(&mut self) {
        self.signal(Signal::KILL);
        self.wait().await;
    }

    /// SIGTERM, which must end it with 0.
    pub async fn terminate(&mut self) {
        self.signal(Signal::TERM);
        assert_eq!(self.wait().await.code(), Some(0), "{}", self.log());
    }

    /// `kill -9`, and a new launch.
    pub async fn restart(&mut self) {
        self.kill().await;
        self.launch().await;
    }

    /// A new connection to its Unix socket, made at the first call.
    pub fn channel(&self) -> Channel {
        Endpoint::from_shared(self.address()).unwrap().timeout(PATIENCE).connect_lazy()
    }

    pub fn client(&self) -> Client {
        Client::new(self.channel())
    }

    pub fn api(&self) -> Api {
        Api(self.client())
    }

    /// The binary, run in the gateway's folder and pointed at its socket.
    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = fencegate();
        command.args(args).current_dir(&self.folder).env("FENCEGATE_GATEWAY", self.address());
        command
    }

    /// Runs a [`command`](Self::command) to its end.
    pub async fn cli(&self, args: &[&str]) -> Output {
        run(self.command(args)).await
    }
}
