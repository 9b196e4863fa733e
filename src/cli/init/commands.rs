//! The commands that remain. Each is one indented line, and no other line is indented.

use super::setup::{Gateway, INSTALLER, MANIFESTS, POLICY, PORT, Setup, VALUES};
use crate::cli::output::shell_word;

const NO_IMAGE: &str = "No image is published, and the pods will look for localhost/fencegate on each node. Build one from\n\
                        deploy/Containerfile. If you push it to a registry, name it under `image` in values.yaml.";

/// `folder` is the way to the files from where the commands are run.
pub fn remaining(setup: &Setup, folder: &str) -> String {
    let path = |name: &str| shell_word(&format!("{folder}/{name}"));
    let (chart, namespace) = (shell_word(&setup.chart), &setup.namespace);
    let helm =
        format!("helm upgrade --install fencegate {chart} -n {namespace} -f {}", path(VALUES));
    // An ordinary apply would copy each Secret into an annotation.
    let secrets = format!("kubectl apply --server-side -f {}", path(MANIFESTS));
    let policy = path(POLICY);
    // In both, something that takes time lies between the kinds and the policy that needs them.
    let steps = match &setup.gateway {
        Gateway::InCluster => {
            let config = shell_word(&format!("gateway.config={folder}/{}", setup.configuration()));
            format!(
                "Start a dry run in kubectl's current cluster:\n\n  {secrets}\n  \
                 {helm} --set-file {config} --wait\n  kubectl apply -f {policy}"
            )
        }
        Gateway::Host(host) => format!(
            "Start a dry run in kubectl's current cluster. The second command starts the gateway: run it on\n\
             the host {}, which needs this folder and fencegate, and whose port {PORT} the pods must reach.\n\n  \
             {helm} --create-namespace\n  sudo sh {} \"$(command -v fencegate)\"\n  {secrets} -f {policy}",
            host.host(),
            path(INSTALLER),
        ),
    };
    let elsewhere = match &**namespace {
        "fencegate" => String::new(),
        other => format!(" --namespace {other}"),
    };
    let image = if setup.image.is_none() { format!("{NO_IMAGE}\n\n") } else { String::new() };
    format!(
        "{image}{steps}\n\n\
         Once the pods run, `fencegate doctor{elsewhere}` says what is still missing. `kubectl get nodefences -A` shows\n\
         what would have been done. To arm it, set `dryRun: false` in {POLICY}, and apply that again."
    )
}

pub fn readme(setup: &Setup) -> String {
    format!(
        "`fencegate init` wrote this folder. All of it is fit for git, but for secrets/.\n\
         Whoever has secrets/pki/ca.key can switch the machines off. Only new certificates need it.\n\
         Run the commands below in this folder.\n\n{}\n",
        remaining(setup, ".")
    )
}
