"""Detection of the encoding of text that does not declare one."""

_CANDIDATE_ENCODINGS = ["utf_8", "utf_16", "cp1252", "cp1251", "gb2312"]
"""With more candidates, a few accented letters in UTF-8 or Windows-1252 are often misidentified."""


def detect_encoding(content: bytes) -> str | None:
    """Return the name of the codec that decodes `content`, or None if there is none."""
    from charset_normalizer import from_bytes

    matches = from_bytes(content, cp_isolation=_CANDIDATE_ENCODINGS, threshold=100)
    # The library's own ranking guesses a language, which is arbitrary for a few words among numbers.
    match = min(
        matches,
        key=lambda match: (match.encoding != "utf_8", round(match.chaos, 3), match.encoding != "cp1252"),
        default=None,
    )
    return match.encoding if match else None
