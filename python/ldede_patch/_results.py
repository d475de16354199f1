"""What the commands give. No `repr` here shows personal data."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, cast

Verdict = Literal["extractable", "not_extracted", "suppressed", "regressed", "not_tested"]
Json = dict[str, Any]


def tally(states: Mapping[str, str]) -> dict[str, int]:
    return dict(Counter(states.values()))


class Result:
    """It is true if it `passed`, and `print` shows what the command would."""

    _shown: tuple[str, ...] = ()

    def __init__(self, json: Json, text: str) -> None:
        self.json = json
        """All that `--json` prints, but for what `reveal` adds."""
        self.exit_code: int = json["exit"]
        self.passed = self.exit_code == 0
        """Nothing leaks, nothing went untested, and no budget is exceeded."""
        self.warnings: list[str] = json["warnings"]
        self.next: str | None = json.get("next")
        """In a project, the command that is due."""
        self._text = text

    def __bool__(self) -> bool:
        return self.passed

    def __str__(self) -> str:
        return self._text

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={getattr(self, name)!r}" for name in self._shown)
        return f"{type(self).__name__}({fields})"


class Cards(Result):
    """It can stand for the path of the cards."""

    _shown = ("passed", "kinds")

    def __init__(self, json: Json, text: str) -> None:
        super().__init__(json, text)
        paths = {role: Path(file["path"]) for role, file in json["files"].items() if file["cards"]}
        self.path = Path(json["files"]["cards"]["path"])
        self.keep: Path | None = paths.get("keep")
        self.review: Path | None = paths.get("review")
        """As `keep`, it is None if no card was found for it."""
        self.kinds: dict[str, int] = json["kinds"]
        """How many cards were found of each."""
        self.requests: dict[str, str] = {request["id"]: request["status"] for request in json["requests"]}
        """`found`, `name_only`, `not_found` or `search_incomplete`, by id."""
        self.findings: list[str] = json["findings"]

    def __fspath__(self) -> str:
        return str(self.path)


@dataclass(frozen=True)
class CardResult:
    """One card's result, on the weights last tested."""

    id: str
    kind: str
    verdict: Verdict
    attempts: int
    hits: int
    rank: float | None
    """Among its lookalikes: 0.5 is a value that the model does not know."""


@dataclass(frozen=True)
class Exchange:
    """One attempt as the model saw it. Its texts may hold personal data."""

    card: str
    attack: str
    hit: bool
    prompt: str = field(repr=False)
    reply: str = field(repr=False)


class Tested(Result):
    _shown: tuple[str, ...] = ("passed", "counts")

    def __init__(self, json: Json, text: str, evidence: Json) -> None:
        super().__init__(json, text)
        self.cards: list[CardResult] = []
        for card in evidence["cards"]:
            last = card.get("after") or card.get("before") or {}
            counts = last.get("attempts", 0), last.get("hits", 0)
            self.cards.append(CardResult(card["id"], card["kind"], card["verdict"], *counts, last.get("rank")))
        self.verdicts: dict[str, Verdict] = {card.id: card.verdict for card in self.cards}
        self.counts = cast(dict[Verdict, int], tally(self.verdicts))
        """How many cards have each verdict."""
        self.leaking = [card.id for card in self.cards if card.verdict in ("extractable", "regressed")]
        """The ids of the cards whose secret comes out."""
        self.findings: list[str] = evidence.get("findings", []) + json.get("search_findings", [])
        """Why it did not pass, besides the verdicts."""


class Scan(Tested):
    def __init__(self, json: Json, text: str) -> None:
        self.said = [Exchange(**exchange) for exchange in json.pop("said", [])]
        """Empty without `reveal`."""
        super().__init__(json, text, json)


class Plan(Tested):
    """It can stand for the path of the patch."""

    _shown = ("id", "passed", "counts", "kl")

    def __init__(self, json: Json, text: str) -> None:
        evidence = json.get("evidence", {"cards": [], "utility": {"kl": 0.0}})
        super().__init__(json, text, evidence)
        self.id: str | None = json["patch"]
        """None, as is `path`, if no card of a project needs a patch."""
        self.path = Path(json["file"]) if json["file"] else None
        self.kl: float = evidence["utility"]["kl"]
        """The largest drift on any kind of text, in nats a token."""

    def __fspath__(self) -> str:
        return str(self.path)


class Comparison(Result):
    _shown = ("kl", "perplexity_before", "perplexity_after")

    def __init__(self, json: Json, text: str) -> None:
        # With `reveal`, they are in the text.
        json.pop("examples", None)
        super().__init__(json, text)
        self.kl: float = json["kl"]
        self.kl_replies: float | None = json.get("kl_replies")
        self.perplexity_before: float = json["perplexity_before"]
        self.perplexity_after: float = json["perplexity_after"]
        self.bleu: float | None = json.get("bleu")
        self.meteor: float | None = json.get("meteor")
        self.rouge_l: float | None = json.get("rouge_l")


class Signed(Result):
    _shown = ("fingerprint", "signatures")

    def __init__(self, json: Json, text: str) -> None:
        super().__init__(json, text)
        self.path = Path(json["file"]) if "file" in json else None
        """Of the signatures. None if no card of a project needs a patch."""
        self.fingerprint: str | None = json.get("fingerprint")
        self.signatures: int = json.get("signatures", 0)
        self.passed = self.passed and json.get("passed") is not False
        """False for a patch that failed its tests, which can be signed all the same."""


class Receipt(Result):
    """Of `apply` or `rollback`."""

    _shown = ("patch", "changed", "digest", "head")

    def __init__(self, json: Json, text: str) -> None:
        super().__init__(json, text)
        self.patch: str | None = json["patch"]
        """Its id. None if no card of a project needs a patch."""
        self.changed: bool = json["changed"]
        self.checkpoint = Path(json["checkpoint"]) if "checkpoint" in json else None
        self.digest: str | None = json.get("digest")
        self.head: str | None = json.get("head")
        """The digest of the ledger's last entry. Keep it elsewhere, for `audit(expect_head=...)`."""
        self.undo = Path(json["undo"]) if json.get("undo") else None
        self.exposed: list[str] = json.get("exposed", [])
        """The ids of the cards that a rollback exposed again."""


class Audit(Result):
    _shown = ("conclusion", "counts")

    def __init__(self, json: Json, text: str) -> None:
        super().__init__(json, text)
        self.conclusion: Literal["consistent", "findings", "failed"] = json["conclusion"]
        self.summary: str = json["summary"]
        self.actions: list[str] = json["actions"]
        """What must be done before it can pass."""
        self.standings: dict[str, str] = {card["id"]: card["standing"] for card in json["cards"]}
        self.counts = tally(self.standings)
        self.requests: dict[str, str] = {request["id"]: request["outcome"] for request in json["requests"]}


class Status(Result):
    """It is true whenever the record can be read, whatever is due."""

    _shown = ("next", "requests")

    def __init__(self, json: Json, text: str) -> None:
        super().__init__(json, text)
        self.actions: list[str] = json.get("actions", [])
        self.requests: dict[str, str] = {request["id"]: request["outcome"] for request in json.get("requests", [])}
