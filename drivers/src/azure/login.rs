//! Azure's ways to an access token: an application's secret, a token of another
//! issuer, or the managed identity of the machine that the gateway runs on.

use std::sync::Arc;

use async_trait::async_trait;
use secrecy::ExposeSecret;
use url::Url;

use super::config;
use crate::cloud::Issuer;
use crate::cloud::bearer::{Bearer, MetadataService, Token, TokenSource, issuer, token_for_form};
use crate::environment::{Environment, read_token_file};
use crate::secrets::Secrets;
use crate::{AzureLogin, Call, DeviceSpec, Error, Registry, SpecError};

const AUTHORITY: &str = "https://login.microsoftonline.com";
const METADATA_VARIABLE: &str = "AZURE_POD_IDENTITY_AUTHORITY_HOST";

/// The account that the device's credentials, or else the environment, lead to.
pub(super) fn account(
    spec: &DeviceSpec,
    api: &Url,
    registry: &mut Registry,
) -> Result<Arc<Bearer>, SpecError> {
    let login = match config::login(&spec.credentials) {
        Some(login) => login,
        None if spec.credentials.is_empty() => from_variables(&registry.environment)?,
        None => {
            return Err(SpecError::credentials(
                "Azure takes `tenantId` and `clientId` with `clientSecret` or `federatedTokenFile`, or no `credentials` for the gateway's own identity",
            ));
        }
    };
    // Each of Azure's national clouds has an audience of its own. Any other host is a proxy.
    let host = api.host_str().filter(|host| host.starts_with("management."));
    let audience = format!("https://{}/", host.unwrap_or("management.azure.com"));
    let secret = login.client_secret.clone().unwrap_or_default();
    let route = format!("azure {login:?} {api} {:?}", spec.trust);
    let key = [route.as_bytes(), secret.expose_secret().as_bytes()];
    let made = registry.clone().shared(&key, || {
        if login.client_secret.is_some() || login.federated_token_file.is_some() {
            application(login, &audience, spec, registry).map(Arc::new)
        } else {
            managed_identity(&login, &audience, spec, registry).map(Arc::new)
        }
    });
    Result::clone(&made)
}

fn from_variables(environment: &Environment) -> Result<AzureLogin, SpecError> {
    let client_secret = environment.get("AZURE_CLIENT_SECRET").map(Into::into);
    let token_file =
        environment.get("AZURE_FEDERATED_TOKEN_FILE").filter(|_| client_secret.is_none());
    let is_application = client_secret.is_some() || token_file.is_some();
    if !is_application && environment.get("AZURE_CLIENT_CERTIFICATE_PATH").is_some() {
        return Err(SpecError::credentials(
            "AZURE_CLIENT_CERTIFICATE_PATH is set, but certificates are not supported; use a secret, a federated token or a managed identity",
        ));
    }
    Ok(AzureLogin {
        tenant_id: environment.get("AZURE_TENANT_ID").filter(|_| is_application).map(Into::into),
        client_id: environment.get("AZURE_CLIENT_ID").map(Into::into),
        client_secret,
        federated_token_file: token_file.map(Into::into),
        authority_host: None,
    })
}

fn application(
    login: AzureLogin,
    audience: &str,
    spec: &DeviceSpec,
    registry: &mut Registry,
) -> Result<Bearer, SpecError> {
    if login.client_secret.is_some() && login.federated_token_file.is_some() {
        return Err(SpecError::credentials("give a client secret or a federated token, not both"));
    }
    let (Some(tenant), Some(_)) = (&login.tenant_id, &login.client_id) else {
        return Err(SpecError::credentials(
            "a client secret or federated token needs `tenantId` and `clientId`, or AZURE_TENANT_ID and AZURE_CLIENT_ID",
        ));
    };
    if !tenant.starts_with(|c: char| c.is_ascii_alphanumeric())
        || !tenant.chars().all(|c| c.is_ascii_alphanumeric() || "-.".contains(c))
    {
        return Err(SpecError::credentials(
            "the tenant is not an id or a domain; give the directory's id",
        ));
    }
    let authority =
        login.authority_host.as_deref().or(registry.environment.get("AZURE_AUTHORITY_HOST"));
    let authority = authority.unwrap_or(AUTHORITY).trim_end_matches('/');
    let scheme = if authority.contains("://") { "" } else { "https://" };
    let url = format!("{scheme}{authority}/{tenant}/oauth2/v2.0/token");
    let issuer = issuer("the authority host", &url, spec, registry)?;
    let secrets = (login.client_secret.iter())
        .fold(Secrets::default(), |all, secret| all.with(secret.expose_secret()));
    Ok(Bearer::new(Application { issuer, scope: format!("{audience}.default"), login }, secrets))
}

fn managed_identity(
    login: &AzureLogin,
    audience: &str,
    spec: &DeviceSpec,
    registry: &mut Registry,
) -> Result<Bearer, SpecError> {
    if login.tenant_id.is_some() || login.authority_host.is_some() {
        return Err(SpecError::credentials(
            "add `clientSecret` or `federatedTokenFile`; for a managed identity, give only its `clientId`",
        ));
    }
    let environment = &registry.environment;
    let host =
        environment.get(METADATA_VARIABLE).or(environment.well_known("http://169.254.169.254"));
    let host = host.ok_or_else(|| {
        SpecError::credentials(
            "no credentials for Azure; give `tenantId`, `clientId` and `clientSecret`",
        )
    })?;
    let url = format!("{}/metadata/identity/oauth2/token", host.trim_end_matches('/'));
    let mut issuer = issuer(METADATA_VARIABLE, &url, spec, registry)?;
    (issuer.url.query_pairs_mut())
        .extend_pairs([("api-version", "2018-02-01"), ("resource", audience)])
        .extend_pairs(login.client_id.iter().map(|id| ("client_id", id)));
    Ok(Bearer::new(MetadataService { issuer, header: ("metadata", "true") }, Secrets::default()))
}

struct Application {
    issuer: Issuer,
    scope: String,
    login: AzureLogin,
}

#[async_trait]
impl TokenSource for Application {
    async fn fetch(&self, secrets: &Secrets, call: &Call) -> Result<Token, Error> {
        let assertion =
            self.login.federated_token_file.as_deref().map(read_token_file).transpose()?;
        let mut form = vec![
            ("grant_type", "client_credentials"),
            ("client_id", self.login.client_id.as_deref().unwrap_or_default()),
            ("scope", &self.scope),
        ];
        form.extend(
            self.login.client_secret.iter().map(|secret| ("client_secret", secret.expose_secret())),
        );
        if let Some(assertion) = &assertion {
            secrets.add_token(assertion.expose_secret());
            form.push((
                "client_assertion_type",
                "urn:ietf:params:oauth:client-assertion-type:jwt-bearer",
            ));
            form.push(("client_assertion", assertion.expose_secret()));
        }
        token_for_form(&self.issuer, &form, secrets, call).await
    }

    fn has_fixed_secret(&self) -> bool {
        self.login.client_secret.is_some()
    }
}
