#!/usr/bin/env bash
# One machine, from the lab's folder: boot.sh connect NAME NUMBER IMAGES LABELS. It ends when its input is closed.
set -euo pipefail
stage=$1 name=$2 number=$3 images=$4 labels=$5
address=10.200.0.$((number + 10))

if [ "$stage" = connect ]; then
  ip netns add "$name"
  ip link add "node$number" up master nodes type veth peer name eth0 netns "$name"
  ip route add "10.244.$number.0/24" via "$address"
  # `ip netns exec` would hide the cgroup mounts, which the kubelet reads.
  nsenter --net="/run/netns/$name" unshare --mount --uts --ipc --pid --fork --mount-proc --kill-child bash "$0" start "${@:2}"
  exec ip link delete "node$number"
fi

hostname "$name"
ip link set lo up
ip link set eth0 up
ip address add "$address/24" dev eth0
ip route add default via 10.200.0.1
echo 1 >/proc/sys/net/ipv4/ip_forward
for folder in /run /opt /var/lib /var/log; do mount -t tmpfs none "$folder"; done
mount --make-rshared /
install -D "$name.conflist" /run/cni/pods.conflist

containerd --config="$name.toml" &>"$name-containerd.log" &
until ctr version &>/dev/null; do sleep 0.2; done
# shellcheck disable=SC2231 # It is a pattern.
for image in images/*/$images.tar; do ctr --namespace=k8s.io images import "$image"; done
kube-proxy --kubeconfig=proxy.kubeconfig --cluster-cidr=10.244.0.0/16 --conntrack-max-per-core=0 \
  --conntrack-tcp-timeout-established=0 --conntrack-tcp-timeout-close-wait=0 &>"$name-proxy.log" &
kubelet --config="$name.kubelet" --bootstrap-kubeconfig=bootstrap.kubeconfig --kubeconfig=/run/kubelet.kubeconfig \
  --node-ip="$address" --node-labels="$labels" &>"$name-kubelet.log" &
cat
