from deployer.plan.starter import name_for


def test_projects_with_the_same_layout_get_different_names(tmp_path, monkeypatch):
    """Plans with one name in a Kubernetes namespace would prune each other's objects."""
    for folder in ("shop/.git", "shop/api/k8s", "shop/web/k8s", "blog/k8s"):
        (tmp_path / folder).mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "blog")
    sources = ("shop/api/k8s", "shop/web/k8s", "blog/k8s", "blog/blog.nomad.hcl", "blog", "elsewhere/my app.yml")
    names = ["shop-api-k8s", "shop-web-k8s", "blog-k8s", "blog", "blog", "elsewhere-my-app"]
    assert [name_for(tmp_path / source) for source in sources] == names
