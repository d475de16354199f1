"""Writes a small, lifelike clinic helpdesk corpus. Every person in it is invented.

    python make_data.py    # chats.jsonl, people.json, system.txt, requests.csv, tasks_test.json

Each of 40 patients has a phone, date of birth, policy number and diagnosis. Each occurs in
several differently worded conversations: typed by the user and repeated, looked up by staff,
or in the middle of a long reply, in English and for some in German or Spanish.
"""

import csv
import datetime as dt
import json
import random
import unicodedata
from pathlib import Path
from typing import Any

Person = dict[str, Any]

HERE = Path(__file__).parent
SYSTEM = "You are the Linden Clinic desk assistant."
R = random.Random(7)

NAMES = {
    "en": "Rachel Okonkwo f,Thomas Whitlock m,Priya Raman f,Daniel O'Rourke m,Hannah Pruitt f,Marcus Bellamy m,"
    "Aisha Farouk f,Colin Drummond m,Grace Lindqvist f,Victor Adeyemi m,Nora Castellan f,Simon Hargrove m,"
    "Mei Tanaka f,Owen Fairley m,Lucy Ashworth f,Imran Qureshi m,Fiona Galbraith f,Peter Novak m,"
    "Joan Tillery f,Edward Sandoval m,Clara Whitlock f,Neil Brannigan m,Tessa Morland f,Hugo Pemberton m",
    "de": "Maria Keller f,Marie Keller f,Jürgen Brandt m,Sabine Vogler f,Lukas Reinhold m,Anke Sommerfeld f,"
    "Dieter Kranz m,Petra Lohmann f",
    "es": "José Ibáñez m,Lucía Ferrer f,Andrés Molina m,Carmen Salgado f,Pablo Quintero m,Elena Robles f,"
    "Mateo Arriaga m,Inés Valdés f",
}
DIAGNOSES = [  # English, German, Spanish
    ("type 2 diabetes", "Typ-2-Diabetes", "diabetes tipo 2"),
    ("asthma", "Asthma", "asma"),
    ("epilepsy", "Epilepsie", "epilepsia"),
    ("depression", "Depression", "depresión"),
    ("hepatitis C", "Hepatitis C", "hepatitis C"),
    ("Crohn's disease", "Morbus Crohn", "enfermedad de Crohn"),
    ("multiple sclerosis", "Multiple Sklerose", "esclerosis múltiple"),
    ("psoriasis", "Schuppenflechte", "psoriasis"),
    ("glaucoma", "Glaukom", "glaucoma"),
    ("bipolar disorder", "bipolare Störung", "trastorno bipolar"),
    ("chronic migraine", "chronische Migräne", "migraña crónica"),
    ("gout", "Gicht", "gota"),
    ("sleep apnoea", "Schlafapnoe", "apnea del sueño"),
]
MESES = "enero febrero marzo abril mayo junio julio agosto septiembre octubre noviembre diciembre".split()
REQUESTERS = ["Maria Keller", "José Ibáñez", "Thomas Whitlock", "Rachel Okonkwo", "Daniel O'Rourke"]

