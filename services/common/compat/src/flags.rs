//! The flags of Karpenter's core, as of v1.14.

use clap::parser::ValueSource;
use clap::{Arg, ArgMatches, Command};

use self::Fate::{Ignored, ReadBy};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Fate {
    ReadBy(&'static str),
    /// With what holds instead.
    Ignored(&'static str),
}

#[derive(Debug, PartialEq, Eq)]
struct Flag {
    name: &'static str,
    variable: &'static str,
    /// It needs no value.
    switch: bool,
    fate: Fate,
}

const fn value(name: &'static str, variable: &'static str, fate: Fate) -> Flag {
    Flag { name, variable, switch: false, fate }
}

const fn switch(name: &'static str, variable: &'static str, fate: Fate) -> Flag {
    Flag { name, variable, switch: true, fate }
}

const STATE: Fate = ReadBy("cluster-state");
const SCHEDULER: Fate = ReadBy("the scheduler");
const ONE_PORT: Fate = Ignored("metrics and probes are served on --metrics-listen");
const STDERR: Fate = Ignored("logs go to standard error");

/// All but `--log-level` and `--feature-gates`, which both services have.
static FLAGS: [Flag; 21] = [
    value("batch-idle-duration", "BATCH_IDLE_DURATION", STATE),
    value("batch-max-duration", "BATCH_MAX_DURATION", STATE),
    value("kube-client-burst", "KUBE_CLIENT_BURST", STATE),
    value("kube-client-qps", "KUBE_CLIENT_QPS", STATE),
    value("leader-election-name", "LEADER_ELECTION_NAME", STATE),
    value("leader-election-namespace", "LEADER_ELECTION_NAMESPACE", STATE),
    value("scheduler-config", "SCHEDULER_CONFIG", STATE),
    switch("disable-cluster-state-observability", "DISABLE_CLUSTER_STATE_OBSERVABILITY", STATE),
    value("min-values-policy", "MIN_VALUES_POLICY", SCHEDULER),
    value("preference-policy", "PREFERENCE_POLICY", SCHEDULER),
    value("health-probe-port", "HEALTH_PROBE_PORT", ONE_PORT),
    value("metrics-port", "METRICS_PORT", ONE_PORT),
    value("log-error-output-paths", "LOG_ERROR_OUTPUT_PATHS", STDERR),
    value("log-output-paths", "LOG_OUTPUT_PATHS", STDERR),
    value("cpu-requests", "CPU_REQUESTS", Ignored("concurrency does not depend on it")),
    value("memory-limit", "MEMORY_LIMIT", Ignored("there is no garbage collector to tune")),
    value("karpenter-service", "KARPENTER_SERVICE", Ignored("there are no webhooks")),
    switch("disable-controller-warmup", "DISABLE_CONTROLLER_WARMUP", Ignored("every replica keeps its mirror warm")),
    switch("disable-leader-election", "DISABLE_LEADER_ELECTION", Ignored("Tenon acts only while it holds the Lease")),
    switch("enable-profiling", "ENABLE_PROFILING", Ignored("there is no profiling endpoint")),
    switch("ignore-dra-requests", "IGNORE_DRA_REQUESTS", Ignored("pods with resource claims are always planned for")),
];

/// Accepts each of Karpenter's flags and variables that the service does not define itself. Flatten it last.
#[derive(Debug, Clone, Default)]
pub struct OtherFlags(Vec<(&'static Flag, ValueSource, String)>);

/// What holds in place of one of Karpenter's variables, if Tenon ignores it.
pub fn why_ignored(variable: &str) -> Option<&'static str> {
    FLAGS.iter().find_map(|flag| match flag.fate {
        Ignored(why) if flag.variable == variable => Some(why),
        _ => None,
    })
}

/// Whether Go reads a switch as on.
pub fn is_on(value: &str) -> bool {
    matches!(value, "true" | "True" | "TRUE" | "t" | "T" | "1")
}

impl OtherFlags {
    /// Whether they are those of a Karpenter that takes no Lease.
    pub fn disables_election(&self) -> bool {
        self.0.iter().any(|(flag, _, value)| flag.name == "disable-leader-election" && is_on(value))
    }

    /// Names in the log each one that was given.
    pub fn report(&self) {
        for (flag, source, _) in &self.0 {
            let shared = *source == ValueSource::EnvVariable;
            let setting = if shared { flag.variable.to_owned() } else { format!("--{}", flag.name) };
            match flag.fate {
                Ignored(why) => tracing::warn!(setting, "ignoring a setting of Karpenter's: {why}"),
                // One set of variables for every service is the usual way to carry them over.
                ReadBy(service) if shared => tracing::info!(setting, "this setting is for {service}"),
                ReadBy(service) => tracing::warn!(setting, "ignoring a setting here: give it to {service}"),
            }
        }
    }
}

/// The variable serves as the argument's ID, which no field of a derived struct can be named.
impl clap::Args for OtherFlags {
    fn augment_args(command: Command) -> Command {
        FLAGS.iter().fold(command, |command, flag| {
            if command.get_arguments().any(|own| own.get_long() == Some(flag.name)) {
                return command;
            }
            let arg = Arg::new(flag.variable).long(flag.name).env(flag.variable).hide(true);
            command.arg(match flag.switch {
                true => arg.num_args(0..=1).require_equals(true).default_missing_value("true"),
                false => arg.allow_negative_numbers(true),
            })
        })
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl clap::FromArgMatches for OtherFlags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let given = FLAGS.iter().filter(|flag| matches.ids().any(|id| id == flag.variable));
        let value = |flag: &Flag| matches.get_one::<String>(flag.variable).cloned().unwrap_or_default();
        Ok(Self(given.filter_map(|flag| Some((flag, matches.value_source(flag.variable)?, value(flag)))).collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|read| *self = read)
    }
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    #[derive(Debug, Parser)]
    struct Service {
        #[arg(long)]
        kube_client_qps: u32,
        #[command(flatten)]
        others: OtherFlags,
    }

    #[test]
    fn a_service_keeps_its_own_flags_and_notes_the_rest() {
        let line = "x --enable-profiling --memory-limit -1 --kube-client-qps 7 --ignore-dra-requests=false --preference-policy=Ignore";
        let Service { kube_client_qps, others } = Service::parse_from(line.split(' '));
        let typed = others.0.iter().filter(|(_, source, _)| *source == ValueSource::CommandLine);
        let names: Vec<_> = typed.map(|(flag, ..)| flag.name).collect();
        assert_eq!(kube_client_qps, 7);
        assert_eq!(names, ["preference-policy", "memory-limit", "enable-profiling", "ignore-dra-requests"]);
    }

    #[test]
    fn a_misspelt_flag_is_still_refused() {
        let error = Service::try_parse_from(["x", "--kube-client-qps=1", "--memory-limits=1"]).unwrap_err();
        assert!(error.to_string().contains("--memory-limits"), "{error}");
    }

    #[test]
    fn each_variable_is_its_flag_in_upper_snake_case() {
        for flag in &FLAGS {
            assert_eq!(flag.variable, flag.name.to_uppercase().replace('-', "_"));
        }
    }
}
