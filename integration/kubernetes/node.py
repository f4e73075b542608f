"""The first process of the test cluster: a control plane and one node, in namespaces of their own.

It runs in the cluster's state folder. When it ends, the kernel ends every server and container.
"""

import hashlib
import io
import json
import os
import platform
import secrets
import subprocess
import tarfile
import time
from pathlib import Path

NODE = "node"
ADDRESS = "10.240.0.1"
SERVER = f"https://{ADDRESS}:6443"
IMAGE = "images.test/busybox"  # with the tags 1, 2, 3, 1.0.0 and 2.0.0
EMPTY_REGISTRY = "localhost:5000"  # every pull is answered with "not found"

# The kubelet writes these unless they hold its values already, so it is shown private copies.
_KERNEL_SETTINGS = {
    "vm/overcommit_memory": 1,
    "vm/panic_on_oom": 0,
    "kernel/panic": 10,
    "kernel/panic_on_oops": 1,
    "kernel/keys/root_maxkeys": 1_000_000,
    "kernel/keys/root_maxbytes": 25_000_000,
}
_PRIVATE_FOLDERS = "/run/netns /run/containerd /var/lib/kubelet /var/lib/cni /var/log/pods /var/log/containers"
# Only what service accounts ask is logged, so that a test can see which of its rights were used.
_AUDIT = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["RequestReceived"],
    "rules": [{"level": "Metadata", "userGroups": ["system:serviceaccounts"]}],
}
_KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
    "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
    "authorization": {"mode": "AlwaysAllow"},
    "cgroupsPerQOS": False,
    "enforceNodeAllocatable": [],
    "failSwapOn": False,
    "evictionHard": {"memory.available": "10Mi"},
    "imageGCHighThresholdPercent": 100,  # there is nowhere to pull an image from again
    "resolvConf": "",
    "oomScoreAdj": 0,
    "maxPods": 250,
    "clusterDNS": ["10.241.0.10"],  # unused, but without one every pod gets a warning
}
_POD_NETWORK = {
    "type": "bridge",
    "bridge": "pods",
    "isGateway": True,
    "ipam": {"type": "host-local", "subnet": "10.242.0.0/20", "routes": [{"dst": "0.0.0.0/0"}]},
}
_CONTAINERD = """\
version = 2
root = "{state}/containerd"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "images.test/pause:1"
restrict_oom_score_adj = true
disable_apparmor = true
disable_hugetlb_controller = true
cni = {{ bin_dir = "/usr/lib/cni", conf_dir = "{state}/cni" }}
"""


def run(line):
    subprocess.run(line.split(), check=True)


def start(line):
    with Path(f"{line.split()[0]}.log").open("w") as log:
        subprocess.Popen(line.split(), stdout=log, stderr=log)


def until(line, seconds=240):
    end = time.monotonic() + seconds
    while (done := subprocess.run(line.split(), capture_output=True, text=True)).returncode:
        if time.monotonic() > end:
            raise SystemExit(f"gave up on `{line}`: {done.stderr}")
        time.sleep(0.3)


def isolate():
    run("ip link set lo up")
    run("ip link add node type bridge")
    run(f"ip address add {ADDRESS}/24 dev node")
    run("ip link set node up")
    run("ip route add default dev node")  # leads nowhere; Service addresses need some route
    run("mount --make-rshared /")
    for setting, value in _KERNEL_SETTINGS.items():
        copy = Path(setting.replace("/", "."))
        copy.write_text(f"{value}\n")
        run(f"mount --bind {copy} /proc/sys/{setting}")
    for folder in _PRIVATE_FOLDERS.split():
        Path(folder).mkdir(parents=True, exist_ok=True)
        run(f"mount -t tmpfs tmpfs {folder}")


def _archive(files, links=(), folders=()):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as tar:
        for name in [*folders, *files, *links]:
            member, content = tarfile.TarInfo(name), files.get(name, b"")
            member.mode, member.size = 0o1777 if name in folders else 0o755, len(content)
            if name in folders:
                member.type = tarfile.DIRTYPE
            elif name in links:
                member.type, member.linkname = tarfile.SYMTYPE, "busybox"
            tar.addfile(member, io.BytesIO(content))
    return packed.getvalue()


