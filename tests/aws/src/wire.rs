//! Requests in AWS's query protocol, and replies.

use std::collections::BTreeMap;

use http::{HeaderMap, StatusCode, header};
use roxmltree::{Document, Node};
use serde_json::Value;
use url::form_urlencoded;

pub type Tags = BTreeMap<String, String>;

/// Parameters, whose names spell paths: `Filter.1.Value.2`.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Query(BTreeMap<String, String>);

impl Query {
    pub fn ec2(action: &str) -> Self {
        Self::default().with("Action", action).with("Version", "2016-11-15")
    }

    pub fn iam(action: &str) -> Self {
        Self::default().with("Action", action).with("Version", "2010-05-08")
    }

    pub fn parse(body: &str) -> Self {
        Self(form_urlencoded::parse(body.as_bytes()).into_owned().collect())
    }

    pub fn encode(&self) -> String {
        form_urlencoded::Serializer::new(String::new()).extend_pairs(&self.0).finish()
    }

    pub fn with(mut self, name: &str, value: impl ToString) -> Self {
        self.0.insert(name.into(), value.to_string());
        self
    }

    pub fn without(mut self, name: &str) -> Self {
        self.0.remove(name);
        self
    }

    pub fn with_values(self, name: &str, values: impl IntoIterator<Item = impl ToString>) -> Self {
        (1..).zip(values).fold(self, |query, (index, value)| query.with(&format!("{name}.{index}"), value))
    }

    pub fn with_tags(self, name: &str, tags: &Tags) -> Self {
        (1..).zip(tags).fold(self, |query, (index, (key, value))| {
            query.with(&format!("{name}.{index}.Key"), key).with(&format!("{name}.{index}.Value"), value)
        })
    }

    /// Tags the resource that an EC2 call creates.
    pub fn tagging(self, resource: &str, tags: &Tags) -> Self {
        self.with("TagSpecification.1.ResourceType", resource).with_tags("TagSpecification.1.Tag", tags)
    }

    /// Empty if absent.
    pub fn get(&self, name: &str) -> &str {
        self.0.get(name).map_or("", String::as_str)
    }

    pub fn is_dry_run(&self) -> bool {
        self.get("DryRun") == "true"
    }

    /// A list of plain values.
    pub fn values(&self, name: &str) -> Vec<String> {
        (1..).map_while(|index| self.0.get(&format!("{name}.{index}")).cloned()).collect()
    }

    /// A structure.
    pub fn part(&self, name: &str) -> Self {
        let prefix = format!("{name}.");
        let fields = self.0.range(prefix.clone()..);
        Self(fields.map_while(|(key, value)| Some((key.strip_prefix(&prefix)?.into(), value.clone()))).collect())
    }

    /// A list of structures.
    pub fn parts(&self, name: &str) -> Vec<Self> {
        (1..).map(|index| self.part(&format!("{name}.{index}"))).take_while(|part| !part.0.is_empty()).collect()
    }

    pub fn tags(&self, name: &str) -> Tags {
        self.parts(name).iter().map(|tag| (tag.get("Key").into(), tag.get("Value").into())).collect()
    }

    /// The tags that an EC2 call asks for on one type of resource.
    pub fn tags_for(&self, resource: &str) -> Tags {
        let specifications = self.parts("TagSpecification");
        specifications.iter().filter(|it| it.get("ResourceType") == resource).flat_map(|it| it.tags("Tag")).collect()
    }
}

#[derive(Debug, Clone)]
pub struct Reply {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: String,
}

impl Reply {
    fn new(status: u16, content_type: &str, body: String) -> Self {
        let headers = [(header::CONTENT_TYPE, content_type.parse().unwrap())].into_iter().collect();
        Self { status: status.try_into().unwrap(), headers, body }
    }

    pub fn xml(action: &str, content: &str) -> Self {
        Self::new(200, "text/xml", element(&format!("{action}Response"), content))
    }

    pub fn json(status: u16, body: &Value) -> Self {
        Self::new(status, "application/x-amz-json-1.1", body.to_string())
    }

    /// In EC2's form.
    pub fn error(status: u16, code: &str, message: &str) -> Self {
        let error = element("Error", &fields(&[("Code", code), ("Message", message)]));
        Self::new(status, "text/xml", element("Response", &element("Errors", &error)))
    }

    /// Of a reply that holds a whole `list`, the part that a request asks for.
    pub fn page(mut self, list: &str, request: &Query, size: usize) -> Self {
        if !self.status.is_success() {
            return self;
        }
        let (start, places) = (request.get("NextToken").parse().unwrap_or(0), items(&self.body, list, |it| it.range()));
        if places.len() > start + size {
            let end = self.body.rfind("</").unwrap();
            self.body.insert_str(end, &element("nextToken", &(start + size).to_string()));
        }
        let others = places.into_iter().enumerate().rev().filter(|(at, _)| !(start..start + size).contains(at));
        others.for_each(|(_, place)| self.body.replace_range(place, ""));
        self
    }

    #[track_caller]
    pub fn expect_ok(self) -> String {
        assert!(self.status.is_success(), "moto answered {}: {}", self.status, self.body);
        self.body
    }
}

/// `content` is XML already.
pub fn element(name: &str, content: &str) -> String {
    format!("<{name}>{content}</{name}>")
}

pub fn fields(fields: &[(&str, &str)]) -> String {
    fields.iter().map(|(name, text)| element(name, &text.replace('&', "&amp;").replace('<', "&lt;"))).collect()
}

/// Reads each child of every element named `list`.
pub fn items<T>(xml: &str, list: &str, read: impl FnMut(Node) -> T) -> Vec<T> {
    let document = Document::parse(xml).unwrap();
    let lists = document.descendants().filter(|node| node.has_tag_name(list));
    lists.flat_map(|list| list.children().filter(Node::is_element)).map(read).collect()
}

/// The text at a path of elements; empty if there is none.
pub fn text(node: Node, path: &[&str]) -> String {
    let end = path.iter().try_fold(node, |node, name| node.children().find(|child| child.has_tag_name(*name)));
    end.and_then(|node| node.text()).unwrap_or_default().into()
}

/// The text of the first element of a name.
pub fn first(xml: &str, name: &str) -> String {
    let document = Document::parse(xml).unwrap();
    document.descendants().find(|node| node.has_tag_name(name)).map(|node| text(node, &[])).unwrap_or_default()
}
