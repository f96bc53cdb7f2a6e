"""Reads user data from standard input with parsers that are not Tenon's, and prints what a node would learn as JSON.

The one argument is the AMI family.
"""

import email
import email.policy
import json
import re
import shlex
import subprocess
import sys
import tomllib
from typing import Any

import yaml

Facts = dict[str, Any]


def mime_parts(text: str) -> list[tuple[str, str]]:
    message = email.message_from_bytes(text.encode(), policy=email.policy.strict)
    parts = []
    for part in message.iter_parts():
        body = part.get_payload(decode=True)
        assert isinstance(body, bytes)
        parts.append((part.get_content_type(), body.decode()))
    return parts


def kubelet_flags(line: str) -> dict[str, str]:
    return dict(flag.split("=", 1) for flag in shlex.split(line))


def labels(flags: dict[str, str]) -> dict[str, str]:
    return dict(label.split("=", 1) for label in flags["--node-labels"].split(","))


def from_flags(cluster: str, line: str) -> Facts:
    flags = kubelet_flags(line)
    return {
        "cluster": cluster,
        "labels": labels(flags),
        "taints": sorted(flags["--register-with-taints"].split(",")),
        "maxPods": int(flags["--max-pods"]),
        "evictionHard": dict(signal.split("<") for signal in flags["--eviction-hard"].split(",")),
    }


def taint(key: str, value: str, effect: str) -> str:
    return f"{key}={value}:{effect}" if value else f"{key}:{effect}"


def al2023(text: str) -> Facts:
    *own, (kind, body) = mime_parts(text)
    assert kind == "application/node.eks.aws"
    spec = yaml.safe_load(body)["spec"]
    config = spec["kubelet"]["config"]
    return {
        "cluster": spec["cluster"]["name"],
        "labels": labels(kubelet_flags(" ".join(spec["kubelet"]["flags"]))),
        "taints": sorted(taint(**entry) for entry in config["registerWithTaints"]),
        "maxPods": config["maxPods"],
        "evictionHard": config["evictionHard"],
        "own": own,
    }


def al2(text: str) -> Facts:
    *own, (kind, body) = mime_parts(text)
    assert kind == "text/x-shellscript"
    # A real shell splits the command, which is made to print its arguments.
    command = r"printf '%s\0'" + body.split("/etc/eks/bootstrap.sh", 1)[1]
    arguments = subprocess.run(["bash", "-c", command], capture_output=True, check=True).stdout.decode().split("\0")
    return from_flags(arguments[0], arguments[arguments.index("--kubelet-extra-args") + 1]) | {"own": own}


def bottlerocket(text: str) -> Facts:
    settings = tomllib.loads(text)["settings"]
    kubernetes = settings["kubernetes"]
    taints = kubernetes.pop("node-taints")
    facts = {
        "cluster": kubernetes.pop("cluster-name"),
        "labels": kubernetes.pop("node-labels"),
        "taints": sorted(taint(key, *entry.rsplit(":", 1)) for key in taints for entry in taints[key]),
        "maxPods": kubernetes.pop("max-pods"),
        "evictionHard": kubernetes.pop("eviction-hard"),
    }
    return facts | {"own": settings}


def windows(text: str) -> Facts:
    own, command = text.removeprefix("<powershell>\n").removesuffix("\n</powershell>").rsplit("\n", 1)
    parameter = r" -(\w+) '((?:[^']|'')*)'"
    assert re.fullmatch(rf'& "[^"]*Start-EKSBootstrap\.ps1"(?:{parameter})+', command)
    parameters = {name: value.replace("''", "'") for name, value in re.findall(parameter, command)}
    return from_flags(parameters["EKSClusterName"], parameters["KubeletExtraArgs"]) | {"own": own}


if __name__ == "__main__":
    reader = {"AL2023": al2023, "AL2": al2, "Bottlerocket": bottlerocket, "Windows2022": windows}[sys.argv[1]]
    json.dump(reader(sys.stdin.buffer.read().decode()), sys.stdout)
