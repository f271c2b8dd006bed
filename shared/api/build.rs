//! Compiles `proto/` with protox, so that no `protoc` is needed.

use std::{env, error::Error, fs, path::PathBuf};

use prost::Message;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=../../proto");
    let mut compiler = protox::Compiler::new(["../../proto"])?;
    compiler.include_imports(true).include_source_info(true);
    compiler.open_files(["lazuli/v1/api.proto", "lazuli/v1/identities.proto", "lazuli/v1/internal.proto"])?;
    prost_build::Config::new()
        .btree_map(["."])
        .enable_type_names()
        // These hold signed URLs and credentials; `src/lib.rs` prints them without.
        .skip_debug([".lazuli.v1.PollHandle", ".lazuli.v1.KubeconfigReply", ".lazuli.v1.Answer"])
        .compile_fds(compiler.file_descriptor_set())?;

    // Only the encoded form keeps our field options. The manifest's comments describe its fields.
    let out = PathBuf::from(env::var("OUT_DIR")?);
    let manifest =
        compiler.file_descriptor_set().file.into_iter().find(|f| f.name().ends_with("manifest.proto"));
    fs::write(out.join("manifest.bin"), manifest.ok_or("no manifest.proto")?.encode_to_vec())?;
    fs::write(out.join("descriptors.bin"), compiler.include_source_info(false).encode_file_descriptor_set())?;
    Ok(())
}
