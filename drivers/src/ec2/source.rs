//! Chooses where the credentials come from, in the order of AWS's own tools.
//!
//! The choice is made once. A source that fails never falls back to the next,
//! which could be another account's.

use std::path::PathBuf;

use secrecy::{ExposeSecret, SecretString};
use url::Url;

use super::region::Region;
use super::settings::{Profile, Settings, url_from};
use super::signature::Keys;
use crate::cloud::Issuer;
use crate::environment::Environment;
use crate::{DeviceSpec, Registry, SpecError, SpecField};

const CONTAINER_HOST: &str = "http://169.254.170.2";
const METADATA_V4: &str = "http://169.254.169.254";
const METADATA_V6: &str = "http://[fd00:ec2::254]";
const UNSUPPORTED: [&str; 5] =
    ["role_arn", "credential_process", "sso_session", "sso_start_url", "login_session"];

pub(super) enum Source {
    Fixed(Keys),
    /// Keys in the shared files, which another program may replace.
    Profile(Environment),
    WebIdentity {
        sts: Issuer,
        role: String,
        session: String,
        token_file: PathBuf,
    },
    Container {
        service: Issuer,
        token_file: Option<PathBuf>,
        token: Option<SecretString>,
    },
    Instance(Issuer),
    Missing,
}

/// The keys that `source` holds, if it holds any.
fn keys(source: &str, [id, secret, token]: [Option<&str>; 3]) -> Result<Option<Keys>, String> {
    match (id, secret) {
        (None, None) => Ok(None),
        (Some(id), Some(secret)) => Keys::new(id, secret, token).map(Some).ok_or_else(|| {
            format!("the AWS keys in {source} are empty, or hold white space or odd characters")
        }),
        _ => Err(format!("{source} must give both an access key id and its secret access key")),
    }
}

pub(super) fn keys_of(profile: &Profile) -> Result<Option<Keys>, String> {
    let names = ["aws_access_key_id", "aws_secret_access_key", "aws_session_token"];
    keys("the AWS profile", names.map(|name| profile.get(name)))
}

impl Source {
    /// `ec2` is the URL of the API, to which the device's `tls` applies.
    pub(super) fn choose(
        spec: &DeviceSpec,
        ec2: &Url,
        region: &Region,
        registry: &mut Registry,
    ) -> Result<Self, SpecError> {
        let settings = Settings::of(registry);
        let environment = &settings.environment;
        let mut service = |url| Issuer::new(url, Some(ec2), &spec.trust, registry);
        let mut web_identity = |file: &str, role: Option<&str>, session: Option<&str>| {
            let no_role = || {
                SpecError::credentials(
                    "a web identity needs its role; set AWS_ROLE_ARN or `role_arn`",
                )
            };
            Ok(Self::WebIdentity {
                role: role.ok_or_else(no_role)?.into(),
                session: session.unwrap_or("fencegate").into(),
                token_file: file.into(),
                sts: service(settings.endpoint("STS", region)?)?,
            })
        };

        let id = spec.credentials.username.as_deref();
        let secret = spec.credentials.password.as_ref().map(ExposeSecret::expose_secret);
        if let Some(keys) =
            keys("`credentials`", [id, secret, None]).map_err(SpecError::credentials)?
        {
            return Ok(Self::Fixed(keys));
        }
        // The environment's credentials are not the ones that were asked for.
        if !spec.credentials.is_empty() {
            return Err(SpecError::credentials(
                "for AWS, give the access key id as `username`, and its secret as the password",
            ));
        }
        let get = |name| environment.get(name);
        let names = ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"];
        if let Some(keys) =
            keys("the environment", names.map(get)).map_err(SpecError::credentials)?
        {
            return Ok(Self::Fixed(keys));
        }
        if let Some(file) = get("AWS_WEB_IDENTITY_TOKEN_FILE") {
            return web_identity(file, get("AWS_ROLE_ARN"), get("AWS_ROLE_SESSION_NAME"));
        }

        let profile = settings.profile(SpecField::Credentials)?;
        if let Some(file) = profile.get("web_identity_token_file") {
            return web_identity(file, profile.get("role_arn"), profile.get("role_session_name"));
        }
        if let Some(key) = UNSUPPORTED.iter().find(|key| profile.get(key).is_some()) {
            return Err(SpecError::credentials(format!(
                "the AWS profile uses `{key}`, which is not supported; \
                 choose one with keys or a web identity, or give `credentials`"
            )));
        }
        if keys_of(profile).map_err(SpecError::credentials)?.is_some() {
            return Ok(Self::Profile(environment.clone()));
        }

        if let Some(url) = container_url(environment)? {
            return Ok(Self::Container {
                service: service(url)?,
                token_file: get("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE").map(Into::into),
                token: get("AWS_CONTAINER_AUTHORIZATION_TOKEN").map(Into::into),
            });
        }
        metadata_url(environment)?.map_or(Ok(Self::Missing), |url| service(url).map(Self::Instance))
    }
}

fn container_url(environment: &Environment) -> Result<Option<Url>, SpecError> {
    let (relative, full) =
        ("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI", "AWS_CONTAINER_CREDENTIALS_FULL_URI");
    let parse = |name, url: &str| url_from(name, url, SpecField::Credentials);
    match environment.get(relative).zip(environment.well_known(CONTAINER_HOST)) {
        Some((path, host)) if path.starts_with('/') => {
            parse(relative, &format!("{host}{path}")).map(Some)
        }
        Some(_) => Err(SpecError::credentials(format!("{relative} must start with `/`"))),
        None => environment.get(full).map(|url| parse(full, url)).transpose(),
    }
}

fn metadata_url(environment: &Environment) -> Result<Option<Url>, SpecError> {
    let is = |name, value| environment.get(name).is_some_and(|set| set.eq_ignore_ascii_case(value));
    let ipv6 = is("AWS_EC2_METADATA_SERVICE_ENDPOINT_MODE", "ipv6");
    let usual = environment.well_known(if ipv6 { METADATA_V6 } else { METADATA_V4 });
    let name = "AWS_EC2_METADATA_SERVICE_ENDPOINT";
    let url = environment.get(name).or(usual).filter(|_| !is("AWS_EC2_METADATA_DISABLED", "true"));
    url.map(|url| url_from(name, url, SpecField::Credentials)).transpose()
}
