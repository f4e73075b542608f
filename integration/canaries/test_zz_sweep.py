import pytest, time
from integration.resilience.test_canary_kills import Sweep


@pytest.mark.parametrize(
    "target,story,start",
    [
        ("helm", "blue-green", 13),
        ("kubernetes", "shares", 14),
        ("helm", "shares", 16),
        ("kubernetes", "blue-green", 15),
        ("helm", "rejected", 17),
    ],
)
def test_s(open_platform, target, story, start):
    s = Sweep(open_platform(target), target, story)
    for i, n in enumerate(range(start, 90, 3)):
        m = ("after", "before")[i % 2]
        r = s.point(n, m)
        print(time.strftime("%X"), target, story, m, n, r, file=open("/tmp/canary-sweep.txt", "a"), flush=True)
        if r["outcome"] != "killed":
            break
