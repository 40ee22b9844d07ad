//! Saying why a request failed, without what it was signed with.

use std::error::Error;
use std::iter;

use object_store::RetryError;
use regex::Regex;

use crate::text::Text;

/// Words in the names of the settings whose values no message may have.
const SECRET: [&str; 6] = ["key", "secret", "token", "endpoint", "url", "proxy"];
/// A shorter value would match ordinary words.
const MIN_SECRET: usize = 6;
const MAX_MESSAGE: usize = 300;

pub(super) struct Secrets(Vec<String>);

impl Secrets {
    pub(super) fn among<'a>(settings: impl Iterator<Item = (&'a String, &'a String)>) -> Self {
        let is_secret = |name: &str| SECRET.iter().any(|word| name.contains(word));
        let secrets = settings.filter(|(name, value)| is_secret(name) && value.len() >= MIN_SECRET);
        Self(secrets.map(|it| it.1.clone()).collect())
    }

    /// A request's URL can have a signature, and a server's answer can repeat the request's
    /// headers. So only the status and the code are taken, or else the innermost cause.
    pub(super) fn describe(&self, error: &object_store::Error) -> String {
        let causes = || iter::successors(Some(error as &dyn Error), |&it| it.source());
        let request = causes().find_map(|it| it.downcast_ref::<RetryError>());
        let innermost = causes().last().unwrap_or(error);
        let mut text = match request.and_then(|it| Some((it.status()?, it.body()))) {
            Some((status, body)) => match body.and_then(code_in) {
                Some(code) => format!("the server answered {status} ({code})"),
                None => format!("the server answered {status}"),
            },
            // These quote what they could not use.
            None if innermost.is::<serde_json::Error>() => {
                "the credentials, or the answer to them, are not of a kind that is supported".into()
            }
            None => innermost.to_string(),
        };
        for secret in &self.0 {
            text = text.replace(secret, "(hidden)");
        }
        Text::of(&text[..text.floor_char_boundary(MAX_MESSAGE)]).to_string()
    }
}

fn code_in(body: &str) -> Option<&str> {
    let code = Regex::new("<Code>([A-Za-z]{1,64})</Code>").expect("the pattern is valid");
    Some(code.captures(body)?.get(1)?.as_str())
}
