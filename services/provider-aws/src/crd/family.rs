//! The operating systems that Tenon can join to a cluster.

use super::machine::{BlockDevice, Ebs};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Family {
    Al2,
    Al2023,
    Bottlerocket,
    Custom,
    Windows(u16),
}

impl Family {
    pub const ALL: [Self; 7] = [
        Self::Al2,
        Self::Al2023,
        Self::Bottlerocket,
        Self::Custom,
        Self::Windows(2019),
        Self::Windows(2022),
        Self::Windows(2025),
    ];

    /// Those that an AMI alias can name.
    pub fn aliased() -> impl Iterator<Item = Self> {
        Self::ALL.into_iter().filter(|family| *family != Self::Custom)
    }

    /// As `amiFamily` spells it.
    pub fn name(self) -> String {
        match self {
            Self::Al2 => "AL2".into(),
            Self::Al2023 => "AL2023".into(),
            Self::Bottlerocket => "Bottlerocket".into(),
            Self::Custom => "Custom".into(),
            Self::Windows(year) => format!("Windows{year}"),
        }
    }

    /// As an alias spells it.
    pub fn alias(self) -> String {
        self.name().to_lowercase()
    }

    pub fn is_windows(self) -> bool {
        matches!(self, Self::Windows(_))
    }

    pub fn os(self) -> &'static str {
        if self.is_windows() { "windows" } else { "linux" }
    }

    pub fn windows_build(self) -> Option<&'static str> {
        match self {
            Self::Windows(2019) => Some("10.0.17763"),
            Self::Windows(2022) => Some("10.0.20348"),
            Self::Windows(2025) => Some("10.0.26100"),
            _ => None,
        }
    }

    /// The disks of a class that names none. The last holds pods' ephemeral storage.
    pub fn default_disks(self) -> Vec<BlockDevice> {
        let disks: &[_] = match self {
            Self::Al2 | Self::Al2023 => &[("/dev/xvda", "20Gi")],
            Self::Bottlerocket => &[("/dev/xvda", "4Gi"), ("/dev/xvdb", "20Gi")],
            Self::Windows(_) => &[("/dev/sda1", "50Gi")],
            Self::Custom => &[],
        };
        let disk = |&(device, size): &(&str, &str)| BlockDevice {
            device_name: Some(device.into()),
            ebs: Some(Ebs {
                volume_size: Some(size.into()),
                volume_type: Some("gp3".into()),
                encrypted: Some(true),
                ..Ebs::default()
            }),
            root_volume: None,
        };
        disks.iter().map(disk).collect()
    }
}

/// `family@version`.
#[derive(Debug, Clone)]
pub struct Alias {
    pub family: Family,
    /// `None` for `latest`.
    pub version: Option<String>,
}

impl Alias {
    pub fn parse(text: &str) -> Option<Self> {
        let (family, version) = text.split_once('@').filter(|(_, version)| !version.is_empty())?;
        let family = Family::aliased().find(|known| known.alias() == family)?;
        Some(Self { family, version: (version != "latest").then(|| version.to_owned()) })
    }
}
