use crate::{Conditions, Key, Requirement, Resources};

/// A user's correction to the prices or capacity in a catalogue.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct NodeOverlay {
    pub name: Key,
    pub generation: i64,
    /// On the labels of a pool, a type and its offering.
    pub requirements: Vec<Requirement>,
    /// `spec.price`, or `spec.priceAdjustment`, which begins with a sign.
    pub price: Option<String>,
    pub capacity: Resources,
    /// Zero when unset.
    pub weight: i32,
    /// Why it is not applied.
    pub invalid: Option<String>,
    pub conditions: Conditions,
}

impl NodeOverlay {
    /// What an offering costs under it. `None` if it sets no price that can be read.
    pub fn reprice(&self, price: f64) -> Option<f64> {
        let text = self.price.as_deref()?;
        let changed = match text.strip_suffix('%') {
            Some(percent) => price * (1.0 + percent.parse::<f64>().ok()? / 100.0),
            None if text.starts_with(['+', '-']) => price + text.parse::<f64>().ok()?,
            None => text.parse().ok()?,
        };
        changed.is_finite().then(|| changed.max(0.0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_price_replaces_an_adjustment_moves_and_neither_goes_below_zero() {
        let under = |text: &str| NodeOverlay { price: Some(text.into()), ..NodeOverlay::default() }.reprice(2.0);
        let prices = ["0.5", "+0.5", "-0.5", "+50%", "-25%", "-100%", "-3"].map(|text| under(text).unwrap());
        assert_eq!(prices, [0.5, 2.5, 1.5, 3.0, 1.5, 0.0, 0.0]);
        assert_eq!([under("cheap"), under("inf")], [None, None]);
    }
}
