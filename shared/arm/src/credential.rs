//! Tokens, through azure_identity.

use std::{
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use azure_core::{
    cloud::CustomConfiguration,
    credentials::{Secret, TokenCredential},
    http::{ClientOptions, RetryOptions, Transport},
};
use azure_identity::{
    ClientAssertionCredentialOptions, ClientSecretCredential, ClientSecretCredentialOptions,
    WorkloadIdentityCredential, WorkloadIdentityCredentialOptions,
};
use lazuli_api::Time;
use url::Url;

use crate::{
    ArmError, ArmSettings, SettingsError,
    settings::{set, set_path},
};

/// azure_identity renews a token this long before it expires.
const RENEW_BEFORE: Duration = Duration::from_mins(5);
/// While a renewal fails, the old token serves, and one request in this time tries again.
const RENEW_EVERY: Duration = Duration::from_secs(20);

pub(crate) struct Tokens {
    settings: ArmSettings,
    options: ClientOptions,
    scope: String,
    credential: Mutex<Arc<dyn TokenCredential>>,
    held: Mutex<Option<Held>>,
}

struct Held {
    token: Token,
    expires_at: Time,
    renew_at: Time,
}

#[derive(Clone)]
pub(crate) struct Token {
    pub secret: Secret,
    issuer: Arc<dyn TokenCredential>,
}

impl Tokens {
    pub fn new(
        settings: &ArmSettings,
        authority: &Url,
        http: reqwest::Client,
    ) -> Result<Self, SettingsError> {
        let mut cloud = CustomConfiguration::default();
        cloud.authority_host = authority.to_string();
        let options = ClientOptions {
            cloud: Some(Arc::new(cloud.into())),
            transport: Some(Transport::new(Arc::new(http))),
            retry: RetryOptions::none(),
            ..ClientOptions::default()
        };
        let credential = Mutex::new(credential(settings, options.clone())?);
        Ok(Self {
            settings: settings.clone(),
            options,
            scope: ArmSettings::scope(authority),
            credential,
            held: Mutex::default(),
        })
    }

    pub async fn get(&self) -> Result<Token, ArmError> {
        let now = lazuli_runtime::now();
        let mut old = None;
        if let Some(held) = self.held().as_mut().filter(|held| now < held.expires_at) {
            if now < held.renew_at {
                return Ok(held.token.clone());
            }
            held.renew_at = now + RENEW_EVERY;
            old = Some(held.token.clone());
        }
        self.fetch(now).await.or_else(|error| old.ok_or(error))
    }

    async fn fetch(&self, now: Time) -> Result<Token, ArmError> {
        let issuer = self.credential.lock().unwrap_or_else(PoisonError::into_inner).clone();
        let issued =
            issuer.get_token(&[&self.scope], None).await.map_err(|cause| ArmError::NoToken(cause.into()))?;
        let token = Token { secret: issued.token, issuer };
        if token.secret.secret().is_empty() {
            self.discard(&token);
            return Err(ArmError::NoToken("the token endpoint answered without a token".into()));
        }
        let expires_at = Time(issued.expires_on.unix_timestamp().saturating_mul(1000));
        let renew_at = now + expires_at.since(now).saturating_sub(RENEW_BEFORE).max(RENEW_EVERY);
        *self.held() = Some(Held { token: token.clone(), expires_at, renew_at });
        Ok(token)
    }

    fn held(&self) -> std::sync::MutexGuard<'_, Option<Held>> {
        self.held.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Makes the next token a new one. A credential cannot be told to empty its cache, so it is
    /// replaced, once however many requests hold the same refused token.
    pub fn discard(&self, refused: &Token) {
        self.held().take_if(|held| Arc::ptr_eq(&held.token.issuer, &refused.issuer));
        let mut current = self.credential.lock().unwrap_or_else(PoisonError::into_inner);
        if Arc::ptr_eq(&current, &refused.issuer) {
            match credential(&self.settings, self.options.clone()) {
                Ok(fresh) => *current = fresh,
                Err(error) => tracing::warn!("{}", lazuli_runtime::error_chain(&error)),
            }
        }
    }
}

fn credential(
    settings: &ArmSettings,
    client_options: ClientOptions,
) -> Result<Arc<dyn TokenCredential>, SettingsError> {
    let unusable = |variables| {
        move |cause: azure_core::Error| SettingsError::Unusable { variables, source: cause.into() }
    };
    let (tenant, client) = (set(&settings.tenant_id), set(&settings.client_id));
    match (tenant, client, set(&settings.client_secret), set_path(&settings.federated_token_file)) {
        (Some(tenant), Some(client), Some(secret), _) => {
            let options = Some(ClientSecretCredentialOptions { client_options });
            let credential =
                ClientSecretCredential::new(tenant, client.into(), secret.to_owned().into(), options);
            Ok(credential.map_err(unusable("AZURE_TENANT_ID, AZURE_CLIENT_ID and AZURE_CLIENT_SECRET"))?)
        }
        (Some(tenant), Some(client), None, Some(file)) => {
            let credential = WorkloadIdentityCredential::new(Some(WorkloadIdentityCredentialOptions {
                credential_options: ClientAssertionCredentialOptions { client_options },
                client_id: Some(client.into()),
                tenant_id: Some(tenant.into()),
                token_file_path: Some(file.clone()),
            }));
            Ok(credential
                .map_err(unusable("AZURE_TENANT_ID, AZURE_CLIENT_ID and AZURE_FEDERATED_TOKEN_FILE"))?)
        }
        (_, _, secret, file) => {
            let needed = [
                ("AZURE_TENANT_ID", tenant.is_none()),
                ("AZURE_CLIENT_ID", client.is_none()),
                ("the secret or the file", secret.is_none() && file.is_none()),
            ];
            Err(SettingsError::MissingCredentials(needed.iter().filter(|n| n.1).map(|n| n.0).collect()))
        }
    }
}
