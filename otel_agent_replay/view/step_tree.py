"""Nests a run's steps under their parents, names its sub-agents, and tracks which steps a reader has folded.

Steps are numbered by when they started, so those of parallel sub-agents interleave. Every viewer lists them
in this tree's order instead, and keeps their numbers.
"""

from collections import Counter
from collections.abc import Iterator

from ..model.kinds import Kind
from ..model.run import Run, Step

MAIN_AGENT = "Main agent"
MAX_INDENT = 6  # levels; deeper steps are told apart by their agent's name
# The arguments with which a call says which agent it starts, and for what, in order of preference.
_ROLE_ARGUMENTS = ("subagent_type", "agent_type", "agent_name", "agent", "coworker")
_TASK_ARGUMENTS = ("description", "task_name")


class StepTree:
    """The steps of a run as a tree. A sub-agent is known by the number of the step that started it."""

    def __init__(self, run: Run) -> None:
        # These lists are indexed by step number, and 0 stands for the run itself.
        self._parents = [0] + [_parent_of(step) for step in run.steps]
        callers = {self._parents[step.step] for step in run.steps if step.kind == Kind.MODEL} - {0}
        self.agent_names = _distinct_names([run.steps[caller - 1] for caller in sorted(callers)])
        self._sizes = [0] * len(self._parents)
        for number in range(len(run.steps), 0, -1):
            self._sizes[self._parents[number]] += self._sizes[number] + 1
        self._depths, self._agents, self._positions = [-1], [0], [-1]
        self.order = [0] * len(run.steps)  # each step is followed by those inside it
        next_free = [0]  # for each step, the position of its next child
        for number, parent in enumerate(self._parents[1:], 1):
            position = next_free[parent]
            next_free[parent] += self._sizes[number] + 1
            next_free.append(position + 1)
            self.order[position] = number
            self._positions.append(position)
            self._depths.append(self._depths[parent] + 1)
            self._agents.append(parent if parent in callers else self._agents[parent])

    @property
    def is_nested(self) -> bool:
        return any(self._parents)

    def parent(self, number: int) -> int | None:
        return self._parents[number] or None

    def ancestors(self, number: int) -> Iterator[int]:
        """Yield the steps that a step is inside of, the nearest first."""
        while number := self._parents[number]:
            yield number

    def depth(self, number: int) -> int:
        return self._depths[number]

    def size(self, number: int) -> int:
        """Return how many steps are inside a step, at any depth."""
        return self._sizes[number]

    def position(self, number: int) -> int:
        """Return a step's index in `order`."""
        return self._positions[number]

    def holds(self, outer: int, inner: int) -> bool:
        return 0 < self._positions[inner] - self._positions[outer] <= self._sizes[outer]

    def agent(self, number: int) -> int | None:
        """Return the sub-agent that took a step, or None for the main agent."""
        return self._agents[number] or None

    def agent_name(self, number: int) -> str:
        """Return the name of the agent that took a step. It comes from the trace, and can be long."""
        return self.agent_names.get(self._agents[number], MAIN_AGENT)


class Folds:
    """The steps that a reader sees, after folding some or following one sub-agent.

    A page has no Python to ask at each click, so `tree.js` does the same. A test checks that the two agree.
    """

    def __init__(self, tree: StepTree) -> None:
        self.tree = tree
        self.folded: set[int] = set()
        self.followed: int | None = None
        self.shown = tree.order

    def carried_to(self, tree: StepTree) -> "Folds":
        """Return the same folds on the tree of a run that has been loaded again, and may have changed."""
        folds = Folds(tree)
        folds.folded = {step for step in tree.order if step in self.folded and tree.size(step)}
        folds.followed = self.followed if self.followed in tree.agent_names else None
        folds._update()
        return folds

    def toggle(self, number: int) -> int | None:
        """Fold or unfold a step, or its parent if it holds none. Return that step, if there is one."""
        if holder := number if self.tree.size(number) else self.tree.parent(number):
            self.folded ^= {holder}
            self._update()
        return holder

    def toggle_all(self, number: int) -> int:
        """Unfold every step if any is folded, and else fold them all. Return the step to select."""
        self.followed = None
        self.folded = set() if self.folded else set(filter(self.tree.size, self.tree.order))
        self._update()
        return [number, *self.tree.ancestors(number)][-1] if self.folded else number

    def toggle_follow(self, number: int) -> bool:
        """Show only the sub-agent that a step starts or belongs to, or all again. False if there is none."""
        agent = number if number in self.tree.agent_names else self.tree.agent(number)
        if not (self.followed or agent):
            return False
        self.followed = None if self.followed else agent
        self.folded -= {self.followed}
        self._update()
        return True

    def reveal(self, number: int) -> int:
        """Unfold what hides a step, stop following an agent that it is outside of, and return its row."""
        above = set(self.tree.ancestors(number))
        is_outside = self.followed not in {None, number, *above}
        if is_outside or above & self.folded:
            self.followed = None if is_outside else self.followed
            self.folded -= above
            self._update()
        return self.shown.index(number)

    def _update(self) -> None:
        tree, self.shown = self.tree, []
        position = tree.position(self.followed) if self.followed else 0
        end = position + tree.size(self.followed) + 1 if self.followed else len(tree.order)
        while position < end:
            self.shown.append(number := tree.order[position])
            position += 1 + (tree.size(number) if number in self.folded else 0)


def _parent_of(step: Step) -> int:
    """Return a step's parent, or 0 if it has none or names one that is not an earlier step."""
    return step.parent if step.parent and 0 < step.parent < step.step else 0


def _distinct_names(callers: list[Step]) -> dict[int, str]:
    """Name the sub-agent that each step started. Those with the same name are numbered."""
    names = {caller.step: _name_given_by(caller) for caller in callers}
    totals, seen = Counter(names.values()), Counter[str]()
    for number, name in names.items():
        if totals[name] > 1:
            seen[name] += 1
            names[number] = f"{name} #{seen[name]}"
    return names


def _name_given_by(caller: Step) -> str:
    arguments = caller.input if isinstance(caller.input, dict) else {}
    role, task = (
        next((value for key in keys if isinstance(value := arguments.get(key), str) and value.strip()), "")
        for keys in (_ROLE_ARGUMENTS, _TASK_ARGUMENTS)
    )
    return f"{task} ({role})" if role and task else role or task or caller.name
