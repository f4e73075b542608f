"""What counts as a real change to a jobspec."""

import pytest

from deployer.targets.nomad.spec.jobspec import without_layout

SPEC = """
variable "tag" { default = "1" }
job "web" {
  type = "service"
  datacenters = ["a", "b"]
  meta = { tag = var.tag, note = "a # b" }
  template {
    data = <<-END
      # kept
      x
    END
  }
}
"""


@pytest.mark.parametrize(
    ("old", "new", "same"),
    [
        ('job "web" {', '# why\n/* and\nhow */\njob "web" { // here', True),
        ('["a", "b"]', '[\n "a", # first\n "b",\n]', True),
        ("{ tag = var.tag, note", "{\n tag=var.tag\n note", True),
        ('type = "service"\n  datacenters = ["a", "b"]', 'datacenters = ["a", "b"]\n\n type    = "service"', True),
        ("\n  ", "\n", True),
        ("END", "EOF", True),
        ('{ default = "1" }', '{\n description = "x"\n default = "1"\n}\nvariable "commit" { default = "f0" }', True),
        ('"1"', '"2"', False),
        ("a # b", "a # c", False),
        ("a # b", "a  # b", False),
        ("# kept", "# changed", False),
        ("      x", "        x", False),
        ('"a", "b"', '"b", "a"', False),
    ],
)
def test_an_edit(old, new, same):
    assert old in SPEC
    assert (without_layout(SPEC.replace(old, new)) == without_layout(SPEC)) is same
