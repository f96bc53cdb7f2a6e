//! The kubelet's settings that need more than the CRD's checks: further fields, and CEL expressions.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;

use cel::{Context, Program, Value};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use tenon_model::{CPU, EPHEMERAL_STORAGE, MEMORY, quantity};

use super::flaw::Flaw;
use crate::crd::{Family, Kubelet, LONGEST_EXPRESSION};

const MOST_BRACKETS: usize = 24;
/// The fields of a KubeletConfiguration that pass to nodeadm as they are. The kubelet would overlook a misspelt one.
/// Those by which a node joins are Tenon's.
const FURTHER_FIELDS: &str = "allowedUnsafeSysctls authentication authorization cgroupDriver cgroupRoot cgroupsPerQOS \
    clusterDomain configMapAndSecretChangeDetectionStrategy containerLogMaxFiles containerLogMaxSize \
    containerLogMaxWorkers containerLogMonitorInterval cpuCFSQuotaPeriod cpuManagerPolicy cpuManagerPolicyOptions \
    cpuManagerReconcilePeriod crashLoopBackOff enableContentionProfiling enableDebugFlagsHandler enableDebuggingHandlers \
    enableProfilingHandler enableSystemLogHandler enableSystemLogQuery enforceNodeAllocatable eventBurst eventRecordQPS \
    evictionMinimumReclaim evictionPressureTransitionPeriod failCgroupV1 failSwapOn featureGates fileCheckFrequency \
    hairpinMode healthzBindAddress healthzPort httpCheckFrequency imageMaximumGCAge imageMinimumGCAge \
    imagePullCredentialsVerificationPolicy kernelMemcgNotification kubeAPIBurst kubeAPIQPS kubeReservedCgroup \
    kubeletCgroups localStorageCapacityIsolation logging maxOpenFiles maxParallelImagePulls memoryManagerPolicy \
    memorySwap memoryThrottlingFactor mergeDefaultEvictionSettings nodeLeaseDurationSeconds nodeStatusMaxImages \
    nodeStatusReportFrequency nodeStatusUpdateFrequency oomScoreAdj podLogsDir podPidsLimit \
    preloadedImagesVerificationAllowlist protectKernelDefaults qosReserved readOnlyPort registryBurst registryPullQPS \
    reservedMemory reservedSystemCPUs resolvConf runtimeRequestTimeout seccompDefault serializeImagePulls \
    shutdownGracePeriod shutdownGracePeriodByPodPriority shutdownGracePeriodCriticalPods singleProcessOOMKill \
    staticPodPath streamingConnectionIdleTimeout syncFrequency systemCgroups systemReservedCgroup tlsCipherSuites \
    tlsMinVersion topologyManagerPolicy topologyManagerPolicyOptions topologyManagerScope tracing userNamespaces \
    volumeStatsAggPeriod";

pub(super) fn check_fields(kubelet: &Kubelet, family: Family) -> Result<(), Flaw> {
    for field in kubelet.further.keys() {
        let why = match FURTHER_FIELDS.split(' ').any(|known| known == field) {
            false => "is not supported",
            true if family != Family::Al2023 => "only AL2023 takes it. Set it in userData",
            true => continue,
        };
        return Err(Flaw::new("UnsupportedKubeletConfiguration", format!("spec.kubelet.{field}: {why}")));
    }
    let is_bad = |(name, text): &(&String, &String)| !is_amount(name, text.strip_suffix('%').unwrap_or(text));
    kubelet.eviction_hard.iter().find(is_bad).map_or(Ok(()), |(name, text)| {
        let message = format!("spec.kubelet.evictionHard.{name}: {text:?} is not a quantity");
        Err(Flaw::new("InvalidKubeletConfiguration", message))
    })
}

fn is_amount(name: &str, text: &str) -> bool {
    quantity::parse(name, text).is_ok_and(|amount| amount >= 0)
}

/// What an expression may know of an instance type.
#[derive(Debug, Clone, Copy)]
pub struct TypeFacts<'a> {
    pub name: &'a str,
    pub vcpus: i64,
    pub memory_mib: i64,
    pub enis: i64,
    pub ips_per_eni: i64,
    /// Unless the class says otherwise.
    pub max_pods: i64,
}

/// By their text: each one compiled, or why it cannot be.
#[derive(Clone, Default)]
pub(super) struct Expressions(Arc<HashMap<String, Result<Program, String>>>);

