//! The remote ways to a real libvirtd: TCP, TLS, and SSH through a real sshd.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustix::process::geteuid;
use serde_json::{Value, json};
use tokio::net::TcpStream;
use uuid::Uuid;

use crate::libvirt::{config, fence_and_return};
use crate::support::libvirt::{Libvirt, NOBODY, at_home};
use crate::support::{Gateway, Process, free_port, lab, run};

async fn listening(settings: &str, prepare: impl FnOnce(&Path)) -> Option<Libvirt> {
    let mut libvirt = Libvirt::stopped(Uuid::new_v4())?;
    prepare(libvirt.folder());
    libvirt.launch(&format!("listen_addr = \"127.0.0.1\"\n{settings}")).await;
    libvirt.define_and_start().await;
    Some(libvirt)
}

fn config_with(libvirt: &Libvirt, mut device: Value, credentials: Value) -> Value {
    device["credentials"] = "own".into();
    let mut config = config(libvirt, json!([device]));
    config["credentials"] = json!({"own": credentials});
    config
}

/// Asserts that an off fails with these words, and leaves the guest running.
async fn is_kept_out(libvirt: &Libvirt, config: Value, words: &str) {
    Gateway::start(config).await.cli(&["off", "guest"]).await.exits(1).says(words);
    assert!(libvirt.qemu().is_some());
}

#[tokio::test]
async fn a_guest_is_fenced_over_tcp_on_a_connection_that_outlives_the_daemons_pings() {
    let port = free_port();
    let settings = format!(
        "listen_tls = 0\nlisten_tcp = 1\nauth_tcp = \"none\"\ntcp_port = \"{port}\"\n\
         keepalive_interval = 1\nkeepalive_count = 3\nlog_filters = \"1:keepalive\"\nlog_outputs = \"1:stderr\"\n"
    );
    let Some(libvirt) = listening(&settings, |_| ()).await else { return };
    let address = format!("qemu+tcp://127.0.0.1:{port}/session?domain={}", libvirt.uuid);
    let gateway = Gateway::start(config(&libvirt, json!([{"address": address}]))).await;
    let pongs = || {
        let log = fs::read_to_string(libvirt.folder().join("libvirtd.log")).unwrap();
        log.matches("Got keepalive response").count()
    };
    gateway.cli(&["status", "guest"]).await.exits(0);
    let before = pongs();
    crate::support::eventually("pongs", async || {
        tokio::time::sleep(Duration::from_millis(200)).await;
        pongs() > before + 4
    })
    .await;
    fence_and_return(&gateway, &libvirt).await;
}

/// Writes `CA.crt`, and a certificate and key from it for each name.
fn make_certificates(folder: &Path, ca: &str, names: &[&str]) {
    let named = |name: &str| {
        let mut params = CertificateParams::new(["127.0.0.1".to_owned()]).unwrap();
        params.distinguished_name.push(DnType::CommonName, name);
        params
    };
    let mut params = named(ca);
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let issuer = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
    fs::write(folder.join(format!("{ca}.crt")), issuer.pem()).unwrap();
    for name in names {
        let key = KeyPair::generate().unwrap();
        let certificate = named(name).signed_by(&key, &issuer).unwrap();
        fs::write(folder.join(format!("{name}.crt")), certificate.pem()).unwrap();
        fs::write(folder.join(format!("{name}.key")), key.serialize_pem()).unwrap();
    }
}

#[tokio::test]
async fn a_guest_is_fenced_over_tls_only_if_each_side_trusts_the_other() {
    let port = free_port();
    let settings = format!(
        "tls_port = \"{port}\"\nca_file = \"ca.crt\"\ncert_file = \"server.crt\"\nkey_file = \"server.key\"\n"
    );
    let prepare = |folder: &Path| {
        make_certificates(folder, "ca", &["server", "client"]);
        make_certificates(folder, "other-ca", &["stranger"]);
    };
    let Some(libvirt) = listening(&settings, prepare).await else { return };
    let file = |name: &str, kind: &str| libvirt.folder().join(format!("{name}.{kind}"));
    let address = format!("qemu+tls://127.0.0.1:{port}/session?domain=guest");
    let config = |ca, name| {
        let device = json!({"address": address, "tls": {"ca": file(ca, "crt")}});
        config_with(
            &libvirt,
            device,
            json!({"certFile": file(name, "crt"), "keyFile": file(name, "key")}),
        )
    };
    is_kept_out(&libvirt, config("other-ca", "client"), "is not trusted").await;
    is_kept_out(&libvirt, config("ca", "stranger"), "did not accept the client certificate").await;
    fence_and_return(&Gateway::start(config("ca", "client")).await, &libvirt).await;
}

