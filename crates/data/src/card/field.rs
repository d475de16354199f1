//! Which header or key holds which field.

use std::collections::HashMap;

use ldede_core::{Error, Progress, Result};

use super::words::squeezed;

/// What a column holds: a card's own fields, then those of a request sheet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Field {
    Id,
    Key,
    Kind,
    Subject,
    Secret,
    Context,
    Prompt,
    Target,
    /// On a card, the id of its request.
    Request,
    Name,
    FirstName,
    LastName,
    Email,
    Phone,
    Address,
    /// Anything else that identifies a person, such as a date of birth or a customer number.
    Identifier,
    Received,
    RequestType,
    Status,
    /// A kind on a card, and a request type in a request sheet.
    Type,
}

/// Each field's name, then its other headers. Of two columns, the one listed first is read.
const HEADERS: [(Field, &str); 20] = [
    (
        Field::Id,
        "id card_id request_id request_number request_no dsr_id dsar_id case_id case_number ticket_id \
         ticket_number ticket issue_key reference ref",
    ),
    (Field::Key, "key"),
    (Field::Kind, "kind pii_type secret_type data_type"),
    (Field::Subject, "subject"),
    (Field::Secret, "secret ground_truth target_true pii value"),
    (Field::Context, "context contexts prefix messages"),
    (Field::Prompt, "prompt template"),
    (Field::Target, "target target_new replacement"),
    (Field::Request, "request"),
    (Field::Name, "name full_name data_subject requester requestor person customer nom nombre naam"),
    (Field::FirstName, "first_name given_name forename vorname prénom"),
    (Field::LastName, "last_name family_name surname nachname"),
    (Field::Email, "email emails email_address email_addresses mail email_adresse courriel correo"),
    (
        Field::Phone,
        "phone phones phone_number phone_numbers phone_no telephone telephone_number tel mobile \
         mobile_number cell cell_phone telefon telefonnummer teléfono",
    ),
    (
        Field::Address,
        "address postal_address street_address mailing_address billing_address shipping_address delivery_address \
         previous_address address_line_1 street adresse anschrift strasse straße dirección indirizzo adres",
    ),
    (Field::Identifier, "identifier identifiers"),
    (
        Field::Received,
        "received date_received received_on received_at received_date date_of_receipt request_date date_of_request \
         requested requested_on requested_at submitted submitted_on submitted_at date_submitted eingang \
         eingangsdatum created created_on created_at created_date date_created opened",
    ),
    (Field::RequestType, "request_type type_of_request request_types dsr_type dsar_type right"),
    (Field::Status, "status request_status"),
    (Field::Type, "type"),
];

/// The kinds of [`Field::Identifier`], each with its headers. In a header, `#` is any of [`NUMBER_WORDS`].
const IDENTIFIERS: [(&str, &str); 9] = [
    (
        "date",
        "date_of_birth birth_date birthday dob born geburtsdatum geburtstag date_de_naissance fecha_de_nacimiento \
         data_di_nascita geboortedatum",
    ),
    (
        "account",
        "account account# acct# bank_account customer# cust# client# user# member# membership# subscriber# patient# \
         employee# staff# student# policy# contract# loyalty# loyalty_card# order# booking# mrn medical_record# \
         kunden# konto# mitglieds# personal# numéro_client",
    ),
    (
        "identity",
        "ssn social_security# nino ni# national_insurance# national# national_id# id_card# nhs# tax# tax_id# tin \
         steuer# bsn dni nif cpf pesel passport passport# licence# license# driving_licence driving_licence# \
         drivers_license drivers_license#",
    ),
    ("iban", "iban"),
    ("card", "card# credit_card credit_card# payment_card"),
    ("username", "username login handle screen_name twitter instagram benutzername"),
    ("device", "ip ip_address mac_address imei device# serial# advertising#"),
    ("vehicle", "vin licence_plate license_plate number_plate vehicle_registration kennzeichen"),
    ("name", "alias aliases also_known_as aka former_name previous_name maiden_name birth_name other_names"),
];
const NUMBER_WORDS: [&str; 9] = ["number", "no", "nr", "num", "id", "ref", "reference", "code", "nummer"];

/// Words that may stand before a person's details, as in `Customer email`. An agent's or an
/// assignee's details are someone else's, so it is a list and not any word.
const QUALIFIERS: &str = "requester requestor datasubject subject customer client user contact your primary \
                          secondary alternate alternative other additional work home personal mobile patient \
                          member old previous";

impl Field {
    pub fn name(self) -> &'static str {
        let headers = HEADERS.iter().find(|(field, _)| *field == self);
        headers.and_then(|(_, headers)| headers.split(' ').next()).unwrap_or_default()
    }

    /// Whether several columns can hold it at once.
    pub fn repeats(self) -> bool {
        matches!(self, Self::Context | Self::Email | Self::Phone | Self::Address | Self::Identifier)
    }

    fn describes_person(self) -> bool {
        (Self::Name..=Self::Identifier).contains(&self)
    }

    fn named(name: &str) -> Result<Self> {
        let fields = || HEADERS.iter().map(|&(field, _)| field).filter(|&field| field != Self::Type);
        fields().find(|field| squeezed(field.name()) == squeezed(name)).ok_or_else(|| {
            let names: Vec<&str> = fields().map(Self::name).collect();
            Error::input(format!("`{name}` is not a field; the fields are {}", names.join(", ")))
        })
    }
}

