//! The node classes that need a catalogue, and what the input holds for each.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::Context;
use serde::Deserialize;
use serde_json::Value;
use tenon_catalog::Saved;
use tenon_model::{Catalogs, NodeClassRef};

use crate::manifest::Document;
use crate::manifest::kinds::NODE_CLASSES;

#[derive(Default)]
pub(crate) struct Classes {
    used: BTreeSet<NodeClassRef>,
    objects: BTreeMap<NodeClassRef, Value>,
    pub(super) saved: Catalogs,
}

impl Classes {
    /// Takes the saved catalogues out of `documents`. With no pool there, each class counts as used.
    pub(crate) fn take(documents: &mut Vec<Document>) -> anyhow::Result<Self> {
        let mut classes = Self::default();
        let is_catalog =
            |it: &Document| it.kind() == Saved::KIND && it.api_version().is_some_and(|it| it.0 == "tenon.dev");
        for document in documents.extract_if(.., |it| is_catalog(it)) {
            let saved = Saved::read(&document.value).with_context(|| document.label())?;
            classes.saved.insert(saved.node_class_ref, Arc::new(saved.spec));
        }
        for document in documents.iter().filter(|it| it.kind() == "NodePool") {
            // The reader of pools says what is wrong with one.
            let class = NodeClassRef::deserialize(&document.value["spec"]["template"]["spec"]["nodeClassRef"]);
            classes.used.extend(class.ok().filter(|class| !class.kind.is_empty()));
        }
        for document in documents.iter() {
            let (kind, name) = (document.kind(), document.name());
            let own = NODE_CLASSES.iter().find(|it| it.matches(document)).map(|it| it.group);
            let group =
                own.or_else(|| Some(&*classes.used.iter().find(|it| it.kind == kind && it.name == name)?.group));
            if let Some(group) = group {
                let class = NodeClassRef { group: group.into(), kind: kind.into(), name: name.into() };
                classes.objects.insert(class, document.value.clone());
            }
        }
        if classes.used.is_empty() {
            classes.used = classes.objects.keys().chain(classes.saved.keys()).cloned().collect();
        }
        Ok(classes)
    }

    pub(crate) fn used(&self) -> impl Iterator<Item = &NodeClassRef> {
        self.used.iter()
    }

    pub(super) fn object(&self, class: &NodeClassRef) -> Option<&Value> {
        self.objects.get(class)
    }
}
