//! The descriptors of `proto/`, which drive reading and writing JSON and YAML.

use std::sync::LazyLock;

use prost::Name;
use prost_reflect::{DescriptorPool, MessageDescriptor};

#[expect(clippy::expect_used, reason = "the build script made these bytes from the same files as the types")]
static POOL: LazyLock<DescriptorPool> = LazyLock::new(|| {
    let bytes: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));
    DescriptorPool::decode(bytes).expect("valid descriptors")
});

#[expect(clippy::expect_used, reason = "callers pass only types generated from the pool")]
pub(crate) fn descriptor<M: Name>() -> MessageDescriptor {
    POOL.get_message_by_name(&M::full_name()).expect("a message of proto/")
}

/// The candidate that `wrong` most likely misspells.
pub(crate) fn nearest<'a>(wrong: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let wrong: String = wrong.to_lowercase().chars().take(128).collect();
    let likeness = |name: &str| {
        let name = name.to_lowercase();
        strsim::jaro_winkler(&wrong, &name) + strsim::normalized_damerau_levenshtein(&wrong, &name)
    };
    let best = candidates.into_iter().map(|name| (likeness(name), name)).max_by(|a, b| a.0.total_cmp(&b.0));
    best.filter(|(likeness, _)| *likeness >= 1.15).map(|(_, name)| name)
}

/// "did you mean ...", or failing that the whole choice.
pub(crate) fn suggest_field(wrong: &str, message: &MessageDescriptor) -> String {
    let names: Vec<String> = message.fields().map(|field| field.json_name().to_owned()).collect();
    match nearest(wrong, names.iter().map(String::as_str)) {
        Some(name) => format!("did you mean `{name}`?"),
        None => format!("the fields here are {}", names.join(", ")),
    }
}
