"""What a case found."""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

_SHOWN_OF_A_KIND = 5


@dataclass
class Report:
    figures: dict[str, Any] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)

    def __add__(self, other: "Report") -> "Report":
        return Report(self.figures | other.figures, self.problems + other.problems)

    def include(self, name: str, part: "Report") -> None:
        self.figures |= {f"{name}: {figure}": value for figure, value in part.figures.items()}
        self.problems += [f"{name}: {problem}" for problem in part.problems]

    def lines(self) -> list[str]:
        """Of problems that differ only in their numbers, the first few stand for all."""
        lines = [f"{figure}: {value}" for figure, value in self.figures.items()]
        kinds = defaultdict(list)
        for problem in self.problems:
            kinds[re.sub(r"run_\w+|-?\d+", "", problem)].append(problem)
        for problems in kinds.values():
            lines += [f"! {problem}" for problem in problems[:_SHOWN_OF_A_KIND]]
            if len(problems) > _SHOWN_OF_A_KIND:
                lines.append(f"! and {len(problems) - _SHOWN_OF_A_KIND} more like that")
        return lines
