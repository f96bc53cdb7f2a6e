//! A value for some of a market's sites. With thousands of tenants, each has a use for only a few of them.

use std::ops::Index;

#[derive(Debug, Clone)]
pub(crate) struct BySite<T> {
    /// In order.
    sites: Vec<usize>,
    values: Vec<T>,
    /// What all other sites have.
    otherwise: T,
}

impl<T: PartialEq> BySite<T> {
    /// `entries` are in the order of their sites.
    pub fn new(entries: impl IntoIterator<Item = (usize, T)>, otherwise: T) -> Self {
        let (sites, values) = entries.into_iter().filter(|(_, value)| *value != otherwise).unzip();
        Self { sites, values, otherwise }
    }

    pub fn sites(&self) -> &[usize] {
        &self.sites
    }

    pub fn iter(&self) -> impl Iterator<Item = (usize, &T)> {
        self.sites.iter().copied().zip(&self.values)
    }
}

impl<T> Index<usize> for BySite<T> {
    type Output = T;

    fn index(&self, site: usize) -> &T {
        // Mostly they are one unbroken run.
        let guess = site.wrapping_sub(self.sites.first().copied().unwrap_or(0));
        if self.sites.get(guess) == Some(&site) {
            return &self.values[guess];
        }
        self.sites.binary_search(&site).map_or(&self.otherwise, |at| &self.values[at])
    }
}
