//! Subnets and security groups.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use aws_sdk_ec2::types::{self as ec2, Filter};
use futures::future::try_join_all;

use crate::api::{Api, MAX_FILTER_VALUES, Result, filter, tag_filters};
use crate::class::{Class, Flaw, Setback};
use crate::crd::{SecurityGroup, Subnet};

pub struct Network {
    pub api: Arc<Api>,
}

impl Network {
    pub async fn find_subnets(&self, class: &Class) -> Result<Vec<Subnet>, Setback> {
        let terms = class.spec.subnet_selector_terms.iter();
        let queries = queries("subnet-id", terms.map(|term| (&term.id, tag_filters(&term.tags))));
        let mut found = try_join_all(queries.map(|filters| self.describe_subnets(filters))).await?.concat();
        found.sort_by_key(|subnet| (Reverse(subnet.available_ip_address_count), subnet.subnet_id.clone()));
        let mut subnets: Vec<Subnet> = vec![];
        for subnet in found {
            let (Some(id), Some(zone)) = (subnet.subnet_id, subnet.availability_zone) else { continue };
            if !subnets.iter().any(|known| known.id == id) {
                subnets.push(Subnet { id, zone, zone_id: subnet.availability_zone_id.unwrap_or_default() });
            }
        }
        if subnets.is_empty() {
            return Err(Flaw::new("SubnetsNotFound", "spec.subnetSelectorTerms matches no subnet").into());
        }
        Ok(subnets)
    }

    /// By subnet ID.
    pub async fn free_addresses(&self, class: &Class) -> Result<BTreeMap<String, i64>> {
        let parts = class.status.subnets.chunks(MAX_FILTER_VALUES);
        let parts = parts.map(|part| self.describe_subnets(vec![filter("subnet-id", part.iter().map(|it| &it.id))]));
        let free = |subnet: ec2::Subnet| Some((subnet.subnet_id?, subnet.available_ip_address_count?.into()));
        Ok(try_join_all(parts).await?.into_iter().flatten().filter_map(free).collect())
    }

    async fn describe_subnets(&self, filters: Vec<Filter>) -> Result<Vec<ec2::Subnet>> {
        let request = self.api.ec2.describe_subnets().set_filters(Some(filters)).max_results(500);
        let page = |token| request.clone().set_next_token(token).send();
        self.api.list("DescribeSubnets", page, |page| (page.subnets, page.next_token)).await
    }

    pub async fn find_security_groups(&self, class: &Class) -> Result<Vec<SecurityGroup>, Setback> {
        let terms = class.spec.security_group_selector_terms.iter().map(|term| match &term.name {
            Some(name) => (&term.id, vec![filter("group-name", [name])]),
            None => (&term.id, tag_filters(&term.tags)),
        });
        let mut groups = BTreeMap::new();
        for filters in queries("group-id", terms) {
            let request = self.api.ec2.describe_security_groups().set_filters(Some(filters)).max_results(500);
            let page = |token| request.clone().set_next_token(token).send();
            let found = self.api.list("DescribeSecurityGroups", page, |page| (page.security_groups, page.next_token));
            groups.extend(found.await?.into_iter().filter_map(|group| Some((group.group_id?, group.group_name))));
        }
        if groups.is_empty() {
            let message = "spec.securityGroupSelectorTerms matches no security group";
            return Err(Flaw::new("SecurityGroupsNotFound", message).into());
        }
        Ok(groups.into_iter().map(|(id, name)| SecurityGroup { id, name }).collect())
    }
}

/// The filters of each call: one for all terms with an ID, which is all that counts in them, and one for each other.
/// An empty term selects nothing, where EC2 would take it for everything.
fn queries<'a>(
    id_filter: &str,
    terms: impl Iterator<Item = (&'a Option<String>, Vec<Filter>)>,
) -> std::vec::IntoIter<Vec<Filter>> {
    let (mut ids, mut queries) = (vec![], vec![]);
    for (id, filters) in terms {
        match id {
            Some(id) => ids.push(id),
            None => queries.extend((!filters.is_empty()).then_some(filters)),
        }
    }
    queries.extend((!ids.is_empty()).then(|| vec![filter(id_filter, ids)]));
    queries.into_iter()
}
