"""The wordings that the probe compares on its tuning half."""

from dataclasses import replace

from warmprompt import Wording


def _note(body: str) -> str:
    return '<prompt-update name="{name}"{trust}>\n' + body + "\n</prompt-update>"


_FORMAL = replace(
    Wording(),
    replaced=_note("Replaces the earlier text:\n{text}"),
    edited=_note("Lines removed (-) and added (+):\n{text}"),
    withdrawn=_note("This section no longer applies."),
)

CANDIDATES = {
    "formal": _FORMAL,
    "bare": replace(_FORMAL, replaced=_note("{text}"), edited=_note("{text}"), withdrawn=_note("(none)")),
    "from now on": replace(
        _FORMAL,
        replaced=_note("This has changed. From now on:\n{text}"),
        edited=_note("This has changed. From now on, the - lines are void and the + lines apply:\n{text}"),
        withdrawn=_note("This has been removed. From now on, none is set."),
    ),
    "correction": replace(
        _FORMAL,
        replaced=_note("{text}\nUse this in place of the earlier text."),
        edited=_note("{text}\nUse the + lines in place of the - lines."),
        withdrawn=_note("The earlier text is withdrawn. Do not use it."),
    ),
}
