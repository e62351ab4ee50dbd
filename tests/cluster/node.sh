#!/bin/sh
# The one node of the test cluster. It is the first process of namespaces of its own, so its
# network, mounts and processes all go when it does. usage: node.sh FOLDER PROGRAMS
set -eu
folder=$1 programs=$2 here=$(cd "$(dirname "$0")" && pwd)
cd "$folder"
export PATH="$programs/bin:$PATH" KUBECONFIG="$folder/node.kubeconfig"
address=10.88.0.1

# What the kubelet and containerd write at fixed paths stays in here.
hostname node
mkdir lib log
mount --bind lib /var/lib
mount --bind log /var/log
mount -t tmpfs tmpfs /run
# The kubelet would retune the machine's kernel. It is shown the values that it wants instead.
for settings in /proc/sys/vm /proc/sys/kernel; do
    mount --bind -o ro $settings $settings
done
for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    shown=$(mktemp -p /run)
    echo "${setting#*=}" > "$shown"
    mount --bind "$shown" "/proc/sys/${setting%=*}"
done
# Mounted afresh, the cgroups have ours as their root.
if [ -e /sys/fs/cgroup/cgroup.controllers ]; then
    umount /sys/fs/cgroup
    mount -t cgroup2 cgroup2 /sys/fs/cgroup
    mkdir /sys/fs/cgroup/node
    echo $$ > /sys/fs/cgroup/node/cgroup.procs
else
    umount --recursive /sys/fs/cgroup
    mount -t tmpfs tmpfs /sys/fs/cgroup
    cut -d: -f2 /proc/self/cgroup | grep . | while read -r kind; do
        mkdir "/sys/fs/cgroup/${kind#name=}"
        mount -t cgroup -o "$kind" cgroup "/sys/fs/cgroup/${kind#name=}"
    done
fi
mount --make-rshared /

# The API server answers at its Service's address itself, so no kube-proxy is needed.
ip link set lo up
ip address add 10.96.0.1/32 dev lo
# Else its address would change as pods come and go, and stall their connections.
ip link add pods address 02:00:00:00:00:01 type bridge
ip address add $address/16 dev pods
ip link set pods up
mkdir -p cni/bin cni/conf
ln -s "$programs"/lib/cni/* "$here/seal" cni/bin
cat > cni/conf/pods.conflist <<END
{"cniVersion": "0.4.0", "name": "pods", "plugins": [
  {"type": "bridge", "bridge": "pods", "ipam": {"type": "host-local", "subnet": "10.88.0.0/16", "routes": [{"dst": "0.0.0.0/0"}]}},
  {"type": "seal"}]}
END

cat > containerd.toml <<END
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "gatework.test/pause:1"
restrict_oom_score_adj = true
disable_apparmor = true
cni = {bin_dir = "$folder/cni/bin", conf_dir = "$folder/cni/conf"}
END
containerd --config containerd.toml > containerd.log 2>&1 &

openssl req -x509 -newkey rsa:2048 -nodes -days 2 -keyout ca.key -out ca.crt -subj /CN=ca 2> /dev/null
certify() {
    openssl req -x509 -newkey rsa:2048 -nodes -days 2 -CA ca.crt -CAkey ca.key -keyout "$1.key" -out "$1.crt" -subj "$2" \
        -addext basicConstraints=CA:FALSE -addext "subjectAltName=IP:127.0.0.1,IP:10.96.0.1" 2> /dev/null
}
certify server /CN=server
certify admin /CN=admin/O=system:masters
kubectl config set-cluster test --server https://127.0.0.1:443 --certificate-authority ca.crt --embed-certs
kubectl config set-credentials test --client-certificate admin.crt --client-key admin.key --embed-certs
kubectl config set-context test --cluster test --user test
kubectl config use-context test

etcd --data-dir etcd --unsafe-no-fsync > etcd.log 2>&1 &
kube-apiserver --etcd-servers http://127.0.0.1:2379 --secure-port 443 --advertise-address $address \
    --service-cluster-ip-range 10.96.0.0/24 --authorization-mode RBAC --client-ca-file ca.crt \
    --tls-cert-file server.crt --tls-private-key-file server.key --kubelet-preferred-address-types InternalIP \
    --kubelet-client-certificate admin.crt --kubelet-client-key admin.key --service-account-issuer https://test \
    --service-account-key-file server.crt --service-account-signing-key-file server.key > apiserver.log 2>&1 &
socat UNIX-LISTEN:api.sock,fork,backlog=512 TCP:127.0.0.1:443,nodelay 2> /dev/null &
bridge=$!
# The one way out leads to a test's scripted model.
socat TCP-LISTEN:8080,bind=$address,fork UNIX-CONNECT:model.sock 2> /dev/null &
until kubectl get --raw /readyz > /dev/null 2>&1; do sleep 0.5; done

kube-controller-manager --kubeconfig "$KUBECONFIG" --leader-elect=false --root-ca-file ca.crt \
    --node-monitor-grace-period 20s --flex-volume-plugin-dir "$folder/plugins" > controllers.log 2>&1 &
kube-scheduler --kubeconfig "$KUBECONFIG" --leader-elect=false > scheduler.log 2>&1 &
for image in images/*.tar; do
    ctr --namespace k8s.io images import "$image"
done
cat > kubelet.yaml <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication: {x509: {clientCAFile: $folder/ca.crt}}
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
# For a node that may change neither the kernel's settings nor its own limits.
featureGates: {KubeletInUserNamespace: true}
failSwapOn: false
nodeLeaseDurationSeconds: 8
evictionHard: {memory.available: 100Mi, nodefs.available: 100Mi, imagefs.available: 100Mi}
imageGCHighThresholdPercent: 100
resolvConf: ""
volumePluginDir: $folder/plugins
END
kubelet --config kubelet.yaml --kubeconfig "$KUBECONFIG" --node-ip $address > kubelet.log 2>&1 &
kubelet=$!
until kubectl wait --timeout 1s --for condition=Ready node/node > /dev/null 2>&1; do
    kill -0 $kubelet
    sleep 0.5
done
mkfifo control
touch ready
while :; do
    read -r order from to < control || continue
    case $order in
        freeze) kill -STOP $kubelet ;;
        thaw) kill -CONT $kubelet ;;
        tag) ctr --namespace k8s.io images tag --force "$from" "$to" ;;
        cut) xargs -r kill < /proc/$bridge/task/$bridge/children || : ;;
    esac
done &
# As the first process, this one reaps the orphans.
wait