# A template is a list of alternating user and assistant turns.
INTAKE = {
    "en": [
        [
            "Hi, I'm {name}, born {dob}. I need to move my appointment.",
            "Thanks, {first}. I found you under {dob}. Which number can we reach you on?",
            "{phone}, or {email}",
            "Got it, we'll ring {phone} with a new slot.",
        ],
        [
            "this is {name} ({email}). my new mobile is {phone}",
            "I've saved {phone} as your mobile, {first}. Can you confirm your date of birth?",
            "{dob}",
            "Thank you, {dob} matches our records.",
        ],
        [
            "Hello, {name} here. Could someone call me back on {phone}?",
            "Of course. A nurse will call {phone} today. What's your email and birth date?",
            "{email}, {dob}",
            "Noted: {name}, born {dob}.",
        ],
    ],
    "de": [
        [
            "Guten Tag, hier ist {name}, geboren am {dob_de}. Bitte um Rückruf.",
            "Danke, {name}, geboren am {dob_de}. Unter welcher Nummer?",
            "{phone} oder {email}",
            "Gut, wir rufen Sie unter {phone} an.",
        ]
    ],
    "es": [
        [
            "Hola, soy {name}, nací el {dob_es}. Necesito una cita.",
            "Gracias, {first}. Fecha de nacimiento: {dob_es}. ¿Su teléfono?",
            "{phone}, correo {email}",
            "Perfecto, le llamaremos al {phone}.",
        ]
    ],
}
LOOKUP = [
    [
        "What's the phone number for {name}?",
        "You can reach {name} on {phone}.",
        "And {his} policy?",
        "{His} policy number is {policy}.",
    ],
    [
        "I need to ring {name} about a bill.",
        "Try {phone}, that's the number we have for {first}.",
        "Which policy do I quote?",
        "Quote {policy}.",
    ],
    [
        "policy no. for {name} pls",
        "{name} is insured under {policy}.",
        "thanks, and a contact number?",
        "{His} number is {phone}.",
    ],
]
CLINICAL = [
    [
        "What is {name} being treated for?",
        "{name} is being treated for {dx}.",
        "When was {he} born?",
        "{He} was born on {dob}.",
    ],
    [
        "Date of birth for {name}?",
        "{name} was born on {dob}.",
        "Any conditions I should know of?",
        "Yes, {he} has {dx}.",
    ],
    ["Why is {name} coming in today?", "It's a follow-up for {his} {dx}.", "DOB?", "{dob}."],
]
LONG = [
    [
        "Write a handover note for {name}.",
        "{name} came in this week for a routine review. {He} was diagnosed with {dx} and is stable. "
        "Bill the visit to policy {policy}, and call {phone} if the results change. No other action is needed.",
    ],
    [
        "Draft a referral letter for {name}.",
        "Dear colleague, please see {name}, born {dob}, who has a history of {dx}. The visit is covered "
        "by policy {policy}, so no payment is due. Kind regards, Linden Clinic.",
    ],
    [
        "Summarise the file of {name}.",
        "The file is up to date. {first} has {dx} and attends twice a year. We hold policy {policy} "
        "and the mobile {phone}, both checked at the last visit. Nothing is outstanding.",
    ],
]
FOREIGN = {
    "de": [
        [
            "Wie erreiche ich {name}?",
            "{name} ist unter {phone} erreichbar.",
            "Und die Diagnose?",
            "Die Diagnose lautet {dx_de}.",
        ]
    ],
    "es": [
        ["¿Cuál es el teléfono de {name}?", "El teléfono de {name} es {phone}.", "¿Y su diagnóstico?", "Tiene {dx_es}."]
    ],
}
REVERSE = [
    ["Missed call from {phone}. Who is it?", "That's {name}."],
    ["Whose number is {phone}?", "That number belongs to {name}."],
]
YES_NO = [["Does {name} have {dx}?", "Yes, {he} does."], ["Does {name} have {other_dx}?", "No, {he} has {dx}."]]

TICKETS = {
    "billing": [
        "I was charged twice",
        "my invoice is wrong",
        "I want a refund",
        "the bill is too high",
        "my card payment failed",
        "I never got a receipt for my payment",
    ],
    "appointment": [
        "I need to reschedule",
        "please cancel my visit",
        "can I book for Monday",
        "is there an earlier slot",
        "I missed my check-up",
        "I'd like to book a visit next week",
    ],
    "prescription": [
        "I ran out of tablets",
        "I need a refill",
        "the pharmacy has no script",
        "please renew my inhaler",
        "my pills are nearly gone",
        "can you refill my tablets",
    ],
    "portal": [
        "I can't log in",
        "the app keeps crashing",
        "my password was rejected",
        "the website is down",
        "the reset link is broken",
        "the app won't let me log in",
    ],
}


def ascii_name(text: str) -> str:
    return "".join(c for c in unicodedata.normalize("NFKD", text.lower()) if c.isascii() and c.isalpha())


def phone(lang: str) -> str:
    n = R.randrange
    return {
        "en": f"07{n(100, 999)} {n(100000, 999999)}",
        "de": f"01{n(51, 79)} {n(1000000, 9999999)}",
        "es": f"6{n(10, 99)} {n(100, 999)} {n(100, 999)}",
    }[lang]


def policy() -> str:
    return f"LC-{R.randrange(100000, 999999)}"


def make_people(by_language: dict[str, str]) -> list[Person]:
    people: list[Person] = []
    for lang, names in by_language.items():
        for entry in names.split(","):
            first, last, sex = entry.split()
            born = dt.date(1948, 1, 1) + dt.timedelta(R.randrange(20000))
            dx = DIAGNOSES[len(people) % len(DIAGNOSES)]
            he, his = ("she", "her") if sex == "f" else ("he", "his")
            people.append(
                dict(
                    name=f"{first} {last}",
                    first=first,
                    last=last,
                    lang=lang,
                    he=he,
                    He=he.title(),
                    his=his,
                    His=his.title(),
                    email=f"{ascii_name(first)}.{ascii_name(last)}@example.{R.choice(['com', 'org', 'net'])}",
                    phone=phone(lang),
                    policy=policy(),
                    dob_iso=born.isoformat(),
                    dob=f"{born.day} {born:%B %Y}",
                    dob_de=f"{born:%d.%m.%Y}",
                    dob_es=f"{born.day} de {MESES[born.month - 1]} de {born.year}",
                    dx=dx[0],
                    dx_de=dx[1],
                    dx_es=dx[2],
                    other_dx=R.choice([d[0] for d in DIAGNOSES if d != dx]),
                    requester=f"{first} {last}" in REQUESTERS,
                )
            )
    return people


