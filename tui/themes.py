"""kprof's own colours. The styles use only Textual's standard variables, so its other themes work too."""

from textual.theme import Theme


def _theme(name: str, dark: bool, ground: tuple[str, str, str, str], **hues: str) -> Theme:
    foreground, background, surface, panel = ground
    return Theme(
        name=name,
        dark=dark,
        foreground=foreground,
        background=background,
        surface=surface,
        panel=panel,
        primary=hues["primary"],
        secondary=hues["secondary"],
        accent=hues["accent"],
        success=hues["success"],
        warning=hues["warning"],
        error=hues["error"],
        # These hues are chosen to be read as text, so they need none of Textual's tinting.
        variables={f"text-{role}": hue for role, hue in hues.items()},
    )


DARK = _theme(
    "kprof-dark",
    True,
    ("#d5dbe8", "#12151d", "#1a1f2b", "#252c3c"),
    primary="#74b0ff",
    secondary="#5fd3d0",
    accent="#d79bff",
    success="#86d88a",
    warning="#f0bd68",
    error="#ff7f8a",
)
LIGHT = _theme(
    "kprof-light",
    False,
    ("#232936", "#fbfbfd", "#eef0f5", "#dde2ec"),
    primary="#1c62cc",
    secondary="#087a80",
    accent="#8d36c9",
    success="#1f7a33",
    warning="#9c5e00",
    error="#c62638",
)
