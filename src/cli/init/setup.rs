//! The files of the folder.
//!
//! It is laid out as the gateway's pod is, so the inventory's relative paths hold in both.

use base64::prelude::{BASE64_STANDARD, Engine};
use secrecy::ExposeSecret;

use super::chart::Image;
use super::commands;
use super::draft::Draft;
use crate::certs::{Authority, CertError, Issued, ServerName};
use crate::cli::import::Bundle;
use crate::cli::output::yaml_text;

/// The chart mounts the Secret of this name at the same place, seen from the configuration.
pub const DEVICE_FILES: &str = "secrets/fencegate-devices";
const DEVICES_SECRET: &str = "fencegate-devices";
pub const MANIFESTS: &str = "secrets/secrets.yaml";
pub const POLICY: &str = "policy.yaml";
pub const VALUES: &str = "values.yaml";
pub const INSTALLER: &str = "install-gateway";

const CONTROLLER: &str = "fencegate-controller";
pub const PORT: u16 = 7623;
const CERTIFICATE_DAYS: u32 = 1825;
/// A Secret holds 1 MiB, and the chart adds a few lines to the configuration.
const MAX_SECRET_BYTES: usize = 1000 << 10;
/// The certificate names this many pods, so that `gateway.replicas` can grow to it.
const MAX_GATEWAYS: usize = 3;

pub enum Gateway {
    Host(ServerName),
    InCluster,
}

pub struct Setup {
    pub gateway: Gateway,
    pub image: Option<Image>,
    pub namespace: String,
    pub chart: String,
    pub bundle: Bundle,
}

struct Certificates {
    ca: Issued,
    server: Issued,
    controller: Issued,
}

impl Setup {
    /// The file that the gateway is given.
    pub fn configuration(&self) -> &'static str {
        match self.gateway {
            Gateway::Host(_) => "fencegate.yaml",
            Gateway::InCluster => "config/fencegate.yaml",
        }
    }

    pub fn write(&self, draft: &Draft) -> Result<(), String> {
        let certificates = self.certificates()?;
        let Certificates { ca, server, controller } = &certificates;
        for issued in [ca, server, controller] {
            draft.write(&format!("secrets/pki/{}.crt", issued.stem), &issued.certificate)?;
            draft.write(&format!("secrets/pki/{}.key", issued.stem), &issued.key)?;
        }
        for (name, content) in &self.bundle.files {
            draft.write(&format!("{DEVICE_FILES}/{name}"), content.expose_secret())?;
        }
        draft.write(MANIFESTS, self.manifests(&certificates)?)?;
        draft.write(VALUES, self.values())?;
        draft.write(POLICY, include_str!("policy.yaml"))?;
        draft.write("README.txt", commands::readme(self))?;
        let Gateway::Host(host) = &self.gateway else {
            return draft.write(self.configuration(), self.for_the_chart()?);
        };
        let any = if host.host().starts_with('[') { "[::]" } else { "0.0.0.0" };
        draft
            .write(self.configuration(), include_str!("fencegate.yaml").replace("0.0.0.0", any))?;
        draft.write("targets.d/machines.yaml", &self.bundle.yaml)?;
        draft.write(
            "fencegate.service",
            include_str!("../../../deploy/systemd/fencegate.service"),
        )?;
        draft.write(INSTALLER, include_str!("install-gateway"))
    }

    fn certificates(&self) -> Result<Certificates, String> {
        let pod = |n| format!("fencegate-gateway-{n}.fencegate-gateway.{}.svc", self.namespace);
        let names = match &self.gateway {
            Gateway::Host(host) => vec![host.clone()],
            Gateway::InCluster => {
                (0..MAX_GATEWAYS).map(|n| pod(n).parse()).collect::<Result<_, _>>()?
            }
        };
        let client = CONTROLLER.parse()?;
        let make = || {
            let (authority, ca) = Authority::create(CERTIFICATE_DAYS)?;
            let server = authority.server("server", &names, CERTIFICATE_DAYS)?;
            Ok(Certificates {
                ca,
                server,
                controller: authority.client(&client, CERTIFICATE_DAYS)?,
            })
        };
        make().map_err(|error: CertError| error.to_string())
    }

    /// With a management host, the cluster gets no device's password.
    fn manifests(
        &self,
        Certificates { ca, server, controller }: &Certificates,
    ) -> Result<String, String> {
        let tls = |name, own: &Issued| {
            let files =
                [("ca.crt", &ca.certificate), ("tls.crt", &own.certificate), ("tls.key", &own.key)];
            self.secret(name, &files.map(|(key, text)| (key, text.as_str())))
        };
        let namespace = yaml_text(&self.namespace);
        let mut objects = vec![
            format!("apiVersion: v1\nkind: Namespace\nmetadata: {{name: {namespace}}}\n"),
            tls("fencegate-controller-tls", controller)?,
        ];
        if let Gateway::InCluster = self.gateway {
            let files = self.bundle.files.iter().map(|(name, it)| (&**name, it.expose_secret()));
            objects.push(tls("fencegate-gateway-tls", server)?);
            objects.push(self.secret(DEVICES_SECRET, &Vec::from_iter(files))?);
        }
        Ok(objects.join("---\n"))
    }

    fn secret(&self, name: &str, files: &[(&str, &str)]) -> Result<String, String> {
        fits_a_secret(files.iter().map(|(_, text)| text.len()).sum())?;
        let namespace = yaml_text(&self.namespace);
        let entry = |(key, text): &(&str, &str)| {
            format!("  {}: {}\n", yaml_text(key), yaml_text(&BASE64_STANDARD.encode(text)))
        };
        Ok(format!(
            "apiVersion: v1\nkind: Secret\nmetadata: {{name: {name}, namespace: {namespace}}}\ndata:\n{}",
            String::from_iter(files.iter().map(entry))
        ))
    }

    fn values(&self) -> String {
        let image = self.image.as_ref().map(Image::values).unwrap_or_default();
        let own = match &self.gateway {
            Gateway::Host(host) => {
                let url = yaml_text(&format!("https://{}:{PORT}", host.host()));
                format!("controller:\n  gateways: [{url}]\n")
            }
            Gateway::InCluster => {
                format!("gateway:\n  enabled: true\n  secrets: [{DEVICES_SECRET}]\n")
            }
        };
        format!("# The chart's own values.yaml explains these and the others.\n{image}{own}")
    }

    fn for_the_chart(&self) -> Result<String, String> {
        let mut text = format!(
            "# The chart adds listen, metrics, tls and clients.\n\
             state: {{kubernetes: {{namespace: {}}}}}\n",
            yaml_text(&self.namespace)
        );
        if self.bundle.names.len() <= 3 {
            text += "# With two of three machines off, the API server and the gateways would stop.\n\
                     budgets: [{maxOff: 1}]\n";
        }
        text += &self.bundle.yaml;
        fits_a_secret(text.len()).map(|()| text)
    }
}

fn fits_a_secret(bytes: usize) -> Result<(), String> {
    if bytes > MAX_SECRET_BYTES {
        return Err("the inventory is too large for a Secret's 1 MiB; use a management host".into());
    }
    Ok(())
}