/// A private sshd that lets the test's own user in with the keys `plain`, `locked` and `rsa`.
struct Sshd {
    port: u16,
    user: String,
    /// Of the host key that was named to `start`.
    pin: String,
    _process: Process,
}

impl Sshd {
    /// It has an Ed25519 host key, which a client asks for first, and one of this `kind`.
    async fn start(libvirt: &Libvirt, kind: &[&str], more_settings: &str) -> Option<Self> {
        let [sshd, keygen, getent, _] =
            lab::tools(["sshd", "ssh-keygen", "getent", "virt-ssh-helper"])?;
        let (folder, port) = (libvirt.folder(), free_port());
        let output = async |program: &Path, args: &[&str]| {
            let mut command: Command = at_home(program, folder);
            command.args(args);
            run(command).await.exits(0).stdout
        };
        let account = output(&getent, &["passwd", &geteuid().as_raw().to_string()]).await;
        let user = account.split(':').next().unwrap().to_owned();
        if ["/nologin", "/false"].iter().any(|shell| account.trim_end().ends_with(shell)) {
            lab::skip(&format!("{user} has no login shell, so cannot log in over SSH"));
            return None;
        }
        for (name, kind, passphrase) in [
            ("host-ed25519", &["ed25519"][..], ""),
            ("host-other", kind, ""),
            ("plain", &["ecdsa"], ""),
            ("locked", &["ed25519"], "a passphrase"),
            ("stranger", &["ed25519"], ""),
            ("rsa", &["rsa", "-b", "2048"], ""),
            ("short", &["rsa", "-b", "1024"], ""),
        ] {
            fs::remove_file(folder.join(name)).ok();
            let args = ["-q", "-a", "1", "-N", passphrase, "-f", name, "-t"];
            output(&keygen, &[&args[..], kind].concat()).await;
        }
        let public = |name| fs::read_to_string(folder.join(format!("{name}.pub"))).unwrap();
        let home = folder.display();
        // Run by root, the helper would go to the system's socket even for a session.
        let as_nobody = format!(
            "ForceCommand setpriv --reuid={NOBODY} --regid={NOBODY} --clear-groups $SSH_ORIGINAL_COMMAND"
        );
        let as_nobody = if geteuid().is_root() { &as_nobody } else { "" };
        let settings = format!(
            "ListenAddress 127.0.0.1:{port}\nHostKey {home}/host-ed25519\nHostKey {home}/host-other\n\
             AuthorizedKeysFile {home}/authorized_keys\nAuthenticationMethods publickey\n\
             PidFile none\nStrictModes no\nPermitUserRC no\n\
             SetEnv HOME={home} XDG_RUNTIME_DIR={home} LIBVIRT_AUTOSTART=0\n{as_nobody}\n{more_settings}\n"
        );
        let only_the_helper = "restrict,command=\"virt-ssh-helper qemu:///session\"";
        let authorized =
            format!("{}{}{only_the_helper} {}", public("plain"), public("rsa"), public("locked"));
        let known = format!("[127.0.0.1]:{port} {}", public("host-other"));
        for (name, text) in
            [("sshd_config", settings), ("authorized_keys", authorized), ("known_hosts", known)]
        {
            fs::write(folder.join(name), text).unwrap();
        }
        output(&keygen, &["-H", "-f", "known_hosts"]).await;
        if geteuid().is_root() {
            // Root's sshd confines itself to this empty folder, which its service would make.
            fs::create_dir_all("/run/sshd").unwrap();
        }
        let mut command = at_home(&sshd, folder);
        command.args(["-D", "-e", "-f"]).arg(folder.join("sshd_config"));
        let mut process = Process::spawn(&mut command, &folder.join("sshd.log"));
        process.ready(async || TcpStream::connect(("127.0.0.1", port)).await.is_ok()).await;
        let pin = output(&keygen, &["-l", "-f", "host-other.pub"]).await.split(' ').nth(1)?.into();
        Some(Self { port, user, pin, _process: process })
    }
}

