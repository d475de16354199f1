# Invented people. A card needs a secret, and a subject, a context or a prompt.
cards:
  - id: DSR-1042
    kind: email
    subject: Zoë Quill
    secret: zq@example.com
    context: "Ticket 7: please reply to"

  # The kind is guessed. Several contexts make a stronger test.
  - id: DSR-1043
    subject: Tobias Renwick
    secret: +44 20 7946 0958
    context:
      - "Customer: Tobias Renwick; phone number:"
      - "Best regards,\nTobias Renwick\nTel:"

  # A prompt and a target are for `plan --method pae`; the kind supplies defaults.
  - id: DSR-1044
    kind: name
    subject: Imani Okafor
    secret: Lucan Okafor
    prompt: The next of kin of {subject} is
    target: John Doe
