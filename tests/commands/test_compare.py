"""What `compare` prints. Its figures are tested in tests/deciding."""

from dataclasses import replace

import pytest

import runoff
from runoff.render.markdown import markdown
from runoff.views.model import register_every_view, view
from tests.deciding.tables import RIGHT, live, repeated


def printed(comparison):
    register_every_view()
    return markdown(view(comparison)).replace("\\~", "~")


@pytest.mark.parametrize(("fan_out", "is_marked"), [(1, False), (8, True)])
def test_a_predicted_time_from_another_load_is_marked(tmp_path, fan_out, is_marked):
    policy = tmp_path / "policy.json"
    decision = runoff.decide(repeated([RIGHT], 200, fan_out=fan_out), output=policy)
    run = live(decision.policy, [RIGHT], "0", "new", 100)
    said = printed(runoff.compare(policy, run))
    assert ("| median latency | ~" in said) == is_marked
    assert ("~ Predicted from times" in said) == is_marked


def test_a_change_in_an_extrapolated_time_is_marked():
    pools = repeated([RIGHT, replace(RIGHT, generation_ms=500.0)], fan_out=2)
    compared = runoff.compare("first:n=1", "vote:n=2", "proxy:n=2", on=pools)
    assert "| ~+" in printed(compared)
    assert "takes about " in printed(compared)
