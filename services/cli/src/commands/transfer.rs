//! Bringing stacks in and taking them along: `import`, `export` and `restore`.

use std::path::Path;

use lazuli_api::{
    ALL_NAMESPACES, FORMAT_VERSION, Format, to_json,
    v1::{ExportReply, ImportRequest},
};
use lazuli_bus::{Client, ClientError};

use crate::{
    args::{Import, Output},
    console,
    failure::{Failure, Outcome},
    manifests,
    render::{export, import, title},
};

pub async fn import(client: &Client, namespace: &str, args: &Import) -> Outcome {
    let request = ImportRequest {
        name: args.name.clone(),
        subscription_id: args.subscription.clone(),
        resource_group: args.resource_group.clone(),
        identity: args.identity.clone().unwrap_or_default(),
        ..ImportRequest::default()
    };
    let reply = client.import(namespace, &request).await.map_err(Failure::of_flags)?;
    let mut manifest = to_json(&reply.stack.unwrap_or_default());
    import::tidy(&mut manifest);
    let text =
        if args.output == Some(Output::Json) { export::json(&manifest) } else { export::yaml(&[manifest])? };
    console::write_verbatim(&text)?;
    console::note(import::left_out(&reply.skipped));
    Ok(())
}

pub async fn export(client: &Client, namespace: Option<&str>) -> Outcome {
    let export = client.export(namespace.unwrap_or(ALL_NAMESPACES)).await?;
    console::write_verbatim(&export::json(&to_json(&export)))?;
    console::note([format!("Stacks exported: {}", export.stacks.len())]);
    Ok(())
}

pub fn read_export(file: &Path) -> Outcome<ExportReply> {
    let label = manifests::label(file);
    let bytes = manifests::read(file)
        .map_err(|cause| Failure::bad_input(format!("{label}: cannot be read: {cause}")))?;
    let document = Format::Json.read_request::<ExportReply>(&bytes);
    match (document.message.format_version, document.into_result()) {
        (version, _) if version > FORMAT_VERSION => Err(Failure::bad_input(format!(
            "{label} has format version {version}, and this Lazuli reads up to {FORMAT_VERSION}"
        ))),
        (0, _) => {
            Err(Failure::bad_input(format!("{label} is not what `lazuli export` prints, or is cut short")))
        }
        (_, read) => read.map_err(|problems| Failure {
            lines: problems.iter().map(|problem| manifests::located(&label, problem)).collect(),
            bad_input: true,
        }),
    }
}

/// With a namespace, only its stacks. It can be repeated: a stack that exists is left as it is.
pub async fn restore(client: &Client, export: ExportReply, only: Option<&str>) -> Outcome {
    let mut failures = Vec::new();
    for exported in export.stacks {
        let stack = exported.stack.clone().unwrap_or_default();
        if only.is_some_and(|namespace| namespace != stack.namespace()) {
            continue;
        }
        let title = title(stack.namespace(), stack.name());
        let news = match client.restore(&export.installation, exported).await {
            Ok(reply) if !reply.changed => "exists, and is left as it is",
            Ok(_) if stack.is_deleting() => "restored, paused, and no longer being deleted",
            Ok(_) => "restored, paused",
            Err(ClientError::Refused(refusal)) => {
                failures.push(Failure::refused(&format!("{title}: "), &refusal));
                continue;
            }
            Err(error) => return Err(error.into()),
        };
        console::say([format!("{title} {news}")])?;
    }
    Failure::unless_any(failures)
}
