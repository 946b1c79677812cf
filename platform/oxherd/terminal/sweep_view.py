"""A sweep as it goes: a live table on a terminal, and elsewhere a line as each trial ends."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from rich import box
from rich.live import Live
from rich.table import Table

from oxherd.cluster.ray_tune import Slots
from oxherd.config.keys import without_secrets
from oxherd.sweep.code_history import trials_with_code
from oxherd.sweep.confirmation import Fitness
from oxherd.sweep.context import Sweep, run_name
from oxherd.sweep.findings import Findings
from oxherd.sweep.summary import other_code_lines, ranked
from oxherd.sweep.trial import BASELINE, Trial
from oxherd.terminal.console import console, say, warn
from oxherd.terminal.training_view import describe, describe_input, explain_defaults, short_path, show_next_steps
from oxherd.text import counted
from oxherd.training.job import Job

ROWS = 12
STYLES = {"finished": "green", "pruned": "dim", "failed": "red"}


class SweepView:
    def __init__(self, sweep: Sweep) -> None:
        self._sweep, self._trials = sweep, sweep.study.trials()
        self._announced = {trial.number for trial in self._trials if trial.state != "unfinished"}

    @contextmanager
    def live(self) -> Iterator[None]:
        if not console.is_terminal:
            yield
            return
        with Live(get_renderable=self.table, console=console, transient=True, refresh_per_second=1):
            yield

    def show_trials(self, trials: Sequence[Trial]) -> None:
        self._trials = list(trials)
        for trial in trials:
            if trial.state != "unfinished" and trial.number not in self._announced:
                self._announced.add(trial.number)
                if trial.error:
                    say(f"trial {trial.number} failed: {trial.error}", "red")
                elif not console.is_terminal:
                    line = f"trial {trial.number} {trial.state} at epoch {max(trial.curve)}  AP {trial.fitness:.3f}"
                    changes = (
                        f"{key} {_shown(x)}" for key, x in trial.point.items() if x != trials[BASELINE].point[key]
                    )
                    say(f"{line}  {', '.join(changes)}".rstrip())

    def show_rerun(self, name: str, fitness: Fitness) -> None:
        say(f"{name}  " + ("  ".join(f"{split} AP {value:.3f}" for split, value in fitness.items()) or "failed"))

    def table(self) -> Table:
        progress = {name: (run.steps, run.total_steps) for name, run in dict(self._sweep.running).items()}
        keys = list(self._sweep.space)[: max((console.width - 44) // 14, 1)]
        ended = sum(trial.state != "unfinished" for trial in self._trials)
        running = "".join(f"\n{name}: step {done} of {total or '...'}" for name, (done, total) in progress.items())
        table = Table(box=box.SIMPLE_HEAD, caption=f"{ended} of {self._sweep.options.trials} trials ended{running}")
        table.caption_justify = "left"
        for heading in ("trial", "state", "epoch", "AP", *(key.rpartition(".")[2] for key in keys)):
            table.add_column(heading, justify="left" if heading in ("trial", "state") else "right", no_wrap=True)
        order = sorted(ranked(self._trials), key=lambda trial: run_name(trial.number) not in progress)
        for trial in order[:ROWS]:
            values = (trial.point.get(key, "") for key in keys)
            table.add_row(
                f"{trial.number} (base)" if trial.number == BASELINE else str(trial.number),
                "running" if run_name(trial.number) in progress else trial.state,
                *((str(max(trial.curve)), f"{trial.fitness:.3f}") if trial.curve else ("", "")),
                *map(_shown, values),
                style=STYLES.get(trial.state),
            )
        return table


def _shown(value: object) -> str:
    return f"{value:.3g}" if isinstance(value, float) else str(without_secrets(value))


def announce(sweep: Sweep, baseline: Job, slots: Slots) -> None:
    config, more = baseline.config, " or more" if slots.may_grow else ""
    say(
        f"Sweep {sweep.name}: {counted(sweep.options.trials, 'trial')} over {', '.join(sweep.space)}",
        "bold",
    )
    say(
        f"YOLOX-{config.model}, {describe_input(config)}, up to {counted(config.epochs, 'epoch')}; "
        f"{slots.concurrency}{more} at a time, each on {describe(slots.placement)}"
    )
    explain_defaults(baseline)
    if ended := sum(trial.state != "unfinished" for trial in sweep.study.trials()):
        say(f"Continuing, with {counted(ended, 'trial')} ended.")
    for line in other_code_lines(trials_with_code(sweep)):
        warn(line)


def conclude(
    view: SweepView, findings: Findings, best: Job, best_config: str, registered: str | None, page: str | None
) -> None:
    if console.is_terminal:
        console.print(view.table())
    say("\n" + "\n".join(findings.summary), "bold")
    if registered and findings.best.number != BASELINE and not findings.verdict.is_confirmed:
        registered += " (not confirmed)"
    show_next_steps(best, registered, page, ["oxherd", "train", "--config", short_path(best_config)])
