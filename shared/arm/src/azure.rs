//! ARM as each of the identities that a service may act as.

use std::{
    collections::HashMap,
    sync::{Arc, LazyLock, Mutex, PoisonError},
};

use async_trait::async_trait;
use lazuli_api::{DEFAULT_IDENTITY, IdentityUse, v1::Identity};
use lazuli_runtime::{IdentityFile, error_chain};
use url::Url;

use crate::{Arm, ArmError, ArmSettings, Request, Response, SettingsError, Transport};

#[derive(Clone)]
pub struct Azure {
    own: Arc<ArmSettings>,
    file: IdentityFile,
    /// By name, each with the entry of the file that it was made from.
    handles: Arc<Mutex<HashMap<String, (Identity, Arm)>>>,
}

impl Azure {
    /// Checks the settings of every identity. It contacts nobody.
    pub fn new(own: &ArmSettings, file: IdentityFile) -> Result<Self, SettingsError> {
        let azure = Self { own: Arc::new(own.clone()), file, handles: Arc::default() };
        for identity in &azure.file.current().identities {
            azure.handle(identity).map_err(|cause| match identity.r#type.as_str() {
                "" => cause,
                _ => SettingsError::Identity { name: identity.name.clone(), source: Box::new(cause) },
            })?;
        }
        Ok(azure)
    }

    pub fn file(&self) -> &IdentityFile {
        &self.file
    }

    /// If the wish may not or cannot be met, every request on the handle fails with the reason.
    pub fn arm(&self, wish: IdentityUse) -> Arm {
        let refusal = match self.file.current().allow(wish).map(|identity| self.handle(identity)) {
            Ok(Ok(arm)) => return arm,
            Ok(Err(cause)) => Refusal { is_forbidden: false, message: error_chain(&cause) },
            Err(error) => Refusal { is_forbidden: true, message: error.message },
        };
        #[expect(clippy::expect_used, reason = "a constant")]
        static NOWHERE: LazyLock<Url> = LazyLock::new(|| "https://nowhere.invalid".parse().expect("a URL"));
        Arm::over(refusal, NOWHERE.clone())
    }

    fn handle(&self, identity: &Identity) -> Result<Arm, SettingsError> {
        // An edit of who may use it must not forget its token, its budgets and ARM's pauses.
        let identity = &credentials(identity);
        let mut handles = self.handles.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, arm)) = handles.get(&identity.name).filter(|(made_from, _)| made_from == identity) {
            return Ok(arm.clone());
        }
        let arm = Arm::new(&self.own.of(identity))?;
        handles.insert(identity.name.clone(), (identity.clone(), arm.clone()));
        Ok(arm)
    }
}

fn credentials(identity: &Identity) -> Identity {
    Identity { namespaces: Vec::new(), subscriptions: Vec::new(), ..identity.clone() }
}

/// One identity, for everybody.
impl From<Arm> for Azure {
    fn from(arm: Arm) -> Self {
        let file = IdentityFile::default();
        let handles = file
            .current()
            .identities
            .iter()
            .map(|own| (DEFAULT_IDENTITY.into(), (credentials(own), arm.clone())))
            .collect();
        Self { own: Arc::default(), file, handles: Arc::new(Mutex::new(handles)) }
    }
}

struct Refusal {
    is_forbidden: bool,
    message: String,
}

impl Refusal {
    fn error(&self) -> ArmError {
        if self.is_forbidden {
            ArmError::Forbidden(self.message.clone())
        } else {
            ArmError::NoToken(self.message.clone().into())
        }
    }
}

#[async_trait]
impl Transport for Refusal {
    async fn exchange(&self, _: Request) -> Result<Response, ArmError> {
        Err(self.error())
    }

    async fn sign_in(&self) -> Result<(), ArmError> {
        Err(self.error())
    }
}