#[tokio::test]
async fn a_guest_is_fenced_over_ssh_by_a_forwarded_socket_and_by_the_helper() {
    let Some(libvirt) = Libvirt::start().await else { return };
    let Some(sshd) = Sshd::start(&libvirt, &["ecdsa"], "").await else { return };
    let file = |name| libvirt.folder().join(name);
    let helper = format!("qemu+ssh://{}@127.0.0.1:{}/session?domain=guest", sshd.user, sshd.port);
    let forwarded = format!("{helper}&socket={}", libvirt.socket().display());
    let pinned = |address: &str| json!({"address": address, "ssh": {"pin": sshd.pin}});
    let with_key = |device, name| config_with(&libvirt, device, json!({"sshKeyFile": file(name)}));

    is_kept_out(&libvirt, with_key(json!({"address": helper}), "plain"), "pin: \"SHA256:").await;
    is_kept_out(&libvirt, with_key(pinned(&helper), "stranger"), "rejected the user or key").await;
    for (key, words) in [("short", "fewer than 2048 bits"), ("locked", "give its passphrase")] {
        let gateway = Gateway::stopped();
        gateway.configure(with_key(pinned(&helper), key));
        gateway.cli(&["validate", "--config", "fencegate.yaml"]).await.exits(2).says(words);
    }

    let listed = json!({"address": helper, "ssh": {"knownHosts": file("known_hosts")}});
    let locked = json!({"sshKeyFile": file("locked"), "password": "a passphrase"});
    for config in [
        with_key(pinned(&forwarded), "plain"),
        with_key(pinned(&helper), "plain"),
        config_with(&libvirt, listed, locked),
    ] {
        fence_and_return(&Gateway::start(config).await, &libvirt).await;
    }
}

#[tokio::test]
async fn rsa_keys_work_with_sha_2_and_never_with_sha_1() {
    let Some(libvirt) = Libvirt::start().await else { return };
    let file = |name| libvirt.folder().join(name);
    let config = |sshd: &Sshd, trust| {
        let address =
            format!("qemu+ssh://{}@127.0.0.1:{}/session?domain=guest", sshd.user, sshd.port);
        let device = json!({"address": address, "ssh": trust});
        config_with(&libvirt, device, json!({"sshKeyFile": file("rsa")}))
    };
    let rsa = ["rsa", "-b", "2048"];
    let Some(sshd) = Sshd::start(&libvirt, &rsa, "").await else { return };
    let listed = config(&sshd, json!({"knownHosts": file("known_hosts")}));
    fence_and_return(&Gateway::start(listed).await, &libvirt).await;

    let Some(sshd) = Sshd::start(&libvirt, &rsa, "HostKeyAlgorithms rsa-sha2-256").await else {
        return;
    };
    is_kept_out(
        &libvirt,
        config(&sshd, json!({"pin": format!("SHA256:{}", "A".repeat(43))})),
        &sshd.pin,
    )
    .await;
    // The older file format, as `ssh-keygen -m PEM` and cloud consoles write it.
    let Some([keygen]) = lab::tools(["ssh-keygen"]) else { return };
    let mut convert = at_home(&keygen, libvirt.folder());
    convert.args(["-p", "-m", "PEM", "-N", "", "-f", "rsa"]);
    run(convert).await.exits(0);
    let pinned = config(&sshd, json!({"pin": sshd.pin}));
    fence_and_return(&Gateway::start(pinned).await, &libvirt).await;

    for (kind, settings, words) in [
        (rsa, "HostKeyAlgorithms ssh-rsa", "RSA with SHA-2"),
        (rsa, "PubkeyAcceptedAlgorithms ssh-rsa", "rejected the user or key"),
        (["rsa", "-b", "1024"], "HostKeyAlgorithms rsa-sha2-512", "too short"),
    ] {
        let Some(sshd) = Sshd::start(&libvirt, &kind, settings).await else { return };
        is_kept_out(&libvirt, config(&sshd, json!({"pin": sshd.pin})), words).await;
    }
}
