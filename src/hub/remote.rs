//! The HTTP client for the Hugging Face Hub. It is compiled only with the `hub` feature. TLS trusts
//! the system's certificates or those in `SSL_CERT_FILE`, and the usual proxy variables are
//! honoured.

use std::io::Read;
use std::time::Duration;

use reqwest::blocking::{Client, RequestBuilder, Response};
use reqwest::header::{self, HeaderMap};
use reqwest::redirect::Policy;
use reqwest::{StatusCode, Url};
use serde::Deserialize;

use super::digests::is_digest;
use super::retry::RequestError;
use super::{Repo, is_inside, paths};
use crate::error::{Blame, Error, Result};

/// How long a connection may stay silent.
const READ_TIMEOUT: Duration = Duration::from_secs(120);
const MOST_REDIRECTS: usize = 10;
const NO_MIRROR: &str = "Check that HF_ENDPOINT is a mirror of the Hub";

pub struct Remote {
    /// This client follows no redirects, because a large file's digest is in the headers of the
    /// redirect itself.
    head_client: Client,
    get_client: Client,
    endpoint: Url,
    id: String,
    token: Option<String>,
}

/// The Hub's metadata for one file.
pub struct RemoteFile {
    pub commit: String,
    pub digest: String,
    pub size: u64,
}

/// The commit and the files of one revision of a repository.
pub struct RepoListing {
    pub commit: String,
    pub files: Vec<String>,
}

impl Remote {
    pub fn new(repo: &Repo) -> Result<Self> {
        let client = |policy| {
            Client::builder()
                .user_agent(concat!("restitch/", env!("CARGO_PKG_VERSION")))
                .timeout(READ_TIMEOUT)
                .redirect(policy)
                .build()
        };
        let failed = || "cannot set up a connection; check SSL_CERT_FILE and the proxy variables";
        let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
        let token =
            variable("HF_TOKEN").or_else(|| std::fs::read_to_string(paths::token_file()).ok());
        let endpoint = variable("HF_ENDPOINT").unwrap_or("https://huggingface.co".into());
        let parsed = Url::parse(&endpoint).ok().filter(|url| !url.cannot_be_a_base());
        Ok(Self {
            head_client: client(Policy::none()).or_environment(failed)?,
            get_client: client(Policy::default()).or_environment(failed)?,
            endpoint: parsed.ok_or_else(|| {
                Error::Input(format!(
                    "HF_ENDPOINT is `{endpoint}`; give an address that starts with https://"
                ))
            })?,
            id: repo.id.clone(),
            token: token.map(|token| token.trim().to_owned()).filter(|token| !token.is_empty()),
        })
    }

    /// Builds a URL on the Hub. Each segment is escaped, because a file name may contain a
    /// character such as `#`.
    fn address(&self, path: &str) -> Url {
        let mut url = self.endpoint.clone();
        url.path_segments_mut().expect("it is a base").pop_if_empty().extend(path.split('/'));
        url
    }

    fn file(&self, revision: &str, file: &str) -> Url {
        self.address(&format!("{}/resolve/{revision}/{file}", self.id))
    }

    pub fn list(&self, revision: &str) -> Result<RepoListing, RequestError> {
        #[derive(Deserialize)]
        struct Revision {
            sha: String,
            siblings: Vec<Sibling>,
        }
        #[derive(Deserialize)]
        struct Sibling {
            rfilename: String,
        }
        let address = self.address(&format!("api/models/{}/revision/{revision}", self.id));
        let body = self
            .send(self.get_client.get(address))?
            .bytes()
            .map_err(|error| connection_error(&error))?;
        let answer = serde_json::from_slice::<Revision>(&body).ok().filter(|it| is_digest(&it.sha));
        let Revision { sha, siblings } = answer.ok_or_else(|| {
            RequestError::Permanent(format!("the server gave no list of files. {NO_MIRROR}"))
        })?;
        let files = siblings.into_iter().map(|it| it.rfilename).filter(|file| is_inside(file));
        Ok(RepoListing { commit: sha, files: files.collect() })
    }

