//! `lazuli doctor`.

use lazuli_api::{
    ALL_NAMESPACES,
    v1::{DoctorRequest, Finding},
};
use lazuli_bus::{BusError, Client, ClientError};
use lazuli_coordinator::PROGRAM;
use lazuli_runtime::error_chain;

use crate::{
    args::{Doctor, Global},
    console,
    failure::{Failure, Outcome},
    render, up,
};

pub async fn doctor(global: &Global, args: &Doctor) -> Outcome {
    let findings = examine(global, args).await?;
    console::show(render::doctor::findings(&findings))?;
    match findings.iter().filter(|finding| !finding.healthy).count() {
        0 => Ok(()),
        failed => Err(Failure::new(format!("{failed} of {} checks failed", findings.len()))),
    }
}

/// Asks about a namespace. With `also_others`, it adds what is wrong between the other namespaces.
pub async fn ask(
    client: &Client,
    namespace: &str,
    also_others: bool,
    request: &DoctorRequest,
) -> Result<Vec<Finding>, ClientError> {
    let mut findings = client.doctor(namespace, request).await?;
    if also_others && findings.iter().all(|it| it.subject != "NATS") {
        // Only an administrator may ask this, so a refusal is no fault.
        let mut others = client.doctor(ALL_NAMESPACES, request).await.unwrap_or_default();
        others.retain(|it| !findings.contains(it));
        findings.extend(others);
    }
    Ok(findings)
}

async fn examine(global: &Global, args: &Doctor) -> Outcome<Vec<Finding>> {
    let finding = |subject: &str, message: String, advice: &str| Finding {
        subject: subject.into(),
        healthy: advice.is_empty(),
        message,
        advice: advice.into(),
    };
    let client = match Client::connect(&up::settings(global)?).await {
        Ok(client) => client,
        Err(error @ BusError::BadLogin(_)) => return Err(error.into()),
        Err(error) => {
            return Ok(vec![finding(
                "NATS",
                error_chain(&error),
                "check NATS_URL and your credentials, and that the server runs",
            )]);
        }
    };
    let request = DoctorRequest {
        subscription_id: args.subscription.clone().unwrap_or_default(),
        identity: args.identity.clone().unwrap_or_default(),
        ..DoctorRequest::default()
    };
    let mut findings = vec![finding("NATS", "takes our connection".into(), "")];
    match ask(&client, global.namespace(), global.namespace.is_none(), &request).await {
        Ok(found) if found.iter().any(|it| it.subject == "NATS") => findings = found,
        Ok(found) => findings.extend(found),
        Err(error @ ClientError::Refused(_)) => return Err(Failure::of_flags(error)),
        Err(ClientError::NoCoordinator) => {
            let advice = "start it, or read its log: it waits while NATS has no JetStream, or no leader";
            findings.push(finding(PROGRAM, "does not answer".into(), advice));
        }
        Err(error) => {
            let advice =
                format!("check that your NATS user may publish to lazuli.api.doctor.{}", global.namespace());
            findings.push(finding(PROGRAM, error_chain(&error), &advice));
        }
    }
    Ok(findings)
}
