//! Multipart user data, as cloud-init and nodeadm read it.

pub const SHELL: &str = r#"text/x-shellscript; charset="us-ascii""#;

/// A part with its headers, which are passed on as they are.
pub struct Part(String);

impl Part {
    pub fn new(content_type: &str, body: &str) -> Self {
        Self(format!("Content-Type: {content_type}\n\n{body}"))
    }
}

/// The parts of the user's text. Text that is not MIME is one part, of the type that `guess` gives.
pub fn split(text: &str, guess: impl Fn(&str) -> &'static str) -> Result<Vec<Part>, String> {
    let text = text.trim_start_matches('\u{feff}').replace('\r', "");
    let start = text.trim_start();
    let starts_with = |header: &str| start.get(..header.len()).is_some_and(|own| own.eq_ignore_ascii_case(header));
    if start.is_empty() {
        return Ok(vec![]);
    } else if !starts_with("MIME-Version:") && !starts_with("Content-Type:") {
        return Ok(vec![Part::new(guess(&text), &text)]);
    }
    let (headers, body) = start.split_once("\n\n").unwrap_or((start, ""));
    let boundary = boundary(headers).ok_or("spec.userData: its Content-Type must be multipart, with a boundary")?;
    let (opening, closing) = (format!("--{boundary}"), format!("--{boundary}--"));
    // Karpenter's own examples lack the closing line, so it is not required.
    let lines: Vec<_> = body.lines().take_while(|line| line.trim_end() != closing).collect();
    if !lines.iter().any(|line| line.trim_end() == opening) && !lines.iter().all(|line| line.trim().is_empty()) {
        return Err("spec.userData: no line starts a part with the boundary of its Content-Type".into());
    }
    let parts = lines.split(|line| line.trim_end() == opening).skip(1).map(|lines| lines.join("\n"));
    Ok(parts.filter(|part| !part.trim().is_empty()).map(Part).collect())
}

fn boundary(headers: &str) -> Option<String> {
    let unfolded = headers.replace("\n ", " ").replace("\n\t", " ");
    let mut fields = unfolded.lines().filter_map(|line| line.split_once(':'));
    let (_, value) = fields.find(|(name, _)| name.eq_ignore_ascii_case("Content-Type"))?;
    let (media_type, parameters) = value.split_once(';')?;
    let mut parameters = parameters.split(';').filter_map(|parameter| parameter.split_once('='));
    let (_, boundary) = parameters.find(|(name, _)| name.trim().eq_ignore_ascii_case("boundary"))?;
    let boundary = boundary.trim().trim_matches('"');
    (media_type.trim().to_lowercase().starts_with("multipart/") && !boundary.is_empty()).then(|| boundary.to_owned())
}

pub fn join(parts: &[Part]) -> String {
    let occurs = |boundary: &str| parts.iter().any(|part| part.0.contains(&format!("--{boundary}")));
    let mut candidates = std::iter::once("//".to_owned()).chain((0u32..).map(|number| format!("=tenon-{number}=")));
    let boundary = candidates.find(|boundary| !occurs(boundary)).unwrap_or_default();
    let body: String = parts.iter().map(|part| format!("--{boundary}\n{}\n", part.0)).collect();
    format!("MIME-Version: 1.0\nContent-Type: multipart/mixed; boundary=\"{boundary}\"\n\n{body}--{boundary}--\n")
}
