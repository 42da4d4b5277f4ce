use base64::prelude::{BASE64_STANDARD, Engine};
use kv_core::Value;
use serde::{Serialize, Serializer};
use serde_json::json;

/// A JSON object whose fields stay in the order in which they were added.
#[derive(Debug, Default)]
pub(crate) struct Record(Vec<(String, Field)>);

#[derive(Debug, Serialize)]
#[serde(untagged)]
enum Field {
    Plain(serde_json::Value),
    Records(Vec<Record>),
}

impl Record {
    /// A record with one field.
    pub(crate) fn of(name: &str, value: impl Serialize) -> Self {
        Self::default().with(name, value)
    }

    pub(crate) fn with(mut self, name: &str, value: impl Serialize) -> Self {
        self.0.push((name.to_owned(), Field::Plain(json!(value))));
        self
    }

    pub(crate) fn with_records(mut self, name: &str, records: impl Iterator<Item = Self>) -> Self {
        self.0
            .push((name.to_owned(), Field::Records(records.collect())));
        self
    }

    /// Adds a stored value: as text or null under `name`, or else under `name_base64`.
    pub(crate) fn with_value(self, name: &str, value: Option<&Value>) -> Self {
        match value
            .map(|bytes| str::from_utf8(bytes).map_err(|_| bytes))
            .transpose()
        {
            Ok(text) => self.with(name, text),
            Err(bytes) => self.with(&format!("{name}_base64"), BASE64_STANDARD.encode(bytes)),
        }
    }

    /// The fields that are not null, as names and texts for people.
    pub(crate) fn labelled(self) -> impl Iterator<Item = (String, String)> {
        let fields = self.0.into_iter().map(|(name, field)| (name, json!(field)));
        let fields = fields.filter(|(_, value)| !value.is_null());
        fields.map(|(name, value)| {
            let text = value
                .as_str()
                .map_or_else(|| value.to_string(), str::to_owned);
            (name, text)
        })
    }
}

impl Serialize for Record {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(name, value)| (name, value)))
    }
}
