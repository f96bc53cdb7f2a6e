#!/usr/bin/env python3
"""Runs Tenon's images and chart on real kubelets. It needs root on Debian, and changes nothing of the host."""

import argparse
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path

from cluster import Cluster
from machines import Machines
from sandbox import FIRST_ID, Sandbox, run
from steps import REPOSITORY, Steps

RELEASE = "92226b6"
SERVICES = ["tenon-cluster-state", "tenon-scheduler", "tenon-certificates"]
NEEDED = {"ip": "iproute2", "iptables": "iptables", "nsenter": "util-linux", "pgrep": "procps", "openssl": "openssl"}
SYSTEM_PATH = "/usr/sbin:/usr/bin:/sbin:/bin"


def install_tools(folder: Path) -> str:
    """Unpacked where the sandbox can read them, so that no service is installed. Returns the sandbox's PATH."""
    packages = ["kubernetes-server=1.34", "kubernetes-client=1.34", "kubernetes-helm=4.2", "etcd", "buf"]
    run("micromamba", "create", "--yes", "--override-channels", "-c", "conda-forge", "-p", folder / "tools", *packages)
    run("apt-get", "download", "containerd", "runc", "containernetworking-plugins", cwd=folder)
    for package in folder.glob("*.deb"):
        run("dpkg", "--extract", package, folder / "runtime")
    return f"{folder}/tools/bin:{folder}/runtime/usr/bin:{folder}/runtime/usr/sbin:{SYSTEM_PATH}"


def build_images(folder: Path, tag: str, names: list[str], programs: Path | None) -> None:
    options = ["--tag", tag, "--out", folder / "images" / tag, *(["--programs", programs] if programs else [])]
    run("cargo", "run", "--locked", "-p", "tenon-package", "images", *names, *options, cwd=REPOSITORY)


def build_go_programs(folder: Path) -> Path:
    built, example = folder / "go", REPOSITORY / "examples/provider-go"
    run(folder / "tools/bin/buf", "generate", cwd=example)
    for name, source in {"provider": example, "app": Path(__file__).parent / "app"}.items():
        run("go", "build", "-buildvcs=false", "-o", built / name, cwd=source, CGO_ENABLED="0")
    return built


def build_release(folder: Path) -> Path:
    """Returns its chart."""
    source, target = folder / "release", REPOSITORY / "target/last-release"
    source.mkdir()
    run("git", "archive", "--output", folder / "release.tar", RELEASE, cwd=REPOSITORY)
    run("tar", "--extract", "--file", folder / "release.tar", cwd=source)
    programs = [f"--bin={name}" for name in SERVICES]
    run("cargo", "build", "--locked", "--workspace", "--target-dir", target, *programs, cwd=source)
    build_images(folder, "released", SERVICES, target / "debug")
    return source / "deploy/chart"


def take(step: Callable[..., None], *args: object) -> None:
    began = time.monotonic()
    print(f"{step.__doc__} ...", end=" ", flush=True)
    step(*args)
    print(f"ok, {time.monotonic() - began:.0f} s", flush=True)


def test(folder: Path, is_short: bool, programs: Path | None) -> None:
    print(f"Building the images, in {folder}", flush=True)
    path = install_tools(folder)
    build_images(folder, "lab", SERVICES, programs)
    build_images(folder, "lab", ["provider", "app"], build_go_programs(folder))
    first = () if is_short else (build_release(folder), "released")

    with ExitStack() as running:
        cluster = Cluster(running.enter_context(closing(Sandbox(folder, path))), folder / "tools/bin")
        machines = running.enter_context(closing(Machines(cluster, folder / "runtime/usr/lib/cni")))
        steps = Steps(cluster, machines)
        further = [steps.upgrade, steps.renew_certificates, steps.drift_and_kill_the_leader, steps.return_to_shadow]
        order = [steps.scale_up, *further[:3], steps.consolidate, steps.drift, steps.expire, steps.scale_to_zero]
        try:
            take(steps.install, *first)
            for step in [*order, steps.return_to_shadow, steps.uninstall]:
                if not (is_short and step in further):
                    take(step)
        except BaseException:
            print("FAILED", cluster.may_fail("get", "nodes,nodeclaims,pods,events", "-A", "-owide").stdout, sep="\n")
            logs = ["logs", "-ntenon", "--selector=app.kubernetes.io/name=tenon", "--prefix", "--tail=-1"]
            cluster.write("tenon.log", cluster.may_fail(*logs).stdout)
            raise
    print(f"None of {steps.requests} requests failed")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--short", action="store_true", help="no upgrades, renewal of certificates or killed leader")
    parser.add_argument("--programs", type=Path, metavar="DIR", help="take the programs from here, and build none")
    options = parser.parse_args()
    missing = [package for program, package in NEEDED.items() if not shutil.which(program, path=SYSTEM_PATH)]
    missing += [program for program in ("micromamba", "go", "apt-get") if not shutil.which(program)]
    if missing or os.geteuid() != 0:
        sys.exit(f"install {', '.join(missing)}" if missing else "run this as root, which may map a range of users")
    folder = Path(tempfile.mkdtemp(prefix="tenon-lab-"))
    folder.chmod(0o755)
    os.chown(folder, FIRST_ID, FIRST_ID)
    # After a failure the folder stays, for its logs.
    test(folder, options.short, options.programs and options.programs.resolve())
    shutil.rmtree(folder)


if __name__ == "__main__":
    main()
