use kv_core::Value;
use kv_http::wire::Shown;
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

    pub(crate) fn with_value(self, value: Option<&Value>) -> Self {
        match Shown::new(value) {
            Shown::Value(text) => self.with("value", text),
            Shown::ValueBase64(encoded) => self.with("value_base64", encoded),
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
