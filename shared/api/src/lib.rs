//! Lazuli's messages, the manifest reader, validation and the item graph. Nothing here does I/O.

#![deny(missing_docs)]

mod addresses;
pub mod aks;
mod arm_id;
mod build;
mod changes;
mod codec;
mod declared;
mod error;
mod escape;
mod fixed;
#[cfg(test)]
mod fuzz;
mod graph;
mod identities;
mod inputs;
mod json;
mod kind;
pub mod kinds;
mod kubeconfig;
mod normalise;
mod owner;
mod partition;
mod placeholder;
mod raw;
mod read;
mod record;
mod reference;
mod roles;
pub mod rollout;
mod schema;
mod secret;
mod section;
mod selector;
mod service;
mod status;
mod text;
mod time;
mod validate;
mod version;

use std::fmt;

pub use addresses::{Addressed, Family};
pub use arm_id::{ArmId, InvalidArmId, ItemKey, digest};
pub use codec::{Format, Payload};
pub use declared::{MAX_PARAMETER_BYTES, parse_duration};
pub use error::ErrorCode;
pub use escape::escape_references;
pub use fixed::FixedField;
pub use graph::{Binding, BoundOutput, Fill, Graph, Item, Source, is_shared_with};
pub use identities::{DEFAULT_IDENTITY, MAX_AUXILIARY_TENANTS, Use as IdentityUse};
pub use inputs::{Grant, Management, PowerGoal};
pub use json::{struct_to_json, to_json};
pub use kind::*;
pub use owner::{MAX_CHILD_MARK_TAGS, Mark, OWNER_TAG, Owner, RESERVED_TAG_PREFIX, STAMP_SEPARATOR};
pub use partition::Partition;
pub use placeholder::{UNKNOWN_OUTPUT, UNKNOWN_TEXT};
pub use raw::is_secret_name;
pub use read::{Document, Manifests, read_all, read_manifests};
pub use record::RecordValue;
pub use reference::interpolate;
pub use roles::{Role, can_grant_roles};
pub use schema::{json_schema, nearest};
pub use secret::{SECRET_DELIMITER, has_secret, is_secret_file_name, show_secrets};
pub use selector::{RESTORED_PAUSE, Selector, StatusFilter};
pub use service::Service;
pub use status::{Reason, action, condition, output};
pub use text::{decode_text, shorten};
pub use time::{Time, poll_interval};
pub use validate::{
    MAX_ITEMS, MAX_MANIFEST_BYTES, MAX_PATH_BYTES, addresses::cidr, check, check_allocated, check_partly,
    check_restored, is_dns_label,
};
pub use version::KubernetesVersion;

/// The manifest's `apiVersion`.
pub const API_VERSION: &str = "lazuli.dev/v1";
/// The manifest's `kind`.
pub const STACK_KIND: &str = "Stack";
/// The `kind` of a template.
pub const TEMPLATE_KIND: &str = "Template";
/// The `kind` of an address pool.
pub const ADDRESS_POOL_KIND: &str = "AddressPool";
/// The namespace of a manifest that names none.
pub const DEFAULT_NAMESPACE: &str = "default";
/// In the subjects of `list` and `export`, this stands for every namespace. No namespace can be so named.
pub const ALL_NAMESPACES: &str = "_all";
/// How many items the stacks of one installation may have together. Beyond that, only small namespaces may
/// grow.
pub const MAX_INSTALLATION_ITEMS: usize = 1_000_000;
/// The newest format of stored messages and exports that this build reads.
pub const FORMAT_VERSION: u32 = 2;
/// The format version of a message that holds nothing which the first release would misread.
pub const BASE_FORMAT_VERSION: u32 = 1;

/// A YAML or JSON document as it was written, with the position of each value.
pub mod tree {
    pub use crate::read::{Content, MAX_DEPTH, Member, Node, Position, parse_document};
}

/// The types generated from `proto/lazuli/v1`.
#[allow(clippy::large_enum_variant, missing_docs, unused_qualifications)]
pub mod v1 {
    include!(concat!(env!("OUT_DIR"), "/lazuli.v1.rs"));
}

impl fmt::Debug for v1::PollHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.target.fmt(f)
    }
}

impl fmt::Debug for v1::poll_handle::Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::AsyncOperation(_) => "AsyncOperation",
            Self::Location(_) => "Location",
            Self::Resource(_) => "Resource",
        })
    }
}

impl fmt::Debug for v1::KubeconfigReply {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KubeconfigReply").field("error", &self.error).finish_non_exhaustive()
    }
}

impl fmt::Debug for v1::SecretReply {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SecretReply").field("error", &self.error).finish_non_exhaustive()
    }
}

impl fmt::Debug for v1::Answer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Answer").field("error", &self.error).finish_non_exhaustive()
    }
}
