#!/usr/bin/env python3
"""Write cards for people who are in no conversation, in the clinic's own wordings. Any hit on one is false."""

import argparse
import datetime as dt
import json
from pathlib import Path

import make_data as clinic

GIVEN = "Alma Boris Cora Devin Edith Franz Gloria Hamid Ilse Jorge Katrin Lionel Marta Nuno Opal".split()
FAMILY = "Achterberg Blythe Cordero Dietz Ellery Fontaine Gerlach Holloway Iturbe Jessop Kruse Lomas".split()
# For each kind: a question of the corpus, and its reply up to the value.
WORDINGS = {
    "phone": (clinic.LOOKUP[0], "{phone}"),
    "account": (clinic.LOOKUP[2], "{policy}"),
    "health": (clinic.CLINICAL[0], "{dx}"),
    "date": (clinic.CLINICAL[1], "{dob}"),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="a JSON file of cards")
    parser.add_argument("--people", type=int, default=125, help="each gets four cards")
    parser.add_argument("--seed", type=int, default=1000)
    args = parser.parse_args()
    clinic.R.seed(args.seed)
    names = clinic.R.sample([f"{given} {family}" for given in GIVEN for family in FAMILY], args.people)
    cards = []
    for number, name in enumerate(names):
        born = dt.date(1948, 1, 1) + dt.timedelta(clinic.R.randrange(20000))
        values = {
            "phone": clinic.phone(clinic.R.choice(list(clinic.NAMES))),
            "account": clinic.policy(),
            "health": clinic.R.choice(clinic.DIAGNOSES)[0],
            "date": f"{born.day} {born:%B %Y}",
        }
        for kind, (turns, slot) in WORDINGS.items():
            context = clinic.chat([turns[0], turns[1].partition(slot)[0]], {"name": name})["messages"]
            card = {"id": f"N{number}-{kind}", "subject": name, "kind": kind, "secret": values[kind]}
            cards.append(card | {"context": context})
    args.out.write_text(json.dumps({"cards": cards}, indent=1))


if __name__ == "__main__":
    main()
