"""What the lab checks. Each step begins with what the one before it left."""

import json
import os
import signal
from contextlib import suppress
from datetime import datetime
from pathlib import Path

import objects
from cluster import Cluster, Object
from machines import Machines
from sandbox import until

REPOSITORY = Path(__file__).resolve().parents[2]
VALUES = {
    "providers": [],
    "externalProviders": [{"service": "example", "group": "example.com", "resource": "examplenodeclasses"}],
}
GATE = "example.com/approved"


def name_of(item: Object) -> str:
    return item["metadata"]["name"]


def since(item: Object, kind: str) -> datetime | None:
    """When a condition became true, if it is."""
    found = [it for it in item.get("status", {}).get("conditions", []) if it["type"] == kind and it["status"] == "True"]
    return datetime.fromisoformat(found[0]["lastTransitionTime"]) if found else None


class Steps:
    def __init__(self, cluster: Cluster, machines: Machines) -> None:
        self.cluster, self.machines = cluster, machines
        self.requests = 0

    def apply(self, *items: Object) -> None:
        self.cluster.kubectl("apply", "-f-", text=json.dumps({"apiVersion": "v1", "kind": "List", "items": items}))

    def pods(self, app: str) -> list[Object]:
        return self.cluster.get("pods", f"--selector=app={app}")

    def nodes(self) -> set[str]:
        return {name_of(node) for node in self.cluster.get("nodes")} - {"system"}

    def until_settled(self, nodes: int, without: set[str] | None = None, **replicas: int) -> set[str]:
        def look() -> bool:
            found, claims = self.nodes(), self.cluster.get("nodeclaims")
            steady = all(since(it, "Initialized") and not since(it, "DisruptionReason") for it in claims)
            if not steady or found & (without or set()) or not len(found) == len(claims) == nodes:
                return False
            ready = {app: [bool(since(pod, "Ready")) for pod in self.pods(app)] for app in replicas}
            return ready == {app: [True] * count for app, count in replicas.items()}

        until(f"{nodes} nodes, none of {without or 'any others'}, run {replicas}", look)
        return self.nodes()

    def calls(self) -> list[str]:
        return self.cluster.kubectl("logs", "deployment/client").splitlines()

    def check_served(self) -> None:
        lines = self.calls()
        failed = [line for line in lines if not line.startswith("ok")]
        assert not failed, f"{len(failed)} of {len(lines)} requests failed: {failed[:5]}"
        assert all(f"ok {address}" in lines[self.requests :] for address in objects.SERVICES.values())
        self.requests = len(lines)

    def helm(self, verb: str, chart: Path, tag: str, *more: str) -> None:
        values = self.cluster.write("values.json", {**VALUES, "image": {"tag": tag}})
        self.cluster.helm(verb, "tenon", chart, "--values", values, "--wait", "--timeout=5m", *more)

    def signal_cluster_state(self, number: signal.Signals, pod: str = "") -> None:
        """Reaches the replica in that pod, or all of them."""
        reached = 0
        for pid in self.cluster.sandbox.processes():
            with suppress(FileNotFoundError, ProcessLookupError):
                if f"HOSTNAME={pod or 'tenon-cluster-state'}".encode() in Path(f"/proc/{pid}/environ").read_bytes():
                    os.kill(pid, number)
                    reached += 1
        assert reached > 0

    def leader(self) -> str:
        lease = ["lease", "karpenter-leader-election", "--namespace=kube-system"]
        return self.cluster.kubectl("get", *lease, "--output=jsonpath={.spec.holderIdentity}")

    def marks(self) -> list[str]:
        """Whatever of Tenon's keeps pods off a node, or a pod from its ReplicaSet."""
        text = json.dumps(self.cluster.get("nodes,nodeclaims,pods"))
        keys = ["karpenter.sh/disrupted", "unschedulable", "tenon.dev/saved-for-move", "tenon.dev/steering-hold"]
        return [key for key in [*keys, "tenon.dev/released", "tenon.dev/disruption"] if f'"{key}"' in text]

    def install(self, chart: Path = REPOSITORY / "deploy/chart", tag: str = "lab") -> None:
        """The chart's pods become Ready under the restricted profile"""
        kubectl, here = self.cluster.kubectl, Path(__file__).parent
        kubectl("create", "-f", chart.parent / "crds", "-f", REPOSITORY / "examples/provider-go/crd.yaml")
        kubectl("create", "namespace", "tenon")
        kubectl("label", "namespace", "tenon", "pod-security.kubernetes.io/enforce=restricted")
        kubectl("apply", "-f-", text=(here / "provider.yaml").read_text().replace("CLOUD", str(self.machines.cloud)))
        until("the system node is Ready", lambda: any(since(node, "Ready") for node in self.cluster.get("nodes")))
        self.helm("install", chart, tag)
        kubectl("rollout", "status", "deployments", "--namespace=tenon", "--timeout=5m")
        statuses = [it for pod in self.cluster.get("pods", "-ntenon") for it in pod["status"]["containerStatuses"]]
        assert not [it for it in statuses if it["restartCount"]], statuses

    def scale_up(self) -> None:
        """Pending pods get nodes, which join with certificates of their own"""
        # No two of the ballast fit one node, and each leaves room for two servers.
        self.apply(objects.NODE_CLASS, objects.POOL, objects.deployment("ballast", 2, "1"))
        self.until_settled(2, ballast=2)
        self.apply(*objects.server("single", 1), *objects.server("triple", 3))
        nodes = self.until_settled(2, single=1, triple=3)
        requests = self.cluster.get("certificatesigningrequests")
        assert len([it for it in requests if it["spec"]["username"].startswith("system:bootstrap:")]) == 3
        as_node = [f"--as=system:node:{min(nodes)}", "--as-group=system:nodes"]
        refusal = self.cluster.may_fail("label", "node", min(nodes), f"{objects.PROTECTED_LABEL}-", *as_node).stderr
        assert "is not allowed to modify labels" in refusal, refusal
        self.apply(objects.client())
        self.until_settled(2, client=1)
        until("the client calls", lambda: len(self.calls()) > 10)
        self.check_served()

    def upgrade(self) -> None:
        """An upgrade from the last release replaces no node"""
        claims = {name_of(claim) for claim in self.cluster.get("nodeclaims")}
        self.helm("upgrade", REPOSITORY / "deploy/chart", "lab")
        self.buy_and_remove_one_node()
        after = self.cluster.get("nodeclaims")
        assert {name_of(claim) for claim in after} == claims and not any(since(it, "Drifted") for it in after)

    def buy_and_remove_one_node(self) -> None:
        self.apply(objects.deployment("extra", 1, "1800m"))
        self.until_settled(3, extra=1)
        self.cluster.kubectl("delete", "deployment", "extra")
        self.until_settled(2, ballast=2, single=1, triple=3)
        self.check_served()

    def renew_certificates(self) -> None:
        """New certificates are taken up with no restart"""
        self.cluster.kubectl("delete", "secrets", "-ntenon", "--field-selector=type=kubernetes.io/tls")
        for pod in self.cluster.get("pods", "-ntenon", "--selector=tenon.dev/identity in (cluster-state,scheduler)"):
            self.until_logged(name_of(pod), "took up new certificates")
        self.buy_and_remove_one_node()

    def until_logged(self, pod: str, words: str) -> None:
        until(f"{pod} logs {words}", lambda: words in self.cluster.kubectl("logs", "-ntenon", pod))

    def drift_and_kill_the_leader(self) -> None:
        """A new image replaces both nodes, though the leader is killed in the middle of a move"""
        old, leader = self.nodes(), self.leader()
        self.cluster.patch("examplenodeclass", "lab", {"spec": {"image": "new"}})
        until("a pod waits for its successor", lambda: "tenon.dev/released" in self.marks())
        self.signal_cluster_state(signal.SIGKILL, leader.split("_")[0])
        self.until_settled(2, old, ballast=2, single=1, triple=3)
        assert self.leader() != leader
        self.check_served()

    def consolidate(self) -> None:
        """Two half-empty nodes become one"""
        assert len({pod["spec"]["nodeName"] for pod in self.pods("single") + self.pods("triple")}) == 2
        self.cluster.kubectl("delete", "deployment", "ballast")
        self.until_settled(1, single=1, triple=3)
        self.check_served()

    def drift(self) -> None:
        """An edit of the pool replaces the node"""
        old = self.nodes()
        self.cluster.patch("nodepool", "lab", {"spec": {"template": {"spec": {"expireAfter": "2m"}}}})
        until("the replacement is bought", lambda: len(self.cluster.get("nodeclaims")) == 2)
        self.until_settled(1, old, single=1, triple=3)
        self.check_served()

    def expire(self) -> None:
        """An expiring node's successor is Ready before any pod leaves"""
        old, pods = self.nodes(), {name_of(pod) for pod in self.pods("single") + self.pods("triple")}
        # The node keeps the life that it was bought with, and the budget forbids replacing it for drift.
        budget = {"budgets": [{"nodes": "0", "reasons": ["Drifted"]}], "consolidateAfter": "0s"}
        template = {"spec": {"expireAfter": "Never"}}
        self.cluster.patch("nodepool", "lab", {"spec": {"disruption": budget, "template": template}})
        (new,) = self.until_settled(1, old, single=1, triple=3)
        ready = since(self.cluster.get("nodes", f"--field-selector=metadata.name={new}")[0], "Ready")
        stops = self.cluster.get("events", "--field-selector=reason=Killing")
        stops = [it for it in stops if it["involvedObject"]["name"] in pods]
        assert ready and len(stops) == 4 and all(ready < datetime.fromisoformat(it["firstTimestamp"]) for it in stops)
        self.check_served()

    def scale_to_zero(self) -> None:
        """With no pods, no node or machine is left"""
        self.cluster.kubectl("scale", "deployment", "single", "triple", "--replicas=0")
        self.until_settled(0)
        until("the machines have stopped", lambda: not self.machines.running)
        assert not list(self.machines.cloud.iterdir())
        assert self.calls()[-1].startswith("failed"), "the client would not have noticed an outage"

    def freeze_in_mid_move(self, image: str) -> str:
        """Returns a pod that has been released, and whose successor never becomes Ready. Nothing lifts the marks."""
        self.cluster.patch("nodepool", "lab", {"spec": {"disruption": {"budgets": [{"nodes": "1"}]}}})
        self.apply(objects.deployment("gated", 1, "1", readinessGates=[{"conditionType": GATE}]))
        running = until("the pod runs", lambda: [it for it in self.pods("gated") if since(it, "ContainersReady")])
        approval = json.dumps({"status": {"conditions": [{"type": GATE, "status": "True"}]}})
        self.cluster.kubectl("patch", "pod", name_of(running[0]), "--subresource=status", f"--patch={approval}")
        until("it alone is Ready", lambda: [bool(since(pod, "Ready")) for pod in self.pods("gated")] == [True])
        self.cluster.patch("examplenodeclass", "lab", {"spec": {"image": image}})
        until("the move waits", lambda: {"tenon.dev/released", "karpenter.sh/disrupted"} <= set(self.marks()))
        self.signal_cluster_state(signal.SIGSTOP)
        return name_of(running[0])

    def check_given_back(self, pod: str) -> None:
        assert self.marks() == []
        until("its ReplicaSet has that pod alone", lambda: [name_of(it) for it in self.pods("gated")] == [pod])
        assert self.pods("gated")[0]["metadata"]["ownerReferences"][0]["kind"] == "ReplicaSet"

    def return_to_shadow(self) -> None:
        """An upgrade into shadow mode after a crash leaves no mark"""
        pod = self.freeze_in_mid_move("newer")
        self.helm("upgrade", REPOSITORY / "deploy/chart", "lab", "--set=shadow=true")
        self.check_given_back(pod)
        self.cluster.kubectl("delete", "deployment", "gated")
        self.helm("upgrade", REPOSITORY / "deploy/chart", "lab")
        self.until_settled(0)

    def uninstall(self) -> None:
        """An uninstall after a crash leaves no mark, and no right"""
        pod = self.freeze_in_mid_move("newest")
        self.cluster.helm("uninstall", "tenon")
        self.check_given_back(pod)
        assert self.cluster.get("clusterroles,clusterrolebindings", "--selector=app.kubernetes.io/name=tenon") == []
