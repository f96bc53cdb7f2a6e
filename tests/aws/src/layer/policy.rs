//! The actions of Karpenter's stock IAM policy, and its conditions on tags.

use super::Account;
use crate::CLUSTER;
use crate::wire::{Query, Tags};

const UNCONDITIONAL: [&str; 23] = [
    "ec2:DescribeCapacityReservations",
    "ec2:DescribeImages",
    "ec2:DescribeInstances",
    "ec2:DescribeInstanceStatus",
    "ec2:DescribeInstanceTypeOfferings",
    "ec2:DescribeInstanceTypes",
    "ec2:DescribeLaunchTemplates",
    "ec2:DescribePlacementGroups",
    "ec2:DescribeSecurityGroups",
    "ec2:DescribeSpotPriceHistory",
    "ec2:DescribeSubnets",
    "eks:DescribeCluster",
    "iam:GetInstanceProfile",
    "iam:ListInstanceProfiles",
    "pricing:GetProducts",
    "sqs:DeleteMessage",
    "sqs:GetQueueUrl",
    "sqs:ReceiveMessage",
    "ssm:GetParameter",
    // The policy limits these to the cluster's own profiles. Here the tests look for what is left of the others.
    "iam:AddRoleToInstanceProfile",
    "iam:DeleteInstanceProfile",
    "iam:RemoveRoleFromInstanceProfile",
    "iam:TagInstanceProfile",
];
const CLUSTER_NAME: &str = "eks:eks-cluster-name";
const POOL: &str = "karpenter.sh/nodepool";
const TAGS_AFTER_LAUNCH: [&str; 3] = ["Name", "karpenter.sh/nodeclaim", CLUSTER_NAME];

/// Says why a request is forbidden.
pub fn check(account: &Account, action: &str, query: &Query) -> Result<(), String> {
    let created = |resources: &[&str]| {
        resources.iter().try_for_each(|resource| owned(resource, &query.tags_for(resource), &[CLUSTER_NAME, POOL]))
    };
    let instances = |name| {
        let ids = query.values(name);
        let mut known = ids.iter().filter_map(|id| account.instances.get(id));
        known.try_for_each(|instance| owned(&instance.id, &instance.tags, &[POOL]))
    };
    match action {
        "ec2:CreateFleet" => created(&["fleet", "instance", "volume"]),
        "ec2:RunInstances" => created(&["instance", "volume"]),
        "ec2:CreateLaunchTemplate" => created(&["launch-template"]),
        "ec2:DeleteLaunchTemplate" => {
            let name = query.get("LaunchTemplateName");
            let template = account.templates.get(name);
            template.map_or(Ok(()), |template| owned(name, &template.tags_for("launch-template"), &[POOL]))
        }
        "ec2:TerminateInstances" => instances("InstanceId"),
        "ec2:CreateTags" => match query.tags("Tag").keys().find(|key| !TAGS_AFTER_LAUNCH.contains(&key.as_str())) {
            Some(key) => Err(format!("the tag {key} cannot be added after launch")),
            None => instances("ResourceId"),
        },
        "iam:CreateInstanceProfile" => {
            let needed = [CLUSTER_NAME, "topology.kubernetes.io/region", "karpenter.k8s.aws/ec2nodeclass"];
            owned("the profile", &query.tags("Tags.member"), &needed)
        }
        _ if UNCONDITIONAL.contains(&action) => Ok(()),
        _ => Err("it has no such action".into()),
    }
}

fn owned(what: &str, tags: &Tags, needed: &[&str]) -> Result<(), String> {
    let owner = format!("kubernetes.io/cluster/{CLUSTER}");
    if tags.get(&owner).is_none_or(|value| value != "owned") {
        return Err(format!("{what} lacks the tag {owner}=owned"));
    }
    needed.iter().find(|key| !tags.contains_key(**key)).map_or(Ok(()), |key| Err(format!("{what} lacks the tag {key}")))
}
