"""A control plane in the sandbox, which kubelets join as they do on a cloud."""

import json
import os
import secrets
import subprocess
from pathlib import Path
from typing import Any

from sandbox import FIRST_ID, Sandbox, run, until

Object = dict[str, Any]
ADDRESS = "10.200.0.1"


class Cluster:
    def __init__(self, sandbox: Sandbox, tools: Path) -> None:
        self.sandbox, self.folder, self.tools = sandbox, sandbox.folder, tools
        # Left to itself, a bridge takes the address of a port, and would stall all traffic when that machine goes.
        network = f"""mount -t tmpfs none /run && ip link set lo up &&
            ip link add nodes up address 02:00:00:00:00:01 type bridge &&
            ip address add {ADDRESS}/24 dev nodes && echo 1 > /proc/sys/net/ipv4/ip_forward"""
        run(*sandbox.inside("sh", "-c", network))
        token_id, token_secret = secrets.token_hex(3), secrets.token_hex(8)
        self._write_credentials(f"{token_id}.{token_secret}")
        self._start_programs()
        self.kubectl(
            "create", "secret", "generic", f"bootstrap-token-{token_id}", "--namespace=kube-system",
            "--type=bootstrap.kubernetes.io/token", f"--from-literal=token-id={token_id}",
            f"--from-literal=token-secret={token_secret}", "--from-literal=usage-bootstrap-authentication=true",
        )
        for role in ("system:node-bootstrapper", "system:certificates.k8s.io:certificatesigningrequests:nodeclient"):
            self.kubectl("create", "clusterrolebinding", role, f"--clusterrole={role}", "--group=system:bootstrappers")

    def write(self, name: str, content: Object | str) -> Path:
        """A file that the sandbox's root owns."""
        path = self.folder / name
        path.write_text(content if isinstance(content, str) else json.dumps(content))
        path.chmod(0o600)
        os.chown(path, FIRST_ID, FIRST_ID)
        return path

    def _write_credentials(self, bootstrap_token: str) -> None:
        def certificate(name: str, *more: str) -> None:
            files = ["-keyout", f"{name}.key", "-out", f"{name}.crt", "-subj", f"/CN=lab-{name}"]
            run(*self.sandbox.inside("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", *files, *more))

        certificate("ca")
        names = f"subjectAltName=IP:{ADDRESS},IP:10.96.0.1"
        signed = ["-CA", "ca.crt", "-CAkey", "ca.key", "-addext", "basicConstraints=CA:FALSE"]
        certificate("server", *signed, "-addext", names)
        tokens = {"admin": secrets.token_hex(), "proxy": secrets.token_hex(), "bootstrap": bootstrap_token}
        self.write("tokens.csv", f"{tokens['admin']},admin,1,system:masters\n{tokens['proxy']},system:kube-proxy,2\n")
        server = {"server": f"https://{ADDRESS}:6443", "certificate-authority": str(self.folder / "ca.crt")}
        for user, token in tokens.items():
            self.write(f"{user}.kubeconfig", {
                "current-context": "lab",
                "clusters": [{"name": "lab", "cluster": server}],
                "users": [{"name": user, "user": {"token": token}}],
                "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": user}}],
            })

    def _start_programs(self) -> None:
        def start(command: str) -> None:
            self.sandbox.start(command.split()[0], *command.split())

        start("etcd --data-dir=/run/etcd")
        start(f"""kube-apiserver --etcd-servers=http://127.0.0.1:2379 --bind-address={ADDRESS}
            --advertise-address={ADDRESS} --service-cluster-ip-range=10.96.0.0/16 --feature-gates=WatchList=false
            --tls-cert-file=server.crt --tls-private-key-file=server.key --client-ca-file=ca.crt
            --token-auth-file=tokens.csv --enable-bootstrap-token-auth
            --authorization-mode=Node,RBAC --enable-admission-plugins=NodeRestriction
            --service-account-key-file=server.key --service-account-signing-key-file=server.key
            --service-account-issuer=https://kubernetes.default.svc --kubelet-preferred-address-types=InternalIP
            --kubelet-client-certificate=server.crt --kubelet-client-key=server.key""")
        until("the API server is ready", lambda: self.may_fail("get", "--raw=/readyz").returncode == 0)
        common = "--kubeconfig=admin.kubeconfig --leader-elect=false --secure-port=0"
        start(f"kube-scheduler {common}")
        start(f"""kube-controller-manager {common} --root-ca-file=ca.crt --flex-volume-plugin-dir=/run/flex
            --cluster-signing-cert-file=ca.crt --cluster-signing-key-file=ca.key""")

    def _as_admin(self, program: str, *args: str | Path) -> list[str]:
        variables = [f"KUBECONFIG={self.folder}/admin.kubeconfig", f"HOME={self.folder}"]
        return self.sandbox.on_network("env", *variables, self.tools / program, *args)

    def kubectl(self, *args: str | Path, text: str | None = None) -> str:
        return run(*self._as_admin("kubectl", *args), text=text)

    def may_fail(self, *args: str) -> subprocess.CompletedProcess[str]:
        return subprocess.run(self._as_admin("kubectl", *args), text=True, capture_output=True, check=False)

    def helm(self, *args: str | Path) -> str:
        return run(*self._as_admin("helm", *args, "--namespace=tenon"))

    def get(self, *args: str) -> list[Object]:
        return json.loads(self.kubectl("get", *args, "--output=json"))["items"]

    def patch(self, kind: str, name: str, patch: Object, *more: str) -> None:
        self.kubectl("patch", kind, name, "--type=merge", f"--patch={json.dumps(patch)}", *more)
