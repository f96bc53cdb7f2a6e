//! `tenon catalog`: lists, filters and exports a catalogue.

mod commitments;

use std::path::PathBuf;

use anyhow::{Context, anyhow, bail};
use tenon_catalog::Saved;
use tenon_model::{CPU, Catalog, InstanceType, MEMORY, NodeClassRef, Operator, PODS, Requirement, keys, quantity};

use crate::BadInput;
use crate::input::catalog::Source;
use crate::input::{Loaded, Objects};
use crate::manifest::Notes;
use crate::text::{self, Format, columns, count};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Only types whose names hold one of these, such as m7g or .xlarge
    names: Vec<String>,

    /// Node classes, pools or a snapshot
    #[arg(short = 'f', long = "filename", value_name = "PATH")]
    files: Vec<PathBuf>,

    /// Take the node classes and pools of this cluster
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,

    /// Which node class, if there are several
    #[arg(long, value_name = "NAME", conflicts_with = "nodepool")]
    node_class: Option<String>,

    /// Only what this pool may launch
    #[arg(long, value_name = "NAME")]
    nodepool: Option<String>,

    /// Only offerings with these labels, such as kubernetes.io/arch=arm64
    #[arg(short = 'l', long, value_name = "KEY=VALUE,...", value_delimiter = ',', value_parser = selector)]
    selector: Vec<Requirement>,

    /// Only types with at least so many CPUs
    #[arg(long, value_name = "QUANTITY", default_value = "0", value_parser = |it: &str| quantity::parse(CPU, it))]
    min_cpu: i64,

    /// Only types with at least so much memory, as their kubelet sees it
    #[arg(long, value_name = "QUANTITY", default_value = "0", value_parser = |it: &str| quantity::parse(MEMORY, it))]
    min_memory: i64,

    /// The JSON is an export that --instance-types reads
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    output: Format,

    #[command(flatten)]
    drafts: commitments::Args,

    #[command(flatten)]
    source: Source,
}

fn selector(text: &str) -> Result<Requirement, &'static str> {
    let (key, value) = text.split_once('=').ok_or("it is neither KEY=VALUE nor KEY!=VALUE")?;
    let (key, operator) = key.strip_suffix('!').map_or((key, Operator::In), |key| (key, Operator::NotIn));
    Ok(Requirement::new(keys::normalize(key), operator, [value]))
}

pub(crate) async fn run(args: Args) -> anyhow::Result<()> {
    let mut notes = Notes::default();
    let mut objects = Objects::read(&args.files, args.kubeconfig.as_ref(), &args.source, &mut notes).await?;
    objects.documents.retain(|it| ["NodePool", "NodeClass", Saved::KIND].iter().any(|kind| it.kind().ends_with(kind)));
    let loaded = objects.load(&args.source, &Default::default(), &mut notes).await?;
    if args.drafts.is_wanted() {
        let drafts = args.drafts.draft(&loaded.catalogs, &mut notes).map_err(BadInput::new)?;
        notes.tell();
        return text::print(&drafts);
    }
    let (class, catalog) = choose(&args, &loaded).map_err(BadInput::new)?;
    if class == NodeClassRef::default() && !args.source.is_given() && args.files.is_empty() {
        notes.add(format!(
            "these are the KWOK provider's invented types, for lack of a real catalogue. {}",
            Source::HOW
        ));
    }
    notes.tell();
    text::print(&match args.output {
        Format::Json => serde_json::to_string(&Saved::new(class, catalog))? + "\n",
        Format::Table => table(&catalog),
    })
}

fn choose(args: &Args, loaded: &Loaded) -> anyhow::Result<(NodeClassRef, Catalog)> {
    let pool =
        |name: &String| loaded.cluster.pools.get(&**name).with_context(|| format!("there is no NodePool {name}"));
    let pool = args.nodepool.as_ref().map(pool).transpose()?;
    let is_chosen = |class: &NodeClassRef| {
        pool.is_none_or(|it| it.spec.node_class == *class)
            && args.node_class.as_ref().is_none_or(|it| *it == class.name)
    };
    let (class, catalog) = match &loaded.catalogs.iter().filter(|(class, _)| is_chosen(class)).collect::<Vec<_>>()[..] {
        [only] => *only,
        [] => return Err(anyhow!("there is no catalogue for that node class. {}", Source::HOW)),
        several => {
            let names: Vec<_> = several.iter().map(|(class, _)| &*class.name).collect();
            bail!("choose one of the node classes with --node-class or --nodepool: {}", names.join(", "))
        }
    };
    let own = pool.map_or(&[][..], |it| &it.spec.requirements);
    let mut catalog = Catalog::clone(catalog);
    catalog.instance_types.retain_mut(|kind| {
        let allowed = kind.offerings.iter().filter(|it| {
            kind.can_meet(it, &args.selector, |_| true)
                && kind.can_meet(it, own, |key| catalog.well_known_labels.iter().any(|known| known == key))
        });
        kind.offerings = allowed.cloned().collect();
        let is_named = args.names.is_empty() || args.names.iter().any(|part| kind.name.contains(part));
        let is_large = kind.capacity.get(CPU) >= args.min_cpu && kind.capacity.get(MEMORY) >= args.min_memory;
        is_named && is_large && !kind.offerings.is_empty()
    });
    Ok((class.clone(), catalog))
}

fn table(catalog: &Catalog) -> String {
    let row = |kind: &InstanceType| {
        let on_sale = || kind.offerings.iter().filter(|it| it.available);
        let price = |capacity_type| {
            let prices = on_sale().filter(|it| it.capacity_type() == capacity_type).map(|it| it.price);
            prices.reduce(f64::min).map_or("-".into(), |price| format!("{price:.4}"))
        };
        let zones: std::collections::BTreeSet<_> = on_sale().map(|it| it.zone()).collect();
        [
            kind.name.clone(),
            kind.labels.get(keys::ARCH).map(|values| values.join(",")).unwrap_or_default(),
            format!("{:.2}", kind.allocatable.get(CPU) as f64 / 1000.0),
            format!("{:.1}Gi", kind.allocatable.get(MEMORY) as f64 / f64::from(1 << 30)),
            kind.allocatable.get(PODS).to_string(),
            zones.len().to_string(),
            price(keys::ON_DEMAND),
            price(keys::SPOT),
        ]
    };
    let rows: Vec<_> = catalog.instance_types.iter().map(row).collect();
    let header = ["TYPE", "ARCH", "CPU", "MEMORY", "PODS", "ZONES", "ON-DEMAND", "SPOT"];
    let title =
        format!("{}, with what pods may request and the lowest price in dollars an hour", count(rows.len(), "type"));
    format!("{title}\n{}\n", columns(&header, 6, &rows))
}
