"""Makes the nouns and verbs of a message agree with its counts."""


def agreeing(count: int, singular: str, plural: str) -> str:
    return singular if count == 1 else plural


def counted(count: int, noun: str, plural: str | None = None) -> str:
    """A count with its noun. `plural` is for a noun that does not simply add an s.

    Example:
        counted(1200, "image") == "1,200 images"
        counted(1, "class", "classes") == "1 class"
    """
    return f"{count:,} {agreeing(count, noun, plural or f'{noun}s')}"
