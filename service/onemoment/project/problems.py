"""A project's mistakes, each with its file, line and fix."""

from dataclasses import dataclass

from onemoment.errors import OnemomentError


@dataclass(frozen=True, order=True)
class Place:
    file: str
    line: int = 1


@dataclass(frozen=True)
class Problem:
    place: Place
    code: str
    message: str
    hint: str
    warning: bool = False

    def __str__(self) -> str:
        label = f"warning: {self.code}" if self.warning else self.code
        return f"{self.place.file}:{self.place.line}: {label}: {self.message}\n  hint: {self.hint}"


class InvalidProject(OnemomentError):
    def __init__(self, problems: list[Problem]) -> None:
        self.problems = sorted(dict.fromkeys(problems), key=lambda problem: problem.place)
        count = sum(not problem.warning for problem in self.problems)
        listing = "\n".join(map(str, self.problems))
        super().__init__("invalid_project", f"The project has {count} mistake(s).\n{listing}")


class Problems(list[Problem]):
    """Collects mistakes, so that one run reports them all."""

    def add(self, place: Place, code: str, message: str, hint: str) -> None:
        self.append(Problem(place, code, message, hint))

    def warn(self, place: Place, code: str, message: str, hint: str) -> None:
        self.append(Problem(place, code, message, hint, warning=True))

    def raise_errors(self) -> None:
        if any(not problem.warning for problem in self):
            raise InvalidProject(self)
