"""Which certificates a session accepts. Some cases were refused only on Python 3.13, and some only before it."""

import subprocess

import pytest
import trustme

from deployer.errors import Refused
from deployer.web import Pool, Session
from tests.tls_server import serving

ROOT = trustme.CA()
INTERMEDIATE = ROOT.create_child_ca()


def get(url, verify, pool=None, cert=None):
    with Session(pool) as session:
        session.trust_env, session.verify, session.cert = False, verify, cert
        return session.get(url).status_code


def test_a_ca_with_no_key_usage_is_trusted(tmp_path):
    """A Cloudify manager makes such a one for itself."""
    (tmp_path / "c").write_text(
        "[req]\ndistinguished_name=dn\n[dn]\n[ca]\nbasicConstraints=CA:true\n[server]\nsubjectAltName=IP:127.0.0.1\n"
    )
    new = "openssl req -x509 -config c -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256"
    for line in (
        f"{new} -subj /CN=ca -extensions ca -keyout ca.key -out ca.crt",
        f"{new} -subj /CN=manager -extensions server -CA ca.crt -CAkey ca.key -keyout key -out crt",
    ):
        subprocess.run(line.split(), cwd=tmp_path, check=True, capture_output=True)
    (tmp_path / "both").write_text((tmp_path / "key").read_text() + (tmp_path / "crt").read_text())
    with serving(tmp_path / "both") as (url, _):
        assert get(url, str(tmp_path / "ca.crt")) == 200


@pytest.mark.parametrize("trusted", [ROOT, INTERMEDIATE], ids=["root", "intermediate"])
def test_any_ca_of_the_chain_is_enough(trusted):
    with serving(INTERMEDIATE.issue_cert("127.0.0.1")) as (url, _), trusted.cert_pem.tempfile() as file:
        assert get(url, file) == 200


@pytest.mark.parametrize(("issuer", "name"), [(ROOT.create_child_ca(), "127.0.0.1"), (INTERMEDIATE, "other.test")])
def test_another_issuer_or_name_is_refused(issuer, name):
    with serving(issuer.issue_cert(name)) as (url, requests), INTERMEDIATE.cert_pem.tempfile() as file:
        for verify in (file, True):
            with pytest.raises(Refused, match="TLS"):
                get(url, verify)
    assert not requests


@pytest.mark.filterwarnings("ignore::urllib3.exceptions.InsecureRequestWarning")
def test_what_one_session_trusts_does_not_pass_to_another_on_its_pool():
    pool = Pool("server.test")
    with serving(ROOT.issue_cert("server.test")) as (url, _), ROOT.cert_pem.tempfile() as file:
        assert (get(url, file, pool), get(url, False, pool)) == (200, 200)
        with pytest.raises(Refused, match="TLS"):
            get(url, True, pool)


def test_a_client_certificate_is_shown():
    with (
        serving(ROOT.issue_cert("127.0.0.1"), clients=ROOT) as (url, _),
        ROOT.cert_pem.tempfile() as authority,
        ROOT.issue_cert("me").private_key_and_cert_chain_pem.tempfile() as mine,
    ):
        assert get(url, authority, cert=mine) == 200