impl Expressions {
    pub fn of(kubelet: Option<&Kubelet>) -> Self {
        let Some(kubelet) = kubelet else { return Self::default() };
        let amounts = kubelet.kube_reserved.iter().chain(&kubelet.system_reserved);
        let mut texts: Vec<_> = amounts.filter(|(name, text)| !is_amount(name, text)).map(|(_, text)| text).collect();
        if let Some(IntOrString::String(text)) = &kubelet.max_pods {
            texts.push(text);
        }
        Self(Arc::new(texts.into_iter().map(|text| (text.clone(), compile(text))).collect()))
    }

    /// Fails if they suit neither a small type nor a large one.
    pub fn check(&self, kubelet: &Kubelet) -> Result<(), String> {
        let small = TypeFacts { name: "m5.large", vcpus: 2, memory_mib: 8192, enis: 3, ips_per_eni: 10, max_pods: 29 };
        let large =
            TypeFacts { name: "m5.24xlarge", vcpus: 96, memory_mib: 393_216, enis: 15, ips_per_eni: 50, max_pods: 737 };
        self.apply(kubelet, &small).or_else(|why| self.apply(kubelet, &large).map_err(|_| why)).map(drop)
    }

    pub fn apply<'k>(&self, kubelet: &'k Kubelet, facts: &TypeFacts) -> Result<Cow<'k, Kubelet>, String> {
        if self.0.is_empty() {
            return Ok(Cow::Borrowed(kubelet));
        }
        let (mut kubelet, mut context) = (kubelet.clone(), context(facts)?);
        if let Some(IntOrString::String(text)) = &kubelet.max_pods {
            kubelet.max_pods = Some(IntOrString::Int(self.evaluate("maxPods", text, &context)?));
        }
        context.add_variable_from_value("max_pods", kubelet.pod_limit().map_or(facts.max_pods, i64::from));
        for (field, amounts) in
            [("kubeReserved", &mut kubelet.kube_reserved), ("systemReserved", &mut kubelet.system_reserved)]
        {
            for (name, text) in amounts.iter_mut().filter(|(name, text)| !is_amount(name, text)) {
                let number = self.evaluate(&format!("{field}.{name}"), text, &context)?.unsigned_abs();
                // Rounded up, so that types which differ little share a launch template.
                *text = match name.as_str() {
                    CPU => format!("{}m", number.next_multiple_of(10)),
                    MEMORY => format!("{}Mi", number.next_multiple_of(16)),
                    EPHEMERAL_STORAGE => format!("{number}Gi"),
                    _ => number.to_string(),
                };
            }
        }
        Ok(Cow::Owned(kubelet))
    }

    fn evaluate(&self, field: &str, text: &str, context: &Context) -> Result<i32, String> {
        let program = self.0[text].as_ref().map_err(String::clone);
        let number = program.and_then(|program| match program.execute(context).map_err(|error| error.to_string())? {
            Value::Int(number) => Ok(number),
            Value::Float(number) if number.is_finite() => Ok(number as i64),
            _ => Err("it gives no number".into()),
        });
        let number = number.and_then(|it| i32::try_from(it).ok().filter(|it| *it >= 0).ok_or(format!("it gives {it}")));
        let shown: String = text.chars().take(100).collect();
        number.map_err(|why| format!("spec.kubelet.{field}: {shown:?} is no amount, nor an expression for one: {why}"))
    }
}

/// The parser recurses, and loops over lists could run for ever.
fn compile(text: &str) -> Result<Program, String> {
    if text.len() > LONGEST_EXPRESSION || text.matches(['(', '[', '{', '?']).count() > MOST_BRACKETS {
        return Err(format!(
            "it has over {LONGEST_EXPRESSION} characters, or over {MOST_BRACKETS} brackets and conditions"
        ));
    }
    if [".all(", ".exists", ".filter(", ".map("].iter().any(|name| text.replace(char::is_whitespace, "").contains(name))
    {
        return Err("it may not loop over a list".into());
    }
    Program::compile(text).map_err(|error| error.to_string().lines().next().unwrap_or_default().to_owned())
}

fn context(facts: &TypeFacts) -> Result<Context<'static, 'static>, String> {
    let mut context = Context::default();
    context.add_function("min", cel::functions::min).map_err(|error| error.to_string())?;
    context.add_function("max", cel::functions::max).map_err(|error| error.to_string())?;
    context.add_variable_from_value("instance_type", facts.name.to_owned());
    for (name, number) in [
        ("vcpus", facts.vcpus),
        ("memory_mib", facts.memory_mib),
        ("default_enis", facts.enis),
        ("ips_per_eni", facts.ips_per_eni),
        ("max_pods", facts.max_pods),
    ] {
        context.add_variable_from_value(name, number);
    }
    Ok(context)
}
