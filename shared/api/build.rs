//! Compiles `proto/` with protox, so that no `protoc` is needed.

use std::{env, error::Error, fs, path::PathBuf};

use prost::Message;
use prost_types::{FieldDescriptorProto, FileDescriptorSet, field_descriptor_proto::Label};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=../../proto");
    let mut compiler = protox::Compiler::new(["../../proto"])?;
    compiler.include_imports(true).include_source_info(true);
    compiler.open_files([
        "lazuli/v1/fleet.proto",
        "lazuli/v1/identities.proto",
        "lazuli/v1/internal.proto",
    ])?;
    writing_json(&compiler.file_descriptor_set())
        .btree_map(["."])
        .enable_type_names()
        // These are large and rare, and would otherwise triple the size of every item's event.
        .boxed(".lazuli.v1.Inputs.spec.managed_cluster")
        .boxed(".lazuli.v1.Inputs.spec.agent_pool")
        .boxed(".lazuli.v1.ReconcileEvent.embedded_as")
        // These messages hold signed URLs and credentials, so `src/lib.rs` gives them a `Debug` that hides
        // those.
        .skip_debug([
            ".lazuli.v1.PollHandle",
            ".lazuli.v1.KubeconfigReply",
            ".lazuli.v1.SecretReply",
            ".lazuli.v1.Answer",
        ])
        .compile_fds(compiler.file_descriptor_set())?;

    // Only the encoded descriptors keep our field options. The manifest's descriptor is also written with its
    // comments, because they become the descriptions of its fields.
    let out = PathBuf::from(env::var("OUT_DIR")?);
    let manifest =
        compiler.file_descriptor_set().file.into_iter().find(|f| f.name().ends_with("manifest.proto"));
    fs::write(out.join("manifest.bin"), manifest.ok_or("no manifest.proto")?.encode_to_vec())?;
    fs::write(out.join("descriptors.bin"), compiler.include_source_info(false).encode_file_descriptor_set())?;
    Ok(())
}

/// Returns a configuration under which serde writes each message as JSON, which is many times faster than
/// reflection.
fn writing_json(files: &FileDescriptorSet) -> prost_build::Config {
    let mut config = prost_build::Config::new();
    config.type_attribute(".", "#[derive(serde::Serialize)]");
    config.type_attribute(".lazuli.v1.Inputs.spec", "#[serde(untagged)]");
    for file in files.file.iter().filter(|file| file.package() == "lazuli.v1") {
        for message in &file.message_type {
            for field in message.field.iter().filter(|it| it.oneof_index.is_none() || it.proto3_optional()) {
                let options = serde_options(field, file.name().ends_with("manifest.proto"));
                config.field_attribute(format!(".lazuli.v1.{}.{}", message.name(), field.name()), options);
            }
        }
    }
    config
}

fn serde_options(field: &FieldDescriptorProto, is_sparse: bool) -> String {
    let mut options = vec![format!("rename = {:?}", field.json_name())];
    let is_message = field.r#type() == prost_types::field_descriptor_proto::Type::Message;
    if field.proto3_optional() || (is_message && field.label() != Label::Repeated) {
        options.push(r#"skip_serializing_if = "Option::is_none""#.into());
    } else if is_sparse {
        options.push(r#"skip_serializing_if = "crate::json::is_default""#.into());
    }
    match field.type_name() {
        ".google.protobuf.Timestamp" => options.push(r#"serialize_with = "crate::json::timestamp""#.into()),
        ".google.protobuf.Struct" => options.push(r#"serialize_with = "crate::json::object""#.into()),
        _ => {}
    }
    format!("#[serde({})]", options.join(", "))
}
