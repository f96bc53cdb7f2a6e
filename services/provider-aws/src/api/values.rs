//! Filters, tags and times, as EC2 has them.

use std::collections::BTreeMap;
use std::time::Duration;

use aws_sdk_ec2::primitives::DateTime;
use aws_sdk_ec2::types::{Filter, Tag};
use jiff::Timestamp;

/// EC2's limit on the values of a call's filters.
pub const MAX_FILTER_VALUES: usize = 200;

pub type Tags = BTreeMap<String, String>;

pub fn filter<S: Into<String>>(name: impl Into<String>, values: impl IntoIterator<Item = S>) -> Filter {
    Filter::builder().name(name).set_values(Some(values.into_iter().map(Into::into).collect())).build()
}

/// The filters for a selector term's tags, in which the value `*` asks only for the key.
pub fn tag_filters(tags: &Tags) -> Vec<Filter> {
    let one = |(key, value): (&String, &String)| match value.as_str() {
        "*" => filter("tag-key", [key]),
        _ => filter(format!("tag:{key}"), [value]),
    };
    tags.iter().map(one).collect()
}

pub fn read_tags(tags: &[Tag]) -> Tags {
    tags.iter().filter_map(|tag| Some((tag.key.clone()?, tag.value.clone().unwrap_or_default()))).collect()
}

pub fn write_tags(tags: &Tags) -> Option<Vec<Tag>> {
    Some(tags.iter().map(|(key, value)| Tag::builder().key(key).value(value).build()).collect())
}

pub fn timestamp(time: &DateTime) -> Timestamp {
    Timestamp::new(time.secs(), time.subsec_nanos() as i32).unwrap_or(Timestamp::MAX)
}

pub fn is_older(time: Timestamp, age: Duration) -> bool {
    tenon_model::duration::after(time, age) <= Timestamp::now()
}
