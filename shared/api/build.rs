//! Compiles `proto/` with protox, so that no `protoc` is needed.

use std::{env, error::Error, fs, path::PathBuf};

use prost::Message;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=../../proto");
    let mut files = protox::compile(["lazuli/v1/api.proto", "lazuli/v1/internal.proto"], ["../../proto"])?;
    prost_build::Config::new()
        .btree_map(["."])
        .enable_type_names()
        // These hold signed URLs and credentials; `src/lib.rs` prints them without.
        .skip_debug([".lazuli.v1.PollHandle", ".lazuli.v1.KubeconfigReply"])
        .compile_fds(files.clone())?;

    for file in &mut files.file {
        file.source_code_info = None;
    }
    fs::write(PathBuf::from(env::var("OUT_DIR")?).join("descriptors.bin"), files.encode_to_vec())?;
    Ok(())
}
