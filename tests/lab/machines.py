"""Boots a kubelet for each machine that the example provider writes to its folder, and stops it when the file goes."""

import json
import os
import subprocess
import threading
from pathlib import Path

from cluster import Cluster, Object


class Machines:
    def __init__(self, cluster: Cluster, cni_plugins: Path) -> None:
        self.cluster, self.cni_plugins = cluster, cni_plugins
        self.cloud = cluster.folder / "cloud"
        self.cloud.mkdir()
        self.cloud.chmod(0o777)
        self.running: dict[str, subprocess.Popen[bytes]] = {}
        self._booted = 0
        self._script = cluster.write("boot.sh", (Path(__file__).parent / "boot.sh").read_text())
        self._stopping = threading.Event()
        # Tenon runs on this one, which it does not manage.
        taint = {"key": "CriticalAddonsOnly", "effect": "NoSchedule"}
        self._system = self._boot("system", {"registerWithTaints": [taint]}, {}, "*")
        self._thread = threading.Thread(target=self._follow)
        self._thread.start()

    def close(self) -> None:
        self._stopping.set()
        self._thread.join()

    def _follow(self) -> None:
        while not self._stopping.wait(0.2):
            wanted = {file.stem: file for file in self.cloud.glob("*.json")}
            for name in self.running.keys() - wanted.keys():
                self.running.pop(name).communicate()
            for name in wanted.keys() - self.running.keys():
                try:
                    given = json.loads(wanted[name].read_text())["kubelet"]
                except FileNotFoundError:
                    continue
                # Each kubelet sees all of the host's CPUs.
                spare = max(0, 1000 * (os.cpu_count() or 0) - given["allocatable"]["cpu"])
                settings = {"providerID": given["providerID"], "registerWithTaints": given["taints"]}
                settings["systemReserved"] = {"cpu": f"{spare}m"}
                self.running[name] = self._boot(name, settings, given["labels"], "app")

    def _boot(self, name: str, settings: Object, labels: dict[str, str], images: str) -> subprocess.Popen[bytes]:
        self._booted += 1
        write, folder = self.cluster.write, self.cluster.folder
        addresses = {"type": "host-local", "subnet": f"10.244.{self._booted}.0/24", "routes": [{"dst": "0.0.0.0/0"}]}
        plugins = [{"type": "ptp", "ipam": addresses}]
        write(f"{name}.conflist", {"cniVersion": "0.4.0", "name": "pods", "plugins": plugins})
        write(f"{name}.toml", f"""version = 2
            [plugins."io.containerd.grpc.v1.cri"]
            sandbox_image = "localhost/app:lab"
            cni = {{bin_dir = "{self.cni_plugins}", conf_dir = "/run/cni"}}
            # A user namespace has no right to these.
            disable_cgroup = true
            disable_hugetlb_controller = true
            disable_apparmor = true
            restrict_oom_score_adj = true
        """)
        write(f"{name}.kubelet", {
            "apiVersion": "kubelet.config.k8s.io/v1beta1",
            "kind": "KubeletConfiguration",
            "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
            "authentication": {"x509": {"clientCAFile": str(folder / "ca.crt")}, "webhook": {"enabled": False}},
            "authorization": {"mode": "AlwaysAllow"},
            "resolvConf": "/dev/null",
            "volumePluginDir": "/run/flex",
            # Renewed Secrets reach their pods sooner.
            "syncFrequency": "10s",
            # The node has no cgroups, and its memory and disk are the host's.
            "featureGates": {"KubeletInUserNamespace": True},
            "cgroupsPerQOS": False,
            "enforceNodeAllocatable": [],
            "localStorageCapacityIsolation": False,
            "failSwapOn": False,
            "evictionHard": {"memory.available": "100Mi"},
            "imageGCHighThresholdPercent": 100,
            **settings,
        })
        listed = ",".join(f"{key}={value}" for key, value in labels.items())
        arguments = ["connect", name, str(self._booted), images, listed]
        return self.cluster.sandbox.start(name, "bash", self._script, *arguments)
