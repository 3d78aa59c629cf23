"""A training run, from its config to its final evaluation."""

import json
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager

import numpy as np
import torch
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import Logger, TensorBoardOutputFormat
from stable_baselines3.common.utils import ConstantSchedule, set_random_seed

from farkle_agents.evaluation.evaluator import Evaluation, evaluate, solve_if_feasible
from farkle_agents.models.agent import NeuralAgent, load_model
from farkle_agents.models.model_file import Model
from farkle_agents.players import BASELINES
from farkle_agents.seeding import SeedStream, derive_seeds
from farkle_agents.training.checkpoint import Checkpoint, get_optimizer_state
from farkle_agents.training.config import TrainConfig
from farkle_agents.training.curve import CurveRow, format_latest_result, write_curve
from farkle_agents.training.learner import get_weights, make_env, make_ppo, model_of, set_weights
from farkle_agents.training.run_directory import RunDirectory
from farkle_agents.training.self_play import OpponentPools
from farkle_agents.training.warm_start import read_warm_start
from farkle_env import FarkleError, Positions
from farkle_env._numba import Array
from farkle_env._utils import expand_user_path, print_notice, track_progress, write_atomically
from farkle_env.envs import convert_return_to_result

_SOLVER_CACHE_BYTES = 8_000_000
"""torch alone takes 0.8 GB, and a larger cache would save only seconds of a run's evaluations."""


class _EpisodeStatistics(BaseCallback):
    """Averages the results of the episodes that end in one checkpoint interval."""

    def __init__(self, players: int) -> None:
        super().__init__()
        self.players, self.total_reward, self.episode_count = players, 0.0, 0

    def _on_step(self) -> bool:
        self.total_reward += float(self.locals["rewards"].sum())
        self.episode_count += int(self.locals["dones"].sum())
        return True

    @property
    def mean(self) -> float:
        return convert_return_to_result(self.total_reward / max(self.episode_count, 1), self.players)


