//! Kubernetes quantities, as the integers that kube-scheduler compares: millicores for CPU, whole units otherwise.

use crate::CPU;

/// Real quantities have under 25 characters, but the API server takes any number of digits.
const MAX_QUOTED: usize = 64;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a quantity such as 500m, 2, 1.5Gi or 1e9")]
pub struct InvalidQuantity(pub String);

/// Reads any spelling of a quantity of `resource`. Fractions round up, and huge values saturate.
pub fn parse(resource: &str, text: &str) -> Result<i64, InvalidQuantity> {
    scaled(text.trim(), if resource == CPU { 3 } else { 0 })
        .ok_or_else(|| InvalidQuantity(text.chars().take(MAX_QUOTED).collect()))
}

fn scaled(text: &str, scale: i32) -> Option<i64> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let end = unsigned.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(unsigned.len());
    let (number, suffix) = unsigned.split_at(end);
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    if fraction.contains('.') || whole.len() + fraction.len() == 0 {
        return None;
    }
    let (binary, decimal) = exponents(suffix)?;

    // Nineteen significant digits times 2^60 fit a u128. Any digit beyond them rounds up.
    let digits = format!("{whole}{fraction}");
    let digits = digits.trim_start_matches('0');
    let (kept, dropped) = digits.split_at(digits.len().min(19));
    let mantissa = kept.parse::<u128>().unwrap_or(0) + u128::from(dropped.bytes().any(|digit| digit != b'0'));
    let exponent = decimal.saturating_add(scale + dropped.len() as i32 - fraction.len() as i32);
    let power = 10u128.saturating_pow(exponent.unsigned_abs());
    let base = mantissa << binary;
    let value = if exponent >= 0 { base.saturating_mul(power) } else { base.div_ceil(power) };
    let value = i64::try_from(value).unwrap_or(i64::MAX);
    Some(if text.starts_with('-') { -value } else { value })
}

/// The powers of two and of ten that a suffix stands for.
fn exponents(suffix: &str) -> Option<(u32, i32)> {
    if let Some(index) = BINARY.iter().position(|unit| *unit == suffix) {
        return Some((10 * (index as u32 + 1), 0));
    }
    let decimal = match suffix {
        "n" => -9,
        "u" => -6,
        "m" => -3,
        "" => 0,
        "k" => 3,
        "M" => 6,
        "G" => 9,
        "T" => 12,
        "P" => 15,
        "E" => 18,
        _ => suffix.strip_prefix(['e', 'E'])?.parse().ok()?,
    };
    Some((0, decimal))
}

const BINARY: [&str; 6] = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];

/// The shortest exact spelling, which [`parse`] reads back.
pub fn format(resource: &str, amount: i64) -> String {
    if resource == CPU {
        return if amount % 1000 == 0 { (amount / 1000).to_string() } else { format!("{amount}m") };
    }
    let in_bytes = resource.ends_with("memory") || resource.ends_with("storage") || resource.starts_with("hugepages-");
    match amount.trailing_zeros() / 10 {
        steps @ 1.. if in_bytes && amount != 0 => format!("{}{}", amount >> (10 * steps), BINARY[steps as usize - 1]),
        _ => amount.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_every_spelling() {
        for (text, millicores) in [("500m", 500), ("0.5", 500), (".5", 500), ("2.", 2000), ("+1", 1000), ("1e-3", 1)] {
            assert_eq!(parse("cpu", text), Ok(millicores), "{text}");
        }
        for (text, bytes) in [
            ("1.5Gi", 3 << 29),
            ("129e6", 129_000_000),
            ("129M", 129_000_000),
            ("1E", 1_000_000_000_000_000_000),
            ("1E3", 1000),
            ("128974848000m", 128_974_848),
            ("-1Ki", -1024),
            ("0", 0),
        ] {
            assert_eq!(parse("memory", text), Ok(bytes), "{text}");
        }
    }

    #[test]
    fn rounds_up_and_saturates() {
        assert_eq!(parse("cpu", "1n"), Ok(1));
        assert_eq!(parse("memory", "100m"), Ok(1));
        assert_eq!(parse("memory", "1.00000000000000000000000001"), Ok(2));
        assert_eq!(parse("memory", "1e-2147483648"), Ok(1));
        assert_eq!(parse("cpu", "1e2147483647"), Ok(i64::MAX));
        assert_eq!(parse("cpu", &"9".repeat(70)), Ok(i64::MAX));
        assert_eq!(parse("cpu", &format!("0.{}1", "0".repeat(5000))), Ok(1));
        assert_eq!(parse("memory", "99999999999999999999999Ei"), Ok(i64::MAX));
    }

    #[test]
    fn refuses_what_kubernetes_refuses() {
        for text in ["", "Gi", ".", "1GB", "1K", "1gi", "1.2.3", "1 Gi", "1e", "--1", "1,5"] {
            assert!(parse("memory", text).is_err(), "{text}");
        }
    }

    #[test]
    fn formats_exactly() {
        let cases = [("cpu", 1500, "1500m"), ("cpu", 2000, "2"), ("memory", 3 << 29, "1536Mi"), ("pods", 1024, "1024")];
        for (resource, amount, text) in cases {
            assert_eq!(format(resource, amount), text);
            assert_eq!(parse(resource, text), Ok(amount));
        }
    }
}
