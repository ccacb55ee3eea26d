"""The limits on steps (--max-steps) and on cost (--max-cost)."""

from dataclasses import dataclass
from typing import Literal

from lull_runtime.immutable import immutable
from lull_runtime.messages import AssistantMessage


@immutable
class Limit:
    """A limit that was reached: the run's outcome, and what to tell the user."""

    outcome: Literal["step_limit", "cost_limit"]
    why: str


@dataclass
class Budget:
    """Counts a session's steps and cost against its limits."""

    max_steps: int | None = None
    max_cost: float | None = None
    parent: "Budget | None" = None  # a child session spends its parent's steps and money too
    steps: int = 0  # since the user last typed
    cost: float = 0.0  # since the process started
    unpriced: str | None = None  # a model whose requests could not be counted

    def take_step(self) -> None:
        """Count one step."""
        self.steps += 1
        if self.parent:
            self.parent.take_step()

    def reset_steps(self) -> None:
        """Count steps afresh, because the user typed something or a heartbeat starts a run."""
        self.steps = 0

    def spend(self, reply: AssistantMessage) -> None:
        """Count the cost of one reply."""
        if reply.usage.cost:
            self.cost += reply.usage.cost.total
        else:
            self.unpriced = f"{reply.provider}/{reply.model}"
        if self.parent:
            self.parent.spend(reply)

    def out_of_money(self) -> Limit | None:
        """The cost limit, if it is reached or cannot be kept."""
        if self.max_cost is not None and self.unpriced:
            why = f"--max-cost cannot be kept, as the price of {self.unpriced} is unknown; give its price in settings"
            return Limit("cost_limit", why)
        if self.max_cost is not None and self.cost >= self.max_cost:
            return Limit("cost_limit", f"stopped at --max-cost {self.max_cost:g}: ${self.cost:.4f} is spent")
        return self.parent.out_of_money() if self.parent else None

    def reached(self) -> Limit | None:
        """The limit that forbids another step, if there is one."""
        if self.max_steps is not None and self.steps >= self.max_steps:
            return Limit("step_limit", f"stopped at --max-steps {self.max_steps}; a new prompt goes on from here")
        limit = self.out_of_money()
        if limit is None and self.parent:
            return self.parent.reached()
        return limit