class Trainer:
    """Trains one checkpoint interval at a time, so that a resumed run equals an uninterrupted one.

    Attributes:
        optimal_value: The optimal policy's result on the learning curve, or None if the game is not solved.
    """

    def __init__(self, config: TrainConfig, run: RunDirectory) -> None:
        self.config, self.run = config, run
        self.opponents = OpponentPools(config)
        self.env = make_env(config, self.opponents.pools)
        set_random_seed(derive_seeds(config.seed, 1, SeedStream.TRAINING)[0] % 2**32)
        self.ppo = make_ppo(config, self.env)
        self.curve: list[CurveRow] = []
        self.observations: Array | None = None
        self.optimal_value: float | None = None

    def restore_checkpoint(self) -> None:
        """Load the state of the run's last checkpoint."""
        checkpoint = Checkpoint.read(self.run.resume_path)
        checkpoint.restore(self.ppo, self.run.resume_path)
        self.curve, self.observations = checkpoint.curve, checkpoint.observations
        model = model_of(self.ppo)
        for weights in checkpoint.snapshots:
            self.opponents.add_snapshot(Model(model.header, weights))
        self._write_outputs(model)  # the process may have crashed between the checkpoint and these files

    def run_training(self, stop: threading.Event, show_progress: bool) -> None:
        """Train until `config.steps`, or until the end of the rollout during which `stop` is set."""
        config, ppo, interval = self.config, self.ppo, self.config.checkpoint_interval
        writer = TensorBoardOutputFormat(str(self.run.tensorboard_path))
        ppo.set_logger(Logger(None, [writer]))
        with closing(writer), track_progress("Training", config.steps, show_progress) as report_progress:
            while ppo.num_timesteps < config.steps and not stop.is_set():
                start_time, statistics = time.perf_counter(), _EpisodeStatistics(config.players)
                checkpoint_step = min((ppo.num_timesteps // interval + 1) * interval, config.steps)
                self._reseed_generators()
                while ppo.num_timesteps < checkpoint_step:
                    progress_remaining = 1 - ppo.num_timesteps / config.steps
                    ppo.lr_schedule = ConstantSchedule(config.learning_rate * progress_remaining)
                    ppo.ent_coef = config.entropy * progress_remaining
                    ppo.learn(config.rollout_size, statistics, log_interval=None, reset_num_timesteps=False)  # type: ignore[arg-type]
                    report_progress(ppo.num_timesteps, format_latest_result(self.curve, config.players))
                    if stop.is_set() and ppo.num_timesteps < checkpoint_step:
                        # A checkpoint reseeds the generators and adds a snapshot, so an extra one would change the
                        # result. Only the model is saved, and a resumed run repeats the unfinished interval.
                        self._get_finite_model().save(self.run.model_path)
                        return
                self._save_checkpoint(time.perf_counter() - start_time, statistics.mean)
                if show_progress and not os.isatty(2):
                    result = format_latest_result(self.curve, config.players)
                    print_notice(f"{ppo.num_timesteps:,} of {config.steps:,} steps, {result}")

    def _reseed_generators(self) -> None:
        """Restart from the current states, with RNG streams that depend only on the seed and the step count."""
        learner_seed, env_seed = derive_seeds(self.config.seed, 2, SeedStream.TRAINING, self.ppo.num_timesteps)
        set_random_seed(learner_seed % 2**32)
        self.env.seed(env_seed >> 2)
        if self.observations is not None:
            states = Positions.from_observations(self.observations, self.config.rules, self.config.players).states()
            self.env.set_options([{"state": None if state.over else state} for state in states])
        self.ppo.set_env(self.env, force_reset=True)

    def _get_finite_model(self) -> Model:
        model = model_of(self.ppo)
        if not all(np.isfinite(weights).all() for weights in model.weights.values()):
            raise FarkleError("training has diverged. Start a new run with a lower learning_rate.")
        return model

    def _save_checkpoint(self, interval_seconds: float, training_result: float) -> None:
        ppo, steps, model = self.ppo, self.ppo.num_timesteps, self._get_finite_model()
        seconds = round(interval_seconds + (self.curve[-1]["seconds"] if self.curve else 0.0), 2)
        self.curve.append({"steps": steps, "seconds": seconds, "training": training_result, **self._evaluate(model)})
        for name, value in self.curve[-1].items():
            ppo.logger.record(f"curve/{name}", value)
        ppo.logger.dump(steps)

        self.opponents.add_snapshot(model)
        self.observations = np.asarray(ppo._last_obs)
        snapshots = [snapshot.weights for snapshot in self.opponents.snapshots]
        checkpoint = Checkpoint(
            steps, get_weights(ppo), get_optimizer_state(ppo), self.observations, snapshots, self.curve
        )
        checkpoint.save(self.run.resume_path)
        self._write_outputs(model)

    def _write_outputs(self, model: Model) -> None:
        model.save(self.run.get_checkpoint_path(model.header.steps))
        model.save(self.run.model_path)
        write_curve(self.run.path, self.curve, self.config.players, self.optimal_value)

    def _evaluate(self, model: Model) -> CurveRow:
        """Return the learning curve's metrics of the greedy policy. They do not influence training."""
        config = self.config
        if config.curve_games < 2:
            return {}
        agent, seed = NeuralAgent.from_model(model, "learner"), derive_seeds(config.seed, 1, SeedStream.LEARNING_CURVE)
        opponent = "builtin:max-score" if self.optimal_value is None else "builtin:optimal"
        against, is_solved = [opponent] if config.opponents else [], self.optimal_value is not None
        result = evaluate(agent, against, config.curve_games, seed[0], exact=is_solved).results[0]
        if not is_solved:
            return {"unadjusted": result.mean}
        assert result.adjusted and result.regret, "the game is solved"
        low, high = result.adjusted.interval
        return {"adjusted": result.adjusted.mean, "low": low, "high": high, "regret": result.regret.regret_per_game}


@contextmanager
def _defer_first_interrupt() -> Iterator[threading.Event]:
    """Yield an event that the first SIGINT sets. A second SIGINT goes to the previous handler."""
    stop = threading.Event()
    if threading.current_thread() is not threading.main_thread():
        yield stop
        return

    def request_stop(*_: object) -> None:
        stop.set()
        signal.signal(signal.SIGINT, previous_handler)

    previous_handler = signal.signal(signal.SIGINT, request_stop)
    try:
        yield stop
    finally:
        signal.signal(signal.SIGINT, previous_handler)


def train(
    config: TrainConfig,
    out: str | os.PathLike[str],
    resume: bool = False,
    show_progress: bool = False,
    *,
    on_result: Callable[[Evaluation | None], None] = lambda _: None,
) -> Evaluation | None:
    """Train a model, and evaluate it against the baselines.

    Args:
        config: The run's settings.
        out: The run directory, which must be new or empty unless `resume` is true.
        resume: Whether to resume from the last checkpoint in `out`.
        show_progress: Whether to report progress on standard error.
        on_result: Called with the return value before evaluation.json is written.

    Returns:
        The final evaluation, or None if `config.evaluation_games` is 0.

    Raises:
        FarkleError: If `out` is in use or not writable, or the run cannot be resumed with `config`.
        KeyboardInterrupt: After Ctrl-C, once the model is saved.
    """
    run = RunDirectory(expand_user_path(out))
    torch.set_num_threads(config.threads)
    trainer = Trainer(config, run)  # loads the opponents, so that an invalid one fails before any file is created
    warm_start = None if run.resume_path.exists() else read_warm_start(config, run.warm_start_path)
    with run.lock(config, resume), ExitStack() as stack:
        if warm_start:
            warm_start.save(run.warm_start_path)  # a run that stops before its first checkpoint resumes from this copy
            set_weights(trainer.ppo, warm_start.weights)
        if config.exact and (solution := solve_if_feasible(config.rules, config.players)):
            trainer.optimal_value = solution.opening_value if config.players == 1 else 0.5
            stack.enter_context(solution.limit_cache(_SOLVER_CACHE_BYTES))
        if run.resume_path.exists():
            trainer.restore_checkpoint()
        with _defer_first_interrupt() as stop:
            trainer.run_training(stop, show_progress)
        if stop.is_set():
            steps = trainer.ppo.num_timesteps
            print_notice(f"Stopped and saved at {steps:,} steps. To resume: farkle train --out {run.path} --resume")
            raise KeyboardInterrupt
        if not config.evaluation_games:
            on_result(None)
            return None
        agent, exact = load_model(str(run.path)), trainer.optimal_value is not None
        against = [*BASELINES, *["builtin:optimal"] * exact] if config.opponents else None
        seed = derive_seeds(config.seed, 1, SeedStream.FINAL_EVALUATION)[0] % 2**32
        evaluation = evaluate(agent, against, config.evaluation_games, seed, exact=exact, show_progress=show_progress)
        try:
            on_result(evaluation)
        finally:
            write_atomically(run.evaluation_path, json.dumps(evaluation.to_dict(), indent=2) + "\n")
        return evaluation