def images():
    applets = set(subprocess.check_output(["/bin/busybox", "--list"], text=True).split()) - {"busybox"}
    program = {"bin/busybox": Path("/bin/busybox").read_bytes()}
    layer = _archive(program, [f"bin/{applet}" for applet in sorted(applets)], ["bin", "tmp"])
    config = {
        "architecture": {"aarch64": "arm64"}.get(platform.machine(), "amd64"),
        "os": "linux",
        "config": {"Env": ["PATH=/bin"], "Cmd": ["sh", "-c", "trap exit TERM; sleep 999999999 & wait"]},
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer).hexdigest()}"]},
    }
    tags = ["images.test/pause:1", *(f"{IMAGE}:{tag}" for tag in ("1", "2", "3", "1.0.0", "2.0.0"))]
    tags.append("docker.io/library/busybox:1.37")  # as the tutorial names it
    index = [{"Config": "config.json", "RepoTags": tags, "Layers": ["layer.tar"]}]
    described = {"config.json": json.dumps(config).encode(), "manifest.json": json.dumps(index).encode()}
    return _archive({"layer.tar": layer, **described})


def kubeconfig(state, user, namespace=None):
    cluster = {"server": SERVER, "certificate-authority": f"{state}/pki/apiserver.crt"}
    return {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "test",
        "clusters": [{"name": "test", "cluster": cluster}],
        "users": [{"name": "test", "user": user}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test", "namespace": namespace}}],
    }


def configure(state):
    token = secrets.token_hex(16)
    for folder in ("cni", "registry"):
        Path(folder).mkdir()
    Path("tokens.csv").write_text(f"{token},admin,1,system:masters\n")
    Path("kubeconfig").write_text(json.dumps(kubeconfig(state, {"token": token})))
    Path("kubelet.json").write_text(json.dumps(_KUBELET))
    Path("audit-policy.json").write_text(json.dumps(_AUDIT))
    Path("containerd.toml").write_text(_CONTAINERD.format(state=state))
    Path("cni/pods.conflist").write_text(json.dumps({"cniVersion": "1.0.0", "name": "pods", "plugins": [_POD_NETWORK]}))
    Path("images.tar").write_bytes(images())
    run("openssl genrsa -out accounts.key 2048")
    run("openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=users -keyout users.key -out users.crt")


def serve():
    start("etcd --data-dir etcd --unsafe-no-fsync")
    start(
        f"kube-apiserver --etcd-servers=http://127.0.0.1:2379 --cert-dir=pki --advertise-address={ADDRESS}"
        " --token-auth-file=tokens.csv --client-ca-file=users.crt --authorization-mode=RBAC"
        " --service-cluster-ip-range=10.241.0.0/16 --kubelet-preferred-address-types=InternalIP"
        " --service-account-issuer=test --service-account-key-file=accounts.key"
        " --service-account-signing-key-file=accounts.key"
        " --audit-policy-file=audit-policy.json --audit-log-path=audit.log --audit-log-maxsize=1000"
    )
    start("containerd --config containerd.toml")
    start("busybox httpd -f -p 127.0.0.1:5000 -h registry")
    until("ctr --namespace k8s.io images import images.tar")
    until("kubectl --kubeconfig=kubeconfig get --raw /readyz")
    alone = "--kubeconfig=kubeconfig --leader-elect=false --secure-port=0"
    start(f"kube-scheduler {alone}")
    start(
        f"kube-controller-manager {alone} --kube-api-qps=200 --kube-api-burst=300"
        " --service-account-private-key-file=accounts.key --root-ca-file=pki/apiserver.crt"
    )
    start(f"kubelet --kubeconfig=kubeconfig --config=kubelet.json --hostname-override={NODE} --node-ip={ADDRESS}")
    start(
        f"kube-proxy --kubeconfig=kubeconfig --hostname-override={NODE} --proxy-mode=nftables"
        " --conntrack-max-per-core=0"
    )
    until(f"kubectl --kubeconfig=kubeconfig wait --for=condition=Ready node/{NODE} --timeout=2s")
    until("kubectl --kubeconfig=kubeconfig get serviceaccount default")


if __name__ == "__main__":
    isolate()
    configure(Path.cwd())
    serve()
    Path("ready").touch()
    while True:
        os.wait()  # the first process inherits every orphan
