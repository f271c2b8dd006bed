//! Lets only the caller's own browser in. Other users of the machine lack the token, and other sites the origin.

use std::sync::LazyLock;

use axum::{
    extract::{Request, State},
    http::{HeaderMap, HeaderValue, Method, StatusCode, header},
    middleware::Next,
    response::{IntoResponse, Response},
};

use super::query::Query;

const COOKIE: &str = "lazuli=";
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; form-action 'self'; \
                      base-uri 'none'; frame-ancestors 'none'";

/// The random path that every link starts with. A browser sends a cookie to all ports of its host, but only under the
/// cookie's path, which another server on this machine cannot guess.
pub fn base() -> &'static str {
    static BASE: LazyLock<String> = LazyLock::new(|| format!("/{}", &random_text()[..16]));
    &BASE
}

fn random_text() -> String {
    lazuli_runtime::unique_id().replace('-', "")
}

#[derive(Clone)]
pub struct Guard {
    port: u16,
    token: String,
}

impl Guard {
    pub fn new(port: u16) -> Self {
        Self { port, token: random_text() }
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}/?token={}", self.port, self.token)
    }

    /// It takes as long wherever the first difference is.
    fn is_token(&self, text: &str) -> bool {
        text.len() == self.token.len()
            && text.bytes().zip(self.token.bytes()).fold(0, |sum, (a, b)| sum | (a ^ b)) == 0
    }

    fn check(
        &self,
        method: &Method,
        headers: &HeaderMap,
        has_token: bool,
    ) -> Result<(), (StatusCode, &'static str)> {
        let text = |name| headers.get(name).map(|value: &HeaderValue| value.to_str().unwrap_or_default());
        let host = text(header::HOST).unwrap_or_default();
        // Another site's name can be made to resolve to this machine.
        if !["127.0.0.1", "localhost"].iter().any(|name| host == format!("{name}:{}", self.port)) {
            return Err((StatusCode::FORBIDDEN, "The console answers only as 127.0.0.1 or localhost.\n"));
        }
        if !text(header::ORIGIN).map_or(method.is_safe(), |origin| origin == format!("http://{host}")) {
            return Err((
                StatusCode::FORBIDDEN,
                "The console takes such a request only from its own pages.\n",
            ));
        }
        let mut cookies = text(header::COOKIE).unwrap_or_default().split("; ");
        if !has_token && !cookies.any(|it| it.strip_prefix(COOKIE).is_some_and(|it| self.is_token(it))) {
            return Err((
                StatusCode::UNAUTHORIZED,
                "Open the address that `lazuli ui` printed. It holds the access token.\n",
            ));
        }
        Ok(())
    }
}

pub async fn guard(State(guard): State<Guard>, request: Request, next: Next) -> Response {
    let has_token = guard.is_token(Query::of(request.uri()).get("token"));
    let (mut response, sets_cookie) = match guard.check(request.method(), request.headers(), has_token) {
        Ok(()) => (next.run(request).await, has_token),
        Err(refusal) => (refusal.into_response(), false),
    };
    let cookie = format!("{COOKIE}{}; HttpOnly; SameSite=Strict; Path={}", guard.token, base());
    let headers = response.headers_mut();
    headers.extend(
        HeaderValue::try_from(cookie).ok().filter(|_| sets_cookie).map(|it| (header::SET_COOKIE, it)),
    );
    let fixed = [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "same-origin"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    headers.extend(fixed.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}
