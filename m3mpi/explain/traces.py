"""The rule that decided a row, or its path through a tree."""

import numpy as np

from m3mpi.explain.rules import Model, last_word
from m3mpi.learners.protocol import Condition


class Tracer:
    def __init__(self, model: Model) -> None:
        self.model = model
        self.statements = {statement.number: statement for statement in model.statements}
        self.parents: dict[int, int] = {}
        path: list[int] = []
        for statement in self.statements.values():
            path[statement.depth :] = [statement.number]
            self.parents |= {statement.number: path[-2]} if statement.depth else {}
        self._premises: dict[int, str] = {}

    def trace(self, rows: np.ndarray, answers: np.ndarray) -> tuple[list[str], np.ndarray]:
        """The distinct explanations, and which of them each row has."""
        learner = self.model.learner
        numbers, failures = learner.deciding(self.model.words, rows)
        keys, gaps = numbers * (failures.max() + 1) + failures, rows == 0
        keys = keys * (answers.max() + 1) + answers
        if not learner.tests_missing and gaps.any():  # A missing value changes the wording.
            names = np.packbits(gaps, axis=1)
            patterns = np.unique(names.view(f"V{names.shape[1]}")[:, 0], return_inverse=True)[1]
            keys = keys * (patterns.max() + 1) + patterns
        _, firsts, places = np.unique(keys, return_index=True, return_inverse=True)
        cases = zip(numbers[firsts], failures[firsts], gaps[firsts], answers[firsts], strict=True)
        return [self._text(*case) for case in cases], places

    def _text(self, number: int, failures: int, gaps: np.ndarray, answer: int) -> str:
        model, statement = self.model, self.statements.get(number)
        if statement is None:
            return "nothing that was learnt fits, so the likeliest class is answered"
        path = [number]
        while path[-1] in self.parents:
            path.append(self.parents[path[-1]])
        has_gaps = not model.learner.tests_missing and gaps.any()
        premise = " and ".join(
            dict.fromkeys(self._premise(step, gaps if has_gaps else None) for step in path[::-1])
        )
        if failures:
            premise = f"no rule matches; the nearest fails {failures} of its conditions: {premise}"
        # Among the modules of many classes, one module's verdict need not be the answer.
        speaks_for_all = len(model.classes) == len(model.network.plan.classes)
        if speaks_for_all and model.classes[statement.verdict] != answer:
            label, cause = model.network.recipe.labels[answer], last_word(model.network)
            return f"{premise} -> {label} ({model.majority(statement)}), since {cause} decided"
        ending = "" if statement.is_final else ", and no further branch fits"
        return premise + model.conclusion(statement) + ending

    def _premise(self, number: int, gaps: np.ndarray | None) -> str:
        statement = self.statements[number]
        if gaps is not None and statement.conditions and gaps[statement.conditions[0].column]:
            return self.model.coding.phrase(Condition(statement.conditions[0].column, [0]))
        if number not in self._premises:
            self._premises[number] = self.model.premise(statement)
        return self._premises[number]
