//! The value of `--feature-gates`.

use std::collections::BTreeMap;
use std::str::FromStr;

const SPOT_TO_SPOT: &str = "SpotToSpotConsolidation";

/// Karpenter's other gates, each with the one setting that describes Tenon.
const FIXED: [(&str, bool); 5] = [
    ("CapacityBuffer", false),
    ("NodeOverlay", false),
    ("NodeRepair", false),
    ("ReservedCapacity", true),
    ("StaticCapacity", false),
];

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct FeatureGates(BTreeMap<String, bool>);

impl FeatureGates {
    pub fn spot_to_spot(&self) -> bool {
        self.0.get(SPOT_TO_SPOT) == Some(&true)
    }

    /// Names in the log each gate that does not get what it asks for.
    pub fn report(&self) {
        for (name, on) in self.ignored() {
            tracing::warn!(setting = format!("{name}={on}"), "ignoring a feature gate that Tenon does not have");
        }
    }

    fn ignored(&self) -> impl Iterator<Item = (&str, bool)> {
        let gates = self.0.iter().map(|(name, on)| (name.as_str(), *on));
        gates.filter(|gate| gate.0 != SPOT_TO_SPOT && !FIXED.contains(gate))
    }
}

impl FromStr for FeatureGates {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let gate = |gate: &str| match gate.split_once('=').map(|(name, on)| (name.trim().to_owned(), on.trim())) {
            // Go's spellings.
            Some((name, "true" | "True" | "TRUE" | "t" | "T" | "1")) => Ok((name, true)),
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
        assert_eq!((gates.ignored().count(), gates.spot_to_spot()), (0, false));
        assert_eq!("".parse(), Ok(FeatureGates::default()));
    }

    #[test]
    fn a_gate_that_cannot_be_honoured_is_named() {
        let gates: FeatureGates =
            "SpotToSpotConsolidation=0, SpotToSpotConsolidation = True,ReservedCapacity=false,Drift=1,"
                .parse()
                .unwrap();
        assert!(gates.spot_to_spot());
        assert_eq!(gates.ignored().collect::<Vec<_>>(), [("Drift", true), ("ReservedCapacity", false)]);
    }

    #[test]
    fn a_gate_needs_a_value() {
        assert_eq!("NodeRepair".parse::<FeatureGates>().unwrap_err(), r#""NodeRepair" is not NAME=true or NAME=false"#);
    }
}
