//! Lance's ways to commit. Writers that follow different ones can overwrite each other's versions.

use lancepack_store::Store;

/// A way to decide which writer gets a version.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Protocol {
    /// Whoever first creates the manifest gets the version.
    Plain,
    /// Whoever holds the user's lock and finds no manifest gets the version.
    Lock,
    /// A directory namespace that tracks versions. Its record is the directory itself, so a plain put obeys it.
    DirectoryNamespace,
    /// A namespace keeps a record of the versions.
    Namespace,
    /// A DynamoDB table keeps a record of the versions.
    DynamoDb {
        /// The name of the DynamoDB table.
        table: String,
    },
}

const NAMESPACE: &str = "namespace";
const DYNAMODB: &str = "dynamodb:";

impl Protocol {
    /// Whether a record outside the table says which versions there are.
    pub fn keeps_record(&self) -> bool {
        matches!(self, Self::Namespace | Self::DynamoDb { .. })
    }

    pub(crate) fn needs_conditional_puts(&self) -> bool {
        matches!(self, Self::Plain | Self::DirectoryNamespace)
    }

    /// The path or URI that opens the table in `store` with this protocol, as far as a URI can say that.
    pub fn uri_of(&self, store: &Store) -> String {
        self.spell(&store.uri())
    }

    /// Like [`uri_of`](Self::uri_of), given the plain URI.
    pub fn spell(&self, uri: &str) -> String {
        match (self, uri.split_once("://")) {
            (Self::DynamoDb { table }, Some((_, location))) => format!("s3+ddb://{location}?ddbTableName={table}"),
            _ => uri.to_owned(),
        }
    }

    /// The word by which a table's config names its catalogue. This is a stored format.
    pub(crate) fn mark(&self) -> Option<String> {
        match self {
            Self::Plain | Self::Lock => None,
            Self::DirectoryNamespace | Self::Namespace => Some(NAMESPACE.to_owned()),
            Self::DynamoDb { table } => Some(format!("{DYNAMODB}{table}")),
        }
    }

    pub(crate) fn of_mark(mark: &str) -> Option<Self> {
        let dynamodb = mark.strip_prefix(DYNAMODB).map(|table| Self::DynamoDb { table: table.to_owned() });
        dynamodb.or((mark == NAMESPACE).then_some(Self::Namespace))
    }
}
