//! Talks to the Hub: the only network code, absent without the `hub` feature. TLS trusts the system's
//! certificates, or those in `SSL_CERT_FILE`, and the usual proxy variables are honoured.

use std::io::Read;
use std::time::Duration;

use reqwest::blocking::{Client, RequestBuilder, Response};
use reqwest::redirect::Policy;
use reqwest::{StatusCode, header};

use super::digests::is_digest;
use super::{Repo, hf_home};
use crate::error::{Blame, Result};

/// How long a connection may stay silent.
const PATIENCE: Duration = Duration::from_secs(120);

pub struct Remote {
    /// Stops at a redirect to another host, since the Hub's own answer holds the digest.
    asker: Client,
    getter: Client,
    base: String,
    token: Option<String>,
}

/// What the Hub says of a file.
pub struct Facts {
    pub commit: String,
    pub digest: String,
    pub size: u64,
}

pub enum Failure {
    Absent,
    /// Worth another try, after as long as the Hub asks if it does.
    Passing(String, Option<Duration>),
    Lasting(String),
}

impl Remote {
    pub fn new(repo: &Repo) -> Result<Self> {
        let client = |policy| {
            Client::builder()
                .user_agent(concat!("restitch/", env!("CARGO_PKG_VERSION")))
                .timeout(PATIENCE)
                .redirect(policy)
                .build()
        };
        let same_host = Policy::custom(|next| match next.previous() {
            [first, ..] if first.origin() == next.url().origin() && next.previous().len() < 10 => {
                next.follow()
            }
            _ => next.stop(),
        });
        let failed = || "cannot set up a connection; check SSL_CERT_FILE and the proxy variables";
        let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
        let token =
            variable("HF_TOKEN").or_else(|| std::fs::read_to_string(hf_home().join("token")).ok());
        Ok(Self {
            asker: client(same_host).or_environment(failed)?,
            getter: client(Policy::default()).or_environment(failed)?,
            base: format!(
                "{}/{}/resolve",
                variable("HF_ENDPOINT")
                    .unwrap_or("https://huggingface.co".into())
                    .trim_end_matches('/'),
                repo.id
            ),
            token: token.map(|token| token.trim().into()),
        })
    }

    pub fn facts(&self, revision: &str, file: &str) -> Result<Facts, Failure> {
        let response = self.send(self.asker.head(format!("{}/{revision}/{file}", self.base)))?;
        let value = |names: [&str; 2]| {
            names.into_iter().find_map(|name| response.headers().get(name)?.to_str().ok())
        };
        // Both become names in the cache.
        let digest = |names| {
            value(names)
                .map(|it| it.trim_start_matches("W/").trim_matches('"').to_lowercase())
                .filter(|it| is_digest(it))
        };
        let facts = || {
            Some(Facts {
                commit: digest(["x-repo-commit"; 2])?,
                digest: digest(["x-linked-etag", "etag"])?,
                size: value(["x-linked-size", "content-length"])?.parse().ok()?,
            })
        };
        facts().ok_or_else(|| Failure::Lasting("the server gave no commit, digest or size. Check that HF_ENDPOINT is a mirror of the Hub".into()))
    }

    /// The file from byte `from`, or from its start if the server will not resume. Says which.
    pub fn get(
        &self,
        revision: &str,
        file: &str,
        from: u64,
    ) -> Result<(u64, impl Read + use<>), Failure> {
        let request = self.getter.get(format!("{}/{revision}/{file}", self.base));
        let response = self.send(if from > 0 {
            request.header(header::RANGE, format!("bytes={from}-"))
        } else {
            request
        })?;
        Ok((if response.status() == StatusCode::PARTIAL_CONTENT { from } else { 0 }, response))
    }

    fn send(&self, mut request: RequestBuilder) -> Result<Response, Failure> {
        if let Some(token) = &self.token {
            request = request.bearer_auth(token);
        }
        let response = request
            .header(header::ACCEPT_ENCODING, "identity")
            .send()
            .map_err(|error| broken(&error))?;
        let (status, wait) = (
            response.status(),
            response
                .headers()
                .get(header::RETRY_AFTER)
                .and_then(|it| it.to_str().ok()?.parse().ok()),
        );
        match status.as_u16() {
            0..=399 => Ok(response),
            404 => Err(Failure::Absent),
            401 | 403 => Err(Failure::Lasting(format!(
                "the Hub answers {status}. Check the spelling; if the model is gated or private, accept its terms on the Hub and set HF_TOKEN"
            ))),
            408 | 429 | 500.. => Err(Failure::Passing(
                format!(
                    "the Hub answers {status}. Try again later, or set HF_TOKEN for a higher limit"
                ),
                wait.map(Duration::from_secs),
            )),
            _ => Err(Failure::Lasting(format!(
                "the Hub answers {status}. Check HF_ENDPOINT and any proxy"
            ))),
        }
    }
}

pub fn broken(error: &dyn std::error::Error) -> Failure {
    let root = std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error);
    let remedy = "Check the connection; behind a company's own certificate authority set SSL_CERT_FILE, and with no network use `restitch model unpack`";
    Failure::Passing(format!("{root}. {remedy}"), None)
}
