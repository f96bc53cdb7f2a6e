"""Holds the provider and the fake to Microsoft's SDK, which is generated from the published specifications.

Standard input is a JSON object with the fake's address and names, and the calls that the provider made. Their bodies
are checked against the SDK's models. Then the SDK's own clients and pollers are run against the fake.
"""

import enum
import functools
import json
import re
import sys
import time
import types
import typing
from collections.abc import Iterator
from typing import Any

import azure.mgmt.compute.models as compute
import azure.mgmt.containerservice.models as aks
import azure.mgmt.network.models as network
import requests
from azure.core.credentials import AccessToken
from azure.core.exceptions import HttpResponseError, ResourceNotFoundError
from azure.mgmt.compute import ComputeManagementClient
from azure.mgmt.containerservice import ContainerServiceClient
from azure.mgmt.network import NetworkManagementClient

# By the end of the path: the model of the resource, and that of a PATCH.
MODELS: dict[str, tuple[type, type | None]] = {
    r"/machines(/[^/]+)?": (aks.Machine, None),
    r"/deleteMachines": (aks.AgentPoolDeleteMachinesParameter, None),
    r"/agentPools/[^/]+": (aks.AgentPool, None),
    r"/managedClusters/[^/]+": (aks.ManagedCluster, None),
    r"/nodeImageVersions": (aks.NodeImageVersion, None),
    r"/skus": (compute.ResourceSku, None),
    r"/usages": (compute.Usage, None),
    r"/versions": (compute.CommunityGalleryImageVersion, None),
    r"/instanceView": (compute.VirtualMachineInstanceView, None),
    r"/virtualMachines(/[^/]+)?": (compute.VirtualMachine, compute.VirtualMachineUpdate),
    r"/extensions/[^/]+": (compute.VirtualMachineExtension, compute.VirtualMachineExtensionUpdate),
    r"/networkInterfaces(/[^/]+)?": (network.NetworkInterface, network.TagsObject),
    r"/subnets/[^/]+": (network.Subnet, None),
    r"/virtualNetworks/[^/]+": (network.VirtualNetwork, None),
    r"/loadBalancers": (network.LoadBalancer, None),
    r"/networkSecurityGroups": (network.NetworkSecurityGroup, None),
}
# AKS takes this field although its specification calls it read-only.
WRITABLE_ANYWAY = {"nodeImageVersion"}
# Lists in the specification that Azure has long outgrown.
OPEN_ENUMS = {compute.VirtualMachineSizeTypes}
SCALARS: dict[Any, tuple[type, ...]] = {bool: (bool,), int: (int,), float: (int, float)}


@functools.cache
def fields(model: Any) -> dict[str, tuple[Any, bool]]:
    """By name on the wire, each field's type and whether it may be written."""
    model()  # The SDK builds its table of fields on first use.
    hints = typing.get_type_hints(model, localns={"_models": sys.modules[model.__module__.rsplit(".", 1)[0]]})
    return {
        field._rest_name: (hints[name], field._visibility != ["read"])
        for name, field in model._attr_to_rest_field.items()
    }


def faults(value: Any, kind: Any, is_request: bool, at: str) -> Iterator[str]:
    """The SDK's models take anything, so this compares a value with their annotations."""
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if kind is Any or (value is None and not is_request):
        return
    if origin in (typing.Union, types.UnionType):
        # An enumeration is written as a union with str.
        narrowest = [it for it in arguments if it is not type(None) and it not in OPEN_ENUMS][-1]
        yield from faults(value, narrowest, is_request, at)
    elif origin is list and isinstance(value, list):
        for index, item in enumerate(value):
            yield from faults(item, arguments[0], is_request, f"{at}[{index}]")
    elif origin is dict and isinstance(value, dict):
        for key, item in value.items():
            yield from faults(item, arguments[1], is_request, f"{at}.{key}")
    elif hasattr(kind, "as_dict") and isinstance(value, dict):
        known = fields(kind)
        for key, item in value.items():
            if key not in known:
                yield f"{at}.{key}: {kind.__name__} has no such field"
            elif is_request and not known[key][1] and key not in WRITABLE_ANYWAY:
                yield f"{at}.{key}: is read-only"
            else:
                yield from faults(item, known[key][0], is_request, f"{at}.{key}")
    elif isinstance(kind, enum.EnumMeta):
        if value not in [member.value for member in typing.cast(Any, kind)]:
            yield f"{at}: {value!r} is no {kind.__name__}"
    elif origin in (list, dict) or hasattr(kind, "as_dict") or type(value) not in SCALARS.get(kind, (str,)):
        yield f"{at}: {value!r} is no {kind}"


