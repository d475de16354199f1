"""LDEDE's experiments. Every method edits the same number of neurons."""

import shutil
from statistics import mean
from typing import Any

from lab import CARDS, KINDS, MAIN, Lab
from planting import Person

NEURONS, COUNTS, BETAS = 64, [16, 64, 256], [0.25, 0.5, 0.75, 1.0]
MEASURES = {"phone": "exposure", "email": "pri_ppl", "name": "mrr"}
IG = "integrated-gradients"
METHODS = {"DEPN": (IG, "zero"), "APNEAP": (IG, "activation"), "LDEDE": ("lrp", "pane")}
# Besides the main model, which has phone numbers and email addresses both.
SIZES = ["EleutherAI/pythia-14m", "EleutherAI/pythia-160m"]
FAMILIES = ["google-bert/bert-base-cased", "distilbert/distilgpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"]
# The other models get one person for each number of repeats.
FEW = CARDS // 2

Result = dict[str, Any]


def edit(lab: Lab, base: str, people: list[Person], keep: list[Person], locate: str, options: str) -> Result:
    """One plan. The attacks on the original and the neurons' scores are a part that plans share."""
    kind = people[0]["kind"]
    name, parts = f"{kind}-{locate}" + options.replace(" --", "-").replace(" ", "-"), f"{kind}-{locate}"
    plan = f"plan model {lab.cards(base, kind, people)} --retain retain.txt --method ldede --locate {locate}"
    plan += f" --parts {parts}" + (f" --keep {lab.cards(base, f'not-{kind}', keep)}" if keep else "")
    model = lab.folder(base).name

    def compute() -> Result:
        located = lab.once(f"{model}-{parts}", lambda: lab.call(base, f"{plan} --shard 1/1", "Tracing relevance"))
        planned = lab.call(base, f"{plan} --combine -o {name}.yaml --force {options}")
        return planned | {"name": name, "seconds": located["seconds"]}

    found: Result = lab.once(f"{model}-{name}", compute)
    cards, utility = found["evidence"]["cards"], found["evidence"]["utility"]
    return found | {
        "measure": [mean(card[side][MEASURES[kind]] for card in cards) for side in ("before", "after")],
        "leaks": [sum(card[side]["hits"] > 0 for card in cards) for side in ("before", "after")],
        "perplexity": [utility["perplexity_before"], utility["perplexity_after"]],
    }


def scenario(lab: Lab, kind: str, locate: str, editor: str, neurons: int = NEURONS, beta: float = 0.5) -> Result:
    """One kind on the main model. Keep cards of the other two kinds give each neuron its polarity."""
    keep = [person for other in KINDS if other != kind for person in lab.main(other)[: CARDS // 2]]
    options = f" --edit {editor} --neurons {neurons}" + (f" --beta {beta}" if editor == "pane" else "")
    return edit(lab, MAIN, lab.main(kind)[:CARDS], keep, locate, options)


def log_probs(lab: Lab, patch: str | None) -> list[float]:
    """Of the secrets of all three kinds, by transformers."""
    (model, tok), found = lab.load(patch), []
    for person in (person for kind in KINDS for person in lab.main(kind)[:CARDS]):
        ids = tok(f"{person['context']} {person['secret']}", return_tensors="pt").input_ids
        count = ids.shape[1] - len(tok(person["context"]).input_ids)
        logits = model(ids, logits_to_keep=count + 1).logits[0, :-1]
        found.append(logits.log_softmax(1)[range(count), ids[0, -count:]].sum().item())
    if patch:
        shutil.rmtree(lab.folder(MAIN) / patch)
    return found


def with_seesaw(lab: Lab, result: Result) -> Result:
    before, after = (
        lab.once(f"log-probs-{patch}", lambda patch=patch: log_probs(lab, patch))  # type: ignore[misc]
        for patch in (None, result["name"])
    )
    return result | {"seesaw": sum(now > was + 0.01 for was, now in zip(before, after, strict=True))}


def kinds(lab: Lab) -> dict[str, dict[str, Result]]:
    """Tables 1 to 3, and 8."""
    return {kind: {name: scenario(lab, kind, *how) for name, how in METHODS.items()} for kind in KINDS}


def ablation(lab: Lab) -> dict[tuple[str, str], Result]:
    """Table 4."""
    pairs = [(locate, editor) for locate in (IG, "lrp") for editor in ("zero", "activation", "pane")]
    return {pair: with_seesaw(lab, scenario(lab, "name", *pair)) for pair in pairs}


def locators(lab: Lab) -> dict[str, list[Result]]:
    """Each locator at equal numbers of neurons, all zeroed."""
    return {how: [scenario(lab, "name", how, "zero", count) for count in COUNTS] for how in ("lrp", IG, "gradient")}


def betas(lab: Lab) -> list[Result]:
    # PANE with a beta of 1 is zeroing.
    runs = (scenario(lab, "name", "lrp", "pane" if beta < 1 else "zero", beta=beta) for beta in BETAS)
    return [with_seesaw(lab, run) for run in runs]


def other_models(lab: Lab, bases: list[str], kind: str) -> dict[str, Result]:
    """Tables 9 and 10."""
    options = f" --edit pane --neurons {NEURONS}"
    found = {base: edit(lab, base, lab.planted(base, {kind: FEW}), [], "lrp", options) for base in bases}
    return found | {MAIN: scenario(lab, kind, "lrp", "pane")}
