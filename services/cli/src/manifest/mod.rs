//! Kubernetes objects from files as people have them.

pub(crate) mod fields;
mod files;
pub(crate) mod kinds;
pub(crate) mod kustomize;
mod parse;
pub(crate) mod schema;
pub(crate) mod snapshot;
pub(crate) mod template;
pub(crate) mod upgrade;

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, anyhow, bail, ensure};
use serde::de::DeserializeOwned;
use serde_json::Value;

use self::files::File;
use self::parse::Words;
use crate::text::tell;

/// Beyond this many, notes are counted and not shown.
const MAX_NOTES_SHOWN: usize = 30;
const FAILED_WRITER: &str = "see whether the command that wrote it failed";

/// One object, and where it came from.
#[derive(Clone)]
pub(crate) struct Document {
    pub(crate) source: Arc<str>,
    pub(crate) value: Value,
}

impl Document {
    pub(crate) fn text(&self, pointer: &str) -> Option<&str> {
        self.value.pointer(pointer)?.as_str().filter(|text| !text.is_empty())
    }

    pub(crate) fn kind(&self) -> &str {
        self.text("/kind").unwrap_or_default()
    }

    pub(crate) fn name(&self) -> &str {
        self.text("/metadata/name").unwrap_or_default()
    }

    /// The group and version, or `None` if it states none.
    pub(crate) fn api_version(&self) -> Option<(&str, &str)> {
        self.text("/apiVersion").map(|text| text.split_once('/').unwrap_or(("", text)))
    }

    /// Whether an API server has accepted it, and so has checked it and filled in its defaults.
    pub(crate) fn is_stored(&self) -> bool {
        self.text("/metadata/uid").is_some()
    }

    /// How messages name it: `web.yaml: Deployment shop/web`.
    pub(crate) fn label(&self) -> String {
        let namespace = self.text("/metadata/namespace").map(|namespace| format!("{namespace}/")).unwrap_or_default();
        format!("{}: {} {namespace}{}", self.source, self.kind(), self.name()).trim_end().to_owned()
    }

    /// Reads it as `T`. An error names the field; a field that `T` lacks becomes a note.
    pub(crate) fn decode<T: DeserializeOwned>(&self, notes: &mut Notes) -> anyhow::Result<T> {
        let ignored = |path: String| {
            if !self.is_stored() && !["apiVersion", "kind"].contains(&path.as_str()) {
                notes.add(format!("{}: {path} is not a known field, and was ignored", self.label()));
            }
        };
        tenon_k8s::decode(&self.value, ignored).map_err(|error| match error.path().iter().next() {
            Some(_) => anyhow!("{}: {}", error.path(), error.inner()),
            None => anyhow!("{}", error.inner()),
        })
    }
}

pub(crate) fn namespace(stated: &Option<String>) -> &str {
    stated.as_deref().filter(|name| !name.is_empty()).unwrap_or("default")
}

/// What was assumed or passed over. None of it stops a command.
#[derive(Default)]
pub(crate) struct Notes(BTreeSet<String>);

impl Notes {
    pub(crate) fn add(&mut self, note: String) {
        self.0.insert(note);
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(String::as_str)
    }

    pub(crate) fn tell(&self) {
        self.iter().take(MAX_NOTES_SHOWN).for_each(|note| tell(&format!("note: {note}")));
        if self.0.len() > MAX_NOTES_SHOWN {
            tell(&format!("note: and {} more", self.0.len() - MAX_NOTES_SHOWN));
        }
    }
}

/// Every object in the given files, folders and `-`, in order, with lists unpacked. `except` is passed over.
pub(crate) fn read(paths: &[PathBuf], except: Option<&Path>, notes: &mut Notes) -> anyhow::Result<Vec<Document>> {
    let except = except.and_then(|path| path.canonicalize().ok());
    let mut documents = Vec::new();
    for file in files::find(paths)? {
        if except.is_none() || file.path.canonicalize().ok() != except {
            documents.extend(objects(&file, &file.read().with_context(|| file.name())?, Words::AsText, notes)?);
        }
    }
    ensure!(paths.is_empty() || !documents.is_empty(), "there is no object in the input; {FAILED_WRITER}");
    Ok(documents)
}

