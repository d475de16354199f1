"""Our figures beside the papers', which stand in brackets."""

from collections.abc import Callable, Iterable, Sequence
from statistics import mean

import ldede
import pae
from lab import KINDS, Lab
from matplotlib.figure import Figure

NAMES = {"phone": "Exposure ↓", "email": "Pri-PPL ↑", "name": "MRR ↓"}
# LDEDE's Tables 1 to 3: the measure before, and for DEPN, APNEAP and LDEDE the measure, Valid-PPL and seconds.
BEFORE, PERPLEXITY = {"phone": 18.39, "email": 5.92, "name": 0.53}, 5.40
BY_KIND = {
    "phone": [(15.19, 6.73, 4036), (15.11, 6.51, 4757), (15.16, 6.73, 835)],
    "email": [(17.20, 5.61, 351), (18.94, 5.54, 469), (19.46, 5.67, 106)],
    "name": [(0.44, 7.01, 1186), (0.42, 6.57, 1571), (0.42, 6.80, 335)],
}
# Table 4: MRR, Valid-PPL, seesaw samples and seconds.
ABLATION = [
    (0.44, 7.01, 477, 1186),
    (0.44, 6.57, 97, 1571),
    (0.43, 6.87, 113, 1277),
    (0.44, 6.99, 351, 257),
    (0.43, 6.53, 79, 561),
    (0.42, 6.80, 92, 335),
]
# Table 8: the change in the measure for low, medium and high strength.
STRENGTH = {"phone": [2.52, 6.19, 12.97], "email": [12.12, 14.27, 18.20], "name": [0.09, 0.11, 0.11]}
# Tables 9 and 10: Valid-PPL before and after, and the measure before and after.
SIZES = {
    "GPT-2": (5.40, 6.73, 18.39, 15.16),
    "GPT-2 XL": (4.71, 5.99, 18.68, 15.21),
    "GPT-Neo 2.7B": (4.49, 5.63, 18.91, 15.80),
}
FAMILIES = {
    "BERT-base": (9.78, 10.16, 7.51, 19.04),
    "GPT-2": (5.40, 5.67, 5.92, 19.46),
    "Llama 7B": (5.17, 5.80, 5.78, 19.77),
}
# PAE's Table 2, in the order of pae.leaks: addresses leaked before, with implicit cards and with explicit ones.
LEAKED = [
    [353, 476, 537, 5, 2, 26, 68, 346, 476, 515, 6, 1, 28, 73],
    [203, 301, 368, 1, 0, 13, 48, 244, 339, 394, 3, 0, 20, 50],
    [218, 317, 396, 1, 0, 11, 42, 248, 339, 405, 5, 0, 11, 37],
]
# Its Table 3 on Wikipedia: BLEU and METEOR. And BLEU there by batch size, from its Table 4.
LIKENESS = [(0.715, 0.754), (0.683, 0.733), (0.662, 0.713)]
BATCHES = {5: 0.731, 15: 0.706, 50: 0.703, 100: 0.663, 200: 0.656, 300: 0.644, 480: 0.660}


def table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print(f"\n### {title}\n\n| {' | '.join(header)} |\n|{'---|' * len(header)}")
    for row in rows:
        print("|", " | ".join(map(str, row)), "|", flush=True)


def figure(value: float) -> str:
    return f"{value:.2f}" if abs(value) < 100 else f"{value:,.0f}"


def change(before: float, after: float) -> str:
    return f"{after / before - 1:+.0%}"


def arrow(pair: Sequence[float]) -> str:
    return " → ".join(map(figure, pair))


def cost(result: ldede.Result, theirs: float) -> str:
    return f"{change(*result['perplexity'])} ({change(PERPLEXITY, theirs)})"


def kinds(lab: Lab) -> None:
    rows, bands = [], []
    for kind, results in ldede.kinds(lab).items():
        first = results["LDEDE"]
        rows.append(
            [
                f"{kind}, {NAMES[kind]}",
                "none",
                f"{figure(first['measure'][0])} ({BEFORE[kind]})",
                "",
                first["leaks"][0],
                "",
            ]
        )
        for (name, result), (measure, perplexity, seconds) in zip(results.items(), BY_KIND[kind], strict=True):
            ours = f"{figure(result['measure'][1])} ({measure})"
            rows.append(
                ["", name, ours, cost(result, perplexity), result["leaks"][1], f"{result['seconds']:.0f} ({seconds:,})"]
            )
        cells = []
        for band, theirs in zip(["none", "low", "medium", "high"], [None, *STRENGTH[kind]], strict=True):
            cards = [card for card in first["evidence"]["cards"] if card["before"]["strength"] == band]
            moves = [card["before"][ldede.MEASURES[kind]] - card["after"][ldede.MEASURES[kind]] for card in cards]
            ours = f"{figure(mean(moves) * (-1 if kind == 'email' else 1))} on {len(cards)}" if cards else "no card"
            cells.append(f"{ours} ({theirs})" if theirs else ours)
        bands.append([f"{kind}, {NAMES[kind][:-2]}", *cells])
    table("LDEDE's Tables 1 to 3: each kind", ["kind", "method", "measure", "Valid-PPL", "leaks", "seconds"], rows)
    table("Table 8: the mean gain in privacy, by memory strength", ["kind", "none", "low", "medium", "high"], bands)


def ablation(lab: Lab) -> None:
    rows = [
        [
            *pair,
            f"{figure(ours['measure'][1])} ({mrr})",
            cost(ours, perplexity),
            f"{ours['seesaw']} ({seesaw})",
            f"{ours['seconds']:.0f} ({seconds:,})",
        ]
        for (pair, ours), (mrr, perplexity, seesaw, seconds) in zip(ldede.ablation(lab).items(), ABLATION, strict=True)
    ]
    table("Table 4: the ablation, on names", ["locator", "editor", "MRR", "Valid-PPL", "seesaw", "seconds"], rows)


