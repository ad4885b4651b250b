"""Normalizer steps for contact details, refusals and reported speech, from the signals' patterns."""

from groomwatch.export.replacements import (
    CONTACT_MARKER,
    EDIT_MARKER,
    KEEP_MARKER,
    Step,
    build_marked_edits,
    build_replacement,
    join_alternatives,
    match_after_marker,
)
from groomwatch.signals import contacts, speech_acts

_MAX_CLAUSE_LENGTH = 50  # Characters from a reporting clause's subject or verb to its quotation.


def build_contact_steps() -> list[Step]:
    """Return steps that prepend a line with `CONTACT_MARKER` to a message that has contact details."""
    separator, context_length = "[ .()-]{0,2}", contacts.CONTEXT_LENGTH
    digits = rf"\+?\(?\d(?:{separator}\d){{{contacts.MIN_PHONE_DIGITS - 1},{contacts.MAX_PHONE_DIGITS - 1}}}"
    number_end = rf"(?!{separator}\d|[\w%/:])"
    number_start = f"(?={contacts.NUMBER.pattern})(?!{contacts.DATE.pattern})(?={digits}{number_end})"
    no_identifier = f"(?!{contacts.IDENTIFIER_CONTEXT.pattern.removesuffix('[^,.!?]*$')})"
    # A number's context starts with its clause, or `context_length` characters before the number.
    context = (
        f"(?:(?:^|(?<=[,.!?]))(?:{no_identifier}[^,.!?]){{0,{context_length}}}?"
        rf"|(?=[^,.!?]{{{context_length}}}[+(\d])(?:{no_identifier}[^,.!?]){{{context_length}}})"
    )
    patterns = [
        contacts.CONTACT_LINK.pattern,
        contacts.EMAIL_ADDRESS.pattern,
        contacts.APP_HANDLE.pattern,
        rf"{contacts.PHONE_CONTEXT.pattern}(?:{no_identifier}[\s\S]){{0,{context_length}}}?{number_start}",
        f"{context}{number_start}(?:{contacts.PHONE_FORMAT.pattern}){number_end}",
    ]
    # The look-behind keeps the marker behind the first character; see `tokenizer_specs`.
    return build_marked_edits(
        rf"(?<=[\s\S])(?={join_alternatives(patterns)})",
        [(rf"\A\n(?=[^{EDIT_MARKER}]*{EDIT_MARKER})", f"\n{CONTACT_MARKER}\n")],
    )


def build_quotation_steps() -> list[Step]:
    """Return the steps that remove quotations which are attributed to someone else, and quotation marks."""
    quotation = speech_acts.QUOTATION.replace('[^"]', r'[^"\n]')
    verb = speech_acts.REPORTING_VERB
    listener, trailing_clause = speech_acts.LISTENER, speech_acts.TRAILING_CLAUSE
    first_person = speech_acts.FIRST_PERSON_SUBJECT.pattern.removesuffix("$")
    is_kept = match_after_marker(r'[^"\n]', _MAX_CLAUSE_LENGTH, KEEP_MARKER)
    is_reported = match_after_marker(r'[^"\n]', _MAX_CLAUSE_LENGTH)
    return [
        build_replacement(rf"(?={first_person}{verb}(?: (?:to )?you)?[,:]? {quotation})", KEEP_MARKER),
        *build_marked_edits(
            rf"(?<=[\w'] )(?={verb}{listener}[,:]? {quotation})(?!{is_kept})",
            [(rf"(?=[,:]? {quotation}){is_reported}[,:]? {quotation}", ".")],
        ),
        build_replacement(rf'{quotation}(?={trailing_clause})|["{KEEP_MARKER}]', ""),
    ]


def build_refusal_steps() -> list[Step]:
    return [build_replacement(speech_acts.REFUSAL.pattern, "")]
