"""Reads user data on standard input as a machine would, and prints what its kubelet would be told, as JSON.

The parsers are Python's, so they share no mistake with the code that wrote it. Nothing is executed.
"""

import email
import email.policy
import json
import re
import shlex
import sys
import tomllib
from dataclasses import asdict, dataclass, field
from typing import Any

import yaml


@dataclass
class Kubelet:
    windows: bool = False
    labels: dict[str, str] = field(default_factory=dict)
    taints: list[tuple[str, str, str]] = field(default_factory=list)
    max_pods: int = 110

    def take_flags(self, flags: list[str]) -> None:
        for flag in flags:
            name, _, value = flag.partition("=")
            entries = [entry for entry in value.split(",") if entry]
            if name == "--node-labels":
                for entry in entries:
                    key, text = entry.split("=", 1)
                    self.labels[key] = text
            elif name == "--register-with-taints":
                for entry in entries:
                    pair, effect = entry.rsplit(":", 1)
                    key, _, text = pair.partition("=")
                    self.taints.append((key, text, effect))
            elif name == "--max-pods":
                self.max_pods = int(value)

    def take_node_config(self, document: dict[str, Any]) -> None:
        if (document["apiVersion"], document["kind"]) != ("node.eks.aws/v1alpha1", "NodeConfig"):
            raise ValueError("a part of type application/node.eks.aws is no NodeConfig")
        kubelet = document["spec"].get("kubelet", {})
        config = kubelet.get("config", {})
        self.take_flags(shlex.split(" ".join(kubelet.get("flags", []))))
        self.taints += [(it["key"], it.get("value", ""), it["effect"]) for it in config.get("registerWithTaints", [])]
        self.max_pods = config.get("maxPods", self.max_pods)

    def take_script(self, script: str) -> None:
        for line in script.replace("\\\n", "").splitlines():
            if line.startswith("/etc/eks/bootstrap.sh"):
                words = shlex.split(line.replace("--kubelet-extra-args=", "--kubelet-extra-args "))
                self.take_flags(shlex.split(words[words.index("--kubelet-extra-args") + 1]))

    def take_powershell(self, script: str) -> None:
        quoted = re.search(r"-KubeletExtraArgs '((?:[^']|'')*)'", script)
        if quoted is None or not script.rstrip().endswith("</powershell>"):
            raise ValueError("the PowerShell block is not closed, or starts no kubelet")
        self.windows = True
        self.take_flags(shlex.split(quoted[1].replace("''", "'")))

    def take_settings(self, settings: dict[str, Any]) -> None:
        self.labels.update(settings.get("node-labels", {}))
        for key, entries in settings.get("node-taints", {}).items():
            for entry in entries:
                value, effect = entry.rsplit(":", 1)
                self.taints.append((key, value, effect))
        self.max_pods = settings.get("max-pods", self.max_pods)


def read(user_data: str) -> Kubelet:
    kubelet = Kubelet()
    if user_data.startswith("<powershell>"):
        kubelet.take_powershell(user_data)
    elif user_data.startswith(("MIME-Version:", "Content-Type:")):
        for part in email.message_from_bytes(user_data.encode(), policy=email.policy.default).walk():
            body = part.get_payload(decode=True)
            if not isinstance(body, bytes):
                continue
            if part.get_content_type() == "application/node.eks.aws":
                kubelet.take_node_config(yaml.safe_load(body))
            else:
                kubelet.take_script(body.decode())
    else:
        kubelet.take_settings(tomllib.loads(user_data)["settings"]["kubernetes"])
    return kubelet


if __name__ == "__main__":
    json.dump(asdict(read(sys.stdin.read())), sys.stdout)
