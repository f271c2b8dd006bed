//! The fields of a URL's query, or of a form.

use std::collections::BTreeMap;

use axum::http::Uri;
use url::form_urlencoded;

#[derive(Clone, Default)]
pub struct Query(BTreeMap<String, String>);

impl Query {
    pub fn of(uri: &Uri) -> Self {
        Self::parse(uri.query().unwrap_or_default())
    }

    pub fn parse(text: &str) -> Self {
        Self(form_urlencoded::parse(text.as_bytes()).into_owned().collect())
    }

    /// A field's value, which is empty if it is absent.
    pub fn get(&self, name: &str) -> &str {
        self.0.get(name).map_or("", |value| value.trim())
    }

    /// The number of the page, from 1.
    pub fn page(&self) -> usize {
        self.get("page").parse::<u32>().unwrap_or(1).max(1) as usize
    }

    pub fn without(&self, name: &str) -> Self {
        let mut rest = self.clone();
        rest.0.remove(name);
        rest
    }

    /// A link to this page with one field changed. It leads to the first page of the result, and never has the token.
    pub fn with(&self, name: &str, value: &str) -> String {
        let kept = self.0.iter().filter(|(key, _)| ![name, "page", "token", "done"].contains(&key.as_str()));
        let fields = kept.map(|(key, value)| (key.as_str(), value.as_str())).chain([(name, value)]);
        let mut query = form_urlencoded::Serializer::new(String::new());
        format!("?{}", query.extend_pairs(fields.filter(|(_, value)| !value.is_empty())).finish())
    }
}