def check_calls(calls: list[dict[str, Any]]) -> set[str]:
    found: set[str] = set()
    unseen = set(MODELS)
    for call in calls:
        if "/operations/" in call["path"] or call["path"].endswith("/permissions") or call["status"] >= 400:
            continue
        pattern = next(pattern for pattern in MODELS if re.search(pattern + "$", call["path"]))
        unseen.discard(pattern)
        model, patch = MODELS[pattern]
        method, reply = call["method"], call["reply"]
        if call["request"] is not None:
            found.update(faults(call["request"], patch if method == "PATCH" else model, True, f"{method} {pattern}"))
        for item in reply.get("value", [reply]) if reply else []:
            found.update(faults(item, model, False, f"reply to {method} {pattern}"))
    return found | {f"no call of {pattern} was made" for pattern in unseen}


def check_the_checker() -> None:
    wrong = {
        "zones": "1",
        "name": "a",
        "properties": {"priority": "Cheap", "hardware": {"size": "a"}, "tags": {"a": 1}},
    }
    assert len(list(faults(wrong, aks.Machine, True, ""))) == 5


class Credential:
    """Signs in at the fake. Microsoft's own credentials would ask Microsoft about the authority."""

    def __init__(self, fake: dict[str, Any]) -> None:
        self.fake = fake

    def get_token(self, *scopes: str, **_: Any) -> AccessToken:
        url = f"{self.fake['url']}/{self.fake['tenant']}/oauth2/v2.0/token"
        form = {"client_secret": self.fake["secret"], "scope": scopes[0]}
        reply = requests.post(url, data=form, verify=self.fake["ca"], timeout=120)
        return AccessToken(reply.json()["access_token"], int(time.time()) + 3600)


def is_gone(read: typing.Callable[[], object]) -> bool:
    try:
        read()
    except ResourceNotFoundError:
        return True
    return False


def drive(fake: dict[str, Any]) -> None:
    options = {
        "credential": Credential(fake),
        "subscription_id": fake["subscription"],
        "base_url": fake["url"],
        "credential_scopes": [f"{fake['url']}/.default"],
        "connection_verify": fake["ca"],
        "polling_interval": 1,
    }
    clusters, machines = ContainerServiceClient(**options), ComputeManagementClient(**options)
    interfaces, group = NetworkManagementClient(**options).network_interfaces, fake["group"]
    assert len(list(machines.resource_skus.list())) == fake["skus"]
    assert "cores" in [usage.name.value for usage in machines.usage.list("eastus")]

    def machine(size: str) -> aks.Machine:
        hardware, kubernetes = aks.MachineHardwareProfile(vm_size=size), aks.MachineKubernetesProfile(max_pods=30)
        return aks.Machine(properties=aks.MachineProperties(hardware=hardware, kubernetes=kubernetes))

    pool = ("shop", "test", fake["pool"])
    made = clusters.machines.begin_create_or_update(*pool, "good", machine("Standard_D2s_v5")).result()
    assert made.properties and made.properties.provisioning_state == "Succeeded" and made.properties.resource_id
    try:
        clusters.machines.begin_create_or_update(*pool, "bad", machine(fake["refused"])).result()
        raise AssertionError("the poller saw no failure")
    except HttpResponseError as error:
        assert error.error and error.error.code == "AllocationFailed", error
    assert {"good", "bad"} <= {it.name for it in clusters.machines.list(*pool)}
    doomed = aks.AgentPoolDeleteMachinesParameter(machine_names=["good", "bad"])
    clusters.agent_pools.begin_delete_machines(*pool, doomed).result()
    assert is_gone(lambda: clusters.machines.get(*pool, "good"))

    addresses = [{"name": "a", "properties": {"subnet": {"id": fake["subnet"]}}}]
    wanted = network.NetworkInterface({"location": "eastus", "properties": {"ipConfigurations": addresses}})
    interface = interfaces.begin_create_or_update(group, "sdk", wanted).result()
    attached = {"networkInterfaces": [{"id": interface.id, "properties": {"deleteOption": "Delete"}}]}
    properties = {"hardwareProfile": {"vmSize": "Standard_D2s_v5"}, "networkProfile": attached}
    vm = compute.VirtualMachine({"location": "eastus", "properties": properties})
    running = machines.virtual_machines.begin_create_or_update(group, "sdk", vm).result().properties
    assert running and running.provisioning_state == "Succeeded" and running.time_created
    machines.virtual_machines.begin_delete(group, "sdk", force_deletion=True).result()
    assert is_gone(lambda: interfaces.get(group, "sdk"))


def main() -> None:
    fake = json.load(sys.stdin)
    check_the_checker()
    if found := check_calls(fake["calls"]):
        sys.exit("\n".join(sorted(found)))
    drive(fake)


if __name__ == "__main__":
    main()
