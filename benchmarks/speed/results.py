"""Samples, their medians, and the goals that they are held to."""

import operator
import random
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from statistics import median

import psutil

from .errors import Failure

Trial = Callable[[], float]

_RELATIONS = {"at most": operator.le, "at least": operator.ge, "under": operator.lt}


@dataclass
class Table:
    title: str
    unit: str
    samples: dict[str, list[float]] = field(default_factory=dict)
    not_run: dict[str, str] = field(default_factory=dict)  # the cause, by name
    optional: set[str] = field(default_factory=set)

    def __getitem__(self, name: str) -> float:
        return median(self.samples[name])

    def ratio(self, name: str, baseline: str) -> float:
        """Round by round, since a shared machine changes speed between rounds."""
        pairs = zip(self.samples[name], self.samples[baseline], strict=True)
        return median(sample / base for sample, base in pairs)

    def medians(self, names: Iterable[str]) -> list[float]:
        return [self[name] for name in names if name in self.samples]

    @contextmanager
    def attempt(self, name: str, *, optional: bool = False) -> Iterator[None]:
        """An optional contestant that fails loses its figure. Any other ends the run."""
        if optional:
            self.optional.add(name)
        try:
            yield
        except (Failure, OSError, psutil.Error) as error:
            if name not in self.optional:
                kind = type(error) if isinstance(error, Failure) else Failure
                raise kind(f"{name}: {error}") from error
            self.samples.pop(name, None)
            self.not_run[name] = str(error)

    def measure(
        self,
        trials: Mapping[str, Trial],
        rounds: int,
        convert: Callable[[float], float],
        peer_rounds: Mapping[str, int] | None = None,
    ) -> None:
        """Each round runs the trials in a new order, so that a noisy moment falls on all alike.

        The first round only warms up. A slow peer takes part in fewer rounds, evenly spread.
        """
        shuffler = random.Random(0)
        for number in range(rounds + 1):
            for name in shuffler.sample(list(trials), len(trials)):
                stride = max(1, rounds // (peer_rounds or {}).get(name, rounds))
                if name in self.not_run or number % stride:
                    continue
                with self.attempt(name):
                    sample = convert(trials[name]())
                    if number:
                        self.samples.setdefault(name, []).append(sample)


@dataclass
class Goal:
    text: str
    relation: str
    limit: float
    measured: dict[str, float]  # by installer; empty if there was no peer to compare with

    @property
    def verdict(self) -> str:
        if not self.measured:
            return "not measured"
        holds = _RELATIONS[self.relation]
        met = all(holds(value, self.limit) for value in self.measured.values())
        return "met" if met else "missed"


@dataclass
class Outcome:
    tables: list[Table]
    goals: list[Goal]
