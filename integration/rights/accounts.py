"""Accounts and tokens that have the rights of the files in templates/, and no others."""

import secrets

import yaml

from testkit.harness import ROOT
from testkit.waiting import eventually

TEMPLATES = ROOT / "templates"
_ROLES = {"deploy": "kubernetes/role.yaml", "openshift": "openshift/role.yaml"}
_RBAC = "rbac.authorization.k8s.io/v1"


def role_file(name):
    return TEMPLATES / _ROLES.get(name, f"kubernetes/{name}.role.yaml")


def documents(name):
    return list(yaml.safe_load_all(role_file(name).read_text()))


def granted(rules):
    """Each as (verb, group, resource)."""
    return {
        (verb, group, resource)
        for rule in rules
        for verb in rule["verbs"]
        for group in rule["apiGroups"]
        for resource in rule["resources"]
    }


def kubernetes_account(kube, *names, server=None):
    """Apply these files as their comments say, and make the project use the first one's account. Gives its token."""
    account, expected = documents(names[0])[0]["metadata"]["name"], []
    for name in names:
        # Tests that share a ClusterRole must not both create it.
        kube.kubectl("apply", "--server-side", "-f", role_file(name))
        for role in (document for document in documents(name) if "rules" in document):
            expected += [rule for rule in role["rules"] if "resourceNames" not in rule]
            if role["kind"] == "ClusterRole":
                binding = f"{kube.name}-{account}-{name}"
                words = "--clusterrole", role["metadata"]["name"], "--serviceaccount", f"{kube.name}:{account}"
                kube.kubectl("create", "clusterrolebinding", binding, *words)
                kube.delete_afterwards(f"/apis/{_RBAC}/clusterrolebindings/{binding}")
    eventually(lambda: all(_may(kube, account, *min(granted([rule]))) for rule in expected))
    token = kube.kubectl("create", "token", account).strip()
    kube.project.env["KUBECONFIG"] = str(kube.write_kubeconfig(account, {"token": token}, server))
    return token


def revoke(kube, resource, *verbs):
    """Take these verbs, or all, from the account `deployer`."""
    revoked = set()
    for role in kube.list(f"{_RBAC}/roles"):
        rights = granted(role.get("rules") or ())
        lost = {right for right in rights if right[2] == resource and (not verbs or right[0] in verbs)}
        rules = [{"verbs": [verb], "apiGroups": [group], "resources": [name]} for verb, group, name in rights - lost]
        kube.api("PATCH", kube.path(f"{_RBAC}/roles", role["metadata"]["name"]), {"rules": rules})
        revoked |= lost
    assert revoked
    eventually(lambda: not any(_may(kube, "deployer", *right) for right in revoked))


def _may(kube, account, verb, group, resource):
    """The server learns of a changed Role a moment after it stores it."""
    resource, _, subresource = resource.partition("/")
    asked = {"namespace": kube.name, "verb": verb, "group": group, "resource": resource, "subresource": subresource}
    review = {"spec": {"user": f"system:serviceaccount:{kube.name}:{account}", "resourceAttributes": asked}}
    return kube.api("POST", "/apis/authorization.k8s.io/v1/subjectaccessreviews", review)["status"]["allowed"]


def nomad_token(nomad, *names, namespace="default", without=()):
    """A token with these policies, for that namespace, less the capabilities in `without`."""
    policies = []
    for name in names:
        file = TEMPLATES / f"nomad/{'deployer' if name == 'deploy' else name}.policy.hcl"
        rules = file.read_text().replace('"apps"', f'"{namespace}"')
        for capability in without:
            rules = rules.replace(f'"{capability}",', "").replace(f', "{capability}"', "")
        policies.append(f"{name}-{secrets.token_hex(4)}")
        nomad.call("POST", f"acl/policy/{policies[-1]}", {"Name": policies[-1], "Rules": rules})
    return nomad.call("POST", "acl/token", {"Type": "client", "Policies": policies})["SecretID"]
