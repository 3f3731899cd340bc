//! Reads a path or a URI as a user typed it.

use std::fmt;
use std::path::{Component, PathBuf};

use object_store::path::Path;

use crate::{Error, Result, system};

/// The two longer schemes name the same files as `file`, and only tell other programs how to do their I/O.
fn is_local_scheme(scheme: &str) -> bool {
    ["file", "file+uring", "file-object-store"].iter().any(|known| scheme.eq_ignore_ascii_case(known))
}

/// The origin, which is `scheme://bucket` or empty for the local disk, and the path within it.
pub(crate) fn parse(uri: &str) -> Result<(String, Path)> {
    match split(uri)? {
        Typed::Remote { origin, key } => Ok((origin, key)),
        Typed::Local(path) => Ok((String::new(), resolved(path, uri)?)),
    }
}

/// The parent directory of a local location as it was typed. If the location is a link, its target is elsewhere.
pub(crate) fn directory_as_typed(uri: &str) -> Result<Option<Path>> {
    let Typed::Local(path) = split(uri)? else { return Ok(None) };
    let is_name = path.file_name().is_some_and(|_| path.as_os_str() != "~");
    is_name.then(|| resolved(path.with_file_name("."), uri)).transpose()
}

/// The path that Lance takes a location to have inside its store, without a leading slash. Links are not followed.
pub fn key_as_typed(uri: &str) -> Result<String> {
    match split(&without_dynamodb(uri))? {
        Typed::Remote { key, .. } => Ok(key.into()),
        Typed::Local(path) => {
            std::path::absolute(with_home(path)).and_then(|path| system::key_of(&path)).map_err(|error| bad(uri, error))
        }
    }
}

/// The URI that [`parse`] reads as this path in a bucket.
pub(crate) fn remote_uri(origin: &str, path: &Path) -> String {
    format!("{origin}/{}", path.as_ref().replace('%', "%25").replace('?', "%3F").replace('#', "%23"))
}

/// A location from a manifest, as Lance reads it. Lance passes over the host of a `file` URI.
pub(crate) fn without_file_host(uri: &str) -> String {
    match uri.split_once("://").filter(|(scheme, _)| is_local_scheme(scheme)) {
        Some((_, rest)) => format!("file:///{}", rest.split_once('/').map_or("", |(_, path)| path)),
        None => uri.to_owned(),
    }
}

/// The bucket's location in a URI that may also name a DynamoDB table. That table only decides commits, and Lance
/// copies such a URI into the base paths of branches and clones.
pub(crate) fn without_dynamodb(uri: &str) -> String {
    match uri.split_once("://").filter(|(scheme, _)| scheme.eq_ignore_ascii_case("s3+ddb")) {
        Some((_, rest)) => format!("s3://{}", rest.split_once('?').map_or(rest, |(location, _)| location)),
        None => uri.to_owned(),
    }
}

enum Typed {
    Local(PathBuf),
    Remote { origin: String, key: Path },
}

fn bad(uri: &str, problem: impl fmt::Display) -> Error {
    Error::BadLocation { uri: uri.to_owned(), problem: problem.to_string() }
}

fn split(uri: &str) -> Result<Typed> {
    let Some((scheme, rest)) = uri.split_once("://") else {
        // `file:/table`, with one slash, is a URI too.
        return match uri.split_once(":/").filter(|(scheme, _)| is_local_scheme(scheme)) {
            Some((_, path)) => split(&format!("file:///{path}")),
            None => Ok(Typed::Local(uri.into())),
        };
    };
    let scheme = scheme.to_lowercase();
    let (host, key) = rest.split_once('/').unwrap_or((rest, ""));
    if host.contains(':') || rest.contains('?') {
        let uri = format!("{scheme}://…");
        return Err(match scheme.contains('+') {
            true => unsupported_scheme(&scheme, uri),
            false => bad(&uri, "give credentials and settings as storage options, not in the URI"),
        });
    }
    if rest.contains('#') {
        return Err(bad(uri, "Lance ignores what follows a # in a URI; write %23 for one that is part of a name"));
    }
    let key = Path::from_url_path(key).map_err(|error| bad(uri, error))?;
    if !is_local_scheme(&scheme) {
        return Ok(Typed::Remote { origin: format!("{scheme}://{host}"), key });
    }
    if !rest.contains('/') || !(host.is_empty() || host.eq_ignore_ascii_case("localhost")) {
        let problem = "after two slashes comes a host, not a directory; give a plain path, or file:///ABSOLUTE/PATH";
        return Err(bad(uri, problem));
    }
    Ok(Typed::Local(system::path_of(key.as_ref()).into()))
}

fn resolved(path: PathBuf, uri: &str) -> Result<Path> {
    let key = normalise(path).and_then(|path| system::key_of(&path)).map_err(|error| bad(uri, error))?;
    Path::parse(key).map_err(|error| bad(uri, error))
}

/// The path with the home directory in the place of a leading `~`. A shell leaves that as it is after an `=`.
pub fn with_home(path: PathBuf) -> PathBuf {
    match (path.strip_prefix("~"), std::env::home_dir()) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => path,
    }
}

/// Gives each directory one spelling, so that locations can be compared as text.
fn normalise(path: PathBuf) -> std::io::Result<PathBuf> {
    let mut resolved = PathBuf::new();
    for component in std::path::absolute(with_home(path))?.components() {
        match component {
            Component::ParentDir => _ = resolved.pop(),
            // A drive letter alone would resolve to that drive's current directory.
            Component::Prefix(_) => resolved.push(component),
            _ => {
                resolved.push(component);
                resolved = resolved.canonicalize().unwrap_or(resolved);
            }
        }
    }
    Ok(resolved)
}

pub(crate) fn is_azure(uri: &str) -> bool {
    ["az://", "abfs://", "abfss://"].iter().any(|scheme| uri.starts_with(scheme))
}

pub(crate) fn unsupported_scheme(scheme: &str, uri: String) -> Error {
    let reason = match scheme {
        "s3+ddb" => "it names a DynamoDB table too, where only a store is expected",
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
        for uri in ["s3://key:hunter22@bucket/table", "az://box?sig=hunter22", "az://box/table?sig=hunter22"] {
            let error = parse(uri).unwrap_err();
            assert!(matches!(error, Error::BadLocation { .. }) && !error.to_string().contains("hunter22"));
        }
    }

    #[test]
    fn a_uri_that_would_lose_a_part_is_refused() {
        for uri in ["file://docs.lance", "file://backup/docs.lance", "file://./docs.lance", "file://", "s3://b/t#1"] {
            assert!(matches!(parse(uri), Err(Error::BadLocation { .. })), "{uri}");
        }
        assert_eq!(parse("file://localhost/no such").unwrap(), parse(&without_file_host("file://x/no such")).unwrap());
    }

    #[test]
    fn the_uri_of_a_location_leads_back_to_it() {
        let (origin, path) = parse("s3://bucket/day=a%253Ab/why%3F/%231").unwrap();
        assert_eq!(path.as_ref(), "day=a%3Ab/why?/#1");
        assert_eq!(parse(&remote_uri(&origin, &path)).unwrap(), (origin, path));
    }
}
