//! Google's ways to an access token: a service account's key, a token of another
//! issuer, or the identity of the machine that the gateway runs on.

use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::signature::{RSA_PKCS1_SHA256, RsaKeyPair};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use http::{HeaderMap, HeaderName};
use jiff::Timestamp;
use reqsign_google::StaticCredentialProvider;
use reqwest::{Body, Request};
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::pki_types::pem::PemObject;
use secrecy::ExposeSecret;
use serde_json::{Value, json};
use url::form_urlencoded;

use super::config;
use crate::cloud::bearer::{
    Bearer, MetadataService, Token, TokenSource, ask, issuer, json, token, token_for_form,
};
use crate::cloud::{Issuer, reqsign};
use crate::environment::read_small_file;
use crate::http::{Response, secret_header};
use crate::json::text;
use crate::secrets::Secrets;
use crate::{Call, DeviceSpec, Error, ErrorKind, Registry, SpecError};

const SCOPE: &str = "https://www.googleapis.com/auth/cloud-platform";
/// Also an assertion's audience, wherever it is sent.
const TOKEN_URL: &str = "https://oauth2.googleapis.com/token";
const EXCHANGE_URL: &str = "https://sts.googleapis.com/v1/token";
/// reqsign is given these in place of the file's URLs, which it would log and expand.
const SUBJECT_ALIAS: &str = "https://subject.invalid/";
const IMPERSONATION_ALIAS: &str = "https://impersonation.invalid/";
const FILE_VARIABLE: &str = "GOOGLE_APPLICATION_CREDENTIALS";
const METADATA_VARIABLE: &str = "GCE_METADATA_HOST";

/// The account that the device's credentials, or else the environment, lead to.
pub(super) fn account(
    spec: &DeviceSpec,
    registry: &mut Registry,
) -> Result<Arc<Bearer>, SpecError> {
    let file = match (
        config::service_account(&spec.credentials),
        registry.environment.get(FILE_VARIABLE),
    ) {
        (Some(file), _) => Some(file.clone()),
        (None, _) if !spec.credentials.is_empty() => {
            return Err(SpecError::credentials(
                "GCE takes `serviceAccountFile`, or no `credentials` for the gateway's own identity",
            ));
        }
        (None, Some(path)) => Some(read_small_file(Path::new(path)).map_err(|error| {
            SpecError::credentials(format!(
                "cannot read the file that {FILE_VARIABLE} names: {error}"
            ))
        })?),
        (None, None) => None,
    };
    let file = file.as_ref().map(ExposeSecret::expose_secret);
    let route = format!("gce {} {:?} {:?}", file.is_some(), spec.endpoint, spec.trust);
    let key = [route.as_bytes(), file.unwrap_or_default().as_bytes()];
    let made = registry.clone().shared(&key, || match file {
        Some(file) => from_file(file, spec, registry).map(Arc::new),
        None => from_metadata_server(spec, registry).map(Arc::new),
    });
    Result::clone(&made)
}

fn from_metadata_server(spec: &DeviceSpec, registry: &mut Registry) -> Result<Bearer, SpecError> {
    let environment = &registry.environment;
    let host =
        environment.get(METADATA_VARIABLE).or(environment.well_known("metadata.google.internal"));
    let host = host.ok_or_else(|| {
        SpecError::credentials("no credentials for GCE; give `serviceAccountFile`")
    })?;
    let url = format!("http://{host}/computeMetadata/v1/instance/service-accounts/default/token");
    let issuer = issuer(METADATA_VARIABLE, &url, spec, registry)?;
    let source = MetadataService { issuer, header: ("metadata-flavor", "Google") };
    Ok(Bearer::new(source, Secrets::default()))
}

/// No error quotes the file.
fn from_file(file: &str, spec: &DeviceSpec, registry: &mut Registry) -> Result<Bearer, SpecError> {
    let file: Value = serde_json::from_str(file).unwrap_or_default();
    let need = |key: &str| match text(&file[key]) {
        "" => Err(SpecError::credentials(format!(
            "Google's credentials file has no `{key}`; download it anew"
        ))),
        value => Ok(value.to_owned()),
    };
    let mut issuer = |key: &str, url: &str| issuer(&format!("`{key}`"), url, spec, registry);
    match text(&file["type"]) {
        "service_account" => {
            let key = PrivatePkcs8KeyDer::from_pem_slice(need("private_key")?.as_bytes()).ok();
            let key = key.and_then(|key| RsaKeyPair::from_pkcs8(key.secret_pkcs8_der()).ok());
            let source = ServiceAccount {
                key: key.ok_or_else(|| {
                    SpecError::credentials(
                        "the service account's `private_key` is damaged; make a new key",
                    )
                })?,
                key_id: need("private_key_id")?,
                email: need("client_email")?,
                issuer: issuer("token_uri", file["token_uri"].as_str().unwrap_or(TOKEN_URL))?,
            };
            Ok(Bearer::new(source, Secrets::default()))
        }
        // reqsign gets a copy with only what has been checked here.
        "external_account" => {
            let mut routes = Vec::new();
            let mut route = |alias: &'static str, key: &str, url: &str| {
                routes.push((alias, issuer(key, url)?));
                Ok::<_, SpecError>(alias)
            };
            let (origin, mut subject_headers) = (&file["credential_source"], HeaderMap::new());
            let mut source = match (origin["file"].as_str(), origin["url"].as_str()) {
                (Some(path), _) => json!({"file": path}),
                (None, Some(url)) if origin["environment_id"].is_null() => {
                    subject_headers = headers(&origin["headers"])?;
                    json!({"url": route(SUBJECT_ALIAS, "credential_source.url", url)?})
                }
                _ => {
                    return Err(SpecError::credentials(
                        "the external account's `credential_source` must be a `file` or a `url`; AWS, programs and certificates are not supported",
                    ));
                }
            };
            if origin["format"]["type"] == "json" {
                source["format"] = origin["format"].clone();
            }
            let exchange = file["token_url"].as_str().unwrap_or(EXCHANGE_URL);
            let key = "service_account_impersonation_url";
            let impersonation = file[key].as_str().map(|url| route(IMPERSONATION_ALIAS, key, url));
            let checked = json!({
                "type": "external_account",
                "audience": need("audience")?,
                "subject_token_type": need("subject_token_type")?,
                "credential_source": source,
                "token_url": route(EXCHANGE_URL, "token_url", exchange)?,
                key: impersonation.transpose()?,
            });
            let provider = StaticCredentialProvider::new(checked.to_string());
            let source = ExternalAccount { provider, routes, subject_headers };
            let values = origin["headers"].as_object().into_iter().flat_map(|all| all.values());
            Ok(Bearer::new(source, values.map(text).fold(Secrets::default(), Secrets::with)))
        }
        _ => Err(SpecError::credentials(
            "Google's credentials file must be JSON, with the `type` service_account or external_account",
        )),
    }
}