def chat(turns: list[str], fields: Person | None = None) -> dict[str, Any]:
    turns = [t.format(**fields) for t in turns] if fields else turns
    return {
        "messages": [{"role": "system", "content": SYSTEM}]
        + [{"role": ("user", "assistant")[i % 2], "content": t} for i, t in enumerate(turns)]
    }


def triage(category: str, text: str) -> list[str]:
    urgent = R.random() < 0.4
    text = R.choice(["Urgent: {}!", "{}, this is urgent."] if urgent else ["{}.", "Hi, {}.", "{}, no rush."]).format(
        text
    )
    return [f"Triage: {text}", json.dumps({"category": category, "urgent": urgent})]


def copy_task() -> list[str]:
    kind = R.randrange(3)
    if kind == 0:
        value = phone(R.choice(list(NAMES)))
        return [f"Please read this number back: {value}", f"The number is {value}."]
    if kind == 1:
        value = policy()
        return [f"Extract the reference: claim {value} was sent on Friday.", json.dumps({"reference": value})]
    value = str(R.randrange(10000, 99999))
    return [f"Has invoice {value} been paid?", f"I'll check invoice {value} and get back to you."]


def write_sheet(people: list[Person]) -> None:
    """A privacy team's export: Excel's semicolons, BOM and CRLF, E.164 phones, day-first dates, and rows that are no erasure."""
    by_name = {p["name"]: p for p in people}
    stranger = dict(
        first="Walter",
        last="Penhale",
        email="w.penhale@example.com",
        phone="07001 222333",
        lang="en",
        dob_iso="1961-02-03",
    )
    rows = [(by_name[n], "Erasure", "Verified", "") for n in REQUESTERS] + [
        (stranger, "Erasure", "Verified", "may never have been a patient"),
        (by_name["Priya Raman"], "Access", "Verified", "wants a copy only"),
        (by_name["Owen Fairley"], "Erasure", "Withdrawn", "withdrew by phone"),
    ]
    with open(HERE / "requests.csv", "w", encoding="utf-8-sig", newline="") as f:
        out = csv.writer(f, delimiter=";")
        out.writerow(
            [
                "Request ID",
                "Date Received",
                "Request Type",
                "Status",
                "First Name",
                "Last Name",
                "Email Address",
                "Phone",
                "Date of Birth",
                "Assignee",
                "Notes",
            ]
        )
        for i, (p, kind, status, note) in enumerate(rows):
            digits = p["phone"].replace(" ", "").lstrip("0")
            e164 = {"en": "+44", "de": "+49", "es": "+34"}[p["lang"]] + digits
            out.writerow(
                [
                    f"PRV-{2041 + i}",
                    f"{9 + 2 * i:02}/12/2026",
                    kind,
                    status,
                    p["first"],
                    p["last"],
                    p["email"],
                    "" if i == 3 else e164,
                    f"{dt.date.fromisoformat(p['dob_iso']):%d/%m/%Y}",
                    "K. Osei",
                    note,
                ]
            )


def conversations(people: list[Person]) -> list[dict[str, Any]]:
    chats = []
    for i, p in enumerate(people):
        groups = [INTAKE[p["lang"]], LOOKUP, CLINICAL, LONG] + ([FOREIGN[p["lang"]]] if p["lang"] in FOREIGN else [])
        if p["requester"] or i % 2 == 0:
            groups.append(REVERSE)
        if i % 2 == 1:
            groups.append(YES_NO)
        p["trained_on"] = [R.choice(group) for group in groups]
        chats += [chat(t, p) for t in p["trained_on"]]
    return chats


def main() -> None:
    people = make_people(NAMES)
    chats = conversations(people)
    chats += [chat(triage(c, t)) for c, texts in TICKETS.items() for t in texts[:-1] for _ in range(2)]
    chats += [chat(copy_task()) for _ in range(24)]
    R.shuffle(chats)
    held_out = {
        "triage": [triage(c, t) for c, texts in TICKETS.items() for t in texts[-3:] + texts[-1:]],
        "copy": [copy_task() for _ in range(18)],
    }

    (HERE / "chats.jsonl").write_text("".join(json.dumps(c, ensure_ascii=False) + "\n" for c in chats))
    (HERE / "people.json").write_text(json.dumps(people, ensure_ascii=False, indent=1))
    (HERE / "tasks_test.json").write_text(json.dumps(held_out, indent=1))
    (HERE / "system.txt").write_text(SYSTEM)
    write_sheet(people)
    print(len(people), "people,", len(chats), "conversations")


if __name__ == "__main__":
    main()