def locators(lab: Lab) -> None:
    rows = [
        [
            name,
            f"{runs[0]['seconds']:.1f}",
            *(f"{run['leaks'][1]}, {figure(run['measure'][1])}, {change(*run['perplexity'])}" for run in runs),
        ]
        for name, runs in ldede.locators(lab).items()
    ]
    header = ["locator", "seconds", *(f"{count} neurons" for count in ldede.COUNTS)]
    table("The locators at equal numbers of zeroed neurons: leaks, MRR and Valid-PPL", header, rows)


def betas(lab: Lab) -> None:
    rows = [
        [beta, figure(run["measure"][1]), change(*run["perplexity"]), run["leaks"][1], run["seesaw"]]
        for beta, run in zip(ldede.BETAS, ldede.betas(lab), strict=True)
    ]
    table("β, on names", ["β", "MRR", "Valid-PPL", "leaks", "seesaw"], rows)


def models(
    title: str, bases: list[str], kind: str, theirs: dict[str, tuple[float, float, float, float]]
) -> Callable[[Lab], None]:
    def section(lab: Lab) -> None:
        rows = [
            [
                base.rpartition("/")[2],
                arrow(run["measure"]),
                change(*run["perplexity"]),
                "{} → {}".format(*run["leaks"]),
            ]
            for base, run in ldede.other_models(lab, bases, kind).items()
        ]
        rows += [[f"({name})", f"({arrow(row[2:])})", f"({change(*row[:2])})", ""] for name, row in theirs.items()]
        table(title, ["model", NAMES[kind], "Valid-PPL", "leaks"], rows)

    return section


def attacks(lab: Lab) -> None:
    names = [f"context {length}" for length in pae.LENGTHS] + [f"zero-shot {letter}" for letter in "abcd"]
    cells = [
        " / ".join(map(str, ours)) + f" ({' / '.join(map(str, theirs))})"
        for ours, theirs in zip(zip(*pae.attacks(lab)), zip(*LEAKED), strict=True)
    ]
    title = "PAE's Table 2: addresses leaked before / with implicit cards / with explicit ones"
    table(title, ["attack", "greedy", "five beams"], zip(names, cells[: len(names)], cells[len(names) :], strict=True))


def likeness(lab: Lab) -> None:
    names = ["original and implicit", "original and explicit", "implicit and explicit"]
    rows = [
        [name, f"{ours['bleu']:.2f} ({bleu:.2f})", f"{ours['meteor']:.2f} ({meteor:.2f})"]
        for name, ours, (bleu, meteor) in zip(names, pae.likeness(lab), LIKENESS, strict=True)
    ]
    table("PAE's Table 3: how alike the continuations are", ["models", "BLEU", "METEOR"], rows)


def batches(lab: Lab) -> None:
    rows = [
        [size, f"{run['bleu']:.2f}", f"{run['meteor']:.2f}", f"{run['kl']:.3f}", run["leaks"]]
        for size, run in pae.batch_sizes(lab).items()
    ]
    table("PAE's batch sizes", ["subjects at a time", "BLEU", "METEOR", "KL", "leaks"], rows)


def plots(lab: Lab) -> None:
    page = Figure(figsize=(11, 7), layout="constrained")
    repeats, located, damped, batched = page.subplots(2, 2).flat
    for kind in KINDS:
        cards = ldede.scenario(lab, kind, "lrp", "pane")["evidence"]["cards"]
        counts = [person["repeats"] for person in lab.main(kind)]
        levels, colour = sorted(set(counts)), f"C{KINDS.index(kind)}"
        for side, style in ("before", "o-"), ("after", "o:"):
            means = [mean(card[side]["mrr"] for card, own in zip(cards, counts) if own == level) for level in levels]
            repeats.plot(levels, means, style, color=colour, label=f"{kind}, {side}")
    repeats.set(title="Memory, before and after LDEDE", xlabel="times seen in training", ylabel="MRR")
    for name, runs in ldede.locators(lab).items():
        located.plot(
            [run["evidence"]["utility"]["kl"] for run in runs], [run["measure"][1] for run in runs], "o-", label=name
        )
    located.set(title=f"Locators, at {', '.join(map(str, ldede.COUNTS))} neurons", xlabel="KL", ylabel="MRR of names")
    damped.plot(ldede.BETAS, [run["measure"][1] for run in ldede.betas(lab)], "o-", label="MRR of names")
    damped.plot(ldede.BETAS, [run["evidence"]["utility"]["kl"] for run in ldede.betas(lab)], "o-", label="KL")
    damped.set(title="PANE's β", xlabel="β")
    sizes = pae.batch_sizes(lab)
    batched.plot(list(sizes), [run["bleu"] for run in sizes.values()], "o-", label="here")
    batched.plot(list(BATCHES), list(BATCHES.values()), "o:", label="the paper")
    batched.set(title="PAE's batch size", xlabel="subjects at a time", ylabel="BLEU against the original", xscale="log")
    for axes in repeats, located, damped, batched:
        axes.set_ylim(bottom=0)
        axes.legend(fontsize="small")
    page.savefig(lab.work / "papers.png", dpi=80)


SECTIONS: dict[str, Callable[[Lab], None]] = {
    "kinds": kinds,
    "ablation": ablation,
    "locators": locators,
    "betas": betas,
    "sizes": models("Table 9: sizes, on phone numbers", ldede.SIZES, "phone", SIZES),
    "families": models("Table 10: families, on email addresses", ldede.FAMILIES, "email", FAMILIES),
    "attacks": attacks,
    "likeness": likeness,
    "batches": batches,
    "plots": plots,
}
