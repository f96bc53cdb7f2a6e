"""The lab's pool and workloads."""

from cluster import Object

# A kubelet may not give itself this label.
PROTECTED_LABEL = "node-restriction.kubernetes.io/team"
SERVICES = {"single": "10.96.1.1", "triple": "10.96.1.3"}
NODE_CLASS = {"apiVersion": "example.com/v1", "kind": "ExampleNodeClass", "metadata": {"name": "lab"}, "spec": {}}
POOL = {
    "apiVersion": "karpenter.sh/v1",
    "kind": "NodePool",
    "metadata": {"name": "lab"},
    "spec": {
        "template": {
            "metadata": {"labels": {PROTECTED_LABEL: "lab"}},
            "spec": {
                "nodeClassRef": {"group": "example.com", "kind": "ExampleNodeClass", "name": "lab"},
                "requirements": [{"key": "node.kubernetes.io/instance-type", "operator": "In", "values": ["small"]}],
                "expireAfter": "Never",
            },
        },
    },
}


def deployment(name: str, replicas: int, cpu: str, container: Object | None = None, **spec: object) -> Object:
    app = {"name": "app", "image": "localhost/app:lab", "resources": {"requests": {"cpu": cpu}}, **(container or {})}
    pod = {"containers": [app], "nodeSelector": {PROTECTED_LABEL: "lab"}, **spec}
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": name},
        "spec": {
            "replicas": replicas,
            "selector": {"matchLabels": {"app": name}},
            "template": {"metadata": {"labels": {"app": name}}, "spec": pod},
        },
    }


def server(name: str, replicas: int) -> list[Object]:
    """It has no PodDisruptionBudget and no annotation, but like any server it outlasts its endpoint for a moment."""
    container = {
        "args": ["serve"],
        "readinessProbe": {"tcpSocket": {"port": 8080}, "periodSeconds": 1, "timeoutSeconds": 5},
        "lifecycle": {"preStop": {"sleep": {"seconds": 5}}},
    }
    spec = {"clusterIP": SERVICES[name], "selector": {"app": name}, "ports": [{"port": 80, "targetPort": 8080}]}
    service = {"apiVersion": "v1", "kind": "Service", "metadata": {"name": name}, "spec": spec}
    return [deployment(name, replicas, "400m", container), service]


def client() -> Object:
    on_system = {"nodeSelector": {"kubernetes.io/hostname": "system"}, "tolerations": [{"key": "CriticalAddonsOnly"}]}
    return deployment("client", 1, "10m", {"args": ["call", *SERVICES.values()]}, **on_system)