    /// Fetches a file's metadata. For a file that is stored on another host, the Hub's own values
    /// are in the `X-Linked` headers, and the plain headers describe only the storage server's
    /// response. A redirect to another host is not followed.
    pub fn info(&self, revision: &str, file: &str) -> Result<RemoteFile, RequestError> {
        let mut url = self.file(revision, file);
        let mut collected = HeaderMap::new();
        for _ in 0..MOST_REDIRECTS {
            let response = self.send(self.head_client.head(url.clone()))?;
            let is_last = !response.status().is_redirection();
            for (name, value) in response.headers() {
                if is_last || name.as_str().starts_with("x-") {
                    collected.entry(name).or_insert(value.clone());
                }
            }
            let next = text(response.headers(), "location").and_then(|to| url.join(to).ok());
            match next.filter(|next| !is_last && next.origin() == url.origin()) {
                Some(next) => url = next,
                None => break,
            }
        }
        let value = |names: [&str; 2]| names.into_iter().find_map(|name| text(&collected, name));
        // The commit and the digest become file names in the cache, so both must be valid digests.
        let digest = |names| {
            value(names)
                .map(|it| it.trim_start_matches("W/").trim_matches('"').to_lowercase())
                .filter(|it| is_digest(it))
        };
        let info = || {
            Some(RemoteFile {
                commit: digest(["x-repo-commit"; 2])?,
                digest: digest(["x-linked-etag", "etag"])?,
                size: value(["x-linked-size", "content-length"])?.parse().ok()?,
            })
        };
        info().ok_or_else(|| {
            RequestError::Permanent(format!(
                "the server gave no commit, digest or size. {NO_MIRROR}"
            ))
        })
    }

    /// Requests a file from the byte offset `from`. Returns the offset at which the body really
    /// starts, which is 0 if the server does not support resuming.
    pub fn get(
        &self,
        revision: &str,
        file: &str,
        from: u64,
    ) -> Result<(u64, impl Read + use<>), RequestError> {
        let request = self.get_client.get(self.file(revision, file));
        let response = self.send(if from > 0 {
            request.header(header::RANGE, format!("bytes={from}-"))
        } else {
            request
        })?;
        Ok((if response.status() == StatusCode::PARTIAL_CONTENT { from } else { 0 }, response))
    }

    fn send(&self, mut request: RequestBuilder) -> Result<Response, RequestError> {
        if let Some(token) = &self.token {
            request = request.bearer_auth(token);
        }
        let response = request
            .header(header::ACCEPT_ENCODING, "identity")
            .send()
            .map_err(|error| connection_error(&error))?;
        let status = response.status();
        match status.as_u16() {
            0..=399 => Ok(response),
            404 => Err(RequestError::NoResult),
            401 | 403 => Err(RequestError::Permanent(format!(
                "the Hub answers {status}. Check the spelling; if the model is gated or private, accept its terms on the Hub and set HF_TOKEN"
            ))),
            408 | 429 | 500.. => Err(RequestError::Transient(
                format!(
                    "the Hub answers {status}. Try again later, or set HF_TOKEN for a higher limit"
                ),
                wait(response.headers()),
            )),
            _ => Err(RequestError::Permanent(format!(
                "the Hub answers {status}. Check HF_ENDPOINT and any proxy"
            ))),
        }
    }
}

fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

/// Returns how long the server asks the client to wait. For example,
/// `RateLimit: "resolvers";r=0;t=55` means that no requests remain for 55 seconds.
fn wait(headers: &HeaderMap) -> Option<Duration> {
    let limit = |key: &str| {
        text(headers, "ratelimit")?.split([';', ',']).find_map(|it| it.trim().strip_prefix(key))
    };
    let reset = if limit("r=") == Some("0") { limit("t=") } else { None };
    reset.or(text(headers, "retry-after"))?.parse().ok().map(Duration::from_secs)
}

pub fn connection_error(error: &dyn std::error::Error) -> RequestError {
    let root = std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error);
    let remedy = "Check the connection; behind a company's own certificate authority set SSL_CERT_FILE, and with no network use `restitch model unpack`";
    RequestError::Transient(format!("{root}. {remedy}"), None)
}
