//! `tenon convert`: `v1beta1` pools and node classes as `v1`.

use std::path::PathBuf;

use anyhow::Context;
use clap::builder::PossibleValuesParser;

use crate::manifest::kinds::NODE_CLASSES;
use crate::manifest::{self, Notes, schema, upgrade};
use crate::{BadInput, text};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A file, a folder or -, holding YAML or JSON
    #[arg(short = 'f', long = "filename", value_name = "PATH", num_args = 1.., required = true)]
    files: Vec<PathBuf>,

    /// The kind of node class meant by a reference that has only a name, where that class is not in the input
    #[arg(long, value_name = "KIND", value_parser = PossibleValuesParser::new(NODE_CLASSES.map(|class| class.kind)))]
    node_class_kind: Option<String>,
}

pub(crate) fn run(args: &Args) -> anyhow::Result<()> {
    let mut notes = Notes::default();
    let output = convert(args, &mut notes).map_err(BadInput::new)?;
    notes.tell();
    text::print(&output)
}

fn convert(args: &Args, notes: &mut Notes) -> anyhow::Result<String> {
    let (mut documents, texts): (Vec<_>, Vec<_>) = manifest::read_with_texts(&args.files, notes)?.into_iter().unzip();
    let originals: Vec<_> = documents.iter().map(|document| document.value.clone()).collect();
    upgrade::pools(&mut documents, args.node_class_kind.as_deref(), notes)?;
    upgrade::node_classes(&mut documents, notes)?;

    let mut options = serde_saphyr::SerializerOptions::default();
    // Long lines stay whole, so that user data reads as it was written.
    options.folded_wrap_chars = usize::MAX;
    let mut output = String::new();
    for ((document, original), text) in documents.iter().zip(originals).zip(texts) {
        schema::ensure_known_fields(document).with_context(|| document.label())?;
        output += &match text.filter(|_| document.value == original) {
            Some(text) => text,
            None => format!("---\n{}", serde_saphyr::to_string_with_options(&document.value, options.clone())?),
        };
    }
    Ok(output)
}