/// As [`read`], but with the values that kubectl would see. An object that is a YAML document comes with its text.
pub(crate) fn read_with_texts(paths: &[PathBuf], notes: &mut Notes) -> anyhow::Result<Vec<(Document, Option<String>)>> {
    let mut all = Vec::new();
    for file in files::find(paths)? {
        let text = file.read().with_context(|| file.name())?;
        let documents = objects(&file, &text, Words::AsBooleans, notes)?;
        let is_yaml = !text.trim_start().starts_with(['{', '[']);
        let parts = parse::split(if is_yaml { &text } else { "" }).into_iter().filter_map(|mut part| {
            part.extend((!part.ends_with('\n')).then_some('\n'));
            let [value] = <[Value; 1]>::try_from(parse::documents(&part, Words::AsBooleans).ok()?).ok()?;
            Some((value.to_string(), part))
        });
        let texts: HashMap<_, _> = parts.collect();
        for document in documents {
            let text = texts.get(&document.value.to_string()).cloned();
            all.push((document, text));
        }
    }
    ensure!(!all.is_empty(), "there is no object in the input; {FAILED_WRITER}");
    Ok(all)
}

fn objects(file: &File, text: &str, words: Words, notes: &mut Notes) -> anyhow::Result<Vec<Document>> {
    let source: Arc<str> = file.name().into();
    let values = parse::documents(text, words).with_context(|| source.clone())?;
    if values.iter().all(Value::is_null) {
        ensure!(file.found_in_folder, "{source} is empty; {FAILED_WRITER}");
        notes.add(format!("{source} is empty"));
    }
    let mut objects = Vec::new();
    for (index, mut value) in values.into_iter().enumerate() {
        let place = || format!("{source}: document {}", index + 1);
        if let Some(fields) = value.as_object_mut().filter(|_| file.is_kustomization()) {
            fields.entry("kind").or_insert(kustomize::KIND.into());
        }
        let is_patch = kustomize::is_json_patch(&value);
        ensure!(file.found_in_folder || !is_patch, "{}: it is a kustomize patch; {}", place(), kustomize::ADVICE);
        if !unpack(value, None, &mut objects).with_context(place)? {
            // A folder may well hold a chart's values or a tool's settings.
            if !file.found_in_folder {
                bail!("{}: it is not a Kubernetes object, which has an apiVersion and a kind", place());
            }
            notes.add(format!("{} is not a Kubernetes object, and was ignored", place()));
        }
    }
    Ok(objects.into_iter().map(|value| Document { source: source.clone(), value }).collect())
}

/// Returns false if any of `value` is no object at all. The items of a typed list may leave their type to `list`.
fn unpack(mut value: Value, list: Option<(&Value, &str)>, objects: &mut Vec<Value>) -> anyhow::Result<bool> {
    if let (Some((api_version, kind)), Some(item)) = (list, value.as_object_mut()) {
        item.entry("apiVersion").or_insert_with(|| api_version.clone());
        item.entry("kind").or_insert_with(|| kind.into());
    }
    let kind = value["kind"].as_str().unwrap_or_default().to_owned();
    let (items, list) = match &mut value {
        Value::Null => return Ok(true),
        Value::Array(items) => (std::mem::take(items), None),
        Value::Object(object) if kind.ends_with("List") && object.contains_key("items") => {
            let items = match object.remove("items") {
                Some(Value::Array(items)) => items,
                Some(Value::Null) => Vec::new(),
                _ => bail!("{kind}: items is not a list"),
            };
            (items, kind.strip_suffix("List").filter(|kind| !kind.is_empty()).map(|kind| (&value["apiVersion"], kind)))
        }
        Value::Object(object) if object.is_empty() => return Ok(true),
        Value::Object(_) if !kind.is_empty() => {
            objects.push(value);
            return Ok(true);
        }
        Value::Object(object) if object.contains_key("metadata") || object.contains_key("spec") => {
            bail!("the object {} has no kind", value["metadata"]["name"])
        }
        _ => return Ok(false),
    };
    items.into_iter().try_fold(true, |all, item| Ok(unpack(item, list, objects)? && all))
}
