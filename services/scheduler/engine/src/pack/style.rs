//! How one pass of the packer goes about filling nodes.

#[derive(Debug, Clone, Copy)]
pub(super) struct Style {
    /// How many offers are filled for each node.
    pub offers: usize,
    /// How many sets a filling chooses from at a time.
    pub window: usize,
    /// How much a filling minds an uneven use of resources.
    pub balance: f64,
    /// Where anti-affinity calls for many nodes, give each of them a share of the other pods.
    pub shares_out: bool,
    /// Get the most out of limits rather than out of money.
    pub spares_quotas: bool,
    /// Begin each node with its share of every set. Otherwise the first nodes take the large pods, and the last reach
    /// their pod limit half empty.
    pub samples: bool,
}

impl Style {
    pub fn first(effort_per_pod: u64) -> Self {
        let (offers, window) = if effort_per_pod < 100 { (2, 16) } else { (8, 64) };
        Self { offers, window, balance: 1.0, shares_out: true, spares_quotas: false, samples: false }
    }
}
