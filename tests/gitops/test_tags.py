import itertools

import pytest

from deployer.errors import Refused
from deployer.gitops.tags import TagFilter


def test_versions_are_in_the_order_of_the_semver_specification():
    endings = ["-1", "-alpha", "-alpha.1", "-alpha.beta", "-beta", "-beta.2", "-beta.11", "-rc.1", ""]
    ordered = [*(f"v1.0.0{ending}" for ending in endings), "v1.0.9", "v1.0.10", "v1.9.0", "v1.10.0", "v10.0.0"]
    tags = TagFilter("v*")
    for lower, higher in itertools.combinations(ordered, 2):
        assert tags.is_lower(lower, higher) and not tags.is_lower(higher, lower)
    assert not tags.is_lower("v1.0.0+1", "v1.0.0+2")


@pytest.mark.parametrize(
    ("pattern", "tags", "highest"),
    [
        ("v*", "v1.9.0 v1.10.0 v2.0.0-rc.1", "v1.10.0"),
        ("v*", "v1.0.0 v2 v2.1 v3.0.0.1 v4.0.0rc1 vendor-9.0.0 v5.0.0- v\u0669.0.0 9.0.0", "v1.0.0"),
        ("v*", "v1.0.0 v1.0.1+build-5", "v1.0.1+build-5"),
        ("*", "v1.0.0 1.1.0 latest web/v3.0.0", "1.1.0"),
        ("v1.*", "v1.2.0 v1.11.0 v2.0.0 v11.0.0", "v1.11.0"),
        ("v1.2.*", "v1.2.3 v1.20.0", "v1.2.3"),
        ("v[0-9]*", "v0.1.0", "v0.1.0"),
        ("api2/v*", "api2/v1.0.0 api3/v2.0.0", "api2/v1.0.0"),
        ("k8s-web-*", "k8s-web-1.0.0 k8s-web-v1.1.0 k8s-web-admin-2.0.0", "k8s-web-v1.1.0"),
        ("release-*", "release-2024.09.30 release-2024.10.01", "release-2024.10.01"),
        ("v1.2.3", "v1.2.3 v1.2.4", "v1.2.3"),
    ],
)
def test_the_highest_release(pattern, tags, highest):
    assert TagFilter(pattern).highest(tags.split(), "origin") == highest


def test_pre_releases_count_when_asked_for():
    assert TagFilter("v*", True).highest(["v1.0.0", "v1.1.0-rc.2", "v1.1.0-rc.10"], "origin") == "v1.1.0-rc.10"
    assert TagFilter("v*", True).highest(["v1.1.0", "v1.1.0-rc.2"], "origin") == "v1.1.0"


@pytest.mark.parametrize(("tags", "hint"), [([], "no released"), (["v1.0.0-rc1"], "--pre-releases"), (["v1"], "three")])
def test_with_no_release_it_says_why(tags, hint):
    with pytest.raises(Refused, match=hint):
        TagFilter("v*").highest(tags, "origin")
