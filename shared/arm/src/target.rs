//! The URLs that a token may be sent to.

use lazuli_api::{ArmId, Kind};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use url::Url;

use crate::ArmError;

/// What a request is aimed at.
#[derive(Clone, Copy)]
pub enum Target<'a> {
    /// The request is about this resource.
    Resource(&'a ArmId),
    /// The request is about the collection or the action of this name under a resource.
    Below(&'a ArmId, &'a str),
    /// The request is about the list that has this resource and the others of its kind in its parent.
    Siblings(&'a ArmId),
    /// The request is about the list of all resources of this one's type in its subscription. It must be a group, or lie
    /// directly in one.
    SubscriptionWide(&'a ArmId),
    /// The request is about something that has no kind, such as a provider's metadata.
    Query(Query<'a>),
    /// The request follows a poll URL or a `nextLink`, either as it is or not at all.
    Link(&'a str),
}

/// The parts of a URL that no kind decides.
#[derive(Clone, Copy)]
pub struct Query<'a> {
    /// What spans and metrics call it.
    pub label: &'static str,
    /// The id of the subscription, group or resource that the URL starts with.
    pub scope: &'a str,
    /// The segments that follow `providers`, joined with slashes.
    pub path: &'a str,
    /// The `api-version`.
    pub api_version: &'a str,
    /// An OData filter as the property and the text that it must equal.
    pub filter: Option<(&'a str, &'a str)>,
}

impl<'a> Target<'a> {
    /// The resource whose kind decides the api-version.
    pub(crate) fn id(self) -> Option<&'a ArmId> {
        match self {
            Self::Resource(id) | Self::Below(id, _) | Self::Siblings(id) | Self::SubscriptionWide(id) => {
                Some(id)
            }
            Self::Query(_) | Self::Link(_) => None,
        }
    }

    /// `version` is the api-version for [`Self::id`]. A resource without one has no URL.
    pub(crate) fn url(
        self,
        endpoint: &Url,
        kind: Option<Kind>,
        version: Option<&str>,
    ) -> Result<Url, ArmError> {
        let build = |segments: &mut dyn Iterator<Item = &str>, version: &str| {
            let mut url = endpoint.clone();
            url.path_segments_mut().map_err(|()| ArmError::ForeignUrl)?.clear().extend(segments);
            url.query_pairs_mut().append_pair("api-version", version);
            Ok(url)
        };
        let version = || version.ok_or(ArmError::ForeignUrl);
        match self {
            Self::Resource(id) => build(&mut id.segments(), version()?),
            Self::Below(id, name) => build(&mut id.segments().chain(name.split('/')), version()?),
            Self::Siblings(id) => {
                let above = id.segments().take(id.segments().count() - 2);
                build(&mut above.chain([kind.ok_or(ArmError::ForeignUrl)?.collection()]), version()?)
            }
            Self::SubscriptionWide(id) if id.is_group() => build(&mut id.segments().take(3), version()?),
            Self::SubscriptionWide(id) => {
                build(&mut id.segments().take(2).chain(id.segments().skip(4).take(3)), version()?)
            }
            Self::Query(Query { scope, path, api_version, filter, .. }) => {
                let mut segments = scope.split('/').skip(1).chain(["providers"]).chain(path.split('/'));
                let mut url = build(&mut segments, api_version)?;
                if let Some((property, text)) = filter {
                    // Spaces are written as %20, because only form decoders read `+` as a space.
                    let text = utf8_percent_encode(&text.replace('\'', "''"), NON_ALPHANUMERIC).to_string();
                    let query =
                        format!("{}&$filter={property}%20eq%20%27{text}%27", url.query().unwrap_or_default());
                    url.set_query(Some(&query));
                }
                Ok(url)
            }
            Self::Link(link) => (endpoint.join(link).ok())
                .filter(|url| {
                    url.origin() == endpoint.origin() && url.username().is_empty() && url.password().is_none()
                })
                .ok_or(ArmError::ForeignUrl),
        }
    }

    /// What spans and metrics call the target. They never show a link, because it is signed.
    pub(crate) fn label(self, kind: Option<Kind>) -> &'static str {
        match self {
            Self::Resource(_) | Self::Below(..) | Self::Siblings(_) | Self::SubscriptionWide(_) => {
                kind.map_or("other", |kind| kind.name)
            }
            Self::Query(query) => query.label,
            Self::Link(url) if url.to_ascii_lowercase().contains("operation") => "Operation",
            Self::Link(_) => "Page",
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn url(target: Target) -> Option<String> {
        let kind = target.id().and_then(Kind::of);
        target
            .url(&"https://arm.test".parse().unwrap(), kind, kind.map(|it| it.api_version))
            .ok()
            .map(Into::into)
    }

    #[test]
    fn a_name_stays_one_segment() {
        assert_eq!(
            url(Target::Resource(&ArmId::group("s", "é?#%2e"))).unwrap(),
            "https://arm.test/subscriptions/s/resourceGroups/%C3%A9%3F%23%252e?api-version=2024-11-01"
        );
    }

    #[test]
    fn a_filters_text_stays_text() {
        let filter = Some(("roleName", "a' or 1 eq 1&x"));
        let query = Query { label: "", scope: "/subscriptions/s", path: "A/b", api_version: "1", filter };
        assert_eq!(
            url(Target::Query(query)).unwrap(),
            "https://arm.test/subscriptions/s/providers/A/b?api-version=1&$filter=roleName%20eq%20%27a%27%27%20or%201%20eq%201%26x%27"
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
