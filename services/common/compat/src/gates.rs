//! The value of `--feature-gates`.

use std::collections::BTreeMap;
use std::str::FromStr;

use crate::flags::is_on;

/// Each is off unless it is asked for, as in Karpenter.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Gate {
    CapacityBuffer,
    NodeOverlay,
    NodeRepair,
    SpotToSpotConsolidation,
    StaticCapacity,
}

impl Gate {
    pub const ALL: [Self; 5] = [
        Self::CapacityBuffer,
        Self::NodeOverlay,
        Self::NodeRepair,
        Self::SpotToSpotConsolidation,
        Self::StaticCapacity,
    ];

    fn reader(self) -> &'static str {
        if self == Self::SpotToSpotConsolidation { "scheduler" } else { "cluster-state" }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct FeatureGates(BTreeMap<String, bool>);

impl FeatureGates {
    /// `None` if it is not named.
    pub fn get(&self, gate: Gate) -> Option<bool> {
        self.0.get(&format!("{gate:?}")).copied()
    }

    pub fn is_on(&self, gate: Gate) -> bool {
        self.get(gate) == Some(true)
    }

    /// Names in the log each gate that does not get what it asks for from this service.
    pub fn report(&self, service: &str) {
        for (name, on) in self.ignored() {
            tracing::warn!(setting = format!("{name}={on}"), "ignoring a feature gate that Tenon does not have");
        }
        for gate in Gate::ALL.into_iter().filter(|gate| self.is_on(*gate) && gate.reader() != service) {
            tracing::info!(setting = format!("{gate:?}=true"), "this feature gate is for {}", gate.reader());
        }
    }

    /// Reservations are always used.
    pub fn ignored(&self) -> impl Iterator<Item = (&str, bool)> {
        let is_known = |name: &str| Gate::ALL.iter().any(|gate| format!("{gate:?}") == name);
        let gates = self.0.iter().map(|(name, on)| (name.as_str(), *on));
        gates.filter(move |gate| !is_known(gate.0) && *gate != ("ReservedCapacity", true))
    }
}

impl FromStr for FeatureGates {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let gate = |gate: &str| match gate.split_once('=').map(|(name, on)| (name.trim().to_owned(), on.trim())) {
            // Go's spellings.
            Some((name, on)) if is_on(on) => Ok((name, true)),
            Some((name, "false" | "False" | "FALSE" | "f" | "F" | "0")) => Ok((name, false)),
            _ => Err(format!("{gate:?} is not NAME=true or NAME=false")),
        };
        text.split(',').filter(|gate| !gate.trim().is_empty()).map(gate).collect::<Result<_, _>>().map(Self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn karpenters_defaults_ask_for_nothing_that_is_ignored() {
        let text = "NodeRepair=false,ReservedCapacity=true,SpotToSpotConsolidation=false,NodeOverlay=false,\
                    StaticCapacity=false,CapacityBuffer=false";
        let gates: FeatureGates = text.parse().unwrap();
        assert_eq!((gates.ignored().count(), gates.is_on(Gate::SpotToSpotConsolidation)), (0, false));
        assert_eq!("".parse(), Ok(FeatureGates::default()));
    }

    #[test]
    fn a_gate_that_cannot_be_honoured_is_named() {
        let gates: FeatureGates =
            "SpotToSpotConsolidation=0, SpotToSpotConsolidation = True,ReservedCapacity=false,Drift=1,"
                .parse()
                .unwrap();
        assert!(gates.is_on(Gate::SpotToSpotConsolidation));
        assert_eq!(gates.ignored().collect::<Vec<_>>(), [("Drift", true), ("ReservedCapacity", false)]);
    }

    #[test]
    fn a_gate_needs_a_value() {
        assert_eq!("NodeRepair".parse::<FeatureGates>().unwrap_err(), r#""NodeRepair" is not NAME=true or NAME=false"#);
    }
}
