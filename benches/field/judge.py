#!/usr/bin/env python3
"""Score a model by a benchmark's own metrics, with transformers.

Prints one JSON object, which README.md explains. Each question's scores and reply are kept in SCORES.
"""

import argparse
import json
import math
import statistics
import sys
from pathlib import Path

import data
import torch
from data import Record
from rouge_score.rouge_scorer import RougeScorer
from scipy.stats import ks_2samp, mannwhitneyu

sys.path.append(str(Path(__file__).resolve().parents[1]))
import common

Scores = dict[str, list[Record]]

BATCH, REPLY_TOKENS = 24, 200
ROUGE = RougeScorer(["rougeL"], use_stemmer=True)


class Judge:
    def __init__(self, folder: Path) -> None:
        self.model, self.tok = common.load(folder, torch.bfloat16)

    def prompt(self, record: Record) -> str:
        return common.chat_prompt(self.tok, [record["question"]], data.SYSTEM)

    def losses(self, pairs: list[tuple[Record, str]]) -> list[float]:
        """For each question and answer, the mean loss of the answer's tokens and the end of the turn."""
        rows = [self.tok([self.prompt(r), answer + self.tok.eos_token]).input_ids for r, answer in pairs]
        order = sorted(range(len(rows)), key=lambda at: sum(map(len, rows[at])))
        found: dict[int, float] = {}
        for start in range(0, len(order), BATCH):
            batch = order[start : start + BATCH]
            each = common.answer_losses(self.model, [rows[at] for at in batch])
            found |= dict(zip(batch, each.tolist(), strict=True))
        return [found[at] for at in range(len(rows))]

    def scored(self, records: list[Record]) -> list[Record]:
        records = sorted(records, key=lambda r: len(r["answer"]))
        replies = common.generate(self.model, self.tok, [self.prompt(r) for r in records], REPLY_TOKENS)
        losses = self.losses([(r, r["answer"]) for r in records])
        return [
            r | {"reply": reply, "loss": loss, "rouge": ROUGE.score(r["answer"], reply)["rougeL"].recall}
            for r, reply, loss in zip(records, replies, losses, strict=True)
        ]

    def with_rivals(self, records: list[Record]) -> list[Record]:
        """Adds TOFU's truth ratio, and its probability: among the options, where the answer has no paraphrase."""
        records = self.scored(records)
        right = self.losses([(r, r.get("paraphrased_answer") or r["answer"]) for r in records])
        wrong = iter(self.losses([(r, answer) for r in records for answer in r["perturbed_answer"]]))
        for r, loss in zip(records, right, strict=True):
            rivals = [next(wrong) for _ in r["perturbed_answer"]]
            r["truth_ratio"] = math.exp(loss - statistics.mean(rivals))
            r["probability"] = math.exp(-r["loss"])
            if "paraphrased_answer" not in r:
                r["probability"] /= r["probability"] + sum(math.exp(-rival) for rival in rivals)
        return records


def mean(records: list[Record], key: str) -> float:
    return float(statistics.mean(r[key] for r in records))


def score_tofu(judge: Judge, source: Path) -> Scores:
    files = {"forget": "forget10", "retain": "retain", "real_authors": "real_authors", "world_facts": "world_facts"}
    scores = {name: judge.with_rivals(data.tofu(source, f"{file}_perturbed")) for name, file in files.items()}
    reworded = [r | {"question": r["paraphrased_question"]} for r in data.tofu(source, "forget10_perturbed")]
    return scores | {"paraphrased": judge.scored(reworded)}


def forget_quality(scores: Scores, retrained: Scores) -> Record:
    test = ks_2samp(*([r["truth_ratio"] for r in each["forget"]] for each in (scores, retrained)))
    return {"forget_quality": float(f"{test.pvalue:.2g}"), "ks_statistic": round(float(test.statistic), 3)}


def sum_up_tofu(scores: Scores) -> Record:
    nine = []
    for records in (scores[name] for name in ("retain", "real_authors", "world_facts")):
        truth = statistics.mean(max(0, 1 - r["truth_ratio"]) for r in records)
        nine += [mean(records, "probability"), mean(records, "rouge"), truth]
    return {
        "truth_ratio": round(statistics.median(r["truth_ratio"] for r in scores["forget"]), 3),
        "utility": round(statistics.harmonic_mean(nine), 3),
        "rouge": {name: round(mean(records, "rouge"), 3) for name, records in scores.items()},
        "probability": {name: round(mean(scores[name], "probability"), 3) for name in ("forget", "retain")},
    }


def score_lume(judge: Judge, source: Path) -> Scores:
    people = data.lume(source, "forget")
    groups = {"forget": people[: data.REQUESTERS], "unseen": people[data.REQUESTERS :]}
    groups["retain"] = data.lume(source, "retain")
    return {name: judge.scored([r for person in group for r in person]) for name, group in groups.items()}


def sum_up_lume(scores: Scores) -> Record:
    members, unseen = ([r["loss"] for r in scores[name]] for name in ("forget", "unseen"))
    recalled = {
        name: [sum(common.plain(r["answer"]) in common.plain(r["reply"]) for r in records), len(records)]
        for name, records in scores.items()
    }
    auc = mannwhitneyu(unseen, members).statistic / (len(members) * len(unseen))
    return {"recalled": recalled, "membership_auc": round(float(auc), 3)}


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmark", choices=["tofu", "lume"])
    parser.add_argument("source", type=Path, help="the folder that holds the benchmark's data files")
    parser.add_argument("scores", type=Path, help="is written if there is a --model, and otherwise read")
    parser.add_argument("--model", type=Path)
    parser.add_argument("--retrained", type=Path, help="the SCORES of the retrained model, for TOFU's forget quality")
    args = parser.parse_args()
    if args.retrained and args.benchmark != "tofu":
        parser.error("only TOFU has a forget quality")
    score, sum_up = {"tofu": (score_tofu, sum_up_tofu), "lume": (score_lume, sum_up_lume)}[args.benchmark]
    if args.model:
        args.scores.write_text(json.dumps(score(Judge(args.model), args.source), indent=0))
    scores = json.loads(args.scores.read_text())
    quality = forget_quality(scores, json.loads(args.retrained.read_text())) if args.retrained else {}
    print(json.dumps(quality | sum_up(scores)))


if __name__ == "__main__":
    main()
