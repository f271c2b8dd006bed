//! The URLs that a token may be sent to.

use lazuli_api::{ArmId, Kind};
use url::Url;

use crate::ArmError;

/// What a request is aimed at.
#[derive(Clone, Copy)]
pub enum Target<'a> {
    Resource(&'a ArmId),
    /// A collection or an action under a resource, such as `virtualNetworkLinks`.
    Below(&'a ArmId, &'a str),
    /// The list that has this resource: those of its type beside it, or all record sets of its zone.
    Siblings(&'a ArmId),
    /// The compute SKUs of a region.
    Skus {
        subscription: &'a str,
        location: &'a str,
    },
    /// A poll URL or a `nextLink`, which is followed as it is, or not at all.
    Link(&'a str),
}

/// `None` for a type that Lazuli does not manage.
pub fn api_version(id: &ArmId) -> Option<&'static str> {
    Some(match Kind::of(id)? {
        Kind::ResourceGroup => "2024-11-01",
        Kind::VirtualNetwork | Kind::Subnet | Kind::Peering | Kind::NetworkInterface => "2025-05-01",
        Kind::PrivateDnsZone | Kind::VirtualNetworkLink | Kind::RecordSet => "2024-06-01",
        Kind::ManagedCluster | Kind::AgentPool => "2025-08-01",
    })
}

impl Target<'_> {
    pub(crate) fn url(self, endpoint: &Url) -> Result<Url, ArmError> {
        let build = |segments: &mut dyn Iterator<Item = &str>, version: Option<&str>| {
            let mut url = endpoint.clone();
            url.path_segments_mut().map_err(|()| ArmError::ForeignUrl)?.clear().extend(segments);
            url.query_pairs_mut().append_pair("api-version", version.ok_or(ArmError::ForeignUrl)?);
            Ok(url)
        };
        match self {
            Self::Resource(id) => build(&mut id.segments(), api_version(id)),
            Self::Below(id, name) => build(&mut id.segments().chain([name]), api_version(id)),
            Self::Siblings(id) if Kind::of(id) == Some(Kind::RecordSet) => {
                build(&mut id.segments().take(8).chain(["ALL"]), api_version(id))
            }
            Self::Siblings(id) => build(&mut id.segments().take(id.segments().count() - 1), api_version(id)),
            Self::Skus { subscription, location } => {
                let path = ["subscriptions", subscription, "providers", "Microsoft.Compute", "skus"];
                let mut url = build(&mut path.into_iter(), Some("2021-07-01"))?;
                // Spaces as %20: only form decoders read `+` as one.
                let filter: String = url::form_urlencoded::byte_serialize(location.as_bytes()).collect();
                let query =
                    format!("{}&$filter=location%20eq%20%27{filter}%27", url.query().unwrap_or_default());
                url.set_query(Some(&query));
                Ok(url)
            }
            Self::Link(link) => (endpoint.join(link).ok())
                .filter(|url| {
                    url.origin() == endpoint.origin() && url.username().is_empty() && url.password().is_none()
                })
                .ok_or(ArmError::ForeignUrl),
        }
    }

    /// For spans and metrics. Never the link, which is signed.
    pub(crate) fn label(self) -> String {
        match self {
            Self::Resource(id) | Self::Below(id, _) | Self::Siblings(id) => {
                Kind::of(id).map_or("other".into(), |kind| format!("{kind:?}"))
            }
            Self::Skus { .. } => "Skus".into(),
            Self::Link(url) if url.to_ascii_lowercase().contains("operation") => "Operation".into(),
            Self::Link(_) => "Page".into(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn url(target: Target) -> Option<String> {
        target.url(&"https://arm.test".parse().unwrap()).ok().map(Into::into)
    }

    #[test]
    fn a_name_stays_one_segment() {
        assert_eq!(
            url(Target::Resource(&ArmId::group("s", "é?#%2e"))).unwrap(),
            "https://arm.test/subscriptions/s/resourceGroups/%C3%A9%3F%23%252e?api-version=2024-11-01"
        );
    }

    #[test]
    fn a_link_is_followed_only_to_arms_own_scheme_host_and_port() {
        assert_eq!(
            url(Target::Link("https://ARM.test:443/op?c=a%2Bb==")).unwrap(),
            "https://arm.test/op?c=a%2Bb=="
        );
        for link in
            ["http://arm.test/", "https://arm.test:8443/", "https://arm.test@other.test/", "//other.test/"]
        {
            assert_eq!(url(Target::Link(link)), None, "{link}");
        }
    }
}
