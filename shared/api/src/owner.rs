//! The mark that says which stack owns a resource.

use crate::ArmId;

/// The tag, or on a record set the metadata key, that holds the mark.
pub const OWNER_TAG: &str = "lazuli_owner";
/// The character between the mark and the stamp, on a resource that has no room for a separate stamp tag.
pub const STAMP_SEPARATOR: char = '@';
/// The prefix of Lazuli's own tags. A manifest may set no tag that starts with it.
pub const RESERVED_TAG_PREFIX: &str = "lazuli_";
/// How many of a vnet's tags may hold the marks of its subnets and peerings, which have no tags.
pub const MAX_CHILD_MARK_TAGS: usize = 8;

/// The name under which a stack owns resources: `<installation>.<namespace>.<stack>`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Owner<'a>(pub &'a str);

/// What a resource's owner tag says.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Mark {
    /// The resource has no mark, or has one of ours that was copied from another resource.
    None,
    /// The mark is this owner's, and was made for this resource.
    Ours,
    /// The mark names another owner, whose name this is.
    Other(String),
}

impl<'a> Owner<'a> {
    /// Builds the owner name of a stack.
    pub fn name(installation: &str, namespace: &str, stack: &str) -> String {
        format!("{installation}.{namespace}.{stack}")
    }

    /// The `namespace/name` of the installation's stack that has marked this resource, if one has.
    pub fn stack_in(installation: &str, id: &ArmId, tag: &str) -> Option<String> {
        let (owner, _hash) = tag.rsplit_once('.')?;
        let (namespace, name) = owner.strip_prefix(installation)?.strip_prefix('.')?.split_once('.')?;
        (Owner(owner).read(id, Some(tag)) == Mark::Ours).then(|| format!("{namespace}/{name}"))
    }

    /// The namespace in the owner name, or empty if the name has none.
    pub fn namespace(self) -> &'a str {
        self.0.split('.').nth(1).unwrap_or_default()
    }

    /// Whether `other` is a stack of this installation in another namespace.
    pub fn is_walled_off_from(self, other: Owner) -> bool {
        self.0.split('.').next() == other.0.split('.').next() && self.namespace() != other.namespace()
    }

    /// The value of [`OWNER_TAG`] for this resource. It holds a hash of the id, so a copy that Azure Policy
    /// or AKS puts on another resource claims nothing.
    pub fn mark(self, id: &ArmId) -> String {
        format!("{}.{}", self.0, id.short_hash())
    }

    /// Says whose the resource is, given the value of its [`OWNER_TAG`].
    pub fn read(self, id: &ArmId, tag: Option<&str>) -> Mark {
        let Some(tag) = tag.filter(|tag| !tag.is_empty()) else { return Mark::None };
        let (owner, hash) = tag.rsplit_once('.').unwrap_or((tag, ""));
        let (hash, _stamp) = hash.split_once(STAMP_SEPARATOR).unwrap_or((hash, ""));
        match (owner == self.0, hash == id.short_hash()) {
            (true, true) => Mark::Ours,
            (true, false) => Mark::None,
            // This mark may be a copy too, but taking somebody's resource would be the worse mistake.
            (false, _) => Mark::Other(owner.to_owned()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mark_counts_only_on_the_resource_it_was_made_for() {
        let (us, them) = (Owner("prod.web.shop"), Owner("laptop.web.shop"));
        let group = ArmId::group("s", "Shop");
        let nic = group.resource("Microsoft.Network/networkInterfaces", "a");
        let mark = us.mark(&group);
        assert_eq!(us.read(&ArmId::group("S", "SHOP"), Some(&mark)), Mark::Ours);
        assert_eq!(us.read(&nic, Some(&mark)), Mark::None);
        assert_eq!(us.read(&nic, None), Mark::None);
        assert_eq!(them.read(&group, Some(&mark)), Mark::Other("prod.web.shop".into()));
    }
}
