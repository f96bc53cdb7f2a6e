//! Reading what a user wrote, in which a misspelt field must not go unnoticed.

use serde::de::DeserializeOwned;
use serde_json::Value;

/// An error has the path of its field. `unknown` gets that of each field which `T` lacks.
pub fn decode<T: DeserializeOwned>(
    value: &Value,
    mut unknown: impl FnMut(String),
) -> Result<T, serde_path_to_error::Error<serde_json::Error>> {
    // A step into an `Option` is written `.?`.
    let mut note = |path: serde_ignored::Path| unknown(path.to_string().replace(".?", ""));
    serde_path_to_error::deserialize(serde_ignored::Deserializer::new(value, &mut note))
}
