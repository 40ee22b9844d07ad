#!/bin/bash
# The first process of a one-node Kubernetes. It starts in namespaces of its own (pid, mount, net,
# uts, ipc and cgroup), in the cluster's folder, with the servers on its PATH and the network
# plugins in $CNI_PLUGINS. The node ends with its input.
set -euo pipefail
((BASHPID == 1))
work=$PWD
address=$NODE_ADDRESS

# What the servers keep at fixed places.
mkdir -p var/lib var/log logs
mount --bind var/lib /var/lib
mount --bind var/log /var/log
mount -t tmpfs -o mode=755 none /run

# Mounted again here, each hierarchy shows only the node's own groups.
hierarchies=$(findmnt --raw --noheadings --types cgroup,cgroup2 --output FSTYPE,TARGET,FS-OPTIONS)
umount --recursive --lazy /sys
mount -t sysfs -o ro none /sys
mount -t tmpfs -o mode=755 none /sys/fs/cgroup
while read -r type target options; do
  [[ $target == /sys/fs/cgroup* ]] || continue
  mkdir -p "$target"
  mount -t "$type" -o "$options" none "$target"
done <<<"$hierarchies"
if [[ -e /sys/fs/cgroup/cgroup.controllers ]]; then
  # In cgroup v2 a group has either processes or children with limits.
  mkdir /sys/fs/cgroup/servers
  echo 1 >/sys/fs/cgroup/servers/cgroup.procs
  sed 's/[^ ]*/+&/g' /sys/fs/cgroup/cgroup.controllers >/sys/fs/cgroup/cgroup.subtree_control
fi

# Only the network's settings are the node's own. The kubelet insists on some others, and is shown
# files that have them.
mount --bind /proc/sys/net /proc/sys/net
mount --rbind /proc/sys /proc/sys
mount -o remount,bind,ro /proc/sys
for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
  kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
  file=$(mktemp -p /run)
  echo "${setting#*=}" >"$file"
  mount --bind "$file" "/proc/sys/${setting%=*}"
done
mount --make-rshared /

# No route leads out.
hostname "$NODE_NAME"
ip link set lo up
ip address add "$address/32" dev lo

mkdir -p cni
cat >cni/pods.conflist <<END
{"cniVersion": "1.0.0", "name": "pods", "plugins": [{"type": "ptp",
  "ipam": {"type": "host-local", "subnet": "10.1.0.0/24", "routes": [{"dst": "0.0.0.0/0"}]}}]}
END
cat >containerd.toml <<END
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt", "io.containerd.snapshotter.v1.aufs"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "$PAUSE_IMAGE"
# No pod is safer from the machine's OOM killer than whoever runs the test.
restrict_oom_score_adj = true
# Its profile would be loaded into the machine's kernel.
disable_apparmor = true
cni = { bin_dir = "$CNI_PLUGINS", conf_dir = "$work/cni" }
END
cat >kubelet.yaml <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication: { anonymous: { enabled: true }, webhook: { enabled: false } }
authorization: { mode: AlwaysAllow }
cgroupDriver: cgroupfs
clusterDNS: [$address]
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
evictionHard: { memory.available: 0%, nodefs.available: 0%, imagefs.available: 0% }
failSwapOn: false
imageGCHighThresholdPercent: 100
makeIPTablesUtilChains: false
oomScoreAdj: 0
protectKernelDefaults: true
resolvConf: ""
volumePluginDir: $work/volume-plugins
END
token=$(openssl rand -hex 16)
echo "$token,admin,admin,system:masters" >tokens.csv
openssl req -x509 -newkey rsa:2048 -noenc -subj /CN=node -addext "subjectAltName=IP:$address" \
  -keyout key.pem -out certificate.pem 2>logs/openssl
cat >kubeconfig <<END
apiVersion: v1
kind: Config
clusters: [{ name: it, cluster: { server: "https://$address:6443", certificate-authority: certificate.pem } }]
users: [{ name: it, user: { token: "$token" } }]
contexts: [{ name: it, context: { cluster: it, user: it } }]
current-context: it
END

start() {
  { "$@" || echo "$1 has ended" >&3; } 3>&2 &>"logs/$1" </dev/null &
}
start containerd --config=containerd.toml
start etcd --data-dir=/run/etcd
start kube-apiserver --etcd-servers=http://127.0.0.1:2379 --advertise-address="$address" \
  --tls-cert-file=certificate.pem --tls-private-key-file=key.pem --token-auth-file=tokens.csv \
  --authorization-mode=RBAC --service-cluster-ip-range=10.2.0.0/24 --allow-privileged \
  --service-account-issuer=node --service-account-key-file=key.pem \
  --service-account-signing-key-file=key.pem --kubelet-preferred-address-types=InternalIP
until kubectl --kubeconfig=kubeconfig get --raw=/readyz &>logs/readyz; do sleep 1; done
start kube-controller-manager --kubeconfig=kubeconfig --leader-elect=false --secure-port=0 \
  --root-ca-file=certificate.pem --flex-volume-plugin-dir="$work/volume-plugins"
start kube-scheduler --kubeconfig=kubeconfig --leader-elect=false --secure-port=0
start kubelet --kubeconfig=kubeconfig --config=kubelet.yaml --node-ip="$address"

echo "the servers have started"
while read -r _; do :; done
