import subprocess
import sys

import pytest


def test_environment_id_resolves_without_importing_optional_modules():
    program = """
import sys, gymnasium
env = gymnasium.make("farkle_env:Farkle-v0")
env.step(env.reset(seed=0)[1]["action_mask"].argmax())
optional_modules = {"torch", "PIL", "pettingzoo", "matplotlib", "jinja2", "joblib", "farkle_agents.evaluation"}
print(sorted(optional_modules & sys.modules.keys()))
"""
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout == "[]\n"


@pytest.mark.parametrize("setup", ["pass", "gc.disable()", "gc.freeze()"])
def test_import_restores_garbage_collector_state(setup):
    program = f"""
import gc
{setup}
get_state = lambda: (gc.isenabled(), gc.get_threshold(), gc.get_freeze_count() > 0)
expected = get_state()
import farkle_env
assert get_state() == expected
"""
    subprocess.run([sys.executable, "-c", program], check=True)
