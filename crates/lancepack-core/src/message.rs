//! Makes text safe to show: without the credentials that URLs carry, and without codes that steer a terminal.

use std::fmt::Write;

/// What stands in the place of a credential.
pub const REDACTED: &str = "[redacted]";

/// A message as it may be printed or logged. Valid JSON stays valid.
pub fn sanitized(message: &str) -> String {
    escaped(&without_url_credentials(message))
}

/// The message of an error, followed by the message of each of its causes.
pub fn with_causes(error: &(dyn std::error::Error + 'static)) -> String {
    let mut messages =
        Vec::from_iter(std::iter::successors(Some(error), |error| error.source()).map(ToString::to_string));
    // Some errors repeat their cause in their own message.
    messages.dedup_by(|cause, error| error.ends_with(&**cause));
    messages.join(": ")
}

/// Escapes control characters other than line feeds and tabs, and those that reverse the direction of text.
///
/// The escapes are JSON's, so a JSON document keeps its value.
pub fn escaped(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        let reorders = matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        match reorders || (character.is_control() && !matches!(character, '\n' | '\t')) {
            true => write!(escaped, "\\u{:04x}", u32::from(character)).expect("writing to memory cannot fail"),
            false => escaped.push(character),
        }
    }
    escaped
}

/// Takes the password and the query, which may be a signature, out of each URL in `text`.
pub fn without_url_credentials(mut text: &str) -> String {
    let mut clean = String::with_capacity(text.len());
    while let Some((before, after)) = text.split_once("://") {
        let end = after.find(|c: char| c.is_whitespace() || matches!(c, '"' | '\\')).unwrap_or(after.len());
        let url;
        (url, text) = after.split_at(end);
        let (mut location, query) = url.split_once('?').unwrap_or((url, ""));
        clean.extend([before, "://"]);
        let authority = location.split('/').next().unwrap_or(location);
        // In `abfss://container@account`, what comes before the `@` is no credential.
        let is_web = before.ends_with("http") || before.ends_with("https");
        if let Some((user, _)) = authority.rsplit_once('@').filter(|(user, _)| is_web || user.contains(':')) {
            clean.push_str(REDACTED);
            location = &location[user.len()..];
        }
        clean.push_str(location);
        if url.contains('?') {
            // The URI of a table that commits through DynamoDB names the DynamoDB table there, which is no secret.
            let is_harmless = query.is_empty() || (query.starts_with("ddbTableName=") && !query.contains('&'));
            clean.extend(["?", if is_harmless { query } else { REDACTED }]);
        }
    }
    clean + text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_and_control_codes_go_and_the_rest_stays() {
        for (message, expected) in [
            ("GET http://me:p@ss@host:1/b?sig=x&y=z in 3 ms", "GET http://[redacted]@host:1/b?[redacted] in 3 ms"),
            ("https://token@host and az://box?sig=x", "https://[redacted]@host and az://box?[redacted]"),
            ("abfss://box@account/a:b@c. Meant s3://b/t?", "abfss://box@account/a:b@c. Meant s3://b/t?"),
            ("{\"a\":\"s3://b?x\\n\u{9b}\"}", "{\"a\":\"s3://b?[redacted]\\n\\u009b\"}"),
            ("s3+ddb://b?ddbTableName=t s3://b?ddbTableName=t&sig=x", "s3+ddb://b?ddbTableName=t s3://b?[redacted]"),
            ("a\x1b[2J\r\u{202e}\nzürich", "a\\u001b[2J\\u000d\\u202e\nzürich"),
        ] {
            assert_eq!(sanitized(message), expected);
            assert_eq!(sanitized(expected), expected);
        }
    }
}
