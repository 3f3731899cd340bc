//! Reads a path or a URI as a user typed it.

use std::fmt;
use std::path::{Component, PathBuf};

use object_store::path::Path;

use crate::{Error, Result};

/// The two longer schemes name the same files as `file`, and only tell other programs how to do their I/O.
fn is_local_scheme(scheme: &str) -> bool {
    ["file", "file+uring", "file-object-store"].iter().any(|known| scheme.eq_ignore_ascii_case(known))
}

/// The origin, which is `scheme://bucket` or empty for the local disk, and the path within it.
pub(crate) fn parse(uri: &str) -> Result<(String, Path)> {
    let bad = |problem: &dyn fmt::Display| Error::BadLocation { uri: uri.to_owned(), problem: problem.to_string() };
    let local = match uri.split_once("://") {
        // `file:/table`, with one slash, is a URI too.
        None => match uri.split_once(":/").filter(|(scheme, _)| is_local_scheme(scheme)) {
            Some((_, path)) => return parse(&format!("file:///{path}")),
            None => PathBuf::from(uri),
        },
        Some((scheme, rest)) => {
            let scheme = scheme.to_lowercase();
            let (bucket, key) = rest.split_once('/').unwrap_or((rest, ""));
            if bucket.contains(':') || key.contains('?') {
                let problem = "give credentials and settings as storage options, not in the URI".to_owned();
                let uri = format!("{scheme}://…");
                return Err(match scheme.contains('+') {
                    true => unsupported_scheme(&scheme, uri),
                    false => Error::BadLocation { uri, problem },
                });
            }
            let key = Path::from_url_path(key).map_err(|error| bad(&error))?;
            if !is_local_scheme(&scheme) {
                return Ok((format!("{scheme}://{bucket}"), key));
            }
            PathBuf::from(format!("/{key}"))
        }
    };
    let absolute = normalise(local).map_err(|error| bad(&error))?;
    Ok((String::new(), Path::from_absolute_path(absolute).map_err(|error| bad(&error))?))
}

/// Gives each directory one spelling, so that locations can be compared as text.
fn normalise(path: PathBuf) -> std::io::Result<PathBuf> {
    let path = match (path.strip_prefix("~"), std::env::home_dir()) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => path,
    };
    let mut resolved = PathBuf::new();
    for component in std::path::absolute(path)?.components() {
        if component == Component::ParentDir {
            resolved.pop();
        } else {
            resolved.push(component);
            resolved = resolved.canonicalize().unwrap_or(resolved);
        }
    }
    Ok(resolved)
}

pub(crate) fn unsupported_scheme(scheme: &str, uri: String) -> Error {
    let reason = match scheme {
        "s3+ddb" => "its commits go through DynamoDB, and ours would race with them",
        _ => "the known schemes are file, s3, gs and az",
    };
    Error::UnsupportedStore { uri, reason }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_a_directory_is_one_location() {
        let expected = parse("/no such/table").unwrap();
        for uri in ["/no such/x/../table/", "file:///no%20such/table", "FILE:/no%20such/table"] {
            assert_eq!(parse(uri).unwrap(), expected, "{uri}");
        }
        assert_eq!(parse("S3://bucket/a/b").unwrap(), ("s3://bucket".into(), "a/b".into()));
    }

    #[test]
    fn credentials_in_a_uri_are_refused_without_being_repeated() {
        let error = parse("s3://key:hunter22@bucket/table").unwrap_err();
        assert!(matches!(error, Error::BadLocation { .. }) && !error.to_string().contains("hunter22"));
    }
}
