//! Builds the images and the release archive, with no container engine.

mod cargo;
mod contents;
mod oci;
mod tree;

use std::fs::{self, File};
use std::path::PathBuf;

use anyhow::Context;
use clap::Parser;
use flate2::Compression;
use flate2::write::GzEncoder;

const VERSION: &str = env!("CARGO_PKG_VERSION");
const SERVICES: [&str; 6] = [
    "tenon-cluster-state",
    "tenon-scheduler",
    "tenon-certificates",
    "tenon-provider-aws",
    "tenon-provider-azure",
    "tenon-provider-kwok",
];

/// Builds Tenon's images and its release archive, for this machine's architecture
#[derive(Parser)]
struct Command {
    #[command(subcommand)]
    product: Product,
    /// Where to write
    #[arg(long, global = true, value_name = "DIR", default_value = "target/dist")]
    out: PathBuf,
    /// Take the programs from this folder, and build nothing
    #[arg(long, global = true, value_name = "DIR")]
    programs: Option<PathBuf>,
}

#[derive(clap::Subcommand)]
enum Product {
    /// An OCI archive, PROGRAM.tar, for each program
    Images {
        #[arg(value_name = "PROGRAM", default_values = SERVICES)]
        names: Vec<String>,
        /// Each image is named REGISTRY/PROGRAM:TAG
        #[arg(long, default_value = "localhost")]
        registry: String,
        #[arg(long, default_value = VERSION)]
        tag: String,
    },
    /// The files of one program's image, unpacked, as the Dockerfile takes them
    Files {
        #[arg(value_name = "PROGRAM")]
        name: String,
    },
    /// The `tenon` command with its licences, as a .tar.gz
    Archive,
}

fn main() -> anyhow::Result<()> {
    let Command { product, out, programs } = Command::parse();
    fs::create_dir_all(&out).with_context(|| format!("creating {}", out.display()))?;
    let build = |names: &[String]| programs.clone().map_or_else(|| cargo::build(names), Ok);
    let create = |name: String| {
        let path = out.join(name);
        File::create(&path).with_context(|| format!("creating {}", path.display())).map(|file| (file, path))
    };
    match product {
        Product::Images { names, registry, tag } => {
            let (built, licences) = (build(&names)?, contents::licences()?);
            for name in names {
                let files = contents::image(&built.join(&name), &licences)?;
                let (archive, digest) = oci::archive(&files, &format!("{registry}/{name}"), &tag)?;
                let (file, path) = create(format!("{name}.tar"))?;
                archive.write(file)?;
                println!("{} {digest}", path.display());
            }
        }
        Product::Files { name } => {
            let files = contents::image(&build(std::slice::from_ref(&name))?.join(name), &contents::licences()?)?;
            let packed = files.write(vec![])?;
            let mut archive = tar::Archive::new(&*packed);
            archive.set_preserve_permissions(true);
            archive.unpack(&out).with_context(|| format!("writing to {}", out.display()))?;
        }
        Product::Archive => {
            let name = format!("tenon-{VERSION}-{}-{}", std::env::consts::OS, oci::architecture());
            let files = contents::release(&name, &build(&["tenon".into()])?.join("tenon"), &contents::licences()?)?;
            let (file, path) = create(format!("{name}.tar.gz"))?;
            files.write(GzEncoder::new(file, Compression::default()))?.finish()?;
            println!("{}", path.display());
        }
    }
    Ok(())
}
