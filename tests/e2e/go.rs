//! The Go example, generated and compiled from the API as it is now.

use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;
use std::{env, fs};

use serde_json::json;

use crate::support::{Rack, Secured, lab, run};

#[tokio::test(flavor = "multi_thread")]
async fn the_go_example_fences_only_the_expected_machine_and_releases_it() {
    let Some([go, buf, ..]) =
        lab::tools(["debian-go", "buf", "protoc-gen-go", "protoc-gen-go-grpc"])
    else {
        return;
    };
    let rack = Rack::new(2).await;
    let mut config = rack.config();
    config["clients"] = json!([{"name": "ops", "role": "fencer"}]);
    let Secured { gateway, address } = Secured::start(config, &["ops"]).await;

    // In a GOPATH, a package's folder is its import path.
    let (root, module) =
        (Path::new(env!("CARGO_MANIFEST_DIR")), gateway.path("src/example.com/fence"));
    fs::create_dir_all(&module).unwrap();
    for file in ["main.go", "go.mod", "buf.gen.yaml"] {
        fs::copy(root.join("examples/go").join(file), module.join(file)).unwrap();
    }
    symlink(root.join("proto"), gateway.path("src/proto")).unwrap();
    let path = format!("{}:{}", buf.parent().unwrap().display(), env::var("PATH").unwrap());
    for verb in ["generate", "build"] {
        let mut command = tokio::process::Command::new(&go);
        command.arg(verb).current_dir(&module).env("GOPATH", gateway.path("")).env("PATH", &path);
        // With no limit, since a cold cache compiles all of gRPC.
        let output = command.output().await.unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }

    let fence = async |flags: &[&str]| {
        let mut command = Command::new(module.join("fence"));
        command.current_dir(gateway.path("certs")).args(["-gateway", &address]);
        command.args(["-ca", "ca.crt", "-cert", "ops.crt", "-key", "ops.key"]);
        command.args(flags).args(["node-0", "incident-42"]);
        run(command).await
    };
    let running = || [0, 1].map(|n| rack.machines[n].is_on());
    fence(&["-uuid", &rack.machines[1].uuid()]).await.exits(1).says("IDENTITY_MISMATCH");
    assert_eq!(running(), [true, true]);
    fence(&["-uuid", &rack.machines[0].uuid()]).await.exits(0).says("node-0 is off since");
    assert_eq!((running(), gateway.api().holds().await.len()), ([false, true], 1));
    fence(&["-release"]).await.exits(0);
    assert_eq!((running(), gateway.api().holds().await.len()), ([false, true], 0));
}
