"""Each target, made from a folder that it may write in."""

import traces
import typed

TARGETS = {
    "rows": traces.rows,
    "pages": traces.pages,
    "screen": traces.screen,
    "device": typed.device,
    "placement": typed.placement,
    "breakpoint": typed.breakpoint,
}
