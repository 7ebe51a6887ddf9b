"""A Harbor agent and environment that need no model and no container.

The kept job was made by Harbor 0.25.0, from two empty tasks whose instructions are their names:

    HARBOR_TELEMETRY=0 harbor run -p chores -a harbor_parts:Agent -e harbor_parts:Environment \\
        -m acme/small -m acme/large -k 2 -n 1
"""

import asyncio
from collections import Counter
from pathlib import Path

from harbor.agents.base import BaseAgent
from harbor.environments.base import BaseEnvironment, ExecResult

# The reward of each try at each task. None is an outage of the model's provider.
REWARDS = {
    "small": {"sort-logs": [1, 0], "fix-build": [0.25, None]},
    "large": {"sort-logs": [1, 1], "fix-build": [0.5, 1]},
}
tries = Counter()


class ApiRateLimitError(Exception):
    pass


class Agent(BaseAgent):
    @staticmethod
    def name():
        return "scripted"

    def version(self):
        return "1"

    async def setup(self, environment):
        await asyncio.sleep(0.3)

    async def run(self, instruction, environment, context):
        model, task = self.model_name.rpartition("/")[2], instruction.strip()
        reward = REWARDS[model][task][tries[model, task]]
        tries[model, task] += 1
        await asyncio.sleep(0.05)
        context.n_input_tokens, context.n_cache_tokens, context.n_output_tokens = 9000, 4000, 300
        context.cost_usd = 0.01 if model == "small" else 0.07
        if reward is None:
            raise ApiRateLimitError("The quota is used up.")
        environment.reward = reward


class Environment(BaseEnvironment):
    reward = 0

    @staticmethod
    def type():
        return "scripted"

    async def exec(self, command, **options):
        return ExecResult(stdout="", stderr="", return_code=0)

    async def download_dir(self, source_dir, target_dir):
        if source_dir.endswith("verifier"):
            Path(target_dir, "reward.txt").write_text(str(self.reward))

    def _validate_definition(self):
        pass

    async def _do_nothing(self, *arguments, **options):
        pass

    start = stop = upload_file = upload_dir = download_file = _do_nothing
