//! What NVIDIA's DRA driver publishes for whole GPUs. It is a first guess: a real node's slices replace it.

use tenon_model::{Amount, Attribute, Device, DeviceCapacity, DevicePool};

const DRIVER: &str = "gpu.nvidia.com";
/// A model, and its product name, architecture, compute capability and mebibytes as NVIDIA's tools give them.
const MODELS: [(&str, &str, &str, &str, i64); 15] = [
    ("v100", "Tesla V100-SXM2-16GB", "Volta", "7.0.0", 16_384),
    ("v100-32", "Tesla V100-SXM2-32GB", "Volta", "7.0.0", 32_768),
    ("v100-pcie", "Tesla V100-PCIE-16GB", "Volta", "7.0.0", 16_384),
    ("t4", "Tesla T4", "Turing", "7.5.0", 15_360),
    ("t4g", "NVIDIA T4G", "Turing", "7.5.0", 15_360),
    ("a10g", "NVIDIA A10G", "Ampere", "8.6.0", 23_028),
    ("a100", "NVIDIA A100-SXM4-40GB", "Ampere", "8.0.0", 40_960),
    ("a100-80", "NVIDIA A100-SXM4-80GB", "Ampere", "8.0.0", 81_920),
    ("a100-pcie", "NVIDIA A100 80GB PCIe", "Ampere", "8.0.0", 81_920),
    ("l4", "NVIDIA L4", "Ada Lovelace", "8.9.0", 23_034),
    ("l40s", "NVIDIA L40S", "Ada Lovelace", "8.9.0", 46_068),
    ("h100", "NVIDIA H100 80GB HBM3", "Hopper", "9.0.0", 81_559),
    ("h100-pcie", "NVIDIA H100 NVL", "Hopper", "9.0.0", 95_830),
    ("h200", "NVIDIA H200", "Hopper", "9.0.0", 143_771),
    ("b200", "NVIDIA B200", "Blackwell", "10.0.0", 183_359),
];
/// No machine has more, so a greater count is a mistake that must not fill the memory.
const MOST_GPUS: i64 = 128;

/// For a model that is not listed here, selectors can read only `type`.
pub fn template(model: &str, count: i64) -> Vec<DevicePool> {
    let known = MODELS.into_iter().find(|it| it.0.eq_ignore_ascii_case(model));
    let device = |index: i64| {
        let mut device = Device { name: format!("gpu-{index}"), ..Device::default() };
        let mut attributes = vec![
            ("type", Attribute::String("gpu".into())),
            ("uuid", Attribute::Unknown(index.to_string())),
            ("driverVersion", Attribute::Unknown("driver".into())),
        ];
        if let Some((_, product, architecture, capability, mebibytes)) = known {
            attributes.extend([
                ("productName", Attribute::String(product.into())),
                ("architecture", Attribute::String(architecture.into())),
                ("cudaComputeCapability", Attribute::Version(capability.into())),
            ]);
            device.capacity.push(DeviceCapacity {
                name: "memory".into(),
                value: Amount::whole(mebibytes << 20),
                policy: None,
            });
        }
        Device { attributes: attributes.into_iter().map(|(name, value)| (name.to_owned(), value)).collect(), ..device }
    };
    let devices = (0..count.min(MOST_GPUS)).map(device).collect();
    Vec::from_iter((count > 0).then(|| DevicePool { driver: DRIVER.into(), devices, counter_sets: Vec::new() }))
}

/// EC2 gives the same name to GPUs that differ in memory.
pub fn template_on_ec2(instance_type: &str, gpu_name: &str, count: i64) -> Vec<DevicePool> {
    match instance_type.split('.').next() {
        Some("p3dn") => template("v100-32", count),
        Some("p4de") => template("a100-80", count),
        _ => template(gpu_name, count),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_template_has_a_device_for_each_gpu_and_says_only_what_is_known() {
        let [large, unknown] =
            [("p4de.24xlarge", "A100"), ("p2.8xlarge", "K80")].map(|it| template_on_ec2(it.0, it.1, 8).remove(0));
        assert_eq!((large.devices.len(), large.devices[7].capacity[0].value.to_string()), (8, "80Gi".into()));
        assert_eq!(Vec::from_iter(unknown.devices[0].attributes.keys()), ["driverVersion", "type", "uuid"]);
        assert_eq!(template("t4", 0), []);
    }
}