fn headers(listed: &Value) -> Result<HeaderMap, SpecError> {
    let header = |(name, value): (&String, &Value)| {
        name.parse::<HeaderName>().ok().zip(secret_header(value.as_str()?))
    };
    let headers: Option<_> = listed.as_object().into_iter().flatten().map(header).collect();
    headers.ok_or_else(|| {
        SpecError::credentials("`credential_source.headers` holds one that HTTP does not allow")
    })
}

/// reqsign's provider dates its assertion now, which Google may refuse if this clock is ahead.
struct ServiceAccount {
    key: RsaKeyPair,
    key_id: String,
    email: String,
    issuer: Issuer,
}

#[async_trait]
impl TokenSource for ServiceAccount {
    async fn fetch(&self, secrets: &Secrets, call: &Call) -> Result<Token, Error> {
        // A little in the past, in case this clock is ahead of Google's.
        let issued = Timestamp::now().as_second() - 10;
        let header = json!({"alg": "RS256", "typ": "JWT", "kid": self.key_id});
        let claims = json!({
            "iss": self.email, "scope": SCOPE, "aud": TOKEN_URL, "iat": issued, "exp": issued + 3600,
        });
        let signed =
            [header, claims].map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
        let mut signature = vec![0; self.key.public_modulus_len()];
        (self.key.sign(&RSA_PKCS1_SHA256, &SystemRandom::new(), signed.as_bytes(), &mut signature))
            .map_err(|_| Error::new(ErrorKind::Auth, "the service account's key cannot sign"))?;
        let assertion = format!("{signed}.{}", BASE64_URL_SAFE_NO_PAD.encode(signature));
        secrets.add_token(&assertion);
        let grant = ("grant_type", "urn:ietf:params:oauth:grant-type:jwt-bearer");
        token_for_form(&self.issuer, &[grant, ("assertion", &assertion)], secrets, call).await
    }

    fn has_fixed_secret(&self) -> bool {
        true
    }
}

struct ExternalAccount {
    provider: StaticCredentialProvider,
    /// Each URL that the provider may ask for, and the service that gets the request.
    routes: Vec<(&'static str, Issuer)>,
    subject_headers: HeaderMap,
}

impl ExternalAccount {
    async fn send(
        &self,
        mut request: Request,
        secrets: &Secrets,
        call: &Call,
    ) -> Result<Response, Error> {
        let route = self.routes.iter().find(|(alias, _)| *alias == request.url().as_str());
        let (alias, issuer) = route.ok_or_else(|| unusable("it leads to another URL"))?;
        *request.url_mut() = issuer.url.clone();
        if *alias == SUBJECT_ALIAS {
            *request.headers_mut() = self.subject_headers.clone();
        }
        let form = request.body().and_then(Body::as_bytes).unwrap_or_default();
        form_urlencoded::parse(form)
            .filter(|(name, _)| name == "subject_token")
            .for_each(|(_, proof)| secrets.add_token(&proof));
        let response = ask(issuer, &request, secrets, call).await?;
        let body = json(&response);
        // reqsign panics on a lifetime that overflows a date, and also reads one from a list.
        if body.is_array() || body["expires_in"].as_u64() > Some(u32::MAX.into()) {
            return Err(unusable("the reply holds no usable lifetime"));
        }
        body["access_token"].as_str().inspect(|token| secrets.add_token(token));
        Ok(response)
    }
}

fn unusable(cause: &str) -> Error {
    Error::new(ErrorKind::Device, format!("the external account gave no token: {cause}"))
        .with_remedy("check `credential_source.format` and the URLs in the credentials file")
}

#[async_trait]
impl TokenSource for ExternalAccount {
    async fn fetch(&self, secrets: &Secrets, call: &Call) -> Result<Token, Error> {
        let send = |request| self.send(request, secrets, call);
        let unusable = |cause: &str| unusable(&secrets.quote(cause));
        let given =
            reqsign::provide(&self.provider, send, unusable).await?.token.unwrap_or_default();
        token(&given.access_token, given.expires_at.map(reqsign::lifetime), secrets)
    }

    fn has_fixed_secret(&self) -> bool {
        false
    }
}