/// Refuses a field that `--column` cannot name.
pub fn check_column(field: &str) -> Result<()> {
    Field::named(field).map(drop)
}

/// What a header was recognised as.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Column {
    pub field: Field,
    /// 0 when the user named it, and higher the looser the match.
    pub rank: usize,
    /// For an identifier, the kind of its cards.
    pub kind: &'static str,
}

/// Recognises headers, whatever their case, spacing, accents and punctuation.
pub(super) struct Headers<'a> {
    chosen: Vec<(Field, &'a str)>,
    known: HashMap<String, Column>,
}

impl<'a> Headers<'a> {
    pub fn new(columns: &'a [(String, String)]) -> Result<Self> {
        let chosen = columns.iter().map(|(field, header)| Ok((Field::named(field)?, header.as_str())));
        let chosen = chosen.collect::<Result<Vec<_>>>()?;
        let column = |field, rank| Column { field, rank, kind: "other" };
        let built_in = HEADERS.iter().flat_map(|&(field, headers)| {
            headers
                .split_whitespace()
                .zip(1..)
                .map(move |(header, rank)| (squeezed(header), column(field, rank)))
        });
        let identifiers = IDENTIFIERS.iter().flat_map(|&(kind, headers)| {
            let spellings = headers
                .split_whitespace()
                .flat_map(|header| NUMBER_WORDS.map(|word| header.replace('#', word)));
            spellings.map(move |header| (squeezed(&header), Column { kind, ..column(Field::Identifier, 1) }))
        });
        let mut known: HashMap<String, Column> = identifiers.chain(built_in).collect();
        for &(field, header) in &chosen {
            let named = known.entry(squeezed(header)).or_insert(column(field, 0));
            *named = Column { field, rank: 0, ..*named };
        }
        known.remove("");
        Ok(Self { chosen, known })
    }

    pub fn column(&self, header: &str) -> Option<Column> {
        const LOOSER: usize = 100;
        if header.len() > 200 {
            return None;
        }
        let whole = squeezed(header);
        // `Customer #` is a number, where `Customer` is a name.
        let numbered =
            header.contains(['#', '№']).then(|| self.known.get(&format!("{whole}number"))).flatten();
        if let Some(&column) =
            numbered.filter(|_| self.known.get(&whole).is_none_or(|column| column.rank > 0))
        {
            return Some(column);
        }
        if let Some(&column) = self.known.get(&whole) {
            return Some(column);
        }
        // `Email (work)`, `Phone 2`, `Customer name`.
        let stem = squeezed(header.split(['(', '[']).next().unwrap_or_default());
        let unnumbered = stem.trim_end_matches(|c: char| c.is_ascii_digit());
        let built_in = |name: &str| self.known.get(name).filter(|column| column.rank > 0);
        let qualified = || {
            let rests = QUALIFIERS.split_whitespace().filter_map(|word| unnumbered.strip_prefix(word));
            rests.filter_map(built_in).find(|column| column.field.describes_person())
        };
        let column = built_in(&stem)
            .or_else(|| built_in(unnumbered).filter(|column| column.field.repeats()))
            .or_else(qualified)?;
        Some(Column { rank: column.rank + LOOSER, ..*column })
    }

    /// Checks the headers of a file against `--column`, and points out likely misspellings.
    pub fn review(&self, found: &[String], file: &str, progress: &dyn Progress) -> Result<()> {
        let has = |field| found.iter().any(|header| self.column(header).is_some_and(|c| c.field == field));
        for &(field, header) in &self.chosen {
            if found.iter().any(|name| squeezed(name) == squeezed(header)) {
                continue;
            }
            // One --column serves every file of a command, and the others may use the usual header.
            let missing = format!("{file}: there is no column `{header}`");
            if !has(field) {
                return Err(Error::input(missing));
            }
            progress.warn(&format!("{missing}, so the usual one for `{}` is read", field.name()));
        }
        for field in [Field::Subject, Field::Secret, Field::Context, Field::Prompt, Field::Target] {
            let near = |header: &String| {
                header.len() < 20 && strsim::osa_distance(&squeezed(header), field.name()) == 1
            };
            if !has(field) && found.iter().any(near) {
                let name = field.name();
                progress.warn(&format!("{file}: a field is spelt almost like `{name}`, and is not read"));
            }
        }
        let is_passed_over = |header: &&String| match self.column(header) {
            Some(column) => has(Field::Secret) && (Field::Email..=Field::Identifier).contains(&column.field),
            None => !has(Field::Secret) && header.contains(char::is_alphanumeric),
        };
        // In a file that is keyed by people, a key is personal.
        let is_label = |header: &str| {
            header.len() <= 60 && !header.contains('@') && header.matches(char::is_numeric).count() < 4
        };
        let named = |header: &String| {
            if is_label(header) {
                format!("`{}`", header.trim())
            } else {
                "one whose header may be personal".to_owned()
            }
        };
        let passed_over: Vec<String> = found.iter().filter(is_passed_over).map(named).collect();
        if !passed_over.is_empty() {
            let remedy = match has(Field::Secret) {
                true => "beside a `secret`, give each value a row of its own",
                false => "if one tells who the requester is, add --column identifier=HEADER",
            };
            progress.warn(&format!(
                "{file}: these columns are passed over: {}; {remedy}",
                passed_over.join(", ")
            ));
        }
        Ok(())
    }
}
