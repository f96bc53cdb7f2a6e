//! Selectors as drivers' manuals write them, and as nobody should.

use tenon_devices::Selector;
use tenon_model::{Attribute, Device, DeviceCapacity};

fn verdict(source: &str) -> Result<bool, String> {
    let attributes = [
        ("productName", Attribute::String("NVIDIA A100".into())),
        ("index", Attribute::Int(3)),
        ("mig", Attribute::Bool(false)),
        ("cuda", Attribute::Version("8.0.0".into())),
        ("uuid", Attribute::Unknown("0".into())),
        ("resource.kubernetes.io/pcieRoot", Attribute::String("pci0".into())),
    ];
    let device = Device {
        attributes: attributes.into_iter().map(|(name, value)| (name.to_owned(), value)).collect(),
        capacity: vec![DeviceCapacity { name: "memory".into(), value: "40Gi".parse().unwrap(), policy: None }],
        ..Device::default()
    };
    Selector::compile(&source.replace("GPU", "device.attributes['gpu.example.com']"))?
        .selects("gpu.example.com", &device)
}

#[test]
fn selectors_read_a_device_as_kubernetes_does() {
    let long_list = vec!["GPU.productName == 'NVIDIA H100-SXM5-80GB'"; 100].join(" || ") + " || GPU.index == 3";
    for source in [
        "device.driver == 'gpu.example.com' && !device.allowMultipleAllocations",
        "GPU.productName.lowerAscii().matches('^.*a100.*$') && GPU.index in [1, 3] && !GPU.mig",
        "cel.bind(gpu, GPU, gpu.index > 2 && gpu.productName.startsWith('NVIDIA'))",
        "device.capacity['gpu.example.com'].memory.compareTo(quantity('40960Mi')) == 0",
        "device.capacity['gpu.example.com'].memory.isGreaterThan(quantity('40G').add(1).sub(quantity('1m')))",
        "device.capacity['gpu.example.com'].memory == quantity('40Gi') && quantity('2k').asInteger() == 2000",
        "GPU.cuda.isLessThan(semver('10.0.0')) && GPU.cuda.major() == 8 && GPU.cuda == semver('v8', true)",
        "device.attributes['resource.kubernetes.io'].pcieRoot == 'pci0'",
        "!has(device.attributes['other.example.com'].color) && !('other.example.com' in device.attributes)",
        "GPU.?color.orValue('none') == 'none' && 'index' in GPU",
        "device.attributes.exists(domain, device.attributes[domain].exists(name, name == 'pcieRoot'))",
        "GPU.color == 'red' || true",
        &long_list,
    ] {
        assert_eq!(verdict(source), Ok(true), "{source}");
        assert_eq!(verdict(&format!("!({source})")), Ok(false), "{source}");
    }
}

#[test]
fn a_bad_selector_says_what_is_wrong_with_it() {
    let list = format!("[{}]", ["1"; 50].join(","));
    let doubling = (0..20)
        .fold("v20 == ''".to_owned(), |inner, at| format!("cel.bind(v{}, v{1} + v{1}, {inner})", 20 - at, 19 - at));
    for (source, words) in [
        ("device.driver ==".to_owned(), "does not compile"),
        ("GPU.index".to_owned(), "not true or false"),
        ("GPU.color == 'red'".to_owned(), "reads \"color\""),
        ("GPU.uuid == '1'".to_owned(), "not known to have"),
        ("nonsense(1)".to_owned(), "nonsense"),
        ("quantity('lots') == quantity('1')".to_owned(), "lots"),
        (format!("'{}' == ''", "x".repeat(11_000)), "at most 10240"),
        (format!("{list}.all(a, {list}.all(b, {list}.all(c, a == b)))"), "too costly"),
        (format!("{list}.all(a, {list}.all(b, true))"), "too costly"),
        (format!("cel.bind(v0, 'xx', {doubling})"), "too costly"),
        (format!("['x']{} == []", ".map(x, x + x)".repeat(20)), "too costly"),
        (format!("device.driver{} == ''", ".replace('', device.driver)".repeat(8)), "too costly"),
        (format!("{}1 == 0", "1+".repeat(4000)), "does not compile"),
        (format!("{}true", "1 in ".repeat(2000)), "does not compile"),
        (format!("{}1 == 0", "','+".repeat(2000)), "does not compile"),
        (format!("device{}", ".a".repeat(4000)), "does not compile"),
        (format!("{}true{}", "(".repeat(4000), ")".repeat(4000)), "does not compile"),
        (format!("{}true", "false?true:".repeat(900)), "does not compile"),
    ] {
        let error = verdict(&source).expect_err(&source);
        assert!(error.contains(words) && error.len() < 400, "{source}: {error}");
    }
}
